"""The one kind of bounded store: a dict that knows how much it holds, and which entries go first."""

import math
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

K = TypeVar("K")
V = TypeVar("V")

REFILL_SHARE = 0.8  # of its limit, to which a full store is emptied, so that choosing what goes is rare
MEMO_ENTRY_BYTES = 300  # a slot in the dict, and the headers of a small key and value
SMALL_MEMO_BYTES = 1 << 20

_MISSING: Any = object()
_take = dict.pop  # on every write, where super() would double the cost


class Bounded(dict[K, V]):
    """Holds at most `limit` entries, or with `weigh`, entries whose weights add up to `limit`.

    Read it as a dict, which leaves the order alone. Change it only through the methods here.
    `put` and `use` drop what was used longest ago. An owner that chooses for itself calls `add`, and later `excess`.
    """

    def __init__(self, limit: int, weigh: Callable[[K, V], int] = lambda _key, _value: 1) -> None:
        super().__init__()
        self.limit = limit
        self.held = 0  # an owner that changes an entry's weight in place adds the difference here
        self._weigh = weigh

    @property
    def is_over(self) -> bool:
        return self.held > self.limit

    @property
    def surplus(self) -> int:
        """The weight that a full store has yet to lose before it has room again."""
        return self.held - math.ceil(self.limit * REFILL_SHARE)

    def put(self, key: K, value: V) -> None:
        """Keeps it as the newest entry, unless it alone is over the limit."""
        self.add(key, value)
        if self.held <= self.limit:
            return
        if self._weigh(key, value) > self.limit:
            self.pop(key)
        for oldest, _ in self.excess():
            if oldest != key:
                self.pop(oldest)

    def use(self, key: K, make: Callable[[], V]) -> V:
        """The entry for `key`, made if there is none. It is now the newest."""
        found = self.touch(key)
        if found is None:
            found = make()
            self.put(key, found)
        return found

    def touch(self, key: K) -> V | None:
        """The entry for `key`, if there is one. It is now the newest."""
        found = _take(self, key, None)
        if found is not None:
            self[key] = found
        return found

    def add(self, key: K, value: V) -> None:
        """Keeps it as the newest entry, and drops nothing."""
        old = _take(self, key, _MISSING)
        if old is not _MISSING:
            self.held -= self._weigh(key, old)
        self[key] = value
        self.held += self._weigh(key, value)

    def pop(self, key: K, default: None = None) -> V | None:  # type: ignore[override]
        """Removes it. Unlike a dict's, a missing key is no error."""
        if key not in self:
            return default
        value: V = _take(self, key)
        self.held -= self._weigh(key, value)
        return value

    def clear(self) -> None:
        super().clear()
        self.held = 0

    def excess(self, worth: Callable[[V], Any] | None = None) -> Iterator[tuple[K, V]]:
        """If the store is over its limit, yields entries for the caller to remove or shrink, until it has room again.

        The oldest come first, or those of the least `worth`.
        """
        if not self.is_over:
            return
        keys = sorted(self, key=lambda key: worth(self[key])) if worth else list(self)
        for key in keys:
            if self.surplus <= 0:
                return
            yield key, self[key]


class Memo(Bounded[K, V]):
    """`memo[key]` is `compute(key)`. `weigh` estimates the bytes that a key and its result hold.

    A hit costs no bookkeeping, so the oldest go even if they are in use. Whatever repeats is soon back.
    """

    def __init__(self, compute: Callable[[K], V], *, weigh: Callable[[K, V], int], budget_bytes: int) -> None:
        super().__init__(budget_bytes, lambda key, value: MEMO_ENTRY_BYTES + weigh(key, value))
        self._compute = compute

    def __missing__(self, key: K) -> V:
        value = self._compute(key)
        self.put(key, value)
        return value


def memoize(
    *, weigh: Callable[[Any, Any], int], budget_bytes: int = SMALL_MEMO_BYTES
) -> Callable[[Callable[[K], V]], Callable[[K], V]]:
    """A `Memo` as a decorator, in place of `lru_cache` where keys or results can be large."""
    return lambda compute: Memo(compute, weigh=weigh, budget_bytes=budget_bytes).__getitem__
