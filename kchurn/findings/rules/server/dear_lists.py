"""What makes a list dear, whichever source shows it, and the fix that fits it."""

from collections.abc import Iterable
from statistics import median_low
from typing import NamedTuple

from kchurn.model.findings import FindingCost

LEAST_LISTS = 3  # a client that starts lists once, and perhaps once more
LEAST_VERY_SLOW_LISTS = 2
VERY_SLOW_SECONDS = 5
LOOP_LISTS = 4  # fewer may be a program's replicas starting
SECONDS_A_MINUTE = 2  # of server time; an idle control plane's requests together take less
SLOWER_THAN_USUAL = 10  # times a request for one object; when the whole server is slow, no list is to blame


class ListHabits(NamedTuple):
    """How the list is asked for. None where that is not known."""

    is_cluster_wide: bool
    is_paged: bool | None = None
    has_selector: bool | None = None
    reads_etcd: bool | None = None


def usual(times: Iterable[float]) -> float:
    """Of the mean times of several kinds of request."""
    return median_low(list(times) or [0])


def least_lists(seconds_each: float) -> int:
    return LEAST_VERY_SLOW_LISTS if seconds_each >= VERY_SLOW_SECONDS else LEAST_LISTS


def cost(*, lists: float, seconds: float) -> FindingCost:
    """From what is spent in a second."""
    return FindingCost(requests_per_minute=60 * lists, server_seconds_per_minute=60 * seconds)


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
