"""CRI-O on made-up hosts. What it does with each file was seen on CRI-O 1.34.3."""

import pytest

from gpunode.errors import RefusalError
from gpunode.formats import toml
from gpunode.onhost.engines import cri, crio_api, unix_http
from tests.support.hosts import OPERATOR, RUNTIME, TOOLKIT_CONFIG, Tree
from tests.support.software import crio
from tests.support.software.crio import (
    CONFIG,
    CONMON,
    CRUN,
    DIRECTORY,
    MONITOR,
    OURS,
    PACKAGED,
    default,
    handler,
)

THEIRS = f"{DIRECTORY}/50-nvidia.conf"
LOW_LEVEL, MALFORMED = "crio-low-level-runtime-missing", "crio-entry-malformed"
RELOADED, NOT_DEFAULT = "crio-reload-not-effective", "nvidia-not-default-runtime"
NOT_REGISTERED = "runtime-not-registered"


def written(plan, path=OURS):
    return crio.runtime_table(plan.files[path].after)


def listing(*runtimes):
    return f"[nvidia-container-runtime]\nruntimes = {toml.literal([*runtimes])}\n"


@pytest.fixture
def working(host):
    crio.install(host).write(THEIRS, handler()).write(TOOLKIT_CONFIG, listing(CRUN))
    return crio.runs(host, nvidia=RUNTIME).start_now()


def test_one_read_gives_a_drop_in_a_low_level_runtime_and_a_restart_that_needs_no_permission(host):
    plan = crio.pod(crio.install(host), "web").plan(default_runtime=True)

    assert host.requests == 1
    assert plan.files.keys() == {OURS, TOOLKIT_CONFIG}
    entry = {
        "runtime_path": RUNTIME,
        "runtime_type": "oci",
        "runtime_root": "/run/crun",
        "monitor_path": CONMON,
    }
    assert written(plan) == {"default_runtime": "nvidia", "runtimes": {"nvidia": entry}}
    assert plan.files[TOOLKIT_CONFIG].after.endswith(listing(CRUN, "runc", "crun"))
    restart = plan.restarts["crio.service"]
    assert (restart.how, restart.socket) == ("restart", "crio:/var/run/crio/crio.sock")
    assert restart.validator == ("/usr/bin/crio", "config")
    assert plan.disruptions == []


def test_a_working_host_has_no_finding(working):
    assert working.rules() == set()


def test_the_copy_keeps_conmon_rs_and_drops_what_leads_back_to_crun(host):
    extra = 'runtime_type = "pod"\nplatform_runtime_paths = {"linux/amd64" = "/usr/bin/crun"}\n'
    crio.install(host, PACKAGED.replace(CONMON, CONMON + "rs") + extra).program(CONMON + "rs")
    entry = written(host.plan())["runtimes"]["nvidia"]
    assert (entry["runtime_type"], entry["monitor_path"]) == ("pod", CONMON + "rs")
    assert "platform_runtime_paths" not in entry


def test_a_default_of_another_kind_is_not_copied(host):
    kata = default("kata") + handler("/opt/shim", 'runtime_type = "vm"\n', "kata")
    crio.install(host).write(THEIRS, kata).program("/opt/shim")
    assert written(host.plan())["runtimes"]["nvidia"]["runtime_root"] == "/run/crun"


@pytest.mark.parametrize("later", ["60.bak", "sub/.hidden", "50-nvidia.conf~"])
def test_a_later_table_replaces_the_whole_handler_whatever_its_file_is_called(working, later):
    working.write(
        f"{DIRECTORY}/{later}", '[CRIO.Runtime.runtimes.nvidia]\nRuntime_Path = "/gone"\n'
    ).start_now()
    plan = working.write_plan()
    assert plan.files.keys() == {f"{DIRECTORY}/{later}"}
    assert working.read(f"{DIRECTORY}/{later}") == (
        f'[CRIO.Runtime.runtimes.nvidia]\nRuntime_Path = "{RUNTIME}"\n{MONITOR}'
    )


@pytest.mark.parametrize(("name", "edited"), [("20-site.conf", OURS), ("zz.conf", f"{DIRECTORY}/zz.conf")])
def test_the_default_goes_into_our_drop_in_unless_a_later_file_sets_it(working, name, edited):
    plan = working.write(f"{DIRECTORY}/{name}", default("crun")).start_now().plan(default_runtime=True)
    assert plan.files.keys() == {edited}
    assert written(plan, edited)["default_runtime"] == "nvidia"


