"""containerd's keys: their types, the releases that read them, and their two spellings.

A key is kept as config version 3 spells it, whichever way the user wrote it.
"""

from dataclasses import dataclass
from functools import cache

from packaging.version import Version

from gpunode.formats import toml
from gpunode.formats.toml import Key

CRI = ("plugins", "io.containerd.grpc.v1.cri")  # All of CRI in version 2; only its streaming server in 3.
RUNTIME = ("plugins", "io.containerd.cri.v1.runtime")
IMAGES = ("plugins", "io.containerd.cri.v1.images")
RUNTIMES = (*RUNTIME, "containerd", "runtimes")
DEFAULT_NAME = (*RUNTIME, "containerd", "default_runtime_name")
BIN_DIRS = (*RUNTIME, "cni", "bin_dirs")
SNAPSHOTTER = (*IMAGES, "snapshotter")
MIRRORS, CONFIG_PATH = (*IMAGES, "registry", "mirrors"), (*IMAGES, "registry", "config_path")

# A table, in which `+` is `plugins/io.containerd.` and `*` is any name, and then its keys. A key is text
# unless it has a type: :b(oolean), :i(nteger), :f(loat), :l(ist of texts), :t (list of tables) or :a(ny).
# `>2.1` is the first release that reads it, and `<2` the first that does not.
_KEYS = """
/ root state temp oom_score:i disabled_plugins:l required_plugins:l plugin_dir<2.1
cgroup path
debug address format level uid:i gid:i
grpc address tcp_address tcp_tls_ca tcp_tls_cert tcp_tls_key uid:i gid:i
grpc max_recv_message_size:i max_send_message_size:i
ttrpc address uid:i gid:i
metrics address grpc_histogram:b
timeouts *
proxy_plugins/* type address platform>1.7 capabilities:l>2
proxy_plugins/*/exports *>1.7
stream_processors/* path returns accepts:l args:l env:l
+grpc.v1.cri disable_tcp_service:b stream_server_address stream_server_port stream_idle_timeout
+grpc.v1.cri enable_tls_streaming:b
+grpc.v1.cri/x509_key_pair_streaming tls_cert_file tls_key_file
+cri.v1.images snapshotter disable_snapshot_annotations:b discard_unpacked_layers:b stats_collect_period:i
+cri.v1.images max_concurrent_downloads:i image_pull_progress_timeout>1.7 image_pull_with_sync_fs:b>1.7
+cri.v1.images concurrent_layer_fetch_buffer:i>2.1 use_local_image_pull:b>2.1
+cri.v1.images/pinned_images sandbox *>2
+cri.v1.images/runtime_platforms/* platform>2 snapshotter>2
+cri.v1.images/image_decryption key_model
+cri.v1.images/registry config_path
+cri.v1.images/registry/headers *:l
+cri.v1.images/registry/mirrors/* endpoint:l
+cri.v1.images/registry/auths/* username password auth identitytoken
+cri.v1.images/registry/configs/*/auth username password auth identitytoken
+cri.v1.images/registry/configs/*/tls ca_file<2 cert_file<2 key_file<2 insecure_skip_verify:b<2
+cri.v1.runtime enable_selinux:b selinux_category_range:i max_container_log_line_size:i disable_apparmor:b
+cri.v1.runtime restrict_oom_score_adj:b disable_proc_mount:b unset_seccomp_profile disable_cgroup:b<2
+cri.v1.runtime tolerate_missing_hugetlb_controller:b disable_hugetlb_controller:b systemd_cgroup:b<2
+cri.v1.runtime device_ownership_from_security_context:b ignore_image_defined_volumes:b
+cri.v1.runtime netns_mounts_under_state_dir:b enable_unprivileged_ports:b enable_unprivileged_icmp:b
+cri.v1.runtime enable_cdi:b>1.7 cdi_spec_dirs:l>1.7 drain_exec_sync_io_timeout>1.7
+cri.v1.runtime ignore_deprecation_warnings:l>1.7 stats_retention_period>2.3 enable_criu:b>2.3
+cri.v1.runtime/cni bin_dirs:l conf_dir conf_template ip_pref max_conf_num:i setup_serially:b>1.7
+cri.v1.runtime/cni use_internal_loopback:b>2
+cri.v1.runtime/containerd default_runtime_name no_pivot:b<2 ignore_rdt_not_enabled_errors:b
+cri.v1.runtime/containerd ignore_blockio_not_enabled_errors:b>1.7
+cri.v1.runtime/containerd/runtimes/* runtime_type runtime_path pod_annotations:l container_annotations:l
+cri.v1.runtime/containerd/runtimes/* base_runtime_spec cni_conf_dir cni_max_conf_num:i snapshotter>1.7
+cri.v1.runtime/containerd/runtimes/* sandboxer>1.7 io_type>2 cgroup_writable:b>2.1 runtime_engine<2
+cri.v1.runtime/containerd/runtimes/* runtime_root<2 privileged_without_host_devices:b
+cri.v1.runtime/containerd/runtimes/* privileged_without_host_devices_all_devices_allowed:b>1.7
+cri.v1.runtime/containerd/runtimes/*/options BinaryName SystemdCgroup:b NoPivotRoot:b NoNewKeyring:b Root
+cri.v1.runtime/containerd/runtimes/*/options IoUid:i IoGid:i ShimCgroup ConfigPath TypeUrl *:a
+gc.v1.scheduler pause_threshold:f deletion_threshold:i mutation_threshold:i schedule_delay startup_delay
+differ.v1.erofs mkfs_options:l>2.1
+image-verifier.v1.bindir bin_dir>2 max_verifiers:i>2 per_verifier_timeout>2
+internal.v1.opt path
+internal.v1.restart interval<2
+metadata.v1.bolt content_sharing_policy no_sync:b>2.1
+monitor.v1.cgroups no_prometheus:b<2
+monitor.container.v1.restart interval>2
+monitor.task.v1.cgroups no_prometheus:b>2
+nri.v1.nri disable:b>1.7 disable_connections:b>1.7 socket_path>1.7 plugin_path>1.7 plugin_config_path>1.7
+nri.v1.nri plugin_registration_timeout>1.7 plugin_request_timeout>1.7
+runtime.v1.linux no_shim:b<2 runtime<2 runtime_root<2 shim<2 shim_debug:b<2
+runtime.v2.task platforms:l sched_core:b<2
+service.v1.diff-service default:l sync_fs:b>2.1
+service.v1.tasks-service rdt_config_file blockio_config_file>1.7
+shim.v1.manager env:l>2
+snapshotter.v1.aufs root_path<2
+snapshotter.v1.blockfile root_path>1.7 scratch_file>1.7 fs_type>1.7 mount_options:l>1.7 recreate_scratch:b>2
+snapshotter.v1.btrfs root_path
+snapshotter.v1.devmapper root_path pool_name base_image_size async_remove:b discard_blocks:b
+snapshotter.v1.devmapper fs_type fs_options
+snapshotter.v1.erofs root_path>2.1 ovl_mount_options:l>2.1 enable_fsverity:b>2.1 set_immutable:b>2.1
+snapshotter.v1.native root_path
+snapshotter.v1.overlayfs root_path upperdir_label:b mount_options:l>1.7 sync_remove:b>1.7 slow_chown:b>2
+snapshotter.v1.zfs root_path
+transfer.v1.local config_path>1.7 max_concurrent_downloads:i>1.7 max_concurrent_uploaded_layers:i>1.7
+transfer.v1.local unpack_config:t>1.7 concurrent_layer_fetch_buffer:i>2.1 check_platform_supported:b>2.1
+transfer.v1.local max_concurrent_unpacks:i>2.2
"""

