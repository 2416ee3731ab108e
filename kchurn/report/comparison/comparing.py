"""Puts two runs side by side: matches their findings, gives each a verdict, and applies `--fail-on` and `--allow`.

Findings match by their cause, though pods, users and names differ between the runs.
"""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import NamedTuple, get_args

from msgspec import structs

from kchurn.findings.judgement import Allowances
from kchurn.kube.catalogue import Catalogue
from kchurn.model.findings import RANK, Finding, Severity
from kchurn.model.outputs import SCHEMA_VERSION, ComparedFinding, Comparison, RunInfo, Standing, Verdict
from kchurn.model.resources import ObjectKey, stem
from kchurn.model.settings import Allowance
from kchurn.model.wording import duration, listing
from kchurn.report.comparison import visibility
from kchurn.report.comparison.rates import Rates
from kchurn.report.comparison.run import Run, figure, own_objects, paces, trend_of_findings
from kchurn.report.gate import Blindness, blindness
from kchurn.sources.source import shown_name

STEP_TOLERANCE = 0.1  # between two measurements of one timer

_LIST_ITEM = re.compile(r"\[[^\"\]]*\]")
_SHORT_NUMBERS = re.compile(r"([-.]v?\d{1,3}(?=[-.]|$))*")

ANY_NAME = "*"  # only a glob that takes every name matches this one


def compare(before: Run, after: Run, allowed: Sequence[Allowance] = ()) -> Comparison:
    rates = Rates(before, after)
    return Comparison(
        schema_version=SCHEMA_VERSION,
        before=_info(before),
        after=_info(after),
        findings=[accepted(one, allowed) for one in _compared_findings(before, after)],
        total=rates.total(),
        resources=rates.by_resource(),
        writers=rates.by_writer(),
        notes=[*_of_both(before, after, rates), *_of_one(before), *_of_one(after)],
    )


def _info(run: Run) -> RunInfo:
    return RunInfo(shown_name(run.file), run.source, run.snapshot.window)


def _of_both(before: Run, after: Run, rates: Rates) -> Iterator[str]:
    if after.snapshot.window.start.timestamp() < before.snapshot.window.start.timestamp():
        yield "AFTER began earlier than BEFORE: are they the right way round?"
    if before.source.context != after.source.context:
        yield f"The runs are of different contexts: {before.source.context} and {after.source.context}."
    if not rates.are_of_the_same_objects:
        yield "The runs differ in their source, namespaces, labels, target or ignored fields, so no rate is judged."
    elif rates.unshared:
        yield f"The runs did not watch these alike: {listing(rates.unshared)}."
    if before.has_log != after.has_log:
        yield "Only one run has an audit log, which names more writers, so no writer's rate is judged."
    if before.has_metrics != after.has_metrics:
        yield "Only one run has the API server's metrics, which show churn that stores nothing."
    if not before.has_same_rules(after):
        yield "The runs were judged by different releases' rules. Recordings would be judged alike."


def _of_one(run: Run) -> Iterator[str]:
    if run.unplaced_writes and not run.has_every_row:
        rows = f"{len(run.snapshot.objects):,} of {run.snapshot.totals.objects:,} rows"
        yield f"--top left {run.label} {rows}, so its rates are ranges. A larger --top would narrow them."
    if run.snapshot.window.cut_short:
        yield f"{run.label} was cut short."
    if run.loss:
        yield f"{run.loss}."
    if troubled := [name for name, lines in run.watches.items() if not all(line.is_whole for line in lines)]:
        yield f"{run.label} could not watch these throughout: {listing(troubled)}."


def _compared_findings(before: Run, after: Run) -> list[ComparedFinding]:
    """The bad news first, and within that the most severe."""
    compared = [one for match in _matches(before, after) for one in _compared(match, before, after)]
    return sorted(compared, key=lambda one: (get_args(Verdict).index(one.change), -RANK[one.finding.severity]))


class Match(NamedTuple):
    """One cause. It may be several findings in one run, and a single one in the other."""

    before: list[Finding]
    after: list[Finding]


