"""The shapes of a field's values: times, counters, and text with a part that varies."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Literal

from kchurn.changes.excerpt import Excerpt, read, shown
from kchurn.findings.thresholds import MAJOR_SHARE, USUAL_SHARE
from kchurn.model.bounded import memoize
from kchurn.model.wording import shorten

Motion = Literal["time", "counter", "gauge"]
Move = Literal["time", "up", "down"]

_CACHE_BYTES = 2 << 20
_BRIEF_CHARACTERS = 120
MOVES_AN_ODD_ONE = 8  # one in this many may differ: a counter wraps, and `59s` becomes `1m0s`
IDENTIFIER_CHARACTERS = 6  # a shorter word with no digit is just a word

_FAILURE_WORDS = (
    r"error|fail|expired|denied|refused|reset\ by|forbidden|unable|unavailable|cannot|invalid|not\ found"
    r"|time[d\ ]*out|deadline\ exceeded"
)
_FAILURE = re.compile(_FAILURE_WORDS, re.IGNORECASE)
_FAILURE_CODE = re.compile(r"\b(?:40[1349]|429|50[0234])\b(?! [a-z]+s\b)")  # `500 objects` is a count
_NONE = "(?:0|false|none|null|<nil>)"
# Three ways to name a failure and report none: `0 checks failed`, `errors: 0`, and a setting such as `timeout=5m`.
_NO_FAILURE = re.compile(
    rf"""(?<![\w./-])(?:no|zero|without|0(?:(?:/|\ of\ )\d+)?)\ (?:\w+s\ )?(?:{_FAILURE_WORDS})
    |(?:error|fail|unavailable|invalid)[a-z]{{0,10}}"?
        (?:={_NONE}(?=\ )|[:=]\ ?{_NONE}(?=\.?$|\.\ |[,;)\]}}\n]|\ \w+[:=]))
    |timeout(?:[:=\ ]\ ?|\ of\ )\d[\d.hms]*\b(?!\ exceeded|\ reached)
    """,
    re.IGNORECASE | re.VERBOSE,
)

_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*"
_TIME = re.compile(
    rf"""(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,?\ )?                           # a weekday
    (?:\d{{4}}[-/]\d\d[-/]\d\d[T\ _]|\d\d?[-/.]\d\d?[-/.]\d{{4}},?\ |             # a date in figures
       \d\d?[\ -]{_MONTH}[\ -]\d{{2,4}},?\ |{_MONTH}\ +\d\d?,?\ (?:\d{{4}},?\ )?)?  # or with its month's name
    (?<![\d:])\d\d?[:-]\d\d[:-]\d\d(?![\d:])(?:[.,]\d+)?(?:\ ?[AP]M)?             # the time of day
    (?:Z|\ ?[+-]\d\d:?\d\d)?(?:\ m=[+-][\d.]+)?                                   # a zone; Go's monotonic clock
    |\b20\d{{6}}[T-]?\d{{6}}Z?\b                                                  # 20260107T144600Z
    |\b(?:1[5-9]|2[0-1])\d{{8}}(?:\d{{3}}|\d{{6}}|\d{{9}}|\.\d+)?\b               # since the epoch
    """,
    re.VERBOSE,
)
_RFC_3339 = re.compile(rb'"\d{4}-\d\d-\d\d[T ]')
_NUMBER = re.compile(r"\d{1,30}(?:\.\d{1,30})?")
_WHOLE_NUMBER = re.compile(rb'"?(\d{1,30})"?')
_WORD = re.compile(r"[^\s,;:=\"'()\[\]{}<>]+")
_MASK = "\0"


@memoize(weigh=lambda stored, _: 2 * len(stored), budget_bytes=_CACHE_BYTES)
def text(stored: bytes) -> str:
    found = read(stored)
    if isinstance(found, Excerpt):
        return found.text
    if isinstance(found, str):
        return found
    return stored.decode(errors="replace")


def brief(stored: bytes) -> object:
    """A value as evidence."""
    found = shown(stored)
    return shorten(found, _BRIEF_CHARACTERS) if isinstance(found, str) else found


def whole_number(stored: bytes) -> int | None:
    found = _WHOLE_NUMBER.fullmatch(stored)
    return int(found[1]) if found else None


def first_number(words: str) -> float | None:
    found = _NUMBER.search(words)
    return float(found[0]) if found else None


def last_number(words: str) -> float | None:
    found = _numbers(words)
    return found[-1] if found else None


def instant_seconds(stored: bytes) -> float | None:
    """The time that an RFC 3339 value gives."""
    if not _RFC_3339.match(stored):
        return None
    try:
        found = datetime.fromisoformat(stored.strip(b'"').decode())
    except ValueError:
        return None
    return (found if found.tzinfo else found.replace(tzinfo=UTC)).timestamp()


def motion(pairs: Sequence[tuple[bytes, bytes]]) -> Motion | None:
    """How a field's (old, new) values move, if they are a time, a counter or a measurement that seldom repeats."""
    moves = [move(old, new) for old, new in pairs if old and new]
    comes_and_goes = len(moves) < max(len(pairs) - 1, 1)
    recurs = len({new for _, new in pairs}) <= MAJOR_SHARE * len(pairs)
    odd_ones = len(moves) // MOVES_AN_ODD_ONE
    if comes_and_goes or recurs or moves.count(None) > odd_ones:
        return None
    if 2 * moves.count("time") >= len(moves):
        return "time"
    if min(moves.count("up"), moves.count("down")) <= odd_ones:
        return "counter"
    return "gauge"


def move(old: bytes, new: bytes) -> Move | None:
    """How a value moved, if only its times or its numbers did."""
    return _move((old, new))


@memoize(weigh=lambda pair, _: sum(map(len, pair)), budget_bytes=_CACHE_BYTES)
def _move(pair: tuple[bytes, bytes]) -> Move | None:
    old, new = pair
    before = _TIME.sub(_MASK, text(old))
    after = _TIME.sub(_MASK, text(new))
    if before == after:
        return "time" if _MASK in after else None
    if _NUMBER.sub(_MASK, before) != _NUMBER.sub(_MASK, after):
        return None
    return "up" if _numbers(after) > _numbers(before) else "down"


def without_times(words: str) -> str:
    return _TIME.sub(_MASK, words)


def _numbers(words: str) -> list[float]:
    return [float(number) for number in _NUMBER.findall(words)]


def stable_part(texts: Sequence[str]) -> str | None:
    """The sentence that all of `texts` are, with `…` for identifiers that differ. None if they are no such thing."""
    stable = set.intersection(*(set(_WORD.findall(one)) for one in texts))
    varying = [word for one in texts for word in _WORD.findall(one) if word not in stable]
    identifiers = [word for word in varying if len(word) >= IDENTIFIER_CHARACTERS or any(map(str.isdigit, word))]
    if not varying or len(identifiers) < USUAL_SHARE * len(varying):
        return None
    sentence = _WORD.sub(lambda word: word[0] if word[0] in stable else "…", _TIME.sub("…", texts[-1]))
    is_pem = "-----" in sentence
    if " " not in sentence or len(stable) < 2 or is_pem:
        return None
    return sentence


def tells_of_failure(words: str, *, by_code: bool = True) -> bool:
    """Whether a message says that something went wrong, in words or, if `by_code`, with an HTTP status."""
    if by_code and _FAILURE_CODE.search(words):
        return True
    return bool(_FAILURE.search(words) and _FAILURE.search(_NO_FAILURE.sub("", words)))
