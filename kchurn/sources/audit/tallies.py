"""Gathers a client's reads of one target in one second, so that a loop is spooled and counted in a few steps.

A tally is the first read's row, with the auditID and the times of them all. So it can give back every row, as it must
where a read has a copy, or is matched with a recording.
"""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from operator import itemgetter

from msgspec import structs

from kchurn.model.requests import Repeats
from kchurn.sources.audit.rows import (
    AUDIT_ID,
    CLIENT,
    EXTRAS,
    NAME,
    NAMESPACE,
    NO_EXTRAS,
    OPERATION,
    SERVER_SECONDS,
    TIME,
    URI,
    VERB,
    Row,
    Tally,
    by_seconds,
)

LEAST_READS = 10  # in a second; a tally opens into four rows where a tick cuts it, so few would save little

# When the stretch ends in which a time lies. Nothing looks at the counts within a stretch.
StretchEnd = Callable[[float], float]

_what_is_asked = itemgetter(CLIENT, OPERATION, URI, NAMESPACE, NAME, EXTRAS)


def tallied(sorted_rows: list[Row]) -> list[Row]:
    """The same requests, still in order, with a tally for each read that is often repeated."""
    rows = []
    for second in by_seconds(sorted_rows, least=1):
        rows += _tallied_second(second)
    return rows


def tallies_in(rows: list[Row]) -> list[tuple[Row, Tally]]:
    return [(row, extras.tally) for row in rows if (extras := row[EXTRAS]) and extras.tally]


def opened(rows: list[Row], stretch_end: StretchEnd | None) -> list[Row]:
    """Takes whole seconds of rows. With no stretches, every read has its own row again."""
    tallies = tallies_in(rows)
    if not tallies:
        return rows
    rows = [row for row in rows if not ((extras := row[EXTRAS]) and extras.tally)]
    for row, tally in tallies:
        if stretch_end:
            rows += _by_stretch(row, tally, stretch_end)
        else:
            rows += [_read(row, tally, place) for place in range(len(tally.times))]
    return sorted(rows)


def row_of(audit_id: str, row: Row) -> Row:
    """The row of one request, from a row that may be a tally of many."""
    extras = row[EXTRAS]
    if not (extras and extras.tally):
        return row
    return _read(row, extras.tally, extras.tally.audit_ids.index(audit_id))


def _tallied_second(rows: list[Row]) -> list[Row]:
    """In most seconds no client is busy enough, and counting by client alone is the cheap way to see that."""
    busy = {client for client, requests in Counter(map(itemgetter(CLIENT), rows)).items() if requests >= LEAST_READS}
    if not busy:
        return rows
    kept = []
    alike: defaultdict[object, list[Row]] = defaultdict(list)
    for row in rows:
        if row[CLIENT] in busy and row[VERB] in ("get", "list") and row[SERVER_SECONDS] is not None:
            alike[_what_is_asked(row)].append(row)
        else:
            kept.append(row)
    if max(map(len, alike.values()), default=0) < LEAST_READS:
        return rows
    for reads in alike.values():
        kept += [_tally(reads)] if len(reads) >= LEAST_READS else reads
    return sorted(kept)


def _tally(reads: list[Row]) -> Row:
    tally = Tally(
        audit_ids=[read[AUDIT_ID] for read in reads],
        times=[read[TIME] for read in reads],
        server_seconds=[read[SERVER_SECONDS] or 0.0 for read in reads],
    )
    first = reads[0]
    return (*first[:EXTRAS], structs.replace(first[EXTRAS] or NO_EXTRAS, tally=tally))


def _by_stretch(row: Row, tally: Tally, stretch_end: StretchEnd) -> Iterator[Row]:
    """A stretch's first and last reads keep their places among other requests, since reports break ties by them."""
    times = tally.times
    first = 0
    while first < len(times):
        last = bisect_left(times, stretch_end(times[first]), lo=first + 1) - 1
        yield _read(row, tally, first)
        if last > first:
            between = slice(first + 1, last)
            repeats = Repeats(times[between], tally.server_seconds[between]) if last > first + 1 else None
            yield _read(row, tally, last, repeats)
        first = last + 1


def _read(row: Row, tally: Tally, place: int, repeats: Repeats | None = None) -> Row:
    extras = structs.replace(row[EXTRAS] or NO_EXTRAS, tally=None, repeats=repeats)
    return (tally.times[place], tally.audit_ids[place], *row[VERB:SERVER_SECONDS], tally.server_seconds[place], extras)
