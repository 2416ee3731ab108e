"""When each writer updated which objects: what a wave is found in."""

from array import array
from bisect import bisect_left
from dataclasses import dataclass, field

from kchurn.model.changes import Change, Shape
from kchurn.model.resources import ObjectKey
from kchurn.tally.recent import Recent

MAX_WRITERS = 2000
MAX_ENTRIES = 300_000  # in all, at 28 bytes each
FORGET_SECONDS = 4 * 3600


@dataclass(eq=False)
class WriteLog:
    resource: str
    writer: str | None
    times: "array[float]" = field(default_factory=lambda: array("d"))
    sizes: "array[int]" = field(default_factory=lambda: array("I"))
    keys: list[ObjectKey] = field(default_factory=list)
    shapes: list[Shape] = field(default_factory=list)
    count: int = 0

    def cut(self, entries: int) -> None:
        del self.times[:entries], self.sizes[:entries], self.keys[:entries], self.shapes[:entries]


class WriteLogs(Recent[tuple[str, str | None], WriteLog]):
    def __init__(self) -> None:
        super().__init__(MAX_WRITERS)

    def add(self, change: Change) -> None:
        identity = change.key.resource, change.shape.writer.name
        log = self.touch(identity, lambda: WriteLog(*identity))
        log.times.append(max(change.time, log.times[-1]) if log.times else change.time)  # no-ops are known late
        log.sizes.append(change.size_bytes)
        log.keys.append(change.key)
        log.shapes.append(change.shape)
        log.count += 1

    def advance(self, now: float) -> None:
        entries = 0
        for log in self.values():
            if log.times and log.times[0] < now - FORGET_SECONDS - 60:
                log.cut(bisect_left(log.times, now - FORGET_SECONDS))
            entries += len(log.times)
        while entries > MAX_ENTRIES:
            longest = max(self.values(), key=lambda log: len(log.times))
            entries -= len(longest.times) // 4 + 1
            longest.cut(len(longest.times) // 4 + 1)
