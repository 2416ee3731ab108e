"""An object gets larger with each write."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from kchurn.changes.excerpt import Excerpt, read
from kchurn.findings import cost, naming, rhythm, values
from kchurn.findings.field_groups import ObjectWrites
from kchurn.findings.rule import Pattern, Result, Rule, Rules
from kchurn.findings.thresholds import COMMON_REPEATS, RARE_SHARE
from kchurn.findings.trend import keeps_growing
from kchurn.kube.documents import Document
from kchurn.model.changes import Edit
from kchurn.model.findings import Needs, Progress
from kchurn.model.paths import Path, in_pod_template, is_under
from kchurn.model.resources import CONFIGMAPS, SECRETS
from kchurn.model.wording import common_prefix, duration, every, size
from kchurn.state.evidence.evidence import Evidence
from kchurn.state.evidence.object_history import StoredWrite

_RECENT_WRITES = 40
NOISE_BYTES = 1  # a smaller change is no growth: a resourceVersion gains a digit now and then
LEAST_STEP_BYTES = 4  # the least that an increase adds on average; a counter gains digits too
CRITICAL_SECONDS = 600  # it is critical with less left until the limit, once past half of it
DISTANT_SECONDS = 14 * 86400  # with more left until the limit, it is not known to be a loop
LASTING_SHARE = 0.1  # of the limit: an object that has gained this much was not just being filled in

ETCD_LIMIT_BYTES = 1536 << 10  # the limit on a whole object
DATA_LIMIT_BYTES = 1024 << 10  # the limit on a ConfigMap's or a Secret's data
ANNOTATIONS_LIMIT_BYTES = 256 << 10  # the limit on an object's annotations
_BASE64_SHARE = 3 / 4  # of its characters, that are left as bytes once it is decoded

_ADVICE = (
    "The writer may be appending where it should replace, or never pruning. At the limit every write to the object "
    "fails. Cap or trim the field, and move history out of the API."
)
_WORK_ADVICE = "It grows as its work advances. That matters only if the limit comes before the work's end."


class _Limit(NamedTuple):
    """A limit on an object's size, or on a part of it, and how much of that is used."""

    limit_bytes: int
    used_bytes: int
    part: str = ""  # empty for the whole object

    @property
    def room_bytes(self) -> int:
        return max(self.limit_bytes - self.used_bytes, 0)


def check(evidence: Evidence, subject: ObjectWrites) -> Result | None:
    """It measures the section that grows most often, since other writes come in between, such as its status."""
    writes = [write for write in subject.writes if write.shape.paths and write.size_bytes]
    sizes = [write.size_bytes for write in writes]
    if len(sizes) <= COMMON_REPEATS or sizes[-1] - min(sizes) < COMMON_REPEATS * LEAST_STEP_BYTES:
        return None
    rises: Counter[Path] = Counter()
    for write in writes:
        for section, gained_bytes in _gains(write).items():
            rises[section] += (gained_bytes > NOISE_BYTES) - (gained_bytes < -NOISE_BYTES)
    [(section, _)] = rises.most_common(1)
    own = [write for write in writes if any(path[:1] == section for path in write.shape.paths)]
    return _growth(evidence, subject, own[-_RECENT_WRITES:])


def _gains(write: StoredWrite) -> Counter[Path]:
    """In bytes, by section."""
    gains: Counter[Path] = Counter()
    for edit in write.edits:
        gains[edit.path[:1]] += _value_bytes(edit.new) - _value_bytes(edit.old)
    return gains


def _value_bytes(stored: bytes) -> int:
    found = read(stored)
    return found.size_bytes if isinstance(found, Excerpt) else len(stored)


