"""How each step relates to the history before it. A fall that nothing here explains is left for `cuts`."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise

from sawtooth_analysis.columns import IDLE_SECONDS, MIN_TOOL_CALL_TOKENS
from sawtooth_analysis.derive.content.reading import Reading
from sawtooth_analysis.derive.lineage.rolling import drops_attachments
from sawtooth_analysis.derive.lineage.turns import trimmed
from sawtooth_analysis.derive.records import Call, Relation
from sawtooth_analysis.derive.sizes import (
    FALL,
    FALL_AT_NEW_MODEL,
    MESSAGE_TOKENS,
    SLIGHT_FALL,
    TINY_TOKENS,
    is_about,
    is_fall,
    reads_history,
)

# The least fall that is a cut, where something else may explain a smaller one.
_FALL_AT_NEW_TURN = 0.2
_FALL_AT_RESUME = 0.3  # a history that is rebuilt from disk loses reminders, images and old results
_FALL_IN_TRANSCRIPT = 0.5  # which records every summary
_REST_NS = 3_600 * 10**9
_NEAR, _LOOKBACK = 3, 2_000  # steps

_Answer = tuple[Relation, Call | None]  # with the step that it extends


@dataclass
class History:
    steps: list[Call]  # those of one thread whose context is known
    told: Container[Call]  # the steps after a compaction that a marker, a summariser, an overflow or the messages show
    reset: Container[Call]  # the steps after a recorded reset
    interrupted: Container[Call]  # the steps after a person's interrupt
    readings: Mapping[Call, Reading]
    is_marking: bool  # the agent records its compactions
    _cut_from: dict[Call, int] = field(default_factory=dict)  # for each step after a cut, the size before it

    @cached_property
    def _by_place(self) -> dict[int | None, Call]:
        return {step.at: step for step in self.steps}

    @cached_property
    def _trimmed(self) -> set[Call]:
        return trimmed(self.steps)

    @cached_property
    def _drops_attachments(self) -> bool:
        return drops_attachments(self.steps)

    def relate(self) -> list[Call]:
        """Give each step its `relation`, other than `cut`. The result is the steps whose fall nothing explains."""
        drops = []
        for at, (before, step) in enumerate(pairwise(self.steps), 1):
            if step in self.told:
                self._cut_from[step] = before.context
            elif step in self.reset:
                step.relation, step.extends_step = "fresh", None
            elif step.context >= before.context and step.parent in (None, before.at):
                continue
            elif answer := self._explain(at, before, step):
                step.relation, extended = answer
                if extended is not before:
                    step.extends_step = extended.step if extended else None
            else:
                self._cut_from[step], step.evidence = before.context, "drop"
                drops.append(step)
        return drops

    def _explain(self, at: int, before: Call, step: Call) -> _Answer | None:
        """Why the step does not simply add to the one before, if anything but a cut explains it. Strongest first."""
        if step.evidence == "job":
            return "fresh", None
        linked, reading = self._by_place.get(step.parent), self.readings.get(step)
        if linked not in (None, before) and step.evidence in ("parent", "content"):
            return "rewind", linked
        thinking = self._dropped_thinking(at) if step.turn != before.turn else 0
        if 0 < before.context - step.context <= thinking:
            return "grows", before
        is_known_to_follow = (reading and reading.is_intact) or (linked is before and step.evidence == "parent")
        if linked and not is_known_to_follow and step.evidence in ("cache", "turn"):
            return "grows" if linked is before else "rewind", linked
        if not self._is_real_fall(at, thinking):
            return "grows", before
        if not is_known_to_follow and (answer := self._starts_again(at)):
            return answer
        if step in self._trimmed:
            return "grows", before
        return ("resumed", before) if self._is_resumed(before, step) else None

    def _turn_before(self, at: int) -> list[Call]:
        start = at - 1
        while start and self.steps[start - 1].turn == self.steps[at - 1].turn:
            start -= 1
        return self.steps[start:at]

    def _dropped_thinking(self, at: int) -> int:
        """The most that can have left the prompt as the last turn ended."""
        turn = self._turn_before(at)
        # Some emitters write zero where the provider does not count thinking apart.
        thinking = sum(step.thinking or 0 for step in turn) or sum(step.reply for step in turn)
        # What a turn drops of itself cannot take the context below where the turn began. Some drop older thinking too.
        last = turn[-1].context
        return min(thinking, max(last - min(step.context for step in turn), int(0.3 * last)))

    def _is_real_fall(self, at: int, thinking: int) -> bool:
        """The fall is more than dropped thinking, a shorter system prompt or another tokeniser account for."""
        before, step = self.steps[at - 1 : at + 1]
        fall, reading = before.context - step.context - thinking, self.readings.get(step)
        if reading and reading.is_intact and fall - reading.most_standing_fall < TINY_TOKENS:
            return False
        if self._drops_attachments and not self._cache_goes_back(at):
            return False
        new_turn = step.turn != before.turn
        new_model = None not in (step.model, before.model) and step.model != before.model
        least = FALL_AT_NEW_MODEL if new_model else _FALL_AT_NEW_TURN if new_turn else FALL
        is_more_than_thinking = is_fall(before.context, step.context + thinking, SLIGHT_FALL)
        if is_more_than_thinking and is_fall(before.context, step.context, least):
            return True
        if fall < max(SLIGHT_FALL * before.context, TINY_TOKENS) or new_model:
            return False
        # A small fall needs the cache to bear it out. A read of nothing, or one after a pause, may be an expiry.
        if step.read == before.read:
            return False  # the cache never held more
        reads_only_opening = 0 < step.read < 0.75 * step.context and not reads_history(step.read, self.steps[0].opening)
        turn = self._turn_before(at) if new_turn else []
        hides_thinking = any(other.asks_tools and other.reply < MIN_TOOL_CALL_TOKENS for other in turn)
        return reads_only_opening and not hides_thinking and step.start_ns - before.start_ns <= IDLE_SECONDS * 10**9

    def _cache_goes_back(self, at: int) -> bool:
        """Whether less is read from the cache from here on. It takes a few steps, since any one may read nothing."""
        earlier = max(step.read for step in self.steps[max(at - _NEAR, 0) : at])
        return next((step.read for step in self.steps[at : at + _NEAR] if step.read), 0) < earlier

    def _starts_again(self, at: int) -> _Answer | None:
        """A fresh start, or a rewind that no cache read shows. A fall from where compactions begin is neither."""
        before, step = self.steps[at - 1 : at + 1]
        new_run = step.run != before.run and step.trace == before.trace
        latest_peak = next(reversed(self._cut_from.values()), None)
        is_at_peak = is_about(before.context, step.usual_peak) or is_about(before.context, latest_peak)
        if is_at_peak or not (new_run or step.turn != before.turn):
            return None
        opening = self.steps[0].opening
        is_opening = any(
            size and abs(step.context - size) <= min(TINY_TOKENS, 0.05 * size) for size in (opening, step.usual_opening)
        )
        # A prompt that came almost whole from the cache goes back to before the first step that was traced.
        is_all_read = reads_history(step.read, opening) and step.context - step.read <= MESSAGE_TOKENS
        if is_opening or is_all_read or (new_run and step.context <= 1.05 * opening):
            return "fresh", None
        earlier = None if step.read else self._before_turn_of_same_size(at)
        return ("rewind", earlier) if earlier else None

    def _before_turn_of_same_size(self, at: int) -> Call | None:
        """The step before an earlier turn that began at this size, where turns are too far apart for chance."""
        size, later = self.steps[at].context, self.steps[at - 1].context
        for place in range(at - 1, max(0, at - _LOOKBACK), -1):
            before, first = self.steps[place - 1], self.steps[place]
            if first.turn != before.turn:
                slack = min(TINY_TOKENS, (later - first.context) / 40)
                if abs(first.context - size) <= slack and first.relation == "grows" and first not in self._cut_from:
                    return before
                later = first.context
        return None

    def _is_resumed(self, before: Call, step: Call) -> bool:
        """The agent may have rebuilt its history for a person's turn, and the fall is too small for a summary."""
        has_rested = step.start_ns - before.end_ns > _REST_NS
        is_persons_turn = has_rested or step.turn != before.turn or step in self.interrupted
        if step.from_transcript:
            least = _FALL_IN_TRANSCRIPT if is_persons_turn else FALL
        elif has_rested or (is_persons_turn and self.is_marking):
            least = _FALL_AT_RESUME
        else:
            return False
        return not is_fall(before.context, step.context, least)
