"""The cache saves work, and changes no figure."""

import json
import random
import shutil
import zipfile
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import polars as pl
import pyarrow as pa
import pytest
from msgspec import structs

import sawtooth_analysis
from building import MODEL, NOW, START, agent, chat, chats, tool, trace
from caching import EVERYTHING, SETTINGS, cached, plain, reported, rounded, tasks
from entangled import DAY, assert_same, entangled
from sawtooth_analysis import columns, price_list
from sawtooth_analysis.advice import health
from sawtooth_analysis.loading import cache, load, partitions, parts, source
from sawtooth_analysis.loading.pruning import prune
from sawtooth_analysis.options import AgentOptions, Options, Prices, Thresholds
from sawtooth_ingest.keep import Keep
from sawtooth_ingest.load import Loader
from sawtooth_ingest.rows import to_rows
from sawtooth_ingest.schema import OUTCOMES
from sawtooth_ingest.store import Store

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def any_store_is_cached(monkeypatch):
    monkeypatch.setattr(cache, "_UNCACHED_SPANS", 0)


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path / "store") as store:
        yield store


@pytest.fixture
def derived(monkeypatch):
    """The spans of each partition that was derived."""
    sizes, derive = [], parts.derive
    monkeypatch.setattr(parts, "derive", lambda spans, *rest: sizes.append(len(spans)) or derive(spans, *rest))
    return sizes


def entries(store):
    return sorted((store.folder / cache.FOLDER).glob("*.zip"))


def store_outcomes(store, ids, success):
    store.add_outcomes(
        pa.Table.from_pylist([{"key": "task_id", "id": id_, "success": success} for id_ in ids], OUTCOMES)
    )


def check_history(store, seed):
    """Every kind of event, in a random order. Half the spans of every trace come late."""
    rng = random.Random(seed)
    spans = entangled(seed)
    late = sorted(spans[::2], key=lambda span: span.start_ns)
    store.add(to_rows(spans[1::2]))
    options, now = rng.choice(SETTINGS), NOW
    found = cached(store, options, 100)
    events = ["load", "load", "copy", "outcomes", "settings", "prune", "clock", "damage"]
    batches = rng.sample([late[:-10], late[-10:]], 2)
    for event in rng.sample(events, len(events)):
        match event:
            case "load":
                store.add(to_rows(batches.pop()))
            case "copy":
                call = rng.choice([span for span in spans if "gen_ai.usage.input_tokens" in span.attributes])
                richer = call.attributes | {"gen_ai.usage.input_tokens": 77_777, "more": 1}
                store.add(to_rows([structs.replace(call, attributes=richer)]))
            case "outcomes":
                store_outcomes(store, rng.sample(list(found.tasks["task_id"]), 3), rng.random() < 0.5)
            case "settings":
                options = rng.choice([other for other in SETTINGS if other != options])
            case "prune":
                prune(store, options, START + timedelta(days=rng.uniform(1, 3)), NOW)
            case "clock":
                now = START + timedelta(days=rng.uniform(0, 6))
            case "damage":
                entry = rng.choice(entries(store))
                entry.write_bytes(entry.read_bytes()[: rng.randrange(entry.stat().st_size)])
        found = cached(store, options, 100, now)
        expected = plain(store, options, now)
        assert_same(found, expected)
        drawn = health.report(expected, EVERYTHING, options, now)
        assert rounded(reported(store, options, now)) == rounded(drawn)


@pytest.mark.parametrize("seed", [0])
def test_after_any_history_the_cached_tables_and_report_are_the_uncached_ones(store, seed):
    check_history(store, seed)


def test_captured_traces_come_back_from_the_cache_as_they_were(store, derived, monkeypatch):
    with Loader(store) as loader:
        for path in Path(__file__).parents[2].glob("fixtures/captured/*/traces*"):
            loader.read_path(path)
    expected, spans = plain(store), source.count_spans(store)
    # As in a large store, where memory is saved.
    monkeypatch.setattr(parts, "_FEW_CALLS", 0)
    monkeypatch.setattr(columns, "FEW_ROWS", 1)
    monkeypatch.setattr(source, "FEW_ROWS", 1)
    for _ in range(2):
        assert_same(cached(store, spans=spans), expected)
    assert derived == [spans, spans]


def test_only_the_traces_with_new_spans_are_derived_again(store, derived):
    store.add(to_rows(tasks(*range(70))))
    first = cached(store, spans=120)
    before = derived.copy()
    assert len(before) > 1
    derived.clear()

    store_outcomes(store, first.tasks["task_id"], True)
    assert cached(store, spans=120, now=START).tasks["success"].all()
    assert derived == []

    # These would move the agent's median first prompt, and add another agent's.
    store.add(to_rows(tasks(69.1, 69.2, opening=5_000) + tasks(69.3, 69.4, 69.5, name="newcomer")))
    assert len(cached(store, spans=120).tasks) == 75
    assert len(derived) == 1


