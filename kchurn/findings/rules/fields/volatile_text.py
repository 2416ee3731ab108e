"""A message that says the same thing with a new identifier each time."""

from collections import Counter

from kchurn.findings import values
from kchurn.findings.field_groups import FieldGroup, field_result, recent_values
from kchurn.findings.rule import Clue, Pattern, Result, Rule, Rules
from kchurn.findings.thresholds import COMPARED_VALUES, HOT_SECONDS
from kchurn.model.findings import Needs, Progress
from kchurn.model.paths import Path
from kchurn.model.wording import shorten
from kchurn.state.evidence.evidence import Evidence

_QUOTED_CHARACTERS = 160

_FAILING = (
    "Deal with what the message says first: each failed attempt may be writing it, and each write may wake the "
    "controller to try again with no backoff. "
)
_ADVICE = "The writer should keep request IDs, ports and times out of stored messages, and log them instead."


def check(evidence: Evidence, group: FieldGroup) -> Result | None:
    for path, changes in group.repeating.items():
        if not any(b" " in change.new for change in changes):
            continue  # no sentence, which is cheaper to see than its stable part
        seen = Counter(values.text(change.new) for change in changes)
        texts = [text for text, times in seen.items() if times == 1]  # `Reconciling` may come between the errors
        stable = values.stable_part(texts) if len(texts) >= COMPARED_VALUES else None
        if stable and (progress := _progress(group, path, stable)):
            return _result(evidence, group, path, stable=stable, progress=progress)
    return None


def _progress(group: FieldGroup, path: Path, stable: str) -> Progress | None:
    """None where the message is another pattern's, or is work: `synced at 14:46`, or `5 of 100 done`."""
    if values.tells_of_failure(stable):
        return "loop"
    if group.counts_pods or group.activity or group.motions.get(path) in ("time", "counter"):
        return None
    return "loop" if group.interval(path) < HOT_SECONDS else "unclear"


def _result(evidence: Evidence, group: FieldGroup, path: Path, *, stable: str, progress: Progress) -> Result:
    remark = f'each says "{shorten(stable, _QUOTED_CHARACTERS)}"'
    advice = _ADVICE
    if values.tells_of_failure(stable):
        advice = _FAILING + advice
    elif progress == "unclear":
        advice = f"If each identifier stands for something new, this is work. If not: {advice}"
    return field_result(
        evidence,
        group,
        [path],
        progress=progress,
        clue=Clue.VOLATILE_TEXT,
        verb="rewrites",
        remark=remark,
        advice=advice,
        details={"stable_text": stable, "values": recent_values(group, path, 1)},
    )


PATTERN = Pattern(
    name="volatile-text",
    means="one message with ever new identifiers",
    fix="fix the error; keep request IDs out of status",
    needs=Needs(events=COMPARED_VALUES),
)
RULES: Rules = [Rule(pattern=PATTERN, looks_at=FieldGroup, check=check)]
