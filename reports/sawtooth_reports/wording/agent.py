"""One agent's verdict, notes and recommendation, as words and as JSON."""

from collections.abc import Iterable, Iterator

from sawtooth_analysis.advice.alerts import Alert
from sawtooth_analysis.advice.health import AgentHealth
from sawtooth_analysis.advice.policy import Policy
from sawtooth_analysis.advice.recommend import Recommendation
from sawtooth_analysis.advice.whatif import Outlook
from sawtooth_analysis.words import counted, dollars, percent, tokens
from sawtooth_reports.wording.json import json_form, swapped
from sawtooth_reports.wording.metrics import Tone

WINDOW_SOURCES = {
    "stated": "from your settings",
    "traces": "from the traces",
    "price list": "from the price list",
    "disproved": "contexts pass the listed one",
    "unknown": "not in the traces or price list",
}
TRIGGER_SOURCES = {
    "stated": "from your settings",
    "traces": "stated in the traces",
    "observed": "as the compactions show it",
    "irregular": "compactions come at no one size",
    "none": "nothing compacts",
}


@json_form.register
def _health_in_json(health: AgentHealth) -> object:
    return swapped(health, verdict={"verdict": verdict(health)}, caveats={"notes": list(notes(health))})


def label(agent: str, model: str | None) -> str:
    return f"{agent} on {model or 'an unnamed model'}"


def recommendation(advice: Recommendation) -> list[str]:
    """What to do, and then the setting that does it, if that is known."""
    return [advice.message, *filter(None, [advice.setting])]


def no_trigger(policy: Policy) -> str:
    return "Compaction fires at no one size" if policy.trigger_source == "irregular" else "Nothing compacts"


def verdict(health: AgentHealth) -> str:
    advice, window = health.recommendation, health.window_tokens
    too_high, too_low = health.verdict.too_high, health.verdict.too_low
    if health.peak_context_tokens is None:
        return "The traces do not give the size of the context, so the trigger cannot be judged."
    if trigger := health.trigger_tokens:
        share = f", {percent(trigger / window)} of the window" if window else ""
        judged = (
            "is too high" if too_high
            else "is too low" if too_low
            else "is safe, but costly" if advice.change and window
            else "is costly" if advice.change
            else "looks right" if advice.sweep and window
            else "shows no fault"
        )  # fmt: skip
        return f"The trigger ({tokens(trigger)}{share}) {judged}. {advice.message}"
    peak = f", and the context peaks at {tokens(health.peak_context_tokens)}"
    judged = f"{peak}, which is too high" if too_high else f", too often{peak}" if too_low else peak
    return f"{no_trigger(health)}{judged}. {advice.message.replace('Set it to', 'Set a trigger of')}"


def notes(health: AgentHealth) -> Iterator[str]:
    """What a reader must know before trusting the figures."""
    give_window = "Give it with --window, or as window in the settings."
    if health.window_source == "unknown":
        yield f"The window of {health.model or 'its model'} is unknown, so headroom is not checked. {give_window}"
    elif health.window_source == "disproved":
        yield f"Contexts pass the listed window of {health.model}, so the real one is unknown. {give_window}"
    if health.trigger_changed_at:
        sizes = (health.previous_trigger_tokens, health.trigger_tokens)
        old, new = (tokens(size) if size else "one that no task reached" for size in sizes)
        yield (
            f"The trigger changed from {old} to {new} on {health.trigger_changed_at:%Y-%m-%d}. The verdict and alerts"
            f" cover the {counted(health.caveats.tasks_in_force, 'task')} since."
        )
    if health.trigger_tokens and health.fires_at != health.trigger_tokens:
        yield f"The trigger is set to {tokens(health.trigger_tokens)}, but fires at about {tokens(health.fires_at)}."
    if unpriced := health.tasks - health.priced_tasks:
        left_out = counted(unpriced, "task")
        yield f"The cost leaves out {left_out} with no price or no usage. `sawtooth doctor` says which."
    if health.caveats.lacks_cache_counts:
        yield "The traces give no cache counts, so all input is priced as fresh. The real bill may be far lower."
    if health.caveats.undercounts_output:
        yield "Many calls report less output than a tool call takes, so the real bill may be higher."


def window(policy: Policy) -> str:
    joint = "," if policy.window_tokens else ":"
    return f"Window {tokens(policy.window_tokens)}{joint} {WINDOW_SOURCES[policy.window_source]}."


def answer(health: AgentHealth) -> str:
    """The recommendation in three words."""
    advice = health.recommendation
    if advice.change and advice.trigger_tokens:
        size = tokens(advice.trigger_tokens)
        if not health.trigger_tokens:
            return f"Compact at {size}"
        return f"{'Lower' if advice.trigger_tokens < health.trigger_tokens else 'Raise'} to {size}"
    if advice.change:
        return "Change it"
    if not advice.sweep:
        return "No advice"
    return f"Keep {tokens(health.trigger_tokens)}" if health.trigger_tokens else "No change"


def state(health: AgentHealth, own_alerts: Iterable[Alert]) -> tuple[str, Tone]:
    """The verdict as a badge."""
    alerts, advice = {alert.rule: alert for alert in own_alerts}, health.recommendation
    trigger = health.trigger_tokens
    for rule, side, timing in (
        ("trigger_too_high", "high", "Grows too large"),
        ("trigger_too_low", "low", "Too often"),
    ):
        if rule in alerts:
            return f"{tokens(trigger)} is too {side}" if trigger else timing, alerts[rule].severity
    if advice.change:
        return f"{tokens(trigger)} costs more" if trigger else "Costs less", "info"
    if not advice.sweep:
        return "Needs more data", "plain"
    if not health.window_tokens:
        return "Window unknown", "plain"
    return "Looks right", "good"


def outlook(outlook: Outlook) -> Iterator[str]:
    advice, actual = outlook.recommendation, outlook.actual_cost_usd
    if actual is not None:
        trigger = f" at a trigger of {tokens(outlook.actual_trigger_tokens)}" if outlook.actual_trigger_tokens else ""
        yield (
            f"Recorded: {dollars(actual)} for {counted(outlook.tasks, 'task')}{trigger}, with"
            f" {counted(outlook.actual_compactions or 0, 'compaction')}."
        )
    if advice:
        yield from recommendation(advice)
    elif outlook.predicted_cost_usd is not None:
        change = f", a change of {outlook.predicted_cost_usd / actual - 1:+.1%}" if actual else ""
        yield (
            f"At {tokens(outlook.trigger_tokens)}: {dollars(outlook.predicted_cost_usd)} ({dollars(outlook.low)} to"
            f" {dollars(outlook.high)}){change}, with {counted(outlook.predicted_compactions or 0, 'compaction')}."
        )
    yield from outlook.notes
    yield from outlook.assumptions or (advice.assumptions if advice else [])
    if (error := outlook.modelling_error) is not None:
        yield f"As a check, it placed the compactions itself at today's trigger, and was {error:+.1%} off the bill."
