"""Odd records and disputed bills. The cases share one store, in which each is an agent of its own."""

from itertools import accumulate, pairwise

import pytest
from msgspec.structs import replace

from building import SECOND, START, agent, analyse, chat, chats, node, tool, trace
from sawtooth_analysis.advice.doubts import disputes
from sawtooth_analysis.options import Limits, Prices
from sawtooth_reports.wording.notes import note

YEAR_2100 = 4_102_444_800 * SECOND
SIZES = [9_000 + 1_500 * n for n in range(8)]
TOTAL, COST = "gen_ai.usage.total_tokens", "gen_ai.usage.cost"


def responses(name, sizes=SIZES[:3]):
    return [step for n in sizes for step in (chat(n, more={"gen_ai.response.id": f"resp_{name}_{n:012}"}), tool())]


def running_totals(sizes):
    return [chat(size, out=100 * n) for n, size in enumerate(accumulate(sizes), 1)]


def with_new_ids(spans, keep_root=False):
    new = {span.span_id: "f" + span.span_id[1:] for span in spans[keep_root:]}
    return [replace(s, span_id=new[s.span_id], parent_id=new.get(s.parent_id, s.parent_id)) for s in spans[keep_root:]]


def chained(spans):
    return [spans[0], *(replace(span, parent_id=last.span_id) for last, span in pairwise(spans))]


