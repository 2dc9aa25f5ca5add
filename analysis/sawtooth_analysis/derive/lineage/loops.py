"""Several loops under one agent, which run side by side or take turns, as on a server with one slot.

There the order of the calls says little: a fall may be a compaction, or another loop's turn. So a beam search finds the
likeliest links for all the calls together. As in `links`, each call is known by its place in the list.
"""

from collections import Counter
from collections.abc import Container
from itertools import pairwise
from math import inf, log
from operator import itemgetter
from typing import NamedTuple

from sawtooth_analysis.derive.lineage.spikes import sums_passes
from sawtooth_analysis.derive.records import Call
from sawtooth_analysis.derive.sizes import (
    BLOCK_TOKENS,
    FALL_AT_NEW_MODEL,
    SLIGHT_FALL,
    TINY_TOKENS,
    is_fall,
    may_be_opening,
)

CANDIDATES = 32  # for a call to extend, which bounds the work
LONGEST_WAIT = 300  # calls, after which only firm evidence takes a history up again
_LONGEST_WAIT_AFTER_ANSWER = 4
_EXACT_TOKENS = 16
_MOST_LOOPS_IN_TURN, _LONGEST_ROUND = 6, 10
_BEAM = 4  # the guesses that are kept for each number of loops
_HOPELESS = 25  # a guess that costs this much more than the best is dropped
# Costs are negative log-likelihoods, set by hand. A size costs the logarithm of the range that it might have had.
_NEW_LOOP, _NEXT_JOB = 8, 3  # a next job takes the place of a loop that has answered
_CUT, _EARLY_CUT, _SLIGHT_DIP, _AFTER_ANSWER, _CACHE_MISS, _FIRM = 4, 6, 6, 4, 5, 6
_SAME_LOOP, _OUT_OF_TURN = 0.5, 1.5


class _Guess(NamedTuple):
    """One way to link the calls so far."""

    cost: float
    tips: tuple[int, ...]  # the last call of each loop
    period: int  # the calls from one turn of a loop to its next
    parent: int | None  # of the latest call
    earlier: "_Guess | None"


