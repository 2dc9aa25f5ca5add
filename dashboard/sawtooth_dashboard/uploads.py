"""Upload traces and outcomes, and say what became of each file."""

import io
import threading
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial

import streamlit as st
from streamlit.typing import UploadedFile

from sawtooth_analysis.live import LiveAnalysis, Snapshot
from sawtooth_analysis.loading.outcome_files import remove_outcomes, store_outcomes
from sawtooth_dashboard import ui
from sawtooth_dashboard.context import Context
from sawtooth_dashboard.page import Page
from sawtooth_ingest.decoding import FileResult
from sawtooth_ingest.errors import InputError, StoreError
from sawtooth_ingest.formats import unknown
from sawtooth_ingest.load import Loader
from sawtooth_reports import wording
from sawtooth_reports.wording.metrics import Tone
from sawtooth_reports.words import counted

FORMATS = "OTLP, a coding agent's transcripts, or an export from Langfuse, Phoenix, MLflow and others; zipped or not."
_PROGRESS_SECONDS = 0.5
_STATES: dict[str, Tone] = {
    "Not loaded": "critical",
    "Partly loaded": "warning",
    "No model calls": "warning",
    "Loaded": "good",
}
_NEXT_STEPS = {
    "Partly loaded": "The rest is stored. Upload the file again once it is whole: nothing is counted twice.",
    "No model calls": "Every figure rests on model calls. Instrument the model's client, for example with"
    " OpenTelemetry's GenAI instrumentation or OpenInference, and export those spans too.",
}

Report = Callable[[float, str], None]  # takes the share that is done, and what is under way
Work = Callable[[Report], list[ui.Html]]


class Job:
    """A change to the store, in a thread of its own: Streamlit ends a page's thread at the next click."""

    def __init__(self, work: Work, live: LiveAnalysis) -> None:
        self.progress = 0.0, "Reading"
        self.result: Future[tuple[list[ui.Html], Snapshot]] = Future()
        threading.Thread(target=self._run, args=(work, live), name="sawtooth-upload", daemon=True).start()

    def _report(self, share: float, doing: str) -> None:
        self.progress = share, doing

    def _run(self, work: Work, live: LiveAnalysis) -> None:
        try:
            said = work(self._report)
            self._report(1, "Analysing")
            self.result.set_result((said, live.current()))
        except Exception as error:
            self.result.set_exception(error)


@dataclass
class _Uploads:
    """One visitor's.

    Streamlit stops a run that it has replaced only when that run next uses `st.session_state`. So take the lock, then
    read the state, which stops such a run, and only then change the jobs.
    """

    lock: threading.Lock = field(default_factory=threading.Lock)
    started: set[str] = field(default_factory=set)  # the ids of trace files
    tried: dict[str, tuple[str, float | None]] = field(default_factory=dict)  # each sheet's last column and pass mark
    jobs: list[Job] = field(default_factory=list)
    said: list[ui.Html] = field(default_factory=list)
    emptied: int = 0  # a new key is the only way to empty an uploader


def _own() -> _Uploads:
    own: _Uploads = st.session_state.setdefault("uploads", _Uploads())
    return own


class _WithProgress(io.BytesIO):
    """Tells `report` what share of itself has been read."""

    def __init__(self, content: bytes, report: Callable[[float], None]) -> None:
        super().__init__(content)
        self._size, self._report = max(len(content), 1), report
        self._done = 0  # not the position, as a zip is read from its end

    def read(self, size: int | None = -1, /) -> bytes:
        self._report(min(self._done / self._size, 1))
        self._done += len(data := super().read(size))
        return data


def traces() -> None:
    is_busy = bool(_own().jobs)
    st.file_uploader(
        "Trace files", accept_multiple_files=True, key=_key("traces"), disabled=is_busy, label_visibility="collapsed"
    )


def _load_traces(context: Context, files: list[UploadedFile], report: Report) -> list[ui.Html]:
    def report_on(number: int, share: float) -> None:
        report((number + share) / len(files), f"Reading file {number + 1} of {len(files)}")

    with Loader(context.store, context.keep) as loader:
        for number, file in enumerate(files):
            loader.read(file.name, _WithProgress(file.getvalue(), partial(report_on, number)))
    by_state = {state: [result for result in loader.files if _state(result) == state] for state in _STATES}
    read = sum(result.spans for result in loader.files)
    total = f"Read {counted(read, 'span')} from {counted(len(loader.files), 'file')}; {loader.new_spans:,} new."
    counts = (ui.badge(f"{state}: {len(own):,}", _STATES[state]) for state, own in by_state.items() if own)
    each = (said for own in by_state.values() for result in own for said in _describe(result))
    return [ui.line(ui.tag("strong", "", total), *counts), ui.tag("div", "scroll", *each)]


def _state(result: FileResult) -> str:
    if result.problems:  # a warning too, which is all that a file cut short gets
        return "Partly loaded" if result.spans else "Not loaded"
    return "Loaded" if result.calls else "No model calls"


