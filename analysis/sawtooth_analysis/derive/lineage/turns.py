"""What an agent leaves out of its history each time that it has answered. A habit like that is no compaction."""

from itertools import pairwise
from statistics import pstdev
from typing import NamedTuple

from sawtooth_analysis.derive.records import Call
from sawtooth_analysis.derive.sizes import (
    BLOCK_TOKENS,
    FALL,
    MESSAGE_TOKENS,
    SLIGHT_FALL,
    TINY_TOKENS,
    is_about,
    is_fall,
    is_far_below,
    reads_history,
)

_HABIT = 3  # turns
_BACK_FOR_EACH_KEPT = 3  # a few turns may seem to keep their results, since a long user message looks the same
_FEW_STEPS = 3
_MOST_ABOVE_OPENING = 1.3  # the jobs' requests differ in length


class _Turn(NamedTuple):
    steps: list[Call]  # the last is the answer
    following: Call  # the first of the next turn

    @property
    def added(self) -> int:
        """From where this turn began to where the next one does."""
        return self.following.context - self.steps[0].context

    def falls(self, share: float = SLIGHT_FALL) -> bool:
        return is_fall(self.steps[-1].context, self.following.context, share)

    def grows(self) -> bool:
        """Whether the context only grows and no calls overlap."""
        return all(a.context <= b.context and a.end_ns <= b.start_ns for a, b in pairwise(self.steps))

    def may_be_summary(self) -> bool:
        """Whether the answer may be a summariser's, since the same run goes straight on."""
        return self.following.goes_on_from(self.steps[-1]) and not self.following.follows_aside


def link_forgetful_turns(calls: list[Call]) -> None:
    """Where a chat keeps only what was said, each turn extends the first prompt of the one before."""
    if not calls[0].from_transcript and _forgets_results(turns := _turns(calls)):
        for turn in turns:
            if turn.following.context < turn.steps[-1].context and turn.added > -MESSAGE_TOKENS:
                turn.following.parent, turn.following.evidence = turn.steps[0].at, "turn"


def mark_jobs(calls: list[Call]) -> None:
    """An agent that does one job after another returns to its opening after each answer, from any height."""
    if calls[0].from_transcript:
        return
    most = _MOST_ABOVE_OPENING * calls[0].context
    falling = (turn for turn in _turns(calls) if turn.falls(FALL) and turn.following.evidence != "turn")
    jobs = [turn for turn in falling if turn.following.context <= most]
    if len(jobs) >= _HABIT and not (_has_trigger(jobs) or _keeps_replies(jobs, calls[0])):
        for turn in jobs:
            turn.following.evidence = turn.following.evidence or "job"


def trimmed(steps: list[Call]) -> set[Call]:
    """The steps that read all before the last turn from the cache: that turn lost its images or its thinking."""
    turns = (turn for turn in _turns(steps) if abs(turn.following.read - turn.steps[0].context) <= BLOCK_TOKENS)
    firsts = {turn.following for turn in turns if turn.falls()}
    # After the first turn a summary would look the same, so only a later turn can tell.
    return firsts if any(reads_history(step.read, steps[0].opening) for step in firsts) else set()


def _turns(calls: list[Call]) -> list[_Turn]:
    """The turns that used tools, leaving out the final turn."""
    starts = [0, *(at for at, call in enumerate(calls[:-1], 1) if not call.asks_tools)]
    return [_Turn(calls[start:end], calls[end]) for start, end in pairwise(starts) if end - start > 1]


def _forgets_results(turns: list[_Turn]) -> bool:
    """Nearly every turn begins just an answer and a message above where the one before began."""
    falling = [turn for turn in turns if turn.falls()]
    back = [turn for turn in falling if abs(turn.added) <= turn.steps[-1].reply + MESSAGE_TOKENS and turn.grows()]
    kept = sum(turn.following.context >= turn.steps[-1].context and turn.added > MESSAGE_TOKENS for turn in turns)
    if len(back) <= _BACK_FOR_EACH_KEPT * kept:
        return False
    builds_up = all(turn.added >= turn.steps[-1].written / 2 for turn in falling)
    if any(turn.may_be_summary() for turn in back):
        return builds_up and len(back) >= _HABIT
    if len(back) >= _HABIT:  # a window may also drop the oldest turns, so that nothing builds up
        return builds_up or not _has_trigger(back)
    # One or two such falls may also be summaries that have no span, so they must fit closely.
    is_close = back[0].added <= back[0].steps[-1].reply + TINY_TOKENS * len(back)
    return builds_up and is_close and not _has_trigger(back)


def _keeps_replies(turns: list[_Turn], first: Call) -> bool:
    """Whether each next prompt seems to include the reply before it, as it would a summary."""
    pairs = [(turn.following.context, turn.steps[-1].written) for turn in turns]
    has_room = all(size - reply / 2 >= first.context for size, reply in pairs)
    return has_room or pstdev(size - reply for size, reply in pairs) < 0.7 * pstdev(size for size, _ in pairs)


def _has_trigger(turns: list[_Turn]) -> bool:
    """The falls come at about one size, or after about one number of steps, which is more than a few."""
    heights, lengths = [turn.steps[-2].context for turn in turns], [len(turn.steps) for turn in turns[1:]]
    if any(len(turn.steps) <= _FEW_STEPS for turn in turns):
        return False
    if len(turns) < _HABIT:
        return all(is_about(turn.steps[-1].context, turn.steps[-1].usual_peak) for turn in turns)
    return not is_far_below(min(heights), max(heights)) or min(lengths) >= 0.85 * max(lengths)
