"""A finding says only what its evidence supports, and its advice is safe."""

import pytest
import yaml

from kchurn.findings import naming
from kchurn.model.events import KubeProxy, WatchChanged
from kchurn.model.requests import Client, Request
from kchurn.sources.files import DEMO_RECORDING
from tests.support import objects, stories
from tests.support.audit import read_files
from tests.support.objects import endpoint, endpoint_slice, make, stamp
from tests.support.simulation import Simulation


def fight(sim, manifest, sides):
    """Each side is a patch, a manager and a subresource."""
    sim.begin()
    for patch, *writer in sides * 4:
        sim.wait(5)
        sim.patch(manifest, patch, *writer)
    [finding] = sim.report().findings
    return finding


def test_the_hpa_in_a_fight_is_named_and_flux_gets_its_snippet():
    sim = Simulation(healthy=False)
    web = sim.create(objects.workload("Deployment", "shop", "web", 1))
    for name in ("web", "other"):
        target = {"scaleTargetRef": {"kind": "Deployment", "name": name}}
        sim.create(make("HorizontalPodAutoscaler", "shop", f"{name}-load", spec=target))
    scaled = ({"spec": {"replicas": 4}}, "kube-controller-manager", "scale")
    finding = fight(sim, web, [scaled, ({"spec": {"replicas": 1}}, "kustomize-controller")])
    assert finding.summary.startswith("HPA shop/web-load (kube-controller-manager) and kustomize-controller undo")
    assert [key.name for key in finding.objects] == ["web", "web-load"]
    assert yaml.safe_load(finding.snippet)["spec"]["ignore"][0]["paths"] == ["/spec/replicas"]


def test_argo_cds_rule_comes_with_its_risk_to_a_custom_resources_list():
    sim = Simulation(healthy=False)
    sides = [({"spec": {"pools": [{"name": "a", "size": n}]}}, name) for n, name in ((1, "argocd"), (2, "tuner"))]
    finding = fight(sim, stories.custom(sim, "Widget"), sides)
    assert "freezes the whole list" in finding.prose
    [entry] = yaml.safe_load(finding.snippet)["spec"]["ignoreDifferences"]
    assert entry["jqPathExpressions"] == ['.spec.pools[]? | select((.["name"] | tostring) == "a") | .size']


@pytest.mark.parametrize("crunchy", [False, True])
def test_patronis_cure_states_its_downtime_and_is_not_offered_under_crunchy(crunchy):
    sim = Simulation(healthy=False)
    labels = {"postgres-operator.crunchydata.com/cluster": "pg"} if crunchy else None
    lock = sim.create(objects.endpoints("db", "pg", labels=labels))
    sim.begin()
    for _ in range(7):
        sim.wait(10)
        sim.patch(lock, {"metadata": {"annotations": {"renewTime": stamp(sim.now, True)}}}, "Patroni")
    [finding] = sim.report().findings
    offered = all(words in finding.advice for words in ("downtime", "rights on ConfigMaps", "use_endpoints: false"))
    assert offered != crunchy and ("Crunchy" in finding.advice) == crunchy


@pytest.mark.parametrize(("manager", "about_helm"), [("helm", True), ("operator", False)])
def test_only_what_renders_charts_is_told_about_them(manager, about_helm):
    sim = Simulation(healthy=False)
    secret = sim.create(make("Secret", "a", "s"))
    sim.begin()
    for _ in range(7):
        sim.wait(60)
        sim.patch(secret, {"data": {"password": objects.word(24, sim.rng)}}, manager)
    [finding] = sim.report().findings
    assert (finding.pattern, finding.severity, "randAlphaNum" in finding.advice) == (
        "regenerated",
        "warning",
        about_helm,
    )


