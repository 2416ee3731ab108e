"""How the parts of a snapshot read, in every view. Results are plain strings that may still hold any character."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

from kchurn.model import wording
from kchurn.model.changes import DiffLine, Scope
from kchurn.model.findings import Severity
from kchurn.model.snapshot import Counters, FieldCount, RecentChange, Row, Snapshot, WatchCoverage
from kchurn.model.wording import count, duration, number, short_user

MARKS: dict[Severity, str] = {"critical": "✖", "warning": "▲", "info": "·"}

_SCOPES: dict[Scope, str] = {"annotations": "annotation-only", "labels": "labels-only", "noop": "stored nothing"}


def scope(name: Scope) -> str:
    return _SCOPES.get(name, name)


def change(row: Counters) -> str:
    """What kind of write a row mostly gets."""
    if not row.updates or row.creates + row.deletes > row.updates:
        if isinstance(row, Row) and row.creates > 1:
            return "re-created"
        return "+".join(word for word, n in (("created", row.creates), ("deleted", row.deletes)) if n) or "quiet"
    seen: list[Scope] = [name for name in row.scopes if name != "unseen"] or list(row.scopes)
    return scope(seen[0]) if len(seen) == 1 else f"{seen[0]} +{len(seen) - 1}"


def writers(row: Counters) -> str:
    """The main writer, by its manager's name where managedFields gave one: in a finding, the one that it blames."""
    blamed = row.blamed_writers if isinstance(row, Row) else []
    by_manager = any(who.operation for who in row.writers)
    counts: Counter[str] = Counter()
    first: dict[str, None] = {}
    for who in row.writers:
        name = (by_manager and who.manager) or short_user(who.user or who.manager or "unknown")
        counts[name] += who.writes
        if (who.user or who.manager) in blamed:
            first[name] = None
    if isinstance(row, Row) and "fight" in row.patterns and first:
        return " ⇄ ".join([*first, *(first if len(blamed) > 1 else ["unknown"])][:2])
    names = sorted(
        counts,
        key=lambda name: (name not in first, name == "unknown" and 2 * counts[name] <= counts.total(), -counts[name]),
    )
    return "".join(names[:1]) + (f" +{len(names) - 1}" if len(names) > 1 else "")


def top_field(row: Counters) -> FieldCount | None:
    blamed = row.blamed_fields if isinstance(row, Row) else []
    return min(row.fields, key=lambda field: field.path not in blamed, default=None)


def author(write: RecentChange) -> str:
    if not (write.manager or write.user):
        return f"unknown ({write.reason})"
    return f"{' as '.join(filter(None, [write.manager, short_user(write.user or '')]))} ({write.certainty})"


def what(write: RecentChange) -> str:
    return scope(write.scope) if write.scope else f"{write.action}d"


def value(found: Any) -> str:
    return found if isinstance(found, str) and found else json.dumps(found, ensure_ascii=False, default=str)


def sides(line: DiffLine) -> tuple[str, str]:
    """Both values. Strings are quoted where they would otherwise read the same as a number or a flag."""
    old, new = value(line.old), value(line.new)
    return (json.dumps(line.old), json.dumps(line.new)) if old == new else (old, new)


def place(line: DiffLine) -> str:
    return line.path + (f" line {line.line}" if line.line else "") + (" (reordered)" if line.op == "reordered" else "")


def one_side(line: DiffLine) -> str | None:
    """What was added or removed. Before a number, a bare minus would read as its sign."""
    if line.op not in ("added", "removed"):
        return None
    mark = line.op if not line.line else "+" if line.op == "added" else "-"
    return f"{mark} {value(line.new if line.op == 'added' else line.old)}"


def diff_text(line: DiffLine) -> str:
    if line.op == "unchanged" or (line.op == "changed" and line.old is None and line.new is None):
        return f"{line.path} did not move" if line.op == "unchanged" else f"{line.path} moved; no other field was seen"
    if shown := one_side(line):
        return f"{place(line)}  {shown}"
    old, new = sides(line)
    return f"{place(line)}  ({new})" if line.op == "truncated" else f"{place(line)}  {old} → {new}"


