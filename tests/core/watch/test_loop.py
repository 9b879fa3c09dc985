import os
import signal
import time
from types import SimpleNamespace

import gevent
import gevent.socket
import pytest

from gpunode.errors import GpunodeError, HostError
from gpunode.watch import loop, restraint, server
from tests.support.history import applied, failing, runs_of
from tests.support.hosts import TOOLKIT_CONFIG
from tests.support.watching import DRIFT, WANTED, drift, healthy, watch_on


@pytest.fixture(autouse=True)
def as_the_watch(monkeypatch):
    monkeypatch.setenv("GPUNODE_ACTOR", restraint.ACTOR)
    monkeypatch.setattr("gc.freeze", lambda: None)


@pytest.fixture
def host(host):
    return healthy(host)


@pytest.fixture
def by_a_person(monkeypatch):
    def act(action):
        with monkeypatch.context() as patch:
            patch.delenv("GPUNODE_ACTOR")
            action()

    return act


@pytest.fixture
def an_hour_later(monkeypatch):
    monkeypatch.setattr(restraint, "QUIET_SECONDS", 0)


def has_drifted(host):
    return "warning" not in host.read(TOOLKIT_CONFIG)


def test_a_check_is_one_request_and_changes_nothing(host):
    drift(host)
    watch, before = watch_on(host), host.files()
    watch.run(checks=3)
    assert host.requests == 3 + 1 and host.files() == before  # A new fault gets a second look.
    assert watch.printer == ["diagnosis: errors"]
    assert f'rule="{DRIFT}",state="error"}} 1' in watch.metrics


def test_the_metrics_have_the_versions_and_the_time(host):
    host.state["toolkit_install"] = {"releases": {"/usr/bin/nvidia-container-runtime": "1.18.2"}}
    watch = watch_on(host)
    watch.turn()
    assert 'gpunode_driver_info{command="watch",host="gpu",version="550.1"} 1' in watch.metrics
    assert 'gpunode_toolkit_info{command="watch",host="gpu",version="1.18.2"} 1' in watch.metrics
    stamp = watch.metrics.partition('gpunode_run_timestamp_seconds{command="watch"} ')[2].split()[0]
    assert time.time() - 60 < int(stamp) <= time.time()


@pytest.mark.parametrize("error", [HostError("no answer"), OSError(12, "No memory"), KeyError("hunter2")])
def test_no_bad_check_ends_the_loop(host, monkeypatch, error):
    watch, saved = watch_on(host), []
    watch.save_metrics = saved.append

    def request(asked):
        if len(saved) == 1:
            raise error
        return type(host).request(host, asked)

    monkeypatch.setattr(host, "request", request)
    watch.run(checks=3)
    assert ['host_read{command="watch",host="gpu"} 1' in text for text in saved] == [True, False, True]


def test_a_full_disk_is_logged_once(host):
    def save(text):
        raise OSError(28, "No space left on device")

    watch = watch_on(host)
    watch.save_metrics = save
    watch.run(checks=2)
    assert sum("could not write the metrics" in line for line in watch.printer) == 1


@pytest.mark.parametrize("earlier_checks", [0, 1])
def test_an_engine_that_is_down_for_one_look_is_no_fault(host, earlier_checks):
    watch, answer = watch_on(host), host.live
    watch.run(checks=earlier_checks)
    host.live = None
    gevent.spawn(setattr, host, "live", answer)  # It runs during the pause.
    watch.interval = 0.01
    watch.turn()
    assert host.requests == earlier_checks + 2 and watch.printer == ["diagnosis: healthy"]


def test_a_signal_ends_a_sleep_at_once_and_lets_a_repair_finish(host, monkeypatch):
    drift(host)
    watch = watch_on(host, repair=[DRIFT])
    watch.interval = 600

    def request(asked):
        if asked.get("plan"):
            os.kill(os.getpid(), signal.SIGTERM)
            watch.stopping.wait(10)
        return type(host).request(host, asked)

    monkeypatch.setattr(host, "request", request)
    watch.run()
    assert not has_drifted(host) and "is done" in watch.printer[-1]
    idle = watch_on(host)
    idle.interval = 600
    gevent.spawn_later(0.1, os.kill, os.getpid(), signal.SIGTERM)
    with gevent.Timeout(30):
        idle.run()


