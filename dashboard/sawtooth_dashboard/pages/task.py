"""One task: its sawtooth, what it cost, and the details of a step."""

from typing import Any

import msgspec
import polars as pl
import streamlit as st

from sawtooth_analysis.advice.policy import Policy
from sawtooth_analysis.advice.spend import shortfall_of
from sawtooth_analysis.advice.views import listing, timeline
from sawtooth_analysis.advice.views.story import Story, find_story
from sawtooth_analysis.tables import Tables
from sawtooth_dashboard import decisions, ui, url
from sawtooth_dashboard.page import Page
from sawtooth_dashboard.pages import content
from sawtooth_reports import wording
from sawtooth_reports.charts import task as charts
from sawtooth_reports.words import counted, dollars, duration, percent, tokens

Row = dict[str, Any]


def show(page: Page, task_id: str) -> None:
    task = listing.named(page.snapshot.everything, task_id)
    if task.tasks.is_empty():
        ui.title("No such task")
        ui.empty(f"The store holds no task with the id {task_id}.")
        ui.write(url.button("All tasks"))
        return
    row = task.tasks.row(0, named=True)
    _header(page, row)
    runs = timeline.subagents(task)
    with st.container(border=True):
        with st.container(horizontal=True, vertical_alignment="center"):
            heading = st.container()
            threads = ["main", *runs["thread"]]
            thread = (
                url.choice("Thread", "thread", threads, _thread_name, clears=["step"], hide_label=True, width=260)
                if len(runs)
                else "main"
            )
        steps, policy = timeline.steps(task, thread), page.unfiltered.policy_of(task)
        if thread != "main":
            policy = msgspec.structs.replace(policy, window_tokens=None, fires_at=None)
        with heading:
            ui.heading(
                "Context at each step, by origin",
                "Click a step or a mark for its details.",
                wording.agent.window(policy)
                if thread == "main"
                else "A sub-agent may have a window and trigger of its own.",
            )
        picked = next((step for step in steps["step"] if str(step) == st.query_params.get("step")), None)
        _sawtooth(task, thread, steps, policy, picked)
        if 0 < (unsized := steps["context_tokens"].null_count()) < len(steps):
            said = f"{unsized:,} of {len(steps):,} steps give no size and are blank, so the true peak may be higher."
            ui.write(ui.aside(said))
    if len(steps):
        details, cost = st.columns((3, 2), border=True)
        with details:
            _step(page, task, steps, picked)
        with cost:
            _cost(task, row, thread)
    _ledger(find_story(task, row["task_id"], page.context.zone))
    _compactions(task.compactions.filter(thread=thread))
    content.show(page, task, thread)
    _subagents(runs, row["task_id"])


def _thread_name(thread: str) -> str:
    return "Main thread" if thread == "main" else f"Sub-agent: {thread}"


def name_of(task: Row) -> str:
    """A title may have had all of its words withheld."""
    return str(task["title"] if (task["title"] or "").strip("… ") else task["task_id"])


def opener(task: Row) -> ui.Html:
    """The task's name in a list."""
    about = " · ".join(filter(None, (task["project"], task["branch"])))
    link = url.link(name_of(task), to="tasks", task=task["task_id"])
    return ui.tag("div", "named", link, ui.aside(about) if about else None)


def links(page: Page, task_ids: list[str]) -> ui.Html | None:
    """To the tasks that a decision or an alert names."""

    def link(task_id: str) -> ui.Html:
        task = page.snapshot.everything.tasks.row(by_predicate=pl.col("task_id") == task_id, named=True)
        cost, peak = task["cost_usd"], f"peak {tokens(task['peak_context_tokens'])}"
        size = peak if cost is None else dollars(cost, at_least=task["cost_is_partial"])
        name = wording.money.shortened(task["title"] or ("Failed task" if task["success"] is False else "Task"), 40)
        return url.button(f"{name}: {counted(task['steps'], 'step')}, {size}", to="tasks", task=task_id)

    return ui.tag("p", "buttons", *map(link, task_ids)) if task_ids else None


