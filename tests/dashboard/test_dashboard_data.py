"""Stores that are empty, damaged or growing, and what the pages say of their data."""

import time
from dataclasses import replace
from datetime import UTC

import pytest

from browsing import START, STEADY, add, context_of, listed, text, visit
from sawtooth_analysis import live, loading
from sawtooth_analysis.options import Options
from sawtooth_dashboard import app
from sawtooth_reports.archive import JobState, Run, file_name
from sawtooth_reports.words import dollars

pytestmark = pytest.mark.slow


def test_an_empty_store_offers_four_ways_in_and_stays_empty(store):
    visitor = visit(app.build(context_of(store)))
    assert all(way in text(visitor) for way in ("Upload trace files", "Send traces live", "Try the samples"))
    assert all(f"{command} Copy" in text(visitor) for command in ("sawtooth demo", "sawtooth serve --local"))
    assert not store.exists()


def test_an_empty_store_shows_the_tokens_header_the_schedules_and_past_reports(store):
    state = JobState("report 'daily'", Run(START, True, "The webhook answered 500."), START.replace(day=3))
    context = replace(context_of(store), has_token=True, jobs=lambda: [state])
    context.reports_folder.mkdir(parents=True)
    (context.reports_folder / (name := file_name("daily", START, ".html"))).write_text("report")
    visitor = visit(app.build(context))
    assert "OTEL_EXPORTER_OTLP_HEADERS=Authorization=Bearer%20TOKEN" in text(visitor)
    assert "Failed The report 'daily' 2026-03-02 00:00 (UTC): The webhook answered 500." in text(visitor)
    assert "Next run 2026-03-03 00:00 (UTC)" in text(visitor)
    assert visitor.selectbox("past").options == [name]


def test_what_is_loaded_has_a_total(main, tables):
    calls = tables.tasks["llm_calls"].sum()
    assert f"Total 33 33 {calls:,}" in text(visit(main, "data"))


def test_a_summary_without_its_call_costs_at_least_the_new_cache(store):
    add(store, STEADY, 1, evidence="drop")
    tables = loading.load(store, Options())
    said = text(visit(app.build(context_of(store)), "tasks", task=tables.tasks["task_id"][0]))
    assert f"at least {dollars(tables.compactions['rewrite_cost_usd'][0])}" in said
    assert "the summariser's call is not in the traces" in said
    assert "at least $" in text(visit(app.build(context_of(store)), "trigger"))


def test_past_reports_are_listed_newest_first(store):
    folder = add(store, STEADY, 1).folder / "reports"
    folder.mkdir()
    names = [file_name("weekly", START.replace(day=day), ".html") for day in (2, 9)]
    for name in names:
        (folder / name).write_text("report")
    assert visit(app.build(context_of(store)), "data").selectbox("past").options == names[::-1]


def test_a_damaged_store_gets_a_message(store):
    add(store, STEADY, 1).close()
    next(store.folder.glob("*.duckdb")).write_bytes(b"not a database" * 1000)
    assert "is damaged" in text(visit(app.build(context_of(store))))


def test_new_data_waits_for_a_visitor_who_is_at_work(store, monkeypatch):
    monkeypatch.setattr(live, "_REST", 0)
    monkeypatch.setattr(live, "_LEAST_REST_SECONDS", 0)
    main = app.build(context_of(add(store, STEADY, 2)))
    working, watching = visit(main, "tasks"), visit(main)
    add(store, STEADY, 1, seed=2)
    deadline = time.monotonic() + 30
    while not working.run().sidebar.button:
        assert time.monotonic() < deadline
    assert len(listed(working)) == 2
    assert len(listed(working.sidebar.button[0].click().run())) == 3
    assert "3 tasks ·" in text(watching.run())


def test_a_live_stream_does_not_set_off_one_analysis_after_another(store, monkeypatch):
    monkeypatch.setattr(live, "_LEAST_REST_SECONDS", 600)
    source = live.LiveAnalysis(add(store, STEADY, 1), Options(), UTC)
    first = source.latest()
    add(store, STEADY, 1, seed=2)
    assert source.latest(patience_seconds=30) is first
    assert len(source.current().everything.tasks) == 2
