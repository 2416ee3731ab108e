import pytest
from msgspec import json

from kchurn.model import events
from kchurn.model.requests import Client, Request, RequestsLogged
from kchurn.model.resources import DEPLOYMENTS, PODS, ObjectKey
from kchurn.sources.redact import Redactor
from kchurn.state.identities import samples
from kchurn.state.identities.survey import BINDINGS, CLUSTER_ROLES, ROLES
from kchurn.views import markdown_report, phrases, table_report
from tests.support import objects
from tests.support.live import row
from tests.support.objects import make
from tests.support.screens import Simulated, screen
from tests.support.simulation import Simulation

RBAC = "rbac.authorization.k8s.io/v1"


def user(name):
    return f"system:serviceaccount:ops:{name}"


def names(identities):
    return [(identity.basis, identity.name) for identity in identities]


class Cluster(Simulation):
    def __init__(self, **settings):
        super().__init__(healthy=False, **settings)
        for resource in ("configmaps", PODS, ROLES, CLUSTER_ROLES, *BINDINGS):
            self.feed(events.WatchChanged(self.now, resource, None, "watching", "full"))
        self.config = self.create(make("ConfigMap", "shop", "flags", data={"team": "none"}))

    def begin_sampling(self):
        self.begin()
        self.feed(events.RequestsSampled(self.now, 16, 1.0))
        self.wait(2)

    def sample(self, client, verb="patch", name="flags"):
        request = events.SampledRequest(self.now, user(client), verb, "configmaps", namespace="shop", name=name)
        self.feed(events.RequestsSampled(self.now, 16, 1.0, (request,)))
        self.runs(client)

    def runs(self, client, *workloads):
        found = tuple(
            events.Workload(ObjectKey(DEPLOYMENTS, "ops", name), (f"{name}-1",), (f"example.test/{name}:1",))
            for name in workloads or [client]
        )
        self.feed(events.AccountFound(self.now, user(client), found))

    def write(self, value, manager="kopf", field="team"):
        self.patch(self.config, {"data": {field: value}}, manager)

    def beat(self, manager="kopf"):
        self.write(objects.stamp(self.now), manager, "seen")

    def operator(self, name, *, within=None, phase="Running", subject=None, image="example/app:1", **rule):
        rule = {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["patch"]} | rule
        self.create(make("ClusterRole", None, name, api=RBAC, rules=[rule]))
        subjects = [subject or {"kind": "ServiceAccount", "namespace": "ops", "name": name}]
        kind = "RoleBinding" if within else "ClusterRoleBinding"
        self.create(
            make(kind, within, name, api=RBAC, roleRef={"kind": "ClusterRole", "name": name}, subjects=subjects)
        )
        owner = make("ReplicaSet", "ops", f"{name}-7d9c", meta={"uid": name})
        spec = objects.pod_spec(image=image) | {"serviceAccountName": name}
        labels = {"pod-template-hash": "7d9c"}
        status = {"phase": phase, "podIP": f"10.0.0.{ord(name[0])}"}
        self.create(make("Pod", "ops", f"{name}-7d9c-x2k4p", owner=owner, labels=labels, spec=spec, status=status))

    def heartbeat_report(self, manager="kopf"):
        self.begin()
        for _ in range(30):
            self.beat(manager)
            self.wait(1)
        return self.report()


def sampled_fight():
    cluster = Cluster()
    cluster.begin_sampling()
    for turn in range(40):
        client = ("cost-tagger", "team-tagger")[turn % 2]
        if turn % 3 == 0:
            cluster.sample(client)
        cluster.write(client)
        cluster.wait(1)
    return cluster


def test_two_sampled_clients_under_one_manager_are_a_fight():
    report = sampled_fight().report()
    [finding] = report.findings
    assert finding.pattern == "fight" and finding.writers == ["kopf"]
    assert finding.summary.startswith("ops/cost-tagger and ops/team-tagger undo each other's data.team")
    assert phrases.writers(row(report, "flags")) == "ops/cost-tagger ⇄ ops/team-tagger"
    assert row(report, "flags").updates == 40
    for text in (table_report.render(report, None, colour=False), markdown_report.render(report, show_values=True)):
        assert "example.test/cost-tagger:1" in text and "not proved" not in text
        assert "Deployment ops/cost-tagger" in text


