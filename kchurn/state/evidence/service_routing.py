"""Services and EndpointSlices as kube-proxy sees them, and the changes that reach it."""

from collections import deque
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from kchurn.kube.documents import Document, dig, maps
from kchurn.model.bounded import Bounded
from kchurn.model.events import ListEnded, ObjectSeen
from kchurn.model.resources import ENDPOINTS, PODS, SERVICES, SLICES, ObjectKey

_OTHER_PROXY_LABEL = "service.kubernetes.io/service-proxy-name"
_HEADLESS_LABEL = "service.kubernetes.io/headless"


MAX_CHANGING_SERVICES = 5000
CHANGES_A_SERVICE = 120
CHANGES_IN_ALL = 4000  # five minutes at more than ten times the rate at which kube-proxy syncs
BACKENDS_A_CHANGE = 20


class Backend(NamedTuple):
    pod: str | None
    state: int  # a hash of all else in the endpoint


class Route(NamedTuple):
    """A Service or one of its slices."""

    version: str
    seen: float
    service: ObjectKey
    proxied: bool
    udp: bool
    ports: int
    settings: int  # a hash of all that routes, less the backends
    backends: dict[str, Backend]  # by address
    ready: int = 0
    mirrors: ObjectKey | None = None


def _read_route(key: ObjectKey, document: Document, time: float) -> Route:
    if key.resource == SLICES:
        return _read_slice(key, document, time)
    return _read_service(key, document, time)


def _has_udp(ports: list[dict[str, Any]]) -> bool:
    return any(port.get("protocol") == "UDP" for port in ports)


def _read_service(key: ObjectKey, document: Document, time: float) -> Route:
    spec = document.mapping("spec")
    spec.pop("selector", None)
    ports = maps(spec.get("ports"))
    return Route(
        version=document.text("resourceVersion"),
        seen=time,
        service=key,
        proxied=spec.get("clusterIP") not in ("None", None) and _OTHER_PROXY_LABEL not in document.labels,
        udp=_has_udp(ports),
        ports=len(ports),
        settings=hash(repr((spec, document.get("status", "loadBalancer")))),
        backends={},
    )


def _read_slice(key: ObjectKey, document: Document, time: float) -> Route:
    labels = document.labels
    ports = maps(document.get("ports"))
    service = labels.get("kubernetes.io/service-name")
    backends = {}
    ready = 0
    for endpoint in maps(document.get("endpoints")):
        target = endpoint.pop("targetRef", None)
        pod = str(dig(target, "name")) if dig(target, "kind") == "Pod" else None
        backends[str(endpoint.get("addresses"))] = Backend(pod, hash(repr(endpoint)))
        if dig(endpoint, "conditions", "ready") is not False:
            ready += 1
    return Route(
        version=document.text("resourceVersion"),
        seen=time,
        service=ObjectKey(SERVICES, key.namespace, service or key.name),
        proxied=bool(service) and _HEADLESS_LABEL not in labels and _OTHER_PROXY_LABEL not in labels,
        udp=_has_udp(ports),
        ports=len(ports),
        settings=hash(repr(sorted(map(repr, ports)))),
        backends=backends,
        ready=ready,
        mirrors=_mirrored_endpoints(key, document),
    )


def _mirrored_endpoints(key: ObjectKey, document: Document) -> ObjectKey | None:
    for owner in maps(document.get("metadata", "ownerReferences")):
        if owner.get("kind") == "Endpoints":
            return ObjectKey(ENDPOINTS, key.namespace, str(owner.get("name")))
    return None


class RoutingChange(NamedTuple):
    """A change that reaches kube-proxy."""

    time: float
    key: ObjectKey
    service: ObjectKey
    avoidable: bool  # nothing that routes changed
    in_udp_slice: bool  # a change to a Service alone starts no conntrack clean-up
    pods: tuple[ObjectKey, ...]  # that moved, and that the Service selects
    backends: tuple[str, ...]  # each by pod and address
    endpoint_ports: int  # of the Service, afterwards


@dataclass(eq=False)
class ServiceChanges:
    """The latest changes to one Service and its slices."""

    service: ObjectKey
    changes: deque[RoutingChange] = field(default_factory=lambda: deque(maxlen=CHANGES_A_SERVICE))


