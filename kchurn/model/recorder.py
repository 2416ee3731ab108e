"""What `serve` exports of its recorder."""

from msgspec import Struct


class RecorderStatus(Struct, frozen=True):
    is_recording: bool
    folder_bytes: int
    oldest_time: float | None  # the start of the oldest segment
