"""A condition's transition time moves though the condition does not."""

from kchurn.findings.cause import Cause
from kchurn.findings.verdict import Verdict
from kchurn.model.paths import leaf

TIMER_SECONDS = 30  # any slower, and a timer explains it as well as a loop would


def judge(cause: Cause) -> Verdict | None:
    paths = [
        path
        for path, steps in cause.repeating.items()
        # Only its name tells a transition time from a heartbeat: that is the API's convention for conditions.
        if "transition" in leaf(path).lower()
        and cause.ticking.get(path) == "time"
        and 4 * sum((*path[:-1], "status") in step.update.shape.paths for step in steps) < len(steps)
    ]
    if not paths or cause.interval(paths[0]) > TIMER_SECONDS:
        return None
    return cause.verdict(
        "self-trigger",
        "warning",
        paths,
        verb="moves",
        remark=" while the condition's status stays: the controller may be waking itself",
        advice="The controller should move the transition time only when the status changes (as "
        "meta.SetStatusCondition does), skip a status write that changes nothing, and not reconcile on its own "
        "status updates (GenerationChangedPredicate in controller-runtime).",
    )
