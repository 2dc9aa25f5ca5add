"""Tell steps from the calls that only look like them, where the spans do not say.

A summariser, a title call or an unannounced sub-agent would each bend the curve into a false compaction.
These rules follow a thread call by call, so they are plain Python, and run only on threads that are not smooth.
"""

from itertools import groupby, pairwise
from operator import attrgetter
from statistics import median

import msgspec
import polars as pl

from sawtooth_analysis.columns import FROM_TRANSCRIPT
from sawtooth_analysis.derive.history import FALL, SLIGHT_FALL, THINKING, is_fall, is_summed, reads_history

_LOOKAHEAD = 300  # calls within which a thread must resume after an excursion
_OPEN_THREADS = 32
_MAX_SUMMARISERS = 3  # calls in one compaction
_PROMPTLY_NS = 30 * 10**9
_MAX_VERDICT_TOKENS = 2_000
_MIN_SUMMARY_TOKENS, _MIN_SUMMARISED_TOKENS = 50, 500


class Call(msgspec.Struct, eq=False, gc=False):
    row: int
    task_id: str
    thread_key: str
    role: str | None  # None while it may be a step; "aside" once it is known not to be one
    start_ns: int
    end_ns: int
    model: str | None
    context_tokens: int
    cache_read_tokens: int
    output_tokens: int  # without thinking
    thinking_tokens: int  # all of the output, where it is not stated
    asks_tools: bool
    run: str | None  # the run of an agent that made it, such as one turn of a conversation
    missing_parent: str | None
    is_linked: bool  # it names the response that it continues


def settle_roles(calls: pl.DataFrame) -> pl.DataFrame:
    """Settle each call's `role`, and move the calls of unannounced sub-agents to threads of their own.

    The calls come sorted by task, thread and time.
    """
    # A transcript says what each call was for.
    measured = calls.filter(~pl.col("failed"), pl.col("context_tokens").is_not_null(), ~FROM_TRANSCRIPT).with_columns(
        pl.col("cache_read_tokens").fill_null(0),
        output_tokens=pl.col("output_tokens").fill_null(0) - THINKING.fill_null(0),
        thinking_tokens=pl.coalesce(THINKING, "output_tokens", 0),
        is_linked=pl.col("previous_response_id").is_not_null(),
        run=pl.coalesce(pl.col("agent_row").cast(pl.String), pl.when(pl.col("parent_id").is_not_null()).then("trace")),
    )
    doubtful = _in_doubt(measured.select(Call.__struct_fields__))
    changes = []
    for (_, name), group in groupby(map(Call, *map(pl.Series.to_list, doubtful)), attrgetter("task_id", "thread_key")):
        members = list(group)
        _sort_out(members)
        changes += [(call.row, call.thread_key, call.role) for call in members if call.role or call.thread_key != name]
    changed = pl.DataFrame(changes, {"row": pl.Int64, "thread_key": pl.String, "role": pl.String}, orient="row")
    return calls.update(changed, on="row").with_columns(pl.col("role").fill_null("step").replace("aside", "side"))


def _in_doubt(calls: pl.DataFrame) -> pl.DataFrame:
    """The threads in which the rules below could change anything."""
    thread_key, context = pl.col("number"), pl.col("context_tokens")
    is_first, is_last = thread_key.ne_missing(thread_key.shift()), thread_key.ne_missing(thread_key.shift(-1))
    is_mixed = (pl.col("start_ns") < pl.col("end_ns").shift()) | pl.col("model").ne_missing(pl.col("model").shift())
    marked = calls.with_columns(number=pl.struct("task_id", "thread_key").rle_id()).select(
        thread_key,
        is_odd=pl.when(is_first).then(context < _MIN_SUMMARISED_TOKENS).otherwise(is_mixed)
        | pl.col("role").is_not_null(),
        falls=~is_first & (context <= (1 - SLIGHT_FALL) * context.shift()),
        # Without one of these, a fall is just a compaction in a loop of tool calls.
        is_doubtful=pl.any_horizontal(
            ~pl.col("asks_tools") & (~is_last | (context < _MAX_VERDICT_TOKENS)),
            ~is_first & (pl.col("cache_read_tokens") > context.shift()),
            pl.col("missing_parent").is_not_null(),
            pl.col("thread_key") == "unnamed",
        ),
    )
    needs_rules = pl.col("is_odd").any() | (pl.col("falls").any() & pl.col("is_doubtful").any())
    return calls.filter(marked.select(needs_rules.over(thread_key)).to_series())


