"""The recommendation and what-if, as words and as JSON."""

from collections.abc import Iterator
from typing import NamedTuple

from sawtooth_analysis.advice.policy.frameworks import Framework
from sawtooth_analysis.advice.recommend import MIN_STEPS, MIN_TASKS, Choice, Recommendation
from sawtooth_analysis.advice.replay.changes import HOUR_SECONDS
from sawtooth_analysis.advice.replay.predict import Assumptions, Prediction
from sawtooth_analysis.advice.setting import Setting
from sawtooth_analysis.advice.whatif import Outlook
from sawtooth_reports.wording.json import json_form
from sawtooth_reports.wording.trials import PROPOSAL, WAIT
from sawtooth_reports.words import counted, dollars, percent, tokens

SAME_WORK = "The replay assumes that the agent would have done the same work."
NEAR_WINDOW = "So near the window, requests and compactions may overflow. That is not priced."
UNDO = "To undo it, put back the value that was there, or remove the line if there was none."
INFERRED_SIZES = "Where no size is recorded, a result is taken to be its step's growth less the model's output."
_UNKNOWN_CHEAPEST = "the cheapest trigger cannot be worked out."
_LACKS = {
    "prices": f"With no prices, {_UNKNOWN_CHEAPEST}",
    "steps": f"With fewer than {MIN_STEPS} steps, {_UNKNOWN_CHEAPEST}",
    "tasks": f"With fewer than {MIN_TASKS} tasks, {_UNKNOWN_CHEAPEST}",
    "room": "The context leaves no room to compact into, or never grows enough to need it.",
}


def message(advice: Recommendation) -> str:
    """What to do, in a sentence or two."""
    best, actual = advice.best, advice.actual_cost_usd
    size = tokens(best.trigger_tokens if best else None)
    verb = "Set it to" if advice.today_tokens else "Set a trigger of"
    if advice.lack or not (best and best.prediction):
        direction = f"{advice.direction.capitalize()} the trigger. " if advice.direction else ""
        action = f"{verb} {size} or less, to leave room for the compaction. " if best else direction
        return action + _LACKS[advice.lack or "prices"]
    saving = best.prediction.saving_usd
    if not advice.change:
        if actual and saving >= 0.005 * actual:
            return f"Change nothing. A trigger of {size} would save about {percent(saving / actual)}: no clear gain."
        return "Change nothing. No other trigger that leaves room to work would be clearly cheaper."
    is_range = advice.from_tokens != advice.to_tokens
    same = f" ({tokens(advice.from_tokens)} to {tokens(advice.to_tokens)} costs about the same)" if is_range else ""
    money = f"saved {dollars(saving)} of" if saving >= 0 else f"added {dollars(-saving)} to"
    models = _models(advice)
    return f"{verb} {size}{same}. That would have {money} {dollars(actual)}{models}, with {_compactions(best)}."


def _compactions(choice: Choice) -> str:
    extra = choice.extra_compactions or 0
    return counted(abs(extra), "more compaction" if extra >= 0 else "fewer compaction")


class Paste(NamedTuple):
    place: str
    code: str

    def __str__(self) -> str:
        return f"{self.place}: {self.code}"


def trigger_to_paste(setting: Setting) -> Paste | None:
    return Paste(f"In {setting.framework}", setting.line) if setting.line else None


def line(setting: Setting) -> str | None:
    return str(pasted) if (pasted := trigger_to_paste(setting)) else None


def lifetime_to_paste(seconds: int, framework: Framework | None) -> Paste:
    ttl = "1h" if seconds == HOUR_SECONDS else "5m"
    if framework and framework.lifetime:
        return Paste(f"In {framework.name}", framework.lifetime.format(ttl=ttl))
    return Paste("At each cache breakpoint", f'cache_control={{"type": "ephemeral", "ttl": "{ttl}"}}')


def placing(setting: Setting, trigger: int) -> Iterator[str]:
    """The line, where it goes, and the way back."""
    if text := line(setting):
        yield text
        differs = f" It fires at about {tokens(trigger)}." if setting.tokens != trigger else ""
        yield f"That goes {setting.where}.{differs} {UNDO}"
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


