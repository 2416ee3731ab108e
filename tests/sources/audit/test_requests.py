"""What one audit event says of its request, and how its stages are joined."""

import json
import tracemalloc

import pytest

from kchurn.sources.audit import reader, rows, stages
from kchurn.sources.audit.exports import events_in_line
from kchurn.sources.audit.stages import LoggedRequests
from tests.support.audit import logged
from tests.support.simulation import START


def found_in(record):
    [found] = events_in_line(json.dumps(record).encode())
    return found


def request(verb, resource, *, subresource=None, response=None, **details):
    event = logged(0, verb, resource, "one", **details)[-1] | {"responseObject": response}
    event["objectRef"]["subresource"] = subresource
    [only] = joined([event])
    return only


def joined(events):
    requests = LoggedRequests(None)
    requests.add([found_in(event) for event in events], 0)
    requests.finish()
    return [one for batch in requests.batches() for one in batch]


@pytest.mark.parametrize(
    ("verb", "subresource", "code", "action"),
    [
        ("patch", None, 201, "create"),
        ("patch", "status", 200, "update"),
        ("update", None, 409, None),
        ("create", "binding", 201, "update"),
        ("create", "eviction", 201, "delete"),
        ("create", "token", 201, None),
        ("patch", "proxy", 200, None),
    ],
)
def test_a_request_has_the_action_that_it_had_on_the_stored_object(verb, subresource, code, action):
    assert request(verb, "pods", subresource=subresource, code=code).action == action


def test_the_query_gives_the_manager_the_selector_and_the_page():
    assert request("patch", "pods", query="fieldManager=helm").manager == "helm"
    assert request("patch", "pods").manager == "client"
    page = request("list", "pods", query="labelSelector=a%3Db&continue=x")
    assert (page.selector, page.continued) == ("a=b", True)


def test_a_secrets_body_is_dropped_and_its_version_kept():
    response = {"metadata": {"name": "one", "resourceVersion": "4"}, "data": {"key": "c2VjcmV0"}}
    secret = request("update", "secrets", response=response)
    assert (secret.body, secret.stored_version) == (None, "4")
    assert json.loads(request("update", "configmaps", response=response).body) == response


def test_an_event_from_before_kubernetes_is_unreadable():
    event = logged(0, "get", "pods", "p")[-1] | {"requestReceivedTimestamp": "1970-01-01T00:00:00Z"}
    assert "impossible" in found_in(event).reason


def test_a_create_on_gke_has_the_api_servers_code():
    payload = {"methodName": "io.k8s.core.v1.pods.create", "resourceName": "core/v1/namespaces/a/pods/p"}
    assert found_in({"protoPayload": payload, "timestamp": "2026-01-01T00:00:00Z"}).response_status.code == 201


def test_an_aks_record_names_its_cluster():
    place = "/SUBSCRIPTIONS/1/RESOURCEGROUPS/OPS/PROVIDERS/MICROSOFT.CONTAINERSERVICE/MANAGEDCLUSTERS/PROD"
    record = {"resourceId": place, "properties": {"log": json.dumps(logged(0, "get", "pods", "p")[-1])}}
    assert found_in(record).cluster == "ops/prod"


def test_a_copy_is_known_whenever_it_comes_within_a_second():
    originals = [logged(number / 10, "get", "pods", "p")[-1] for number in range(30)]
    copies = [
        logged(number / 10 + 0.5, "get", "pods", "p")[-1] | {"auditID": original["auditID"]}
        for number, original in enumerate(originals)
    ]
    assert len(joined(originals + copies)) == 30


def test_a_watch_from_before_the_log_is_placed_at_its_start():
    events = [logged(-600, "watch", "pods", None, lasts=605)[-1], *logged(0, "get", "pods", "p")]
    assert [one.time for one in joined(events)] == [START, START]


def test_an_event_keeps_its_arrays_however_it_is_cut_into_pieces(monkeypatch):
    monkeypatch.setattr(reader, "FEED_BYTES", 1)
    [found] = reader.JsonDocument().feed(json.dumps(logged(0, "get", "pods", "p")[-1:]).encode())
    assert found.addresses == ("10.0.0.1",)


def test_clients_and_operations_past_the_size_of_their_tables_come_through_the_spool_whole(monkeypatch):
    events = []
    for number in range(20):
        events += logged(number, "patch", f"kind{number}s", "p", user=f"user-{number}")
    expected = joined(events)
    monkeypatch.setattr(rows, "TABLE_BYTES", 2000)
    monkeypatch.setattr(stages, "RUN_REQUESTS", 5)
    monkeypatch.setattr(stages, "BATCH_ROWS", 2)
    assert joined(events) == expected
    assert [(one.client.user, one.resource) for one in expected] == [(f"user-{n}", f"kind{n}s") for n in range(20)]


def test_a_first_stage_counts_when_only_another_request_with_its_id_was_answered():
    unanswered = logged(0, "get", "pods", "p")[0] | {"auditID": "x"}
    answered = logged(0, "get", "secrets", "s")[-1] | {"auditID": "x"}
    assert [(one.resource, one.code) for one in joined([unanswered, answered])] == [("pods", None), ("secrets", 200)]


@pytest.mark.parametrize("indent", [0, 2, "\t"])
def test_indentation_does_not_change_what_a_document_holds(indent):
    body = {"metadata": {"name": "p", "labels": {}}, "spec": {"share": 0.5, "text": "{\n}"}}
    events = [logged(at, "update", "pods", "p")[-1] | {"responseObject": body} for at in range(3)]
    tree = {"logGroup": "/aws/eks/prod/cluster", "items": events}
    found = reader.JsonDocument().feed(json.dumps([tree], indent=indent).encode())
    assert found == reader.JsonDocument().feed(json.dumps([tree]).encode())
    assert [(one.cluster, json.loads(bytes(one.response_object))) for one in found] == [("prod", body)] * 3


@pytest.mark.parametrize("quote_code", [int, str])
@pytest.mark.parametrize(
    ("code", "reason", "shed"), [(429, None, True), (429, "TooManyRequests", False), (200, None, False)]
)
def test_only_a_429_with_no_reason_was_shed(code, reason, shed, quote_code):
    event = logged(0, "get", "pods", "p")[-1] | {"responseStatus": {"code": quote_code(code), "reason": reason}}
    assert joined([event])[0].shed is shed


@pytest.mark.parametrize("quote_code", [int, str])
@pytest.mark.parametrize(
    ("wait", "seconds"),
    [("1m2.5s", 62.5), ("980µs", 0.00098), ("soon", 0), ("", 0), (None, 0), ([], 0), ("9" * 30 + "h", 0)],
)
def test_a_slow_request_says_how_long_it_queued(wait, seconds, quote_code):
    event = logged(0, "get", "pods", "p", code=quote_code(200), lasts=70)[-1]
    event["annotations"] = {"apiserver.latency.k8s.io/apf-queue-wait": wait}
    assert joined([event])[0].queued_seconds == seconds


def test_a_watchs_selector_is_found_among_what_differs_each_time():
    watch = request(
        "watch", "pods", query="resourceVersion=7&fieldSelector=a%3Db&timeout=5m&labelSelector=c&watch=true"
    )
    assert (watch.selector, watch.continued) == ("c,a=b", False)


def test_long_selectors_are_not_all_kept_in_memory():
    tracemalloc.start()
    try:
        for number in range(300):
            rows._selector_in(f"/api/v1/pods?labelSelector=app{number}%3D{'x' * 50_000}")
        held_bytes, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert held_bytes < 8 << 20
