"""One task: its sawtooth, what it cost, and the details of a step."""

from typing import Any

import msgspec
import polars as pl
import streamlit as st

from sawtooth_analysis.advice.policy import Policy
from sawtooth_analysis.advice.spend import shortfall_of
from sawtooth_analysis.advice.views import listing, timeline
from sawtooth_analysis.tables import Tables
from sawtooth_dashboard import ui, url
from sawtooth_dashboard.page import Page
from sawtooth_dashboard.pages import content
from sawtooth_reports import wording
from sawtooth_reports.charts import task as charts
from sawtooth_reports.words import counted, dollars, percent, tokens

Row = dict[str, Any]


def show(page: Page, task_id: str) -> None:
    task = listing.named(page.snapshot.everything, task_id)
    if task.tasks.is_empty():
        ui.title("No such task")
        ui.empty(f"The store holds no task with the id {task_id}.")
        page.link("tasks", "All tasks", ":material/arrow_back:")
        return
    row = task.tasks.row(0, named=True)
    _header(page, row)
    runs = timeline.subagents(task)
    with st.container(border=True):
        with st.container(horizontal=True, vertical_alignment="center"):
            heading = st.container()
            threads = ["main", *runs["thread"]]
            thread = (
                url.choice("Thread", "thread", threads, _thread_name, hide_label=True, width=260)
                if len(runs)
                else "main"
            )
        steps, policy = timeline.steps(task, thread), page.unfiltered.policy_of(task)
        if thread != "main":
            policy = msgspec.structs.replace(policy, window_tokens=None, fires_at=None)
        with heading:
            ui.heading(
                "Context at each step",
                "Cached tokens were read from the provider's cache; fresh ones cost full price."
                if steps["cached_tokens"].count()
                else "The traces do not say how much of it was cached.",
                wording.agent.window(policy)
                if thread == "main"
                else "A sub-agent may have a window and trigger of its own.",
            )
        picked = _sawtooth(task, thread, steps, policy)
        if 0 < (unsized := steps["context_tokens"].null_count()) < len(steps):
            said = f"{unsized:,} of {len(steps):,} steps give no size and are blank, so the true peak may be higher."
            ui.write(ui.aside(said))
    if len(steps):
        details, cost = st.columns((3, 2), border=True)
        with details:
            _step(page, task, steps, picked)
        with cost:
            _cost(task, row, thread)
    _compactions(task.compactions.filter(thread=thread))
    content.show(page, task, thread)
    _subagents(runs)


def _thread_name(thread: str) -> str:
    return "Main thread" if thread == "main" else f"Sub-agent: {thread}"


def outcome(task: Row) -> ui.Html:
    outcomes = {True: ui.badge("Passed", "good"), False: ui.badge("Failed", "critical"), None: ui.badge("No outcome")}
    return ui.badge("Running", "info") if task["running"] else outcomes[task["success"]]


def _header(page: Page, task: Row) -> None:
    about = (
        wording.agent.label(task["agent"], task["model"]),
        task["version"] and f"version {task['version']}",
        f"started {ui.when(task['started_at'], page.context.zone)}",
    )
    with st.container(horizontal=True, vertical_alignment="center"):
        ui.title(
            task["task_id"],
            outcome(task),
            ui.simulated(task["simulated"]),
            " · ".join(filter(None, about)),
        )
        page.link("tasks", "All tasks", ":material/arrow_back:")
    repeated, uncounted = task["repeated_tool_calls"], task["calls_without_usage"]
    is_partial = uncounted and task["cost_usd"] is not None
    ui.facts(
        ui.fact("Steps", f"{task['steps']:,}"),
        ui.fact("Peak context", tokens(task["peak_context_tokens"])),
        ui.fact("Compactions", f"{task['compactions']:,}"),
        ui.fact(
            "Repeated tool calls",
            "unknown" if repeated is None else f"{repeated:,} of {task['comparable_tool_calls']:,}",
        ),
        *[ui.fact("Notes written", f"{task['notes']:,}")] * bool(task["notes"]),
        ui.fact("Cached share", percent(task["cached_share"])),
        ui.fact(
            "Cost",
            dollars(task["cost_usd"], at_least=task["cost_is_partial"]),
            f"without {counted(uncounted, 'call')} of unknown size" if is_partial else None,
        ),
    )


def _sawtooth(task: Tables, thread: str, steps: pl.DataFrame, policy: Policy) -> int | None:
    """Returns the step that was clicked on."""
    if not steps["context_tokens"].count():
        ui.empty("No step of this thread gives the size of its context. The Data page says what would supply it.")
        return None
    event = st.altair_chart(
        ui.tighten(
            charts.sawtooth(steps, task.compactions.filter(thread=thread), timeline.events(task, thread), policy)
        ),
        width="stretch",
        on_select="rerun",
        key=f"sawtooth {steps['span_id'][0]}",
        alt="The task's context at each step",
    )
    return next((point["step"] for point in event["selection"].get(charts.PICKED, [])), None)


