"""A task's threads: first as far as the spans' structure tells them apart, then as read off the links."""

from bisect import bisect_right, insort
from collections.abc import Iterable
from operator import attrgetter, itemgetter

from sawtooth_analysis.derive.lineage import asides, roles
from sawtooth_analysis.derive.lineage.links import Forest
from sawtooth_analysis.derive.lineage.loops import CANDIDATES
from sawtooth_analysis.derive.lineage.rolling import are_unrelated, drops_attachments
from sawtooth_analysis.derive.lineage.turns import link_forgetful_turns, mark_jobs
from sawtooth_analysis.derive.lineage.unfinished import attribute_turns, is_in_sub_agent
from sawtooth_analysis.derive.records import Call, Marker
from sawtooth_analysis.derive.requests.branches import POOL
from sawtooth_analysis.derive.sizes import is_fall

_IN_TIME = attrgetter("start_ns", "end_ns", "at")


def find_threads(calls: list[Call], markers: list[Marker]) -> list[list[Call]]:
    """Each thread's calls in order of time, each with its `thread` and `role`. The threads are in order of name."""
    first, *others = _lanes(calls)
    main, *threads = _divide(first, markers, is_pool=False)
    for lane in others:
        threads += _divide(lane, markers, is_pool=lane[0].lane == POOL)
    for number, thread in enumerate(sorted(threads, key=lambda thread: _IN_TIME(thread[0])), 1):
        name = min((call.name for call in thread if call.name), default="sub-agent")
        for call in thread:
            call.thread = f"{name} {number}"
    return sorted([main, *threads], key=lambda thread: thread[0].thread)


def _lanes(calls: list[Call]) -> list[list[Call]]:
    """The main lane first, with the calls of its helpers as asides."""
    attribute_turns(calls)
    lanes: dict[str, list[Call]] = {}
    for call in calls:
        lanes.setdefault(call.lane, []).append(call)
    if len(lanes) == 1:
        return [calls]

    def rank(lane: list[Call]) -> tuple[bool, bool, bool, bool, int, str]:
        """Prefer a lane with possible steps, at the top level, with tools, with several steps, and then the longest."""
        count = sum(call.role is None for call in lane)
        duration = max(call.end_ns for call in lane) - lane[0].start_ns
        return count > 0, not lane[0].branch, _uses_tools(lane), count > 1, duration, lane[0].lane

    main, *others = sorted(lanes.values(), key=rank, reverse=True)
    main_uses_tools, kept = _uses_tools(main), [main]
    for lane in others:
        is_brief = sum(call.role is None for call in lane) <= 1
        # A lane without tools is a helper, such as a judge, if it is brief, or is top-level while the main uses tools.
        is_helper = not _uses_tools(lane) and (is_brief or (main_uses_tools and not lane[0].branch))
        if is_helper and not any(call.is_announced for call in lane):
            for call in lane:
                call.role = call.role or "aside"
            main += lane
        else:
            kept.append(lane)
    main.sort(key=_IN_TIME)
    return kept


def _divide(lane: list[Call], markers: list[Marker], *, is_pool: bool) -> list[list[Call]]:
    """The lane's own thread, and then those of any sub-agents that the spans did not announce."""
    sized = [call for call in lane if call.role is None and call.context and not call.failed]
    if not is_pool:
        sized = asides.without_asides(sized)
    threads: list[list[Call]] = []
    # Unrelated prompts and dropped attachments would pass for loops. Each resulting thread is tested for them later.
    if len(sized) > 1 and (is_pool or not (are_unrelated(sized) or drops_attachments(sized))):
        link_forgetful_turns(sized)
        forest = Forest(sized, _marked(sized, lane, markers), is_pool=is_pool)
        if forest.parents.count(None) > 1 and not any(call.from_transcript for call in sized):
            sized, *others = _own_thread_first(forest, _join_trees(forest))
            own_uses_tools = _uses_tools(sized)
            for thread in others:
                if is_pool or _uses_tools(thread) or not (own_uses_tools or _is_errand(thread)):
                    threads.append(thread)
                else:
                    for call in thread:
                        call.role = "aside"
            _move_summarisers(lane, sized, threads)
            moved = {call for thread in threads for call in thread}
            lane = [call for call in lane if call not in moved]
        for thread in (sized, *threads):
            mark_jobs(thread)
        roles.find_summarisers(asides.without_dips(sized))
    for thread in (lane, *threads):
        roles.settle(thread)
    return [lane, *threads]


