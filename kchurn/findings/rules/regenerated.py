"""A field gets a new, meaningless value of one shape each time."""

import re

from kchurn.changes.excerpt import Excerpt, identity, read
from kchurn.findings.cause import Cause
from kchurn.findings.verdict import LOOP_SECONDS, Verdict
from kchurn.model.changes import DIGEST_PREFIX
from kchurn.model.paths import Path, leaf
from kchurn.model.resources import SECRETS

ROUNDS = 6
MIN_CHARACTERS = 6


def _length(stored: bytes) -> int:
    """Of a value that could be random. 0 for anything else: prose, a list, a measurement."""
    found = read(stored)
    if isinstance(found, Excerpt):
        return found.size_bytes
    token = isinstance(found, int) or (isinstance(found, str) and (" " not in found or re.search(r"[\w+/]{32}", found)))
    return len(str(found)) if token else 0


def _is_figure(cause: Cause, path: Path) -> bool:
    """A time, a counter or a measurement. A long whole number that jumps about is none of these."""
    whole_number = cause.fields[path][-1].new.strip(b'"').isdigit()
    return path in cause.ticking and not (cause.ticking[path] == "gauge" and whole_number)


def judge(cause: Cause) -> Verdict | None:
    paths = []
    for path, steps in cause.repeating.items():
        lengths = [_length(step.new) for step in steps]
        unique = len({identity(step.new) for step in steps}) == len(steps) >= ROUNDS
        if unique and not _is_figure(cause, path) and min(lengths) >= max(MIN_CHARACTERS, 0.8 * max(lengths)):
            paths.append(path)
    if not paths or cause.counts_pods:
        return None
    fast = cause.interval(paths[0]) < (10 if cause.restarts_pods and leaf(paths[0]) != "image" else 1) * LOOP_SECONDS
    digested = str(read(cause.fields[paths[0]][-1].new)).startswith(DIGEST_PREFIX)
    redacted = digested and cause.trace.key.resource != SECRETS  # then a counter or a message looks the same
    return cause.verdict(
        "regenerated",
        "warning" if fast and not redacted else "info",
        paths,
        verb="gives a never-repeating value to",
        remark=": it may be generating one on every pass" + ", or it may be a redacted counter or text" * redacted,
        advice="Look for a random function in a template that is rendered again and again (randAlphaNum or "
        "genSelfSignedCert in a Helm chart). Generate the value once, and reuse the stored one afterwards. If it "
        "is a password, whatever read an earlier value may already be locked out.",
    )
