"""The snapshot as Markdown: all of it, or one page about one cause.

Any text put into it stays text. The page ends in a plain kubectl command that shows the same thing to someone who has
no kchurn.
"""

import re
import shlex
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec import structs

from kchurn import __version__
from kchurn.model.findings import Finding, Round
from kchurn.model.resources import PODS, SECRETS, SERVICES, SLICES, ObjectKey
from kchurn.model.snapshot import ClientRate, Row, Snapshot, Wakes
from kchurn.model.wording import count, duration, listing, moment, printable, shorten
from kchurn.views import diff_text, finding_text, masking, phrases, round_text, tables, wakes_text
from kchurn.views.finding_text import Cause, causes
from kchurn.views.phrases import gaps, none_found

# These keep a report short enough to read in an issue. The JSON report has the rest.
DIFFED_ROWS = 10
CHANGES_A_ROW = 3
LINES_A_CHANGE = 12
LONGEST_DIFF_LINE = 400
NAMED_ITEMS = 6
PAGE_LINES = 70
ROUND_LINES = 24

# What a reader can act on, beyond the sentence and the cost. The rest is how a rule decided, and is in the JSON.
_TELLING_EVIDENCE = (
    "assumption",
    "codes",
    "container",
    "kube_proxy_mode",
    "kube_proxy_version",
    "possible_trigger",
    "reason",
    "rejected_requests",
    "targets",
    "user_agent",
)
_EVIDENCE_IN_A_ROUND = ("values", "set_by")

_SPECIAL = re.compile(r"([\\`*\[\]<>|~&#!$]|(?<!\w)_|_(?!\w))")
_SHORTEST_FENCE = 3

_ITEM = r'\[(?:\d+|[^\s\[\]="]+=[^\[\]]*)\]'
# A name, a quoted key, or an item of a list. A masked key is none of these, and nor is one that JSONPath would misread.
_SEGMENT = re.compile(rf'\.?(?P<name>[A-Za-z_][\w-]*)|\["(?P<key>[\w./-]+)"\]|{_ITEM}', re.ASCII)
_BOOKKEEPING = ("metadata.managedFields", "metadata.resourceVersion")
_MAPS_OF_TEXT = ("annotations", "data", "labels")
_ANY_ITEM = "[*]"


def render(snapshot: Snapshot, *, show_values: bool = False, narrowed: bool = False) -> str:
    """`narrowed` says that the rows were chosen on the screen, which the snapshot's source does not tell."""
    from_metrics = snapshot.clients is None  # an audit log, unlike metrics, is narrowed to namespaces as it is read
    if narrowed or snapshot.wakes or snapshot.source.target or (snapshot.source.namespaces and from_metrics):
        snapshot = _without_unrelated_requests(snapshot)
    elif snapshot.source.namespaces:
        snapshot = structs.replace(snapshot, sampling=None, storage=None)  # these are of the whole cluster
    blocks = _blocks(snapshot) if show_values else [*_blocks(masking.masked(snapshot)), masking.NOTE]
    return joined(blocks)


def page(snapshot: Snapshot, *, show_values: bool = False) -> str:
    """For a snapshot of one cause. If that has too many findings for a page, the last ones are left out."""
    if not show_values:
        snapshot = masking.masked(structs.replace(snapshot, objects=[], groups=[]))
    [cause] = causes(snapshot.findings)
    command = kubectl_command(cause.lead, snapshot.source.embedding_fields)
    ending = [
        f"To see it without kchurn, run this. {command.shows}",
        fenced([command.text], "sh"),
        escaped(_circumstances(snapshot)),
        "" if show_values else masking.NOTE,
    ]
    for kept in range(len(cause.findings), 0, -1):
        left_out = len(cause.findings) - kept
        more = f"Not shown: {count(left_out, 'more finding')} of this cause." if left_out else ""
        text = joined([*cause_blocks(Cause(cause.findings[:kept]), level=1), more, *ending])
        if text.count("\n") <= PAGE_LINES:
            break
    return text


def joined(blocks: Iterable[str]) -> str:
    return "\n\n".join(block for block in blocks if block) + "\n"


