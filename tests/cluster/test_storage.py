"""etcd's size and quota, on a real control plane."""

import base64
import contextlib
import itertools
import json
import random
import threading
import time
from datetime import datetime

import pytest

from tests.support import kubelet, objects
from tests.support.api import collection
from tests.support.control_plane import ControlPlane
from tests.support.live import Command, kchurn
from tests.support.objects import make
from tests.support.waiting import until

QUOTA_BYTES = 48 << 20


@pytest.fixture
def small_plane(kubernetes, tmp_path, monkeypatch):
    monkeypatch.setenv("ETCD_QUOTA_BACKEND_BYTES", str(QUOTA_BYTES))
    with ControlPlane(tmp_path / "plane") as plane:
        yield plane


class Leak(threading.Thread):
    """Creates four Secrets of 100 KB a second, until etcd refuses one."""

    def __init__(self, api):
        super().__init__(daemon=True)
        self.api = api
        self.refused_at = None
        self.stop = threading.Event()

    def run(self):
        began = time.time()
        data = {"k": base64.b64encode(random.Random(0).randbytes(100_000)).decode()}
        for number in itertools.count():
            if self.stop.wait(max(began + number / 4 - time.time(), 0)):
                return
            secret = make("Secret", "default", f"leak-{number}", data=data)
            if "database space exceeded" in self.api.send("POST", collection(secret), secret, "leaker").text:
                self.refused_at = self.refused_at or time.time()


@contextlib.contextmanager
def leaking(plane):
    leak = Leak(plane.api())
    leak.start()
    try:
        yield leak
    finally:
        leak.stop.set()
        leak.join()


def filling(report):
    return [finding for finding in report["findings"] if finding["pattern"] == "etcd-filling"]


def test_a_report_has_etcds_size_and_counts_unwatched_resources(plane, api, namespace):
    api.create(make("ConfigMap", namespace, "large", data={"a": "x" * 900_000}), "packer")
    done = kchurn("snapshot", "--duration", "1s", "-r", "cm", "--etcd-quota", "4GiB", kubeconfig=plane.kubeconfig)
    storage = json.loads(done.stdout)["storage"]
    assert storage["size_bytes"] > 100_000
    assert (storage["quota_bytes"], storage["quota_assumed"]) == (4 << 30, False)
    assert (storage["growth_bytes_per_minute"], storage["seconds_to_quota"]) == (None, None)
    by_name = {one["resource"]: one for one in storage["resources"]}
    assert by_name["configmaps"]["bytes"] > 900_000
    assert by_name["configmaps"]["contents"]["largest"][0]["bytes"] > 900_000
    assert all(one["measured_by"] == "metrics" for name, one in by_name.items() if name != "configmaps")


@pytest.mark.programs
@pytest.mark.timeout(400)
def test_a_minute_foretells_when_a_leak_of_unwatched_secrets_fills_etcd(small_plane, tmp_path):
    recording = tmp_path / "leak.kchurn"
    arguments = "record", recording, "--duration", "60s", "--etcd-quota", QUOTA_BYTES
    with leaking(small_plane) as leak:
        with Command(*arguments, kubeconfig=small_plane.kubeconfig) as run:
            run.end(None)
        until(lambda: leak.refused_at, 180)
        arguments = "snapshot", "--duration", "10s", "--etcd-quota", QUOTA_BYTES
        afterwards = json.loads(kchurn(*arguments, kubeconfig=small_plane.kubeconfig).stdout)

    report = json.loads(kchurn("snapshot", "--from", recording).stdout)
    ended_at = datetime.fromisoformat(report["window"]["end"]).timestamp()
    foretold_seconds = report["storage"]["seconds_to_quota"]
    print(f"foretold {foretold_seconds} s; refused after {leak.refused_at - ended_at:.0f} s")
    assert foretold_seconds == pytest.approx(leak.refused_at - ended_at, rel=0.25)
    [finding] = filling(report)
    assert (finding["severity"], finding["resource"]) == ("critical", "secrets")
    assert finding["evidence"]["grows_by"] == "more-objects"
    assert report["storage"]["resources"][0]["resource"] == "secrets"
    [full] = filling(afterwards)
    assert (full["severity"], full["evidence"]["refuses_writes"]) == ("critical", True)


@pytest.mark.programs
@pytest.mark.timeout(400)
def test_a_short_import_is_no_forecast_though_it_straddles_a_scrape(small_plane):
    arguments = "snapshot", "--duration", "60s", "--etcd-quota", QUOTA_BYTES
    with Command(*arguments, kubeconfig=small_plane.kubeconfig) as run:
        time.sleep(15)
        with leaking(small_plane):
            time.sleep(30)
        report = run.json(None)
    assert report["storage"]["growth_bytes_per_minute"] > 5_000_000
    assert report["storage"]["seconds_to_quota"] is None
    assert not filling(report)


@pytest.mark.programs
@pytest.mark.timeout(400)
def test_a_large_rollout_is_no_forecast(small_plane, tmp_path):
    api = small_plane.start_controllers().api()
    recording = tmp_path / "rollout.kchurn"
    with Command("record", recording, "--duration", "60s", kubeconfig=small_plane.kubeconfig) as run:
        api.create(objects.service("default", "web", selector={"app": "web"}))
        deployment = api.create(objects.workload("Deployment", "default", "web", 300))
        while run.process.poll() is None:
            waiting = api.items("Pod", "default", fieldSelector="status.phase=Pending")
            for pod in waiting[:20]:
                kubelet.start(api, pod, "node-1")
            if not waiting and api.get(deployment)["status"].get("readyReplicas") == 300:
                restart = {"annotations": {"restartedAt": objects.stamp(time.time())}}
                api.patch(deployment, {"spec": {"template": {"metadata": restart}}}, "kubectl-rollout")
    for quota in ((), ("--etcd-quota", "200MB")):
        report = json.loads(kchurn("snapshot", "--from", recording, *quota).stdout)
        assert report["storage"]["growth_bytes_per_minute"] > 1_000_000
        assert not filling(report)
