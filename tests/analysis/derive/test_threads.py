"""Tasks, threads and roles: nothing but a compaction may look like one."""

import random
from datetime import timedelta

import polars as pl
import pytest

from building import START, agent, analyse, chat, chats, curve, curves, cuts, node, refused, task, tool, trace
from sawtooth_analysis.derive.tree import Tree

HAIKU = "claude-haiku-4-5"


def conversation(name):
    return {"gen_ai.conversation.id": name}


def search(*contexts, **settings):
    return [*chats(*contexts[:-1], **settings), chat(contexts[-1], finish="stop", **settings)]


def test_traces_of_one_conversation_are_one_task_and_the_outermost_id_wins():
    inner = tool("ask", None, agent(chat(500, more=conversation("inner")), name="scout"))
    tables = analyse(agent(chat(1_000), inner, more=conversation("c")), agent(chat(2_000), more=conversation("c")))
    assert (task(tables)["task_id"], task(tables)["agent"], curve(tables)) == ("c", "coder", [1_000, 2_000])


def test_users_can_choose_the_trace_or_an_attribute_as_the_task():
    turns = [agent(chat(1_000), more=conversation("c") | {"ticket/id": ticket}) for ticket in "aab"]
    assert len(analyse(*turns, task_by="trace").tasks) == 3
    assert analyse(*turns, task_by="ticket/id").tasks["task_id"].to_list() == ["a", "b"]


def test_a_trace_without_a_model_or_tool_call_is_no_task():
    assert analyse(node("GET /health"), agent()).tasks.is_empty()


def test_without_an_agent_span_the_service_names_the_agent():
    assert task(analyse(node("job", {}, chat(1_000))))["agent"] == "shop"


@pytest.mark.parametrize(("minutes", "has_root", "running"), [(10, False, True), (40, False, False), (10, True, False)])
def test_a_task_is_running_while_it_is_recent_and_lacks_a_root(minutes, has_root, running):
    spans = trace(agent(*chats(1_000, 2_000)))
    tables = analyse(spans if has_root else spans[1:], now=START + timedelta(minutes=minutes))
    assert (task(tables)["running"], len(tables.finished().tasks), curve(tables)) == (
        running,
        1 - running,
        [1_000, 2_000],
    )


@pytest.mark.parametrize(
    "wrap",
    [
        pytest.param(lambda runs: node("tools", {}, *(tool("ask", None, agent(*r)) for r in runs), parallel=True), id="tool and agent"),
        pytest.param(lambda runs: node("tools", {}, *(tool("ask", None, *r) for r in runs), parallel=True), id="tool only"),
        pytest.param(lambda runs: node("team", {}, *(agent(*r) for r in runs), parallel=True), id="agent only"),
        pytest.param(lambda runs: tool("ask", None, *(node("job", {}, *r) for r in runs), parallel=True), id="one tool"),
        pytest.param(lambda runs: node("pool", {}, *(node("job", {}, *r) for r in runs), parallel=True), id="nothing"),
    ],
)  # fmt: skip
def test_parallel_sub_agents_each_get_a_thread(wrap):
    runs = [search(2_000, 4_000, 5_000), search(6_000, 9_000, 12_000)]
    tables = analyse(agent(*chats(10_000, 50_000), wrap(runs), chat(52_000)))
    assert sorted(curves(tables).values()) == [[2_000, 4_000, 5_000], [6_000, 9_000, 12_000], [10_000, 50_000, 52_000]]
    assert (curve(tables), cuts(tables), task(tables)["subagent_runs"]) == ([10_000, 50_000, 52_000], [], 2)


def test_an_unannounced_sub_agent_that_outgrows_its_parent_is_no_compaction():
    tables = analyse(agent(*chats(4_000, 9_000), *search(3_000, 30_000, 60_000), chat(10_000)))
    assert (curve(tables), cuts(tables)) == ([4_000, 9_000, 10_000], [])