def how(advice: Recommendation) -> Iterator[str]:
    """What follows the message: the setting, and the cautious choice."""
    best, cautious = advice.best, advice.cautious
    if advice.change and best:
        yield from placing(best.setting, best.trigger_tokens)
    if cautious and cautious.prediction and cautious != best:
        typed = f" (type {cautious.setting.tokens})" if cautious.setting.tokens != cautious.trigger_tokens else ""
        yield (
            f"More cautiously, {tokens(cautious.trigger_tokens)}{typed} would have saved"
            f" {dollars(cautious.prediction.saving_usd)}, with {_compactions(cautious)}."
        )
    if advice.needs_trial:
        yield PROPOSAL
    if advice.awaits_trial:
        yield WAIT


def _basis(advice: Recommendation) -> str:
    return (
        f"What a compaction costs is {'measured on these tasks' if advice.basis == 'measured' else 'partly assumed'}."
    )


def price(advice: Recommendation) -> str:
    """What a new trigger involves besides its saving."""
    best = advice.best
    loss = ", and each loses some detail" * bool(best and (best.extra_compactions or 0) > 0)
    return f"That means {_compactions(best) if best else 'other compactions'}{_models(advice)}{loss}. {_basis(advice)}"


def _models(advice: Recommendation) -> str:
    return f" on the {len(advice.models)} models that share the setting" if len(advice.models) > 1 else ""


def recommendation(advice: Recommendation) -> list[str]:
    lines = [message(advice), *how(advice)]
    if advice.change and advice.best and (sure := advice.best.prediction) and sure.saving_usd > 0:
        least, most = dollars(sure.least_saving_usd), dollars(sure.most_saving_usd)
        lines.append(f"The saving is likely {least} to {most}. {_basis(advice)}")
    return lines


def assumptions(assumed: Assumptions | None) -> Iterator[str]:
    """What the replay took from elsewhere, besides the same work."""
    if assumed is None:
        return
    if not assumed.is_measured:
        held = f"only {counted(assumed.compactions, 'compaction')}" if assumed.compactions else "no compaction"
        others = "the agent's other tasks and " * assumed.has_lenders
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
    if assumed.clears:
        yield (
            "Old tool results are cleared when that frees a tenth of the context or more, and are re-read as often as"
            " after the recorded compactions. Summaries still fire at the recorded trigger."
        )


def all_assumptions(assumed: Assumptions | None) -> list[str]:
    return [SAME_WORK, *assumptions(assumed)] if assumed else []


def _outlook_notes(outlook: Outlook) -> Iterator[str]:
    policy = outlook.policy
    match outlook.obstacle:
        case "prices":
            name = outlook.model or "The model"
            yield f"{name} has no price, or its calls have no usage. Give prices in the settings."
        case "no lifetimes":
            yield "The traces show no cache writes, or the model has only one lifetime of cache on its price list."
        case "no window":
            yield f"The window is unknown, so {outlook.asked} of it is too. State it as window in the settings."
        case "floor":
            floor = tokens(outlook.assumptions.floor_tokens if outlook.assumptions else None)
            yield f"A compaction leaves about {floor} tokens, so the trigger must be above that."
        case "window":
            yield f"The window is {tokens(policy.window_tokens)} tokens, so the trigger must be below that."
    if outlook.is_near_window:
        yield NEAR_WINDOW
    if policy.other_tasks:
        yield f"This covers today's policy, and leaves out {counted(len(policy.other_tasks), 'task')} under others."
    if policy.runaway_tasks:
        yield f"This leaves out {counted(len(policy.runaway_tasks), 'task')} that ran away."
    if outlook.unpriced_tasks and outlook.prediction:
        yield f"{counted(outlook.unpriced_tasks, 'task')} without a cost left out."


