"""What `kchurn compare` concludes. As JSON it is a contract: add fields, rename none."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from kchurn.model.findings import Finding, Severity
from kchurn.model.snapshot import SourceInfo, Window

SCHEMA_VERSION = 1

# In the order of a report. `unknown` is for a difference that one of the runs could not have seen.
Verdict = Literal["new", "worse", "unknown", "same", "better", "gone"]


class RunInfo(Struct, frozen=True):
    file: str
    source: SourceInfo
    window: Window


class Standing(Struct, frozen=True):
    """A finding in one of the runs."""

    id: str
    severity: Severity
    per_minute: float | None  # while it lasted; None unless both runs measured it alike


class ComparedFinding(Struct, frozen=True):
    """In JSON, the finding's own fields stand beside these."""

    finding: Finding  # the later run's, if that has it
    change: Verdict
    why: str | None
    before: Standing | None
    after: Standing | None
    unit: str  # what `per_minute` counts


class Rate(Struct, frozen=True):
    """Writes a minute, over a whole run."""

    per_minute: float | None  # None unless the two bounds meet
    at_least: float
    at_most: float | None  # None if writes were missed


class ComparedRate(Struct, frozen=True):
    key: str
    change: Verdict
    before: Rate | None  # None if that run did not watch it
    after: Rate | None


class Comparison(Struct, frozen=True):
    schema_version: int
    before: RunInfo
    after: RunInfo
    findings: Sequence[ComparedFinding]
    total: ComparedRate
    resources: Sequence[ComparedRate]  # those that moved most first
    writers: Sequence[ComparedRate]
    notes: Sequence[str]  # on what makes the runs unlike
