"""Statuses, sizes and messages that are easily misread, which would blame the wrong thing or hide a fault."""

import itertools
import json

import pytest

from kchurn.findings import values
from kchurn.model.requests import Client, Request
from kchurn.state.evidence.lifecycles import is_finished
from tests.findings.test_rounds import leads, told, warnings
from tests.support.objects import make, pod_spec, stamp, workload
from tests.support.simulation import Simulation
from tests.support.stories import custom, deployment, set_status, suffix, task_pod
from tests.support.workloads import CONTROLLERS, Workload

RUNNING = {"running": {}}
BACKING_OFF = {"waiting": {"reason": "CrashLoopBackOff"}}


def blamed_containers(steps):
    """Each step is the seconds before it, and then the restarts and state of the containers `agent` and `web`."""

    def status(*containers):
        named = zip(("agent", "web"), containers, strict=True)
        return {"containerStatuses": [{"name": name, "restartCount": n, "state": state} for name, (n, state) in named]}

    sim = Simulation(healthy=False)
    pod = sim.create(make("Pod", "a", "p", spec=pod_spec(), status=status(*steps[0][1:])))
    sim.begin()
    for seconds, *containers in steps[1:]:
        sim.wait(seconds)
        sim.patch(pod, {"status": status(*containers)}, "kubelet", "status")
    return [one.evidence["container"] for one in sim.report().findings if one.pattern == "crash-loop"]


def test_a_container_that_restarts_once_is_not_blamed_for_its_neighbours_back_off():
    steps = [(0, (8, RUNNING), (0, BACKING_OFF)), (10, (8, RUNNING), (1, RUNNING)), (10, (9, RUNNING), (1, RUNNING))]
    assert blamed_containers(steps) == []


def test_an_init_container_that_gets_through_after_restarts_is_not_said_to_exit_with_0():
    def status(restarts, state):
        return {"initContainerStatuses": [{"name": "migrate", "restartCount": restarts, "state": state}]}

    sim = Simulation(healthy=False)
    pod = sim.create(make("Pod", "a", "p", spec=pod_spec(), status=status(1, RUNNING)))
    sim.begin()
    sim.patch(pod, {"status": status(1, BACKING_OFF)}, "kubelet", "status")
    sim.wait(10)
    sim.patch(pod, {"status": status(2, {"terminated": {"exitCode": 0, "reason": "Completed"}})}, "kubelet", "status")
    sim.wait(600)
    assert [one.summary for one in sim.report().findings if one.pattern == "crash-loop"] == []


