"""A message that says the same thing with a new identifier each time."""

import re
from collections import Counter

from kchurn.findings import values
from kchurn.findings.cause import REPEATS, Cause
from kchurn.findings.verdict import LOOP_SECONDS, Verdict
from kchurn.model.paths import is_private, spell
from kchurn.model.wording import shorten

_FAILURE = re.compile(
    r"(?<!no )(?<!0 )error|fail|expired|denied|refused|reset by|forbidden|unable|unavailable|cannot|invalid|not found"
    r"|time[d ]*out|\b(40[1349]|429|50[0234])\b",
    re.IGNORECASE,
)


def judge(cause: Cause) -> Verdict | None:
    for path, steps in cause.repeating.items():
        seen = Counter(values.text(step.new) for step in steps)
        texts = [text for text, times in seen.items() if times == 1]  # `Reconciling` may come between the errors
        stable = len(texts) >= REPEATS and values.stable_part(texts)
        if not stable:
            continue
        # `5 of 100 done` is progress and `synced at 14:46` a heartbeat, unless they tell of a failure.
        if (cause.counts_pods or cause.ticking.get(path) in ("time", "counter")) and not _FAILURE.search(stable):
            continue
        quoted = "" if is_private(cause.trace.key.resource, spell(path)) else f': "{shorten(stable, 160)}"'
        return cause.verdict(
            "volatile-text",
            "warning" if cause.interval(path) < LOOP_SECONDS else "info",
            [path],
            verb="rewrites",
            remark=f" with the same message and a new identifier{quoted}",
            advice="Deal with what the message says first: each failed attempt may be writing it, and each write "
            "may wake the controller to try again with no backoff. The writer should keep request IDs, ports and "
            "times out of stored messages, and log them instead.",
            stable_text=stable,
            values=cause.recent_values(path)[-2:],
        )
    return None
