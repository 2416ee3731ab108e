"""Finds audit events wherever a shipper or an export put them, and gives them the API server's own form back.

One log may hold several clusters, as a GKE project's does, and those are kept apart.
"""

import json
import re
from collections import Counter
from collections.abc import Iterator
from decimal import Decimal
from typing import Any
from urllib.parse import unquote

import msgspec

from kchurn.kube import documents
from kchurn.model.bounded import memoize
from kchurn.model.errors import CannotObserve, WrongUsage
from kchurn.model.wording import count, listing
from kchurn.sources.audit import gke
from kchurn.sources.audit.fields import Fields, bare, prefix_before, weigh_names
from kchurn.sources.audit.gke import reference_at
from kchurn.sources.audit.native import BROKEN_JSON, DECODER, QUEUE_WAIT, AuditEvent, Found, Unreadable, fault_of

MAX_WRAPPING = 16  # OpenTelemetry's export, the deepest known, takes eight levels
MAX_TEXT_BYTES = 2 << 20  # decoded whole, such a text can take 25 times its size; a longer one is streamed
MAX_BROKEN_VALUES = 50  # in one text; each may cost a pass over all of it

# Text with none of these, in any case, holds no event. The last is an entry that journalctl left out.
_HINTS = (b"auditid", b"audit_id", b"requesturi", b"request_uri", b"objectref", b"protopayload", b'"message":null')
# The start of an object, or of a string that holds one.
_OPENING = re.compile(r'\{\s*"|"[^"{]*+\{\s*\\+"')
# Broken JSON that was an event, and not a line of the API server's own log that mentions an auditID.
_REMAINS = re.compile(r'(auditID|AuditId|requestReceivedTimestamp|protoPayload)\\*"+\s*:|"kind":"Ev')
# Clients choose what is in these, so an event inside one of them is no event.
_CLIENT_CHOSEN = re.compile("requestobject|responseobject|responsestatus|annotations|useragent|requesturi|objectref")
_FIELD_IN_ERROR = re.compile(r"`(?:\$\.)?([\w.]+)[^`]*`$")

_ANY = msgspec.json.Decoder(float_hook=Decimal)  # so that numbers are encoded again as they came
_ENCODER = msgspec.json.Encoder(decimal_format="number")
_decode_value_at = json.JSONDecoder(strict=False).raw_decode

# Fields that little else has. A record with two of them is meant as an audit event, whatever it lacks.
_MARKS = ("auditid", "requestreceivedtime", "objectref", "requesturi", "stagetimestamp")
_OLD_VERSIONS = ("audit.k8s.io/v1alpha1", "audit.k8s.io/v1beta1")
_POD_NAME = "authentication.kubernetes.io/pod-name"
_REFERENCE = ("resource", "apiGroup", "subresource", "namespace", "name", "resourceVersion")

# Which cluster an event is of.
LISTED_CLUSTERS = 20  # in a message

_KEYS = frozenset({"logGroup", "logGroupName", "@log", "resourceId", "ResourceId", "_ResourceId"})
_EKS = re.compile(r"/aws/eks/([^/]+)/cluster")
_AKS = re.compile(r"/resourcegroups/([^/]+)/providers/microsoft\.containerservice/managedclusters/([^/]+)")


def may_hold_event(text: bytes) -> bool:
    if b"auditID" in text or b"protoPayload" in text:  # the usual cases, and far cheaper
        return True
    lowered = text.lower()
    return any(hint in lowered for hint in _HINTS)


def events_in_line(line: bytes) -> list[Found]:
    """Every event in one line of any log. It keeps no state, so it serves a log that is still growing too."""
    if event := intact_event(line):
        return [event]
    if may_hold_event(line):
        if line.startswith(b"{") and (tree := whole_value(line)):
            return list(events_in_tree(tree))
        return list(_in_text(line.decode(errors="replace"), cluster=None, depth=0))
    if line.startswith(b'{"') and not line.rstrip(b", \r\n").endswith(b"}"):
        return [BROKEN_JSON]  # cut off before anything that would tell what it was
    return []


def intact_event(line: bytes) -> AuditEvent | None:
    """The event, if all that follows the line's prefix is exactly one, as the API server wrote it."""
    try:
        event = DECODER.decode(line[line.index(b"{") :])
    except (ValueError, RecursionError):
        return None
    return None if fault_of(event) else event


def whole_value(text: bytes) -> Any:
    """None unless `text` is one JSON value, and short enough to decode at once."""
    if len(text) > MAX_TEXT_BYTES:
        return None
    try:
        return _ANY.decode(text)
    except (ValueError, ArithmeticError, RecursionError):
        return None


def events_in_tree(tree: Any, cluster: str | None = None, depth: int = 0) -> Iterator[Found]:
    """Exports differ in where they put an event, so every place is tried."""
    if not tree or depth > MAX_WRAPPING:
        return
    if isinstance(tree, str):
        if "{" in tree:
            yield from _in_string(tree, cluster, depth + 1)
    elif isinstance(tree, dict):
        yield from _in_record(tree, cluster, depth + 1)
    elif isinstance(tree, list):
        if _is_insights_row(tree):
            yield from _in_record({cell["field"]: cell.get("value") for cell in tree}, cluster, depth + 1)
            return
        for item in tree:
            yield from events_in_tree(item, cluster, depth + 1)


