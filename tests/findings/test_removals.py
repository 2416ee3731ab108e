"""Objects that are made again and again: why they go, and what they are the record of."""

import itertools

import pytest

from kchurn.model import events
from tests.findings.test_rounds import leads, told, warnings
from tests.support import objects
from tests.support.objects import make, stamp
from tests.support.stories import CUSTOM, deployment, set_status, suffix


def job_is_remade(**spec):
    def story(sim):
        while True:
            yield 2
            job = sim.create(make("Job", "ns", "migrate", spec={"parallelism": 1, **spec}), "argocd-controller")
            yield 5
            set_status(sim, job, "kube-controller-manager", completionTime=stamp(sim.now))
            yield 20
            sim.delete(job)

    return story


@pytest.mark.parametrize("expires", [True, False])
def test_a_job_is_said_to_expire_only_if_it_has_a_time_to_live(expires):
    [finding] = warnings(told(job_is_remade(**{"ttlSecondsAfterFinished": 20} if expires else {}), seconds=200))
    assert finding.writers == ["argocd-controller"]
    assert ("ttlSecondsAfterFinished" in finding.advice) == expires != ("Find what deletes" in finding.advice)


def child_is_remade(owners_namespace, *, watches_owners=True):
    def story(sim):
        owner = sim.create(make("Store", owners_namespace, "main", api=CUSTOM))
        if watches_owners:
            sim.feed(events.WatchChanged(sim.now, objects.resource_of(owner), None, "watching", "full"))
        while True:
            yield 4
            child = sim.create(make("ConfigMap", "ns", "keys", owner=owner, data={"a": "b"}), "store-operator")
            yield 0.1
            sim.delete(child)

    return story


def test_a_child_whose_owner_is_in_another_namespace_goes_for_that_reason():
    [finding] = warnings(told(child_is_remade("other"), seconds=40))
    assert "owner does not exist" in finding.summary and "no Store ns/main" in finding.advice


@pytest.mark.parametrize("story", [child_is_remade("ns"), child_is_remade("other", watches_owners=False)])
def test_where_the_owner_exists_or_may_the_first_place_to_look_is_its_controller(story):
    [finding] = warnings(told(story, seconds=40))
    assert "owner" not in finding.summary and "log of store-operator" in finding.advice
    assert "as soon as it is made" in finding.advice


def upgrades(release_of_the_secret):
    def story(sim):
        marks = {"meta.helm.sh/release-name": release_of_the_secret}
        secret = sim.create(make("Secret", "ns", "certs", annotations=marks, data={"crt": suffix(sim, 40)}))
        kept = []
        for revision in itertools.count(1):
            yield 7
            kept.append(sim.create(make("Secret", "ns", f"sh.helm.release.v1.mesh.v{revision}"), "helm-operator"))
            sim.patch(secret, {"data": {"crt": suffix(sim, 40)}}, "helm-operator")
            if len(kept) > 2:
                sim.delete(kept.pop(0))

    return story


@pytest.mark.parametrize(("release", "causes"), [("mesh", {"regenerated"}), ("web", {"regenerated", "recreate-loop"})])
def test_a_releases_revisions_follow_from_a_loop_in_that_release_and_no_other(release, causes):
    snapshot = told(upgrades(release), seconds=120)
    assert {finding.pattern for finding in leads(snapshot)} == causes
    assert any("upgrades Helm release ns/mesh" in finding.summary for finding in snapshot.findings)


def reissues(secret_name):
    def story(sim):
        secret = sim.create(make("Secret", "ns", "tls"))
        owners = [sim.create(make("Order", "ns", name, api=CUSTOM, spec={"secretName": secret_name})) for name in "ab"]
        for owner in itertools.cycle(owners):
            yield 4
            name = owner["metadata"]["name"]
            sim.create(make("Request", "ns", f"{name}-{suffix(sim)}", api=CUSTOM, owner=owner), "requester")
            sim.patch(secret, {"metadata": {"annotations": {"for": name}}}, "issuer")

    return story


@pytest.mark.parametrize(("secret_name", "causes"), [("tls", {"flap"}), ("other", {"flap", "runaway"})])
def test_a_pile_of_requests_follows_from_a_loop_in_the_secret_that_their_owners_name(secret_name, causes):
    assert {finding.pattern for finding in leads(told(reissues(secret_name), seconds=120))} == causes


def test_kubernetes_is_not_blamed_for_a_pile_that_it_is_asked_for():
    def story(sim):
        account = sim.create(make("ServiceAccount", "ns", "deployer"))
        while True:
            yield 8
            sim.patch(account, {"secrets": None}, "kubectl-replace")
            name = f"deployer-token-{suffix(sim)}"
            sim.create(make("Secret", "ns", name), "kube-controller-manager")
            sim.patch(account, {"secrets": [{"name": name}]}, "kube-controller-manager")

    snapshot = told(story, seconds=200)
    [pile] = [finding for finding in snapshot.findings if finding.pattern == "runaway"]
    assert pile.follows and "makes Kubernetes create" in pile.summary
    assert "named after ServiceAccount ns/deployer" in pile.advice


