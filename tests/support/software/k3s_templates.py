"""What the tests of k3s's templates and drop-ins share."""

from tests.support.hosts import K3S_DIRECTORY, RUNTIME, V2, V3

OLD = "1.30.4"
BROKEN = "k3s-template-broken"
V2_TEMPLATE, V3_TEMPLATE = f"{K3S_DIRECTORY}/config.toml.tmpl", f"{K3S_DIRECTORY}/config-v3.toml.tmpl"
CONFIG = "/etc/rancher/k3s/config.yaml"
DEFAULT = f"{CONFIG}.d/zz-gpunode.yaml"
DROP_INS = f"{K3S_DIRECTORY}/config-v3.toml.d"
ELSEWHERE = "/opt/bin/nvidia-container-runtime"
KATA = f'[{V2}.containerd.runtimes.kata]\n  runtime_type = "io.containerd.kata.v2"\n'
COPY = f"""version = 2
{{{{ if .NodeConfig.AgentConfig.Snapshotter }}}}
[{V2}.containerd]
  snapshotter = "{{{{ .NodeConfig.AgentConfig.Snapshotter }}}}"
{{{{ end }}}}
[{V2}.containerd.runtimes.runc.options]
  SystemdCgroup = {{{{ .SystemdCgroup }}}}
{{{{ range $k, $v := .ExtraRuntimes }}}}
[{V2}.containerd.runtimes."{{{{ $k }}}}".options]
  BinaryName = "{{{{ $v.BinaryName }}}}"
  SystemdCgroup = {{{{ $.SystemdCgroup }}}}
{{{{ end }}}}
"""


def off_the_path(host):
    host.program(ELSEWHERE).path(RUNTIME).unlink()
    return host


def importing(host, version=3):
    directory, table = ("config-v3.toml.d", V3) if version == 3 else ("config.toml.d", V2)
    rendered = f'version = {version}\nimports = ["{K3S_DIRECTORY}/{directory}/*.toml"]\n'
    runc = f"[{table}.containerd.runtimes.runc.options]\nSystemdCgroup = true\n"
    return host.write(f"{K3S_DIRECTORY}/config.toml", rendered + runc)


def findings(host, rule=BROKEN, **settings):
    return [one for one in host.plan(**settings).findings if one.rule == rule]
