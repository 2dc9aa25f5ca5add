"""The filters in the sidebar."""

from datetime import date, datetime, time, timedelta, tzinfo

import polars as pl
import streamlit as st

from sawtooth_analysis.advice.views import listing
from sawtooth_analysis.selection import Selection
from sawtooth_dashboard import url
from sawtooth_dashboard.page import OF_ONE_AGENT

_NAMES = ("agent", "model", "version", "project")
_PERIODS = {
    "": "At any time",
    "1d": "Today",
    "7d": "In the last 7 days",
    "30d": "In the last 30 days",
    "dates": "Between dates",
}


def midnight(on: date, zone: tzinfo) -> datetime:
    return datetime.combine(on, time(), zone)


def selection(tasks: pl.DataFrame, zone: tzinfo) -> Selection:
    """Draw the filters. Each offers only what those above it leave."""
    if tasks.is_empty():
        return Selection(zone=zone)
    since_until = tasks.select(first=pl.col("ended_at").min(), last=pl.col("ended_at").max()).row(0)
    named: dict[str, str | None] = {}
    has_projects = "project" in st.query_params or tasks["project"].count() > 0  # only transcripts have them
    for column in _NAMES if has_projects else _NAMES[:-1]:
        named[column] = value = _name(column, tasks)
        tasks = tasks.filter(pl.col(column) == value) if value else tasks
    first, last = (moment.astimezone(zone).date() for moment in since_until)
    since, until = _period(first, last, zone)
    return Selection(since, until, zone=zone, with_running=False, **named)


def _name(column: str, tasks: pl.DataFrame) -> str | None:
    # A name that no task has stays on offer: to show everything instead would misread the link.
    names = sorted({"", st.query_params.get(column, ""), *listing.values(tasks, column)})
    clears = (*_NAMES[_NAMES.index(column) + 1 :], *OF_ONE_AGENT, *["show"] * (column == "agent"))
    return url.choice(column.capitalize(), column, names, lambda name: name or f"All {column}s", clears=clears) or None


def _period(first: date, last: date, zone: tzinfo) -> tuple[datetime | None, datetime | None]:
    period = url.choice("Ended", "period", list(_PERIODS), _PERIODS.__getitem__, clears=("from", "to"))
    if period == "dates":
        start, end = sorted((url.day("From", "from", first), url.day("To", "to", last)))
        return midnight(start, zone), midnight(end + timedelta(days=1), zone)
    if period:
        return midnight(datetime.now(zone).date() - timedelta(days=int(period[:-1]) - 1), zone), None
    return None, None
