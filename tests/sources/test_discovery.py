"""An API group that describes itself wrongly is broken, and the others are still served."""

import json
from types import SimpleNamespace

import pytest

from kchurn.sources.cluster.client import Failure, Response
from kchurn.sources.cluster.discovery import discover

ENTRY = {"name": "things", "kind": "Thing", "namespaced": True, "verbs": ["list", "watch"]}
AGGREGATED_ENTRY = {"resource": "things", "scope": "Namespaced", "verbs": ["list", "watch"]}


def without(entry, name):
    return {key: value for key, value in entry.items() if key != name}


def answering(documents):
    async def get(path, **_):
        return Response(200, json.dumps(documents[path]).encode(), None)

    return SimpleNamespace(get=get)


def by_group(odd_entry, *, core_entry=ENTRY, odd_name="odd.io"):
    groups = [{"name": name, "versions": [{"version": "v1"}]} for name in (odd_name, "good.io")]
    return answering(
        {
            "/api": {"versions": ["v1"]},
            "/api/v1": {"resources": [core_entry]},
            "/apis": {"groups": groups},
            "/apis/odd.io/v1": {"resources": [odd_entry]},
            "/apis/good.io/v1": {"resources": [ENTRY, {"name": "things/status", "verbs": ["list", "watch"]}]},
        }
    )


def aggregated(odd_version):
    def listing(versions):
        items = [{"metadata": {"name": name}, "versions": [version]} for name, version in versions.items()]
        return {"kind": "APIGroupDiscoveryList", "items": items}

    good = {"version": "v1", "resources": [AGGREGATED_ENTRY]}
    return answering({"/api": listing({"": good}), "/apis": listing({"odd.io": odd_version, "good.io": good})})


@pytest.mark.parametrize(
    ("client", "group", "field"),
    [
        *((by_group(without(ENTRY, name)), "odd.io", name) for name in ("name", "kind", "namespaced")),
        (by_group(ENTRY | {"kind": None}), "odd.io", "kind"),
        (by_group(ENTRY | {"shortNames": 1}), "odd.io", "shortNames"),
        (by_group(ENTRY | {"verbs": 1}), "odd.io", "verbs"),
        (by_group(ENTRY, odd_name=None), "(unnamed)", "name"),
        (aggregated({"resources": [AGGREGATED_ENTRY]}), "odd.io", "version"),
        (aggregated({"version": "v1", "resources": [without(AGGREGATED_ENTRY, "resource")]}), "odd.io", "resource"),
    ],
)
async def test_a_group_with_a_missing_or_wrong_field_is_broken(client, group, field):
    served = await discover(client)
    assert [resource.name for resource in served.resources] == ["things", "things.good.io"]
    assert list(served.broken) == [group]
    assert f'"{field}"' in served.broken[group]


async def test_nothing_is_served_without_the_core_group():
    with pytest.raises(Failure, match='"namespaced"'):
        await discover(by_group(ENTRY, core_entry=without(ENTRY, "namespaced")))
