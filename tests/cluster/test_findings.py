"""Each pattern staged once on a real API server, and a healthy cluster that raises no warning."""

import itertools
import random
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from kchurn.model.events import KubeProxy
from kchurn.model.query import Query
from tests.support import objects, scenes
from tests.support.kubelet import start_pending
from tests.support.live import Live, row
from tests.support.objects import endpoint, endpoint_slice, make, stamp
from tests.support.waiting import until


def test_every_pattern_is_found_with_its_writer(plane, api, namespace):
    playing = {
        name: scene(scenes.Stage(api, namespace, random.Random(name)), f"{name}-writer")
        for name, (scene, *_) in scenes.SCENES.items()
    }
    subjects = {name: next(scene) for name, scene in playing.items()}

    def play(name):
        for _ in range(4 if name == "wave" else 11):
            next(playing[name])
            api.wait(3 if name == "wave" else 0.6)

    with Live(plane.kubeconfig, namespaces=(namespace,)) as live, ThreadPoolExecutor(len(playing)) as threads:
        list(threads.map(play, playing))
        snapshot = live.finish()
    found = {
        name: [(one.pattern, f"{name}-writer" in one.writers) for one in scenes.citing(snapshot, subject)]
        for name, subject in subjects.items()
    }
    too_fast_for_a_timer = {"heartbeat": [("self-trigger", True), ("heartbeat", True)]}
    assert found == {name: [(name, True)] for name in scenes.SCENES} | too_fast_for_a_timer


def mirrored(api, namespace):
    api.create(objects.service(namespace, "pg"))
    source = api.create(objects.endpoints(namespace, "pg"))
    until(lambda: api.items("EndpointSlice", namespace))
    api.patch(source, {"metadata": {"annotations": {"leader": "pg-0"}}}, "Patroni")
    until(lambda: "pg-0" in str(api.items("EndpointSlice", namespace)))  # its first update drops generateName too
    return source


@pytest.mark.parametrize("resources", [(), ("ep",), ("endpointslices",)])
def test_a_mirrored_slice_leads_to_the_writer_of_its_endpoints_under_any_selection(plane, api, namespace, resources):
    source = mirrored(api, namespace)
    with Live(
        plane.kubeconfig, namespaces=(namespace,), resources=resources, kube_proxy=KubeProxy(True, "1.31.4")
    ) as live:
        for _ in range(4):
            beat = api.patch(source, {"metadata": {"annotations": {"renewTime": stamp(api.now, True)}}}, "Patroni")
            until(lambda: beat["metadata"]["annotations"]["renewTime"] in str(api.items("EndpointSlice", namespace)))  # noqa: B023
        snapshot = live.finish()
    [finding] = [one for one in snapshot.findings if one.pattern == "kube-proxy-sync" and "avoidable" in one.evidence]
    assert (finding.severity, finding.writers, finding.objects[0].resource) == ("warning", ["Patroni"], "endpoints")
    assert finding.evidence["rules_total"] >= 5 and snapshot.totals.updates == (4 if resources else 8)
    assert all(one.annotation_only for one in snapshot.objects)


def test_kube_proxy_is_found_from_its_static_pod_or_its_daemon_set(own_plane):
    api = own_plane.api()
    for name in ("n1", "n2"):
        api.create(make("Node", None, name))
    api.create(objects.service("default", "dns", protocol="UDP"))
    routes = api.create(endpoint_slice("default", "dns", [endpoint("10.1.0.1", "dns-a")], protocol="UDP"))

    def found():
        with Live(own_plane.kubeconfig, resources=("svc",)) as live:
            return live.pipeline.evidence.kube_proxy

    assert (found().runs, found().nodes) == (None, 2)
    spec = objects.pod_spec(image="example/kube-proxy-amd64:v1.30.3-gke.1", command=["kube-proxy", "--proxy-mode=ipvs"])
    api.create(make("Pod", "kube-system", "kube-proxy-n1", labels={"component": "kube-proxy"}, spec=spec))
    assert (found().version, found().mode) == ("1.30.3", "ipvs")
    api.create(objects.kube_proxy("1.32.2"))
    api.create(
        make(
            "ConfigMap",
            "kube-system",
            "kube-proxy",
            data={"config.conf": 'iptables:\n  minSyncPeriod: 10s\nmode: ""\n'},
        )
    )
    assert (found().version, found().mode, found().min_sync_seconds) == ("1.32.2", "iptables", 10)
    with Live(own_plane.kubeconfig, namespaces=("default",)) as live:
        backends = itertools.cycle([endpoint("10.1.0.2", "dns-b"), endpoint("10.1.0.1", "dns-a")])

        def replace_backend():
            """One write may not do: on a stalled machine it arrives as a backlog, which rules leave out."""
            api.patch(routes, {"endpoints": [next(backends)]}, "controller")
            return [one for one in live.snapshot().findings if one.severity == "critical"]

        [finding] = until(replace_backend)
    assert (finding.pattern, sorted(finding.evidence["pods"]), finding.evidence["nodes"]) == (
        "conntrack-scan",
        ["dns-a", "dns-b"],
        2,
    )


def test_a_scale_up_a_rollout_and_jobs_raise_no_warning(plane, api, namespace):
    api.create(make("Node", None, namespace))
    kubelet = partial(start_pending, api, namespace, namespace)

    def rolled_out():
        found = kubelet() and api.get(deployment)
        counts = {found["status"].get(name) for name in ("replicas", "updatedReplicas", "readyReplicas")}
        return found["status"].get("observedGeneration") == found["metadata"]["generation"] and counts == {
            found["spec"]["replicas"]
        }

    deployment = api.create(objects.workload("Deployment", namespace, "web", 1))
    api.create(objects.service(namespace, "web", selector={"app": "web"}))
    until(rolled_out)
    with Live(plane.kubeconfig, namespaces=(namespace,), kube_proxy=KubeProxy(True, "1.34.3")) as live:
        api.patch(deployment, {"spec": {"replicas": 15}}, "kubectl", "scale")
        until(rolled_out)
        api.patch(
            deployment,
            [{"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": "example/app:2"}],
            "kubectl",
        )
        until(rolled_out, 90)
        template = {"spec": objects.pod_spec() | {"restartPolicy": "Never"}}
        job = api.create(
            make("Job", namespace, "batch", spec={"completions": 14, "parallelism": 3, "template": template})
        )
        until(lambda: kubelet() and api.get(job)["status"].get("succeeded") == 14, 90)
        snapshot = live.finish()
        owners = live.snapshot(Query(group_by="owner")).groups
    assert [one.summary for one in snapshot.findings if one.severity != "info"] == []
    assert row(snapshot, "web", "endpoints").follows == "follows pods of web"
    assert owners[0].key == f"Deployment {namespace}/web" and owners[0].object_count >= 1 + 2 + 29
