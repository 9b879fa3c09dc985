"""The allow-list: the keys whose values may leave a host. All other values, and comments, are masked.

An entry is the end of a key's path, in lower case: its tables with a `/` after each, and then one or more
names. `*` is any one name, and a leading `/` is the top of the file. A name that other programs may use for
anything, such as `path`, is listed only with its table. A rule that reads a new key's value adds it here.
"""

from typing import Dict, List, Tuple

Key = Tuple[str, ...]


def _dashed(name: str) -> str:
    """Spell `_` as `-`. A rule looks for keys that confuse the two, and moves their values."""
    return name.replace("_", "-")


class Keys:
    def __init__(self, entries: str) -> None:
        self._by_name: Dict[str, List[List[str]]] = {}
        for entry in _dashed(entries).split():
            tables, slash, names = entry.rpartition("/")
            for name in names.split(","):
                self._by_name.setdefault(name, []).append(tables.split("/") if slash else [])

    def __contains__(self, key: Key) -> bool:
        *above, last = map(_dashed, ("", *key))
        return any(
            len(tables) <= len(above)
            and all(wanted in ("*", part) for wanted, part in zip(reversed(tables), reversed(above)))
            for tables in [*self._by_name.get(last, []), *self._by_name.get("*", [])]
        )

    def has_name(self, name: str) -> bool:
        return _dashed(name) in self._by_name


_CONTAINERD = """
    /version,root,state,temp,plugin_dir imports,disabled_plugins,required_plugins,oom_score
    /grpc/address,uid,gid /ttrpc/address /debug/level,format /cgroup/path
    max_recv_message_size,max_send_message_size
    io.containerd.grpc.v1.cri/root,state io.containerd.server.v1.grpc/address
    io.containerd.internal.v1.opt/path plugins/opt/path
    io.containerd.runtime.v1.linux/shim,runtime plugins/linux/shim,runtime
    default_runtime_name,snapshotter,sandbox_image,cdi_spec_dirs pinned_images/sandbox
    stream_server_address,stream_server_port,stream_idle_timeout
    max_container_log_line_size,max_concurrent_downloads,selinux_category_range,stats_collect_period
    cni/bin_dir,bin_dirs,conf_dir,conf_template registry/config_path
    runtime_type,runtime_engine,runtime_root,runtime_path,base_runtime_spec,sandbox_mode,sandboxer
    pod_annotations,container_annotations,cni_conf_dir,cni_max_conf_num,io_type
    binaryname,systemdcgroup,shimcgroup,criupath,criuimagepath,criuworkpath,iouid,iogid,taskapiversion
    runtimes/*/options/root,runtime,runtimeroot,configpath,typeurl default_runtime/options/root,runtime
    untrusted_workload_runtime/options/root,runtime blockio_config_file,rdt_config_file
"""
_CRIO_AND_PODMAN = """
    /crio/root,runroot,storage_driver /crio/api/listen /crio/image/pause_image,signature_policy
    /crio/runtime/conmon,conmon_cgroup,log_level,hooks_dir /crio/network/network_dir,plugin_dirs
    default_runtime,cgroup_manager,monitor_path,monitor_cgroup,monitor_exec_cgroup,runtime_config_path
    allowed_annotations,container_min_memory,seccomp_profile /engine/runtime,hooks_dir
"""
_TOOLKIT = """
    supported-driver-capabilities,swarm-resource,ldconfig,ldcache,log-level,cuda-compat-mode
    runtimes,annotation-prefixes,default-kind,spec-dirs,mount-spec-path
    nvidia-container-cli/root,path,debug,user nvidia-container-runtime/debug,mode
    nvidia-container-runtime-hook/path nvidia-ctk/path
    no-cgroups,no-pivot,load-kmods,disable-require,skip-mode-detection
    accept-nvidia-visible-devices-envvar-when-unprivileged,accept-nvidia-visible-devices-as-volume-mounts
"""
TOML = Keys(_CONTAINERD + _CRIO_AND_PODMAN + _TOOLKIT)
# On a line that `gpu_containerd_config` wrote, these are shown too. Logins, headers and the like never are.
OWN_TOML = Keys("""
    mirrors/*/endpoint /proxy_plugins/*/type,address,platform,capabilities exports/root /timeouts/*
    /debug/address,uid,gid /metrics/address /grpc/tcp_address,tcp_tls_ca,tcp_tls_cert,tcp_tls_key
    /ttrpc/uid,gid /stream_processors/*/path,returns,accepts tls/ca_file,cert_file,key_file
    tls_cert_file,tls_key_file,image_pull_progress_timeout,drain_exec_sync_io_timeout,stats_retention_period
    concurrent_layer_fetch_buffer,max_concurrent_uploaded_layers,max_concurrent_unpacks,key_model,config_path
    unset_seccomp_profile,ignore_deprecation_warnings,ip_pref,max_conf_num,platform,platforms,differ
    pause_threshold,deletion_threshold,mutation_threshold,schedule_delay,startup_delay,interval,default
    bin_dir,max_verifiers,per_verifier_timeout,content_sharing_policy,socket_path,plugin_path
    plugin_config_path,plugin_registration_timeout,plugin_request_timeout,root_path,scratch_file,fs_type
    fs_options,mount_options,ovl_mount_options,mkfs_options,pool_name,base_image_size pinned_images/*
""")
OWN_MARK = "# gpu_containerd_config"  # Ends such a line.
REPLACED_MARK = "# before gpu_containerd_config:"  # Begins each line of what it replaced.
MADE_MARK = "# Made for gpu_containerd_config."  # Begins a file that was not there before.
TOML_VARIABLES = Keys("monitor_env,conmon_env,default_env,env,environment")

