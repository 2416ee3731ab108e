"""The estimate of kube-proxy's work, against a real kube-proxy's own counters.

kube-proxy rewrites iptables, so each check runs this file as a script in a network namespace of its own.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time

import pytest
import requests

from tests.support import objects
from tests.support.control_plane import ControlPlane, binaries
from tests.support.live import Live, row
from tests.support.objects import endpoint, endpoint_slice, make
from tests.support.waiting import until

WRITES, APART_SECONDS, BACKGROUND_SERVICES = 4, 2.5, 40


def counters():
    text = requests.get("http://127.0.0.1:10249/metrics").text

    def figure(pattern):
        return sum(float(found) for found in re.findall(rf"^kubeproxy_{pattern} (\S+)$", text, re.MULTILINE))

    return {
        "syncs": figure(r"sync_proxy_rules_duration_seconds_count(?:\{.*\})?"),
        "scans": figure(r"conntrack_reconciler_sync_duration_seconds_count(?:\{.*\})?"),
        "rules_total": figure(r'sync_proxy_rules_iptables_total\{(?:ip_family="IPv4",)?table="nat"\}'),
        "rules_per_sync": figure(r'sync_proxy_rules_iptables_last\{(?:ip_family="IPv4",)?table="nat"\}'),
    }


def measure(plane, manifest, patch):
    """kube-proxy's counts for four writes, beside kchurn's estimate of the same."""
    api, log = plane.api(), plane.folder / "proxy.out"
    with Live(plane.kubeconfig, resources=("svc", "endpointslices")) as live:
        before, logged = counters(), len(log.read_text())
        for number in range(WRITES):
            api.patch(manifest, patch(number), "writer")
            time.sleep(APART_SECONDS)
        after, snapshot = counters(), live.finish()
    cost = row(snapshot, manifest["metadata"]["name"]).cost.kube_proxy or {}
    real = after | {name: after[name] - before[name] for name in ("syncs", "scans")}
    real["scans"] = real["scans"] or log.read_text()[logged:].count("Finished reconciling conntrack entries")
    minutes = snapshot.window.seconds / 60
    rates = {"syncs": "syncs_per_minute_per_node", "scans": "conntrack_scans_per_minute_per_node"}
    estimate = {name: round(cost.get(rate, 0) * minutes, 1) for name, rate in rates.items()}
    if real["syncs"]:
        estimate |= {name: cost[name] for name in ("rules_total", "rules_per_sync")}
    return {name: (figure, real[name]) for name, figure in estimate.items()}


def measure_all(version):
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    with tempfile.TemporaryDirectory() as folder, ControlPlane(folder, version) as plane:
        api, members = plane.api(), [endpoint(f"10.1.0.{n}") for n in range(1, 13)]
        api.create(make("Node", None, "n1", status={"addresses": [{"type": "InternalIP", "address": "127.0.0.1"}]}))
        api.create(objects.kube_proxy(version))
        services, slices = {}, {}
        for name in ("tcp", "udp", "headless", *(f"other-{n}" for n in range(BACKGROUND_SERVICES))):
            protocol, headless = "UDP" if name == "udp" else "TCP", name == "headless"
            services[name] = api.create(
                objects.service("default", name, protocol=protocol, **{"clusterIP": "None"} if headless else {})
            )
            slices[name] = api.create(endpoint_slice("default", name, members, protocol=protocol, headless=headless))
        flags = """--kubeconfig kubeconfig --hostname-override n1 --oom-score-adj 0 --conntrack-max-per-core 0 -v 4
            --conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0 --iptables-sync-period 1h
            --metrics-bind-address 127.0.0.1:10249 --healthz-bind-address 127.0.0.1:10256"""
        plane.spawn("proxy", "kube-proxy", *flags.split())
        until(lambda: "SyncProxyRules complete" in (plane.folder / "proxy.out").read_text())
        time.sleep(APART_SECONDS)

        def annotation(number):
            return {"metadata": {"annotations": {"n": str(number)}}}

        def address(number):
            return {"endpoints": [*members[1:], endpoint(f"10.2.0.{number + 1}")]}

        rows = {f"annotation on a {name} slice": (slices[name], annotation) for name in ("tcp", "udp", "headless")}
        rows |= {"annotation on a Service": (services["tcp"], annotation)}
        rows |= {f"address in a {name} slice": (slices[name], address) for name in ("tcp", "udp")}
        return {name: measure(plane, *write) for name, write in rows.items()}


@pytest.mark.programs
@pytest.mark.timeout(400)
@pytest.mark.parametrize("version", ["1.30.3", "1.31.4", "1.32.2", "1.34.3"])
def test_the_estimate_is_within_a_fifth_of_kube_proxys_own_counters(version):
    if os.geteuid() or not all(map(shutil.which, ("unshare", "ip", "iptables"))):
        pytest.skip("needs root, unshare, iproute2 and iptables")
    binaries(version)
    command = ["unshare", "--net", sys.executable, "-m", "tests.programs.test_kube_proxy", version]
    measured = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    print(version, measured)
    assert len(measured) == 6
    for write, figures in measured.items():
        for name, (estimate, real) in figures.items():
            assert estimate == pytest.approx(real, rel=0.2), (write, name)


if __name__ == "__main__":
    print(json.dumps(measure_all(sys.argv[1])))
