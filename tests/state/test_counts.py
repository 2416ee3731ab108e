import random
import tracemalloc
from collections import Counter
from typing import get_args

import pytest

from kchurn.model import events
from kchurn.model.changes import Change, Edit, Scope, Shape, Writer
from kchurn.model.resources import ObjectKey, stem
from kchurn.state.evidence import object_history
from kchurn.views import phrases
from tests.support import objects
from tests.support.live import line, row
from tests.support.objects import make
from tests.support.simulation import Simulation


@pytest.fixture
def shop():
    sim = Simulation(healthy=False)
    deployment = sim.create(objects.workload("Deployment", "shop", "web"))
    replica_set = sim.create(objects.workload("ReplicaSet", "shop", "web-5d8f", owner=deployment))
    pods = [sim.create(objects.pod("shop", f"web-5d8f-{name}", owner=replica_set)) for name in "abc"]
    configs = [sim.create(make("ConfigMap", "ci", f"result-{n}", data={"big": "x" * 5000})) for n in (17, 18)]
    sim.begin()
    for number in range(2):
        for pod in pods:
            sim.patch(pod, {"metadata": {"labels": {"n": str(number)}}}, "labeller")
    for config in configs:
        sim.patch(config, {"data": {"n": "1"}, "metadata": {"labels": {"n": "1"}}}, "loader")
    sim.wait(30)
    return sim


@pytest.mark.parametrize(
    ("by", "expected"),
    [
        ("resource", [("pods", 3, 6), ("configmaps", 2, 2)]),
        ("namespace", [("shop", 3, 6), ("ci", 2, 2)]),
        ("writer", [("labeller", 3, 6), ("loader", 2, 2)]),
        ("field", [("metadata.labels.n", 5, 8), ("data.n", 2, 2)]),
        ("owner", [("Deployment shop/web", 3, 6), ("ConfigMap ci/result-*", 2, 2)]),
    ],
)
def test_a_group_sums_its_objects_and_leads_back_to_them(shop, by, expected):
    assert [(group.key, group.object_count, group.updates) for group in shop.snapshot(group_by=by).groups] == expected
    for key, count, updates in expected:
        inside = shop.snapshot(in_group=(by, key)).objects
        assert (len(inside), sum(one.updates for one in inside)) == (count, updates)


def test_sorting_filtering_hiding_and_top_never_change_the_totals(shop):
    def names(**query):
        snapshot = shop.snapshot(**query)
        assert snapshot.totals.updates == 8
        return [one.name[-2:] for one in snapshot.objects]

    assert names(top=2) == ["-a", "-b"]
    assert names(top=1, keep=ObjectKey("configmaps", "ci", "result-18")) == ["-a", "18"]
    assert (
        names(sort="bytes", top=2)
        == names(sort="name", top=2)
        == names(text="LOADER")
        == names(text="!pod")
        == ["17", "18"]
    )
    assert names(hidden=(ObjectKey("pods", "shop", "web-5d8f-a"),), text="pod") == ["-b", "-c"]
    assert shop.snapshot().objects[0].per_minute == 4


def test_the_window_slides_and_its_counts_stay_exact():
    sim, rng, times = Simulation(healthy=False, window_seconds=60), random.Random(0), []
    config = sim.create(make("ConfigMap", "a", "c"))
    sim.begin()
    for number in range(300):
        sim.wait(rng.choice([0.1, 0.1, 1, 7]))
        sim.patch(config, {"data": {"n": str(number)}}, "w")
        times.append(sim.pipeline.counts.now)
        snapshot = sim.snapshot(report=False)
        within = sum(time >= snapshot.window.start.timestamp() - 0.0005 for time in times)
        assert snapshot.totals.updates == snapshot.objects[0].updates == sum(snapshot.objects[0].trend) == within
    sim.wait(3000)
    assert (sim.snapshot().objects, sim.snapshot().totals.bytes) == ([], 0)


