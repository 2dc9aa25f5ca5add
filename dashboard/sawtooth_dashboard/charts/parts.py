"""What the charts share: axes, tooltips, and the lines for window and trigger."""

from collections.abc import Callable
from typing import Any, cast

import altair as alt
import polars as pl

from sawtooth_analysis.policy import Policy
from sawtooth_analysis.words import tokens
from sawtooth_dashboard import theme

Chart = alt.LayerChart

_FAR = 1.7  # a level this many times above the rest would flatten the curve
_LABEL_PIXELS = 14
_AXIS_PIXELS = 45


def layered(*layers: alt.Chart, height: int) -> Chart:
    return cast(Chart, alt.layer(*layers, height=height))


def worded(column: str, show: Callable[[Any], str]) -> pl.Expr:
    """A column as people read it, for a label or a tooltip."""
    return pl.col(column).map_elements(show, pl.String).fill_null("unknown")


def tips(*columns: str) -> list[alt.Tooltip]:
    return [alt.Tooltip(field=column, type="nominal") for column in columns]


def step_axis(last: float) -> alt.X:
    return alt.X(
        "step:Q",
        title="Step",
        scale=alt.Scale(domain=(1, max(last, 2)), nice=False),
        axis=alt.Axis(format=",d", tickMinStep=1, tickCount=min(max(last - 1, 1), 8), grid=False),
    )


def token_axis(column: str, top: float, title: str | None = "Context (tokens)") -> alt.Y:
    scale = alt.Scale(domain=(0, top), nice=False)
    return alt.Y(f"{column}:Q", title=title, scale=scale, axis=alt.Axis(format="~s", tickCount=4))


def largest(*columns: pl.Series) -> float:
    return max(cast(float, column.max() or 0) for column in columns)


def ceiling(peak: float, policy: Policy, other: int | None = None) -> float:
    """The top of the axis: above the curve and `other`, and above trigger and window unless they are far away."""
    top = max(peak, other or 0, 1)
    for level in (policy.trigger_tokens, policy.window_tokens):
        if level and level <= _FAR * top:
            top = max(top, level)
    return 1.08 * top


def levels(policy: Policy, top: float, height: int, other: tuple[str, int | None] = ("", None)) -> list[alt.Chart]:
    """Lines for window, trigger and one `other` level, labelled in the margin. One above `top` gets only an arrow."""
    styles = (
        ("window", policy.window_tokens, theme.WINDOW, [1, 0]),
        ("trigger", policy.trigger_tokens, theme.TRIGGER, [8, 3]),
        (*other, theme.RECOMMENDED, [2, 3]),
    )
    gap = top * _LABEL_PIXELS / (height - _AXIS_PIXELS)
    rows, free = [], top
    for size, name, colour, dash in sorted(((size, name, *look) for name, size, *look in styles if size), reverse=True):
        label_at = min(size, free)
        free = label_at - gap
        label = f"{name} {tokens(size)}{' ↑' * (size > top)}"
        rows.append({"level": size, "label": label, "label_at": label_at, "colour": colour, "dash": dash})
    base = alt.Chart({"values": rows}).encode(color=alt.Color("colour:N", scale=None))
    return [
        base.transform_filter(alt.datum.level <= top)
        .mark_rule(strokeWidth=1.5, strokeDash=alt.expr("datum.dash"))
        .encode(y="level:Q"),
        base.mark_text(align="left", x="width", dx=6, fontSize=12, fontWeight=600).encode(
            y="label_at:Q", text="label:N"
        ),
    ]
