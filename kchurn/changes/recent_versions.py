"""The recent versions of the objects written last, so that the screen can compare from a marked change."""

from collections import OrderedDict

from msgspec import Struct

from kchurn.model.query import MarkedChange
from kchurn.model.resources import ObjectKey
from kchurn.model.snapshot import instant

OBJECT_SHARE = 1 / 8  # of the budget, so that one large object cannot push out all the others
MAX_VERSIONS = 500  # of one object: four minutes of a fast loop
OBJECT_BYTES = 300  # a _Run, its list and its place in the order
VERSION_BYTES = 120


class _Run(Struct, gc=False):
    """The time of some writes in a row, and the body that each left, oldest first."""

    versions: list[tuple[float, bytes]]
    last_number: int = 0
    held_bytes: int = 0


class RecentVersions:
    """A write goes by its number among its object's. Bodies stay as they came, so keeping one takes no work."""

    def __init__(self, budget_bytes: int) -> None:
        self.budget_bytes = budget_bytes
        self.held_bytes = 0
        self._object_bytes = budget_bytes * OBJECT_SHARE
        self._runs: OrderedDict[ObjectKey, _Run] = OrderedDict()
        self._pinned: tuple[MarkedChange, bytes] | None = None

    def add(self, key: ObjectKey, number: int, time: float, body: bytes) -> None:
        run = self._runs.pop(key, None)
        if run:
            self.held_bytes -= run.held_bytes
        if not run or number != run.last_number + 1:
            run = _Run([], held_bytes=OBJECT_BYTES)
        run.versions.append((time, body))
        run.last_number = number
        run.held_bytes += VERSION_BYTES + len(body)
        while len(run.versions) > MAX_VERSIONS or (run.held_bytes > self._object_bytes and run.versions):
            _, oldest = run.versions.pop(0)
            run.held_bytes -= VERSION_BYTES + len(oldest)
        self._runs[key] = run
        self.held_bytes += run.held_bytes
        while self.held_bytes > self.budget_bytes:
            _, stalest = self._runs.popitem(last=False)
            self.held_bytes -= stalest.held_bytes

    def pin(self, marked: MarkedChange) -> bytes | None:
        """The object as that change left it. It is then kept until another one is asked for."""
        if self._pinned and self._pinned[0] == marked:
            return self._pinned[1]
        run = self._runs.get(marked.key)
        if not run or not 0 <= run.last_number - marked.number < len(run.versions):
            return None
        time, body = run.versions[marked.number - run.last_number - 1]
        if instant(time) != marked.time:  # the numbers have started again
            return None
        self._pinned = (marked, body)
        return body
