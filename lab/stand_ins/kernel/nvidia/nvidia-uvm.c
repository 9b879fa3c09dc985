/* A stand-in for nvidia-uvm. As the original, it takes whichever major is free, and nothing loads it unasked. */
#include <linux/fs.h>
#include <linux/module.h>

extern unsigned nvidia_gpu_count;

/* The lab's own option, to play a boot in which another major was free. */
static int major;
module_param(major, int, 0);

static const struct file_operations operations = {.owner = THIS_MODULE};

static int __init load(void) {
    int given = nvidia_gpu_count ? __register_chrdev(major, 0, 2, "nvidia-uvm", &operations) : -ENODEV;
    if (given > 0) major = given;
    return given < 0 ? given : 0;
}

static void __exit unload(void) { __unregister_chrdev(major, 0, 2, "nvidia-uvm"); }

module_init(load);
module_exit(unload);
MODULE_DESCRIPTION("A stand-in of gpunode's lab");
MODULE_LICENSE("Dual MIT/GPL");
MODULE_VERSION(DRIVER_VERSION);
