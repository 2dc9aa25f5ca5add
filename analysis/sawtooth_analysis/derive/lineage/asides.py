"""Set aside the calls that only look like steps. A title, a plan or a summariser would bend the curve."""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby, pairwise
from operator import attrgetter

from sawtooth_analysis.derive.content.edits import Prompt
from sawtooth_analysis.derive.records import Call
from sawtooth_analysis.derive.sizes import MESSAGE_TOKENS, TINY_TOKENS, has_shrunk, is_fall, is_one_step_on

FEW_CALLS = 3  # the most that one compaction or one verdict takes
_MAX_VERDICT_TOKENS = 2_000
_NEARLY_ALL = 0.75
_MOST_FALLS = 0.15  # as a share of the steps; more suggest several loops


def without_asides(calls: list[Call]) -> list[Call]:
    """Set aside the calls that their model, text or size rules out as steps. A transcript says what each was for."""
    guessed = [call for call in calls if not call.from_transcript]
    for find in (_on_other_models, _with_other_instructions, _off_the_curve, _in_bursts, _at_the_ends):
        if len(guessed) < 2:
            break
        for call in find(guessed):
            call.role = "aside"
        guessed = [call for call in guessed if call.role is None]
    for before, call in pairwise(calls):
        call.follows_aside = before.role is not None
    return [call for call in calls if call.role is None]


def without_dips(thread: list[Call]) -> list[Call]:
    """Set aside a call without tools that lies far below both neighbours, such as a summary of the oldest part."""
    if thread[0].from_transcript or not any(call.asks_tools for call in thread):
        return thread
    for before, call, after in zip(thread, thread[1:], thread[2:], strict=False):
        if call.asks_tools or call.evidence or before.role or not is_fall(before.context, call.context):
            continue
        is_extended = call.context > thread[0].context and after.reads_just(call)
        jumps = after.context > call.context + call.reply + MESSAGE_TOKENS
        if jumps and after.follows_promptly(call) and not is_extended:
            call.role = "aside"
    return [call for call in thread if call.role is None]


def _on_other_models(calls: list[Call]) -> list[Call]:
    """Calls on another model that interrupt the main one.

    The main model is the one with the most input. Where some calls ask for tools, only those count.
    """
    runs = [list(run) for _, run in groupby(calls, attrgetter("model"))]
    if len(runs) == 1:
        return []
    tokens: Counter[str | None] = Counter()
    for call in [call for call in calls if call.asks_tools] or calls:
        tokens[call.model] += call.context
    [(main, _)] = tokens.most_common(1)
    found: list[Call] = []
    for earlier, run, later in zip([[], *runs], runs, [*runs[1:], []], strict=False):
        follows_found = bool(found) and found[-1] is earlier[-1]
        if run[0].model != main and not follows_found and _interrupts(earlier, run, later):
            found += run
    # Where a model is mostly used on the side, its other calls fit the curve only by chance.
    on_side, in_all = (Counter(call.model for call in own) for own in (found, calls))
    helpers = {model for model, count in on_side.items() if count >= max(FEW_CALLS, in_all[model] / 2)}
    return found + [call for call in calls if call.model in helpers and not call.asks_tools]


def _interrupts(earlier: list[Call], run: list[Call], later: list[Call]) -> bool:
    """The run's calls use no tool and do not continue the curve. They are few, or else come within a turn."""
    before, after = earlier[-1] if earlier else None, later[0] if later else None
    is_long = len(run) > FEW_CALLS and not (before and before.asks_tools and after)
    if is_long or any(call.asks_tools for call in run):
        return False
    sizes = [call.context for call in (before, *run, after) if call]
    breaks_curve = sizes != sorted(sizes)
    if before:
        return breaks_curve and (after is None or before.model == after.model)
    is_apart = breaks_curve or sizes[-2] < sizes[-1] / 2
    return any(call.asks_tools for call in later) or (len(later) > len(run) and is_apart)


