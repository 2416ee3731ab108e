"""One object in a snapshot: its row of counts, findings and costs, and in depth its diffs, fields and YAML."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from itertools import islice
from typing import Any, NamedTuple, get_args

from msgspec import structs

from kchurn.changes.diff import diff, diff_lines, net_change
from kchurn.changes.excerpt import shown
from kchurn.changes.managed_fields import owned_paths
from kchurn.changes.yaml_lines import yaml_lines
from kchurn.engine.pipeline import Pipeline
from kchurn.findings.causes import Case
from kchurn.findings.field_changes import FieldChange, changes_by_field, most_changed_first
from kchurn.findings.rules.kube_proxy.estimate import ProxyEstimate
from kchurn.findings.tracing import repeated_owner
from kchurn.findings.work import activity_of
from kchurn.kube.documents import Document, ManagedFieldsEntry
from kchurn.model import snapshot
from kchurn.model.bounded import memoize
from kchurn.model.changes import DiffLine, Edit, NetChange, Shape, YamlLine
from kchurn.model.findings import Activity
from kchurn.model.paths import Path, is_under, spell
from kchurn.model.query import Query
from kchurn.model.resources import ENDPOINTS, EVENTS, PODS, ROUTING, ObjectKey
from kchurn.model.snapshot import Detail, FieldValues, Ownership, RecentChange, Row, instant
from kchurn.model.wording import NO_WRITER, count, listing, short_user, shorten
from kchurn.state.counts.counters import counters, per_minute
from kchurn.state.counts.ranking import Ranked, Ranking
from kchurn.state.counts.writes import ObjectCounts
from kchurn.state.evidence.evidence import Evidence
from kchurn.state.evidence.lifecycles import involved_object
from kchurn.state.evidence.object_history import WRITES_A_SHAPE, ObjectHistory, StoredWrite
from kchurn.state.identities.directory import Directory

COMPARED_ROWS = 100  # the first of a report get their net change, which takes some milliseconds each
LONGEST_ABOUT = 400  # characters: a reason, a kind and a name

# For the detail of one object.
MAX_FIELDS = 50
DIFF_LINE_BYTES = 300  # beside its values
MAX_OWNED_FIELDS = 200

# For its net change.
MAX_LISTED_FIELDS = 20
NAMED_FIELDS = 3
LONGEST_NAMES = 100  # characters, past which a sentence counts the fields instead

_VERSIONS = ("metadata.generation", "metadata.resourceVersion")  # the API server moves these itself


class RowBuilder:
    def __init__(self, pipeline: Pipeline, query: Query, ranking: Ranking, findings: Sequence[Case]) -> None:
        self._pipeline = pipeline
        self._evidence = pipeline.evidence
        self._counts = pipeline.counts
        self._compared_rows = 0
        self._for_screen = not query.report
        self._ranking = ranking
        self._findings = findings
        self._kube_proxy = ProxyEstimate(self._evidence)
        self._fan_out = cache(self._evidence.fan_out)

    def row(self, ranked: Ranked, *, changes: int) -> snapshot.Row:
        """With the diffs of its last few `changes`."""
        evidence = self._evidence
        key = ranked.row.key
        shapes = self._ranking.shapes_of(ranked.row)
        figures = counters(self._counts, shapes, for_screen=self._for_screen)
        citing = [one for one in self._findings if key in one.cited]
        blame = _blame(key, citing)
        return snapshot.Row(
            resource=key.resource,
            kind=evidence.catalogue.kind(key.resource),
            namespace=key.namespace,
            name=key.name,
            owner=evidence.owners.group_name(key, ranked.row.owner),
            expected=ranked.expected,
            follows=self._follows(key, citing),
            patterns=list(dict.fromkeys(one.finding.pattern for one in citing)),
            contested=any(one.pattern.has_sides for one in citing),
            blamed_writers=blame.finding.writers if blame else [],
            blamed_fields=blame.finding.fields if blame else [],
            cost=snapshot.Cost(
                bytes_per_minute=None if figures["bytes"] is None else per_minute(self._counts, figures["bytes"]),
                watchers=self._fan_out(key.resource),
                resource_watch_bytes_per_minute=evidence.metrics.watch_bytes_per_minute(key.resource),
                kube_proxy=self.kube_proxy_figures(key) if key.resource in ROUTING else None,
            ),
            recent_changes=self._recent_changes(key, changes, blame),
            activity=_activity(self._pipeline, key, citing),
            about=_about(evidence, ranked.row),
            net_change=self._reported_net_change(key),
            rate=self._ranking.rates.of(ranked.row, shapes) if self._for_screen else None,
            **figures,
        )

    def _recent_changes(self, key: ObjectKey, most: int, blame: Case | None) -> list[snapshot.RecentChange]:
        history = self._evidence.history.get(key)
        if not history or not most:
            return []
        if self._for_screen:
            return _detailed_changes(history, self._ranking.visible, most, blamed=_blamed_paths(key, blame))
        return recent_changes(history, self._ranking.visible, most)

    def _reported_net_change(self, key: ObjectKey) -> NetChange | None:
        if self._for_screen or self._compared_rows >= COMPARED_ROWS:
            return None
        self._compared_rows += 1
        compared = _since_first_seen(self._evidence, key)
        return compared.net_change if compared else None

    def kube_proxy_figures(self, key: ObjectKey | None) -> dict[str, Any] | None:
        """kube-proxy's work for one object's Service, or for the whole cluster."""
        routing = self._evidence.routing
        service = routing.changes_of(key) if key else None
        has_any = service if key else routing.routes
        if self._kube_proxy.absent or not has_any:
            return None
        return self._kube_proxy.average_figures(self._counts.start, service)

    def _follows(self, key: ObjectKey, citing: Sequence[Case]) -> str | None:
        if key.resource in ROUTING:
            owner = repeated_owner(self._evidence, key)
            if owner and owner.resource == ENDPOINTS:
                return f"mirrors {owner}"
            if pods := self._evidence.routing.followed_pods(key):
                top = self._evidence.owner_chain(pods[0])[-1]
                return f"follows {'pod' if top.resource == PODS else 'pods of'} {top.name}"
        return next((f"follows {one.finding.objects[0]}" for one in citing if key in one.followers), None)


def named_row(row: snapshot.Row, directory: Directory, *, infer: bool) -> snapshot.Row:
    """With the clients behind each of its writers."""
    writers = [
        structs.replace(writer, identities=directory.of_writer(row.key, writer, infer=infer)) for writer in row.writers
    ]
    return structs.replace(row, writers=writers)


def more_words(pipeline: Pipeline, query: Query, findings: Sequence[Case]) -> Callable[[ObjectCounts], str]:
    """What the filter searches in a row besides its counts: its activity, and what an Event is about."""
    terms = [term.removeprefix("!") for term in query.terms()]
    may_be_activity = any(term in activity for term in terms for activity in get_args(Activity))

    def words(row: ObjectCounts) -> str:
        about = _about(pipeline.evidence, row) or ""
        if not may_be_activity:  # working it out takes long, and few filters can match it
            return about
        citing = [one for one in findings if row.key in one.cited]
        return f"{about} {_activity(pipeline, row.key, citing) or ''}"

    return words


def _activity(pipeline: Pipeline, key: ObjectKey, citing: Sequence[Case]) -> Activity | None:
    if any(one.finding.progress == "loop" for one in citing):
        return None
    return activity_of(pipeline.evidence, key) or pipeline.scheduler.store.activities.get(key)


def _about(evidence: Evidence, row: ObjectCounts) -> str | None:
    """It never changes, so it is kept with the row: a filter would otherwise unpack every Event every second."""
    if row.about or row.key.resource != EVENTS:
        return row.about
    event = evidence.document(row.key)
    involved = event and involved_object(evidence.catalogue, event)
    if event and involved:
        about = f"{event.string('reason')}: {evidence.catalogue.kind(involved.resource)} {involved.name}"
        row.about = shorten(about, LONGEST_ABOUT)
    return row.about


def _blame(key: ObjectKey, citing: Sequence[Case]) -> Case | None:
    """The worst finding that is about the object's own writes."""
    for one in citing:
        if any(result.subject == key and result.is_about_subject for _, result in one.results):
            return one
    return None


