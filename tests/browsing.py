"""Stores of simulated agents, and the dashboard's pages over them."""

import html
import re
from dataclasses import replace
from datetime import UTC, datetime

from streamlit.components.v2.component_manager import BidiComponentManager
from streamlit.testing.v1 import AppTest
from streamlit.util import calc_hash

from sawtooth_analysis import loading
from sawtooth_analysis.advice import health
from sawtooth_analysis.options import Options
from sawtooth_analysis.selection import Selection
from sawtooth_dashboard import app
from sawtooth_ingest.keep import Keep
from sawtooth_ingest.load import Loader
from sawtooth_samples import EXACT, Agent, run, write
from sawtooth_samples.storing import store_runs

START = datetime(2026, 3, 2, tzinfo=UTC)
LATE = Agent("late", steps=45, steps_spread=0.2, growth_tokens=6_000, trigger_tokens=188_000, subagent_rate=0.05)
STEADY = replace(EXACT, name="steady", steps=15, trigger_tokens=20_000)


def trace_file(folder, agent, tasks, *, seed=1, start=START, edit=lambda text: text, **how):
    path = folder / f"traces-{seed}.jsonl"
    write(path, agent, run(agent, tasks=tasks, seed=seed, start=start, days=4), **how)
    path.write_text(edit(path.read_text()))
    return path


def without(name):
    """An `edit` that hides an attribute."""
    return lambda text: text.replace(name, "other")


def add(store, agent, tasks, *, seed=1, start=START, **how):
    store_runs(store, [(agent, run(agent, tasks=tasks, seed=seed, start=start, days=4))], **how)
    return store


def add_edited(store, agent, tasks, edit):
    store.folder.mkdir(exist_ok=True)
    with Loader(store) as loader:
        loader.read_path(trace_file(store.folder, agent, tasks, edit=edit))
    return store


def add_sessions(store, *sessions):
    with Loader(store) as loader:
        for session in sessions:
            loader.read_path(session.write(store.folder / f"{session.session}.jsonl"))
    return store


def context_of(store, zone=UTC, **options):
    return app.Context(
        store,
        Options(**options),
        zone,
        keep=Keep(watch=options.get("watch", ())),
        reports_folder=store.folder / "reports",
    )


def script(main):
    main()


def go(visitor, page):
    visitor._page_hash = calc_hash(page)  # switch_page knows only pages that are files
    visitor.run()
    assert not visitor.exception
    return visitor


def visit(main, page="overview", /, **params):
    visitor = AppTest.from_function(script, args=(main,), default_timeout=60)
    # Or each visit would search every installed package for components, which takes longer than most pages.
    visitor._bidi_component_manager = BidiComponentManager()
    visitor.query_params.update(params)
    return go(visitor, page)


def finished(visitor):
    """Sends an upload, and waits for its job."""
    for job in visitor.run().session_state["uploads"].jobs:
        job.result.exception(60)
    return visitor.run()


def markup(block):
    return " ".join(element.proto.body for element in block.get("html"))


def text(visitor):
    shown = re.sub(r"(?s)<(script|select)\b.*?</\1>", " ", markup(visitor.main))
    return " ".join(html.unescape(re.sub("<[^>]+>", " ", shown)).split())


def listed(visitor):
    return re.findall(r"task-\w+", text(visitor))


def report_of(store, **selected):
    return health.report(loading.load(store, Options()), Selection(**selected), Options(), datetime.now(UTC))
