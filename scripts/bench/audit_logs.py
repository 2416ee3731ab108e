"""Audit logs: kchurn beside jq and DuckDB, at ten times the size, and with no name twice."""

import json
import random
import shutil
import statistics
import sys
import tempfile
import uuid

from scripts.bench.pods import START
from scripts.bench.rig import measure, measure_snapshot
from tests.support.audit import logged
from tests.support.objects import stamp

LOG_BYTES = 300_000_000
ROUNDS = 3  # of the readers in turn, so that a busy machine slows them alike
NODES = 800
OPERATORS = 40
LOOPING_OPERATORS = 5
SECONDS_APART = 0.002

JQ_FILTER = "[.user.username, .verb, .objectRef.name]"
DUCKDB_SCRIPT = """
import sys, duckdb
duckdb.execute('''
    SELECT "user".username, verb, objectRef.resource, objectRef.namespace, objectRef.name, count(*) AS requests
    FROM read_ndjson(?) WHERE stage = 'ResponseComplete' GROUP BY ALL ORDER BY requests DESC LIMIT 20
''', [sys.argv[1]]).fetchall()
"""

# Each kind of request, and how many in a hundred are of it.
_MIX = {
    ("update", "leases.coordination.k8s.io"): 30,
    ("get", "configmaps"): 25,
    ("get", "pods"): 20,
    ("patch", "pods"): 20,
    ("watch", "secrets"): 3,
    ("list", "nodes"): 2,
}
_BULK = {  # what makes a line as long as a real one
    "level": "Metadata",
    "annotations": {
        "authorization.k8s.io/decision": "allow",
        "authorization.k8s.io/reason": "RBAC: allowed by " + "x" * 180,
    },
}


def _template(verb, resource):
    """The lines of one request's stages, for the % operator."""
    stages = logged(0, verb, resource, "%(name)s", user="%(user)s", version="%(version)s" if verb == "update" else None)
    text = "".join(json.dumps(stage | _BULK | {"auditID": "%(id)s"}, separators=(",", ":")) + "\n" for stage in stages)
    return text.replace(stamp(START, True), "%(time)s")


def _fill(template, number, rng, *, user, name):
    time = stamp(START + number * SECONDS_APART, True)
    audit_id = uuid.UUID(int=rng.getrandbits(128))
    return template % {"name": name, "user": user, "id": audit_id, "time": time, "version": number}


def write_log(file, size_bytes):
    """Kubelets write and operators read. Returns how many updates there were."""
    rng = random.Random(0)
    templates = {kind: _template(*kind) for kind in _MIX}
    requests = 0
    updates = 0
    while file.tell() < size_bytes:
        for verb, resource in rng.choices(list(_MIX), list(_MIX.values()), k=1000):
            requests += 1
            node = rng.randrange(NODES)
            user = f"system:serviceaccount:ops:operator-{node % OPERATORS}"
            if verb in ("update", "patch"):
                user = f"system:node:node-{node}"
                updates += 1
            name = f"node-{node}" if verb == "update" else f"object-{node}-{rng.randrange(20)}"
            file.write(_fill(templates[verb, resource], requests, rng, user=user, name=name))
    file.flush()
    return updates


def write_loop_log(file, size_bytes):
    """Nine requests in ten come from a few operators, each of which GETs one Secret without a rest."""
    rng = random.Random(0)
    get = _template("get", "secrets")
    update = _template("update", "leases.coordination.k8s.io")
    requests = 0
    updates = 0
    while file.tell() < size_bytes:
        for _ in range(9):
            requests += 1
            user = f"system:serviceaccount:ops:operator-{rng.randrange(LOOPING_OPERATORS)}"
            file.write(_fill(get, requests, rng, user=user, name="credentials"))
        requests += 1
        updates += 1
        node = f"node-{updates % NODES}"
        file.write(_fill(update, requests, rng, user=f"system:node:{node}", name=node))
    file.flush()
    return updates


def _kchurn(path, updates, *flags):
    cost, report = measure_snapshot("--audit-log", path, *flags)
    assert report["totals"]["updates"] == updates
    return cost


def audit_log():
    return _beside_jq_and_duckdb(write_log, "audit log")


def read_loop_log():
    return _beside_jq_and_duckdb(write_loop_log, "log of a read loop")


def _beside_jq_and_duckdb(write, what):
    if not shutil.which("jq"):
        sys.exit("This part compares with jq, which is not installed.")
    with tempfile.NamedTemporaryFile("w") as file:
        updates = write(file, LOG_BYTES)
        rounds = [
            {
                "jq": measure("jq", "-c", JQ_FILTER, file.name),
                "DuckDB": measure(sys.executable, "-c", DUCKDB_SCRIPT, file.name),
                "kchurn": _kchurn(file.name, updates),
            }
            for _ in range(ROUNDS)
        ]
    for reader, cost in rounds[0].items():
        seconds = statistics.median(costs[reader].cpu_seconds for costs in rounds)
        share = statistics.median(costs[reader].cpu_seconds / costs["jq"].cpu_seconds for costs in rounds)
        yield (
            f"{reader}, a {LOG_BYTES / 1e6:.0f} MB {what}",
            f"{seconds:.1f} s of CPU, {share:.2f} of jq's, {cost.peak_mib} MiB",
        )


def large_audit_log():
    for size_bytes in (LOG_BYTES, 10 * LOG_BYTES):
        with tempfile.NamedTemporaryFile("w") as file:
            cost = _kchurn(file.name, write_log(file, size_bytes))
        yield f"a {size_bytes / 1e6:,.0f} MB audit log", f"{cost.cpu_seconds:.1f} s of CPU, {cost.peak_mib} MiB"


def unique_names():
    lines = 300_000
    rng = random.Random(0)
    last_stage = _template("update", "configmaps").splitlines(keepends=True)[-1]
    with tempfile.NamedTemporaryFile("w") as file:
        for number in range(lines):
            file.write(_fill(last_stage, number, rng, user=f"user-{number}", name=rng.randbytes(16).hex()))
        file.flush()
        cost = _kchurn(file.name, lines, "--max-memory", "256MiB")
    yield (
        f"{lines:,} new users and objects, --max-memory 256MiB",
        f"{cost.cpu_seconds:.1f} s of CPU, {cost.peak_mib} MiB",
    )
