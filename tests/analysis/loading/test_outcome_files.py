"""Files of outcomes that name one task by different ids."""

import io

import pytest

from browsing import STEADY, add_edited, without
from sawtooth_analysis.loading import load
from sawtooth_analysis.loading.outcome_files import remove_outcomes, store_outcomes
from sawtooth_analysis.options import Options
from sawtooth_ingest.store import Store


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path / "store") as opened:
        yield add_edited(opened, STEADY, 1, without("task.success"))


def task_of(store):
    return load(store, Options()).tasks.row(0, named=True)


def file(store, rows):
    return store_outcomes(
        store, Options(), "marks.csv", io.BytesIO(f"conversation_id,trace_id,success\n{rows}".encode())
    )


def test_the_latest_file_wins_and_removing_by_one_id_removes_by_all(store):
    task = task_of(store)
    whole, trace = task["conversation_id"], task["trace_ids"][0]
    both = file(store, f"{whole},,FALSE\n,{trace},TRUE\nunknown,,TRUE")
    assert (both.rows, both.unmatched, both.tasks, both.passed) == (3, 1, 1, 0)

    with store.connect() as connection:  # as a format 1 store has them
        connection.execute("UPDATE outcomes SET file_number = NULL")
    assert task_of(store)["success"] is False
    assert file(store, f",{trace},TRUE").passed == 1

    assert remove_outcomes(store, Options(), [trace.upper()]) == 2
    assert task_of(store)["success"] is None


def test_a_task_id_column_may_hold_trace_ids_and_the_tasks_own_id_overrules_them(store):
    task = task_of(store)
    by_trace = f"task_id,success\n{task['trace_ids'][0]},TRUE\n"
    for rows, passed in ((by_trace, 1), (f"{by_trace}{task['task_id']},FALSE", 0)):
        done = store_outcomes(store, Options(), "marks.csv", io.BytesIO(rows.encode()))
        assert (done.unmatched, done.tasks, done.passed) == (0, 1, passed)
