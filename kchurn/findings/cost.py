"""One measure of cost for every cause.

A score is roughly milliseconds of somebody's CPU a minute. The weights are orders of magnitude, chosen to rank
causes against each other. They predict no cluster's load.
"""

from collections.abc import Callable, Iterable, Sequence

from msgspec import structs

from kchurn.model.findings import FindingCost, Progress

WRITE = 5  # admission, encoding and a round through etcd
REQUEST = 1  # that stores nothing
STORED_BYTE = 1 / 8000
SENT_BYTE = 1 / 50_000
GROWN_BYTE = 1 / 1000  # it is paid again in every list and backup
SERVER_SECOND = 1000
POD_RESTART = 500
SYNC = 20  # of kube-proxy, on one node

# The score of writes and bytes from which churn is a warning though it is not known to be a loop.
# The lowest is two small writes a second, or 5 MB a minute. Known work may cost ten times that.
_DANGER: dict[Progress, float] = {"loop": 0, "unclear": 650, "schedule": 3000, "work": 6000}

_FIGURES = tuple(name for name in FindingCost.__struct_fields__ if name != "score")


def is_dangerous(cost: FindingCost, progress: Progress) -> bool:
    return _storing_score(cost) > _DANGER[progress]


def _storing_score(cost: FindingCost) -> float:
    return (cost.writes_per_minute or 0) * WRITE + (cost.bytes_per_minute or 0) * STORED_BYTE


def scored(cost: FindingCost) -> FindingCost:
    """The same figures, rounded, with their score."""
    score = (
        _storing_score(cost)
        + (cost.watcher_bytes_per_minute or 0) * SENT_BYTE
        + (cost.growth_bytes_per_minute or 0) * GROWN_BYTE
        + (cost.pod_restarts_per_minute or 0) * POD_RESTART
        + (cost.kube_proxy_syncs_per_minute or 0) * SYNC
        + max((cost.requests_per_minute or 0) * REQUEST, (cost.server_seconds_per_minute or 0) * SERVER_SECOND)
    )
    rounded = {name: round(figure, 2) for name in _FIGURES if (figure := getattr(cost, name)) is not None}
    return FindingCost(score=round(score, 1), **rounded)


def of_writes(*, per_minute: float, size_bytes: float, **more: float | None) -> FindingCost:
    """`size_bytes` is that of one write, or 0 if it is unknown. `more` are other figures of FindingCost."""
    cost = FindingCost(writes_per_minute=per_minute, bytes_per_minute=per_minute * size_bytes or None)
    return structs.replace(cost, **more)


def with_watchers(cost: FindingCost, sent_per_byte: float | None) -> FindingCost:
    """Adds what is sent on. That is measured by resource, and often only after a rule has spoken."""
    if sent_per_byte is None or cost.bytes_per_minute is None:
        return cost
    return scored(structs.replace(cost, watcher_bytes_per_minute=cost.bytes_per_minute * sent_per_byte))


def total(costs: Sequence[FindingCost], *, times: float = 1) -> FindingCost:
    """Of separate churn."""
    return _combined(costs, lambda figures: sum(figures) * times)


def overlapping(costs: Sequence[FindingCost]) -> FindingCost:
    """Of several accounts of the same churn."""
    return _combined(costs, max)


def _combined(costs: Sequence[FindingCost], combine: Callable[[Iterable[float]], float]) -> FindingCost:
    combined = {}
    for name in _FIGURES:
        figures = [figure for cost in costs if (figure := getattr(cost, name)) is not None]
        if figures:
            combined[name] = combine(figures)
    return scored(FindingCost(**combined))
