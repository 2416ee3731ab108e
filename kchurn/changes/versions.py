"""The one store of objects' bodies: each one's last version, and what it was before its first write.

Bodies are compressed against a sample: a sibling's body. The few that were written last stay decoded, ready to compare.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from operator import attrgetter

import zstandard
from msgspec import Struct

from kchurn.kube.documents import Document
from kchurn.model.bounded import Bounded
from kchurn.model.resources import ObjectKey
from kchurn.model.settings import Memory

ENTRY_BYTES = 520  # a Version, its key and their strings
FIRST_ENTRY_BYTES = 200
MIN_PACKED_BYTES = 1000  # below this compression costs more than it saves
MAX_SAMPLE_BYTES = 32_768
LEVEL = -3  # against level 1: three fifths of the time, for a fifth more bytes
LEAST_SIBLINGS = 8  # of one owner, from which a sample of their own saves more than it takes
SHED_BODIES_SHARE = 0.9  # of the entries: the warmest tenth are the ones whose diffs matter

# A context watch runs ahead of a counted one or behind it, so its version of the same object has a slot of its own.
_Slot = ObjectKey | tuple[ObjectKey]


class Version(Struct, gc=False):
    """What is remembered of an object. `version` is its resourceVersion, and `seen` is when that arrived."""

    key: ObjectKey
    uid: str
    version: str
    seen: float
    timely: bool  # seen as it was written
    owner: ObjectKey | None
    packed: bytes = b""  # empty while it is kept decoded, and once it is dropped
    sample: bytes = b""  # the sibling's body that it was compressed against; empty if it was not compressed
    size_bytes: int = 0  # of its JSON, where that was seen
    entry_age_seconds: float | None = 0  # of its newest time in managedFields, at `seen`; None if it was only listed
    is_age_known: bool = True  # false while that age was counted only from the list, for want of the server's clock
    context: bool = False  # kept only for a recorder, and found only by those who ask for context


class FirstVersion(Struct, gc=False):
    """An object before its first write. It takes over the bytes of a last version, so keeping it takes no work."""

    packed: bytes
    sample: bytes
    seen: float
    writes: int = 1  # since then


class Versions:
    """Over its budget it drops the coldest last versions, and counts them in `dropped`.

    A first version that is dropped starts again at its object's next write.
    """

    def __init__(self, memory: Memory) -> None:
        self.dropped = 0
        self.evicted_resources: set[str] = set()  # those of which whole entries were dropped
        self.children: dict[ObjectKey, dict[str, int]] = {}  # how many of each resource an owner has
        self.last: Bounded[_Slot, Version] = Bounded(memory.versions(), lambda _, one: ENTRY_BYTES + len(one.packed))
        self.firsts: Bounded[ObjectKey, FirstVersion] = Bounded(
            memory.first_versions, lambda _, first: FIRST_ENTRY_BYTES + len(first.packed)
        )
        self._decoded: Bounded[_Slot, Document] = Bounded(
            memory.decoded_versions, lambda _, document: ENTRY_BYTES + len(document.body)
        )
        self._slots: defaultdict[tuple[str, bool], dict[_Slot, None]] = defaultdict(dict)  # by resource and context
        self._samples: dict[tuple[str, ObjectKey | None], bytes] = {}  # by resource and owner
        # Making a compressor takes three times as long as using it, but each holds 140 KB.
        self._compressor_for = lru_cache(1)(_compressor)

    def __len__(self) -> int:
        """Context aside."""
        return sum(len(slots) for (_, context), slots in self._slots.items() if not context)

    def __iter__(self) -> Iterator[Version]:
        """Context too."""
        return iter([self.last[slot] for slots in self._slots.values() for slot in slots])

    def get(self, key: ObjectKey, *, context: bool = False) -> Version | None:
        return self.last.get((key,) if context else key)

    def of(self, resource: str, namespace: str | None, *, context: bool = False) -> Iterator[Version]:
        versions = [self.last[slot] for slot in self._slots.get((resource, context), ())]
        return (version for version in versions if namespace in (None, version.key.namespace))

    def document(self, version: Version) -> Document | None:
        if version.packed:
            return _unpack(version)
        return self._decoded.get(_slot_of(version))

    def first(self, key: ObjectKey) -> tuple[FirstVersion, Document] | None:
        """The object before its first write, if it has had one."""
        first = self.firsts.get(key)
        return (first, _unpack(first)) if first else None

    def put(self, version: Version, document: Document | None, *, hot: bool) -> None:
        """A `hot` one is kept decoded. Once there is no room for it, the oldest of those are packed."""
        slot = _slot_of(version)
        old = self.last.get(slot)
        old_document = self._decoded.pop(slot)
        if not old:
            self._slots[version.key.resource, version.context][slot] = None
            self._count_child(version, 1)
        else:
            if old.version != version.version:
                self._count_write(old, version, old_document)
            if old.owner != version.owner:
                self._count_child(version, 1)
                self._count_child(old, -1)
        self.last.add(slot, version)
        if document:
            version.size_bytes = document.size_bytes
            if hot:
                self._keep_decoded(slot, document)
            else:
                self._pack(version, document.body)
        if self.last.is_over:
            self._shed()

    def touch(self, version: Version, seen: float) -> None:
        version.seen = seen
        self.last.touch(_slot_of(version))

    def remove(self, version: Version) -> None:
        slot = _slot_of(version)
        del self._slots[version.key.resource, version.context][slot]
        self.last.pop(slot)
        self._decoded.pop(slot)
        if not version.context:
            self.firsts.pop(version.key)
        self._count_child(version, -1)

    def _keep_decoded(self, slot: _Slot, document: Document) -> None:
        self._decoded.add(slot, document)
        if self._decoded.is_over:
            self._pack_coldest()

    def _pack_coldest(self) -> None:
        """In order of name, so that siblings follow each other and share a compressor."""
        coldest = []
        for slot, document in self._decoded.excess():
            self._decoded.pop(slot)
            coldest.append((self.last[slot], document.body))
        coldest.sort(key=lambda cold: cold[0].key.order())
        for version, body in coldest:
            self._pack(version, body)

    def _pack(self, version: Version, body: bytes) -> None:
        if len(body) >= MIN_PACKED_BYTES:
            version.sample = self._sample_for(version, body)
            compressor = self._compressor_for(version.sample)
            # The compressor's result keeps the allocation of its worst case, which a copy sheds.
            body = bytes(memoryview(compressor.compress(body)))
        version.packed = body
        self.last.held += len(body)

    def _sample_for(self, version: Version, body: bytes) -> bytes:
        """Objects of one resource are much alike, and those of one owner are nearly the same."""
        resource = version.key.resource
        owner = version.owner
        if owner and self.children[owner][resource] < LEAST_SIBLINGS:
            owner = None
        if (resource, owner) not in self._samples:
            self._samples[resource, owner] = body[:MAX_SAMPLE_BYTES]
            if owner:  # a resource's own is never freed, and there are few of those
                self.last.held += len(self._samples[resource, owner])
        return self._samples[resource, owner]

    def _count_write(self, old: Version, new: Version, old_document: Document | None) -> None:
        if old.uid != new.uid:
            self.firsts.pop(old.key)
        elif first := self.firsts.get(old.key):
            first.writes += 1
        elif body := old_document.body if old_document else old.packed:
            self.firsts.add(old.key, FirstVersion(body, old.sample, old.seen))
            for key, _ in self.firsts.excess(attrgetter("writes")):
                self.firsts.pop(key)

    def _count_child(self, version: Version, amount: int) -> None:
        if version.owner:
            children = self.children.setdefault(version.owner, {})
            children[version.key.resource] = children.get(version.key.resource, 0) + amount
            if not children[version.key.resource]:
                self.last.held -= len(self._samples.pop((version.key.resource, version.owner), b""))
            if not any(children.values()):
                del self.children[version.owner]

    def _shed(self) -> None:
        """Drops the coldest first: their bodies, and then, if that is not enough, whole entries."""
        for _, version in islice(self.last.excess(), int(len(self.last) * SHED_BODIES_SHARE)):
            self._drop_body(version)
        for _, version in self.last.excess():
            self._drop_body(version)
            self.remove(version)
            if not version.context:
                self.evicted_resources.add(version.key.resource)

    def _drop_body(self, version: Version) -> None:
        if version.packed:
            self.dropped += 1
            self.last.held -= len(version.packed)
            version.packed = b""


def _dictionary(sample: bytes) -> zstandard.ZstdCompressionDict:
    return zstandard.ZstdCompressionDict(sample, dict_type=zstandard.DICT_TYPE_RAWCONTENT)


def _compressor(sample: bytes) -> zstandard.ZstdCompressor:
    return zstandard.ZstdCompressor(level=LEVEL, dict_data=_dictionary(sample))


def _unpack(version: Version | FirstVersion) -> Document:
    if not version.sample:
        return Document(version.packed)
    return Document(zstandard.ZstdDecompressor(dict_data=_dictionary(version.sample)).decompress(version.packed))


def _slot_of(version: Version) -> _Slot:
    return (version.key,) if version.context else version.key
