"""A real kopf operator, for `kopf run`. It keeps every Gadget's team at its own name, or with no name only watches."""

import asyncio
import os

import kopf

TEAM = os.environ["TEAM"]
REACTION_SECONDS = 0.3


@kopf.on.login()
def login(**_):
    return kopf.ConnectionInfo(server=os.environ["SERVER"], ca_path=os.environ["AUTHORITY"], token=os.environ["TOKEN"])


@kopf.on.event("gadgets.example.io", "v1", "gadgets")
async def tag(spec, patch, **_):
    if TEAM and spec.get("team") != TEAM:
        await asyncio.sleep(REACTION_SECONDS)
        patch.spec["team"] = TEAM
