/* A stand-in for libnvidia-ml: up to eight GPUs, of which a caller sees those that have a node in its /dev. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "nvml.h"
#include "switches.h"

#define NVIDIA_MAJOR 195
#define CONTROL_MINOR 255
#define GPU_COUNT 8
#define MIB (1024ULL * 1024)
#define TOTAL_MEMORY ((is_mig_card ? 40960 : 15360) * MIB)
#define RESERVED_MEMORY (443 * MIB)

struct gpu {
    unsigned minor, bus;
    const char *node;
    const char *uuid;
};

struct memory {
    unsigned long long total, free, used;
};

struct memory_v2 {
    unsigned version;
    unsigned long long total, reserved, free, used;
};

static const struct gpu installed[GPU_COUNT] = {
    {0, 0x3b, "/dev/nvidia0", "GPU-1ab00000-0000-4000-8000-000000000000"},
    {1, 0xaf, "/dev/nvidia1", "GPU-1ab00000-0000-4000-8000-000000000001"},
    {2, 0xb0, "/dev/nvidia2", "GPU-1ab00000-0000-4000-8000-000000000002"},
    {3, 0xb1, "/dev/nvidia3", "GPU-1ab00000-0000-4000-8000-000000000003"},
    {4, 0xb2, "/dev/nvidia4", "GPU-1ab00000-0000-4000-8000-000000000004"},
    {5, 0xb3, "/dev/nvidia5", "GPU-1ab00000-0000-4000-8000-000000000005"},
    {6, 0xb4, "/dev/nvidia6", "GPU-1ab00000-0000-4000-8000-000000000006"},
    {7, 0xb5, "/dev/nvidia7", "GPU-1ab00000-0000-4000-8000-000000000007"},
};
static const struct gpu *visible[GPU_COUNT];
static unsigned visible_count;
static unsigned open_sessions;

static int is_node(const char *path, unsigned minor_number) {
    struct stat info;
    return stat(path, &info) == 0 && S_ISCHR(info.st_mode) &&
           info.st_rdev == makedev(NVIDIA_MAJOR, minor_number);
}

/* 0, or why the node cannot be opened. Only where a node has its own kernel is there a driver behind it. */
static int open_error(const char *path) {
    if (!exists("/sys/module/lab_cards")) return 0;
    int node = open(path, O_RDWR);
    return node < 0 ? errno : close(node);
}

static void create_node(const char *path, unsigned minor_number) {
    if (mknod(path, S_IFCHR | 0666, makedev(NVIDIA_MAJOR, minor_number)) == 0) chmod(path, 0666);
}

/* Every node has the first two. */
static int is_fitted(const struct gpu *gpu) {
    char path[64];
    snprintf(path, sizeof path, "/sys/bus/pci/devices/0000:%02x:00.0", gpu->bus);
    return gpu->minor < 2 || exists(path);
}

/* The side effect that makes a careless probe unsafe. A container's /proc does not show the lab's driver. */
static void create_missing_nodes(void) {
    if (geteuid() != 0 || !has_line("/proc/driver/nvidia/params", "ModifyDeviceFiles: 1")) return;
    create_node("/dev/nvidiactl", CONTROL_MINOR);
    for (int i = 0; i < GPU_COUNT; i++)
        if (is_fitted(&installed[i])) create_node(installed[i].node, installed[i].minor);
}

static int is_another_version_loaded(void) {
    const char *loaded = "/sys/module/nvidia/version";
    return is_on_host() && exists(loaded) && !has_line(loaded, DRIVER_VERSION);
}

static int is_lost(const struct gpu *gpu) { return gpu->minor == 1 && fault("gpu-lost"); }

static enum status check_session(const void *out) {
    if (!open_sessions) return UNINITIALIZED;
    return out ? SUCCESS : INVALID_ARGUMENT;
}

static enum status check_gpu(const struct gpu *gpu, const void *out) {
    enum status status = check_session(out);
    if (status) return status;
    if (!gpu) return INVALID_ARGUMENT;
    return is_lost(gpu) ? GPU_IS_LOST : SUCCESS;
}

static enum status give_text(enum status checked, const char *text, char *out, unsigned size) {
    if (checked) return checked;
    if (strlen(text) >= size) return INSUFFICIENT_SIZE;
    strcpy(out, text);
    return SUCCESS;
}

#include "nvml_mig.h"

enum status nvmlInit_v2(void) {
    if (fault("crash")) raise(SIGSEGV);
    while (fault("hang")) sleep(1);
    if (fault("driver-not-loaded")) return DRIVER_NOT_LOADED;
    create_missing_nodes();
    if (!is_node("/dev/nvidiactl", CONTROL_MINOR) && !is_wsl()) return DRIVER_NOT_LOADED;
    /* EPERM is a cgroup's denial, and EACCES that of the node's mode or of SELinux. */
    int error = open_error("/dev/nvidiactl");
    if (error) return error == EPERM ? UNKNOWN : error == EACCES ? NO_PERMISSION : DRIVER_NOT_LOADED;
    if (fault("version-mismatch") || is_another_version_loaded()) return VERSION_MISMATCH;
    if (fault("no-permission")) return NO_PERMISSION;
    if (fault("unknown")) return UNKNOWN;
    if (!is_persistent() && is_on_host()) sleep(number("start-seconds"));
    visible_count = 0;
    for (int i = 0; i < GPU_COUNT; i++)
        if (is_node(installed[i].node, installed[i].minor) && !open_error(installed[i].node) &&
            !(i == 1 && fault("gpu-unlisted")))
            visible[visible_count++] = &installed[i];
    if (is_wsl() && !visible_count) visible[visible_count++] = &installed[0];
    read_instances();
    open_sessions++;
    return SUCCESS;
}

