"""Each pattern fires in time among healthy churn, and stays quiet on its nearest innocent neighbour."""

import email.utils
import json
import time

import pytest
import yaml

from kchurn.findings import registry, scheduler
from kchurn.findings.field_groups import FieldGroup
from kchurn.findings.rule import Rule
from kchurn.model import events
from kchurn.model.findings import RANK
from kchurn.model.requests import Client, Request, Signed
from kchurn.sources.redact import Digester
from kchurn.views import phrases
from tests.support import objects, scenes
from tests.support.live import row
from tests.support.objects import make, stamp
from tests.support.scenes import Stage, citing
from tests.support.simulation import Simulation


def staged(seed=0, **options):
    sim = Simulation(seed, **options)
    return sim, Stage(sim, sim.name(), sim.rng)


def play(sim, scene, rounds, period):
    """With jitter, and one missed round. Returns the object to be cited."""
    subject = next(scene)
    sim.begin()
    missed = sim.rng.randrange(1, rounds) if rounds > 1 else 0
    for number in range(rounds):
        sim.wait(period * sim.rng.uniform(0.85, 1.15) * (2 if number == missed else 1))
        next(scene)
    sim.wait(1.5)
    return subject


def rewrite(sim, stage, patches, period=3, writer="operator", subresource=None):
    """The findings after a Widget gets each of `patches`."""
    widget = stage.widget()
    sim.begin()
    for patch in patches:
        sim.wait(period)
        sim.patch(widget, patch() if callable(patch) else patch, writer, subresource)
    return sim.report().findings


def patterns(findings):
    return [finding.pattern for finding in findings]


def warnings(snapshot):
    return [finding.summary for finding in snapshot.findings if finding.severity != "info"]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("pattern", scenes.SCENES)
def test_a_pattern_is_found_in_time_as_one_finding(pattern, seed):
    scene, rounds, severity = scenes.SCENES[pattern]
    sim, stage = staged(seed, window_seconds=300)
    writer = sim.name()
    subject = play(sim, scene(stage, writer), rounds, period=[2, 5, 9, 14][seed])
    snapshot = sim.snapshot()
    [finding] = snapshot.findings
    assert (finding.pattern, citing(snapshot, subject)) == (pattern, [finding])
    assert RANK[finding.severity] >= RANK[severity]
    assert writer in finding.writers and writer in finding.summary and finding.advice


@pytest.mark.parametrize(("pattern", "period"), [("fight", 300), ("wave", 600)])
def test_slow_cycles_outlast_the_window_and_keep_their_rows_and_diffs(pattern, period):
    sim, stage = staged(window_seconds=300)
    subject = play(sim, scenes.SCENES[pattern][0](stage, "slow"), 3, period)
    sim.wait(400)
    snapshot = sim.snapshot()
    assert patterns(snapshot.findings) == [pattern]
    kept = row(snapshot, subject["metadata"]["name"])
    assert kept.writes == 0 and kept.recent_changes[-1].diff


def test_a_finding_ages_out_on_the_screen_and_stays_in_a_report():
    for window, expected in ((300, []), (None, ["fight"])):
        sim, stage = staged(window_seconds=window)
        play(sim, scenes.fight(stage, "a"), 3, 2)
        sim.wait(90)
        assert patterns(sim.report().findings) == expected


def test_five_hundred_objects_with_one_cause_are_one_line():
    sim, stage = staged(healthy=False)
    beating = [scenes.heartbeat(stage, "keda") for _ in range(500)]
    for number in range(7):
        for scene in beating:
            next(scene)
            sim.wait(0.06)
        if not number:
            sim.begin()
    [finding] = sim.report().findings
    assert (finding.pattern, finding.severity, finding.object_count, len(finding.objects)) == (
        "heartbeat",
        "info",
        500,
        50,
    )
    assert "499 others" in finding.summary


def test_a_slow_fight_is_found_beside_a_fast_heartbeat_on_the_same_object():
    sim, stage = staged(healthy=False)
    widget = stage.widget()
    sim.begin()
    for second in range(900):
        sim.wait(1)
        if not second % 2:
            sim.patch(widget, {"status": {"seen": stamp(sim.now)}}, "prober", "status")
        if second % 300 in (100, 101):
            sim.patch(widget, {"spec": {"caBundle": "A" * 3000 if second % 300 == 101 else None}}, "injector")
        if not second:
            sim.patch(widget, {"spec": {"caBundle": "A" * 3000}}, "injector")
    fight, heartbeat = sim.report().findings
    assert (fight.pattern, fight.fields, fight.writers, heartbeat.pattern) == (
        "fight",
        ["spec.caBundle"],
        ["injector"],
        "heartbeat",
    )
    assert "An unrecorded writer keeps removing" in fight.summary and "unrecorded" in fight.summary