def _sort_out(calls: list[Call]) -> None:
    thread_key = calls[0].thread_key

    def steps() -> list[Call]:
        return [call for call in calls if call.role is None and call.thread_key == thread_key]

    if thread_key == "unnamed" or (thread_key and any(b.start_ns < a.end_ns for a, b in pairwise(steps()))):
        _split_into_runs(steps())
        return
    _set_aside_other_models(steps())
    _set_aside_ends(steps())
    _set_aside_excursions(steps())
    _set_aside_summarisers(steps())
    _name_asides([call for call in calls if call.thread_key == thread_key])


def _is_cut(before: Call, after: Call, share: float = FALL) -> bool:
    return is_fall(before.context_tokens, after.context_tokens, share)


def _set_aside_other_models(steps: list[Call]) -> None:
    """A few calls to another model that use no tool and do not continue the curve."""
    runs = [list(run) for _, run in groupby(steps, key=lambda call: call.model)]
    for earlier, run, later in zip([[], *runs], runs, [*runs[1:], []], strict=False):
        before, after = earlier[-1] if earlier else None, later[0] if later else None
        if len(run) > _MAX_SUMMARISERS or any(call.asks_tools for call in run) or (before and before.role):
            continue
        sizes = [call.context_tokens for call in (before, *run, after) if call]
        if before and after:
            is_aside = before.model == after.model and sizes != sorted(sizes)
        elif after:
            is_apart = sizes != sorted(sizes) or sizes[-2] < sizes[-1] / 2
            is_aside = any(call.asks_tools for call in later) or (len(later) > len(run) and is_apart)
        else:
            is_aside = before is not None and sizes != sorted(sizes)
        if is_aside:
            for call in run:
                call.role = "aside"


def _set_aside_ends(steps: list[Call]) -> None:
    """A title or a verdict on the agent's own model: far smaller than the prompt that every step carries."""
    while len(steps) > 2:
        least = min(call.context_tokens for call in steps[1:-1][:_LOOKAHEAD])
        ends = (
            (steps[0], min(least / 4, _MIN_SUMMARISED_TOKENS)),
            (steps[-1], min(least / 2, steps[0].context_tokens / 2, _MAX_VERDICT_TOKENS)),
        )
        asides = [call for call, limit in ends if call.context_tokens < limit and not call.asks_tools]
        # In a chat without tools, a short first message is just the start of the conversation.
        if not asides or (not any(call.asks_tools for call in steps[:_LOOKAHEAD]) and asides == [steps[0]]):
            return
        for call in asides:
            call.role = "aside"
        steps = [call for call in steps if call.role is None]


def _set_aside_excursions(steps: list[Call]) -> None:
    """Calls after which the curve goes on from where it was. After a compaction it never does."""
    position = 1
    while position < len(steps):
        end = _excursion_end(steps, position)
        if end is None:
            position += 1
            continue
        excursion = steps[position:end]
        if any(call.asks_tools for call in excursion) or len(excursion) > _MAX_SUMMARISERS:
            _split_into_runs(excursion)
        else:
            for call in excursion:
                call.role = "aside"
        position = end + 1


def _excursion_end(steps: list[Call], start: int) -> int | None:
    left, first = steps[start - 1], steps[start]
    is_parallel = start + 1 < len(steps) and steps[start + 1].start_ns < first.end_ns and left.asks_tools
    starts_afresh = first.context_tokens < max(left.context_tokens / 2, 1.5 * steps[0].context_tokens)
    if not starts_afresh or (first.context_tokens >= (1 - FALL) * left.context_tokens and not is_parallel):
        return None
    earlier = steps[max(start - 2, 0)].context_tokens
    sizes = (left.context_tokens, left.cache_read_tokens, first.context_tokens, first.cache_read_tokens)
    if first.is_linked or (left.cache_read_tokens > 1.5 * earlier and is_summed(earlier, *sizes)):
        return None
    size, peak, busy_until = left.context_tokens, 0, 0
    for position in range(start + 1, min(len(steps), start + _LOOKAHEAD)):
        last, call = steps[position - 1], steps[position]
        peak, busy_until = max(peak, last.context_tokens), max(busy_until, last.end_ns)
        if call.context_tokens < 0.98 * size:
            continue
        if call.cache_read_tokens > max(1.05 * peak, 0.9 * size):
            return position  # only the old history could have been in the cache
        continues_last = abs(call.cache_read_tokens - last.context_tokens) < 0.1 * last.context_tokens
        if not last.asks_tools and not continues_last and (call.start_ns >= busy_until or position == start + 1):
            jumps_back = call.context_tokens >= 2 * last.context_tokens
            falls_back = call.context_tokens < min((1 - FALL) * last.context_tokens, 1.25 * size + 2_000)
            if jumps_back or (left.asks_tools and (falls_back or is_parallel)):
                return position
    # A trace that was cut off inside a sub-agent never got that sub-agent's span.
    rest = {call.missing_parent for call in steps[start : start + _LOOKAHEAD]}
    is_cut_off = start > 1 and steps[start - 2].missing_parent == left.missing_parent and left.run == first.run
    if is_cut_off and len(rest) == 1 and rest.isdisjoint((None, left.missing_parent)) and start + 1 < len(steps):
        return len(steps)
    return None


