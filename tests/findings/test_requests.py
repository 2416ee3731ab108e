"""The rules about requests fire on loops, and stay quiet on a busy, healthy cluster."""

import json

import pytest

from kchurn.model.events import MetricsSample
from kchurn.model.resources import LEASES
from tests.support.audit import logged, read_files
from tests.support.simulation import Simulation


def sample(sim, requests, *, process=1.0, own=(), updates=0, stored=0, events=0, watchers=0, resource="configmaps"):
    series = [tuple((resource, *kind, count) for kind, count in dict(counts).items()) for counts in (requests, own)]
    by_resource = [{resource: figure} for figure in (updates, stored, events, watchers, 50)]
    sim.feed(MetricsSample(sim.now, process, *series, *by_resource))


def over_half_a_minute(requests, **figures):
    sim = Simulation(healthy=False)
    sample(sim, {}, resource=figures.get("resource", "configmaps"))
    sim.begin()
    sim.wait(30)
    sample(sim, requests, **figures)
    return sim.report()


@pytest.mark.parametrize(
    ("requests", "figures", "expected"),
    [
        ({("update", 200): 100}, {"updates": 10}, ["noop-writes"]),
        ({("apply", 200): 100}, {"updates": 10}, ["noop-writes"]),
        ({("update", 409): 100, ("update", 200): 5}, {"updates": 5}, ["rejected-writes"]),
        ({("get", 404): 100}, {}, ["read-loop"]),
        ({("get", 200): 3000}, {}, ["read-loop"]),
        ({("list", 200): 300}, {}, ["read-loop"]),
        ({("watch", 200): 300}, {"watchers": 10}, ["read-loop"]),
        ({("update", 200): 3000, ("get", 200): 3000, ("update", 409): 30}, {"updates": 2980}, []),
        ({("get", 404): 100, ("create", 201): 100}, {}, []),
        ({("get", 200): 150, ("list", 200): 30}, {}, []),
        ({("watch", 200): 300}, {"watchers": 5000}, []),
        ({("create", 201): 3000}, {"resource": "subjectaccessreviews.authorization.k8s.io"}, []),
        ({("get", 404): 100}, {"own": {("get", 404): 100}}, []),
    ],
)
def test_metrics_alone_tell_a_loop_from_a_busy_cluster(requests, figures, expected):
    findings = over_half_a_minute(requests, **figures).findings
    assert [(one.pattern, one.severity) for one in findings] == [(pattern, "warning") for pattern in expected]
    assert all("an audit log would" in one.advice and one.resource == "configmaps" for one in findings)


def test_heavy_writing_to_what_is_not_watched_shows():
    [finding] = over_half_a_minute({("update", 200): 300}, updates=300, stored=300, resource="secrets").findings
    assert finding.pattern == "unwatched-writes" and "--secrets metadata" in finding.advice


@pytest.mark.parametrize(
    ("resource", "creates", "deletes", "is_told"),
    [
        ("secrets", (8, 8, 8), 0, True),
        ("secrets", (8, 8, 8), 7, False),
        ("secrets", (0, 0, 24), 0, False),
        ("secrets", (23, 1, 0, 0, 0), 0, False),
        ("widgets.example.io", (8, 8, 8), 0, False),
    ],
)
def test_secrets_that_pile_up_slowly_show_though_they_are_not_watched(resource, creates, deletes, is_told):
    sim = Simulation(healthy=False)
    sample(sim, {}, resource=resource)
    sim.begin()
    for scrapes in range(1, len(creates) + 1):
        sim.wait(30)
        requests = {("create", 201): sum(creates[:scrapes]), ("delete", 200): deletes * scrapes}
        sample(sim, requests, stored=sum(requests.values()), resource=resource)
    assert ["24 more" in one.summary for one in sim.report().findings] == [True] * is_told


def test_counters_are_never_subtracted_across_processes_or_a_reset():
    sim = Simulation(healthy=False)
    sample(sim, {("get", 200): 1000})
    sim.begin()
    for process, count in ((2.0, 900_000), (1.0, 1020), (2.0, 900_020), (1.0, 5), (1.0, 25)):
        assert (sim.snapshot().requests is None) == (count in (900_000, 1020))
        sim.wait(10)
        sample(sim, {("get", 200): count}, process=process)
    snapshot = sim.report()
    assert [(one.count, one.per_second) for one in snapshot.requests] == [
        (60, 1.2)
    ]  # three pairs, over 20, 20 and 10 s
    assert snapshot.coverage.misses_servers


