"""The list of tasks, or the one that the URL names."""

import polars as pl
import streamlit as st
from streamlit import column_config as columns

from sawtooth_analysis.advice import listing
from sawtooth_analysis.advice.health import why_empty
from sawtooth_dashboard import ui
from sawtooth_dashboard.page import Page
from sawtooth_dashboard.pages import task
from sawtooth_reports import theme, wording
from sawtooth_reports.words import counted

_ROW_PIXELS = 36
_ROWS = 15


def show(page: Page) -> None:
    if task_id := st.query_params.get("task"):
        task.show(page, task_id)
        return
    tasks = page.results.tasks
    ui.title(
        "Tasks, worst first",
        "Failures first, then tasks with errors, then the most costly. Click a row to open it, or a heading to sort.",
        ui.simulated(tasks["simulated"].any()),
    )
    if tasks.is_empty():
        ui.empty(wording.notes.no_tasks(why_empty(page.snapshot.everything, page.results.selection)))
        return
    with st.container(horizontal=True, vertical_alignment="center"):
        text = st.text_input(
            "Search",
            placeholder="Search by task id, trace id, agent, model or version",
            icon=":material/search:",
            label_visibility="collapsed",
            key="search",
            persist_state="session",
            width=440,
        )
        found = listing.search(tasks, text)
        ui.write(ui.aside(f"{len(found):,} of " * (len(found) < len(tasks)) + counted(len(tasks), "task")))
    if found.is_empty():
        ui.empty("No task has all of those words.")
    elif cells := _table(found, str(page.context.zone)):
        page.go("tasks", task=found["task_id"][cells[0][0]])


def _table(tasks: pl.DataFrame, zone: str) -> list[tuple[int, str]]:
    """Returns the cell that was clicked, if any. Figures stay numbers, so that they sort as such."""
    is_small, is_cheap = tasks.select(
        pl.col("peak_context_tokens").median() < 20_000, pl.col("cost_usd").median() < 0.1
    ).row(0)
    outcome = pl.col("success").replace_strict({True: "passed", False: "failed"}, return_dtype=pl.String)
    shown = tasks.select(
        Task="task_id",
        Agent="agent",
        Model="model",
        Context="curve",
        Outcome=pl.when("running").then(pl.lit("running")).otherwise(outcome),
        Errors="errors",
        Steps="steps",
        Peak=pl.col("peak_context_tokens") / 1000,
        Compactions="compactions",
        Repeats="repeated_tool_calls",
        Cost="cost_usd",
        Started=pl.col("started_at").dt.convert_time_zone(zone).dt.replace_time_zone(None),
    )
    # There is room for one of agent and model, and none for a column that says nothing.
    unused = ["Agent" if tasks["agent"].n_unique() == 1 else "Model", *["Outcome"] * (not shown["Outcome"].count())]
    event = st.dataframe(
        shown.drop(unused),
        column_config={
            "Task": columns.TextColumn(width=135),
            "Context": columns.AreaChartColumn(width=110, y_min=0, color=theme.CONTEXT),
            "Errors": columns.NumberColumn(help="Overflows, failed compactions, and histories cut inside a tool call"),
            "Peak": columns.NumberColumn(
                format="%.1fk" if is_small else "%.0fk", help="The largest context, in tokens"
            ),
            "Repeats": columns.NumberColumn(help="Tool calls with the same tool and arguments as an earlier one"),
            "Cost": columns.NumberColumn(format="$%.3f" if is_cheap else "$%.2f"),
            "Started": columns.DatetimeColumn(format="YYYY-MM-DD HH:mm"),
        },
        placeholder="unknown",
        row_height=_ROW_PIXELS,
        height=_ROW_PIXELS * (_ROWS + 1) if len(shown) > _ROWS else "content",
        on_select="rerun",
        selection_mode="single-cell",
        key="list",
    )
    return event["selection"]["cells"]