def test_an_unwanted_default_goes_back_to_the_one_before(working):
    crio.runs(working.write(THEIRS, default("nvidia") + handler()).start_now(), "nvidia", nvidia=RUNTIME)
    assert written(working.plan(default_runtime=False), THEIRS)["default_runtime"] == "crun"


def test_a_handler_that_inherits_the_default_stops_doing_so(working):
    working.write(THEIRS, handler(lines=MONITOR + "inherit_default_runtime = true\n")).start_now()
    entry = written(working.plan(), THEIRS)["runtimes"]["nvidia"]
    assert (entry["inherit_default_runtime"], entry["runtime_root"]) == (False, "/run/crun")


def test_a_bare_binary_name_is_not_looked_up(working):
    working.write(THEIRS, handler("nvidia-container-runtime"))
    assert written(working.start_now().plan(), THEIRS)["runtimes"]["nvidia"]["runtime_path"] == RUNTIME


@pytest.mark.parametrize(
    "launch",
    [
        {"config_dir": "/srv/d", "listen": "/run/c.sock"},
        {"d": "/srv/d", "listen": "/run/c.sock", "lines": "Environment=CONTAINER_CONFIG_DIR=/beaten"},
        {"lines": "Environment=CONTAINER_CONFIG_DIR=/srv/d CONTAINER_LISTEN=/run/c.sock"},
    ],
)
def test_flags_and_variables_choose_the_directory_and_the_socket(host, launch):
    plan = crio.install(host, "not read", **launch).write("/srv/d/10.conf", PACKAGED).plan()
    assert "nvidia" in written(plan, "/srv/d/99-gpunode.conf")["runtimes"]
    restart = plan.restarts["crio.service"]
    assert restart.socket == "crio:/run/c.sock"
    assert "--config-dir=/srv/d" in restart.validator


def test_with_no_drop_in_directory_the_main_file_is_edited(host):
    plan = crio.install(host, config_dir="").write(CONFIG, PACKAGED).plan()
    assert plan.files[CONFIG].after.startswith(PACKAGED)
    assert "nvidia" in written(plan, CONFIG)["runtimes"]


@pytest.mark.parametrize(
    ("launch", "rule", "named"),
    [
        ({"default_runtime": "crun"}, NOT_DEFAULT, "--default-runtime"),
        ({"lines": "Environment=CONTAINER_DEFAULT_RUNTIME=crun"}, NOT_DEFAULT, "CONTAINER_DEFAULT_RUNTIME"),
        ({"runtimes": "nvidia:/gone:/run/x"}, "runtime-binary-missing", "--runtimes"),
    ],
)
def test_what_beats_the_files_is_named(host, launch, rule, named):
    found = crio.install(host, **launch).finding(rule, default_runtime=True)
    assert found.blocked_reason.startswith(f"{named} overrides every config file")


def test_each_of_a_repeated_runtimes_flag_counts(host):
    crio.install(host, **{"runtimes+": f"nvidia:{RUNTIME}:/run/x\nkata:/opt/kata:/run/y\n"})
    assert host.plan().host.engines[0].handlers["nvidia"] == RUNTIME


def test_the_toolkits_file_is_the_one_that_monitor_env_chooses(working):
    working.write(
        THEIRS, handler(lines=MONITOR + 'monitor_env = ["NVIDIA_CTK_CONFIG_FILE_PATH=/srv/t.toml"]\n')
    )
    assert [toolkit.config_path for toolkit in working.plan().host.toolkits] == ["/srv/t.toml"]


def test_no_restart_onto_other_flags(host):
    crio.install(host).state["processes"][0]["flags"] = {"conmon": CONMON}
    assert "would start it with no such flag" in host.finding(NOT_REGISTERED).blocked_reason


def test_one_that_was_started_by_hand_does_not_get_its_shell_restarted(host):
    crio.install(host).path("/etc/systemd/system/crio.service").unlink()
    host.state["processes"][0]["unit"] = "ssh.service"
    assert "does not run as a systemd service" in host.finding(NOT_REGISTERED).blocked_reason


@pytest.mark.parametrize("name", ["99-nvidia.toml", "99-nvidia.conf"])
def test_the_operators_drop_in_is_never_edited_nor_made_the_default_by_us(host, name):
    crio.install(host).operator(listing(CRUN))
    host.write(f"{DIRECTORY}/{name}", handler("/opt/gone/toolkit/nvidia-container-runtime", lines=""))
    plan = host.plan(default_runtime=True)
    assert plan.files == {}
    assert "The GPU Operator writes" in host.finding(MALFORMED).blocked_reason

    host.write(f"{DIRECTORY}/{name}", handler(f"{OPERATOR}/nvidia-container-runtime"))
    assert "NVIDIA_RUNTIME_SET_AS_DEFAULT" in host.finding(NOT_DEFAULT, default_runtime=True).blocked_reason


