"""Conclusions and reports that are kept between runs."""

import pickle
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from msgspec import structs

from building import NOW, START, agent, analyse, chats, trace
from caching import EVERYTHING, plain, reported, rounded, tasks
from entangled import DAY
from sawtooth.kept_report import kept_report
from sawtooth.query import Query
from sawtooth_analysis import kept
from sawtooth_analysis.advice import health
from sawtooth_analysis.live import LiveAnalysis
from sawtooth_analysis.loading import cache
from sawtooth_analysis.options import Options
from sawtooth_analysis.selection import Selection
from sawtooth_ingest.rows import to_rows
from sawtooth_ingest.store import Store
from sawtooth_reports.wording.json import as_json

pytestmark = pytest.mark.slow


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_UNCACHED_SPANS", 0)
    with Store(tmp_path / "store") as store:
        yield store


def test_a_report_is_kept_and_bears_the_time_of_asking(store):
    store.add(to_rows(tasks(*range(6))))
    zone, later = ZoneInfo("Europe/Berlin"), NOW + timedelta(days=9)
    selection = Selection(datetime(2026, 3, 29, 2, 30, tzinfo=zone), NOW, zone=zone)  # a time that the clocks skip
    reported(store, selection=selection)
    again = kept_report(Query(store, Options(), selection, later), pytest.fail).json
    assert as_json(again) == as_json(health.report(plain(store), selection, Options(), later))


@pytest.mark.parametrize(
    ("selection", "first", "then"),
    [
        (Selection(), 1.001, 3),  # a task without its root falls idle
        (Selection(), 3, 1.001),
        (Selection(since=START), 3, 9),
    ],
)
def test_a_report_that_the_clock_can_move_is_drawn_again(store, selection, first, then):
    store.add(to_rows(tasks(0) + trace(agent(*chats(1_000, 2_000)), DAY)[1:]))
    first, then = (START + timedelta(days=days) for days in (first, then))
    before, after = (reported(store, now=now, selection=selection) for now in (first, then))
    assert as_json(after) == as_json(health.report(plain(store, now=then), selection, Options(), then))
    assert before | {"generated_at": after["generated_at"]} != after


def test_only_the_agents_whose_tasks_changed_are_concluded_again():
    def run(name, day, size=2_000):
        return trace(agent(*chats(1_000, size), name=name), at=day * DAY)

    def decisions(*traces):
        tables = analyse(*traces)
        found = health.report(tables, EVERYTHING, Options(), NOW, kept=known)
        assert found == health.report(tables, EVERYTHING, Options(), NOW)
        return {decision.agent: decision for decision in found.decisions}

    known, old, new = {}, run("quiet", 0), run("busy", 1)
    first, second = decisions(old, new), decisions(old, new, run("busy", 2, 3_000))
    assert (second["quiet"] is first["quiet"], second["busy"].tasks) == (True, 2)
    assert set(decisions(old, new, run("busy", 40))) == {"busy"}


def test_a_later_command_and_a_restarted_server_decide_only_for_the_agents_that_changed(store, monkeypatch):
    decided, decide = [], health.decide
    monkeypatch.setattr(
        health, "decide", lambda own, *rest, **more: decided.append(own.name) or decide(own, *rest, **more)
    )
    store.add(to_rows(tasks(0, 1, name="quiet") + tasks(2, 3, name="busy")))
    reported(store)
    store.add(to_rows(tasks(4, name="busy")))
    decided.clear()
    report = reported(store)
    restarted = LiveAnalysis(store, Options(), UTC).latest().whole.report
    assert decided == ["busy"]
    fresh = health.report(plain(store), EVERYTHING, Options(), NOW, titles=True)
    assert rounded(report) == rounded(fresh) == rounded(structs.replace(restarted, generated_at=NOW))


@pytest.mark.parametrize(
    ("module", "name"),
    [
        ("os", "mkdir"),
        ("sawtooth_analysis.advice.health", "os.mkdir"),
        ("sawtooth_analysis.advice.health", "ThreadPoolExecutor"),
        ("sawtooth_analysis.advice.health", "report"),
        ("sawtooth_analysis.loading.cache", "Cache"),
    ],
)
def test_kept_conclusions_can_call_nothing(module, name):
    packed = pickle.PROTO + b"\x04" + pickle.GLOBAL + f"{module}\n{name}\n".encode() + pickle.STOP
    assert callable(pickle.loads(packed))
    with pytest.raises(pickle.UnpicklingError):
        kept.unpack(packed)
