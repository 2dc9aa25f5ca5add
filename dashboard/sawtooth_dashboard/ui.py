"""The pieces that pages are made of.

Streamlit reads most of its strings as Markdown, in which a name from a trace could fetch an image or become a link.
So whatever may hold such a name goes through these functions, which write escaped HTML instead.
"""

import math
from collections.abc import Iterable, Sequence
from datetime import datetime, tzinfo
from html import escape
from typing import TypeVar

import streamlit as st

from sawtooth_reports.charts import Chart
from sawtooth_reports.wording.metrics import Tone

T = TypeVar("T")


class Html(str):
    """Text that is already HTML."""


def tag(name: str, style: str, *parts: str | None) -> Html:
    inner = " ".join(part if isinstance(part, Html) else escape(part) for part in parts if part)
    return Html(f'<{name} class="{style}">{inner}</{name}>' if style else f"<{name}>{inner}</{name}>")


def write(*parts: Html | None) -> None:
    if any(parts):
        st.html(tag("div", "saw", *parts))


def badge(text: str, tone: Tone = "plain") -> Html:
    return tag("span", f"badge {tone}", text)


def simulated(is_simulated: bool) -> Html | None:
    return badge("Simulated") if is_simulated else None


def line(*parts: str | None) -> Html:
    return tag("p", "", *parts)


def aside(*parts: str | None) -> Html:
    return tag("p", "aside", *parts)


def code(text: str) -> Html:
    return tag("code", "", text)


def sentence(text: str) -> Html:
    """A message of the analysis, which puts commands between backticks."""
    parts = text.split("`") if text.count("`") % 2 == 0 else [text]
    return Html("".join(code(part) if n % 2 else escape(part) for n, part in enumerate(parts)))


def title(text: str, *explanation: str | None) -> None:
    write(tag("h1", "", text), aside(*explanation))


def section(text: str, explanation: str | None = None) -> None:
    write(tag("h2", "", text), aside(explanation) if explanation else None)


def heading(text: str, *explanation: str | None) -> None:
    """The top of a card."""
    write(tag("h3", "", text), aside(*explanation) if any(explanation) else None)


def notice(text: str, tone: Tone = "plain") -> Html:
    return tag("p", f"notice {tone}", sentence(text))


def empty(text: str) -> None:
    """In place of a chart: why there is none, and what would bring it."""
    write(tag("p", "empty", sentence(text)))


def fact(name: str, value: str, remark: str | None = None) -> Html:
    style = "value unknown" if value == "unknown" else "value"
    return tag("div", "fact", tag("div", "aside", name), tag("div", style, value), tag("div", "aside", remark))


def facts(*each: Html) -> None:
    write(tag("div", "facts", *each))


def table(header: Sequence[str], rows: Iterable[Sequence[str]], *, text_columns: int = 1) -> Html:
    """The columns after the first `text_columns` are figures, set to the right."""

    def row(cell: str, cells: Sequence[str]) -> Html:
        return tag("tr", "", *(tag(cell, "figure" * (n >= text_columns), text) for n, text in enumerate(cells)))

    return tag("div", "scroll", tag("table", "", row("th", header), *(row("td", cells) for cells in rows)))


def tighten(drawn: Chart) -> Chart:
    """Streamlit's own spacing leaves a small chart more margin than plot."""
    drawn.padding = {"top": 4, "bottom": 2, "left": 1, "right": 2}
    drawn.config = {
        "axis": {"labelPadding": 5, "titlePadding": 6, "titleFontSize": 12},
        "legend": {"offset": 4, "padding": 0},
    }
    return drawn


def chart(drawn: Chart, description: str) -> None:
    st.altair_chart(tighten(drawn), width="stretch", alt=description)


def when(moment: datetime, zone: tzinfo, pattern: str = "%Y-%m-%d %H:%M") -> str:
    return moment.astimezone(zone).strftime(pattern)


def page_of(items: Sequence[T], size: int, key: str) -> Sequence[T]:
    """The items of the chosen page. Where all fit on one, no control is drawn."""
    pages = math.ceil(len(items) / size)
    page = st.pagination(pages, key=f"{key}-{pages}") if pages > 1 else 1
    return items[(page - 1) * size : page * size]