@pytest.mark.parametrize(("read", "runs"), [(80_000, 1), (9_000, 0)])
def test_the_cache_tells_a_return_from_a_sub_agent_from_a_large_result_after_a_compaction(read, runs):
    found = task(analyse(agent(*chats(5_000, 80_000, 6_000, 9_000), chat(82_000, read=read))))
    assert (found["subagent_runs"], found["compactions"]) == (runs, 1 - runs)


def test_a_trace_cut_off_inside_a_sub_agent_shows_no_compaction():
    spans = trace(agent(*chats(10_000, 50_000), tool("ask", None, agent(*chats(2_000, 3_000), name="scout"))))
    tables = analyse([span for span in spans if span.name == "chat"])
    assert (curve(tables), cuts(tables)) == ([10_000, 50_000], [])


@pytest.mark.parametrize("scouts", [[[2_000]], [[2_000, 3_000], [2_100, 2_500]]])
def test_sub_agents_that_have_only_begun_show_no_compaction(scouts):
    asking = node("gather", {}, *(tool("ask", None, agent(*chats(*sizes))) for sizes in scouts), parallel=True)
    tables = analyse([span for span in trace(agent(*chats(10_000, 50_000), asking)) if span.name == "chat"])
    assert (curve(tables), cuts(tables)) == ([10_000, 50_000], [])


def test_a_sub_agent_at_work_within_a_steps_own_span_shows_no_compaction():
    done = (node("cycle", {}, chat(size)) for size in (10_000, 30_000))
    waiting = node("open", {}, chat(50_000, finish="stop"), tool("ask", None, agent(*chats(2_000, 3_000))))
    tables = analyse([span for span in trace(agent(*done, waiting)) if span.name in ("chat", "cycle")])
    assert (curve(tables), cuts(tables)) == ([10_000, 30_000, 50_000], [])


@pytest.mark.parametrize("first", [[[10_000, 20_000], [30_000, 40_000]], [[10_000, 30_000]], [[10_000], [30_000]]])
def test_an_export_of_the_calls_alone_keeps_its_compactions(first):
    cycles = (*first, [50_000], [12_000], [14_000], [16_000])
    spans = trace(agent(*(node("cycle", {}, *chats(*sizes)) for sizes in cycles)))
    assert cuts(analyse([span for span in spans if span.name == "chat"])) == [
        (sum(map(len, first)) + 1, "unknown", "drop")
    ]


def test_one_lost_span_above_a_call_hides_no_compaction():
    spans = trace(agent(*chats(10_000, 50_000), node("cycle", {}, chat(12_000)), *chats(14_000, 16_000)))
    assert cuts(analyse([span for span in spans if span.name != "cycle"])) == [(2, "unknown", "drop")]


@pytest.mark.parametrize("unfinished", [0, 1, 2])
def test_a_turn_without_its_agents_span_stays_in_the_conversation(unfinished):
    turns = [
        trace(agent(chat(first, more=conversation("c")), chat(first + 9_000, finish="stop")), at=60 * number)
        for number, first in enumerate((10_000, 20_000, 16_000))
    ]
    del turns[unfinished][0]
    tables = analyse(*turns)
    assert curves(tables) == {"main": [10_000, 19_000, 20_000, 29_000, 16_000, 25_000]}
    assert cuts(tables) == [(4, "unknown", "drop")]


def test_a_small_call_below_another_services_span_is_no_turn_of_the_conversation():
    own = {"more": conversation("c")}
    memory = trace(node("request", {}, chat(2_000, **own)), at=60)[1:]
    tables = analyse(trace(agent(*chats(10_000, 50_000), **own)), memory, trace(agent(chat(52_000), **own), at=120))
    assert (curve(tables), cuts(tables)) == ([10_000, 50_000, 52_000], [])


def test_the_unfinished_second_agent_of_a_turn_is_not_taken_for_the_first():
    planner = agent(*chats(10_000, 50_000, more=conversation("c")), name="planner")
    spans = trace(node("crew", {}, planner, agent(*chats(3_000, 5_000))))
    assert cuts(analyse([span for span in spans if span.name not in ("crew", "invoke_agent coder")])) == []


