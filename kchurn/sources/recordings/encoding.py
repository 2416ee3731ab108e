"""A recording's lines: a header, events, and in a finished segment the outline that a timeline needs.

What an earlier release wrote is lifted to today's values here.
"""

import os
import re
import secrets
import struct
from typing import Annotated, BinaryIO

import zstandard
from msgspec import DecodeError, Meta, Raw, Struct, json, structs

from kchurn import __version__
from kchurn.kube.documents import SIZE_KEY, decode
from kchurn.kube.release_numbers import parse_release
from kchurn.model.changes import DIGEST_PREFIX
from kchurn.model.events import (
    WRITES,
    Event,
    Impact,
    Interrupted,
    Notice,
    ObjectSeen,
    Ready,
    Recorded,
    Resumed,
    Started,
)
from kchurn.model.identities import account_of
from kchurn.model.requests import RequestsLogged
from kchurn.model.snapshot import FindingSpan

FORMAT = "kchurn-recording"
VERSION = 2  # a new kind of event needs a new one, so that an older release says "upgrade" and not "damaged"
LEVEL = 3  # Zstandard's default
LAST_TIME = 2.5e11  # the year 9892: later ones have no date
SIZES_KEPT_FROM = (0, 3)  # the first release to store the size that an object had before its values were digested

_DIGEST = re.compile(rb'"%s[0-9a-f]{16}"' % DIGEST_PREFIX.encode())
_OBJECT_PREFIX = b'{"event":"object",'
_UNRELIABLE = re.compile(rb'"impact": ?"unreliable"')  # release 0.2 had this second grade of incomplete
# Release 0.1 stored a notice's topic alone. These are the topics that meant more than a detail.
_IMPACT_OF_TOPIC = {
    "secrets": Impact.ROUTINE,
    "metrics": Impact.LIMITED,
    "namespace": Impact.INCOMPLETE,
    "truncated": Impact.INCOMPLETE,
}

_EVENT: json.Decoder[Event] = json.Decoder(Recorded | RequestsLogged | Interrupted | Resumed)

MAX_OUTLINE_BYTES = 4 << 20  # a segment's is a few kilobytes, so a larger claim is damage

# It is stored in a "skippable frame", which every Zstandard reader passes over. The frame's head is repeated as the
# last of its content, so that it can be found from the file's end.
_SKIPPABLE_MAGIC = 0x184D2A50
_HEAD = struct.Struct("<II")  # the magic number, and the size of the content

_Time = Annotated[float, Meta(ge=0, lt=LAST_TIME)]


class Segment(Struct, frozen=True):
    """Where a file belongs among those of `serve --record`."""

    run: str  # random, and new each time that the program starts
    number: int
    cluster: str  # a digest of the server's certificate authority, or else of its address

    def follows(self, other: "Segment") -> bool:
        return self.run == other.run and self.number == other.number + 1


class Header(Struct, frozen=True, omit_defaults=True):
    """`version` is the format's, and `kchurn` that of the program which wrote it."""

    format: str
    version: int
    kchurn: str = ""
    nonce: str = ""  # keys `--redact` on replay, so that a replay gives the same bytes each time
    segment: Segment | None = None

    @property
    def keeps_sizes(self) -> bool:
        release = parse_release(self.kchurn)
        return release is not None and release.is_from(SIZES_KEPT_FROM)


class _Carrier(Struct):
    """In format 1, a notice with the topic "carrier" holds an event of a kind that the format lacks."""

    carries: Raw


def new_stream() -> "zstandard.ZstdCompressionObj":
    return zstandard.ZstdCompressor(level=LEVEL, write_checksum=True).compressobj()


def header_line(segment: Segment | None = None) -> bytes:
    return json.encode(Header(FORMAT, VERSION, __version__, secrets.token_hex(16), segment)) + b"\n"


def event_line(event: Event) -> bytes:
    return json.encode(event).replace(b"\n", b" ") + b"\n"  # in JSON a raw newline can only be white space


