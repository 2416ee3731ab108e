"""Applies label and field selectors, for files and for logged watches. On a cluster the API server applies them."""

import re
from collections.abc import Callable, Mapping

from kchurn.kube.documents import Document
from kchurn.model.bounded import memoize
from kchurn.model.errors import WrongUsage
from kchurn.model.resources import EVENTS, SECRETS

TEST_BYTES_A_CHARACTER = 30  # of a requirement, once it is parsed into closures and a set of values

_REQUIREMENT = re.compile(
    r"\s*(?P<absent>!?)\s*(?P<key>[\w./-]+)\s*"
    r"(?:(?P<sign>==?|!=|<|>)\s*(?P<value>[\w.-]*)|\s(?P<word>in|notin)\s*\((?P<values>[\w.,\s-]*)\))?\s*"
)
_INTEGER = re.compile(r"[0-9]{1,19}")  # the API server compares 64-bit integers

_EQUALITY = re.compile(r"(?P<key>[\w.]+)(?P<sign>!=|==?)(?P<value>.*)")
_FIELD_PREFIXES = ("metadata.", "spec.", "status.", "involvedObject.", "regarding.")
_BARE_FIELDS = {SECRETS: ("type",), EVENTS: ("type", "reason", "source", "reportingComponent", "reportingController")}
# The API server gives these fields names that are not their paths.
_PATHS = {
    "source": "source.component",
    "reportingController": "reportingComponent",
    "status.successful": "status.succeeded",
}
_UNSET = ("", "false", "0")  # as the server reads a field that the object leaves out


def split(selector: str) -> list[str]:
    """The text of each requirement. An object has to meet them all."""
    return [text.strip() for text in re.split(r",(?![^(]*\))", selector)]


def parse_labels(selector: str) -> Callable[[Mapping[str, str]], bool]:
    """A test of an object's labels."""
    requirements = []
    for text in split(selector):
        found = _REQUIREMENT.fullmatch(text)
        if not found or (found["absent"] and (found["sign"] or found["word"])):
            raise WrongUsage(
                f'"{selector}" is not a label selector. Examples: app=web, tier!=db, "env in (a,b)", !canary.'
            )
        requirements.append(found)
    return lambda labels: all(_label_meets(labels.get(found["key"]), found) for found in requirements)


def _label_meets(label: str | None, requirement: re.Match[str]) -> bool:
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


def is_selected(selector: str, resource: str, document: Document) -> bool | None:
    """None if that cannot be told, as of a field where only metadata was read."""
    answers = [_object_meets(requirement, resource, document) for requirement in split(selector)]
    if False in answers:
        return False
    return None if None in answers else True


def _object_meets(requirement: str, resource: str, document: Document) -> bool | None:
    found = _EQUALITY.fullmatch(requirement)
    if not found or not (found["key"].startswith(_FIELD_PREFIXES) or found["key"] in _BARE_FIELDS.get(resource, ())):
        test = _label_test(requirement)
        return test(document.labels) if test else None
    section, *names = _PATHS.get(found["key"], found["key"].replace("regarding.", "involvedObject.")).split(".")
    if section != "metadata" and document.sections.keys() <= {"kind", "apiVersion", "metadata"}:
        return None
    value = document.get(section, *names)
    if value is None:
        is_equal = found["value"] in _UNSET
    else:
        is_equal = found["value"] == (value if isinstance(value, str) else str(value).lower())
    return is_equal != (found["sign"] == "!=")


@memoize(weigh=lambda requirement, _: TEST_BYTES_A_CHARACTER * len(requirement))
def _label_test(requirement: str) -> Callable[[Mapping[str, str]], bool] | None:
    try:
        return parse_labels(requirement)
    except WrongUsage:
        return None
