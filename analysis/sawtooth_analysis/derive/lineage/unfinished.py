"""Traces that are still running, or whose agent crashed.

A span is sent only when it ends. So such a trace is in pieces, each below a parent that is missing.
"""

from sawtooth_analysis.derive.lineage.loops import CANDIDATES
from sawtooth_analysis.derive.records import Call


def attribute_turns(calls: list[Call]) -> None:
    """A turn that lacks its agent's span goes to the lane of the agent that begins all the other turns."""
    nameless = [call for call in calls if call.missing_parent and not (call.name or call.branch)]
    if not nameless:
        return
    firsts = {call.trace: call for call in reversed(calls) if call.role is None and not call.branch}
    lanes = {first.lane for first in firsts.values() if first.name}
    # Without tools, a trace of its own may also be a title's or a judge's.
    with_tools = {call.trace for call in nameless if call.asks_tools and call.role is None}
    if len(lanes) == 1:
        [lane] = lanes
        for call in nameless:
            if call.trace in with_tools and not firsts[call.trace].name:
                call.lane = lane


def is_in_sub_agent(calls: list[Call], thread: list[int], root: int) -> bool:
    """The call at `root` begins a sub-agent in which the trace ends, so the thread never goes on."""
    last, first = calls[thread[-1]], calls[root]
    if first.missing_parent in (None, last.missing_parent) or first.run != last.run:
        return False
    before = [calls[at].missing_parent for at in thread[-CANDIDATES:] if calls[at].run == last.run]
    after = {call.missing_parent for call in calls[root + 1 : root + CANDIDATES]}
    if after == {first.missing_parent} and before.count(last.missing_parent) > 1:
        return True
    # The agent waits for its tool, perhaps within a span for that one step. An export of calls alone has more pieces.
    is_waiting = last.asks_tools or last.missing_parent != before[0]
    return is_waiting and before.count(before[0]) >= max(len(before) - 1, 2) and after.isdisjoint(before)
