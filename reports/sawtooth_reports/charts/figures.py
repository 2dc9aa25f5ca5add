"""Success against context, cost against trigger, and a figure over time."""

from collections.abc import Sequence

import altair as alt
import msgspec
import polars as pl

from sawtooth_analysis.advice.decision import Decision
from sawtooth_analysis.advice.success import ContextBucket
from sawtooth_reports import theme
from sawtooth_reports.charts.parts import (
    DOLLAR_LABELS,
    RECOMMENDED_DASH,
    TOKEN_LABELS,
    TRIGGER_DASH,
    Chart,
    layered,
    tips,
    worded,
)
from sawtooth_reports.wording.metrics import LABELS
from sawtooth_reports.words import counted, dollars, percent, tokens

_BUCKET_PIXELS = 58  # of the widest label


def success_by_context(buckets: Sequence[ContextBucket], basis: str = "final", *, height: int = 260) -> Chart:
    """Each bucket's share of successes and its 95% interval, with the number of tasks under it."""
    rows = [
        {
            "bucket": f"{tokens(bucket.from_tokens)}-{tokens(bucket.to_tokens)}|{counted(bucket.tasks, 'task')}",
            "share": bucket.successes / bucket.tasks,
            "low": bucket.low,
            "high": bucket.high,
            "Context": f"{tokens(bucket.from_tokens)} to {tokens(bucket.to_tokens)}",
            "Success": percent(bucket.successes / bucket.tasks),
            "Tasks": f"{bucket.successes:,} of {bucket.tasks:,} succeeded",
            "95% interval": f"{percent(bucket.low)} to {percent(bucket.high)}",
        }
        for bucket in buckets
        if bucket.basis == basis
    ]
    # Where a bucket is narrow, each word gets a line.
    broken = "replace(replace(datum.label, '-', '-|'), ' ', '|')"
    lines = f"split(width < {_BUCKET_PIXELS * len(rows)} ? {broken} : datum.label, '|')"
    axis = alt.Axis(labelAngle=0, labelExpr=lines, labelFontSize=11, labelFlush=False, labelOverlap=False)
    base = alt.Chart({"values": rows}).encode(
        alt.X(
            "bucket:N",
            sort=[str(row["bucket"]) for row in rows],
            axis=axis,
            title=f"The task's {basis} context (tokens)",
        ),
        tooltip=tips("Context", "Success", "Tasks", "95% interval"),
    )
    y = alt.Y("share:Q", title="Success", scale=alt.Scale(domain=(0, 1)), axis=alt.Axis(format="%", tickCount=4))
    return layered(
        base.mark_circle(color=theme.CONTEXT, size=80, opacity=1).encode(y),
        base.mark_rule(color=theme.CONTEXT, strokeWidth=6, opacity=0.3, strokeCap="round").encode(
            y="low:Q", y2="high:Q"
        ),
        base.mark_text(color=theme.CONTEXT, align="left", dx=8, fontSize=11, fontWeight=600).encode(
            y="share:Q", text="Success:N"
        ),
        height=height,
    )


def cost_by_trigger(decision: Decision, *, height: int = 260) -> Chart:
    """The replayed bill and its range, with today's trigger and the recommended one. There must be a sweep."""
    sweep = pl.DataFrame(msgspec.to_builtins(decision.advice.sweep)).with_columns(
        Trigger=worded("trigger_tokens", tokens),
        Cost=worded("cost_usd", dollars),
        Range=pl.format("{} to {}", worded("low", dollars), worded("high", dollars)),
        Compactions=worded("compactions", "{:,}".format),
    )
    x = alt.X(
        "trigger_tokens:Q", title="Trigger (tokens)", axis=alt.Axis(labelExpr=TOKEN_LABELS, tickCount=5, grid=False)
    )
    y = alt.Y(
        "cost_usd:Q",
        title="Cost of these tasks",
        scale=alt.Scale(zero=False),
        axis=alt.Axis(labelExpr=DOLLAR_LABELS, tickCount=4),
    )
    base = alt.Chart(sweep).encode(x)
    layers = [
        base.mark_line(color=theme.CONTEXT, strokeWidth=2).encode(y),
        base.mark_area(color=theme.CONTEXT, opacity=0.15).encode(y="low:Q", y2="high:Q"),
        base.mark_circle(size=300, opacity=0).encode(y, tooltip=tips("Trigger", "Cost", "Range", "Compactions")),
    ]
    marks = (
        ("today", decision.policy.fires_at, theme.TRIGGER, TRIGGER_DASH, -20),
        (
            "set to",
            decision.trigger_tokens if decision.moves_trigger else None,
            theme.RECOMMENDED,
            RECOMMENDED_DASH,
            -6,
        ),
    )
    for name, trigger, colour, dash, lift in marks:
        marked = sweep.filter(pl.col("trigger_tokens").eq_missing(trigger))
        if len(marked):
            at = alt.Chart(marked.with_columns(label=pl.format(f"{name} {{}}: {{}}", "Trigger", "Cost"))).encode(x)
            layers += [
                at.mark_rule(color=colour, strokeDash=dash, strokeWidth=1.5),
                at.mark_circle(color=colour, size=90, opacity=1).encode(y),
                at.mark_text(color=colour, y=lift, baseline="bottom", fontSize=12, fontWeight=600).encode(
                    text="label:N"
                ),
            ]
    return layered(*layers, height=height)


def trend(periods: pl.DataFrame, name: str, *, height: int = 90) -> Chart:
    """One metric of `metrics.trend`. Times are drawn as given, whatever the reader's own time zone."""
    metric = LABELS[name]
    rows = periods.select(
        time=pl.col("period").dt.replace_time_zone("UTC").dt.epoch("ms"),
        value=name,
        From=pl.col("period").dt.strftime("%b %-d, %H:%M").str.strip_suffix(", 00:00"),
        Value=worded(name, metric.show),
        Tasks=worded("tasks", "{:,}".format),
    ).drop_nulls("value")
    ends = rows["time"].gather([0, -1]).unique().to_list() if len(rows) else []
    is_hourly = (periods["period"].dt.hour() > 0).any()
    label = f"utcFormat(datum.value, '{'%a %H:%M' if is_hourly else '%b %-d'}')"
    axis = alt.Axis(values=ends, labelExpr=label, labelFlush=True, grid=False)
    base = alt.Chart(rows).encode(
        alt.X("time:Q", title=None, scale=alt.Scale(zero=False, nice=False), axis=axis), alt.Y("value:Q", axis=None)
    )
    return layered(
        base.mark_area(color=theme.CONTEXT, opacity=0.12),
        base.mark_line(color=theme.CONTEXT, strokeWidth=1.5),
        base.mark_circle(color=theme.CONTEXT, size=8, opacity=1),
        base.mark_rule(opacity=0, strokeWidth=10).encode(y=alt.value(0), tooltip=tips("From", "Value", "Tasks")),
        height=height,
    )
