"""Controls and links for the URL, which is the one source of the view.

They are plain HTML, driven by `url.js`. Streamlit's own widgets hold a second copy of each value, and a request
that was sent before a redraw ended, such as the poll's, writes its outdated copy back.
"""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from datetime import date
from pathlib import Path
from urllib.parse import urlencode

import streamlit as st

from sawtooth_dashboard import ui

_SCRIPT = f"<script>{Path(__file__).with_suffix('.js').read_text()}</script>"
_OF_ONE_TASK = ("task", "thread", "step")
_EARLIEST, _LATEST = date(1970, 1, 2), date(2262, 1, 1)  # all that a span's time can be


def follow() -> None:
    st.html(_SCRIPT, unsafe_allow_javascript=True)


def carried() -> dict[str, str]:
    """What follows the visitor from page to page: all but the open task."""
    return {name: value for name, value in st.query_params.items() if name not in _OF_ONE_TASK}


def link(*label: str | None, to: str = "", kind: str = "", **params: str) -> ui.Html:
    """To this page or the one named, with these parameters changed. An empty one is removed."""
    query = urlencode({name: value for name, value in (carried() | params).items() if value})
    path = "./" if to == "overview" else to
    return ui.tag("a", kind, *label, href=f"{path}?{query}", **{"data-sets": json.dumps(params)})


def button(label: str, to: str = "", **params: str) -> ui.Html:
    return link(label, to=to, kind="button", **params)


def page_of(count: int, size: int, name: str, first: int = 0) -> tuple[slice, ui.Html | None]:
    """The chosen page of `count` items, or else the one that holds item `first`, and links to its neighbours."""
    pages = max(math.ceil(count / size), 1)
    at = int(_asked(name, [str(number + 1) for number in range(pages)], str(first // size + 1)))
    turns = (
        link("Previous", to="", kind="", **{name: str(at - 1)}) if at > 1 else None,
        f"Page {at:,} of {pages:,}",
        link("Next", to="", kind="", **{name: str(at + 1)}) if at < pages else None,
    )
    return slice((at - 1) * size, at * size), ui.tag("p", "turns", *turns) if pages > 1 else None


def choice(
    label: str,
    name: str,
    options: Sequence[str],
    show: Callable[[str], str] = str,
    *,
    default: str | None = None,
    clears: Sequence[str] = (),
    hide_label: bool = False,
    width: int | None = None,
) -> str:
    """The parameter `name`, else `default`, else the first option. A change removes the parameters in `clears`."""
    usual = default or options[0]
    items = (ui.tag("option", "", show(option), value=option) for option in options)
    _draw(label, ui.tag("select", "", *items, **_wiring(label, name, usual, clears)), hide_label, width)
    return _asked(name, options, usual)


def slider(label: str, name: str, stops: Mapping[str, str], default: str, clears: Sequence[str] = ()) -> str:
    """`stops` has the label of each value."""
    own = {"type": "range", "max": str(len(stops) - 1), "data-stops": json.dumps(list(stops.items()))}
    control = ui.tag("input", "", **own, **_wiring(label, name, default, clears))
    ui.write(ui.tag("label", "control", ui.tag("span", "", label, ui.tag("strong", "stop")), control))
    return _asked(name, list(stops), default)


def switches(labels: Mapping[str, str], on: Sequence[str]) -> list[str]:
    """Returns the parameters among `labels` that are on. Those in `on` start so."""
    usual = {name: "on" if name in on else "off" for name in labels}
    boxes = (
        ui.tag("label", "", ui.tag("input", "", type="checkbox", **_wiring(label, name, usual[name])), label)
        for name, label in labels.items()
    )
    ui.write(ui.tag("div", "switches", *boxes))
    return [name for name in labels if st.query_params.get(name, usual[name]) == "on"]


def day(label: str, name: str, default: date) -> date:
    limits = {"min": str(_EARLIEST), "max": str(_LATEST)}
    _draw(label, ui.tag("input", "", type="date", **limits, **_wiring(label, name, str(default))))
    try:
        return min(max(date.fromisoformat(st.query_params.get(name, "")), _EARLIEST), _LATEST)
    except ValueError:
        return default


def text(label: str, name: str, width: int) -> str:
    _draw(label, ui.tag("input", "", type="text", placeholder=label, **_wiring(label, name, "")), True, width)
    return st.query_params.get(name, "")


def _asked(name: str, options: Sequence[str], usual: str) -> str:
    asked = st.query_params.get(name, usual)
    return asked if asked in options else usual


def _wiring(label: str, name: str, usual: str, clears: Sequence[str] = ()) -> dict[str, str]:
    # The value is left out, so that a redraw does not replace the control under the visitor's hand.
    return {"aria-label": label, "data-param": name, "data-usual": usual, "data-clears": " ".join(clears)}


def _draw(label: str, control: ui.Html, hide_label: bool = False, width: int | None = None) -> None:
    labelled = ui.tag("label", "control", None if hide_label else ui.tag("span", "", label), control)
    st.html(ui.tag("div", "saw", labelled), width=width or "stretch")
