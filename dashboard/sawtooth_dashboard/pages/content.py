"""The part of a task's page that comes from captured messages."""

from typing import Any

import polars as pl
import streamlit as st

from sawtooth_analysis.advice import doctor
from sawtooth_analysis.advice.views import timeline
from sawtooth_analysis.tables import Tables
from sawtooth_dashboard import ui
from sawtooth_dashboard.page import Page
from sawtooth_reports import wording
from sawtooth_reports.charts import content as charts
from sawtooth_reports.words import counted, percent

_GAPS = {
    "absent": "not captured",
    "cut": "cut off",
    "redacted": "redacted",
    "partial": "captured only in part",
    "provider": "edited by the provider",
    "unreadable": "in no known form",
}


def show(page: Page, task: Tables, thread: str) -> None:
    steps = timeline.composition(task, thread)
    if steps.is_empty():
        return
    gaps = steps["content_gap"].drop_nulls()
    reasons = " or ".join(_GAPS[gap] for gap in gaps.unique(maintain_order=True))
    with st.container(border=True):
        if len(gaps) == len(steps):
            _lack(page, task, f"The messages were {reasons}, so what each compaction lost is unknown.")
        else:
            _composition(page, steps)
            if len(gaps):
                blank = f"{len(gaps):,} of {counted(len(steps), 'step')} are blank"
                _lack(page, task, f"{blank}: the messages were {reasons}.")
            _kept(timeline.survival(task, thread))
            _watched(page, task.watched.filter(thread=thread))
        _orphans(task.orphaned_results.filter(thread=thread))


def _lack(page: Page, task: Tables, text: str) -> None:
    """With what would supply the messages, if anything would."""
    [checkup] = doctor.diagnose(task, page.context.options).agents
    gaps = zip(checkup.gaps, wording.doctor.gaps(checkup), strict=True)
    ui.write(ui.aside(text, *dict.fromkeys(worded.fix for gap, worded in gaps if gap.lack in _GAPS)))


def _composition(page: Page, steps: pl.DataFrame) -> None:
    age = counted(page.context.options.alerts.stale_steps, "step")
    ui.heading("What fills the context", f"Tokens are shared out by the messages' size. A result is old after {age}.")
    if steps["system_tokens"].count():
        ui.chart(charts.composition(steps), "The parts of the context at each step")
    else:
        ui.empty("No step with messages gives the size of its context. The Data page says what would supply it.")


def _kept(losses: pl.DataFrame) -> None:
    if losses.is_empty():
        return
    shares = ("identifiers_kept_share", "compounded_share", "first_identifiers_kept_share")
    rows = (
        (f"{cut['after_step']:,}", cut["kind"], _instruction(cut), *(percent(cut[share]) for share in shares))
        for cut in losses.iter_rows(named=True)
    )
    ui.heading(
        "What each compaction kept",
        "Identifiers are order numbers, paths, URLs and the like. Dropping raw tool output is the purpose of"
        " compaction, so a low share alone is no fault.",
    )
    header = ("After step", "Kind", "The instruction", "Identifiers kept", "Compounded", "Left of the first")
    ui.write(
        ui.table(header, rows, text_columns=3),
        ui.aside(
            "Compounded multiplies the shares so far. The last column is measured: what is left of the identifiers"
            " from before the first compaction."
        ),
    )


def _instruction(cut: dict[str, Any]) -> str:
    if cut["instruction_kept"] is not None:
        return ui.badge("Kept", "good") if cut["instruction_kept"] else ui.badge("Gone", "critical")
    is_read = cut["identifiers_kept_share"] is not None
    return ui.badge("Perhaps in the summary") if is_read and cut["kind"] == "summary" else "unknown"


def _watched(page: Page, watched: pl.DataFrame) -> None:
    phrases = page.context.options.watch
    if not phrases:
        ui.write(ui.aside(ui.sentence("To see when a phrase leaves the context, list it in the setting `watch`.")))
        return
    found = {row["phrase"]: row for row in watched.iter_rows(named=True)}
    ui.heading("Watched phrases")
    rows = ((phrase, _presence(found.get(phrase))) for phrase in phrases)
    ui.write(ui.table(("Phrase", "In this thread"), rows, text_columns=2))


def _presence(phrase: dict[str, Any] | None) -> str:
    if phrase is None:
        return "Unknown: load the traces again to search them for it"
    if phrase["first_step"] is None:
        return "Never seen"
    seen = f"seen from step {phrase['first_step']:,} to {phrase['last_seen_step']:,}"
    if phrase["left_at_step"] is None:
        return ui.tag("span", "", ui.badge("Stayed", "good"), seen)
    back = f", and back at step {phrase['back_at_step']:,}" if phrase["back_at_step"] else ""
    return ui.tag("span", "", ui.badge(f"Left at step {phrase['left_at_step']:,}", "warning"), seen + back)


def _orphans(requests: pl.DataFrame) -> None:
    if requests.is_empty():
        return
    ui.heading("Tool results without their call", "The history was cut between a call and its result.")
    rows = (
        (f"{after_step or 0:,}", ui.badge("Failed", "critical") if failed else "Answered", f"{results:,}")
        for after_step, failed, results in requests.select("after_step", "failed", "results").iter_rows()
    )
    ui.write(ui.table(("After step", "The request", "Results without a call"), rows, text_columns=2))
