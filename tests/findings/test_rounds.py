"""The round of a loop, its first mover, and what is folded under it."""

import gc
import itertools
import string
import uuid

import pytest

from kchurn.findings.tracing import Tracer
from kchurn.model.settings import Allowance
from kchurn.views.markdown_report import render as markdown
from tests.support import stories
from tests.support.objects import make, pod_spec, stamp
from tests.support.simulation import Simulation
from tests.support.stories import custom, play, set_status
from tests.support.workloads import CONTROLLERS, Workload

SEEDS = range(2)


def told(*tales, seconds, seed=0, **settings):
    sim = Simulation(seed, healthy=False, **settings)
    play(sim, [tale(sim) for tale in tales], seconds)
    return sim.report()


def leads(snapshot):
    return [finding for finding in snapshot.findings if finding.cause == finding.id]


def warnings(snapshot):
    return [finding for finding in snapshot.findings if finding.severity != "info"]


def own_steps(finding):
    return [(step.manager, step.old, step.new) for step in finding.round.steps if not step.follows]


def letters(sim, length=5):
    return "".join(sim.rng.choices(string.ascii_letters + string.digits, k=length))


MADE_UP = {
    "five characters": lambda sim, _: letters(sim),
    "a time": lambda sim, _: stamp(sim.now),
    "a UUID": lambda sim, _: str(uuid.UUID(int=sim.rng.getrandbits(128))),
    "a revision": lambda _, number: str(number),
}


def chart(value=MADE_UP["five characters"], period=30, manager="helm", **workload):
    def story(sim):
        web = Workload(sim, **workload)
        for number in itertools.count(2):
            yield period
            yield from web.stamp(value(sim, number), manager)

    return story


@pytest.mark.parametrize(
    ("kind", "value"), list(zip(["Deployment", "StatefulSet", "DaemonSet", "Deployment"], MADE_UP, strict=True))
)
def test_a_value_that_differs_on_each_render_opens_the_round_and_the_rest_follows(kind, value):
    snapshot = told(chart(MADE_UP[value], kind=kind), seconds=450)
    [finding] = leads(snapshot)
    assert warnings(snapshot) == [finding] == snapshot.findings[:1]
    assert (finding.pattern, finding.writers, finding.progress) == ("regenerated", ["helm"], "loop")
    assert finding.cost.kube_proxy_syncs_per_minute and "chart" in finding.advice
    first, *rest = finding.round.steps
    assert (first.after_seconds, first.manager, first.path) == (0, "helm", "spec.template.metadata.annotations.stamp")
    made = {step.kind: step.count for step in rest if step.action == "create"}
    assert made == {"Pod": 2, "Event": 2} | ({"ReplicaSet": 1} if kind == "Deployment" else {})
    assert finding.round.writes == sum(step.count for step in finding.round.steps)
    assert finding.round.has_first_mover and finding.round.seconds == pytest.approx(30, rel=0.15)


def test_it_is_a_loop_at_any_period_and_however_long_its_rollouts_take():
    [finding] = leads(told(chart(period=1200, kind="StatefulSet", pod_seconds=200), seconds=5900))
    assert (finding.severity, finding.writers) == ("warning", ["helm"])
    assert sum(step.count for step in finding.round.steps if (step.action, step.kind) == ("create", "Pod")) == 2


@pytest.mark.parametrize(
    "change",
    [
        lambda sim, number: {"image": f"example/app:{number}"},
        lambda sim, number: {"image": f"example/app@sha256:{letters(sim, 64)}"},
        lambda sim, number: {"env": [{"name": "WORKERS", "value": str(number)}]},
        lambda sim, number: {"env": [{"name": "BANNER", "value": f"sale-{number}"}]},
    ],
)
def test_real_releases_are_no_loop_however_many_and_whatever_comes_with_them(change):
    def releases(sim):
        web = Workload(sim)
        for number in itertools.count():
            yield 10
            container = {"name": "app", "image": "example/app:1"} | change(sim, number)
            yield from web.stamp(letters(sim), "helm", spec={"containers": [container]})

    snapshot = told(releases, seconds=150)
    assert warnings(snapshot) == [] and {finding.pattern for finding in snapshot.findings} <= {"kube-proxy-sync"}
    assert all(finding.writers == ["helm"] for finding in snapshot.findings)