def test_a_task_that_goes_on_is_derived_alone_until_much_has_changed(store, derived):
    def turn(day):
        return trace(agent(*chats(1_000, 2_000), more={"gen_ai.conversation.id": "old"}), day * DAY)

    def spans_derived(more):
        store.add(to_rows(more))
        expected = plain(store)
        derived.clear()
        assert_same(cached(store, spans=1_000), expected)
        return derived.copy()

    assert spans_derived(tasks(*range(70)) + turn(0.5)) == [213]
    assert spans_derived(turn(70)) == [6]
    assert spans_derived(tasks(71)) == [9]
    assert spans_derived([]) == []
    assert spans_derived(tasks(*range(72, 102))) == [309]


def test_the_usual_sizes_of_one_model_leave_the_tasks_on_another_in_the_cache(store, derived):
    def on(model, *days):
        return [span for day in days for span in trace(chat(1_000 + 10 * day, model=model), day * DAY)]

    store.add(to_rows(on(MODEL, *range(30)) + on("gpt-5", 30, 31, 32)))
    cached(store, spans=100)
    store.add(to_rows(on("gpt-5", 33, 34)))
    cached(store, spans=100)
    assert derived == [33, 5]


def test_late_spans_move_no_border_between_other_partitions(store):
    def borders():
        return set(partitions.divide(store, "trace", size=30).group_by("partition").agg(pl.min("start_ns"))["start_ns"])

    store.add(to_rows(tasks(*range(70))))
    before = borders()
    store.add(to_rows(tasks(3.1, 3.2, 3.3, 3.4)))
    assert len(before) >= 7
    assert before <= borders()


def test_a_fact_learnt_in_another_partition_reaches_a_cached_one(store):
    store.add(to_rows(trace(chat(1_000, read=900))))
    assert cached(store, spans=1).tasks["input_tokens"].to_list() == [1_000]
    store.add(to_rows(trace(agent(*chats(10, 20, 30, read=5_000)), DAY)))
    assert cached(store, spans=1).tasks["input_tokens"][0] == 1_900


@pytest.fixture
def prices(tmp_path, monkeypatch):
    monkeypatch.setenv("SAWTOOTH_PRICES", str(tmp_path / "prices.json"))
    yield tmp_path / "prices.json"
    price_list.forget()


def test_another_price_list_is_not_answered_from_the_cache(store, prices):
    store.add(to_rows(trace(agent(chat(1_000, out=0), chat(1_000, out=0)))))
    assert cached(store).tasks["cost_usd"][0] < 1
    dearer = {"id": MODEL, "match": {"equals": MODEL}, "prices": {"input_mtok": 1_000, "output_mtok": 1}}
    prices.write_text(
        json.dumps(
            [{"id": "anthropic", "name": "A", "api_pattern": "a", "model_match": dearer["match"], "models": [dearer]}]
        )
    )
    price_list.forget()
    assert cached(store).tasks["cost_usd"][0] == pytest.approx(2)


def test_an_edit_or_another_library_is_another_version_of_the_code(store, derived, tmp_path, monkeypatch):
    copy = shutil.copytree(sawtooth_analysis.__path__[0], tmp_path / "copy")
    monkeypatch.setattr(sawtooth_analysis, "__path__", [str(copy)])
    versions = [cache.code_version(sawtooth_analysis)]
    with (copy / "derive" / "content" / "edits.py").open("a") as file:
        file.write("\n")
    versions.append(cache.code_version(sawtooth_analysis))
    (tmp_path / "polars-99.0.dist-info").mkdir()
    monkeypatch.syspath_prepend(tmp_path)
    versions.append(cache.code_version(sawtooth_analysis))
    assert len(set(versions)) == 3

    store.add(to_rows(tasks(0)))
    for version in (*versions[:2], versions[0]):
        monkeypatch.setattr(cache, "_CODE_VERSION", version)
        cached(store)
    assert len(derived) == 2


def test_only_the_settings_that_shape_the_tables_have_them_derived_again(store, derived):
    store.add(to_rows(tasks(0)))
    cached(store)
    cached(store, Options(window="1m", agents={"coder": AgentOptions(trigger="50k")}, alerts=Thresholds(min_tasks=9)))
    assert len(derived) == 1
    priced = cached(store, Options(agents={"coder": AgentOptions(prices=Prices(input=1_000, output=0))}))
    assert priced.tasks["cost_usd"].to_list() == [pytest.approx(10)]


