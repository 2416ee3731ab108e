"""The same items in another order."""

from dataclasses import replace

from kchurn.findings import fixes, naming
from kchurn.findings.field_changes import FieldChange
from kchurn.findings.field_groups import FieldGroup, field_result, recent_values, where_to_look
from kchurn.findings.rhythm import ONE_OFF_LASTS_SECONDS
from kchurn.findings.rule import Clue, Pattern, Peers, Result, Rule, Rules
from kchurn.findings.thresholds import MAJOR_SHARE, MANY_OBJECTS, REPEATS
from kchurn.model.changes import Change
from kchurn.model.findings import Needs
from kchurn.model.paths import Path, in_pod_template
from kchurn.state.evidence.evidence import Evidence

# Once each on many objects, and not in one sweep, which may be an upgrade that sorts them once and for all.
_ONCE_EACH = Peers(objects=MANY_OBJECTS, within_seconds=ONE_OFF_LASTS_SECONDS, over_seconds=30)


def _is_all_order(change: FieldChange) -> bool:
    return all(edit.op == "reordered" for edit in change.write.edits)


def _keeps_reordering(path: Path, changes: list[FieldChange]) -> bool:
    if in_pod_template(path) and any(map(_is_all_order, changes)):
        return True  # once is enough: it restarted pods for nothing
    reorders = sum(change.op == "reordered" for change in changes)
    return reorders >= max(REPEATS, MAJOR_SHARE * len(changes))


def check(evidence: Evidence, group: FieldGroup) -> Result | None:
    repeated = [path for path, changes in group.main.items() if _keeps_reordering(path, changes)]
    paths = repeated or [path for path, changes in group.main.items() if all(map(_is_all_order, changes))]
    if not paths:
        return None
    writers = naming.known_writers(change.writer for change in group.fields[paths[0]])
    advice = [fixes.advice_for("new order", writers)]
    if not writers:
        advice += ["Kubernetes does not record who reorders a list.", *where_to_look(group, paths[0])]
    result = field_result(
        evidence,
        group,
        paths,
        progress="loop",
        clue=Clue.ORDER,
        verb="reorders",
        remark="the items stay the same",
        advice=" ".join(advice),
        details={"values": recent_values(group, paths[0], 1)},
    )
    if repeated:
        return result
    return replace(result, needs_peers=_ONCE_EACH, lasts_seconds=ONE_OFF_LASTS_SECONDS)


def _begins_with_reorder(change: Change) -> bool:
    return bool(change.edits) and change.edits[0].op == "reordered"


PATTERN = Pattern(
    name="reorder", means="the same items in another order", fix="sort before comparing", needs=Needs(events=REPEATS)
)
RULES: Rules = [Rule(pattern=PATTERN, looks_at=FieldGroup, check=check, alerted_by=_begins_with_reorder)]
