"""A run as Prometheus text. A host's name, versions and MIG profiles are the only free text in a label."""

from collections import Counter
from collections.abc import Iterable, Iterator

from gpunode.formats.terminal import printable
from gpunode.report.model import RunReport, exit_code
from gpunode.report.states import WORST_FIRST, rule_states, was_read

Sample = tuple[dict[str, str], int]
Gauge = tuple[str, str, Iterable[Sample]]  # With its name and its meaning.

LONGEST_VERSION = 64


def text(run: RunReport, now: float, more: Iterable[Gauge] = ()) -> str:
    states = {host.name: rule_states(host) for host in run.hosts}
    counts = {name: Counter(rules.values()) for name, rules in states.items()}
    lines: list[str] = []

    def gauge(name: str, meaning: str, samples: Iterable[Sample]) -> None:
        lines.extend([f"# HELP gpunode_{name} {meaning}", f"# TYPE gpunode_{name} gauge"])
        # With the command in every series, the files of two commands can lie in one directory.
        for labels, value in samples:
            lines.append(f"gpunode_{name}{{{_labels(command=run.command, **labels)}}} {value:d}")

    gauge("run_timestamp_seconds", "When the run ended.", [({}, int(now))])
    gauge("run_completed", "0 if the run as a whole failed or was interrupted.", [({}, not run.error)])
    code = 1 if run.error else exit_code(run.hosts)
    gauge("run_exit_code", "0 healthy; 2 errors or pending changes; 1 could not do the job.", [({}, code)])
    were_read = (({"host": host.name}, was_read(host)) for host in run.hosts)
    gauge("host_read", "1 if the host could be read.", were_read)
    statuses = (({"host": host.name, "status": host.status}, 1) for host in run.hosts)
    gauge("host_status", "1, with the host's status as a label.", statuses)
    sums = (({"host": name, "state": state}, counts[name][state]) for name in states for state in WORST_FIRST)
    gauge("host_rules", "How many rules are in each state on the host.", sums)
    by_rule = (
        ({"host": name, "rule": rule, "state": state}, 1)
        for name, rules in states.items()
        for rule, state in rules.items()
    )
    gauge("rule_state", "1, with the state of the rule on the host as a label.", by_rule)
    gauge("verification_result", "1, with the worst result of the checks as a label.", _verification(run))
    gauge("driver_info", "1, with the version of the loaded driver as a label.", _versions(run, "driver"))
    gauge("toolkit_info", "1, with the version of a toolkit in use as a label.", _versions(run, "toolkit"))
    gauge("drift", "1 for each version that differs from its setting.", _drift(run))
    gauge("mig_instances", "How many MIG instances of a profile a GPU has.", _instances(run))
    for further in more:
        gauge(*further)
    return "\n".join(lines) + "\n"


def _verification(run: RunReport) -> Iterator[Sample]:
    for host in run.hosts:
        for where in dict.fromkeys(check.where for check in host.verification):
            results = [check.result for check in host.verification if check.where == where]
            worst = min(results, key=("failed", "not-checked", "passed").index)
            yield {"host": host.name, "where": where, "result": worst}, 1


def _instances(run: RunReport) -> Iterator[Sample]:
    for host in run.hosts:
        for gpu in (gpu for check in host.verification if check.where == "host" for gpu in check.gpus):
            for profile, count in sorted(Counter(instance.profile for instance in gpu.mig_instances).items()):
                yield {"host": host.name, "gpu": str(gpu.index), "profile": profile[:LONGEST_VERSION]}, count


def _versions(run: RunReport, wanted: str) -> Iterator[Sample]:
    for host in run.hosts:
        for version in sorted({found[:LONGEST_VERSION] for part, found in host.versions if part == wanted}):
            yield {"host": host.name, "version": version}, 1


def _drift(run: RunReport) -> Iterator[Sample]:
    for host in run.hosts:
        for drift in dict.fromkeys(finding.drift for finding in host.drifted if finding.drift):
            found = drift.found[:LONGEST_VERSION]
            yield {"host": host.name, "setting": drift.setting, "wanted": drift.wanted, "found": found}, 1


def _labels(**labels: str) -> str:
    return ",".join(f'{name}="{_escaped(value)}"' for name, value in labels.items())


def _escaped(value: str) -> str:
    return printable(value).replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
