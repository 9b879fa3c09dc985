"""Made-up hosts with Podman and CDI specs, and an `nvidia-ctk` that answers as the real one does."""

import json

from ruamel.yaml import YAML
from ruamel.yaml.compat import StringIO

from tests.support.hosts import NUMBERS, Host

SAVED, VOLATILE = "/etc/cdi/nvidia.yaml", "/var/run/cdi/nvidia.yaml"
ENV_FILE = "/etc/nvidia-container-toolkit/nvidia-cdi-refresh.env"
NO_GIDS = "NVIDIA_CTK_CDI_GENERATE_FEATURE_FLAGS=no-additional-gids-for-device-nodes"
HOOK, SMI = "/usr/bin/nvidia-cdi-hook", "/usr/bin/nvidia-smi"


def document(driver="550.1", names=("0", "GPU-0", "all"), gids=False, kind="nvidia.com/gpu", **common):
    def node(name):
        return dict(zip(("path", "major", "minor"), (f"/dev/{name}", *NUMBERS[name]), strict=True))

    def edits():
        return {"deviceNodes": [node("nvidia0")], **({"additionalGids": [44]} if gids else {})}

    return {
        "cdiVersion": "0.7.0" if gids else "0.5.0",
        "kind": kind,
        "devices": [{"name": name, "containerEdits": edits()} for name in names],
        "containerEdits": {
            "env": ["NVIDIA_VISIBLE_DEVICES=void"],
            "deviceNodes": [node("nvidiactl"), node("nvidia-uvm")],
            "hooks": [{"hookName": "createContainer", "path": HOOK}],
            "mounts": [
                {"hostPath": path, "containerPath": path} for path in (SMI, f"/usr/lib64/libcuda.so.{driver}")
            ],
            **common,
        },
    }


def spec(**details):
    text = StringIO()
    YAML().dump(document(**details), text)
    return "---\n" + text.getvalue()


class CdiHost(Host):
    def __init__(self, root):
        super().__init__(root)
        for path in ("/usr/bin/nvidia-ctk", HOOK, SMI, "/usr/lib64/libcuda.so.550.1"):
            self.program(path)
        self.commands = []
        self.generator_says = None

    def podman(self, version="4.9.3"):
        self.state["versions"]["/usr/bin/podman"] = f"podman version {version}"
        return self.program("/usr/bin/podman")

    def refresh(self, variables="", enabled=True):
        self.unit_state["enabled"] = enabled
        unit = (
            f"[Service]\nEnvironment=NVIDIA_CTK_CDI_OUTPUT_FILE_PATH={VOLATILE}\n"
            f"EnvironmentFile=-{ENV_FILE}\nExecStart=/usr/bin/nvidia-ctk cdi generate\n"
        )
        return self.write("/etc/systemd/system/nvidia-cdi-refresh.service", unit).write(ENV_FILE, variables)

    def cdi_findings(self, **settings):
        findings = self.plan(**settings).findings
        return {(one.rule, one.severity) for one in findings if one.rule.startswith("cdi-")}

    def request(self, request):
        reply = super().request(request)
        asked = [path for group in request["reads"] for kind, path in group["paths"] if kind == "cdi-spec"]
        self.commands += asked
        reply["snapshot"]["generated_specs"] = {command: self._generate(command) for command in asked}
        return reply

    def _generate(self, command):
        details = {"gids": "no-additional-gids" not in command}
        if "type-index" in command:
            details["names"] = ("gpu0", "all")
        text = json.dumps(document(**details)) if "--format=json" in command else spec(**details)
        return self.generator_says or {"text": text}
