"""The exit status of a gate, for `snapshot` and `compare`."""

from kchurn.cli import console
from kchurn.model.errors import CannotObserve

PASSED = 0
GATE_TRIPPED = 1
MAX_TRIPS_SHOWN = 20  # a screenful of a CI log


def gate_status(trips: list[str], blind_spots: list[str]) -> int:
    """Says why a gate failed or could not judge, and returns the exit status."""
    for trip in trips[:MAX_TRIPS_SHOWN]:
        console.say(f"failed: {trip}")
    if len(trips) > MAX_TRIPS_SHOWN:
        console.say(f"and {len(trips) - MAX_TRIPS_SHOWN:,} more like these")
    for blind_spot in blind_spots:
        console.say(f"could not tell: {blind_spot}")
    if trips:
        return GATE_TRIPPED
    if blind_spots:
        return CannotObserve.exit_status
    return PASSED