def _growth(evidence: Evidence, subject: ObjectWrites, writes: Sequence[StoredWrite]) -> Result | None:
    steps = [later.size_bytes - earlier.size_bytes for earlier, later in pairwise(writes)]
    growing = [write for write, step in zip(writes[1:], steps, strict=True) if step > NOISE_BYTES]
    if not keeps_growing(len(growing), steps=len(steps), least=COMMON_REPEATS):
        return None
    shrinking = sum(step < -NOISE_BYTES for step in steps)
    gained_bytes = sum(steps)
    if shrinking > RARE_SHARE * len(steps) or gained_bytes < LEAST_STEP_BYTES * len(growing):
        return None
    path = _growing_field(growing)
    if not path or _are_releases(path, growing):
        return None
    times = [write.time for write in writes]
    size_bytes = writes[-1].size_bytes
    limit = _nearest_limit(subject.key.resource, evidence.document(subject.key), path, size_bytes)
    limit_bytes = limit.limit_bytes
    step_bytes = gained_bytes / len(steps)
    left_seconds = limit.room_bytes / step_bytes * rhythm.mean_interval(times)
    is_urgent = left_seconds < CRITICAL_SECONDS and 2 * limit.used_bytes > limit_bytes
    used = f"{size(limit.used_bytes)} of {limit.part}" if limit.part else size(size_bytes)
    progress = _progress(subject, left_seconds)
    writers = naming.known_writers(write.shape.writer for write in growing)
    result = Result(
        cause=(subject.key.resource, tuple(naming.writer_names(writers[:1])), path[:2]),
        subject=subject.key,
        cost=cost.of_writes(
            per_minute=rhythm.per_minute(times),
            size_bytes=size_bytes,
            growth_bytes_per_minute=rhythm.per_minute(times) * step_bytes,
        ),
        progress=progress,
        at_least="critical" if is_urgent else "info",
        actors=naming.actors(writers),
        summary=f"adds {size(step_bytes)} to {naming.fields([path])} on ",
        summary_end=f" {every(rhythm.mean_interval(times))}",
        remark=f"at {used} now, it would meet the {size(limit_bytes)} limit in {duration(left_seconds)}",
        advice=_WORK_ADVICE if progress == "work" else _ADVICE,
        evidence={
            "size_bytes": size_bytes,
            "bytes_per_write": round(step_bytes),
            "limit_bytes": limit_bytes,
            "used_bytes": limit.used_bytes,
            "seconds_to_limit": round(left_seconds),
        },
        writers=naming.writer_names(writers),
        paths=(path,),
        explains=(path,),
        first=times[0],
        last=times[-1],
        lasts_seconds=rhythm.lasts(times),
    )
    if is_urgent or gained_bytes > LASTING_SHARE * limit_bytes:
        return result
    return result.may_be_finite(rhythm.settles(times), once_stopped=f"it has stopped at {size(size_bytes)}")


def _are_releases(path: Path, growing: Sequence[StoredWrite]) -> bool:
    """Each adds something else to a pod template. A loop adds the same again."""
    if not in_pod_template(path):
        return False
    additions = {tuple(_added(edit) for edit in write.edits if is_under(edit.path, [path])) for write in growing}
    return 2 * len(additions) > len(growing)


def _added(edit: Edit) -> str:
    """What is new in a value that was appended to. Of a long one, too little is kept to tell."""
    if isinstance(read(edit.new), Excerpt):
        return ""
    old, new = values.text(edit.old), values.text(edit.new)
    return new[common_prefix(old, new) :]


def _progress(subject: ObjectWrites, left_seconds: float) -> Progress:
    if subject.activity == "progress":
        return "work"
    return "loop" if left_seconds < DISTANT_SECONDS else "unclear"


def _nearest_limit(resource: str, document: Document | None, path: Path, size_bytes: int) -> _Limit:
    """Of the limits that count the field at `path`, the one with the least room left."""
    limits = [_Limit(ETCD_LIMIT_BYTES, size_bytes)]
    if document and path[:2] == ("metadata", "annotations"):
        annotations = document.mapping("metadata", "annotations")
        used_bytes = _text_bytes(annotations) + _text_bytes(annotations.values())
        limits.append(_Limit(ANNOTATIONS_LIMIT_BYTES, used_bytes, "annotations"))
    elif document and path[0] in ("data", "binaryData") and resource in (CONFIGMAPS, SECRETS):
        limits.append(_Limit(DATA_LIMIT_BYTES, _data_bytes(resource, document), "data"))
    return min(limits, key=lambda limit: limit.room_bytes)


def _data_bytes(resource: str, document: Document) -> int:
    """The server counts values and not keys, and decodes those in base64 first."""
    data_bytes = _text_bytes(document.mapping("data").values())
    if resource == SECRETS:
        return round(_BASE64_SHARE * data_bytes)
    return data_bytes + round(_BASE64_SHARE * _text_bytes(document.mapping("binaryData").values()))


def _text_bytes(texts: Iterable[object]) -> int:
    return sum(len(text.encode(errors="replace")) for text in texts if isinstance(text, str))


def _growing_field(growing: Sequence[StoredWrite]) -> Path:
    """The deepest path under which most of the growing writes added something."""
    writes_under: Counter[Path] = Counter()
    for write in growing:
        paths = [edit.path for edit in write.edits if len(edit.new) > len(edit.old)] or write.shape.paths
        prefixes = dict.fromkeys(path[:depth] for path in paths for depth in range(1, len(path) + 1))
        writes_under.update(prefixes.keys())
    usual = [path for path, writes in writes_under.items() if 2 * writes > len(growing)]
    return max(usual, key=len, default=())


PATTERN = Pattern(
    name="growth",
    means="an object gets larger with each write",
    fix="cap or trim the field",
    needs=Needs(events=COMMON_REPEATS, whole_objects=True),
)
RULES: Rules = [Rule(pattern=PATTERN, looks_at=ObjectWrites, check=check)]