def _policy(outlook: Outlook) -> str:
    change = outlook.change
    parts = (
        f"At {tokens(outlook.trigger_tokens)}" if outlook.trigger_tokens else "Without a trigger",
        change.cache_seconds and f"with a cache of {change.cache_seconds // 60} minutes",
        change.cap_tokens and f"with tool results capped at {tokens(change.cap_tokens)}",
    )
    return ", ".join(part for part in parts if isinstance(part, str))


def outlook(outlook: Outlook) -> Iterator[str]:
    advice, actual, predicted = outlook.recommendation, outlook.actual_cost_usd, outlook.prediction
    if actual is not None:
        trigger = f" at a trigger of {tokens(outlook.policy.fires_at)}" if outlook.policy.fires_at else ""
        yield (
            f"Recorded: {dollars(actual)} for {counted(outlook.tasks, 'task')}{trigger}, with"
            f" {counted(outlook.actual_compactions or 0, 'compaction')}."
        )
    if advice:
        yield from recommendation(advice)
    elif predicted:
        change = f", a change of {predicted.cost_usd / actual - 1:+.1%}" if actual else ""
        yield (
            f"{_policy(outlook)}: {dollars(predicted.cost_usd)} ({dollars(predicted.low)} to"
            f" {dollars(predicted.high)}){change}, with {counted(predicted.compactions, 'compaction')}."
        )
        yield from placing(outlook.setting, predicted.trigger_tokens) if outlook.setting else ()
        if seconds := outlook.change.cache_seconds:
            yield str(lifetime_to_paste(seconds, outlook.framework))
    yield from _outlook_notes(outlook)
    yield from all_assumptions(outlook.assumptions if predicted else None)
    if (error := outlook.modelling_error) is not None and outlook.policy.fires_at:
        yield f"As a check, it placed the compactions itself at today's trigger, and was {error:+.1%} off the bill."


@json_form.register
def _prediction_in_json(prediction: Prediction) -> object:
    return {name: getattr(prediction, name) for name in ("trigger_tokens", "cost_usd", "low", "high", "compactions")}


def _choice_in_json(choice: Choice | None) -> dict[str, object]:
    return {
        "trigger_tokens": choice and choice.trigger_tokens,
        "setting": choice and line(choice.setting),
        "setting_tokens": choice and choice.setting.tokens,
        "saving_usd": choice and choice.prediction and choice.prediction.saving_usd,
        "extra_compactions": choice and choice.extra_compactions,
    }


@json_form.register
def _recommendation_in_json(advice: Recommendation) -> object:
    best = advice.best if advice.change else None
    where = best and best.setting.where
    shown = (
        "from_tokens",
        "to_tokens",
        "basis",
        "models",
        "actual_cost_usd",
        "modelling_error",
        "sweep",
        "needs_trial",
    )
    return {
        "change": advice.change,
        "message": message(advice),
        **_choice_in_json(best),
        "trigger_tokens": advice.trigger_tokens,
        "where": where and f"It goes {where}.",
        "undo": where and UNDO,
        "cautious": advice.cautious and _choice_in_json(advice.cautious),
        "assumptions": all_assumptions(advice.assumptions),
        **{name: getattr(advice, name) for name in shown},
    }


@json_form.register
def _outlook_in_json(outlook: Outlook) -> object:
    predicted = outlook.prediction
    seconds = outlook.change.cache_seconds if predicted and not outlook.setting else None
    return {
        **{name: getattr(outlook, name) for name in ("agent", "model", "tasks")},
        "actual_trigger_tokens": outlook.policy.fires_at,
        **{name: getattr(outlook, name) for name in ("actual_cost_usd", "actual_compactions", "trigger_tokens")},
        "predicted_cost_usd": predicted and predicted.cost_usd,
        "low": predicted and predicted.low,
        "high": predicted and predicted.high,
        "predicted_compactions": predicted and predicted.compactions,
        "setting": str(lifetime_to_paste(seconds, outlook.framework))
        if seconds
        else outlook.setting and line(outlook.setting),
        "modelling_error": outlook.modelling_error,
        "assumptions": all_assumptions(outlook.assumptions if predicted else None),
        "notes": list(_outlook_notes(outlook)),
        "recommendation": outlook.recommendation,
    }
