/* A stand-in for nouveau, which takes every NVIDIA display card. The original lets go of one that has no registers. */
#include <linux/module.h>
#include <linux/pci.h>

static const struct pci_device_id cards[] = {
    {PCI_DEVICE(PCI_VENDOR_ID_NVIDIA, PCI_ANY_ID), .class = PCI_BASE_CLASS_DISPLAY << 16, .class_mask = 0xff0000},
    {},
};
MODULE_DEVICE_TABLE(pci, cards);

static int modeset = -1;
module_param(modeset, int, 0400);

static int take_card(struct pci_dev *card, const struct pci_device_id *id) { return 0; }

static struct pci_driver driver = {.name = "nouveau", .id_table = cards, .probe = take_card};

/* As the original, it loads with modeset=0 and takes nothing. */
static int __init load(void) { return modeset ? pci_register_driver(&driver) : 0; }

static void __exit unload(void) {
    if (modeset) pci_unregister_driver(&driver);
}

module_init(load);
module_exit(unload);
MODULE_DESCRIPTION("A stand-in of gpunode's lab");
MODULE_LICENSE("Dual MIT/GPL");