class Loops:
    """`marked` are the calls that follow a recorded compaction. In a `pool`, any call may begin another sub-agent."""

    def __init__(self, calls: list[Call], marked: Container[int], *, is_pool: bool) -> None:
        self._calls, self._marked, self._is_pool = calls, marked, is_pool
        self.overlapping, self.beside = _overlaps(calls)
        self.parents: dict[int, int | None] = {}  # of the calls that were made while several loops were under way
        # An answer is a reply that asks for no tool, where others do.
        shows_tools = any(call.asks_tools for call in calls)
        self._answers = {at for at, call in enumerate(calls) if shows_tools and not call.asks_tools}
        self._errands = self._answers & self.overlapping  # calls in the background, such as for a title
        falls = self._falls()
        if calls[0].from_transcript or not (is_pool or self.overlapping or self._falls_often(falls)):
            return
        self._peak, self._first_beside = max(call.context for call in calls), min(self.beside, default=0)
        self._is_cached = any(call.read for call in calls)
        self._slack = _cache_slack(calls) if self._is_cached else BLOCK_TOKENS
        found = self._search(CANDIDATES if is_pool or self.beside else _MOST_LOOPS_IN_TURN)
        in_turn = self._in_turn(found, len(falls))
        self.parents = {
            at: None if tip is None or self._is_next_job(tip, at) else tip
            for at, tip in enumerate(found)
            if is_pool or at in in_turn or at in self.overlapping or at - 1 in self.overlapping
        }
        self.beside |= in_turn - self.overlapping

    def is_running(self, earlier: int, at: int) -> bool:
        """A call cannot extend one that has not answered yet."""
        return at in self.overlapping and _overlap(self._calls[earlier], self._calls[at])

    def _falls(self) -> list[int]:
        """The calls after which the context falls, unless a compaction, a new turn or a sum explains it."""
        calls = self._calls
        return [
            at
            for at, (call, after) in enumerate(pairwise(calls))
            if _has_not_grown(call, after)
            and at + 1 not in self._marked
            and not self._ends_turn(at)
            and not (at > 1 and sums_passes(calls[at - 1], call, after) and not _is_firm(calls[at - 2], call))
        ]

    def _ends_turn(self, at: int) -> bool:
        """Whether the next call seems to open a chat's next turn. Without tools, only a pause or a new run shows it."""
        call, after = self._calls[at : at + 2]
        if at in self._answers:
            return after.asks_tools or after.evidence is not None
        return not call.asks_tools and not after.goes_on_from(call)

    def _falls_often(self, falls: list[int]) -> bool:
        """Two clear falls come close together, and the cache does not show that all other calls extend the last."""
        calls = self._calls
        clear = [
            at
            for at in falls
            if is_fall(calls[at].context, calls[at + 1].context, SLIGHT_FALL)
            or any(_is_firm(calls[at], later) for later in calls[at + 2 : at + 4])
        ]
        are_close = any(later - earlier <= _LONGEST_ROUND for earlier, later in pairwise(clear))
        return are_close and not all(_has_not_grown(*pair) or _is_firm(*pair) for pair in pairwise(calls))

    def _in_turn(self, parents: list[int | None], falls: int) -> set[int]:
        """The calls made while a loop waited for its turn, if the loops are real.

        Any curve can be divided into loops. Real ones seldom fall, stop without an answer, or jump to another run.
        """
        calls, run_lengths = self._calls, Counter(call.run for call in self._calls)
        links = {tip: at for at, tip in enumerate(parents) if tip is not None and tip not in self._answers}
        waits = {tip: at for tip, at in links.items() if not self._errands.issuperset(range(tip + 1, at))}
        odd = sum(_has_not_grown(calls[tip], calls[at]) for tip, at in links.items())
        running = 0 if len(calls) - 1 in self._answers else _MOST_LOOPS_IN_TURN  # where the trace ends early
        odd += sum(at not in links and at not in self._answers for at in range(len(calls) - running))
        odd += sum(calls[tip].run != calls[at].run and run_lengths[calls[tip].run] > 1 for tip, at in waits.items())
        if odd > falls / 3 and self.beside <= self._answers:
            return set()
        return {at for tip, end in waits.items() for at in range(tip, end + 2)}

    def _search(self, most_loops: int) -> list[int | None]:
        """The likeliest parent of each call."""
        beam = [_Guess(0, (0,), 1, None, None)]
        for at, call in enumerate(self._calls[1:], 1):
            costs = {
                tip: self._cost(tip, at)
                for tip in {tip for guess in beam for tip in guess.tips}
                if at - tip <= (_LONGEST_WAIT_AFTER_ANSWER if tip in self._answers else LONGEST_WAIT)
            }
            new_loop = log(call.context) + (_NEXT_JOB if at in self._errands else _NEW_LOOP)
            beam = _next_beam(beam, at, costs, new_loop, most_loops)
        parents = []
        best: _Guess | None = beam[0]
        while best:
            parents.append(best.parent)
            best = best.earlier
        return parents[::-1]

    def _cost(self, tip: int, at: int) -> float:
        """The cost of linking the call to `tip`, the last call of a loop."""
        earlier, call = self._calls[tip], self._calls[at]
        growth = call.context - earlier.context
        if self.is_running(tip, at) or (tip in self._errands and growth > earlier.context):
            return inf
        if self._is_next_job(tip, at):
            return log(max(earlier.context, call.context)) + _NEXT_JOB
        if growth > 0:
            cost = log(growth + BLOCK_TOKENS) + _AFTER_ANSWER * (tip in self._answers)
            least_read = earlier.context - self._slack if self._slack == _EXACT_TOKENS else 0
            cost += _CACHE_MISS * (self._is_cached and call.read <= least_read)
        elif at in self._marked:
            cost = log(earlier.context)
        elif is_fall(earlier.context, call.context):  # a trigger is a ceiling, so few cuts begin far below the peak
            cost = log(earlier.context) + _CUT + _EARLY_CUT * (earlier.context < 0.75 * self._peak)
        else:
            cost = log(BLOCK_TOKENS - growth) + _SLIGHT_DIP
        # The first calls to run side by side are more likely new loops than the next steps of one that ran alone.
        if call.context < earlier.context or may_be_opening(call.context, self._calls[0].context):
            fans_out = at in self.beside and tip < self._first_beside
        else:
            fans_out = at in self.beside and tip not in self.beside and at in self._answers
        # An agent that has waited long for its workers goes on when one of them has answered.
        wakes_early = tip < self._first_beside < at - _LONGEST_ROUND and self._calls[at - 1].asks_tools
        return cost + _FIRM * (
            fans_out + wakes_early + call.reads_beyond(earlier) - _is_firm(earlier, call, self._slack)
        )

    def _is_next_job(self, tip: int, at: int) -> bool:
        """The call begins a new loop in the place of one that has answered."""
        earlier, call = self._calls[tip], self._calls[at]
        if at in self._marked or _is_firm(earlier, call, self._slack):
            return False
        if call.context > earlier.context:
            return tip in self._answers and (self._is_pool or tip in self.beside)
        return self._is_pool or tip in self._answers or (tip in self.beside and not earlier.asks_tools)


