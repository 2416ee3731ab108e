"""The same items in another order."""

from kchurn.findings.cause import Cause
from kchurn.findings.verdict import LOOP_SECONDS, Verdict
from kchurn.model.paths import in_pod_template

ROUNDS = 3


def judge(cause: Cause) -> Verdict | None:
    alone = all(step.op == "reordered" for steps in cause.fields.values() for step in steps)
    paths = [
        path
        for path, steps in cause.main.items()
        if sum(step.op == "reordered" for step in steps)
        >= max(1 if alone and in_pod_template(path) else ROUNDS, 0.6 * len(steps))
    ]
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
