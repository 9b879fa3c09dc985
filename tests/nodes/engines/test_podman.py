"""The real Podman is the judge of each spec."""

import json
from pathlib import Path

import pytest

import lab
from tests.support.hosts import TOOLKIT_CONFIG
from tests.support.nodes import rules
from tests.support.proofs import fix, fixed

pytestmark = pytest.mark.lab

SAVED, REFRESHED = "/etc/cdi/nvidia.yaml", "/var/run/cdi/nvidia.yaml"
UNRESOLVABLE = "unresolvable CDI devices nvidia.com/gpu=all"
CAP_SYS_MODULE = 16
CDI_RULES = ["cdi-spec-missing", "cdi-spec-stale", "cdi-spec-too-new", "cdi-spec-duplicated"]
HOOK = "/usr/bin/nvidia-container-runtime-hook"
HOOK_FILE = "/usr/share/containers/oci/hooks.d/oci-nvidia-hook.json"
HOOK_STAND_IN = Path(lab.__file__).parent / "stand_ins/nvidia-container-runtime-hook"


def traces(bench):
    busy = " ".join(f"-name {name} -prune -o" for name in ("systemd", "log", "gpunode-lab", "motd.*"))
    names = f"find /dev /etc /root /run /tmp /var/lib /var/tmp {busy} -print"
    return set(bench.sh(f"{names}; cut -d' ' -f5 /proc/1/mountinfo; pgrep -a conmon || true").splitlines())


@pytest.mark.conda
def test_a_plan_and_a_verify_leave_nothing_and_one_run_makes_both_nodes_and_spec(boot):
    bench = boot("podman", python36=True)
    # As on a host where nothing has used a GPU, or Podman, since the boot.
    nodes = bench.sh("echo /dev/nvidia*")
    bench.sh(f"rm -r {nodes} /dev/shm/libpod_lock /run/libpod /run/containers")
    if "ModifyDeviceFiles: 0" in bench.sh("cat /proc/driver/nvidia/params"):
        # So it is under NVIDIA's own hook, and then only a broken node is made again, not an absent one.
        bench.sh(f"for node in {nodes}; do ln -s gone $node; done")
    before = traces(bench)
    status, report = bench.gpunode("verify")
    assert status == 2 and "cdi-spec-missing" in rules(report)
    assert UNRESOLVABLE in report["verification"][1]["detail"]
    assert traces(bench) == before

    status, report = bench.gpunode("apply", "-y")
    assert (status, [check["result"] for check in report["verification"]]) == (0, ["passed", "passed"])
    assert bench.sh("ls /run /dev/shm | grep -E 'gpunode-check|libpod' || true") == ""
    assert bench.sh("nvidia-ctk cdi generate") == bench.sh(f"cat {SAVED}")
    assert bench.lists_gpus()


def test_a_stale_spec_and_its_double_are_fixed_and_a_worse_spec_is_rolled_back(boot):
    bench = boot("podman")
    bench.sh(f"nvidia-ctk cdi generate --output={SAVED}; sed -i 's/550.163.01/535.54.03/' {SAVED}")
    bench.sh(f"cp {SAVED} /etc/cdi/old.yaml")
    assert UNRESOLVABLE in bench.node.gpu_pod().stderr
    assert bench.sh("nvidia-ctk cdi list") == ""
    assert "cdi-spec-stale" in fixed(fix(bench, "cdi-spec-duplicated", only=CDI_RULES))
    assert bench.sh("ls /etc/cdi") == "nvidia.yaml" and bench.lists_gpus()
    assert "nvidia.com/gpu=all" in bench.sh("nvidia-ctk cdi list").split()

    # With a wrong uvm number nvidia-smi still works; with the spec that this generator gives, it would not.
    bench.sh(f"sed -i 's/major: 510/major: 509/' {SAVED}")
    old = bench.sh(f"cat {SAVED}")
    script = 'grep CapEff /proc/$$/status >/tmp/rights\n/usr/bin/nvidia-ctk "$@" | sed s/nvidia-smi/gone/\n'
    bench.write("/usr/local/bin/nvidia-ctk", "#!/bin/sh\n" + script)
    bench.sh("chmod +x /usr/local/bin/nvidia-ctk")
    status, report = bench.gpunode("apply", "-y", only=CDI_RULES)
    assert (status, report["outcome"]) == (1, "rolled-back")
    assert bench.sh(f"cat {SAVED}") == old
    roots, generators = (
        int(bench.sh(f"grep CapEff {path}").split()[1], 16) for path in ("/proc/self/status", "/tmp/rights")
    )
    assert generators == roots & ~(1 << CAP_SYS_MODULE)


def test_the_refresh_service_keeps_the_fix_of_a_too_new_spec_over_a_boot(boot):
    bench = boot("podman-refresh")
    assert "additionalGids" in bench.sh(f"cat {REFRESHED}")
    assert UNRESOLVABLE in bench.node.gpu_pod().stderr
    fix(bench, "cdi-spec-too-new", only=CDI_RULES)
    mended = bench.sh(f"cat {REFRESHED}")
    bench.node.reboot()
    assert bench.sh(f"cat {REFRESHED}") == mended and bench.lists_gpus()
    assert bench.node.exec("test", "-e", SAVED).returncode == 1

    # What a boot does to a file in /run is no one's work, and must not stand in a revert's way.
    bench.sh(f"rm {REFRESHED}")
    assert bench.gpunode("revert", "-y")[0] == 0
    assert "FEATURE_FLAGS" not in bench.sh("cat /etc/nvidia-container-toolkit/nvidia-cdi-refresh.env")


def test_the_legacy_hook_refuses_a_cdi_container_of_a_cuda_image_until_it_is_removed(boot):
    bench = boot("podman")
    if bench.node.exec("test", "-e", HOOK).returncode != 0:  # An overlay may have brought the real one.
        bench.node.exec("install", "/dev/stdin", HOOK, input=HOOK_STAND_IN.read_text(), check=True)
    hook = {"path": HOOK, "args": [HOOK, "prestart"], "env": ["PATH=/usr/bin:/usr/sbin"]}
    always = {"version": "1.0.0", "hook": hook, "when": {"always": True}, "stages": ["prestart"]}
    bench.write(HOOK_FILE, json.dumps(always))
    bench.write(TOOLKIT_CONFIG, '[nvidia-container-runtime]\nmode = "cdi"\n')
    # Older toolkits' specs leave alone the variable that every CUDA image sets.
    bench.sh(f"nvidia-ctk cdi generate --output={SAVED}; sed -i s/NVIDIA_VISIBLE_DEVICES=void/A=b/ {SAVED}")
    request = {"env": {"NVIDIA_VISIBLE_DEVICES": "all"}, "devices": ["nvidia.com/gpu=all"]}
    assert "Container Runtime Hook directly" in bench.node.pod("nvidia-smi", "-L", **request).stderr

    fix(bench, "cdi-legacy-hook-conflict", fix="cdi-legacy-hook-conflict")
    assert bench.node.pod("nvidia-smi", "-L", **request).stdout.count("UUID") == 2
