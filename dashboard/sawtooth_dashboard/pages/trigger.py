"""The evidence for one decision: the triggers weighed, a task replayed, a trial or a change, and the signs of harm."""

from datetime import tzinfo

import streamlit as st

from sawtooth_analysis.advice import success, waste
from sawtooth_analysis.advice.agent import Agent
from sawtooth_analysis.advice.comparison.trials import Trial, Versus
from sawtooth_analysis.advice.decision import Decision
from sawtooth_analysis.advice.views.grounds import Grounds
from sawtooth_dashboard import decisions, ui, url
from sawtooth_dashboard.page import OF_ONE_AGENT, Page, label_of
from sawtooth_dashboard.pages import compare, task, trying
from sawtooth_reports import charts, outline, wording
from sawtooth_reports.words import counted, tokens


def show(page: Page) -> None:
    leaders, leader = {label_of(own): own for own in page.results.leaders}, page.leader or page.results.leaders[0]
    grounds = leader.grounds
    decision = grounds.decision
    with st.container(horizontal=True, vertical_alignment="center"):
        ui.write(ui.aside(page.name_of(leader), ui.simulated(decision.is_simulated)), decisions.answer(decision))
        if len(leaders) > 1:
            names = {label: page.name_of(own) for label, own in leaders.items()}
            url.choice(
                "Decision",
                "show",
                list(names),
                names.__getitem__,
                default=label_of(leader),
                clears=OF_ONE_AGENT,
                hide_label=True,
                width=300,
            )
    _decision(page, decision)
    ui.write(*map(ui.notice, wording.agent.notes(leader.health)))
    follow_up = decision.follow_up
    compared = (decision.versus, decision.trial, follow_up and follow_up.change)
    is_news = decision.versus or decision.trial or (follow_up and follow_up.is_recent)
    above, middle, below = st.container(), st.container(), st.container()
    for versus in {(type(own), own.started_at): own for own in compared if own}.values():
        with (above if is_news else below).container(border=True):
            _versus(decision, versus, page.context.zone)
    with middle:
        trying.show(grounds)
    models = grounds.setting.current
    outcomes, trouble = st.columns(2, border=True)
    with outcomes:
        _success(max(models, key=lambda own: own.tables.tasks["success"].count()))
    with trouble:
        _trouble(grounds)
    if grounds.compaction_kinds:
        with st.container(border=True):
            _compactions(grounds.compaction_kinds)
            _rework(max(models, key=lambda own: len(own.tables.compactions)))


def _decision(page: Page, decision: Decision) -> None:
    """The report's own lines, but for what to type and the comparisons, which are set apart."""
    choice = decision.choice if decision.moves_trigger else None
    can_undo = decision.action == "set_trigger"
    apart = list(wording.advice.placing(choice.setting, choice.trigger_tokens, can_undo=can_undo)) if choice else []
    apart += [wording.changes.trial(decision.trial)] if decision.trial else []
    apart += [wording.changes.follow_up(decision.follow_up, page.context.zone)] if decision.follow_up else []
    said = (
        ui.tag("p", "lead", ui.sentence(wording.decision.reason(decision))),
        *(ui.line(ui.sentence(text)) for text in wording.decision.lines(decision) if text not in apart),
        task.links(page, outline.tasks_to_look_at(decision, page.results.report)),
    )
    typed = [*decisions.to_type(choice), *decisions.placing(choice, can_undo=can_undo)] if choice else []
    beside = ui.tag("div", "beside", ui.tag("div", "action", *typed) if typed else None, _levels(decision))
    ui.write(ui.tag("div", "hero", ui.tag("div", "", *said), beside))


def _levels(decision: Decision) -> ui.Html:
    policy, today = decision.policy, decision.today_tokens
    source = policy.trigger_source if policy.fires_at == policy.trigger_tokens else "observed"
    return ui.tag(
        "div",
        "facts",
        ui.fact(
            "Window",
            tokens(policy.window_tokens),
            wording.agent.WINDOW_SOURCES[policy.window_source],
        ),
        ui.fact(
            "Trigger today",
            tokens(today) if today else "none",
            wording.agent.TRIGGER_SOURCES[source] if today == policy.fires_at else "the default, never reached",
        ),
        ui.fact("Floor", tokens(policy.floor_tokens), "what a compaction leaves"),
    )


