"""kchurn beside real Prometheus and real k9s."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
import requests
import yaml

from tests.support import objects, programs
from tests.support.control_plane import free_ports
from tests.support.live import Command
from tests.support.objects import make
from tests.support.terminal import Terminal
from tests.support.waiting import until

pytestmark = pytest.mark.programs

CONTRIB = Path(__file__).parents[2] / "contrib"


def test_prometheus_scrapes_it_and_its_rules_fire(plane, api, namespace, tmp_path):
    if not shutil.which("promtool"):
        pytest.skip("needs promtool, which Debian's prometheus package has and conda-forge's lacks")
    folder, [port] = programs.fetch("prometheus"), free_ports(1)

    def query(expression):
        try:
            return requests.get(f"http://127.0.0.1:{port}/api/v1/query", {"query": expression}).json()["data"]["result"]
        except requests.RequestException:
            return []

    with Command("serve", "--listen", "127.0.0.1:0", "-n", namespace, kubeconfig=plane.kubeconfig) as run:
        address = re.search(r"http://([\d.:]+)", run.said)[1]
        config = api.create(make("ConfigMap", namespace, "c", data={"a": "0"}))
        for number in range(8):
            api.patch(config, {"data": {"a": str(number % 2 + 1)}}, f"writer-{number % 2}")
        settings = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [str(CONTRIB / "alerts.yaml")],
            "scrape_configs": [{"job_name": "kchurn", "static_configs": [{"targets": [address]}]}],
        }
        (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(settings))
        with subprocess.Popen(
            [folder / "prometheus", f"--web.listen-address=127.0.0.1:{port}"], cwd=tmp_path
        ) as server:
            try:
                until(lambda: query('ALERTS{alertname="KchurnLastingFinding",pattern="fight"}'))
                assert query("sum(kchurn_updates_total)")[0]["value"][1] == "8"
            finally:
                server.kill()
        exported = requests.get(f"http://{address}/metrics").text
    subprocess.run(["promtool", "check", "metrics"], input=exported, text=True, check=True)
    subprocess.run(["promtool", "check", "rules", CONTRIB / "alerts.yaml"], check=True)
    alerted_on = set(re.findall(r"kchurn_\w+", (CONTRIB / "alerts.yaml").read_text())) - {"kchurn_recording"}
    assert all(name in exported for name in alerted_on)


@pytest.mark.parametrize(
    ("view", "opened"),
    [("deploy", "Deployment {}/web"), ("cm", "ConfigMap {}/kube-root-ca.crt"), ("pc", "PriorityClass system-")],
)
def test_the_k9s_plugin_opens_the_selected_row(plane, api, namespace, tmp_path, view, opened):
    api.create(objects.workload("Deployment", namespace, "web"))
    (tmp_path / "k9s" / "plugins").mkdir(parents=True)
    shutil.copy(CONTRIB / "k9s-plugin.yaml", tmp_path / "k9s" / "plugins" / "kchurn.yaml")
    (tmp_path / "k9s" / "config.yaml").write_text("k9s: {skipLatestRevCheck: true}")
    folders = {f"XDG_{name}_HOME": str(tmp_path) for name in ("CONFIG", "DATA", "STATE")}
    arguments = "--splashless", "--kubeconfig", str(plane.kubeconfig), "-n", namespace, "-c", view
    with Terminal(*arguments, program=programs.fetch("k9s") / "k9s", env=folders, size=(160, 40)) as k9s:
        k9s.wait_for(re.split("[/ ]", opened)[-1])
        k9s.press("\x19")
        k9s.wait_for(opened.format(namespace))
        k9s.press("q")
        k9s.wait_for("K9s Rev")
