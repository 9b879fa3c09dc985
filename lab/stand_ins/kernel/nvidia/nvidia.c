/* A stand-in for NVIDIA's kernel module. It takes the cards, major 195 and /proc/driver/nvidia, and makes no device node. */
#include <linux/fs.h>
#include <linux/module.h>
#include <linux/pci.h>
#include <linux/proc_fs.h>
#include <linux/seq_file.h>

#define NVIDIA_MAJOR 195
#define CONTROL_MINOR 255

static const struct pci_device_id cards[] = {
    {PCI_DEVICE(PCI_VENDOR_ID_NVIDIA, PCI_ANY_ID), .class = PCI_CLASS_DISPLAY_3D << 8, .class_mask = ~0},
    {},
};
MODULE_DEVICE_TABLE(pci, cards);

static int NVreg_ModifyDeviceFiles = 1, NVreg_DeviceFileUID, NVreg_DeviceFileGID, NVreg_DeviceFileMode = 0666;
module_param(NVreg_ModifyDeviceFiles, int, 0);
module_param(NVreg_DeviceFileUID, int, 0);
module_param(NVreg_DeviceFileGID, int, 0);
module_param(NVreg_DeviceFileMode, int, 0);

static struct proc_dir_entry *folder, *gpus;
/* nvidia-uvm reads it, and so depends on this module. */
unsigned nvidia_gpu_count;
EXPORT_SYMBOL(nvidia_gpu_count);

static int show_version(struct seq_file *out, void *unused) {
    seq_puts(out, "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  " DRIVER_VERSION "  Release Build\n"
                  "GCC version:  gcc version " __VERSION__ "\n");
    return 0;
}

static int show_parameters(struct seq_file *out, void *unused) {
    seq_printf(out, "ModifyDeviceFiles: %d\nDeviceFileUID: %d\nDeviceFileGID: %d\nDeviceFileMode: %d\n",
               NVreg_ModifyDeviceFiles, NVreg_DeviceFileUID, NVreg_DeviceFileGID, NVreg_DeviceFileMode);
    return 0;
}

static int show_gpu(struct seq_file *out, void *unused) {
    struct pci_dev *card = out->private;
    long minor = (long)pci_get_drvdata(card);
    seq_printf(out, "Model: \t\t Tesla T4\nGPU UUID: \t GPU-1ab00000-0000-4000-8000-%012ld\nBus Type: \t PCIe\n", minor);
    seq_printf(out, "Bus Location: \t %s\nDevice Minor: \t %ld\nGPU Excluded:\t No\n", pci_name(card), minor);
    return 0;
}

static int take_card(struct pci_dev *card, const struct pci_device_id *id) {
    pci_set_drvdata(card, (void *)(long)nvidia_gpu_count++);
    proc_create_single_data("information", 0444, proc_mkdir(pci_name(card), gpus), show_gpu, card);
    return 0;
}

static void release_card(struct pci_dev *card) { remove_proc_subtree(pci_name(card), gpus); }

static int open_node(struct inode *node, struct file *file) {
    return iminor(node) == CONTROL_MINOR || iminor(node) < nvidia_gpu_count ? 0 : -ENODEV;
}

static const struct file_operations operations = {.owner = THIS_MODULE, .open = open_node};
static struct pci_driver driver = {.name = "nvidia", .id_table = cards, .probe = take_card, .remove = release_card};

static int __init load(void) {
    folder = proc_mkdir("driver/nvidia", NULL);
    gpus = proc_mkdir("gpus", folder);
    proc_create_single("version", 0444, folder, show_version);
    proc_create_single("params", 0444, folder, show_parameters);
    int error = pci_register_driver(&driver);
    if (error) goto no_driver;
    if (!nvidia_gpu_count) {
        pr_warn("NVRM: No NVIDIA devices probed.\n");
        error = -ENODEV;
        goto no_gpus;
    }
    if ((error = __register_chrdev(NVIDIA_MAJOR, 0, CONTROL_MINOR - 1, "nvidia", &operations))) goto no_gpus;
    pr_info("NVRM: loading NVIDIA UNIX Open Kernel Module for x86_64  " DRIVER_VERSION "\n");
    if (!(error = __register_chrdev(NVIDIA_MAJOR, CONTROL_MINOR, 1, "nvidiactl", &operations))) return 0;
    __unregister_chrdev(NVIDIA_MAJOR, 0, CONTROL_MINOR - 1, "nvidia");
no_gpus:
    pci_unregister_driver(&driver);
no_driver:
    proc_remove(folder);
    return error;
}

static void __exit unload(void) {
    __unregister_chrdev(NVIDIA_MAJOR, CONTROL_MINOR, 1, "nvidiactl");
    __unregister_chrdev(NVIDIA_MAJOR, 0, CONTROL_MINOR - 1, "nvidia");
    pci_unregister_driver(&driver);
    proc_remove(folder);
}

module_init(load);
module_exit(unload);
MODULE_DESCRIPTION("A stand-in of gpunode's lab");
MODULE_LICENSE("Dual MIT/GPL");
MODULE_VERSION(DRIVER_VERSION);