def _blamed_paths(key: ObjectKey, blame: Case | None) -> list[Path]:
    results = blame.results if blame else ()
    return [path for _, result in results if result.subject == key for path in result.paths]


# The screen asks for the same changes every second.
@memoize(weigh=lambda edits, _: sum(2 * len(edit.old + edit.new) + DIFF_LINE_BYTES for edit in edits))
def _diff(edits: tuple[Edit, ...]) -> list[DiffLine]:
    return diff(edits)


def recent_changes(history: ObjectHistory, visible: Callable[[Shape], Shape | None], most: int) -> list[RecentChange]:
    """Oldest first. `visible` takes the ignored fields out of a shape."""
    writes = [(write, shape) for write in history.stored_writes() if (shape := visible(write.shape))]
    return [_recent_change(write, shape) for write, shape in writes[-most:]]


def _detailed_changes(
    history: ObjectHistory, visible: Callable[[Shape], Shape | None], most: int, *, blamed: Sequence[Path]
) -> list[RecentChange]:
    """For the screen: also the older writes to the `blamed` fields, and each write with its number."""
    writes = [(write, shape) for write in history.stored_writes() if (shape := visible(write.shape))]
    changes = []
    blamed_writes = 0
    for place, (write, shape) in enumerate(reversed(writes)):
        is_blamed = any(is_under(path, blamed) for path in shape.paths)
        if place < most or (is_blamed and blamed_writes < most):
            changes.append(structs.replace(_recent_change(write, shape), number=write.number, blamed=is_blamed))
            blamed_writes += is_blamed
    return changes[::-1]


