"""One agent's verdict and notes, as words and as JSON."""

from collections.abc import Iterable, Iterator

from msgspec.structs import asdict

from sawtooth_analysis.advice.alerts import Alert
from sawtooth_analysis.advice.health import AgentHealth, Verdict
from sawtooth_analysis.advice.policy import Policy
from sawtooth_analysis.advice.policy.history import MIN_TASKS_TO_REPLACE
from sawtooth_reports.wording import money, trials
from sawtooth_reports.wording.advice import message
from sawtooth_reports.wording.json import json_form, swapped
from sawtooth_reports.wording.metrics import Tone
from sawtooth_reports.words import counted, percent, tokens

WINDOW_SOURCES = {
    "stated": "from your settings",
    "traces": "from the traces",
    "framework": "the framework's own",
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
_JUDGEMENTS: dict[Verdict, tuple[str, str, Tone]] = {  # of a trigger in a sentence, and as a badge
    "unmeasured": ("cannot be judged", "Needs more data", "plain"),
    "replaced": ("is no longer in use", "No longer in use", "plain"),
    "too_high": ("is too high", "Grows too large", "warning"),
    "too_low": ("is too low", "Too often", "warning"),
    "too_few": ("has too few tasks to be judged", "Needs more data", "plain"),
    "costly": ("is costly", "Could cost less", "info"),
    "failing": ("cannot be called right while nearly every task fails", "Most tasks fail", "warning"),
    "compacts_often": ("fires every few steps, so it cannot be called right", "Fires very often", "warning"),
    "unsure": ("shows no fault", "No fault found", "plain"),
    "right": ("looks right", "Looks right", "good"),
}


@json_form.register
def _health_in_json(health: AgentHealth) -> object:
    found, zone = health.follow_up, health.caveats.zone
    changed_at = health.trigger_changed_at and health.trigger_changed_at.astimezone(zone)
    return swapped(
        health,
        verdict={"verdict": verdict(health)},
        caveats={"notes": list(notes(health))},
        trigger_changed_at={"trigger_changed_at": changed_at},
        follow_up={
            "follow_up": found
            and {**asdict(found), "changed_at": changed_at, "message": " ".join(money.follow_up(found, zone))}
        },
        **{
            name: {}
            for name in ("beside", "stock_tokens", "highest_tokens", "provider", "is_set_as_expected", "other_tasks")
        },
    )


def label(agent: str, model: str | None) -> str:
    return f"{agent} on {model or 'an unnamed model'}"


def no_trigger(policy: Policy) -> str:
    return "Nothing compacts" if policy.trigger_source == "none" else "No trigger shows"


def verdict(health: AgentHealth) -> str:
    if health.verdict in ("failing", "compacts_often") and not health.recommendation.change:
        return f"{judgement(health)} Cost is no reason to change it, but try a higher one on part of the traffic."
    advises = health.verdict not in ("unmeasured", "replaced")
    return judgement(health) + f" {message(health.recommendation)}" * advises


def judgement(health: AgentHealth) -> str:
    """The verdict without the advice."""
    window = health.window_tokens
    if health.verdict == "unmeasured":
        return "The traces do not give the size of the context, so the trigger cannot be judged."
    if health.verdict == "replaced":
        return f"The agent has moved to {health.recommendation.models[0]}, with another trigger."
    if trigger := health.fires_at:
        share = f", {percent(trigger / window)} of the {tokens(window)} window" if window else ""
        return f"The trigger ({tokens(trigger)}{share}) {_JUDGEMENTS[health.verdict][0]}."
    remarks = {
        "too_high": ", which is too high.",
        "too_low": ". Compactions come too often.",
        "compacts_often": ". The history is edited every few steps.",
        "failing": ". Nearly every task fails.",
    }
    peak = f"and the context peaks at {tokens(health.peak_context_tokens)}"
    return f"{no_trigger(health)}, {peak}{remarks.get(health.verdict, '.')}"


def notes(health: AgentHealth) -> Iterator[str]:
    """What a reader must know before trusting the figures."""
    window = health.window_tokens
    give_window = "State it as window in the settings."
    if health.window_source == "unknown":
        yield f"The window of {health.model or 'its model'} is unknown, so headroom is not checked. {give_window}"
    elif health.window_source == "disproved":
        yield f"Contexts pass the listed window of {health.model}, so the real one is unknown. {give_window}"
    if health.runaway_tasks:
        yield (
            f"The trigger, the advice and the other alerts leave out {counted(len(health.runaway_tasks), 'task')} that"
            " ran away. The cost and the other figures do not."
        )
    if found := health.follow_up:
        since = counted(found.tasks, "task")
        yield f"{money.changed(found, health.caveats.zone)} The verdict and alerts cover the {since} since."
    if health.trial:
        yield from trials.caveats(health.trial)
    for other in health.beside:
        size = money.trigger_size(other.trigger_tokens)
        share = f", {percent(other.trigger_tokens / window)} of the window" if window and other.trigger_tokens else ""
        change = f" It counts as a change once {MIN_TASKS_TO_REPLACE} or more tasks in a row show it."
        yield (
            f"{counted(other.tasks, 'task')} ran under a second trigger: {size}{share}. The verdict and advice leave"
            f" that out{', but for the trial.' if health.trial else '.' + change}"
        )
    if health.trigger_tokens and health.fires_at != health.trigger_tokens:
        fires = f"fires at about {tokens(health.fires_at)}" if health.fires_at else "tasks run on past that"
        joint = "and" if health.is_set_as_expected else "but"
        yield f"The trigger is set to {tokens(health.trigger_tokens)}, {joint} {fires}."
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
    advice, today = health.recommendation, health.fires_at
    if health.verdict == "replaced" or (advice.lack and not advice.change):
        return "No advice"
    if not advice.change:
        return f"Keep {tokens(today)}" if today else "No change"
    if not (trigger := advice.trigger_tokens):
        return "Change it"
    return f"{'Compact at' if not today else 'Lower to' if trigger < today else 'Raise to'} {tokens(trigger)}"


def state(health: AgentHealth, own_alerts: Iterable[Alert]) -> tuple[str, Tone]:
    """The verdict as a badge."""
    sentence, badge, tone = _JUDGEMENTS[health.verdict]
    if health.fires_at and health.verdict in ("too_high", "too_low", "costly"):
        badge = f"{tokens(health.fires_at)} {sentence}"
    return badge, next((alert.severity for alert in own_alerts if alert.rule == f"trigger_{health.verdict}"), tone)
