"""What each trigger would save for its compactions, and the ledger over time."""

from collections.abc import Collection

import altair as alt
import polars as pl

from sawtooth_analysis.advice.decision import Decision
from sawtooth_reports import theme
from sawtooth_reports.charts.parts import DOLLAR_LABELS, RECOMMENDED_DASH, Chart, layered, origin_colours, tips, worded
from sawtooth_reports.wording.advice import saving_range
from sawtooth_reports.wording.money import ORIGINS
from sawtooth_reports.words import dollars, tokens

_NARROW_PIXELS = 320  # of a plot with no room to name the unmarked triggers
_LABEL_GAP = 0.12  # of the plot's width or height, between two triggers that are both named


def saving_by_compactions(
    decision: Decision, triggers: Collection[int] | None = None, tried: int | None = None, *, height: int = 300
) -> Chart:
    """A point for each of the `triggers`, or else for the whole sweep, which there must be."""
    advice, today = decision.advice, decision.policy.fires_at
    advised = decision.trigger_tokens if decision.moves_trigger else None
    sweep = [own for own in advice.sweep if triggers is None or own.trigger_tokens in triggers]
    # The lowest triggers lose so much that they would press all the others into a corner.
    named = [own.saving_usd for own in sweep if own.trigger_tokens in (advised, tried)]
    least = min([0, *named]) - max(0.1 * (advice.actual_cost_usd or 0), 0.3 * max(own.saving_usd for own in sweep))
    rows = pl.DataFrame(
        {
            "trigger": own.trigger_tokens,
            "extra": own.compactions - advice.actual_compactions,
            "saving": own.saving_usd,
            "low": own.least_saving_usd,
            "high": own.most_saving_usd,
            "Likely": saving_range(own.least_saving_usd, own.most_saving_usd),
        }
        for own in [own for own in sweep if own.saving_usd >= least] or sweep
    ).with_columns(
        Trigger=worded("trigger", tokens), Saving=worded("saving", dollars), Compactions=worded("extra", "{:+,}".format)
    )
    axis = alt.Axis(format=",d", tickMinStep=1, tickCount=6, grid=False)
    x = alt.X("extra:Q", title="Extra compactions", axis=axis, scale=alt.Scale(padding=16, nice=False))
    y = alt.Y("saving:Q", title="Saving", axis=alt.Axis(labelExpr=DOLLAR_LABELS, tickCount=4))
    base = alt.Chart(rows).encode(x, y)
    marks = {tried: ("trying", theme.CONTEXT), advised: ("set to", theme.RECOMMENDED)}
    marked = [(0, 0.0, "today", theme.TRIGGER)] + [
        (row["extra"], row["saving"], f"{marks[size][0]} {row['Trigger']}", marks[size][1])
        for row in rows.to_dicts()
        if (size := row["trigger"]) in marks and size != today
    ]
    # A name goes under the curve: to the right of its point where the curve rises, and to the left where it falls.
    side = pl.when(pl.col("extra") > pl.col("extra").max_by("saving")).then(-1).otherwise(1)
    plain = rows.with_columns(side=side).filter(pl.col("trigger").is_in(_spread(rows, [today, *marks])))
    if_wide = alt.expr(f"width < {_NARROW_PIXELS} ? 0 : 1")
    return layered(
        base.mark_rule(color=theme.CONTEXT, strokeWidth=5, opacity=0.18, strokeCap="round").encode(
            alt.Y("low:Q"), alt.Y2("high:Q")
        ),
        base.mark_line(color=theme.CONTEXT, strokeWidth=1.5).encode(alt.Order("trigger:Q")),
        base.mark_circle(color=theme.CONTEXT, size=40, opacity=1),
        *_break_even(rows, advice.penalty_usd),
        alt.Chart(plain)
        .mark_text(color=theme.NEUTRAL, dy=12, dx=alt.expr("15 * datum.side"), fontSize=11, opacity=if_wide)
        .encode(x, y, alt.Text("Trigger:N")),
        _marked(pl.DataFrame(marked, ["extra", "saving", "name", "colour"], orient="row")),
        base.mark_circle(size=300, opacity=0).encode(tooltip=tips("Trigger", "Saving", "Likely", "Compactions")),
        height=height,
    )