@pytest.mark.parametrize("pod_seconds", [0.1, 0.3])
def test_one_quick_rollout_is_no_loop_though_the_times_in_its_slice_recur(pod_seconds):
    sim = Simulation(healthy=False)
    workload = Workload(sim, replicas=15, pod_seconds=pod_seconds)
    sim.begin()
    sim.wait(5)
    for seconds in workload.stamp("first", "kubectl", spec=pod_spec(image="example/app:2")):
        sim.wait(seconds)
    assert warnings(sim.report()) == []


def checksum_follows(kind, value, writer, restarter, period=30):
    def story(sim):
        config = sim.create(make(kind, "ns", "settings", data={"key": value(sim, 0)}), writer)
        web = Workload(sim, envFrom=[{"secretRef" if kind == "Secret" else "configMapRef": {"name": "settings"}}])
        for number in itertools.count(1):
            yield period
            sim.patch(config, {"data": {"key": value(sim, number)}}, writer)
            yield 0.2
            yield from web.stamp(letters(sim, 64), restarter)

    return story


@pytest.mark.parametrize(
    ("kind", "value", "writer", "restarter"),
    [
        ("Secret", "a UUID", "helm", "helm"),
        ("ConfigMap", "a time", "helm", "helm"),
        ("Secret", "a UUID", "db-operator", "Reloader"),
        ("ConfigMap", "a time", "db-operator", "Reloader"),
    ],
)
def test_a_checksum_leads_back_to_the_value_that_it_sums(kind, value, writer, restarter):
    [finding] = leads(told(checksum_follows(kind, MADE_UP[value], writer, restarter), seconds=230))
    assert (finding.severity, finding.writers, finding.fields) == ("warning", [writer], ["data.key"])
    assert [(step.manager, step.kind) for step in finding.round.steps if step.path] == [
        (writer, kind),
        (restarter, "Deployment"),
    ]
    assert finding.cost.pod_restarts_per_minute


@pytest.mark.parametrize(("writer", "restarter"), [("helm", "helm"), ("kubectl-patch", "Reloader")])
def test_a_checksum_that_follows_a_real_change_of_configuration_is_a_release(writer, restarter):
    story = checksum_follows("ConfigMap", lambda _, number: f"workers={number}", writer, restarter)
    assert warnings(told(story, seconds=400)) == []


def test_restarts_for_a_secret_that_is_rotated_on_a_schedule_are_no_loop():
    story = checksum_follows("Secret", MADE_UP["a UUID"], "external-secrets", "Reloader", period=700)
    assert warnings(told(story, seconds=7.5 * 700)) == []


def autoscalers_fight(sim):
    web = Workload(sim)
    while True:
        yield 12
        yield from web.scale(5, CONTROLLERS, "scale")
        yield 3
        yield from web.scale(2, "kubectl-client-side-apply")


@pytest.mark.parametrize("seed", SEEDS)
def test_a_fights_round_has_both_sides_and_what_follows_each(seed):
    snapshot = told(autoscalers_fight, seconds=200, seed=seed)
    [finding] = leads(snapshot)
    assert own_steps(finding) == [("kubectl-client-side-apply", 5, 2), (CONTROLLERS, 2, 5)]
    pods = [(step.action, step.count) for step in finding.round.steps if step.kind == "Pod" and step.action != "update"]
    assert pods == [("delete", 3), ("create", 3)]
    [syncs] = snapshot.findings[1:]
    assert (syncs.pattern, syncs.cause, syncs.writers) == ("kube-proxy-sync", finding.id, finding.writers)


def test_accepting_a_cause_accepts_all_that_it_sets_off():
    snapshot = told(autoscalers_fight, seconds=200, allowed=(Allowance("fight", "*"),))
    assert [finding.pattern for finding in warnings(snapshot) if not finding.allowed] == []


