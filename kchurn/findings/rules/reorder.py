"""The same items in another order."""

from kchurn.findings.cause import Cause, Step
from kchurn.findings.verdict import LOOP_SECONDS, Verdict
from kchurn.model.paths import Path, in_pod_template

ROUNDS = 3


def _reorders(path: Path, steps: list[Step]) -> bool:
    reorders = [step for step in steps if step.op == "reordered"]
    if in_pod_template(path) and any(all(edit.op == "reordered" for edit in step.update.edits) for step in reorders):
        return True  # once is enough: it restarted pods for nothing
    return len(reorders) >= max(ROUNDS, 0.6 * len(steps))


def judge(cause: Cause) -> Verdict | None:
    paths = [path for path, steps in cause.main.items() if _reorders(path, steps)]
    if not paths:
        return None
    return cause.verdict(
        "reorder",
        "warning" if cause.restarts_pods or cause.interval(paths[0]) < LOOP_SECONDS else "info",
        paths,
        verb="reorders",
        remark=": the items stay the same",
        advice="The writer may be building this list from a map or a set, whose order is random. It should sort "
        "the items before it compares or writes them. Look for a newer version of it, or report this to its authors.",
        values=cause.recent_values(paths[0])[-2:],
    )
