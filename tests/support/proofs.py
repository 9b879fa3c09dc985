"""What the tests mean by a node that raises no alarm, and by a fix that was shown."""


def alarms(report, excused=()):
    """An error is never excused."""
    return [
        f"{one['severity']}: {one['rule']}: {one['evidence']}"
        for one in report["findings"]
        if one["severity"] == "error" or (one["severity"] == "warning" and one["rule"] not in excused)
    ]


def fixed(report):
    return {one["rule"] for one in report["findings"] if one["cure"] == "applied"}


def fix(bench, rule, **settings):
    """Applies, and gives the report. A second run must neither find the fault nor change anything."""
    code, report = bench.gpunode("apply", "-y", **settings)
    assert code == 0 and rule in fixed(report), report
    code, again = bench.gpunode("apply", "-y", **settings)
    assert (code, again["status"], again["changes"], again["restarts"]) == (0, "healthy", [], []), again
    assert rule not in [one["rule"] for one in again["findings"]], again
    return report