def _compared(match: Match, before: Run, after: Run) -> Iterator[ComparedFinding]:
    change, why = _verdict(match, before, after)
    measured = paces(match.before, match.after)
    for finding in match.after or match.before:
        yield ComparedFinding(
            finding=finding,
            change=change,
            why=why,
            before=_standing(match.before, measured.before),
            after=_standing(match.after, measured.after),
            unit=measured.unit,
        )


def _standing(findings: Sequence[Finding], per_minute: float | None) -> Standing | None:
    if not findings:
        return None
    worst = _worst(findings)
    return Standing(worst.id, worst.severity, per_minute)


def _worst(findings: Sequence[Finding]) -> Finding:
    return max(findings, key=lambda finding: RANK[finding.severity])


def _verdict(match: Match, before: Run, after: Run) -> tuple[Verdict, str | None]:
    if not match.before:
        reason = visibility.why_unseen(match.after[0], after, before)
        return ("unknown", f"it may be new: {reason}") if reason else ("new", None)
    if not match.after:
        finding = match.before[0]
        reason = visibility.why_unseen(finding, before, after) or visibility.why_not_over(finding, before, after)
        return ("unknown", f"it may still be there: {reason}") if reason else ("gone", None)
    if _refuses_writes(match.after) and not _refuses_writes(match.before):
        return "worse", "the database has begun to refuse writes"
    if _worst(match.before).severity != _worst(match.after).severity:
        return _by_severity(match, before, after)
    return _by_pace(match, before, after)


def _refuses_writes(findings: Sequence[Finding]) -> bool:
    return any(finding.evidence.get("refuses_writes") for finding in findings)


def _by_severity(match: Match, before: Run, after: Run) -> tuple[Verdict, str | None]:
    old = _worst(match.before)
    new = _worst(match.after)
    was = f"it was {old.severity}" if old.pattern == new.pattern else f"it was {old.severity} {old.pattern}"
    change: Verdict = "worse" if RANK[new.severity] > RANK[old.severity] else "better"
    has_pace_moved = trend_of_findings(match.before, match.after, (before, after)) == change
    if not before.has_same_rules(after) and not has_pace_moved:
        is_alike = _has_one_explanation(match) and paces(match.before, match.after).before
        return "same" if is_alike else "unknown", f"{was}, by another release's rules"
    severe, own, other = (new, after, before) if change == "worse" else (old, before, after)
    # A run that is too short for the rule may give a milder finding, but it still measures a pace.
    check = visibility.too_narrow if has_pace_moved else visibility.why_unseen
    if reason := check(severe, own, other):
        return "unknown", f"{was}, but {reason}"
    return change, was


def _has_one_explanation(match: Match) -> bool:
    return not {one.pattern for one in match.before}.isdisjoint(one.pattern for one in match.after)


def _by_pace(match: Match, before: Run, after: Run) -> tuple[Verdict, str | None]:
    old = _worst(match.before)
    new = _worst(match.after)
    change = trend_of_findings(match.before, match.after, (before, after))
    if change == "same":
        return change, _stopped(match.after, after)
    if old.needs.source != new.needs.source:
        return "same", "metrics count all clients and an audit log counts one, so the rates are unlike"
    faster, own, other = (new, after, before) if change == "worse" else (old, before, after)
    if reason := visibility.too_narrow(faster, own, other):
        return "unknown", f"it looks {change}, but {reason}"
    return change, _stopped(match.after, after)


def _stopped(findings: Sequence[Finding], run: Run) -> str | None:
    """A report keeps a finding whose cause was mended during the run."""
    if run.log_trouble and any(one.needs.source == "audit log" for one in findings):
        return None
    quiet_seconds = min(finding.stopped_seconds or 0 for finding in findings)
    if not quiet_seconds or quiet_seconds < run.seconds / 2:
        return None
    return f"it was last seen {duration(quiet_seconds)} before the end of {run.label}"


