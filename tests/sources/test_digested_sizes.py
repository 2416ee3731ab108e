"""Digests hide values, and leave sizes as they were."""

import pytest
import zstandard
from msgspec import Raw, json, structs

from kchurn.engine.pipeline import Pipeline
from kchurn.kube.documents import SIZE_KEY
from kchurn.model.events import ObjectSeen, WatchChanged
from kchurn.model.query import Query
from kchurn.model.settings import Settings
from kchurn.report.snapshot_builder import build_snapshot
from kchurn.sources.recordings import encoding
from kchurn.sources.recordings.reader import Recording
from kchurn.sources.redact import Digester, Redactor, conceal
from kchurn.views.prometheus import Exporter
from tests.support.objects import make
from tests.support.simulation import Simulation


@pytest.fixture(scope="module")
def events():
    sim = Simulation(healthy=False)
    sim.feed(WatchChanged(sim.now, "secrets", None, "watching", "full"))
    secret = sim.create(make("Secret", "shop", "key"))
    sim.begin()
    for number in range(15):
        sim.wait(1)
        sim.patch(secret, {"data": {"key": "AB"[number % 2] * 100_000}}, "rotator")
    return sim.events


def report(events, on_change=lambda change: None):
    pipeline = Pipeline(Settings(), on_change)
    for event in events:
        pipeline.feed(event)
    return build_snapshot(pipeline, Query(report=False, with_contents=True))


def stored(snapshot):
    return next(one for one in snapshot.storage.resources if one.resource == "secrets")


def with_bodies(events, change):
    return [
        structs.replace(event, body=Raw(change(bytes(event.body)))) if isinstance(event, ObjectSeen) else event
        for event in events
    ]


def digested(events):
    digest = Digester()
    return with_bodies(events, lambda body: conceal(body, digest))


@pytest.mark.parametrize(
    "hide", [digested, lambda events: map(Redactor(), events), lambda events: map(Redactor(), digested(events))]
)
def test_sizes_are_taken_before_values_are_digested(events, hide):
    plain, hidden = report(events), report(hide(events))
    assert hidden.totals.bytes == plain.totals.bytes > 1_500_000
    assert hidden.findings[0].cost.bytes_per_minute == plain.findings[0].cost.bytes_per_minute
    assert stored(hidden).bytes == stored(plain).bytes == stored(hidden).contents.largest[0].bytes > 100_000
    assert [field.path for field in hidden.objects[0].fields] == ["data.key"]


def recorded(events, path, monkeypatch, *, release):
    monkeypatch.setattr(encoding, "__version__", release)
    path.write_bytes(zstandard.compress(encoding.header_line() + b"".join(map(encoding.event_line, events))))
    return Recording(path).events()


def test_a_value_that_only_looks_like_a_digest_leaves_the_size_known(events, tmp_path, monkeypatch):
    alike = with_bodies(events, lambda body: body.replace(b'"shop"', b'"digest-0123456789abcdef"'))
    replayed = recorded(alike, tmp_path / "run.kchurn", monkeypatch, release="0.3.0")
    assert report(alike).totals.bytes and report(replayed).totals.bytes == report(alike).totals.bytes


def test_a_size_that_an_older_recording_did_not_keep_is_unknown(events, tmp_path, monkeypatch):
    def without_size(body):
        return json.encode({name: part for name, part in json.decode(body).items() if name != SIZE_KEY})

    older = recorded(with_bodies(digested(events), without_size), tmp_path / "old.kchurn", monkeypatch, release="0.2.0")
    exporter = Exporter()
    snapshot = report(older, exporter.count)
    assert stored(snapshot).bytes is None and not stored(snapshot).contents.largest
    metrics = exporter.render(snapshot)
    assert b"\nkchurn_updates_total{" in metrics and b"\nkchurn_written_bytes" not in metrics
    assert snapshot.totals.bytes is None and snapshot.objects[0].bytes is None
