"""Every dollar under one origin. Sonnet 4.5 takes $3 for input, $0.30 for a read, $3.75 for a write and $15 for output."""

from collections import Counter
from dataclasses import replace
from itertools import pairwise
from random import Random

import pytest

import sawtooth_samples
from building import START, agent, alerts, analyse, chat, node, refused, simulate, tool
from sawtooth_samples.agent import CODING, Agent
from sawtooth_samples.task import Call, Compaction, ToolCall

INPUT, READ, WRITE, OUTPUT = 3e-6, 0.3e-6, 3.75e-6, 15e-6
SUMMARY = {"sawtooth.compaction.kind": "summary"}


def ledger(tables):
    sums = Counter()
    for origin, name, cause, usd in tables.ledger["origin", "tool", "cause", "cost_usd"].iter_rows():
        sums[" ".join(filter(None, (origin, name, cause)))] += usd
    assert sum(sums.values()) == pytest.approx(tables.tasks["cost_usd"].sum())
    return dict(sums)


def cached(context, last, **settings):
    return chat(context, read=last, write=context - last, **settings)


def test_a_token_is_charged_when_it_is_sent_and_at_each_step_that_carries_it():
    steps = (
        *(cached(10_000, 0, out=100), tool("read")),
        cached(15_000, 10_000, out=200, finish="stop"),
        cached(15_500, 15_000, out=50),
    )
    assert ledger(analyse(agent(*steps))) == pytest.approx(
        {
            "opening": 10_000 * (WRITE + 2 * READ),
            "own_output": 100 * (WRITE + READ) + 200 * WRITE,
            "tool_result read": 4_900 * (WRITE + READ),
            "user_input": 300 * WRITE,
            "output": 350 * OUTPUT,
        }
    )


def test_what_is_paid_above_a_working_cache_is_a_miss_and_a_summary_replaces_the_history():
    steps = (
        *(cached(10_000, 0, out=0), tool("read")),
        cached(50_000, 0, out=0, wait=600),
        node("compact", SUMMARY, chat(50_000, out=2_000, read=50_000)),
        cached(12_000, 10_000, out=0),
    )
    assert ledger(analyse(agent(*steps))) == pytest.approx(
        {
            "opening": 10_000 * (WRITE + 2 * READ),
            "tool_result read": 40_000 * WRITE,
            "cache_miss idle gap": 10_000 * (WRITE - READ),
            "summariser": 50_000 * READ + 2_000 * OUTPUT,
            "summary": 2_000 * READ,
            "cache_miss compaction": 2_000 * (WRITE - READ),
        }
    )


@pytest.mark.parametrize("read", [None, 0])
def test_without_a_cache_the_whole_price_goes_to_the_origins(read):
    steps = chat(10_000, out=0, read=read), tool("a"), tool("b"), chat(14_000, out=0, read=read)
    assert ledger(analyse(agent(*steps))) == pytest.approx(
        {"opening": 20_000 * INPUT, "tool_result a": 2_000 * INPUT, "tool_result b": 2_000 * INPUT}
    )


def test_results_share_their_step_by_size_and_growth_across_a_gap_is_not_guessed_at():
    def result(name, chars):
        return tool(name, more={"gen_ai.tool.call.result": "x" * chars})

    steps = chat(1_000, out=0), result("a", 2_999), result("b", 999), chat(5_000, out=0), chat(None), chat(8_000, out=0)
    assert ledger(analyse(agent(*steps))) == pytest.approx(
        {
            "opening": 3e3 * INPUT,
            "tool_result a": 6e3 * INPUT,
            "tool_result b": 2e3 * INPUT,
            "unattributed": 3e3 * INPUT,
        }
    )


def test_reasoning_that_is_not_sent_again_is_not_charged_as_carried():
    thinks = {"out": 1_000, "more": {"gen_ai.usage.reasoning.output_tokens": 900}}
    found = ledger(analyse(agent(chat(5_000, **thinks), tool(), chat(5_500, **thinks), tool(), chat(9_000, out=0))))
    assert (found["own_output"], found["tool_result read"]) == pytest.approx((300 * INPUT, (2 * 400 + 3_400) * INPUT))