def is_event(names: tuple[str, ...]) -> bool:
    """Whether a record with these keys is meant as one audit event."""
    return gke.entry_prefix(names) is not None or _event_prefix(names) is not None


def _in_string(text: str, cluster: str | None, depth: int) -> Iterator[Found]:
    encoded = text.encode(errors="replace")
    if event := intact_event(encoded):
        event.cluster = cluster
        yield event
    elif may_hold_event(encoded):
        yield from _in_text(text, cluster, depth)


def _in_text(text: str, cluster: str | None, depth: int) -> Iterator[Found]:
    """Reads each JSON value in a text, whatever stands before, between and after them."""
    if len(text) > MAX_TEXT_BYTES:
        yield Unreadable("too much text to search")
        return
    between_values = []
    read_to = 0
    position = 0
    broken = 0
    while broken < MAX_BROKEN_VALUES and (opening := _OPENING.search(text, position)):
        try:
            value, position = _decode_value_at(text, opening.start())
        except (ValueError, RecursionError):
            position = opening.start() + 1
            broken += 1
            continue
        between_values.append(text[read_to : opening.start()])
        read_to = position
        yield from events_in_tree(value, cluster, depth)
    between_values.append(text[read_to:])
    unread = "\n".join(between_values)
    if _REMAINS.search(unread):
        yield from [BROKEN_JSON] * max(unread.count("auditID"), 1)


def _in_record(record: dict[str, Any], cluster: str | None, depth: int) -> list[Found]:
    cluster = _named_in(record) or cluster
    names = tuple(record)
    if (prefix := gke.entry_prefix(names)) is not None:
        return _in_entry(gke.entry_in(record, prefix))
    if (prefix := _event_prefix(names)) is not None:
        return _in_event(record, prefix, cluster, depth)
    if "__CURSOR" in record and record.get("MESSAGE", "") is None:
        return [Unreadable("no MESSAGE (give journalctl --all)")]
    parts = _table_rows(record) or record.values()
    found = [one for part in parts for one in events_in_tree(part, cluster, depth)]
    if len(found) <= 1:
        return found
    # An export may give some of an event's fields again beside it, as labels or as an index.
    whole = {one.id for one in found if isinstance(one, AuditEvent)}
    return [one for one in found if isinstance(one, AuditEvent) or one.id not in whole]


def _in_entry(entry: gke.Entry) -> list[Found]:
    restored = gke.restore(entry)
    return [_checked(restored, entry.cluster)] if restored else []


def _in_event(record: dict[str, Any], prefix: str, cluster: str | None, depth: int) -> list[Found]:
    """The record itself if it is intact, or else the original beside it, or else what its fields add up to."""
    if "auditID" in record and isinstance(event := _checked(record, cluster), AuditEvent):
        return [event]
    for name, part in record.items():
        if not _CLIENT_CHOSEN.search(bare(name)):
            originals = list(events_in_tree(part, cluster, depth))
            if any(isinstance(one, AuditEvent) for one in originals):
                return originals
    return [_checked(_restore(Fields(record, prefix)), cluster)]


def _is_insights_row(items: list[Any]) -> bool:
    """CloudWatch Logs Insights gives a row as a list of fields and their values."""
    return bool(items) and all(isinstance(item, dict) and isinstance(item.get("field"), str) for item in items)


def _table_rows(record: dict[str, Any]) -> list[dict[str, Any]]:
    """The rows of a table that names its columns once, as Azure's, Splunk's and Elasticsearch's APIs do."""
    columns = record.get("columns") or record.get("fields")
    rows = record.get("rows") or record.get("values")
    if not isinstance(columns, list) or not isinstance(rows, list):
        return []
    names = [str(column.get("name") if isinstance(column, dict) else column) for column in columns]
    return [dict(zip(names, row, strict=False)) for row in rows if isinstance(row, list)]


def _checked(record: dict[str, Any], cluster: str | None) -> Found:
    audit_id = str(record.get("auditID"))
    try:
        event = documents.decode(DECODER, _encoded({name: part for name, part in record.items() if part is not None}))
    except msgspec.ValidationError as error:
        return Unreadable(_reason(str(error)), audit_id)
    except (ValueError, RecursionError):
        return BROKEN_JSON
    if fault := fault_of(event):
        return Unreadable(fault, audit_id)
    event.cluster = cluster
    return event


def _encoded(record: dict[str, Any]) -> bytes:
    try:
        return _ENCODER.encode(record)
    except UnicodeEncodeError:  # a lone surrogate, which stays an escape until jsontext replaces it
        return json.dumps(record, separators=(",", ":"), default=float).encode()


