"""A decision in words: its answer, why, what to type, and what it covers."""

from collections.abc import Iterator
from datetime import datetime

from sawtooth_analysis.advice.agent import Fault
from sawtooth_analysis.advice.decision import LEAST_USD_PER_MONTH, Decision
from sawtooth_analysis.advice.policy import Policy
from sawtooth_analysis.advice.recommend import MIN_STEPS, MIN_TASKS, Choice
from sawtooth_analysis.advice.setting import Setting
from sawtooth_reports.wording import advice, changes, success, trouble
from sawtooth_reports.wording.metrics import Tone
from sawtooth_reports.words import counted, dates, dollars, duration, monthly, percent, tokens

OBSERVATIONAL = "This is observed, not proved by a trial."
PROPOSAL = (
    "Try it first on part of the traffic, chosen at random and given a version of its own. The report will then show"
    " the two as a trial."
)
_LACKS = {
    "usage": "The traces do not give the size of the context. `sawtooth doctor` says what would.",
    "prices": "With no prices, the best trigger cannot be worked out.",
    "steps": f"It takes at least {MIN_STEPS} steps to work out the best trigger.",
    "tasks": f"It takes at least {MIN_TASKS} tasks to work out the best trigger.",
    "room": "The context never grows enough for a compaction to pay, or leaves no room for one.",
}
_BADGES = {
    "undo": "Success fell",
    "end_trial": "The trial has a verdict",
    "success_fell": "Success fell",
    "failing": "Most tasks fail",
    "cost": "Could cost less",
    "waits": "Compacts too often",
    "trial": "Trial under way",
    "wait": "Needs more data",
    "keep": "Looks right",
}


def answer(decision: Decision) -> str:
    """What to do, in a few words."""
    today, trigger = decision.today_tokens, decision.trigger_tokens
    match decision.action, decision.versus:
        case "undo", versus if versus:
            return f"Go back to {changes.names(versus)[versus.winner is versus.after]}"
        case "end_trial", versus if versus:
            return f"Move all traffic to {changes.names(versus)[versus.winner is versus.after]}"
        case "set_trigger", _ if decision.reason == "second_trigger":
            return f"Compact at {tokens(trigger)} everywhere" if trigger else "Use one trigger everywhere"
        case "set_trigger", _ if trigger:
            return f"Compact at {tokens(trigger)}"
        case "set_trigger", _ if decision.fault and not decision.fault.compacts:
            return "Add compaction"
        case "set_trigger", _:
            return f"{'Raise' if decision.fault and decision.fault.trigger_is == 'low' else 'Lower'} the trigger"
        case "investigate", _:
            return f"Find out why {'success fell' if decision.versus else 'most tasks fail'}"
        case "wait", _:
            return "Wait for the trial's verdict" if decision.reason == "trial" else "Too little to go on"
    return f"Keep {tokens(today)}" if today else "Change nothing"


def state(decision: Decision) -> tuple[str, Tone]:
    """As a badge."""
    tone: Tone = decision.severity or ("good" if decision.action == "keep" else "plain")
    if decision.fault:
        return f"Trigger too {decision.fault.trigger_is}", tone
    is_general = decision.action in ("undo", "end_trial") or decision.reason not in _BADGES
    return _BADGES[decision.action if is_general else decision.reason], tone


def lead(decision: Decision) -> str:
    """The answer and its main reason."""
    return f"{answer(decision)}. {reason(decision)}"


