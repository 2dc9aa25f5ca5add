"""The dashboard's main function: the menu, the filters, and the choice of which analysis a visitor sees."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from string import Template

import streamlit as st

from sawtooth_analysis.live import LiveAnalysis, Snapshot
from sawtooth_analysis.results import Results
from sawtooth_dashboard import filters, opening, ui, uploads, url
from sawtooth_dashboard.context import Context
from sawtooth_dashboard.page import Page
from sawtooth_dashboard.pages import compare, data, lab, ledger, overview, tasks, trigger, welcome
from sawtooth_ingest.errors import StoreError
from sawtooth_reports import theme

__all__ = ["Context", "build"]

_HERE = Path(__file__).parent
_STYLE = f"<style>{Template((_HERE / 'style.css').read_text()).substitute(vars(theme))}</style>"
_POLL_SECONDS = 1
_PATIENCE_SECONDS = 0.5  # on opening a page, for an analysis of newer data


@dataclass(frozen=True)
class Entry:
    title: str
    icon: str
    show: Callable[[Page], None]
    can_show: Callable[[Results], object] = lambda _: True


MENU = {
    "overview": Entry("Overview", "speed", overview.show, lambda results: results.leaders),
    "tasks": Entry("Tasks", "list", tasks.show),
    "trigger": Entry("Trigger", "tune", trigger.show, lambda results: results.leaders),
    "waste": Entry("Ledger", "payments", ledger.show, lambda results: results.agents),
    "compare": Entry("Compare", "compare_arrows", compare.show, lambda results: results.agents),
    "data": Entry("Data", "database", data.show),
}


def analysis(context: Context) -> LiveAnalysis:
    """It starts now, so that the first visitor finds it done."""
    return LiveAnalysis(context.store, context.options, context.zone, opening.summarise)


def build(context: Context, shared: LiveAnalysis | None = None) -> Callable[[], None]:
    """The main function for `st.App`."""
    live = shared or analysis(context)

    def main() -> None:
        st.set_page_config(page_icon=_HERE / "icon.svg", layout="wide", initial_sidebar_state=250)
        st.logo(_HERE / "logo.svg", size="large")
        st.html(_STYLE)
        url.follow()
        try:
            _show(context, live)
        except StoreError as error:
            ui.write(ui.notice(str(error), "critical"))

    return main


def _show(context: Context, live: LiveAnalysis) -> None:
    # A page is drawn below rather than by Streamlit, since it needs the filters, which need to know the page.
    pages = {
        name: st.Page(
            lambda: None, title=entry.title, icon=f":material/{entry.icon}:", url_path=name, default=name == "overview"
        )
        for name, entry in MENU.items()
    }
    pages["lab"] = st.Page(lambda: None, title="Lab", url_path="lab", visibility="hidden")
    name = st.navigation(list(pages.values())).url_path or "overview"
    changed_page = st.session_state.get("page") != name
    st.session_state["page"] = name
    _start_at_top(f"{name} {hash(tuple(map(st.query_params.get, ('task', 'thread', 'page'))))}")
    if changed_page:
        uploads.forget()
    uploads.advance(context, live)
    with st.container():
        uploads.status()
    if name == "lab":  # it needs no store, so it does not wait for one
        lab.show()
        return
    meanwhile = st.empty()  # in every run, or the controls below it would move and lose the focus
    if changed_page or "snapshot" not in st.session_state:
        with meanwhile.container(), st.spinner("Analysing the traces"):
            if name == "overview" and not st.query_params:
                opening.show(live.kept(), context.zone)
            st.session_state["snapshot"] = live.latest(_PATIENCE_SECONDS)
        meanwhile.empty()
    snapshot: Snapshot = st.session_state["snapshot"]
    is_empty = snapshot.everything.tasks.is_empty()

    with st.sidebar:
        selection = filters.selection(snapshot.everything.tasks, context.zone)
        _poll(live, snapshot, follows=is_empty or name == "overview")
        page = Page(context, live, snapshot, snapshot.results(selection))
        if name != "data" and any(job.has_failed for job in context.jobs()):
            st.page_link(pages["data"], label="A scheduled job failed", icon=":material/error:")
        st.page_link(pages["lab"], label="Lab: a simulated agent", icon=":material/science:")
    has_task = name == "tasks" and st.query_params.get("task")  # which is shown whatever the filters
    if is_empty and name != "data":
        welcome.show(page)
    elif name != "data" and not has_task and page.results.tables.tasks.is_empty():
        welcome.show_no_task(page)
    elif not MENU[name].can_show(page.results):
        welcome.show_no_decision(page)
    else:
        MENU[name].show(page)


def _start_at_top(key: str) -> None:
    """Streamlit keeps the scroll position from page to page. The script runs only when `key` changes."""
    script = f"<script>/* {key} */ document.querySelector('[data-testid=stMain]').scrollTo(0, 0)</script>"
    st.html(script, unsafe_allow_javascript=True)


@st.fragment(run_every=_POLL_SECONDS)
def _poll(live: LiveAnalysis, shown: Snapshot, *, follows: bool) -> None:
    """Only a page that `follows` the store changes by itself. On the others, the visitor is in the middle of work."""
    if uploads.is_waiting():
        st.rerun()
    try:
        latest = live.latest()
    except StoreError as error:
        ui.write(ui.notice(str(error), "critical"))
        return
    if latest.fingerprint != shown.fingerprint and (
        follows or st.button("Show new data", icon=":material/refresh:", type="primary", width="stretch")
    ):
        st.session_state["snapshot"] = latest
        st.rerun()
