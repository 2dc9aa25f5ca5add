"""Loops that take turns and never overlap, as under a round-robin scheduler or on a server with one slot.

One call cannot show that, since a fall may be a compaction or another loop's turn. So a beam search finds the likeliest
links for all the calls together. As in `links`, each call is known by its place in the list.
"""

from collections import Counter
from collections.abc import Container
from itertools import pairwise
from math import log
from operator import itemgetter
from typing import NamedTuple

from sawtooth_analysis.derive.lineage.spikes import sums_passes
from sawtooth_analysis.derive.records import Call
from sawtooth_analysis.derive.sizes import BLOCK_TOKENS, FALL_AT_NEW_MODEL, SLIGHT_FALL, is_fall

LONGEST_WAIT = 300  # calls, after which only firm evidence takes a history up again
_MOST_LOOPS, _LONGEST_ROUND, _LONGEST_ROUND_AFTER_ANSWER = 6, 10, 4
_BEAM, _HOPELESS = 4, 25  # how many guesses are kept for each number of loops, and how far behind the best
# Costs are negative log-likelihoods, set by hand. That of a size is the logarithm of the range that it might have had.
_NEW_LOOP, _CUT, _EARLY_CUT, _DIP, _AFTER_ANSWER, _FIRM = 7, 4, 4, 6, 4, 6
_SAME_LOOP, _OUT_OF_TURN = 0.5, 2.5


class _Guess(NamedTuple):
    """One way to link the calls so far."""

    cost: float
    tips: tuple[int, ...]  # the last call of each loop
    period: int  # the calls from one turn of a loop to its next
    parent: int | None  # of the latest call
    earlier: "_Guess | None"


def find_turns(calls: list[Call], marked: Container[int]) -> dict[int, int | None]:
    """For each call that was made while loops took turns, the one before it in its loop."""
    shows_tools = any(call.asks_tools for call in calls)
    answers = {at for at, call in enumerate(calls) if shows_tools and not call.asks_tools}
    falls = [
        at
        for at, (call, after) in enumerate(pairwise(calls))
        if _shrinks(call, after)
        and not (at in answers and after.asks_tools)  # a chat may forget each turn's tool results
        and not (at > 1 and sums_passes(calls[at - 1], call, after) and not _is_firm(calls[at - 2], call))
    ]
    if not _is_worth_searching(calls, falls):
        return {}
    parents = _likeliest_parents(calls, marked, answers)
    children = {tip: at for at, tip in enumerate(parents) if tip is not None}
    waits = {tip: at for tip, at in children.items() if at - tip > 1 and tip not in answers}
    # Any curve can be divided into loops. True ones seldom fall, stop without an answer, or jump out of an agent's run.
    run_lengths = Counter(call.run for call in calls)
    breaks = sum(calls[tip].run != calls[at].run and run_lengths[calls[tip].run] > 1 for tip, at in waits.items())
    breaks += sum(_shrinks(calls[tip], calls[at]) for tip, at in children.items() if tip not in answers)
    breaks += sum(at not in children and at not in answers for at in range(len(calls) - _MOST_LOOPS))
    if breaks > len(falls) / 3:
        return {}
    for tip, at in children.items():
        if tip in answers and calls[at].context <= calls[tip].context and at not in marked:
            parents[at] = None  # a new loop takes the place of the one that answered
    return {at: parents[at] for tip, end in waits.items() for at in range(tip, min(end + 2, len(calls)))}


def _is_worth_searching(calls: list[Call], falls: list[int]) -> bool:
    """Two clear falls come close together, and the cache does not show that all the other calls extend the last."""
    clear = [
        at
        for at in falls
        if is_fall(calls[at].context, calls[at + 1].context, SLIGHT_FALL)
        or any(_is_firm(calls[at], later) for later in calls[at + 2 : at + 4])
    ]
    falls_often = any(later - earlier <= _LONGEST_ROUND for earlier, later in pairwise(clear))
    return falls_often and not all(_shrinks(*pair) or _is_firm(*pair) for pair in pairwise(calls))


def _likeliest_parents(calls: list[Call], marked: Container[int], answers: Container[int]) -> list[int | None]:
    peak = max(call.context for call in calls)
    beam = [_Guess(0, (0,), 1, None, None)]
    for at, call in enumerate(calls[1:], 1):
        costs = {
            tip: _cost(calls[tip], call, peak, is_marked=at in marked, has_answered=tip in answers)
            for tip in {tip for guess in beam for tip in guess.tips}
            if at - tip <= (_LONGEST_ROUND_AFTER_ANSWER if tip in answers else LONGEST_WAIT)
        }
        beam = _next_beam(beam, at, costs, _NEW_LOOP + log(call.context))
    parents = []
    best: _Guess | None = beam[0]
    while best:
        parents.append(best.parent)
        best = best.earlier
    return parents[::-1]


def _next_beam(beam: list[_Guess], at: int, costs: dict[int, float], new_loop_cost: float) -> list[_Guess]:
    """The best guesses, in order, once the call has gone on with one of the loops or begun another."""
    options: list[tuple[float, int | None, list[int], _Guess]] = []
    for guess in beam:
        tips = [tip for tip in guess.tips if tip in costs]
        options.append((guess.cost + new_loop_cost, None, tips, guess))
        for tip in tips:
            order = 0 if at - tip == guess.period or len(tips) == 1 else _SAME_LOOP if tip == at - 1 else _OUT_OF_TURN
            options.append((guess.cost + costs[tip] + order, tip, tips, guess))
    options.sort(key=itemgetter(0))
    kept: dict[tuple[int, ...], _Guess] = {}
    counts = [0] * (_MOST_LOOPS + 1)
    for cost, parent, tips, guess in options:
        if cost > options[0][0] + _HOPELESS:
            break
        count = min(len(tips) + (parent is None), _MOST_LOOPS)
        if counts[count] < _BEAM and (now := (*[tip for tip in tips if tip != parent], at)[-count:]) not in kept:
            period = count if parent is None else guess.period if parent == at - 1 else at - parent
            kept[now] = _Guess(cost, now, period, parent, guess)
            counts[count] += 1
    return list(kept.values())


def _cost(earlier: Call, call: Call, peak: int, *, is_marked: bool, has_answered: bool) -> float:
    """Of taking this call for the next in the earlier one's loop."""
    growth = call.context - earlier.context
    if growth > 0:
        cost = log(growth + BLOCK_TOKENS) + _AFTER_ANSWER * has_answered
    elif is_marked or has_answered:
        cost = log(earlier.context) + _AFTER_ANSWER / 2 * (not is_marked)
    elif not is_fall(earlier.context, call.context):
        cost = log(BLOCK_TOKENS - growth) + _DIP
    else:  # a trigger is a ceiling, so a compaction seldom begins far below the peak
        cost = log(earlier.context) + _CUT + _EARLY_CUT * (earlier.context < 0.75 * peak)
    return cost + _FIRM * (call.reads_beyond(earlier) - _is_firm(earlier, call))


def _shrinks(earlier: Call, call: Call) -> bool:
    return call.context <= earlier.context * (1 if call.model == earlier.model else 1 - FALL_AT_NEW_MODEL)


def _is_firm(earlier: Call, call: Call) -> bool:
    """More than their sizes shows that the call extends the earlier one."""
    if call.previous_response_id:
        return call.previous_response_id == earlier.response_id
    if call.parts and earlier.parts and call.parts.startswith(earlier.parts):
        return True
    return call.read > max(earlier.context - BLOCK_TOKENS, 0) and not call.reads_beyond(earlier)
