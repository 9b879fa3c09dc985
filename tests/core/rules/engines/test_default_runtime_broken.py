RULE = "default-runtime-broken"


def test_it_fires_only_where_gpunodes_own_pod_had_to_avoid_the_default_runtime(host):
    host.containerd()
    session = host.session()
    assert RULE not in [finding.rule for finding in session.plan().findings]
    session.reader.transport.default_runtime_error = lambda: "its sandbox did not start in 45 seconds"
    (finding,) = [finding for finding in session.plan().findings if finding.rule == RULE]
    assert finding.severity == "error" and "did not start in 45 seconds" in finding.evidence
