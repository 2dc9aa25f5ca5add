"""Upload traces and outcomes, and say what became of each file."""

import io
from collections.abc import Callable

import streamlit as st

from sawtooth_analysis.loading.outcome_files import file_outcomes
from sawtooth_dashboard import ui
from sawtooth_dashboard.page import Page
from sawtooth_ingest.decoding import FileResult
from sawtooth_ingest.errors import InputError
from sawtooth_ingest.load import Loader
from sawtooth_reports import wording
from sawtooth_reports.wording.metrics import Tone
from sawtooth_reports.words import counted

FORMATS = "OTLP as JSON or protobuf, or an export from Langfuse, Phoenix, MLflow, Jaeger and others; zipped or not."


class _WithProgress(io.BytesIO):
    """Tells `report` each further hundredth of itself that has been read."""

    def __init__(self, content: bytes, report: Callable[[float], object]) -> None:
        super().__init__(content)
        self._size, self._report = max(len(content), 1), report
        self._done = self._hundredths = 0  # not the position, as a zip is read from its end

    def read(self, size: int | None = -1, /) -> bytes:
        if (hundredths := min(100 * self._done // self._size, 100)) > self._hundredths:
            self._hundredths = hundredths
            self._report(hundredths / 100)
        self._done += len(data := super().read(size))
        return data


def traces(page: Page) -> None:
    files = st.file_uploader(
        "Trace files", accept_multiple_files=True, key=_key("traces"), label_visibility="collapsed"
    )
    if not files:
        return
    bar = st.progress(0.0)
    context = page.context
    with Loader(context.store, previews=context.previews, watch=context.options.watch) as loader:
        for number, file in enumerate(files):

            def report(share: float, number: int = number) -> None:
                bar.progress((number + share) / len(files), f"Reading file {number + 1} of {len(files)}")

            report(0)
            loader.read(file.name, _WithProgress(file.getvalue(), report))
    bar.progress(1.0, "Analysing")
    read = sum(result.spans for result in loader.files)
    total = f"Read {counted(read, 'span')} from {counted(len(loader.files), 'file')}; {loader.new_spans:,} new."
    _finish(page, [*(said for result in loader.files for said in _describe(result)), ui.aside(total)])


def _describe(result: FileResult) -> list[ui.Html]:
    tone: Tone = "good" if result.complete else "warning" if result.spans else "critical"
    state = {"good": "Loaded", "warning": "Partly loaded", "critical": "Not loaded"}[tone]
    head = ui.line(ui.badge(state, tone), f"{result.name}: {counted(result.spans, 'span')}")
    return [head, *(ui.aside(ui.sentence(message)) for message in result.messages())]


def outcomes(page: Page) -> None:
    place = st.container()
    with st.container(horizontal=True):
        column = st.text_input("Column with the outcome", "success")
        pass_mark = st.number_input("Least score that passes", value=None, placeholder="Only for scores")
    file = place.file_uploader("Outcomes file", key=_key("outcomes"), label_visibility="collapsed")
    if not file:
        return
    context, content = page.context, io.BytesIO(file.getvalue())
    try:
        with place.spinner("Matching outcomes to tasks"):
            done = file_outcomes(context.store, context.options, file.name, content, column=column, pass_mark=pass_mark)
    except InputError as error:
        # The file stays, so that putting the column or the mark right loads it.
        ui.write(ui.line(ui.badge("Not loaded", "critical"), ui.sentence(str(error))))
    else:
        _finish(page, [ui.line(ui.badge("Loaded", "good"), f"{file.name}: {wording.notes.stored_outcomes(done)}")])


def results() -> None:
    """What the last upload did, until the visitor leaves the page."""
    if said := st.session_state.get("uploaded"):
        with st.container(border=True):
            ui.write(ui.tag("div", "scroll", *said))


def forget() -> None:
    st.session_state.pop("uploaded", None)


def _key(name: str) -> str:
    # A new key is the only way to empty an uploader.
    return f"{name}-{st.session_state.get('uploads', 0)}"


def _finish(page: Page, said: list[ui.Html]) -> None:
    snapshot = page.live.current()
    st.session_state.update(uploaded=said, uploads=st.session_state.get("uploads", 0) + 1, snapshot=snapshot)
    st.rerun()
