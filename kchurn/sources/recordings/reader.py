"""Reads one recording as far as it is whole, and skims a part that is read only for its objects' last versions."""

import fcntl
import os
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

import zstandard
from msgspec import DecodeError, Struct, json

from kchurn.model.errors import CannotObserve
from kchurn.model.events import Ended, Event, Impact, Interrupted, ListEnded, Notice, Ready, Resumed, WatchChanged
from kchurn.model.snapshot import instant
from kchurn.model.wording import moment
from kchurn.sources.lines import LineTooLong, read_lines
from kchurn.sources.recordings.encoding import FORMAT, VERSION, Header, Outline, read_event, read_trailer
from kchurn.sources.source import shown_name

CHUNK_BYTES = 1 << 16
UNFINISHED_TOPIC = "unfinished"
HELD_BYTES = 32 << 20  # of versions that a later one may yet replace

_HEAD = re.compile(rb'\{"event":"(?P<kind>[\w-]+)","time":(?P<time>\d+(\.\d+)?)[,}]')
# The API server writes its own namespaced types with their names first. Decoding would scan all the rest as well.
_NAMES_FIRST = re.compile(
    rb'"type":"\w+","resource":"([^"\\]+)","body":\{(?:"(?:kind|apiVersion)":"[^"\\]*",)*'
    rb'"metadata":\{"name":"([^"\\]+)",(?:"generateName":"[^"\\]*",)?"namespace":"([^"\\]+)"'
)
_NEED_THE_OBJECTS = {
    str(kind.__struct_config__.tag).encode() for kind in (ListEnded, WatchChanged, Interrupted, Resumed, Ready, Ended)
}


class NotARecording(CannotObserve):
    """In a folder, such a file is left out."""


class Deleted(CannotObserve):
    """A recorder deletes its oldest segments, whoever is reading them."""


def _open(path: str | Path) -> BinaryIO:
    try:
        return open(path, "rb")
    except OSError as error:
        problem = Deleted if isinstance(error, FileNotFoundError) else CannotObserve
        raise problem(f"cannot read {path}: {error.strerror}.") from None


class _Prefix:
    """A file's first bytes, so that every pass over a growing file reads the same."""

    def __init__(self, file: BinaryIO, size_bytes: int) -> None:
        self._file = file
        self._size_bytes = size_bytes
        self._offset = 0

    def read(self, most_bytes: int) -> bytes:
        try:
            data = os.pread(self._file.fileno(), min(most_bytes, self._size_bytes - self._offset), self._offset)
        except OSError as error:
            raise CannotObserve(f"cannot read {self._file.name}: {error.strerror}.") from None
        self._offset += len(data)
        return data


class _Content:
    """A file's decompressed bytes, up to the last that can be had. `error` then says what stopped it, if anything."""

    def __init__(self, file: BinaryIO, size_bytes: int) -> None:
        self._file = file
        self._size_bytes = size_bytes
        self.error: zstandard.ZstdError | None = None

    def lines(self) -> Iterator[bytes]:
        chunks = self._chunks()
        return read_lines(lambda: next(chunks, b""))

    def _chunks(self) -> Iterator[bytes]:
        position = 0
        for chunk in self._read(position, CHUNK_BYTES):
            position += len(chunk)
            yield chunk
        if self.error:
            # A read that fails gives none of the good bytes before the damage, so that part is read again singly.
            yield from self._read(position, 1)

    def _read(self, position: int, chunk_bytes: int) -> Iterator[bytes]:
        source = _Prefix(self._file, self._size_bytes)
        reader = zstandard.ZstdDecompressor().stream_reader(source, read_across_frames=True)  # type: ignore[arg-type]
        try:
            reader.seek(position)
            while chunk := reader.read1(chunk_bytes):
                yield chunk
        except zstandard.ZstdError as error:
            self.error = error


