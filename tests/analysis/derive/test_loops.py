"""Loops that take turns under one agent span, and other calls that come between the steps of a loop."""

from itertools import accumulate, chain, pairwise, zip_longest
from random import Random

import pytest

from building import agent, analyse, chat, chats, curve, curves, cuts, node

PREFIX = 2_500
TRIGGER = 50_000
READS = {"cached": lambda last: last, "uncounted": lambda last: None, "one slot": lambda last: PREFIX}
COMPACTION = {"sawtooth.compaction.kind": "summary"}


def loop(sizes, cache="uncounted", sign=()):
    """For each step, its spans. The `sign` of a compaction comes before the step that shows it."""
    steps = []
    for n, (last, size) in enumerate(zip((0, *sizes), sizes, strict=False), 1):
        read = READS[cache](last if last < size else PREFIX)
        call = chat(size, read=read, finish="stop" if n == len(sizes) else "tool_calls")
        steps.append([*sign, call] if size < last else [call])
    return steps


def in_turn(*loops):
    return [span for steps in zip_longest(*loops, fillvalue=()) for span in chain(*steps)]


def random_sizes(rng, trigger):
    opening = rng.randint(3_000, 15_000)

    def next_size(size, growth):
        return size + growth if size + growth < trigger else opening + growth

    return list(accumulate((rng.randint(1_000, 5_000) for _ in range(rng.randint(10, 25))), next_size, initial=opening))


@pytest.mark.parametrize("cache", READS)
def test_loops_that_take_turns_are_threads(cache):
    sizes = [list(range(start, start + 8 * growth, growth)) for start, growth in ((20_000, 3_000), (4_000, 900), (9_000, 1_500))]  # fmt: skip
    tables = analyse(agent(*in_turn(*(loop(own, cache) for own in sizes))))
    assert (sorted(curves(tables).values()), cuts(tables)) == (sorted(sizes), [])


@pytest.mark.parametrize("cache", READS)
@pytest.mark.parametrize(
    ("sign", "evidence"),
    [
        ([], "drop"),
        ([node("compact", COMPACTION)], "marker"),
        ([node("compact", COMPACTION, chat(61_000, out=900, finish="stop"))], "marker"),
    ],
    ids=["nothing", "marker", "summariser"],
)
def test_a_compaction_belongs_to_the_loop_that_it_cut(cache, sign, evidence):
    calm, cut = list(range(4_000, 13_000, 1_000)), [*range(30_000, 60_001, 6_000), 20_000, 26_000, 32_000]
    tables = analyse(agent(*in_turn(loop(calm, cache), loop(cut, cache, sign))))
    assert curves(tables) == {"main": calm, "coder 1": cut}
    assert tables.compactions.select("thread", "after_step", "evidence").rows() == [("coder 1", 6, evidence)]


@pytest.mark.parametrize("cache", READS)
@pytest.mark.parametrize("trigger", [TRIGGER, 10**6])
def test_random_loops_in_turn_show_their_own_compactions_and_no_others(cache, trigger):
    rng = Random(1)
    tasks = [[random_sizes(rng, trigger) for _ in range(rng.randint(2, 3))] for _ in range(30)]
    real = {a for loops in tasks for sizes in loops for a, b in pairwise(sizes) if b < a}
    tables = analyse(*(agent(*in_turn(*(loop(sizes, cache) for sizes in loops))) for loops in tasks))
    found = set(tables.compactions["tokens_before"])
    # Loops of like size can be mixed up, which moves or hides a compaction now and then.
    assert len(found - real) <= 1 + len(real) // 10
    assert len(found & real) >= 0.8 * len(real)


@pytest.mark.parametrize("trigger", [25_000, TRIGGER])
def test_one_loop_that_compacts_often_is_not_taken_for_several(trigger):
    tasks = [random_sizes(rng, trigger) for rng in map(Random, range(40))]
    tables = analyse(*(agent(*in_turn(loop(sizes))) for sizes in tasks))
    assert (set(tables.steps["thread"]), len(tables.steps)) == ({"main"}, sum(map(len, tasks)))


def test_runs_of_a_conversation_that_are_much_alike_are_one_thread():
    runs = [[size + 80 * n for size in (7_000, 27_000, 47_000, 10_000)] for n in range(3)]
    tables = analyse(*(agent(*chats(*sizes), more={"session.id": "s"}) for sizes in runs))
    assert curves(tables) == {"main": list(chain(*runs))}


def test_a_chat_that_forgets_each_turns_tool_results_is_one_thread():
    turns = [[5_000 + 400 * n, 9_000 + 500 * n, 14_000 + 600 * n] for n in range(8)]
    tables = analyse(agent(*(span for sizes in turns for span in in_turn(loop(sizes)))))
    assert (curves(tables), cuts(tables)) == ({"main": list(chain(*turns))}, [])


def test_a_worker_that_takes_the_place_of_a_finished_one_is_no_compaction():
    steady, jobs = list(range(40_000, 52_000, 1_000)), [[5_000 + n, 9_000, 14_000, 20_000] for n in range(3)]
    tables = analyse(agent(*in_turn(loop(steady), chain(*map(loop, jobs)))))
    assert (sorted(curves(tables).values()), cuts(tables)) == ([*jobs, steady], [])


def test_where_only_the_system_prompt_is_ever_cached_a_small_fall_is_no_compaction():
    assert cuts(analyse(agent(*chats(4_000, 60_000, 55_000, read=PREFIX)))) == []


def test_a_guardrail_after_every_step_stays_off_the_curve():
    sizes, rng = list(range(9_000, 40_000, 3_000)), Random(1)
    guards = [[chat(rng.randint(2_000, 4_000), finish="stop")] for _ in sizes]
    tables = analyse(agent(*in_turn(loop(sizes), guards)))
    assert (curves(tables), cuts(tables)) == ({"main": sizes}, [])


def test_documents_that_a_tool_sends_to_the_model_one_by_one_stay_off_the_curve():
    documents = chats(16_000, 30_000, 9_000, 27_000, 34_000, 10_000, finish="stop", out=300)
    tables = analyse(agent(*chats(9_000, 20_000), *documents, *chats(22_000, 24_000)))
    assert (curves(tables), cuts(tables)) == ({"main": [9_000, 20_000, 22_000, 24_000]}, [])


def test_an_agent_goes_on_after_an_unannounced_sub_agent_that_came_close_to_its_size():
    tables = analyse(agent(*chats(20_000, 24_000), *in_turn(loop([3_000, 9_000, 16_000])), *chats(26_000, 28_000)))
    assert (curve(tables), cuts(tables)) == ([20_000, 24_000, 26_000, 28_000], [])
