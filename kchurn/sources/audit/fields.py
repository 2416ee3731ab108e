"""Looks up a record's fields however a shipper spelt or flattened their names."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from typing import Any

from msgspec import DecodeError

from kchurn.kube import documents
from kchurn.model.bounded import memoize

NAME_BYTES = 120  # the headers of a name and of its bare form
MAX_EPOCH_SECONDS = 1e11  # the year 5138, so a larger number counts milliseconds or less

# Azure's mark of a column's type or time zone, the index of a first item, and all punctuation.
_DECORATION = re.compile(r"_[sgdt]$| \[UTC\]$|[._\[]0\]?$|[^A-Za-z0-9]")


def weigh_names(names: tuple[str, ...], _: object) -> int:
    """For a memo by a record's keys. A record that was flattened with its bodies has thousands."""
    return sum(NAME_BYTES + 2 * len(name) for name in names)


@memoize(weigh=lambda name, _: 2 * len(name))
def bare(name: str) -> str:
    """`user.username`, `user_username` and `User/Username[0]` are all `userusername`."""
    return _DECORATION.sub("", name).lower()


def prefix_before(mark: str, names: Iterable[str]) -> str | None:
    """What a shipper put before the field `mark`, such as `kubernetes.audit.`. The shortest wins."""
    prefixes = [name.partition(mark)[0] for name in map(bare, names) if mark in name]
    return min(prefixes, key=len, default=None)


class Fields:
    """One record. A path finds its value whether the parts are nested, joined in one key, or JSON in a string."""

    def __init__(self, record: dict[str, Any], prefix: str = "") -> None:
        self._values = dict(zip(_bare_names(tuple(record)), record.values(), strict=True))
        self._prefix = prefix
        self._children: dict[str, Fields] = {}

    def get(self, path: str) -> Any:
        """`path` is names with dots between them."""
        return self._find(_parts(path))

    def text(self, *paths: str) -> str | None:
        """The text at the first of the paths that has any."""
        for path in paths:
            value = self.get(path)
            if isinstance(value, str) and value.startswith('["'):
                value = _first(_parsed(value))
            if isinstance(value, str) and value:
                return value
            if type(value) is int:
                return str(value)
        return None

    def number(self, *paths: str) -> Any:
        """A whole number, even if it was quoted. Anything else is given as it is, for the decoder to refuse."""
        for path in paths:
            value = self.get(path)
            if value in (None, ""):
                continue
            try:
                return int(float(value))
            except (TypeError, ValueError, OverflowError):
                return value
        return None

    def time(self, *paths: str) -> str | None:
        """In RFC 3339 if it can be read. A time with no zone is in UTC, as the API server writes it."""
        for path in paths:
            value = self.get(path)
            if value in (None, ""):
                continue
            try:
                return _instant(value).isoformat()
            except (TypeError, ValueError, OverflowError, OSError):
                return "unreadable"
        return None

    def tree(self, path: str) -> dict[str, Any] | None:
        value = _parsed(self.get(path))
        return value if isinstance(value, dict) else None

    def _find(self, parts: tuple[str, ...]) -> Any:
        name = self._prefix
        for taken, part in enumerate(parts, start=1):
            name += part
            if name not in self._values:
                continue
            if taken == len(parts):
                return _first(self._values[name])
            if name not in self._children:
                child = _parsed(_first(self._values[name]))
                self._children[name] = Fields(child if isinstance(child, dict) else {})
            value = self._children[name]._find(parts[taken:])
            if value is not None:
                return value
        return None


@memoize(weigh=weigh_names)
def _bare_names(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(map(bare, names))


@lru_cache(256)
def _parts(path: str) -> tuple[str, ...]:
    return tuple(map(bare, path.split(".")))


def _first(value: Any) -> Any:
    """Elasticsearch and Splunk give a field as an array of its values."""
    if isinstance(value, list):
        return value[0] if value else None
    return value


def _parsed(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    try:
        return documents.decode(documents.ANY, value.encode(errors="replace"))
    except DecodeError:  # an empty cell, or the word None
        return None


def _instant(value: Any) -> datetime:
    if isinstance(value, int | float | Decimal) or str(value).replace(".", "").isdigit():
        seconds = float(value)
        for _ in ("milliseconds", "microseconds", "nanoseconds"):
            if seconds > MAX_EPOCH_SECONDS:
                seconds /= 1000
        return datetime.fromtimestamp(seconds, UTC)
    instant = datetime.fromisoformat(str(value).removesuffix(" UTC"))
    return instant if instant.tzinfo else instant.replace(tzinfo=UTC)
