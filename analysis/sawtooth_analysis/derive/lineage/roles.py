"""Tell steps from the calls that only look like them. A title call or a summariser would bend the curve."""

from itertools import groupby, pairwise
from operator import attrgetter
from statistics import median

from sawtooth_analysis.derive.records import Call
from sawtooth_analysis.derive.sizes import (
    FALL,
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
    """A few calls to another model that use no tool and do not continue the curve."""
    runs = [list(run) for _, run in groupby(calls, attrgetter("model"))]
    for earlier, run, later in zip([[], *runs], runs, [*runs[1:], []], strict=False):
        before, after = earlier[-1] if earlier else None, later[0] if later else None
        if len(run) > FEW_CALLS or any(call.asks_tools for call in run) or (before and before.role):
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
    """A tool with no span may send prompts of all sizes to the agent's model. The loop then goes on where it was."""
    for before, after in pairwise(at for at, call in enumerate(calls) if call.asks_tools):
        if after - before > FEW_CALLS and is_one_step_on(calls[before].context, calls[after].context):
            falls = sum(is_fall(a.context, b.context) for a, b in pairwise(calls[before : after + 1]))
            for call in calls[before + 1 : after] if falls > 1 else ():
                call.role = "aside"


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
    before: Call | None = None
    between: list[Call] = []
    for call in thread:
        if call.failed or not call.context or call.from_transcript:
            continue
        if call.role:
            between.append(call)
            continue
        is_declared = any(other.role == "summariser" for other in between)
        if before and between and (is_declared or _was_rewritten(before, call)):
            for other in between:
                if other.role == "aside" and other.context >= TINY_TOKENS and other.written >= _MIN_SUMMARY_TOKENS:
                    other.role = "summariser"
        before, between = call, []


def _was_rewritten(before: Call, after: Call) -> bool:
    """A summary need not shrink the context. But within a turn, little else sends the cache back to the opening."""
    lost_cache = before.asks_tools and 0 < after.read < before.read / 2
    return lost_cache or is_fall(before.context, after.context, SLIGHT_FALL)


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