def _next_beam(beam: list[_Guess], at: int, costs: dict[int, float], new_loop: float, most_loops: int) -> list[_Guess]:
    """The best guesses, in order, once the call has gone on with one of the loops or begun another."""
    options: list[tuple[float, int | None, list[int], _Guess]] = []
    for guess in beam:
        tips = [tip for tip in guess.tips if tip in costs]
        options.append((guess.cost + new_loop, None, tips, guess))
        for tip in tips:
            order = 0 if at - tip == guess.period or len(tips) == 1 else _SAME_LOOP if tip == at - 1 else _OUT_OF_TURN
            options.append((guess.cost + costs[tip] + order, tip, tips, guess))
    options.sort(key=itemgetter(0))
    kept: dict[tuple[int, ...], _Guess] = {}
    counts = [0] * (most_loops + 1)
    for cost, parent, tips, guess in options:
        if cost > options[0][0] + _HOPELESS:
            break
        count = min(len(tips) + (parent is None), most_loops)
        if counts[count] < _BEAM and (now := (*[tip for tip in tips if tip != parent], at)[-count:]) not in kept:
            period = count if parent is None else guess.period if parent == at - 1 else at - parent
            kept[now] = _Guess(cost, now, period, parent, guess)
            counts[count] += 1
    return list(kept.values())


def _has_not_grown(earlier: Call, call: Call) -> bool:
    return call.context <= earlier.context * (1 if call.model == earlier.model else 1 - FALL_AT_NEW_MODEL)


def _cache_slack(calls: list[Call]) -> int:
    """How far a read may stop short of its prompt. Some caches work in blocks, and others are all but exact."""
    sizes = {call.context - short for call in calls for short in range(_EXACT_TOKENS)}
    reads = [call.read for call in calls if call.read]
    return _EXACT_TOKENS if 2 * sum(read in sizes for read in reads) >= len(reads) else BLOCK_TOKENS


def _is_firm(earlier: Call, call: Call, slack: int = BLOCK_TOKENS) -> bool:
    """More than their sizes shows that the call extends the earlier one."""
    if call.previous_response_id:
        return call.previous_response_id == earlier.response_id
    if call.parts and earlier.parts and call.parts.startswith(earlier.parts):
        return True
    return call.read > max(earlier.context - slack, 0) and not call.reads_beyond(earlier)


def _overlap(earlier: Call, later: Call) -> bool:
    """By more than the moment that it can take to close a stream's span."""
    return earlier.end_ns - later.start_ns > (earlier.end_ns - earlier.start_ns) / 10


def _overlaps(calls: list[Call]) -> tuple[set[int], set[int]]:
    """The calls that ran at the same time as another, and those of them that look like loops `beside` each other."""
    overlapping: set[int] = set()
    beside: set[int] = set()
    pairs = [(a, b) for a, b in pairwise(calls) if b.start_ns < a.end_ns and _overlap(a, b)]
    # Where nearly every span outlasts the next call's start and the context grows all the same, spans close late.
    closes_late = len(calls) > 4 and sum(a.context < b.context for a, b in pairs) >= 0.8 * (len(calls) - 1)
    # A transcript says what each call was for, and only roughly when it began.
    if not pairs or closes_late or any(call.from_transcript for call in calls):
        return overlapping, beside
    running: list[int] = []
    for at, call in enumerate(calls):
        running = [other for other in running[-CANDIDATES:] if _overlap(calls[other], call)]
        for other in running:
            overlapping |= {other, at}
            # A call in the background is tiny, or asks for no tool while the step does.
            if calls[other].asks_tools == call.asks_tools and min(calls[other].context, call.context) >= TINY_TOKENS:
                beside |= {other, at}
        running.append(at)
    return overlapping, beside
