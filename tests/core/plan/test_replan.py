"""A fix of the toolkit's file changes what other rules find. One run still does it all."""

from gpunode.formats import toml
from gpunode.model.engines.crio.programs import LOW_LEVEL_RUNTIMES
from gpunode.model.gpu.device_units import SCRIPT
from gpunode.model.toolkit_keys import LDCONFIG, MODE, NO_CGROUPS
from tests.support.containers import with_handler
from tests.support.hosts import RUNTIME, TOOLKIT_CONFIG, device_nodes
from tests.support.software import crio
from tests.support.software.cdi import SAVED, CdiHost, spec
from tests.support.software.docker import WITH_NVIDIA, docker
from tests.support.software.toolkit import configured, released, toolkit

MISMATCH, LOST, ROOT = "runtime-mode-mismatch", "gpu-lost-on-cgroup-update", "driver-root-wrong"
CONTAINER = "/run/nvidia/driver"
GONE_CTK = '[nvidia-container-runtime]\nmode = "legacy"\n[nvidia-ctk]\npath = "/gone/nvidia-ctk"\n'


def after_one_run(host, *keys, **settings):
    assert host.write_plan(**settings).files
    assert not host.plan(**settings).files
    return [toml.lookup(toml.parse(host.read(TOOLKIT_CONFIG)), key) for key in keys]


def test_a_fixed_mode_has_the_hooks_faults_fixed_with_it(host):
    toolkit(host, "1.17.8", mode="csv", no_cgroups=True, ldconfig="@/gone")
    assert "no-cgroups-wrong" not in host.rules()
    assert host.finding("no-cgroups-wrong", fix=MISMATCH).evidence.startswith(f"Once {MISMATCH} is fixed: ")
    both = [MISMATCH, "no-cgroups-wrong"]
    assert after_one_run(host, MODE, NO_CGROUPS, LDCONFIG, fix=both) == ["auto", False, "@/sbin/ldconfig"]


def test_device_nodes_are_planned_for_the_new_root(host):
    library = f"{CONTAINER}/usr/lib64/libnvidia-ml.so.550.1"
    toolkit(host).driver.update(library=library, devices=device_nodes("absent", root=CONTAINER))
    after_one_run(host, fix=ROOT)
    assert "use_links=true" in host.read(SCRIPT)


def test_two_engines_both_get_their_runtime_into_the_list(host):
    crio.install(host, crio.PACKAGED + crio.handler())
    crio.runs(docker(host, WITH_NVIDIA, nvidia=RUNTIME), nvidia=RUNTIME)
    configured(released(host, "1.20.0"), runtimes=["docker-runc"])
    said = [finding.evidence for finding in host.plan().findings if "docker-runc, runc" in finding.evidence]
    assert [text.partition(":")[0] for text in said] == ["Once toolkit-low-level-runtime-missing is fixed"]
    assert after_one_run(host, LOW_LEVEL_RUNTIMES) == [["docker-runc", "runc", crio.CRUN]]


def test_leaving_legacy_mode_is_withheld_where_the_next_mode_cannot_work(host):
    with_handler(released(host, "1.20.0")).write(TOOLKIT_CONFIG, GONE_CTK)
    assert "would cause the error toolkit-helper-missing" in host.finding(LOST, fix=LOST).blocked_reason
    host.program("/usr/bin/nvidia-ctk")
    assert host.finding("toolkit-helper-missing", fix=LOST).severity == "warning"  # The host works as it is.
    assert after_one_run(host, MODE, ("nvidia-ctk", "path"), fix=LOST) == ["auto", "/usr/bin/nvidia-ctk"]


def test_a_fix_is_withheld_that_would_make_an_error_of_what_was_advice(tmp_path):
    host, stale = with_handler(released(CdiHost(tmp_path / "host"), "1.17.8")), "cdi-spec-stale"
    host.write(SAVED, spec(driver="535.1")).write(
        TOOLKIT_CONFIG, '[other]\nnvidia-container-runtime.mode = "cdi"\n'
    )
    settings = {"fix": "toolkit-config-key-misplaced", "skip": stale}
    assert host.finding(stale, **settings).severity == "advice"
    assert f"would cause the error {stale}" in (
        host.finding(settings["fix"], **settings).blocked_reason or ""
    )
    assert not host.plan(**settings).files


def test_the_rules_that_set_the_mode_agree(host):
    fix = [LOST, MISMATCH, "toolkit-config-key-misplaced"]
    with_handler(released(host, "1.20.0"))
    line = 'nvidia-container-runtime.mode = "{}"\n'.format
    for text in (line("legacy"), line("csv"), "[other]\n" + line("legacy")):
        host.write(TOOLKIT_CONFIG, text)
        assert after_one_run(host, MODE, fix=fix) == ["auto"]
