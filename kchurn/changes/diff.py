"""The diff that people see: DeepDiff, run on the parts that the walk found to differ."""

from collections.abc import Iterator, Sequence
from typing import Any

from kchurn.changes.excerpt import Excerpt, read, shown
from kchurn.model.changes import DiffLine, Edit, Op
from kchurn.model.paths import spell

_OPS: dict[str, Op] = {
    "dictionary_item_added": "added",
    "iterable_item_added": "added",
    "dictionary_item_removed": "removed",
    "iterable_item_removed": "removed",
}


def diff(edits: Sequence[Edit]) -> list[DiffLine]:
    """At least one line for each edit."""
    return [line for edit in edits for line in _lines(edit)]


def _lines(edit: Edit) -> list[DiffLine]:
    whole = [DiffLine(spell(edit.path), edit.op, shown(edit.old), shown(edit.new))]
    if edit.op in ("reordered", "truncated"):
        return whole
    old, new = read(edit.old), read(edit.new)
    if isinstance(old, Excerpt) and isinstance(new, Excerpt) and old.lines is not None and new.lines is not None:
        return _text_lines(edit, old.lines, new.lines) or whole
    if isinstance(old, str) and isinstance(new, str) and "\n" in old.strip() + new.strip():
        return _text_lines(edit, list(enumerate(old.split("\n"))), list(enumerate(new.split("\n")))) or whole
    before, after = ({"": shown(side)} if side else {} for side in (edit.old, edit.new))
    found = [DiffLine(spell((*edit.path, *steps[1:])), op, was, now) for steps, op, was, now in _deep(before, after)]
    return found or whole


def _text_lines(edit: Edit, old: list[tuple[int, str]], new: list[tuple[int, str]]) -> list[DiffLine]:
    found = []
    for (index,), op, was, now in _deep([text for _, text in old], [text for _, text in new]):
        number, _ = (new if op == "added" else old)[index]
        found.append(DiffLine(spell(edit.path), op, was, now, number + 1))
    return sorted(found, key=lambda line: (line.line, line.op == "added"))


def _deep(old: Any, new: Any) -> Iterator[tuple[list[Any], Op, Any, Any]]:
    from deepdiff import DeepDiff  # a fifth of a second that `--help` and an idle screen need not pay
    from deepdiff.helper import notpresent

    tree = DeepDiff(old, new, view="tree", threshold_to_diff_deeper=0, ignore_private_variables=False)
    for kind in sorted(tree):
        if kind != "iterable_item_moved":
            for level in tree[kind]:
                was, now = (None if side is notpresent else side for side in (level.t1, level.t2))
                yield level.path(output_format="list"), _OPS.get(kind, "changed"), was, now
