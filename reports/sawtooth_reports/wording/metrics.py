"""The figures by which an agent is followed, and how they compare."""

from collections.abc import Callable, Iterable, Iterator
from typing import Literal, NamedTuple

from sawtooth_analysis.advice.comparison.compare import Contrast
from sawtooth_analysis.advice.comparison.metrics import Comparison, Judged, Lack, Verdict
from sawtooth_reports.words import counted, dollars, percent

Tone = Literal["critical", "warning", "info", "good", "plain"]
PAYBACK = "A compaction pays back once the smaller context has saved what the summary and the new cache cost."
_UNKNOWN_COST = (
    "The whole cost, and so the payback, is unknown where the summariser's call is not in the traces, or a call has no"
    ' price or size. "At least" is what writing the cache again cost.'
)
_UNKNOWN_PAUSE = "The pause is unknown where no span times the compaction."


class Label(NamedTuple):
    title: str
    show: Callable[[float | None], str]
    lack: str = ""  # why it can be unknown


def _number(value: float | None) -> str:
    return "unknown" if value is None else f"{value:.2f}" if abs(value) < 10 else f"{value:,.0f}"


LABELS = {
    "success_rate": Label("Success", percent),
    "long_task_success_rate": Label("Success on long tasks", percent, "no long task has an outcome"),
    "cost_per_task": Label("Cost per task", dollars, "no prices or no token counts"),
    "cost_per_success": Label("Cost per success", dollars),
    "compactions_per_task": Label("Compactions per task", _number, "no steps in the traces"),
    "repeated_call_rate": Label("Repeated tool calls", percent, "no tool arguments in the traces"),
    "cached_share": Label("Cached share", percent, "no cache counts in the traces"),
}
CHANGES: dict[Verdict, tuple[str, Tone]] = {
    "better": ("Better", "good"),
    "worse": ("Worse", "critical"),
    "no_change": ("No clear change", "plain"),
    "too_few": ("Too few tasks to tell", "plain"),
}
_LACKS: dict[Lack, str] = {
    "tasks": "no tasks",
    "outcomes": "no outcomes",
    "long_outcomes": "no long task with an outcome",
    "successes": "no success",
    "usage": "no token counts",
    "prices": "no price",
    "arguments": "no tool arguments",
    "cache_counts": "no cache counts",
}
_COVERED = {
    "success_rate": "no outcome",
    "cost_per_task": "no price or no token counts",
    "cached_share": "no cache counts",
}


def judgement(change: Comparison) -> tuple[str, Tone]:
    """The verdict, or why there is none."""
    if change.lack is None:
        return CHANGES[change.verdict]
    return _LACKS[change.lack].capitalize() + " on one side" * change.is_known, "plain"


def interval(change: Comparison) -> str:
    """Of the change. One of a share is in points, which no one can take for a part of the share itself."""
    if change.low is None or change.high is None:
        return ""
    show = LABELS[change.name].show
    low, high = (f"{'+' * (end > 0)}{show(end)}" for end in (change.low, change.high))
    return f"{low.removesuffix('%')} to {high.removesuffix('%')}" + " points" * (show is percent)


def coverage(contrast: Contrast, *, is_paired: bool = False) -> Iterator[str]:
    """The figures that are missing on both sides, and those that leave tasks out."""
    if not (contrast.judged.tasks_before and contrast.judged.tasks_after):
        return
    missing: dict[Lack, list[str]] = {}
    for change in contrast.judged.metrics:
        title = LABELS[change.name].title
        if change.lack and not change.is_known:
            missing.setdefault(change.lack, []).append(title.lower())
        elif not change.lack and change.name in _COVERED and is_paired:
            if fewer := contrast.judged["compactions_per_task"].tasks_before - change.tasks_before:  # that has them all
                yield f"{title} leaves out {counted(fewer, 'pair')}, with {_COVERED[change.name]} on a side."
        elif not change.lack and change.name in _COVERED:
            before, after = (
                contrast.judged.tasks_before - change.tasks_before,
                contrast.judged.tasks_after - change.tasks_after,
            )
            if before or after:
                left_out = f"{counted(before, 'task')} before and {after:,} after"
                yield f"{title} leaves out {left_out}, with {_COVERED[change.name]}."
    for lack, titles in missing.items():
        yield f"Unknown, with {_LACKS[lack]}: {', '.join(titles)}."


