"""`sawtooth compare BASE NEW`."""

import json
from datetime import UTC, datetime
from itertools import product
from pathlib import Path
from random import Random

import polars as pl
import pytest

from building import MODEL, START, agent, as_otlp, chat, tool, trace
from sawtooth_analysis.advice.comparison.gate import look_at
from sawtooth_analysis.advice.comparison.metrics import GATING, PAIR, compare_metric

SIZES = [2_000 * n for n in (1, 2, 3, 5, 8, 13, 21, 34, 4, 6, 7, 9)]
PAIRED = "--pair-by", "eval.case"


def save(name, factor=1.0, failures=0, sizes=SIZES, tool_name="read", agent_name="coder", model=MODEL, runs=1, key="eval.case"):  # fmt: skip
    """Each task reads a result of its own size, times the factor. They have only just ended."""
    spans, random, now = [], Random(name), (datetime.now(UTC) - START).total_seconds()
    for number, size in list(enumerate(sizes)) * runs:
        result = round(size * factor * random.uniform(0.97, 1.03))
        steps = chat(1_000, model=model), tool(tool_name), chat(1_020 + result, model=model)
        labels = {key: f"What is in file {number}?", "task.success": number >= failures}
        spans += trace(agent(*steps, name=agent_name, more=labels), at=now - 600 + len(spans))
    Path(name).write_text("\n".join(map(as_otlp, spans)))
    return spans


@pytest.fixture
def gate(command):
    def run(*words):
        status, output, errors = command("compare", "base", "new", "--fail-on", "worse", *words)
        assert not Path(".sawtooth").exists()
        return status, json.loads(output) if "json" in words else output or errors

    save("base")
    return run


def test_pairing_shows_a_rise_that_the_spread_of_tasks_hides_and_the_ledger_says_where(gate):
    save("new", factor=1.3)
    status, said = gate()
    assert (status, "Not clearly worse, though so few tasks cannot rule out a loss of" in said) == (0, True)
    status, found = gate(*PAIRED, "--format", "json")
    [own] = found["agents"]
    assert (status, own["verdict"], own["worse"]) == (1, "worse", ["cost_per_success", "cost_per_task"])
    [move], cost = own["moves"], next(metric for metric in own["metrics"] if metric["name"] == "cost_per_task")
    assert (move["origin"], move["tool"]) == ("tool_result", "read")
    assert move["after_usd"] - move["before_usd"] == pytest.approx(cost["after"] - cost["before"])
    assert cost["low"] < 0.3 * 3e-6 * sum(SIZES) / len(SIZES) < cost["high"]


@pytest.mark.parametrize(
    ("change", "status", "words"),
    [
        ({}, 0, "Nothing is clearly worse."),
        ({"runs": 3}, 0, "After: new (36 tasks)"),
        ({"factor": 0.5, "failures": 8}, 1, "Worse. Success fell from 100% to 33%."),
        ({"model": "claude-opus-4-1", "agent_name": "renamed"}, 1, "The model changed too"),
        (
            {"sizes": SIZES[:8]},
            0,
            "Left out of coder: 4 tasks before and 0 after, whose eval.case is not on both sides.",
        ),
        ({"sizes": SIZES[:8]}, 0, "Not judged: 4 tasks missing from the new run. The rest is not clearly worse."),
        ({"model": "acme-9", "factor": 3}, 0, "Not judged: cost (no price). The rest"),
        ({"sizes": SIZES[:6], "factor": 3}, 0, "Not judged: cost (too few tasks); 6 tasks missing"),
        ({"sizes": SIZES[:3], "factor": 2}, 0, "Nothing could be judged"),
    ],
)
def test_what_passes(gate, change, status, words):
    save("new", **change)
    found, said = gate(*PAIRED)
    assert (found, words in " ".join(said.split())) == (status, True), said


def test_an_attribute_named_like_an_id_of_ours_pairs_the_tasks(gate):
    save("base", key="task_id")
    save("new", factor=1.3, key="task_id")
    assert gate("--pair-by", "task_id")[0] == 1


def test_outcomes_may_come_from_files(gate):
    ids = {span.trace_id for span in save("new")}
    Path("new.csv").write_text("trace_id,success\n" + "".join(f"{id_},fail\n" for id_ in ids))
    Path("base.csv").write_text("trace_id,success\nabc,pass\n")
    status, said = gate("--outcomes", "base.csv", "new.csv")
    assert (status, "Success fell from 100% to 0%" in said) == (1, True)


def test_names_stay_text_in_the_comment(gate):
    odd = "<b>|@all [a](//b)"
    save("new", factor=2, tool_name=odd, agent_name=odd)
    status, comment = gate(*PAIRED, "--format", "markdown")
    shown = "&lt;\u200bb&gt;\\|@\u200ball \\[a\\]\u200b(//b)"
    assert (status, comment.splitlines()[0]) == (1, f"## Sawtooth: {shown} got clearly worse.")
    assert f"| {shown} results | \\$0.00 |" in comment
    assert ("<b" in comment, "@all" in comment, "What is in" in comment) == (False, False, False)


def test_a_gate_that_cannot_judge_does_not_pass(gate, command):
    Path("new").write_text("")
    assert gate()[0] == 2
    save("new")
    assert gate("--pair-by", "case") == (2, "No task in base has case. Name an attribute that tells which task of the set it is.\n")  # fmt: skip
    assert "no value of task_id" in gate("--pair-by", "task_id")[1]
    assert command("compare", "base")[0] == command("compare", "--fail-on", "worse")[0] == 2


@pytest.mark.parametrize("is_paired", [True, False])
def test_an_unchanged_agent_seldom_fails(is_paired):
    random, look = Random(1), look_at(len(GATING), is_paired=is_paired)

    def fails():
        usual = [random.lognormvariate(0, 1) for _ in range(20)]
        runs = ([(n, cost * random.lognormvariate(0, 0.3), random.random() < 0.7) for n, cost in enumerate(usual)] for _ in "ab")  # fmt: skip
        sides = [pl.DataFrame(rows, [PAIR, "cost_usd", "success"], orient="row") for rows in runs]
        return any(compare_metric(name, sides, look).verdict == "worse" for name in GATING)

    assert sum(fails() for _ in range(200)) <= 10


@pytest.mark.parametrize("name", ["cost_per_task", "cost_per_success"])
def test_of_all_the_ways_that_paired_runs_could_fall_at_most_the_stated_share_fail(name):
    look = look_at(1, is_paired=True)
    pairs = [((n, 1.0, True), (n, 8.0 if n < 4 else 1.1 + n / 100, n != 7)) for n in range(8)]

    def fails(flips):
        runs = ([pair[flip ^ side] for pair, flip in zip(pairs, flips, strict=True)] for side in (0, 1))
        sides = [pl.DataFrame(rows, [PAIR, "cost_usd", "success"], orient="row") for rows in runs]
        return compare_metric(name, sides, look).verdict == "worse"

    assert 0 < sum(map(fails, product((0, 1), repeat=8))) <= look.chance * 2**8
