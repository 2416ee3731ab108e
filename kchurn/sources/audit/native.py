"""The API server's own audit event, and what makes one unreadable."""

import re
from datetime import datetime
from typing import Annotated, Any, NamedTuple

from msgspec import Meta, Raw, Struct, field, json

from kchurn.kube.documents import NOTHING

FIRST_YEAR = 2014  # there was no Kubernetes before
LAST_YEAR = 2199  # a later time is damage, and would stretch the window over centuries
CREATED = 201
FIRST_FAILURE = 300  # of the HTTP codes
UNAUTHORIZED = 401
TOO_MANY_REQUESTS = 429
QUEUE_WAIT = "apiserver.latency.k8s.io/apf-queue-wait"  # an annotation

FIRST_STAGE = "RequestReceived"
# How many stages may still follow. Any other stage is the last.
STAGES_LEFT: dict[str | None, int] = {FIRST_STAGE: 2, "ResponseStarted": 1}
WRITE_VERBS = frozenset({"create", "update", "patch", "delete", "deletecollection"})

_RESOURCE_PATH = re.compile(r"/(api|apis/[^/?]+)/[^/?]+/[^/?]")

_Time = Annotated[datetime, Meta(tz=True)]


class _Extra(Struct, frozen=True, gc=False):
    pod: tuple[str, ...] | None = field(default=None, name="authentication.kubernetes.io/pod-name")


class User(Struct, frozen=True, gc=False):
    username: str | None = None
    extra: _Extra | None = None


class _Reference(Struct, gc=False, rename="camel"):
    resource: str | None = None
    api_group: str | None = None
    subresource: str | None = None
    namespace: str | None = None
    name: str | None = None
    resource_version: str | None = None


class _Status(Struct, gc=False):
    code: Annotated[int, Meta(ge=0, le=999)] | None = None
    reason: Any = None


class AuditEvent(Struct, gc=False, rename="camel", kw_only=True):
    """One stage of one request, with only the fields that kchurn reads."""

    id: str = field(name="auditID")
    verb: str
    received: _Time = field(name="requestReceivedTimestamp")
    stage_time: _Time | None = field(default=None, name="stageTimestamp")
    stage: str | None = None
    uri: str = field(default="", name="requestURI")
    user: User = User()
    impersonated_user: User | None = None
    addresses: tuple[str, ...] | None = field(default=None, name="sourceIPs")
    user_agent: str | None = None
    object_ref: _Reference | None = None
    response_status: _Status | None = None
    response_object: Raw = NOTHING
    annotations: Raw = NOTHING
    cluster: str | None = field(default=None, name="kchurn.cluster")  # set from what an export wraps it in


class Unreadable(NamedTuple):
    """What should have been an audit event."""

    reason: str  # completes "3 events with ..."
    id: str | None = None


Found = AuditEvent | Unreadable

BROKEN_JSON = Unreadable("broken JSON")
DECODER = json.Decoder(AuditEvent)


def fault_of(event: AuditEvent) -> str | None:
    """Why counting this event would mislead, if it would."""
    code = event.response_status.code if event.response_status else None
    if not event.user.username and code != UNAUTHORIZED:
        return "no user.username"
    if not (event.object_ref and event.object_ref.resource):
        if _RESOURCE_PATH.match(event.uri) or not event.uri:
            return "no objectRef.resource"
    elif not code and event.stage not in STAGES_LEFT and event.verb in WRITE_VERBS:
        return "no responseStatus.code"
    if not FIRST_YEAR <= event.received.year <= LAST_YEAR:
        return "an impossible requestReceivedTimestamp"
    return None


def any_fault(events: list[AuditEvent]) -> bool:
    """Nearly every event plainly has all that `fault_of` asks for, and seeing that takes half the time of a call."""
    doubtful = [
        event
        for event in events
        if not (
            event.user.username
            and event.object_ref
            and event.object_ref.resource
            and (event.response_status.code if event.response_status else event.stage in STAGES_LEFT)
            and FIRST_YEAR <= event.received.year <= LAST_YEAR
        )
    ]
    return any(map(fault_of, doubtful))
