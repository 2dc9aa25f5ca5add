"""Calls between two steps: which are no steps, and which of those wrote a summary."""

import pytest

from building import agent, analyse, chat, chats, curve, curves, cuts, task
from prompting import exchange, growing, say, step

SMALL_MODEL = {"model": "claude-haiku-4-5"}


def writers(*sizes, **settings):
    return chats(*sizes, finish="stop", out=400, **settings)


def roles(tables):
    return dict(tables.calls["role"].value_counts().rows())


@pytest.mark.parametrize("settings", [SMALL_MODEL, {}], ids=["another model", "the same"])
@pytest.mark.parametrize("count", [2, 3, 10])
def test_a_summariser_for_each_tool_result_is_one_compaction(count, settings):
    burst = writers(*(1_900, 6_000, 900, 2_700, 1_400, 8_000, 1_000, 2_200, 1_700, 3_500)[:count], **settings)
    tables = analyse(agent(*chats(3_000, 12_000, 19_000), *burst, *chats(8_000, 13_000)))
    assert (curves(tables), cuts(tables)) == (
        {"main": [3_000, 12_000, 19_000, 8_000, 13_000]},
        [(3, "summary", "summariser")],
    )
    assert roles(tables) == {"step": 5, "summariser": count}


def between_all(sizes, read):
    steps = [chat(size, read=read(min(last, size))) for last, size in zip((0, *sizes), sizes, strict=False)]
    return analyse(agent(*(call for step in steps for call in (*writers(40_000, **SMALL_MODEL), step))))


def test_a_summary_at_every_step_counts_even_where_it_came_out_longer():
    sizes = [9_000, 7_000, 8_000, 6_500, 9_500, 7_500, 7_900]
    assert len(cuts(between_all(sizes, lambda last: None))) == len(sizes) - 1


@pytest.mark.parametrize("read", [lambda last: None, lambda last: last], ids=["uncounted", "cached"])
def test_a_long_check_at_every_step_is_no_summary(read):
    tables = between_all([9_000, 11_000, 10_900, 13_000, 15_000, 16_000], read)
    assert (cuts(tables), roles(tables)) == ([], {"step": 6, "side": 6})


def test_a_summary_of_the_oldest_part_is_not_mistaken_for_the_answer_before_it():
    same = {"session.id": "s"}
    first = agent(*chats(3_000, 25_000), chat(27_000, finish="stop", out=150), *writers(6_000), more=same)
    tables = analyse(agent(first, agent(*chats(22_000, 24_000), more=same), name="app"))
    assert (curve(tables), cuts(tables)) == ([3_000, 25_000, 27_000, 22_000, 24_000], [(3, "summary", "summariser")])


def test_a_plan_every_few_steps_stays_off_the_curve():
    sizes = list(range(10_000, 50_000, 2_000))
    calls = [call for n, size in enumerate(sizes) for call in (chat(size), *writers(size - 2_200) * (n % 6 == 5))]
    tables = analyse(agent(*calls))
    assert (curves(tables), cuts(tables), roles(tables)["side"]) == ({"main": sizes}, [], 3)


def test_an_answer_that_is_shorter_only_by_dropped_thinking_is_a_step():
    tables = analyse(agent(chat(4_000), chat(6_400, out=300), chat(6_200, finish="stop", out=80), chat(6_600)))
    assert task(tables)["steps"] == 4


def test_pages_that_a_tool_has_the_model_read_stay_off_the_curve_whatever_their_size():
    sizes, pages = list(range(5_000, 9_000, 600)), writers(14_000, 2_500, 29_000, 3_000, 11_000, 19_000)
    tables = analyse(agent(chat(sizes[0]), *(call for page, size in zip(pages, sizes[1:], strict=True) for call in (page, chat(size)))))  # fmt: skip
    assert (curves(tables), cuts(tables)) == ({"main": sizes}, [])


def test_a_router_before_each_turn_and_a_memory_after_it_stay_off_the_curve():
    turns = [(12_000, 14_000), (14_400,), (14_900, 17_000), (17_500, 21_000), (21_300,)]
    calls = []
    for n, (*asking, answer) in enumerate(turns):
        router, memory = writers(900 + 300 * n, 2_100 + 300 * n)
        calls += [router, *chats(*asking), chat(answer, finish="stop"), memory]
    tables = analyse(agent(*calls))
    assert (curves(tables), cuts(tables)) == ({"main": [size for turn in turns for size in turn]}, [])