def test_the_same_name_from_nvidia_ctk_is_edited(host):
    crio.install(host).write(f"{DIRECTORY}/99-nvidia.toml", handler(lines=""))
    assert written(host.plan(), f"{DIRECTORY}/99-nvidia.toml")["runtimes"]["nvidia"]["monitor_path"] == CONMON


def test_a_drop_in_in_the_unread_directory_is_named_and_not_counted(host):
    crio.install(host).write("/etc/crio/conf.d/99-nvidia.toml", handler()).write("/etc/crio/conf.d/other", "")
    plan = host.plan()
    assert host.finding("dropin-not-effective").evidence.startswith("/etc/crio/conf.d/99-nvidia.toml has")
    assert OURS in plan.files


def test_that_directory_is_not_idle_where_a_flag_names_it(host):
    crio.install(host, config_dir="/etc/crio/conf.d").write("/etc/crio/conf.d/99", PACKAGED + handler())
    assert "dropin-not-effective" not in host.rules()


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        ("", "no monitor_path"),
        ('monitor_path = "/gone"\n', "/gone, which is not there"),
        (MONITOR + 'runtime_type = "io.containerd.runc.v2"\n', "the runtime_type io.containerd.runc.v2"),
        (f'monitor_path = "{CONMON}rs"\nruntime_type = "oci"\n', "needs the runtime_type pod"),
    ],
)
def test_a_malformed_entry_is_fixed_from_the_default(working, lines, words):
    crio.runs(working.program(CONMON + "rs").write(THEIRS, handler(lines=lines)).start_now())
    assert words in working.finding(MALFORMED).evidence
    assert "crio.service" in working.write_plan().restarts
    assert MALFORMED not in working.rules()


@pytest.mark.parametrize("lines", ["", default("nvidia")])
def test_a_fixed_entry_finds_the_state_of_its_own_pods(working, lines):
    crio.pod(working, "gpu", handler="nvidia", runtime=RUNTIME, runtime_root="/run/other")
    crio.runs(working.write(THEIRS, lines + handler(lines="")).start_now())
    plan = working.plan()
    assert written(plan, THEIRS)["runtimes"]["nvidia"]["runtime_root"] == "/run/other"
    assert plan.restarts


def test_a_monitor_on_the_path_or_in_the_old_key_is_enough(working):
    working.write(THEIRS, handler(lines="")).write(CONFIG, f'[crio.runtime]\nconmon = "{CONMON}"\n')
    assert MALFORMED not in working.rules()
    working.write(CONFIG, "").program("/usr/bin/conmon")
    assert MALFORMED not in working.rules()


def test_no_restart_onto_a_missing_monitor_whose_fix_is_skipped(working):
    crio.runs(working.write(THEIRS, handler(lines="")).start_now())
    plan = working.plan(skip=MALFORMED)
    assert plan.restarts == {}
    assert (
        "must not be restarted yet"
        in working.finding("runtime-restart-pending", skip=MALFORMED).blocked_reason
    )


@pytest.mark.parametrize("theirs", [default("youki"), handler(CRUN, "", "other")])
def test_what_would_stop_the_daemon_is_reported_and_stops_the_restart(host, theirs):
    crio.install(host).write(THEIRS, theirs)
    assert "would not start" in host.finding(MALFORMED).evidence
    assert host.plan().restarts == {}


@pytest.mark.parametrize(
    ("program", "config"),
    [("/usr/sbin/runc", PACKAGED), (CRUN, PACKAGED + 'monitor_env = ["PATH=/usr/libexec/crio"]\n')],
)
def test_a_low_level_runtime_that_the_toolkit_finds_is_left_alone(host, program, config):
    assert LOW_LEVEL not in crio.install(host, config).program(program).rules()


def test_the_users_own_list_of_runtimes_is_not_fought(host):
    found = crio.install(host).finding(
        LOW_LEVEL, toolkit_config={"nvidia-container-runtime.runtimes": ["runc"]}
    )
    assert found.blocked_reason.endswith(f"Add {CRUN} to the list in gpu_toolkit_config.")


def test_nvidia_is_not_made_the_default_without_a_low_level_runtime(host):
    found = crio.install(host).finding(NOT_DEFAULT, default_runtime=True, skip=LOW_LEVEL)
    assert "would find none of runc, crun" in found.blocked_reason


