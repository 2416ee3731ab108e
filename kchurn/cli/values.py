"""Flags' values, as people type them."""

import math
import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import click
import durationpy

from kchurn.model.events import KubeProxy
from kchurn.model.findings import PATTERNS
from kchurn.model.settings import Moment

MAX_SECONDS = 10 * 366 * 86400

_UNITS = {
    "": 1,
    "k": 10**3,
    "m": 10**6,
    "g": 10**9,
    "t": 10**12,
    "ki": 1 << 10,
    "mi": 1 << 20,
    "gi": 1 << 30,
    "ti": 1 << 40,
}


class Parsed(click.ParamType[Any]):
    def __init__(self, name: str, parse: Callable[[str], object], hint: str) -> None:
        self.name, self._parse, self._hint = name, parse, hint

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value.strip()) if isinstance(value, str) else value
        except (ValueError, KeyError, OverflowError):
            self.fail(f"{value!r} is not {self._hint}.", param, ctx)


def _require(condition: object) -> None:
    if not condition:
        raise ValueError


def seconds(text: str) -> float:
    text = re.sub(r"\s+", "", text.lower())
    text = re.sub(r"(?<=[\d.])(s)ec(ond)?s?|(m)in(ute)?s?|(h)(ou)?rs?|(d)ays?", lambda unit: unit[0][0], text)
    _require(re.fullmatch(r"[\d.]+|([\d.]+(ms|s|m|h|d))+", text))
    found = durationpy.from_str(text).total_seconds() if text[-1].isalpha() else float(text)
    _require(found <= MAX_SECONDS)
    return float(found)


def _positive_seconds(text: str) -> float:
    _require(found := seconds(text))
    return found


def size_bytes(text: str) -> int:
    found = re.fullmatch(r"([\d.]+) ?([kmgt]i?)?b?", text.lower())
    _require(found)
    assert found
    return int(float(found[1]) * _UNITS[found[2] or ""])


def _at_least(least_bytes: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        _require((found := size_bytes(text)) >= least_bytes)
        return found

    return parse


def _rate(text: str) -> float:
    found = float(re.sub(r"/m(in)?$", "", text))
    _require(0 <= found < math.inf)
    return found


def moment(text: str) -> Moment:
    if clock := re.fullmatch(r"([01]?\d|2[0-3]):([0-5]\d)(?::([0-5]\d))?Z?", text):
        return Moment("midnight", int(clock[1]) * 3600 + int(clock[2]) * 60 + int(clock[3] or 0))
    if re.match(r"\d{4}-", text):
        found = datetime.fromisoformat(text)
        return Moment("epoch", (found if found.tzinfo else found.replace(tzinfo=UTC)).timestamp())
    return Moment("start" if text.startswith("+") else "end", seconds(text.lstrip("+-")))


def kube_proxy(text: str) -> KubeProxy:
    if text.lower() == "none":
        return KubeProxy(runs=False, basis="--kube-proxy says that none runs")
    found = re.fullmatch(r"v?(1\.\d{1,3}(?:\.\d{1,3})?)(?:[-+][\w.+-]+)?(?::(iptables|ipvs|nftables))?", text.lower())
    _require(found)
    assert found
    return KubeProxy(True, found[1], found[2], basis=f"kube-proxy {found[1]} was given by --kube-proxy")


def _allowance(text: str) -> tuple[str, str]:
    pattern, colon, target = text.partition(":")
    _require(pattern in (*PATTERNS, "max-rate", "*") and (target or not colon))
    return pattern, target or "*"


def _namespaces(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",")]
    _require(all(re.fullmatch(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", name) for name in names))
    return names


def _address(text: str) -> tuple[str, int]:
    host, colon, port = text.rpartition(":")
    _require(0 <= int(port) < 65536)
    return host.strip("[]") or ("0.0.0.0" if colon else "127.0.0.1"), int(port)


DURATION = Parsed("duration", _positive_seconds, "a duration above zero, such as 90, 90s or 1m30s")
DURATION_OR_ZERO = Parsed("duration", seconds, "a duration such as 90, 90s or 1m30s")
SIZE = Parsed("size", size_bytes, "a size such as 200MB or 1GiB")
FILE_SIZE = Parsed("size", _at_least(4000), "a size of at least 4KB, such as 200MB or 1GiB")
MEMORY = Parsed("size", _at_least(64 << 20), "a size of at least 64MiB, such as 512MiB or 2GiB")
RATE = Parsed("rate", _rate, "a number of writes a minute")
MOMENT = Parsed(
    "time", moment, "a time such as 2026-01-07T14:46:00Z, 14:46 (UTC), 10m (before the end) or +10m (from the start)"
)
KUBE_PROXY = Parsed(
    "version[:mode]", kube_proxy, "a version such as 1.31.4, 1.33:nftables (or iptables, ipvs), or none"
)
ALLOWANCE = Parsed(
    "pattern[:object]", _allowance, f"PATTERN or PATTERN:OBJECT, with one of {', '.join(PATTERNS)}, max-rate or *"
)
NAMESPACES = Parsed("name", _namespaces, "the name of a namespace")
ADDRESS = Parsed("host:port", _address, "an address such as 127.0.0.1:9747, or :9747 for every interface")
