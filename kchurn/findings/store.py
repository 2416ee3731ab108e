"""Holds the results that stand, within bounds, until they age out or are withdrawn."""

from collections.abc import Container, Hashable, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

from kchurn.findings.rule import Result, Rule
from kchurn.model.bounded import Bounded
from kchurn.model.findings import MAX_LISTED_OBJECTS, RANK, Activity
from kchurn.model.paths import is_under
from kchurn.model.resources import ObjectKey

MAX_CAUSES = 500
MAX_RESULTS = 50_000
MAX_ACTIVITIES = 10_000
WEIGHED_RESULTS = 5  # of each cause, to choose the one that goes
EXPIRE_SECONDS = 10
STEADY_SECONDS = 120  # a severity falls only after it has been lower for this long, so it cannot flicker


class Filed(NamedTuple):
    """A result, and the rule that gave it."""

    rule: Rule[Any]
    result: Result


class CauseKey(NamedTuple):
    pattern: str
    cause: Hashable


class _Held(NamedTuple):
    filed: Filed
    as_severe_at: float  # when a rule last found it as severe as it is shown


class ResultStore:
    def __init__(self, *, ages_out: bool, unchecked: Container[ObjectKey]) -> None:
        """For the screen, results age out. For a report, each cause keeps the worst that was seen of it."""
        self.dropped = 0
        self.activities: Bounded[ObjectKey, Activity] = Bounded(MAX_ACTIVITIES)
        self.ages_out = ages_out
        self._unchecked = unchecked
        self._causes: Bounded[CauseKey, dict[ObjectKey, _Held]] = Bounded(MAX_CAUSES)
        self._results = 0
        self._cited: set[ObjectKey] | None = None
        self._expired_at = 0.0

    def note_activity(self, key: ObjectKey, activity: Activity | None) -> None:
        if activity:
            self.activities.put(key, activity)
        else:
            self.activities.pop(key, None)

    def file(self, found: Sequence[Filed]) -> None:
        self._withdraw_renamed([one for one in found if one.rule.renames_causes])
        for one in found:
            self._file(one)

    def _file(self, filed: Filed) -> None:
        key = _key(filed)
        subject = filed.result.subject
        by_subject = self._causes.get(key, {})
        if old := by_subject.get(subject):
            held = self._successor(old, filed)
        elif filed.result.is_withdrawal:
            return
        elif not by_subject or self._results < MAX_RESULTS:
            held = _Held(filed, filed.result.last)
            self._results += 1
        else:
            self.dropped += 1
            return
        if len(by_subject) > MAX_LISTED_OBJECTS:
            held = _sharing_words(held, next(iter(by_subject.values())))
        by_subject[subject] = held
        if key not in self._causes:
            self._causes.add(key, by_subject)
            self._drop_mildest_causes()
        self._cited = None

    def _successor(self, old: _Held, new: Filed) -> _Held:
        before = old.filed.result
        result = replace(new.result, first=min(before.first, new.result.first))
        is_milder = RANK[result.severity] < RANK[before.severity] or result.needs_peers
        proves_to_be_work = before.provisional and result.progress == "work"
        if not is_milder or proves_to_be_work or before.needs_peers:
            return _Held(Filed(new.rule, result), result.last)
        if not self.ages_out and not before.provisional:
            return old._replace(filed=Filed(old.filed.rule, replace(before, last=result.last)))
        if result.last - old.as_severe_at < STEADY_SECONDS:
            return old._replace(filed=Filed(new.rule, replace(result, at_least=before.severity, needs_peers=None)))
        return _Held(Filed(new.rule, result), result.last)

    def _drop_mildest_causes(self) -> None:
        for key, by_subject in self._causes.excess(_weight):
            self._causes.pop(key)
            self._results -= len(by_subject)
            self.dropped += 1

    def withdraw_outdated(self, subject: ObjectKey, found: Sequence[Filed], *, since: float) -> None:
        """Takes back earlier readings of the same writes to an object's fields, where `found` has a better one."""
        if not found:
            return
        kept = {_key(one) for one in found}
        for key, by_subject in list(self._causes.items()):
            held = by_subject.get(subject)
            if not held or key in kept or held.filed.result.last < since:
                continue
            if any(_outdates(result, held.filed.result) for _, result in found):
                self._withdraw(key, subject)

    def _withdraw_renamed(self, found: Sequence[Filed]) -> None:
        if not found:
            return
        kept = {_key(one) for one in found}
        cited = {(rule, key) for rule, result in found for key in result.cited}
        for key, by_subject in list(self._causes.items()):
            if key in kept:
                continue
            rule, result = next(iter(by_subject.values())).filed
            if rule.renames_causes and any((rule, one) in cited for one in result.cited):
                self._withdraw(key, result.subject)

    def _withdraw(self, key: CauseKey, subject: ObjectKey) -> None:
        del self._causes[key][subject]
        if not self._causes[key]:
            self._causes.pop(key)
        self._results -= 1
        self._cited = None

    def expire(self, now: float) -> None:
        if now - self._expired_at < EXPIRE_SECONDS:
            return
        self._expired_at = now
        for key, by_subject in list(self._causes.items()):
            for subject, held in list(by_subject.items()):
                result = held.filed.result
                if now > result.ends_at and not self._as_it_stands(result, now):
                    self._withdraw(key, subject)

    def __contains__(self, key: object) -> bool:
        """Whether a finding needs an object's row and diffs."""
        if self._cited is None:
            self._cited = set()
            for by_subject in self._causes.values():
                cited = (one for held in by_subject.values() for one in held.filed.result.cited)
                self._cited.update(islice(cited, MAX_LISTED_OBJECTS))
        return key in self._cited

    def latest(self, filed: Filed) -> Filed | None:
        """What is held for the same cause and subject, whether or not it stands."""
        held = self._causes.get(_key(filed), {}).get(filed.result.subject)
        return held.filed if held else None

    def standing(self, now: float) -> dict[CauseKey, list[Filed]]:
        found = {}
        for key, by_subject in self._causes.items():
            results = ((held.filed.rule, self._as_it_stands(held.filed.result, now)) for held in by_subject.values())
            found[key] = [Filed(rule, result) for rule, result in results if result]
        return found

    def _as_it_stands(self, result: Result, now: float) -> Result | None:
        if self.ages_out and now > result.ends_at:
            return None
        is_quiet = result.settles_at is not None and now > result.settles_at
        if is_quiet and result.subject not in self._unchecked:
            return result.settled
        return result


def _key(filed: Filed) -> CauseKey:
    return CauseKey(filed.rule.pattern.name, filed.result.cause)


def _outdates(new: Result, old: Result) -> bool:
    if new.needs_peers or not any(is_under(path, new.explains or new.paths) for path in old.paths):
        return False
    return old.provisional or RANK[new.severity] >= RANK[old.severity]


def _sharing_words(held: _Held, listed: _Held) -> _Held:
    """Past the objects that a finding lists, results share one copy of the words, to save memory."""
    rule, result = held.filed
    model = listed.filed.result
    if result.objects is not None or result.settled or result.severity != model.severity:
        return held
    shared = replace(
        result,
        actors=model.actors,
        more_advice=model.more_advice,
        summary=model.summary,
        summary_end=model.summary_end,
        advice=model.advice,
        evidence=model.evidence,
    )
    return held._replace(filed=Filed(rule, shared))


def _weight(by_subject: dict[ObjectKey, _Held]) -> tuple[bool, int, float]:
    results = (held.filed.result for held in islice(by_subject.values(), WEIGHED_RESULTS))
    return max((not result.needs_peers, RANK[result.severity], result.last) for result in results)
