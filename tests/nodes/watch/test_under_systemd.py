"""The example unit under the real systemd."""

import subprocess
import sys
import time

import pytest

from lab.cache.prometheus import promtool_binary
from tests.support.nodes import BIN, eventually
from tests.support.project import PROJECT

pytestmark = [pytest.mark.lab, pytest.mark.extended]

EXAMPLES = PROJECT / "examples/watch"
METRICS = "/var/lib/prometheus/node-exporter/gpunode-watch.prom"
RULE = "runtime-not-registered"


@pytest.fixture
def bench(boot):
    bench = boot(
        "containerd-2", binds={path: path for path in {str(PROJECT), sys.prefix, sys.base_prefix} - {"/usr"}}
    )
    bench.sh(
        f"mkdir -p /opt/gpunode/bin $(dirname {METRICS}); ln -s {BIN}/gpunode /opt/gpunode/bin\n"
        f"cp {EXAMPLES}/gpunode-watch.service /etc/systemd/system"
    )
    return bench


def metrics_with(bench, text):
    def metrics():
        return bench.node.exec("cat", METRICS).stdout

    assert eventually(lambda: text in metrics()), bench.sh("journalctl -u gpunode-watch")
    return metrics()


def unit(bench, name):
    return bench.sh(f"systemctl show gpunode-watch --value --property {name}")


def test_it_writes_the_file_sleeps_without_waking_and_stops_cleanly(bench):
    before = bench.sh("cat /etc/containerd/config.toml")
    bench.sh("systemctl enable --now gpunode-watch")
    metrics = metrics_with(bench, f'rule="{RULE}",state="error"')
    assert 'version="550.163.01"' in metrics and 'version="1.20.0"' in metrics
    subprocess.run([promtool_binary(), "check", "metrics"], input=metrics, text=True, check=True)
    assert bench.sh(f"stat -c %a {METRICS}") == "644"

    def wakes():
        return bench.sh(f"grep -h ^voluntary_ctxt /proc/{unit(bench, 'MainPID')}/task/*/status")

    def sleeps_for(seconds):
        earlier = wakes()
        time.sleep(seconds)
        return wakes() == earlier

    assert eventually(lambda: sleeps_for(5))
    bench.sh("timeout 20 systemctl stop gpunode-watch")
    assert [unit(bench, name) for name in ("Result", "ExecMainStatus")] == ["success", "0"]
    assert (
        bench.sh("cat /etc/containerd/config.toml") == before
        and not bench.host.file("/var/lib/gpunode").exists
    )


def test_a_stop_in_mid_repair_waits_for_the_repair(bench):
    bench.write("/etc/default/gpunode-watch", f'OPTIONS="--repair {RULE}"\n')
    bench.sh("systemctl start gpunode-watch")
    metrics_with(bench, 'state="repairing"} 1')
    bench.sh("systemctl stop gpunode-watch")
    assert unit(bench, "Result") == "success" and bench.lists_gpus()
    assert "Test containers got their GPUs" in bench.sh("journalctl --sync; journalctl -u gpunode-watch")


def test_on_a_host_it_refuses_to_enter_one(bench):
    done = bench.node.exec("/opt/gpunode/bin/gpunode", "watch", "--enter-host")
    assert done.returncode == 1 and "needs a privileged pod with hostPID" in done.stderr
