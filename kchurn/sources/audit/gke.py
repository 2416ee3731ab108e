"""Gives the API server's own form to an entry of Google's Cloud Audit Logs."""

from contextlib import suppress
from typing import Annotated, Any

from msgspec import Meta, Struct, convert

from kchurn.model.bounded import memoize
from kchurn.model.resources import STREAMING_SUBRESOURCES
from kchurn.sources.audit.fields import Fields, prefix_before, weigh_names
from kchurn.sources.audit.native import CREATED

OK = 200
SERVER_ERROR = 500

_IN_BIGQUERY = "protopayload_auditlog"  # the name of protoPayload there
_CLUSTER_LABELS = ("project_id", "location", "cluster_name")
_DRY_RUN_LABEL = "command.gke.io/dryRun"
_GRPC_TO_HTTP = {0: OK, 1: 499, 3: 400, 4: 504, 5: 404, 6: 409, 7: 403, 8: 429, 9: 422, 10: 409, 14: 503, 16: 401}


class _Part(Struct, frozen=True, rename="camel"):
    """Part of an entry, under Google's names."""


class _Caller(_Part, frozen=True):
    principal_email: str | None


class _Origin(_Part, frozen=True):
    caller_ip: str | None = None
    caller_supplied_user_agent: str | None = None


class _SentMetadata(_Part, frozen=True):
    resource_version: str | None = None


class _Sent(_Part, frozen=True):
    metadata: _SentMetadata = _SentMetadata()
    dry_run: Any = None


class _Status(_Part, frozen=True):
    code: int = 0


class _Payload(_Part, frozen=True):
    method_name: str
    resource_name: str | None
    authentication_info: _Caller
    service_name: str | None = None
    request_metadata: _Origin = _Origin()
    request: _Sent | None = None
    status: _Status = _Status()
    response: dict[str, Any] | None = None


class _Operation(_Part, frozen=True):
    id: str | None = None
    first: bool = False
    last: bool = False


class _Monitored(_Part, frozen=True):
    labels: dict[str, str | None] = {}


class Entry(_Part, frozen=True):
    """An entry of the log, with only the fields that kchurn reads."""

    proto_payload: _Payload
    timestamp: Annotated[str, Meta(pattern=r"T.*Z$")] | None
    resource: _Monitored
    insert_id: str | None = None
    operation: _Operation = _Operation()
    labels: dict[str, Any] = {}

    @property
    def cluster(self) -> str | None:
        """`PROJECT/LOCATION/NAME`, since a name alone is unique only in its location."""
        labels = self.resource.labels
        if not labels.get("cluster_name"):
            return None
        return "/".join(filter(None, map(labels.get, _CLUSTER_LABELS)))


_NOTHING_SENT = _Sent()


@memoize(weigh=weigh_names)
def entry_prefix(names: tuple[str, ...]) -> str | None:
    """What comes before each field's name, if a record with these keys is a log entry."""
    return prefix_before("protopayload", names)


def entry_in(record: dict[str, Any], prefix: str) -> Entry:
    """Google's own form is read in one call. What a shipper has reshaped is looked up field by field."""
    if _has_googles_names(tuple(record)):
        with suppress(ValueError):
            return convert(record, Entry)
    fields = Fields(record, prefix)
    payload = _IN_BIGQUERY if fields.text(f"{_IN_BIGQUERY}.methodName") else "protoPayload"
    labels = {label: fields.text(f"resource.labels.{label}") for label in _CLUSTER_LABELS}
    return Entry(
        proto_payload=_Payload(
            service_name=fields.text(f"{payload}.serviceName"),
            method_name=fields.text(f"{payload}.methodName") or "",
            resource_name=fields.text(f"{payload}.resourceName"),
            authentication_info=_Caller(fields.text(f"{payload}.authenticationInfo.principalEmail")),
            request_metadata=_Origin(
                caller_ip=fields.text(f"{payload}.requestMetadata.callerIp"),
                caller_supplied_user_agent=fields.text(f"{payload}.requestMetadata.callerSuppliedUserAgent"),
            ),
            request=_Sent(
                metadata=_SentMetadata(fields.text(f"{payload}.request.metadata.resourceVersion")),
                dry_run=fields.get(f"{payload}.request.dryRun"),
            ),
            status=_Status(fields.number(f"{payload}.status.code") or 0),
            response=fields.tree(f"{payload}.response"),
        ),
        timestamp=fields.time("timestamp"),
        insert_id=fields.text("insertId"),
        operation=_Operation(
            id=fields.text("operation.id"),
            first=fields.get("operation.first") in (True, "true"),
            last=fields.get("operation.last") in (True, "true"),
        ),
        resource=_Monitored(labels),
        labels={_DRY_RUN_LABEL: fields.get(f"labels.{_DRY_RUN_LABEL}")},
    )


@memoize(weigh=weigh_names)
def _has_googles_names(names: tuple[str, ...]) -> bool:
    return all(name.isalpha() for name in names)


def restore(entry: Entry) -> dict[str, Any] | None:
    """None for an entry that is no request to Kubernetes."""
    payload = entry.proto_payload
    method = payload.method_name
    if payload.service_name != "k8s.io" and (payload.service_name or not method):
        return None
    verb = method.rpartition(".")[2]
    path = payload.resource_name
    sent = payload.request or _NOTHING_SENT
    reference = reference_at(path or "")
    if reference:
        reference["resourceVersion"] = sent.metadata.resource_version or None
    is_long_running = verb == "watch" or reference.get("subresource") in STREAMING_SUBRESOURCES
    if is_long_running and entry.operation.last and not entry.operation.first:
        return None  # its start is an entry of its own, with another time

    uri = f"/{path}" if path else None
    if uri and (entry.labels.get(_DRY_RUN_LABEL) or sent.dry_run):
        uri += "?dryRun=All"
    origin = payload.request_metadata
    return {
        "auditID": entry.operation.id or entry.insert_id or f"{entry.timestamp} {method} {path}",
        "verb": verb or None,
        "requestURI": uri,
        "requestReceivedTimestamp": entry.timestamp,
        "user": {"username": payload.authentication_info.principal_email or "unknown"},
        "userAgent": origin.caller_supplied_user_agent,
        "sourceIPs": [origin.caller_ip] if origin.caller_ip else None,
        "objectRef": reference,
        "responseStatus": {"code": _http_code(payload.status.code, verb)},
        "annotations": entry.labels,
        "responseObject": {name: part for name, part in (payload.response or {}).items() if name != "@type"},
    }


def _http_code(status: Any, verb: str) -> int | None:
    if not isinstance(status, int):
        return None
    code = _GRPC_TO_HTTP.get(status, SERVER_ERROR)
    return CREATED if code == OK and verb == "create" else code


def reference_at(path: str) -> dict[str, Any]:
    """From `core/v1/namespaces/NS/pods/NAME/status`. Empty for a path that names no resource."""
    group, _, rest = path.partition("/")
    version, _, rest = rest.partition("/")
    if not rest or not version.startswith("v") or group in ("api", "apis", "openapi"):
        return {}
    reference = {"apiGroup": "" if group == "core" else group}
    parts = rest.split("/")
    if parts[0] == "namespaces" and len(parts) > 2 and parts[2] not in ("status", "finalize"):
        reference["namespace"] = parts[1]
        parts = parts[2:]
    return reference | dict(zip(("resource", "name", "subresource"), parts, strict=False))
