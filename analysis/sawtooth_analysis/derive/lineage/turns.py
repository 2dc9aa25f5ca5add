"""Loops that take turns and never overlap, as under a round-robin scheduler or on a server with one slot.

One call cannot show that, since a fall may be a compaction or another loop's turn. So a beam search finds the likeliest
links for all the calls together.
"""

from collections.abc import Container, Iterator
from itertools import pairwise
from math import log
from operator import attrgetter
from typing import NamedTuple

from sawtooth_analysis.derive.lineage.spikes import sums_passes
from sawtooth_analysis.derive.records import Call
from sawtooth_analysis.derive.sizes import BLOCK_TOKENS, FALL_AT_NEW_MODEL, SLIGHT_FALL, is_fall

_ROUND = 16  # the most calls in which all loops have their turn
_LONGEST_WAIT = 300  # calls, of an agent whose workers are busy
_MOST_LOOPS = 6
_FALLS_FOR_A_BREAK = 3
_BEAM = 4  # the guesses that are kept for each number of loops
# Costs are negative log-likelihoods, set by hand. That of a size is the logarithm of the range that it might have had.
_NEW_LOOP, _CUT, _EARLY_CUT, _DIP, _AFTER_ANSWER, _FIRM = 7, 4, 4, 6, 4, 6
_SAME_LOOP, _OUT_OF_TURN = 0.5, 2.5


class _Guess(NamedTuple):
    """One way to link the calls so far."""

    cost: float
    tips: tuple[int, ...]  # the last call of each loop
    wait: int  # the calls from one turn of a loop to its next, when last seen
    parent: int | None  # of the latest call
    earlier: "_Guess | None"


def find_turns(calls: list[Call], marked: Container[int]) -> dict[int, int | None]:
    """For each call that was made while loops took turns, the one before it in its loop. Calls go by their places."""
    shows_tools = any(call.asks_tools for call in calls)
    answers = {at for at, call in enumerate(calls) if shows_tools and not call.asks_tools}
    falls = [
        at
        for at, pair in enumerate(pairwise(calls))
        if _shrinks(*pair)
        and not (at in answers and at + 1 not in answers)  # a chat may forget each turn's tool results
        and not (at > 1 and sums_passes(*calls[at - 1 : at + 2]) and not _is_firm(calls[at - 2], calls[at]))
    ]
    if not _is_worth_searching(calls, falls):
        return {}
    parents = _likeliest_parents(calls, marked, answers)
    links = {parent: at for at, parent in enumerate(parents) if parent is not None}
    # Any curve can be divided into loops. True ones seldom fall, or break off without an answer.
    breaks = sum(
        _shrinks(call, calls[links[at]]) if at in links else at < len(calls) - _MOST_LOOPS
        for at, call in enumerate(calls)
        if at not in answers
    )
    if _FALLS_FOR_A_BREAK * breaks > len(falls):
        return {}
    waited = (tip for tip, at in links.items() if at - tip > 1 and tip not in answers)
    turns = {at: parents[at] for tip in waited for at in range(tip, min(links[tip] + 2, len(calls)))}
    # A shorter prompt after an answer begins another loop, in the place of the one that answered.
    ended = (at for tip, at in links.items() if tip in answers and calls[at].context <= calls[tip].context)
    return turns | {at: None for at in ended if at in turns and at not in marked}


def _is_worth_searching(calls: list[Call], falls: list[int]) -> bool:
    """Two clear falls come close together, and the cache does not show that every other call extends the last."""
    clear = [
        at
        for at in falls
        if is_fall(calls[at].context, calls[at + 1].context, SLIGHT_FALL)
        or any(_is_firm(calls[at], later) for later in calls[at + 2 : at + 4])
    ]
    falls_often = any(later - earlier <= _ROUND for earlier, later in pairwise(clear))
    return falls_often and not all(_shrinks(*pair) or _is_firm(*pair) for pair in pairwise(calls))


def _likeliest_parents(calls: list[Call], marked: Container[int], answers: Container[int]) -> list[int | None]:
    peak = max(call.context for call in calls)
    beam = [_Guess(0, (0,), 1, None, None)]
    for at, call in enumerate(calls[1:], 1):
        costs = {
            tip: _cost(calls[tip], call, peak, is_marked=at in marked, has_answered=tip in answers)
            for tip in {tip for guess in beam for tip in guess.tips}
            if at - tip <= (_ROUND // 4 if tip in answers else _LONGEST_WAIT)
        }
        options = (option for guess in beam for option in _next_guesses(guess, at, costs, log(call.context)))
        kept: dict[int, dict[tuple[int, ...], _Guess]] = {}
        for option in sorted(options, key=attrgetter("cost")):
            if len(alike := kept.setdefault(len(option.tips), {})) < _BEAM:
                alike.setdefault(option.tips, option)
        beam = [guess for alike in kept.values() for guess in alike.values()]
    parents = []
    best: _Guess | None = beam[0]
    while best:
        parents.append(best.parent)
        best = best.earlier
    return parents[::-1]


def _next_guesses(guess: _Guess, at: int, costs: dict[int, float], size_cost: float) -> Iterator[_Guess]:
    """The call goes on with each of the loops, or begins another."""
    tips = [tip for tip in guess.tips if tip in costs]
    for tip in tips:
        order = 0 if at - tip == guess.wait or len(tips) == 1 else _SAME_LOOP if tip == at - 1 else _OUT_OF_TURN
        wait = guess.wait if tip == at - 1 else at - tip
        yield _Guess(guess.cost + costs[tip] + order, (*(t for t in tips if t != tip), at), wait, tip, guess)
    yield _Guess(guess.cost + _NEW_LOOP + size_cost, (*tips, at)[-_MOST_LOOPS:], len(tips) + 1, None, guess)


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
