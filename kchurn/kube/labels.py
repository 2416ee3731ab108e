"""Label selectors, for files. On a cluster the API server applies them."""

import re
from collections.abc import Callable, Mapping

from kchurn.model.errors import WrongUsage

_REQUIREMENT = re.compile(
    r"\s*(?P<absent>!?)\s*(?P<key>[\w./-]+)\s*"
    r"(?:(?P<sign>==?|!=|<|>)\s*(?P<value>[\w.-]*)|\s(?P<word>in|notin)\s*\((?P<values>[\w.,\s-]*)\))?\s*"
)
_INTEGER = re.compile(r"[0-9]{1,19}")  # the API server compares 64-bit integers


def split(selector: str) -> list[str]:
    """The text of each requirement. An object has to meet them all."""
    return [text.strip() for text in re.split(r",(?![^(]*\))", selector)]


def parse(selector: str) -> Callable[[Mapping[str, str]], bool]:
    """A test of an object's labels."""
    requirements = []
    for text in split(selector):
        found = _REQUIREMENT.fullmatch(text)
        if not found or (found["absent"] and (found["sign"] or found["word"])):
            raise WrongUsage(
                f'"{selector}" is not a label selector. Examples: app=web, tier!=db, "env in (a,b)", !canary.'
            )
        requirements.append(found)
    return lambda labels: all(_meets(labels.get(found["key"]), found) for found in requirements)


def _meets(label: str | None, requirement: re.Match[str]) -> bool:
    wanted = requirement["value"]
    match requirement["word"] or requirement["sign"]:
        case "in":
            return label in _choices(requirement)
        case "notin":
            return label not in _choices(requirement)
        case "=" | "==":
            return label == wanted
        case "!=":
            return label != wanted
        case "<":
            return _is_less(label, wanted)
        case ">":
            return _is_less(wanted, label)
    if requirement["absent"]:
        return label is None
    return label is not None


def _choices(requirement: re.Match[str]) -> list[str]:
    return [choice.strip() for choice in requirement["values"].split(",")]


def _is_less(one: object, other: object) -> bool:
    """False unless both are whole numbers."""
    if not (_INTEGER.fullmatch(str(one)) and _INTEGER.fullmatch(str(other))):
        return False
    return int(str(one)) < int(str(other))