@pytest.mark.parametrize("seed", SEEDS)
def test_a_loop_with_no_pause_shows_its_cycle_and_names_no_first_mover(seed):
    [finding] = told(stories.passes_with_no_rest, seconds=20, seed=seed).findings
    assert not finding.round.has_first_mover and finding.round.seconds == pytest.approx(1, rel=0.15)
    assert sorted(new for _, _, new in own_steps(finding)) == ["Available", "Reconciling"]


def in_step(first, second, lag):
    """Two loops that keep exactly the same time, the second `lag` seconds after the first."""

    def story(sim):
        owner = custom(sim, "Platform")
        one, other = (Workload(sim, owner=owner) for _ in range(2))
        for number in itertools.count():
            yield 20
            yield from first(sim, one, other, number)
            yield lag
            yield from second(sim, one, other, number)

    return story


def renders_one(sim, one, _other, _number):
    yield from one.stamp(letters(sim), "helm")


def renders_the_other(sim, _one, other, _number):
    yield from other.stamp(letters(sim), "argocd-controller")


def flips_a_label(sim, one, _other, number):
    sim.patch(one.manifest, {"metadata": {"labels": {"team": "ab"[number % 2]}}}, "labeller")
    yield 0


def flips_what_it_owns(sim, one, _other, number):
    child = make("ConfigMap", "ns", "child", owner=one.manifest)
    sim.patch(child if number else sim.create(child), {"data": {"mode": "ab"[number % 2]}}, "tuner")
    yield 0


@pytest.mark.parametrize(("second", "lag"), [(renders_the_other, 0), (flips_a_label, 0), (flips_what_it_owns, 9)])
def test_two_unrelated_loops_that_share_a_period_stay_two(second, lag):
    found = leads(told(in_step(renders_one, second, lag), seconds=280))
    assert [finding.severity for finding in found] == ["warning"] * 2
    for finding in found:
        others = {step.manager for step in finding.round.steps} - {*finding.writers, CONTROLLERS, "kubelet", None}
        assert others == set()


def test_a_slow_timer_on_an_owned_object_is_no_answer_to_a_fast_fight():
    def story(sim):
        owner = custom(sim, "Platform")
        child = sim.create(make("ConfigMap", "ns", "child", owner=owner))
        for number in itertools.count():
            yield 0.3
            sim.patch(owner, {"spec": {"size": number % 2}}, "ab"[number % 2])
            if number % 15 == 0:
                sim.patch(child, {"data": {"mode": "xy"[number % 2]}}, "other")

    assert sorted(finding.pattern for finding in leads(told(story, seconds=60))) == ["fight", "flap"]


def test_what_an_operator_makes_of_a_contested_resource_follows_from_the_fight():
    def story(sim):
        owner = custom(sim, "Database")
        web = Workload(sim, "StatefulSet", owner=owner)
        for mode, writer in itertools.cycle([("fast", "argocd-controller"), ("safe", "tuner")]):
            yield 20
            sim.patch(owner, {"spec": {"mode": mode}}, writer)
            yield 0.4
            yield from web.stamp(mode, "db-operator")

    snapshot = told(story, seconds=300)
    [finding] = leads(snapshot)
    assert warnings(snapshot) == [finding] and finding.resource == "databases.example.io"
    assert [step.manager for step in finding.round.steps if step.path][1::2] == ["db-operator"] * 2


def test_pods_that_crash_are_a_cause_of_their_own_beside_their_workloads_loop():
    found = leads(told(stories.pods_crash, chart(), seconds=400))
    assert sorted(finding.pattern for finding in found) == ["crash-loop", "regenerated"]


