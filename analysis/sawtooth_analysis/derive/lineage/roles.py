"""Tell steps from the calls that only look like them. A title call or a summariser would bend the curve."""

from itertools import groupby, pairwise
from operator import attrgetter
from statistics import median

from sawtooth_analysis.derive.records import Call
from sawtooth_analysis.derive.sizes import (
    FALL,
    MESSAGE_TOKENS,
    REPLY_NS,
    SLIGHT_FALL,
    TINY_TOKENS,
    cache_held,
    is_fall,
    is_one_step_on,
    reads_history,
)

FEW_CALLS = 3  # the most that one compaction or one verdict takes
_MIN_SUMMARY_TOKENS = 50
_MAX_VERDICT_TOKENS = 2_000
_PROMPTLY_NS = 30 * 10**9


def without_errands(calls: list[Call]) -> list[Call]:
    """Set aside the calls that their model or their size rules out as steps. A transcript says what each was for."""
    guessed = [call for call in calls if not call.from_transcript]
    if len(guessed) < 2:
        return calls
    _set_aside_other_models(guessed)
    _set_aside_batches([call for call in guessed if call.role is None])
    _set_aside_ends([call for call in guessed if call.role is None])
    return [call for call in calls if call.role is None]


def _set_aside_other_models(calls: list[Call]) -> None:
    """Calls to another model that use no tool and do not continue the curve: a few, or any number within a turn."""
    runs = [list(run) for _, run in groupby(calls, attrgetter("model"))]
    for earlier, run, later in zip([[], *runs], runs, [*runs[1:], []], strict=False):
        before, after = earlier[-1] if earlier else None, later[0] if later else None
        is_long = len(run) > FEW_CALLS and not (before and before.asks_tools and after)
        if is_long or any(call.asks_tools for call in run) or (before and before.role):
            continue
        sizes = [call.context for call in (before, *run, after) if call]
        breaks_curve = sizes != sorted(sizes)
        if before and after:
            is_aside = before.model == after.model and breaks_curve
        elif after:
            is_apart = breaks_curve or sizes[-2] < sizes[-1] / 2
            is_aside = any(call.asks_tools for call in later) or (len(later) > len(run) and is_apart)
        else:
            is_aside = before is not None and breaks_curve
        if is_aside:
            for call in run:
                call.role = "aside"


def _set_aside_batches(calls: list[Call]) -> None:
    """Within a loop, a tool with no span may send prompts of all sizes to the agent's model."""
    for start, end in pairwise(at for at, call in enumerate(calls) if call.asks_tools or call is calls[-1]):
        for call in _batch(calls[start : end + 1], calls[0].opening) if end - start > 2 else ():
            call.role = "aside"


def _batch(stretch: list[Call], opening: int) -> list[Call]:
    """The calls between two steps, if the loop goes on where it was, or if a burst of them lacks even its opening."""
    before, *between, after = stretch
    falls = sum(is_fall(a.context, b.context) for a, b in pairwise(stretch))
    if len(between) >= FEW_CALLS and falls > 1 and is_one_step_on(before.context, after.context):
        return between
    smaller = [call.context for call in between if call.is_below(before)]
    lacks_opening = len(smaller) > 1 and min(smaller) < opening <= min(before.context, after.context)
    is_burst = 2 * len(smaller) > len(between) and all(b.start_ns - a.end_ns < REPLY_NS for a, b in pairwise(between))
    return [call for call in between if lacks_opening and is_burst and not is_one_step_on(before.context, call.context)]


def _set_aside_ends(calls: list[Call]) -> None:
    """A title or a verdict on the agent's own model: far smaller than the prompt that every step carries."""
    for _ in range(FEW_CALLS):
        if len(calls) < 3:
            return
        first, last, least = calls[0], calls[-1], min(call.context for call in calls[1:-1])
        is_title = not first.asks_tools and first.context < min(least / 4, TINY_TOKENS)
        is_verdict = not last.asks_tools and last.context < min(least / 2, first.context / 2, _MAX_VERDICT_TOKENS)
        # In a chat without tools, a short first message is just the start of the conversation.
        if is_title and (is_verdict or any(call.asks_tools for call in calls)):
            first.role = "aside"
        if is_verdict:
            last.role = "aside"
        if not (first.role or last.role):
            return
        calls = [call for call in calls if call.role is None]


def without_dips(thread: list[Call]) -> list[Call]:
    """Set aside a call without tools that lies below both neighbours: a plan, or a summary of the oldest part."""
    if thread[0].from_transcript or not any(call.asks_tools for call in thread):
        return thread
    for before, call, after in zip(thread, thread[1:], thread[2:], strict=False):
        if not call.is_below(before) or call.asks_tools or call.evidence or before.role:
            continue
        jumps = is_fall(before.context, call.context) and after.context > call.context + call.reply + MESSAGE_TOKENS
        is_extended = (
            call.context > thread[0].context and cache_held(after.read, call.context) and not after.reads_beyond(call)
        )
        is_prompt = after.start_ns - call.end_ns <= _PROMPTLY_NS
        if (jumps or is_passed_over(before, call, after)) and is_prompt and not is_extended:
            call.role = "aside"
    return [call for call in thread if call.role is None]


