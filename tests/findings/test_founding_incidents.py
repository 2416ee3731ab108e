"""Incidents A, B, C and E, and the chain from kube-proxy's work back to its first mover."""

import pytest

from kchurn.model import events
from kchurn.model.events import KubeProxy
from tests.support import objects
from tests.support.live import row
from tests.support.objects import endpoint, endpoint_slice, stamp
from tests.support.simulation import Simulation


def proxy(version, mode="iptables", nodes=40):
    return KubeProxy(True, version, mode, 1.0, nodes, f"kube-proxy {version} was read from DaemonSet kube-proxy")


def only(snapshot, pattern):
    [finding] = [one for one in snapshot.findings if one.pattern == pattern]
    return finding


def patroni(sim, rounds=12, period=1.0, **slice_options):
    sim.create(objects.service("test", "pg", clusterIP="10.96.0.9"))
    source = sim.create(
        objects.endpoints("test", "pg", annotations={"leader": "pg-0", "renewTime": stamp(sim.now, True)}), "Patroni"
    )
    mirror = sim.create(endpoint_slice("test", "pg", [endpoint("10.1.0.1")], owner=source, **slice_options))
    sim.begin()
    for number in range(rounds):
        sim.wait(period)
        beat = {"metadata": {"annotations": {"renewTime": stamp(sim.now, True), "optime": str(5000 + 64 * number)}}}
        sim.patch(source, beat, "Patroni")
        sim.patch(mirror, beat, "kube-controller-manager")
    return sim.report()


def test_a_blames_patroni_and_not_the_mirroring_controller():
    snapshot = patroni(Simulation(proxy=proxy("1.31.4")))
    finding = only(snapshot, "kube-proxy-sync")
    assert (finding.severity, finding.writers, finding.objects[0].resource) == ("warning", ["Patroni"], "endpoints")
    assert finding.evidence["syncs_per_minute_per_node"] == pytest.approx(60, rel=0.02)
    assert "only annotations" in finding.summary and "40 nodes" in finding.summary
    assert finding.advice.index("split-brain") < finding.advice.index("kubernetes_use_configmaps")
    assert only(snapshot, "heartbeat").writers == ["Patroni"]
    assert (row(snapshot, "pg").expected, row(snapshot, "pg-x7k2p").follows) == (False, "mirrors test/pg")
    assert row(snapshot, "pg").cost.kube_proxy["rules_total"] == 2 + 3


def test_a_is_found_by_its_third_round_however_slow():
    finding = only(patroni(Simulation(proxy=proxy("1.31.4")), rounds=3, period=600), "kube-proxy-sync")
    assert finding.evidence["syncs_per_minute_per_node"] == pytest.approx(0.1, abs=0.01)


def test_a_costs_nothing_yet_where_kube_proxy_lags_at_1_30():
    finding = only(patroni(Simulation(version="v1.31.4", proxy=proxy("1.30.3"))), "kube-proxy-sync")
    assert (finding.severity, finding.evidence["syncs_per_minute_per_node"]) == ("info", 0)
    assert "no cost yet" in finding.summary and "upgrade" in finding.summary


def test_syncs_are_capped_by_the_least_period():
    finding = only(patroni(Simulation(proxy=proxy("1.34.3")), rounds=100, period=0.1), "kube-proxy-sync")
    assert finding.evidence["syncs_per_minute_per_node"] == 60


def test_the_cost_is_conditional_where_kube_proxy_was_not_found_and_absent_where_none_runs():
    finding = only(patroni(Simulation()), "kube-proxy-sync")
    assert finding.evidence["conditional"] and "if this cluster runs it" in finding.summary
    snapshot = patroni(Simulation(proxy=KubeProxy(runs=False)))
    assert [one.pattern for one in snapshot.findings] == ["heartbeat"] and snapshot.kube_proxy is None


def test_a_headless_slice_costs_kube_proxy_nothing():
    assert [one.pattern for one in patroni(Simulation(proxy=proxy("1.34.3")), headless=True).findings] == ["heartbeat"]


