"""What kchurn concludes."""

from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

from kchurn.model.resources import ObjectKey

Severity = Literal["info", "warning", "critical"]
RANK: dict[Severity, int] = {"info": 0, "warning": 1, "critical": 2}

PATTERNS = (
    "heartbeat",
    "self-trigger",
    "volatile-text",
    "reorder",
    "fight",
    "flap",
    "no-change",
    "regenerated",
    "recreate-loop",
    "runaway",
    "event-flood",
    "growth",
    "wave",
    "kube-proxy-sync",
    "conntrack-scan",
    "noop-writes",
    "read-loop",
    "rejected-writes",
    "unwatched-writes",
)
COSTS = ("kube-proxy-sync", "conntrack-scan")  # these come in addition to a cause's own pattern
MAX_LISTED_OBJECTS = 50


class Finding(Struct, frozen=True):
    id: str
    pattern: str
    severity: Severity
    summary: str
    advice: str  # prose, then any text to paste, after a blank line
    snippet: str | None  # that text alone
    first_seen: datetime
    last_seen: datetime
    resource: str | None
    object_count: int
    objects: list[ObjectKey]  # first movers first
    writers: list[str]
    fields: list[str]
    evidence: dict[str, Any]

    @property
    def prose(self) -> str:
        return self.advice.removesuffix(self.snippet or "").rstrip()