def _step(page: Page, task: Tables, steps: pl.DataFrame, picked: int | None) -> None:
    chosen = steps.filter(pl.col("step").eq_missing(picked))
    largest = steps.sort("context_tokens", descending=True, nulls_last=True, maintain_order=True)
    step = (chosen if len(chosen) else largest).row(0, named=True)
    ui.heading(
        f"Step {step['step']:,}" + ("" if len(chosen) else ", the largest"),
        f"{ui.when(step['started_at'], page.context.zone, '%H:%M:%S')} · span {step['span_id']}.",
        "Click the chart, or a mark on it, for another step.",
    )
    sizes = ("context", "cached", "fresh", "output")
    ui.facts(
        *(ui.fact(name.capitalize(), tokens(step[f"{name}_tokens"])) for name in sizes),
        ui.fact("Cost", dollars(step["cost_usd"])),
    )
    ui.write(*_events(task, step))
    tools = task.tool_calls.filter(thread=step["thread"], step=step["step"])
    if len(tools):
        ui.write(ui.table(("Tool call", "Arguments", ""), map(_tool, tools.iter_rows(named=True)), text_columns=2))


def _events(task: Tables, step: Row) -> list[ui.Html]:
    after = {"thread": step["thread"], "after_step": step["step"]}
    said = []
    if step["miss_cause"]:
        cost = "" if step["miss_cost_usd"] is None else f", for {dollars(step['miss_cost_usd'])} extra"
        said.append(
            ui.notice(
                f"Cache miss ({step['miss_cause']}): {tokens(step['missed_tokens'])} tokens were sent again{cost}."
            )
        )
    calls, compactions = timeline.errors_after(task, step["thread"], step["step"])
    for what, errors in (("A model call", calls), ("A compaction", compactions)):
        said += (ui.notice(f"{what} then failed" + (f": {error}" if error else "."), "critical") for error in errors)
    if notes := len(task.notes_written.filter(**after)):
        said.append(ui.notice(f"The agent then wrote {counted(notes, 'note')} to its memory."))
    for before, left in task.compactions.filter(**after).select("tokens_before", "tokens_after").iter_rows():
        said.append(ui.notice(f"A compaction followed, from {tokens(before)} tokens to {tokens(left)}."))
    return said


def _tool(call: Row) -> tuple[str, ...]:
    marks = [ui.badge("Repeated", "warning")] * bool(call["repeated"]) + [ui.badge("Failed", "critical")] * bool(
        call["failed"]
    )
    arguments = ui.code(shown) if (shown := call["arguments"] or call["target"]) else "not kept"
    return call["tool"] or "unnamed", arguments, ui.tag("span", "", *marks)


def _cost(task: Tables, row: Row, thread: str) -> None:
    whole = wording.doubts.left_out(shortfall_of(task.tasks)) or "Sub-agents and summarisers included."
    ui.heading("Cost adding up", whole if thread == "main" else "This thread alone.")
    if row["cost_usd"] is None:
        ui.empty("The task's calls have no price or no token counts. The Data page says which.")
    else:
        ui.chart(charts.spending(timeline.spending(task, thread)), "The cost up to each step")


def _compactions(compactions: pl.DataFrame) -> None:
    if compactions.is_empty():
        return
    with st.container(border=True):
        ui.heading(counted(len(compactions), "compaction"), wording.metrics.PAYBACK)
        rows = (
            (
                f"{cut['after_step']:,}",
                cut["kind"] + ", by hand" * bool(cut["manual"]),
                tokens(cut["tokens_before"]),
                tokens(cut["tokens_after"]),
                wording.metrics.compaction_cost(cut["cost_usd"], cut["rewrite_cost_usd"]),
                wording.metrics.seconds(cut["pause_seconds"]),
                wording.metrics.steps(cut["payback_steps"]),
            )
            for cut in compactions.iter_rows(named=True)
        )
        ui.write(
            ui.table(("After step", "Kind", "Before", "After", "Cost", "Pause", "Pays back in"), rows, text_columns=2),
            *map(ui.aside, wording.metrics.why_unknown(compactions.select("cost_usd", "pause_seconds").iter_rows())),
        )


def _subagents(runs: pl.DataFrame) -> None:
    if runs.is_empty():
        return
    with st.container(border=True):
        ui.heading(
            counted(len(runs), "sub-agent run"), "Each has a context of its own. Choose its thread above to draw it."
        )
        rows = (
            (thread, f"{step or 0:,}", f"{steps:,}", tokens(peak), dollars(cost))
            for thread, step, steps, peak, cost in runs.select(
                "thread", "step", "steps", "peak_context_tokens", "cost_usd"
            ).iter_rows()
        )
        ui.write(ui.table(("Thread", "After step", "Steps", "Peak context", "Cost"), rows))
