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
DRAFTS = [900, 1_150, 1_300, 1_520, 1_700, 1_850, 2_100]
INPUT, TOTAL, COST = "gen_ai.usage.input_tokens", "gen_ai.usage.total_tokens", "gen_ai.usage.cost"


def responses(name, sizes=SIZES[:3]):
    return [step for n in sizes for step in (chat(n, more={"gen_ai.response.id": f"resp_{name}_{n:012}"}), tool())]


def running_totals(sizes):
    return [chat(size, out=100 * n) for n, size in enumerate(accumulate(sizes), 1)]


def drafts(priced=False, prompt=600, feedback=40):
    """A healthy loop in the shape of running totals: ever longer replies, all kept in the history."""
    sizes = accumulate((out + feedback for out in DRAFTS[:-1]), initial=prompt)
    return [
        chat(size, out=out, more={COST: (3 * size + 15 * out) / 1e6} if priced else None)
        for size, out in zip(sizes, DRAFTS, strict=True)
    ]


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
    root, call = run("unset root", chat(9_000))
    yield [replace(root, start_ns=1_000, end_ns=2 * SECOND), call]
    yield run("vast input", *chats(5_000, 2**23 - 1, 6_000))
    yield run("vast cache", chat(5_000), chat(6_000, read=2**23 - 1), chat(7_000, read=6_000))
    yield run("vast output", chat(5_000), chat(6_000, out=999_999))
    yield run("long window", chat(900_000, out=60_000))

    thinking = {"gen_ai.usage.reasoning_tokens": 500}
    yield run("thinking beside", chat(1_000, out=100, more=thinking | {TOTAL: 1_600}))
    yield run("thinking within", chat(1_000, out=600, more=thinking | {TOTAL: 1_600}))
    yield run("gemini", chat(1_000, out=100, model="gemini-2.5-flash", more={TOTAL: 1_600}))
    no_thinking = {TOTAL: 1_600, "gen_ai.usage.reasoning_tokens": 0}
    yield run("no thinking", chat(1_000, out=100, model="gemini-2.5-flash", more=no_thinking))
    yield run("cache beside", chat(1_000, out=100, read=400, more={TOTAL: 1_500}))
    yield run("odd total", chat(1_000, out=100, more={TOTAL: 1_777}))
    yield run("lost", *chats(1_000, 3_000), more={"gen_ai.usage.input_tokens": 6_000})
    yield run("whole", *chats(1_000, 3_000), more={"gen_ai.usage.input_tokens": 4_000})
    yield run("totals", *running_totals(SIZES))
    yield run("two loops", *running_totals(SIZES), *running_totals(SIZES[:3]))
    for _ in range(3):
        yield run("short totals", *running_totals(SIZES[:3]))
    yield run("drafts", *drafts())
    yield run("summed drafts", *drafts(priced=True), more={INPUT: 31_200})
    yield run("priced drafts", *drafts(priced=True, feedback=5_000))
    yield run("summed long drafts", *drafts(feedback=5_000), more={INPUT: 135_360})
    yield run("summed totals", *running_totals(SIZES), more={INPUT: 114_000})
    yield run("greeted", chat(8_900, out=100), more={"session.id": "greeted"})
    yield run("greeted", *running_totals(SIZES), more={"session.id": "greeted"})
    yield run("routed", chat(8_900, out=500), *running_totals(SIZES))
    for call in running_totals(SIZES):
        yield run("session totals", call, more={"session.id": "totals"})
    yield run("empty reply", *(chat(size, out=100 * (n - (n > 4))) for n, size in enumerate(accumulate(SIZES), 1)))
    yield run("first lost", *running_totals([*SIZES, 21_000, 22_500])[3:])
    yield run("compacted totals", *running_totals([*SIZES, 3_000, 4_000]))
    yield run("chance", *running_totals(SIZES), chat(120_000, out=50))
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
    for model in ("claude-sonnet-4-5", "claude-opus-4-5"):
        yield trace(agent(*chats(5_000, 6_000, model=model), name="two models"), 1_000)
    yield run("replayed", *responses("a")) + run("replayed", *responses("a", SIZES[:4]))
    spans = run("orphans", *chats(*SIZES[:2]), node("loop", {}, *chats(*SIZES[2:6])), *chats(*SIZES[6:]))
    yield [span for span in spans if span.name != "loop"]
    yield chained(run("chained", *chats(*SIZES)))
    yield chained(run("chained tools", *responses("b")))
    for n in range(12):
        yield run("strangers", *chats(4_000 + n % 2, 20_000), more={"session.id": "default"})
        yield run("long chat", *chats(4_000 + 100 * n, 20_000), more={"session.id": "chat"})
        guard = chat(300 + n % 2, model="claude-haiku-4-5", finish="stop")
        yield run("guarded", guard, *chats(4_000 + 2_000 * n, 5_000 + 2_000 * n), more={"session.id": "guarded"})
        yield run("sliding", *chats(4_000 + 500 * min(n, 3) - n % 2, 20_000), more={"session.id": "sliding"})
    for n in range(4):
        yield run("fixed prefix", *(chat(3_800 + n + 350 * k, read=4_000, scope="prefix") for k in range(6)))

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
        ("long sum", "input_tokens", [30_000_000], "has no price"),
        ("vast input", "input_tokens", [8_399_607], "than claude-sonnet-4-5 is known to allow, 8,388,627 tokens"),
        ("vast cache", "input_tokens", [8_406_607], "known to allow"),
        ("vast output", "output_tokens", [1_000_019], "known to allow"),
        ("long window", "input_tokens", [900_000], ""),
        ("no thinking", "output_tokens", [100], "their stated totals to 1,600"),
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
        ("drafts", "input_tokens", [31_200], "look like running totals"),
        ("summed drafts", "input_tokens", [31_200], ""),
        ("priced drafts", "input_tokens", [135_360], "look like running totals"),
        ("summed long drafts", "input_tokens", [135_360], ""),
        ("summed totals", "input_tokens", [114_000], "carry running totals"),
        ("greeted", "input_tokens", [122_900], "carry running totals"),
        ("routed", "input_tokens", [122_900], "carry running totals"),
        ("session totals", "input_tokens", [114_000], "carry running totals"),
        ("empty reply", "input_tokens", [114_000], "carry running totals"),
        ("first lost", "input_tokens", [682_500], "If they are totals, 157,500"),
        ("compacted totals", "input_tokens", [688_000], "If they are totals, 121,000"),
        ("chance", "input_tokens", [570_000], ""),
        ("hour", "cost_usd", [0.6], ""),
        ("dearer", "cost_usd", [0.3], "is $0.90, but their counts at list prices come to $0.30"),
        ("outlived", "steps", [3], "probably kept for an hour"),
        ("flex", "cost_usd", [0.03125], "on the flex tier, $0.031, is an estimate"),
        ("own prices", "cost_usd", [1.0], "$0.100 at the usual tenth"),
        ("doubled", "steps", [2], ""),
        ("doubled", "tool_calls", [1], ""),
        ("doubled calls", "steps", [3], ""),
        ("two models", "input_tokens", [11_000] * 2, ""),
        ("replayed", "llm_calls", [3, 1], ""),
        ("replayed", "tool_calls", [3, 1], ""),
        ("orphans", "steps", [8], ""),
        ("chained", "steps", [8], ""),
        ("chained tools", "steps", [3], ""),
        ("strangers", "compactions", [0] * 12, "default is shared by 12 runs"),
        ("long chat", "steps", [24], ""),
        ("guarded", "llm_calls", [36], ""),
        ("sliding", "llm_calls", [24], ""),
        ("fixed prefix", "input_tokens", [52_050 + 6 * n for n in range(4)], ""),
        ("inclusive", "final_context_tokens", [20_000], ""),
        ("exclusive", "final_context_tokens", [29_900], ""),
    ],
)
def test_the_figure_is_right_or_its_doubt_is_told(tables, name, of, expected, words):
    assert column(tables, name, of) == pytest.approx(expected)
    assert words in said(tables, name)
    assert bool(words) == bool(said(tables, name))


@pytest.mark.parametrize(("name", "year"), [("late end", "2100"), ("unset clock", "1970"), ("unset root", "1970")])
def test_an_impossible_time_does_not_move_its_task(tables, name, year):
    times = column(tables, name, "started_at") + column(tables, name, "ended_at")
    assert {(time.year, time.month) for time in times} == {(START.year, START.month)}
    assert f"such as one in {year}" in said(tables, name)


def test_a_task_key_that_no_span_carries_is_told():
    [found] = analyse(agent(chat(900)), task_by="tiket").notes
    assert "No span carries the attribute tiket" in note(found)
