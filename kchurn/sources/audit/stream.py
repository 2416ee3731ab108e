"""Opens a log however it was saved, and finds the JSON in it."""

import codecs
import gzip
import io
import json
import os
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any, BinaryIO, cast

from kchurn.model.errors import CannotObserve
from kchurn.sources.lines import MAX_LINE_BYTES

CHUNK_BYTES = 1 << 20
MAX_EXPANSION = 300  # real logs compress 20 to 60 times
EXPANSION_FREE_BYTES = 128 << 20
LOOKAHEAD_CHARACTERS = 8 << 20  # the largest single event in a file that is one JSON document
MAX_FALSE_STARTS = 200  # in a row

_DOCUMENT = re.compile(rb"\s*(\[\s*[\[{\]]|\{\s*\n|\{[^\n]*[\[{,]\s*\n)")
_OPENING = re.compile(r'\{\s*"')


class _Counted(io.RawIOBase):
    def __init__(self, file: BinaryIO) -> None:
        self.file, self.count = file, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size = os.readv(self.file.fileno(), [buffer])
        self.count += size
        return size


class LogStream(ExitStack):
    """A file, or `-`, as UTF-8."""

    def __init__(self, path: str) -> None:
        super().__init__()
        self.name = "standard input" if path == "-" else path
        self.cut_off = False
        self.skipped = 0
        self._raw = _Counted(sys.stdin.buffer if path == "-" else self.enter_context(open(path, "rb")))  # noqa: SIM115
        self._file = cast(io.BufferedIOBase, buffered := io.BufferedReader(self._raw, 1 << 16))
        if buffered.peek(2)[:2] == b"\x1f\x8b":
            self._file = gzip.GzipFile(fileobj=buffered)
        self._expanded = 0
        self._decoder: codecs.IncrementalDecoder | None = None
        head = self._read()
        if encoding := _wide_encoding(head):
            self._decoder = codecs.getincrementaldecoder(encoding)(errors="replace")
            head = self._decoder.decode(head).encode()
        self.head = head.removeprefix(codecs.BOM_UTF8)
        self._unread = self.head

    @property
    def position_bytes(self) -> int:
        return self._raw.count

    @property
    def is_document(self) -> bool:
        """Whether events are spread over lines, or all on one, rather than one to a line."""
        return bool(_DOCUMENT.match(self.head)) or (b"\n" not in self.head and self.head.startswith(b"{"))

    def read(self) -> bytes:
        if self._unread:
            head, self._unread = self._unread, b""
            return head
        chunk = self._read()
        return self._decoder.decode(chunk).encode() if self._decoder else chunk

    def _read(self) -> bytes:
        pieces: list[bytes] = []
        size = 0
        try:
            while not self.cut_off and size < CHUNK_BYTES and (piece := self._file.read1(CHUNK_BYTES)):
                pieces.append(piece)
                size += len(piece)
        except (EOFError, zlib.error, gzip.BadGzipFile, KeyboardInterrupt):
            self.cut_off = True
        self._expanded += size
        if self._expanded > max(EXPANSION_FREE_BYTES, MAX_EXPANSION * self._raw.count):
            raise CannotObserve(f"{self.name} expands more than the limit of {MAX_EXPANSION} times; no audit log does.")
        return b"".join(pieces)

    def objects(self, read: Callable[[], bytes]) -> Iterator[Any]:
        """Each outermost JSON object that fits in the lookahead. A larger one is entered instead."""
        scan = json.JSONDecoder().raw_decode
        decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        text, at, ended, false_starts, since_object = "", 0, False, 0, 0
        while True:
            if not ended and len(text) - at < LOOKAHEAD_CHARACTERS:
                chunks = [read() for _ in range(2 * LOOKAHEAD_CHARACTERS // CHUNK_BYTES)]
                text, at, ended = text[at:] + decoder.decode(b"".join(chunks)), 0, not chunks[-1]
            opening = _OPENING.search(text, at)
            if not opening:
                since_object += len(text) - at
                if ended or since_object > MAX_LINE_BYTES:
                    self.cut_off |= not ended
                    return
                at = len(text) - 64
                continue
            try:
                found, at = scan(text, opening.start())
                false_starts = since_object = 0
                yield found
            except (ValueError, RecursionError):
                at = opening.start() + 1
                false_starts += 1
                self.skipped += false_starts == 1 and (ended or at > 4096)  # the first may be a wrapper of any size
                if false_starts > MAX_FALSE_STARTS:
                    self.cut_off = True
                    return


def _wide_encoding(head: bytes) -> str | None:
    """PowerShell's `>` writes UTF-16."""
    if head[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
        return "utf-16"
    if len(head) >= 8 and not any(head[1:8:2]) and all(head[0:8:2]):
        return "utf-16-le"
    return "utf-16-be" if len(head) >= 8 and not any(head[0:8:2]) and all(head[1:8:2]) else None
