"""Calls that overlap, counts that are no prompt's size, windows that slide, and sessions that are resumed."""

import random
from itertools import accumulate
from random import Random

import polars as pl
import pytest

from building import SECOND, agent, analyse, chat, chats, curve, curves, cuts, node, task, trace
from prompting import SUMMARY, SYSTEM, TASK, exchanges, growing, say, step

OPENING, PREFIX = 4_000, 3_500
MARKER = node("compact", {"sawtooth.compaction.kind": "summary"})


def cached(*sizes, after=0, **settings):
    return [chat(size, read=read, **settings) for size, read in zip(sizes, (after, *sizes), strict=False)]


def at_once(*children):
    return node("gather", {}, *children, parallel=True)


@pytest.mark.parametrize("finish", [None, "stop"])
def test_calls_that_run_at_the_same_time_make_no_compaction(finish):
    rng = random.Random(1)

    def batch():
        return at_once(*(chat(rng.randint(5_000, 40_000), finish=finish) for _ in range(12)))

    tables = analyse(*(agent(*(batch() for _ in range(1 + n % 3))) for n in range(30)))
    assert (cuts(tables), set(tables.tasks["llm_calls"])) == ([], {12, 24, 36})
    assert tables.calls["context_tokens"].null_count() == 0


def test_an_agent_goes_on_after_calls_that_it_made_all_at_once():
    batch = at_once(*chats(*range(60_000, 1_000, -1_000), finish="stop"))
    tables = analyse(agent(*chats(OPENING, 20_000), batch, *chats(26_000, 28_000)))
    assert (curves(tables), cuts(tables)) == ({"main": [OPENING, 20_000, 26_000, 28_000]}, [])


def worker(rng, sizes, is_cached, pause=2):
    calls = cached(*sizes) if is_cached else chats(*sizes)
    for call in calls[1:]:
        call.wait = rng.uniform(0, pause)
    calls[-1].attributes["gen_ai.response.finish_reasons"] = ["stop"]
    return node("worker", {}, *calls)


@pytest.mark.parametrize("is_cached", [True, False])
def test_three_loops_side_by_side_are_three_threads(is_cached):
    rng = random.Random(2)

    def loop():
        return worker(rng, list(accumulate(rng.randint(2_000, 5_000) for _ in range(15))), is_cached)

    tables = analyse(*(agent(at_once(loop(), loop(), loop())) for _ in range(20)))
    assert (cuts(tables), tables.calls["context_tokens"].null_count()) == ([], 0)
    # Without cache counts two loops of like size can be mistaken for each other, which leaves a piece over.
    assert tables.tasks["subagent_runs"].median() == 2 if is_cached else tables.tasks["subagent_runs"].min() >= 2


@pytest.mark.parametrize("is_cached", [True, False])
def test_loops_with_slow_tools_seldom_overlap_and_are_threads_all_the_same(is_cached):
    rng = random.Random(4)

    def loop():
        return worker(rng, list(accumulate(rng.randint(2_000, 5_000) for _ in range(15))), is_cached, pause=10)

    tables = analyse(*(agent(at_once(loop(), loop())) for _ in range(20)))
    assert (cuts(tables), tables.tasks["subagent_runs"].median()) == ([], 1)


def test_one_of_two_loops_side_by_side_can_compact():
    sizes = [3_000, 30_000, 60_000, 90_000, 8_000, 12_000], [2_000, 14_000, 16_000, 18_000, 20_000, 22_000]
    loops = [*cached(*sizes[0][:4]), *cached(*sizes[0][4:], after=2_500)], cached(*sizes[1])
    tables = analyse(agent(at_once(*(node("worker", {}, *own) for own in loops))))
    assert (sorted(curves(tables).values()), cuts(tables)) == (sorted(sizes), [(4, "unknown", "drop")])


@pytest.mark.parametrize("size", [3_000, 21_000])
def test_a_call_in_the_background_stays_off_the_curve(size):
    both = at_once(chat(size, finish="stop"), chat(22_000, wait=0.1))
    tables = analyse(agent(*chats(OPENING, 20_000), both, *chats(24_000, 6_000, 8_000)))
    assert (curves(tables), cuts(tables)) == (
        {"main": [OPENING, 20_000, 22_000, 24_000, 6_000, 8_000]},
        [(4, "unknown", "drop")],
    )


