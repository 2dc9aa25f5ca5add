"""A store written in each released format opens whole. Each fixture holds the same simulated tasks."""

import tarfile
from pathlib import Path

import pytest

import sawtooth
from sawtooth_ingest.store import Store, migrations

SAMPLE = Path(__file__).parents[3] / "sample_traces/files/simulated-trigger-too-high.binpb.gz"
EXPECTED = [(1, 100, 0, None), (22, 478366, 1, True), (37, 839962, 2, True), (37, 1002841, 2, False)]


def columns(folder):
    with Store(folder) as store, store.connect() as connection:
        return set(connection.execute("SELECT table_name, column_name, data_type FROM duckdb_columns").fetchall())


@pytest.fixture(params=range(1, migrations.current_format() + 1))
def old_store(request, tmp_path):
    with tarfile.open(Path(__file__).parents[2] / f"fixtures/stores/format-{request.param}.tar.xz") as archive:
        archive.extractall(tmp_path / "old", filter="data")
    return tmp_path / "old"


def test_it_has_the_columns_of_a_new_store(old_store, tmp_path):
    assert columns(old_store) == columns(tmp_path / "new")


def test_its_spans_outcomes_and_learned_facts_are_all_there(old_store):
    tasks = sawtooth.load(old_store).tasks
    assert sorted(tasks.select("steps", "input_tokens", "compactions", "success").rows()) == EXPECTED
    with Store(old_store) as store, store.connect() as connection:
        assert connection.execute("SELECT count(*) FROM outcomes").fetchall() == [(15,)]
        assert connection.execute("SELECT scope FROM cache_exclusive_emitters").fetchall() == [("cache-exclusive",)]


def test_it_takes_new_spans(old_store):
    sawtooth.ingest(SAMPLE, store=old_store)
    assert len(sawtooth.load(old_store).tasks) == 4 + 12
