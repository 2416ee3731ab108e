"""The store of objects' bodies."""

import json
import random
from unittest.mock import Mock

import zstandard

from kchurn.changes.versions import ENTRY_BYTES, LEAST_SIBLINGS, Version, Versions
from kchurn.kube.documents import Document
from kchurn.model.resources import ObjectKey
from kchurn.model.settings import Settings


def put(versions, name, owner, version="1", hot=False, **more):
    """Pods of one owner differ only by their names and versions."""
    spec = random.Random(owner).randbytes(1500).hex()
    body = json.dumps({"metadata": {"name": name, "resourceVersion": version}, "spec": spec}).encode()
    owner_key = ObjectKey("replicasets.apps", "a", owner)
    kept = Version(ObjectKey("pods", "a", name), name, version, 0, True, owner_key, **more)
    versions.put(kept, Document(body), hot=hot)
    return kept, body


def test_many_pods_of_one_owner_take_little_more_than_their_entries_and_all_of_it_comes_back():
    versions = Versions(Settings().memory)
    put(versions, "stranger", "other")
    held_before = versions.last.held
    pods = [put(versions, f"web-{number}", "web") for number in range(100)]
    assert all(versions.document(kept).body == body for kept, body in pods)
    assert versions.last.held - held_before < 100 * (ENTRY_BYTES + 100) + LEAST_SIBLINGS * 3100
    for kept, _ in pods:
        versions.remove(kept)
    assert versions.last.held == held_before


def test_siblings_that_go_cold_together_share_a_compressor(monkeypatch):
    made = Mock(wraps=zstandard.ZstdCompressor)
    monkeypatch.setattr(zstandard, "ZstdCompressor", made)
    versions = Versions(Settings().memory._replace(decoded_versions=1 << 20))
    pods = [put(versions, f"{owner}-{number}", owner, hot=True) for number in range(150) for owner in ("web", "db")]
    assert sum(bool(kept.packed) for kept, _ in pods) > 50 and made.call_count == 2
    assert all(versions.document(kept).body == body for kept, body in pods)


def test_a_first_version_is_read_after_its_siblings_have_gone_to_another_owner():
    versions = Versions(Settings().memory)
    first_bodies = [put(versions, f"web-{number}", "web")[1] for number in range(20)]
    adopted = [put(versions, f"web-{number}", "adopter", version="2")[0] for number in range(20)]
    assert [versions.first(kept.key)[1].body for kept in adopted] == first_bodies


def test_a_context_version_never_stands_in_for_the_counted_one():
    versions = Versions(Settings().memory)
    counted, _ = put(versions, "web", "web")
    context, _ = put(versions, "web", "web", version="2", context=True)
    assert (versions.get(counted.key), versions.get(counted.key, context=True)) == (counted, context)
    assert (len(versions), list(versions.of("pods", None)), list(versions)) == (1, [counted], [counted, context])
    assert not versions.first(counted.key)
