"""What failed, interrupted and redundant tool calls say of context and compaction."""

from sawtooth_analysis.advice.trouble import STEPS_AFTER_COMPACTION, Rise, Trouble
from sawtooth_reports.words import counted

PROXY = "Trouble is a tool call that fails, is interrupted or is redundant. It only stands in for outcomes."
_IN_LONG_CONTEXTS = "for each 100k tokens of context"
_AFTER_COMPACTION = f"in the {STEPS_AFTER_COMPACTION} steps after a compaction"


def _points(share: float | None) -> str:
    points = 100 * (share or 0)
    return f"{points:.1f}" if points >= 0.1 else f"{points:.2f}"


def rise(found: Rise, *, with_context: bool) -> str:
    when = _IN_LONG_CONTEXTS if with_context else _AFTER_COMPACTION
    likely = f"95% interval {_points(found.low)} to {_points(found.high)}"
    return f"The share of tool calls that go wrong rises by {_points(found.change)} points {when} ({likely})."


def findings(trouble: Trouble) -> list[str]:
    """Nothing where there are too few calls to tell."""
    rises = {True: trouble.with_context, False: trouble.after_compaction}
    said = [rise(own, with_context=with_context) for with_context, own in rises.items() if own.verdict == "rises"]
    calm = {"in long contexts ({} per 100k)": rises[True], "after a compaction ({})": rises[False]}
    bounds = [
        words.format(f"at most {max(100 * (own.high or 0), 0.1):+.1f} points")
        for words, own in calm.items()
        if own.verdict == "no_rise"
    ]
    among = f"{trouble.calls:,} tool calls in {trouble.tasks:,} tasks"
    no_rise = f"Of {among}, the share that goes wrong shows no rise {' or '.join(bounds)}."
    return said + [no_rise] * bool(bounds)


def message(trouble: Trouble) -> str:
    too_few = f"{counted(trouble.calls, 'tool call')}, or their tasks, are too few to tell whether trouble rises."
    return " ".join([*(findings(trouble) or [too_few]), PROXY])
