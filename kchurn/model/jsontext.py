"""JSON that is read a level at a time, so that what did not change is never decoded."""

import re
import zlib
from typing import Any, TypeVar

from msgspec import DecodeError, Raw, ValidationError, json

T = TypeVar("T")

MAX_NESTING = 100  # anything deeper is replaced by its checksum, if it is too deep to decode

MAP = json.Decoder(dict[str, Raw])
LIST = json.Decoder(list[Raw])
ANY: json.Decoder[Any] = json.Decoder()

_STRUCTURE = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|[\[\]{}]', re.DOTALL)
_ESCAPE = re.compile(rb"\\(?:u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|(u[dD][89a-fA-F]\w\w)|.)")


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
    try:
        return decode(ANY, text)
    except DecodeError:
        return bytes(text).decode(errors="replace")


def mend(text: bytes) -> bytes:
    """Replaces bad UTF-8, lone surrogates, and containers nested past the limit."""
    text = _ESCAPE.sub(lambda m: rb"\ufffd" if m[1] else m[0], text.decode(errors="replace").encode())
    pieces, depth, kept_from, cut_from = [], 0, 0, 0
    for token in _STRUCTURE.finditer(text):
        if token[0] in (b"{", b"["):
            depth += 1
            if depth == MAX_NESTING + 1:
                cut_from = token.start()
        elif token[0] in (b"}", b"]"):
            depth -= 1
            if depth == MAX_NESTING:
                checksum = zlib.crc32(text[cut_from : token.end()])
                pieces += [text[kept_from:cut_from], b'"<nested too deeply: %08x>"' % checksum]
                kept_from = token.end()
    return b"".join(pieces) + text[kept_from : cut_from if depth > MAX_NESTING else None]
