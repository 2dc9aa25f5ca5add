"""The answer: one decision with its sawtooth and its ledger, and below them the alerts and the trends."""

import polars as pl
import streamlit as st

from sawtooth_analysis.advice.alerts import Alert
from sawtooth_analysis.advice.decision import Decision
from sawtooth_analysis.advice.spend import shortfall_of
from sawtooth_analysis.advice.success import long_from
from sawtooth_analysis.advice.views.grounds import Grounds
from sawtooth_analysis.results import AgentResults
from sawtooth_analysis.tables import Disputed
from sawtooth_dashboard import decisions, ui, url
from sawtooth_dashboard.page import OF_ONE_AGENT, Page, label_of
from sawtooth_dashboard.pages import task
from sawtooth_reports import charts, outline, wording
from sawtooth_reports.wording.metrics import LABELS
from sawtooth_reports.words import counted, dollars

_TABS = 4  # at a time
_ALERTS = 10
_LINKED_TASKS = 3
_FIGURES = ("compactions_per_task", "cost_per_task", "long_task_success_rate", "repeated_call_rate", "cached_share")


def show(page: Page) -> None:
    report, leader = page.results.report, page.leader or page.results.leaders[0]
    alerts = outline.other_alerts(report)
    with st.container(gap="xsmall"):
        ui.write(
            *(
                ui.notice(wording.notes.note(note), "warning")
                for note in report.notes
                if not isinstance(note, Disputed)
            ),
            *(_urgent(alert) for alert in alerts[:2] if alert.severity == "critical"),
            *_tabs(page, leader),
        )
    _decision(page, leader)
    grounds = leader.grounds  # only now, as they take a while on a large store
    with st.container(border=True, gap="xxsmall"):
        _sawtooth(grounds)
    _ledger(leader)
    _fixes(page, grounds.decision)

    ui.section("Spend and alerts", f"{outline.task_count(report)} · {outline.period(report)}")
    ui.write(
        *map(ui.line, wording.money.spend(report.spend) if report.spend else ()),
        *(ui.notice(wording.notes.note(note)) for note in report.notes if isinstance(note, Disputed)),
    )
    shown, turns = url.page_of(len(alerts), _ALERTS, "alerts_page")
    ui.write(*(_alert(page, alert) for alert in alerts[shown]), turns)
    with st.container(horizontal=True, vertical_alignment="bottom"):
        ui.section("Figures and their trends", "These cover the whole period, under any trigger.")
        models = {label_of(own): own for own in page.results.agents}
        # The model that leads a decision may be new, with too few tasks for a trend.
        usual = wording.agent.label(leader.health.agent, grounds.most_used_model)
        chosen = url.choice("Trends of", "trends", list(models), default=usual, hide_label=True, width=400)
    _figures(models[chosen])


def _urgent(found: Alert) -> ui.Html:
    """It cannot wait below the first screen."""
    alert = wording.alerts.worded(found)
    opener = url.link("Open the task", to="tasks", task=alert.task_ids[0]) if alert.task_ids else None
    return ui.tag("p", "notice critical", f"Critical: {outline.alert_title(alert, [])}. The details are below.", opener)


def _tabs(page: Page, chosen: AgentResults) -> list[ui.Html | None]:
    leaders = page.results.leaders
    if len(leaders) == 1:
        return []

    def tab(leader: AgentResults) -> ui.Html:
        decision = leader.health.decision
        assert decision
        return url.link(
            ui.tag("span", "aside", page.name_of(leader)),
            ui.tag("strong", "", wording.decision.answer(decision)),
            to="",
            kind=wording.decision.state(decision)[1] + " chosen" * (leader is chosen),
            **dict.fromkeys(OF_ONE_AGENT, "") | {"show": label_of(leader)},
        )

    place = next(place for place, leader in enumerate(leaders) if leader is chosen)
    shown, turns = url.page_of(len(leaders), _TABS, "agents_page", first=place)
    return [ui.tag("nav", "tabs", *map(tab, leaders[shown]), turns)]


def _decision(page: Page, leader: AgentResults) -> None:
    decision = leader.health.decision
    assert decision
    choice = decision.choice if decision.moves_trigger else None
    if choice and choice.prediction:
        risk = wording.decision.price(decision, choice) + " Try it on part of the traffic first." * decision.needs_trial
    else:
        risk = next(wording.decision.evidence(decision), "")
    said = (
        ui.aside(f"{page.name_of(leader)} · {decisions.covers(decision)}", ui.simulated(decision.is_simulated)),
        decisions.answer(decision),
        ui.tag("p", "lead", ui.sentence(wording.decision.reason(decision))),
        ui.aside(risk, url.link("See the evidence", to="trigger", show=label_of(leader))),
    )
    typed = [*decisions.to_type(choice), *decisions.placing(choice, can_undo=False)] if choice else []
    ui.write(ui.tag("div", "hero", ui.tag("div", "", *said), ui.tag("div", "action", *typed) if typed else None))


def _sawtooth(grounds: Grounds) -> None:
    if not (task_id := grounds.typical):
        ui.empty("No step gives the size of its context. The Data page says what would supply it.")
        return
    decision, row = grounds.decision, grounds.longest.row(by_predicate=pl.col("task_id") == task_id, named=True)
    drawn = grounds.example(task_id, decision.trigger_tokens if decision.moves_trigger else None)
    ui.chart(charts.example(drawn, height=305), "One long task's context at each step, as it ran and as advised")
    opener = url.link(wording.money.shortened(task.name_of(row), 60), to="tasks", task=task_id)
    ui.write(ui.aside(f"One of its longer tasks, on {row['model'] or 'an unnamed model'}:", opener))


def _ledger(leader: AgentResults) -> None:
    grounds = leader.grounds
    if not (ledger := grounds.decision.ledger):
        return
    total = dollars(ledger.cost_usd, at_least=shortfall_of(grounds.setting.tasks) is not None)
    opener = url.link("Open the ledger", to="waste", show=label_of(leader), origin="")
    ui.write(
        ui.row(ui.tag("h3", "", "Where the money went", ui.tag("span", "aside who", total)), ui.aside(opener)),
        decisions.ledger_bar(ledger, show=label_of(leader)),
    )


def _fixes(page: Page, decision: Decision) -> None:
    for fix in page.results.report.fixes:
        if fix.decision is decision and fix.lever != "trigger":
            pasted = wording.levers.to_paste(fix)
            steps = (
                ui.tag("div", "", ui.aside(pasted.place), ui.paste(pasted.code))
                if pasted and text == str(pasted)
                else ui.aside(text)
                for text in wording.levers.steps(fix)
            )
            title = ui.tag("h3", "", f"Also, {wording.levers.action(fix)}")
            ui.write(
                ui.tag("div", "card", title, ui.line(f"That would have saved {wording.levers.gain(fix)}."), *steps)
            )


def _alert(page: Page, found: Alert) -> ui.Html:
    alert = wording.alerts.worded(found)
    who = alert.agent and (wording.agent.label(alert.agent, alert.model) if alert.model else alert.agent)
    title = ui.badge(alert.severity.capitalize(), alert.severity), alert.title[0].upper() + alert.title[1:]
    return ui.tag(
        "div",
        "card",
        ui.tag("h3", "", *title, ui.tag("span", "aside who", who)),
        *(ui.line(ui.sentence(text)) for text in alert.message.splitlines()),
        task.links(page, alert.task_ids[:_LINKED_TASKS]),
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
            if name == "cost_per_task" and figure.value is not None and health.shortfall:
                covers += ", with a part missing"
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