TIMES = {
    "rfc3339": stamp,
    "epoch": int,
    "epoch milliseconds as text": lambda now: str(int(now * 1000)),
    "go": lambda now: time.strftime(f"%Y-%m-%d %H:%M:%S.123456 +0000 UTC m=+{now % 1000:.3f}", time.gmtime(now)),
    "http": email.utils.formatdate,
    "ctime": time.ctime,
    "inside text": lambda now: f"last sync finished at {stamp(now)} with no error",
    "inside json": lambda now: json.dumps({"holder": "a", "at": stamp(now)}),
    "inside yaml": lambda now: yaml.safe_dump({"health": {"probed": stamp(now)}, "nodes": 3}),
    "progress": lambda now: f"{int(now % 1000)} of 1000 done",
}


@pytest.mark.parametrize("spelling", TIMES)
def test_a_heartbeat_is_known_by_its_values_in_any_spelling(spelling):
    sim, stage = staged()
    [finding] = rewrite(sim, stage, [lambda: {"status": {"x": TIMES[spelling](sim.now)}}] * 10, period=30)
    assert (finding.pattern, finding.severity) == ("heartbeat", "info")


@pytest.mark.parametrize(
    "encode", [list, json.dumps, yaml.safe_dump, ", ".join, lambda names: [{"name": n} for n in names]]
)
def test_a_reorder_is_found_in_lists_and_inside_strings(encode):
    sim, stage = staged()
    orders = [["a", "b", "c"], ["c", "a", "b"], ["b", "a", "c"]] * 3
    assert patterns(rewrite(sim, stage, [{"spec": {"hosts": encode(order)}} for order in orders])) == ["reorder"]


def test_a_reorder_in_a_pod_template_is_a_warning_at_any_rate():
    sim, stage = staged()
    patches = [{"spec": {"template": {"spec": {"args": order}}}} for order in (["a", "b"], ["b", "a"])]
    [finding] = rewrite(sim, stage, patches, period=1500)
    assert (finding.pattern, finding.severity) == ("reorder", "warning") and "restarts pods" in finding.summary


def test_volatile_text_shows_the_stable_error():
    sim, stage = staged()
    play(sim, scenes.volatile_text(stage, "backup"), 10, 2)
    assert '"backup failed: 403, request …"' in sim.report().findings[0].summary


def test_growth_says_when_the_limit_is_met():
    sim, stage = staged()
    play(sim, scenes.growth(stage, "queue"), 10, 10)
    evidence = sim.report().findings[0].evidence
    assert evidence["limit_bytes"] == 1 << 20 and 500 < evidence["seconds_to_limit"] < 800


def test_a_fight_with_argo_cd_gives_the_entry_to_paste_after_its_risk_and_folds_what_follows():
    sim, _stage = staged()
    deployment = sim.create(objects.workload("Deployment", "shop", "web", 1))
    replica_set = sim.create(objects.workload("ReplicaSet", "shop", "web-5d8f", 1, owner=deployment))
    sim.begin()
    for number in range(24):
        sim.wait(4)
        replicas = 1 if number % 2 else sim.rng.randint(2, 4)
        sim.patch(
            deployment,
            {"spec": {"replicas": replicas}},
            *(["argocd-controller"] if number % 2 else ["kube-controller-manager", "scale"]),
        )
        sim.patch(replica_set, {"spec": {"replicas": replicas}}, "kube-controller-manager")
        sim.patch(
            deployment,
            {"status": {"replicas": replicas, "observedGeneration": number}},
            "kube-controller-manager",
            "status",
        )
    [finding] = sim.report().findings
    assert (finding.pattern, [key.name for key in finding.objects]) == ("fight", ["web", "web-5d8f"])
    entry = {
        "group": "apps",
        "kind": "Deployment",
        "name": "web",
        "namespace": "shop",
        "jsonPointers": ["/spec/replicas"],
    }
    assert yaml.safe_load(finding.snippet)["spec"]["ignoreDifferences"] == [entry]
    assert finding.advice.index("Risk") < finding.advice.index("ignoreDifferences")


