"""A leader lock, in a Lease or an annotation, keeps changing hands."""

import re
from collections.abc import Sequence

from kchurn.findings import values
from kchurn.findings.field_changes import FieldChange
from kchurn.findings.field_groups import FieldGroup, field_result, recent_values
from kchurn.findings.rhythm import is_periodic, mean_interval
from kchurn.findings.rule import Clue, Pattern, Result, Rule, Rules
from kchurn.findings.thresholds import FRESH_REPEATS, MANUAL_SECONDS, REPEATS
from kchurn.model.findings import Needs, Progress
from kchurn.model.paths import Path, leaf
from kchurn.state.evidence.evidence import Evidence
from kchurn.state.evidence.owners import lock_holder

_HOLDER = re.compile(r"holderIdentity|(.*[./-])?(leader|holder)", re.IGNORECASE)

_ADVICE = (
    "A leader that cannot renew in time gives up its lock, and usually exits. Read the last holder's log and its "
    "restarts: look for slow or throttled requests to the API server, a CPU limit that starves it, or a crash. "
    "A longer lease duration and renew deadline ride out short stalls; failover then takes that much longer."
)
_WHAT_DECIDES = "If its pods were being replaced, or they take this lock in turn, nothing is wrong. If not: "


def _is_holder(path: Path) -> bool:
    in_a_lock = path[0] == "spec" or path[:2] == ("metadata", "annotations")
    return in_a_lock and bool(_HOLDER.fullmatch(leaf(path)))


def _holder(stored: bytes) -> str:
    return lock_holder(values.text(stored))


def check(evidence: Evidence, group: FieldGroup) -> Result | None:
    for path, changes in group.fields.items():
        if len(changes) < REPEATS or not _is_holder(path):
            continue
        taken = [change for change in changes if _holder(change.new)]
        if len(taken) < REPEATS:
            continue
        progress = _progress(taken)
        return field_result(
            evidence,
            group,
            [path],
            progress=progress,
            clue=Clue.LOCK_HOLDER,
            verb="changes",
            remark="the lock keeps changing hands",
            advice=_ADVICE if progress == "loop" else _WHAT_DECIDES + _ADVICE,
            details={"handovers": len(taken), "values": recent_values(group, path)},
        )
    return None


def _progress(taken: Sequence[FieldChange]) -> Progress:
    times = [change.time for change in taken]
    holders = [_holder(change.new) for change in taken]
    # A holder that lets go before another takes over shut down in good order, or uses the lock as a mutex.
    lost = sum(bool(_holder(change.old)) for change in taken)
    if 2 * lost < len(taken):
        is_loop = len(set(holders)) == 1 and len({change.new for change in taken}) == len(taken)  # one pod, restarting
    else:
        comes_back = len(set(holders)) < len(holders)
        is_many = len(taken) >= FRESH_REPEATS and mean_interval(times) < MANUAL_SECONDS
        is_loop = comes_back or is_many or is_periodic(times)
    return "loop" if is_loop else "unclear"


PATTERN = Pattern(
    name="leader-flap",
    means="a lock's holder keeps changing",
    fix="read the last holder's log",
    needs=Needs(events=FRESH_REPEATS),
)
RULES: Rules = [Rule(pattern=PATTERN, looks_at=FieldGroup, check=check)]
