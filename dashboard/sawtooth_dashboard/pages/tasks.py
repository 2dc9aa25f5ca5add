"""The list of tasks, or the one that the URL names."""

from datetime import tzinfo
from typing import Any

import polars as pl
import streamlit as st

from sawtooth_analysis.advice.views import listing
from sawtooth_dashboard import ui, url
from sawtooth_dashboard.page import Page
from sawtooth_dashboard.pages import task
from sawtooth_reports.words import counted, dollars, duration, tokens

_ROWS = 50
# Each heading, with its name in the URL and its column.
_COLUMNS = {
    "Task": ("task", "task_id"),
    "Agent": ("agent", "agent"),
    "Model": ("model", "model"),
    "Outcome": ("outcome", "success"),
    "Context errors": ("errors", "errors"),
    "Steps": ("steps", "steps"),
    "Peak": ("peak", "peak_context_tokens"),
    "Compactions": ("compactions", "compactions"),
    "Repeats": ("repeats", "repeated_tool_calls"),
    "Cost": ("cost", "cost_usd"),
    "Ended": ("ended", "ended_at"),
}
_MEANINGS = (
    "Context errors are overflows, failed compactions, and histories cut inside a tool call. Peak is the largest"
    " context, in tokens. Repeats are tool calls with the same tool and arguments as an earlier one."
)


def show(page: Page) -> None:
    if task_id := st.query_params.get("task"):
        task.show(page, task_id)
        return
    tasks, sort = page.results.tasks, st.query_params.get("sort", "")
    column = dict(_COLUMNS.values(), started="started_at").get(sort.removeprefix("-"))
    ui.title(
        "Tasks" if column else "Tasks, worst first",
        url.link("Put the worst first again.", sort="", page="")
        if column
        else "Failures first, then tasks with context errors, then the most costly.",
        "Click a row to open it, or a heading to sort.",
        ui.simulated(tasks["simulated"].any()),
    )
    with st.container(horizontal=True, vertical_alignment="center"):
        found = listing.search(
            tasks, url.text("Search by title, project, branch, id, agent, model or version", "search", 440)
        )
        ui.write(ui.aside(f"{len(found):,} of " * (len(found) < len(tasks)) + counted(len(tasks), "task")))
    if found.is_empty():
        ui.empty("No task has all of those words.")
        return
    if column:
        found = found.sort(column, descending=sort.startswith("-"), nulls_last=True, maintain_order=True)
    _list(found, sort, page.context.zone)


def _list(tasks: pl.DataFrame, sort: str, zone: tzinfo) -> None:
    shown, turns = url.page_of(len(tasks), _ROWS, "page")
    # There is room for one of agent and model.
    titles = [title for title in _COLUMNS if title != ("Agent" if tasks["agent"].n_unique() == 1 else "Model")]
    rows = (_cells(row, zone) for row in tasks[shown].iter_rows(named=True))
    table = ui.table(
        [_heading(title, sort) for title in titles],
        ([cells[title] for title in titles] for cells in rows),
        text_columns=3,
        labels=titles,
    )
    ui.write(ui.tag("div", "rows tasks", table), turns, ui.aside(_MEANINGS, f"Times are in {zone}."))


def _heading(title: str, sort: str) -> ui.Html:
    name = _COLUMNS[title][0]
    arrow = {name: "\u00a0↑", f"-{name}": "\u00a0↓"}.get(sort, "")
    return url.link(title + arrow, sort=name if sort == f"-{name}" else f"-{name}", page="")


def _cells(row: dict[str, Any], zone: tzinfo) -> dict[str, str]:
    repeats, length = row["repeated_tool_calls"], (row["ended_at"] - row["started_at"]).total_seconds()
    return {
        "Task": ui.tag("span", "opener", _thumbnail(row["curve"] or []), task.opener(row)),
        "Agent": row["agent"],
        "Model": row["model"] or "unnamed",
        "Outcome": task.outcome(row),
        "Context errors": f"{row['errors']:,}",
        "Steps": f"{row['steps']:,}",
        "Peak": tokens(row["peak_context_tokens"]),
        "Compactions": f"{row['compactions']:,}",
        "Repeats": "unknown" if repeats is None else f"{repeats:,}",
        "Cost": dollars(row["cost_usd"], at_least=row["cost_is_partial"]),
        "Ended": ui.tag("span", "", ui.when(row["ended_at"], zone), ui.aside(f"after {duration(length)}")),
    }


def _thumbnail(curve: list[int]) -> ui.Html:
    """A box clipped to the curve, as Streamlit strips SVG."""
    top, last = max([*curve, 1]), max(len(curve) - 1, 1)
    corners = ("0 100%", *(f"{n / last:.0%} {1 - size / top:.0%}" for n, size in enumerate(curve)), "100% 100%")
    return ui.tag("span", "thumbnail", style=f"clip-path: polygon({','.join(corners)})")
