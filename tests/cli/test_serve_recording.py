"""`serve --record` on a real API server."""

import json
import re
import resource
import signal
import stat

import pytest
import requests
import zstandard

from kchurn.model.errors import CannotObserve
from tests.support import objects
from tests.support.audit import read_files
from tests.support.live import Command, kchurn, row
from tests.support.objects import make
from tests.support.waiting import until


def serve(plane, namespace, folder, *flags, **options):
    selection = ["-n", namespace, "-r", "cm,secrets", "--no-metrics"]
    arguments = ["serve", "--listen", "127.0.0.1:0", "--record", folder, *selection, *flags]
    return Command(*arguments, kubeconfig=plane.kubeconfig, **options)


def metrics(run):
    return requests.get(re.search(r"http://\S+", run.said)[0], proxies={"http": ""}).text


def has_stopped(run):
    return "kchurn_recording 0.0" in metrics(run)


def recorded_updates(folder):
    try:
        return read_files(recording=str(folder)).totals.updates
    except CannotObserve:  # its first segment has only just begun
        return 0


def text_of(path):
    return zstandard.ZstdDecompressor().stream_reader(path.read_bytes(), read_across_frames=True).read().decode()


def test_it_records_in_segments_with_no_new_list_and_goes_on_after_kill_9(plane, api, namespace, tmp_path):
    flags = ["--keep", "200KB", "--secrets", "digest", "--redact"]
    config = api.create(make("ConfigMap", namespace, "c", data={"a": "marker"}))
    api.create(make("Secret", namespace, "s", stringData={"password": "marker"}))
    with serve(plane, namespace, tmp_path, *flags) as run:
        for _ in range(20):
            api.patch(config, {"data": {f"key-{n}": objects.word(9) for n in range(200)}}, "before")
        until(lambda: recorded_updates(tmp_path) == 20)
        assert read_files(recording=str(tmp_path)).coverage.complete
        assert "kchurn_recording 1.0" in metrics(run)
        second = kchurn("serve", "--record", tmp_path, *flags, kubeconfig=plane.kubeconfig)
        run.end(signal.SIGKILL)
    segments = sorted(tmp_path.glob("*.kchurn"))
    assert (second.returncode, "another kchurn" in second.stderr) == (2, True)
    assert len(segments) > 1 and stat.S_IMODE(segments[0].stat().st_mode) == 0o600
    for text in map(text_of, segments):
        assert '"name":"s"' in text and not re.search('marker|bWFya2Vy|RELISTED|"event":"listed"', text)

    api.patch(config, {"data": {"a": "unseen"}}, "meanwhile")
    with serve(plane, namespace, tmp_path, *flags) as run:
        api.patch(config, {"data": {"a": "seen"}}, "after")
        run.end(signal.SIGTERM)
    found = read_files(recording=str(tmp_path))
    assert {one.manager: one.updates for one in row(found, "c").writers} == {"before": 20, "after": 1}
    assert "the recorder was not running" in found.coverage.notices["gap"] and found.source.redacted


def test_a_full_disk_stops_the_recording_and_not_the_metrics(plane, api, namespace, tmp_path):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000))

    config = api.create(make("ConfigMap", namespace, "c", data={"a": "0"}))
    with serve(plane, namespace, tmp_path, "--keep", "1GB", "--sample-requests", preexec_fn=limit_files) as run:
        api.patch(config, {"data": {"a": "saved"}}, "early")
        until(lambda: recorded_updates(tmp_path))  # what is not yet flushed when the disk fills is lost
        until(lambda: api.patch(config, {"data": {"a": objects.word(8000)}}, "w") and has_stopped(run))
        api.patch(config, {"data": {"a": "1"}}, "later")
        until(lambda: 'manager="later"' in metrics(run))
        run.end(signal.SIGTERM)
    assert run.process.returncode == 0 and "the recording has stopped: cannot write" in run.said
    assert recorded_updates(tmp_path) > 0
    assert json.loads(text_of(min(tmp_path.glob("*.kchurn"))).partition("\n")[0])["version"] == 2


@pytest.mark.parametrize("flags", [["--record", "folder"], ["--keep", "1GB"]])
def test_record_and_keep_go_together(flags, tmp_path):
    done = kchurn("serve", *flags, cwd=tmp_path)
    assert (done.returncode, "go together" in done.stderr, list(tmp_path.iterdir())) == (2, True, [])
