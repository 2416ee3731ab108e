"""How a pattern and its rules declare themselves, and the result that a rule gives for one subject."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum, auto
from typing import Any, Generic, NamedTuple, TypeVar

from kchurn.findings.cost import is_dangerous
from kchurn.findings.rhythm import SHORTEST_LASTS_SECONDS
from kchurn.model.changes import Change
from kchurn.model.findings import About, CountedRequests, FindingCost, Needs, Progress, Severity
from kchurn.model.paths import Path
from kchurn.model.resources import ObjectKey
from kchurn.state.evidence.evidence import Evidence

Subject = TypeVar("Subject")


class Cluster:
    """The subject of a rule that looks at the cluster as a whole."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Pattern:
    """A kind of fault. Its findings carry all that their readers need to know of it, so none asks for it by name."""

    name: str
    means: str  # this and the next are its row in the manual
    fix: str
    about: About = "object"
    needs: Needs = Needs()  # noqa: RUF009 (it is frozen)
    told_apart_by: str | None = None  # the name of the evidence that differs between its findings in one place
    requests: CountedRequests | None = None  # with no verbs, the evidence's `verb` gives one
    has_sides: bool = False  # its writers are rivals


class Clue(IntEnum):
    """How much a result explains, the least first. Of several for one group of fields, the most telling is kept."""

    RATE = auto()  # only that it is hot
    TIMES = auto()
    FRESH_VALUES = auto()
    IDLE_TRANSITION = auto()
    RECURRING_VALUES = auto()
    VOLATILE_TEXT = auto()
    MADE_UP_VALUES = auto()
    ORDER = auto()
    RIVALS = auto()
    FAILED_TRIES = auto()
    LOCK_HOLDER = auto()
    NOTHING_CHANGED = auto()


class Fix(NamedTuple):
    """Prose that gives any risk, and then text to paste."""

    prose: str
    snippet: str | None = None


class Peers(NamedTuple):
    """A result that means little alone counts only if this many objects have one like it."""

    objects: int
    within_seconds: float
    over_seconds: float = 0  # at least; one sweep over many objects is no loop


@dataclass(frozen=True, kw_only=True, slots=True)
class Result:
    """Results of one pattern and one cause merge into one finding."""

    cause: Hashable
    subject: ObjectKey  # a later result for the same cause and subject replaces this one

    # What it costs and whether it is getting anywhere set its severity. The clue only chooses among the results
    # for one group of fields.
    cost: FindingCost
    progress: Progress
    clue: Clue = Clue.RATE
    at_least: Severity = "info"  # for a danger that the cost does not show, such as a limit that is near

    # The parts of the sentence, which words.py puts together once the clients are known:
    # `actors` `summary` [the subjects' names `summary_end`]; `remark`.
    actors: Sequence[str] | None = None  # empty if they are unknown; None if `summary` says who
    summary: str  # after actors, it starts with a verb in the singular
    summary_end: str | None = None
    remark: str = ""  # a clause, which ends the summary if there is room, and otherwise begins the advice
    advice: str
    snippet: str | None = None
    more_advice: Callable[[], Fix] | None = None  # for what is too slow to work out at every check
    evidence: Mapping[str, Any] = field(default_factory=dict)  # the finding's JSON field; helpers call it `details`

    objects: Sequence[ObjectKey] | None = None  # to cite, where the churn starts first; None: the subject
    written: Sequence[ObjectKey] | None = None  # those whose writes it is about; None: all that it cites
    resource: str | None = None  # None: that of the first object
    writers: Sequence[str] = ()
    paths: Sequence[Path] = ()
    explains: Sequence[Path] = ()  # these fields and all under them need no other result

    first: float
    last: float
    lasts_seconds: float = SHORTEST_LASTS_SECONDS  # how long after `last` it has stopped
    settles_at: float | None = None  # if nothing more has happened by then, it was finite
    settled: "Result | None" = None  # and this is what remains of it

    may_hide_rivals: bool = False  # it is a fight if two clients are proved to write one of its objects
    if_rivals: Fix | None = None  # the fix for that fight, where two installations are a likely reason
    needs_peers: Peers | None = None
    stands_in_for: Hashable = None  # it is dropped once a result of its pattern `covers` this
    covers: frozenset[Hashable] = frozenset()

    @property
    def is_harmless(self) -> bool:
        """A loop never is, however slow. Anything else is, unless its cost or a limit makes it a danger."""
        return self.at_least == "info" and self.progress != "loop" and not is_dangerous(self.cost, self.progress)

    @property
    def severity(self) -> Severity:
        """It ranks results against each other. The judgement gives a finding that of its worst."""
        if self.at_least != "info":
            return self.at_least
        return "info" if self.is_harmless else "warning"

    @property
    def ends_at(self) -> float:
        """When it ages out, where results do."""
        return self.last + max(self.lasts_seconds, SHORTEST_LASTS_SECONDS)

    @property
    def cited(self) -> Sequence[ObjectKey]:
        return (self.subject,) if self.objects is None else self.objects

    @property
    def written_objects(self) -> Sequence[ObjectKey]:
        return self.cited if self.written is None else self.written

    @property
    def is_about_subject(self) -> bool:
        """Whether it tells of the subject's own writes, and not of what that owns or stands for."""
        return self.summary_end is not None

    @property
    def is_withdrawal(self) -> bool:
        return self.settles_at == 0

    @property
    def provisional(self) -> bool:
        return self.settles_at is not None or self.needs_peers is not None

    def learnt_late(self, lag_seconds: float) -> "Result":
        """From a log that is this far behind, and so cannot yet show whether it went on."""
        lasts_seconds = max(self.lasts_seconds, SHORTEST_LASTS_SECONDS) + lag_seconds
        return replace(self, lasts_seconds=lasts_seconds, settles_at=self.settles_at and self.settles_at + lag_seconds)

    def may_be_finite(self, settles_at: float, *, once_stopped: str | None = None) -> "Result":
        """If it stops it is dropped, or with `once_stopped` it stays as info with that remark."""
        settled = None
        if once_stopped is not None:
            settled = replace(self, progress="work", cost=FindingCost(), at_least="info", remark=once_stopped)
        return replace(self, settles_at=settles_at, settled=settled)


def withdrawal(cause: Hashable, subject: ObjectKey, now: float) -> Result:
    """It takes the place of a result that may have been finite, and is dropped at once."""
    return Result(
        cause=cause,
        subject=subject,
        cost=FindingCost(),
        progress="work",
        summary="",
        advice="",
        objects=(),
        first=now,
        last=now,
        settles_at=0,
    )


@dataclass(frozen=True, kw_only=True, eq=False)
class Rule(Generic[Subject]):
    """One way to find a pattern: what to look at, and how its results merge.

    The scheduler calls `check` with each subject of the type `looks_at` that has changed.
    docs/contributing/architecture.md lists those types.
    """

    pattern: Pattern
    looks_at: type[Subject]
    check: Callable[[Evidence, Subject], Result | Iterable[Result] | None]

    # An object is looked at from its third write: after a create, a delete, or an update whose fields are known.
    # This asks for a look after other writes too.
    alerted_by: Callable[[Change], bool] | None = None

    # One writer's results on the same objects, or with a field in common, are one finding whatever their causes.
    joins_by_field: bool = False

    # A result's cause may change as more becomes known, so a new one replaces any that cites the same objects.
    renames_causes: bool = False


Rules = Sequence[Rule[Any]]