@pytest.mark.parametrize("late", [slice(1, None), slice(3, 4)], ids=["all", "one"])
def test_spans_that_close_late_are_still_one_thread(late):
    sizes = [*range(OPENING, 40_000, 4_000), 7_000, 9_000]
    spans = trace(agent(*chats(*sizes)))
    for span in spans[late]:
        span.end_ns += SECOND // 2
    tables = analyse(spans)
    assert (curves(tables), cuts(tables)) == ({"main": sizes}, [(9, "unknown", "drop")])


def test_the_messages_show_a_return_that_the_sizes_do_not():
    scout = [say("system", "You search."), say("user", "Find the late orders.")]
    searching = [[*scout, *exchanges(11, n, size=9_000)] for n in (10, 11, 12)]
    tables = analyse(agent(*map(step, [*growing(4), *searching, [SYSTEM, TASK, *exchanges(1, 5)]])))
    assert (cuts(tables), task(tables)["steps"], task(tables)["subagent_runs"]) == ([], 6, 1)


def test_a_summary_that_frees_nothing_shows_in_the_cache():
    summary = chat(5_000, out=600, finish="stop")
    tables = analyse(agent(*cached(OPENING, 10_000, 13_000), summary, *cached(13_500, 14_000, after=PREFIX)))
    assert cuts(tables) == [(3, "summary", "summariser")]


GROWING = (OPENING, *range(10_000, 60_001, 5_000))  # 12 steps


@pytest.mark.parametrize(
    ("spike", "read", "out"),
    [
        pytest.param(74_000, PREFIX, 900, id="the summariser reads all, uncached"),
        pytest.param(74_000, 60_000 + PREFIX, 900, id="from the cache"),
        pytest.param(74_000, 0, 900, id="nothing is cached"),
        pytest.param(74_000, PREFIX, 30, id="its output is not counted"),
        pytest.param(62_000, PREFIX, 900, id="it reads only what it replaces"),
        pytest.param(16_000, PREFIX, 900, id="it reads little"),
    ],
)
def test_a_summariser_folded_into_the_next_step_puts_the_compaction_before_that_step(spike, read, out):
    tables = analyse(agent(*cached(*GROWING), chat(spike, read=read, out=out), *cached(11_000, 14_000, after=10_000)))
    assert (cuts(tables), curve(tables)[11:]) == ([(12, "summary", "drop")], [60_000, None, 11_000, 14_000])
    assert tables.compactions.select("tokens_before", "tokens_after").row(0) == (60_000, 10_000)
    assert task(tables)["input_tokens"] == sum(GROWING) + spike + 25_000


def test_a_read_of_a_prompt_whose_call_was_lost_returns_to_no_older_history():
    steps = cached(OPENING, 30_000, 50_000) + cached(9_000, 30_000, 48_000, 58_000, 62_000, 65_000, after=PREFIX)
    del steps[-3]
    tables = analyse(agent(*steps))
    assert (list(curves(tables)), cuts(tables)) == (["main"], [(3, "unknown", "drop")])


def test_a_retry_that_reads_its_own_prompt_returns_to_the_history_that_waited():
    helper = cached(4_000, 8_000, 12_000)
    tables = analyse(agent(*cached(10_000, 30_000, 50_000), *helper, chat(54_000, read=53_990)))
    assert (curve(tables), cuts(tables)) == ([10_000, 30_000, 50_000, 54_000], [])


def test_a_read_of_just_the_opening_is_no_floor_though_the_first_step_has_no_usage():
    spike = chat(74_000, read=60_000 + PREFIX, out=900)
    tables = analyse(agent(chat(None), *cached(*GROWING), spike, *cached(11_000, 14_000, after=PREFIX)))
    assert tables.compactions.select("tokens_before", "tokens_after").rows() == [(60_000, None)]


