"""What kchurn concludes."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

from kchurn.model.identities import Identity
from kchurn.model.resources import ObjectKey

Severity = Literal["info", "warning", "critical"]
# Whether churn is getting anywhere: a loop is not, work is, a schedule is not meant to, or it cannot be told.
Progress = Literal["loop", "work", "schedule", "unclear"]
Activity = Literal["rollout", "scaling", "progress", "pass", "batch"]  # the kinds of work
RANK: dict[Severity, int] = {"info": 0, "warning": 1, "critical": 2}

COSTS = ("kube-proxy-sync", "conntrack-scan")  # these come in addition to a cause's own pattern
OF_THE_SERVER = ("throttled", "etcd-filling")  # no selection narrows these
MAX_LISTED_OBJECTS = 50


class FindingCost(Struct, frozen=True):
    """What a finding's churn costs while it lasts. What was not measured is None."""

    score: float = 0  # all the figures below in one measure, which orders findings
    writes_per_minute: float | None = None
    bytes_per_minute: float | None = None  # stored
    watcher_bytes_per_minute: float | None = None  # sent on to watchers
    growth_bytes_per_minute: float | None = None
    requests_per_minute: float | None = None  # that store nothing
    server_seconds_per_minute: float | None = None
    pod_restarts_per_minute: float | None = None
    kube_proxy_syncs_per_minute: float | None = None  # on all nodes together


class Finding(Struct, frozen=True):
    """One pattern of churn. The first release's JSON lacks the fields that have defaults."""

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
    objects: Sequence[ObjectKey]  # first movers first
    writers: Sequence[str]
    fields: Sequence[str]
    evidence: Mapping[str, Any]
    cause: str = ""  # the id of the finding that leads those with the same cause, which may be this one
    progress: Progress = "unclear"
    cost: FindingCost = FindingCost()
    allowed: bool = False  # accepted with --allow
    identities: Sequence[Identity] = []  # the best first
    to_prove: str | None = None  # how to get a proved client, where it has none

    @property
    def prose(self) -> str:
        return self.advice.removesuffix(self.snippet or "").rstrip()

    @property
    def request_source(self) -> str | None:
        """Where it came from, if no watch gave it: `metrics`, `audit log`, `samples` or `samples and metrics`."""
        source = self.evidence.get("source")
        is_a_component = self.pattern == "event-flood"  # the one that emits the Events
        return source if isinstance(source, str) and not is_a_component else None

    @property
    def needs_metrics(self) -> bool:
        return self.request_source in ("metrics", "samples and metrics")

    @property
    def needs_samples(self) -> bool:
        return self.request_source in ("samples", "samples and metrics")
