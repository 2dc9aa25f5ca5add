"""One thread of one task: its sawtooth, and what it had cost by each step."""

from typing import Any

import altair as alt
import polars as pl

from sawtooth_analysis.advice.policy import Policy
from sawtooth_analysis.advice.views import timeline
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
    origin_colours,
    step_axis,
    tips,
    token_axis,
    worded,
)
from sawtooth_reports.wording.money import ORIGINS
from sawtooth_reports.words import dollars, duration, tokens

_SLICES = 600  # more than a chart has room for
_DASHES = {"summary": [6, 4], "clear": [2, 3], "truncate": [12, 4], "unknown": [8, 3, 2, 3]}
_EVENTS = {
    "repeated call": (theme.REPEATED, "triangle-down"),
    "error": (theme.WINDOW, "cross"),
    "cache miss": (theme.ORIGINS["cache_miss"], "triangle-up"),
    "sub-agent": (theme.NEUTRAL, "diamond"),
    "note written": (theme.NOTE, "square"),
    "watched phrase left": (theme.COMPACTION, "circle"),
}
_LEGEND: dict[str, Any] = {**LEGEND, "symbolOpacity": 1, "clipHeight": 14}
_LANE_PIXELS = 13
_NAMED_PAUSES = 6  # at most


def sawtooth(
    steps: pl.DataFrame,
    compactions: pl.DataFrame,
    events: pl.DataFrame,
    policy: Policy,
    picked: int | None = None,
    *,
    height: int = 400,
) -> Chart:
    """`steps` and `events` are from `timeline`. At least one step has a size.

    Each mark that stands for a step has a description that starts "Step N", by which a page can tell what was clicked.
    """
    top, x = ceiling(largest(steps["context_tokens"]), policy), step_axis(largest(steps["step"]))
    step, drawn = pl.col("step"), thin_with_gaps(timeline.origins(steps), _SLICES)
    rows = drawn.select(
        "step",
        "context_tokens",
        left=(step + step.shift().fill_null(step - 1)) / 2,
        right=(step + step.shift(-1).fill_null(step + 1)) / 2,
        about=pl.format("Step {}", "step"),
        Step="step",
        Context=worded("context_tokens", tokens),
        Cached=worded("cached_tokens", tokens),
        Cost=worded("cost_usd", dollars),
    )
    has_dots = len(rows) == 1 or rows["context_tokens"].has_nulls()  # a step on its own makes no line
    return layered(
        _stack(drawn, top).encode(x),
        alt.Chart(rows)
        .mark_line(color=theme.CONTEXT, strokeWidth=1.2, point=has_dots and {"color": theme.CONTEXT})
        .encode(x, alt.Y("context_tokens:Q")),
        *levels(policy, top, height),
        alt.Chart(steps.select("step").filter(step.eq_missing(picked)))
        .mark_rule(color=theme.NEUTRAL, strokeWidth=2)
        .encode(x),
        alt.Chart(rows)
        .mark_rect(opacity=0, clip=True, cursor="pointer")
        .encode(
            alt.X("left:Q"),
            alt.X2("right:Q"),
            alt.Description("about:N"),
            tooltip=tips("Step", "Context", "Cached", "Cost"),
        ),
        *_compactions(compactions),
        *_pauses(timeline.pauses(steps), len(steps)),
        *_events(events),
        height=height,
    )


def _stack(steps: pl.DataFrame, top: float) -> alt.Chart:
    origins = [origin for origin in theme.ORIGINS if origin in steps.columns and steps[origin].sum()]
    bands = pl.concat(
        steps.select(
            "step",
            Origin=pl.lit(ORIGINS[origin][0]),
            top=(upper := pl.sum_horizontal(origins[: n + 1], ignore_nulls=False)),
            base=upper - pl.col(origin),
        )
        for n, origin in enumerate(origins or ["opening"])
    )
    stack: alt.Chart = alt.Chart(bands).mark_area(opacity=0.85)
    return stack.encode(token_axis("top", top), alt.Y2("base:Q"), origin_colours(origins))


def _pauses(pauses: pl.DataFrame, steps: int) -> list[alt.Chart]:
    """A tick for each, and the length of the longest ones, as far as there is room."""
    if pauses.is_empty():
        return []
    named: list[int] = []
    for step in pauses.sort("idle_seconds", descending=True)["step"]:
        named += [step] * all(abs(step - other) > steps / _NAMED_PAUSES for other in named)
    rows = pauses.with_columns(at=pl.col("step") - 0.5, Pause=worded("idle_seconds", duration))
    rows = rows.with_columns(
        about=pl.format("Step {}, after a pause of {}", "step", "Pause"),
        kind=pl.lit("long pause"),
        short=pl.col("Pause").str.replace("minutes", "min"),
    )
    legend = alt.Legend(**_LEGEND, symbolType="stroke", symbolStrokeColor=theme.NEUTRAL)
    at = alt.Chart(rows).encode(alt.X("at:Q"), alt.Description("about:N"), tooltip=tips("Pause"))
    return [
        at.mark_rule(color=theme.NEUTRAL, strokeWidth=1.2, opacity=0.8, cursor="pointer").encode(
            alt.StrokeDash("kind:N", scale=alt.Scale(range=[[1, 3]]), legend=legend)
        ),
        at.transform_filter(alt.FieldOneOfPredicate("step", named))
        .mark_text(color=theme.NEUTRAL, baseline="top", y=-_LANE_PIXELS, fontSize=11, cursor="pointer")
        .encode(alt.Text("short:N")),
    ]


def _compactions(compactions: pl.DataFrame) -> list[alt.Chart]:
    if compactions.is_empty():
        return []
    rows = compactions.select(
        at=pl.col("after_step") + 0.5,
        kind=pl.format("compaction ({})", "kind"),
        about=pl.format("Step {}, and then a compaction", "after_step"),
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
        .encode(alt.X("at:Q"), alt.Description("about:N"), tooltip=[alt.Tooltip("kind:N", title="Event")]),
    ]


def _events(events: pl.DataFrame) -> list[alt.Chart]:
    """Each sort of event has a lane of its own above the plot and the lengths of the pauses."""
    names = [name for name in _EVENTS if name in events["event"]]
    if not names:
        return []
    colours, shapes = zip(*(_EVENTS[name] for name in names), strict=True)
    lanes = {name: -_LANE_PIXELS * (lane + 1.6) for lane, name in enumerate(names)}
    about = pl.format("Step {}: {}", "step", "event")
    return [
        alt.Chart(events.with_columns(lane=pl.col("event").replace_strict(lanes), about=about))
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
            alt.Description("about:N"),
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