def test_spans_that_come_during_an_analysis_are_not_kept_as_the_earlier_ones(store, tmp_path, monkeypatch):
    store.add(to_rows(tasks(0)))
    store.close()
    backup = shutil.copy(store.folder / "store.duckdb", tmp_path)
    read = source.read
    with monkeypatch.context() as patched:
        patched.setattr(source, "read", lambda *arguments: store.add(to_rows(tasks(1))) and read(*arguments))
        assert len(reported(store)["agents"]) == 1
    store.close()
    shutil.copy(backup, store.folder)
    assert (len(cached(store).tasks), reported(store)["tasks"]) == (1, 1)


def test_a_damaged_entry_is_derived_again_and_mended(store, derived):
    store.add(to_rows(tasks(0, 1)))
    expected = cached(store)
    (entry,) = entries(store)
    whole = entry.read_bytes()
    for damaged in (b"", whole[:100] + bytes([whole[100] ^ 1]) + whole[101:]):
        entry.write_bytes(damaged)
        assert_same(cached(store), expected)
    cached(store)
    assert len(derived) == 3


def test_a_cache_that_cannot_be_written_changes_nothing(store):
    store.add(to_rows(tasks(0, 1)))
    (store.folder / cache.FOLDER).write_text("in the way")
    assert_same(cached(store), plain(store))


def test_two_analyses_may_fill_the_cache_at_once(store, derived):
    store.add(to_rows(tasks(0, 1)))
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(cached, [store, store])
    derived.clear()
    assert_same(cached(store), first)
    assert_same(second, first)
    assert derived == []
    assert list((store.folder / cache.FOLDER).iterdir()) == entries(store)


def test_pruned_tasks_leave_the_cache_even_while_they_are_being_derived(store, monkeypatch):
    store.add(to_rows(tasks(0, 9)))
    cached(store)
    assert entries(store)
    derive = parts.derive

    def pruned_meanwhile(*arguments):
        assert prune(store, Options(), START + timedelta(days=5), NOW).tasks == 1
        (store.folder / cache.FOLDER).mkdir()  # as the next analysis would
        return derive(*arguments)

    monkeypatch.setattr(parts, "derive", pruned_meanwhile)
    cached(store, SETTINGS[3])
    assert entries(store) == []


def test_a_prune_that_is_killed_leaves_no_pruned_task_in_the_cache(store, monkeypatch):
    store.add(to_rows(tasks(0, 9)))
    cached(store)
    assert entries(store)
    at_removal = []
    monkeypatch.setattr(type(store), "remove", lambda *_: at_removal.append(entries(store)))
    prune(store, Options(), START + timedelta(days=5), NOW)
    assert at_removal == [[]]


def test_entries_that_are_not_in_use_give_way(store, monkeypatch):
    monkeypatch.setattr(cache, "_TIMES_THE_STORE", 0)
    store.add(to_rows(tasks(0)))
    cached(store)
    (old,) = entries(store)
    cached(store, SETTINGS[3])
    (new,) = entries(store)
    assert new != old


def test_a_small_store_has_its_cache_trimmed_too(store, monkeypatch):
    store.add(to_rows(tasks(0)))
    cached(store)
    monkeypatch.setattr(cache, "_TIMES_THE_STORE", 0)
    monkeypatch.setattr(cache, "_UNCACHED_SPANS", 100)
    cached(store)
    assert entries(store) == []


def test_a_period_has_only_its_own_rates(store):
    store.add(to_rows(tasks(0) + trace(chat(1_000, model="gpt-5"), 9 * DAY)))
    cached(store)
    period = None, START + timedelta(days=1)
    assert_same(cached(store, period=period), load(store, Options(), now=NOW, period=period, cached=False))


def test_what_was_derived_after_scrubbing_does_not_stand_for_a_restored_backup(store, tmp_path):
    store.add(to_rows(trace(agent(chat(1_000), tool("read", {"path": "a.py"}))), Keep(previews=True)))
    store.close()
    backup = shutil.copy(store.folder / "store.duckdb", tmp_path)
    store.scrub(Keep())
    assert cached(store).tool_calls["arguments"].to_list() == [None]
    store.close()
    shutil.copy(backup, store.folder)
    assert cached(store).tool_calls["arguments"].to_list() == ['{"path":"a.py"}']


def test_a_watched_phrase_is_not_written_to_the_cache(store):
    phrase = "never touch the ledger"
    messages = {"gen_ai.input.messages": f'[{{"role": "user", "parts": [{{"type": "text", "content": "{phrase}"}}]}}]'}
    store.add(to_rows(trace(agent(*chats(40, 50, more=messages))), Keep(watch=(phrase,))))
    for _ in range(2):
        assert cached(store, Options(watch=(phrase,))).watched["phrase"].to_list() == [phrase]
    with zipfile.ZipFile(*entries(store)) as archive:
        frames = [pl.read_parquet(archive.read(name)) for name in archive.namelist() if name.endswith(".parquet")]
    assert frames
    assert phrase not in str([frame.rows() for frame in frames])
