"""Records the demo: scripted clients stage the incidents on a real 1.32.2 control plane, and kchurn records them."""

import base64
import contextlib
import gzip
import itertools
import json
import os
import random
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import yaml

from kchurn.sources.files import DEMO_AUDIT_LOG, DEMO_RECORDING
from tests.support import kubelet, objects
from tests.support.api import path
from tests.support.control_plane import ControlPlane
from tests.support.live import Command
from tests.support.objects import endpoint, make, stamp
from tests.support.waiting import until

SECONDS = 210
NODES = [f"node-{n:02}" for n in range(1, 13)]

rng = random.Random(7)


def client(plane, namespace, name, agent, pod=True):
    token = plane.api().account(
        namespace, name, pod=pod and (name if name[-1].isdigit() else f"{name}-{objects.word(5, rng)}")
    )
    return plane.api(token, agent)


def start_pods(api):
    with contextlib.suppress(OSError):  # the control plane is stopped under it
        watch = api.send("GET", "/api/v1/pods", watch="true", resourceVersion="0", labelSelector="app in (web,coredns)")
        for line in watch.iter_lines(None):
            if (event := json.loads(line))["type"] == "ADDED":
                kubelet.start(api, event["object"], rng.choice(NODES))


# Each scene sets itself up, and then yields how long to wait before each of its steps.


def heartbeats(plane):
    agent = client(plane, "kube-system", "kubelet", "kubelet/v1.32.2", pod=False)
    leases = [
        agent.create(
            make(
                "Lease", "kube-node-lease", node, spec={"holderIdentity": node, "renewTime": stamp(time.time(), True)}
            ),
            None,
        )
        for node in NODES
    ]
    threading.Thread(target=start_pods, args=(agent,), daemon=True).start()
    for lease in itertools.cycle(leases):
        yield 10 / len(leases)
        agent.patch(lease, {"spec": {"renewTime": stamp(time.time(), True)}}, None)


def patroni(plane):
    """A lock on an Endpoints, which the real mirroring controller copies to a slice."""
    api = client(plane, "db", "orders-0", "Patroni/4.0.4")
    api.create(objects.service("db", "orders"), "postgres-operator")
    lock = api.create(objects.endpoints("db", "orders", annotations={"leader": "orders-0", "ttl": "30"}), None)
    for position in itertools.count(50_331_648, 4096):
        beat = {
            "renewTime": stamp(time.time(), True),
            "optime": str(position),
            "slots": json.dumps({"orders_1": position}),
        }
        api.patch(lock, {"metadata": {"annotations": beat}}, None)
        yield 2


def dns_rollout(plane):
    api = plane.api(agent="kubectl-rollout/v1.32.2")
    deployment = api.create(objects.workload("Deployment", "kube-system", "coredns", 2), "kubeadm")
    api.create(objects.service("kube-system", "kube-dns", protocol="UDP", selector={"app": "coredns"}), "kubeadm")
    yield 100
    restart = {"annotations": {"kubectl.kubernetes.io/restartedAt": stamp(time.time())}}
    api.patch(deployment, {"spec": {"template": {"metadata": restart}}}, None)


def resync(plane):
    """As the 1.18 endpoints controller did: unchanged Endpoints are written back, and only a manager's time moves."""
    api = client(plane, "monitoring", "endpoints-sync", "endpoints-sync/v0.9")
    addresses = [f"10.4.0.{n}" for n in range(1, 25)]
    stored = [api.create(objects.endpoints("monitoring", f"exporter-{n:02}", addresses), None) for n in range(36)]
    yield 12
    while True:
        for number, one in enumerate(stored):
            one["metadata"]["managedFields"][0]["time"] = stamp(time.time())
            stored[number] = api.put(one, None)
        yield 45


def idle_operator(plane):
    """Uncached GETs, which its own rate limit spaces 200 ms apart, beside a leader lock in a ConfigMap."""
    api = client(plane, "console", "console-operator", "console-operator/v4.2.0")
    wanted = [
        make("ConfigMap", "console", name)
        for name in ("console-config", "service-ca", "branding", "trusted-ca", "custom-logo")
    ]
    wanted += [
        make("Service", "console", "console"),
        make("ServiceAccount", "console", "default"),
        make("Secret", "console", "oauth"),
    ]
    for present in wanted[:4]:
        api.create(present | {"data": {"a": "b"}}, None)
    lock = api.create(make("ConfigMap", "console", "console-operator-lock", data={"a": "b"}), None)
    for number, target in enumerate(itertools.cycle(wanted)):
        if not number % 10:
            record = json.dumps({"holderIdentity": "console-operator", "renewTime": stamp(time.time())})
            api.patch(lock, {"metadata": {"annotations": {"control-plane.alpha.kubernetes.io/leader": record}}}, None)
        yield 0.2
        api.send("GET", path(target))


