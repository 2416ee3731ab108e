"""How results are pooled, folded, replaced and bounded on their way to a report."""

from kchurn.model.events import Impact, KubeProxy, MetricsSample, Notice
from kchurn.model.requests import Client, Request
from kchurn.model.resources import ObjectKey
from kchurn.state.evidence.object_history import MAX_PATHS
from tests.support import objects, stories
from tests.support.live import row
from tests.support.objects import endpoint, endpoint_slice, make, stamp
from tests.support.simulation import Simulation


def patterns(snapshot):
    return [finding.pattern for finding in snapshot.findings]


def test_what_flaps_long_after_its_owners_fight_is_no_echo_of_it():
    sim = Simulation(healthy=False)
    owner = stories.custom(sim, "Widget")
    child = sim.create(make("ConfigMap", "ns", "child", owner=owner))
    sim.begin()
    for manifest, section, writers in ((owner, "spec", "ab"), (child, "data", "cc")):
        for number in range(10):
            sim.wait(2)
            sim.patch(manifest, {section: {"mode": "xy"[number % 2]}}, writers[number % 2])
        sim.wait(600)
    assert sorted(patterns(sim.report())) == ["fight", "flap"]


def test_one_mistake_on_many_objects_and_its_rollback_are_no_fight():
    sim = Simulation(healthy=False)
    configs = [sim.create(make("ConfigMap", "ns", sim.name(), data={"a": "0"})) for _ in range(16)]
    sim.begin()
    for value, writer in (("1", "argocd"), ("2", "kubectl"), ("1", "argocd")):
        sim.wait(2)
        for config in configs:
            sim.patch(config, {"data": {"a": value}}, writer)
    assert "fight" not in patterns(sim.report())


def test_what_metrics_say_gives_way_to_the_client_that_a_log_names():
    sim = Simulation(healthy=False)

    def sample(gets):
        sim.feed(MetricsSample(sim.now, 1.0, (("configmaps", "get", 404, gets),), (), {}, {}, {}, {}, {}))

    sample(0)
    sim.begin()
    client = Client("poller", None, "poller/v1", None, None)
    for _ in range(150):
        sim.wait(0.2)
        sim.feed(Request(sim.now, client, "get", "configmaps", namespace="ns", name="absent", code=404))
    sample(150)
    assert [(one.pattern, one.writers) for one in sim.report().findings] == [("read-loop", ["poller"])]


def slice_of_a_service(sim):
    sim.create(objects.service("ns", "db", clusterIP="10.96.0.9"))
    return sim.create(endpoint_slice("ns", "db", [endpoint("10.1.0.1")]))


def test_a_sync_finding_whose_writer_changes_is_still_one_finding():
    sim = Simulation(healthy=False, proxy=KubeProxy(True, "1.34.3", "iptables", 1.0, 3))
    routes = slice_of_a_service(sim)
    sim.begin()
    for writer in ["old"] * 4 + ["new"] * 30:
        sim.wait(2)
        sim.patch(routes, {"metadata": {"annotations": {"seen": stamp(sim.now)}}}, writer)
    snapshot = sim.report()
    assert [one.writers for one in snapshot.findings if one.pattern == "kube-proxy-sync"] == [["new"]]
    assert snapshot.kube_proxy["rules_total"] == 2 + 3


def test_a_report_keeps_the_worst_that_it_saw():
    sim = Simulation(healthy=False)
    widget = stories.custom(sim, "Widget")
    sim.begin()
    for number, period in enumerate([0.2] * 30 + [30] * 30):
        sim.wait(period)
        stories.set_status(sim, widget, "operator", ttl=10_000 - 7 * number)
    assert [(one.pattern, one.severity) for one in sim.report().findings] == [("heartbeat", "warning")]


def test_old_objects_that_expire_as_fast_as_new_ones_come_are_no_runaway():
    sim = Simulation(healthy=False)

    def report():
        return stories.custom(sim, "Report", f"{sim.name()}-{stories.suffix(sim)}", "policy")

    old = [report() for _ in range(60)]
    sim.begin()
    for expired in old:
        sim.wait(1)
        report()
        sim.delete(expired)
    assert sim.report().findings == []


def test_an_object_of_ever_new_keys_holds_few_paths_and_is_counted_by_section():
    sim = Simulation(healthy=False)
    config = sim.create(make("ConfigMap", "ns", "wide"))
    sim.begin()
    for _ in range(40):
        sim.wait(1)
        gone = dict.fromkeys(sim.get(config).get("data", {}))
        sim.patch(config, {"data": gone | {sim.name(): "x" for _ in range(40)}}, "writer")
    snapshot = sim.report()
    assert sim.pipeline.evidence.history.get(ObjectKey("configmaps", "ns", "wide")).held_paths <= MAX_PATHS + 80
    assert (row(snapshot, "wide").updates, row(snapshot, "wide").fields[0].path) == (40, "data")
    assert patterns(snapshot) == ["hot-object"]


def test_another_finding_leads_its_cause_where_the_query_leaves_out_the_leader():
    sim = Simulation(healthy=False)
    configs = [sim.create(make("ConfigMap", "ns", f"c{number}", data={"a": "b"})) for number in range(12)]
    sim.begin()
    for _ in range(4):
        sim.wait(30)
        for config in configs:
            sim.touch(config, "creator")
    stray = sim.create(make("ConfigMap", "ns", "stray", data={"a": "b"}))
    for _ in range(3):
        sim.wait(2)
        sim.touch(stray, "creator")
    assert len({one.cause for one in sim.snapshot().findings}) == 1 < len(sim.snapshot().findings)
    [alone] = sim.snapshot(only=ObjectKey("configmaps", "ns", "stray")).findings
    assert (alone.pattern, alone.cause) == ("no-change", alone.id)


def test_an_events_row_says_what_it_is_about_and_a_notice_what_it_means():
    sim = Simulation(healthy=False)
    sim.begin()
    involved = {"apiVersion": "v1", "kind": "Pod", "namespace": "ns", "name": "web-1"}
    sim.create(make("Event", "ns", "web-1.8f478", involvedObject=involved, reason="BackOff"))
    sim.feed(Notice(sim.now, "remark", "Only a remark.", Impact.ROUTINE))
    assert sim.snapshot().objects[0].about == "BackOff: Pod web-1" and sim.snapshot().coverage.complete
    sim.feed(Notice(sim.now, "loss", "Some were lost.", Impact.INCOMPLETE))
    coverage = sim.snapshot(report=False).coverage
    assert (coverage.complete, coverage.routine_topics, coverage.blind_topics) == (False, ("remark",), ("loss",))