def test_without_cache_counts_a_folded_summariser_takes_both_a_jump_and_a_long_reply():
    spikes = chat(74_000, out=900), chat(74_000), chat(64_000, out=900)
    tables = analyse(*(agent(*chats(*GROWING), spike, *chats(11_000, 14_000)) for spike in spikes))
    assert tables.compactions.sort("started_at")["after_step"].to_list() == [12, 13, 13]


def test_a_marker_before_a_folded_summariser_stays_where_it_is():
    tables = analyse(agent(*chats(*GROWING), MARKER, chat(64_000, out=900), *chats(11_000, 14_000)))
    assert cuts(tables) == [(12, "summary", "marker")]


def test_the_messages_and_a_folded_summariser_are_one_compaction():
    after = [[SYSTEM, TASK, SUMMARY, *exchanges(5, n)] for n in (5, 6)]
    tables = analyse(agent(*map(step, growing(4)), step(after[0], 7_000), step(after[1])))
    assert (cuts(tables), curve(tables)[5]) == ([(5, "summary", "content")], None)


@pytest.mark.parametrize("read", [60_000, 0])
def test_a_large_result_and_a_long_reply_before_a_compaction_are_a_step_like_any_other(read):
    spike = chat(74_000, read=read, out=900 if read else 20)
    tables = analyse(agent(*cached(*GROWING), spike, *cached(11_000, 14_000, after=PREFIX)))
    assert (cuts(tables), task(tables)["peak_context_tokens"]) == ([(13, "unknown", "drop")], 74_000)


@pytest.mark.parametrize(("size", "is_impossible"), [(900_000, True), (190_000, False)])
def test_a_count_beyond_the_window_after_which_all_goes_on_as_before_is_no_context(size, is_impossible):
    tables = analyse(agent(*chats(14_000, 17_000, size, 23_000, model="claude-haiku-4-5")))
    assert (curve(tables)[2], len(cuts(tables))) == ((None, 0) if is_impossible else (size, 1))
    assert tables.doubts["doubt"].to_list() == ["beyond_model"] * is_impossible


def test_a_chat_that_keeps_its_last_turns_has_one_rolling_compaction():
    rng = random.Random(3)
    turns = [rng.choice((300, 400, 6_000)) for _ in range(100)]
    sizes = [1_000 + sum(turns[max(0, end - 6) : end]) for end in range(1, 101)]
    tables = analyse(*(agent(chat(size, finish="stop"), more={"session.id": "chat"}) for size in sizes))
    assert (curves(tables), tables.compactions["rolling"].to_list()) == ({"main": sizes}, [True])


def test_an_agent_that_compacts_at_every_third_step_does_not_roll():
    tables = analyse(agent(*chats(*(20_000, 50_000, 80_000) * 8)))
    assert tables.compactions["rolling"].to_list() == [False] * 7


@pytest.mark.parametrize(
    ("marks", "wait", "size", "relation"),
    [
        (False, 0, 75_000, "cut"),
        (False, 36_000, 75_000, "resumed"),
        (True, 0, 75_000, "resumed"),
        (True, 36_000, 30_000, "cut"),
    ],
)
def test_a_small_fall_after_a_rest_or_in_an_agent_that_marks_its_compactions_is_none(marks, wait, size, relation):
    start = [*chats(OPENING, 150_000), MARKER] if marks else [chat(OPENING)]
    turn = [chat(20_000, read=PREFIX), chat(100_000, read=20_000, finish="stop")]
    last = analyse(agent(*start, *turn, chat(size, read=0, wait=wait))).steps.row(-1, named=True)
    cause = "compaction" if relation == "cut" else "idle gap" if wait else "unexplained"
    assert (last["relation"], last["miss_cause"]) == (relation, cause)


