"""Give each call its role. Of those that are no steps, a summariser is one across which the history was rewritten."""

from itertools import pairwise
from statistics import median

from sawtooth_analysis.derive.records import Call
from sawtooth_analysis.derive.sizes import (
    FALL,
    MESSAGE_TOKENS,
    SLIGHT_FALL,
    TINY_TOKENS,
    cache_held,
    is_fall,
    reads_history,
)

_MIN_SUMMARY_TOKENS = 50
_HABIT, _HABIT_SHARE = 3, 0.2  # clear summaries: how many, and their share of the gaps that may hold one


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
        goes_on = call.run in (None, after.run) and after.follows_promptly(call) and before.role is None
        falls_twice = call.context < before.context and is_fall(call.context, after.context)
        has_own_prompt = falls_twice and before.read > 0 and after.read > 0 and not call.read
        if has_own_prompt or ((breaks_the_loop or call.written >= long_reply) and (goes_on or falls_twice)):
            call.role = "summariser"


def _thinking_before(thread: list[Call], at: int) -> int:
    """The thinking in the turn so far. Where it is not stated, it may be the whole reply."""
    start = at
    while start and thread[start - 1].asks_tools:
        start -= 1
    return sum(call.reply if call.thinking is None else call.thinking for call in thread[start:at])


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
            gaps.append((writers, is_declared or _is_summary(calls[start], writers, calls[end])))
    # A summary need not shrink the context, so where many such calls clearly wrote one, so did those in doubt.
    clear = sum(is_summary is True for _, is_summary in gaps)
    is_habit = clear >= max(_HABIT, _HABIT_SHARE * len(gaps))
    for writers, is_summary in gaps:
        if is_summary or (is_habit and is_summary is None):
            for call in writers:
                call.role = "summariser"


def may_summarise(call: Call) -> bool:
    return call.role == "aside" and call.context >= TINY_TOKENS and call.written >= _MIN_SUMMARY_TOKENS


def _is_summary(before: Call, writers: list[Call], after: Call) -> bool | None:
    """Whether the history was rewritten. None if the writers read most of it, but nothing shows what became of it."""
    if after.evidence in ("turn", "job"):  # the work is dropped anyway, and a short prompt cannot have summarised it
        return max(call.context for call in writers) > MESSAGE_TOKENS
    # Within a turn, little else shortens the context at all, or sends the cache back.
    is_intact = cache_held(after.read, before.context)
    is_changed = (after.is_below(before) and not is_intact) or 0 < after.read < before.read / 2
    if (before.asks_tools and is_changed) or is_fall(before.context, after.context, SLIGHT_FALL):
        return True
    reads_most = 2 * sum(call.context for call in writers) >= before.context
    return None if before.asks_tools and reads_most and not is_intact else False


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
            if is_attempt or call.model in summarising:
                call.role = "summariser"