def _split_into_runs(calls: list[Call]) -> None:
    """Deal the calls of several sub-agents into threads: each continues the idle one that it fits best."""
    tips: list[Call] = []
    ends_show = any(call.asks_tools for call in calls)
    for call in calls:
        fitting = [t for t in tips if t.end_ns <= call.start_ns and t.context_tokens <= call.context_tokens]
        expected = call.cache_read_tokens or call.context_tokens
        tip = min(fitting, key=lambda tip: abs(tip.context_tokens - expected), default=None)
        call.thread_key = tip.thread_key if tip else f"{call.thread_key}/{call.row}"
        tips = [other for other in tips[-_OPEN_THREADS:] if other is not tip]
        if call.asks_tools or not ends_show:
            tips.append(call)


def _set_aside_summarisers(steps: list[Call]) -> None:
    """A summariser on the agent's own model: it uses no tool, writes at length, and the context falls across it."""
    if len(steps) < 3:
        return
    triples = list(zip(steps, steps[1:], steps[2:], strict=False))
    replies = [
        (call, after)
        for before, call, after in triples
        if not call.asks_tools and not _is_cut(before, after, SLIGHT_FALL)
    ]
    # A reply without a tool call ends an agent's run, unless the run is a whole conversation.
    runs_hold_turns = steps[0].run is None or any(call.run == after.run for call, after in replies)
    lengths = sorted(call.output_tokens for call, _ in replies) or [0]
    long_output = max(2 * median(call.output_tokens for call in steps), 1.2 * lengths[len(lengths) * 98 // 100])

    thinking = 0  # of the turn so far
    for before, call, after in triples:
        thinking = thinking + before.thinking_tokens if before.asks_tools else 0
        if call.asks_tools or call.is_linked or call.output_tokens < _MIN_SUMMARY_TOKENS:
            continue
        if reads_history(after.cache_read_tokens, max(steps[0].context_tokens, after.context_tokens // 2)):
            continue  # the next step extends an earlier prompt, which no summary has replaced
        if after.cache_read_tokens >= 0.9 * call.context_tokens and not _is_cut(call, after, SLIGHT_FALL):
            continue  # the next step builds on this one
        # Unless thinking explains the fall: then this may have ended a turn after all.
        is_unexplained = is_fall(before.context_tokens, after.context_tokens + thinking, SLIGHT_FALL)
        breaks_the_loop = before.asks_tools and not runs_hold_turns and is_unexplained
        if not _is_cut(before, after, SLIGHT_FALL if breaks_the_loop else FALL):
            continue
        goes_on = call.run in (None, after.run) and after.start_ns - call.end_ns <= _PROMPTLY_NS and before.role is None
        falls_twice = call.context_tokens < before.context_tokens and _is_cut(call, after)
        if (breaks_the_loop or call.output_tokens >= long_output) and (goes_on or falls_twice):
            call.role = "summariser"


def _name_asides(calls: list[Call]) -> None:
    """Calls between two steps wrote a summary if the second step is smaller, or if one of them is known to have."""
    before: Call | None = None
    between: list[Call] = []
    for call in calls:
        if call.role is not None:
            between.append(call)
            continue
        if before and between:
            is_cut = _is_cut(before, call, SLIGHT_FALL)
            is_declared = any(other.role == "summariser" for other in between)
            for other in between:
                could_be = other.context_tokens >= _MIN_SUMMARISED_TOKENS and other.output_tokens >= _MIN_SUMMARY_TOKENS
                if other.role == "aside" and could_be and (is_cut or is_declared):
                    other.role = "summariser"
        before, between = call, []
