"""The server tells each channel of each runaway task once, while it still runs."""

from datetime import timedelta
from random import Random

import pytest

from building import START, alerts, report, sawing, trace
from sawtooth.notify import watching
from sawtooth.notify.delivery import Recipients
from sawtooth.notify.scheduling import jobs
from sawtooth.settings import Schedule, Settings
from sawtooth_analysis.loading import load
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

    store.add(to_rows([root]))
    watch.tick(at(8))
    start_server(store, **schedules).tick(at(9))
    assert len(hook.received) == 1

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
        assert recipients.send(report(own), f"{number}.html", b"") == []
    (message,) = hook.received
    assert "NEW (warning) coder: a task ran away" in message["message"]