def test_children_of_an_owner_that_is_being_deleted_are_one_cause():
    def story(sim):
        owner = custom(sim, "Graph")
        sim.patch(owner, {"metadata": {"deletionTimestamp": stamp(sim.now)}}, "kubectl")
        yield
        while True:
            kinds = ("ServiceAccount", "Role", "RoleBinding")
            children = [sim.create(make(kind, "ns", "part", owner=owner), "graph-operator") for kind in kinds]
            yield 3.5
            for child in children:
                sim.delete(child)
            yield 0.5

    [finding] = told(story, seconds=60).findings
    assert finding.writers == ["graph-operator"] and "being deleted" in finding.summary
    assert sum(step.count for step in finding.round.steps) == 6


def test_a_sweep_that_touches_each_object_once_is_finite_and_a_second_is_not():
    sim = Simulation(healthy=False)
    gadgets = [custom(sim, "Gadget") for _ in range(40)]
    sim.begin()
    for is_a_loop in (False, True):
        sim.wait(120)
        for gadget in gadgets:
            sim.wait(0.2)
            sim.touch(gadget, "installer")
        assert bool(warnings(sim.snapshot())) == is_a_loop


@pytest.mark.parametrize("field", ["error", "conditions"])
def test_a_status_that_a_failing_try_sets_and_clears_is_one_client_waking_itself(field):
    def story(sim):
        volume = custom(sim, "Volume")
        failure = "failed to attach: access denied"
        states = {"error": [failure, None], "conditions": [[{"type": "Attached", "message": m}] for m in (failure, "")]}
        for state in itertools.cycle(states[field]):
            yield 0.4
            set_status(sim, volume, "attacher", **{field: state})

    [finding] = told(story, seconds=30).findings
    assert (finding.pattern, finding.writers) == ("self-trigger", ["attacher"]) and "installation" not in finding.advice


@pytest.mark.parametrize(
    ("manager", "kept", "patterns"), [("helm", 10, []), ("helm", 1000, ["runaway"]), ("backups", 5, [])]
)
def test_a_count_that_has_reached_its_history_limit_is_not_rising(manager, kept, patterns):
    def history(name):
        def story(sim):
            revisions = []
            for number in itertools.count(1):
                yield 15
                revisions.append(sim.create(make("Secret", "ns", f"{name}.v{number}"), manager))
                if len(revisions) > kept:
                    sim.delete(revisions.pop(0))

        return story

    names = [f"sh.helm.release.v1.{name}" for name in ("cart", "search", "web")] if manager == "helm" else ["backup"]
    found = warnings(told(*map(history, names), seconds=500))
    assert [finding.pattern for finding in found] == patterns
    assert all("--history-max" in finding.advice for finding in found)


def test_markdown_shows_the_round_under_the_sentence_with_its_values_masked():
    snapshot = told(chart(), seconds=150)
    [finding] = leads(snapshot)
    value = finding.round.steps[0].new
    assert value in markdown(snapshot, show_values=True) and value not in markdown(snapshot, show_values=False)
    text = markdown(snapshot, show_values=False)
    assert text.index("**Seen:**") < text.index("+0.0 s  helm") < text.index("again after") < text.index("**Fix:**")


@pytest.mark.parametrize(
    ("manager", "new_image", "patterns"),
    [("helm", False, []), ("argocd-controller", True, []), ("argocd-controller", False, ["recreate-loop"])],
)
def test_a_job_that_comes_with_each_release_is_no_loop(manager, new_image, patterns):
    def story(sim):
        for number in itertools.count():
            yield 20
            pod = {"spec": {"containers": [{"name": "app", "image": f"example/app:{number * new_image}"}]}}
            job = sim.create(make("Job", "ns", "migrate", spec={"template": pod}), manager)
            yield 5
            sim.delete(job)

    assert [finding.pattern for finding in told(story, seconds=300).findings] == patterns


def test_a_secret_that_people_change_now_and_then_through_a_tool_is_no_loop():
    def story(sim):
        secret = sim.create(make("Secret", "ns", "keys", data={"key": letters(sim, 20)}))
        for wait in (700, 2000, 900, 3000):
            yield wait
            sim.patch(secret, {"data": {"key": letters(sim, 20)}}, "kustomize-controller")

    assert warnings(told(story, seconds=7500)) == []


