"""The ways to a moment: play on, restore a checkpoint, or start afresh one window before it."""

import math

from kchurn.counts.writes import BUCKETS
from kchurn.engine.replay.checkpoints import Checkpoints
from kchurn.engine.replay.playhead import QUIET_SECONDS, Playhead, window_of
from kchurn.engine.replay.write_curve import WriteCurve
from kchurn.sources.files import FileSource

# Costs, as the number of writes that take as long to play.
RESTORING_COST = 2500
PASSED_WRITE_COST = 1 / 8  # one that is read only for the object's version
OBJECT_COST = 1 / 2  # one of the state

SMALL_WRITES = 5000  # a recording of up to this many has its rules run at every tick, even in a jump


class Routes:
    """Each gives the counts that playing from the start would."""

    def __init__(self, source: FileSource) -> None:
        self._source = source
        self._start, end = source.span
        self._window_seconds = window_of(source)
        self.writes = WriteCurve(self._start, end)  # a log's stays empty
        for recording in source.recording.recordings if source.recording else ():
            self.writes.add(recording.outline.writes)
        self.checkpoints = Checkpoints(source, self.writes)
        self._is_small = sum(self.writes.steps) <= SMALL_WRITES

    def rules_seconds(self, wanted: float) -> float:
        """How seldom rules may run for one who is in a hurry."""
        return 0 if self._is_small else wanted

    def quickest(self, goal: float, present: Playhead | None) -> Playhead:
        """A playhead that has the least left to play up to `goal`."""
        playing_cost = math.inf
        if present and present.position <= goal:
            if present.was_reset and goal - present.position < self._window_seconds:
                return present  # any other would count what the reset took away
            playing_cost = self.writes.between(present.position, goal)

        checkpoint = self.checkpoints.before(goal, counting_by=goal)
        restoring_cost = math.inf
        if checkpoint:
            restoring_cost = RESTORING_COST + self.writes.between(checkpoint.position, goal)

        # The window slides on ticks, and the last one before the goal may be a little earlier.
        since = self._start if self._is_small else self._aligned(goal - self._window_seconds - QUIET_SECONDS)
        starting_cost = self._starting_cost(since, goal, len(present.pipeline.tracker.versions) if present else 0)

        if present and playing_cost <= min(restoring_cost, starting_cost):
            return present
        if checkpoint and restoring_cost <= starting_cost:
            return self.checkpoints.restore(checkpoint)
        return Playhead.counting_from(self._source, since)

    def counting_by(self, time: float) -> Playhead:
        """A new playhead that begins to count at `time`, or just before."""
        return Playhead.counting_from(self._source, self._aligned(time))

    def _aligned(self, time: float) -> float:
        """At the edge of a bucket, so that the window slides at the same moments as it does from the start."""
        if not self._source.can_skip:
            return self._start
        bucket_seconds = self._window_seconds / BUCKETS
        return self._start + max((time - self._start) // bucket_seconds, 0) * bucket_seconds

    def _starting_cost(self, since: float, goal: float, objects: int) -> float:
        cost = self.writes.between(since, goal) + OBJECT_COST * objects
        if self._source.recording:
            cost += PASSED_WRITE_COST * self.writes.between(self._source.recording.state_before(since), since)
        return cost
