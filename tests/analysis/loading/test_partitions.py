"""A store analysed in partitions, or for one period, gives what it gives whole."""

from datetime import timedelta
from pathlib import Path

import polars as pl
import pytest
from msgspec.structs import replace

from building import NOW, START, agent, chats, trace
from entangled import DAY, assert_same, entangled
from sawtooth_analysis.advice import health
from sawtooth_analysis.loading import load, load_selected, partitions
from sawtooth_analysis.options import Options, OutcomeOptions
from sawtooth_analysis.selection import Selection
from sawtooth_ingest.load import Loader
from sawtooth_ingest.rows import to_rows
from sawtooth_ingest.store import Store

pytestmark = pytest.mark.slow

JUDGED = Options(outcomes=OutcomeOptions(evaluation="done"))
SCORED = Options(task_by="ticket", outcomes=OutcomeOptions(attribute="score"))


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path) as store:
        yield store


def days(first, end, **more):
    return Selection(START + timedelta(first), START + timedelta(end), **more)


@pytest.mark.parametrize(("seed", "options"), [(0, JUDGED), (1, SCORED)])
def test_the_smallest_partitions_give_the_tables_of_the_whole(store, seed, options):
    store.add(to_rows(entangled(seed)))
    assert partitions.divide(store, options.task_by, size=1)["partition"].n_unique() >= 20
    assert_same(load(store, options, now=NOW, partition_spans=1, cached=False), load(store, options, now=NOW))


def test_captured_traces_give_the_same_tables_in_partitions(store):
    with Loader(store) as loader:
        for path in Path(__file__).parents[2].glob("fixtures/captured/*/traces*"):
            loader.read_path(path)
    assert partitions.divide(store, "conversation", size=1)["partition"].n_unique() >= 5
    assert_same(load(store, Options(), now=NOW, partition_spans=1, cached=False), load(store, Options(), now=NOW))


@pytest.mark.parametrize(
    ("options", "selection"),
    [
        (JUDGED, days(3, 4)),
        (JUDGED, Selection(START + timedelta(5))),
        (JUDGED, Selection(until=START + timedelta(2))),
        (SCORED, days(5, 6)),
        (Options(), days(40, 41)),
        (Options(), days(3, 4, agent="nobody")),
        (Options(outcomes=OutcomeOptions(evaluation="misspelt")), days(1, 2)),
    ],
)
def test_the_report_on_a_period_is_that_from_the_whole_store(store, options, selection):
    store.add(to_rows(entangled(2)))
    found, expected = load_selected(store, selection, options, NOW), load(store, options, now=NOW)
    assert health.report(found, selection, options, NOW) == health.report(expected, selection, options, NOW)


def test_a_report_on_one_day_loads_that_day_and_the_one_before(store):
    store.add(to_rows(span for day in range(9) for span in trace(agent(*chats(900 + day)), day * DAY)))
    assert load_selected(store, days(7, 8), Options(), NOW).steps["context_tokens"].sort().to_list() == [906, 907]


def test_a_chain_of_ties_is_one_partition_however_long(store):
    def link(n):
        ends = [{"gen_ai.conversation.id": f"c{n + end}"} for end in (0, 1)]
        return trace(agent(*chats(900, more=ends[0]), more=ends[1]), 60 * n)

    store.add(to_rows(span for n in [*range(200), *range(300, 400)] for span in link(n)))
    sizes = partitions.divide(store, "conversation", size=1).group_by("partition").agg(pl.len())
    assert sorted(sizes["len"]) == [100, 200]


def test_copies_that_a_large_store_holds_apart_count_once(store, monkeypatch):
    monkeypatch.setattr("sawtooth_ingest.store.adding.SEARCHED_WHOLE_SPANS", 0)
    spans = trace(agent(*chats(900, 1_000)))
    store.add(to_rows(spans))
    assert store.add(to_rows([replace(spans[0], start_ns=spans[0].start_ns - 3_600 * 10**9)])) == 1
    assert load(store, Options()).tasks["steps"].to_list() == [2]


def test_a_task_with_an_end_in_2100_belongs_to_its_own_period(store):
    root, call = trace(agent(*chats(900)))
    store.add(to_rows([root, replace(call, end_ns=4_102_444_800 * 10**9)]))
    period = days(0, 1)
    assert len(period.apply(load(store, Options(), period=(period.since, period.until))).tasks) == 1
