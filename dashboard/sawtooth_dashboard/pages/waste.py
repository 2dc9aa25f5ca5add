"""Where money goes that need not: work redone, cache misses, and tool output carried along."""

import streamlit as st

from sawtooth_analysis.advice.waste import Waste
from sawtooth_analysis.columns import IDLE_SECONDS
from sawtooth_analysis.results import AgentResults
from sawtooth_dashboard import ui
from sawtooth_dashboard.page import Page
from sawtooth_reports import charts, wording
from sawtooth_reports.words import dollars, tokens

_TOOLS_NAMED = 5
_CAUSES = {
    "compaction": "The history was rewritten, so the cache had to be too.",
    "idle gap": f"Over {IDLE_SECONDS // 60} minutes passed between steps, and the cache may have expired.",
    "model switch": "Each model has a cache of its own.",
    "system prompt change": "The provider says that the system prompt changed.",
    "tool change": "The provider says that the tool definitions changed.",
    "unexplained": "Look for something that varies early in the prompt, such as a timestamp.",
}


def show(page: Page) -> None:
    found = page.open_agent("Waste")
    waste = found.health.waste
    with st.container(border=True):
        _repeats(waste)
    rework, misses = st.columns(2, border=True)
    with rework:
        _rework(found)
    with misses:
        _misses(found)
    with st.container(border=True):
        _tools(waste)
    if waste.compaction_kinds:
        with st.container(border=True):
            _compactions(waste)


def _repeats(waste: Waste) -> None:
    ui.heading(
        "Repeated tool calls",
        "The same tool and arguments as an earlier call.",
        "Some are needed, such as tests that are run again after an edit.",
    )
    if not (repeats := waste.repeats):
        ui.empty("No tool call shows its arguments. The Data page says what would supply them.")
        return
    ui.write(ui.line(wording.notes.repeats(repeats)))
    rows = [
        (own.tool, f"{own.calls:,}", f"{own.repeated:,}", f"{own.redundant:,}", dollars(own.cost_usd))
        for own in repeats.tools[:_TOOLS_NAMED]
    ]
    if rows:
        ui.write(ui.table(("Tool", "Calls", "Repeated", "Redundant", "Their cost"), rows))


def _rework(found: AgentResults) -> None:
    rework = found.health.waste.rework
    ui.heading("Work redone after a compaction", "The share of tool calls that are repeats, step by step.")
    if found.repeats.is_empty():
        compacts = found.health.waste.compaction_kinds
        ui.empty(
            "No tool call after a compaction shows its arguments."
            if compacts
            else "Nothing compacts, so no work is redone for it."
        )
        return
    ui.chart(charts.repeats(found.repeats, rework), "The share of repeated tool calls at each step after a compaction")
    if rework is None:
        ui.write(ui.line("There are too few calls to tell whether compactions cause repeats."))
        return
    ui.write(ui.line(wording.alerts.rework_found(rework)))


def _misses(found: AgentResults) -> None:
    misses = found.health.waste.cache_misses
    ui.heading("Cache misses by cause", "Tokens that were sent again at full price, and what that cost extra.")
    if not misses:
        is_reported = found.tasks["cache_read_tokens"].count()
        ui.empty(
            "No step missed the cache."
            if is_reported
            else "The traces give no cache counts. The Data page says what would supply them."
        )
        return
    ui.chart(charts.cache_misses(misses), "Missed tokens by cause")
    ui.write(
        *(ui.line(ui.tag("strong", "", f"{miss.cause.capitalize()}."), _CAUSES.get(miss.cause)) for miss in misses)
    )


def _tools(waste: Waste) -> None:
    ui.heading(
        "The tools that fill the window",
        "Each tool's share of all result tokens, and the cost of carrying its results through the later steps.",
    )
    if waste.tools:
        ui.chart(charts.tools(waste.tools), "Each tool's share of result tokens")
    else:
        ui.empty("No tool result can be sized: the traces have no tool calls, or no context sizes around them.")
    if runs := waste.subagents:
        ui.write(ui.line(wording.notes.subagents(runs)))


def _compactions(waste: Waste) -> None:
    ui.heading("What a compaction costs", "Medians, with sub-agents' compactions included.", wording.metrics.PAYBACK)
    rows = (
        (
            kind.kind,
            f"{kind.fired:,}",
            f"{kind.failed:,}",
            tokens(kind.freed_tokens),
            wording.metrics.compaction_cost(kind.cost_usd, kind.rewrite_cost_usd),
            wording.metrics.seconds(kind.pause_seconds),
            wording.metrics.steps(kind.payback_steps),
        )
        for kind in waste.compaction_kinds
    )
    ui.write(ui.table(("Kind", "Fired", "Failed", "Tokens freed", "Cost", "Pause", "Pays back in"), rows))
    ui.write(
        *map(
            ui.aside,
            wording.metrics.why_unknown(
                (kind.cost_usd, kind.pause_seconds) for kind in waste.compaction_kinds if kind.fired
            ),
        )
    )
