"""The server tells each channel of each runaway task once, while it still runs."""

from datetime import UTC, datetime, timedelta
from random import Random

import pytest

from building import START, agent, alerts, chat, node, report, sawing, trace
from sawtooth.notify import watching
from sawtooth.notify.delivery import Recipients
from sawtooth.notify.edition import Edition
from sawtooth.notify.scheduling import jobs
from sawtooth.settings import Schedule, Settings
from sawtooth_analysis.loading import load
from sawtooth_analysis.selection import Selection
from sawtooth_ingest.rows import to_rows
from sawtooth_ingest.store import Store

DAY = 86_400


def at(minutes):
    return START + timedelta(days=3, minutes=minutes)


@pytest.fixture
def store(tmp_path):
    """Eight healthy tasks, and one that thrashed three days ago."""
    random = Random(1)
    with Store(tmp_path) as store:
        tasks = [sawing(random, *[26_000] * 8), *(sawing(random, 100_000) for _ in range(8))]
        store.add(to_rows([span for number, task in enumerate(tasks) for span in trace(task, at=3_600 * number)]))
        yield store


def start_server(store, **schedules):
    named = {name: Schedule(cron="0 8 1 1 *", **keys) for name, keys in schedules.items()}
    return jobs(store, Settings(schedules=named))[-1]


def test_each_task_is_told_once_through_failures_restarts_and_reports(store, hook, monkeypatch):
    monkeypatch.setattr(watching, "_REST_AFTER_ALL", 10**9)  # as in a large store
    monkeypatch.setattr(watching, "_REST_AFTER_RECENT", 0)
    schedules = {
        "weekly": {"notify": hook.url, "agent": "coder"},
        "daily": {"notify": hook.url},
        "others": {"notify": hook.url + "2", "agent": "another"},
    }
    watch = start_server(store, **schedules)
    watch.tick(at(0))
    watch.tick(at(1))
    assert hook.received == []

    root, *spans = trace(sawing(Random(2), *[100_000] * 12), at=3 * DAY)
    root.attributes["gen_ai.conversation.id"] = "known only once it has ended"
    store.add(to_rows(spans))
    hook.refusals += [503] * 6
    watch.tick(at(6))
    assert hook.received == []
    watch.tick(at(7))
    (message,) = hook.received
    assert message["title"] == "Sawtooth: a task is running away"
    assert f"Task {root.trace_id} is still running, and has cost $" in message["message"]
    assert watch.state(at(7)).last.message == f"Told of runaway tasks: {root.trace_id}."

    store.add(to_rows([root]))
    watch.tick(at(8))
    start_server(store, **schedules).tick(at(9))
    assert len(hook.received) == 1
    later = Edition.of(report(load(store, Settings()), Selection(at(-60))), "daily", START, {"html": b""})
    Recipients.of([hook.url], store.folder, "daily", None, False).send(later)
    assert "ONGOING (warning) coder: a task ran away" in hook.received.pop()["message"]

    second = trace(sawing(Random(3), *[26_000] * 8), at=3 * DAY + 540)[1:]
    store.add(to_rows(second))
    watch.tick(at(10))
    assert [second[0].trace_id in message["message"] for message in hook.received] == [False, True]
    assert root.trace_id not in hook.received[1]["message"]


def test_a_report_calls_a_task_new_once_and_never_resolved(store, hook):
    tables = load(store, Settings())
    calm = tables.where(tables.tasks["compactions"] < 5)
    assert "runaway_task" not in alerts(calm)
    for number, (topic, own) in enumerate([("daily", tables), ("weekly", tables), ("daily", calm)]):
        recipients = Recipients.of([hook.url], store.folder, topic, "warning", changes_only=True)
        assert recipients.send(Edition.of(report(own), str(number), START, {"html": b""})) == []
    (message,) = hook.received
    assert "NEW (warning) coder: a task ran away" in message["message"]


def turn(at, teeth=1, **more):
    """One trace of a conversation that compacts every three steps."""
    cut = node("compact", {"sawtooth.compaction.kind": "summary"})
    steps = [step for _ in range(teeth) for step in (chat(20_000), chat(30_000), chat(40_000), cut)]
    return trace(agent(*steps, more={"gen_ai.conversation.id": "chat-7"} | more), at=at)


@pytest.mark.parametrize("is_alone", [True, False])
def test_a_conversation_runs_between_its_turns(store, hook, is_alone):
    with Store(store.folder / "empty") if is_alone else store as own:
        watch = start_server(own, weekly={"notify": hook.url})
        watch.tick(at(0))
        own.add(to_rows([span for number in range(8) for span in turn(3 * DAY + 5 * number)]))
        watch.tick(at(1))
        running, idle = (load(own, Settings(), now=at(minutes)) for minutes in (30, 31))
        assert [tables.tasks["running"].sum() for tables in (running, idle, running.closed())] == [1, 0, 0]
        own.add(to_rows(turn(3 * DAY + 60, **{"task.success": False})))
        assert not load(own, Settings(), now=at(2)).tasks["running"].any()
    (message,) = hook.received
    assert message["message"].startswith("NEW (critical) coder: a task is running away\n  Task chat-7 is still running")


def test_a_conversation_with_an_outcome_on_each_turn_is_running_away(store, hook):
    watch = start_server(store, weekly={"notify": hook.url})
    watch.tick(at(0))
    store.add(to_rows([span for number in range(8) for span in turn(3 * DAY + 5 * number, **{"task.success": True})]))
    watch.tick(at(1))
    assert hook.received[-1]["message"].startswith("NEW (critical) coder: a task is running away")
    active, idle = (load(store, Settings(), now=at(minutes)) for minutes in (30, 31))
    found = [alerts(tables)["runaway_task"].severity for tables in (active, idle, active.closed())]
    assert found == ["critical", "warning", "warning"]


def test_a_task_that_was_told_as_ended_is_told_again_when_it_goes_on(store, hook, monkeypatch):
    monkeypatch.setattr(watching, "_REST_AFTER_ALL", 0)
    watch = start_server(store, weekly={"notify": hook.url})
    watch.tick(at(0))
    for minute in range(3):
        store.add(to_rows(turn(3 * DAY + 60 * minute, teeth=8)))
        watch.tick(at(minute + 1))
    assert [message["type"] for message in hook.received] == ["warning", "failure"]


def test_a_report_includes_what_runs_past_its_end_and_is_made_only_once(store, hook):
    due = datetime.now(UTC).replace(second=0, microsecond=0) - timedelta(minutes=5)
    seconds = (due - START).total_seconds()
    store.add(to_rows([span for number in range(-4, 4) for span in turn(seconds + 10 * number)]))
    settings = Settings(schedules={"daily": Schedule(cron=f"{due.minute} * * * *", notify=hook.url + "?retry=0")})
    daily = jobs(store, settings)[0]
    daily.tick(due - timedelta(minutes=1))
    hook.refusals.append(503)
    daily.tick(due)
    [kept] = (store.folder / "reports").iterdir()
    first = kept.read_bytes()
    store.add(to_rows(turn(seconds + 60, **{"task.success": False})))  # a new report would now leave it out
    jobs(store, settings)[0].tick(due + timedelta(minutes=1))
    (message,) = hook.received
    assert "NEW (critical) coder: a task is running away" in message["message"]
    assert kept.read_bytes() == first
    assert not list(store.folder.glob("jobs/*.undelivered"))
