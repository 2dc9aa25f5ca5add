"""Jobs that an agent does one after another, in one run. The answer to each would pass for a summary."""

from itertools import pairwise
from statistics import pstdev

from sawtooth_analysis.derive.records import Call
from sawtooth_analysis.derive.sizes import is_fall

_MIN_JOBS = 3  # after the first
_MOST_ABOVE_OPENING = 1.3  # the jobs' requests differ in length


def job_starts(calls: list[Call]) -> set[Call]:
    """The calls at which the context returns to the opening after an answer, unless those falls look like summaries."""
    answers = [
        at
        for at in range(1, len(calls) - 1)
        if not calls[at].asks_tools
        and calls[at - 1].asks_tools
        and calls[at + 1].context <= _MOST_ABOVE_OPENING * calls[0].context
        and is_fall(calls[at].context, calls[at + 1].context)
    ]
    if len(answers) < _MIN_JOBS or calls[0].from_transcript or _has_trigger(calls, answers):
        return set()
    return set() if _keeps_replies(calls, answers) else {calls[at + 1] for at in answers}


def _has_trigger(calls: list[Call], answers: list[int]) -> bool:
    """The falls come at about one size, or after about one number of steps."""
    heights, lengths = [calls[at - 1].context for at in answers], [b - a for a, b in pairwise(answers)]
    return min(heights) >= 0.7 * max(heights) or min(lengths) >= 0.85 * max(lengths)


def _keeps_replies(calls: list[Call], answers: list[int]) -> bool:
    """Each next prompt has room for the reply above the opening, or they are longer where the reply is."""
    pairs = [(calls[at + 1].context, calls[at].written) for at in answers]
    has_room = all(size - reply / 2 >= calls[0].context for size, reply in pairs)
    return has_room or pstdev(size - reply for size, reply in pairs) < 0.7 * pstdev(size for size, _ in pairs)