# What containerd's own migration moves out of version 2's table. The rest goes to the runtime plugin.
_MOVED: dict[Key, Key] = {
    ("sandbox_image",): (*IMAGES, "pinned_images", "sandbox"),
    ("cni", "bin_dir"): BIN_DIRS,
    **{
        ("containerd", name): (*IMAGES, name)
        for name in ("snapshotter", "disable_snapshot_annotations", "discard_unpacked_layers")
    },
    **{
        (name,): (*IMAGES, name)
        for name in (
            *("registry", "image_decryption", "max_concurrent_downloads", "stats_collect_period"),
            *("image_pull_progress_timeout", "image_pull_with_sync_fs"),
        )
    },
    **{
        (name,): (*CRI, name)
        for name in (
            *("disable_tcp_service", "stream_server_address", "stream_server_port", "stream_idle_timeout"),
            *("enable_tls_streaming", "x509_key_pair_streaming"),
        )
    },
}


@dataclass(frozen=True)
class Known:
    pattern: Key
    type: str
    first: str
    gone: str

    def is_read_by(self, release: Version) -> bool:
        return release >= Version(self.first or "0") and not (self.gone and release >= Version(self.gone))


@cache
def all_known() -> list[Known]:
    found = []
    for table, *words in map(str.split, _KEYS.strip().splitlines()):
        above = tuple(filter(None, table.replace("+", "plugins/io.containerd.").split("/")))
        for word in words:
            word, _, gone = word.partition("<")
            word, _, first = word.partition(">")
            name, _, kind = word.partition(":")
            found.append(Known((*above, name), kind, first, gone))
    return found


def leads_to(key: Key, pattern: Key) -> bool:
    """Return whether the key is the pattern, or a table on the way to it."""
    return len(key) <= len(pattern) and all(pattern[n] in ("*", part) for n, part in enumerate(key))


def known(key: Key) -> Known | None:
    return next(
        (one for one in all_known() if len(key) == len(one.pattern) and leads_to(key, one.pattern)), None
    )


def canonical(key: Key) -> Key:
    """Return a key of any config version as version 3 spells it."""
    if key == (*RUNTIME, "cni", "bin_dir"):
        return BIN_DIRS
    if key[:2] not in (CRI, ("plugins", "cri")):
        return key
    rest = key[2:]
    for old, new in _MOVED.items():
        if rest[: len(old)] == old:
            return (*new, *rest[len(old) :])
    return (*RUNTIME, *rest[:3], "sandboxer") if rest[3:] == ("sandbox_mode",) else (*RUNTIME, *rest)


def in_version_2(key: Key) -> Key | None:
    """Return a CRI key's place within version 2's table, or None if only version 3 has one."""
    for old, new in _MOVED.items():
        if key[: len(new)] == new:
            return (*old, *key[len(new) :])
    if key[:2] != RUNTIME:
        return None
    return (*key[2:5], "sandbox_mode") if key[5:] == ("sandboxer",) else key[2:]


def runtime_of(key: Key) -> str:
    """Return the name of the runtime that the key belongs to, or ""."""
    return key[4] if key[:4] == RUNTIMES and key[4:] else ""


def short(key: Key) -> str:
    """Return a key for a message, without the name of CRI's plugin, which differs between versions."""
    return toml.dotted(key[2:] if key[:2] in (CRI, RUNTIME, IMAGES) else key)
