"""A decision, as the Overview and the Trigger page both show it."""

from sawtooth_analysis.advice.decision import Decision
from sawtooth_analysis.advice.health import Report
from sawtooth_dashboard import ui
from sawtooth_reports import outline, wording


def show(decision: Decision, report: Report) -> None:
    pastes = {str(own): own for own in outline.to_paste(decision, report)}

    def line(text: str) -> ui.Html:
        paste = pastes.get(text)
        return ui.line(f"{paste.place}: ", ui.code(paste.code)) if paste else ui.line(ui.sentence(text))

    ui.write(
        ui.tag("p", "answer", wording.decision.answer(decision), ui.badge(*wording.decision.state(decision))),
        line(wording.decision.reason(decision)),
        *map(line, outline.lines_of(decision, report)),
    )
