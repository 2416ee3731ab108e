"""Puts a judged finding into words. This is the last step, and nothing reads its sentences but people."""

from kchurn.findings import fixes
from kchurn.findings.causes import Case
from kchurn.findings.naming import who_does
from kchurn.findings.rule import Fix
from kchurn.model.identities import account_of, twins
from kchurn.model.resources import plural_kind
from kchurn.model.wording import count, listing
from kchurn.state.evidence.evidence import Evidence

SUMMARY_CHARACTERS = 200  # two lines of a common terminal

_FOLLOWS = Fix("This follows from the finding that leads its cause, and ends when that does.")


def worded(case: Case, evidence: Evidence) -> Case:
    if case.mutation.is_only_change and case.finding.fields:
        summary, fix = _of_webhooks(case, evidence)
    elif case.has_proved_rivals:
        summary, fix = _of_rivals(case, evidence)
    elif case.lead.if_rivals and twins(case.finding.identities):
        summary, fix = _of_twins(case, evidence, case.lead.if_rivals)
    else:
        summary, fix = _of_lead(case, evidence)
    if case.finding.follows:
        fix = _FOLLOWS if case.finding.severity == "info" else fix._replace(prose=f"{_FOLLOWS.prose} {fix.prose}")
    advice = f"{fix.prose}\n\n{fix.snippet}" if fix.snippet else fix.prose
    return case.but(summary=summary, advice=advice, snippet=fix.snippet)


def _of_webhooks(case: Case, evidence: Evidence) -> tuple[str, Fix]:
    """No client asked for the change, so the rule's advice for a client does not fit."""
    finding = case.finding
    names = [webhook.webhook for webhook in finding.webhooks]
    configurations = listing(list(dict.fromkeys(webhook.configuration for webhook in finding.webhooks)))
    fix = Fix(
        "The fix is in the webhook: it should leave alone an object that it has already changed. Until then, narrow "
        f"its rules or selectors in MutatingWebhookConfiguration {configurations}."
    )
    if finding.webhooks[0].basis == "inferred":
        summary = _by_clients(case, _what_is_done(case, evidence))
        return f"{summary}; webhook {' or '.join(names[:2])} may be what changes it", fix
    clients = listing([one.name for one in finding.identities if one.is_proved] or finding.writers, 2)
    return (
        f"{clients}'s {case.mutation.verb.upper()} changes nothing, but webhook {' or '.join(names[:2])} rewrites "
        f"{listing(finding.fields, 2)} each time, on {_subjects(case, evidence)}"
    ), fix


def _of_rivals(case: Case, evidence: Evidence) -> tuple[str, Fix]:
    """The rule saw one writer's name, so its own words no longer fit."""
    finding = case.finding
    summary = f"{listing(case.client_names[:2])} undo each other's {finding.fields[0]} on {_subjects(case, evidence)}"
    if case.lead.more_advice:
        return summary, case.lead.more_advice()
    return f"{summary}, both as {listing(finding.writers)}", case.lead.if_rivals or fixes.SHARED_NAME


def _of_twins(case: Case, evidence: Evidence, if_rivals: Fix) -> tuple[str, Fix]:
    """The rule took one name for one client. That two run is the likelier reason, but no proof."""
    names = listing([one.name for one in twins(case.finding.identities)])
    summary = f"{_by_actors(case, _what_is_done(case, evidence))}; two installations run, {names}"
    if if_rivals.prose == case.lead.advice:
        return summary, if_rivals
    return summary, Fix(
        f"If both write it, which an audit log would show: {if_rivals.prose} If not: {case.lead.advice}"
    )


def _of_lead(case: Case, evidence: Evidence) -> tuple[str, Fix]:
    lead = case.lead
    fix = Fix(lead.advice, lead.snippet)
    if lead.more_advice:
        more = lead.more_advice()
        fix = Fix(f"{fix.prose} {more.prose}".strip(), more.snippet)
    does = _what_is_done(case, evidence)
    in_full = f"{does}; {lead.remark}" if lead.remark else does
    # Clients' names do not count towards the length, so that the words stay put as proof comes and goes.
    if len(_by_actors(case, in_full)) <= SUMMARY_CHARACTERS or not lead.remark:
        return _by_clients(case, in_full), fix
    return _by_clients(case, does), fix._replace(prose=f"{lead.remark[0].upper()}{lead.remark[1:]}. {fix.prose}")


def _what_is_done(case: Case, evidence: Evidence) -> str:
    lead = case.lead
    if lead.summary_end is not None:
        return lead.summary + _subjects(case, evidence) + lead.summary_end
    return f"{lead.summary}, as with {count(case.subjects - 1, 'other')}" if case.subjects > 1 else lead.summary


def _subjects(case: Case, evidence: Evidence) -> str:
    """`Ingress shop/api`, `Ingresses shop/api and shop/docs`, or `Ingress shop/api and 15 others`."""
    first = case.lead.subject
    if case.subjects == 1:
        return evidence.describe(first)
    if case.subjects > 2:
        return f"{evidence.describe(first)} and {case.subjects - 1:,} others"
    second = next((result.subject for _, result in case.results if result.subject != first), first)
    if second.resource != first.resource:
        return f"{evidence.describe(first)} and {evidence.describe(second)}"
    return f"{plural_kind(evidence.catalogue.kind(first.resource))} {first} and {second}"


def _by_actors(case: Case, does: str) -> str:
    """The sentence, as far as its rule knew who."""
    actors = case.lead.actors
    if actors is None:
        return does
    return who_does(actors, does, most=3 if case.pattern.has_sides else 2)


def _by_clients(case: Case, does: str) -> str:
    """The sentence, with its proved clients' names."""
    finding = case.finding
    names = case.client_names
    actors = case.lead.actors
    sentence = _by_actors(case, does)
    if not names:
        return sentence
    if case.pattern.has_sides and len(names) == 1:
        return f"{sentence}; at least one of them logs in as {names[0]}"
    if case.pattern.has_sides:
        return f"{sentence}; {_clients_are(names)}"
    if case.lead.may_hide_rivals and len(names) == 1 and finding.identities[0].basis == "sampled":
        return f"{sentence}. Samples show {names[0]}, and may miss another"
    if actors is not None and not actors:
        return who_does(names, does)
    if len(names) == len(finding.writers) == 1 and actors == finding.writers:
        manager = finding.writers[0]
        if account_of(finding.identities[0].user):
            return f"{names[0]} ({manager}) {does}"
        return f"{manager} ({names[0]}) {does}"  # a login such as `admin` tells less than the name of its program
    return f"{sentence}; {_clients_are(names)}"


def _clients_are(names: list[str]) -> str:
    return f"the client is {names[0]}" if len(names) == 1 else f"the clients are {listing(names)}"
