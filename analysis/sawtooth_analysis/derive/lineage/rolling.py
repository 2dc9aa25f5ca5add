"""Curves that dip all the time. A policy that trims a little at every step makes one compaction, not one a dip."""

from collections.abc import Iterator, Mapping
from itertools import pairwise, takewhile

from sawtooth_analysis.derive.content.reading import Reading
from sawtooth_analysis.derive.records import Call, Cut
from sawtooth_analysis.derive.sizes import cache_held, is_far_below

_SMALL_EDIT = 0.3  # of the context
_MIN_SLIDES = 4


def slide_starts(steps: list[Call]) -> Iterator[Call]:
    """The steps from which the cache holds only a fixed start, while the context keeps dipping. No dip need be deep."""
    for at, (before, step) in enumerate(pairwise(steps), 1):
        if 0 < step.read < before.read / 2 and before.asks_tools:
            stretch = steps[at - 1 : at + 2 * _MIN_SLIDES]
            dips = sum(b.context < a.context and a.asks_tools for a, b in pairwise(stretch))
            if dips >= 2 and all(later.read in (0, step.read) for later in stretch[1:]):
                yield step


def mark_slides(steps: list[Call]) -> None:
    """Give `evidence` to the steps after a cut that go on editing the history, and so miss the cache."""
    cuts = [at for at, step in enumerate(steps) if step.relation == "cut"]
    for start, end in pairwise([*cuts, len(steps)]):
        stretch = list(takewhile(lambda pair: _is_edited(*pair), pairwise(steps[start:end])))
        if 5 * sum(step.context <= before.context for before, step in stretch) >= len(stretch):
            for _, step in stretch:
                step.evidence = "slide"


def without_rolling_edits(cuts: list[Cut], steps: list[Call], readings: Mapping[Call, Reading]) -> list[Cut]:
    """Keep the first edit of each run, and mark as `rolling` those of a window that slides."""
    if not cuts:
        return cuts
    kept = [cuts[0], *(cut for last, cut in pairwise(cuts) if not _rolls_on(last, cut, steps, readings))]
    pairs = list(pairwise(step for step in steps if step.context))
    dips = [(a, b) for a, b in pairs if b.context < a.context and b.parent in (None, a.at) and not a.thinking]
    if not _are_of_any_size(dips):
        return kept
    since = [(a, b) for a, b in pairs if b.step >= dips[0][1].step]
    trims = [cut for cut in kept if cut.evidence in ("drop", "content") and cut.kind in ("unknown", "truncate")]
    if 4 * len(dips) >= len(since):
        # A window that slides at most steps drops about what one added. A much deeper fall is another compaction.
        most = 2 * max(b.context - a.context for a, b in pairs)
        for cut in trims:
            cut.rolling = (cut.tokens_before or 0) - (cut.tokens_after or 0) <= most
        first = next((cut for cut in trims if cut.rolling), None)
        return [cut for cut in kept if cut is first or not (cut.rolling and cut.evidence == "drop")]
    if all(a.turn != b.turn for a, b in dips) and 2 * len(dips) >= sum(a.turn != b.turn for a, b in since):
        for cut in trims:  # the window slides at most turns
            cut.rolling = True
    return kept


def are_unrelated(calls: list[Call]) -> bool:
    """Prompts that ask for no tool and jump up and down, as when documents are handled one after another."""
    if any(call.asks_tools or call.from_transcript or call.previous_response_id for call in calls):
        return False
    dips = [(a, b) for a, b in pairwise(calls) if b.context < a.context and not cache_held(b.read, b.context)]
    halvings = sum(b.context < a.context / 2 for a, b in dips)
    return 4 * len(dips) >= len(calls) and halvings >= 2 and _are_of_any_size(dips)


def drops_attachments(calls: list[Call]) -> bool:
    """Each prompt ends in something that the next one lacks, such as a screenshot or retrieved passages.

    The context then dips all the time, while the cache holds ever more of a history that is intact.
    """
    cached = [call for call in calls if call.read]
    lagging = [b for a, b in pairwise(cached) if a.read < b.read and not cache_held(b.read, a.context)]
    is_habit = len(lagging) >= max(_MIN_SLIDES, 0.8 * (len(cached) - 1))
    return is_habit and sum(b.is_below(a) for a, b in pairwise(calls)) >= 2


def _are_of_any_size(dips: list[tuple[Call, Call]]) -> bool:
    """Under a trigger in tokens, no fall begins far below another, or below where another one landed."""
    if len(dips) < _MIN_SLIDES:
        return False
    starts = [before.context for before, _ in dips]
    return is_far_below(min(starts), max(starts)) and min(starts) <= max(after.context for _, after in dips)


def _rolls_on(last: Cut, cut: Cut, steps: list[Call], readings: Mapping[Call, Reading]) -> bool:
    """The cut only continues the run of edits that the `last` one belongs to."""
    if cut.kind == "summary" or cut.after_step >= len(steps):
        return False
    # Where the messages show both steps, there is no need to guess.
    earlier, now = (readings.get(step) for step in steps[cut.after_step - 1 : cut.after_step + 1])
    if now and now.is_trim and earlier and (earlier.edit_is_certain or earlier.is_intact):
        return earlier.is_trim
    if cut.tokens_before and cut.tokens_after and cut.tokens_after <= (1 - _SMALL_EDIT) * cut.tokens_before:
        return False
    between = pairwise(steps[last.after_step : cut.after_step])
    if last.kind != "summary" and all(_is_edited(before, step) for before, step in between):
        return True
    # Without cache counts, the sign of a plateau is that the context has hardly grown since the last edit.
    return cut.evidence == "drop" and 0 < (cut.tokens_before or 0) < 1.1 * (last.tokens_after or 0)


def _is_edited(before: Call, step: Call) -> bool:
    lost_cache = (before.read > 0 or step.read > 0) and not cache_held(step.read, before.context)
    return step.context > 0 and (step.context <= before.context or lost_cache)
