"""The evidence for a decision: cost against trigger, success against context, and a task replayed."""

import streamlit as st

from sawtooth_analysis.advice.decision import Decision
from sawtooth_analysis.advice.health import AgentHealth
from sawtooth_analysis.advice.policy import Policy
from sawtooth_analysis.results import AgentResults
from sawtooth_dashboard import decisions, ui, url
from sawtooth_dashboard.page import Page
from sawtooth_reports import charts, wording
from sawtooth_reports.words import counted, dollars, percent, tokens


def show(page: Page) -> None:
    found = page.open_agent("Trigger")
    health = found.health
    decision = health.decision if health.is_current else None
    if decision:
        decisions.show(decision, page.results.report)
    else:
        ui.write(ui.tag("p", "lead notice plain", wording.agent.verdict(health)))
    ui.write(*map(ui.notice, wording.agent.notes(health)))
    _policy(health.policy)
    cost, success = st.columns((4, 5), border=True)
    with cost:
        _cost(health, decision)
    with success:
        _success(page, health)
    with st.container(border=True):
        _try(found, decision)


def _policy(policy: Policy) -> None:
    source = policy.trigger_source if policy.fires_at == policy.trigger_tokens else "observed"
    ui.facts(
        ui.fact(
            "Window: the most it can send",
            tokens(policy.window_tokens),
            wording.agent.WINDOW_SOURCES[policy.window_source],
        ),
        ui.fact(
            "Trigger: where it compacts",
            tokens(policy.fires_at) if policy.fires_at else "none",
            wording.agent.TRIGGER_SOURCES[source],
        ),
        ui.fact("Floor: what that leaves", tokens(policy.floor_tokens)),
    )


def _cost(health: AgentHealth, decision: Decision | None) -> None:
    ui.heading("What each trigger would have cost", "The same tasks, replayed. The band is the likely range.")
    if not (decision and decision.advice.sweep):
        ui.empty(f"Nothing was replayed. {wording.agent.verdict(health)}")
        return
    ui.chart(charts.cost_by_trigger(decision), "The cost of the tasks at each trigger")
    ui.write(ui.aside(*wording.decision.workings(decision)))


def _success(page: Page, health: AgentHealth) -> None:
    with st.container(horizontal=True):
        ui.heading("Success by size of context", "Each bar is the 95% interval." if health.success_by_context else None)
        if health.success_by_context:
            basis = url.choice("Context", "basis", ("final", "peak"), str.capitalize, hide_label=True, width=100)
    if not health.success_by_context:
        ui.empty("No task has both an outcome and a context size, so the advice rests on cost and room alone.")
        page.link("data", "Upload outcomes", ":material/upload:")
        return
    ui.chart(charts.success_by_context(health.success_by_context, basis), "The share of tasks that succeed, by context")
    ui.write(
        ui.aside(
            "Hard tasks grow larger and fail more anyway, so a fall alone proves nothing.",
            wording.success.left_out(health.success_coverage),
        ),
        ui.line(ui.tag("strong", "", "Allowing for length:"), wording.success.message(health.success_test)),
    )


def _try(found: AgentResults, decision: Decision | None) -> None:
    ui.heading("Try another trigger", "A recorded task, redrawn with the same work and the compactions moved.")
    if not (decision and found.sweep and (replay := found.replay)):
        ui.empty("There is nothing to replay yet.")
        return
    advice, sweep, steps = decision.advice, found.sweep, found.tasks_to_replay
    slider, chooser = st.columns((3, 2), gap="large")
    with slider:
        stops = {str(size): tokens(size) + ", as today" * (size == decision.policy.fires_at) for size in sweep}
        trigger = int(url.slider("Trigger", "try", stops, str(found.first_trigger_to_try)))
    with chooser:
        task_id = url.choice(
            "Task, of those that grew most",
            "replay",
            list(steps),
            lambda name: f"{name} ({counted(steps[name], 'step')})",
        )
    ui.chart(
        charts.replayed(replay.curve(task_id, trigger), found.health.policy, trigger),
        "One task as recorded, and as replayed",
    )

    predicted, actual = sweep[trigger], advice.actual_cost_usd
    saving = predicted.saving_usd
    replayed = counted(replay.tasks, "task") if len(decision.models) == 1 else f"tasks of {len(decision.models)} models"
    ui.facts(
        ui.fact(
            f"All {replayed} at {tokens(trigger)}",
            dollars(predicted.cost_usd),
            f"likely {dollars(predicted.low)} to {dollars(predicted.high)}",
        ),
        ui.fact(
            "Saving" if saving >= 0 else "Extra cost",
            dollars(abs(saving)),
            f"{percent(abs(saving) / actual) if actual else 'none'} of the recorded {dollars(actual)}",
        ),
        ui.fact("Compactions", f"{predicted.compactions:,}", f"{advice.actual_compactions:,} recorded"),
    )
    if found.agent.lacks_headroom(trigger):
        ui.write(ui.notice(wording.advice.NEAR_WINDOW, "warning"))
