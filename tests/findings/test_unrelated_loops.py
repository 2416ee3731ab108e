"""Loops that are close to each other, and still have a cause each."""

import itertools

import pytest

from tests.findings.test_rounds import leads, told, warnings
from tests.support.objects import endpoint, endpoint_slice, endpoints, make, service, stamp
from tests.support.storage import MB, Etcd
from tests.support.stories import custom, deployment, suffix
from tests.support.workloads import CONTROLLERS


def causes(snapshot):
    """The patterns of each."""
    by_cause = {}
    for finding in snapshot.findings:
        by_cause.setdefault(finding.cause, []).append(finding.pattern)
    return sorted(map(sorted, by_cause.values()))


def annotation(sim, name):
    return {"metadata": {"annotations": {name: stamp(sim.now, True)}}}


@pytest.mark.parametrize(("beats", "lag_seconds"), [(1, 0.02), (2, 0.02), (1, 6)])
def test_a_mirror_leads_to_its_endpoints_however_it_keeps_up_and_whatever_else_writes_them(beats, lag_seconds):
    def story(sim):
        sim.create(service("ns", "pg", clusterIP="10.96.0.9"))
        source = sim.create(endpoints("ns", "pg"))
        mirror = sim.create(endpoint_slice("ns", "pg", [endpoint("10.1.0.1")], owner=source), CONTROLLERS)
        for rival in itertools.cycle(["backup", "scanner"]):
            yield 10
            sim.patch(source, {"metadata": {"finalizers": [f"example.io/{rival}"]}}, rival)
            for _ in range(beats):
                yield 0.01
                sim.patch(source, beat := annotation(sim, "renewTime"), "Patroni")
            yield lag_seconds
            sim.patch(mirror, beat, CONTROLLERS)

    snapshot = told(story, seconds=400)
    assert causes(snapshot) == [["fight"], ["heartbeat", "kube-proxy-sync"]]
    assert [one.writers for one in snapshot.findings if one.pattern == "kube-proxy-sync"] == [["Patroni"]]


def test_a_write_to_a_service_that_reaches_no_slice_is_not_blamed_for_syncs():
    def story(sim):
        api = sim.create(service("ns", "api", clusterIP="10.96.0.9"))
        routes = sim.create(endpoint_slice("ns", "api", [endpoint("10.1.0.1", "api-0")], owner=api), CONTROLLERS)
        for team in itertools.cycle("ab"):
            for _ in range(5):
                yield 4
                sim.patch(api, annotation(sim, "seen"), "bystander")
            sim.patch(api, labels := {"metadata": {"labels": {"team": team}}}, "mesh-operator")
            sim.patch(routes, labels, CONTROLLERS)

    assert {writer for one in warnings(told(story, seconds=230)) for writer in one.writers} == {"mesh-operator"}


def test_the_syncs_for_a_service_that_is_made_again_follow_from_that_however_long_it_goes_on():
    def story(sim):
        while True:
            yield 0.5
            api = sim.create(service("ns", "api", clusterIP="10.96.0.9"), "operator")
            routes = endpoint_slice("ns", "api", [], owner=api)
            routes["metadata"]["name"] = f"api-{suffix(sim)}"
            sim.create(routes, CONTROLLERS)
            yield 3.5
            sim.delete(api)
            sim.delete(routes)

    [finding] = warnings(told(story, seconds=300))
    assert (finding.pattern, finding.writers) == ("recreate-loop", ["operator"])


def test_two_operators_that_stamp_one_object_are_two_causes():
    def story(sim):
        widget = custom(sim, "Widget")
        for name in itertools.cycle(["alpha", "beta"]):
            yield 0.3
            sim.patch(widget, annotation(sim, name), f"{name}-operator")

    assert sorted(one.writers for one in leads(told(story, seconds=40))) == [["alpha-operator"], ["beta-operator"]]


def test_evictions_do_not_go_under_a_fight_with_kubernetes_over_their_deployment():
    def story(sim):
        top, _, pods, start = deployment(sim, 3)
        while True:
            yield 15
            sim.delete(pods.pop(0))
            start()
            for revision, writer in (("1", "backup-operator"), ("4", CONTROLLERS)):
                yield 2
                sim.patch(top, {"metadata": {"annotations": {"revision": revision}}}, writer)

    assert causes(told(story, seconds=300)) == [["fight"], ["recreate-loop"]]


def test_etcds_growth_goes_with_the_loop_that_stores_most_and_not_with_any_of_its_writers():
    etcd = Etcd(etcd_quota_bytes=200 * MB, healthy=False)
    configs = [etcd.create(make("ConfigMap", "ops", f"c{number}")) for number in range(60)]
    etcd.begin()

    def flip(second):
        turn = second // 5 % 2
        for config in configs[second % 5 :: 5]:
            etcd.patch(config, {"data": {"mode": "xy"[turn]}}, ("manager", "tuner")[turn])

    def flip_and_leak(second):
        flip(second)
        for number in range(4):
            etcd.config("ci", f"report-{second}{number}", 30_000, "manager")

    assert ["etcd-filling", "runaway"] in causes(etcd.run(70, flip).run(80, flip_and_leak).report())