class _Traits:
    """What stays of a finding from run to run."""

    def __init__(self, finding: Finding, run: Run) -> None:
        self.finding = finding
        self.places = {(key.resource, key.namespace, lasting_name(key.name)) for key in finding.objects}
        self.fields = {_LIST_ITEM.sub("", field) for field in finding.fields}
        self.writers = set(map(stem, finding.writers))
        self.names_users = run.snapshot.clients is not None  # with an audit log, writers go by their users
        self.is_from_metrics = finding.needs.source == "metrics"


def lasting_name(name: str) -> str:
    """Less its random suffixes. `shard-1` keeps its number, since `shard-2` is something else."""
    start = stem(name)
    numbers = _SHORT_NUMBERS.match(name, len(start))
    return start + (numbers[0] if numbers else "")


def _matches(before: Run, after: Run) -> list[Match]:
    """Each finding of either run is in exactly one."""
    earlier = [_Traits(finding, before) for finding in before.snapshot.findings]
    later = [_Traits(finding, after) for finding in after.snapshot.findings]
    linked: dict[_Traits, set[_Traits]] = {one: {one} for one in (*later, *earlier)}

    def link(olds: Sequence[_Traits], news: Sequence[_Traits], are_alike: Callable[[_Traits, _Traits], bool]) -> None:
        for old, new in product(olds, news):
            if _may_be_one_resource(old.finding, new.finding) and are_alike(old, new):
                _join(linked, old, new)

    def alone(side: Sequence[_Traits]) -> list[_Traits]:
        return [one for one in side if len(linked[one]) == 1]

    for old, new in product(earlier, later):
        is_one_cause = old.finding.id == new.finding.id  # it is a digest of the pattern and the cause
        is_another_verb = old.finding.about == "reads" and not _may_be_one_variant(old.finding, new.finding)
        if is_one_cause and not is_another_verb:
            _join(linked, old, new)
    link(alone(earlier), alone(later), _have_one_cause)
    link(alone(earlier), later, _were_merged)
    link(earlier, alone(later), _were_merged)
    link(alone(earlier), alone(later), _explain_the_same_writes)
    if not before.has_same_rules(after):  # a later one gives one cause more findings
        link(alone(earlier), later, _explain_the_same_writes)
        link(earlier, alone(later), _explain_the_same_writes)

    groups = {id(group): group for group in linked.values()}.values()
    return [
        Match([one.finding for one in earlier if one in group], [one.finding for one in later if one in group])
        for group in groups
    ]


def _join(linked: dict[_Traits, set[_Traits]], one: _Traits, other: _Traits) -> None:
    group = linked[one] | linked[other]
    linked.update(dict.fromkeys(group, group))


def _have_one_cause(old: _Traits, new: _Traits) -> bool:
    if old.finding.pattern != new.finding.pattern or not _may_be_one_variant(old.finding, new.finding):
        return False
    if _is_the_whole_server(old.finding, new.finding):
        return True
    if old.is_from_metrics or new.is_from_metrics:  # they know the resource, and no more
        return True
    return _share_a_place_and_a_writer(old, new) and (old.fields == new.fields or bool(old.fields & new.fields))


def _may_be_one_resource(old: Finding, new: Finding) -> bool:
    return old.resource == new.resource or (old.pattern == new.pattern and _is_the_whole_server(old, new))


def _is_the_whole_server(old: Finding, new: Finding) -> bool:
    """One of them blames no part of it: a database that is full no longer shows which resource filled it."""
    return old.about == "server" and None in (old.variant, new.variant)


def _may_be_one_variant(old: Finding, new: Finding) -> bool:
    """A loop of LISTs is not the loop of GETs that was there before."""
    return len({old.variant, new.variant} - {None}) <= 1


def _were_merged(old: _Traits, new: _Traits) -> bool:
    """Whether a finding that is alone is part of one that the other run has already matched."""
    return bool(old.fields) and _have_one_cause(old, new) and bool(old.writers & new.writers)


