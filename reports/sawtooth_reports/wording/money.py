"""What was spent, and the fixes."""

from collections.abc import Iterator

from sawtooth_analysis.advice.fixes import Fix
from sawtooth_analysis.advice.replay.changes import HOUR_SECONDS
from sawtooth_analysis.advice.spend import COSTLIEST_TASKS, LONG_CONTEXT_TOKENS, Spend
from sawtooth_reports.wording import advice, decision, doubts
from sawtooth_reports.words import counted, dollars, monthly, percent, tokens

_WORTH_SAYING = 0.01  # of the bill
_FIXES = {"trigger": "the trigger", "cache_ttl": "the cache's lifetime", "cap_tool_results": "the cap"}


def opening(spent: Spend) -> str:
    """The spend and its change, which is a percentage only between two whole sums."""
    said = f"Spent {dollars(spent.cost_usd, at_least=spent.shortfall is not None)} on {counted(spent.tasks, 'task')}"
    said += " at list prices" * spent.from_transcripts
    if not (before := spent.before):
        return f"{said}."
    then = f"{dollars(before.cost_usd, at_least=before.is_partial)} on {counted(before.tasks, 'task')}"
    if before.only_from:
        return f"{said}. The period before has tasks only from {before.only_from:%Y-%m-%d %H:%M}: {then}."
    if before.is_partial or spent.shortfall:
        return f"{said}, against {then} in the period before."
    change = round(100 * (spent.cost_usd / before.cost_usd - 1))
    moved = f"{abs(change):,}% {'more' if change > 0 else 'less'} than" if change else "the same as"
    return f"{said}, {moved} in the period before ({then})."


def spend(spent: Spend) -> Iterator[str]:
    def shares(parts: dict[str, float]) -> str:
        ordered = sorted(parts.items(), key=lambda part: -part[1])
        return ", ".join(f"{name} {percent(usd / total)}" for name, usd in ordered if usd >= _WORTH_SAYING * total)

    total = spent.cost_usd
    listed = " These are the API's list prices, which a subscriber does not pay." * spent.from_transcripts
    amount = dollars(total, at_least=spent.shortfall is not None)
    yield f"Spent {amount} on {counted(spent.tasks, 'task')}{monthly(spent.usd_per_month)}.{listed}"
    yield from filter(None, [doubts.left_out(spent.shortfall)])
    parts = {
        "reading the history again from the cache": spent.cache_read_usd,
        "input that was not cached": spent.new_input_usd,
        "output": spent.output_usd,
        "summaries and side calls": spent.other_calls_usd,
    }
    yield f"Where it went: {shares(parts)}."
    is_lopsided = spent.costliest_tasks_usd / total > 1.5 * COSTLIEST_TASKS / spent.tasks
    sources = {
        f"calls above {tokens(LONG_CONTEXT_TOKENS)} tokens": spent.long_context_usd,
        f"the {COSTLIEST_TASKS} most expensive tasks": spent.costliest_tasks_usd * is_lopsided,
        "pauses that let the cache expire": spent.idle_gaps_usd,
    }
    if notable := shares(sources):
        yield f"Of the whole: {notable}."


def action(fix: Fix) -> str:
    if fix.outsized:
        return f"cap tool results at {tokens(fix.outsized.cap_tokens)} tokens"
    if fix.cache_seconds:
        return f"keep the prompt cache for {'an hour' if fix.cache_seconds == HOUR_SECONDS else 'five minutes'}"
    return f"compact at {tokens(fix.decision.trigger_tokens)} tokens"


def gain(fix: Fix) -> str:
    return f"{dollars(fix.saving_usd)}{monthly(fix.usd_per_month)} (likely {advice.saving_range(fix.low, fix.high)})"


def setting(fix: Fix) -> str | None:
    if fix.outsized:
        tool = fix.outsized.tool or "each tool"
        return f"Cut the results of {tool} at {fix.outsized.cap_tokens} tokens, and say in each that it was cut."
    return str(pasted) if (pasted := to_paste(fix)) else None


def to_paste(fix: Fix) -> advice.Paste | None:
    if fix.cache_seconds:
        return advice.lifetime_to_paste(fix.cache_seconds, fix.framework)
    typed = decision.setting(fix.decision) if fix.fix == "trigger" else None
    return advice.trigger_to_paste(typed) if typed else None


def steps(fix: Fix) -> Iterator[str]:
    """Its price, the line to paste, and the way back."""
    if fix.fix == "trigger":
        yield from decision.how(fix.decision)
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