@pytest.mark.parametrize(("name", "causes"), [("central", {"flap"}), ("other", {"flap", "runaway"})])
def test_revisions_that_pile_up_follow_from_the_failing_object_that_their_release_is_named_after(name, causes):
    def story(sim):
        failing = sim.create(make("Central", "ns", name, api=CUSTOM))
        for revision in itertools.count(1):
            yield 4
            set_status(sim, failing, "app-operator", message="")
            sim.create(make("Secret", "ns", f"sh.helm.release.v1.central.v{revision}"), "app-operator")
            set_status(sim, failing, "app-operator", message="upgrade failed")

    assert {finding.pattern for finding in leads(told(story, seconds=120))} == causes


@pytest.mark.parametrize(("seconds_before", "is_named"), [(0, True), (10, False)])
def test_only_an_event_that_comes_as_a_pod_goes_points_to_who_removes_it(seconds_before, is_named):
    def story(sim):
        _, _, pods, start = deployment(sim, 1)
        while True:
            yield 20 - seconds_before
            pod = pods.pop()
            about = {"apiVersion": "v1", "kind": "Pod", "namespace": "ns", "name": pod["metadata"]["name"]}
            sim.create(make("Event", "ns", sim.name(), involvedObject=about, reason="Moved"), "rebalancer")
            yield seconds_before
            sim.delete(pod)
            start()

    [finding] = warnings(told(story, seconds=260))
    assert ("Look first at rebalancer" in finding.advice) == is_named and finding.writers == []


def helpers_are_remade(labels, *, owned=False):
    def story(sim):
        owner = sim.create(make("Store", "ns", "main", api=CUSTOM)) if owned else None
        while True:
            yield 3
            kinds = ("Role", "ServiceAccount")
            made = [sim.create(make(kind, "ns", "agent", labels=labels, owner=owner), "ci-operator") for kind in kinds]
            yield 10
            for manifest in made:
                sim.delete(manifest)

    return story


@pytest.mark.parametrize("label", ["app.kubernetes.io/instance", "argocd.argoproj.io/instance"])
def test_what_a_controller_makes_with_a_tracking_label_and_no_owner_may_be_pruned(label):
    [finding] = warnings(told(helpers_are_remade({label: "ci"}), seconds=100))
    assert finding.object_count == 2 and finding.writers == ["ci-operator"]
    assert label in finding.advice and finding.advice.index("Argo CD") < finding.advice.index("log of ci-operator")


@pytest.mark.parametrize(
    "story", [helpers_are_remade({"app": "ci"}), helpers_are_remade({"app.kubernetes.io/instance": "ci"}, owned=True)]
)
def test_argo_cd_is_not_suspected_of_pruning_what_has_an_owner_or_no_tracking_label(story):
    found = warnings(told(story, seconds=100))
    assert found and not any("Argo CD" in finding.advice for finding in found)


def addresses_turn_over(*, is_refused):
    def story(sim):
        service = objects.service("ns", "web")
        if is_refused:
            sim.create(service)
        spec = {"parentRef": {"resource": "services", "namespace": "ns", "name": "web"}}
        for number in itertools.count(1):
            yield 3
            address = make("IPAddress", None, f"10.96.{number}.{number}", api="networking.k8s.io/v1", spec=spec)
            made = [sim.create(address, "kube-apiserver")]
            if not is_refused:
                made.insert(0, sim.create(service, "web-operator"))
            yield 0.01 if is_refused else 1
            for manifest in made:
                sim.delete(manifest)

    return story


@pytest.mark.parametrize(("is_refused", "writers"), [(True, []), (False, ["web-operator"])])
def test_the_api_server_is_not_blamed_for_the_addresses_that_it_is_asked_for(is_refused, writers):
    [finding] = leads(told(addresses_turn_over(is_refused=is_refused), seconds=90))
    assert finding.writers == writers and "Service ns/web" in finding.summary
    assert ("create only what is absent" in finding.advice) == is_refused


def test_a_controller_that_replaces_its_objects_is_told_of_the_webhooks_that_change_them():
    def story(sim):
        for name, resource in (("defaults", "configmaps"), ("sidecars", "pods")):
            rule = {"apiGroups": ["*"], "operations": ["CREATE"], "resources": [resource]}
            sim.create(make("MutatingWebhookConfiguration", None, name, webhooks=[{"name": "a.io", "rules": [rule]}]))
        yield from child_is_remade("ns")(sim)

    [finding] = warnings(told(story, seconds=40))
    assert "MutatingWebhookConfiguration defaults," in finding.advice
