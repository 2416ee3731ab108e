"""A client that writes to a real API server under any manager's name."""

import json
import threading
import time

import requests

from kchurn.model.resources import plural_of
from tests.support import objects
from tests.support.waiting import until


def collection(manifest):
    version, namespace = manifest["apiVersion"], manifest["metadata"].get("namespace")
    root = f"/apis/{version}" if "/" in version else f"/api/{version}"
    return f"{root}{f'/namespaces/{namespace}' if namespace else ''}/{plural_of(manifest['kind'])}"


def path(manifest, subresource=None):
    return "/".join(filter(None, [collection(manifest), manifest["metadata"]["name"], subresource]))


class Api:
    """Has the same writing methods as Simulation, so that one script can drive either."""

    def __init__(self, server, authority, token, agent):
        self.server, self._authority = server, str(authority)
        self._headers = {"Authorization": f"Bearer {token}", "User-Agent": agent}
        self._local = threading.local()

    @property
    def now(self):
        return time.time()

    def wait(self, seconds):
        time.sleep(seconds)

    def send(self, method, where, body=None, manager=None, kind="application/json", headers=None, **params):
        if not hasattr(self._local, "session"):
            self._local.session = requests.Session()
            self._local.session.trust_env = False
        return self._local.session.request(
            method,
            self.server + where,
            params=params | {"fieldManager": manager},
            data=body if isinstance(body, bytes | None) else json.dumps(body),
            headers=self._headers | {"Content-Type": kind} | (headers or {}),
            verify=self._authority,
            timeout=(60, 600),
            stream="watch" in params,
        )

    def call(self, *arguments, **options):
        response = self.send(*arguments, **options)
        assert response.ok, response.text
        return response.json()

    def get(self, manifest):
        return self.call("GET", path(manifest))

    def items(self, kind, namespace, **params):
        found = self.call("GET", collection(objects.make(kind, namespace, "any")), **params)["items"]
        return [item | {"kind": kind, "apiVersion": objects.make(kind, None, "any")["apiVersion"]} for item in found]

    def create(self, manifest, manager="creator"):
        return self.call("POST", collection(manifest), manifest, manager)

    def put(self, manifest, manager):
        return self.call("PUT", path(manifest), manifest, manager)

    def patch(self, manifest, patch, manager, subresource=None):
        kind = "application/json-patch+json" if isinstance(patch, list) else "application/merge-patch+json"
        return self.call("PATCH", path(manifest, subresource), patch, manager, kind)

    def apply(self, manifest, manager):
        return self.call("PATCH", path(manifest), manifest, manager, "application/apply-patch+yaml", force="true")

    def delete(self, manifest):
        return self.call("DELETE", path(manifest))

    def namespace(self, name=None):
        """A new one, once its controllers have finished furnishing it."""
        name = name or f"test-{objects.word()}"
        self.create(objects.make("Namespace", None, name))
        for kind, furnishing in (("ServiceAccount", "default"), ("ConfigMap", "kube-root-ca.crt")):
            until(lambda: self.send("GET", path(objects.make(kind, name, furnishing))).ok)  # noqa: B023
        return name

    def define(self, kind="Widget", group=None, **more):
        """Installs a CRD, by default in a new group, and returns its apiVersion once it is served."""
        group = group or f"{objects.word()}.example.io"
        self.apply(objects.crd(kind, group, **more), "tests")
        until(
            lambda: (
                self.send("GET", f"/apis/{group}/v1/{plural_of(kind)}").ok and self.send("GET", f"/apis/{group}/v1").ok
            )
        )
        return f"{group}/v1"

    def account(self, namespace, name, rules=None, *, within=None, pod=None):
        """A token for a new service account: a cluster admin, or with only `rules`, cluster-wide or `within`."""
        account = self.create(objects.make("ServiceAccount", namespace, name))
        kind, role = "Role" if within else "ClusterRole", f"{namespace}-{name}"
        if rules is not None:
            self.create(objects.make(kind, within, role, rules=rules))
        self.bind(namespace, name, kind, "cluster-admin" if rules is None else role, within)
        bound = (
            {"boundObjectRef": {"kind": "Pod", "name": self.create(_run_as(namespace, pod, name))["metadata"]["name"]}}
            if pod
            else {}
        )
        return self.call("POST", path(account, "token"), {"spec": bound})["status"]["token"]

    def bind(self, namespace, account, kind, role, within=None, name=None):
        reference = {"apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": role}
        subjects = [{"kind": "ServiceAccount", "namespace": namespace, "name": account}]
        self.create(
            objects.make(
                f"{kind}Binding", within, name or f"{namespace}-{account}", roleRef=reference, subjects=subjects
            )
        )


def _run_as(namespace, name, account):
    return objects.make("Pod", namespace, name, spec=objects.pod_spec() | {"serviceAccountName": account})
