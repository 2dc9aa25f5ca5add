"""Did the change help? One agent, in two versions, on two models, or before and after a date."""

from collections.abc import Sequence
from dataclasses import replace

import streamlit as st

from sawtooth_analysis.advice.comparison.compare import Contrast, ModelChanged, Sides
from sawtooth_analysis.advice.comparison.metrics import Comparison
from sawtooth_analysis.advice.comparison.pairs import Pairs, agents_to_compare
from sawtooth_analysis.selection import Selection
from sawtooth_dashboard import filters, ui, url
from sawtooth_dashboard.page import Page
from sawtooth_reports import charts, theme, wording
from sawtooth_reports.wording.metrics import LABELS
from sawtooth_reports.words import counted

_WAYS = {
    "version": "Two versions",
    "model": "Two models",
    "project": "Two projects",
    "agent": "Two agents",
    "date": "Before and after a date",
}
_SIDES = ("before", "after", "split")


def show(page: Page) -> None:
    ui.title(
        "Compare",
        "Did a change help? Success decides first, then cost per success, then cost.",
        "A difference counts only if its interval, which holds however often you look, leaves out zero.",
    )
    # Versions are chosen here, so the filter on them is set aside.
    selection = replace(page.results.selection, version=None)
    tables = page.snapshot.results(selection).tables
    shown = page.shown.health.agent if page.shown else None

    controls = st.columns((3, 2.5, 2.5, 2.5))
    with controls[0]:
        agents = agents_to_compare(tables)
        pairs = Pairs(tables, url.choice("Agent", "of", agents, default=shown, clears=("by", *_SIDES)))
    with controls[1]:
        way = url.choice("Compare", "by", pairs.ways(), _WAYS.__getitem__, clears=_SIDES)
    if way == "date":
        with controls[2]:
            split = url.day("First day after the change", "split", page.results.usual_split(pairs.tasks))
        sides = Sides(split=filters.midnight(split, selection.zone))
    else:
        usual = pairs.usual(way)
        with controls[2]:
            before = url.choice("Before", "before", pairs.values(way), default=usual[0])
        with controls[3]:
            after = url.choice("After", "after", pairs.values(way), default=usual[1])
        sides = Sides(way, before, after)

    compared = pairs.compare(sides)
    contrasts = [found for found in compared.agents if found.judged.tasks_before and found.judged.tasks_after]
    if not contrasts:
        ui.empty(
            "All of this agent's tasks lie on one side of that date."
            if sides.split
            else f"Choose two different {way}s."
        )
        return
    for contrast in contrasts:
        with st.container(border=True):
            names = [(f"{way} " * (way == "version")) + name for name in wording.metrics.side_names(contrast)]
            _figures(contrast, names, way, is_simulated=pairs.tasks["simulated"].any())
            _curves(page, contrast, names, sides.selections(replace(selection, agent=pairs.agent)))
    alone = (note for found in compared.agents if found not in contrasts for note in found.warnings)
    ui.write(*(ui.aside(wording.notes.note(note)) for note in (*alone, *compared.notes)))


def _models(contrast: Contrast) -> tuple[str | None, str | None]:
    """Of each side, unless the sides are themselves models."""
    earlier = (own.before for own in contrast.warnings if isinstance(own, ModelChanged))
    return next(earlier, contrast.model), contrast.model


def _figures(contrast: Contrast, names: list[str], way: str, *, is_simulated: bool) -> None:
    agent = contrast.agent if way != "agent" else None
    model = contrast.model if way != "model" and len(set(_models(contrast))) == 1 else None
    who = wording.agent.label(agent, model) if agent and model else agent or model
    judged = contrast.judged
    sides = f"{names[0]} ({counted(judged.tasks_before, 'task')}), then {names[1]} ({judged.tasks_after:,})"
    ui.heading(
        wording.metrics.overall(contrast.judged),
        " · ".join(filter(None, (who, sides))),
        ui.simulated(is_simulated),
    )
    ui.write(
        *(ui.notice(wording.notes.note(warning), "warning") for warning in contrast.warnings),
        table(contrast.judged.metrics, names),
        *map(ui.aside, wording.metrics.coverage(contrast)),
    )


def table(changes: Sequence[Comparison], sides: Sequence[str]) -> ui.Html:
    rows = (_row(change) for change in changes if change.is_known)
    return ui.tag("div", "versus", ui.table(("", *sides, "Change (interval)", ""), rows, text_columns=3))


def _row(change: Comparison) -> tuple[str, ...]:
    metric = LABELS[change.name]
    interval = wording.metrics.interval(change)
    verdict = ui.badge(*wording.metrics.judgement(change))
    sides = (change.before, theme.NEUTRAL), (change.after, theme.CONTEXT)
    whole = max(change.before or 0, change.after or 0) or 1
    cells = (ui.row(ui.tag("span", "", metric.show(own)), ui.bar([(own or 0, hue, "")], whole)) for own, hue in sides)
    return metric.title, *cells, interval, verdict


def _curves(page: Page, contrast: Contrast, names: list[str], selections: tuple[Selection, Selection]) -> None:
    found = (
        page.snapshot.curves_and_policy(selection, selection.model or model)
        for selection, model in zip(selections, _models(contrast), strict=True)
    )
    sides = [side for side in found if side and side[0].tasks]
    if len(sides) < 2:
        return
    for column, name, (curves, policy) in zip(st.columns(2, gap="large"), names, sides, strict=True):
        with column:
            ui.heading(name)
            ui.chart(
                charts.task_curves(curves, policy, height=210, beside=sides),
                "The context of these tasks at each step",
            )
    ui.write(ui.aside("The context of each task, step by step.", charts.TASK_CURVES_KEY))