def read_event(line: bytes, *, keeps_sizes: bool = True) -> Event:
    """Raises DecodeError for a line that is no event."""
    if not line.startswith(_OBJECT_PREFIX):
        line = _UNRELIABLE.sub(b'"impact":"incomplete"', line)
    event = decode(_EVENT, line)
    if isinstance(event, Notice) and event.topic == "carrier":
        event = decode(_EVENT, json.decode(line, type=_Carrier).carries)
    elif isinstance(event, Notice):
        event = _lifted_notice(event)
    elif isinstance(event, RequestsLogged) and not event.watches:  # up to 0.2.0, they were only among the requests
        watches = (one for one in event.requests if one.is_watch and account_of(one.client.acting_user))
        event = structs.replace(event, watches=tuple(watches))
    elif isinstance(event, ObjectSeen) and not keeps_sizes and _DIGEST.search(event.body):
        event = _with_unknown_size(event)
    if not 0 <= event.time < LAST_TIME:
        raise DecodeError("a time that has no date")
    if isinstance(event, Interrupted) and not event.time <= event.until < LAST_TIME:
        raise DecodeError("a gap that ends before it begins, or never")
    return event


def _with_unknown_size(event: ObjectSeen) -> ObjectSeen:
    body = bytes(event.body)
    if not body.endswith(b"}"):  # it is no object, which the pipeline reports
        return event
    return structs.replace(event, body=Raw(b'%s,"%s":0}' % (body[:-1], SIZE_KEY.encode())))


def _lifted_notice(notice: Notice) -> Notice:
    if notice.topic == "namespace" and notice.text:  # up to 0.2.0, only its text named the namespace
        notice = structs.replace(notice, namespace=notice.namespace or notice.text.partition('"')[2].partition('"')[0])
    if notice.impact is not Impact.DETAIL:
        return notice
    if notice.topic.startswith("absent "):
        return structs.replace(notice, impact=Impact.ABSENT, namespace=notice.topic.removeprefix("absent "))
    return structs.replace(notice, impact=_IMPACT_OF_TOPIC.get(notice.topic, Impact.DETAIL))


class Outline(Struct, omit_defaults=True):
    """It is built by showing it each event in turn. Segments store it: add fields, rename none."""

    context: str = ""
    start: _Time | None = None  # None: counting never began
    end: _Time = 0
    writes: dict[int, int] = {}  # by second since the epoch
    gaps: list[tuple[float, float]] = []
    findings: list[FindingSpan] | None = None  # None: they were not looked for
    in_gap: bool = False

    def see(self, event: Event) -> None:
        self.end = max(self.end, event.time)
        if isinstance(event, ObjectSeen):
            if self.start is not None and is_write(event) and not self.in_gap:
                second = int(event.time)
                self.writes[second] = self.writes.get(second, 0) + 1
        elif isinstance(event, Started):
            self.context = event.context
        elif isinstance(event, Ready) and self.start is None:
            self.start = event.time
        elif isinstance(event, Interrupted):
            self.gaps.append((event.time, event.until))
            self.in_gap = True
        elif isinstance(event, Resumed):
            self.in_gap = False


def is_write(event: ObjectSeen) -> bool:
    return event.type in WRITES and not event.context


def as_trailer(outline: Outline) -> bytes:
    stream = new_stream()
    packed = stream.compress(json.encode(outline)) + stream.flush()
    head = _HEAD.pack(_SKIPPABLE_MAGIC, len(packed) + _HEAD.size)
    return head + packed + head


def read_trailer(file: BinaryIO, size_bytes: int) -> Outline | None:
    """None if the file's first `size_bytes` do not end in a sound one."""
    try:
        magic, content_bytes = _HEAD.unpack(os.pread(file.fileno(), _HEAD.size, size_bytes - _HEAD.size))
        if magic != _SKIPPABLE_MAGIC or not _HEAD.size < content_bytes < min(size_bytes, MAX_OUTLINE_BYTES):
            return None
        packed = os.pread(file.fileno(), content_bytes - _HEAD.size, size_bytes - content_bytes)
        return json.decode(zstandard.decompress(packed, max_output_size=MAX_OUTLINE_BYTES), type=Outline)
    except (struct.error, zstandard.ZstdError, DecodeError):
        return None
