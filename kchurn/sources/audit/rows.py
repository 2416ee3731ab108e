"""A request as a flat row, which is cheap to sort and to spool. What repeats in a log is worked out once."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from typing import Any, Final, Generic, TypeVar
from urllib.parse import parse_qs

import durationpy
from msgspec import DecodeError, Raw, Struct, json, msgpack, structs

from kchurn.kube.documents import Document
from kchurn.model.bounded import Bounded, Memo, memoize
from kchurn.model.changes import Action
from kchurn.model.requests import READ_VERBS, Client, Request, WebhookName
from kchurn.model.resources import SECRETS, STREAMING_SUBRESOURCES, is_review, resource_name, unaliased
from kchurn.sources.audit.native import (
    CREATED,
    FIRST_FAILURE,
    FIRST_STAGE,
    QUEUE_WAIT,
    STAGES_LEFT,
    TOO_MANY_REQUESTS,
    AuditEvent,
    User,
)
from kchurn.sources.redact import Digester, conceal

_LATER_PAGE = "continue=1"
_STREAMED_LIST = "sendInitialEvents=true"
_NARROWING = ("labelSelector=", "fieldSelector=", "continue=")


TABLE_BYTES = 6 << 20  # about 10,000 clients, or as many operations
QUERIES_BYTES = 5 << 20  # about 5,000, since each kubelet selects its own pods
ENTRY_BYTES = 500  # what Python spends on an entry of a table, beside its text
SLOW_SECONDS = 0.5  # the API server notes where the time went only for a request that took longer
NULL_BYTES = len(b"null")
_MUTATION = b"mutation.webhook.admission.k8s.io/"  # begins an annotation for each webhook that was called

_ACTIONS: dict[tuple[str, str | None], Action] = {
    ("create", None): "create",
    ("create", "binding"): "update",
    ("create", "eviction"): "delete",
    ("delete", None): "delete",
}

# The verb, plural, group and subresource; whether it lacks a namespace; the code, query and user agent.
Asked = tuple[str, str, str | None, str | None, bool, int | None, str, str | None]


class Operation(Struct, frozen=True, array_like=True, gc=False, cache_hash=True):
    """The fields of a Request that a log has few combinations of."""

    verb: str
    resource: str
    subresource: str | None = None
    code: int | None = None
    manager: str | None = None
    action: Action | None = None
    namespaced: bool = False
    continued: bool = False
    long_running: bool = False
    streams_list: bool = False


def _operation_of(asked: Asked) -> Operation:
    verb, plural, group, subresource, lacks_namespace, code, query, user_agent = asked
    resource = unaliased(resource_name(plural, group))
    subresource = subresource or None
    parameters = _parameters(query)
    return Operation(
        verb=verb,
        resource=resource,
        subresource=subresource,
        code=code,
        manager=parameters.get("fieldManager") or (user_agent or "").partition("/")[0] or None,
        action=None if "dryRun" in parameters else _action(verb, resource, subresource, code),
        namespaced=not lacks_namespace and resource != "namespaces",
        continued=verb in READ_VERBS and "continue" in parameters,
        long_running=verb == "watch" or subresource in STREAMING_SUBRESOURCES,
        streams_list=verb == "watch" and query == _STREAMED_LIST,
    )


def _selector_in(uri: str) -> tuple[str | None, str]:
    """A list's or a watch's selector, and its query without the parts that differ each time."""
    query = uri.partition("?")[2]
    streamed = _STREAMED_LIST if _STREAMED_LIST in query else ""
    if "Selector=" not in query and "continue=" not in query:
        return None, streamed
    # Every watch has its own version and timeout, so with those in it no query would be found in the cache.
    parameters = _parameters("&".join([part for part in query.split("&") if part.startswith(_NARROWING)]))
    selectors = [parameters[name] for name in ("labelSelector", "fieldSelector") if name in parameters]
    return ",".join(selectors) or None, _LATER_PAGE if "continue" in parameters else streamed


@memoize(weigh=lambda query, _: ENTRY_BYTES + 2 * len(query), budget_bytes=QUERIES_BYTES)
def _parameters(query: str) -> dict[str, str]:
    return {name: values[0] for name, values in parse_qs(query).items()}


def _action(verb: str, resource: str, subresource: str | None, code: int | None) -> Action | None:
    """What the request did to one stored object, if anything."""
    if not code or code >= FIRST_FAILURE or subresource in STREAMING_SUBRESOURCES or is_review(resource):
        return None
    if verb in ("update", "patch"):
        return "create" if code == CREATED else "update"
    return _ACTIONS.get((verb, subresource))


class Extras(Struct, frozen=True, array_like=True, gc=False):
    """The fields of a Request that few rows of a Metadata-level log have."""

    selector: str | None = None
    stored_version: str | None = None
    body: bytes | None = None
    shed: bool = False
    queued_seconds: float = 0
    webhooks: tuple[WebhookName, ...] = ()


NO_EXTRAS = Extras()

# A request's stages share the first four, so sorting puts them side by side, the last first.
# It is a plain tuple because those are made, sorted and decoded fastest.
Row = tuple[
    float,  # when it was received
    str,  # auditID
    str,  # verb
    str,  # URI
    int,  # how many stages may follow
    int,  # the run's number, which keeps what follows from being compared
    int | Client,
    int | Operation,
    str | None,  # namespace
    str | None,  # name
    str | None,  # the resourceVersion that was sent
    float | None,  # the server's seconds, or a watch's
    Extras | None,
]
TIME: Final = 0
AUDIT_ID: Final = 1
VERB: Final = 2
URI: Final = 3
STAGES_TO_COME: Final = 4
OPERATION: Final = 7
IDENTITY_FIELDS: Final = 4

T = TypeVar("T", Client, Operation)

# A user, whom it impersonates, its user agent and its addresses.
_Sender = tuple[User, User | None, str | None, tuple[str, ...] | None]


class Table(Generic[T]):
    """Numbers values, so that rows share them. Once it is full, a new value stands for itself."""

    def __init__(self) -> None:
        self.values: list[T] = []
        self._numbers: Bounded[T, int] = Bounded(TABLE_BYTES, _weigh)

    def entry_for(self, value: T) -> int | T:
        if value not in self._numbers and not self._numbers.is_over:
            self._numbers.add(value, len(self.values))
            self.values.append(value)
        return self._numbers.get(value, value)

    def value_of(self, entry: int | T) -> T:
        return self.values[entry] if isinstance(entry, int) else entry


class Rows:
    """Makes the rows of one log, and the requests that they stand for."""

    def __init__(self, digest: Digester | None) -> None:
        """A Secret's body is dropped, unless there is a `digest` for its values."""
        self.operations: Table[Operation] = Table()
        self._clients: Table[Client] = Table()
        self._digest = digest
        self._client_entries = Memo(self._client_entry, weigh=_weigh, budget_bytes=TABLE_BYTES)
        self._operation_entries = Memo(self._operation_entry, weigh=_weigh, budget_bytes=TABLE_BYTES)
        self._path_entries = Memo(self._path_entry, weigh=_weigh, budget_bytes=TABLE_BYTES)

    def request_of(self, event: AuditEvent) -> Request:
        [request] = self.unpack(self.pack([event], run=0))
        return request

    def pack(self, events: Iterable[AuditEvent], run: int) -> list[Row]:
        """This and `unpack` take many at once, because a call for each would cost as much as its work."""
        client_entries = self._client_entries
        operation_entries = self._operation_entries
        rows: list[Row] = []
        for event in events:
            verb = event.verb
            uri = event.uri
            target = event.object_ref
            code = event.response_status.code if event.response_status else None
            namespace = name = selector = sent_version = server_seconds = extras = None
            if target and target.resource:
                query = ""
                user_agent = None
                name = target.name
                if verb not in READ_VERBS:
                    query = uri.partition("?")[2]
                    user_agent = event.user_agent
                    name = name or None
                    if verb == "update":
                        sent_version = target.resource_version
                elif verb != "get":
                    selector, query = _selector_in(uri)
                operation, entry = operation_entries[
                    verb,
                    target.resource,
                    target.api_group,
                    target.subresource,
                    not target.namespace,
                    code,
                    query,
                    user_agent,
                ]
                if operation.namespaced:
                    namespace = target.namespace
            else:
                operation, entry = self._path_entries[verb, uri.partition("?")[0], code]
            stages_left = STAGES_LEFT.get(event.stage, 0)
            if event.stage_time and not stages_left and not operation.long_running:
                server_seconds = (event.stage_time - event.received).total_seconds()
                if server_seconds < 0.0:  # the server's clock was set back
                    server_seconds = None
            if selector or event.response_object or code == TOO_MANY_REQUESTS:
                stored = self._stored(event.response_object, operation)
                if stored and not name:
                    name = stored.text("name")
                extras = self._extras(event, operation, selector, stored)
            if server_seconds and server_seconds >= SLOW_SECONDS:
                extras = structs.replace(extras or NO_EXTRAS, queued_seconds=_queued_seconds(event))
            if verb == "watch":
                server_seconds = _watched_seconds(event)
            if operation.action and _MUTATION in (annotations := bytes(event.annotations)):
                extras = structs.replace(extras or NO_EXTRAS, webhooks=_mutating_webhooks(annotations))
            client = client_entries[event.user, event.impersonated_user, event.user_agent, event.addresses]
            time = event.received.timestamp()
            rows.append(
                (
                    time,
                    event.id,
                    verb,
                    uri,
                    stages_left,
                    run,
                    client,
                    entry,
                    namespace,
                    name,
                    sent_version,
                    server_seconds,
                    extras,
                )
            )
        return rows

    def unpack(self, rows: Iterable[Row]) -> list[Request]:
        clients = self._clients.values
        operations = self.operations.values
        requests = []
        for time, _, _, _, _, _, client, operation, namespace, name, sent_version, seconds, extras in rows:
            if isinstance(operation, int):
                operation = operations[operation]
            extras = extras or NO_EXTRAS
            is_watch = operation.long_running
            request = Request(
                time,
                clients[client] if isinstance(client, int) else client,
                operation.verb,
                operation.resource,
                operation.subresource,
                namespace,
                name,
                operation.code,
                extras.selector,
                operation.manager,
                operation.action,
                sent_version,
                extras.stored_version,
                extras.body,
                operation.continued,
                None if is_watch else seconds,
                extras.shed,
                extras.queued_seconds,
                extras.webhooks,
                seconds if is_watch else None,
                operation.streams_list,
            )
            requests.append(request)
        return requests

    def _client_entry(self, sender: _Sender) -> int | Client:
        user, impersonated, user_agent, addresses = sender
        client = Client(
            user=user.username or "unknown",
            impersonated_user=impersonated.username if impersonated else None,
            user_agent=user_agent or "",
            pod=user.extra.pod[0] if user.extra and user.extra.pod else None,
            address=addresses[0] if addresses else None,
        )
        return self._clients.entry_for(client)

    def _operation_entry(self, asked: Asked) -> tuple[Operation, int | Operation]:
        operation = _operation_of(asked)
        return operation, self.operations.entry_for(operation)

    def _path_entry(self, asked: tuple[str, str, int | None]) -> tuple[Operation, int | Operation]:
        """For a URL that names no resource."""
        verb, path, code = asked
        operation = Operation(verb, "/" + path.lstrip("/"), code=code, long_running=verb == "watch")
        return operation, self.operations.entry_for(operation)

    def _extras(self, event: AuditEvent, operation: Operation, selector: str | None, stored: Document | None) -> Extras:
        if not stored:
            return Extras(selector, shed=operation.code == TOO_MANY_REQUESTS and _was_shed(event))
        keeps_body = self._digest or operation.resource != SECRETS
        return Extras(selector, stored.text("resourceVersion"), stored.body if keeps_body else None)

    def _stored(self, response: Raw, operation: Operation) -> Document | None:
        """The object as the server stored it, if that is what the response holds."""
        if len(response) <= NULL_BYTES or not operation.action or operation.subresource not in (None, "status"):
            return None
        body = bytes(response)
        try:
            document = Document(conceal(body, self._digest) if operation.resource == SECRETS else body)
        except DecodeError:
            return None
        if not document.text("name") or document.get("kind") == "Status":
            return None
        return document


