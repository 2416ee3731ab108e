"""The one way from the rules' results to findings: causes, then identities, then one judgement, then words."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import islice

from kchurn.findings import cost, registry
from kchurn.findings.causes import Case, cases_of
from kchurn.findings.first_movers import FirstMovers
from kchurn.findings.judgement import Judge, PastCases, Silence, with_consequences
from kchurn.findings.rounds import Told
from kchurn.findings.store import ResultStore
from kchurn.findings.tracing import Tracer
from kchurn.findings.words import worded
from kchurn.model.findings import MAX_LISTED_OBJECTS, RANK
from kchurn.model.identities import HOW_TO_PROVE, proved
from kchurn.model.resources import PODS, ObjectKey
from kchurn.state.counts.writes import Counts
from kchurn.state.evidence.evidence import Evidence
from kchurn.state.identities.directory import Directory


class Finder:
    """Makes the findings that the screen, reports, gates and the timeline all read. It lasts as long as the counts."""

    def __init__(self, store: ResultStore, counts: Counts, judge: Judge) -> None:
        self._store = store
        self._counts = counts
        self._judge = judge
        self._past = PastCases(store)
        self._first_movers = FirstMovers()

    def findings(self, evidence: Evidence, directory: Directory, *, for_screen: bool) -> list[Case]:
        """The worst first. A live screen also gets those that stopped lately, so that a fix is seen to work."""
        is_live = for_screen and self._store.ages_out
        tracer = Tracer(evidence)
        standing = self._standing(tracer, fresh=not for_screen)
        aged_out = self._past.aged_out(standing, evidence.now) if is_live else []
        silence = Silence(evidence, self._counts)
        cases = [*standing, *(case for case in aged_out if silence.stopped_seconds(case))]
        cases = [identified(case, directory) for case in cases]
        cases = with_consequences([self._judge.judged(case, evidence.started, silence) for case in cases])
        causes = [self._with_round(tracer, cause, directory) for cause in _by_cause(cases)]
        return [worded(case, evidence) for case in _in_order(causes, is_live=is_live)]

    def remember(self, evidence: Evidence) -> None:
        """To be called on each tick, so that no finding comes and goes unseen while nobody asks."""
        if self._store.ages_out and self._past.is_due(evidence.now):
            self._past.remember(self._standing(Tracer(evidence), fresh=False), evidence.now)

    def _standing(self, tracer: Tracer, *, fresh: bool) -> list[Case]:
        now = tracer.evidence.now
        standing = self._store.standing(now)
        self._first_movers.expire(now, standing, everything=fresh)
        return cases_of(tracer, standing, self._first_movers)

    def _with_round(self, tracer: Tracer, cause: list[Case], directory: Directory) -> list[Case]:
        """A cause has one round, which is best told from one object's writes, or one group's."""
        for case in sorted(cause, key=lambda case: case.finding.about not in ("object", "group")):
            if case.finding.follows or _is_work_for_kube_proxy(case):
                continue
            results = sorted(case.results, key=lambda filed: filed.result is not case.lead)
            if told := self._first_movers.round(tracer, case.finding.id, results, case.followers, directory.user_of):
                return [one.but(round=told.round) for one in (_with_all_it_reaches(cause[0], told), *cause[1:])]
        return cause


def _is_work_for_kube_proxy(case: Case) -> bool:
    """The backends of a rollout change many times, and nothing comes round."""
    return case.finding.about == "kube-proxy" and case.lead.progress == "work"


def _with_all_it_reaches(case: Case, told: Told) -> Case:
    """All that a round sets off counts towards the finding that leads its cause."""
    if not told.reached:
        return case
    found = told.round
    reached = dict.fromkeys(key for key in told.reached if key not in case.cited)
    cited = case.cited | reached
    of_round = cost.of_writes(
        per_minute=60 * found.writes / found.seconds, size_bytes=(found.bytes or 0) / found.writes
    )
    return case._replace(cited=cited, followers=case.followers | reached).but(
        cost=cost.overlapping([case.finding.cost, of_round]),
        objects=list(islice(cited, MAX_LISTED_OBJECTS)),
        object_count=len(cited),
    )


def unexpected_objects(cases: Sequence[Case]) -> set[ObjectKey]:
    """Those that a warning cites, or that cost the nodes something, are never expected."""
    telling = (case for case in cases if case.finding.severity != "info" or case.finding.about == "kube-proxy")
    return {key for case in telling for key in case.cited}


def behind_counts(cases: Sequence[Case], counts: Counts) -> list[Case]:
    """Those that cite an object whose writes were counted, and those that lead their causes."""
    citing = [case for case in cases if any(key in counts.rows or counts.folded_writes(key) for key in case.cited)]
    ids = {case.finding.id for case in citing} | {case.finding.cause for case in citing}
    return [case for case in cases if case.finding.id in ids]


def identified(case: Case, directory: Directory) -> Case:
    """With the clients behind it."""
    finding = case.finding
    # kube-proxy's work can be a sum of many causes, or follow from pods, whose kubelets only report on them.
    is_one_writers_doing = len(finding.writers) == 1 and all(key.resource != PODS for key in finding.objects)
    if finding.about == "kube-proxy" and not is_one_writers_doing:
        return case
    identities = directory.of_finding(finding, directory.writers_behind(finding, case.cited))
    mutation = directory.mutation_of(finding, case.cited)
    case = case.but(identities=identities, webhooks=mutation.webhooks)._replace(mutation=mutation)
    if not proved(identities):
        return case.but(to_prove=f"No client is proved: {HOW_TO_PROVE}")
    if not case.lead.may_hide_rivals or len(case.client_names) < 2:
        return case
    # Clients that each flap an object of their own are no rivals.
    writers_by_object = (directory.writers_behind(finding, {key}) for key in finding.objects)
    share_an_object = any(sum(writer.is_sure for writer in writers) > 1 for writers in writers_by_object)
    return case._replace(has_proved_rivals=share_an_object)


def _by_cause(cases: Sequence[Case]) -> list[list[Case]]:
    """Each with the finding that leads it first, and under that one's id."""
    by_cause: defaultdict[str, list[Case]] = defaultdict(list)
    for case in sorted(cases, key=_claim_to_lead):
        by_cause[case.finding.cause].append(case)
    return [[case.but(cause=cause[0].finding.id) for case in cause] for cause in by_cause.values()]


def _claim_to_lead(case: Case) -> tuple[bool, bool, int, int]:
    """The first mover comes first, unless it is accepted and a warning that follows from it is not."""
    finding = case.finding
    return finding.allowed, finding.follows, -RANK[finding.severity], list(registry.PATTERNS).index(finding.pattern)


def _in_order(causes: Sequence[Sequence[Case]], *, is_live: bool) -> list[Case]:
    """By severity, and then by what the whole cause costs. Accepted ones come last.

    On a live screen, a warning that has stopped comes after those that go on, but before mere information.
    """
    ordered = []
    for cause in causes:
        findings = [case.finding for case in cause]
        score = cost.overlapping([finding.cost for finding in findings]).score
        is_mild = is_live and all(finding.severity == "info" for finding in findings)
        is_over = is_live and all(finding.stopped_seconds for finding in findings)
        for place, finding in enumerate(findings):
            order = (finding.allowed, is_mild, is_over, -RANK[finding.severity], -score, findings[0].first_seen, place)
            ordered.append((order, cause[place]))
    return [case for _, case in sorted(ordered, key=lambda pair: pair[0])]
