"""The events around a gap between recordings. A cut across a gap holds them, so they are a stored format too."""

from kchurn.model.events import Event


class Interrupted(Event, frozen=True, tag="interrupted"):
    """Nothing is known from here to `until`. What follows, up to Resumed, is the state then, and is not counted."""

    until: float
    reason: str


class Resumed(Event, frozen=True, tag="resumed"):
    """Counting goes on, and keeps what was counted before the gap."""
