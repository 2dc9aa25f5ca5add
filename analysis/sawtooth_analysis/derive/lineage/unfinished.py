"""Traces that are still running, or whose agent crashed.

A span is sent only when it ends. So such a trace is in pieces, each below a parent that is missing.
"""

from sawtooth_analysis.derive.lineage.loops import CANDIDATES
from sawtooth_analysis.derive.records import Call
from sawtooth_analysis.derive.sizes import is_one_step_on, may_be_opening


def attribute_turns(calls: list[Call]) -> None:
    """A turn that lacks its agent's span goes to the lane of the agent that begins all the other turns."""
    nameless = [call for call in calls if call.missing_parent and not (call.name or call.branch)]
    if not nameless:
        return
    turns: dict[int, list[Call]] = {}
    for call in calls:
        if call.role is None and call.context and not call.branch:
            turns.setdefault(call.trace, []).append(call)
    named = [turn for turn in turns.values() if turn[0].name]
    if len({turn[0].lane for turn in named}) == 1:
        own = {trace for trace, turn in turns.items() if not turn[0].name and _shares_history(turn, named[0])}
        for call in nameless:
            if call.trace in own:
                call.lane = named[0][0].lane


def _shares_history(turn: list[Call], first_named: list[Call]) -> bool:
    """Whether the turn leads into the first named one, or begins with more than an opening prompt."""
    if not any(call.asks_tools for call in turn):
        return False  # it may be a title's or a judge's trace
    if turn[0].start_ns < first_named[0].start_ns:
        return is_one_step_on(turn[-1].context, first_named[0].context)
    return turn[0].context >= first_named[-1].context or not may_be_opening(turn[0].context, first_named[0].context)


def is_in_sub_agent(calls: list[Call], thread: list[int], root: int) -> bool:
    """The call at `root` begins a sub-agent in which the trace ends, so the thread never goes on."""
    last, first = calls[thread[-1]], calls[root]
    if first.missing_parent in (None, last.missing_parent) or first.run != last.run:
        return False
    before = [calls[at].missing_parent for at in thread[-CANDIDATES:] if calls[at].run == last.run]
    after = [call.missing_parent for call in calls[root + 1 : root + CANDIDATES]]
    if set(after) == {first.missing_parent} and before.count(last.missing_parent) > 1:
        return True
    # The agent waits for its tool. Its steps share one parent, except that the last may have a span of its own.
    is_waiting = last.asks_tools or last.missing_parent != before[0]
    steps_share_parent = before.count(before[0]) >= max(len(before) - 1, 2)
    # In an export of the calls alone, each call has a parent of its own.
    is_calls_only = len(after) > 1 and len(set(after)) == len(after)
    return is_waiting and steps_share_parent and not is_calls_only and set(after).isdisjoint(before)