def test_under_a_small_memory_limit_cold_things_go_and_totals_stay_exact():
    sim, truth = Simulation(healthy=False, max_memory_bytes=16 << 20), Counter()
    hot = sim.create(make("ConfigMap", "a", "hot"))
    sim.begin()
    for number in range(3000):
        sim.create(make("ConfigMap", "a", f"{sim.rng.choice(['job', 'run'])}-{number}", data={"a": "b"}))
        sim.patch(hot, {"data": {"n": str(number)}}, "w")
        truth.update(["creates", "updates"])
        sim.wait(0.05)
    sim.wait(1)
    snapshot, pipeline = sim.report(group_by="owner"), sim.pipeline
    assert (snapshot.totals.creates, sum(group.creates for group in snapshot.groups), row(snapshot, "hot").scopes) == (
        3000,
        3000,
        {"content": 3000},
    )
    assert sorted(group.key for group in snapshot.groups) == [
        "ConfigMap a/hot",
        "ConfigMap a/job-*",
        "ConfigMap a/run-*",
    ]
    assert sum(group.object_count for group in snapshot.groups) == 3001 and len(pipeline.counts.rows) < 500
    for part in (pipeline.tracker.versions.last, pipeline.evidence.history.by_key):
        assert 0 < part.held <= part.limit
    assert {"memory versions", "memory history", "memory rows"} <= snapshot.coverage.notices.keys()


def test_a_stored_write_unpacks_its_values_only_when_they_are_read():
    edit = Edit(("data", "text"), "changed", b'"%s"' % (b"a" * 2000), b'"%s"' % (b"b" * 2000))
    shape = Shape("update", Writer(), paths=(edit.path,))
    history = object_history.Histories(1 << 20).add(Change(1, ObjectKey("configmaps", "a", "c"), shape, 0, [edit]))
    tracemalloc.start()
    [write] = history.stored_writes()
    held_bytes, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held_bytes < 2000 and write.edits == [edit]


def updates_kept_for_waves(updates_by_writer):
    timelines = object_history.WriterTimelines(1000 * object_history.UPDATE_BYTES)
    for writer, updates in updates_by_writer.items():
        for _ in range(updates):
            timelines.add(Change(1, ObjectKey("configmaps", "a", "c"), Shape("update", Writer(writer)), 0))
        timelines.advance(1)
        assert not timelines.by_writer.is_over
    return {timeline.writer: len(timeline.times) for timeline in timelines.by_writer.values()}


def test_the_memory_for_waves_takes_from_the_busiest_writers_first():
    kept = updates_kept_for_waves({"quiet": 50, "busy": 800, "steady": 200})
    assert kept == {"quiet": 50, "busy": 529, "steady": 200}


def test_the_memory_for_waves_has_room_for_only_so_many_writers():
    kept = updates_kept_for_waves({f"user-{number}": 1 for number in range(1000)})
    assert len(kept) <= 125 and "user-999" in kept


def test_a_resource_that_goes_and_comes_back_has_a_gap_until_counting_starts_again():
    sim = Simulation()
    sim.begin()
    for state in ("watching", "gone", "listing", "watching"):
        sim.feed(events.WatchChanged(sim.now, "widgets.example.io", None, state))
    assert line(sim.snapshot(), "widgets.example.io").gaps == 1
    sim.begin()
    assert sim.snapshot().coverage.complete


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("web-5d8f7c9b6d-x7k2p", "web"),
        ("backup-29381722", "backup"),
        ("pvc-0b5c8a0e-6c6d-4d0c-9f0e-3f7a1b2c3d4e", "pvc"),
        ("sh.helm.release.v1.shop.v12", "sh.helm.release.v1.shop"),
        ("kube-proxy", "kube-proxy"),
        ("123", "123"),
    ],
)
def test_a_stem_is_a_name_less_what_a_machine_added(name, expected):
    assert stem(name) == expected


@pytest.mark.parametrize("scope", get_args(Scope))
def test_the_filter_finds_a_kind_of_write_by_the_words_on_the_screen(scope):
    sim = Simulation(healthy=False)
    sim.begin()
    sim.pipeline.counts.add(Change(sim.now, ObjectKey("pods", "a", "p"), Shape("update", Writer("w"), scope), 0))
    assert len(sim.snapshot(text=phrases.scope(scope)).objects) == 1


def test_at_the_mark_a_slow_loop_beside_a_stopped_fast_one_is_as_it_was_before():
    sim = Simulation(healthy=False, window_seconds=3600)
    sim.begin()
    key = ObjectKey("configmaps", "a", "c")
    for second in range(1, 510):
        sim.wait(1)
        for writer, writes_now in (("slow", second % 60 == 0), ("fast", second < 480)):
            if writes_now:
                sim.pipeline.counts.add(Change(sim.now, key, Shape("update", Writer(writer)), 0))
    sim.pipeline.mark_before(sim.now)
    rate = sim.snapshot(report=False).objects[0].rate
    assert rate.before_per_minute == rate.per_minute == pytest.approx(1)
