"""One agent on one model: its policy, its verdict and what a reader must know about its figures."""

from collections.abc import Iterator

from sawtooth_analysis.advice.health import AgentHealth
from sawtooth_analysis.advice.policy import Policy
from sawtooth_analysis.advice.policy.spells import MIN_TASKS_TO_REPLACE
from sawtooth_reports.wording import changes, decision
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


def label(agent: str, model: str | None) -> str:
    return f"{agent} on {model or 'an unnamed model'}"


def verdict(health: AgentHealth) -> str:
    if health.decision is None:
        return "It has not run for a month, so there is no decision."
    if not health.is_current:
        return f"The agent has moved to {health.decision.models[0]}, and the decision covers only its latest tasks."
    return decision.lead(health.decision)


def notes(health: AgentHealth) -> Iterator[str]:
    """What a reader must know before trusting the figures."""
    policy, trial = health.policy, health.decision and health.decision.trial
    window, give_window = policy.window_tokens, "State it as window in the settings."
    if policy.window_source == "unknown":
        yield f"The window of {health.model or 'its model'} is unknown, so headroom is not checked. {give_window}"
    elif policy.window_source == "disproved":
        yield f"Contexts pass the listed window of {health.model}, so the real one is unknown. {give_window}"
    if health.runaway_tasks:
        yield (
            f"The decision and the other alerts leave out {counted(len(health.runaway_tasks), 'task')} that"
            " ran away. The cost and the other figures do not."
        )
    if trial and trial.left_out_tasks:
        yield from changes.arms(trial)
    for tasks, trigger in [] if trial else health.beside:
        share = f", {percent(trigger / window)} of the window" if window and trigger else ""
        yield (
            f"{counted(tasks, 'task')} ran under a second trigger: {changes.trigger_size(trigger)}{share}. The decision"
            f" leaves that out. It counts as a change once {MIN_TASKS_TO_REPLACE} or more tasks in a row show it."
        )
    if policy.trigger_tokens and policy.fires_at != policy.trigger_tokens:
        fires = f"fires at about {tokens(policy.fires_at)}" if policy.fires_at else "tasks run on past that"
        joint = "and" if policy.is_set_as_expected else "but"
        yield f"The trigger is set to {tokens(policy.trigger_tokens)}, {joint} {fires}."
    if health.lacks_cache_counts:
        lower = " The real bill may be far lower." * (health.shortfall is None)
        yield f"The traces give no cache counts, so all input is priced as fresh.{lower}"


def window(policy: Policy) -> str:
    joint = "," if policy.window_tokens else ":"
    return f"Window {tokens(policy.window_tokens)}{joint} {WINDOW_SOURCES[policy.window_source]}."
