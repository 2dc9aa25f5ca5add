"""Where every dollar went: by origin, over time, by project and by task, and what would save some."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import polars as pl
import streamlit as st
from msgspec.structs import replace

from sawtooth_analysis.advice import waste
from sawtooth_analysis.advice.levers import Lever
from sawtooth_analysis.advice.spend import Ledger, find_ledger, shortfall_of
from sawtooth_analysis.advice.views import ledger as views
from sawtooth_analysis.advice.views.spending import find_spending
from sawtooth_analysis.results import AgentResults
from sawtooth_analysis.selection import Selection
from sawtooth_analysis.tables import Tables
from sawtooth_dashboard import decisions, ui, url
from sawtooth_dashboard.page import OF_ONE_AGENT, Page, label_of
from sawtooth_dashboard.pages import task
from sawtooth_reports import charts, theme, wording
from sawtooth_reports.words import dollars, percent

_ORIGINS, _ROWS = 10, 8


def show(page: Page) -> None:
    leader = page.leader
    tables = leader.grounds.tables if leader else page.results.tables.finished()
    ledger = find_ledger([tables], titles=False)
    _header(page, tables, ledger)
    if ledger is None:
        ui.empty("No task has a cost: the calls have no price or no token counts. The Data page says which.")
    else:
        with st.container(border=True):
            _origins(ledger)
        _parts(page, tables, ledger)
    levers = st.container()
    with st.container(border=True):
        _repeats(tables)
    if page.results.leaders:  # last, and for one decision, as the levers take dozens of replays
        with levers.container(border=True):
            _levers(page, leader or page.results.leaders[0])


def _header(page: Page, tables: Tables, ledger: Ledger | None) -> None:
    tasks, zone, shortfall = tables.tasks, page.context.zone, shortfall_of(tables.tasks)
    first, last = (own.astimezone(zone) for own in tasks.select(pl.min("started_at"), pl.max("ended_at")).row(0))
    scopes = {"": "All the finished tasks"} | {
        label_of(own): f"Behind the decision on {page.name_of(own)}" for own in page.results.leaders
    }
    with st.container(horizontal=True, vertical_alignment="center"):
        total = dollars(ledger.cost_usd, at_least=shortfall is not None) if ledger else "an unknown sum"
        covers = wording.decision.period(len(tasks), first, last, tasks["from_transcript"].all())
        ui.title("Where the money went", f"Spent {total} on {covers}.", ui.simulated(tasks["simulated"].any()))
        usual = label_of(page.leader) if page.leader else ""
        url.choice(
            "Tasks",
            "show",
            list(scopes),
            scopes.__getitem__,
            default=usual,
            clears=OF_ONE_AGENT,
            hide_label=True,
            width=400,
        )
    remarks = wording.doubts.left_out(shortfall), wording.money.LIST_PRICES * tasks["from_transcript"].any()
    ui.write(ui.aside(*remarks) if any(remarks) else None)


def _origins(ledger: Ledger) -> None:
    lines, chosen = decisions.coloured(ledger, _ORIGINS), st.query_params.get("origin")
    longest = max(line.share for line, _, _ in lines)
    rows = (
        (
            url.link(line.name, kind="chosen" * (key == chosen), origin="" if key == chosen else key)
            if key
            else line.name,
            ui.bar([(line.share, colour, line.name)], longest),
            line.remedy,
            dollars(line.cost_usd),
            percent(line.share),
        )
        for line, colour, key in lines
    )
    ui.heading("By origin", "A token is charged to its origin at each step that carries it. Click one to follow it.")
    ui.write(
        ui.tag("div", "rows origins", ui.table(("Origin", "", "To spend less", "Cost", "Share"), rows, text_columns=3)),
        *map(ui.aside, wording.money.uncached(ledger)),
    )


def _parts(page: Page, tables: Tables, ledger: Ledger) -> None:
    origin = next((own for own in ledger.origins if decisions.key_of(own) == st.query_params.get("origin")), None)
    rows = views.rows_of(tables, origin)
    if origin:
        [line] = wording.money.lines(replace(ledger, origins=[origin]))
        said = f"The next three charts show only {line.name}: {dollars(line.cost_usd)}.", *_targets(tables, origin.tool)
        ui.write(ui.tag("p", "notice info", *said, url.link("Show all origins", origin="")))
    with st.container(border=True):
        unit, periods = views.over_time(tables, rows, page.context.zone)
        ui.heading(f"By {unit}", f"A task that spans several {unit}s is shared out by what its calls cost in each.")
        ui.chart(charts.ledger_over_time(periods), f"The cost of each origin by {unit}")
    column = "project" if tables.tasks["project"].count() else "agent"

    def group(name: str | None) -> str:
        return url.link(name, to="", kind="", **{column: name, "show": ""}) if name else "none"

    def opener(task_id: str) -> str:
        return task.opener(tables.tasks.row(by_predicate=pl.col("task_id") == task_id, named=True))

    for place, name, cell in zip(st.columns(2, border=True), (column, "task_id"), (group, opener), strict=True):
        with place:
            _ranking(name.removesuffix("_id"), views.by(tables, rows, name), cell)


def _targets(tables: Tables, tool: str | None) -> list[str]:
    """The files or commands whose results cost most."""
    rows = find_spending(tables, Selection(), "tool", datetime.now(UTC)).rows if tool else []
    named = [f"{own.name} ({dollars(own.cost_usd)})" for row in rows if row.name == tool for own in row.targets]
    return [f"The costliest are {', '.join(named)}."] * bool(named)


def _ranking(noun: str, sums: pl.DataFrame, cell: Callable[[Any], str]) -> None:
    def bar(origins: list[dict[str, Any]]) -> ui.Html:
        costs = {own["origin"]: own["cost_usd"] for own in origins}
        parts = ((costs.get(own, 0), colour, wording.money.ORIGINS[own][0]) for own, colour in theme.ORIGINS.items())
        return ui.bar(parts, sums["cost_usd"][0])

    rows = [
        (cell(name), bar(origins), dollars(cost) + "+" * is_partial)
        for name, cost, is_partial, origins in sums.head(_ROWS).iter_rows()
    ]
    if len(rest := sums[_ROWS:]):
        rows.append(
            (f"{len(rest):,} more", ui.Html(), dollars(float(rest["cost_usd"].sum())) + "+" * rest["is_partial"].any())
        )
    ui.heading(f"By {noun}", "A + marks a cost with a part missing." * sums["is_partial"].any())
    ui.write(ui.tag("div", "rows ranking", ui.table((noun.capitalize(), "", "Cost"), rows, text_columns=2)))


def _levers(page: Page, leader: AgentResults) -> None:
    def row(lever: Lever) -> tuple[str, ...]:
        action, pasted = wording.levers.action(lever), wording.levers.to_paste(lever)
        how = f"{pasted.place}:" if pasted else wording.levers.setting(lever)
        if lever.saving_usd <= 0:
            pasted = how = None
        about = ui.tag(
            "div",
            "",
            ui.tag("strong", "", action[0].upper() + action[1:]),
            ui.aside(wording.levers.unpriced(lever), how),
            pasted and ui.paste(pasted.code),
        )
        return about, *wording.levers.figures(lever)

    decision = leader.grounds.decision
    covers = wording.decision.covers(decision)
    others = "For another agent's levers, choose it at the top." * (len(page.results.leaders) > 1)
    ui.heading(f"What would save money in {page.name_of(leader)}", covers, wording.levers.ALONE, others)
    with st.spinner("Replaying the tasks"):
        levers = leader.grounds.levers
    if not levers:
        ui.empty(f"No lever can be priced. {wording.decision.reason(decision)}")
        return
    bill = dollars(decision.advice.actual_cost_usd, at_least=decision.cost_is_partial)
    table = ui.table(("Lever", f"Saving, of {bill}", "Likely"), map(row, levers), labels=("", "Saving", "Likely"))
    ui.write(ui.tag("div", "levers", table))


def _repeats(tables: Tables) -> None:
    ui.heading("Repeated tool calls", "Their cost is part of the ledger above.")
    if not (repeats := waste.repeats(tables.tool_calls)):
        ui.empty("No tool call shows its arguments. The Data page says what would supply them.")
    else:
        rows = [
            (own.tool, f"{own.calls:,}", f"{own.repeated:,}", f"{own.redundant:,}", dollars(own.cost_usd))
            for own in repeats.tools[:5]
        ]
        header = ("Tool", "Calls", "Repeated", "Redundant", "Their cost")
        ui.write(ui.line(wording.notes.repeats(repeats)), ui.table(header, rows) if rows else None)
    if runs := waste.subagents(tables):
        ui.write(ui.aside(wording.notes.subagents(runs)))