def row_cost(row: Row) -> str | None:
    """For example `1.2 KB × 60/min × 812 watchers`."""
    if not row.bytes:
        return None
    watchers = f" × {count(row.cost.watchers, 'watcher')}" if row.cost.watchers is not None else ""
    return f"{wording.size(row.bytes / row.writes)} × {number(row.per_minute)}/min{watchers}"


def evidence(found: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for name, figure in found.items():
        label = name.replace("_", " ")
        if name == "conditional":
            continue  # the assumption says so in words
        if isinstance(figure, bool):
            yield label, "yes" if figure else "no"
        elif isinstance(figure, int | float):
            if name.endswith("_seconds") or name.startswith("seconds_"):
                yield label.replace("seconds to", "time to").removesuffix(" seconds"), duration(figure)
            else:
                yield label, wording.size(figure) if "bytes" in name else number(figure)
        elif name == "targets":
            for target in figure:
                path = "/".join(filter(None, (target[part] for part in ("resource", "namespace", "name"))))
                yield f"{target['verb']} {target['code'] or '?'}", f"{number(target['per_second'])}/s  {path}"
        elif isinstance(figure, list) and figure:
            absent = "(absent)" if name == "values" else "unknown"
            yield (
                label,
                (", " if name == "pods" else " → ").join(absent if one is None else value(one) for one in figure),
            )
        elif isinstance(figure, dict) and figure:
            yield label, ", ".join(f"{key}: {amount}" for key, amount in figure.items())
        elif figure:
            yield label, str(figure)


def source(snapshot: Snapshot) -> str:
    found, coverage = snapshot.source, snapshot.coverage
    parts = [found.context, found.server_version, found.namespaces and f"-n {','.join(found.namespaces)}"]
    if found.origin == "audit-log":
        return " · ".join(map(str, filter(None, ["audit log", *parts])))
    watched = {line.resource for line in coverage.resources if line.state == "watching"}
    sizes = [count(len(watched), "resource"), count(coverage.objects, "object")] if coverage.resources else []
    return " · ".join(map(str, filter(None, [*parts, *sizes])))


def totals(snapshot: Snapshot) -> str:
    found = snapshot.totals
    kinds = f"{count(found.updates, 'update')}, {count(found.creates, 'create')}, {count(found.deletes, 'delete')}"
    notes = [f"{n:,} {what}" for n, what in ((found.expected, "expected"), (found.ignored, "ignored")) if n]
    size = f", {wording.size(found.bytes)}" if found.bytes else ""
    return f"{kinds}{size} in {duration(snapshot.window.seconds)}" + (f" ({', '.join(notes)})" if notes else "")


def nothing_seen(seconds: float, but: str = "") -> str:
    return f"No writes{but} in {duration(seconds)} of looking. A slower cycle is not ruled out."


def nothing_reported(snapshot: Snapshot) -> str:
    target = snapshot.source.target
    return nothing_seen(snapshot.window.seconds, f" to {target}" if target else "")


def watch_trouble(line: WatchCoverage) -> str | None:
    """What is wrong with a watch, or less than it could be."""
    if line.state != "watching":
        return line.state
    if line.gaps:
        return "missed events, so counts are lower bounds"
    if line.detail == "unlisted" and line.resource != "events":
        return "past --list-budget, so diffed from each object's second write"
    return None


def gaps(snapshot: Snapshot) -> Iterator[str]:
    """What is not being watched and why, and every other notice."""
    troubled: dict[str, list[WatchCoverage]] = {}
    for line in snapshot.coverage.resources:
        if trouble := watch_trouble(line):
            troubled.setdefault(trouble, []).append(line)
    for trouble, lines in troubled.items():
        reason = f" ({lines[0].reason})" if lines[0].state == "failing" else ""
        names = wording.listing(list(dict.fromkeys(line.resource for line in lines)), 6)
        yield f"{trouble[0].upper()}{trouble[1:]}: {names}{reason}."
    yield from snapshot.coverage.notices.values()
