"""Counts that are not the size of one prompt. Each is billed, but its step's context is unknown.

Left on the curve, the fall from such a count would pass for a compaction, and its height for the trigger.
"""

from collections.abc import Container
from functools import cached_property
from itertools import pairwise
from statistics import median

from sawtooth_analysis.derive.records import Call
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


class Spikes:
    """Among one thread's sized steps. Those `told` follow a known compaction, and those `shown` a captured one."""

    def __init__(self, steps: list[Call], told: Container[Call], shown: Container[Call]) -> None:
        self._steps, self._told, self._shown = steps, told, shown
        self.inflated: list[Call] = []
        self.folded: list[tuple[Call, Call]] = []  # each with the next step
        for at in range(2, len(steps)):
            if steps[at].context < steps[at - 1].context:
                self._explain_fall(at)
        if len(steps) > 1 and self._reads_history_twice(*steps[-2:]):
            self.inflated.append(steps[-1])

    def _explain_fall(self, at: int) -> None:
        before, spike, after = self._steps[at - 2 : at + 1]
        if after in self._told or (after.evidence not in (None, "cache") and after.parent != spike.at):
            return
        if spike.window and spike.context > spike.window and _goes_on_as_before(before, spike, after):
            spike.is_beyond_window = not sums_passes(before, spike, after)
            self.inflated.append(spike)
        elif summed := self._summed(at):
            self.inflated += summed
        elif self._holds_a_summariser(before, spike, after):
            self.folded.append((spike, after))

    def _summed(self, at: int) -> list[Call]:
        steps = self._steps
        for start in range(at - 1, max(0, at - 1 - _MAX_SUMMED_STEPS), -1):
            before, run = steps[start - 1], steps[start:at]
            if all(sums_passes(before, spike, steps[at]) for spike in run) and run[0].parent in (None, before.at):
                return run
        return []

    def _reads_history_twice(self, before: Call, last: Call) -> bool:
        """With no step to follow, only that shows a sum of passes."""
        is_twice = 1.9 * before.context <= last.read <= last.context <= 2.2 * before.context
        return is_twice and last not in self._told and last.parent in (None, before.at)

    def _holds_a_summariser(self, before: Call, spike: Call, after: Call) -> bool:
        """A compaction's own call has no span, and its usage was added to the step after it.

        That step's count is then the old history plus the new prompt, and its reply includes the summary. Any one
        sign has other causes, so those in favour must outnumber those against by two.
        """
        is_cut = is_fall(before.context, after.context) or spike in self._told
        if not (is_cut and is_fall(spike.context, after.context)):
            return False
        growth, reply = self._usual
        writes_summary = spike.written >= max(_LONG_REPLY * reply, _MIN_SUMMARY_TOKENS)
        jumps = spike.context - before.context - before.reply >= max(0.75 * after.context, 2 * growth)
        is_shown = spike in self._shown and spike.context > before.context  # the messages were cut, and the count rose
        if not (writes_summary or jumps or is_shown):
            return False
        support = writes_summary + jumps + is_shown + (spike in self._told)
        may_be_rewind = after.evidence == "cache" and after.turn != spike.turn
        return support - may_be_rewind + self._cache_support(before, spike, after) >= 2

    def _cache_support(self, before: Call, spike: Call, after: Call) -> int:
        """A cut sends the cache back to the opening. Did that happen at the spike, or at the step after it?"""
        opening = self._steps[0].opening
        if spike.reads_beyond(before):
            at_spike = 2  # it read two prompts
        elif cache_held(spike.read, before.context):
            at_spike = -1
        elif before.read > opening + BLOCK_TOKENS:
            at_spike = 2 if 0 < spike.read <= opening + BLOCK_TOKENS else 1  # a cache may also just expire
        else:
            at_spike = 0
        at_next = 1 if after.read > opening + BLOCK_TOKENS else -1 if 0 < after.read <= opening else 0
        return at_spike + at_next

    @cached_property
    def _usual(self) -> tuple[float, float]:
        """A step's growth, and its reply without thinking."""
        growths = [b.context - a.context for a, b in pairwise(self._steps) if b.context > a.context]
        return median(growths or [0]), median(step.written for step in self._steps)