def _marked(points: pl.DataFrame) -> alt.Chart:
    """The names are in a legend, since the curve may pass on any side of a point."""
    scale = alt.Scale(domain=points["name"].to_list(), range=points["colour"].to_list())
    legend = alt.Legend(orient="top", title=None, labelFontWeight=600)
    dots: alt.Chart = alt.Chart(points).mark_circle(size=150, opacity=1)
    return dots.encode(alt.Color("name:N", scale=scale, legend=legend), alt.X("extra:Q"), alt.Y("saving:Q"))


def _spread(rows: pl.DataFrame, marked: list[int | None]) -> list[int]:
    """The triggers that there is room to name, beside the marked ones and today's point at zero."""
    shares = pl.col("extra") / _span("extra", "extra"), pl.col("saving") / _span("low", "high")
    scaled = rows.select("trigger", *shares).rows()
    taken, named = [(0.0, 0.0), *((x, y) for size, x, y in scaled if size in marked)], []
    for size, x, y in scaled:
        if all(max(abs(x - left), abs(y - up)) > _LABEL_GAP for left, up in taken):
            taken.append((x, y))
            named.append(size)
    return named


def _span(low: str, high: str) -> pl.Expr:
    """Of an axis, which includes zero."""
    return (pl.col(high).max().clip(0) - pl.col(low).min().clip(upper_bound=0)).clip(1e-9)


def _break_even(rows: pl.DataFrame, penalty_usd: float | None) -> list[alt.Chart]:
    """Where the saving just pays for the compactions. The best trigger lies farthest above this line."""
    if not penalty_usd:
        return []
    extra, low, high = pl.col("extra"), pl.col("low").min() / penalty_usd, pl.col("high").max() / penalty_usd
    first, last = pl.max_horizontal(extra.min(), low).clip(upper_bound=0), pl.min_horizontal(extra.max(), high).clip(0)
    ends = [{"extra": end, "saving": end * penalty_usd} for end in rows.select(first=first, last=last).row(0)]
    line = alt.Chart({"values": ends}).mark_line(color=theme.NEUTRAL, strokeDash=RECOMMENDED_DASH, strokeWidth=1.5)
    return [line.encode(alt.X("extra:Q"), alt.Y("saving:Q"))]


def ledger_over_time(periods: pl.DataFrame, *, height: int = 260) -> Chart:
    """`periods` is from `ledger.over_time`. Dates are drawn as given, whatever the reader's own time zone."""
    place = pl.col("origin").replace_strict({origin: n for n, origin in enumerate(theme.ORIGINS)})
    rows = periods.sort("start", place).select(
        pl.col("start", "end").dt.epoch("ms"),
        top=pl.col("cost_usd").cum_sum().over("start"),
        base=(pl.col("cost_usd").cum_sum() - pl.col("cost_usd")).over("start"),
        From=pl.col("start").cast(pl.String),
        Origin=pl.col("origin").replace_strict({origin: name for origin, (name, _) in ORIGINS.items()}),
        Cost=worded("cost_usd", dollars),
        Total=pl.col("cost_usd").sum().over("start").map_elements(dollars, pl.String),
    )
    starts = rows["start"].unique().sort()
    labels = {"labelOverlap": "greedy", "labelSeparation": 14, "labelAlign": "left", "labelFlush": False}
    axis = {"values": starts.to_list(), "labelExpr": "utcFormat(datum.value, '%b %-d')", "grid": False, **labels}
    return layered(
        alt.Chart(rows)
        .mark_rect(x2Offset=-1.5)
        .encode(
            alt.X("start:Q", title=None, scale=alt.Scale(zero=False, nice=False), axis=axis),
            alt.X2("end:Q"),
            alt.Y("top:Q", title=None, axis=alt.Axis(labelExpr=DOLLAR_LABELS, tickCount=4)),
            alt.Y2("base:Q"),
            origin_colours(periods["origin"].to_list()),
            tooltip=tips("From", "Origin", "Cost", "Total"),
        ),
        height=height,
    )
