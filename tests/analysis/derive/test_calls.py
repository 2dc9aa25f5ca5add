"""One request counts once, and two requests count twice."""

import copy

import pytest

from building import MODEL, agent, analyse, chat, chats, curve, cuts, log, node, refused, task, tool, trace

SDK = {"scope": "com.anthropic.sdk.python"}


def response(name):
    return {"gen_ai.response.id": name}


@pytest.mark.parametrize("operation", ["invoke_agent", "chat", "my_loop", None])
def test_a_parent_that_repeats_the_sum_of_its_children_adds_nothing(operation):
    total = {"gen_ai.usage.input_tokens": 29_899, "gen_ai.usage.output_tokens": 80}
    named = {"gen_ai.operation.name": operation} if operation else {}
    tables = analyse(node("run", total | named, *chats(3_031, 4_421, 10_709, 11_738)))
    assert (task(tables)["input_tokens"], task(tables)["steps"]) == (29_899, 4)
    assert curve(tables) == [3_031, 4_421, 10_709, 11_738]


def test_a_total_on_a_span_above_the_agent_adds_nothing():
    tables = analyse(node("job", {"gen_ai.usage.input_tokens": 300}, agent(*chats(100, 200))))
    assert task(tables)["input_tokens"] == 300


def test_an_agent_that_reports_only_its_total_gives_a_bill_but_no_curve():
    tables = analyse(agent(tool(), more={"gen_ai.usage.input_tokens": 900_000, "gen_ai.usage.output_tokens": 50}))
    assert (task(tables)["input_tokens"], task(tables)["peak_context_tokens"]) == (900_000, None)


def test_nested_wrappers_are_one_call_and_fill_each_others_gaps():
    tables = analyse(agent(chat(1_000, node("http", {}, chat(1_000, chat(None), read=600, **SDK)), write=300)))
    counts = task(tables)
    assert [counts[name] for name in ("llm_calls", "input_tokens", "cache_read_tokens", "cache_write_tokens")] == [
        1,
        1_000,
        600,
        300,
    ]


def test_retries_inside_a_wrapper_leave_one_step():
    tables = analyse(agent(chat(1_000, refused("429 slow down"), chat(1_000))))
    assert (task(tables)["llm_calls"], task(tables)["input_tokens"], len(tables.calls)) == (1, 1_000, 2)


@pytest.mark.parametrize("ids", [response("msg_1"), {}])
def test_sibling_spans_of_one_request_are_one_call(ids):
    siblings = node("model", {}, chat(1_000, write=0, more=ids), chat(1_000, write=82, more=ids, **SDK), parallel=True)
    counts = task(analyse(agent(siblings)))
    assert (counts["llm_calls"], counts["cache_write_tokens"]) == (1, 82)


@pytest.mark.parametrize(("first", "twin"), [(chat(1_000), chat(1_000)), (chat(None), chat(1_000))])
def test_a_twin_in_a_trace_of_its_own_joins_the_task(first, twin):
    counts = task(analyse(trace(agent(first, chat(2_000))), trace(twin, at=0.002, **SDK)))
    assert (counts["llm_calls"], counts["input_tokens"], len(counts["trace_ids"])) == (2, 3_000, 2)


def test_an_overflow_and_its_silent_twin_are_one_error():
    twin = refused("", more={"error.type": "invalid_request_error"})
    tables = analyse(trace(agent(refused("prompt is too long"))), trace(twin, at=0.002, **SDK))
    assert (task(tables)["overflow_errors"], len(tables.calls)) == (1, 1)


def test_a_trace_exported_again_under_new_ids_counts_once():
    def run():
        return trace(agent(chat(1_000), tool("read", {"path": "a"}), chat(2_000)))

    counts = task(analyse(run(), run()))
    assert (counts["input_tokens"], counts["tool_calls"], len(counts["trace_ids"])) == (3_000, 1, 2)


def test_a_span_exported_again_under_a_new_id_counts_once():
    spans = trace(agent(chat(1_000, more=response("a")), tool("read", "x", more={"gen_ai.tool.call.id": "t"})))
    again = copy.deepcopy(spans[1:])
    for span in again:
        span.span_id = "f" + span.span_id[1:]
    counts = task(analyse(spans + again))
    assert (counts["llm_calls"], counts["tool_calls"]) == (1, 1)


@pytest.mark.parametrize(
    "calls",
    [
        pytest.param(node("vote", {}, chat(1_000), chat(1_000), parallel=True), id="at once"),
        pytest.param(node("again", {}, chat(1_000), chat(1_000, **SDK)), id="in turn"),
        pytest.param(
            node("vote", {}, chat(1_000, more=response("a")), chat(1_000, more=response("b"), **SDK), parallel=True),
            id="other ids",
        ),
        pytest.param(node("mock", {}, *chats(1_000, 1_000, more=response("same"))), id="one id in turn"),
        pytest.param(node("mock", {}, *chats(900, 1_100, more=response("same")), parallel=True), id="one id at once"),
    ],
)
def test_two_calls_that_look_alike_count_twice(calls):
    counts = task(analyse(agent(calls)))
    assert (counts["llm_calls"], counts["input_tokens"]) == (2, 2_000)


def test_tasks_that_begin_alike_at_the_same_instant_stay_apart():
    tables = analyse(trace(agent(*chats(1_000, 2_000))), trace(agent(*chats(1_000, 2_000, 3_000))))
    assert sorted(tables.tasks["input_tokens"]) == [3_000, 6_000]


