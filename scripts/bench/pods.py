"""Realistic, varied pods of about 7.7 KB with managedFields, made fast enough not to slow their readers."""

import json
import random
import uuid

from tests.support.objects import stamp, word

WORKLOADS = 150
START = 1_767_225_600


def _fields(tree):
    if isinstance(tree, dict):
        return {f"f:{name}": _fields(part) for name, part in tree.items()}
    key = next(
        (
            name
            for name in ("mountPath", "name", "type", "ip")
            if isinstance(tree, list) and tree and isinstance(tree[0], dict) and name in tree[0]
        ),
        None,
    )
    if not key:
        return {}
    return {".": {}} | {
        "k:" + json.dumps({key: item[key]}, separators=(",", ":")): {".": {}} | _fields(item) for item in tree
    }


def _container(rng, name):
    probe = {
        "httpGet": {"path": f"/{word(6, rng)}", "port": rng.choice([80, 8080, 9090]), "scheme": "HTTP"},
        "periodSeconds": 10,
    }
    return {
        "name": name,
        "image": f"registry.example/{word(7, rng)}/{name}:{rng.getrandbits(28):x}",
        "env": [
            {"name": word(12, rng).upper(), "value": word(rng.randint(6, 40), rng)} for _ in range(rng.randint(8, 19))
        ],
        "resources": {
            "limits": {"memory": f"{rng.randint(1, 40) * 64}Mi"},
            "requests": {"cpu": f"{rng.randint(1, 20) * 50}m"},
        },
        "volumeMounts": [{"name": word(8, rng), "mountPath": f"/etc/{word(8, rng)}"} for _ in range(rng.randint(1, 3))],
        "readinessProbe": probe,
        "imagePullPolicy": "IfNotPresent",
        "terminationMessagePath": "/dev/termination-log",
    }


def _template(number):
    """A workload's pod, as JSON with a `%(name)s` for whatever differs between pods and between versions."""
    rng = random.Random(number)
    app, revision = word(9, rng), f"{rng.getrandbits(36):09x}"
    containers = [_container(rng, name) for name in [app, "proxy"][: rng.choice([1, 2, 2])]]
    spec = {"containers": containers, "restartPolicy": "Always", "dnsPolicy": "ClusterFirst", "serviceAccountName": app}
    labels = {"app": app, "pod-template-hash": revision, "team": word(5, rng)}
    flipping = {"status": "%(Ready)s", "lastProbeTime": None, "lastTransitionTime": "%(flipped)s"}
    steady = flipping | {"status": "True", "lastTransitionTime": stamp(START)}
    conditions = [{"type": kind, **flipping} for kind in ("Ready", "ContainersReady")]
    conditions += [{"type": kind, **steady} for kind in ("Initialized", "PodScheduled", "PodReadyToStartContainers")]
    states = [
        {
            "name": one["name"],
            "state": {"running": {"startedAt": stamp(START)}},
            "ready": "%(ready)s",
            "restartCount": 0,
            "image": one["image"],
            "imageID": f"{one['image']}@sha256:{rng.getrandbits(256):064x}",
            "containerID": f"containerd://%(container)s{index}",
        }
        for index, one in enumerate(containers)
    ]
    status = {
        "phase": "Running",
        "conditions": conditions,
        "hostIP": "%(host)s",
        "podIP": "%(ip)s",
        "podIPs": [{"ip": "%(ip)s"}],
    }
    annotations = {"example.io/checked": "%(checked)s"}
    owned = [
        ("kube-controller-manager", {}, stamp(START), _fields({"metadata": {"labels": labels}, "spec": spec})),
        ("checker", {}, "%(checked)s", _fields({"metadata": {"annotations": annotations}})),
        (
            "kubelet",
            {"subresource": "status"},
            "%(flipped)s",
            _fields({"status": status | {"containerStatuses": None}}),
        ),
    ]
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": f"{app}-{revision}", "controller": True}
    metadata = {
        "name": f"{app}-{revision}-%(suffix)s",
        "namespace": f"team-{number % 20}",
        "uid": "%(uid)s",
        "resourceVersion": "%(version)s",
        "creationTimestamp": stamp(START),
        "labels": labels,
        "annotations": annotations,
        "ownerReferences": [owner | {"uid": str(uuid.UUID(int=rng.getrandbits(128)))}],
        "managedFields": [
            {
                "manager": name,
                "operation": "Update",
                "apiVersion": "v1",
                "time": time,
                "fieldsType": "FieldsV1",
                "fieldsV1": fields,
                **more,
            }
            for name, more, time, fields in owned
        ],
    }
    pod = {
        "kind": "Pod",
        "apiVersion": "v1",
        "metadata": metadata,
        "spec": spec | {"nodeName": "%(node)s"},
        "status": status | {"containerStatuses": states},
    }
    return json.dumps(pod, separators=(",", ":")).replace('"%(ready)s"', "%(ready)s")


class Pods:
    def __init__(self, count):
        self.templates = [_template(number) for number in range(WORKLOADS)]
        self.rng, self.version = random.Random(0), 1000
        self.states = [self.new(number) for number in range(count)]

    def new(self, number):
        rng = self.rng
        return {
            "suffix": f"{number:05x}",
            "uid": str(uuid.UUID(int=rng.getrandbits(128))),
            "version": 1,
            "node": f"node-{rng.randrange(800)}",
            "host": f"10.0.{rng.randrange(4)}.{rng.randrange(250)}",
            "ip": f"10.{64 + (number >> 16) % 128}.{number >> 8 & 255}.{number & 255}",
            "container": f"{rng.getrandbits(252):063x}",
            "template": number % WORKLOADS,
            "Ready": "True",
            "ready": "true",
            "checked": stamp(START),
            "flipped": stamp(START),
        }

    def body(self, state):
        return (self.templates[state["template"]] % state).encode()

    def write(self, state=None):
        """The next version of a pod: an annotation's write or a flip of readiness, at even odds."""
        state = state or self.rng.choice(self.states)
        self.version += 1
        state["version"], now = self.version, stamp(START + self.version)
        if self.rng.random() < 0.5:
            state["checked"] = now
        else:
            ready = state["ready"] == "false"
            state |= {"Ready": str(ready), "ready": str(ready).lower(), "flipped": now}
        return self.body(state)
