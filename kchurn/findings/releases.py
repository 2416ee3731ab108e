"""Tells a release from a value that is made up each time a manifest is rendered. Only what the write does decides."""

import re
from collections.abc import Sequence
from itertools import pairwise

from kchurn.findings import fixes, rhythm, values
from kchurn.findings.field_changes import FieldChange, FieldChanges, distinct_values
from kchurn.findings.thresholds import MAJOR_SHARE, MINOR_SHARE, RESTLESS_SECONDS, SURE_REPEATS, USUAL_SHARE
from kchurn.findings.tracing import CONFIGURATION_REFERENCES
from kchurn.findings.work import is_replicas
from kchurn.model.changes import Edit, Writer
from kchurn.model.paths import Path, leaf, spell
from kchurn.model.resources import SECRETS, ObjectKey
from kchurn.state.evidence.object_history import StoredWrite

ROTATION_SECONDS = 240  # credentials are rotated no faster than every five minutes
SHORTEST_RANDOM_CHARACTERS = 5  # a shorter value is not taken to be random; Helm's manual suggests `randAlphaNum 5`
LONG_WORD_CHARACTERS = 16  # no setting is one word of this length, time after time

_NAMES_A_RELEASE = re.compile(r"image|(^|[^a-z])tag$|version|chart$", re.IGNORECASE)
_NAMES_A_COMMIT = re.compile(r"release|commit|(^|[^a-z])git", re.IGNORECASE)
_COMMIT = re.compile(r"[0-9a-f]{7,12}|[0-9a-f]{40}")
_VERSION_OR_QUANTITY = re.compile(r"v?\d+(\.\d+){1,3}([-+].*)?|\d+(m|s|h|[KMGT]i?)")
_MARKS_PODS = re.compile(r"([tT]emplate\.metadata|podMetadata)\.(annotations|labels)\b|\bpod(Annotations|Labels)\b")
_WORD = re.compile(r"[A-Za-z0-9]+")
_RECORD = re.compile(
    r"last-applied|last-handled|/original|/applied|change-cause|requestedAt|daemonset\.template\.generation"
)


def changes_something(write: StoredWrite) -> bool:
    """Whether a write brings a new image or a real change of configuration, whatever else it brings."""
    return any(map(_is_real, write.edits))


def is_a_release(fields: FieldChanges) -> bool:
    """Whether declared fields keep getting new values that mean something."""
    for path, changes in fields.items():
        real = [change for change in changes if _is_real(change.edit(path))]
        is_new_each_time = distinct_values(real) > MAJOR_SHARE * len(changes) and len(changes) >= SURE_REPEATS
        if is_new_each_time and not is_replicas(path) and (leaf(path) == "image" or not _is_restless(changes)):
            return True
    return False


def changes_for_nothing(path: Path, changes: Sequence[FieldChange]) -> list[FieldChange]:
    """Those of a field's changes in which its value is made up, and nothing else changes but the number of pods."""
    if _is_a_record(path):
        return []
    made_up = (change for change in changes if _is_made_up(change.edit(path)))
    return [
        one for one in made_up if not any(_is_real(edit) and not is_replicas(edit.path) for edit in one.write.edits)
    ]


def is_a_rotation(key: ObjectKey, writer: Writer, times: Sequence[float]) -> bool:
    """Credentials are replaced on purpose, by a program that is there to do so."""
    is_slow = len(times) < 2 or rhythm.mean_interval(times) >= ROTATION_SECONDS
    return key.resource == SECRETS and is_slow and not fixes.renders_manifests(writer)


def _is_a_record(path: Path) -> bool:
    """Whether a field only records the others: a copy of the manifest, a count of versions or a request to sync."""
    return path[:2] == ("metadata", "annotations") and bool(_RECORD.search(str(path[2:3])))


def _is_real(edit: Edit) -> bool:
    is_configuration = edit.op != "reordered" and edit.path[0] != "status" and not _is_a_record(edit.path)
    return is_configuration and "managedFields" not in edit.path and not _is_made_up(edit)


def _is_made_up(edit: Edit) -> bool:
    """Whether a new value says nothing but that it is new: a time, a random word, a checksum or a revision."""
    if edit.op != "changed" or _NAMES_A_RELEASE.search(_name(edit.path)):
        return False
    if len(edit.path) > 1 and edit.path[-2] in CONFIGURATION_REFERENCES:
        return False  # Kustomize names each version of a ConfigMap after its content
    old, new = values.text(edit.old), values.text(edit.new)
    if _NAMES_A_COMMIT.search(_name(edit.path)) and _COMMIT.fullmatch(new) and not (old + new).isdigit():
        return False
    if _VERSION_OR_QUANTITY.fullmatch(new) and values.move(edit.old, edit.new) != "time":
        return False
    if only_marks_pods(edit.path) or _is_a_revision(edit):
        return True
    return _differ_at_random(values.without_times(old), values.without_times(new))


def _is_restless(changes: Sequence[FieldChange]) -> bool:
    """A script can release as fast as it likes. A controller that does is answering its own writes."""
    by_a_tool = all(fixes.renders_manifests(one.writer) or "kubectl" in (one.writer.manager or "") for one in changes)
    return not by_a_tool and rhythm.mean_interval([change.time for change in changes]) < RESTLESS_SECONDS


def _is_a_revision(edit: Edit) -> bool:
    """In metadata it is known by counting up. Elsewhere a setting may do that, so only its name can tell."""
    before = values.whole_number(edit.old)
    counts_up = before is not None and values.whole_number(edit.new) == before + 1
    return (counts_up and edit.path[0] == "metadata") or _name(edit.path).lower().endswith("revision")


def _name(path: Path) -> str:
    """An environment variable goes by its own name, and not by `value`."""
    if leaf(path) == "value" and len(path) > 1 and isinstance(item := path[-2], tuple):
        return item[0][1]
    return leaf(path)


def only_marks_pods(path: Path) -> bool:
    """A pod's labels and annotations seldom configure it. They are where a chart puts what must differ."""
    return bool(_MARKS_PODS.search(spell(path)))


def _differ_at_random(old: str, new: str) -> bool:
    old_words, new_words = _WORD.findall(old), _WORD.findall(new)
    gone = "".join(_only_in(old_words, new_words))
    come = "".join(_only_in(new_words, old_words))
    if not (gone or come):
        return old == new  # only times differed
    shorter, longer = sorted((len(gone), len(come)))
    if shorter < max(SHORTEST_RANDOM_CHARACTERS, USUAL_SHARE * longer):
        return False
    if gone.isdigit() and come.isdigit():
        return not (gone.endswith("00") or come.endswith("00") or gone[:2] == come[:2])  # people choose round figures
    if re.sub(r"\d+", "", gone) == re.sub(r"\d+", "", come):
        return False  # as `build12` and `build13`
    return _looks_random(gone, old_words) or _looks_random(come, new_words)


def _only_in(words: list[str], others: list[str]) -> list[str]:
    shared = set(others)
    return [word for word in words if word not in shared]


def _looks_random(letters: str, words: list[str]) -> bool:
    classes = [(letter.isdigit(), letter.isupper()) for letter in letters]
    changes = sum(one != other for one, other in pairwise(classes))
    is_one_long_word = len(letters) >= LONG_WORD_CHARACTERS and letters in words
    return changes >= max(2, MINOR_SHARE * len(letters)) or is_one_long_word
