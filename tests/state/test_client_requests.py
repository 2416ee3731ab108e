from kchurn.model.requests import Client, Request
from kchurn.state.evidence.clients import PAUSE_SECONDS, TARGET_BYTES, Clients

CLIENT = Client("alice", None, "kubectl", None, None)


def asked(*requests, budget_bytes=1 << 20):
    clients = Clients(budget_bytes)
    [sender] = {clients.add(request) for request in requests}
    return sender


def get(time, seconds, name="web"):
    return Request(time, CLIENT, "get", "pods", name=name, code=200, server_seconds=seconds)


def test_a_target_sums_its_server_time_and_keeps_its_longest_request():
    (span,) = asked(get(1, 0.1), get(2, 2.5), get(3, None), get(4, 0.2)).targets.values()
    assert (span.count, span.timed, span.server_seconds, span.longest_seconds) == (4, 3, 2.8, 2.5)


def test_server_time_is_unknown_when_no_request_had_any():
    (span,) = asked(get(1, None)).targets.values()
    assert (span.server_seconds, span.longest_seconds) == (None, None)


def test_the_present_run_leaves_out_the_time_spent_before_a_pause():
    sender = asked(get(0, 9.0), get(PAUSE_SECONDS + 1, 0.5), get(PAUSE_SECONDS + 2, 0.25))
    (whole,) = sender.targets.values()
    [(_, run)] = sender.lately()
    assert (whole.count, whole.server_seconds, whole.longest_seconds) == (3, 9.75, 9.0)
    assert (run.count, run.server_seconds, run.longest_seconds) == (2, 0.75, 0.5)


def test_the_rarest_targets_are_folded_and_keep_their_server_time():
    often = [get(0, 1, name="often")] * 2
    sender = asked(*often, *(get(n, n, name=f"web-{n}") for n in range(10)), budget_bytes=10 * TARGET_BYTES)
    spans = {target.name: span for target, span in sender.targets.items()}
    assert list(spans) == ["often", *(f"web-{n}" for n in range(3, 10)), "*"]
    assert (spans["*"].count, spans["*"].server_seconds, spans["*"].longest_seconds) == (3, 3, 2)


def test_a_client_and_its_target_total_what_was_shed_and_queued():
    sender = asked(
        Request(1, CLIENT, "list", "pods", code=429, server_seconds=2.0, shed=True, queued_seconds=1.5),
        Request(2, CLIENT, "list", "pods", code=429, server_seconds=0.5),
    )
    (span,) = sender.targets.values()
    assert (span.shed, span.queued_seconds, span.shortest_seconds) == (1, 1.5, 0.5)
    assert (sender.shed, sender.queued_seconds, sender.list_seconds) == (1, 1.5, 2.5)