@pytest.mark.parametrize(("size", "compactions"), [(1_300, 0), (4_000, 3), (13_000, 3)])
def test_between_jobs_a_call_with_a_short_prompt_has_not_summarised_the_last(size, compactions):
    jobs = [(2_300, 6_000, 9_000, 14_000), (2_600, 7_000), (2_900, 5_000, 8_000, 11_000, 19_000), (3_200, 9_000)]
    between = writers(size, **SMALL_MODEL)
    calls = [call for *asking, last in jobs for call in (*between, *chats(*asking), chat(last, finish="stop"))]
    assert len(cuts(analyse(agent(*calls)))) == compactions


@pytest.mark.parametrize("finish", ["tool_calls", "stop"])
def test_a_call_with_another_system_prompt_is_no_step_even_where_it_fits_the_curve(finish):
    steps = [step(prompt) for prompt in growing(6)]
    if finish == "stop":
        steps = [step([say("system", "You chat."), *(say("user", f"Line {at}") for at in range(n))], 900 * n) for n in range(1, 8)]  # fmt: skip
    sizes = [call.attributes["gen_ai.usage.input_tokens"] for call in steps]
    check = step([say("system", "You check the work of others."), say("user", "Is this safe?")], sizes[1] + 10)
    for call in (*steps, check):
        call.attributes["gen_ai.response.finish_reasons"] = ["stop" if call is check else finish]
    assert curve(analyse(agent(*steps[:2], check, *steps[2:]))) == sizes


def test_a_guard_before_each_turn_is_no_summariser_beside_real_ones():
    guard, summariser = writers(600, 28_000, **SMALL_MODEL)
    tooth = [call for size in (9_000, 15_000, 21_000, 27_000) for call in (guard, chat(size), chat(size + 2_000))]
    tables = analyse(agent(*tooth, *(summariser, *tooth) * 3))
    assert tables.compactions["tokens_before"].to_list() == [29_000] * 3


def test_a_chat_that_seldom_uses_tools_keeps_its_steps_after_a_compaction():
    said = (10_000, 18_000, 30_000, 4_000, 5_500, 7_000, 8_000)
    tables = analyse(agent(chat(9_000), *writers(*said, wait=40), chat(10_000)))
    assert (curve(tables), cuts(tables)) == ([9_000, *said, 10_000], [(4, "unknown", "drop")])


def test_a_system_prompt_with_a_clock_costs_no_step():
    history, calls = [], []
    for turn in range(6):
        system = say("system", f"You help. It is now {turn} o'clock.")
        history.append(say("user", f"Question {turn}?"))
        for n in range(0 if turn % 2 else 3):
            calls.append(step([system, *history]))
            history += exchange(10 * turn + n)
        calls.append(step([system, *history]))
        calls[-1].attributes["gen_ai.response.finish_reasons"] = ["stop"]
        history.append(say("assistant", f"Answer {turn}."))
    assert task(analyse(agent(*calls)))["steps"] == len(calls)


def test_in_a_chat_without_tools_the_summariser_is_the_call_that_shares_no_cached_start():
    sizes = (4_000, 0), (19_600, 3_900), (21_700, 19_500), (15_700, 0), (8_800, 1_024), (9_500, 8_700)
    tables = analyse(agent(*(chat(size, read=read, finish="stop", out=400) for size, read in sizes)))
    assert cuts(tables) == [(3, "summary", "summariser")]


@pytest.mark.parametrize("finish", ["stop", "tool_calls"])
def test_a_guard_that_comes_first_and_before_every_turn_is_not_taken_for_the_agent(finish):
    sizes, guards = [4_000, 11_000, 17_000, 18_000, 25_000, 26_000], writers(900, 6_000, 5_900, 600, 5_000, 700, **SMALL_MODEL)  # fmt: skip
    steps = [*writers(*sizes[:-1]), chat(sizes[-1], finish=finish)]
    tables = analyse(agent(*(call for pair in zip(guards, steps, strict=True) for call in pair)))
    assert (curves(tables), cuts(tables)) == ({"main": sizes}, [])


def test_a_slight_dip_beside_a_side_call_is_no_summary_while_the_cache_holds_the_history():
    steps = chat(108_000, read=107_000), *writers(9_000, **SMALL_MODEL), chat(107_000, read=106_000)
    assert cuts(analyse(agent(*steps))) == []