@pytest.mark.parametrize("owned", [True, False])
def test_steady_turnover_under_an_owner_or_a_name_stem_is_a_recreate_loop(owned):
    sim, _stage = staged()
    owner = sim.create(objects.workload("ReplicaSet", "shop", "web", 1)) if owned else None
    pod = sim.create(objects.pod("shop", "web-0", owner=owner, status={"phase": "Running"}))
    sim.begin()
    for number in range(10):
        sim.wait(60)
        sim.delete(pod)
        pod = sim.create(
            objects.pod("shop", f"web-{number}x{sim.name()}", owner=owner, status={"phase": "Running"}), "kcm"
        )
    assert patterns(sim.report().findings) == ["recreate-loop"]


def test_ever_new_replica_sets_of_one_deployment_are_a_runaway():
    sim, _ = staged()
    deployment = sim.create(objects.workload("Deployment", "shop", "web", 1))
    sim.begin()
    for _ in range(13):
        sim.wait(1)
        revision = {"pod-template-hash": sim.name()}
        sim.create(make("ReplicaSet", "shop", f"web-{sim.name()}", owner=deployment, labels=revision), "kcm")
    sim.wait(60)
    [finding] = sim.report().findings
    assert (finding.pattern, finding.severity, finding.evidence["count"]) == ("runaway", "warning", 13)


def condition(**fields):
    return {"status": {"conditions": [{"type": "Ready", **fields}]}}


INNOCENT_WRITES = {
    "heartbeat: a reconcile time every three minutes": (
        180,
        lambda sim, n: {"status": {"reconciledAt": stamp(sim.now)}},
    ),
    "self-trigger: real transitions": (
        5,
        lambda sim, n: condition(status=str(bool(n % 2)), lastTransitionTime=stamp(sim.now)),
    ),
    "volatile-text: different messages": (
        5,
        lambda sim, n: condition(message=f"now {['pulling', 'booting', 'up'][n % 3]} it"),
    ),
    "reorder: other items": (5, lambda sim, n: {"spec": {"hosts": [sim.name(), "a"]}}),
    "fight: one writer": (5, lambda sim, n: {"spec": {"size": n % 2}}),
    "flap: a scale-up": (5, lambda sim, n: {"spec": {"replicas": n}}),
    "no-change: a real value against an absent one": (
        5,
        lambda sim, n: {"spec": {"options": {"a": 1} if n % 2 else None}},
    ),
    "regenerated: a counter": (5, lambda sim, n: {"spec": {"offset": str(10**9 * 7 + n * 977)}}),
    "growth: a size that comes and goes": (5, lambda sim, n: {"spec": {"text": "x" * (1000 * (n % 4))}}),
}

# What is innocent of one pattern may still be another.
INSTEAD = {
    "self-trigger: real transitions": [("flap", "warning")],
    "volatile-text: different messages": [("flap", "warning")],
    "reorder: other items": [("hot-object", "info")],
    "fight: one writer": [("flap", "warning")],
    "no-change: a real value against an absent one": [("fight", "warning")],
    "regenerated: a counter": [("heartbeat", "info")],
    "growth: a size that comes and goes": [("flap", "warning")],
}


@pytest.mark.parametrize("case", INNOCENT_WRITES)
def test_a_pattern_stays_quiet_on_its_innocent_neighbour(case):
    sim, stage = staged()
    period, patch = INNOCENT_WRITES[case]
    found = rewrite(sim, stage, [lambda n=n: patch(sim, n) for n in range(14)], period)
    assert case.partition(":")[0] not in patterns(found)
    assert [(one.pattern, one.severity) for one in found] == INSTEAD.get(case, [])
    assert next(one for one in sim.snapshot().objects if one.kind == "Widget").updates >= 13


def test_nodes_that_each_write_their_own_key_do_not_fight():
    sim, stage = staged()
    shared = stage.config_map()
    sim.begin()
    for number in range(120):
        sim.wait(1)
        sim.patch(shared, {"data": {f"node-{number % 12}": stamp(sim.now)}}, f"agent-{number % 12}")
    snapshot = sim.report()
    assert "fight" not in patterns(snapshot.findings) and warnings(snapshot) == []
    assert patterns(snapshot.findings).count("heartbeat") == 1


