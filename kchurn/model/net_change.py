"""What a run of writes has done to an object, all told."""

from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct


class NetChange(Struct, frozen=True):
    """How an object differs from an earlier version of itself. It holds no value, so it is safe to paste."""

    since: datetime
    writes: int
    fields: Sequence[str]  # all that differ but managedFields, or the first 20
    summary: str  # for example "149 writes, and nothing differs but resourceVersion"