@pytest.mark.parametrize(("mode", "syncs"), [("iptables", 60), ("nftables", 60), ("ipvs", 300)])
def test_kube_proxys_rate_and_snippet_follow_its_mode(mode, syncs):
    sim = Simulation(healthy=False, proxy=KubeProxy(True, "1.34.3", mode, 0.0, 3))
    sim.create(objects.service("a", "web", clusterIP="10.96.0.9"))
    routes = sim.create(endpoint_slice("a", "web", [endpoint("10.1.0.1")]))
    sim.begin()
    for number in range(100):
        sim.wait(0.2)
        sim.patch(routes, {"endpoints": [endpoint("10.1.0.1", ready=bool(number % 2))]}, "registry")
    finding = next(one for one in sim.report().findings if one.pattern == "kube-proxy-sync")
    assert finding.evidence["syncs_per_minute_per_node"] == pytest.approx(syncs, rel=0.02)
    assert list(yaml.safe_load(finding.snippet)) == [mode]
    assert ("NodePorts" in finding.advice) == (mode != "nftables")


def test_a_small_cluster_is_never_saturated_and_a_service_alone_scans_no_conntrack():
    sim = Simulation(healthy=False, proxy=KubeProxy(True, "1.34.3", "iptables", 1.0, 3))
    services = [sim.create(objects.service("a", name, protocol="UDP", clusterIP="10.96.0.9")) for name in "ab"]
    sim.begin()
    for number in range(60):
        sim.wait(0.4)
        sim.patch(services[number % 2], {"spec": {"externalIPs": [f"192.0.2.{number}"]}}, f"writer-{number % 2}")
    findings = [one for one in sim.report().findings if "nodes" in one.evidence]
    assert [(one.pattern, one.evidence["saturated_by_other_services"]) for one in findings] == [
        ("kube-proxy-sync", False)
    ] * 2


@pytest.mark.parametrize("goes_on", [True, False])
def test_a_read_loop_says_what_is_read_and_blames_no_trigger_that_had_stopped(goes_on):
    sim = Simulation(healthy=False)
    lock = sim.create(make("ConfigMap", "ops", "lock"))
    sim.feed(WatchChanged(sim.now, "configmaps", None, "watching", "full"))
    sim.begin()
    client = Client("system:serviceaccount:ops:poller", None, "poller/v1", None, None)
    for second in range(200):
        sim.wait(1)
        if second < 30 or goes_on:
            sim.patch(lock, {"data": {"n": str(second)}}, "leader")
        if second > 150:
            sim.feed(Request(sim.now, client, "list", "pods", code=200))
    finding = next(one for one in sim.report().findings if one.pattern == "read-loop")
    assert "LISTs all pods" in finding.summary
    assert finding.evidence["possible_trigger"] == ("ConfigMap ops/lock" if goes_on else None)


def test_many_fields_go_by_their_parent():
    paths = [("spec", "source", name) for name in ("apiVersion", "kind", "name")]
    assert naming.fields(paths) == "3 fields of spec.source"
    assert naming.fields([*paths, ("status", "seen")]) == "4 fields of spec and status"


def test_the_demo_has_each_cause_once_and_in_few_words():
    findings = read_files(demo=True).findings
    patterns = {one.id: one.pattern for one in findings}
    shared = {(patterns[one.cause], one.pattern) for one in findings if one.cause != one.id}
    assert shared == {
        ("wave", "no-change"),
        ("kube-proxy-sync", "heartbeat"),
        ("expensive-reads", "read-loop"),
        ("etcd-filling", "unwatched-writes"),
    }
    assert max(len(one.summary) for one in findings) <= 200


def best_identities(**files):
    findings = read_files(**files).findings
    return {(one.pattern, one.identities[0].basis, one.identities[0].name) for one in findings if one.identities}


def test_the_demos_log_proves_its_workloads():
    assert best_identities(demo=True) >= {
        ("reorder", "audit", "ops/gateway-operator"),
        ("throttled", "audit", "vault/secret-scanner"),
        ("etcd-filling", "audit", "db/backup-operator"),
    }


def test_without_its_log_the_demo_names_workloads_by_samples_and_by_rights():
    best = best_identities(recording=str(DEMO_RECORDING))
    assert ("reorder", "inferred", "ops/gateway-operator") in best
    assert {("fight", "sampled", "ops/cost-tagger"), ("fight", "sampled", "ops/team-tagger")} & best