def test_the_rows_add_up_to_the_bill_whatever_the_calls_are():
    def any_call(random):
        size = random.choice([None, *[random.randint(1, 300_000)] * 9])
        read = size and random.choice([None, 0, random.randint(0, size)])
        model = random.choice(["claude-sonnet-4-5"] * 6 + ["gpt-5", "unpriced"])
        call = chat(
            size, out=random.randint(0, 5_000), read=read, model=model, finish=random.choice(["stop", "tool_calls"])
        )
        return random.choice([call] * 6 + [tool(), refused("no"), node("compact", SUMMARY, call), tool("ask", "q", agent(call, name="scout"))])  # fmt: skip

    tables = analyse(*(agent(*(any_call(random) for _ in range(25))) for random in map(Random, range(40))))
    sums = tables.ledger["task_id", "cost_usd"].group_by("task_id").sum().join(tables.tasks, on="task_id")
    assert len(sums) == 40
    assert sums["cost_usd"].to_list() == pytest.approx(sums["cost_usd_right"].to_list())


def scripted(thread, sums):
    """Walks the simulator's own record of each reply and result, and prices every token of every prompt."""
    held, added, last = Counter(), Counter(), 0
    for event in thread.events:
        if isinstance(event, Call):
            if not last:
                held["opening"] = opening = event.input_tokens
            new = Counter() if not last or event.input_tokens < last else added
            for origin, tokens in held.items():
                sums[origin] += tokens * READ + (WRITE - READ) * (new[origin] if last else tokens)
            missed = min(last, event.input_tokens) - event.cache_read_tokens
            sums["cache_miss"] += missed * (WRITE - READ)
            sums["output"] += event.output_tokens * OUTPUT
            last, added = event.input_tokens, Counter(own_output=event.output_tokens)
            held["own_output"] += event.output_tokens
        elif isinstance(event, ToolCall):
            for counter in (held, added):
                counter[f"tool_result {event.tool}"] += event.result_tokens
            if event.subagent:
                scripted(event.subagent, sums)
        elif isinstance(event, Compaction):
            held, (call,) = Counter(opening=opening, summary=event.tokens_after - opening), event.attempts
            fresh = call.input_tokens - call.cache_read_tokens
            sums["summariser"] += fresh * INPUT + call.cache_read_tokens * READ + call.output_tokens * OUTPUT


@pytest.mark.parametrize(
    "settings",
    [
        Agent("simulated", trigger_tokens=40_000, rereads=2, idle_rate=0.03, subagent_rate=0.03),
        replace(CODING, model="claude-sonnet-4-5", steps=80, trigger_tokens=90_000, refill_steps=3, rewind_rate=0),
    ],
    ids=["plain", "coding"],
)
def test_each_origin_is_what_the_simulators_own_script_gives(settings):
    truth = Counter()
    for task in sawtooth_samples.run(settings, tasks=6, seed=1, start=START, days=6):
        scripted(task.main, truth)
    found = ledger(simulate(settings, tasks=6))
    found["cache_miss"] = sum(found.pop(name) for name in list(found) if name.startswith("cache_miss"))
    assert found == pytest.approx(dict(truth), rel=0.005)


def test_a_summariser_whose_usage_was_added_to_a_step_is_no_gap_in_the_traces():
    sizes = [0, *range(10_000, 80_001, 5_000)]
    growing = (cached(size, last, out=200) for last, size in pairwise(sizes))
    folded = chat(99_000, out=2_500, read=10_000, write=4_000)
    tables = analyse(agent(*growing, folded, cached(18_000, 14_000, out=200), cached(22_000, 18_000, out=200)))
    found = ledger(tables)
    assert found["summariser"] == pytest.approx(85_000 * INPUT + 4_000 * WRITE + 10_000 * READ)
    assert ("summary" in found, "unattributed" in found, "missing_usage" in alerts(tables)) == (True, False, False)


@pytest.mark.parametrize(
    ("growth", "wait", "origin"), [(3_000, 0, "tool_result"), (3_000, 30, "user_input"), (200, 0, "user_input")]
)
def test_where_no_tools_show_a_long_text_that_comes_at_once_is_a_result(growth, wait, origin):
    tables = analyse(agent(chat(5_000, finish=None), chat(5_000 + growth, finish=None, wait=wait)))
    assert set(tables.ledger["origin"]) & {"tool_result", "user_input"} == {origin}
