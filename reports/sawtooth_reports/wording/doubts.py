"""What was not believed, and where the bill is in dispute."""

from sawtooth_analysis.advice.spend import Shortfall
from sawtooth_analysis.tables import Disputed
from sawtooth_ingest.dialects.values import MAX_COUNT
from sawtooth_reports.words import counted, dollars

_TIMES = {"start_ns": "start time", "end_ns": "end time"}
_MAX_NAMED = 3
_YEAR_NS = 365.2425 * 86_400e9


def disputed(found: Disputed) -> str:
    return f"{found.agent}: {_sentences(found)}"


def _sentences(found: Disputed) -> str:
    ours, theirs = found.ours or 0, found.theirs or 0
    calls, tasks = counted(found.count, "model call"), counted(found.tasks, "task")
    see = f"See task {found.task_id}."
    match found.doubt:
        case "impossible":
            return (
                f"{counted(found.count, 'span')} with an impossible {_value(found.name or '', theirs)} (span"
                f" {found.span_id} of task {found.task_id}). The value is set aside, and enters no figure."
            )
        case "beyond_model":
            return (
                f"{calls} with more input or output than {found.name} is known to allow, {theirs:,.0f} tokens in all"
                f" (span {found.span_id} of task {found.task_id}). They are counted as stated, at {dollars(ours)}. If"
                " the counts are wrong, so are the cost and the advice."
            )
        case "shared_id":
            return (
                f"the conversation id {found.name} is shared by {counted(found.count, 'run')} with no common history,"
                " so each is a task of its own. To group them otherwise, name an attribute as task_by in the settings."
            )
        case "running_totals":
            return (
                f"{calls} in {tasks} carry running totals, not their own usage. They add up to {theirs:,.0f} input"
                f" tokens, and are counted by their differences, as {ours:,.0f}. {see}"
            )
        case "maybe_running_totals":
            return (
                f"{calls} in {tasks} look like running totals, but the counts alone do not prove it. They are counted"
                f" as {ours:,.0f} input tokens. If they are totals, {theirs:,.0f} is right, and the advice is not."
                f" {see}"
            )
        case "stated_total":
            return (
                f"the input and output of {calls} come to {ours:,.0f} tokens, but their stated totals to {theirs:,.0f}."
                f" The cost leaves out the difference, which may be thinking or cached input. {see}"
            )
        case "lost_calls":
            return (
                f"calls or their usage are missing from {tasks}: the agent's spans state {theirs:,.0f} input tokens,"
                f" and the calls have {ours:,.0f}, so the cost is too low. A full export queue drops spans: raise"
                f" OTEL_BSP_MAX_QUEUE_SIZE. {see}"
            )
        case "stated_cost":
            return (
                f"the stated cost of {calls} is {dollars(theirs)}, but their counts at list prices come to"
                f" {dollars(ours)}, which is used here. If the prices differ, give yours in the settings. {see}"
            )
        case "hour_cache":
            return (
                f"the cache outlived long pauses in {tasks}, so it is probably kept for an hour, which the traces do"
                f" not say. Those steps are priced at {dollars(ours)}; with one-hour writes they cost"
                f" {dollars(theirs)}. If so, give that rate as cache_write in the settings. {see}"
            )
        case "no_cache_rate":
            return (
                f"your prices for {found.name} give no cache_read, so cached input is charged in full. The cost of"
                f" {calls} is {dollars(ours)}, and would be {dollars(theirs)} at the usual tenth. Add that rate."
            )
        case "unlisted_tier":
            return (
                f"{calls} ran on the {found.name} tier, for which the price list has no rates. The cost is given at"
                f" standard rates, {dollars(ours)}. Give the rates in the settings."
            )
        case "assumed_price":
            alias, _, model = (found.name or "").partition(" as ")
            if not model:
                return (
                    f"The cost of {calls} on the {alias} tier, {dollars(ours)}, is an estimate. The price list has only"
                    " later rates for that tier, so their ratio to the standard rates was used."
                )
            return (
                f"{calls} to {alias}, which has no price of its own, are priced as {model}, which OpenAI says serves"
                f" it: {dollars(ours)}."
            )
        case "unpriced_model":
            return (
                f"{found.name or 'an unnamed model'} has no price, so the cost leaves out {calls} with"
                f" {theirs:,.0f} input tokens. Give its prices in the settings."
            )
        case "unpriced_usage":
            return (
                f"the usage of {calls} includes {found.name} ({theirs:,.0f} in all), for which no price is known. Only"
                f" the usual token counts are priced, as text, so the cost may be too low. {see}"
            )


def left_out(lacks: Shortfall | None) -> str | None:
    """To stand beside a cost."""
    if lacks is None:
        return None
    estimated = [
        words.format(counted(number, noun))
        for number, noun, words in (
            (lacks.subagent_runs, "sub-agent run", "{} in no file"),
            (lacks.summarisers, "summariser call", "{} that went unrecorded"),
            (lacks.placeholder_calls, "call", "the output of {} with only a placeholder count"),
        )
        if number
    ]
    estimate = lacks.estimate_usd
    parts = [", ".join(estimated) + f" (roughly {dollars(estimate)} more)" * (estimate > 0)] if estimated else []
    if models := lacks.unpriced_models:
        more = f" and {len(models) - _MAX_NAMED} more" * (len(models) > _MAX_NAMED)
        parts.append(f"calls to {', '.join(models[:_MAX_NAMED])}{more} (no price)")
    if uncounted := lacks.calls_without_usage:
        parts.append(f"{counted(uncounted, 'call')} without token counts")
    return f"Not included: {'; '.join(parts) or 'usage that the traces state and that could not be priced'}."


def _value(name: str, value: float) -> str:
    if name in _TIMES:
        return f"{_TIMES[name]}, such as one in {int(1970 + value / _YEAR_NS)}"
    return f"{name}, such as {value:,.0f}{' or beyond' * (abs(value) == MAX_COUNT)}"
