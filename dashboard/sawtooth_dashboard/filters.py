"""Choices that live in the URL, so that a view can be shared: the filters, and what a page is showing."""

from collections.abc import Callable, Sequence
from datetime import date, datetime, time, timedelta, tzinfo
from typing import Literal

import polars as pl
import streamlit as st

from sawtooth_analysis.advice import listing
from sawtooth_analysis.selection import Selection

_KEPT = ("agent", "model", "version", "project", "period", "from", "to", "show")  # from page to page
_PERIODS = {"": "All the data", "1d": "Today", "7d": "Last 7 days", "30d": "Last 30 days", "dates": "Between dates"}
_EARLIEST, _LATEST = date(1970, 1, 2), date(2262, 1, 1)  # all that a span's time can be


def in_url() -> dict[str, str]:
    return {name: st.query_params[name] for name in _KEPT if name in st.query_params}


def restore() -> None:
    """Streamlit's menu empties the URL on the way to another page, so put the filters back."""
    if not st.query_params:
        st.query_params.update(st.session_state.get("kept", {}))
    st.session_state["kept"] = in_url()


def choice(
    label: str,
    name: str,
    options: Sequence[str],
    show: Callable[[str], str] = str,
    *,
    default: str | None = None,
    hide_label: bool = False,
    width: int | Literal["stretch"] = "stretch",
) -> str:
    """A select box whose value is the URL's parameter `name`, else `default`, else the first option."""
    asked = st.query_params.get(name)
    st.session_state[name] = asked if asked in options else default or options[0]
    return st.selectbox(
        label,
        options,
        format_func=show,
        key=name,
        on_change=lambda: _write(name, st.session_state[name]),
        label_visibility="collapsed" if hide_label else "visible",
        width=width,
    )


def day(label: str, name: str, default: date) -> date:
    try:
        st.session_state[name] = min(max(date.fromisoformat(st.query_params.get(name, "")), _EARLIEST), _LATEST)
    except ValueError:
        st.session_state[name] = default
    return st.date_input(
        label,
        min_value=_EARLIEST,
        max_value=_LATEST,
        format="YYYY-MM-DD",
        key=name,
        on_change=lambda: _write(name, str(st.session_state[name] or "")),
    )


def midnight(on: date, zone: tzinfo) -> datetime:
    return datetime.combine(on, time(), zone)


def _write(name: str, value: str) -> None:
    if value:
        st.query_params[name] = value
    else:
        st.query_params.pop(name, None)
    st.session_state["kept"] = in_url()


def selection(tasks: pl.DataFrame, zone: tzinfo) -> Selection:
    """Draw the filters. Each offers only what those above it leave."""
    if tasks.is_empty():
        return Selection(zone=zone)
    since_until = tasks.select(first=pl.col("ended_at").min(), last=pl.col("ended_at").max()).row(0)
    named: dict[str, str | None] = {}
    has_projects = "project" in st.query_params or tasks["project"].count() > 0  # only transcripts have them
    for column in ("agent", "model", "version", *["project"] * has_projects):
        named[column] = value = _name(column, tasks)
        tasks = tasks.filter(pl.col(column) == value) if value else tasks
    first, last = (moment.astimezone(zone).date() for moment in since_until)
    since, until = _period(first, last, zone)
    return Selection(since, until, zone=zone, **named)


def _name(column: str, tasks: pl.DataFrame) -> str | None:
    # A name that no task has stays on offer: to show everything instead would misread the link.
    names = sorted({"", st.query_params.get(column, ""), *listing.values(tasks, column)})
    return choice(column.capitalize(), column, names, lambda name: name or f"All {column}s") or None


def _period(first: date, last: date, zone: tzinfo) -> tuple[datetime | None, datetime | None]:
    period = choice("Period", "period", list(_PERIODS), _PERIODS.__getitem__)
    if period == "dates":
        start, end = sorted((day("From", "from", first), day("To", "to", last)))
        return midnight(start, zone), midnight(end + timedelta(days=1), zone)
    if period:
        return midnight(datetime.now(zone).date() - timedelta(days=int(period[:-1]) - 1), zone), None
    return None, None