@pytest.mark.parametrize("inside_span", [True, False])
def test_a_call_seen_as_span_and_log_is_one_call(inside_span):
    spans = trace(agent(chat(1_000)))
    record = log("gen_ai.client.inference.operation.details", chat(1_000, read=400).attributes, at=1.01)
    if inside_span:
        record.trace_id, record.parent_id = spans[1].trace_id, spans[1].span_id
    counts = task(analyse([*spans, record]))
    assert (counts["llm_calls"], counts["input_tokens"], counts["cache_read_tokens"]) == (1, 1_000, 400)


def test_more_cached_than_input_settles_that_the_emitter_leaves_the_cache_out():
    tables = analyse(agent(chat(25, read=75)), agent(chat(500, read=100)), agent(chat(500, read=100, scope="other")))
    assert tables.tasks["peak_context_tokens"].to_list() == [100, 600, 500]


def test_a_server_side_compaction_is_billed_but_is_not_context():
    compaction = {"anthropic.usage.compaction.input_tokens": 180_000, "anthropic.usage.compaction.output_tokens": 3_000}
    tables = analyse(agent(chat(23_000, more=compaction)))
    assert (task(tables)["input_tokens"], curve(tables), task(tables)["compactions"]) == (203_000, [23_000], 1)
    # Two passes, each below the long-context tier.
    assert task(tables)["cost_usd"] == pytest.approx(203_000 * 3e-6 + 3_020 * 15e-6)


def test_the_context_of_several_passes_is_the_last_one():
    passes = [node("anthropic.model_request", chat(size).attributes) for size in (23_100, 24_100)]
    tables = analyse(agent(chat(47_200, chat(47_200, *passes), **SDK)))
    assert (task(tables)["input_tokens"], task(tables)["llm_calls"], curve(tables)) == (47_200, 1, [24_100])


def test_a_summariser_folded_into_the_next_step_is_taken_out():
    summariser = agent(chat(20_000, out=500, finish="stop"), name="summarizing_compaction")
    tables = analyse(trace(agent(chat(22_000), chat(25_000, summariser, out=520), chat(6_000)), scope="pydantic-ai"))
    assert (curve(tables), task(tables)["input_tokens"]) == ([22_000, 5_000, 6_000], 53_000)
    assert cuts(tables) == [(1, "summary", "summariser")]


def test_counts_typed_as_text_are_read():
    assert curve(analyse(agent(chat("1200"), chat(1300.0), chat("1400.0")))) == [1_200, 1_300, 1_400]


@pytest.mark.parametrize("size", [None, 0, -5, "many", float("nan"), 10**30])
def test_a_step_without_usable_usage_is_still_a_step(size):
    tables = analyse(agent(chat(50_000), chat(size, out=0), chat(52_000)))
    assert (curve(tables), cuts(tables), task(tables)["calls_without_usage"]) == ([50_000, None, 52_000], [], 1)


def test_a_task_without_any_usage_has_unknown_totals():
    counts = task(analyse(agent(chat(None))))
    assert [counts[name] for name in ("input_tokens", "cost_usd", "cached_share", "peak_context_tokens")] == [None] * 4


@pytest.mark.parametrize("other", [{"resource": {"service.name": "bank"}}, {"model": "gpt-5"}])
def test_calls_of_two_agents_that_happen_to_agree_stay_two(other):
    second = agent(chat(3_500, scope="other", **other), chat(9_000))
    assert analyse(trace(agent(*chats(3_500, 5_200))), trace(second)).tasks["llm_calls"].to_list() == [2, 2]


def test_a_call_that_finished_with_an_error_and_no_usage_failed():
    assert curve(analyse(agent(chat(5_000), chat(None, finish="error"), chat(6_000)))) == [5_000, 6_000]


def test_usage_on_a_compaction_span_is_the_summarisers():
    marker = node("compact", chat(61_000, out=2_000).attributes | {"gen_ai.operation.name": "compact"})
    tables = analyse(agent(*chats(50_000, 60_000), marker, chat(10_000)))
    assert (task(tables)["input_tokens"], curve(tables), cuts(tables)) == (
        181_000,
        [50_000, 60_000, 10_000],
        [(2, "summary", "marker")],
    )


@pytest.mark.parametrize("also_on_request", [{}, {"anthropic.usage.compaction.input_tokens": 180_000}])
def test_the_servers_compaction_span_is_billed_once(also_on_request):
    request = chat(23_000, node("anthropic.compaction", chat(180_000, out=3_000).attributes), more=also_on_request)
    counts = task(analyse(agent(chat(150_000), request)))
    assert (counts["input_tokens"], counts["llm_calls"], counts["compactions"]) == (353_000, 2, 1)


def test_more_cached_than_input_is_added_up_on_a_span_that_names_no_operation():
    usage = {"gen_ai.usage.input_tokens": 25, "gen_ai.usage.cache_read.input_tokens": 75}
    assert curve(analyse(agent(node("ask", usage)))) == [100]


@pytest.mark.parametrize(("milliseconds", "calls"), [(6, 2), (900, 4)])
def test_a_span_without_usage_that_is_too_short_for_a_request_only_prepared_one(milliseconds, calls):
    prepare = node("Client._prepare", {"openinference.span.kind": "LLM", "llm.model_name": MODEL})
    spans = trace(agent(prepare, chat(1_000), prepare, chat(2_000)))
    for span in spans[1::2]:
        span.end_ns = span.start_ns + milliseconds * 10**6
    assert task(analyse(spans))["llm_calls"] == calls


def test_an_agent_that_a_history_processor_runs_is_not_in_the_steps_usage():
    condenser = agent(chat(8_000, out=500, finish="stop"), name="condenser")
    tables = analyse(trace(agent(chat(22_000), chat(16_000, condenser), chat(17_000)), scope="pydantic-ai"))
    assert (curve(tables), task(tables)["input_tokens"]) == ([22_000, 16_000, 17_000], 63_000)
