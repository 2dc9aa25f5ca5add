"""Counts that are not the size of one prompt. Each is billed, but its step's context is unknown.

Left on the curve, the fall from such a count would pass for a compaction, and its height for the trigger.
"""

from collections.abc import Container, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from statistics import median

from sawtooth_analysis.derive.content.reading import Reading
from sawtooth_analysis.derive.records import Call, Sign
from sawtooth_analysis.derive.sizes import BLOCK_TOKENS, cache_held, is_fall

_MAX_SUMMED_STEPS = 3  # in a row
_MIN_SUMMARY_TOKENS = 100
_LONG_REPLY = 3  # times the thread's median


def sums_passes(before: Call, spike: Call, after: Call) -> bool:
    """The count adds up several passes over one history, which the next step takes up from where it was."""
    passes = spike.context // before.context
    if passes < 2 or not _goes_on_as_before(before, spike, after):
        return False
    is_multiple = spike.context <= 1.02 * passes * after.context and after.context <= 1.25 * before.context
    return spike.read > 1.5 * before.context or (passes <= 3 and is_multiple)


def _goes_on_as_before(before: Call, spike: Call, after: Call) -> bool:
    lost_history = 0 < after.read < before.context - BLOCK_TOKENS
    return before.context <= after.context < spike.context / 1.5 and not lost_history


@dataclass
class Spikes:
    steps: list[Call]  # those of one thread whose context is known
    told: Container[Call]  # the steps that follow a known compaction
    readings: Mapping[Call, Reading]

    def set_aside(self) -> list[tuple[int, Sign]]:
        """Take the spikes off the curve. For each that includes a summariser, give the gap and sign of its cut."""
        steps = self.steps
        spikes: list[Call] = []
        folded: list[tuple[Call, Call]] = []  # a spike that includes a summariser, and the next step
        for at, (before, spike, after) in enumerate(zip(steps, steps[1:], steps[2:], strict=False), 2):
            if after.context >= spike.context or after in self.told:
                continue
            if after.evidence not in (None, "cache") and after.parent != spike.at:
                continue
            if spike.window and spike.context > spike.window and _goes_on_as_before(before, spike, after):
                spike.is_beyond_window = not sums_passes(before, spike, after)
                spikes.append(spike)
            elif summed := self._summed(at):
                spikes += summed
            elif self._holds_a_summariser(before, spike, after):
                spikes.append(spike)
                folded.append((spike, after))
        if len(steps) > 1 and self._reads_history_twice(*steps[-2:]):
            spikes.append(steps[-1])
        for spike in spikes:
            spike.context, spike.is_set_aside = 0, True
        signs = []
        for spike, after in folded:
            after.parent = after.evidence = None  # if its cache read matched an earlier prompt, that was chance
            floor = after.read if self._reads_past_opening(after) else None  # it read the spike's true prompt
            signs.append((spike.step - 1, Sign("drop", "summary", tokens_after=floor)))
        return signs

    def _summed(self, at: int) -> list[Call]:
        """The steps just before that one, if the count of each adds up several passes."""
        steps = self.steps
        for start in range(at - 1, max(0, at - 1 - _MAX_SUMMED_STEPS), -1):
            before, run = steps[start - 1], steps[start:at]
            if all(sums_passes(before, spike, steps[at]) for spike in run) and run[0].parent in (None, before.at):
                return run
        return []

    def _reads_history_twice(self, before: Call, last: Call) -> bool:
        """No step follows the last, so only its cache read can show that it adds up two passes."""
        is_twice = 1.9 * before.context <= last.read <= last.context <= 2.2 * before.context
        return is_twice and last not in self.told and last.parent in (None, before.at)

    def _holds_a_summariser(self, before: Call, spike: Call, after: Call) -> bool:
        """A compaction's own call has no span, and its usage was added to the step after it.

        That step's count is then the old history plus the new prompt, and its reply includes the summary. Any one
        sign has other causes, so those in favour must outnumber those against by two.
        """
        is_cut = is_fall(before.context, after.context) or spike in self.told
        if not (is_cut and is_fall(spike.context, after.context)):
            return False
        growth, reply = self._usual
        writes_summary = spike.written >= max(_LONG_REPLY * reply, _MIN_SUMMARY_TOKENS)
        jumps = spike.context - before.context - before.reply >= max(0.75 * after.context, 2 * growth)
        reading = self.readings.get(spike)
        # The messages were cut, and yet the count rose.
        is_shown = reading is not None and reading.edit_is_certain and spike.context > before.context
        if not (writes_summary or jumps or is_shown):
            return False
        support = writes_summary + jumps + is_shown + (spike in self.told)
        may_be_rewind = after.evidence == "cache" and after.turn != spike.turn
        return support - may_be_rewind + self._cache_support(before, spike, after) >= 2

    def _cache_support(self, before: Call, spike: Call, after: Call) -> int:
        """A cut sends the cache back to the opening. Did that happen at the spike, or at the step after it?"""
        if spike.reads_beyond(before):
            at_spike = 2  # it read two prompts
        elif cache_held(spike.read, before.context):
            at_spike = -1
        elif self._reads_past_opening(before):
            at_spike = 2 if spike.read and not self._reads_past_opening(spike) else 1  # a cache may also just expire
        else:
            at_spike = 0
        at_next = 1 if self._reads_past_opening(after) else -1 if 0 < after.read <= self.steps[0].opening else 0
        return at_spike + at_next

    def _reads_past_opening(self, step: Call) -> bool:
        return step.read > self.steps[0].opening + BLOCK_TOKENS

    @cached_property
    def _usual(self) -> tuple[float, float]:
        """A step's growth, and its reply without thinking."""
        growths = [b.context - a.context for a, b in pairwise(self.steps) if b.context > a.context]
        return median(growths or [0]), median(step.written for step in self.steps)
