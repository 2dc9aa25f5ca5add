"""The things that a user could change: what each is, what it would save, what is not priced, and what to type."""

from collections.abc import Iterator

from sawtooth_analysis.advice.levers import Kind, Lever
from sawtooth_reports.wording import advice, decision
from sawtooth_reports.words import counted, dollars, monthly, percent, tokens

ALONE = "Each is priced alone, against today. Their savings overlap, so they do not add up."
NOTES = (
    "Work is redone after compactions. Notes that the agent keeps pinned in its context would spare some of that."
    " They change success more than cost, so they are not priced."
)
_NAMES: dict[Kind, str] = {
    "trigger": "the trigger",
    "cache_ttl": "the cache's lifetime",
    "cap_tool_results": "the cap",
    "compact_before_pause": "compacting before pauses",
}
_MOST_BASH_CHARS = 30_000  # Claude Code's own limit, which a cap must not raise


def action(lever: Lever) -> str:
    size = tokens(lever.value)
    match lever.lever:
        case "trigger":
            return f"compact at {size}" if lever.saving_usd else "leave the trigger as it is"
        case "keep_tool_results":
            return f"at {tokens(lever.trigger_tokens)}, clear all but the last {lever.value} tool results"
        case "summary":
            return f"compact by a summary of {size} tokens"
        case "cap_tool_results":
            return f"cap tool results at {size} tokens"
        case "trim_opening":
            return f"trim the opening prompt by {size} tokens"
        case "cache_ttl":
            return f"keep the prompt cache for {advice.lifetime(lever.value)}"
        case "compact_before_pause":
            return f"compact before a long pause, if above {size} tokens"
    return f"hand runs of {lever.value} or more read-only steps to a sub-agent"


def gain(lever: Lever) -> str:
    rate = monthly(lever.decision.per_month(lever.saving_usd))
    return f"{dollars(lever.saving_usd)} (likely {advice.saving_range(lever.low, lever.high)}){rate}"


def figures(lever: Lever) -> tuple[str, str]:
    """The saving and its range, for a table."""
    if not lever.saving_usd:
        return "nothing", ""
    saving = dollars(lever.saving_usd) if lever.saving_usd > 0 else f"costs {dollars(-lever.saving_usd)} more"
    return saving, advice.saving_range(lever.low, lever.high)


def unpriced(lever: Lever) -> str:
    if lever.lever == "trigger":
        choice = lever.decision.choice
        return decision.price(lever.decision, choice) if choice else decision.lead(lever.decision)
    if large := lever.outsized:
        return (
            f"{large.results:,} of {counted(large.all_results, 'result')} are larger, and make up"
            f" {percent(large.share)} of all that tools return. {advice.CUT_RESULTS}"
        )
    return " ".join(advice.unpriced(lever.assumptions))


def to_paste(lever: Lever) -> advice.Paste | None:
    framework, value = lever.framework, lever.value or 0
    if lever.lever == "cache_ttl":
        return advice.lifetime_to_paste(value, framework)
    if lever.lever == "trigger":
        return advice.trigger_to_paste(typed) if (typed := decision.setting(lever.decision)) else None
    if lever.lever == "cap_tool_results" and framework and framework.cap:
        line = framework.cap.format(tokens=value, chars=min(3 * value, _MOST_BASH_CHARS))
        return advice.Paste(f"In {framework.name}, beside the trigger's setting", line)
    if lever.lever == "compact_before_pause" and framework and framework.compact:
        return advice.Paste(f"In {framework.name}, before you leave", framework.compact)
    return None


def setting(lever: Lever) -> str | None:
    if pasted := to_paste(lever):
        return str(pasted)
    if lever.outsized:
        tool = lever.outsized.tool or "each tool"
        return f"Cut the results of {tool} at {lever.value} tokens, and say in each that it was cut."
    return None


def steps(lever: Lever) -> Iterator[str]:
    """Its price, the line to paste, and the way back."""
    if lever.lever == "trigger":
        yield from decision.how(lever.decision)
        return
    on_top = f" The saving comes on top of {' and '.join(_NAMES[kind] for kind in lever.after)}." * bool(lever.after)
    yield unpriced(lever) + on_top
    yield from filter(None, [setting(lever)])
    if lever.lever in ("cache_ttl", "cap_tool_results"):
        yield advice.UNDO if to_paste(lever) else "To undo it, remove the cap."
