"""`kchurn tail` on a real API server."""

import base64
import json

import pytest

from tests.support.live import Command
from tests.support.objects import make


def test_each_write_is_printed_as_it_happens_and_a_closed_pipe_ends_a_quiet_run(plane, api, namespace):
    flags = api.create(make("ConfigMap", namespace, "flags", data={"k": "0"}))
    other = api.create(make("ConfigMap", namespace, "other", data={"k": "0"}))
    with Command("tail", "cm/flags", "-n", namespace, "-o", "json", kubeconfig=plane.kubeconfig) as command:
        assert command.said.startswith("watching 1 resource")
        api.patch(other, {"data": {"k": "1"}}, "helm")
        api.patch(flags, {"data": {"k": "1"}}, "helm")
        line = json.loads(command.process.stdout.readline())
        assert (line["name"], line["manager"], line["certainty"]) == ("flags", "helm", "certain")
        assert line["diff"] == [{"path": "data.k", "op": "changed", "old": "0", "new": "1"}]
        api.delete(flags)
        assert json.loads(command.process.stdout.readline())["action"] == "delete"
        command.process.stdout.close()
        assert (command.process.wait(60), command.process.stderr.read()) == (0, "")
        command.process.stdout = None


@pytest.mark.parametrize("mode", ["metadata", "digest"])
def test_a_secrets_values_never_show(mode, plane, api, namespace):
    def version(value):
        copy = {"kubectl.kubernetes.io/last-applied-configuration": json.dumps({"stringData": {"password": value}})}
        return {"metadata": {"annotations": copy}, "stringData": {"password": value}}

    with Command("tail", "-n", namespace, "-r", "secrets", "--secrets", mode, kubeconfig=plane.kubeconfig) as command:
        secret = api.create(make("Secret", namespace, "login"))
        for value in ("hunter-one", "hunter-two"):
            api.patch(secret, version(value), "vault")
        output = command.end()
    assert output.count(f"secrets {namespace}/login by ") == 3 and command.process.returncode == 0
    assert "hunter" not in output and base64.b64encode(b"hunter").decode() not in output
