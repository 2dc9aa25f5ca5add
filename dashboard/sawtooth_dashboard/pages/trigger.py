"""The evidence for a verdict: cost against trigger, success against context, and a task replayed."""

import streamlit as st

from sawtooth_analysis.advice.health import AgentHealth
from sawtooth_analysis.results import AgentResults
from sawtooth_dashboard import ui, url
from sawtooth_dashboard.page import Page
from sawtooth_reports import charts, wording
from sawtooth_reports.words import counted, dollars, percent, tokens

_NOT_THE_CHEAPEST = (
    "The advice also weighs the doubt, room to work, the number of compactions, and what the framework allows."
)


def show(page: Page) -> None:
    found = page.open_agent("Trigger")
    health = found.health
    ui.write(
        ui.tag("p", f"lead notice {wording.agent.state(health, found.alerts)[1]}", wording.agent.verdict(health)),
        *map(ui.line, wording.advice.how(health.recommendation)),
        *map(ui.notice, wording.agent.notes(health)),
    )
    _policy(health)
    cost, success = st.columns((4, 5), border=True)
    with cost:
        _cost(found)
    with success:
        _success(page, health)
    with st.container(border=True):
        _try(found)


def _policy(health: AgentHealth) -> None:
    advice = health.recommendation
    is_range = advice.from_tokens != advice.to_tokens
    same = f"{tokens(advice.from_tokens)} to {tokens(advice.to_tokens)} costs about the same" if is_range else None
    ui.facts(
        ui.fact(
            "Window: the most it can send",
            tokens(health.window_tokens),
            wording.agent.WINDOW_SOURCES[health.window_source],
        ),
        ui.fact(
            "Trigger: where it compacts",
            tokens(health.fires_at) if health.fires_at else "none",
            wording.agent.TRIGGER_SOURCES[
                health.trigger_source if health.fires_at == health.trigger_tokens else "observed"
            ],
        ),
        ui.fact("Floor: what that leaves", tokens(health.floor_tokens), counted(health.compactions, "compaction")),
        ui.fact("Recommended", wording.agent.answer(health), same if advice.change else None),
    )


def _cost(found: AgentResults) -> None:
    advice = found.health.recommendation
    ui.heading("What each trigger would have cost", "The same tasks, replayed. The band is the likely range.")
    if not advice.sweep:
        ui.empty(wording.advice.message(advice))
        return
    ui.chart(charts.cost_by_trigger(advice), "The cost of the tasks at each trigger")
    passed_over = advice.change and found.cheapest_trigger != advice.trigger_tokens
    ui.write(ui.aside(_NOT_THE_CHEAPEST if passed_over else None, *wording.advice.all_assumptions(advice.assumptions)))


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


def _try(found: AgentResults) -> None:
    health, advice = found.health, found.health.recommendation
    ui.heading("Try another trigger", "A recorded task, redrawn with the same work and the compactions moved.")
    if not (advice.sweep and (replay := found.replay)):
        ui.empty("There is nothing to replay yet. " + wording.advice.message(advice))
        return
    sweep, steps = found.sweep, found.tasks_to_replay
    slider, chooser = st.columns((3, 2), gap="large")
    with slider:
        stops = {str(size): tokens(size) + ", as today" * (size == advice.today_tokens) for size in sweep}
        trigger = int(url.slider("Trigger", "try", stops, str(found.first_trigger_to_try)))
    with chooser:
        task_id = url.choice(
            "Task, of those that grew most",
            "replay",
            list(steps),
            lambda name: f"{name} ({counted(steps[name], 'step')})",
        )
    ui.chart(charts.replayed(replay.curve(task_id, trigger), health, trigger), "One task as recorded, and as replayed")

    predicted, actual = sweep[trigger], advice.actual_cost_usd
    saving = predicted.saving_usd
    replayed = counted(replay.tasks, "task") if len(advice.models) == 1 else f"tasks of {len(advice.models)} models"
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
