"""Did the change help? One agent, in two versions, on two models, or before and after a date."""

from dataclasses import replace
from datetime import date

import polars as pl
import streamlit as st

from sawtooth_analysis.advice.compare import OWN_COLUMNS, Contrast, Sides, compare
from sawtooth_analysis.advice.metrics import Comparison
from sawtooth_analysis.selection import Selection
from sawtooth_analysis.words import counted
from sawtooth_dashboard import filters, ui
from sawtooth_dashboard.visit import Visit
from sawtooth_reports import charts, wording
from sawtooth_reports.wording.metrics import LABELS

_WAYS = {"version": "Two versions", "model": "Two models", "date": "Before and after a date"}
_ANSWERS = ("success_rate", "cost_per_task")


def show(visit: Visit) -> None:
    ui.title(
        "Compare",
        "Did a change help? Success and cost give the answer, and the other figures explain it.",
        "A difference counts only if its 95% interval leaves out zero.",
    )
    # Versions are chosen here, so the filter on them is set aside.
    selection = replace(visit.view.selection, version=None)
    tables = visit.snapshot.view(selection).tables
    tasks = tables.tasks.filter(~pl.col("running"))
    by_versions = tasks.group_by("agent").agg(pl.col("version").drop_nulls().n_unique() < 2).sort("version", "agent")

    controls = st.columns((3, 2.5, 2.5, 2.5))
    with controls[0]:
        agent = filters.choice("Agent", "of", by_versions["agent"].to_list())
    # The comparison reads only the tasks, so the other frames need no filtering.
    own = replace(tables, tasks=tasks.filter(agent=agent))
    values = {name: own.tasks[name].drop_nulls().unique().sort().to_list() for name in OWN_COLUMNS}
    with controls[1]:
        ways = [*(name for name in values if len(values[name]) > 1), "date"]
        way = filters.choice("Compare", "by", ways, _WAYS.__getitem__)
    if way == "date":
        with controls[2]:
            split = filters.day("First day after the change", "split", _usual_split(visit, own.tasks))
        sides = Sides(split=filters.midnight(split, selection.zone))
    else:
        usual = wording.metrics.side_names(compare(own, Sides(way)).agents[0])
        with controls[2]:
            before = filters.choice("Before", "before", values[way], default=usual[0])
        with controls[3]:
            after = filters.choice("After", "after", values[way], default=usual[1])
        sides = Sides(way, before, after)

    contrasts = [found for found in compare(own, sides).agents if found.tasks_before and found.tasks_after]
    if not contrasts:
        ui.empty(
            "All of this agent's tasks lie on one side of that date."
            if sides.split
            else f"Choose two different {way}s."
        )
    for contrast in contrasts:
        with st.container(border=True):
            _figures(contrast, is_simulated=own.tasks["simulated"].any())
            _fleets(visit, contrast, _selections(replace(selection, agent=agent), sides))


def _usual_split(visit: Visit, tasks: pl.DataFrame) -> date:
    """The day on which the trigger changed, else the middle one of the days with tasks."""
    for health in visit.view.report.agents:
        if health.agent == tasks["agent"][0] and health.trigger_changed_at:
            return health.trigger_changed_at.date()
    days = tasks["ended_at"].dt.convert_time_zone(str(visit.context.zone)).dt.date().unique().sort()
    middle: date = days[len(days) // 2]
    return middle


def _selections(selection: Selection, sides: Sides) -> tuple[Selection, Selection]:
    if sides.split:
        return replace(selection, until=sides.split), replace(selection, since=sides.split)
    if sides.by == "model":
        return replace(selection, model=sides.before), replace(selection, model=sides.after)
    return replace(selection, version=sides.before), replace(selection, version=sides.after)


def _figures(contrast: Contrast, *, is_simulated: bool) -> None:
    ui.heading(
        " ".join(_answer(change) for change in contrast.metrics if change.name in _ANSWERS),
        f"{wording.agent.label(contrast.agent, contrast.model)} · {counted(contrast.tasks_before, 'task')} before,"
        f" {contrast.tasks_after:,} after",
        ui.simulated(is_simulated),
    )
    known = (change for change in contrast.metrics if change.before is not None or change.after is not None)
    ui.write(
        *(ui.notice(wording.notes.note(warning), "warning") for warning in contrast.warnings),
        ui.table(("", "Before", "After", "Change (95% interval)", ""), map(_row, known)),
    )


def _answer(change: Comparison) -> str:
    metric = LABELS[change.name]
    if change.before is None or change.after is None:
        return f"{metric.title} is unknown."
    if change.verdict in ("better", "worse"):
        way = "rose" if change.after > change.before else "fell"
        return f"{metric.title} {way} from {metric.show(change.before)} to {metric.show(change.after)}."
    return f"{metric.title}: {wording.metrics.CHANGES[change.verdict][0].lower()}."


def _row(change: Comparison) -> tuple[str, ...]:
    metric = LABELS[change.name]
    ends = (f"{'+' * (end > 0)}{metric.show(end)}" for end in (change.low, change.high) if end is not None)
    interval = " to ".join(ends)
    if "%" in interval:
        interval = interval.replace("%", "") + " points"
    verdict = ui.badge(*wording.metrics.CHANGES[change.verdict])
    return metric.title, metric.show(change.before), metric.show(change.after), interval, verdict


def _fleets(visit: Visit, contrast: Contrast, selections: tuple[Selection, Selection]) -> None:
    sides = [visit.snapshot.side(selection, selection.model or contrast.model) for selection in selections]
    if not all(fleet.tasks for fleet, _ in sides):
        return
    peak = max(policy.peak_context_tokens or 0 for _, policy in sides)
    for column, name, (fleet, policy) in zip(st.columns(2, gap="large"), ("Before", "After"), sides, strict=True):
        with column:
            ui.heading(name)
            ui.chart(charts.fleet(fleet, policy, height=210, peak=peak), "The context of these tasks at each step")
    ui.write(ui.aside("The context of each task, step by step.", charts.FLEET_KEY))
