"""Gives a watched write the authenticated user whose request, in an audit log, made it."""

from collections import deque
from collections.abc import Iterator

from msgspec import Struct, structs

from kchurn.changes.shapes import shape
from kchurn.model.changes import Change
from kchurn.model.requests import MATCH_SECONDS, Request
from kchurn.model.resources import ObjectKey


class _Held(Struct, eq=False):
    """A request that may yet be matched."""

    request: Request
    used: bool = False  # it alone explained a write, so it explains no other
    stored: bool = False  # something was stored near it


class AuditMatcher:
    """Needs each request MATCH_SECONDS before its time, and holds it until as long after."""

    def __init__(self) -> None:
        self._by_key: dict[ObjectKey, list[_Held]] = {}
        self._in_order: deque[_Held] = deque()

    def __bool__(self) -> bool:
        return bool(self._in_order)

    def add(self, request: Request) -> None:
        held = _Held(request)
        self._by_key.setdefault(request.key, []).append(held)
        self._in_order.append(held)

    def signed(self, change: Change) -> Change:
        """The change with its user and pod, if all the requests that could have made it agree on them."""
        near = self._near(change)
        for held in near:
            held.stored = True
        fitting = [held for held in near if not held.used and _fits(held.request, change)]
        clients = {(held.request.client.user, held.request.client.pod) for held in fitting}
        if len(clients) != 1 or change.late:
            return change
        if fitting[0].request.name:
            fitting[0].used = True
        user, pod = clients.pop()
        writer = structs.replace(change.shape.writer, user=user, pod=pod)
        if not writer.manager:
            writer = structs.replace(writer, manager=_only_manager(fitting), certainty="likely", reason=None)
        was = change.shape
        return structs.replace(change, shape=shape(was.action, writer, was.scope, was.paths))

    def _near(self, change: Change) -> list[_Held]:
        key = change.key
        requests = self._by_key.get(key, [])
        # A name that the server generated is not in the create's request.
        if change.shape.action == "create" and not any(held.request.action == "create" for held in requests):
            requests = requests + self._by_key.get(Request.unnamed(key.resource, key.namespace), [])
        return [held for held in requests if abs(held.request.time - change.time) <= MATCH_SECONDS]

    def expire(self, now: float) -> Iterator[Request]:
        """Forgets what can no longer match, and yields the updates near which nothing was stored."""
        while self._in_order and self._in_order[0].request.time < now - MATCH_SECONDS:
            held = self._in_order.popleft()
            requests = self._by_key[held.request.key]
            requests.remove(held)
            if not requests:
                del self._by_key[held.request.key]
            if not held.stored and held.request.action == "update":
                yield held.request


def _only_manager(requests: list[_Held]) -> str | None:
    managers = {held.request.manager for held in requests}
    return managers.pop() if len(managers) == 1 else None


def _fits(request: Request, change: Change) -> bool:
    manager = change.shape.writer.manager
    if manager:
        return request.manager == manager and request.action == change.shape.action
    if ("metadata", "deletionTimestamp") in change.shape.paths:  # a delete that waits for finalizers
        return request.action == "delete"
    return request.action == change.shape.action
