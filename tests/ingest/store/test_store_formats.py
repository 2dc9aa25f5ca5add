"""A store written in each released format opens whole. Each fixture holds the same simulated tasks."""

import shutil
from hashlib import sha256
from pathlib import Path

import pytest

import sawtooth
from sawtooth_ingest.store import Store, migrations
from sawtooth_ingest.store.evidence import EXCLUSIVE_EMITTERS

SAMPLE = Path(__file__).parents[3] / "sample_traces/files/simulated-trigger-too-high.binpb.gz"
EXPECTED = [(1, 100, 0, None), (22, 478366, 1, True), (37, 839962, 2, True), (37, 1002841, 2, False)]


def columns(folder):
    with Store(folder) as store, store.connect() as connection:
        return set(connection.execute("SELECT table_name, column_name, data_type FROM duckdb_columns").fetchall())


@pytest.fixture(params=range(1, migrations.current_format() + 1))
def old_store(request, tmp_path):
    shutil.unpack_archive(
        Path(__file__).parents[2] / f"fixtures/stores/format-{request.param}.tar.xz", tmp_path / "old"
    )
    return tmp_path / "old"


def test_it_has_the_columns_of_a_new_store(old_store, tmp_path):
    assert columns(old_store) == columns(tmp_path / "new")


def test_its_spans_outcomes_and_learned_facts_are_all_there(old_store):
    tasks = sawtooth.load(old_store).tasks
    assert sorted(tasks.select("steps", "input_tokens", "compactions", "success").rows()) == EXPECTED
    with Store(old_store) as store, store.connect() as connection:
        assert connection.execute("SELECT count(*) FROM outcomes").fetchall() == [(15,)]
        assert connection.execute(f"SELECT scope FROM {EXCLUSIVE_EMITTERS}").fetchall() == [("cache-exclusive",)]


def test_it_takes_new_spans(old_store):
    sawtooth.ingest(SAMPLE, store=old_store)
    assert len(sawtooth.load(old_store).tasks) == 4 + 12


def test_a_released_migration_never_changes():
    assert sha256(migrations.MIGRATIONS[0].encode()).hexdigest().startswith("e394d10bb7df9a3b")


def test_no_conclusion_is_kept_in_the_store(old_store):
    with Store(old_store) as store, store.connect() as connection:
        assert connection.execute("SELECT view_name FROM duckdb_views WHERE NOT internal").fetchall() == []
