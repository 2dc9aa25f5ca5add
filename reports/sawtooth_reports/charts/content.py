"""What fills one thread's context."""

import altair as alt
import polars as pl

from sawtooth_analysis.advice.views.curves import thin_with_gaps
from sawtooth_reports import theme
from sawtooth_reports.charts.parts import LEGEND, Chart, largest, layered, step_axis, tips, token_axis, worded
from sawtooth_reports.words import tokens

_SLICES = 120
# From the bottom up
_PARTS = {
    "System prompt": (pl.col("system_tokens"), theme.SYSTEM),
    "Tool definitions": (pl.col("tool_definition_tokens"), theme.TOOL_DEFINITIONS),
    "User": (pl.col("user_tokens"), theme.USER),
    "Summary": (pl.col("summary_tokens"), theme.COMPACTION),
    "Assistant": (pl.col("assistant_tokens"), theme.ASSISTANT),
    "Old tool results": (pl.col("stale_tokens"), theme.OLD_RESULTS),
    "Recent tool results": ((pl.col("tool_result_tokens") - pl.col("stale_tokens")).clip(0), theme.CONTEXT),
}


def composition(steps: pl.DataFrame, *, height: int = 280) -> Chart:
    """`steps` is from `timeline.composition`, and at least one has content. One without is left blank."""
    known = steps.with_columns(context_tokens=pl.when(pl.col("system_tokens").is_not_null()).then("context_tokens"))
    rows = thin_with_gaps(known, _SLICES).select(
        **{name: size for name, (size, _) in _PARTS.items()},
        Step="step",
        step=pl.col("step") - 0.5,
        until=pl.col("step").shift(-1).fill_null(pl.col("step") + 1) - 0.5,
    )
    names = [name for name in _PARTS if rows[name].sum()]
    bars = (
        rows.unpivot(names, index=("Step", "step", "until"), variable_name="Part", value_name="size")
        .drop_nulls("size")
        .with_columns(top=pl.col("size").cum_sum().over("Step"), Tokens=worded("size", tokens))
        .with_columns(base=pl.col("top") - pl.col("size"))
    )
    colours = alt.Scale(domain=names, range=[_PARTS[name][1] for name in names])
    last = largest(steps["step"])
    return layered(
        alt.Chart(bars)
        .mark_rect(x2Offset=-1 if len(rows) < _SLICES else 0.5)
        .encode(
            step_axis(last).scale(domain=(0.5, last + 0.5), nice=False),
            alt.X2("until:Q"),
            token_axis("top", 1.05 * largest(bars["top"])),
            alt.Y2("base:Q"),
            alt.Color("Part:N", scale=colours, legend=alt.Legend(**LEGEND, symbolType="square")),
            tooltip=tips("Step", "Part", "Tokens"),
        ),
        height=height,
    )