def _circumstances(snapshot: Snapshot) -> str:
    """A context's name is left out, since it often holds an account or a project."""
    window = snapshot.window
    version = snapshot.source.server_version or "of an unknown version"
    seen = f"Seen on Kubernetes {version}, in {duration(window.seconds)} from {moment(window.start)}"
    partial = "" if snapshot.coverage.complete else " Some writes were not seen, so the figures may be low."
    return f"{seen}, by kchurn {__version__}.{partial}"


def _without_unrelated_requests(snapshot: Snapshot) -> Snapshot:
    """A report on one object or namespace goes to people who should not learn what else the cluster runs."""
    resources = {finding.resource for finding in snapshot.findings if finding.objects}
    resources |= {row.resource for row in snapshot.objects}
    requests = [rate for rate in snapshot.requests or [] if rate.resource in resources]
    clients = snapshot.clients and [client for client in snapshot.clients if _touches(client, snapshot.objects)]
    return structs.replace(snapshot, requests=requests, clients=clients, sampling=None, storage=None)


def _touches(client: ClientRate, rows: Sequence[Row]) -> bool:
    targets = {(target.resource, target.namespace, target.name) for target in client.targets}
    asks_for_one = any((row.resource, row.namespace, row.name) in targets for row in rows)
    return asks_for_one or any(writer.user == client.user for row in rows for writer in row.writers)


def _blocks(snapshot: Snapshot) -> Iterator[str]:
    start = moment(snapshot.window.start)
    seen = f"Seen: {phrases.totals(snapshot)}, from {start}, by kchurn {__version__}"
    yield "# kchurn report"
    found = causes(snapshot.findings)
    yield table_block(_of_causes(found)) if found else escaped(none_found("findings", snapshot))
    yield bullets([f"Source: {escaped(phrases.source(snapshot))}", seen])
    if snapshot.wakes:
        yield from _wakes(snapshot.wakes)
    if found:
        yield "## Findings"
        yield "For one page about one of them, add `--finding ID`."
    for cause in found:
        yield from cause_blocks(cause)
    for table in tables.tables(snapshot):
        yield f"## {table.title}"
        yield table_block(table)
        if table.title.startswith(tables.REQUESTS) and snapshot.clients is None:
            yield "Requests are counted over the whole cluster."
    if not snapshot.objects:
        yield escaped(phrases.nothing_reported(snapshot))
    yield from _recent_changes(snapshot)
    if unseen := gaps(snapshot.coverage):
        yield "## Not covered"
        yield bullets(escaped(gap.text) for gap in unseen)


def _of_causes(found: Sequence[Cause]) -> tables.Table:
    headings = [tables.Heading("ID"), *(tables.Heading(title, "words") for title in ("Severity", "Pattern", "Cause"))]
    rows = ([one.lead.id, _status(one), one.patterns, escaped(one.lead.summary)] for one in found)
    return tables.Table("Causes", headings, list(map(tables.Line, rows)))


def _status(cause: Cause) -> str:
    return f"Accepted ({cause.severity})" if cause.allowed else cause.severity.capitalize()


def cause_blocks(cause: Cause, level: int = 3) -> Iterator[str]:
    """In the screen's order: the sentence, the round and the fix, and then the cost and the clients."""
    lead = cause.lead
    yield f"{'#' * level} {_status(cause)}: {cause.patterns} ({code(lead.id)})"
    advised = set()
    for finding in cause.findings:
        label = "Seen" if finding is lead else finding_text.label(finding)
        if finding.allowed and not cause.allowed:
            label += " (accepted)"
        yield f"**{label}:** {escaped(finding.summary)}."
        if finding is lead and finding.round:
            yield fenced(_round(finding.round))
        if finding.advice not in advised and not finding_text.is_only_a_cost(finding):
            advised.add(finding.advice)
            yield f"**Fix:** {prose(finding.prose)}"
            if finding.snippet:
                yield fenced(finding.snippet.split("\n"), "sh" if finding.snippet.startswith("kubectl") else "yaml")
    yield bullets(_facts(cause))


def _round(round_: Round) -> list[str]:
    *steps, ending = round_text.plain(round_)
    return [*steps[:ROUND_LINES], *(["…"] if len(steps) > ROUND_LINES else []), ending]


