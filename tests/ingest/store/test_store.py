import random
from concurrent.futures import ThreadPoolExecutor

import duckdb
import pyarrow as pa
import pytest

from sawtooth_ingest.errors import StoreError
from sawtooth_ingest.schema import OUTCOMES
from sawtooth_ingest.store import Store, migrations
from sawtooth_ingest.store.evidence import EXCLUSIVE_EMITTERS
from storing import NOON_NS, bulky_rows, contents, query, rows, span


def outcomes(*triples):
    return pa.Table.from_pylist([dict(zip(OUTCOMES.names, row, strict=True)) for row in triples], OUTCOMES)


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path / "it's a store") as store:
        yield store


def test_nothing_is_created_until_the_store_is_used(store):
    store.revision()
    store.close()
    assert not store.exists()
    assert not store.folder.exists()
    assert query(store, "FROM spans") == []
    assert store.exists()


def test_every_column_comes_back_as_it_went_in(store):
    batch = rows(
        span(1, name="chat \N{SNOWMAN}", input_tokens=2**63 - 1, failed=False),
        span(2, requested_tools=[{"tool": "grep", "arguments_hash": -5}], evaluations=[{"score": 0.5}]),
    )
    store.add(batch)
    store.close()
    with store.connect() as connection:
        assert connection.sql("FROM spans ORDER BY span_id").to_arrow_table().to_pylist() == batch.to_pylist()


def test_add_counts_only_the_new_spans(store):
    assert store.add(rows()) == 0
    assert store.add(rows(span(1), span(2), span(2))) == 2
    assert store.add(rows(span(1, richness=9), span(2), span(3), span(3, trace_id="other"))) == 2
    assert query(store, "SELECT count(*) FROM spans") == [(4,)]


@pytest.mark.parametrize(
    "better",
    [{"reader_version": 2, "richness": 0, "digest": 0}, {"richness": 2, "digest": 0}, {"digest": 2}],
)
def test_the_better_copy_wins_whenever_it_arrives(store, better):
    store.add(rows(span("first", name="kept", **better), span("last")))
    store.add(rows(span("first"), span("last", name="kept", **better)))
    store.add(rows(span("between"), span("between", name="kept", **better), span("between")))
    assert query(store, "SELECT name FROM spans") == [("kept",)] * 3


def test_a_copy_whose_start_was_rounded_is_the_same_span(store):
    store.add(rows(span(1, start_ns=NOON_NS + 999_999_999)))
    assert store.add(rows(span(1, start_ns=NOON_NS, richness=2))) == 0
    assert query(store, "SELECT start_ns FROM spans") == [(NOON_NS,)]


@pytest.mark.parametrize("searched_whole", [0, 250_000])
def test_starts_at_the_ends_of_time_are_stored_once(store, monkeypatch, searched_whole):
    monkeypatch.setattr("sawtooth_ingest.store.adding.SEARCHED_WHOLE_SPANS", searched_whole)
    batch = rows(span(1, start_ns=0), span(2, start_ns=2**63 - 1))
    assert [store.add(batch), store.add(batch)] == [2, 0]


@pytest.mark.parametrize("seed", range(3))
def test_any_order_and_split_gives_the_same_table(store, seed):
    chance = random.Random(seed)
    copies = [
        span(n, start_ns=NOON_NS + n * 3600 * 10**9 + digest, richness=chance.randrange(3), digest=digest)
        for n in range(30)
        for digest in range(3)
    ]
    best = {c["span_id"]: c["digest"] for c in sorted(copies, key=lambda c: (c["richness"], c["digest"]))}
    pending, new = chance.sample(copies * 2, 180), 0
    while pending:
        size = chance.randint(1, 30)
        new += store.add(rows(*pending[:size]))
        del pending[:size]
    assert new == 30
    assert sorted(query(store, "SELECT span_id, digest FROM spans")) == sorted(best.items())


def test_threads_adding_the_same_spans_store_them_once(store):
    batch = rows(*map(span, range(100)))
    with ThreadPoolExecutor(6) as threads:
        assert sum(threads.map(store.add, [batch] * 12)) == 100
    assert query(store, "SELECT count(*) FROM spans") == [(100,)]


