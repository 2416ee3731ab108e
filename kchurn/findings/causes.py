"""Links the findings that are facets of one cause, and puts the dearest first."""

from collections import defaultdict
from collections.abc import Sequence

from msgspec import structs

from kchurn.findings import cost
from kchurn.findings.merge import MergedFinding
from kchurn.findings.registry import PATTERNS
from kchurn.model.findings import MAX_LISTED_OBJECTS, RANK, Finding
from kchurn.model.resources import ObjectKey

_Kind = tuple[str | None, str]  # of finding: a resource and a pattern


def linked_and_ordered(merged: Sequence[MergedFinding]) -> list[MergedFinding]:
    """The most severe first, and among those by what their whole cause costs. Accepted ones come last."""
    causes: list[list[MergedFinding]] = []
    summed_up = {kind for one in merged for kind in _kinds_it_sums_up(one)}
    by_mover: defaultdict[ObjectKey | _Kind, list[list[MergedFinding]]] = defaultdict(list)
    for one in sorted(merged, key=_claim_to_lead):
        kinds = summed_up & {(one.finding.resource, one.finding.pattern)}
        movers: list[ObjectKey | _Kind] = [*_movers(one), *kinds, *_kinds_it_sums_up(one)]
        nearby = (cause for key in movers for cause in by_mover[key])
        cause = next((cause for cause in nearby if _is_facet(one.finding, cause)), None)
        if cause is None:
            cause = []
            causes.append(cause)
        cause.append(one)
        for key in movers:
            by_mover[key].append(cause)
    ordered = []
    for cause in causes:
        score = cost.overlapping([one.finding.cost for one in cause]).score
        for place, one in enumerate(cause):
            finding = structs.replace(one.finding, cause=cause[0].finding.id)
            order = (finding.allowed, -RANK[finding.severity], -score, cause[0].finding.first_seen, place)
            ordered.append((order, one._replace(finding=finding)))
    return [one for _, one in sorted(ordered, key=lambda pair: pair[0])]


def _claim_to_lead(one: MergedFinding) -> tuple[bool, int, int]:
    finding = one.finding
    return finding.allowed, -RANK[finding.severity], PATTERNS.index(finding.pattern)


def _movers(one: MergedFinding) -> list[ObjectKey]:
    results = one.results[:MAX_LISTED_OBJECTS]
    return list(dict.fromkeys(key for _, result in results for key in result.moved[:MAX_LISTED_OBJECTS]))


def _kinds_it_sums_up(one: MergedFinding) -> list[_Kind]:
    """It is about a whole resource, so it needs no object in common with these."""
    return [(one.finding.resource, pattern) for pattern in one.results[0].result.facet_of]


def _is_facet(finding: Finding, cause: Sequence[MergedFinding]) -> bool:
    """Given an object in common: whether it tells of the same writer and fields, under another pattern."""
    if any(one.finding.pattern == finding.pattern for one in cause):
        return False
    return any(_tell_of_the_same_writes(finding, one.finding) for one in cause)


def _tell_of_the_same_writes(one: Finding, other: Finding) -> bool:
    same_writer = set(one.writers) & set(other.writers) or not (one.writers or other.writers)
    same_field = set(one.fields) & set(other.fields) or not (one.fields and other.fields)
    return bool(same_writer and same_field)