def test_a_reload_is_not_taken_for_a_restart(working):
    working.write(THEIRS, handler())
    assert RELOADED not in working.rules()
    crio.runs(working, reloaded=True, nvidia=RUNTIME)
    assert working.finding(RELOADED).severity == "error"
    assert "crio.service" in working.plan(allow="disrupt").restarts
    assert RELOADED not in working.start_now().rules()


def test_where_a_reload_would_leave_no_trace_that_is_said(working):
    whole = 'monitor_cgroup = "pod"\n'
    working.write(f"{DIRECTORY}/10-crio.conf", PACKAGED + whole).write(THEIRS, handler() + whole)
    assert working.finding(RELOADED).severity == "warning"


@pytest.mark.parametrize(
    ("path", "text", "words"),
    [
        (TOOLKIT_CONFIG, listing("runc", CRUN), f"they run under {CRUN}"),
        (THEIRS, handler(lines=MONITOR + 'runtime_root = "/run/nv"\n'), "their state is in /run/crun"),
    ],
)
def test_a_default_that_would_lose_running_containers_needs_permission(working, path, text, words):
    crio.pod(working.program("/usr/bin/runc"), "web").start_now()
    assert working.finding(NOT_DEFAULT, default_runtime=True).edits
    reason = working.write(path, text).start_now().finding(NOT_DEFAULT, default_runtime=True).blocked_reason
    assert words in reason
    assert "default/web/main" in reason
    assert working.finding(NOT_DEFAULT, default_runtime=True, allow="disrupt").edits


def test_revert_does_not_take_a_handler_from_its_pods(host):
    Tree(crio.install(host).root).apply()
    crio.pod(crio.runs(host, nvidia=RUNTIME), "plain", handler="nvidia", runtime=RUNTIME)
    with pytest.raises(RefusalError, match="no working nvidia runtime: default/plain/main"):
        host.session().plan_revert()


def test_a_restart_into_another_minor_version_needs_permission(host):
    crio.pod(crio.install(host), "web")
    assert crio.runs(host, version="1.34.1").finding(NOT_REGISTERED).edits
    reason = crio.runs(host, version="1.33.5").finding(NOT_REGISTERED).blocked_reason
    assert "from 1.33.5 to 1.34.3, and a new minor version removes every pod: default/web/main" in reason


def test_a_monitor_inside_the_unit_makes_the_restart_need_permission(host):
    crio.pod(crio.pod(crio.install(host), "free"), "tied", unit="crio.service")
    assert "inside that unit: default/tied/main." in host.finding(NOT_REGISTERED).blocked_reason


def test_a_byte_order_mark_is_an_error_only_for_a_release_that_rejects_it(host):
    crio.install(host, "\ufeff" + PACKAGED, version="1.27.8")
    assert "byte-order mark" in host.finding("config-file-invalid").evidence
    host.state["versions"]["/usr/bin/crio"] = "crio version 1.28.11"
    assert "config-file-invalid" not in host.rules()


ANSWER = """[crio]
  [crio.runtime]
    default_env = ["TOKEN=hunter2"]
    default_runtime = "a.b"
    cgroup_manager = "systemd"
    no_pivot = true
    [crio.runtime.runtimes]
      [crio.runtime.runtimes."a.b"]
        runtime_path = "/bin/x = y"
        monitor_path = "/bin/conmon"
        monitor_cgroup = "pod"
        monitor_env = ["KEY=hunter2", "PATH=/opt"]
        [crio.runtime.runtimes."a.b".default_annotations]
          runtime_path = "hunter2"
"""


def test_the_live_answer_is_reduced_to_handlers(monkeypatch):
    def ask(text):
        monkeypatch.setattr(unix_http, "get", lambda *_: (9, text.encode()))
        return crio_api.ask("/nowhere")

    monkeypatch.setattr(cri, "runtime_version", lambda _: "1.34.3")
    entry = {"shim": "oci", "binary": "/bin/x = y", "systemd_cgroup": True, "no_pivot": True}
    assert ask(ANSWER) == {
        "pid": 9,
        "default": "a.b",
        "handlers": {"a.b": {**entry, "environment": {"PATH": "/opt"}}},
        "facts": {"version": "1.34.3", "reloaded": False},
    }
    assert ask(ANSWER.replace('monitor_cgroup = "pod"', ""))["facts"]["reloaded"]
    assert ask("<html>") == {"error": "the answer does not come from CRI-O"}
