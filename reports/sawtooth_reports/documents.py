"""The health report as a document: one HTML file that needs nothing else, or Markdown."""

from typing import Literal

from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape

from sawtooth_analysis.advice.health import Report
from sawtooth_analysis.tables import Tables
from sawtooth_reports.escape import markdown
from sawtooth_reports.outline import outline, shown_agents
from sawtooth_reports.words import dollars, percent

_TEMPLATES = Environment(
    loader=PackageLoader("sawtooth_reports"),
    autoescape=select_autoescape(["html"]),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
)
_TEMPLATES.globals |= {"dollars": dollars, "percent": percent}
# Markdown has no autoescape, so every value passes through this instead.
_MARKDOWN = _TEMPLATES.overlay(finalize=lambda value: markdown(str(value)))


def render(report: Report, tables: Tables, format: Literal["html", "markdown"], *, detail: bool = False) -> str:
    """`tables` holds the tasks of the period, from which the charts are drawn. HTML always has the detail."""
    if format == "markdown":
        return _MARKDOWN.get_template("report.md").render(page=outline(report, detail=detail))
    from sawtooth_reports.svg import draw

    return _TEMPLATES.get_template("report.html").render(
        page=outline(report, detail=True), drawings=draw(shown_agents(report), tables)
    )
