"""Real emitters' spans against the truth, and the same spans in any order, split or repeated."""

import json
import random
from pathlib import Path

import pytest
from polars.testing import assert_frame_equal

from building import analyse_files
from format_samples import read
from sawtooth_analysis.loading import load
from sawtooth_analysis.options import Options
from sawtooth_analysis.tables import PUBLIC_COLUMNS
from sawtooth_ingest.rows import to_rows
from sawtooth_ingest.store import Store

pytestmark = pytest.mark.slow

SETS = sorted(path.parent for path in Path(__file__).parents[2].glob("fixtures/captured/*/truth.json"))
COUNTS = (
    *("llm_calls", "input_tokens", "cache_read_tokens", "output_tokens", "tool_calls", "repeated_tool_calls"),
    *("subagent_runs", "overflow_errors"),
)
each_set = pytest.mark.parametrize("folder", SETS, ids=lambda folder: folder.name)


@each_set
def test_counts_curve_and_compactions_are_the_true_ones(folder):
    truth = json.loads((folder / "truth.json").read_text())
    known = [name for name in COUNTS if not any(reason.startswith(name) for reason in truth["not_in_spans"])]
    tables = analyse_files(*folder.glob("traces*"))
    for found, true in zip(tables.tasks.iter_rows(named=True), truth["tasks"], strict=True):
        main = {"task_id": found["task_id"], "thread": "main"}
        assert {name: found[name] for name in known} == {name: true[name] for name in known}
        assert tables.steps.filter(**main)["context_tokens"].to_list() == true["main_context_tokens"]
        assert tables.compactions.filter(**main)["after_step"].to_list() == [
            c["after_step"] for c in true["compactions"]
        ]


@each_set
@pytest.mark.parametrize("seed", range(2))
def test_shuffling_splitting_and_repeating_the_spans_changes_nothing(folder, seed, tmp_path):
    (path,) = folder.glob("traces*")
    with path.open("rb") as stream:
        spans, [result] = read(stream)
    assert result.problems == []
    rng = random.Random(seed)
    spans += rng.choices(spans, k=len(spans) // 2)
    rng.shuffle(spans)
    with Store(tmp_path) as store:
        while spans:
            size = rng.randrange(1, 300)
            store.add(to_rows(spans[:size]))
            del spans[:size]
        jumbled = load(store, Options())
    clean = analyse_files(path)
    for name in PUBLIC_COLUMNS:
        assert_frame_equal(jumbled.public(name), clean.public(name))
