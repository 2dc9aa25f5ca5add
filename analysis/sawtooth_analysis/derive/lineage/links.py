"""Which earlier call does each call extend? The evidence is weighed here, strongest first.

The links form trees. A call that extends nothing is a root: the first after a compaction, a sub-agent's first, or
a side call. `threads` tells those apart by what became of the history that the root left.
"""

from bisect import bisect_left, insort
from itertools import pairwise

from sawtooth_analysis.derive.content.edits import Prompt, earlier_histories
from sawtooth_analysis.derive.lineage.turns import LONGEST_WAIT, find_turns
from sawtooth_analysis.derive.records import Call
from sawtooth_analysis.derive.sizes import (
    BLOCK_TOKENS,
    FALL,
    MESSAGE_TOKENS,
    TINY_TOKENS,
    cache_held,
    is_one_step_on,
    reads_history,
)

CANDIDATES = 32  # of each sort, which bounds the work for one call


class Forest:
    """The links among one lane's calls, each call known by its place in the list.

    `marked` are the calls that follow a recorded compaction. In a `pool`, any call may begin another sub-agent.
    """

    def __init__(self, calls: list[Call], marked: set[int], *, is_pool: bool) -> None:
        self.calls = calls
        self.parents: list[int | None] = [None]
        self.children: dict[int, int] = {}  # the first call to extend each
        self.overlapping, self.beside = _overlaps(calls)
        self._turns = {} if self.overlapping or is_pool or calls[0].from_transcript else find_turns(calls, marked)
        self.overlapping |= self._turns.keys()
        self.beside |= self._turns.keys()
        self._marked, self._is_pool = marked, is_pool
        self._shows_tools = any(call.asks_tools for call in calls)
        self._roots = [0]
        self._tips = [0]  # the calls that nothing has extended yet
        self._left: list[int] = []  # tips after which the context fell: compacted, or waiting for a sub-agent
        self._has_jumped = False
        self._by_size: list[tuple[int, int]] = []
        self._by_history: dict[int, int] = {}
        self._last_history = b""
        self._by_response: dict[str | None, int | None] = {}
        if any(call.previous_response_id for call in calls):
            for at, call in enumerate(calls):
                self._by_response[call.response_id] = None if call.response_id in self._by_response else at
        self._in_messages(0)
        for at in range(1, len(calls)):
            self._link(at)

    def is_running(self, earlier: int, at: int) -> bool:
        """A call cannot extend one that has not answered yet."""
        return at in self.overlapping and _overlap(self.calls[earlier], self.calls[at])

    def _link(self, at: int) -> None:
        call, last = self.calls[at], self.calls[at - 1]
        recorded = self._recorded(at) if call.previous_response_id else None
        shown = self._in_messages(at) if call.parts else None
        just_grows = last.context <= call.context and not call.reads_beyond(last)
        is_mixed = self._is_mixed(at)
        parent: int | None
        if recorded is not None:
            parent, call.evidence = recorded, "parent"
        elif shown is not None:
            parent, call.evidence = shown, "content"
        elif at in self._turns:
            if (parent := self._turns[at]) is None and (parent := self._in_cache(at)) is not None:
                call.evidence = "cache"  # a fork
        elif just_grows and last.asks_tools and not is_mixed:
            parent = at - 1
        elif (is_mixed or not just_grows) and (parent := self._in_cache(at)) is not None:
            call.evidence = "cache"
        elif (parent := self._returns_to(at)) is None:
            parent = self._best_fit(at) if is_mixed else self._follows_last(at)
        if parent is not None and call.evidence:
            call.parent = self.calls[parent].at
            self._has_jumped |= parent != at - 1
        self._attach(at, parent)

    def _attach(self, at: int, parent: int | None) -> None:
        self.parents.append(parent)
        self._roots.append(at if parent is None else self._roots[parent])
        if parent is not None:
            self.children.setdefault(parent, at)
        if parent == at - 1:
            self._tips[-1] = at
            return
        # When a history goes on alone, whatever began while it waited is over.
        is_alone = parent is not None and self.beside.isdisjoint((at, parent, self._roots[at]))
        newest_root = parent if parent is not None and is_alone else at
        for tips in (self._tips, self._left):
            tips[:] = [tip for tip in tips if tip != parent and self._roots[tip] <= newest_root]
            if len(tips) > CANDIDATES:
                tips.remove(next((tip for tip in tips if tip in self.overlapping), tips[0]))
        self._tips.append(at)

    def _is_mixed(self, at: int) -> bool:
        """Several histories are under way at once, so the order of the calls says nothing."""
        if self._is_pool or not self.overlapping:
            return self._is_pool
        return (
            at in self.overlapping
            or at - 1 in self.overlapping
            or any(
                self._roots[tip] != self._roots[at - 1]
                and (
                    self.calls[tip].asks_tools if self._shows_tools else tip in self.beside and self._roots[tip] != tip
                )
                and at - tip <= LONGEST_WAIT
                for tip in self._tips
            )
        )

    def _recorded(self, at: int) -> int | None:
        parent = self._by_response.get(self.calls[at].previous_response_id)
        return parent if parent is not None and parent < at else None

    def _in_messages(self, at: int) -> int | None:
        prompt = Prompt(self.calls[at].parts or b"")
        last_history, self._last_history = self._last_history, prompt.packed_history
        found = None
        if last_history and self.calls[at - 1].parts and prompt.packed_history.startswith(last_history):
            found = at - 1
        elif at:
            for history, adds_results in earlier_histories(prompt):
                earlier = self._by_history.get(hash(history))
                # A window that slides also adds the last results to an early prompt, but to one extended before.
                if earlier is not None and not (adds_results and earlier in self.children):
                    found = earlier
                    break
        self._by_history[hash(prompt.packed_history)] = at
        return None if found is None or self.is_running(found, at) else found

    def _in_cache(self, at: int) -> int | None:
        """The earlier prompt that came whole from the cache, and to which this one adds no more than a step would."""
        calls, call = self.calls, self.calls[at]
        new_turn = not calls[at - 1].asks_tools
        # Within a turn, a summary may keep the task's own first prompt, however long that is.
        if not reads_history(call.read, calls[0].opening if new_turn or self._has_jumped else calls[0].context):
            return None
        for earlier in range(len(self._by_size), at):
            insort(self._by_size, (calls[earlier].context, earlier))
        end = bisect_left(self._by_size, (call.read + BLOCK_TOKENS + 1,))
        nearest = self._by_size[max(end - CANDIDATES, 0) : end]
        for size, earlier in sorted(nearest, key=lambda near: (abs(call.read - near[0]), -near[1])):
            if call.reads_beyond(calls[earlier]):
                continue
            if earlier not in self.children:
                return earlier
            if not new_turn:
                most = calls[self.children[earlier]].context - size  # a fork may run the same tool again
            else:
                pasted = 0 if calls[earlier].asks_tools else call.context // 4
                most = calls[earlier].reply + pasted
            if call.context - size <= most + MESSAGE_TOKENS:
                return earlier
        return None

    def _returns_to(self, at: int) -> int | None:
        """The history that goes on from where it was left. After a compaction it never does."""
        call, last = self.calls[at], self.calls[at - 1]
        is_over = not (last.asks_tools or at - 1 in self.overlapping or at in self._marked)
        builds_on_last = cache_held(call.read, last.context) and cache_held(last.context, call.read)
        for tip in reversed(self._left):
            left = self.calls[tip]
            if at - tip > LONGEST_WAIT or call.context < 0.98 * left.context:
                continue
            since = (other.context for other in self.calls[tip + 1 : at])
            if cache_held(call.read, left.context) and call.read > 1.05 * max(since):
                return tip  # only the old history could have been in the cache
            # In a chat, a run of its own with a prompt above the opening was a turn like any other.
            was_turn = last.run not in (None, left.run, call.run) and last.context >= self.calls[0].context
            jumps_back = call.context >= 2 * last.context and (left.asks_tools or not was_turn)
            is_next_turn = (1 - FALL) * last.context <= call.context <= last.context + last.reply + MESSAGE_TOKENS
            fits_left = left.asks_tools and not is_next_turn and is_one_step_on(left.context, call.context)
            if is_over and not builds_on_last and (jumps_back or fits_left):
                return tip
        return None

    def _best_fit(self, at: int) -> int | None:
        """Of the histories that are idle, the one closest in size to what this call read or sent."""
        calls, call = self.calls, self.calls[at]
        # A call with no tools may be at work in the background, on the same history.
        background = {
            parent: tip
            for tip in self._tips
            if call.asks_tools and not calls[tip].asks_tools and self.is_running(tip, at)
            if (parent := self.parents[tip]) is not None and self.children[parent] == tip
        }
        fitting = (tip for tip in (*self._tips, *background) if self._fits(tip, at))
        best = min(
            fitting,
            key=lambda tip: (
                tip in self.overlapping and not calls[tip].asks_tools,
                abs(calls[tip].context - (call.read or call.context)),
            ),
            default=None,
        )
        if best in background:
            other = background[best]
            self.parents[other], self._roots[other], self.children[best] = None, other, at
        return best

    def _fits(self, tip: int, at: int) -> bool:
        earlier, call = self.calls[tip], self.calls[at]
        if earlier.context > call.context or self.is_running(tip, at):
            return False
        has_finished = self._shows_tools and not earlier.asks_tools and (self._is_pool or tip in self.beside)
        fans_out = at in self.beside and self.beside.isdisjoint((tip, self._roots[tip]))
        return not has_finished and not (fans_out and (self._is_like_opening(call) or not call.asks_tools))

    def _follows_last(self, at: int) -> int | None:
        """The call before, unless the context fell to where another agent's might begin."""
        call, last, parent = self.calls[at], self.calls[at - 1], self.parents[at - 1]
        falls = call.context < (1 - FALL) * last.context
        if not (falls and (call.context < last.context / 2 or self._is_like_opening(call))):
            return at - 1
        was_inflated = parent is not None and last.reads_beyond(self.calls[parent])  # so it is no size to return to
        if at in self._marked or call.previous_response_id or was_inflated:
            return at - 1
        self._left.append(self._tips.pop())
        return None

    def _is_like_opening(self, call: Call) -> bool:
        return call.context < 1.5 * self.calls[0].context


def _overlap(earlier: Call, later: Call) -> bool:
    """By more than the moment that it can take to close a stream's span."""
    return earlier.end_ns - later.start_ns > (earlier.end_ns - earlier.start_ns) / 10


def _overlaps(calls: list[Call]) -> tuple[set[int], set[int]]:
    """The calls that ran at the same time as another, and those of them that ran beside one of their own sort."""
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
            if calls[other].asks_tools == call.asks_tools and min(calls[other].context, call.context) >= TINY_TOKENS:
                beside |= {other, at}
        running.append(at)
    return overlapping, beside
