"""Holds verdicts, and merges them into findings: one cause, one line."""

import hashlib
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from kchurn.findings.verdict import Verdict
from kchurn.model.findings import MAX_LISTED_OBJECTS, RANK, Finding
from kchurn.model.resources import ObjectKey
from kchurn.model.snapshot import instant
from kchurn.tally.memory import Memory

MAX_CASES = 500
MAX_VERDICTS = 50_000
BURST_OBJECTS, BURST_SECONDS = 10, 60

CaseKey = tuple[str, Hashable]
Case = dict[ObjectKey, Verdict]

_COSTS = ("kube-proxy-sync", "conntrack-scan")
_FOLLOWING = ("flap", "fight", "heartbeat", "reorder", "regenerated", "recreate-loop")
_UPSETTING = ("flap", "recreate-loop", "runaway")  # in pods, these show in their owners' status too


class Standing(NamedTuple):
    finding: Finding
    cited: dict[ObjectKey, None]  # all its objects, in order
    verdicts: list[Verdict]
    followers: dict[ObjectKey, None]  # those of its objects that only echo the others

    @property
    def unexpected(self) -> bool:
        """Whether it keeps its objects from counting as expected."""
        return self.finding.severity != "info" or self.finding.pattern in _COSTS


class Board:
    def __init__(self, memory: Memory, *, sliding: bool) -> None:
        """On a sliding board a finding ages out. Any other keeps the worst that it saw of each cause."""
        self.memory, self.sliding = memory, sliding
        self.dropped = 0
        self._cases: dict[CaseKey, Case] = {}
        self._verdicts = 0
        self._kept: dict[ObjectKey, None] | None = None

    def file(self, verdict: Verdict) -> None:
        key = verdict.pattern, verdict.cause
        case = self._cases.get(key, {})
        if old := case.get(verdict.subject):
            provisional = old.settles_at is not None or old.needs_company
            worse = not self.sliding and not provisional and RANK[old.severity] > RANK[verdict.severity]
            verdict = old if worse else replace(verdict, first=min(old.first, verdict.first))
        elif not self._has_room(key, verdict):
            self.dropped += 1
            return
        if len(case) > MAX_LISTED_OBJECTS and verdict.objects is None and not verdict.settled:
            model = next(iter(case.values()))  # past those that are listed, share one copy of the words
            verdict = replace(verdict, lead=model.lead, tail=model.tail, evidence=model.evidence)
        self._verdicts += not old
        case[verdict.subject] = verdict
        self._cases[key] = case
        self._kept = None

    def _has_room(self, key: CaseKey, verdict: Verdict) -> bool:
        if key in self._cases:
            return self._verdicts < MAX_VERDICTS
        if len(self._cases) >= MAX_CASES:
            weights = {key: max(map(_weight, islice(case.values(), 5))) for key, case in self._cases.items()}
            lightest = min(weights, key=weights.__getitem__)
            if weights[lightest] > _weight(verdict):
                return False
            self.dropped += 1
            self._verdicts -= len(self._cases.pop(lightest))
        return True

    def refile(self, subject: ObjectKey, verdicts: Sequence[Verdict], *, since: float) -> None:
        """Files an object's verdicts, withdrawing earlier readings of the same writes to the same fields."""
        for key, case in list(self._cases.items()) if verdicts else ():
            old = case.get(subject)
            if not old or old.tail is None or old.last < since or key in [(v.pattern, v.cause) for v in verdicts]:
                continue
            for new in verdicts:
                same = any(one.startswith(other) for one in old.fields for other in new.explains or new.fields)
                if same and (RANK[new.severity] >= RANK[old.severity] or old.needs_company or old.settles_at):
                    self._withdraw(key, subject)
                    break
        for verdict in verdicts:
            self.file(verdict)

    def replace_all(self, verdicts: Sequence[Verdict]) -> None:
        """Files verdicts whose cause may have been renamed, as more of it became known."""
        causes = {(verdict.pattern, verdict.cause) for verdict in verdicts}
        cited = {(verdict.pattern, verdict.evidence["avoidable"], key) for verdict in verdicts for key in verdict.cited}
        for key, case in list(self._cases.items()):
            for old in list(case.values()) if key not in causes and key[0] in _COSTS else ():
                if any((old.pattern, old.evidence.get("avoidable"), one) in cited for one in old.cited):
                    self._withdraw(key, old.subject)
        for verdict in verdicts:
            self.file(verdict)

    def _withdraw(self, key: CaseKey, subject: ObjectKey) -> None:
        del self._cases[key][subject]
        self._verdicts -= 1
        self._kept = None
        if not self._cases[key]:
            del self._cases[key]

    def expire(self) -> None:
        now = self.memory.now
        for key, case in list(self._cases.items()):
            for subject, verdict in list(case.items()):
                over = now > verdict.last + verdict.lasts_seconds
                if over and (self.sliding or (verdict.settles_at and not self._present(verdict))):
                    self._withdraw(key, subject)

    def kept(self) -> dict[ObjectKey, None]:
        """The objects whose rows and diffs findings need."""
        if self._kept is None:
            self._kept = {}
            for case in self._cases.values():
                cited = (key for verdict in case.values() for key in verdict.cited)
                self._kept |= dict.fromkeys(islice(cited, MAX_LISTED_OBJECTS))
        return self._kept

    def _present(self, verdict: Verdict) -> Verdict | None:
        now = self.memory.now
        if self.sliding and now > verdict.last + verdict.lasts_seconds:
            return None
        if verdict.settles_at is None:
            return verdict
        unjudged = self.memory.history.traces.get(verdict.subject) if verdict.subject in self.memory.waiting else None
        since = unjudged.last - verdict.last if unjudged and verdict.objects is None else 0
        return verdict.settled if now > verdict.settles_at + since else verdict

    def standings(self) -> list[Standing]:
        """The findings, worst first."""
        cases = {
            key: _in_company([*filter(None, map(self._present, case.values()))]) for key, case in self._cases.items()
        }
        if any(key[0] == "conntrack-scan" and key[1] != "exposure" and case for key, case in cases.items()):
            cases.pop(("conntrack-scan", "exposure"), None)
        _prefer_named_clients(cases)
        followers = self._fold_followers(cases)
        merged: dict[CaseKey, list[Verdict]] = {}
        for key, verdicts in cases.items():
            if verdicts:
                merged.setdefault(_kin(key, verdicts, merged), []).extend(verdicts)
        found = [self._standing(key, verdicts, followers.get(key, [])) for key, verdicts in merged.items()]
        return sorted(
            found, key=lambda s: (-RANK[s.finding.severity], s.finding.pattern not in _COSTS, s.finding.first_seen)
        )

    def _fold_followers(self, cases: dict[CaseKey, list[Verdict]]) -> dict[CaseKey, list[ObjectKey]]:
        """Takes out the verdicts that only echo another, and gives their objects to that one."""
        chain = self.memory.index.chain
        drivers = {v.subject: (key, v) for key, case in cases.items() for v in case if v.drives}
        upset = {
            owner: (key, v)
            for key, case in cases.items()
            for v in case[:MAX_LISTED_OBJECTS]
            if key[0] in _UPSETTING and v.severity != "info"
            for owner in chain(v.subject)[v.objects is None :]
        }

        def leaders(verdict: Verdict) -> Iterator[tuple[CaseKey, Verdict]]:
            if drivers:
                yield from (drivers[owner] for owner in chain(verdict.subject)[1:] if owner in drivers)
            if (own := drivers.get(verdict.subject)) and (verdict.objects is not None or _echoes(verdict, own[1])):
                yield own
            if verdict.reports and verdict.pattern == "flap" and verdict.subject in upset:
                yield upset[verdict.subject]

        followers: dict[CaseKey, list[ObjectKey]] = {}
        for key, case in cases.items():
            if key[0] in _FOLLOWING and (drivers or upset):
                cases[key] = []
                for verdict in case:
                    during = (
                        at
                        for at, v in leaders(verdict)
                        if at != key and v.first - 60 < verdict.last < v.last + v.lasts_seconds
                    )
                    if leader := next(during, None):
                        followers.setdefault(leader, []).extend(verdict.cited)
                    else:
                        cases[key].append(verdict)
        return followers

    def _standing(self, key: CaseKey, verdicts: list[Verdict], followers: list[ObjectKey]) -> Standing:
        worst = max(verdicts, key=lambda verdict: RANK[verdict.severity])
        subjects = dict.fromkeys([worst.subject, *(verdict.subject for verdict in verdicts)])
        cited = dict.fromkeys([*worst.cited, *(one for verdict in verdicts for one in verdict.cited), *followers])
        if worst.tail is None:
            summary = worst.lead + (f" (and {len(subjects) - 1:,} more like it)" if len(subjects) > 1 else "")
        else:
            others = f" and {len(subjects) - 1:,} more like it" if len(subjects) > 1 else ""
            summary = f"{worst.lead}{self.memory.index.catalogue.describe(worst.subject)}{others}{worst.tail}"
        some = [worst, *verdicts[:MAX_LISTED_OBJECTS]]
        finding = Finding(
            id=hashlib.sha256(repr(key).encode()).hexdigest()[:12],
            pattern=worst.pattern,
            severity=worst.severity,
            summary=summary,
            advice=f"{worst.advice}\n\n{worst.snippet}" if worst.snippet else worst.advice,
            snippet=worst.snippet,
            first_seen=instant(min(verdict.first for verdict in verdicts)),
            last_seen=instant(max(verdict.last for verdict in verdicts)),
            resource=worst.evidence.get("resource") or next(iter(cited), worst.subject).resource,
            object_count=len(cited),
            objects=list(islice(cited, MAX_LISTED_OBJECTS)),
            writers=list(dict.fromkeys(name for verdict in some for name in verdict.writers)),
            fields=list(dict.fromkeys(name for verdict in some for name in verdict.fields))[:MAX_LISTED_OBJECTS],
            evidence=worst.evidence,
        )
        return Standing(finding, cited, verdicts, dict.fromkeys(key for key in followers if key not in subjects))