def _versus(decision: Decision, versus: Versus, zone: tzinfo) -> None:
    names, judged, follow_up = wording.changes.names(versus), versus.judged, decision.follow_up
    day = ui.when(versus.started_at, zone, "%Y-%m-%d")
    if isinstance(versus, Trial):
        title = f"{'An earlier trial' if versus.is_over else 'The trial'}, begun on {day}"
        remarks = [*wording.changes.arms(versus), wording.changes.AT_RANDOM]
    else:
        title, remarks = f"Before and since {day}", list(wording.changes.other_model(versus))
    is_followed = follow_up and follow_up.change is versus
    verdict = (
        wording.changes.follow_up(follow_up, zone) if follow_up and is_followed else wording.metrics.overall(judged)
    )
    names = ("before", "since") if names[0] == names[1] else names
    sides = [
        f"{name}: {counted(n, 'task')}"
        for name, n in zip(names, (judged.tasks_before, judged.tasks_after), strict=True)
    ]
    ui.write(ui.tag("h3", "", title), ui.line(verdict))
    ui.write(compare.table([judged[name] for name in wording.changes.TRIAL_FIGURES], sides), *map(ui.aside, remarks))


def _of(agent: Agent) -> str:
    return f"{counted(len(agent.tables.tasks), 'task')} on {agent.model or 'an unnamed model'}."


def _success(agent: Agent) -> None:
    buckets = success.by_context(agent.tables.tasks)
    with st.container(horizontal=True):
        ui.heading("Success by context", f"{_of(agent)} Each bar is the 95% interval." if buckets else None)
        if buckets:
            basis = url.choice("Context", "basis", ("final", "peak"), str.capitalize, hide_label=True, width=90)
    if not buckets:
        ui.empty("No task has both an outcome and a context size, so success is not weighed.")
        ui.write(url.button("Upload outcomes", to="data"))
        return
    ui.chart(charts.success_by_context(buckets, basis), "The share of tasks that succeed, by context")
    ui.write(
        ui.line(wording.success.message(agent.success_test)),
        ui.aside(
            "Hard tasks grow larger and fail more anyway, so a fall in the chart alone proves nothing.",
            wording.success.left_out(success.coverage(agent.tables.tasks)),
        ),
    )


def _trouble(grounds: Grounds) -> None:
    buckets, tasks = grounds.trouble_by_context, len(grounds.troubled.tasks)
    whose = ", older ones included" * (tasks > grounds.decision.tasks)
    ui.heading("Trouble by context", f"The tool calls of {counted(tasks, 'task')}{whose}.")
    if buckets.is_empty():
        ui.empty("No tool call follows a step that gives its size.")
        return
    ui.chart(charts.trouble_by_context(buckets), "The share of tool calls that go wrong, by context")
    ui.write(
        ui.line(wording.trouble.message(grounds.decision.trouble)),
        ui.aside("The test compares calls within one task and tool. The bars do not, so they may rise without it."),
    )


def _compactions(kinds: list[waste.Kind]) -> None:
    ui.heading("What a compaction costs", "Medians, in the decision's main threads.", wording.metrics.PAYBACK)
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
        for kind in kinds
    )
    unknown = wording.metrics.why_unknown((kind.cost_usd, kind.pause_seconds) for kind in kinds if kind.fired)
    header = ("Kind", "Fired", "Failed", "Tokens freed", "Cost", "Pause", "Pays back in")
    ui.write(ui.table(header, rows), *map(ui.aside, unknown))


def _rework(agent: Agent) -> None:
    if not (rework := agent.rework):
        return
    ui.heading("Work redone after a compaction", _of(agent), wording.alerts.rework_found(rework))
    drawn = charts.repeats(waste.repeats_by_step(agent.tool_calls), rework, height=180)
    ui.chart(drawn, "The share of needless repeats at each step after a compaction")