def by_seconds(sorted_rows: list[Row], *, least: int) -> Iterator[list[Row]]:
    """That many rows at a time, or all that are left, with the rest of the last one's second."""
    start = 0
    while start < len(sorted_rows):
        last = sorted_rows[min(start + least, len(sorted_rows)) - 1]
        end = bisect_left(sorted_rows, (int(last[TIME]) + 1,), lo=start)
        yield sorted_rows[start:end]
        start = end


def _watched_seconds(event: AuditEvent) -> float | None:
    if event.stage == FIRST_STAGE or not event.stage_time:
        return None
    return math.inf if event.stage in STAGES_LEFT else max((event.stage_time - event.received).total_seconds(), 0.0)


def _was_shed(event: AuditEvent) -> bool:
    """Priority and fairness answers 429 with no reason. A refused eviction and a cache that is filling give one."""
    return not (event.response_status and event.response_status.reason)


class _Mutation(Struct):
    configuration: str
    webhook: str
    mutated: bool


@memoize(weigh=lambda annotations, _: 2 * len(annotations))
def _mutating_webhooks(annotations: bytes) -> tuple[WebhookName, ...]:
    """Those that changed the object."""
    try:
        texts = json.decode(annotations, type=dict[str, Any])
        calls = [json.decode(text, type=_Mutation) for key, text in texts.items() if key.startswith(_MUTATION.decode())]
    except (ValueError, TypeError, RecursionError):
        return ()
    return tuple(dict.fromkeys(WebhookName(call.configuration, call.webhook) for call in calls if call.mutated))


def _queued_seconds(event: AuditEvent) -> float:
    try:
        wait = json.decode(event.annotations)[QUEUE_WAIT]
        return max(float(durationpy.from_str(wait).total_seconds()), 0.0)
    except (ValueError, LookupError, TypeError, ArithmeticError, RecursionError):
        return 0.0


def _weigh(*values: object) -> int:
    return ENTRY_BYTES + len(msgpack.encode(values))
