"""The shapes of a field's values: times, counters, and text with a part that varies."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import lru_cache
from typing import Literal

from kchurn.changes.excerpt import Excerpt, read, shown
from kchurn.model.wording import shorten

Motion = Literal["time", "counter", "gauge"]

_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*"
_TIME = re.compile(
    rf"""(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,?\ )?
    (?:\d{{4}}[-/]\d\d[-/]\d\d[T\ _]|\d\d?[-/.]\d\d?[-/.]\d{{4}},?\ |
       \d\d?[\ -]{_MONTH}[\ -]\d{{2,4}},?\ |{_MONTH}\ +\d\d?,?\ (?:\d{{4}},?\ )?)?
    (?<![\d:])\d\d?[:-]\d\d[:-]\d\d(?![\d:])(?:[.,]\d+)?(?:\ ?[AP]M)?(?:Z|\ ?[+-]\d\d:?\d\d)?(?:\ m=[+-][\d.]+)?
    |\b20\d{{6}}[T-]?\d{{6}}Z?\b
    |\b(?:1[5-9]|2[0-1])\d{{8}}(?:\d{{3}}|\d{{6}}|\d{{9}}|\.\d+)?\b""",
    re.VERBOSE,
)
_NUMBER = re.compile(r"\d{1,30}(?:\.\d{1,30})?")
_WORD = re.compile(r"[^\s,;:=\"'()\[\]{}<>]+")


@lru_cache(4096)
def text(stored: bytes) -> str:
    found = read(stored)
    return (
        found.text
        if isinstance(found, Excerpt)
        else found
        if isinstance(found, str)
        else stored.decode(errors="replace")
    )


def brief(stored: bytes) -> object:
    """A value as evidence."""
    found = shown(stored)
    return shorten(found, 120) if isinstance(found, str) else found


def instant_seconds(stored: bytes) -> float | None:
    """The time that an RFC 3339 value gives."""
    if stored[5:6] != b"-" or stored[11:12] not in (b"T", b" "):
        return None
    try:
        found = datetime.fromisoformat(stored[1:-1].decode())
        return (found if found.tzinfo else found.replace(tzinfo=UTC)).timestamp()
    except ValueError:
        return None


def moves(pairs: Sequence[tuple[bytes, bytes]]) -> Motion | None:
    """How a field's (old, new) values move, if they are a time, a counter or a measurement that seldom repeats."""
    kinds = [_move(text(old), text(new)) for old, new in pairs if old and new]
    if not kinds or len(kinds) < len(pairs) - 1 or len({new for _, new in pairs}) <= 0.6 * len(pairs):
        return None
    allowed = len(kinds) // 8  # a counter may wrap, and `59s` becomes `1m0s`
    if kinds.count(None) > allowed:
        return None
    if 2 * kinds.count("time") >= len(kinds):
        return "time"
    return "counter" if min(kinds.count("up"), kinds.count("down")) <= allowed else "gauge"


@lru_cache(4096)
def _move(old: str, new: str) -> Literal["time", "up", "down"] | None:
    old, new = _TIME.sub("\0", old), _TIME.sub("\0", new)
    if old == new:
        return "time" if "\0" in new else None
    if _NUMBER.sub("\0", old) != _NUMBER.sub("\0", new):
        return None
    before, after = ([float(number) for number in _NUMBER.findall(side)] for side in (old, new))
    return "up" if after > before else "down"


def stable_part(texts: Sequence[str]) -> str | None:
    """The sentence that all of `texts` are, with `…` for identifiers that differ. None if they are no such thing."""
    stable = set.intersection(*(set(_WORD.findall(one)) for one in texts))
    varying = [word for one in texts for word in _WORD.findall(one) if word not in stable]
    identifiers = [word for word in varying if len(word) >= 6 or any(map(str.isdigit, word))]
    sentence = _WORD.sub(lambda word: word[0] if word[0] in stable else "…", _TIME.sub("…", texts[-1]))
    is_sentence = " " in sentence and len(stable) >= 2 and "-----" not in sentence
    return sentence if is_sentence and varying and len(identifiers) >= 0.8 * len(varying) else None
