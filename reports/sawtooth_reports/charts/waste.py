"""Work redone, cache misses, and tool output."""

from collections.abc import Sequence

import altair as alt
import polars as pl

from sawtooth_analysis.advice.waste import Misses, Rework, ToolLoad
from sawtooth_reports import theme
from sawtooth_reports.charts.parts import IS_NARROW, Chart, largest, layered, tips, worded
from sawtooth_reports.words import counted, dollars, percent, tokens

_BAR_PIXELS = 30


def repeats(by_step: pl.DataFrame, rework: Rework | None, *, height: int = 220) -> Chart:
    """`by_step` is from `waste.repeats_by_step`."""
    rows = by_step.with_columns(Repeated=worded("rate", percent), Calls=worded("calls", "{:,}".format))
    # A fixed least height keeps a harmless 2% from looking like a wall.
    scale = alt.Scale(domain=(0, min(max(largest(by_step["rate"]) * 1.15, 0.2), 1)))
    layers = [
        alt.Chart(rows)
        .mark_bar(color=theme.REPEATED, cornerRadiusEnd=3, width=alt.RelativeBandSize(0.7))
        .encode(
            alt.X("steps_since:O", title="Steps after a compaction", axis=alt.Axis(labelAngle=0)),
            alt.Y("rate:Q", title="Calls that repeat", scale=scale, axis=alt.Axis(format="%", tickCount=4)),
            tooltip=tips("Repeated", "Calls"),
        )
    ]
    if rework:
        usual = {"rate": rework.rate_otherwise, "label": f"otherwise {percent(rework.rate_otherwise)}"}
        line = alt.Chart({"values": [usual]}).encode(y="rate:Q")
        layers += [
            line.mark_rule(color=theme.NEUTRAL, strokeDash=[4, 3], strokeWidth=1.5),
            line.mark_text(color=theme.NEUTRAL, align="left", x="width", dx=6, fontSize=12).encode(text="label:N"),
        ]
    return layered(*layers, height=height)


def cache_misses(misses: Sequence[Misses]) -> Chart:
    return _bars(
        [(m.cause, m.tokens, f"{tokens(m.tokens)} tokens", m.cost_usd, counted(m.steps, "step")) for m in misses]
    )


def tools(loads: Sequence[ToolLoad]) -> Chart:
    return _bars([(t.tool, t.share, percent(t.share), t.carry_cost_usd, counted(t.calls, "call")) for t in loads])


def _bars(bars: Sequence[tuple[str, float, str, float | None, str]]) -> Chart:
    """Each bar is a name, a size, that size in words, a cost and a count."""
    rows = [
        {"Name": name, "size": size, "Size": said + ("" if cost is None else f" · {dollars(cost)}"), "Count": count}
        for name, size, said, cost, count in bars
    ]
    base = alt.Chart({"values": rows}).encode(
        # With a rounded scale, Vega misjudges how far the longest bar's label overhangs, and clips it.
        alt.X("size:Q", axis=None, scale=alt.Scale(nice=False)),
        # Without a stated order, a chart that gets new data keeps the order of the old.
        alt.Y(
            "Name:N",
            sort=[name for name, *_ in bars],
            title=None,
            axis=alt.Axis(labelLimit=alt.expr(f"{IS_NARROW} ? 130 : 220"), ticks=False, domain=False),
        ),
        tooltip=tips("Name", "Size", "Count"),
    )
    return layered(
        base.mark_bar(color=theme.CONTEXT, cornerRadiusEnd=3, height=16),
        base.mark_text(color=theme.NEUTRAL, align="left", dx=6, fontSize=12).encode(text="Size:N"),
        height=_BAR_PIXELS * len(rows) + 10,
    )