def _explain_the_same_writes(old: _Traits, new: _Traits) -> bool:
    """Under another pattern: a heartbeat that became a self-trigger, or a flap that proved to be a fight."""
    findings = (old.finding, new.finding)
    comes_beside_others = any(one.about in ("kube-proxy", "sweep") for one in findings)
    if old.finding.pattern == new.finding.pattern or comes_beside_others:
        return False
    is_unexplained = any(one.about == "object" and not one.fields for one in findings)
    are_alike = is_unexplained or bool(old.fields & new.fields) or _keep_step(old.finding, new.finding)
    return are_alike and _share_a_place_and_a_writer(old, new)


def _keep_step(old: Finding, new: Finding) -> bool:
    """Of several fields that change together, a short run may name another than a long one."""
    earlier = figure(old, "interval_seconds")
    later = figure(new, "interval_seconds")
    return bool(earlier and later and math.isclose(earlier, later, rel_tol=STEP_TOLERANCE))


def _share_a_place_and_a_writer(old: _Traits, new: _Traits) -> bool:
    can_tell_writers = old.writers and new.writers and old.names_users == new.names_users
    if can_tell_writers and not old.writers & new.writers:
        return False
    return bool(old.places & new.places)


def accepted(compared: ComparedFinding, allowed: Sequence[Allowance]) -> ComparedFinding:
    """What was accepted when its snapshot was made stays so."""
    if not _is_covered(compared.finding, Allowances(allowed, Catalogue())):
        return compared
    return structs.replace(compared, finding=structs.replace(compared.finding, allowed=True))


def trips(comparison: Comparison, least: Severity) -> Iterator[str]:
    """Each reason to fail."""
    for one in comparison.findings:
        if one.change in ("new", "worse") and _counts(one, least):
            yield f"{one.change} {one.finding.severity} {one.finding.pattern}: {one.finding.summary}"


def blindness_of(comparison: Comparison, before: Run, after: Run, least: Severity) -> Blindness:
    """The rule of every gate holds for AFTER. What BEFORE missed matters where it leaves a finding unknown."""
    own = blindness(after.snapshot)
    reasons = [f"in {after.label}: {reason}" for reason in own.reasons]
    reasons += _less_than_baseline(before, after)
    for one in comparison.findings:
        if one.change == "unknown" and _counts(one, least):
            reasons.append(f"{one.finding.pattern}: {one.finding.summary.rstrip('.')}; {one.why}")
    return own._replace(reasons=reasons)


def _counts(compared: ComparedFinding, least: Severity) -> bool:
    severities = [side.severity for side in (compared.before, compared.after) if side]
    if compared.change != "unknown":
        severities = [compared.finding.severity]
    return not compared.finding.allowed and any(RANK[severity] >= RANK[least] for severity in severities)


def _is_covered(finding: Finding, allowances: Allowances) -> bool:
    any_object = ObjectKey(finding.resource or ANY_NAME, None, ANY_NAME)
    if allowances.cover(finding.pattern, [any_object]):
        return True
    is_of_one_group = finding.about in ("group", "kube-proxy") or not finding.fields
    if is_of_one_group:  # such as a workload's pods, which are accepted by the workload's name
        return allowances.cover(finding.pattern, finding.objects)
    # Accepting one object must not accept the rest, and a snapshot lists only the first fifty.
    if not finding.objects or finding.object_count > len(finding.objects):
        return False
    return all(allowances.cover(finding.pattern, [key]) for key in own_objects(finding))


def _less_than_baseline(before: Run, after: Run) -> Iterator[str]:
    """Something new could hide in whatever the later run left out."""
    if reason := visibility.narrower_selection(before, after):
        yield reason
        return
    if after.source.target not in (None, before.source.target):
        yield f"{after.label} is a report on {after.source.target} alone"
        return
    counted = [name for name in before.watches if before.counted(name)]
    if lost := [name for name in counted if not after.counted(name)]:
        yield f"{after.label} did not watch {listing(lost)}"
    read_whole = [name for name in counted if not before.has_only_metadata(name)]
    if lighter := [name for name in read_whole if after.has_only_metadata(name)]:
        yield f"{after.label} has only the metadata of {listing(lighter)}"