def _reason(error: str) -> str:
    """msgspec ends its message with the field that is missing or wrong."""
    field = _FIELD_IN_ERROR.search(error)
    if not field:
        return "an unreadable field"
    return f"no {field[1]}" if "missing" in error else f"an unreadable {field[1]}"


@memoize(weigh=weigh_names)
def _event_prefix(names: tuple[str, ...]) -> str | None:
    """What comes before each field's name, if a record with these keys is an audit event."""
    prefixes = [prefix_before(mark, names) for mark in _MARKS]
    present = [prefix for prefix in prefixes if prefix is not None]
    if len(present) > 1:
        return min(present, key=len)
    if {"auditid", "verb"} <= set(map(bare, names)):
        return ""
    return None


def _restore(fields: Fields) -> dict[str, Any]:
    """Where a field has several names, the later ones are those of AKS's tables and of Datadog."""
    received = fields.time("requestReceivedTimestamp", "requestReceivedTime")
    if not received and fields.text("apiVersion") in _OLD_VERSIONS:
        received = fields.time("timestamp")  # in any other event this is the shipper's own time
    uri = fields.text("requestURI", "http.url")
    pod = fields.text(f"user.extra.{_POD_NAME}")
    address = fields.text("sourceIPs", "network.client.ip")
    return {
        "auditID": fields.text("auditID"),
        "stage": fields.text("stage"),
        "verb": fields.get("verb") or fields.get("http.method"),
        "requestURI": uri,
        "requestReceivedTimestamp": received,
        "stageTimestamp": fields.time("stageTimestamp", "stageReceivedTime"),
        "user": {
            "username": fields.text("user.username", "usr.name", "usr.id"),
            "extra": {_POD_NAME: [pod] if pod else None},
        },
        "impersonatedUser": {"username": fields.text("impersonatedUser.username")},
        "sourceIPs": [address] if address else None,
        "userAgent": fields.text("userAgent", "http.useragent"),
        "objectRef": _reference(fields, uri or ""),
        "responseStatus": {
            "code": fields.number("responseStatus.code", "http.status_code"),
            "reason": fields.text("responseStatus.reason"),
        },
        "annotations": (fields.tree("annotations") or {}) | {QUEUE_WAIT: fields.text(f"annotations.{QUEUE_WAIT}")},
        "responseObject": fields.tree("responseObject"),
    }


def _reference(fields: Fields, uri: str) -> dict[str, Any]:
    """An export of chosen columns may leave out the namespace, name or group, which the URI holds too."""
    given = {name: text for name in _REFERENCE if (text := fields.text(f"objectRef.{name}"))}
    path = unquote(uri.partition("?")[0])
    in_uri = reference_at(re.sub("^/api/", "core/", path).removeprefix("/apis/"))
    if in_uri.get("resource") != given.get("resource"):
        return given
    return in_uri | given


def _named_in(record: dict[str, Any]) -> str | None:
    """The cluster that an EKS or AKS export names beside its events."""
    for key in _KEYS.intersection(record):
        if not isinstance(place := record[key], str):
            continue
        if eks := _EKS.search(place):
            return eks[1]
        if aks := _AKS.search(place.lower()):
            return f"{aks[1]}/{aks[2]}"
    return None


class ClusterChoice:
    """Lets through the events of the cluster that `--cluster` names, and those that name none."""

    def __init__(self, wanted: str | None) -> None:
        self._wanted = wanted
        self._events: Counter[str] = Counter()

    def keep(self, events: list[AuditEvent]) -> list[AuditEvent]:
        named = [event.cluster for event in events if event.cluster]
        self._events.update(named)
        if not self._wanted or not named:
            return events
        return [event for event in events if not event.cluster or self._matches(event.cluster)]

    def check(self) -> None:
        """Raises unless the events that were kept are of one cluster."""
        chosen = [cluster for cluster in self._events if self._matches(cluster)]
        if len(chosen) > 1:
            raise WrongUsage(
                f"the audit log holds {len(chosen)} clusters: {self._describe(chosen)}. Choose one with --cluster."
            )
        if self._wanted and not self._events:
            raise WrongUsage("--cluster chooses among the clusters in an audit log, and this log names none.")
        if self._wanted and not chosen:
            known = self._describe(list(self._events))
            raise CannotObserve(f'the audit log holds no cluster "{self._wanted}", only {known}.')

    def _matches(self, cluster: str) -> bool:
        """Takes the full name, its last parts, or the name that gcloud or aws gives it in a kubeconfig."""
        if not self._wanted:
            return True
        wanted = self._wanted.lower()
        cluster = cluster.lower()
        return (
            f"/{cluster}".endswith(f"/{wanted}")
            or wanted == "gke_" + cluster.replace("/", "_")
            or wanted.endswith(f":cluster/{cluster}")
        )

    def _describe(self, clusters: list[str]) -> str:
        described = [f"{cluster} ({count(self._events[cluster], 'event')})" for cluster in sorted(clusters)]
        return listing(described, LISTED_CLUSTERS)
