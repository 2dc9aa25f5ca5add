"""The pieces that pages are made of.

Streamlit reads most of its strings as Markdown, in which a name from a trace could fetch an image or become a link.
So whatever may hold such a name goes through these functions, which write escaped HTML instead.
"""

from collections.abc import Callable, Iterable, Sequence
from datetime import datetime, tzinfo
from html import escape
from typing import Literal

import streamlit as st
from streamlit import runtime

from sawtooth_reports.charts.parts import Chart
from sawtooth_reports.wording.metrics import Tone

_COLUMNS_ON_A_PHONE = 3
_BYTES = "application/octet-stream"


class Html(str):
    """Text that is already HTML."""


def tag(name: str, kind: str, /, *parts: str | None, **attributes: str) -> Html:
    inner = " ".join(part if isinstance(part, Html) else escape(part) for part in parts if part)
    attributes |= {"class": kind} if kind else {}
    listed = "".join(f' {key}="{escape(value)}"' for key, value in attributes.items())
    return Html(f"<{name}{listed}>{inner}</{name}>")


def write(*parts: Html | None, width: Literal["stretch", "content"] = "stretch") -> None:
    if any(parts):
        st.html(tag("div", "saw", *parts), width=width)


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


def paste(text: str) -> Html:
    """A line to type, with a button that copies it."""
    return tag("div", "paste", code(text), tag("button", "", "Copy", type="button"))


def row(*parts: str | None) -> Html:
    return tag("div", "row", *parts)


def bar(parts: Iterable[tuple[float, str, str]], whole: float) -> Html:
    """Each part has a size, a colour and a name. The bar is full at `whole`."""
    boxes = (
        tag("span", "", style=f"width:{size / whole:.2%};background:{colour}", title=name)
        for size, colour, name in parts
        if size > 0
    )
    return tag("div", "bar", *boxes)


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


def table(
    header: Sequence[str], rows: Iterable[Sequence[str]], *, text_columns: int = 1, labels: Sequence[str] = ()
) -> Html:
    """The columns after the first `text_columns` are figures, set to the right.

    On a phone, each row of a wide table becomes a card, whose cells are named by `labels` or else by the header.
    """

    def one(cell: str, cells: Sequence[str]) -> Html:
        named = enumerate(zip(cells, labels or header, strict=True))
        return tag(
            "tr",
            "",
            *(tag(cell, "figure" * (n >= text_columns), text, **{"data-label": name}) for n, (text, name) in named),
        )

    kind = "wide" * (len(header) > _COLUMNS_ON_A_PHONE)
    return tag("div", "scroll", tag("table", kind, one("th", header), *(one("td", cells) for cells in rows)))


def tighten(drawn: Chart) -> Chart:
    """Streamlit's own spacing leaves a small chart more margin than plot."""
    drawn.padding = {"top": 4, "bottom": 2, "left": 1, "right": 2}
    stacking = "{bottom: {direction: 'vertical', margin: 2}}"  # of several legends
    drawn.config = {
        "axis": {"labelPadding": 5, "titlePadding": 6, "titleFontSize": 12},
        "legend": {"offset": 4, "padding": 0, "layout": {"expr": stacking}},
    }
    return drawn


def chart(drawn: Chart, description: str) -> None:
    st.altair_chart(tighten(drawn), width="stretch", alt=description)


def download(label: str, name: str, make: Callable[[], bytes | str]) -> None:
    """The file is made only when the button is pressed."""

    def made() -> bytes:
        content = make()
        data = content.encode() if isinstance(content, str) else content
        # Streamlit drops such a file after two polls by any visitors, which can be before the browser asks for it.
        runtime.get_instance().media_file_mgr.add(data, _BYTES, "latest download", name, is_for_static_download=True)
        return data

    st.download_button(label, made, name, _BYTES, icon=":material/download:", on_click="ignore", key=f"download {name}")


def when(moment: datetime, zone: tzinfo, pattern: str = "%Y-%m-%d %H:%M") -> str:
    return moment.astimezone(zone).strftime(pattern)
