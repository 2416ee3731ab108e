"""The tabs of one object's pane. To add one, write its file and list it here."""

from kchurn.views.tui.tabs import changes, cost, fields, net, writers, yaml

TABS = (
    changes.TAB,
    fields.TAB,
    writers.TAB,
    cost.TAB,
    net.TAB,
    yaml.TAB,
)
