"""What puts one permitted workload before the others, and which built-in controller a field belongs to."""

import pytest

from kchurn.model import events
from kchurn.model.resources import DEPLOYMENTS, ObjectKey
from kchurn.state.identities import survey
from tests.state.identities.test_identities import Cluster, names, user
from tests.support import objects
from tests.support.live import row
from tests.support.objects import make
from tests.support.simulation import Simulation

ANYTHING = {"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}


def among_equals():
    """The one that a clue should point to is last in the alphabet."""
    cluster = Cluster()
    for name in ("alpha", "beta", "zeta"):
        cluster.operator(name, **ANYTHING)
    return cluster


def candidates(cluster, manifest, manager="manager", subresource=None):
    cluster.create(manifest)
    cluster.begin()
    cluster.patch(manifest, {"metadata": {"annotations": {"a": "1"}}}, manager, subresource)
    return row(cluster.report(), manifest["metadata"]["name"], objects.resource_of(manifest)).writers[0].identities


ZETA = make("Deployment", "ops", "zeta", meta={"uid": "z"})


@pytest.mark.parametrize(
    ("manifest", "why"),
    [
        (make("Lease", "ops", "x", spec={"holderIdentity": "zeta-7d9c-x2k4p_0b1c"}), "names its pod"),
        (make("Lease", "ops", "x", spec={"holderIdentity": "zeta-7d9c-other_0b1c"}), "names its pod"),
        (make("Event", "shop", "x", reportingInstance="zeta-7d9c-x2k4p"), "names its pod"),
        (make("Event", "shop", "x", reportingInstance="reporter-zeta-7d9c-x2k4p"), "names its pod"),
        (make("ConfigMap", "ops", "x", owner=ZETA), "it owns the object"),
        (make("ConfigMap", "shop", "x", labels={"app.kubernetes.io/managed-by": "Zeta"}), "labels name it"),
        (make("ConfigMap", "ops", "x", data={"leader": "zeta-7d9c-x2k4p"}), "names its pod"),
        (make("Endpoints", "ops", "x", subsets=[{"addresses": [{"ip": "10.0.0.122"}]}]), "its pod's address"),
        (make("ConfigMap", "ops", "zeta-leader"), "name is like its name"),
        (make("ConfigMap", "ops", "x", labels={"cluster-name": "zeta"}), "label is like its name"),
    ],
    ids=[
        "holder",
        "holder that was not read",
        "event",
        "event with a prefix",
        "owner",
        "label",
        "value",
        "address",
        "name",
        "any label",
    ],
)
def test_what_an_object_says_of_its_keeper_leaves_out_those_with_only_broad_rights(manifest, why):
    cluster = among_equals()
    cluster.create(ZETA)
    [first] = candidates(cluster, manifest)
    assert (first.basis, first.name) == ("inferred", "ops/zeta") and why in first.why
    assert "fit equally" not in first.why


def test_rights_to_the_whole_resource_are_no_clue_beside_a_real_one():
    cluster = among_equals()
    cluster.operator("billing", apiGroups=[""], resources=["configmaps"], verbs=["patch"])
    assert [one.name for one in candidates(cluster, make("ConfigMap", "ops", "zeta-leader"))] == ["ops/zeta"]


@pytest.mark.parametrize("holder", ["", "zeta", "zeta-1", "zeta-0000-x2k4p"])
def test_a_holder_that_is_no_pod_of_theirs_points_to_none(holder):
    found = candidates(among_equals(), make("Lease", "ops", "x", spec={"holderIdentity": holder}))
    assert "3 fit equally" in found[0].why


def test_a_leases_holder_outweighs_narrow_rights():
    cluster = among_equals()
    cluster.operator("narrow", apiGroups=["coordination.k8s.io"], resources=["leases"], resourceNames=["x"])
    found = candidates(cluster, make("Lease", "ops", "x", spec={"holderIdentity": "zeta-7d9c-x2k4p"}))
    assert [one.name for one in found[:2]] == ["ops/zeta", "ops/narrow"]


def test_a_right_to_every_status_is_not_narrow():
    cluster = Cluster()
    cluster.operator("all-statuses", apiGroups=["*"], resources=["*/status"])
    cluster.operator("widgets", apiGroups=["example.io"], resources=["widgets/status"])
    found = candidates(cluster, make("Widget", "shop", "x"), subresource="status")
    assert [one.name for one in found] == ["ops/widgets", "ops/all-statuses"] and "equally" not in found[0].why


def test_past_the_limit_of_pods_the_candidates_say_that_some_are_missing(monkeypatch):
    monkeypatch.setattr(survey, "MAX_READ_PODS", 2)
    found = candidates(among_equals(), make("ConfigMap", "shop", "x"))
    assert len(found) == 2 and all("were left out" in one.why for one in found)


def test_rights_that_are_read_while_the_screen_is_open_show_at_once():
    cluster = Simulation(healthy=False, window_seconds=300)
    config = cluster.create(make("ConfigMap", "shop", "x"))
    cluster.begin()
    cluster.patch(config, {"data": {"a": "1"}}, "manager")

    def shown():
        detail = cluster.snapshot(report=False, detail=ObjectKey("configmaps", "shop", "x")).detail
        return names(detail.row.writers[0].identities)

    assert shown() == []
    workload = events.Workload(ObjectKey(DEPLOYMENTS, "ops", "tagger"), ("tagger-1",), ())
    grant = events.Grant("tagger", None, events.RoleRule(("patch",), ("",), ("configmaps",), ()), (user("tagger"),))
    cluster.feed(events.AccountFound(cluster.now, user("tagger"), (workload,)))
    cluster.feed(events.RightsRead(cluster.now, "configmaps", "shop", (grant,)))
    assert shown() == [("inferred", "ops/tagger")]


@pytest.mark.parametrize(
    ("kind", "patch", "controllers"),
    [
        ("Node", {"spec": {"taints": [{"key": "node.kubernetes.io/unreachable"}]}}, ["node-controller"]),
        ("Node", {"status": {"volumesAttached": [{"name": "a"}]}}, ["attachdetach-controller"]),
        ("Node", {"metadata": {"annotations": {"node.alpha.kubernetes.io/ttl": "15"}}}, ["ttl-controller"]),
        ("Node", {"spec": {"somethingNew": 1}}, []),
        ("PersistentVolume", {"spec": {"claimRef": {"name": "a"}}}, ["persistent-volume-binder"]),
        (
            "PersistentVolumeClaim",
            {"metadata": {"finalizers": ["kubernetes.io/pvc-protection"]}, "spec": {"volumeName": "a"}},
            ["persistent-volume-binder", "pvc-protection-controller"],
        ),
    ],
)
def test_a_built_in_controller_is_named_by_the_field_that_it_writes(kind, patch, controllers):
    cluster = Cluster()
    stored = cluster.create(make(kind, None, "x", spec={"a": 1}, status={"a": 1}))
    cluster.begin()
    cluster.patch(stored, patch, "kube-controller-manager", "status" if "status" in patch else None)
    found = row(cluster.report(), "x").writers[0].identities
    assert sorted(one.user.rpartition(":")[2] for one in found) == controllers


@pytest.mark.parametrize(
    ("images", "is_named"),
    [
        (("a.test/gateway:1", "b.test/gateway:2"), True),
        (("a.test/gateway/controller:1", "a.test/backup/controller:1"), False),
        (("a.test/gateway:1", "a.test/gateway:1", "a.test/backup:1"), False),
    ],
)
def test_a_flap_names_two_installations_if_nothing_else_could_write_it(images, is_named):
    cluster = Cluster()
    for name, image in zip(("alpha", "beta", "zeta"), images, strict=False):
        cluster.operator(name, image=image)
    cluster.begin()
    for number in range(12):
        cluster.wait(2)
        cluster.write("xy"[number % 2], "manager")
    [finding] = cluster.report().findings
    assert finding.pattern == "flap"
    assert finding.summary.endswith("two installations run, ops/alpha and ops/beta") == is_named


def test_a_failing_try_is_not_put_down_to_two_installations():
    cluster = Cluster()
    for name in ("alpha", "beta"):
        cluster.operator(name, **ANYTHING)
    cluster.begin()
    for number in range(12):
        cluster.wait(2)
        cluster.patch(cluster.config, {"status": {"note": ("connection refused", "fine")[number % 2]}}, "manager")
    [finding] = cluster.report().findings
    assert len(finding.identities) == 2 and "installation" not in finding.summary + finding.advice


def test_a_managers_name_is_found_however_it_is_punctuated():
    cluster = among_equals()
    cluster.operator("zeta-operator", **ANYTHING)
    assert names(candidates(cluster, make("ConfigMap", "shop", "x"), "ZetaOperator")) == [
        ("inferred", "ops/zeta-operator")
    ]
