"""Stands in for the scheduler and a kubelet."""

import itertools

from tests.support import objects
from tests.support.api import path

_ADDRESSES = (f"10.9.{n // 250}.{n % 250 + 1}" for n in itertools.count())


class Kubelet:
    def __init__(self, api, namespace, node):
        self.api, self.namespace, self.node = api, namespace, node

    def __call__(self):
        """Starts each pending pod; a Job's succeed at once. A pod may be deleted meanwhile, so refusals are fine."""
        for pod in self.api.items("Pod", self.namespace, fieldSelector="status.phase=Pending"):
            binding = objects.make("Binding", self.namespace, pod["metadata"]["name"], target={"name": self.node})
            self.api.send("POST", path(pod, "binding"), binding)
            done = "job-name" in pod["metadata"].get("labels", {})
            status = (
                {"status": {"phase": "Succeeded"}}
                if done
                else objects.ready_status(True, self.api.now, next(_ADDRESSES))
            )
            self.api.send("PATCH", path(pod, "status"), status, "kubelet", "application/strategic-merge-patch+json")
        return True
