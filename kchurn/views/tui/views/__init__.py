"""The views that the digits switch between. To add one, write its file and list it here."""

from typing import Any

from kchurn.views.tui.navigation import CLIENTS, Place
from kchurn.views.tui.views import client_targets, clients, coverage, findings, groups, objects, requests, storage
from kchurn.views.tui.views.view import View

_IN_ORDER: tuple[View[Any], ...] = (
    objects.Objects(),
    findings.Findings(),
    requests.Requests(),
    clients.Clients(),
    coverage.Coverage(),
    storage.Storage(),
)
VIEWS = {view.name: view for view in _IN_ORDER}


def view_at(place: Place) -> View[Any]:
    """Groups have no digit of their own: they are the objects, grouped."""
    if place.group_by != "object":
        return groups.Groups()
    if place.view == CLIENTS and place.client:
        return client_targets.ClientTargets()
    return VIEWS[place.view]