def cut_next(threads: Iterable[list[Call]], time: int) -> list[Call] | None:
    """Of the threads that are under way at a time, the first whose next call shows a fall."""
    falling = []
    for thread in threads:
        at = bisect_right(thread, time, key=attrgetter("end_ns"))
        if 0 < at < len(thread) and thread[at].context and is_fall(thread[at - 1].context, thread[at].context):
            falling.append((thread[at].start_ns, thread))
    return min(falling, key=itemgetter(0))[1] if falling else None


def _move_summarisers(lane: list[Call], own: list[Call], others: list[list[Call]]) -> None:
    """A declared summariser belongs to the thread that it cut."""
    for call in lane:
        if call.role == "summariser" and (thread := cut_next((own, *others), call.start_ns)) and thread is not own:
            insort(thread, call, key=_IN_TIME)


def _marked(sized: list[Call], lane: list[Call], markers: list[Marker]) -> set[int]:
    """The places of the calls that come first after a compaction's marker or what may be a summariser."""
    branch = sized[0].branch  # the lane may begin with a helper's call, from another branch
    times = [call.start_ns for call in lane if call.role == "summariser" or roles.may_summarise(call)]
    times += [marker.start_ns for marker in markers if marker.event == "compaction" and marker.branch == branch]
    return {bisect_right(sized, time, key=attrgetter("end_ns")) for time in times}


def _join_trees(forest: Forest) -> list[list[int]]:
    """A tree carries on the thread whose history ended where it begins. Any other tree is a thread of its own."""
    threads: list[list[int]] = []
    unfinished: list[list[int]] = []
    thread_of: list[list[int]] = []
    for at, parent in enumerate(forest.parents):
        if parent is not None:
            thread = thread_of[parent]
        else:
            unfinished = [other for other in unfinished if not _has_finished(forest, other[-1])]
            unfinished = sorted(unfinished, key=itemgetter(-1))[-CANDIDATES:]
            thread = [] if forest.is_pool else _thread_ended_by(forest, at, unfinished)
            if not thread:
                threads.append(thread)
                unfinished.append(thread)
        thread.append(at)
        thread_of.append(thread)
    return threads


def _own_thread_first(forest: Forest, threads: list[list[int]]) -> list[list[Call]]:
    """An agent begins before its sub-agents, though perhaps not before a single call on the side."""
    calls = forest.calls
    own = next((thread for thread in threads if len(thread) > 1 or calls[thread[0]].asks_tools), threads[0])
    # If just one thread goes on after the agent's own has stopped, both are the same agent. Wrong times split them.
    later = [thread for thread in threads if thread[-1] > own[-1]]
    if len(later) == 1 and not forest.is_pool:
        [other] = later
        goes_on = calls[own[-1]].asks_tools or not _is_errand([calls[at] for at in other])
        if goes_on and other[0] > own[-1] and not is_in_sub_agent(calls, own, other[0]):
            threads.remove(other)
            own += other
    return [[calls[at] for at in thread] for thread in sorted(threads, key=lambda thread: thread is not own)]


def _has_finished(forest: Forest, last: int) -> bool:
    return last in forest.loops.beside and last not in forest.children and not forest.calls[last].asks_tools


def _thread_ended_by(forest: Forest, root: int, threads: list[list[int]]) -> list[int]:
    """The latest thread that nothing extends, unless a larger history is only waiting for this root's work."""
    calls, children, loops = forest.calls, forest.children, forest.loops
    is_awaited = any(t[-1] in children and calls[t[-1]].context > calls[root].context for t in threads)
    ended = (thread for thread in threads if thread[-1] not in children and not loops.is_running(thread[-1], root))
    # A call that ran alone is likelier to be the thread's than one that ran in the background.
    for thread in sorted(ended, key=lambda t: calls[t[-1]].asks_tools or t[-1] not in loops.overlapping)[::-1]:
        is_next = thread[-1] in loops.beside if root in loops.beside else not is_awaited
        if is_next and not is_in_sub_agent(calls, thread, root):
            return thread
    return []


def _is_errand(thread: list[Call]) -> bool:
    """A few calls on the side, such as for a title or a verdict."""
    return len(thread) <= asides.FEW_CALLS and not _uses_tools(thread)


def _uses_tools(calls: list[Call]) -> bool:
    return any(call.asks_tools and call.role is None for call in calls)
