"""Writes that store a new version and change nothing."""

from dataclasses import replace

from kchurn.findings.field_groups import FieldGroup, field_result
from kchurn.findings.rhythm import ONE_OFF_LASTS_SECONDS
from kchurn.findings.rule import Clue, Pattern, Peers, Result, Rule, Rules
from kchurn.findings.thresholds import MANY_OBJECTS, REPEATS, USUAL_SHARE
from kchurn.model.changes import EMPTY, Change
from kchurn.model.findings import Needs
from kchurn.model.resources import ENDPOINTS, SLICES
from kchurn.state.evidence.evidence import Evidence
from kchurn.state.evidence.object_history import StoredWrite

_ONCE_EACH = Peers(objects=MANY_OBJECTS, within_seconds=60)  # once each on this many objects is a resync
_A_SWEEP = "One sweep, such as a migration to a new storage version, ends by itself. If another follows: "


def _changes_nothing(write: StoredWrite | Change) -> bool:
    if write.shape.scope == "unseen" or not write.edits:  # its content was not fetched, so it may well have changed
        return False
    return write.shape.scope == "bookkeeping" or all(edit.old in EMPTY and edit.new in EMPTY for edit in write.edits)


def check(evidence: Evidence, group: FieldGroup) -> Result | None:
    paths = list(group.main)
    changes = group.fields[paths[0]]
    if sum(_changes_nothing(change.write) for change in changes) < USUAL_SHARE * len(changes):
        return None
    result = field_result(
        evidence,
        group,
        paths,
        progress="loop",
        clue=Clue.NOTHING_CHANGED,
        verb="rewrites only",
        remark="nothing changes",
        advice="Each write is stored and sent to every watcher all the same. The writer probably takes two equal "
        "values for different: a list in another order, a default that the server fills in, or an empty value "
        "against an absent one. It should compare normalised values and skip the write. Look for a newer version of "
        "it, or report this to its authors.",
    )
    if len(changes) >= REPEATS:
        return result
    result = replace(result, needs_peers=_ONCE_EACH, lasts_seconds=ONE_OFF_LASTS_SECONDS)
    if len(changes) > 1 or group.key.resource in (ENDPOINTS, SLICES):  # those go to every node
        return result
    return replace(result, progress="unclear", summary_end=", once each", advice=_A_SWEEP + result.advice)


PATTERN = Pattern(
    name="no-change",
    means="only bookkeeping moves, or `{}` ⇄ absent",
    fix="compare normalised values, and skip the write",
    needs=Needs(events=REPEATS, whole_objects=True),
)
RULES: Rules = [Rule(pattern=PATTERN, looks_at=FieldGroup, check=check, alerted_by=_changes_nothing)]
