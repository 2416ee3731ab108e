"""Each written object as it was before its first write, which is where its net change starts."""

from msgspec import Struct

from kchurn.model.resources import ObjectKey

ENTRY_BYTES = 200  # a FirstVersion and its place in the dictionary
SHED_TO_SHARE = 0.5  # of the room: shedding sorts every entry, so it must be rare


class FirstVersion(Struct, gc=False):
    """`packed` is the body as the store of last versions held it, so keeping it takes no work."""

    packed: bytes
    seen: float
    writes: int = 1  # since then


class FirstVersions:
    """One that is dropped starts again at its object's next write."""

    def __init__(self) -> None:
        self.by_key: dict[ObjectKey, FirstVersion] = {}
        self.held_bytes = 0

    def keep(self, key: ObjectKey, packed: bytes, seen: float) -> None:
        self.by_key[key] = FirstVersion(packed, seen)
        self.held_bytes += ENTRY_BYTES + len(packed)

    def drop(self, key: ObjectKey) -> None:
        if first := self.by_key.pop(key, None):
            self.held_bytes -= ENTRY_BYTES + len(first.packed)

    def shed(self, room_bytes: float) -> None:
        """Those with the fewest writes go, the oldest first."""
        for key, _ in sorted(self.by_key.items(), key=lambda pair: pair[1].writes):
            if self.held_bytes <= room_bytes * SHED_TO_SHARE:
                return
            self.drop(key)
