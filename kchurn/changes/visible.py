"""What is shown of a write, once `--ignore-field` has taken its paths out."""

from collections.abc import Callable, Sequence

from msgspec import structs

from kchurn.changes.diff import diff
from kchurn.model.changes import DiffLine, Edit, Shape, scope_of
from kchurn.model.paths import spell, spelt_matcher


def without_ignored(shape: Shape, globs: tuple[str, ...]) -> Shape | None:
    """A shape less its ignored paths, or None if it has no others."""
    if not globs:
        return shape
    is_ignored = spelt_matcher(globs)
    paths = tuple(path for path in shape.paths if not is_ignored(spell(path)))
    if len(paths) == len(shape.paths):
        return shape
    if not paths:
        return None
    if shape.scope in ("bookkeeping", "unseen"):
        return structs.replace(shape, paths=paths)
    return structs.replace(shape, paths=paths, scope=scope_of(paths))


def diff_lines(
    shape: Shape, edits: Sequence[Edit], differ: Callable[[tuple[Edit, ...]], list[DiffLine]] = diff
) -> list[DiffLine]:
    """The diff of the edits that `shape` still has. An update always gets a line. `differ` may be a cached `diff`."""
    paths = set(shape.paths)
    lines = differ(tuple(edit for edit in edits if edit.path in paths))
    if lines or shape.action != "update":
        return lines
    return [DiffLine("metadata.resourceVersion", "unchanged" if shape.scope == "noop" else "changed", None, None)]