def _random_thread(rng):
    """Mostly a plain loop of tool calls, with every oddity now and then."""
    size, calls = rng.choice((300, 5_000, 5_000, 20_000)), []
    for _ in range(rng.randint(1, 12)):
        odd = rng.random
        before, size = size, max(100, int(size * rng.choice((1.1, 1.1, 1.5, 3, 0.97, 0.9, 0.4, 0.05))))
        read = rng.choice((None, before, before, 3 * before if odd() < 0.2 else 0))
        model = "claude-haiku-4-5" if odd() < 0.03 else "claude-sonnet-4-5"
        finish, wait = "stop" if odd() < 0.2 else "tool_calls", -0.5 if odd() < 0.1 else 0
        context, out = None if odd() < 0.03 else min(size, 10**6), rng.choice((20, 2_000))
        calls.append(chat(context, out=out, read=read, model=model, finish=finish, wait=wait, failed=odd() < 0.03))
        calls += [MARKER] * (odd() < 0.05)
    return agent(*calls)


def test_whatever_the_calls_each_is_kept_once_and_the_cuts_are_the_compactions():
    rng = random.Random(1)
    spans = [span for n in range(1_500) for span in trace(_random_thread(rng), 100 * n)[rng.random() < 0.1 :]]
    tables = analyse(spans)
    steps, thread = tables.steps, ("task_id", "thread")
    assert sorted(tables.calls["span_id"]) == sorted(span.span_id for span in spans if span.name == "chat")
    assert set(tables.calls["role"]) == {"step", "side", "summariser"}
    assert set(steps["relation"]) >= {"grows", "cut", "rewind", "fresh"}
    assert steps.select((pl.col("step") == pl.int_range(1, pl.len() + 1).over(thread)).all()).item()
    assert (steps["extends_step"] < steps["step"]).all()
    assert steps.filter(relation="cut")["span_id"].equals(tables.compactions["next_span_id"].drop_nulls())


def test_documents_that_are_handled_one_after_another_are_no_compactions():
    def documents(random):
        return agent(*(chat(random.randint(3_000, 60_000), finish="stop", out=300) for _ in range(20)))

    tables = analyse(*map(documents, map(Random, range(12))))
    assert (len(tables.compactions), len(tables.steps), set(tables.steps["thread"])) == (0, 240, {"main"})


WINDOW = [30_000, 29_500, 26_700, 24_500, 25_000, 23_000, 24_000, 22_000, 23_500, 21_000, 22_500, 20_500]


def test_a_window_that_slides_begins_where_the_cache_stops_and_is_the_cause_of_its_misses():
    tables = analyse(agent(*cached(OPENING, 14_000, 20_000, 26_000), *chats(*WINDOW, read=PREFIX)))
    assert cuts(tables) == [(4, "unknown", "drop")]
    assert set(tables.steps["miss_cause"][4:]) == {"compaction"}


def test_the_wobble_of_a_window_is_not_several_loops():
    sizes = [3_000, 22_700, 28_000, 21_800, 20_400, 21_600, 23_100, 21_500, 24_800, 20_900, 23_700, 21_100, 26_400]
    sizes += [25_500, 22_400, 26_200, 23_100, 27_100, 29_800, 23_100]
    assert curves(analyse(agent(*chats(*sizes[:-1]), chat(sizes[-1], finish="stop")))) == {"main": sizes}


def test_a_cache_that_only_ever_holds_the_opening_is_no_window():
    tables = analyse(agent(*chats(OPENING, 30_000, 60_000, 20_000, 30_000, 40_000, 50_000, read=PREFIX)))
    assert tables.steps["miss_cause"].to_list().count("compaction") == 1


@pytest.mark.parametrize("finish", ["tool_calls", "stop"], ids=["screenshots", "retrieved passages"])
@pytest.mark.parametrize(("summary_at", "then_reads"), [(None, None), (12, PREFIX), (12, 0)])
def test_what_is_attached_to_one_prompt_leaves_without_a_compaction(finish, summary_at, then_reads):
    rng, calls, history = Random(1), [], 20_000
    for n in range(24):
        read, history = (then_reads, OPENING) if n == summary_at else (history, history + 400)
        calls.append(chat(history + rng.randint(4_000, 14_000), read=read, finish=finish))
    tables = analyse(agent(*calls))
    assert (set(tables.calls["thread"]), len(tables.steps)) == ({"main"}, 24)
    assert tables.compactions["after_step"].to_list() == [summary_at] * bool(summary_at)
