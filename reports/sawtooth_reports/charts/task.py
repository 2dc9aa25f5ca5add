"""One thread of one task: its sawtooth, and what it had cost by each step."""

from typing import Any

import altair as alt
import polars as pl

from sawtooth_analysis.advice.policy import Policy
from sawtooth_analysis.advice.views.curves import thin_with_gaps
from sawtooth_reports import theme
from sawtooth_reports.charts.parts import (
    DOLLAR_LABELS,
    LEGEND,
    Chart,
    ceiling,
    largest,
    layered,
    levels,
    step_axis,
    tips,
    token_axis,
    worded,
)
from sawtooth_reports.words import dollars, tokens

PICKED = "picked"  # the name of the selection that holds the step clicked on
_SLICES = 600  # more than a chart has room for
_DASHES = {"summary": [6, 4], "clear": [2, 3], "truncate": [12, 4], "unknown": [8, 3, 2, 3]}
_EVENTS = {
    "repeated call": (theme.REPEATED, "triangle-down"),
    "error": (theme.WINDOW, "cross"),
    "sub-agent": (theme.NEUTRAL, "diamond"),
    "note written": (theme.NOTE, "square"),
    "watched phrase left": (theme.COMPACTION, "circle"),
}
_LEGEND: dict[str, Any] = {**LEGEND, "symbolOpacity": 1, "clipHeight": 14}
_LANE_PIXELS = 13


def sawtooth(
    steps: pl.DataFrame, compactions: pl.DataFrame, events: pl.DataFrame, policy: Policy, *, height: int = 360
) -> Chart:
    """`steps` and `events` are from `timeline`. At least one step has a size."""
    top, x = ceiling(largest(steps["context_tokens"]), policy), step_axis(largest(steps["step"]))
    step = pl.col("step")
    rows = thin_with_gaps(steps, _SLICES).select(
        "step",
        "context_tokens",
        "cached_tokens",
        left=(step + step.shift().fill_null(step - 1)) / 2,
        right=(step + step.shift(-1).fill_null(step + 1)) / 2,
        Step="step",
        Context=worded("context_tokens", tokens),
        Cached=worded("cached_tokens", tokens),
        Fresh=worded("fresh_tokens", tokens),
        Cost=worded("cost_usd", dollars),
    )
    base = alt.Chart(rows).encode(x)
    # It takes the `step` of whichever mark is clicked. With `nearest`, it would hear only of clicks within the plot.
    picked = alt.selection_point(PICKED, fields=["step"], toggle=False, empty=False)
    has_dots = len(rows) == 1 or rows["context_tokens"].has_nulls()  # a step on its own makes no line
    return layered(
        *_areas(base, top, is_split=rows["cached_tokens"].count() > 0),
        base.mark_line(color=theme.CONTEXT, strokeWidth=2, point=has_dots and {"color": theme.CONTEXT}).encode(
            y="context_tokens:Q"
        ),
        *levels(policy, top, height),
        alt.Chart(steps.select("step"))
        .mark_rule(color=theme.NEUTRAL, strokeWidth=2)
        .encode(x)
        .transform_filter(picked),
        alt.Chart(rows)
        .mark_rect(opacity=0, clip=True, cursor="pointer")
        .encode(alt.X("left:Q"), alt.X2("right:Q"), tooltip=tips("Step", "Context", "Cached", "Fresh", "Cost"))
        .add_params(picked),
        *_compactions(compactions),
        *_events(events),
        height=height,
    )


def _areas(base: alt.Chart, top: float, *, is_split: bool) -> list[alt.Chart]:
    y = token_axis("context_tokens", top)
    if not is_split:
        return [base.mark_area(color=theme.CONTEXT, opacity=0.3).encode(y)]
    parts = base.transform_fold(["cached", "fresh"], ["part", "_"]).transform_calculate(
        context_tokens="datum.part == 'cached' ? datum.cached_tokens : datum.context_tokens",
        base="datum.part == 'cached' ? 0 : datum.cached_tokens",
    )
    scale = alt.Scale(domain=("cached", "fresh"), range=(theme.CACHED, theme.CONTEXT))
    return [
        parts.mark_area().encode(y, alt.Y2("base:Q"), alt.Color("part:N", scale=scale, legend=alt.Legend(**_LEGEND)))
    ]


def _compactions(compactions: pl.DataFrame) -> list[alt.Chart]:
    if compactions.is_empty():
        return []
    rows = compactions.select(
        step="after_step", at=pl.col("after_step") + 0.5, kind=pl.format("compaction ({})", "kind")
    )
    kinds = sorted(compactions["kind"].unique())
    scale = alt.Scale(domain=[f"compaction ({kind})" for kind in kinds], range=[_DASHES[kind] for kind in kinds])
    legend = alt.Legend(**_LEGEND, symbolType="stroke", symbolStrokeColor=theme.COMPACTION, symbolSize=500)
    return [
        alt.Chart(rows)
        .mark_rule(color=theme.COMPACTION, strokeWidth=1.5, clip=True)
        .encode(alt.X("at:Q"), alt.StrokeDash("kind:N", scale=scale, legend=legend)),
        alt.Chart(rows)
        .mark_rule(opacity=0, strokeWidth=_LANE_PIXELS, clip=True, cursor="pointer")
        .encode(alt.X("at:Q"), tooltip=[alt.Tooltip("kind:N", title="Event")]),
    ]


def _events(events: pl.DataFrame) -> list[alt.Chart]:
    """Each sort of event has a lane of its own above the plot, clear of the curve."""
    names = [name for name in _EVENTS if name in events["event"]]
    if not names:
        return []
    colours, shapes = zip(*(_EVENTS[name] for name in names), strict=True)
    lanes = {name: -_LANE_PIXELS * (lane + 0.5) for lane, name in enumerate(names)}
    return [
        alt.Chart(events.with_columns(lane=pl.col("event").replace_strict(lanes)))
        .mark_point(
            filled=True,
            size=70,
            opacity=1,
            stroke="transparent",
            strokeWidth=8,
            cursor="pointer",
            y=alt.expr("datum.lane"),
        )
        .encode(
            alt.X("step:Q"),
            alt.Color("event:N", scale=alt.Scale(domain=names, range=colours), legend=alt.Legend(**_LEGEND)),
            alt.Shape("event:N", scale=alt.Scale(domain=names, range=shapes), legend=alt.Legend(**_LEGEND)),
            tooltip=[alt.Tooltip("event:N", title="Event"), alt.Tooltip("count:Q", title="Count")],
        )
    ]


def spending(spent: pl.DataFrame, *, height: int = 220) -> Chart:
    """`spent` is from `timeline.spending`."""
    stride = len(spent) // _SLICES + 1
    rows = spent.reverse().gather_every(stride).with_columns(Step="step", Spent=worded("spent_usd", dollars))
    base = alt.Chart(rows).encode(step_axis(largest(spent["step"])))
    y = alt.Y("spent_usd:Q", title="Cost so far", axis=alt.Axis(labelExpr=DOLLAR_LABELS, tickCount=4))
    return layered(
        base.mark_area(color=theme.CONTEXT, opacity=0.12).encode(y),
        base.mark_line(color=theme.CONTEXT, strokeWidth=2, point=len(rows) == 1).encode(y),
        base.mark_rule(opacity=0, strokeWidth=10).encode(tooltip=tips("Step", "Spent")),
        height=height,
    )
