"""One thread's compactions: where each sign of one falls, and what the steps around it show."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from operator import attrgetter

from msgspec.structs import replace

from sawtooth_analysis.derive.content.reading import Reading
from sawtooth_analysis.derive.lineage.relations import History
from sawtooth_analysis.derive.lineage.rolling import are_unrelated, mark_slides, slide_starts, without_rolling_edits
from sawtooth_analysis.derive.lineage.spikes import Spikes
from sawtooth_analysis.derive.records import Call, Cut, Failure, Marker, Sign
from sawtooth_analysis.derive.sizes import BLOCK_TOKENS, FALL, cache_held

_EVIDENCE = ("marker", "summariser", "content", "overflow", "drop")  # strongest first
_DISCARDED = "The summary was discarded, and the history went on uncut."

# A gap lies between two steps, and has the number of the step before it.
Gaps = dict[int, list[Sign]]
Placed = list[tuple[int, Marker]]  # each with its gap


def find_cuts(
    calls: list[Call], steps: list[Call], markers: Placed, readings: Mapping[Call, Reading]
) -> tuple[list[Cut], list[Failure]]:
    """Also gives each step its `relation`."""
    attempts, gaps = _by_gap(_attempts(calls, markers)), _by_gap(_shown(calls, steps, readings))
    sized = [step for step in steps if step.context]
    if not (attempts or gaps) and are_unrelated(sized):
        for step in sized:
            step.relation, step.extends_step = "fresh", None
        return [], []
    failed = {gap: [sign for sign in signs if sign.failed] for gap, signs in attempts.items()}
    claimed = {gap: signs for gap, signs in attempts.items() if _has_worked(signs)}

    for gap, sign in Spikes(sized, _following(sized, [*claimed, *gaps]), readings).set_aside():
        gaps[gap].append(sign)
    sized = [step for step in sized if step.context]
    history = History(
        sized,
        told=_following(sized, [*claimed, *gaps]),
        reset=_following(sized, (gap for gap, marker in markers if marker.event == "reset")),
        interrupted=_following(sized, (gap for gap, marker in markers if marker.event == "interrupt")),
        readings=readings,
        is_marking=any(sign.evidence == "marker" for signs in attempts.values() for sign in signs),
    )
    for step in (*history.relate(), *slide_starts(sized)):
        gaps[step.step - 1].append(Sign("drop"))

    for gap, signs in claimed.items():
        if _is_uncut(steps, gap, readings):
            falls_next = any(sign.evidence in ("drop", "content") for sign in gaps.get(gap + 1, ()))
            if falls_next and gap + 1 not in claimed:
                gap += 1
            else:
                signs, discarded = _without_discarded(signs, steps, gap)
                failed[gap] += discarded
        gaps[gap] += signs
    cuts = [_cut(calls[0], steps, gap, signs, readings) for gap, signs in sorted(gaps.items()) if signs]
    cuts = without_rolling_edits(cuts, steps, readings)
    for cut in cuts:
        if cut.after_step < len(steps):
            steps[cut.after_step].relation, steps[cut.after_step].evidence = "cut", cut.evidence
        for sign in gaps[cut.after_step]:
            if sign.summariser:
                sign.summariser.summarises_for = cut.after_step
    mark_slides(steps)
    return cuts, [_failure(calls[0], gap, signs) for gap, signs in sorted(failed.items()) if signs]


def correct_by_neighbours(calls: list[Call]) -> None:
    """Use the steps on either side to tell why a request was refused, and to discard a count that is a sum."""
    before, refused = 0, []
    for call in calls:
        if call.error_kind == "rejected":
            refused.append(call)
        if not (call.step and call.context):
            continue
        # The Anthropic SDK does not say why a request was bad. If a much shorter one then passed, it was too long.
        while refused:
            refused.pop().error_kind = "overflow" if call.context < (1 - FALL) * before else "rejected"
        # Some emitters add a server-side compaction to the input of its request, and do not say how much.
        is_inflated = call.compaction_kind == "summary" and not call.compacts_on_server and 0 < before <= call.context
        before = call.context
        if is_inflated:
            call.context = 0


def _by_gap(signs: Iterable[tuple[int, Sign]]) -> Gaps:
    gaps: Gaps = defaultdict(list)
    for gap, sign in signs:
        gaps[gap].append(sign)
    return gaps


def _following(sized: list[Call], gaps: Iterable[int]) -> set[Call]:
    """The first step after each gap whose context is known. Only there can a fall show."""
    return {sized[at] for gap in gaps if (at := bisect_right(sized, gap, key=attrgetter("step"))) < len(sized)}


def _attempts(calls: list[Call], markers: Placed) -> Iterator[tuple[int, Sign]]:
    """What the agent or its provider says that it did, which may have failed."""
    yield from ((gap, marker) for gap, marker in markers if marker.event == "compaction")
    was_flagged = False
    for call in calls:
        if call.role == "summariser":
            failure = call.failed, call.error_kind, call.error
            yield call.after_step, Sign("summariser", "summary", call.start_ns, call.end_ns, *failure, summariser=call)
        elif call.step:
            if call.compacts_on_server:
                yield call.step - 1, Sign("marker", "summary", on_server=True, summariser=call)
            elif call.step > 1 and (call.compaction_kind or (call.compacted and not was_flagged)):
                yield call.step - 1, Sign("marker", call.compaction_kind)
            was_flagged = was_flagged or bool(call.compacted)


def _has_worked(attempts: list[Sign]) -> bool:
    """Of the attempts between two steps, the last one of each sort says whether it worked."""
    in_order = sorted(attempts, key=lambda sign: (sign.end_ns, sign.failed))
    return not any({sign.evidence: sign.failed for sign in in_order}.values())


def _shown(calls: list[Call], steps: list[Call], readings: Mapping[Call, Reading]) -> Iterator[tuple[int, Sign]]:
    """The messages were cut, or a request was refused as too long and a shorter one then passed."""
    for step, reading in readings.items():
        if reading.edit_is_certain:
            yield step.step - 1, Sign("content", reading.edit)
    for call in calls:
        gap = call.after_step
        is_retried = call.failed and call.error_kind == "overflow" and 0 < gap < len(steps)
        if is_retried and 0 < steps[gap].context < (call.rejected_tokens or _last_size(steps, gap)):
            yield gap, Sign("overflow")


def _last_size(steps: list[Call], gap: int) -> int:
    return next((steps[at].context for at in reversed(range(gap)) if steps[at].context), 0)


def _is_uncut(steps: list[Call], gap: int, readings: Mapping[Call, Reading]) -> bool:
    """The step after a recorded compaction is no shorter, so the cut may come a step later, or never."""
    if gap >= len(steps) or ((reading := readings.get(steps[gap])) and reading.edit_is_certain):
        return False
    return 0 < _last_size(steps, gap) <= steps[gap].context


def _without_discarded(signs: list[Sign], steps: list[Call], gap: int) -> tuple[list[Sign], list[Sign]]:
    """The signs that stand, and the markers of a summary that was thrown away."""
    before, read = _last_size(steps, gap), steps[gap].read
    reads_all = cache_held(read, before) and read >= before - BLOCK_TOKENS
    came_out_larger = any(0 < (sign.tokens_before or 0) <= (sign.tokens_after or 0) for sign in signs)
    if not (reads_all or (came_out_larger and not read)):
        return signs, []
    standing = [sign for sign in signs if sign.kind != "summary" or sign.on_server]
    # A summariser alone may have been at work in the background, for later.
    markers = (sign for sign in signs if sign.evidence == "marker" and sign not in standing)
    return standing, [replace(marker, error=_DISCARDED) for marker in markers]


def _cut(first: Call, steps: list[Call], gap: int, signs: list[Sign], readings: Mapping[Call, Reading]) -> Cut:
    def stated(field: str) -> int | None:
        return max((value for sign in signs if (value := getattr(sign, field)) is not None), default=None)

    last = steps[gap - 1] if gap else None
    after = steps[gap] if gap < len(steps) else None
    signs = sorted(signs, key=lambda sign: (_EVIDENCE.index(sign.evidence), sign.kind != "summary", sign.start_ns))
    reading = readings.get(after) if after else None
    kinds = (*(sign.kind for sign in signs if sign.kind != "unknown"), reading.edit if reading else None)
    ended = stated("end_ns")
    pause = ended - min(sign.start_ns or ended for sign in signs) if ended else 0
    return Cut(
        task_id=first.task_id,
        thread=first.thread,
        after_step=gap,
        kind=next(filter(None, kinds), "unknown"),
        evidence=signs[0].evidence,
        manual=any(sign.manual for sign in signs),
        on_server=any(sign.on_server for sign in signs),
        overflowed=any(sign.evidence == "overflow" for sign in signs),
        model=last.model if last else None,
        new_turn=bool(last and after and not last.asks_tools),
        tokens_before=(last.context if last else 0) or stated("tokens_before"),
        tokens_after=(after.context if after else 0) or stated("tokens_after"),
        trigger_tokens=stated("trigger_tokens"),
        window_tokens=stated("window_tokens"),
        start_ns=last.end_ns if last else after.start_ns if after else None,
        pause_seconds=pause / 1e9 if pause > 0 else None,
        idle_seconds=max(after.start_ns - last.end_ns - pause, 0) / 1e9 if last and after else None,
    )


def _failure(first: Call, gap: int, signs: list[Sign]) -> Failure:
    def least(field: str) -> str | None:
        return min((value for sign in signs if (value := getattr(sign, field)) is not None), default=None)

    return Failure(first.task_id, first.thread, gap, least("kind") or "unknown", least("error_kind"), least("error"))