def _recent_change(write: StoredWrite, shape: Shape) -> RecentChange:
    return RecentChange(
        time=instant(write.time),
        action=shape.action,
        scope=shape.scope if shape.action == "update" else None,
        manager=shape.writer.manager,
        certainty=shape.writer.certainty,
        reason=shape.writer.reason,
        user=shape.writer.user,
        diff=diff_lines(shape, write.edits, _diff),
    )


def detail_of(row: Row, query: Query, evidence: Evidence) -> Detail:
    history = evidence.history.get(row.key)
    stored = evidence.document(row.key)
    compared = _since_first_seen(evidence, row.key) if query.with_net_change else None
    ranked = {field.path for field in row.fields}
    fields = most_changed_first(changes_by_field(history.stored_writes() if history else []))
    values = [
        _values(spell(path), changes[-WRITES_A_SHAPE:])
        for path, changes in islice(fields.items(), MAX_FIELDS)
        if spell(path) in ranked or not row.writes
    ]
    owners = [_ownership(entry) for entry in stored.entries] if stored else []
    return Detail(
        row=structs.replace(row, net_change=compared and compared.net_change),
        values=values,
        owners=owners,
        yaml_lines=_yaml(stored.body) if stored and query.with_yaml else (),
        net_diff=compared.diff if compared else (),
    )


def _values(path: str, changes: list[FieldChange]) -> FieldValues:
    """Setters go by their managers' names, unless only their users tell them apart."""
    managers = {change.writer.manager for change in changes} - {None}
    users = {change.writer.user for change in changes} - {None}
    values: list[tuple[object, str | None]] = [(shown(changes[0].old), None)]
    for change in changes:
        user = change.writer.user if len(users) > len(managers) else None
        values.append((shown(change.new), short_user(user or change.writer.manager or NO_WRITER)))
    return FieldValues(path, values)


def _ownership(entry: ManagedFieldsEntry) -> Ownership:
    return Ownership(
        manager=entry.manager,
        operation=entry.operation,
        subresource=entry.subresource,
        time=entry.time,
        fields=[spell(path) for path in islice(owned_paths(bytes(entry.fields)), MAX_OWNED_FIELDS)],
    )


@lru_cache(2)
def _yaml(body: bytes) -> list[YamlLine]:
    lines = yaml_lines(Document(body))
    if lines is None:
        note = f"# {len(body):,} bytes: too large to show here. Press c to copy a kubectl command that prints it."
        return [YamlLine(note, path="", managers=())]
    return lines


class Compared(NamedTuple):
    net_change: NetChange
    diff: list[DiffLine]


def _since_first_seen(evidence: Evidence, key: ObjectKey) -> Compared | None:
    """None unless both versions were seen whole."""
    found = evidence.versions.first(key)
    present = _whole(evidence, key)
    if not found or not present:
        return None
    first, document = found
    return _compared(document.body, present.body, since=max(first.seen, evidence.began), writes=first.writes)


def _whole(evidence: Evidence, key: ObjectKey) -> Document | None:
    """Where only metadata is watched, or a log has no bodies, what differs cannot be told."""
    history = evidence.history.get(key)
    if not history or any(write.shape.action == "update" and not write.size_bytes for write in history.stored_writes()):
        return None
    return evidence.document(key)


def _compared(old: bytes, new: bytes, *, since: float, writes: int) -> Compared:
    diff = _net_diff(old, new)
    paths = list(dict.fromkeys(line.path for line in diff if line.op != "truncated"))
    is_cut = any(line.op == "truncated" for line in diff)
    summary = f"{count(writes, 'write')}, and {_what_differs(paths, is_cut=is_cut)}"
    return Compared(NetChange(instant(since), writes, paths[:MAX_LISTED_FIELDS], summary), diff)


@lru_cache(2)  # the screen asks every second
def _net_diff(old: bytes, new: bytes) -> list[DiffLine]:
    return sorted(net_change(Document(old), Document(new)), key=lambda line: line.path in _VERSIONS)


def _what_differs(paths: list[str], *, is_cut: bool) -> str:
    fields = [path for path in paths if path not in _VERSIONS]
    versions = [path.removeprefix("metadata.") for path in _VERSIONS if path in paths]
    if is_cut:
        return "more differs than can be compared"
    if not paths:
        return "nothing differs"
    if len(fields) > NAMED_FIELDS or sum(map(len, fields)) > LONGEST_NAMES:
        return count(len(fields), "field differs", "fields differ")
    names = [*fields, *versions]
    return f"nothing differs but {listing(names, len(names))}"