def dns(sim, protocol="UDP"):
    deployment = sim.create(objects.workload("Deployment", "kube-system", "coredns", 1))
    replica_set = sim.create(objects.workload("ReplicaSet", "kube-system", "coredns-7c6", 1, owner=deployment))
    pod = sim.create(objects.pod("kube-system", "coredns-7c6-abcde", owner=replica_set))
    sim.create(objects.service("kube-system", "kube-dns", protocol=protocol, clusterIP="10.96.0.10"))
    routes = sim.create(
        endpoint_slice("kube-system", "kube-dns", [endpoint("10.1.0.5", "coredns-7c6-abcde")], protocol=protocol)
    )
    sim.begin()

    def become(ready):
        for _ in range(3):
            sim.wait(1)
            sim.patch(pod, {"metadata": {"annotations": {"mood": sim.name()[: sim.rng.randint(1, 5)]}}}, "bystander")
        sim.patch(pod, objects.ready_status(ready, sim.now), "kubelet", "status")
        sim.patch(routes, {"endpoints": [endpoint("10.1.0.5", "coredns-7c6-abcde", ready)]}, "kube-controller-manager")
        sim.wait(1.5)

    return become


def test_b_is_warned_of_before_any_change_and_critical_after_one():
    sim = Simulation(version="v1.32.2", proxy=proxy("1.32.2"), window_seconds=300)
    become = dns(sim)
    sim.wait(2)
    before = only(sim.snapshot(), "conntrack-scan")
    assert (before.severity, before.objects[0].name) == (
        "warning",
        "kube-dns",
    ) and "Upgrade kube-proxy" in before.advice
    become(False)
    after = only(sim.snapshot(), "conntrack-scan")
    assert (after.severity, after.writers) == ("critical", ["kubelet"])
    assert all(
        part in after.summary
        for part in ("kube-system/kube-dns", "coredns-7c6-abcde", "Deployment kube-system/coredns")
    )


@pytest.mark.parametrize(
    ("version", "found", "protocol", "severities"),
    [
        ("1.32.3", True, "UDP", ["info"]),
        ("1.32.2", False, "UDP", ["warning"]),
        ("1.31.4", True, "UDP", []),
        ("1.32.2", True, "TCP", []),
    ],
)
def test_b_depends_on_the_version_and_the_protocol(version, found, protocol, severities):
    sim = Simulation(version=f"v{version}", proxy=proxy(version) if found else None)
    dns(sim, protocol)(False)
    assert [one.severity for one in sim.report().findings] == severities


def test_a_slice_that_follows_a_flapping_pod_leads_to_the_pod_and_its_workload():
    sim = Simulation(proxy=proxy("1.34.3"))
    become = dns(sim, "TCP")
    for number in range(12):
        become(bool(number % 2))
    snapshot = sim.report()
    assert [key.name for key in only(snapshot, "flap").objects[:1]] == ["coredns-7c6-abcde"]
    cost = only(snapshot, "kube-proxy-sync")
    assert ([key.name for key in cost.objects[:2]], cost.writers) == (["coredns-7c6-abcde", "coredns"], ["kubelet"])
    assert (cost.severity, cost.evidence["avoidable"], cost.cause) == ("warning", False, only(snapshot, "flap").id)
    assert row(snapshot, "kube-dns-x7k2p").follows == "follows pods of coredns"


def test_the_scheduler_that_binds_a_pod_does_not_change_its_routing():
    sim = Simulation(proxy=proxy("1.34.3"))
    sim.create(objects.service("shop", "cart", clusterIP="10.96.0.7"))
    routes = sim.create(endpoint_slice("shop", "cart", []))
    sim.begin()
    for number in range(12):
        pod = sim.create(objects.pod("shop", sim.name()))
        scheduled = {"conditions": [{"type": "PodScheduled", "status": "True"}]}
        sim.patch(pod, {"spec": {"nodeName": "worker"}, "status": scheduled}, "kube-scheduler")
        sim.patch(pod, objects.ready_status(True, sim.now), "kubelet", "status")
        member = endpoint(f"10.1.0.{number}", pod["metadata"]["name"])
        sim.patch(routes, {"endpoints": [member]}, "kube-controller-manager")
        sim.wait(4)
    assert only(sim.report(), "kube-proxy-sync").writers == ["kubelet"]


def test_c_shows_its_first_burst_at_once_and_then_a_wave():
    sim = Simulation(version="v1.18.8", window_seconds=300)
    rewritten = [sim.create(objects.endpoints("mon", sim.name()), "kube-controller-manager") for _ in range(18)]
    sim.begin()
    for number in range(3):
        sim.wait(600)
        for one in rewritten:
            sim.touch(one, "kube-controller-manager")
        sim.wait(2)
        burst = only(sim.snapshot(), "no-change")
        assert (burst.severity, burst.object_count, burst.writers) == ("warning", 18, ["kube-controller-manager"]), (
            number
        )
    evidence = only(sim.snapshot(), "wave").evidence
    assert (evidence["objects"], evidence["nothing_changed"], round(evidence["period_seconds"], -1)) == (18, True, 600)
    assert evidence["estimated_traffic_bytes_per_round"] == 41 * evidence["bytes_per_round"]
    assert row(sim.snapshot(), rewritten[0]["metadata"]["name"]).recent_changes[-1].diff[0].path.endswith("].time")


