"""Stands in for the scheduler and the kubelets."""

import itertools

from tests.support import objects
from tests.support.api import path

_ADDRESSES = (f"10.9.{n // 250}.{n % 250 + 1}" for n in itertools.count())


def start(api, pod, node):
    """Binds and starts a pod; a Job's succeeds at once. It may have been deleted meanwhile, so refusals are fine."""
    namespace, name = pod["metadata"]["namespace"], pod["metadata"]["name"]
    api.send("POST", path(pod, "binding"), objects.make("Binding", namespace, name, target={"name": node}))
    done = "job-name" in pod["metadata"].get("labels", {})
    status = {"status": {"phase": "Succeeded"}} if done else objects.ready_status(True, api.now, next(_ADDRESSES))
    api.send("PATCH", path(pod, "status"), status, "kubelet", "application/strategic-merge-patch+json")


def start_pending(api, namespace, node):
    for pod in api.items("Pod", namespace, fieldSelector="status.phase=Pending"):
        start(api, pod, node)
    return True
