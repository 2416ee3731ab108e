"""Recordings: a Zstandard stream of JSON lines, a header and then events. docs/formats.md describes it."""

import os
import secrets
from collections.abc import Iterator
from functools import cached_property, partial
from pathlib import Path

import zstandard
from msgspec import DecodeError, Struct, json

from kchurn import __version__
from kchurn.model.errors import CannotObserve, WrongUsage
from kchurn.model.events import Ended, Event, Notice, Ready, Recorded, Tick
from kchurn.model.jsontext import decode
from kchurn.model.snapshot import instant
from kchurn.sources.lines import LineTooLong, read_lines

FORMAT, VERSION = "kchurn-recording", 1
ENDING_BYTES = 512  # kept free under --max-size for the last event and the frame's end
LAST_TIME = 2.5e11  # the year 9892: later ones have no date

_EVENT: json.Decoder[Recorded] = json.Decoder(Recorded)


class Header(Struct):
    format: str
    version: int
    kchurn: str = ""
    nonce: str = ""  # keys `--redact` on replay, so that a replay gives the same bytes each time


class Recorder:
    """Writes events. The file is made at the first one, so that a failed login overwrites nothing."""

    def __init__(self, path: str, *, force: bool, max_bytes: int | None, level: int = 3) -> None:
        self.path, self.force, self.max_bytes = Path(path), force, max_bytes
        if self.path.is_dir() or not self.path.parent.is_dir():
            raise WrongUsage(
                f"cannot record to {path}: {'it is a folder' if self.path.is_dir() else 'no such folder'}."
            )
        if os.path.lexists(path) and not force:
            raise WrongUsage(f"{path} exists. Choose another name, or overwrite it with --force.")
        self.size_bytes = 0
        self.full = False
        self._compressor = zstandard.ZstdCompressor(level=level, write_checksum=True).compressobj()
        self._unflushed_bytes = 0
        self._descriptor: int | None = None

    def write(self, event: Event) -> None:
        if self._descriptor is None:
            self._open()
        line = json.encode(event).replace(b"\n", b" ") + b"\n"  # in JSON a raw newline can only be white space
        if isinstance(event, Ended):
            self._append(self._compressor.compress(line) + self._compressor.flush())
            return
        if not self.full and not self._fits(line):
            self._flush()
            self.full = not self._fits(line)
        if not self.full:
            self._unflushed_bytes += len(line)
            self._append(self._compressor.compress(line))
            if isinstance(event, Tick | Ready):
                self._flush()

    def close(self) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)

    def _fits(self, line: bytes) -> bool:
        """Even if it did not compress at all."""
        worst = self.size_bytes + (self._unflushed_bytes + len(line)) * 1.01 + ENDING_BYTES
        return self.max_bytes is None or worst <= self.max_bytes

    def _open(self) -> None:
        try:
            if self.force and self.path.is_file():
                self.path.unlink()  # a new file, so that it has the new mode and no other reader
            device = self.force and self.path.exists()
            self._descriptor = os.open(self.path, os.O_WRONLY | (0 if device else os.O_CREAT | os.O_EXCL), 0o600)
        except OSError as error:
            raise CannotObserve(f"cannot record to {self.path}: {error.strerror}.") from None
        self._append(
            self._compressor.compress(json.encode(Header(FORMAT, VERSION, __version__, secrets.token_hex(16))) + b"\n")
        )
        self._flush()

    def _flush(self) -> None:
        self._append(self._compressor.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK))
        self._unflushed_bytes = 0

    def _append(self, data: bytes) -> None:
        assert self._descriptor is not None
        try:
            while data:
                written = os.write(self._descriptor, data)
                self.size_bytes += written
                data = data[written:]
        except OSError as error:
            raise CannotObserve(
                f"cannot write {self.path}: {error.strerror}. What was saved until now still opens."
            ) from None


class Recording:
    def __init__(self, path: str | Path) -> None:
        self.path = path
        try:
            header = json.decode(next(self._lines(), b""), type=Header)
        except OSError as error:
            raise CannotObserve(f"cannot read {path}: {error.strerror}.") from None
        except (zstandard.ZstdError, ValueError, RecursionError):
            header = None
        if not header or header.format != FORMAT:
            raise CannotObserve(
                f"{path} is not a kchurn recording. `kchurn record FILE` makes one; an audit log goes with --audit-log."
            )
        if header.version > VERSION:
            raise CannotObserve(
                f"{path} has format {header.version}, newer than the {VERSION} that this kchurn reads. Upgrade kchurn."
            )
        self.header = header

    def _lines(self) -> Iterator[bytes]:
        with open(self.path, "rb") as file:
            reader = zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True)
            yield from read_lines(partial(reader.read1, 1 << 16))

    def events(self) -> Iterator[Event]:
        """Always ends with Ended, however the file does."""
        last: Event | None = None
        lines = self._lines()
        next(lines)
        try:
            for line in lines:
                event = decode(_EVENT, line)
                if not 0 <= event.time < LAST_TIME:
                    break
                yield (last := event)
        except (zstandard.ZstdError, DecodeError, LineTooLong):
            pass
        if last is None:
            raise CannotObserve(f"{self.path} ends before its first event.")
        if not isinstance(last, Ended):
            when = f"{instant(last.time):%Y-%m-%d %H:%M:%S} UTC"
            yield Notice(
                last.time, "truncated", f"The recording is cut off or damaged after {when}; all before that was read."
            )
            yield Ended(last.time, cut_short=True)

    @cached_property
    def span(self) -> tuple[float, float]:
        """From when it counts to when it ends."""
        marks = [event for event in self.events() if isinstance(event, Ready | Ended)]
        return marks[0].time, marks[-1].time