_DOCKER = """
    /default-runtime,bridge,containerd,data-root,exec-root,log-driver,log-level,storage-driver
    /cdi-spec-dirs,cgroup-parent,authorization-plugins,default-shm-size,default-cgroupns-mode,mtu
    /seccomp-profile,tlscacert,tlscert,tlskey,init-path,userland-proxy-path
    /max-concurrent-downloads,max-concurrent-uploads /log-opts/max-size,max-file /runtimes/*/path,runtimetype
"""
_K3S_AND_MICROK8S = """
    /data-dir,d,container-runtime-endpoint,private-registry,snapshotter,write-kubeconfig-mode,token-file
    /flannel-backend,confinement
"""
_CDI = """
    /cdiversion,kind /devices/name containeredits/additionalgids
    devicenodes/path,hostpath,type,major,minor,filemode,permissions,uid,gid
    containeredits/mounts/hostpath,containerpath,type containeredits/hooks/hookname,path,timeout
"""
YAML = Keys(_DOCKER + _K3S_AND_MICROK8S + _CDI)  # And JSON.
YAML_VARIABLES = Keys("/kubelet-arg,exec-opts containeredits/env containeredits/hooks/env")
# Lists of free words. Only the words that nvidia-ctk writes there are shown.
YAML_WORDS = Keys("containeredits/hooks/args containeredits/mounts/options")
WORD = (
    r"r[ow]|no(?:suid|dev|exec)|r?(?:bind|private|slave|shared)|nvidia-(?:cdi-hook|ctk)|hook|chmod"
    r"|create-symlinks|update-ldcache|enable-cuda-compat|disable-device-node-modification"
    r"|--(?:link|folder|mode|path|ldconfig-path|host-driver-version=[0-9.]+)"
    r"|(?:[\w./+-]+::)?/(?:usr|lib|lib64|sbin|dev)/[\w./:+-]+"
)

# Between a Go template's braces: its keywords and functions, and the strings that k3s gives a meaning.
IN_ACTION = (
    r"(?:\{\{-?|[|(]|\b(?:if|with|range) )\s*(?!(?:if|with|range) )[A-Za-z]\w{0,20}(?![^\s)|])"
    r"|:=\s*[a-z]\w{0,20}(?= [.$(\"`])"
    r"|\b(?:if|else|end|range|with|nil|and|or|not|eq|ne|len|index|print(?:f|ln)?|deschemify|toJson)\b"
    r"""|\.ExtraRuntimes "[\w.-]*"|["`](?:base|%[a-z]|runc|crun|nvidia[a-z.-]*|overlayfs|stargz)["`]"""
)

# In environment files, scripts, and the lists of `NAME=value` above.
VARIABLE = (
    r"PATH|XDG_CONFIG_HOME|NVIDIA_(?:VISIBLE_DEVICES|DRIVER_CAPABILITIES|DRIVER_ROOT|DEV_ROOT)"
    r"|NVIDIA_CTK_(?:CONFIG_FILE_PATH|DEBUG|DRIVER_ROOT|DEV_ROOT|LIBCUDA_DIR|CDI_OUTPUT_FILE_PATH"
    r"|CDI_GENERATE_(?:FEATURE_FLAGS|DEVICE_NAME_STRATEGIES|MODE))"
    r"|(?:--)?cgroup-driver|(?:--)?root-dir|native\.cgroupdriver"
)
FLAG = r"--?(?:config|c|address|a|container-runtime-endpoint|root-dir)"  # In MicroK8s's files of arguments.
SYSCTL = r"fs[./]inotify[./]max_user_(?:instances|watches)|net[./]core[./]bpf_jit_(?:harden|enable)"
# Elsewhere, a repository's path may be a customer's token.
PUBLIC_REPOSITORY = r"https?://(?:nvidia\.github\.io|developer\.download\.nvidia\.com|download\.docker\.com)/"
# Under any key: a switch, nothing, or one digit.
TRIVIAL = r"(?i:true|false|yes|no|on|off|null|[tfyn~0-9])?"
# The comments that programs go by.
MARK = (
    r"(?:BEGIN|END) gpunode(?![\w-])|k0s_managed=true|File generated by (?:k3s|rke2)\. DO NOT EDIT\.?"
    r"|(?:Made for )?gpu_containerd_config\b\.?"
)
