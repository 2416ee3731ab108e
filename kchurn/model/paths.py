"""Where a field is, and how an operator would say it."""

import json
import re
from collections.abc import Callable
from functools import lru_cache

Item = tuple[tuple[str, str], ...]  # a list item, by its keys: (("type", "Ready"),)
Path = tuple[str | int | Item, ...]

_BRACKETS = re.compile(r'\["(.*?)"\]|\[.*?\]')
_PLAIN = re.compile(r"[A-Za-z_][A-Za-z0-9_-]*")


@lru_cache(16384)
def spell(path: Path) -> str:
    """For example `status.conditions[type=Ready].status` or `metadata.annotations["example.io/seen"]`."""
    parts = []
    for step in path:
        if isinstance(step, tuple):
            parts.append("[" + ",".join(f"{name}={value}" for name, value in step) + "]")
        elif isinstance(step, str) and _PLAIN.fullmatch(step):
            parts.append(f".{step}")
        else:
            parts.append(f"[{json.dumps(step, ensure_ascii=False)}]")
    return "".join(parts).removeprefix(".")


def leaf(path: Path) -> str:
    """The last name in a path."""
    return next((step for step in reversed(path) if isinstance(step, str)), "")


def without_items(path: Path) -> Path:
    """The same field in any item of its lists."""
    return tuple(step for step in path if isinstance(step, str))


def in_pod_template(path: Path) -> bool:
    return path[:2] == ("spec", "template")


def is_private(resource: str, spelt: str) -> bool:
    """Whether a field holds ConfigMap data or an env value, which stay out of anything meant to be pasted."""
    data = resource == "configmaps" and re.match(r"(data|binaryData)\b", spelt)
    return bool(data or re.search(r"(^|\.)env\b|last-applied|/original", spelt))


@lru_cache(16)
def spelt_matcher(globs: tuple[str, ...]) -> Callable[[str], bool]:
    """Tests whether a spelt path is at or under any glob. Only `*` and `?` are special: brackets are part of paths.

    A glob may also leave out the brackets and quotes: `metadata.annotations.example.io/*`.
    """
    choices = "|".join(re.escape(glob).replace(r"\*", ".*").replace(r"\?", ".") for glob in globs)
    pattern = re.compile(rf"(?:{choices})(?:$|[.\[])", re.DOTALL)

    @lru_cache(16384)
    def matches(spelt: str) -> bool:
        dotted = _BRACKETS.sub(lambda found: f".{found[1]}" if found[1] else "", spelt)
        return bool(globs and (pattern.match(spelt) or pattern.match(dotted)))

    return matches
