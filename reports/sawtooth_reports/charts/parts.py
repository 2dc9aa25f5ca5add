"""What the charts share: axes, tooltips, and the lines for window and trigger.

Channels are written as `alt.Y("size:Q")`. For `y="size:Q"`, Altair indexes its whole schema each time.
"""

from collections.abc import Callable, Collection
from typing import Any, cast

import altair as alt
import polars as pl

from sawtooth_analysis.advice.policy import Policy
from sawtooth_reports import theme
from sawtooth_reports.wording.money import ORIGINS
from sawtooth_reports.words import tokens

TRIGGER_DASH, RECOMMENDED_DASH = [8, 3], [2, 3]
DOLLAR_LABELS = "format(datum.value, datum.value % 1 == 0 ? '$,d' : abs(datum.value) < 0.1 ? '$.4~f' : '$,.2f')"
TOKEN_LABELS = "replace(format(datum.value, '~s'), 'G', 'B')"
IS_NARROW = "containerSize()[0] < 640"
LEGEND: dict[str, Any] = {"orient": "bottom", "title": None, "columns": alt.expr(f"{IS_NARROW} ? 2 : 0")}

_FAR = 1.7  # a level this many times above the rest would flatten the curve
_LABEL_PIXELS = 14
_AXIS_PIXELS = 70  # of a chart's height that axis and legend may take


class Chart(alt.LayerChart):
    def to_dict(self, validate: bool = False, **more: Any) -> dict[str, Any]:
        """The check against Vega-Lite's schema takes much of a page's time, so it is left to the tests."""
        return super().to_dict(validate, **more)


def layered(*layers: alt.Chart, height: int) -> Chart:
    """The layers share their axes. Each has its own colours, shapes and dashes, and so its own legend."""
    own = alt.ScaleResolveMap(color="independent", shape="independent", strokeDash="independent")
    return Chart(layer=layers, height=height, resolve=alt.Resolve(scale=own))


def worded(column: str, show: Callable[[Any], str]) -> pl.Expr:
    """A column as people read it, for a label or a tooltip."""
    return pl.col(column).map_elements(show, pl.String).fill_null("unknown")


def tips(*columns: str) -> list[alt.Tooltip]:
    return [alt.Tooltip(field=column, type="nominal") for column in columns]


def origin_colours(origins: Collection[str]) -> alt.Color:
    """For the column `Origin`, which holds the names of these."""
    drawn = [origin for origin in theme.ORIGINS if origin in origins]
    scale = alt.Scale(domain=[ORIGINS[own][0] for own in drawn], range=[theme.ORIGINS[own] for own in drawn])
    columns = alt.expr(f"{IS_NARROW} ? 2 : 6")
    legend = alt.Legend(**{**LEGEND, "columns": columns}, symbolType="square", symbolOpacity=1, symbolStrokeWidth=0)
    return alt.Color("Origin:N", scale=scale, legend=legend)


def step_axis(last: float) -> alt.X:
    return alt.X(
        "step:Q",
        title="Step",
        scale=alt.Scale(domain=(1, max(last, 2)), nice=False),
        axis=alt.Axis(format=",d", tickMinStep=1, tickCount=min(max(last - 1, 1), 6), grid=False),
    )


def token_axis(column: str, top: float) -> alt.Y:
    scale = alt.Scale(domain=(0, top), nice=False)
    return alt.Y(
        f"{column}:Q", title="Context (tokens)", scale=scale, axis=alt.Axis(labelExpr=TOKEN_LABELS, tickCount=4)
    )


def largest(*columns: pl.Series) -> float:
    return max(cast(float, column.max() or 0) for column in columns)


def ceiling(peak: float, policy: Policy, other: int | None = None) -> float:
    """The top of the axis: above the curve and `other`, and above trigger and window unless they are far away."""
    top = max(peak, other or 0, 1)
    for level in (policy.fires_at, policy.window_tokens):
        if level and level <= _FAR * top:
            top = max(top, level)
    return 1.08 * top


def levels(policy: Policy, top: float, height: int, other: tuple[str, int | None] = ("", None)) -> list[alt.Chart]:
    """Lines for window, trigger and one `other` level, labelled in the margin. One above `top` gets only an arrow."""
    styles = (
        ("window", policy.window_tokens, theme.WINDOW, [1, 0]),
        ("trigger", policy.fires_at, theme.TRIGGER, TRIGGER_DASH),
        (*other, theme.RECOMMENDED, RECOMMENDED_DASH),
    )
    gap = top * _LABEL_PIXELS / (height - _AXIS_PIXELS)
    lines, labels, free = [], [], top
    known = [(size, name, colour, dash) for name, size, colour, dash in styles if size]
    for size, name, colour, dash in sorted(known, reverse=True):
        if size <= top:
            rule = alt.Chart({"values": [{"level": size}]}).mark_rule(color=colour, strokeDash=dash, strokeWidth=1.5)
            lines.append(rule.encode(alt.Y("level:Q")))
        labels.append({"at": min(size, free), "label": f"{name} {tokens(size)}{' ↑' * (size > top)}", "colour": colour})
        free = min(size, free) - gap
    text = alt.Chart({"values": labels}).mark_text(align="left", x="width", dx=6, fontSize=12, fontWeight=600)
    return (
        [*lines, text.encode(alt.Y("at:Q"), alt.Text("label:N"), alt.Color("colour:N", scale=None))] if labels else []
    )
