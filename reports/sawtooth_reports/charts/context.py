"""Sawtooths against trigger and window: many tasks together, and one under another trigger."""

from collections.abc import Sequence

import altair as alt

from sawtooth_analysis.advice.policy import Policy
from sawtooth_analysis.advice.views.curves import TaskCurves
from sawtooth_analysis.advice.views.grounds import Example
from sawtooth_reports import theme
from sawtooth_reports.charts.parts import Chart, ceiling, largest, layered, levels, step_axis, token_axis, worded
from sawtooth_reports.words import tokens

TASK_CURVES_KEY = "The shade covers every task; the lines are a sample, with one of the longer tasks in bold."


def task_curves(
    curves: TaskCurves,
    policy: Policy,
    recommended: int | None = None,
    *,
    height: int = 240,
    beside: Sequence[tuple[TaskCurves, Policy]] = (),
) -> Chart:
    """The shade covers every task, faint lines are a sample, and one is bold. The scales fit those `beside` it too."""
    recommended = None if recommended == policy.fires_at else recommended
    all_drawn = [(curves, policy), *beside]
    top = max(ceiling(largest(own.outline["context_tokens"]), its, recommended) for own, its in all_drawn)
    axes = step_axis(largest(*(own.outline["step"] for own, _ in all_drawn))), token_axis("context_tokens", top)
    is_dot = len(curves.example) == 1
    return layered(
        alt.Chart(curves.outline).mark_area(color=theme.CONTEXT, opacity=0.07).encode(*axes),
        alt.Chart(curves.sample)
        .mark_line(color=theme.CONTEXT, opacity=0.25 if curves.tasks > 20 else 0.5, strokeWidth=0.8)
        .encode(*axes, alt.Detail("task_id:N")),
        alt.Chart(curves.example).mark_line(color=theme.CONTEXT, strokeWidth=2, point=is_dot).encode(*axes),
        *levels(policy, top, height, ("set to", recommended)),
        height=height,
    )


def example(task: Example, name: str = "set to", *, height: int = 300) -> Chart:
    """One task as it ran, and behind it the same work under the trigger that the line `name` marks."""
    series = {"As it ran": "context_tokens"}
    if task.trigger_tokens:
        series[f"Compacting at {tokens(task.trigger_tokens)}"] = "replayed_tokens"
    rows = task.curve.with_columns(Step="step", **{label: worded(own, tokens) for label, own in series.items()})
    top = ceiling(largest(*(rows[own] for own in series.values())), task.policy, task.trigger_tokens)
    base = alt.Chart(rows).encode(step_axis(largest(rows["step"])))
    colours = alt.Scale(domain=list(series), range=(theme.CONTEXT, theme.RECOMMENDED))
    legend = alt.Legend(orient="top", title=None, symbolType="square", symbolOpacity=1, symbolStrokeWidth=0)
    layers = []
    for label, own in reversed(series.items()):
        is_real = own == "context_tokens"
        curve = base.encode(token_axis(own, top)).transform_calculate(series=f"'{label}'")
        colour = theme.CONTEXT if is_real else theme.RECOMMENDED
        area = curve.mark_area(opacity=0.09 if is_real else 0.3)
        layers += [
            area.encode(alt.Color("series:N", scale=colours, legend=legend if is_real else None)),
            curve.mark_line(color=colour, strokeWidth=2.4 if is_real else 1.3, point=len(rows) == 1),
        ]
    hints = [alt.Tooltip(field=label.replace(".", "\\."), title=label, type="nominal") for label in ("Step", *series)]
    return layered(
        *layers,
        base.mark_rule(opacity=0, strokeWidth=10).encode(tooltip=hints),
        *levels(task.policy, top, height, (name, task.trigger_tokens)),
        height=height,
    )