@pytest.mark.parametrize(("words", "raised"), [("Query interrupted", KeyboardInterrupt), ("Other", RuntimeError)])
def test_duckdbs_error_for_ctrl_c_is_an_interrupt_and_no_fault(store, words, raised):
    with pytest.raises(raised), store.connect():
        raise RuntimeError(words)
    assert store.add(rows(span(1))) == 1


def test_a_batch_that_fails_midway_leaves_nothing(store):
    store.add(rows(span(1)))
    with pytest.raises(duckdb.BinderException):
        store.add(rows(span(1, richness=2), span(2)).append_column("unknown", [[1, 2]]))
    assert query(store, "SELECT span_id, richness FROM spans") == [("1", 1)]


def test_an_emitter_that_reports_more_cache_than_input_is_remembered(store):
    call = {"kind": "call", "service": "shop", "input_tokens": 10}
    batch = rows(
        span(1, **call, provider="anthropic", model="claude", cache_read_tokens=6, cache_write_tokens=5),
        span(2, **call, model="gpt", scope="lib", scope_version="2", cache_read_tokens=11),
        span(3, **call, provider="inclusive", cache_read_tokens=10),
        span(4, kind="agent", input_tokens=10, cache_read_tokens=11),
    )
    store.add(batch)
    store.add(batch)
    store.remove(batch.select(["trace_id", "span_id"]))
    assert query(store, f"FROM {EXCLUSIVE_EMITTERS} ORDER BY ALL") == [
        ("shop", "", "", "anthropic"),
        ("shop", "lib", "2", "gpt"),
    ]


def test_a_later_outcome_replaces_the_earlier(store):
    store.add_outcomes(outcomes(("trace_id", "a", True), ("task_id", "a", True)))
    store.add_outcomes(outcomes(("trace_id", "a", False), ("trace_id", "b", False), ("trace_id", "b", True)))
    assert query(store, "FROM outcomes ORDER BY ALL") == [
        ("task_id", "a", True, 1),
        ("trace_id", "a", False, 2),
        ("trace_id", "b", True, 2),
    ]


def test_the_revision_follows_writes_and_not_reads(store):
    seen = [store.revision()]
    for write in (
        lambda: store.add(rows(span(1), span(2))),
        lambda: store.add(rows(span(1, richness=2))),
        lambda: store.add_outcomes(outcomes(("trace_id", "t", True))),
        lambda: store.remove(rows(span(1))),
    ):
        write()
        seen.append(store.revision())
    assert len(set(seen)) == 5

    store.add(rows(span(2)))
    query(store, "FROM spans")
    store.close()
    assert store.revision() == seen[-1]


def test_remove_drops_the_outcomes_that_no_span_is_left_for(store):
    old = [span(1, trace_id="a", conversation_id="Gone"), span(1, trace_id="b", conversation_id="shared")]
    store.add(rows(*old, span(1, trace_id="c", conversation_id="Shared"), span(1, trace_id="d")))
    store.add_outcomes(outcomes(*(("task_id", id, True) for id in ["a", "c", "gone", "shared", "yet to come"])))

    assert store.remove(rows(*old, span("absent")).select(["trace_id", "span_id"])) == 2
    assert query(store, "SELECT trace_id FROM spans ORDER BY ALL") == [("c",), ("d",)]
    assert query(store, "SELECT id FROM outcomes ORDER BY ALL") == [("c",), ("shared",), ("yet to come",)]


def test_remove_gives_the_space_back(store):
    old, kept = bulky_rows(9000, "old"), bulky_rows(1000, "kept")
    store.add(pa.concat_tables([old, kept]))
    store.close()
    before = sum(map(len, contents(store.folder).values()))
    assert store.remove(old) == 9000
    assert sum(map(len, contents(store.folder).values())) < before / 3
    assert store.add(kept) == 0


def test_duckdb_fetches_no_extensions(store):
    settings = "SELECT value FROM duckdb_settings() WHERE name LIKE 'auto%_known_extensions'"
    assert query(store, settings) == [("false",), ("false",)]


