"""A message that says the same thing with a new identifier each time."""

import re

from kchurn.findings import values
from kchurn.findings.cause import Cause
from kchurn.findings.verdict import LOOP_SECONDS, Verdict
from kchurn.model.paths import is_private, spell
from kchurn.model.wording import shorten

_FAILURE = re.compile(r"err|fail|denied|refused|forbidden|unable|cannot|invalid|time[d ]*out|\b[45]\d\d\b", re.I)


def judge(cause: Cause) -> Verdict | None:
    for path, steps in cause.repeating.items():
        texts = [values.text(step.new) for step in steps]
        if cause.counts_pods or cause.ticking.get(path) == "time" or len(set(texts)) < 0.8 * len(texts):
            continue
        stable = values.stable_part(texts)
        if not stable or (path in cause.ticking and not _FAILURE.search(stable)):  # `5 of 100 done` is progress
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