def test_one_rollback_is_no_fight():
    sim, stage = staged()
    widget = stage.widget()
    sim.begin()
    for size, writer in ((2, "kubectl"), (1, "argocd"), (3, "kubectl")):
        sim.wait(5)
        sim.patch(widget, {"spec": {"size": size}}, writer)
    assert sim.report().findings == []


def test_an_object_being_filled_in_is_info_once_it_has_stopped():
    sim, stage = staged(window_seconds=300)
    config = stage.config_map()
    sim.begin()
    for number in range(15):
        sim.wait(1)
        sim.patch(config, {"data": {f"key-{number}": "value"}}, "filler")
    sim.wait(1)
    assert [(one.pattern, one.severity) for one in sim.snapshot().findings] == [("growth", "warning")]
    sim.wait(15)
    assert [(one.pattern, one.severity) for one in sim.snapshot().findings] == [("growth", "info")]


def test_a_rise_that_ended_leaves_the_report():
    sim, _ = staged()
    sim.begin()
    for number in range(30):
        sim.wait(0.5)
        sim.create(make("ConfigMap", "ci", f"result-{number}"), "loader")
    assert patterns(sim.snapshot().findings) == ["runaway"]
    sim.wait(20)
    assert sim.report().findings == []


def test_a_few_small_events_are_no_flood():
    sim, stage = staged()
    play(sim, scenes.event_flood(stage, "operator", message_bytes=50), 12, 120)
    assert sim.report().findings == []


@pytest.mark.parametrize("seed", range(5))
def test_steady_writing_to_many_objects_is_no_wave(seed):
    sim, stage = staged(seed, healthy=False)
    configs = [stage.config_map() for _ in range(14)]
    sim.begin()
    for _ in range(1500):
        sim.wait(sim.rng.expovariate(2 + seed))
        sim.patch(sim.rng.choice(configs), {"data": {"at": stamp(sim.now, True)}}, "operator")
    assert "wave" not in patterns(sim.report().findings)


def test_nine_objects_are_no_wave():
    sim, stage = staged()
    play(sim, scenes.wave(stage, "operator", count=9), 4, 30)
    assert sim.report().findings == []


def test_a_wave_shows_through_the_same_writers_steady_work():
    sim, stage = staged(healthy=False)
    busy, wave = stage.config_map(), scenes.wave(stage, "operator", count=60)
    next(wave)
    sim.begin()
    for second in range(200):
        sim.wait(1)
        sim.patch(busy, {"data": {"n": str(second)}}, "operator")
        if second % 60 == 30:
            next(wave)
    [finding] = [one for one in sim.report().findings if one.pattern == "wave"]
    assert finding.evidence["period_seconds"] == pytest.approx(60, abs=2)


def test_a_healthy_cluster_raises_no_warning_and_its_heartbeats_are_expected():
    sim, _ = staged(window_seconds=300)
    deployment = sim.create(objects.workload("Deployment", "shop", "web", 20))
    old, new = (sim.create(objects.workload("ReplicaSet", "shop", f"web-{n}", 20, owner=deployment)) for n in "ab")
    job = sim.create(make("Job", "shop", "batch"))
    sim.begin()

    def start(owner, name):
        pod = sim.create(objects.pod("shop", name, owner=owner, status={"phase": "Pending"}), "kcm")
        involved = {"apiVersion": "v1", "kind": "Pod", "namespace": "shop", "name": name}
        sim.create(
            make("Event", "shop", sim.name(), involvedObject=involved, reason="Started", type="Normal"), "kubelet"
        )
        for ready in (False, True):
            sim.wait(1)
            sim.patch(pod, objects.ready_status(ready, sim.now), "kubelet", "status")
            sim.patch(deployment, {"status": {"unavailableReplicas": None if ready else 1}}, "kcm", "status")
        assert warnings(sim.snapshot()) == []
        return pod

    for number, pod in enumerate([start(old, f"web-a-{n}") for n in range(20)]):
        start(new, f"web-b-{number}")
        sim.delete(pod)
    for number in range(15):
        sim.delete(start(job, f"batch-{number}"))
    sim.wait(290)
    snapshot = sim.report()
    assert snapshot.findings == []
    assert {one.kind for one in snapshot.objects if one.expected} == {"Lease", "Node", "HorizontalPodAutoscaler"}
    assert [one.expected for one in snapshot.objects] == sorted(one.expected for one in snapshot.objects)


