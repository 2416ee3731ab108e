"""The pipeline's one ordered input.

A recording is these values as JSON lines, so their tags and field names are a stored format: add, never rename.
"""

from collections.abc import Callable
from typing import Literal

from msgspec import Raw, Struct, structs

from kchurn.model.changes import Action
from kchurn.model.resources import ObjectKey, Resource

WatchState = Literal["listing", "watching", "forbidden", "failing", "gone"]
WatchDetail = Literal["full", "metadata", "sampled", "unlisted"]
SecretsMode = Literal["none", "metadata", "digest"]
Sighting = Literal["LISTED", "RELISTED", "ADDED", "MODIFIED", "DELETED"]

MATCH_SECONDS = 2.0  # how far apart a request and the watch event that it caused may be


class Event(Struct, frozen=True, tag_field="event", omit_defaults=True):
    time: float  # seconds since the epoch


class Started(Event, frozen=True, tag="started"):
    origin: Literal["cluster", "audit-log"] = "cluster"
    context: str = ""
    server_version: str | None = None
    platform: str | None = None
    namespaces: tuple[str, ...] = ()
    selector: str | None = None
    named: tuple[str, ...] = ()  # the resources asked for by name
    excluded: tuple[str, ...] = ()
    target: ObjectKey | None = None
    redacted: bool = False


class Discovered(Event, frozen=True, tag="discovered"):
    resources: tuple[Resource, ...]


class WatchChanged(Event, frozen=True, tag="watch"):
    resource: str
    namespace: str | None
    state: WatchState | Literal["replaced"]  # replaced: by a watch of one namespace
    detail: WatchDetail | None = None
    reason: str | None = None
    objects: int | None = None  # as many as the server said there were
    gap: bool = False  # events were missed just before this
    context: bool = False  # read only to explain other resources, and never counted


class ObjectSeen(Event, frozen=True, tag="object"):
    type: Sighting
    resource: str
    body: Raw
    context: bool = False
    partial: bool = False  # metadata only
    late: bool = False  # part of a backlog, so its time says little
    skim: bool = False  # to be counted but not diffed


class ListEnded(Event, frozen=True, tag="listed"):
    """Whatever was not seen since `began` no longer exists."""

    resource: str
    namespace: str | None
    began: float
    relist: bool = False
    context: bool = False


class Ready(Event, frozen=True, tag="ready"):
    """Counting starts, or starts again, here."""


class Tick(Event, frozen=True, tag="tick"):
    pass


class Ended(Event, frozen=True, tag="ended"):
    cut_short: bool = False


class Notice(Event, frozen=True, tag="notice"):
    topic: str  # a later notice on the same topic replaces this one
    text: str | None


class KubeProxy(Struct, frozen=True):
    runs: bool | None = None  # None: not found, or not readable
    version: str | None = None
    mode: str | None = None
    min_sync_seconds: float | None = None
    nodes: int | None = None
    basis: str = "kube-proxy was not looked for"

    def with_nodes(self, nodes: int | None) -> "KubeProxy":
        return structs.replace(self, nodes=nodes)


class ProxyFound(Event, frozen=True, tag="kube-proxy"):
    proxy: KubeProxy


class Load(Event, frozen=True, tag="load"):
    """What kchurn has asked of the API server so far."""

    requests: int
    connections: int
    received_bytes: int


class MetricsSample(Event, frozen=True, tag="metrics"):
    """One API server process's counters and gauges, by resource."""

    process: float  # its start time
    requests: tuple[tuple[str, str, int, int], ...]  # resource, verb, code, count
    own_requests: tuple[tuple[str, str, int, int], ...]
    etcd_updates: dict[str, int]
    stored_writes: dict[str, int]
    watch_events: dict[str, int]
    watchers: dict[str, int]
    objects: dict[str, int]


class Client(Struct, frozen=True, array_like=True, gc=False, cache_hash=True):
    user: str
    impersonated_user: str | None
    user_agent: str
    pod: str | None
    address: str | None


class Request(Event, frozen=True, tag="request", gc=False):
    """One request from an audit log."""

    client: Client
    verb: str
    resource: str  # or the path of a non-resource URL, which starts with a slash
    subresource: str | None = None
    namespace: str | None = None
    name: str | None = None
    code: int | None = None
    selector: str | None = None
    manager: str | None = None  # set on writes: the name that managedFields would give
    action: Action | None = None  # set if it succeeded in writing one object
    sent_version: str | None = None
    stored_version: str | None = None
    body: bytes | None = None  # the object as stored, where the log has it
    continued: bool = False  # a later page of a list

    @property
    def key(self) -> ObjectKey:
        if not self.name:
            return self.unnamed(self.resource, self.namespace)
        return ObjectKey(self.resource, self.namespace, self.name)

    @staticmethod
    def unnamed(resource: str, namespace: str | None) -> ObjectKey:
        return ObjectKey(resource, namespace, "(name not logged)")


class LoggedWrite(Event, frozen=True, tag="logged-write"):
    """A request that stands in for the watch event which nobody saw."""

    request: Request


Recorded = (
    Started
    | Discovered
    | WatchChanged
    | ObjectSeen
    | ListEnded
    | Ready
    | Tick
    | Ended
    | Notice
    | ProxyFound
    | Load
    | MetricsSample
)
Sink = Callable[[Event], None]