class ServiceRouting:
    def __init__(self) -> None:
        self.routes: dict[ObjectKey, Route] = {}
        self.service_ports = 0
        self.endpoint_ports: dict[ObjectKey, int] = {}  # by Service
        self.udp_services: dict[ObjectKey, None] = {}
        self.by_service: Bounded[ObjectKey, ServiceChanges] = Bounded(MAX_CHANGING_SERVICES)
        self.changes: deque[RoutingChange] = deque(maxlen=CHANGES_IN_ALL)

    def forget_changes(self) -> None:
        self.by_service.clear()
        self.changes.clear()

    def see(self, event: ObjectSeen, key: ObjectKey, document: Document, *, counting: bool) -> ServiceChanges | None:
        """Returns the Service's changes, if this is one that reaches kube-proxy."""
        old = self.routes.get(key)
        if event.type == "DELETED":
            new = None
        elif old and old.version == document.text("resourceVersion"):
            self.routes[key] = old._replace(seen=event.time)
            return None
        else:
            new = _read_route(key, document, event.time)
        self._put(key, new)
        is_timely = counting and event.is_timely
        is_comparable = old or event.type != "MODIFIED"
        change = self._change(event.time, key, old, new) if is_timely and is_comparable else None
        if not change:
            return None
        service = self.by_service.use(change.service, lambda: ServiceChanges(change.service))
        service.changes.append(change)
        self.changes.append(change)
        return service

    def _change(self, time: float, key: ObjectKey, old: Route | None, new: Route | None) -> RoutingChange | None:
        route = new or old
        if not route or not route.proxied:
            return None
        before = old.backends if old else {}
        after = new.backends if new else {}
        moved = [
            (address, backend.pod)
            for address, backend in (before | after).items()
            if before.get(address) != after.get(address)
        ][:BACKENDS_A_CHANGE]
        avoidable = old is not None and new is not None and old.settings == new.settings and not moved
        if avoidable and key.resource == SERVICES:
            return None  # kube-proxy compares Services itself
        return RoutingChange(
            time=time,
            key=key,
            service=route.service,
            avoidable=avoidable,
            in_udp_slice=route.udp and key.resource == SLICES,
            pods=tuple(ObjectKey(PODS, key.namespace, pod) for _, pod in moved if pod and not route.mirrors),
            backends=tuple(f"{pod} {address}" for address, pod in moved),
            endpoint_ports=self.endpoint_ports.get(route.service, 0),
        )

    def sweep(self, event: ListEnded) -> None:
        """Forgets what a list no longer has."""
        for key, route in list(self.routes.items()):
            was_listed = key.resource == event.resource and event.namespace in (None, key.namespace)
            if was_listed and route.seen < event.began:
                self._put(key, None)

    def mirrored(self, key: ObjectKey) -> ObjectKey | None:
        """The Endpoints that a slice is a copy of."""
        route = self.routes.get(key)
        return route.mirrors if route else None

    def changes_of(self, key: ObjectKey) -> ServiceChanges | None:
        """The changes of the Service that a Service, an Endpoints or a slice belongs to."""
        if key.resource == ENDPOINTS:
            return self.by_service.get(ObjectKey(SERVICES, key.namespace, key.name))
        route = self.routes.get(key)
        return self.by_service.get(route.service) if route else None

    def followed_pods(self, key: ObjectKey) -> list[ObjectKey]:
        """The pods whose changes an Endpoints or a slice has lately reported, newest first."""
        service = self.changes_of(key)
        if not service or key.resource == SERVICES:
            return []
        return list(dict.fromkeys(pod for change in reversed(service.changes) for pod in change.pods))

    def _put(self, key: ObjectKey, new: Route | None) -> None:
        if old := self.routes.pop(key, None):
            self._count_ports(key, old, -1)
            self.udp_services.pop(key, None)
        if new:
            self.routes[key] = new
            self._count_ports(key, new, 1)
            if key.resource == SERVICES and new.proxied and new.udp:
                self.udp_services[key] = None

    def _count_ports(self, key: ObjectKey, route: Route, sign: int) -> None:
        if not route.proxied:
            return
        if key.resource == SERVICES:
            self.service_ports += sign * route.ports
            return
        ports = self.endpoint_ports.pop(route.service, 0) + sign * route.ports * route.ready
        if ports:
            self.endpoint_ports[route.service] = ports