def test_a_second_client_that_writes_another_field_makes_no_fight():
    cluster = Cluster()
    cluster.begin_sampling()
    for turn in range(30):
        cluster.sample("flapper")
        cluster.write(f"v{turn % 2}x")
        cluster.wait(1)
        cluster.sample("beater")
        cluster.beat()
        cluster.wait(1)
    by_pattern = {finding.pattern: names(finding.identities) for finding in cluster.report().findings}
    assert by_pattern == {"flap": [("sampled", "ops/flapper")], "heartbeat": [("sampled", "ops/beater")]}


def test_bystanders_are_not_blamed_for_a_hot_object():
    cluster = Cluster()
    cluster.begin_sampling()
    for turn in range(30):
        cluster.sample("reader", "get")
        cluster.sample("writer")
        if turn == 5:
            cluster.sample("stray")
        if turn % 3 == 0:
            cluster.sample("stores-nothing")
        cluster.beat()
        cluster.wait(0.5)
        cluster.sample("stores-nothing")
        cluster.wait(0.5)
    report = cluster.report()
    assert names(report.findings[0].identities) == [("sampled", "ops/writer")]
    assert names(row(report, "flags").writers[0].identities) == [("sampled", "ops/writer")]
    assert report.findings[0].summary.startswith("ops/writer (kopf) ")


def test_an_account_that_workloads_share_names_none_of_them():
    cluster = sampled_fight()
    cluster.runs("cost-tagger", "one", "other")
    identity = next(one for one in cluster.report().findings[0].identities if one.user == user("cost-tagger"))
    assert identity.workload is None and "shared by one and other" in identity.why


def test_a_read_loop_of_404s_is_the_client_that_asks_for_what_does_not_exist():
    cluster = Cluster()
    cluster.begin_sampling()
    for turn in range(2):
        counters = (("configmaps", "get", 404, 150 * turn),)
        cluster.feed(events.MetricsSample(cluster.now, 1, counters, (), {}, {}, {}, {}, {}))
        for _ in range(15):
            cluster.sample("looper", "get", "missing")
            cluster.sample("honest", "get", "flags")
            cluster.wait(2)
    [finding] = cluster.report().findings
    assert finding.pattern == "read-loop" and names(finding.identities) == [("sampled", "ops/looper")]


def test_a_log_that_lags_by_minutes_names_the_writers_when_it_arrives():
    cluster = Cluster()
    cluster.begin()
    cluster.feed(RequestsLogged(cluster.now))
    requests = []
    for turn in range(20):
        name = ("cost-tagger", "team-tagger")[turn % 2]
        client = Client(user(name), None, "kopf/1", f"{name}-1", "10.0.0.1")
        where = {"namespace": "shop", "name": "flags"}
        requests.append(
            Request(cluster.now, client, "patch", "configmaps", **where, code=200, manager="kopf", action="update")
        )
        cluster.write(name)
        cluster.wait(cluster.rng.uniform(0.99, 1.01))  # with timers that never waver, no offset is better than another
    cluster.wait(180)
    assert [finding.pattern for finding in cluster.snapshot().findings] == ["flap"]
    cluster.feed(RequestsLogged(cluster.now, tuple(requests), requests[-1].time))
    cluster.runs("cost-tagger", "cost-tagger", "namesake")
    cluster.runs("team-tagger")
    report = cluster.report()
    assert names(report.findings[0].identities) == [("audit", "ops/cost-tagger"), ("audit", "ops/team-tagger")]
    assert report.findings[0].pattern == "fight" and row(report, "flags").updates == 20
    assert report.clients[0].per_second == pytest.approx(0.5, abs=0.05)


