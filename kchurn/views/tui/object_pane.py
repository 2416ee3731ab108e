"""The pane for one object: its changes, fields, writers, cost and YAML."""

from collections.abc import Iterator
from typing import Any

from rich.text import Text

from kchurn.model import managers
from kchurn.model.snapshot import Counters, Detail, Ownership, RecentChange, WriterCount
from kchurn.model.wording import common_prefix, count, listing, shorten, size
from kchurn.views import phrases, styled
from kchurn.views.styled import FAINT, NAME, text

MAX_DIFF_LINES = 60
MAX_YAML_LINES = 5000
SHOWN_VALUES = 8


def change(write: RecentChange, *, chosen: bool) -> Iterator[Text]:
    what = phrases.what(write)
    yield text(
        (f"{'▸' if chosen else ' '}{write.time:%H:%M:%S}", "bold reverse" if chosen else "bold"),
        f"  {phrases.author(write)}  ",
        (what, styled.ANNOTATION if write.scope == "annotations" else FAINT),
    )
    yield from (text("   ", styled.diff(line)) for line in write.diff[:MAX_DIFF_LINES])
    if len(write.diff) > MAX_DIFF_LINES:
        yield text((f"   and {len(write.diff) - MAX_DIFF_LINES} more (y copies them all)", FAINT))


def changes(detail: Detail, step: int | None) -> Iterator[Text]:
    """Newest first, from the one that is stepped to."""
    writes = detail.row.recent_changes[::-1][step or 0 :]
    for number, write in enumerate(writes):
        yield from change(write, chosen=step is not None and not number)
    if not writes:
        yield text((" No write to it is in memory yet.", FAINT))


def _brief(values: list[Any]) -> list[str]:
    """Leaves out the start that all of them share, such as a time's date."""
    texts = ["(absent)" if one is None else phrases.value(one) for one in values]
    shared = common_prefix(min(texts), max(texts)) - 6
    cut = shared > 4 and max(map(len, texts)) > 19
    return [shorten("…" + one[shared:] if cut else one, 28) for one in texts]


def fields(detail: Detail) -> Iterator[Text]:
    history = {
        field.path: field.values[-(SHOWN_VALUES if len(str(field.values[-1][0])) < 16 else 4) :]
        for field in detail.values
    }
    counts = {field.path: field.changes for field in detail.row.fields} or dict.fromkeys(history, 0)
    for path, changed in sorted(counts.items(), key=lambda pair: pair[0] not in detail.row.blamed_fields):
        yield text((f"{changed:>6,}× ", "bold"), (path, NAME))
        if values := history.get(path):
            setters = [who for _, who in values if who]
            several = len(set(setters)) > 1
            row = [
                text(shown, (f" ({who})" if who and several else "", FAINT))
                for shown, (_, who) in zip(_brief([one for one, _ in values]), values, strict=True)
            ]
            yield text("        ", Text(" → ").join(row), ("" if several else f"  all by {setters[0]}", FAINT))
    if not counts:
        yield text((" No field has been seen to change.", FAINT))


def _writer(who: WriterCount, row: Counters) -> Iterator[Text]:
    share = f"{who.updates / row.updates:.0%}" if who.updates else ""
    did = [
        count(n, what) for n, what in ((who.updates, "update"), (who.creates, "create"), (who.deletes, "delete")) if n
    ]
    how = [who.operation, who.subresource and f"/{who.subresource}", who.manager and who.certainty, *did]
    yield text(
        (f"{share:>5} {who.manager or who.user or 'unknown'}", "bold"),
        f"  {' · '.join(filter(None, how))} · last {who.last_write:%H:%M:%S}",
    )
    user = who.user and f"user {who.user}" + (f", pod {who.pod}" if who.pod else "")
    yield from (text((f"      {note}", FAINT)) for note in (user, who.reason, managers.meaning(who.manager)) if note)


def _owned(owner: Ownership) -> Text:
    """Siblings share their parent: `status.{phase, podIP}`."""
    families: dict[str, list[str]] = {}
    for path in owner.fields:
        parent, _, name = path.rpartition(".") if not path.endswith("]") else ("", "", path)
        families.setdefault(parent, []).append(name)
    shown = [
        ", ".join(names) if not parent else f"{parent}.{{{', '.join(names)}}}" if names[1:] else f"{parent}.{names[0]}"
        for parent, names in families.items()
    ]
    return text(("      owns ", FAINT), (listing(shown, 20) or "nothing", NAME))


def writers(row: Counters, owners: list[Ownership]) -> Iterator[Text]:
    idle = list(owners)
    for who in row.writers[:50]:
        yield from _writer(who, row)
        for owner in [
            o
            for o in idle
            if (o.manager, o.subresource) == (who.manager, who.subresource) and who.operation in (o.operation, None)
        ]:
            idle.remove(owner)
            yield _owned(owner)
    for owner in idle:
        how = filter(
            None, [owner.operation, owner.subresource and f"/{owner.subresource}", owner.time and f"last {owner.time}"]
        )
        yield text((f"   0% {owner.manager}", "bold"), f"  {' · '.join(how)}")
        yield from (text((f"      {note}", FAINT)) for note in [managers.meaning(owner.manager)] if note)
        yield _owned(owner)


def cost(detail: Detail) -> Iterator[Text]:
    row = detail.row
    written, watchers = row.cost.bytes_per_minute, row.cost.watchers
    yield text(" ", (phrases.row_cost(row) or "The size of its writes was not seen.", "bold"))
    if written:
        sent = f", and an estimated {size(written * watchers)} sent to watchers" if watchers else ""
        yield text(f" {size(written)} a minute written{sent}.")
    if watchers is None:
        yield text(
            (" Watchers are unknown: that takes two samples of the API server's metrics, with writes between.", FAINT)
        )
    if row.cost.kube_proxy:
        yield from (Text(), text((" kube-proxy, for this Service", "bold")), *evidence(row.cost.kube_proxy))


def evidence(found: dict[str, Any]) -> Iterator[Text]:
    return (text((f"   {label}: ", FAINT), figure) for label, figure in phrases.evidence(found))


def yaml(detail: Detail) -> Iterator[Text]:
    lines = (detail.yaml or "# Not in memory: it was deleted, or never seen whole.").split("\n")
    for line in lines[:MAX_YAML_LINES]:
        shown = text(" ", shorten(line, 2000))
        shown.highlight_regex(r"^[\s-]*[\w./-]+:(?= |$)", NAME)
        yield shown
    if len(lines) > MAX_YAML_LINES:
        yield text((f" # and {len(lines) - MAX_YAML_LINES:,} more lines", FAINT))
