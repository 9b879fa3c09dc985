/* Gives the machine two Tesla T4s, each on a PCI bus of its own. A card has a header, and no register behind it. */
#include <linux/module.h>
#include <linux/pci.h>
#include <linux/sizes.h>

/* Where NVML's stand-in has them. */
static struct resource buses[] = {
    {.start = 0x3b, .end = 0x3b, .flags = IORESOURCE_BUS},
    {.start = 0xaf, .end = 0xaf, .flags = IORESOURCE_BUS},
};
static struct pci_sysdata domain = {.node = NUMA_NO_NODE};
static const u32 header[PCI_CFG_SPACE_SIZE / 4] = {
    [PCI_VENDOR_ID / 4] = 0x1eb810de,
    [PCI_CLASS_REVISION / 4] = 0x030200a1,
    [PCI_SUBSYSTEM_VENDOR_ID / 4] = 0x12a210de,
};

static int read_header(struct pci_bus *bus, unsigned function, int at, int size, u32 *out) {
    if (function || at >= PCI_CFG_SPACE_SIZE) return *out = ~0, PCIBIOS_DEVICE_NOT_FOUND;
    *out = header[at / 4] >> at % 4 * 8 & GENMASK(size * 8 - 1, 0);
    return PCIBIOS_SUCCESSFUL;
}

static int ignore_write(struct pci_bus *bus, unsigned function, int at, int size, u32 value) {
    return PCIBIOS_SUCCESSFUL;
}

static struct pci_ops access = {.read = read_header, .write = ignore_write};

static int __init fit_cards(void) {
    for (unsigned i = 0; i < ARRAY_SIZE(buses); i++) {
        LIST_HEAD(resources);
        pci_add_resource(&resources, &buses[i]);
        struct pci_bus *bus = pci_scan_root_bus(NULL, buses[i].start, &access, &domain, &resources);
        if (!bus) return -ENODEV;
        /* Its registers and its memory, at addresses that nothing else has. */
        struct pci_dev *card = list_first_entry(&bus->devices, struct pci_dev, bus_list);
        for (unsigned region = 0; region < 2; region++)
            card->resource[region] = DEFINE_RES_MEM(SZ_64G + (2ULL * i + region) * SZ_256M, SZ_256M);
        pci_bus_add_devices(bus);
    }
    return 0;
}

module_init(fit_cards);
MODULE_DESCRIPTION("The GPUs of a node in gpunode's lab");
MODULE_LICENSE("Dual MIT/GPL");