def reason(decision: Decision) -> str:
    best = decision.advice.best
    if versus := decision.versus:
        return changes.outcome(versus)
    if decision.choice and decision.choice.prediction:
        return _money(decision, decision.choice)
    if decision.fault:
        is_second = decision.reason == "second_trigger"
        return "Some tasks run under another trigger." if is_second else _without_figures(decision)
    if own := decision.failing:
        return f"{own.successes:,} of {own.outcomes:,} on {own.model} succeeded, and nothing points to the context."
    if decision.reason == "trial" and decision.trial:
        return changes.tasks_needed(decision.trial)
    if decision.reason in _LACKS or not (best and best.prediction):
        return _LACKS[decision.reason]
    saving, bill = best.prediction.saving_usd, _bill(decision)
    if decision.reason == "best" or saving <= 0:
        is_waited_for = decision.advice.pause_seconds and any(own.saving_usd > 0 for own in decision.advice.sweep)
        return "No other trigger would " + ("pay for its waits." if is_waited_for else "do clearly better.")
    too_little = f"under ${LEAST_USD_PER_MONTH} a month, too little to be worth a change"
    why = too_little if decision.reason == "small_sum" else "no clear gain"
    return f"Compacting at {tokens(best.trigger_tokens)} would have saved {dollars(saving)} of {bill}: {why}."


def _bill(decision: Decision) -> str:
    return dollars(decision.advice.actual_cost_usd, at_least=decision.cost_is_partial)


def _without_figures(decision: Decision) -> str:
    room = "That leaves room for the compaction. " * bool(decision.choice)
    return room + _LACKS[decision.advice.lack or "prices"]


def _money(decision: Decision, choice: Choice) -> str:
    assert choice.prediction
    saving, bill = choice.prediction.saving_usd, _bill(decision)
    likely = advice.saving_range(choice.prediction.least_saving_usd, choice.prediction.most_saving_usd)
    if saving < 0:
        return f"That would have added {dollars(-saving)} to {bill} (likely {likely})."
    return f"That would have saved {dollars(saving)} of {bill} (likely {likely}){monthly(decision.per_month(saving))}."


def _compactions(choice: Choice) -> str:
    extra = choice.extra_compactions or 0
    return counted(abs(extra), "more compaction" if extra >= 0 else "fewer compaction")


def setting(decision: Decision) -> Setting | None:
    return decision.choice.setting if decision.choice and decision.moves_trigger else None


def lines(decision: Decision) -> Iterator[str]:
    """What follows the lead: the evidence, the risk, and what to type."""
    yield from evidence(decision)
    yield from how(decision)
    if not (decision.versus or decision.reason == "trial"):  # a comparison gives its own counts
        yield covers(decision)


def evidence(decision: Decision) -> Iterator[str]:
    versus, found = decision.versus, decision.follow_up
    if decision.action == "investigate":
        yield from changes.other_model(versus) if versus else ()
        yield "Look at the tasks that failed, and at the model, tools and inputs, before changing the trigger."
    elif decision.fault:
        found_fault = fault(decision.fault, is_second=decision.reason == "second_trigger")
        yield " ".join([f"{fault_title(decision.fault).capitalize()}.", *found_fault])
    elif versus and versus is not decision.trial:
        yield from changes.other_model(versus)
    elif not (versus or decision.trial):
        yield today(decision.policy, decision.today_tokens)
    if not (decision.outcomes or versus or (decision.fault and decision.fault.trouble)):
        yield from trouble.findings(decision.trouble)
    if decision.trial:
        yield changes.trial(decision.trial)
    if found and (versus.moves_trigger if versus and decision.action == "undo" else found.is_recent):
        yield changes.follow_up(found, decision.since.tzinfo)


def today(policy: Policy, trigger: int | None) -> str:
    window, size = policy.window_tokens or 0, trigger or policy.peak_context_tokens
    share = f", {percent(size / window)} of the {tokens(window)} window" if size and size <= window else ""
    if policy.fires_at:
        return f"Today it compacts at {tokens(trigger)}{share}."
    if trigger:
        peak = tokens(policy.peak_context_tokens)
        return f"Nothing compacts today: the context peaks at {peak}, and the default trigger is {tokens(trigger)}."
    none = "Nothing compacts" if policy.trigger_source == "none" else "No trigger shows"
    return f"{none} today, and the context peaks at {tokens(size)}{share}." if size else f"{none} today."


