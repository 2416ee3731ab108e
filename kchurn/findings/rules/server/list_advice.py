"""The fix that fits a dear list."""

from typing import NamedTuple


class ListHabits(NamedTuple):
    """How the list is asked for. None where that is not known."""

    is_cluster_wide: bool
    is_paged: bool | None = None
    has_selector: bool | None = None
    reads_etcd: bool | None = None


def advice(habits: ListHabits) -> str:
    steps = []
    if habits.is_cluster_wide:
        steps.append("list one namespace")
    if habits.has_selector is not True:
        steps.append("narrow it with a label or field selector")
    if habits.reads_etcd:
        steps.append("let the server's cache answer, with `resourceVersion=0`")
    if habits.is_paged is False:
        page = "read it in pages, with `limit=500` and `continue`"
        steps.append(f"or else {page}" if habits.reads_etcd else page)  # the cache may ignore a limit
    words = "The client should list once and then watch, as an informer does."
    if steps:
        words += f" If it must list: {'; '.join(steps)}."
    if habits.has_selector:
        words += " Its selector makes the answer smaller, but the server still goes through every object in scope."
    if habits.is_paged:
        words += " It reads in pages already, which spreads the cost and does not lower it."
    return words
