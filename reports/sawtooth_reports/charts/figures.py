"""Success and trouble against context, repeats after a compaction, and a figure over time."""

from collections.abc import Mapping, Sequence

import altair as alt
import polars as pl

from sawtooth_analysis.advice.success import ContextBucket
from sawtooth_analysis.advice.waste import Rework
from sawtooth_reports import theme
from sawtooth_reports.charts.parts import Chart, largest, layered, tips, worded
from sawtooth_reports.wording.metrics import LABELS
from sawtooth_reports.words import counted, percent, tokens

_BUCKET_PIXELS = 58  # of the widest label


def success_by_context(buckets: Sequence[ContextBucket], basis: str = "final", *, height: int = 260) -> Chart:
    """Each bucket's share of successes and its 95% interval, with the number of tasks under it."""
    rows = [
        {
            **_bucket(own.from_tokens, own.to_tokens, own.successes, own.tasks, "task"),
            "low": own.low,
            "high": own.high,
            "95% interval": f"{percent(own.low)} to {percent(own.high)}",
        }
        for own in buckets
        if own.basis == basis
    ]
    base = _by_bucket(rows, f"The task's {basis} context (tokens)", "95% interval")
    y = alt.Y("share:Q", title="Success", scale=alt.Scale(domain=(0, 1)), axis=alt.Axis(format="%", tickCount=4))
    return layered(
        base.mark_circle(color=theme.CONTEXT, size=80, opacity=1).encode(y),
        base.mark_rule(color=theme.CONTEXT, strokeWidth=6, opacity=0.3, strokeCap="round").encode(
            alt.Y("low:Q"), alt.Y2("high:Q")
        ),
        base.mark_text(color=theme.CONTEXT, align="left", dx=8, fontSize=11, fontWeight=600).encode(
            alt.Y("share:Q"), alt.Text("Share:N")
        ),
        height=height,
    )


def trouble_by_context(buckets: pl.DataFrame, *, height: int = 260) -> Chart:
    """`buckets` is from `trouble.by_context`."""
    sizes = buckets["from_tokens", "to_tokens", "troubled", "calls"].iter_rows()
    rows = [_bucket(low, high, troubled, calls, "call") for low, high, troubled, calls in sizes]
    base = _by_bucket(rows, "Context at the call (tokens)")
    y = _share_axis("share", largest(buckets["troubled"] / buckets["calls"]), "Calls that go wrong")
    return layered(
        base.mark_bar(color=theme.REPEATED, cornerRadiusEnd=3, width=alt.RelativeBandSize(0.6)).encode(y),
        base.mark_text(color=theme.REPEATED, dy=-8, fontSize=11, fontWeight=600).encode(y, alt.Text("Share:N")),
        height=height,
    )


def _bucket(from_tokens: int, to_tokens: int, some: int, total: int, noun: str) -> dict[str, object]:
    return {
        "bucket": f"{tokens(from_tokens)}-{tokens(to_tokens)}|{counted(total, noun)}",
        "share": some / total,
        "Context": f"{tokens(from_tokens)} to {tokens(to_tokens)}",
        "Share": percent(some / total),
        "Count": f"{some:,} of {counted(total, noun)}",
    }


def _by_bucket(rows: Sequence[Mapping[str, object]], title: str, *more_tips: str) -> alt.Chart:
    # Where a bucket is narrow, each word gets a line.
    broken = "replace(replace(datum.label, '-', '-|'), ' ', '|')"
    lines = f"split(width < {_BUCKET_PIXELS * len(rows)} ? {broken} : datum.label, '|')"
    axis = alt.Axis(labelAngle=0, labelExpr=lines, labelFontSize=11, labelFlush=False, labelOverlap=False)
    # Without a stated order, a chart that gets new data keeps the order of the old.
    x = alt.X("bucket:N", sort=[str(row["bucket"]) for row in rows], axis=axis, title=title)
    chart: alt.Chart = alt.Chart({"values": rows}).encode(x, tooltip=tips("Context", "Share", "Count", *more_tips))
    return chart


def _share_axis(column: str, highest: float, title: str) -> alt.Y:
    """A fixed least height keeps a harmless 2% from looking like a wall."""
    scale = alt.Scale(domain=(0, min(max(highest * 1.15, 0.2), 1)))
    return alt.Y(f"{column}:Q", title=title, scale=scale, axis=alt.Axis(format="%", tickCount=4))


def repeats(by_step: pl.DataFrame, rework: Rework | None, *, height: int = 220) -> Chart:
    """`by_step` is from `waste.repeats_by_step`."""
    rows = by_step.with_columns(Repeated=worded("rate", percent), Calls=worded("calls", "{:,}".format))
    layers = [
        alt.Chart(rows)
        .mark_bar(color=theme.REPEATED, cornerRadiusEnd=3, width=alt.RelativeBandSize(0.7))
        .encode(
            alt.X("steps_since:O", title="Steps after a compaction", axis=alt.Axis(labelAngle=0)),
            _share_axis("rate", largest(by_step["rate"]), "Needless repeats"),
            tooltip=tips("Repeated", "Calls"),
        )
    ]
    if rework:
        usual = {"rate": rework.rate_otherwise, "label": f"otherwise {percent(rework.rate_otherwise)}"}
        line = alt.Chart({"values": [usual]}).encode(alt.Y("rate:Q"))
        layers += [
            line.mark_rule(color=theme.NEUTRAL, strokeDash=[4, 3], strokeWidth=1.5),
            line.mark_text(color=theme.NEUTRAL, align="left", x="width", dx=6, fontSize=12).encode(alt.Text("label:N")),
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
    times = alt.Chart(rows).encode(alt.X("time:Q", title=None, scale=alt.Scale(zero=False, nice=False), axis=axis))
    base = times.encode(alt.Y("value:Q", axis=None))
    return layered(
        base.mark_area(color=theme.CONTEXT, opacity=0.12),
        base.mark_line(color=theme.CONTEXT, strokeWidth=1.5),
        base.mark_circle(color=theme.CONTEXT, size=8, opacity=1),
        times.mark_rule(opacity=0, strokeWidth=10).encode(tooltip=tips("From", "Value", "Tasks")),
        height=height,
    )
