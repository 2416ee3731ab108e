"""A field gets a new, meaningless value of one shape each time."""

from kchurn.changes.excerpt import Excerpt, identity, read
from kchurn.findings.cause import Cause
from kchurn.findings.verdict import LOOP_SECONDS, Verdict

ROUNDS = 6
MIN_CHARACTERS = 6


def _length(stored: bytes) -> int:
    """Of a value that could be random. 0 for anything else: prose, a list, a measurement."""
    found = read(stored)
    if isinstance(found, Excerpt):
        return found.size_bytes
    token = isinstance(found, int) or (isinstance(found, str) and (" " not in found or "-----BEGIN" in found))
    return len(str(found)) if token else 0


def judge(cause: Cause) -> Verdict | None:
    paths = []
    for path, steps in cause.repeating.items():
        lengths = [_length(step.new) for step in steps]
        unique = len({identity(step.new) for step in steps}) == len(steps) >= ROUNDS
        if unique and path not in cause.ticking and min(lengths) >= max(MIN_CHARACTERS, 0.8 * max(lengths)):
            paths.append(path)
    if not paths or cause.counts_pods:
        return None
    return cause.verdict(
        "regenerated",
        "warning" if cause.interval(paths[0]) < (10 if cause.restarts_pods else 1) * LOOP_SECONDS else "info",
        paths,
        verb="gives a never-repeating value to",
        remark=": it may be generating one on every pass",
        advice="Look for a random function in a template that is rendered again and again (randAlphaNum or "
        "genSelfSignedCert in a Helm chart). Generate the value once, and reuse the stored one afterwards. If it "
        "is a password, whatever read an earlier value may already be locked out.",
    )
