"""Release numbers, of Kubernetes and of kchurn itself."""

import re
from typing import NamedTuple

_RELEASE = re.compile(r"(\d{1,3})\.(\d{1,3})(?:\.(\d{1,3}))?")


class Release(NamedTuple):
    major: int
    minor: int
    patch: int | None

    def is_from(self, first: tuple[int, int]) -> bool:
        return (self.major, self.minor) >= first


def parse_release(version: str | None) -> Release | None:
    """From `v1.32.2-eks-1234` or `1.32`."""
    found = _RELEASE.search(version or "")
    if not found:
        return None
    return Release(int(found[1]), int(found[2]), int(found[3]) if found[3] else None)
