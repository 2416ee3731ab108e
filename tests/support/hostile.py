"""Text that tries to be anything but text."""

from tests.support.objects import make
from tests.support.simulation import Simulation

HOSTILE = "[/x][bold]\x1b]0;t\x07\x9b2J\u202e漢字|`<script>*a*[l](u)![i](u)\n```\n# h: '\""


def hostile_fight():
    sim = Simulation(healthy=False, window_seconds=300)
    widget = sim.create(make("Widget", "shop", HOSTILE))
    sim.begin()
    for number in range(8):
        sim.wait(1)
        sim.patch(
            widget, {"spec": {HOSTILE: HOSTILE.replace("\n", "\r") + str(number % 2)}}, ["argocd", HOSTILE][number % 2]
        )
    sim.wait(1)
    return sim