def fault_title(found: Fault) -> str:
    return f"the compaction trigger is too {found.trigger_is}" if found.compacts else "the context needs compaction"


def fault(found: Fault, *, is_second: bool) -> Iterator[str]:
    if is_second:
        yield f"This is about {counted(found.tasks, 'task')} under a second policy, beside the one that most run under."
    yield today(found.policy, found.policy.fires_at)
    refused = {"request": found.refused_requests, "compaction": found.refused_compactions}
    if overflowed := [counted(count, noun) for noun, count in refused.items() if count]:
        yield f"Over {counted(found.tasks, 'task')}, {' and '.join(overflowed)} overflowed."
    elif "headroom" in found.reasons:
        yield "That leaves too little room for a large step, or for the compaction itself."
    if found.steps_apart is not None:
        leaves = f", and leave {tokens(found.policy.floor_tokens)}" if found.policy.floor_tokens else ""
        yield f"Compactions come every {counted(found.steps_apart, 'step').removeprefix('1 ')}{leaves}."
    if found.harm:
        yield f"{success.message(found.harm)} {OBSERVATIONAL}"
    if found.trouble:
        yield f"{trouble.rise(found.trouble, with_context=found.trigger_is == 'high')} {trouble.PROXY}"


def how(decision: Decision) -> Iterator[str]:
    choice, cautious = decision.choice, decision.advice.cautious
    if choice and choice.prediction:
        yield price(decision, choice, subject="The change")
    if choice and (typed := setting(decision)):
        yield from advice.placing(typed, choice.trigger_tokens, can_undo=decision.action == "set_trigger")
    is_milder = choice and cautious and choice.trigger_tokens < cautious.trigger_tokens
    if is_milder and cautious and cautious.prediction and decision.saving_usd and cautious.prediction.saving_usd > 0:
        typed_as = f" (type {cautious.setting.tokens})" if cautious.setting.tokens != cautious.trigger_tokens else ""
        yield (
            f"More cautiously, {tokens(cautious.trigger_tokens)}{typed_as} would have saved"
            f" {dollars(cautious.prediction.saving_usd)}, with {_compactions(cautious)}."
        )
    if decision.needs_trial:
        yield PROPOSAL


def price(decision: Decision, choice: Choice, subject: str = "It") -> str:
    """What a new trigger involves besides its saving."""
    extra, pause = choice.extra_compactions or 0, decision.advice.pause_seconds
    said = f"{subject} means {_compactions(choice)}"
    if pause and extra:
        said += f", or about {duration(abs(extra) * pause)} {'of' if extra > 0 else 'less'} waiting in all"
    if extra <= 0:
        worth = f", which is worth more at {dollars(decision.advice.penalty_usd)} each (compaction_penalty_usd)"
        return f"{said}{worth * (decision.reason == 'waits')}."
    unknown = ", and without outcomes its effect on success is unknown" * (not decision.outcomes)
    return f"{said}. Each loses some detail{unknown}."


def workings(decision: Decision) -> Iterator[str]:
    """How the triggers were weighed, if any was replayed."""
    found = decision.advice
    if found.penalty_usd is not None:
        why = "for the wait and the lost detail" if found.pause_seconds else "for the lost detail"
        yield f"In weighing triggers, each compaction counts as {dollars(found.penalty_usd)} beyond its tokens, {why}."
        yield from advice.all_assumptions(found.assumptions)


def covers(decision: Decision) -> str:
    is_assumed = decision.saving_usd is not None and decision.advice.basis == "assumed"
    assumed = " They hold few compactions, so what one costs is partly assumed." * is_assumed
    return f"This covers {period(decision.tasks, decision.since, decision.until, decision.is_coding_agent)}.{assumed}"


def period(tasks: int, since: datetime, until: datetime, is_coding_agent: bool) -> str:
    return f"{counted(tasks, 'session' if is_coding_agent else 'task')} {dates(since, until)}"


def message(decision: Decision) -> str:
    return "\n".join([lead(decision), *lines(decision)])