def _facts(cause: Cause) -> Iterator[str]:
    lead = cause.lead
    if cost := finding_text.cost(lead):
        yield f"cost: {escaped(cost)}"
    for label, words in finding_text.identities(lead):
        yield f"{label.lower()}: {escaped(words)}"
    if names := [code(f"{key.resource} {key}") for key in lead.objects if key.resource == lead.resource]:
        yield f"objects: {listing(names, NAMED_ITEMS)}" if lead.object_count == len(lead.objects) else _some(names)
    if lead.fields:
        yield f"fields: {listing([code(field) for field in lead.fields], NAMED_ITEMS)}"
    if lead.stopped_seconds:
        yield f"stopped: {duration(lead.stopped_seconds)} before the end"
    telling = _TELLING_EVIDENCE if lead.round else (*_TELLING_EVIDENCE, *_EVIDENCE_IN_A_ROUND)
    told = (finding for finding in reversed(cause.findings) if not finding_text.is_only_a_cost(finding))
    evidence = {name: figure for one in told for name, figure in one.evidence.items()}
    for label, figure in finding_text.evidence({name: evidence[name] for name in telling if name in evidence}):
        yield f"{escaped(label)}: {escaped(figure)}"


def _some(names: Sequence[str]) -> str:
    """A finding lists only its first objects, so how many more there are of one resource is not known."""
    return f"objects include: {', '.join(names[:NAMED_ITEMS])}"


def _wakes(wakes: Wakes) -> Iterator[str]:
    yield f"**{escaped(wakes_text.lead(wakes))}**"
    yield wakes_text.caveat(wakes)
    for fix in wakes.fixes:
        yield f"**{wakes_text.FIX_LABEL}:** {prose(fix.advice)}"
        if fix.snippet:
            yield fenced(fix.snippet.split("\n"), "yaml")


def table_block(table: tables.Table) -> str:
    rows = [
        [heading.title for heading in table.headings],
        ["--:" if heading.holds == "figure" else "---" for heading in table.headings],
        *(list(map(_cell, line.cells, table.headings)) for line in table.lines),
    ]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in rows)


def _cell(content: str, heading: tables.Heading) -> str:
    if heading.holds in ("figure", "words"):
        return content
    if "|" in content:
        return escaped(content)  # a bar would end the cell, even inside a code span
    return code(content)


def _recent_changes(snapshot: Snapshot) -> Iterator[str]:
    rows = [row for row in snapshot.objects if row.recent_changes and not (row.expected or row.follows)]
    if not rows:
        return
    yield "## Recent changes"
    for row in rows[:DIFFED_ROWS]:
        yield f"### {escaped(row.kind)} {code(str(row.key))}"
        if cost := phrases.row_cost(row):
            yield f"Cost: {cost}"
        if net := phrases.net_change(row):
            yield f"Net change: {escaped(net)}"
        yield fenced(_diffs(row))


def _diffs(row: Row) -> Iterator[str]:
    for write in row.recent_changes[-CHANGES_A_ROW:]:
        yield f"{write.time:%H:%M:%S}  {phrases.author(write)}  {phrases.what(write)}"
        for line in write.diff[:LINES_A_CHANGE]:
            yield "  " + shorten(diff_text.whole(line).rstrip(), LONGEST_DIFF_LINE)
        if len(write.diff) > LINES_A_CHANGE:
            yield f"  and {len(write.diff) - LINES_A_CHANGE} more"


def escaped(text: str) -> str:
    return _SPECIAL.sub(r"\\\1", printable(text))


def code(text: str) -> str:
    text = printable(text)
    if "`" in text:
        ticks = "`" * (_longest_run_of_ticks(text) + 1)
        return f"{ticks} {text} {ticks}"
    return f"`{text}`" if text else ""


def prose(text: str) -> str:
    """Advice, which has code spans of its own."""
    parts = re.split(r"`([^`]+)`", text)  # every second one was between ticks
    return "".join(code(part) if index % 2 else escaped(part) for index, part in enumerate(parts))


def fenced(lines: Iterable[str], language: str = "text") -> str:
    body = "\n".join(map(printable, lines))
    fence = "`" * max(_SHORTEST_FENCE, _longest_run_of_ticks(body) + 1)
    return f"{fence}{language}\n{body}\n{fence}"


def bullets(items: Iterable[str]) -> str:
    return "\n".join(f"- {item}" for item in items)