def test_only_a_listed_rule_is_repaired(host):
    drift(host)
    assert not watch_on(host, repair=["runtime-not-registered"]).turn()
    assert not watch_on(host, repair=[DRIFT], skip=DRIFT).turn()
    assert has_drifted(host)
    assert watch_on(host, repair=[DRIFT]).turn() and not has_drifted(host)
    assert runs_of(host)[0].who.actor == "gpunode watch"


def test_a_fault_that_keeps_coming_back_is_left_even_by_a_new_watch(host):
    for _ in range(restraint.MOST_REPAIRS + 2):
        drift(host)
        watch = watch_on(host, repair=[DRIFT])
        watch.turn()
    assert len(runs_of(host)) == restraint.MOST_REPAIRS and has_drifted(host)
    assert "3 times in 30 days" in watch.printer[-1] and 'state="withheld"} 1' in watch.metrics


def test_a_failed_repair_is_not_tried_again(host):
    drift(host)
    watch = watch_on(host, repair=[DRIFT])
    with failing():
        watch.turn()
    watch.run(checks=8)
    assert [run.outcome for run in runs_of(host)] == ["rolled-back"]
    assert "until you restart `gpunode watch`" in watch.printer[-1] and 'state="stopped"} 1' in watch.metrics


def test_a_fault_that_is_back_after_the_wave_pause_is_a_failure(host):
    drift(host)
    watch = watch_on(host, repair=[DRIFT], wave_pause=60)
    watch.repairer.stopping = SimpleNamespace(wait=lambda seconds: drift(host))
    watch.turn()
    assert watch.repairer.state == "stopped" and "checked again 60 seconds after" in watch.printer[-1]


def test_nothing_is_repaired_soon_after_a_persons_run(host, by_a_person):
    drift(host)
    by_a_person(lambda: applied(host, **WANTED))
    drift(host)
    watch = watch_on(host, repair=[DRIFT])
    assert not watch.turn() and "for an hour" in watch.printer[-1]


def test_nothing_is_repaired_or_judged_during_a_persons_run(host):
    drift(host)
    host.state["journal"] = {"at_work": True}
    watch = watch_on(host, repair=[DRIFT])
    assert not watch.turn() and has_drifted(host)


def test_a_revert_stands_until_a_person_applies_again(host, by_a_person, an_hour_later):
    drift(host)
    watch = watch_on(host, repair=[DRIFT])
    assert watch.turn()
    by_a_person(host.revert)
    assert not watch.turn() and "has reverted" in watch.printer[-1]
    by_a_person(lambda: applied(host, **WANTED))
    drift(host)
    assert watch.turn() and not has_drifted(host)


def test_a_persons_apply_with_other_settings_is_not_undone(host, by_a_person, an_hour_later):
    by_a_person(lambda: applied(host, toolkit_config={"nvidia-container-runtime.log-level": "error"}))
    watch = watch_on(host, repair=[DRIFT])
    assert not watch.turn() and "had other settings" in watch.printer[-1]


def get(port, path):
    with gevent.socket.create_connection(("127.0.0.1", port)) as client:
        client.sendall(f"GET {path} HTTP/1.1\r\n\r\n".encode())
        head, _, body = client.makefile().read().partition("\n\n")
    return int(head.split()[1]), body


def test_the_server_gives_the_metrics_and_fails_the_probe_of_a_stuck_loop(host, monkeypatch):
    with gevent.socket.create_server(("127.0.0.1", 0)) as taken:
        port, watch = taken.getsockname()[1], watch_on(host)
        with pytest.raises(GpunodeError, match="already in use"), server.serving(watch, "127.0.0.1", port):
            pass
    with server.serving(watch, "127.0.0.1", port):
        watch.turn()
        assert get(port, "/metrics") == (200, watch.metrics)
        assert [get(port, path)[0] for path in ("/healthz", "/")] == [200, 404]
        monkeypatch.setattr(loop, "CHECK_SECONDS", 0.01)
        monkeypatch.setattr(host, "request", lambda asked: gevent.sleep(60))
        stuck = gevent.spawn(watch.turn)
        gevent.sleep(0.05)
        assert get(port, "/healthz")[0] == 503
        stuck.kill()
