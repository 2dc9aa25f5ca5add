"""Set aside the calls that only look like steps. A title, a plan or a summariser would bend the curve."""

from itertools import groupby, pairwise
from operator import attrgetter

from sawtooth_analysis.derive.records import Call
from sawtooth_analysis.derive.sizes import MESSAGE_TOKENS, REPLY_NS, TINY_TOKENS, is_fall, is_one_step_on

FEW_CALLS = 3  # the most that one compaction or one verdict takes
_MAX_VERDICT_TOKENS = 2_000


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
        is_extended = call.context > thread[0].context and after.reads_just(call)
        if (jumps or is_passed_over(before, call, after)) and after.follows_promptly(call) and not is_extended:
            call.role = "aside"
    return [call for call in thread if call.role is None]


def is_passed_over(before: Call, call: Call, after: Call) -> bool:
    """A loop that was waiting for a tool goes on where it was, after a call that asked for none."""
    is_in_loop = before.asks_tools and after.asks_tools and not call.asks_tools
    return is_in_loop and before.context < after.context and is_one_step_on(before.context, after.context)
