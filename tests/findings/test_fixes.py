"""Advice follows from who writes and how."""

import pytest

from kchurn.findings.releases import changes_something
from kchurn.model.changes import Change, Edit, Shape, Writer
from kchurn.model.requests import Client, Request
from kchurn.model.resources import ObjectKey
from kchurn.state.evidence.object_history import Histories
from tests.support import objects
from tests.support.objects import make, stamp
from tests.support.simulation import Simulation

HPA = ("kube-controller-manager", "scale")


def contested(manifest, *sides):
    """Each side is a patch, a manager and perhaps a subresource."""
    sim = Simulation(healthy=False)
    sim.create(manifest)
    sim.begin()
    for patch, *writer in sides * 5:
        sim.wait(5)
        sim.patch(manifest, patch, *writer)
    [finding] = sim.report().findings
    return finding


@pytest.mark.parametrize(
    ("rival", "words"),
    [
        (("helm",), "chart's template"),
        (("HashiCorp",), "`ignore_changes`"),
        (("kubectl-client-side-apply",), "the manifest that is applied"),
        (("cluster-proportional-autoscaler", "scale"), "Keep one autoscaler"),
        (("argocd-controller",), "ignoreDifferences"),
        (("helm-controller",), "driftDetection"),
        (("db-operator",), "its reconciler"),
    ],
)
def test_each_tool_in_a_fight_gets_its_own_fix_and_no_others(rival, words):
    web = objects.workload("Deployment", "shop", "web", 1)
    advice = contested(web, ({"spec": {"replicas": 3}}, *HPA), ({"spec": {"replicas": 1}}, *rival)).advice
    unknown = contested(web, ({"spec": {"replicas": 3}}, *HPA), ({"spec": {"replicas": 1}}, "tuner")).advice
    assert words in advice and unknown == "Give the field one owner: the other must stop writing it."


@pytest.mark.parametrize("tool", ["kustomize-controller", "argocd-controller", "helm"])
@pytest.mark.parametrize("is_in_the_manifest", [True, False])
def test_a_field_is_to_be_left_out_of_a_manifest_only_if_it_is_in_it(tool, is_in_the_manifest):
    def rules(*names):
        return {"spec": {"rules": [{"name": name, "allow": True} for name in names]}}

    policy = make("Widget", "shop", "policy", **rules("own"))
    adder, remover = (tool, "tuner") if is_in_the_manifest else ("tuner", tool)
    advice = contested(policy, (rules("own", "extra"), adder), (rules("own"), remover)).advice
    assert ("leave it out of" in advice) == is_in_the_manifest != ("Put it in the manifest" in advice)


def test_two_ingress_controllers_of_any_names_get_a_class_each():
    def publishes(address):
        return {"status": {"loadBalancer": {"ingress": [{"hostname": address}]}}}

    ingress = make("Ingress", "shop", "web", api="networking.k8s.io/v1")
    for managers in (("nginx", "nginx"), ("nginx", "contour")):
        sides = [(publishes(f"lb-{n}"), manager, "status") for n, manager in enumerate(managers)]
        assert "ingress class" in contested(ingress, *sides).advice


@pytest.mark.parametrize(("verb", "is_told"), [("update", True), ("patch", False)])
def test_a_client_that_replaces_the_whole_object_is_told_to_patch(verb, is_told):
    sim = Simulation(healthy=False)
    config = sim.create(make("ConfigMap", "shop", "c", data={"a": "0"}))
    sim.begin()
    for value, manager, its_verb in [("x", "injector", "patch"), (None, "syncer", verb)] * 5:
        client = Client(manager, None, manager, None, None)
        place = {"namespace": "shop", "name": "c", "code": 200}
        sim.feed(Request(sim.now, client, its_verb, "configmaps", **place, manager=manager, action="update"))
        sim.patch(config, {"data": {"ca": value}}, manager)
        sim.wait(3)
    [finding] = sim.report().findings
    assert ("syncer replaces the whole object" in finding.advice) == is_told


def test_nobody_is_told_to_stop_kubernetes():
    sim = Simulation(healthy=False)
    owner = sim.create(objects.workload("ReplicaSet", "shop", "web", 1))
    sim.begin()
    for _ in range(40):
        sim.wait(1)
        sim.create(objects.pod("shop", f"web-{sim.name()}", owner=owner), "kube-controller-manager")
        sim.create(make("Secret", "shop", f"token-{sim.rng.getrandbits(40):x}"), "kube-controller-manager")
    findings = sim.report().findings
    assert len(findings) == 2 and not any("Stop the creator" in finding.advice for finding in findings)


def test_patroni_on_configmaps_needs_no_more():
    sim = Simulation(healthy=False)
    lock = sim.create(make("ConfigMap", "db", "pg-leader"))
    sim.begin()
    for number in range(20):
        sim.wait(9)
        sim.patch(lock, {"metadata": {"annotations": {"renewTime": stamp(sim.now), "optime": str(number)}}}, "Patroni")
    assert sim.report().findings == []