def test_an_older_store_is_migrated_once_and_keeps_its_spans(store, monkeypatch):
    store.add(rows(span(1)))
    store.close()
    added = ["ALTER TABLE spans ADD COLUMN mood TEXT", "UPDATE spans SET mood = concat(mood, 'calm')"]
    monkeypatch.setattr(migrations, "MIGRATIONS", migrations.MIGRATIONS + added)
    for _ in range(2):
        assert query(store, "SELECT span_id, mood FROM spans") == [("1", "calm")]
        store.close()


def test_a_migration_that_fails_changes_nothing(store, monkeypatch):
    store.add(rows(span(1)))
    store.close()
    with monkeypatch.context() as patch:
        patch.setattr(migrations, "MIGRATIONS", [*migrations.MIGRATIONS, "DELETE FROM spans", "FROM nowhere"])
        with pytest.raises(StoreError, match="nowhere"):
            query(store, "FROM spans")
    assert query(store, "SELECT span_id FROM spans") == [("1",)]


@pytest.mark.parametrize(("checkpoint", "files"), [("enable", 1), ("disable", 2)], ids=["closed", "with a log"])
def test_a_newer_store_is_refused_untouched(store, checkpoint, files):
    with store.connect() as connection:
        connection.execute(f"PRAGMA {checkpoint}_checkpoint_on_shutdown; UPDATE store_format SET version = 99")
    store.close()
    before = contents(store.folder)
    assert len(before) == files
    for write in (store.add, store.remove):
        with pytest.raises(StoreError, match=r"has format 99.*Upgrade Sawtooth"):
            write(rows(span(1)))
    assert contents(store.folder) == before


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: b"not a database\n" * 1000,
        lambda data: data[: len(data) // 2],
        lambda data: data[:12288] + bytes(byte ^ 1 for byte in data[12288:]),
    ],
    ids=["empty", "text", "cut short", "flipped bits"],
)
def test_a_damaged_file_is_reported_and_left_alone(store, damage):
    store.add(bulky_rows(100))
    store.close()
    file = store.folder / "store.duckdb"
    file.write_bytes(damage(file.read_bytes()))
    before = contents(store.folder)
    with pytest.raises(StoreError, match=r"damaged.*load the traces into a new store"):
        query(store, "FROM spans")
    assert contents(store.folder) == before


def test_damage_that_only_a_query_meets_is_reported(store):
    store.add(bulky_rows(2000))
    store.close()
    with store.connect() as connection:
        [(block,)] = connection.execute(
            "SELECT max(block_id) FROM pragma_storage_info('spans') WHERE column_name = 'attributes'"
        ).fetchall()
    store.close()
    with (store.folder / "store.duckdb").open("r+b") as file:
        file.seek(12288 + block * 2**18 + 100)  # after three headers, in blocks of 256 KiB
        file.write(b"scratch")
    with store.connect() as connection:
        assert connection.execute("FROM outcomes").fetchall() == []
    with pytest.raises(StoreError, match="damaged"), store.connect() as connection:
        connection.sql("FROM spans").pl()


def test_another_programs_database_is_refused(store):
    store.folder.mkdir()
    duckdb.connect(store.folder / "store.duckdb").close()
    with pytest.raises(StoreError, match="not a Sawtooth store"):
        store.add(rows(span(1)))


@pytest.mark.parametrize(("path", "message"), [("notes", "is a file"), ("notes/store", "Not a directory")])
def test_a_file_in_place_of_the_folder_is_reported(tmp_path, path, message):
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(StoreError, match=message):
        Store(tmp_path / path).add(rows(span(1)))
    assert (tmp_path / "notes").read_text() == "mine"


def test_a_copy_that_starts_a_day_later_is_the_same_span(store):
    store.add(rows(span(1, start_ns=10**18)))
    assert store.add(rows(span(1, start_ns=10**18 + 86_400 * 10**9, richness=9))) == 0
    assert query(store, "SELECT richness FROM spans") == [(9,)]