def about_requests(snapshot):
    """A log alone counts every accepted write, so one object that gets them all is hot as well."""
    return [one for one in snapshot.findings if one.pattern != "hot-object"]


def every(period, count, *arguments, **options):
    return [event for number in range(count) for event in logged(number * period, *arguments, **options)]


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        (every(2, 30, "list", "pods", None), ["read-loop"]),
        (every(1, 30, "watch", "pods", None), ["read-loop"]),
        (every(1, 30, "update", "configmaps", "c", code=409), ["rejected-writes"]),
        (every(1, 30, "update", "configmaps", "c", version="5"), ["noop-writes"]),
        (every(0.2, 90, "get", "pods", "p") + logged(-7200, "get", "pods", "p"), ["read-loop"]),
        (
            every(0.2, 90, "update", "pods", "p", code=409) + logged(-7200, "update", "pods", "p", code=409),
            ["rejected-writes"],
        ),
        ([event for n in range(600) for event in logged(n / 5, "get", "pods", f"p{n % 200}")], ["read-loop"]),
        (
            [
                event
                for n in range(200)
                for event in logged(n * 1.5, "list", "pods.metrics.k8s.io", None, query=f"labelSelector={n % 10}")
            ],
            [],
        ),
        (every(2, 90, "get", LEASES, "lock"), []),
        (every(2, 90, "get", "configmaps", "lock"), []),
        ([event | {"userAgent": "kchurn/0.1.0"} for event in every(2, 90, "list", "pods", None)], []),
        (every(0.8, 90, "get", LEASES, "lock") + every(1.6, 45, "update", LEASES, "lock"), []),
        (every(0.2, 300, "get", LEASES, "lock") + every(2, 30, "update", LEASES, "lock"), ["read-loop"]),
        (every(0.5, 90, "get", "pods", "p") + every(0.5, 90, "patch", "pods", "p"), []),
        (every(400, 30, "watch", "pods", None, lasts=399), []),
        (every(0.2, 90, "list", "pods", None, query="continue=x"), []),
        (every(0.2, 90, "create", "tokenreviews.authentication.k8s.io", None, code=201), []),
        (every(1, 30, "update", "configmaps", "c", version="5", query="dryRun=All"), []),
        (every(1, 12, "update", "configmaps", "c", code=409) + every(0.3, 40, "patch", "configmaps", "c"), []),
    ],
    ids=lambda given: "+".join(given) if isinstance([*given, ""][0], str) else given[0]["verb"],
)
def test_a_log_tells_a_loop_from_a_healthy_client(tmp_path, events, expected):
    (tmp_path / "log").write_text("".join(json.dumps(event) + "\n" for event in events))
    findings = about_requests(read_files(audit_logs=(str(tmp_path / "log"),)))
    assert [(one.pattern, one.severity, one.writers) for one in findings] == [
        (name, "warning", ["client"]) for name in expected
    ]


@pytest.mark.parametrize(("one_in", "severity"), [(3, "warning"), (20, "info")])
def test_a_busy_clients_odd_no_op_is_only_info(tmp_path, one_in, severity):
    versions = (str(n - (n % one_in == 1)) for n in range(400))
    events = [event for n, sent in enumerate(versions) for event in logged(n / 4, "update", "pods", "p", version=sent)]
    (tmp_path / "log").write_text("".join(json.dumps(event) + "\n" for event in events))
    [finding] = about_requests(read_files(audit_logs=(str(tmp_path / "log"),)))
    assert (finding.pattern, finding.severity) == ("noop-writes", severity) and "pods shop/p" in finding.summary


@pytest.mark.parametrize(("stages", "words"), [(2, "only rise"), (3, "reopened")])
def test_a_watch_with_no_last_stage_is_still_open(tmp_path, stages, words):
    events = [event for turn in range(200) for event in logged(turn / 2, "watch", "pods", None, lasts=0.1)[:stages]]
    (tmp_path / "log").write_text("".join(json.dumps(event) + "\n" for event in events))
    [finding] = read_files(audit_logs=(str(tmp_path / "log"),)).findings
    assert words in finding.summary
