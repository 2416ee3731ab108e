"""A Kubernetes object, decoded only as far as it is asked about.

Its JSON is read a level at a time, so that what did not change is never decoded.
"""

import re
import zlib
from datetime import datetime
from typing import Any, TypeVar

from msgspec import DecodeError, Raw, Struct, ValidationError, json

NOTHING = Raw(b"")
# In an object whose values were digested: the size of its JSON before that. Recordings store it with the object.
SIZE_KEY = "kchurn/size"

_TEXT = json.Decoder(str)

T = TypeVar("T")

MAX_NESTING = 100  # in a decoded value, anything deeper is replaced by its checksum

MAP = json.Decoder(dict[str, Raw])
LIST = json.Decoder(list[Raw])
ANY: json.Decoder[Any] = json.Decoder()

_AS_PARENTHESES = bytes.maketrans(b"[{]}", b"(())")
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[{]}"))
_STRUCTURE = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[\[\]{}]', re.DOTALL)
# Any escape. Group 1 is a surrogate that is not half of a pair.
_ESCAPE = re.compile(rb"\\(?:u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|(u[dD][89a-fA-F]\w\w)|.)")


class ManagedFieldsEntry(Struct, frozen=True, gc=False, rename={"fields": "fieldsV1", "api_version": "apiVersion"}):
    """An entry of managedFields."""

    manager: str = ""
    operation: str = ""
    subresource: str | None = None
    api_version: str = ""
    time: str | None = None
    fields: Raw = Raw(b"{}")

    @property
    def is_client(self) -> bool:
        return self.manager not in ("ancient-changes", "before-first-apply")

    @property
    def identity(self) -> tuple[str, str, str | None, str]:
        """What the API server tells entries apart by. An applier has one entry for all API versions."""
        api_version = self.api_version if self.operation == "Update" else ""
        return self.manager, self.operation, self.subresource, api_version


_ENTRIES = json.Decoder(list[ManagedFieldsEntry])


class Document:
    """One version of an object. `sections` and `metadata` hold their parts as undecoded JSON."""

    __slots__ = ("_entries", "_newest_time", "_stated_size", "body", "metadata", "sections")

    def __init__(self, body: bytes) -> None:
        """Raises DecodeError unless `body` is an object with metadata."""
        self.body = body
        self.sections = decode(MAP, body)
        self._stated_size = self.sections.pop(SIZE_KEY, None)
        self.metadata = decode(MAP, self.sections.get("metadata", NOTHING))
        self._entries: list[ManagedFieldsEntry] | None = None
        self._newest_time: str | None = None

    @property
    def size_bytes(self) -> int:
        """Of its JSON as the server sent it, or 0 if values were digested and the size was not kept."""
        if self._stated_size is not None:
            stated = value(self._stated_size)
            return stated if type(stated) is int and 0 <= stated < 1 << 31 else 0
        return len(self.body)

    def text(self, name: str) -> str:
        """A string in metadata, or the empty one."""
        try:
            return _TEXT.decode(self.metadata[name])
        except (KeyError, ValueError):
            found = value(self.metadata.get(name, NOTHING))
            return found if isinstance(found, str) else ""

    def get(self, section: str, *names: str) -> Any:
        """The value at a path of names, or None."""
        if section == "metadata" and names:
            return dig(value(self.metadata.get(names[0], NOTHING)), *names[1:])
        return dig(value(self.sections.get(section, NOTHING)), *names)

    def string(self, section: str, *names: str) -> str:
        """The string at a path of names. Anything else reads as the empty one."""
        found = self.get(section, *names)
        return found if isinstance(found, str) else ""

    def mapping(self, section: str, *names: str) -> dict[str, Any]:
        """The map at a path of names. Anything else reads as the empty one."""
        found = self.get(section, *names)
        return found if isinstance(found, dict) else {}

    @property
    def labels(self) -> dict[str, str]:
        """Those whose values are strings, as the API requires."""
        labels = self.mapping("metadata", "labels")
        return {name: text for name, text in labels.items() if isinstance(text, str)}

    @property
    def entries(self) -> list[ManagedFieldsEntry]:
        """Its managedFields. Malformed ones read as none."""
        if self._entries is None:
            try:
                self._entries = decode(_ENTRIES, self.metadata.get("managedFields", b"[]"))
            except DecodeError:
                self._entries = []
        return self._entries

    @property
    def newest_time(self) -> str:
        """Of its entries in managedFields, or the empty string."""
        if self._newest_time is None:
            self._newest_time = max([entry.time or "" for entry in self.entries], default="")
        return self._newest_time


def dig(tree: Any, *names: str) -> Any:
    """The value at a path of names in decoded JSON, or None."""
    for name in names:
        if not isinstance(tree, dict):
            return None
        tree = tree.get(name)
    return tree


def maps(items: Any) -> list[dict[str, Any]]:
    """The maps in what should be a list of them."""
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def seconds_of(timestamp: object) -> float | None:
    """Since the epoch, if it is a time."""
    try:
        return datetime.fromisoformat(str(timestamp)).timestamp()
    except (ValueError, OverflowError):
        return None


def _may_be_deep(text: bytes | Raw) -> bool:
    """Removes pairs of brackets from the inside out, which ordinary JSON does not survive for long."""
    brackets = bytes(text).translate(_AS_PARENTHESES, _NOT_BRACKETS)
    for _ in range(MAX_NESTING // 4):
        if len(brackets) < MAX_NESTING:
            return False
        brackets = brackets.replace(b"()", b"")
    return True


def decode(decoder: json.Decoder[T], text: bytes | Raw) -> T:
    """Decodes, mending what is odd but still JSON. Raises DecodeError for the rest."""
    try:
        return decoder.decode(text)
    except ValidationError:
        raise
    except (DecodeError, RecursionError, UnicodeDecodeError):
        return decoder.decode(mend(bytes(text)))


def value(text: bytes | Raw) -> Any:
    """The value of valid JSON. None if it is absent; its text if it is a number too large to hold."""
    if not len(text):
        return None
    if len(text) > 2 * MAX_NESTING and _may_be_deep(text):
        text = mend(bytes(text))  # it might decode, and still be too deep for what walks it next
    try:
        return decode(ANY, text)
    except DecodeError:
        return bytes(text).decode(errors="replace")


def mend(text: bytes) -> bytes:
    """Replaces bad UTF-8, lone surrogates, and containers nested past the limit."""
    text = text.decode(errors="replace").encode()
    text = _ESCAPE.sub(lambda escape: rb"\ufffd" if escape[1] else escape[0], text)
    return _without_deep_containers(text)


def _without_deep_containers(text: bytes) -> bytes:
    pieces = []
    depth = 0
    kept_from = 0
    cut_from = 0
    for token in _STRUCTURE.finditer(text):
        if token[0] in (b"{", b"["):
            depth += 1
            if depth == MAX_NESTING + 1:
                cut_from = token.start()
        elif token[0] in (b"}", b"]"):
            depth -= 1
            if depth == MAX_NESTING:
                checksum = zlib.crc32(text[cut_from : token.end()])
                pieces.append(text[kept_from:cut_from])
                pieces.append(b'"<nested too deeply: %08x>"' % checksum)
                kept_from = token.end()
    if depth > MAX_NESTING:  # the text ends inside such a container
        pieces.append(text[kept_from:cut_from])
    else:
        pieces.append(text[kept_from:])
    return b"".join(pieces)