def test_of_two_crashing_containers_the_one_with_more_restarts_is_blamed():
    steps = [(30, (n // 2, RUNNING), (5 + n, state)) for n in range(8) for state in (RUNNING, BACKING_OFF)]
    assert blamed_containers(steps) == ["web"]


def test_a_container_that_has_recovered_is_not_blamed_while_another_crashes():
    rough_start = [(10, (n, RUNNING), (0, RUNNING)) for n in range(6)]
    later = [(60, (5, RUNNING), (n, state)) for n in range(1, 4) for state in (RUNNING, BACKING_OFF)]
    assert blamed_containers(rough_start + later) == ["web"]


@pytest.mark.parametrize(
    ("kind", "status", "finished"),
    [
        ("Complete", "True", True),
        ("Failed", "True", True),
        ("Succeeded", "False", True),
        ("Succeeded", "Unknown", False),
        ("Complete", "False", False),
        ("Failed", "False", False),
        ("Cancelled", "False", False),
    ],
)
def test_a_false_condition_ends_nothing_unless_it_is_succeeded(kind, status, finished):
    assert is_finished({"conditions": [{"type": kind, "status": status}]}) == finished


@pytest.mark.parametrize(
    ("kind", "annotation_bytes", "data_bytes", "grows", "severity", "limit_bytes"),
    [
        ("ConfigMap", 0, 200_000, "annotations", "warning", 256 << 10),
        ("ConfigMap", 200_000, 0, "annotations", "critical", 256 << 10),
        ("ConfigMap", 200_000, 500_000, "annotations", "critical", 256 << 10),
        ("ConfigMap", 200_000, 750_000, "data", "warning", 1 << 20),
        ("ConfigMap", 0, 950_000, "data", "critical", 1 << 20),
        ("Widget", 0, 1_500_000, "annotations", "critical", 1536 << 10),
    ],
)
def test_growth_measures_only_what_a_limit_counts(kind, annotation_bytes, data_bytes, grows, severity, limit_bytes):
    sim = Simulation(healthy=False)
    parts = {"annotations": {"old": "x" * annotation_bytes}, "data": {"old": "x" * data_bytes}}
    stored = sim.create(make(kind, "a", "c", api="v1" if kind == "ConfigMap" else "example.io/v1", **parts))
    sim.begin()
    for number in range(1, 11):
        sim.wait(1)
        patch = {grows: {"log": "entry." * 50 * number}}
        sim.patch(stored, {"metadata": patch} if grows == "annotations" else patch, "operator")
    [finding] = [one for one in sim.report().findings if one.pattern == "growth"]
    assert (finding.severity, finding.evidence["limit_bytes"]) == (severity, limit_bytes)


@pytest.mark.parametrize(
    "message",
    [
        "10 errors",
        "0 applied, 20 failed",
        "0 errors, 2 failures",
        "pod web-0 failed",
        "10.0.0.0 refused the connection",
        "failed: 0/3 nodes are available",
        "errors: 0.5%",
        "error: 0 nodes are ready",
        "Error: null pointer",
        "dial tcp: i/o timeout",
        "timeout 30s exceeded",
        "timeout of 30s exceeded",
        "Get /api?timeout=32s: context deadline exceeded",
        "the server answered 503",
    ],
)
def test_a_message_that_tells_of_a_failure(message):
    assert values.tells_of_failure(message)


@pytest.mark.parametrize(
    "message",
    [
        "12 applied, 0 failed",
        "No errors",
        "done without failures",
        "0 of 12 checks failed",
        "applied=12 failed=0 errors: 0.",
        '{"failed": false, "error": null}',
        "3 ready, 0 unavailable",
        "waiting, timeout 5m",
        "detecting drift with a timeout of 9m30s",
        "applied 500 objects",
    ],
)
def test_a_message_that_only_mentions_failure(message):
    assert not values.tells_of_failure(message)


@pytest.mark.parametrize(("failed", "activity"), [(0, "progress"), (10, None)])
def test_progress_with_no_failures_is_work(failed, activity):
    sim = Simulation(healthy=False)
    backup = sim.create(make("Backup", "a", "b", api="example.io/v1", status={"message": "new"}))
    sim.begin()
    for done in range(400, 408):
        sim.wait(2)
        sim.patch(backup, {"status": {"message": f"{done} of 900 copied, {failed} failed"}}, "operator", "status")
    assert sim.report().objects[0].activity == activity


def findings_of_updates(updates, user="operator", code=200):
    """Each update is a time and a name, and stores nothing."""
    sim = Simulation(healthy=False)
    sim.begin()
    start = sim.now
    client = Client(user, None, "program/v1", None, None)
    outcome = {"action": "update", "sent_version": "1", "stored_version": "1"} if code == 200 else {}
    for seconds, name in updates:
        sim.now = start + seconds
        sim.feed(Request(sim.now, client, "update", "configmaps", namespace="a", name=name, code=code, **outcome))
    return sim.report().findings


@pytest.mark.parametrize("objects", [1, 1000])
@pytest.mark.parametrize("early", ["c0", "another"])
def test_a_no_op_long_ago_does_not_dilute_a_loop(early, objects):
    [finding] = findings_of_updates([(0, early), *((7200 + n / 5, f"c{n % objects}") for n in range(600))])
    assert (finding.pattern, finding.severity) == ("noop-writes", "warning")
    assert finding.evidence["per_second"] == pytest.approx(5, rel=0.02)


@pytest.mark.parametrize(("objects", "severity"), [(1, "info"), (30, "info"), (50, "warning"), (100, "warning")])
def test_no_ops_at_each_resync_add_up_across_the_pauses(objects, severity):
    [finding] = findings_of_updates([(200 * turn + n / 50, f"c{n}") for turn in range(12) for n in range(objects)])
    assert (finding.severity, finding.evidence["count"]) == (severity, 12 * objects)


@pytest.mark.parametrize(("code", "pattern"), [(200, "noop-writes"), (409, "rejected-writes")])
def test_the_api_servers_own_wasted_writes_are_a_finding(code, pattern):
    [finding] = findings_of_updates([(n, "c") for n in range(60)], user="system:apiserver", code=code)
    assert (finding.pattern, finding.writers) == (pattern, ["system:apiserver"])


def replica_sets_pile_up(*, template_changes):
    def story(sim):
        for name, resource in (("pins", "replicasets"), ("sidecars", "pods")):
            rule = {"apiGroups": ["*"], "operations": ["CREATE"], "resources": [resource]}
            sim.create(make("MutatingWebhookConfiguration", None, name, webhooks=[{"name": "a.io", "rules": [rule]}]))
        web = sim.create(workload("Deployment", "shop", "web", 1))
        while True:
            yield 3
            if template_changes:
                template = {"spec": pod_spec(image=f"example/app:{sim.name()}")}
                sim.patch(web, {"spec": {"template": template}}, "deployer")
            replica_set = workload("ReplicaSet", "shop", f"web-{sim.name()}", 1, owner=web)
            sim.create(replica_set, "kube-controller-manager")

    return story


def test_replica_sets_that_pile_up_under_an_unchanged_template_are_blamed_on_admission():
    [finding] = warnings(told(replica_sets_pile_up(template_changes=False), seconds=90))
    assert "webhook" in finding.summary and "kube-controller-manager" not in finding.summary
    assert not finding.writers
    assert "MutatingWebhookConfiguration pins" in finding.advice and "sidecars" not in finding.advice


def test_no_webhook_is_blamed_for_the_replica_sets_of_releases():
    findings = told(replica_sets_pile_up(template_changes=True), seconds=90).findings
    assert not any("webhook" in finding.summary for finding in findings)


def stripped_account(sim):
    account = sim.create(make("ServiceAccount", "ns", "spans"))
    while True:
        yield 10
        sim.patch(account, {"secrets": None}, "operator")
        for manager in ("kube-controller-manager", "registry-controller"):
            yield 0.05
            secrets = [*sim.get(account).get("secrets", []), {"name": f"spans-{suffix(sim)}"}]
            sim.patch(account, {"secrets": secrets}, manager)


def test_those_who_put_back_what_is_removed_are_not_told_to_stop():
    [finding] = warnings(told(stripped_account, seconds=120))
    assert finding.summary.startswith("An unrecorded writer keeps removing secrets")
    assert "registry-controller" in finding.summary and "registry-controller" not in finding.advice


@pytest.mark.parametrize(("offset", "pattern"), [(0, "self-trigger"), (1_000_000, "heartbeat")])
def test_a_copy_of_its_own_version_is_known_by_its_value(offset, pattern):
    def story(sim):
        widget, other = custom(sim, "Widget"), custom(sim, "Gadget")
        while True:
            yield 0.3
            sim.touch(other, "noise")
            version = json.loads(bytes(sim.events[-1].body))["metadata"]["resourceVersion"]
            sim.patch(widget, {"metadata": {"annotations": {"previous": f"id,{int(version) + offset}"}}}, "operator")

    [finding] = [one for one in leads(told(story, seconds=30)) if one.writers == ["operator"]]
    assert finding.pattern == pattern and "not start again on its own updates" in finding.advice


@pytest.mark.parametrize(
    ("images", "periods", "advice"),
    [
        (("app:2", "app:1"), (12, 20), "never get ready"),
        (("app:2", "app:1"), (0.6, 1, 1.5, 0.7), "second installation"),
        (("sidecar:1", None), (9, 18), "what the writer takes this from"),
    ],
)
def test_a_pod_template_that_flips_is_explained_by_how_it_does(images, periods, advice):
    def story(sim):
        web = sim.create(workload("Deployment", "ns", "web", 1))
        for image, period in zip(itertools.cycle(images), itertools.cycle(periods), strict=False):
            yield period
            template = {"metadata": {"labels": {"runs": image}}}
            sim.patch(web, {"metadata": {"labels": {"hash": str(image)}}, "spec": {"template": template}}, "operator")

    [finding] = warnings(told(story, seconds=20 * max(periods)))
    assert advice in finding.advice and "nothing is wrong" not in finding.advice


@pytest.mark.parametrize("ready", ["False", "True", "until it is told to go"])
def test_objects_that_go_while_they_wait_are_said_to(ready):
    def story(sim):
        while True:
            yield 0.1
            request = custom(sim, "Request", "identity", "driver")
            set_status(sim, request, "issuer", conditions=[{"type": "Ready", "status": ready}])
            yield 20
            if ready == "until it is told to go":
                sim.patch(request, {"metadata": {"deletionTimestamp": stamp(sim.now)}}, "driver")
            sim.delete(request)

    [finding] = warnings(told(story, seconds=150))
    assert ("before it is ready" in finding.summary) == ("time out" in finding.advice) == (ready == "False")


@pytest.mark.parametrize("is_the_same", [True, False])
def test_a_pod_template_that_gains_the_same_item_grows_whatever_its_status_does(is_the_same):
    def story(sim):
        database = Workload(sim, "StatefulSet")
        tolerations = [{"key": "tuned"}] * 2
        for number in itertools.count():
            yield 10
            tolerations.append({"key": "tuned" if is_the_same else f"zone-{number}", "operator": "Exists"})
            yield from database.stamp("first", "operator", spec={"tolerations": tolerations})
            for revision in ("a-new-revision", None):
                set_status(sim, database.manifest, CONTROLLERS, updateRevision=revision)

    found = [(one.pattern, one.writers) for one in warnings(told(story, seconds=200))]
    assert found == ([("growth", ["operator"])] if is_the_same else [])


def test_two_stamps_of_one_writer_on_the_same_objects_are_one_cause():
    def story(sim):
        widgets = [custom(sim, "Widget") for _ in range(2)]
        for name in itertools.cycle(["began", "failed"]):
            yield 0.5
            for widget in widgets:
                sim.patch(widget, {"metadata": {"annotations": {name: stamp(sim.now, True)}}}, "provider")

    [finding] = leads(told(story, seconds=40))
    assert (finding.pattern, len(finding.fields)) == ("self-trigger", 2)


def test_the_revisions_that_kubernetes_counts_for_a_pile_belong_to_its_cause():
    def story(sim):
        web = sim.create(workload("Deployment", "shop", "web", 1))
        for number in itertools.count():
            yield 3
            sim.create(workload("ReplicaSet", "shop", f"web-{sim.name()}", 1, owner=web), CONTROLLERS)
            sim.patch(web, {"metadata": {"annotations": {"revision": str(number)}}}, CONTROLLERS, "status")

    assert [one.pattern for one in leads(told(story, seconds=90))] == ["runaway"]


@pytest.mark.parametrize("applies", [True, False])
def test_applies_under_one_name_that_remove_each_others_fields_need_a_name_each(applies):
    def story(sim):
        sim.appliers = {"labeller"} if applies else set()
        role = sim.create(make("Role", "ns", "reader"))
        for labels in itertools.cycle([{"managed": "true", "hash": None}, {"managed": None, "hash": "a1"}]):
            yield 0.6
            sim.patch(role, {"metadata": {"labels": labels}}, "labeller")

    [finding] = warnings(told(story, seconds=30))
    assert ("a field manager of its own" in finding.advice) == applies


def test_a_pass_that_is_running_again_at_once_is_not_taken_for_two_sources():
    def story(sim):
        widget = custom(sim, "Widget")
        for reason, seconds in itertools.cycle([("Running", 0.3), ("Successful", 8)]):
            yield seconds
            set_status(sim, widget, "ansible-operator", reason=reason)

    [finding] = warnings(told(story, seconds=120))
    assert "each pass starts the next" in finding.summary and "watchDependentResources" in finding.advice


def test_a_flag_that_is_appended_to_a_pod_template_again_and_again_is_no_release():
    def story(sim):
        web = Workload(sim, "StatefulSet")
        for times in itertools.count(1):
            yield 10
            yield from web.stamp("first", "operator", spec=pod_spec(args=["--enable-tracing"] * times))

    [finding] = warnings(told(story, seconds=300))
    assert (finding.pattern, finding.evidence["bytes_per_write"]) == ("growth", pytest.approx(19, abs=2))


def test_a_request_that_comes_and_goes_is_not_blamed_for_what_grows_beside_it():
    def story(sim):
        widget = custom(sim, "Widget")
        for times in itertools.count(1):
            yield 5
            sim.patch(widget, {"spec": {"next": suffix(sim, 40)}}, "requester")
            yield 1
            history = {"annotations": {"history": "ran, and all was well;" * times}}
            sim.patch(widget, {"metadata": history, "spec": {"next": None}}, "operator")

    [growth] = [one for one in told(story, seconds=200).findings if one.pattern == "growth"]
    assert (growth.writers, growth.fields) == (["operator"], ["metadata.annotations.history"])


def test_a_pile_that_shrinks_again_is_withdrawn():
    def story(sim):
        owner = custom(sim, "Pool")
        workers = []
        for _ in range(3):
            yield 40
            workers += [sim.create(make("ConfigMap", "ns", sim.name(), owner=owner), "scaler") for _ in range(5)]
        yield 30
        for worker in workers[:9]:
            sim.delete(worker)

    assert [one.pattern for one in told(story, seconds=140).findings] == ["runaway"]
    assert told(story, seconds=180).findings == []


def test_a_drivers_workers_are_no_pile():
    def story(sim):
        driver = task_pod(sim, "driver", "submitter")
        while True:
            yield 4
            task_pod(sim, f"driver-{sim.name()}", "client", owner=driver)

    assert told(story, seconds=100).findings == []


def test_pods_that_keep_failing_are_put_down_to_their_workload_and_not_to_kubernetes():
    def story(sim):
        _, _, pods, start = deployment(sim, 1)
        while True:
            yield 5
            set_status(sim, pods[-1], "kubelet", phase="Failed", reason="Evicted")
            start()

    [finding] = warnings(told(story, seconds=120))
    assert finding.summary.startswith("Deployment ns/") and '"Evicted"' in finding.summary and not finding.writers


def test_what_happens_once_in_each_life_of_a_name_makes_no_hot_object():
    def story(sim):
        while True:
            yield 1
            widget = custom(sim, "Widget", "same", "operator")
            for step in ("first", "second", "third"):
                yield 0.5
                set_status(sim, widget, "agent", **{step: True})
            sim.delete(widget)

    assert [one.pattern for one in told(story, seconds=90).findings] == ["recreate-loop"]


@pytest.mark.parametrize(("name", "patterns"), [("git-commit", []), ("release", []), ("nonce", ["regenerated"])])
def test_a_new_commit_is_a_release(name, patterns):
    def story(sim):
        settings = sim.create(make("ConfigMap", "ns", "settings", data={name: "0a1b2c3"}))
        while True:
            yield 40
            commit = f"{sim.rng.getrandbits(160):040x}"
            sim.patch(settings, {"data": {name: commit}}, "kustomize-controller")

    assert [one.pattern for one in warnings(told(story, seconds=400))] == patterns


def test_one_large_addition_elsewhere_does_not_hide_steady_growth():
    def story(sim):
        widget = custom(sim, "Widget")
        yield 1
        sim.patch(widget, {"spec": {"script": "x" * 1500}}, "installer")
        for times in itertools.count(1):
            yield 5
            set_status(sim, widget, "operator", log="ran;" * 3 * times)

    assert [one.fields for one in warnings(told(story, seconds=120))] == [["status.log"]]
