"""The answer: a decision for each agent, the alerts, and the figures with their trends."""

import polars as pl
import streamlit as st

from sawtooth_analysis.advice.alerts import Alert
from sawtooth_analysis.advice.success import long_from
from sawtooth_analysis.results import AgentResults
from sawtooth_dashboard import decisions, ui
from sawtooth_dashboard.page import Page, label_of
from sawtooth_reports import charts, outline, wording
from sawtooth_reports.wording.metrics import LABELS
from sawtooth_reports.words import counted, dollars, tokens

_CARDS = 6  # at a time
_ALERTS = 10
_LINKED_TASKS = 3
_FIGURES = ("compactions_per_task", "cost_per_task", "long_task_success_rate", "repeated_call_rate", "cached_share")


def show(page: Page) -> None:
    report = page.results.report
    alerts = outline.other_alerts(report)
    more = f" · {counted(len(alerts), 'alert')} below" * bool(alerts)
    ui.title(outline.answer(report), f"{outline.task_count(report)} · {outline.period(report)}{more}")
    ui.write(*(ui.notice(wording.notes.note(note)) for note in report.notes))
    if report.spend:
        ui.write(*map(ui.line, wording.money.spend(report.spend)))
    _alert_cards(page, [alert for alert in alerts if alert.severity == "critical"], "faults")
    leaders = [own for own in page.results.agents if own.health.is_leading]
    cards = st.container(gap="xsmall")
    for found in ui.page_of(leaders, _CARDS, "agents"):
        with cards.container(border=True):
            _card(page, found, height=260 if len(leaders) == 1 else 200)
    ui.write(
        ui.aside(
            "Each line is one task's context, which grows until it reaches the trigger and a compaction cuts it back."
            f" The window is the most that it can send. {charts.TASK_CURVES_KEY}"
        )
    )
    _alerts(page, [alert for alert in alerts if alert.severity != "critical"])
    ui.section("Figures and their trends")
    _figures(page.pick_agent())


def _card(page: Page, found: AgentResults, height: int) -> None:
    health, report = found.health, page.results.report
    assert health.decision
    words, picture = st.columns((9, 11), gap="medium")
    with words, st.container(gap="xsmall"):
        ui.write(ui.tag("h3", "", outline.name_of(health.decision, report), ui.simulated(health.simulated)))
        decisions.show(health.decision, report)
        _task_links(page, outline.tasks_to_look_at(health.decision, report))
        page.link("trigger", "See the evidence", ":material/arrow_forward:", show=label_of(found))
    with picture:
        if found.task_curves.tasks:
            drawn = charts.task_curves(found.task_curves, health.policy, health.advised_tokens, height=height)
            ui.chart(drawn, "The context of the agent's tasks at each step, against trigger and window")
            ui.write(
                ui.aside(
                    f"{counted(found.task_curves.tasks, 'task')} on {health.model}.",
                    wording.agent.window(health.policy),
                )
            )
        else:
            ui.empty("No step gives the size of its context. The Data page says what would supply it.")


def _alerts(page: Page, alerts: list[Alert]) -> None:
    if not alerts:
        return
    ui.section("Alerts")
    urgent, minor = (
        [alert for alert in alerts if (alert.severity == "info") == is_minor] for is_minor in (False, True)
    )
    _alert_cards(page, urgent, "alerts")
    if minor:
        with st.expander(f"{counted(len(minor), 'alert')} for information", expanded=not urgent):
            _alert_cards(page, minor, "minor alerts")


def _alert_cards(page: Page, alerts: list[Alert], key: str) -> None:
    place = st.container()
    for found in ui.page_of(alerts, _ALERTS, key):
        alert = wording.alerts.worded(found)
        with place.container(border=True, gap="xsmall"):
            who = alert.agent and (wording.agent.label(alert.agent, alert.model) if alert.model else alert.agent)
            title = alert.title[0].upper() + alert.title[1:]
            ui.write(
                ui.tag(
                    "h3",
                    "",
                    ui.badge(alert.severity.capitalize(), alert.severity),
                    title,
                    ui.tag("span", "aside who", who),
                ),
                *(ui.line(ui.sentence(text)) for text in alert.message.splitlines()),
            )
            _task_links(page, alert.task_ids[:_LINKED_TASKS])


def _task_links(page: Page, task_ids: list[str]) -> None:
    if not task_ids:
        return
    tasks = page.snapshot.everything.tasks.filter(pl.col("task_id").is_in(task_ids))
    by_id = {task["task_id"]: task for task in tasks.iter_rows(named=True)}
    with st.container(horizontal=True, gap="xsmall"):
        for task_id in task_ids:
            task = by_id[task_id]
            cost = task["cost_usd"]
            size = (
                f"peak {tokens(task['peak_context_tokens'])}"
                if cost is None
                else dollars(cost, at_least=task["cost_is_partial"]).replace("$", "\\$")
            )
            name = "Failed task" if task["success"] is False else "Task"
            page.link(
                "tasks", f"{name}: {counted(task['steps'], 'step')}, {size}", ":material/show_chart:", task=task_id
            )


def _figures(found: AgentResults) -> None:
    health = found.health
    figures = {figure.name: figure for figure in health.figures}
    changes = {change.name: change for change in health.changes}
    tiles = st.grid(len(_FIGURES), min_column_width=170)
    for name in _FIGURES:
        metric, figure, change = LABELS[name], figures[name], changes.get(name)
        with tiles.container(border=True, height="stretch", gap="xsmall"):
            covers = metric.lack if figure.value is None else f"over {counted(figure.tasks, 'task')}"
            ui.write(ui.fact(metric.title, metric.show(figure.value), covers))
            if change and change.before is not None:
                ui.write(ui.aside(ui.badge(*wording.metrics.judgement(change)), f"was {metric.show(change.before)}"))
            if found.trend[name].count() > 1:
                ui.chart(charts.trend(found.trend, name), f"{metric.title} over time")
    meanings = (
        f"A long task has {counted(long_from(found.tasks), 'step')} or more. A repeated call has the"
        " same tool and arguments as an earlier one. The cached share is the input that was read from the provider's"
        " cache, at a lower price."
    )
    ui.write(
        ui.aside(
            meanings,
            "Changes are against the period before." if changes else None,
            None if len(found.trend) > 1 else "These tasks are too close in time for a trend.",
        ),
        *map(ui.notice, wording.agent.notes(health)),
    )
