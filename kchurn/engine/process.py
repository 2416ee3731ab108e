"""Settings of the whole process, for one whose work is to run a pipeline."""

import atexit
import gc

# Events make many containers and no cycles, so Python's default of 700 would collect often and find nothing.
ALLOCATIONS_BETWEEN_COLLECTIONS = 20_000


def collect_garbage_less_often() -> None:
    gc.set_threshold(ALLOCATIONS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)  # or the last collection frees every object, one by one, just before the exit does