def test_the_kubelet_is_not_blamed_where_the_first_mover_is_not_watched():
    def story(sim):
        web = Workload(sim)
        for replicas in itertools.cycle([5, 2]):
            yield 8
            yield from web.scale_its_replica_set(replicas)

    [syncs] = told(story, seconds=100).findings
    assert (syncs.pattern, syncs.writers) == ("kube-proxy-sync", [])


def set_and_cleared(value, held_seconds, free_seconds):
    def story(sim):
        agent = sim.create(make("ConfigMap", "ns", "agent", annotations={"team": "a"}))
        while True:
            yield free_seconds
            sim.patch(agent, {"metadata": {"annotations": {"lock": value(sim)}}}, "rebooter")
            yield held_seconds
            sim.patch(agent, {"metadata": {"annotations": {"lock": None}}}, "rebooter")

    return story


@pytest.mark.parametrize(
    ("value", "free_seconds", "patterns"), [(letters, 8, []), (letters, 0.1, ["fight"]), (lambda _: "a", 8, ["fight"])]
)
def test_a_lock_that_is_held_for_long_is_no_fight_if_it_then_stays_free(value, free_seconds, patterns):
    found = warnings(told(set_and_cleared(value, 24, free_seconds), seconds=250))
    assert [finding.pattern for finding in found] == patterns


@pytest.mark.parametrize(("held_seconds", "words"), [(0.05, "write the object twice"), (10, "two objects")])
def test_a_value_that_its_own_writer_undoes_at_once_may_be_one_pass(held_seconds, words):
    def story(sim):
        space = sim.create(make("Namespace", None, "shop", labels={"mesh": "blue"}))
        for value, seconds in itertools.cycle([("green", 25), ("blue", held_seconds)]):
            yield seconds
            sim.patch(space, {"metadata": {"labels": {"mesh": value}}}, "syncer")

    [finding] = warnings(told(story, seconds=250))
    assert words in finding.advice


@pytest.mark.parametrize(("growth", "warned"), [(0, ["regenerated"]), (60, [])])
def test_a_secret_that_a_tool_rewrites_now_and_then_is_a_loop_only_if_it_keeps_its_size(growth, warned):
    def story(sim):
        state = sim.create(make("Secret", "ns", "state", data={"state": letters(sim, 1000)}))
        for run, seconds in enumerate([15, 60, 25, 70, 20, 45, 12]):
            yield seconds
            sim.patch(state, {"data": {"state": letters(sim, 1000 + growth * run)}}, "HashiCorp")

    assert [finding.pattern for finding in warnings(told(story, seconds=280))] == warned


@pytest.mark.parametrize(("ready", "words"), [("False", "its Ready condition"), ("True", "write its status once")])
def test_passes_that_never_make_an_object_ready_point_to_its_failure(ready, words):
    def story(sim):
        order = custom(sim, "Order", status={"conditions": [{"type": "Ready", "status": ready}]})
        for phase in itertools.cycle(["Reconciling", "Idle"]):
            yield 0.5
            set_status(sim, order, "issuer", phase=phase)

    [finding] = warnings(told(story, seconds=30))
    assert words in finding.advice


def test_a_charts_own_secret_does_not_make_a_pile_of_its_history():
    def story(sim):
        yield
        sim.create(make("Secret", "ns", "cart"), "helm")
        for revision in range(1, 12):
            yield 20
            sim.create(make("Secret", "ns", f"sh.helm.release.v1.cart.v{revision}"), "helm")

    assert told(story, seconds=225).findings == []


def test_the_writes_that_were_traced_are_freed_without_the_garbage_collector():
    """The screen traces every second, and a full collection of a large heap is minutes away."""
    sim = Simulation(healthy=False)
    play(sim, [stories.stamps_its_status(sim)], 60)
    gc.collect()
    gc.disable()
    try:
        assert sim.report().findings
        assert not [one for one in gc.get_objects() if isinstance(one, Tracer)]
    finally:
        gc.enable()
