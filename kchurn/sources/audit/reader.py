"""Reads one log from its start to its end, and keeps count of what in it was no event."""

import io
import re
from collections import Counter
from collections.abc import Iterator

from kchurn.sources import lines
from kchurn.sources.audit import exports
from kchurn.sources.audit.document import JsonDocument
from kchurn.sources.audit.native import BROKEN_JSON, DECODER, AuditEvent, Found, any_fault

MAX_OTHER_LINES = 500  # in a block with no sign of an event; more are counted without being looked at

_UNINDENTED = re.compile(rb"\n[^\s}]")
# The start of an object or an array, as opposed to a prefix such as `[pod/name]`.
_JSON_START = re.compile(rb'\s*(\{\s*("|$)|\[\s*([\[{"]|$))')


class LogReader:
    """Takes a log's blocks in order. Most hold an event a line, but a JSON document may start on any line."""

    def __init__(self) -> None:
        self.events = 0
        self.unreadable: Counter[str] = Counter()  # by reason
        self.other_lines = 0
        self.gave_up = False  # on the rest of a line that may have held any number of events
        self._document: JsonDocument | None = None

    def read(self, block: bytes) -> list[AuditEvent]:
        """Raises LineTooLong."""
        if not self._document:
            if events := _all_intact(block) or _all_prefixed(block):
                self.events += len(events)
                return events
            if self._skip_other_lines(block):
                return []
        return self._count([one for passage in _passages(block) for one in self._read_passage(passage)])

    def finish(self) -> list[AuditEvent]:
        return self._count(self._abandon_document())

    def _skip_other_lines(self, block: bytes) -> bool:
        """A folder may hold gigabytes of other logs."""
        line_count = block.count(b"\n")
        if line_count <= MAX_OTHER_LINES or exports.may_hold_event(block):
            return False
        if block.startswith((b"{\n", b"[\n", b"{\r", b"[\r")) and not self.other_lines:
            return False  # a document whose events come later
        if not block.isspace():
            self.other_lines += line_count
        return True

    def _read_passage(self, passage: bytes) -> Iterator[Found]:
        """A line and the indented ones after it. A document takes them at once, which saves a call a line."""
        if not self._document and passage.startswith((b"{\n", b"{\r\n")) and (tree := exports.whole_value(passage)):
            yield from exports.events_in_tree(tree)
            return
        text = io.BytesIO(passage)
        if not self._document:
            yield from self._read_line(text.readline())
        if (document := self._document) and (rest := passage[text.tell() :]):
            yield from self._feed(document, rest)
            if not document.broken or not exports.may_hold_event(rest):
                return
            # The parser does not say where it stopped. What is read a second time still counts once.
        for line in text:
            yield from self._read_line(line)

    def _read_line(self, line: bytes) -> Iterator[Found]:
        if document := self._document:
            yield from self._feed(document, line)
            if not document.broken or not exports.may_hold_event(line):
                return
            # The line that broke the document may be the start of something else.
        if len(line) > exports.MAX_TEXT_BYTES or len(line) >= lines.MAX_LINE_BYTES:
            yield from self._read_long_line(line)
        elif _opens_document(line):
            yield from self._feed(JsonDocument(), line)
        elif found := exports.events_in_line(line):
            yield from found
        elif not line.isspace():
            self.other_lines += 1

    def _read_long_line(self, line: bytes) -> Iterator[Found]:
        is_whole = len(line) < lines.MAX_LINE_BYTES or line.endswith(b"\n")
        if not exports.may_hold_event(line):
            if not is_whole:
                raise lines.LineTooLong
            self.other_lines += 1
        elif event := exports.intact_event(line):
            yield event
        else:
            document = JsonDocument()
            start = 0 if _JSON_START.match(line) else max(line.find(b'{"'), 0)
            yield from self._feed(document, line[start:])
            self.gave_up = self.gave_up or document.broken

    def _feed(self, document: JsonDocument, text: bytes) -> Iterator[Found]:
        """The document is kept for the next line if it goes on."""
        yield from document.feed(text)
        self._document = document if document.is_open else None
        if document.broken:
            yield from self._abandon_document()

    def _abandon_document(self) -> list[Found]:
        if not self._document:
            return []
        found = self._document.salvage()
        self._document = None
        return [*found, BROKEN_JSON]

    def _count(self, found: list[Found]) -> list[AuditEvent]:
        events = [one for one in found if isinstance(one, AuditEvent)]
        self.events += len(events)
        self.unreadable.update(one.reason for one in found if not isinstance(one, AuditEvent))
        return events


def _all_intact(block: bytes) -> list[AuditEvent]:
    """The usual case, in one call: every line is an event as the API server wrote it."""
    try:
        events = DECODER.decode_lines(block)
    except (ValueError, RecursionError):
        return []
    return [] if any_fault(events) else events


def _all_prefixed(block: bytes) -> list[AuditEvent]:
    """As `kubectl logs` gives them: every line is such an event after a prefix."""
    events = []
    for line in io.BytesIO(block):
        event = exports.intact_event(line)
        if not event:
            return []
        events.append(event)
    return events


def _passages(block: bytes) -> Iterator[bytes]:
    start = 0
    for unindented in _UNINDENTED.finditer(block):
        end = unindented.start() + 1
        yield block[start:end]
        start = end
    yield block[start:]


def _opens_document(line: bytes) -> bool:
    """Whether a line starts JSON and leaves it to go on, as opposed to being whole or being cut off."""
    if not line.rstrip().endswith((b"{", b"[", b",")) or not _JSON_START.match(line):
        return False
    opened = line.count(b"{") + line.count(b"[")
    closed = line.count(b"}") + line.count(b"]")
    return opened > closed
