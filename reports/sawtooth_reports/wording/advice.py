"""What to type for a setting, what a replay assumed, and what it found."""

from collections.abc import Iterator
from typing import NamedTuple

from sawtooth_analysis.advice.policy.frameworks import Framework
from sawtooth_analysis.advice.replay.changes import HOUR_SECONDS, LEAST_DELEGATED_STEPS, REPORTED_SHARE
from sawtooth_analysis.advice.replay.predict import Assumptions
from sawtooth_analysis.advice.setting import Setting
from sawtooth_analysis.advice.sharing import add_up
from sawtooth_analysis.advice.whatif import Outlook, Replayed
from sawtooth_reports.words import counted, dollars, percent, tokens

SAME_WORK = "The replay assumes that the agent would have done the same work."
NEAR_WINDOW = "So near the window, requests and compactions may overflow. That is not priced."
UNDO = "To undo it, put back the value that was there, or remove the line if there was none."
CUT_RESULTS = "The agent would lose their ends, and may ask for them again, which is not priced."
_MANY_RESULTS = 0.2
_SHORT_SUMMARY_TOKENS = 1_000
INFERRED_SIZES = "Where no size is recorded, a result is taken to be its step's growth less the model's output."


def saving_range(least: float, most: float) -> str:
    """Without a minus sign, which is easily misread."""
    if least >= 0:
        return f"{dollars(least)} to {dollars(most)}"
    if most <= 0:
        return f"{dollars(-most)} to {dollars(-least)} more"
    return f"anything from saving {dollars(most)} to paying {dollars(-least)} more"


class Paste(NamedTuple):
    place: str
    code: str

    def __str__(self) -> str:
        return f"{self.place}: {self.code}"


def trigger_to_paste(setting: Setting) -> Paste | None:
    return Paste(f"In {setting.framework}", setting.line) if setting.line else None


def line(setting: Setting) -> str | None:
    return str(pasted) if (pasted := trigger_to_paste(setting)) else None


def lifetime(seconds: int | None) -> str:
    return "an hour" if seconds == HOUR_SECONDS else "five minutes"


def lifetime_to_paste(seconds: int, framework: Framework | None) -> Paste:
    ttl = "1h" if seconds == HOUR_SECONDS else "5m"
    if framework and framework.lifetime:
        file, text = framework.lifetime
        return Paste(f"In {framework.name}'s {file}", text.format(ttl=ttl))
    return Paste("At each cache breakpoint", f'cache_control={{"type": "ephemeral", "ttl": "{ttl}"}}')


def placing(setting: Setting, trigger: int, *, can_undo: bool = True) -> Iterator[str]:
    """The line, where it goes, and the way back."""
    if text := line(setting):
        yield text
        differs = f" It fires at about {tokens(trigger)}." if setting.tokens != trigger else ""
        yield f"That goes {setting.where}.{differs}" + f" {undo(setting)}" * can_undo
    elif setting.tokens != trigger:
        yield f"To make it fire at {tokens(trigger)}, type {setting.tokens} where it is set."
    if setting.corrected_for:
        stated, fired = map(tokens, setting.corrected_for)
        yield f"That allows for {stated} having fired at {fired}. It holds only if these tasks ran under that."
    if setting.may_fire_elsewhere:
        yield (
            f"{setting.framework} goes by its own estimate of the size, so that may fire elsewhere. State the value"
            " that these tasks ran under as the trigger, and this one is corrected."
        )


def undo(setting: Setting) -> str:
    return f"To undo it, {setting.undo}."


def assumptions(assumed: Assumptions | None) -> Iterator[str]:
    """What the replay took from elsewhere, besides the same work."""
    if assumed is None:
        return
    if not assumed.is_measured:
        held = f"only {counted(assumed.compactions, 'compaction')}" if assumed.compactions else "no compaction"
        others = "the agent's other tasks and " * assumed.has_other_tasks
        yield (
            f"The traces of {assumed.model or 'its model'} hold {held} that today's trigger set off."
            f" Going by {others}public coding agents, one is assumed to"
            f" leave {tokens(assumed.floor_tokens)} tokens, and {tokens(assumed.refill_tokens)} more to be read again."
        )
    if assumed.summary_tokens is not None:
        yield (
            "The traces hold no summariser's usage. Each compaction more or less is assumed to cost one call to the"
            f" agent's own model that reads the whole context and writes {tokens(assumed.summary_tokens)} tokens."
        )
    if assumed.summariser_may_be_cached:
        yield (
            "The traces do not say how much of the summariser's input was cached, so all of it is priced as fresh."
            " The range reaches down to the bill if all was cached."
        )
    if assumed.caps_inferred_sizes:
        yield INFERRED_SIZES
    if assumed.change.keep_tool_results is not None:
        yield (
            "Old tool results are cleared at every step that is past the trigger, and are re-read as often as"
            " after the recorded compactions. Summaries still fire at the recorded trigger."
        )