def _with_other_instructions(calls: list[Call]) -> Iterator[Call]:
    """Calls that use no tool, and share no system prompt, tool definition or first message with the steps."""
    heads = {call: Prompt(call.parts).head for call in calls if call.parts}
    with_tools = [head for call, head in heads.items() if call.asks_tools]
    shared = [a & b for a, b in pairwise(with_tools or heads.values())]
    # Heads that change at most calls, as where only the latest messages are captured, prove nothing.
    if 2 * sum(map(bool, shared)) > len(shared):
        of_steps = frozenset().union(*(with_tools or shared))
        yield from (call for call, head in heads.items() if not (call.asks_tools or head & of_steps))


def _off_the_curve(calls: list[Call]) -> list[Call]:
    """Calls that the loop passes over, such as a tool's or a router's."""
    found: list[Call] = []
    for stretch in _stretches(calls):
        between, passed = stretch[1:-1], list(_passed_over(stretch))
        found += between if len(passed) > _NEARLY_ALL * len(between) else passed  # the rest fit by chance
    if len(found) < FEW_CALLS:
        return []
    asking = [at for at, call in enumerate(calls) if call.asks_tools]
    if sum(has_shrunk(calls[a].context, calls[b].context) for a, b in pairwise(asking)) > _MOST_FALLS * len(asking):
        return []  # these are several loops, and the calls are their answers
    # At either end, set aside the calls that are about as small as those already found.
    most = 1.5 * max(call.context for call in found)
    first, last = calls[asking[0]], calls[asking[-1]]
    found += [call for call in calls[: asking[0]] if call.context < min(most, first.context / 2)]
    return found + [call for call in calls[asking[-1] + 2 :] if call.context < min(most, last.context / 2)]


def _passed_over(stretch: list[Call]) -> Iterator[Call]:
    """The calls whose size is not between those of the two ends, unless the context shrank from end to end."""
    before, after = stretch[0], stretch[-1]
    if has_shrunk(before.context, after.context):
        return
    # A chat that forgets its tool results also goes on from below its answer, but in another turn.
    is_one_turn = all(b.goes_on_from(a) for a, b in pairwise(stretch[1:]))
    for call in stretch[1:-1]:
        is_above = after.is_below(call) and not call.thinking
        if call.is_below(before) or (is_above and is_one_turn and is_one_step_on(before.context, after.context)):
            yield call
        elif is_above:
            return  # the history itself grew and fell, so smaller calls may be steps
        elif call.context <= after.context:
            before = call


def _in_bursts(calls: list[Call]) -> Iterator[Call]:
    """Calls in quick succession, of which one lacks even the opening. Each may summarise one tool result."""
    for before, *between, after in _stretches(calls):
        smaller = [call.context for call in between if call.is_below(before)]
        lacks_opening = len(smaller) > 1 and min(smaller) < calls[0].opening <= min(before.context, after.context)
        if lacks_opening and 2 * len(smaller) > len(between) and all(b.goes_on_from(a) for a, b in pairwise(between)):
            yield from (call for call in between if not is_one_step_on(before.context, call.context))


def _at_the_ends(calls: list[Call]) -> Iterator[Call]:
    """A title or a verdict on the agent's own model: far smaller than the prompt that every step carries."""
    for _ in range(FEW_CALLS):
        if len(calls) < 3:
            return
        first, last, least = calls[0], calls[-1], min(call.context for call in calls[1:-1])
        is_verdict = not last.asks_tools and last.context < min(least / 2, first.context / 2, _MAX_VERDICT_TOKENS)
        is_title = not first.asks_tools and first.context < min(least / 4, TINY_TOKENS)
        # In a chat without tools, a short first message is just the start of the conversation.
        is_title &= is_verdict or any(call.asks_tools for call in calls)
        if not (is_title or is_verdict):
            return
        if is_title:
            yield first
            calls = calls[1:]
        if is_verdict:
            yield last
            calls = calls[:-1]


def _stretches(calls: list[Call]) -> Iterator[list[Call]]:
    """From a call that asks for a tool to the next such call, or the last call of all, with at least one between."""
    ends = [*(at for at, call in enumerate(calls) if call.asks_tools), len(calls) - 1]
    return (calls[start : end + 1] for start, end in pairwise(ends) if end - start > 1)