@pytest.mark.parametrize(("period", "holders", "pattern"), [(0.1, "a", "heartbeat"), (2, "ab", "leader-flap")])
def test_a_lease_that_is_too_fast_or_keeps_changing_hands_still_shows(period, holders, pattern):
    sim, _ = staged()
    lease = sim.create(make("Lease", "ops", "lock", spec={"holderIdentity": "a", "renewTime": stamp(sim.now, True)}))
    sim.begin()
    for number in range(20):
        sim.wait(period)
        sim.patch(
            lease,
            {"spec": {"holderIdentity": holders[number % len(holders)], "renewTime": stamp(sim.now, True)}},
            "operator",
        )
    snapshot = sim.report()
    assert not row(snapshot, "lock").expected
    assert [(one.pattern, one.severity) for one in snapshot.findings] == [(pattern, "warning")]


def test_a_rule_that_raises_loses_its_finding_visibly_and_not_the_run(monkeypatch, caplog):
    def broken(evidence, group):
        return 1 / (group.key.resource != "configmaps") and None

    monkeypatch.setattr(
        registry, "RULES", [Rule(pattern=registry.PATTERNS["flap"], looks_at=FieldGroup, check=broken), *registry.RULES]
    )
    sim, stage = staged()
    for scene in (scenes.flap(stage, "a"), scenes.fight(stage, "b")):
        subject = next(scene)
        if subject["kind"] == "ConfigMap":
            sim.begin()
        for _ in range(10):
            next(scene)
            sim.wait(1)
    snapshot = sim.report()
    caplog.clear()
    assert sorted(patterns(snapshot.findings)) == ["fight", "flap"]
    assert any("may be missing" in text and "ZeroDivisionError" in text for text in snapshot.coverage.notices.values())


def turns(sim, stage, writes, period=5):
    """The findings after each (writer, value) of `writes` sets one field."""
    widget = stage.widget()
    sim.begin()
    for writer, value in writes:
        sim.wait(period)
        sim.patch(widget, {"spec": {"size": value}}, writer)
    return sim.report().findings


@pytest.mark.parametrize(
    "writes",
    [
        [("hpa", 4), ("hpa", 8), ("hpa", 10), ("argocd", 1)] * 3,
        [("a", 2), ("b", 3), ("c", 4)] * 3,
        [("ab"[n % 2], objects.word(40)) for n in range(6)],
    ],
    ids=["an autoscaler's several steps", "three writers", "fresh certificates"],
)
def test_a_fight_need_not_be_two_values(writes):
    assert patterns(turns(*staged(), writes)) == ["fight"]


def test_a_flag_that_is_set_now_and_then_and_cleared_for_long_is_no_fight():
    assert turns(*staged(), [("autoscaler", "candidate"), ("autoscaler", None)] * 3, period=600) == []


@pytest.mark.parametrize(
    ("status", "pattern"),
    [
        (lambda sim, n: {"seen": stamp(sim.now, True), "latencyMs": sim.rng.randrange(900)}, "heartbeat"),
        (lambda sim, n: {"ttl": 500 - n}, "heartbeat"),
        (lambda sim, n: {"message": f"sync failed, id {sim.name()}7" if n % 2 else "Reconciling"}, "volatile-text"),
        (lambda sim, n: {"message": f"certificate has expired: it is now {stamp(sim.now, True)}"}, "volatile-text"),
        (lambda sim, n: {"message": f"read tcp 10.0.0.1:{40000 + n}: connection reset by peer"}, "volatile-text"),
    ],
)
def test_a_hot_loop_shows_whatever_comes_along(status, pattern):
    sim, stage = staged()
    found = rewrite(sim, stage, [lambda n=n: {"status": status(sim, n)} for n in range(12)], period=0.2)
    assert (pattern, "warning") in [(one.pattern, one.severity) for one in found]
    assert len({one.cause for one in found}) == 1


@pytest.mark.parametrize(
    ("kind", "deleted", "pattern"), [("ConfigMap", True, "recreate-loop"), ("Job", False, "runaway")]
)
def test_one_program_doing_the_same_under_many_owners_is_one_finding(kind, deleted, pattern):
    sim, stage = staged()
    owners = [stage.widget() for _ in range(5)]
    sim.begin()
    for number in range(60):
        sim.wait(1)
        made = sim.create(make(kind, stage.namespace, f"made-{number}", owner=owners[number % 5]), "operator")
        if deleted:
            sim.delete(made)
    assert patterns(sim.report().findings) == [pattern]


