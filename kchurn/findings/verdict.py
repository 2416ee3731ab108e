"""What one rule says of one subject. The board merges verdicts into findings."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from kchurn.model.changes import Writer
from kchurn.model.findings import Severity
from kchurn.model.resources import PODS, ObjectKey
from kchurn.model.wording import listing

MIN_LASTS_SECONDS = 60
ONE_OFF_LASTS_SECONDS = 900  # for what has no period yet: long enough to see a ten-minute one come round
LOOP_SECONDS = 60  # what repeats faster than this is a loop, not a schedule


@dataclass(frozen=True, kw_only=True, slots=True)
class Verdict:
    pattern: str
    severity: Severity
    cause: Hashable  # verdicts of one pattern and cause are one finding
    subject: ObjectKey
    lead: str  # the sentence, up to the subjects' names
    tail: str | None = None  # the rest of it; None if `lead` is the whole sentence
    advice: str
    snippet: str | None = None
    first: float
    last: float
    lasts_seconds: float = MIN_LASTS_SECONDS  # on the screen, after `last`
    objects: Sequence[ObjectKey] | None = None  # None: the subject
    writers: Sequence[str] = ()
    fields: Sequence[str] = ()
    explains: Sequence[str] = ()  # every field that changes along with those
    evidence: dict[str, Any] = field(default_factory=dict)
    settles_at: float | None = None  # if nothing more has happened by then, it was finite
    settled: "Verdict | None" = None  # and this is what remains of it
    needs_company: bool = False  # counts only as one of a burst
    drives: bool = False  # it changes a spec, so what that object owns will follow
    reports: bool = False  # it changes only status

    @property
    def cited(self) -> Sequence[ObjectKey]:
        return (self.subject,) if self.objects is None else self.objects


def lasts(times: Iterable[float]) -> float:
    """How long a cause that acted at `times` may be quiet before it has stopped: through one missed round."""
    return max([MIN_LASTS_SECONDS, *(2.5 * (later - earlier) for earlier, later in pairwise(times))])


def settles(times: Sequence[float]) -> float:
    """When something that acted at `times`, and might be finite, can be called finished."""
    return times[-1] + max([5.0, *(2.5 * (later - earlier) for earlier, later in pairwise(times))])


def mean_interval(times: Sequence[float]) -> float:
    return max((times[-1] - times[0]) / max(len(times) - 1, 1), 0.001)


def known(writers: Iterable[Writer]) -> list[Writer]:
    """One for each manager and user, the most frequent first. A manager with no user yields to itself with one."""
    named = [writer for writer in writers if writer.name]
    signed = {writer.manager for writer in named if writer.user}
    by_name = {str(writer): writer for writer in named if writer.user or writer.manager not in signed}
    return [by_name[name] for name, _ in Counter(map(str, named)).most_common() if name in by_name]


def names(writers: Iterable[Writer]) -> list[str]:
    return list(dict.fromkeys(writer.name for writer in writers if writer.name))


def family_cause(resource: str, chain: Sequence[ObjectKey], writers: Sequence[Writer]) -> Hashable:
    """Each workload's pods are a cause of their own. For anything else, one program under many owners is one."""
    return resource, chain[-1] if chain and resource == PODS else (
        *(one.resource for one in chain[:1]),
        *names(writers[:1]),
    )


def who(writers: Sequence[Writer]) -> str:
    return listing([str(writer) for writer in writers]) or "An unknown writer"