TEMPLATE = ("spec", "template", "metadata", "annotations", "x")
SETTING = ("data", "x")


def variable(name):
    return ("spec", "template", "spec", "containers", (("name", "app"),), "env", (("name", name),), "value")


@pytest.mark.parametrize(
    ("path", "old", "new", "is_real"),
    [
        (TEMPLATE, "abcde", "fghij", False),
        (TEMPLATE, "1.2.3", "1.2.4", True),
        (("spec", "jobTemplate", *TEMPLATE), "7", "8", False),
        (("spec", "values", "podAnnotations", "x"), "7", "8", False),
        (("metadata", "annotations", "x"), "7", "8", False),
        (("metadata", "labels", "app.kubernetes.io/version"), "7", "8", True),
        (variable("HELM_REVISION"), "7", "8", False),
        (variable("WORKERS"), "7", "8", True),
        (variable("STARTED"), "1767225600", "1767225630", False),
        (variable("TIMEOUT"), "30000", "45000", True),
        (("spec", "template", "spec", "volumes", 0, "configMap", "name"), "app-8h2k5f9t7b", "app-g5m4c7d2bk", True),
        (SETTING, "Dr9Eu", "cL7Nv", False),
        (SETTING, "48213", "90571", False),
        (SETTING, "debug", "error", True),
        (SETTING, "db-east.internal", "db-west.internal", True),
        (SETTING, "build12", "build13", True),
        (SETTING, "# made 2026-01-07 14:46:00, port 80", "# made 2026-01-07 14:47:10, port 80", False),
        (SETTING, "# made 2026-01-07 14:46:00, port 80", "# made 2026-01-07 14:47:10, port 81", True),
    ],
)
def test_a_made_up_value_is_told_from_a_real_change(path, old, new, is_real):
    edit = Edit(path, "changed", f'"{old}"'.encode(), f'"{new}"'.encode())
    change = Change(0, ObjectKey("configmaps", "a", "c"), Shape("update", Writer(), paths=(path,)), 0, [edit])
    [write] = Histories(1 << 20).add(change).stored_writes()
    assert changes_something(write) == is_real


def test_a_field_that_kubernetes_keeps_is_taken_from_the_other_side():
    filled = ({"rules": [{"verbs": ["get"]}]}, "clusterrole-aggregation-controller")
    emptied = ({"rules": [{"verbs": []}]}, "installer")
    advice = contested(make("ClusterRole", None, "all"), filled, emptied).advice
    assert "installer must stop writing it" in advice and "aggregation" not in advice


def test_an_unrecorded_side_is_looked_for_among_the_objects_other_managers():
    added, removed = ({"metadata": {"labels": {"group": value}}} for value in ("a", None))
    finding = contested(make("Namespace", None, "shop", labels={"team": "a"}), (added, "grouper"), (removed, "creator"))
    assert "Look first at creator," in finding.advice and finding.writers == ["grouper"]


def test_a_loop_in_a_service_leads_the_syncs_that_it_costs():
    sim = Simulation(healthy=False)
    service = sim.create(objects.service("shop", "web", clusterIP="10.96.0.7"))
    sim.begin()
    for port in sim.rng.sample(range(30000, 32767), 30):
        sim.wait(2)
        sim.patch(service, {"spec": {"ports": [{"name": "http", "port": 80, "nodePort": port}]}}, "web-operator")
    assert [finding.pattern for finding in sim.report().findings] == ["regenerated", "kube-proxy-sync"]


@pytest.mark.parametrize(("maker", "words"), [("keda", "maximum in ScaledObject shop/web"), ("helm", "Keep one")])
def test_an_autoscaler_is_not_told_to_remove_its_own_hpa(maker, words):
    sim = Simulation(healthy=False)
    web = sim.create(objects.workload("Deployment", "shop", "web", 1))
    owner = sim.create(make("ScaledObject", "shop", "web", api="keda.sh/v1"))
    target = {"scaleTargetRef": {"kind": "Deployment", "name": "web"}}
    sim.create(make("HorizontalPodAutoscaler", "shop", "web", api="autoscaling/v2", owner=owner, spec=target), maker)
    sim.begin()
    for replicas, writer in [(4, ("keda", "scale")), (2, HPA)] * 5:
        sim.wait(5)
        sim.patch(web, {"spec": {"replicas": replicas}}, *writer)
    [finding] = sim.report().findings
    assert words in finding.advice


def test_whoever_merely_made_an_object_is_no_place_to_look_for_an_unrecorded_side():
    added, removed = ({"metadata": {"labels": {"group": value, "kept": "a"}}} for value in ("a", None))
    finding = contested(make("ConfigMap", "shop", "web", data={"a": "b"}), (added, "grouper"), (removed, "other"))
    assert "unrecorded" in finding.summary and "Look first" not in finding.advice