def test_agents_that_take_turns_keep_their_own_curves():
    turns = [
        agent(chat(size), name=name)
        for name, size in [("a", 30_000), ("b", 5_000), ("a", 31_000), ("b", 6_000), ("a", 32_000)]
    ]
    tables = analyse(node("graph", {}, *turns))
    assert (curves(tables), cuts(tables)) == ({"main": [30_000, 31_000, 32_000], "b 1": [5_000, 6_000]}, [])


def test_a_sub_agent_compacts_in_its_own_thread():
    tables = analyse(agent(chat(5_000), tool("ask", None, agent(*chats(2_000, 90_000, 9_000), name="scout"))))
    assert (task(tables)["compactions"], tables.compactions["thread"].to_list()) == (0, ["scout 1"])


@pytest.mark.parametrize("model", [HAIKU, "claude-sonnet-4-5"])
@pytest.mark.parametrize("position", [0, 2, 3])
def test_a_title_call_stays_off_the_curve_and_in_the_bill(model, position):
    calls = chats(10_000, 12_000, 14_000)
    calls.insert(position, chat(40, model=model, finish="stop"))
    tables = analyse(agent(*calls))
    assert (curve(tables), cuts(tables)) == ([10_000, 12_000, 14_000], [])
    assert (task(tables)["input_tokens"], tables.calls.filter(context_tokens=40)["role"].item()) == (36_040, "side")


def test_a_change_of_model_that_carries_the_history_on_is_a_step():
    tables = analyse(agent(chat(10_000), chat(11_000, model=HAIKU, finish="stop"), chat(12_000)))
    assert curve(tables) == [10_000, 11_000, 12_000]


def test_failed_calls_are_no_steps_and_no_compactions():
    aborted = chat(300, failed=True)
    tables = analyse(agent(chat(50_000), refused("429"), aborted, chat(51_000)))
    assert (curve(tables), cuts(tables), task(tables)["llm_calls"]) == ([50_000, 51_000], [], 2)


def test_a_large_result_right_after_a_compaction_does_not_hide_it():
    tables = analyse(agent(*chats(5_000, 20_000, 6_000, 21_000)))
    assert (curve(tables), cuts(tables)) == ([5_000, 20_000, 6_000, 21_000], [(2, "unknown", "drop")])


def test_a_parent_cycle_does_not_hang():
    spans = trace(agent(node("a", {}, chat(1_000)), chat(2_000)))
    spans[0].parent_id, spans[3].parent_id = spans[1].span_id, spans[3].span_id
    assert task(analyse(spans))["input_tokens"] == 3_000


def test_tree_walks_agree_with_walking_one_parent_at_a_time():
    rng = random.Random(7)
    parents = [None if n == 0 or rng.random() < 0.05 else rng.randrange(max(0, n - 3), n) for n in range(500)]
    wanted = [rng.random() < 0.1 for _ in parents]

    def ancestors(row):
        return [] if parents[row] is None else [parents[row], *ancestors(parents[row])]

    tree = Tree(pl.Series(parents))
    assert list(tree.depth()) == [len(ancestors(row)) for row in range(500)]
    assert tree.above(pl.Series(wanted)).to_list() == [
        next((above for above in ancestors(row) if wanted[above]), None) for row in range(500)
    ]


def test_a_marker_holds_the_thread_together_though_a_tool_made_the_first_call():
    screen = tool("screen", None, chat(300, finish="stop"))
    marker = node("compact", {"sawtooth.compaction.kind": "summary"})
    after = chat(5_000), chat(7_000, finish="stop"), chat(21_000)
    tables = analyse(agent(screen, *chats(4_000, 12_000, 20_000), marker, *after))
    assert curves(tables) == {"main": [4_000, 12_000, 20_000, 5_000, 7_000, 21_000]}
