"""Reads the API server's table of the requests that it has in flight."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field

from kchurn.model.resources import resource_name, unaliased

PATH = "/debug/api_priority_and_fairness/dump_requests"

_SEPARATOR = re.compile(", +")
_COLUMNS = ("ArriveTime", "UserName", "Verb", "APIPath", "Namespace", "Name", "Resource", "SubResource")
_GROUP = re.compile("/apis/([^/]+)/")
_METRICS = "/metrics"
_NOT_STARTED = "0001-01-01T00:00:00Z"


@dataclass(frozen=True)
class InFlight:
    """One request. It is equal to itself in a later sample."""

    arrived: str  # to the nanosecond
    user: str
    verb: str
    resource: str
    subresource: str | None
    namespace: str | None
    name: str | None
    level: str | None = None  # its priority level
    schema: str | None = None  # its flow schema
    seats: int = 1
    is_queued: bool = field(default=False, compare=False)


def parse(table: str, own_paths: Collection[str] = ()) -> list[InFlight]:
    """Raises ValueError for anything but that table. Its columns differ between versions, so they go by name.

    The samples themselves are left out, and so are their user's scrapes and its requests for `own_paths`.
    """
    head, *lines = table.split("\n")
    columns = _SEPARATOR.split(head.rstrip(", "))
    if not set(_COLUMNS) <= set(columns):
        raise ValueError("its answer is not a table of requests")
    rows = []
    for line in lines:
        cells = _SEPARATOR.split(line)
        # The server quotes nothing, so a comma or a line break in a name makes a row that cannot be trusted.
        if len(cells) != len(columns):
            continue
        rows.append(dict(zip(columns, cells, strict=True)))
    samplers = {row["UserName"] for row in rows if row["APIPath"] == PATH}
    own = {(user, path) for user in samplers for path in (PATH, _METRICS, *own_paths)}
    others = (row for row in rows if (row["UserName"], row["APIPath"]) not in own)
    return [_request(row) for row in others if row["APIPath"].startswith("/")]


def _request(row: dict[str, str]) -> InFlight:
    resource = row["APIPath"]
    if row["Resource"]:
        group = _GROUP.match(row["APIPath"])
        resource = resource_name(row["Resource"], group[1] if group else None)
    seats = row.get("InitialSeats", "")
    return InFlight(
        arrived=row["ArriveTime"],
        user=row["UserName"],
        verb=row["Verb"],
        resource=unaliased(resource),
        subresource=row["SubResource"].strip() or None,
        namespace=None if resource == "namespaces" else row["Namespace"] or None,
        name=row["Name"] or None,
        level=row.get("PriorityLevelName"),
        schema=row.get("FlowSchemaName"),
        seats=max(int(seats), 1) if seats.isdecimal() else 1,
        is_queued=row.get("StartTime") == _NOT_STARTED,
    )
