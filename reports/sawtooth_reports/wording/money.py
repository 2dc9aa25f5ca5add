"""What was spent, the fixes, and whether a change helped: as words and as JSON."""

from collections.abc import Iterator
from datetime import tzinfo

from sawtooth_analysis.advice.comparison.metrics import Comparison
from sawtooth_analysis.advice.fixes import Fix
from sawtooth_analysis.advice.follow_up import FollowUp
from sawtooth_analysis.advice.replay.changes import HOUR_SECONDS
from sawtooth_analysis.advice.spend import DEAREST_TASKS, LONG_CONTEXT_TOKENS, Spend
from sawtooth_reports.wording import advice
from sawtooth_reports.wording.json import json_form
from sawtooth_reports.wording.metrics import LABELS
from sawtooth_reports.words import counted, dollars, percent, tokens

_WORTH_SAYING = 0.01  # of the bill
_FIXES = {"trigger": "the trigger", "cache_ttl": "the cache's lifetime", "cap_tool_results": "the cap"}


def _monthly(usd: float | None) -> str:
    return "" if usd is None else f", about {dollars(usd)} a month"


def spend(spent: Spend) -> Iterator[str]:
    def shares(parts: dict[str, float]) -> str:
        ordered = sorted(parts.items(), key=lambda part: -part[1])
        return ", ".join(f"{name} {percent(usd / total)}" for name, usd in ordered if usd >= _WORTH_SAYING * total)

    total = spent.cost_usd
    listed = " These are the API's list prices, which a subscriber does not pay." * spent.from_transcripts
    yield f"Spent {dollars(total)} on {counted(spent.tasks, 'task')}{_monthly(spent.usd_per_month)}.{listed}"
    parts = {
        "reading the history again from the cache": spent.cache_read_usd,
        "input that was not cached": spent.new_input_usd,
        "output": spent.output_usd,
        "summaries and side calls": spent.other_calls_usd,
    }
    yield f"It went on: {shares(parts)}."
    is_lopsided = spent.dearest_tasks_usd / total > 1.5 * DEAREST_TASKS / spent.tasks
    sources = {
        f"calls above {tokens(LONG_CONTEXT_TOKENS)} tokens": spent.long_context_usd,
        f"the {DEAREST_TASKS} dearest tasks": spent.dearest_tasks_usd * is_lopsided,
        "pauses that let the cache expire": spent.idle_gaps_usd,
    }
    if notable := shares(sources):
        yield f"Of the whole: {notable}."


def action(fix: Fix) -> str:
    if fix.outsized:
        return f"cap tool results at {tokens(fix.outsized.cap_tokens)} tokens"
    if fix.cache_seconds:
        return f"keep the prompt cache for {'an hour' if fix.cache_seconds == HOUR_SECONDS else 'five minutes'}"
    return f"compact at {tokens(fix.advice.trigger_tokens)} tokens"


def gain(fix: Fix) -> str:
    return f"saves {dollars(fix.saving_usd)} ({dollars(fix.low)} to {dollars(fix.high)}){_monthly(fix.usd_per_month)}"


def setting(fix: Fix) -> str | None:
    if fix.outsized:
        tool = fix.outsized.tool or "each tool"
        return f"Cut the results of {tool} at {fix.outsized.cap_tokens} tokens, and say in each that it was cut."
    return str(pasted) if (pasted := to_paste(fix)) else None


def to_paste(fix: Fix) -> advice.Paste | None:
    if fix.cache_seconds:
        return advice.lifetime_to_paste(fix.cache_seconds, fix.framework)
    return advice.trigger_to_paste(fix.advice.best.setting) if fix.fix == "trigger" and fix.advice.best else None


def steps(fix: Fix) -> Iterator[str]:
    """Its price, the line to paste, and the way back."""
    if fix.fix == "trigger":
        yield advice.price(fix.advice)
        yield from advice.how(fix.advice)
        if not setting(fix):
            yield "To undo it, put the trigger back as it was."
        return
    if large := fix.outsized:
        yield (
            f"{large.results:,} of {counted(large.all_results, 'result')} are larger, and make up"
            f" {percent(large.share)} of all that tools return. The agent would lose their ends, and may ask for"
            " them again, which is not priced." + f" {advice.INFERRED_SIZES}" * large.are_sizes_inferred
        )
    elif fix.cache_seconds == HOUR_SECONDS:
        yield "Each write to the cache costs more, but pauses of up to an hour no longer empty it. No detail is lost."
    else:
        yield "Pauses of over five minutes will empty the cache, but each write to it costs less. No detail is lost."
    yield from filter(None, [setting(fix)])
    on_top = f" This saving comes on top of changing {' and '.join(_FIXES[kind] for kind in fix.after)}."
    yield ("To undo it, remove the cap." if fix.outsized else advice.UNDO) + on_top * bool(fix.after)


def trigger_size(trigger: int | None) -> str:
    return tokens(trigger) if trigger else "none that fires"


def changed(found: FollowUp, zone: tzinfo) -> str:
    old, new = trigger_size(found.from_tokens), trigger_size(found.to_tokens)
    return f"The trigger changed from {old} to {new} on {found.changed_at.astimezone(zone):%Y-%m-%d}."


def follow_up(found: FollowUp, zone: tzinfo) -> Iterator[str]:
    yield changed(found, zone)
    if found.saving_usd is not None:
        lead = {
            "better": "It helped",
            "worse": "It costs more",
            "no_change": "No clear difference",
            "too_few": "Too few tasks to tell",
        }
        foretold = found.predicted_saving_usd
        yield (
            f"{lead[found.verdict]}: the {counted(found.tasks, 'task')} since cost {dollars(found.cost_usd)}, which is"
            f" {dollars(abs(found.saving_usd))} {'less' if found.saving_usd >= 0 else 'more'} than under the old"
            f" trigger (a saving of {dollars(found.low)} to {dollars(found.high)})."
            + ("" if foretold is None else f" The earlier tasks predicted a saving of {dollars(foretold)}.")
        )
    if moved := [
        _moved(change) for change in (found.success, found.rework) if None not in (change.before, change.after)
    ]:
        yield " ".join(moved)


def _moved(change: Comparison) -> str:
    metric = LABELS[change.name]
    verdict = {"no_change": "no clear change", "too_few": "too few tasks to tell"}.get(change.verdict, change.verdict)
    return f"{metric.title}: {metric.show(change.before)} before, {metric.show(change.after)} since ({verdict})."


@json_form.register
def _fix_in_json(fix: Fix) -> object:
    return {
        **{name: getattr(fix, name) for name in ("fix", "agent", "saving_usd", "low", "high", "usd_per_month")},
        "setting": setting(fix),
        "tool": fix.outsized and fix.outsized.tool,
        "title": action(fix),
        "message": "\n".join(steps(fix)),
    }
