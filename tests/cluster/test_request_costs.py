"""What requests cost, throttling and the stopgap, on real API servers."""

import base64
import contextlib
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from kchurn.model.query import Query
from kchurn.model.settings import Moment
from tests.support import objects
from tests.support.audit import read_files
from tests.support.control_plane import ControlPlane, binaries
from tests.support.costs import found, log
from tests.support.live import Live
from tests.support.objects import make
from tests.support.simulation import Simulation
from tests.support.waiting import until

FLOW_CONTROL = "flowcontrol.apiserver.k8s.io/v1"
BY_TIME = Query(top=100, request_sort="time")
READER = [{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get", "list"]}]


def applied(plane, snippet):
    """The uid of its flow schema."""
    done = plane.kubectl("apply", "--validate=strict", "-f", "-", input=snippet)
    assert done.returncode == 0, done.stderr
    _, schema = yaml.safe_load_all(snippet)
    return plane.api().get(schema)["metadata"]["uid"]


def schema_of(client, where):
    return client.send("GET", where, limit=1).headers["X-Kubernetes-PF-FlowSchema-UID"]


def test_a_server_accepts_the_stopgap_and_puts_only_that_clients_lists_under_it(plane, api, namespace):
    poller, bystander = (plane.api(api.account(namespace, name, READER)) for name in ("poller", "bystander"))
    sim = Simulation(healthy=False, version=plane.version)
    sim.begin()
    for _ in range(5):
        log(sim, f"system:serviceaccount:{namespace}:poller", server_seconds=2)
        sim.wait(5)
    [finding] = sim.report().findings
    uid = applied(plane, finding.snippet)
    where = f"/api/v1/namespaces/{namespace}/configmaps"
    until(lambda: schema_of(poller, where) == uid)
    assert schema_of(bystander, where) != uid
    assert schema_of(poller, f"{where}/kube-root-ca.crt") != uid
    assert plane.kubectl("delete", "-f", "-", input=finding.snippet).returncode == 0


@pytest.fixture(scope="module", params=["1.29", "1.34"])
def cluster(request, kubernetes, tmp_path_factory):
    """It holds 45 MB of ConfigMaps, which its users may read."""
    binaries(request.param)
    with ControlPlane(tmp_path_factory.mktemp("plane"), request.param) as plane:
        api = plane.api()
        api.create(make("Namespace", None, "big"))
        rng = random.Random(0)
        for number in range(450):
            api.create(
                make("ConfigMap", "big", f"c{number}", data={"k": base64.b64encode(rng.randbytes(75_000)).decode()})
            )
        role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"}
        users = [{"kind": "User", "name": name} for name in ("alice", "bob", "carol")]
        api.create(make("ClusterRoleBinding", None, "users", roleRef=role, subjects=users))
        yield plane


def watching(plane):
    return Live(plane.kubeconfig, metrics=True, sample_requests=True, resources=("configmaps", "namespaces"))


@contextlib.contextmanager
def polling(client, where, *, rest_seconds, threads=1):
    """Yields the codes of its answers so far."""
    stop = threading.Event()
    codes = []

    def poll():
        while not stop.wait(rest_seconds):
            codes.append(client.send("GET", where).status_code)

    with ThreadPoolExecutor(threads) as pool:
        running = [pool.submit(poll) for _ in range(threads)]
        try:
            yield codes
        finally:
            stop.set()
        for one in running:
            one.result()


def logged_since(plane, since):
    marker = objects.word()
    plane.api().send("GET", f"/{marker}")
    until(lambda: marker.encode() in plane.audit_log.read_bytes()[-1_000_000:])
    return read_files(audit_logs=(str(plane.audit_log),), since=Moment("epoch", since), query=BY_TIME)


@pytest.mark.programs
def test_one_start_up_list_is_no_finding_whole_or_in_pages(cluster):
    since = time.time()
    with watching(cluster) as live:
        page = {"metadata": {"continue": ""}}
        while "continue" in page["metadata"]:
            page = cluster.api("carol").call(
                "GET", "/api/v1/configmaps", limit=80, **{"continue": page["metadata"]["continue"]}
            )
        cluster.api("alice").call("GET", "/api/v1/configmaps")
        assert not live.finish().findings
    assert not logged_since(cluster, since).findings


@pytest.mark.programs
def test_a_45_mb_list_every_five_seconds_is_the_dearest_request_and_a_finding(cluster):
    since = time.time()
    with watching(cluster) as live:
        with polling(cluster.api("carol"), "/api/v1/namespaces/big", rest_seconds=0.3):
            for _ in range(5):
                began = time.monotonic()
                cluster.api("alice").send("GET", "/api/v1/configmaps", headers={"Accept-Encoding": "identity"})
                time.sleep(max(5 - (time.monotonic() - began), 0))
        live.finish()
        measured = live.snapshot(BY_TIME)
    logged = logged_since(cluster, since)
    for snapshot in (measured, logged):
        dearest = snapshot.requests[0]
        assert (dearest.verb, dearest.resource, dearest.count) == ("list", "configmaps", 5)
        assert max(rate.count for rate in snapshot.requests) > 5 * dearest.count
        [finding] = found(snapshot, "expensive-reads")
        assert (finding.severity, finding.resource, finding.writers) == ("warning", "configmaps", ["alice"])
    assert measured.requests[0].response_bytes == pytest.approx(5 * 45e6, rel=0.02)
    assert measured.requests[0].server_seconds == pytest.approx(logged.requests[0].server_seconds, rel=0.25)
    assert logged.clients[0].user == "alice"
    uid = applied(cluster, found(measured, "expensive-reads")[0].snippet)
    until(lambda: schema_of(cluster.api("alice"), "/api/v1/configmaps") == uid)


@pytest.mark.programs
def test_watch_traffic_is_measured_less_kchurns_own(cluster):
    api = cluster.api()
    config = api.create(make("ConfigMap", "default", "watched", data={"k": "x" * 50_000}))
    version = config["metadata"]["resourceVersion"]
    with contextlib.ExitStack() as streams:
        for _ in range(3):
            streams.enter_context(api.send("GET", "/api/v1/configmaps", watch="true", resourceVersion=version))
        with watching(cluster) as live:
            for number in range(10):
                api.patch(config, {"data": {"n": str(number)}}, "writer")
            live.written("watched", 10)
            snapshot = live.finish()
            sent_per_byte = live.pipeline.evidence.sent_per_written_byte("configmaps")
    [watch] = [rate for rate in snapshot.requests if (rate.verb, rate.resource) == ("watch", "configmaps")]
    assert watch.response_bytes == pytest.approx(3 * 10 * 50_000, rel=0.1) and watch.server_seconds is None
    assert sent_per_byte == pytest.approx(3, rel=0.1)


@pytest.mark.programs
def test_a_throttled_client_is_reported_with_who_fills_its_level(cluster):
    api = cluster.api()
    queue = {"type": "Queue", "queuing": {"queues": 1, "handSize": 1, "queueLengthLimit": 3}}
    limited = {"nominalConcurrencyShares": 1, "borrowingLimitPercent": 0, "limitResponse": queue}
    api.create(
        make(
            "PriorityLevelConfiguration", None, "tight", api=FLOW_CONTROL, spec={"type": "Limited", "limited": limited}
        )
    )
    everything = {name: ["*"] for name in ("verbs", "apiGroups", "resources", "namespaces")} | {"clusterScope": True}
    rule = {
        "subjects": [{"kind": "User", "user": {"name": name}} for name in ("bob", "carol")],
        "resourceRules": [everything],
    }
    spec = {"priorityLevelConfiguration": {"name": "tight"}, "matchingPrecedence": 500, "rules": [rule]}
    tight = api.create(make("FlowSchema", None, "tenants", api=FLOW_CONTROL, spec=spec))["metadata"]["uid"]
    until(lambda: schema_of(cluster.api("bob"), "/api/v1/configmaps") == tight)
    since = time.time()
    with watching(cluster) as live:
        began = time.monotonic()
        with (
            polling(cluster.api("bob"), "/api/v1/configmaps?limit=60", rest_seconds=0.1, threads=10) as hogs,
            polling(cluster.api("carol"), "/api/v1/namespaces/big", rest_seconds=0.1) as victims,
        ):
            # It goes on past a scrape, so the count has to span two intervals.
            until(lambda: victims.count(429) >= 10 and victims.count(200) >= 3 and time.monotonic() - began > 45, 120)
        measured = live.finish()
    for snapshot in (measured, logged_since(cluster, since)):
        [finding] = found(snapshot, "throttled")
        assert (finding.severity, finding.writers) == ("warning", ["bob"])
        assert finding.evidence["rejected"] == hogs.count(429) + victims.count(429)
        assert "carol" in finding.evidence["suffering_clients"]
    [finding] = found(measured, "throttled")
    assert (finding.evidence["priority_level"], finding.evidence["flow_schema"]) == ("tight", "tenants")
    uid = applied(cluster, finding.snippet)
    until(lambda: schema_of(cluster.api("bob"), "/api/v1/namespaces/big") == uid)
    assert schema_of(cluster.api("carol"), "/api/v1/namespaces/big") == tight