class Recording:
    """A file of `kchurn record` or `kchurn serve --record`, as long as it was when this checked its header."""

    def __init__(self, path: str | Path) -> None:
        self.path = path
        with _open(path) as file:
            self._is_being_written = _is_locked(file)
            self.size_bytes = os.fstat(file.fileno()).st_size
            self.header = self._read_header(file)
            self._trailer = read_trailer(file, self.size_bytes) if self.header.segment else None

    @property
    def name(self) -> str:
        """As it is shown."""
        return shown_name(Path(self.path).name)

    @property
    def is_finished(self) -> bool:
        """Whether it is a segment that was written to its end."""
        return self._trailer is not None

    def _read_header(self, file: BinaryIO) -> Header:
        try:
            header = json.decode(next(_Content(file, self.size_bytes).lines(), b""), type=Header)
        except (ValueError, RecursionError):
            header = None
        if not header or header.format != FORMAT:
            hint = "`kchurn record FILE` makes one; an audit log goes with --audit-log."
            raise NotARecording(f"{self.path} is not a kchurn recording. {hint}")
        if header.version > VERSION:
            newer = f"format {header.version}, newer than the {VERSION} that this kchurn reads"
            raise CannotObserve(f"{self.path} has {newer}. Upgrade kchurn.")
        return header

    @cached_property
    def outline(self) -> Outline:
        """Unless it is a finished segment, this reads it through."""
        if self._trailer:
            return self._trailer
        outline = Outline()
        with _open(self.path) as file:
            for event in self._events(_Content(file, self.size_bytes), condensed_until=0):
                outline.see(event)
        return outline

    def events(self, condensed_until: float = 0) -> Iterator[Event]:
        """Always ends with Ended, however the file does.

        Before `condensed_until`, it may leave out all but each object's last version.
        """
        event = None
        with _open(self.path) as file:
            for event in self._events(_Content(file, self.size_bytes), condensed_until):
                yield event
        if not event:
            raise CannotObserve(f"{self.path} ends before its first event.")

    def _events(self, content: _Content, condensed_until: float) -> Iterator[Event]:
        lines = content.lines()
        keeps_sizes = self.header.keeps_sizes
        last_time = None
        line = b""
        try:
            next(lines, None)
            if condensed_until:
                lines = condensed(lines, condensed_until)
            for line in lines:
                event = read_event(line, keeps_sizes=keeps_sizes)
                if isinstance(event, Ended):
                    yield from self._check_the_rest(lines, content, event.time)
                    yield event
                    return
                last_time = max(last_time or 0, event.time)
                yield event
            is_damaged = False
        except DecodeError:
            is_damaged = line.endswith(b"\n")  # otherwise the writing has only got as far as this line
        except LineTooLong:
            is_damaged = True
        if last_time is not None:
            yield from self._early_end(last_time, is_damaged=is_damaged or bool(content.error))

    def _early_end(self, time: float, *, is_damaged: bool) -> Iterator[Event]:
        when = moment(instant(time))
        # A copy of a recorder's folder holds no lock, so an unfinished segment is never taken for damage.
        if not is_damaged and (self._is_being_written or self.header.segment):
            text = f"The recording is still being written, or was when it stopped; it was read up to {when}."
            yield Notice(time, UNFINISHED_TOPIC, text, Impact.ROUTINE)
            yield Ended(time)
            return
        text = f"The recording is cut off or damaged after {when}; all before that was read."
        yield Notice(time, "truncated", text, Impact.INCOMPLETE)
        yield Ended(time, cut_short=True)

    @staticmethod
    def _check_the_rest(lines: Iterator[bytes], content: _Content, time: float) -> Iterator[Notice]:
        """After the last event comes a checksum of all the others, and then there should be nothing."""
        try:
            has_more = next(lines, None) is not None
        except LineTooLong:
            has_more = True
        if "checksum" in str(content.error):
            text = "The recording fails its checksum: it is damaged somewhere, so any figure may be wrong."
            yield Notice(time, "checksum", text, Impact.INCOMPLETE)
        elif has_more or content.error:
            text = "The recording is whole, but the file has more bytes after its end, which were not read."
            yield Notice(time, "trailing bytes", text, Impact.LIMITED)


def _is_locked(file: BinaryIO) -> bool:
    """`kchurn record` locks its file for as long as it runs."""
    try:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)  # any other error says that the file system has no locks
    return False


class _Names(Struct, frozen=True):
    name: str
    namespace: str = ""


class _Named(Struct, frozen=True):
    metadata: _Names


class _Identity(Struct, frozen=True):
    resource: str
    body: _Named
    context: bool = False


_IDENTITY = json.Decoder(_Identity)


def condensed(lines: Iterator[bytes], until: float) -> Iterator[bytes]:
    """Before `until`, leaves out the versions that later ones replace."""
    latest: dict[object, bytes] = {}
    held_bytes = 0
    for line in lines:
        head = _HEAD.match(line)
        if not head or float(head["time"]) >= until or not line.endswith(b"\n"):
            yield from latest.values()
            yield line
            yield from lines
            return
        is_object = head["kind"] == b"object"
        if is_object:
            key = _key(line, head.end())
            held_bytes += len(line) - len(latest.pop(key, b""))
            latest[key] = line
        if held_bytes >= HELD_BYTES or head["kind"] in _NEED_THE_OBJECTS:
            yield from latest.values()
            latest.clear()
            held_bytes = 0
        if not is_object:
            yield line
    yield from latest.values()


def _key(line: bytes, head_bytes: int) -> object:
    """Two objects never share one. One object may have two, and then merely keeps two versions."""
    has_no_flags = line.endswith(b"}}\n")  # `context` would follow the body
    if has_no_flags and (names := _NAMES_FIRST.match(line, head_bytes)):
        return names.groups()
    try:
        return _IDENTITY.decode(line)
    except (ValueError, RecursionError):
        return object()  # the pipeline may make more of it
