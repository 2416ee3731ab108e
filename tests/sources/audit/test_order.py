"""A log gives the same report however it is cut into blocks and runs."""

import json
import random

import pytest

from kchurn.engine.pipeline import Pipeline
from kchurn.model.requests import Request
from kchurn.model.settings import Files, Moment, Selection, Settings
from kchurn.report.snapshot_builder import build_snapshot
from kchurn.sources.audit import stages, stream
from kchurn.sources.audit.native import DECODER, any_fault, fault_of
from kchurn.sources.files import FileSource
from tests.support.audit import logged
from tests.support.live import EVERYTHING

LEASES = "leases.coordination.k8s.io"
SECONDS = 200  # long enough for a client to pause, and for the rules to come round several times


def random_request(rng, at):
    name = f"name-{rng.randrange(3)}"
    user = f"user-{rng.randrange(3)}"
    lasts = rng.choice([0, 0.003, 0.7])
    verb, resource, details = rng.choice(
        [
            ("get", "secrets", {"code": 404}),
            ("get", "pods", {"code": 429}),
            ("list", "pods", {"query": "labelSelector=a%3Db"}),
            ("watch", "pods", {}),
            ("update", LEASES, {"version": str(at)}),
            ("update", "configmaps", {"version": "1"}),
            ("update", "services", {"code": 409}),
            ("patch", "deployments.apps", {"query": f"fieldManager={user}"}),
            (rng.choice(["create", "delete", "patch"]), "pods", {}),
            (rng.choice(["create", "deletecollection"]), "events", {}),
        ]
    )
    events = logged(at, verb, resource, name, user=user, lasts=lasts, **details)
    if resource == "deployments.apps" and rng.random() < 0.3:
        metadata = {"name": name, "namespace": "shop", "uid": name, "resourceVersion": str(at)}
        events[-1]["responseObject"] = {"metadata": metadata, "spec": {"replicas": rng.randrange(2)}}
    return events[:1] if rng.random() < 0.02 else events


def write_log(path, seed):
    rng = random.Random(seed)
    events = [event for _ in range(900) for event in random_request(rng, round(rng.uniform(0, SECONDS), 3))]
    for at in range(12):  # the fewest writes that make an object hot
        events += logged(SECONDS - at, "patch", "widgets.example.com", "just-hot")
    for at in range(11):  # too few for that, and yet a finding
        events += logged(SECONDS - 2 * at, "delete" if at % 2 else "create", "widgets.example.com", "re-created")
    events += rng.sample(events, 20)
    events.sort(key=lambda event: event["stageTimestamp"])
    path.write_text("".join(json.dumps(event) + "\n" for event in events))
    return str(path)


def report_and_changes(settings):
    changes = []
    pipeline = Pipeline(settings, changes.append)
    for event in FileSource(settings, lambda doing, share: None).events():
        pipeline.feed(event)
    return build_snapshot(pipeline, EVERYTHING), changes


@pytest.mark.parametrize(
    ("seed", "cut", "options"),
    [
        (0, {}, {"window_seconds": None}),
        (1, {}, {"window_seconds": 120}),
        (2, {"since": Moment("start", 30.5), "until": Moment("start", 170.5)}, {"window_seconds": None}),
        (3, {}, {"window_seconds": None, "selection": Selection(resources=("pods", "secrets"))}),
    ],
)
def test_small_blocks_and_runs_give_the_same_report_and_changes(tmp_path, monkeypatch, seed, cut, options):
    settings = Settings(files=Files(audit_logs=(write_log(tmp_path / "audit.log", seed),), **cut), **options)
    with monkeypatch.context() as small:
        small.setattr(stream, "BLOCK_BYTES", 5000)
        small.setattr(stages, "RUN_REQUESTS", 100)
        small.setattr(stages, "BATCH_ROWS", 7)
        report, changes = report_and_changes(settings)

    assert (report, changes) == report_and_changes(settings)
    assert report.findings and changes


def test_requests_are_redacted(tmp_path):
    settings = Settings(files=Files(audit_logs=(write_log(tmp_path / "audit.log", 0),)), redact=True)
    events = FileSource(settings, lambda doing, share: None).events()
    requests = [event for event in events if isinstance(event, Request)]
    values = {request.client.address for request in requests} | {request.selector for request in requests}
    assert [value.startswith("digest-") for value in values if value] == [True, True]


def test_the_quick_look_at_a_block_finds_every_fault():
    rng = random.Random(0)
    damage = [
        {"user": {}},
        {"objectRef": None},
        {"objectRef": {}},
        {"requestURI": "/healthz"},
        {"responseStatus": None},
        {"responseStatus": {}},
        {"responseStatus": {"code": 401}},
        {"requestReceivedTimestamp": "1970-01-01T00:00:00Z"},
    ]
    for _ in range(500):
        record = rng.choice(random_request(rng, 0))
        for part in rng.sample(damage, rng.randrange(3)):
            record |= part
        event = DECODER.decode(json.dumps(record))
        assert any_fault([event]) == bool(fault_of(event))