def _longest_run_of_ticks(text: str) -> int:
    return max(map(len, re.findall("`+", text)), default=0)


class Command(NamedTuple):
    text: str
    shows: str  # how to read what it prints


def kubectl_command(finding: Finding, embedding_fields: Collection[str] = ()) -> Command:
    """`embedding_fields` hold JSON or YAML as text, which kubectl cannot look into."""
    if finding.about in ("reads", "writes", "server") or not finding.objects:
        return _counters(finding)
    key, path = _subject(finding)
    if finding.about == "group":  # its members come and go
        words = [*_get(key.resource, key.namespace), "--watch-only", "--output-watch-events"]
        return Command(shlex.join(words), "Each line is a stored write.")
    service = next((one for one in finding.objects if one.resource == SERVICES), None)
    if service and finding.about == "kube-proxy" and (key.resource == PODS or not path):
        words = [*_get(SLICES, service.namespace), f"--selector=kubernetes.io/service-name={service.name}", "--watch"]
        return Command(shlex.join(words), "Each new line is a write that kube-proxy gets.")
    has_no_value = key.resource == SECRETS or path.startswith(_BOOKKEEPING)
    columns = _columns([] if has_no_value else _readable(path, embedding_fields))
    words = [*_get(f"{key.resource}/{key.name}", key.namespace), "--watch", "-o", f"custom-columns={columns}"]
    return Command(shlex.join(words), "Each new line is a stored write.")


def _subject(finding: Finding) -> tuple[ObjectKey, str]:
    """The object that opens the round, and its field if it has one."""
    step = finding.round.steps[0] if finding.round else None
    if step and step.path:
        # Where one item of a list replaces another, the step's path has no item, and the finding's has.
        with_items = (field for field in finding.fields if re.sub(_ITEM, "", field) == step.path)
        return ObjectKey(step.resource, step.namespace, step.name or ""), next(with_items, step.path)
    resource = step.resource if step and finding.about == "group" else finding.resource
    key = next((key for key in finding.objects if key.resource == resource), finding.objects[-1])
    return key, finding.fields[0] if finding.fields and finding.about != "kube-proxy" else ""


def _get(what: str, namespace: str | None) -> list[str]:
    words = ["kubectl", "get", what.lstrip("-")]  # a dash at its start would make it a flag
    return [*words, f"--namespace={namespace}"] if namespace else words


def _readable(path: str, embedding_fields: Collection[str]) -> list[str]:
    """As much of a path as kubectl can follow, as segments of JSONPath."""
    segments: list[str] = []
    parent = ""
    while found := _SEGMENT.match(path):
        path = path[found.end() :]
        name = found["name"] or found["key"]
        segments.append(name.replace(".", r"\.") if name else _ANY_ITEM)
        if parent in _MAPS_OF_TEXT or name in embedding_fields:
            break
        parent = name
    return segments


def _columns(field: Sequence[str]) -> str:
    """A field's owner in managedFields is whoever changed it last."""
    version = "VERSION:.metadata.resourceVersion"
    if not field:
        return f"{version},MANAGERS:.metadata.managedFields[*].manager,TIMES:.metadata.managedFields[*].time"
    above_lists = field[: field.index(_ANY_ITEM)] if _ANY_ITEM in field else field
    owns = "".join(f".f:{name}" for name in above_lists)
    value = "".join(name if name == _ANY_ITEM else f".{name}" for name in field)
    return f"{version},VALUE:{value},OWNER:.metadata.managedFields[?(@.fieldsV1{owns})].manager"


def _counters(finding: Finding) -> Command:
    """No watch shows these, but the API server's metrics do."""
    series = "apiserver_request_total"
    if finding.about == "server":
        series = "apiserver_flowcontrol_(rejected_requests_total|request_wait_duration_seconds_sum)"
    if finding.needs.etcd_quota:
        series = "apiserver_storage_size_bytes"
    text = f"kubectl get --raw /metrics | grep -E {shlex.quote(f'^{series}')}"
    if finding.resource and finding.about != "server":
        label = f',resource="{finding.resource.partition(".")[0]}"'
        text += f" | grep -F {shlex.quote(label)}"
    return Command(text, "Do so twice, a minute apart, and see which figures rise.")