def _kin(key: CaseKey, verdicts: list[Verdict], others: dict[CaseKey, list[Verdict]]) -> CaseKey:
    """The heartbeat that another is one line with: on the same lone object, or by its writer on a field in common."""
    one = verdicts[0]
    for other_key, (other, *rest) in others.items() if key[0] == "heartbeat" else ():
        if other.pattern == one.pattern and other.subject.resource == one.subject.resource:
            alone = all(verdict.subject == one.subject for verdict in (other, *rest[:1], *verdicts[:2]))
            if alone or (other.writers == one.writers and set(other.fields) & set(one.fields)):
                return other_key
    return key


def _echoes(verdict: Verdict, driver: Verdict) -> bool:
    """Whether an object's status could be only answering its spec: a few writes for each."""
    return verdict.reports and verdict.evidence.get("per_minute", 0) <= 5 * driver.evidence.get("per_minute", 0)


def _prefer_named_clients(cases: dict[CaseKey, list[Verdict]]) -> None:
    """Drops what metrics say of a resource where an audit log names the client behind it."""
    named = {
        (verdict.pattern, key.resource)
        for case in cases.values()
        for verdict in case[:MAX_LISTED_OBJECTS]
        if verdict.evidence.get("source") == "audit log"
        for key in (*verdict.cited, ObjectKey(verdict.evidence["resource"], None, ""))
    }
    for key in named & cases.keys():
        del cases[key]


def _weight(verdict: Verdict) -> tuple[int, float]:
    return -1 if verdict.needs_company else RANK[verdict.severity], verdict.last


def _in_company(verdicts: list[Verdict]) -> list[Verdict]:
    """Drops the verdicts that count only in a burst, unless there was one."""
    times = sorted(verdict.last for verdict in verdicts)
    burst = any(
        later - earlier <= BURST_SECONDS for earlier, later in zip(times, times[BURST_OBJECTS - 1 :], strict=False)
    )
    if not burst:
        return [verdict for verdict in verdicts if not verdict.needs_company]
    return [
        replace(v, severity="warning") if v.pattern == "no-change" and v.severity == "info" else v for v in verdicts
    ]