def cases():
    hours = iter(range(0, 10**7, 36_000))

    def run(name, *children, **fields):
        return trace(agent(*children, name=name, **fields), next(hours))

    yield run("wrapped", chat(9_000), chat(10_000, out=2**32 - 1), chat(11_000))
    yield run("negative", chat(9_000), chat(-(2**31)), chat(11_000))
    yield run("huge cache", chat(9_000), chat(10_000, read=2**63), chat(11_000))
    yield run("long sum", more={"gen_ai.usage.input_tokens": 30_000_000})
    yield [replace(span, end_ns=YEAR_2100) for span in run("late end", chat(9_000))]
    *sound, last = run("unset clock", chat(9_000), tool())
    yield [*sound, replace(last, start_ns=1)]

    thinking = {"gen_ai.usage.reasoning_tokens": 500}
    yield run("thinking beside", chat(1_000, out=100, more=thinking | {TOTAL: 1_600}))
    yield run("thinking within", chat(1_000, out=600, more=thinking | {TOTAL: 1_600}))
    yield run("gemini", chat(1_000, out=100, model="gemini-2.5-flash", more={TOTAL: 1_600}))
    yield run("cache beside", chat(1_000, out=100, read=400, more={TOTAL: 1_500}))
    yield run("odd total", chat(1_000, out=100, more={TOTAL: 1_777}))
    yield run("lost", *chats(1_000, 3_000), more={"gen_ai.usage.input_tokens": 6_000})
    yield run("whole", *chats(1_000, 3_000), more={"gen_ai.usage.input_tokens": 4_000})
    yield run("totals", *running_totals(SIZES))
    yield run("two loops", *running_totals(SIZES), *running_totals(SIZES[:3]))
    for _ in range(3):
        yield run("short totals", *running_totals(SIZES[:3]))
    yield run("hour", chat(100_000, out=0, write=100_000, more={COST: 0.6}))
    yield run("dearer", chat(100_000, out=0, more={COST: 0.9}))
    yield run(
        "outlived", chat(9_000, write=9_000), *(chat(n + 900, read=n, write=900, wait=900) for n in (9_000, 9_900))
    )
    yield run("flex", chat(10**6 // 4, out=0, model="gpt-5-mini", more={"openai.response.service_tier": "flex"}))
    yield run("own prices", chat(100_000, out=0, read=100_000, model="house"))

    spans = run("doubled", chat(900), tool(), chat(1_000))
    yield spans + with_new_ids(spans)
    spans = run("doubled calls", *chats(*SIZES[:3]))
    yield spans + with_new_ids(spans, keep_root=True)
    yield run("replayed", *responses("a")) + run("replayed", *responses("a", SIZES[:4]))
    spans = run("orphans", *chats(*SIZES[:2]), node("loop", {}, *chats(*SIZES[2:6])), *chats(*SIZES[6:]))
    yield [span for span in spans if span.name != "loop"]
    yield chained(run("chained", *chats(*SIZES)))
    yield chained(run("chained tools", *responses("b")))
    for n in range(12):
        yield run("strangers", *chats(4_000 + n % 2, 20_000), more={"session.id": "default"})
        yield run("long chat", *chats(4_000 + 100 * n, 20_000), more={"session.id": "chat"})

    for name, size in (("inclusive", 9_500), ("exclusive", 100)):
        calls = [chat(size + n, read=9_000, scope=name) for n in range(3)]
        yield run(name, *calls, chat(50, read=9_900, scope=name), chat(20_000, read=9_900, scope=name))


@pytest.fixture(scope="module")
def tables():
    return analyse(*cases(), models={"house": Limits(prices=Prices(input=10, output=10))})


def column(tables, name, of):
    return tables.tasks.filter(agent=name)[of].to_list()


def said(tables, name):
    return " ".join(note(found) for found in disputes(tables) if found.agent == name)


@pytest.mark.parametrize(
    ("name", "of", "expected", "words"),
    [
        ("wrapped", "output_tokens", [40], "impossible output_tokens, such as 4,294,967,295"),
        ("negative", "input_tokens", [20_000], "impossible input_tokens, such as -2,147,483,648"),
        ("huge cache", "input_tokens", [20_000], "impossible cache_read_tokens, such as 10,000,000,000 or beyond"),
        ("long sum", "input_tokens", [30_000_000], ""),
        ("thinking beside", "output_tokens", [600], ""),
        ("thinking within", "output_tokens", [600], ""),
        ("gemini", "output_tokens", [600], ""),
        ("cache beside", "input_tokens", [1_400], ""),
        ("odd total", "output_tokens", [100], "1,100 tokens, but their stated totals to 1,777"),
        ("lost", "input_tokens", [4_000], "state 6,000 input tokens, and the calls have 4,000"),
        ("whole", "input_tokens", [4_000], ""),
        ("totals", "input_tokens", [114_000], "add up to 450,000 input tokens"),
        ("totals", "output_tokens", [800], "as 114,000"),
        ("two loops", "input_tokens", [145_500], "running totals"),
        ("short totals", "input_tokens", [60_000] * 3, "180,000 input tokens. If they are totals, 94,500"),
        ("hour", "cost_usd", [0.6], ""),
        ("dearer", "cost_usd", [0.3], "is $0.90, but their counts at list prices come to $0.30"),
        ("outlived", "steps", [3], "probably kept for an hour"),
        ("flex", "cost_usd", [0.0625], "later rates it would be $0.031"),
        ("own prices", "cost_usd", [1.0], "$0.100 at the usual tenth"),
        ("doubled", "steps", [2], ""),
        ("doubled", "tool_calls", [1], ""),
        ("doubled calls", "steps", [3], ""),
        ("replayed", "llm_calls", [3, 1], ""),
        ("replayed", "tool_calls", [3, 1], ""),
        ("orphans", "steps", [8], ""),
        ("chained", "steps", [8], ""),
        ("chained tools", "steps", [3], ""),
        ("strangers", "compactions", [0] * 12, "default is shared by 12 runs"),
        ("long chat", "steps", [24], ""),
        ("inclusive", "final_context_tokens", [20_000], ""),
        ("exclusive", "final_context_tokens", [29_900], ""),
    ],
)
def test_the_figure_is_right_or_its_doubt_is_told(tables, name, of, expected, words):
    assert column(tables, name, of) == pytest.approx(expected)
    assert words in said(tables, name)
    assert bool(words) == bool(said(tables, name))


@pytest.mark.parametrize(("name", "year"), [("late end", "2100"), ("unset clock", "1970")])
def test_an_impossible_time_does_not_move_its_task(tables, name, year):
    times = column(tables, name, "started_at") + column(tables, name, "ended_at")
    assert {(time.year, time.month) for time in times} == {(START.year, START.month)}
    assert f"such as one in {year}" in said(tables, name)


def test_a_task_key_that_no_span_carries_is_told():
    [found] = analyse(agent(chat(900)), task_by="tiket").notes
    assert "No span carries the attribute tiket" in note(found)