def test_nodes_that_join_are_no_runaway():
    sim, _ = staged()
    sim.begin()
    for number in range(14):
        sim.wait(30)
        node = sim.create(make("Node", None, f"pool-{number}"), "kubelet")
        sim.create(make("Lease", "kube-node-lease", f"pool-{number}", owner=node), "kubelet")
    assert sim.report().findings == []


def test_an_old_object_that_enters_a_selection_is_not_blamed_on_its_creator():
    sim, stage = staged(healthy=False)
    sim.feed(events.Started(sim.now, selector="app=web"))
    stage.config_map()
    listed = sim.events[-1]
    sim.begin()
    sim.wait(60)
    for kind in ("DELETED", "ADDED"):
        sim.feed(events.ObjectSeen(sim.now, kind, listed.resource, listed.body))
    assert {one.manager for one in sim.snapshot().objects[0].writers} == {None}


def test_a_fight_is_found_within_seconds_behind_a_long_queue(monkeypatch):
    monkeypatch.setattr(scheduler, "WAITING_A_TICK", 20)
    sim = Simulation(window_seconds=300)
    crowd = [sim.create(make("ConfigMap", "crowd", sim.name())) for _ in range(600)]
    contested = sim.create(make("ConfigMap", "shop", "contested", data={"a": "0"}))
    sim.begin()
    for value in ("x", "yy", "zzz"):
        for config in crowd:
            sim.patch(config, {"data": {"a": value}}, "installer")
    for number in range(8):
        sim.patch(contested, {"data": {"a": str(number % 2 + 1)}}, f"writer-{number % 2}")
    sim.wait(scheduler.LONGEST_STRIDE_SECONDS + 1)
    assert patterns(sim.snapshot(report=False).findings) == ["fight"]


def test_a_remover_that_the_log_proves_is_named_though_its_latest_writes_are_unsigned():
    sim = Simulation(healthy=False)
    config = sim.create(make("ConfigMap", "shop", "c", data={"a": "0"}))
    sim.begin()
    for number in range(120):
        name, finalizers = [("keeper", ["example.io/hold"]), ("remover", None)][number % 2]
        client = Client(name, None, name, None, None)
        request = Request(sim.now, client, "patch", "configmaps", namespace="shop", name="c", manager=name)
        if finalizers or number < 104:
            sim.feed(Signed(sim.now, request.key, request))
        sim.patch(config, {"metadata": {"finalizers": finalizers}}, name)
        sim.wait(0.25)
    [fight] = sim.report().findings
    assert sorted(fight.writers) == ["keeper", "remover"] and "unrecorded" not in fight.summary


def test_two_programs_that_log_in_as_one_user_are_both_named():
    sim = Simulation(healthy=False)
    config = sim.create(make("ConfigMap", "shop", "c", data={"a": "0"}))
    sim.feed(events.WatchChanged(sim.now, "configmaps", None, "watching", "full"))
    sim.begin()
    for number, manager in enumerate(["gitops", "scaler"] * 4):
        client, name = Client("admin", None, manager, None, None), {"namespace": "shop", "name": "c"}
        request = Request(sim.now, client, "patch", "configmaps", **name, manager=manager, action="update")
        sim.feed(Signed(sim.now, request.key, request))
        sim.patch(config, {"data": {"a": str(number % 2 + 1)}}, manager)
        sim.wait(3)
    snapshot = sim.report()
    assert snapshot.findings[0].summary.startswith("gitops (admin) and scaler (admin) undo each other's")
    assert sorted(phrases.writers(row(snapshot, "c")).split(" ⇄ ")) == ["gitops", "scaler"]


@pytest.mark.parametrize(("kind", "severity"), [("ConfigMap", "info"), ("Secret", "warning")])
def test_a_redacted_value_is_not_known_to_be_random(kind, severity):
    sim, digest = Simulation(healthy=False), Digester()
    manifest = sim.create(make(kind, "shop", "c", data={"a": digest("0")}))
    sim.begin()
    for number in range(1, 9):
        sim.wait(3)
        sim.patch(manifest, {"data": {"a": digest(str(number))}}, "writer")
    assert [(one.pattern, one.severity) for one in sim.report().findings] == [("regenerated", severity)]