def large_cluster(sim):
    members = [endpoint(f"10.1.0.{n}") for n in range(23)]
    names = [f"svc-{n}" for n in range(819)]
    for name in names:
        sim.create(objects.service("apps", name, clusterIP="10.96.0.1"))
    slices = [sim.create(endpoint_slice("apps", name, members)) for name in names]
    sim.begin()
    return slices, members


def test_e_gives_the_rule_count_with_no_churn():
    sim = Simulation(proxy=proxy("1.26.0", nodes=212), healthy=False)
    large_cluster(sim)
    sim.wait(5)
    finding = only(sim.report(), "kube-proxy-sync")
    assert (finding.severity, finding.evidence["rules_total"]) == ("info", 819 * (2 + 3 * 23))


@pytest.mark.parametrize(("version", "at_least", "at_most"), [("1.26.0", 58_000, 58_200), ("1.34.3", 819, 1100)])
def test_e_says_that_syncs_are_saturated_and_by_which_services(version, at_least, at_most):
    sim = Simulation(proxy=proxy(version, nodes=212), healthy=False)
    slices, members = large_cluster(sim)
    for number in range(150):
        sim.wait(0.4)
        changed = slices[0 if number % 10 == 0 else number]
        sim.patch(changed, {"endpoints": [*members[1:], endpoint(f"10.2.0.{number}")]}, "kube-controller-manager")
    finding = next(one for one in sim.report().findings if "saturated" in one.evidence)
    evidence = finding.evidence
    assert at_least <= evidence["rules_per_sync"] <= at_most
    assert evidence["rules_written_per_minute"] == 60 * evidence["rules_per_sync"] * 212
    assert (finding.severity, finding.objects[0].name) == ("critical", "svc-0")
    assert "fixing one Service changes nothing" in finding.summary
    assert "minSyncPeriod" in finding.advice and "nftables" in finding.advice


def test_rules_in_all_are_unknown_where_not_every_service_could_be_read():
    sim = Simulation(proxy=proxy("1.34.3"))
    sim.feed(events.WatchChanged(sim.now, "services", None, "forbidden"))
    evidence = only(patroni(sim), "kube-proxy-sync").evidence
    assert evidence["rules_total"] is None and "not every Service" in evidence["assumption"]


def test_a_million_leaked_objects_are_a_finding():
    sim = Simulation()
    sim.feed(events.WatchChanged(sim.now, "configmaps", None, "watching", "unlisted", objects=1_000_000))
    sim.begin()
    assert only(sim.report(), "runaway").evidence == {"count": 1_000_000}


def test_a_slice_that_repeats_its_services_labels_leads_to_their_writer():
    sim = Simulation(proxy=proxy("1.34.3"))
    sim.feed(events.WatchChanged(sim.now, "services", None, "watching", "full"))
    service = sim.create(objects.service("test", "api", clusterIP="10.96.0.9"))
    routes = sim.create(endpoint_slice("test", "api", [endpoint("10.1.0.1", "api-0")], owner=service))
    sim.begin()
    for _ in range(8):
        sim.wait(20)
        labels = {"metadata": {"labels": {"synced": str(int(sim.now))}}}
        sim.patch(service, labels, "mesh-operator")
        sim.patch(routes, labels, "kube-controller-manager")
    snapshot = sim.report()
    finding = only(snapshot, "kube-proxy-sync")
    assert (finding.writers, finding.objects[0].resource) == (["mesh-operator"], "services")
    assert len({one.cause for one in snapshot.findings}) == 1


def test_a_mirror_that_another_program_stamps_is_not_blamed_on_its_endpoints():
    sim = Simulation(proxy=proxy("1.34.3"))
    sim.create(objects.service("test", "pg", clusterIP="10.96.0.9"))
    source = sim.create(objects.endpoints("test", "pg"))
    mirror = sim.create(endpoint_slice("test", "pg", [endpoint("10.1.0.1")], owner=source))
    sim.begin()
    for number in range(12):
        sim.wait(10)
        sim.patch(mirror, {"metadata": {"annotations": {"seen": stamp(sim.now)}}}, "inventory")
        if number % 2:
            sim.patch(source, {"metadata": {"finalizers": [f"example.io/step-{number}"]}}, "bystander")
    assert only(sim.report(), "kube-proxy-sync").writers == ["inventory"]
