"""Which earlier call does each call extend? The evidence is weighed here, strongest first.

The links form trees. A call that extends nothing is a root: the first after a compaction, a sub-agent's first, or
a side call. `threads` tells those apart by what became of the history that the root left.
"""

from bisect import bisect_left, insort

from sawtooth_analysis.derive.content.edits import Prompt, earlier_histories
from sawtooth_analysis.derive.lineage.loops import CANDIDATES, LONGEST_WAIT, Loops
from sawtooth_analysis.derive.records import Call, Evidence
from sawtooth_analysis.derive.sizes import (
    BLOCK_TOKENS,
    FALL,
    MESSAGE_TOKENS,
    cache_held,
    has_shrunk,
    is_one_step_on,
    may_be_opening,
    reads_history,
)


class Forest:
    """The links among one lane's calls, each call known by its place in the list."""

    def __init__(self, calls: list[Call], marked: set[int], *, is_pool: bool) -> None:
        self.calls, self.is_pool = calls, is_pool
        self.parents: list[int | None] = [None]
        self.children: dict[int, int] = {}  # the first call to extend each
        self.loops = Loops(calls, marked, is_pool=is_pool)
        self._marked = marked
        self._left: list[int] = []  # calls after which the context fell: compacted, or waiting for a sub-agent
        self._by_size: list[tuple[int, int]] = []
        self._by_history: dict[int, int] = {}
        self._last_history = b""
        self._by_response: dict[str | None, int | None] = {}  # None for an id that several calls share
        if any(call.previous_response_id for call in calls):
            for at, call in enumerate(calls):
                self._by_response[call.response_id] = None if call.response_id in self._by_response else at
        self._in_messages(0)
        for at in range(1, len(calls)):
            self._link(at)

    def _link(self, at: int) -> None:
        parent, evidence = self._find_parent(at)
        self.parents.append(parent)
        if parent is None:
            return
        self.children.setdefault(parent, at)
        if evidence:
            self.calls[at].parent, self.calls[at].evidence = self.calls[parent].at, evidence
        while self._left and self._left[-1] >= parent:
            self._left.pop()  # when a history goes on, whatever began while it waited is over

    def _find_parent(self, at: int) -> tuple[int | None, Evidence | None]:
        """The call that this one extends, and the evidence where there is more than sizes."""
        call, last = self.calls[at], self.calls[at - 1]
        shown = self._in_messages(at) if call.parts else None  # first, since this also indexes the messages
        recorded = self._by_response.get(call.previous_response_id) if call.previous_response_id else None
        if recorded is not None and recorded < at:
            return recorded, "parent"
        if shown is not None:
            return shown, "content"
        among_loops = at in self.loops.parents
        just_grows = last.context <= call.context and not call.reads_beyond(last) and not among_loops
        if call.evidence == "turn" or (just_grows and last.asks_tools):
            return at - 1, None
        if (tip := self.loops.parents.get(at)) is not None:
            return tip, None
        if not just_grows and (cached := self._in_cache(at)) is not None:
            return cached, "cache"
        if among_loops:
            return None, None
        left = self._returns_to(at)
        return (self._follows_last(at) if left is None else left), None

    def _in_messages(self, at: int) -> int | None:
        """The earlier prompt whose messages this one begins with."""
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
        return None if found is None or self.loops.is_running(found, at) else found

    def _in_cache(self, at: int) -> int | None:
        """The earlier prompt that came whole from the cache, and to which this one adds no more than a step would."""
        calls, call = self.calls, self.calls[at]
        new_turn = not calls[at - 1].asks_tools
        # Within a turn, a summary may keep the task's own first prompt, however long that is.
        if not reads_history(call.read, calls[0].opening if new_turn else calls[0].context):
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
        is_over = not (last.asks_tools or at in self._marked)
        builds_on_last = cache_held(call.read, last.context) and cache_held(last.context, call.read)
        for tip in reversed(self._left[-CANDIDATES:]):
            left = self.calls[tip]
            if at - tip > LONGEST_WAIT or has_shrunk(left.context, call.context):
                continue
            if cache_held(call.read, left.context):
                largest_since = max(other.context for other in self.calls[tip + 1 : at])
                reads_lost_step = call.reads_beyond(left) and is_one_step_on(largest_since, call.read)
                if call.read > 1.05 * largest_since and not reads_lost_step:
                    return tip  # only the old history could have been in the cache
            # In a chat, a run of its own with a prompt above the opening was a turn like any other.
            was_turn = last.run not in (None, left.run, call.run) and last.context >= self.calls[0].context
            jumps_back = call.context >= 2 * last.context and (left.asks_tools or not was_turn)
            is_next_turn = (1 - FALL) * last.context <= call.context <= last.context + last.reply + MESSAGE_TOKENS
            fits_left = left.asks_tools and not is_next_turn and is_one_step_on(left.context, call.context)
            if is_over and not builds_on_last and (jumps_back or fits_left):
                return tip
        return None

    def _follows_last(self, at: int) -> int | None:
        """The call before, unless the context fell to where another agent's might begin."""
        call, last, parent = self.calls[at], self.calls[at - 1], self.parents[at - 1]
        falls = call.context < (1 - FALL) * last.context
        if not (falls and (call.context < last.context / 2 or may_be_opening(call.context, self.calls[0].context))):
            return at - 1
        was_inflated = parent is not None and last.reads_beyond(self.calls[parent])  # so it is no size to return to
        if at in self._marked or call.previous_response_id or was_inflated:
            return at - 1
        self._left.append(at - 1)
        return None