def many_services(plane):
    """Thousands of rules, and backends that come and go under many Services."""
    api = client(plane, "apps", "vm-registry", "vm-registry/v2.1")
    members = {f"app-{n:02}": [endpoint(f"10.2.{n}.{host}") for host in range(1, 21)] for n in range(64)}
    for name, backends in members.items():
        api.create(objects.service("apps", name, ports=2), "helm")
        api.create(objects.endpoint_slice("apps", name, backends, ports=2), None)
    for number in itertools.count():
        yield rng.uniform(0.6, 1.4)
        name = rng.choice(list(members))
        members[name][rng.randrange(20)] = endpoint(f"10.3.{number // 250}.{number % 250 + 1}")
        api.patch(objects.endpoint_slice("apps", name, []), {"endpoints": members[name]}, None)


def fights(plane):
    """Argo CD undoes an autoscaler's replicas, and removes a CA that an injector puts back."""
    argo = client(plane, "argocd", "argocd-application-controller-0", "argocd-controller/v2.13")
    scaler = client(plane, "shop", "keda-operator", "keda/v2.16")
    injector = client(plane, "shop", "cainjector", "cainjector/v1.16")
    web = argo.create(objects.workload("Deployment", "shop", "web", 2, env=[{"name": "MODE", "value": "live"}]), None)
    trust = argo.create(make("ConfigMap", "shop", "webhook-trust", data={"service": "shop/webhook"}), None)
    bundle = base64.b64encode(rng.randbytes(90)).decode()
    while True:
        yield 4
        scaler.patch(web, {"spec": {"replicas": 4}}, None, "scale")
        injector.patch(trust, {"data": {"caBundle": bundle}}, None)
        yield 8
        argo.patch(web, {"spec": {"replicas": 2}}, None)
        argo.patch(trust, {"data": {"caBundle": None}}, None)


SCENES = [heartbeats, patroni, dns_rollout, resync, idle_operator, many_services, fights]


def play(scene, first_wait, stop):
    due = time.monotonic()
    for wait in itertools.chain([first_wait], scene):
        due += wait
        if stop.wait(max(due - time.monotonic(), 0)):
            return


def furnish(plane):
    api = plane.api()
    for namespace in ("db", "monitoring", "console", "apps", "shop", "argocd"):
        api.namespace(namespace)
    for node in NODES:
        api.create(make("Node", None, node), "kubelet")
    proxy = api.create(objects.kube_proxy("1.32.2"), "kubeadm")
    api.create(
        make(
            "ConfigMap",
            "kube-system",
            "kube-proxy",
            data={"config.conf": "mode: iptables\niptables:\n  minSyncPeriod: 1s\n"},
        )
    )
    until(lambda: api.get(proxy)["status"]["desiredNumberScheduled"] == len(NODES))
    (plane.folder / "demo.kubeconfig").write_text(yaml.safe_dump(plane.config(context="staged")))


def main():
    # Lets this server store a write in which only a manager's time moves, as servers before 1.25 did.
    os.environ["KUBE_APISERVER_AVOID_NOOP_SSA_TIMESTAMP_UPDATES"] = "false"
    DEMO_RECORDING.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder, ControlPlane(folder, "1.32.2") as plane:
        furnish(plane.start_controllers())
        scenes = [scene(plane) for scene in reversed(SCENES)]
        waits, stop = [next(scene) for scene in scenes], threading.Event()
        time.sleep(5)  # for the controllers to finish with what was set up
        offset = plane.audit_log.stat().st_size
        arguments = "record", DEMO_RECORDING, "--force", "--duration", SECONDS
        with (
            Command(*arguments, kubeconfig=plane.folder / "demo.kubeconfig") as run,
            ThreadPoolExecutor(len(scenes)) as threads,
        ):
            playing = [threads.submit(play, scene, wait, stop) for scene, wait in zip(scenes, waits, strict=True)]
            run.process.wait()
            stop.set()
            for one in playing:
                one.result()
        lines = plane.audit_log.read_bytes()[offset:].splitlines(keepends=True)[1:-1]
    kept = b"".join(line for line in lines if b'"stage":"RequestReceived"' not in line)
    DEMO_AUDIT_LOG.write_bytes(gzip.compress(kept, mtime=0))
    DEMO_RECORDING.chmod(0o644)


if __name__ == "__main__":
    main()
