"""Small manifests."""

import random
import string
from datetime import UTC, datetime

from kchurn.model.events import KubeProxy
from kchurn.model.resources import plural_of, resource_name

_GROUPS = {
    "apps/v1": ("Deployment", "ReplicaSet", "DaemonSet", "StatefulSet"),
    "batch/v1": ("Job", "CronJob"),
    "autoscaling/v2": ("HorizontalPodAutoscaler",),
    "coordination.k8s.io/v1": ("Lease",),
    "discovery.k8s.io/v1": ("EndpointSlice",),
    "rbac.authorization.k8s.io/v1": ("Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding"),
    "apiextensions.k8s.io/v1": ("CustomResourceDefinition",),
    "apiregistration.k8s.io/v1": ("APIService",),
    "admissionregistration.k8s.io/v1": ("MutatingWebhookConfiguration",),
    "example.io/v1": ("Widget",),
}


def word(length=8, rng=random):
    return "".join(rng.choices(string.ascii_lowercase, k=length))


def stamp(seconds, fraction=False):
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%S{'.%f' * fraction}Z}"


def make(kind, namespace, name, *, api=None, labels=None, annotations=None, owner=None, meta=None, **sections):
    metadata = {"name": name, "namespace": namespace, "labels": labels, "annotations": annotations, **(meta or {})}
    if owner:
        reference = {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "controller": True}
        metadata["ownerReferences"] = [reference | {part: owner["metadata"][part] for part in ("name", "uid")}]
    api = api or next((group for group, kinds in _GROUPS.items() if kind in kinds), "v1")
    return {"apiVersion": api, "kind": kind, "metadata": {k: v for k, v in metadata.items() if v}, **sections}


def resource_of(manifest):
    return resource_name(plural_of(manifest["kind"]), manifest["apiVersion"].rpartition("/")[0])


def pod_spec(**container):
    return {"containers": [{"name": "app", "image": "example/app:1", **container}], "terminationGracePeriodSeconds": 0}


def pod(namespace, name, **more):
    return make("Pod", namespace, name, spec=pod_spec(), **more)


def workload(kind, namespace, name, replicas=0, *, owner=None, **container):
    template = {"metadata": {"labels": {"app": name}}, "spec": pod_spec(**container)}
    spec = {"selector": {"matchLabels": {"app": name}}, "template": template}
    return make(kind, namespace, name, owner=owner, spec=spec | ({} if kind == "DaemonSet" else {"replicas": replicas}))


def kube_proxy(version):
    daemon_set = workload("DaemonSet", "kube-system", "kube-proxy", image=f"example/kube-proxy:v{version}")
    daemon_set["spec"]["template"]["spec"]["tolerations"] = [{"operator": "Exists"}]
    return daemon_set


def _ports(protocol, count):
    return [{"name": f"p{n}", "port": 5000 + n, "protocol": protocol} for n in range(count)]


def service(namespace, name, *, protocol="TCP", ports=1, **spec):
    return make("Service", namespace, name, spec={"ports": _ports(protocol, ports), **spec})


def endpoints(namespace, name, addresses=("10.1.0.1",), **more):
    subsets = [{"addresses": [{"ip": address} for address in addresses], "ports": _ports("TCP", 1)}]
    return make("Endpoints", namespace, name, subsets=subsets, **more)


def endpoint(address, pod_name=None, ready=True):
    target = {"targetRef": {"kind": "Pod", "name": pod_name}} if pod_name else {}
    return {"addresses": [address], "conditions": {"ready": ready}, **target}


def endpoint_slice(namespace, service_name, members, *, protocol="TCP", ports=1, headless=False, **more):
    labels = {"kubernetes.io/service-name": service_name} | ({"service.kubernetes.io/headless": ""} if headless else {})
    sections = {"addressType": "IPv4", "ports": _ports(protocol, ports), "endpoints": members}
    return make("EndpointSlice", namespace, f"{service_name}-x7k2p", labels=labels, **sections, **more)


def crd(kind, group, versions=("v1",), schema=None):
    schema = schema or {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    served = [
        {
            "name": name,
            "served": True,
            "storage": not n,
            "schema": {"openAPIV3Schema": schema},
            "subresources": {"status": {}},
        }
        for n, name in enumerate(versions)
    ]
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": kind, "plural": plural_of(kind)},
        "versions": served,
    }
    return make("CustomResourceDefinition", None, f"{plural_of(kind)}.{group}", spec=spec)


def ready_status(ready, time, address="10.1.0.1"):
    condition = {"type": "Ready", "status": str(ready), "lastTransitionTime": stamp(time)}
    return {"status": {"phase": "Running", "podIP": address, "podIPs": [{"ip": address}], "conditions": [condition]}}


NO_KUBE_PROXY = KubeProxy(runs=False)
