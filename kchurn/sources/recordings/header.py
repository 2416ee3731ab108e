"""A recording's first line."""

from msgspec import Struct

from kchurn.model.settings import Settings

FORMAT = "kchurn-recording"
FIRST_VERSION = 1
VERSION = 2  # the newest. It may hold kinds of event at which the first release stops


class Segment(Struct, frozen=True):
    """Where a file belongs among those of `serve --record`."""

    run: str  # random, and new each time that the program starts
    number: int
    cluster: str  # a digest of the server's certificate authority, or else of its address

    def follows(self, other: "Segment") -> bool:
        return self.run == other.run and self.number == other.number + 1


class Header(Struct, frozen=True, omit_defaults=True):
    """`version` is the format's, and `kchurn` that of the program which wrote it."""

    format: str
    version: int
    kchurn: str = ""
    nonce: str = ""  # keys `--redact` on replay, so that a replay gives the same bytes each time
    segment: Segment | None = None


def version_for(settings: Settings) -> int:
    """The oldest format whose readers see all that a run on a cluster counts."""
    if settings.sample_requests or settings.followed_logs:
        return VERSION
    return FIRST_VERSION
