"""Fetches programs from conda-forge, once, into the user's cache."""

import asyncio
import os
import sys
from pathlib import Path

import rattler
from filelock import FileLock

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "kchurn-tests"


class Unavailable(Exception):
    pass


def fetch(*specs):
    """The folder that holds the programs of `specs`."""
    prefix = CACHE / "+".join(specs).replace("=", "-")
    CACHE.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{prefix}.lock"):
        if not (prefix / "complete").exists():
            asyncio.run(_install(specs, prefix))
            (prefix / "complete").touch()
    return prefix / "bin"


async def _install(specs, prefix):
    try:
        records = await rattler.solve(["conda-forge"], list(specs), virtual_packages=rattler.VirtualPackage.detect())
        await rattler.install(records, prefix, show_progress=False)
    except Exception as error:
        raise Unavailable(f"cannot get {', '.join(specs)} from conda-forge for this platform: {error}") from error


if __name__ == "__main__":
    print(fetch(*sys.argv[1:]))