def outcome(task: Row) -> ui.Html:
    outcomes = {True: ui.badge("Passed", "good"), False: ui.badge("Failed", "critical"), None: ui.badge("No outcome")}
    return ui.badge("Running", "info") if task["running"] else outcomes[task["success"]]


def _header(page: Page, task: Row) -> None:
    about = (
        wording.agent.label(task["agent"], task["model"]),
        task["version"] and f"version {task['version']}",
        task["project"] and f"project {task['project']}",
        task["branch"] and f"branch {task['branch']}",
    )
    start, end = (ui.when(task[name], page.context.zone) for name in ("started_at", "ended_at"))
    own_id = f"· {task['task_id']}" * (name_of(task) != task["task_id"])
    length = duration((task["ended_at"] - task["started_at"]).total_seconds())
    with st.container(horizontal=True, vertical_alignment="center"):
        ui.write(
            ui.tag("h1", "", name_of(task)),
            ui.aside(outcome(task), ui.simulated(task["simulated"]), " · ".join(filter(None, about))),
            ui.aside(f"{start} to {end} ({page.context.zone}), {length}", own_id),
        )
        ui.write(url.button("← All tasks"), width="content")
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


def _sawtooth(task: Tables, thread: str, steps: pl.DataFrame, policy: Policy, picked: int | None) -> None:
    if not steps["context_tokens"].count():
        ui.empty("No step of this thread gives the size of its context. The Data page says what would supply it.")
        return
    cuts, events = task.compactions.filter(thread=thread), timeline.events(task, thread)
    ui.chart(charts.sawtooth(steps, cuts, events, policy, picked), "The task's context at each step")


def _step(page: Page, task: Tables, steps: pl.DataFrame, picked: int | None) -> None:
    chosen = steps.filter(pl.col("step").eq_missing(picked))
    largest = steps.sort("context_tokens", descending=True, nulls_last=True, maintain_order=True)
    step = (chosen if len(chosen) else largest).row(0, named=True)
    ui.heading(
        f"Step {step['step']:,}" + ("" if len(chosen) else ", the largest"),
        f"{ui.when(step['started_at'], page.context.zone, '%Y-%m-%d %H:%M:%S')} · span {step['span_id']}",
        *(
            url.link(name, task=step["task_id"], thread=st.query_params.get("thread", ""), step=str(other))
            for name, other in (("Previous", step["step"] - 1), ("Next", step["step"] + 1))
            if other in steps["step"]
        ),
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
    pauses = timeline.pauses(task.steps.filter(thread=step["thread"], step=step["step"]))["idle_seconds"]
    said = [ui.notice(f"It came after a pause of {duration(seconds)}.") for seconds in pauses]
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


def _ledger(story: Story) -> None:
    if story.ledger:
        with st.container(border=True):
            ui.heading("Where the money went", *wording.money.uncached(story.ledger))
            ui.write(decisions.ledger_bar(story.ledger))
    if story.resume:
        ui.write(ui.aside("To resume it, in its own folder"), ui.paste(story.resume))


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


def _subagents(runs: pl.DataFrame, task_id: str) -> None:
    if runs.is_empty():
        return
    rows = (
        (
            url.link(run["thread"], task=task_id, thread=run["thread"]),
            *(f"{run[name] or 0:,}" for name in ("step", "steps", "compactions")),
            tokens(run["peak_context_tokens"]),
            dollars(run["cost_usd"]),
        )
        for run in runs.iter_rows(named=True)
    )
    header = ("Thread", "After step", "Steps", "Compactions", "Peak context", "Cost")
    with st.container(border=True):
        ui.heading(counted(len(runs), "sub-agent run"), "Each has a context of its own. Click one to draw it.")
        ui.write(ui.tag("div", "rows", ui.table(header, rows)))