def unpriced(assumed: Assumptions | None) -> Iterator[str]:
    """What a change could break, or rests on, that its figure does not show."""
    if assumed is None:
        return
    change = assumed.change
    if change.cap_tokens:
        warning = " An agent that loses so much will redo its work or fail, so do not count on this saving."
        cuts = f"The cap would cut {percent(assumed.capped_share)} of all tool results. {CUT_RESULTS}"
        yield cuts + warning * (assumed.capped_share > _MANY_RESULTS)
    if size := change.summary_tokens:
        today = assumed.summary_today_tokens
        is_short = size < max(_SHORT_SUMMARY_TOKENS, (today or 0) / 2)
        against = f", against {tokens(today)} today," * bool(today)
        warning = f" One of {tokens(size)} tokens{against} would lose many, so do not count on this saving."
        yield "Facts that a summary loses, and the failures that follow, are not priced." + warning * is_short
    if change.keep_tool_results is not None:
        yield "The agent may need a result that was cleared. Failures that follow are not priced."
    if change.cache_seconds == HOUR_SECONDS:
        yield "Each write to the cache costs more, but pauses of up to an hour no longer empty it. No detail is lost."
    elif change.cache_seconds:
        yield "Pauses of over five minutes will empty the cache, but each write to it costs less. No detail is lost."
    if change.trim_tokens:
        yield "Look in memory files, and for tools that are never called. That the agent may miss it is not priced."
    if change.before_pause:
        yield "It takes knowing that a pause will outlast the cache. The detail that is lost is not priced."
    if change.delegate:
        yield (
            f"A sub-agent is assumed to do each run of {LEAST_DELEGATED_STEPS} or more read-only steps, and"
            f" {percent(REPORTED_SHARE)} of what it read to come back. What its report leaves out is not priced."
        )


def all_assumptions(assumed: Assumptions | None) -> list[str]:
    return [SAME_WORK, *assumptions(assumed)] if assumed else []


def outlook_notes(outlook: Outlook) -> Iterator[str]:
    policy = outlook.policy
    match outlook.obstacle:
        case "prices":
            name = outlook.model or "the model"
            yield f"The calls to {name} have no token counts or no price. `sawtooth doctor` says which."
        case "no lifetimes":
            yield "The traces show no cache writes, or the model has only one lifetime of cache on its price list."
        case "no window":
            yield f"The window is unknown, so {outlook.asked} of it is too. State it as window in the settings."
        case "floor":
            floor = tokens(outlook.assumptions.floor_tokens if outlook.assumptions else None)
            yield f"A compaction leaves about {floor} tokens, so the trigger must be above that."
        case "window":
            yield f"The window is {tokens(policy.window_tokens)} tokens, so the trigger must be below that."
        case "opening":
            yield "That is more than the whole opening prompt."
    if outlook.is_near_window:
        yield NEAR_WINDOW
    if outlook.unpriced_tasks and outlook.prediction:
        yield f"This leaves out {counted(outlook.unpriced_tasks, 'task')} on {outlook.model} whose cost is not known."


def left_out(tasks: int) -> Iterator[str]:
    if tasks:
        yield f"This leaves out {counted(tasks, 'task')}: older ones, any under other triggers, and runaways."


def prediction(replayed: Replayed) -> Iterator[str]:
    """For all the current models together, under the policy that was asked for."""
    models = [own for own in replayed.models if own.is_current and own.prediction]
    if not models:
        return
    actual, change, trigger = sum(own.actual_cost_usd or 0 for own in models), replayed.change, models[0].trigger_tokens
    total = add_up(trigger or 0, [own.prediction for own in models if own.prediction])
    today = f" at a trigger of {tokens(models[0].policy.fires_at)}" if models[0].policy.fires_at else ""
    yield (
        f"Recorded: {dollars(actual, at_least=replayed.cost_is_partial)} for"
        f" {counted(sum(own.tasks for own in models), 'task')}{today}, with"
        f" {counted(sum(own.actual_compactions or 0 for own in models), 'compaction')}."
    )
    if replayed.decision:
        if change.summary_tokens or change.keep_tool_results is not None:
            summary = change.summary_tokens and f"a summary of {tokens(change.summary_tokens)} tokens"
            yield f"The figures below are with {summary or 'old tool results cleared at the trigger'}."
        return
    parts = (
        f"At {tokens(trigger)}" if trigger else "Without a trigger",
        change.cache_seconds and f"with a cache of {change.cache_seconds // 60} minutes",
        change.cap_tokens and f"with tool results capped at {tokens(change.cap_tokens)}",
        change.trim_tokens and f"with {tokens(change.trim_tokens)} tokens less in the opening",
        change.before_pause and "compacting before long pauses",
        change.delegate and "with read-only runs handed to a sub-agent",
    )
    share = f", a change of {total.cost_usd / actual - 1:+.1%}" if actual else ""
    yield (
        f"{', '.join(part for part in parts if isinstance(part, str))}: {dollars(total.cost_usd)}"
        f" ({dollars(total.low)} to {dollars(total.high)}){share}, with {counted(total.compactions, 'compaction')}."
    )
    yield from placing(replayed.setting, trigger) if replayed.setting and trigger else ()
    if change.cache_seconds:
        yield str(lifetime_to_paste(change.cache_seconds, replayed.framework))


def caveats(replayed: Replayed) -> Iterator[str]:
    """The notes of every current model, and the assumptions of the costliest."""
    models = [own for own in replayed.models if own.is_current]
    main = max(models, key=lambda own: (own.prediction is not None, own.actual_cost_usd or 0))
    yield from unpriced(main.assumptions if main.prediction else None)
    yield from dict.fromkeys(note for own in models for note in outlook_notes(own))
    yield from left_out(
        sum(own.other_tasks + (own.tasks + own.unpriced_tasks) * (not own.is_current) for own in replayed.models)
    )
    yield from all_assumptions(main.assumptions if main.prediction else None)
    if (error := main.modelling_error) is not None and main.policy.fires_at and main.actual_compactions:
        yield f"As a check, it placed the compactions itself at today's trigger, and was {error:+.1%} off the bill."