def test_the_narrowest_right_is_inferred_first_and_only_running_permitted_workloads_are_candidates():
    cluster = Cluster()
    cluster.operator("admin", apiGroups=["*"], resources=["*"], verbs=["*"])
    cluster.operator("tagger", within="shop")
    cluster.operator("elsewhere", within="other")
    cluster.operator("reader", verbs=["get"])
    cluster.operator("other-name", resourceNames=["other"])
    cluster.operator("other-group", apiGroups=["apps"])
    cluster.operator("status-only", resources=["configmaps/status"])
    cluster.operator("finished", phase="Succeeded")
    report = cluster.heartbeat_report()
    expected = [("inferred", "ops/tagger"), ("inferred", "ops/admin")]
    assert names(report.findings[0].identities) == names(row(report, "flags").writers[0].identities) == expected
    assert phrases.writers(row(report, "flags")) == "kopf" and "tagger" not in report.findings[0].summary


def test_equal_candidates_are_counted_unless_the_managers_name_decides():
    def candidates(manager):
        cluster = Cluster()
        cluster.operator("first", subject={"kind": "Group", "name": "system:serviceaccounts:ops"})
        for name in ("second", "third", "stamper"):
            cluster.operator(name, verbs=["get"])
        return cluster.heartbeat_report(manager).findings[0].identities

    assert "4 fit equally" in candidates("manager")[0].why
    assert candidates("stamper")[0].name == "ops/stamper"
    assert candidates("kubectl-patch") == []


def test_nothing_is_inferred_from_a_part_of_the_rights():
    cluster = Cluster()
    cluster.operator("tagger")
    cluster.feed(events.WatchChanged(cluster.now, BINDINGS[1], None, "forbidden"))
    assert cluster.heartbeat_report().findings[0].identities == []


def test_a_built_in_controller_is_named_by_what_it_writes():
    cluster = Cluster()
    web = cluster.create(objects.workload("Deployment", "shop", "web"))
    cluster.begin()
    cluster.patch(web, {"spec": {"replicas": 3}}, "kube-controller-manager", "scale")
    [identity] = row(cluster.report(), "web").writers[0].identities
    assert (identity.basis, identity.name) == ("inferred", "kube-system:horizontal-pod-autoscaler")


def test_redaction_hides_images_and_addresses():
    workload = events.Workload(ObjectKey(DEPLOYMENTS, "ops", "a"), ("a-1",), ("private/image",), ("private",))
    request = Request(0, Client("u", None, "", None, "private"), "list", "pods", selector="private")
    redact = Redactor()
    for event in (events.AccountFound(0, "u", (workload,)), RequestsLogged(0, (request,))):
        assert b"private" not in json.encode(redact(event))


def test_sampled_targets_stay_bounded_and_keep_what_recurs():
    caught = samples.Samples(3 * 40 * samples.TARGET_BYTES, 0, None)
    for turn in range(500):
        gets = tuple(events.SampledRequest(turn, "u", "get", "pods", name=name) for name in ("hot", f"cold-{turn}"))
        caught.add(events.RequestsSampled(turn, 16, 1.0, gets))
    hits = {target.key.name: catches.hits for target, catches in caught}
    assert len(hits) <= 40 and hits["hot"] == 500 and sum(hits.values()) == 1000


async def test_the_clients_view_shows_samples_and_copies_a_command_for_logs():
    async with screen(Simulated(sampled_fight())) as driver:
        await driver.press("3", "g", "c")
        assert "7 hits in 240 samples" in driver.text and "ops/cost-tagger" in driver.cursor
        assert "--namespace=ops logs pods/cost-tagger-1" in driver.app.clipboard


def test_no_op_writes_are_the_client_whose_requests_store_nothing():
    cluster = Cluster()
    cluster.begin_sampling()
    for turn in range(2):
        counters = (("configmaps", "patch", 200, 165 * turn),)
        cluster.feed(events.MetricsSample(cluster.now, 1, counters, (), {"configmaps": 15 * turn}, {}, {}, {}, {}))
        for _ in range(15):
            cluster.sample("idler", name="settled")
            cluster.sample("honest")
            cluster.beat()
            cluster.wait(2)
    [finding] = [one for one in cluster.report().findings if one.pattern == "noop-writes"]
    assert names(finding.identities) == [("sampled", "ops/idler")] and finding.summary.endswith("is ops/idler")
