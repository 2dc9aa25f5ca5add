"""The report's charts, as static SVG."""

from collections.abc import Iterator
from dataclasses import dataclass

import vl_convert
from markupsafe import Markup

from sawtooth_analysis.advice.health import AgentHealth
from sawtooth_analysis.advice.views import curves
from sawtooth_analysis.tables import Tables
from sawtooth_reports import charts

_PAGE_PIXELS = 900
_STYLE = {
    "view": {"stroke": None},
    "axis": {"gridColor": "#eceff3", "domainColor": "#c5cbd6", "tickColor": "#c5cbd6", "titleFontWeight": "normal"},
}


@dataclass(frozen=True)
class Drawing:
    caption: str
    svg: Markup


def draw(agents: list[AgentHealth], tables: Tables) -> list[list[Drawing]]:
    """For each of the agents."""
    own = tables.finished().by_agent()
    return [list(_drawings(agent, own[agent.agent, agent.model]())) for agent in agents]


def _drawings(agent: AgentHealth, tables: Tables) -> Iterator[Drawing]:
    if agent.policy.peak_context_tokens is None:
        return
    drawn = curves.of_tasks(tables.without(agent.triggers))
    chart = charts.task_curves(drawn, agent.policy, agent.advised_tokens, height=200)
    yield _drawing("Context at each step. The shade covers every task; the lines are a sample.", chart)
    if (decision := agent.decision) and decision.advice.sweep and agent.is_leading:
        chart = charts.saving_by_compactions(decision, height=200)
        yield _drawing("The tasks replayed at other triggers. A dotted line is the penalty for compactions.", chart)
    if any(bucket.basis == "final" for bucket in agent.success_by_context):
        chart = charts.success_by_context(agent.success_by_context, height=200)
        yield _drawing("Success by final context, with 95% intervals", chart)


def _drawing(caption: str, chart: charts.Chart) -> Drawing:
    sized = chart.properties(width=_PAGE_PIXELS, autosize={"type": "fit", "contains": "padding"})
    svg = vl_convert.vegalite_to_svg(sized.to_dict(), config=_STYLE, allowed_base_urls=[])
    return Drawing(caption, Markup(svg))  # Vega escapes every text that it writes