def seconds(length: float | None) -> str:
    return "unknown" if length is None else "under 1 s" if length < 1 else f"{length:,.0f} s"


def compaction_cost(cost_usd: float | None, rewrite_cost_usd: float | None) -> str:
    return dollars(rewrite_cost_usd, at_least=True) if cost_usd is None and rewrite_cost_usd else dollars(cost_usd)


def why_unknown(costs_and_pauses: Iterable[tuple[float | None, float | None]]) -> list[str]:
    """To go under a table of compactions."""
    columns = zip((_UNKNOWN_COST, _UNKNOWN_PAUSE), zip(*costs_and_pauses, strict=True), strict=False)
    return [reason for reason, values in columns if None in values]


def steps(count: float | None) -> str:
    return "unknown" if count is None else counted(count, "step")


def side_names(contrast: Contrast) -> list[str]:
    return [
        side if isinstance(side, str) else f"{word} {side:%Y-%m-%d %H:%M}".removesuffix(" 00:00")
        for word, side in (("before", contrast.before), ("from", contrast.after))
    ]


def _moved(change: Comparison) -> str:
    label, way = LABELS[change.name], "rose" if (change.after or 0) > (change.before or 0) else "fell"
    return f"{label.title} {way} from {label.show(change.before)} to {label.show(change.after)}"


def unjudged(judged: Judged) -> Iterator[tuple[str, str]]:
    """Which of success and cost a gate could not judge, or only for some tasks, and why."""
    whole = judged["compactions_per_task"]  # every task has this figure
    for figure, change in (("cost", judged["cost_per_task"]), ("success", judged.success)):
        if not change.is_tested:
            yield figure, _LACKS[change.lack] if change.lack else "too few tasks"
        elif fewer := max(whole.tasks_before - change.tasks_before, whole.tasks_after - change.tasks_after):
            yield figure, f"in {counted(fewer, 'task')} with {_COVERED[change.name]}"


def at_gate(judged: Judged) -> str:
    """Any figure that is worse fails it. A pass says how much harm the tasks were too few to see."""
    if judged.regressions:
        return " ".join(["Worse.", *(f"{_moved(change)}." for change in judged.regressions)])
    success, cost = judged.success, judged["cost_per_task"]
    if not judged.is_tested or (judged.verdict != "too_few" and cost.is_tested):
        return overall(judged)
    risks = []
    if success.verdict == "too_few" and success.low is not None:
        risks.append(f"a loss of {counted(-100 * success.low, 'point')} of success")
    if cost.verdict == "too_few" and cost.before and (cost.high or 0) > 0:
        risks.append(f"a rise in cost of {percent((cost.high or 0) / cost.before)}")
    unseen = f", though so few tasks cannot rule out {' or '.join(risks)}" * bool(risks)
    subject = "Not" if cost.is_tested else "Cost was not judged. Success is not"
    return f"{subject} clearly worse{unseen}." + f" {_moved(cost)}." * cost.is_clear


def overall(judged: Judged) -> str:
    """The verdict on two groups of tasks, and the figure that decides it."""
    change, cost = judged.deciding, judged["cost_per_task"]
    if change.lack:
        return f"No verdict: {judgement(change)[0].lower()}."
    if change.is_clear:
        return f"{CHANGES[change.verdict][0]}. {_moved(change)}."
    if change is judged.success and cost.is_clear:
        return f"{_moved(cost)}, but there are too few tasks to tell whether success changed."
    return f"{CHANGES[change.verdict][0]}."
