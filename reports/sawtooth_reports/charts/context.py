"""Sawtooths against trigger and window: many tasks together, and one under another trigger."""

import altair as alt
import polars as pl

from sawtooth_analysis.advice.policy import Policy
from sawtooth_analysis.advice.views.curves import TaskCurves
from sawtooth_reports import theme
from sawtooth_reports.charts.parts import Chart, ceiling, largest, layered, levels, step_axis, tips, token_axis, worded
from sawtooth_reports.words import tokens

TASK_CURVES_KEY = "The shade covers every task; the lines are a sample, with one of the longer tasks in bold."


def task_curves(
    curves: TaskCurves, policy: Policy, recommended: int | None = None, *, height: int = 240, peak: float | None = None
) -> Chart:
    """The shade covers every task, faint lines are a sample, and one is bold. Charts with one `peak` share a scale."""
    recommended = None if recommended == policy.fires_at else recommended
    top = ceiling(peak or largest(curves.outline["context_tokens"]), policy, recommended)
    axes = step_axis(largest(curves.outline["step"])), token_axis("context_tokens", top)
    is_dot = len(curves.example) == 1
    return layered(
        alt.Chart(curves.outline).mark_area(color=theme.CONTEXT, opacity=0.07).encode(*axes),
        alt.Chart(curves.sample)
        .mark_line(color=theme.CONTEXT, opacity=0.25 if curves.tasks > 20 else 0.5, strokeWidth=0.8)
        .encode(*axes, detail="task_id:N"),
        alt.Chart(curves.example).mark_line(color=theme.CONTEXT, strokeWidth=2, point=is_dot).encode(*axes),
        *levels(policy, top, height, ("set to", recommended)),
        height=height,
    )


def replayed(curve: pl.DataFrame, policy: Policy, trigger: int, *, height: int = 300) -> Chart:
    """`curve` is from `Replay.curve`."""
    top = ceiling(largest(curve["recorded_tokens"], curve["replayed_tokens"]), policy, trigger)
    rows = curve.with_columns(
        Step="step", Recorded=worded("recorded_tokens", tokens), Replayed=worded("replayed_tokens", tokens)
    )
    base = alt.Chart(rows).encode(step_axis(largest(curve["step"])))
    colours = alt.Scale(domain=("Recorded", "Replayed"), range=(theme.CACHED, theme.RECOMMENDED))
    legend = alt.Legend(orient="top", title=None)
    return layered(
        base.transform_calculate(series="'Recorded'")
        .mark_area()
        .encode(token_axis("recorded_tokens", top), alt.Color("series:N", scale=colours, legend=legend)),
        base.mark_line(color=theme.RECOMMENDED, strokeWidth=2.2).encode(y="replayed_tokens:Q"),
        base.mark_rule(opacity=0, strokeWidth=10).encode(tooltip=tips("Step", "Recorded", "Replayed")),
        *levels(policy, top, height, ("trying", trigger)),
        height=height,
    )
