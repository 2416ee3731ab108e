"""Raw watch events at any pace, with no server: for rules that take minutes or hours to fire."""

import copy
import json
import random
import uuid

from msgspec import Raw

from kchurn.engine.pipeline import Pipeline
from kchurn.model import events
from kchurn.model.query import Query
from kchurn.model.resources import ROUTING, Resource, plural_of
from kchurn.model.settings import Settings
from kchurn.report.snapshot_builder import build_snapshot
from tests.support import objects

START = 1_767_225_600.0


def _merge(tree, patch):
    if not isinstance(patch, dict):
        return copy.deepcopy(patch)
    merged = dict(tree) if isinstance(tree, dict) else {}
    for name, part in patch.items():
        merged[name] = _merge(merged.get(name), part)
    return {name: part for name, part in merged.items() if part is not None}


def _leaves(tree, path=()):
    """Lists are atomic here, as they are in a CRD with no list type."""
    if not (isinstance(tree, dict) and tree):
        return {path: json.dumps(tree)}
    return {leaf: text for name, part in tree.items() for leaf, text in _leaves(part, (*path, name)).items()}


class Simulation:
    """A cluster and a pipeline. Create the baseline, `begin()`, write and `wait()`, and then ask for a `report()`."""

    def __init__(self, seed=0, *, version="v1.34.3", proxy=None, healthy=True, **settings):
        self.rng, self.now = random.Random(seed), START
        self.pipeline = Pipeline(Settings(**settings))
        self.events, self._stored, self._owners, self._times, self._version = [], {}, {}, {}, 100
        self._counting, self._ticked, self._beats = False, START, []
        self.feed(events.Started(self.now, context="simulated", server_version=version))
        for resource in ROUTING:
            self.feed(events.WatchChanged(self.now, resource, None, "watching", "full"))
        self.feed(events.ProxyFound(self.now, proxy or events.KubeProxy(nodes=40, basis="kube-proxy was not found")))
        self._kinds = set()
        self.appliers = set()  # the managers that use server-side apply
        if healthy:
            self._add_heartbeats()

    def name(self):
        return objects.word(self.rng.randint(5, 9), self.rng)

    def feed(self, event):
        self.events.append(event)
        self.pipeline.feed(event)

    def begin(self):
        """What was created until now is the baseline."""
        self._counting = True
        self.feed(events.Ready(self.now))

    def wait(self, seconds):
        end = self.now + seconds
        while self._ticked + 1 <= end:
            self.now = self._ticked = self._ticked + 1
            for period, phase, beat in self._beats:
                if self._counting and int(self.now) % period == phase:
                    beat()
            self.feed(events.Tick(self.now))
        self.now = max(end, self.now)

    def snapshot(self, **query):
        return build_snapshot(self.pipeline, Query(**{"top": 10_000} | query))

    def report(self, **query):
        self.feed(events.Ended(self.now))
        return self.snapshot(**query)

    def get(self, manifest):
        return copy.deepcopy(self._stored[self._key(manifest)])

    def create(self, manifest, manager="creator"):
        identity = {"uid": str(uuid.UUID(int=self.rng.getrandbits(128))), "creationTimestamp": objects.stamp(self.now)}
        key = self._key(manifest)
        self._stored.pop(key, None)
        self._owners[key], self._times[key] = {}, {}
        return self._write(_merge(manifest, {"metadata": identity}), manager, None, "ADDED")

    def patch(self, manifest, patch, manager, subresource=None):
        old = self.get(manifest)
        new = _merge(old, patch)
        return old if _leaves(new) == _leaves(old) else self._write(new, manager, subresource, "MODIFIED")

    def touch(self, manifest, manager):
        """As the 1.18 endpoints controller did: only the manager's time moves."""
        self._times[self._key(manifest)][manager, None] = objects.stamp(self.now)
        return self._write(self.get(manifest), manager, None, "MODIFIED")

    def delete(self, manifest):
        self._emit("DELETED", self._stored.pop(self._key(manifest)))

    def _key(self, manifest):
        return manifest["kind"], manifest["metadata"].get("namespace"), manifest["metadata"]["name"]

    def _write(self, new, manager, subresource, kind):
        key = self._key(new)
        before, after = _leaves(self._stored.get(key, {})), _leaves(new)
        owners = {path: owner for path, owner in self._owners[key].items() if path in after}
        for path, text in after.items():
            if before.get(path) != text and (
                path[0] != "metadata" or path[1] in ("labels", "annotations", "finalizers")
            ):
                owners[path] = manager, subresource
                self._times[key][manager, subresource] = objects.stamp(self.now)
        self._stored[key], self._owners[key] = new, owners
        self._emit(kind if self._counting else "LISTED", new)
        return self.get(new)

    def _emit(self, kind, stored):
        key, entries = self._key(stored), {}
        for path, owner in self._owners[key].items():
            fields = entries.setdefault(owner, {})
            for name in path:
                fields = fields.setdefault(f"f:{name}", {})
        managed = [
            {
                "manager": name,
                "operation": "Apply" if name in self.appliers else "Update",
                "subresource": part,
                "time": self._times[key][name, part],
                "fieldsV1": fields,
            }
            for (name, part), fields in entries.items()
        ]
        self._version += 1
        self.now += 0.001
        if stored["kind"] not in self._kinds:
            self._kinds.add(stored["kind"])
            group, _, version = stored["apiVersion"].rpartition("/")
            found = Resource(group, version, plural_of(stored["kind"]), stored["kind"], bool(key[1]))
            self.feed(events.Discovered(self.now, (found,)))
        body = stored | {
            "metadata": stored["metadata"] | {"resourceVersion": str(self._version), "managedFields": managed}
        }
        self.feed(
            events.ObjectSeen(
                self.now, kind, objects.resource_of(stored), Raw(json.dumps(body, separators=(",", ":")).encode())
            )
        )

    def _add_heartbeats(self):
        def every(period, manifest, patch, manager, subresource=None):
            stored = self.create(_merge(manifest, patch(self.now - period)), manager)
            self._beats.append(
                (period, self.rng.randrange(period), lambda: self.patch(stored, patch(self.now), manager, subresource))
            )

        def renewal(time):
            return {"spec": {"renewTime": objects.stamp(time, fraction=True)}}

        def node_status(time):
            return {
                "status": {
                    "conditions": [{"type": "Ready", "status": "True", "lastHeartbeatTime": objects.stamp(time)}]
                }
            }

        def utilisation(_):
            return {"status": {"currentMetrics": [{"type": "Resource", "utilisation": self.rng.randint(20, 23)}]}}

        every(2, objects.make("Lease", "kube-system", "scheduler"), renewal, "kube-scheduler")
        every(
            15,
            objects.make("HorizontalPodAutoscaler", "shop", self.name()),
            utilisation,
            "kube-controller-manager",
            "status",
        )
        for name in [self.name() for _ in range(3)]:
            every(10, objects.make("Lease", "kube-node-lease", name), renewal, "kubelet")
            every(300, objects.make("Node", None, name), node_status, "kubelet", "status")