def is_passed_over(before: Call, call: Call, after: Call) -> bool:
    """A loop that was waiting for a tool goes on where it was, after a call that asked for none."""
    is_in_loop = before.asks_tools and after.asks_tools and not call.asks_tools
    return is_in_loop and before.context < after.context and is_one_step_on(before.context, after.context)


def find_summarisers(thread: list[Call]) -> None:
    """A summariser on the agent's own model: it uses no tool, writes at length, and the context falls across it."""
    answers = [at for at in range(1, len(thread) - 1) if not thread[at].asks_tools]
    across_falls = [at for at in answers if is_fall(thread[at - 1].context, thread[at + 1].context, SLIGHT_FALL)]
    if not across_falls:
        return
    replies = set(answers).difference(across_falls)
    # A reply without a tool call ends an agent's run, unless the run is a whole conversation.
    runs_hold_turns = thread[0].run is None or any(thread[at].run == thread[at + 1].run for at in replies)
    lengths = sorted(thread[at].written for at in replies) or [0]
    long_reply = max(2 * median(call.written for call in thread), 1.2 * lengths[len(lengths) * 98 // 100])

    for at in across_falls:
        before, call, after = thread[at - 1 : at + 2]
        if call.from_transcript or call.previous_response_id or call.written < _MIN_SUMMARY_TOKENS:
            continue
        if {call.evidence, after.evidence} & {"turn", "job"}:
            continue
        if reads_history(after.read, max(thread[0].context, after.context // 2)):
            continue  # the next step extends an earlier prompt, which no summary has replaced
        if cache_held(after.read, call.context) and not is_fall(call.context, after.context, SLIGHT_FALL):
            continue  # the next step builds on this one
        # If thinking explains the fall, this may have ended a turn after all.
        is_unexplained = is_fall(before.context, after.context + _thinking_before(thread, at), SLIGHT_FALL)
        breaks_the_loop = before.asks_tools and not runs_hold_turns and is_unexplained
        if not is_fall(before.context, after.context, SLIGHT_FALL if breaks_the_loop else FALL):
            continue
        goes_on = call.run in (None, after.run) and after.start_ns - call.end_ns <= _PROMPTLY_NS and before.role is None
        falls_twice = call.context < before.context and is_fall(call.context, after.context)
        if (breaks_the_loop or call.written >= long_reply) and (goes_on or falls_twice):
            call.role = "summariser"


def _thinking_before(thread: list[Call], at: int) -> int:
    """In the turn so far. Where thinking is not stated, it may be the whole reply."""
    total = 0
    while at and (call := thread[at := at - 1]).asks_tools:
        total += call.reply if call.thinking is None else call.thinking
    return total


def settle(thread: list[Call]) -> None:
    """Give every call its final role."""
    if any(call.role for call in thread):
        _name_asides(thread)
        _name_failed_summarisers(thread)
    for call in thread:
        call.role = "side" if call.role == "aside" else call.role or "step"


def _name_asides(thread: list[Call]) -> None:
    """Calls between two steps wrote a summary if the history was rewritten, or if one of them is known to have."""
    calls = [call for call in thread if call.context and not call.failed and not call.from_transcript]
    gaps: list[tuple[list[Call], bool | None]] = []
    for start, end in pairwise(at for at, call in enumerate(calls) if call.role is None):
        between = calls[start + 1 : end]
        writers = [call for call in between if may_summarise(call)]
        if writers:
            is_declared = any(call.role == "summariser" for call in between)
            gaps.append((writers, is_declared or _was_rewritten(calls[start], calls[end])))
    # A summary need not shrink the context, so where many such calls clearly wrote one, so did those in doubt.
    clear = sum(is_summary is True for _, is_summary in gaps)
    is_habit = clear >= max(FEW_CALLS, len(gaps) / 5)
    for writers, is_summary in gaps:
        for call in writers if is_summary or (is_habit and is_summary is None) else ():
            call.role = "summariser"


def may_summarise(call: Call) -> bool:
    return call.role == "aside" and call.context >= TINY_TOKENS and call.written >= _MIN_SUMMARY_TOKENS


def _was_rewritten(before: Call, after: Call) -> bool | None:
    """Within a turn, little else shortens the context at all, or sends the cache back. None if nothing shows."""
    is_changed = after.is_below(before) or 0 < after.read < before.read / 2
    if (before.asks_tools and is_changed) or is_fall(before.context, after.context, SLIGHT_FALL):
        return True
    return False if cache_held(after.read, before.context) else None


def _name_failed_summarisers(thread: list[Call]) -> None:
    """A failed call just before a summariser, or on a model that only summarises, was an attempt at the summary.

    But a step that was refused as too long is what sets a summariser off.
    """
    summarising = {call.model for call in thread if call.role == "summariser" and call.model}
    summarising -= {call.model for call in thread if call.role is None and not call.failed}
    precedes_summariser = False
    for call in reversed(thread):
        if not call.failed:
            precedes_summariser = call.role == "summariser"
        elif call.role is None:
            is_attempt = precedes_summariser and call.error_kind not in ("overflow", "rejected")
            call.role = "summariser" if is_attempt or call.model in summarising else None