def _describe(result: FileResult) -> list[ui.Html]:
    state = _state(result)
    head = ui.line(ui.badge(state, _STATES[state]), f"{result.name}: {counted(result.spans, 'span')}")
    if any(unknown.OUTCOMES in message for message in result.messages()):
        where = ui.tag("a", "", "Upload outcomes, on the Data page", href="data", **{"data-sets": "{}"})
        return [head, ui.aside("This is a file of outcomes. It goes in the box", where)]
    return [head, *(ui.aside(ui.sentence(text)) for text in (*result.messages(), _NEXT_STEPS.get(state)) if text)]


def outcomes() -> None:
    is_busy = bool(_own().jobs)
    st.file_uploader("Outcomes file", key=_key("outcomes"), disabled=is_busy, label_visibility="collapsed")
    with st.container(horizontal=True):
        st.text_input("Outcome column", "success", key=_key("column"), disabled=is_busy)
        hint = "The least score"
        st.number_input("Pass mark", value=None, format="%g", placeholder=hint, key=_key("pass mark"), disabled=is_busy)


def _load_outcomes(
    context: Context, file: UploadedFile, column: str, pass_mark: float | None, report: Report
) -> list[ui.Html]:
    report(0, "Matching outcomes to tasks")
    name, content = file.name, io.BytesIO(file.getvalue())
    done = store_outcomes(context.store, context.options, name, content, column=column, pass_mark=pass_mark)
    if not done.tasks:
        state = ui.badge("No task matched", "warning")
    elif pass_mark is not None and not done.passed:
        state = ui.badge("None reaches the pass mark", "warning")
    else:
        state = ui.badge("Loaded", "good")
    return [ui.line(state, f"{name}: {wording.notes.stored_outcomes(done)}")]


def outcome_removal(page: Page) -> None:
    def start() -> None:
        with own.lock:
            if (name := st.session_state[key]) and not own.jobs:
                own.jobs.append(Job(partial(_remove_outcomes, page.context, name), page.live))

    own, key = _own(), _key("removed")
    with st.form("removal", border=False), st.container(horizontal=True, vertical_alignment="bottom"):
        st.text_input("Remove an uploaded outcome", placeholder="Any id of its task, or: all", key=key)
        st.form_submit_button("Remove", on_click=start, disabled=bool(own.jobs))


def _remove_outcomes(context: Context, name: str, report: Report) -> list[ui.Html]:
    report(0, "Removing outcomes")
    return [ui.line(wording.notes.removed_outcomes(remove_outcomes(context.store, context.options, [name])))]


def _new_traces() -> list[UploadedFile]:
    # A box also lists the files that the server no longer has, as after a restart.
    files = (file for file in st.session_state.get(_key("traces")) or () if isinstance(file, UploadedFile))
    return [file for file in files if file.file_id not in _own().started]


def _new_outcomes() -> tuple[UploadedFile, str, float | None] | None:
    """The sheet, column and pass mark in the boxes, unless that is what was last tried."""
    sheet, column, pass_mark = (st.session_state.get(_key(name)) for name in ("outcomes", "column", "pass mark"))
    if not isinstance(sheet, UploadedFile) or column is None or _own().tried.get(sheet.file_id) == (column, pass_mark):
        return None
    return sheet, column, pass_mark


def is_waiting() -> bool:
    """A box holds something for `advance` to start."""
    return bool(_new_traces() or _new_outcomes())


def advance(context: Context, live: LiveAnalysis) -> None:
    """Start what is waiting, and take over what the finished jobs did. Call it before the page reads its snapshot.

    A callback will not do: it may start the job during a poll, which redraws nothing but itself.
    """
    own = _own()
    with own.lock:
        if files := _new_traces():
            own.started.update(file.file_id for file in files)
            own.jobs.append(Job(partial(_load_traces, context, files), live))
        if asked := _new_outcomes():
            sheet, column, pass_mark = asked
            own.tried[sheet.file_id] = column, pass_mark
            own.jobs.append(Job(partial(_load_outcomes, context, sheet, column, pass_mark), live))
        _collect(own)


def _collect(own: _Uploads) -> None:
    if not (own.jobs and all(job.result.done() for job in own.jobs)):
        return
    loaded = [job.result.result()[1] for job in own.jobs if not job.result.exception()]
    if loaded:
        st.session_state["snapshot"] = loaded[-1]
    # A file of outcomes that failed stays, so that putting the column or the mark right loads it.
    if loaded or st.session_state.get(_key("traces")):
        own.emptied += 1
    jobs, own.jobs, own.said = own.jobs, [], []
    for job in jobs:
        try:
            own.said += job.result.result()[0]
        except (InputError, StoreError) as error:
            own.said.append(ui.line(ui.badge("Not loaded", "critical"), ui.sentence(str(error))))


def status() -> None:
    """On whichever page is open: the job under way, or what the last ones did until the visitor moves on."""
    own = _own()
    if own.jobs:
        _progress(own.jobs)
    elif own.said:
        with st.container(border=True):
            ui.write(*own.said)


@st.fragment(run_every=_PROGRESS_SECONDS)
def _progress(jobs: list[Job]) -> None:
    if all(job.result.done() for job in jobs):
        st.rerun()
    st.progress(*jobs[-1].progress)


def forget() -> None:
    _own().said = []


def _key(name: str) -> str:
    return f"{name}-{_own().emptied}"
