"""The benchmark's arithmetic, on made-up samples."""

import json

import pytest

from benchmarks.errors import BenchmarkError
from benchmarks.results import Key, Results, Sample, summary
from benchmarks.tables import markdown
from benchmarks.targets import judge


def runs(*seconds, megabytes=90, commands=1):
    return [Sample(one, one / 2, megabytes, commands) for one in seconds]


AT_THE_LIMITS = {
    Key("converged", "gpunode", 20): runs(1, 2, 9),
    Key("converged", "ansible", 20): runs(30, commands=24),
    Key("converged", "mitogen", 20): runs(10),
    Key("converged", "pyinfra", 20): runs(4, commands=19),
    Key("converged", "gpunode", 1): runs(1.6),
    Key("converged", "pyinfra-exec", 1): runs(1),
    Key("repair", "gpunode", 1): runs(3, commands=3),
    Key("aliases", "gpunode", 100): runs(11),
    Key("aliases", "gpunode", 300): runs(31),
    Key("aliases", "gpunode", 1000): runs(126, megabytes=499),
    Key("containers", "gpunode", 0): runs(1),
    Key("containers", "gpunode", 250): runs(1.5),
    Key("containers", "gpunode", 500): runs(2.5),
}


def not_held(rows):
    return [(one.measure, one.verdict) for one in judge(Results("", rows)) if one.verdict != "held"]


def test_times_are_medians_and_limits_are_the_worst_seen():
    assert summary([Sample(9, 1, 50, 1), Sample(1, 7, 80, 2), Sample(2, 3, 60, 1)]) == Sample(2, 3, 80, 2)


def test_a_target_holds_at_its_limit():
    assert not_held(AT_THE_LIMITS) == []


@pytest.mark.parametrize(
    ("key", "samples", "measure"),
    [
        (Key("converged", "ansible", 20), runs(29.9), "faster than Ansible"),
        (Key("converged", "mitogen", 20), runs(9.9), "Mitogen"),
        (Key("converged", "pyinfra", 20), runs(3.9), "stock pyinfra"),
        (Key("converged", "gpunode", 1), runs(1.61), "exec -- true"),
        (Key("converged", "gpunode", 20, 50), runs(1, 1) + runs(1, commands=1.05), "per host, converged"),
        (Key("repair", "gpunode", 20), runs(9, commands=5), "per host, repair"),
        (Key("aliases", "gpunode", 1000), runs(127), "1,000 hosts: time"),
        (Key("aliases", "gpunode", 1000), runs(101, megabytes=500), "controller's MB"),
        (Key("containers", "gpunode", 500), runs(3), "500 containers"),
    ],
)
def test_each_target_is_missed_alone(key, samples, measure):
    ((name, verdict),) = not_held({**AT_THE_LIMITS, key: samples})
    assert measure in name and verdict == "missed"


def test_smaller_runs_stand_in_for_no_target():
    rows = {
        Key("converged", "ansible", 3): runs(90),
        Key("converged", "ansible", 20): runs(90),
        **{Key("aliases", "gpunode", count): runs(count / 10) for count in (10, 30, 100)},
    }
    assert {one.verdict for one in judge(Results("", rows))} == {"not measured"}


def test_the_tables_and_the_file(tmp_path):
    results, file = Results("A machine.", AT_THE_LIMITS), tmp_path / "results.json"
    lines = markdown(results).splitlines()
    assert "| 20 | 0 | gpunode | 3 | 2.00 | 1.00 to 9.00 | 1.00 | 90 | 1 | 1 |" in lines
    assert "| 20 | 0 | Ansible | 1 | 30.00 |  | 15.00 | 90 | 15 | 24 |" in lines
    assert "| 20 nodes: times faster than Ansible | at least 15 | 15 | held |" in lines

    file.write_text(json.dumps(results.to_json()))
    assert Results.load(file) == results
    file.write_text("[]")
    with pytest.raises(BenchmarkError, match="holds no earlier results"):
        Results.load(file)