enum status nvmlInitWithFlags(unsigned flags) {
    (void)flags;
    return nvmlInit_v2();
}

enum status nvmlShutdown(void) {
    if (!open_sessions) return UNINITIALIZED;
    open_sessions--;
    return SUCCESS;
}

const char *nvmlErrorString(enum status status) {
    switch (status) {
    case SUCCESS: return "Success";
    case UNINITIALIZED: return "Uninitialized";
    case INVALID_ARGUMENT: return "Invalid Argument";
    case NOT_SUPPORTED: return "Not Supported";
    case NOT_FOUND: return "Not Found";
    case FUNCTION_NOT_FOUND: return "Function Not Found";
    case NO_PERMISSION: return "Insufficient Permissions";
    case INSUFFICIENT_SIZE: return "Insufficient Size";
    case DRIVER_NOT_LOADED: return "Driver Not Loaded";
    case GPU_IS_LOST: return "GPU is lost";
    case VERSION_MISMATCH: return "Driver/library version mismatch";
    case ARGUMENT_VERSION_MISMATCH: return "Argument version mismatch";
    default: return "Unknown Error";
    }
}

enum status nvmlSystemGetDriverVersion(char *out, unsigned size) {
    return give_text(check_session(out), DRIVER_VERSION, out, size);
}

enum status nvmlSystemGetCudaDriverVersion(int *out) {
    if (!out) return INVALID_ARGUMENT;
    *out = CUDA_VERSION;
    return SUCCESS;
}

enum status nvmlSystemGetCudaDriverVersion_v2(int *out) { return nvmlSystemGetCudaDriverVersion(out); }

enum status nvmlDeviceGetCount_v2(unsigned *out) {
    enum status status = check_session(out);
    if (!status) *out = visible_count;
    return status;
}

enum status nvmlDeviceGetHandleByIndex_v2(unsigned index, const struct gpu **out) {
    enum status status = check_gpu(index < visible_count ? visible[index] : NULL, out);
    if (!status) *out = visible[index];
    return status;
}

enum status nvmlDeviceGetHandleByUUID(const char *uuid, const struct gpu **out) {
    for (unsigned index = 0; index < visible_count; index++)
        if (strcmp(visible[index]->uuid, uuid) == 0) return nvmlDeviceGetHandleByIndex_v2(index, out);
    for (const struct instance *one = instances; one < instances_end; one++)
        if (one->computes && strcmp(one->uuid, uuid) == 0) return *out = &one->device, SUCCESS;
    return NOT_FOUND;
}

enum status nvmlDeviceGetIndex(const struct gpu *gpu, unsigned *out) {
    enum status status = check_gpu(gpu, out);
    for (unsigned index = 0; !status && index < visible_count; index++)
        if (visible[index] == gpu) *out = index;
    if (!status && instance_of(gpu)) *out = instance_of(gpu)->index;
    return status;
}

enum status nvmlDeviceGetName(const struct gpu *gpu, char *out, unsigned size) {
    return give_text(check_gpu(gpu, out), name_of(gpu), out, size);
}

enum status nvmlDeviceGetUUID(const struct gpu *gpu, char *out, unsigned size) {
    return give_text(check_gpu(gpu, out), gpu ? gpu->uuid : "", out, size);
}

enum status nvmlDeviceGetMinorNumber(const struct gpu *gpu, unsigned *out) {
    enum status status = is_wsl() ? NOT_SUPPORTED : check_gpu(gpu, out);
    if (!status) *out = gpu->minor;
    return status;
}

enum status nvmlDeviceGetMemoryInfo(const struct gpu *gpu, struct memory *out) {
    enum status status = check_privilege(gpu, out);
    if (!status && fault("unified-memory")) return NOT_SUPPORTED;
    if (!status) *out = (struct memory){TOTAL_MEMORY, TOTAL_MEMORY - RESERVED_MEMORY, RESERVED_MEMORY};
    return status;
}

enum status nvmlDeviceGetMemoryInfo_v2(const struct gpu *gpu, struct memory_v2 *out) {
    enum status status = check_gpu(gpu, out);
    if (status) return status;
    if (out->version != (sizeof *out | 2 << 24)) return ARGUMENT_VERSION_MISMATCH;
    *out = (struct memory_v2){out->version, TOTAL_MEMORY, RESERVED_MEMORY, TOTAL_MEMORY - RESERVED_MEMORY, 0};
    return SUCCESS;
}

#include "nvml_health.h"
