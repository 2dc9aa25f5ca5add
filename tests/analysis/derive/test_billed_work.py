"""Any usage that a record states is counted at its own model and tier, and what cannot be counted is told."""

import json
from datetime import UTC, datetime

import pytest

from building import MODEL, START, agent, analyse, analyse_files, chat, node, report, task, trace
from sawtooth_analysis.advice.doubts import disputes
from sawtooth_analysis.advice.spend import shortfall_of
from sawtooth_reports.wording import doubts
from sawtooth_reports.wording.doubts import disputed
from transcribing import Claude, Codex, Pi

OPUS = "claude-opus-4-5"  # $5 and $25 a million, where MODEL costs $3 and $15
NOVEMBER = (datetime(2026, 11, 2, tzinfo=UTC) - START).total_seconds()


@pytest.fixture
def read(tmp_path):
    return lambda *sessions: analyse_files(*(each.write(tmp_path / f"{n}.jsonl") for n, each in enumerate(sessions)))


def left_out(tasks):
    return doubts.left_out(shortfall_of(tasks))


def said(tables):
    return " ".join(map(disputed, disputes(tables)))


def usage(input_tokens, output_tokens=0, **more):
    return {"input_tokens": input_tokens, "output_tokens": output_tokens} | more


def answer(session, stated, id_=None, text="Done.", model=MODEL, **entry):
    message = {"id": id_ or session.new_id("msg"), "role": "assistant", "model": model, "usage": stated}
    return session.add("assistant", message=message | {"content": [{"type": "text", "text": text}]}, **entry)


def openinference(model, prompt, completion=0, **more):
    counts = {"llm.token_count.prompt": prompt, "llm.token_count.completion": completion}
    return node("chat", {"openinference.span.kind": "LLM", "llm.model_name": model} | counts | more)


def cost(*calls, at=NOVEMBER):
    return task(analyse(trace(agent(*calls), at=at)))["cost_usd"]


ADVISED = [
    usage(10_000, type="message"),
    usage(20_000, 1_000, type="advisor_message", model=OPUS),
    usage(11_000, type="message"),
]


def test_an_advisor_is_billed_at_its_own_rates_and_is_no_part_of_the_context(read):
    in_transcript = read(answer(Claude(), usage(21_000, iterations=ADVISED)))
    in_span = analyse(agent(openinference(MODEL, 21_000, metadata=json.dumps({"usage_iterations": ADVISED}))))
    for tables in (in_transcript, in_span):
        assert sorted(tables.calls.select("role", "model", "context_tokens").rows()) == [
            ("side", OPUS, 20_000),
            ("step", MODEL, 11_000),
        ]
        assert task(tables)["cost_usd"] == pytest.approx(0.063 + 0.125)


@pytest.mark.parametrize(("written", "expected"), [(1_000, 0.03 + 0.075), (0, 0.03)])
def test_a_declined_attempt_is_billed_if_it_wrote_anything(read, written, expected):
    passes = [usage(10_000, written, type="message", model=OPUS), usage(10_000, type="fallback_message", model=MODEL)]
    tables = read(answer(Claude(), usage(10_000, iterations=passes)))
    assert (task(tables)["steps"], task(tables)["cost_usd"]) == (1, pytest.approx(expected))


def test_a_compaction_pass_in_a_transcript_is_billed(read):
    passes = [usage(100_000, 2_000, type="compaction"), usage(10_000, type="message")]
    assert task(read(answer(Claude(), usage(10_000, iterations=passes))))["cost_usd"] == pytest.approx(0.36)


def test_a_pass_of_an_unknown_kind_is_counted_and_doubted(read):
    passes = [usage(10_000, type="message"), usage(10_000, type="critic_message", model=OPUS)]
    tables = read(answer(Claude(), usage(10_000, iterations=passes)))
    assert task(tables)["cost_usd"] == pytest.approx(0.08)
    assert "critic_message" in said(tables)


def test_a_count_of_an_unknown_kind_is_doubted_wherever_it_stands(read):
    codex = Codex().step(5_000)
    for entry in codex.entries[-2:]:
        entry["payload"]["info"]["last_token_usage"]["hologram_tokens"] = 7
    for load in (
        lambda: read(answer(Claude(), usage(1_000, cache_creation={"hologram_tokens": 7}))),
        lambda: read(codex),
        lambda: read(Pi().reply({"input": 1_000, "output": 9, "hologramTokens": 7})),
        lambda: analyse(agent(chat(1_000, more={"gen_ai.usage.hologram_tokens": 7}))),
    ):
        tables = load()
        assert "hologram" in said(tables)
        assert task(tables)["cost_is_partial"]


def test_parts_of_the_usual_counts_raise_no_doubt():
    parts = ("details.accepted_prediction_tokens", "text.input_tokens", "input_cost", "details.text_prompt_tokens")
    tables = analyse(agent(chat(1_000, more={f"gen_ai.usage.{name}": 7 for name in parts})))
    assert (said(tables), task(tables)["cost_is_partial"]) == ("", False)


def test_searches_and_inference_in_the_us_cost_extra(read):
    searched = usage(10_000, server_tool_use={"web_search_requests": 3, "web_fetch_requests": 2})
    assert task(read(answer(Claude(), searched)))["cost_usd"] == pytest.approx(0.03 + 0.03)
    assert task(read(answer(Claude(), usage(10_000, inference_geo="us"))))["cost_usd"] == pytest.approx(0.033)


@pytest.mark.parametrize(
    "names",
    [
        ("llm.token_count.prompt_details.audio", "llm.token_count.completion_details.audio"),
        ("gen_ai.usage.audio.input_tokens", "gen_ai.usage.audio.output_tokens"),
    ],
)
def test_audio_has_its_own_rates(names):
    call = openinference("gpt-audio", 900, 260, **dict(zip(names, (300, 200), strict=True)))
    assert cost(call) == pytest.approx((600 * 2.5 + 300 * 32 + 60 * 10 + 200 * 64) / 1e6)


@pytest.mark.parametrize("request_id", [{}, {"requestId": "same"}])
def test_responses_that_a_relay_gives_one_id_are_told_apart(read, request_id):
    sessions = [Claude("a"), Claude("b", at=1_000)]
    for session in sessions:
        for size in (10_000, 12_000, 14_000):
            for _ in range(2):
                answer(session, usage(size, 50), "relay", **request_id).entries[-1]["message"]["stop_reason"] = "stop"
            session.say()
    assert read(*sessions).tasks.select("steps", "input_tokens").rows() == [(3, 36_000)] * 2


def test_the_tier_of_codex_holds_until_its_settings_change(read):
    session = Codex(at=NOVEMBER)
    for tier, size in (("default", 5_000), ("priority", 6_000), (None, 7_000)):
        session.event("thread_settings_applied", thread_settings={"service_tier": tier})
        session.add("turn_context", model="gpt-5.4").step(size)
    standard = [(500 * 2.5 + (size - 500) * 0.25 + 50 * 15) / 1e6 for size in (5_000, 6_000, 7_000)]
    assert read(session).steps["cost_usd"].to_list() == pytest.approx([standard[0], 2 * standard[1], standard[2]])


def test_a_session_that_codex_imported_is_no_error(read):
    imported = Codex("imported").add("response_item", type="message", role="assistant")
    imported.event("task_complete", turn_id="external-import-turn-1")
    assert len(read(imported, Codex().step(5_000)).tasks) == 1


def test_any_usage_in_a_pi_session_is_a_call(read):
    session, spent = Pi().step(5_000), {"input": 10_000, "output": 0}
    before = task(read(session))["cost_usd"]
    session.add("usage", provider="anthropic", model=OPUS, usage=spent)
    session.add("branch_summary", usage=spent).add("message", message={"role": "toolResult", "usage": spent})
    found = task(read(session))
    assert (found["steps"], found["cost_usd"]) == (1, pytest.approx(before + 0.05 + 0.03 + 0.03))


@pytest.mark.parametrize(
    ("asked", "granted", "expected"),
    [("priority", None, 0.5), ("auto", "priority", 0.5), ("priority", "default", 0.25)],
)
def test_the_tier_is_the_replys_or_else_the_requests(asked, granted, expected):
    stated = {
        "llm.invocation_parameters": json.dumps({"service_tier": asked}),
        "output.value": json.dumps({"generations": [[{"response_metadata": {"service_tier": granted}}]]}),
    }
    assert cost(openinference("gpt-5.4", 100_000, **stated)) == pytest.approx(expected)


def test_a_tier_before_its_rates_were_listed_costs_the_same_multiple():
    call = chat(100_000, out=0, model="gpt-5.4", more={"openai.response.service_tier": "priority"})
    tables = analyse(agent(call))
    assert task(tables)["cost_usd"] == pytest.approx(0.5)
    assert "priority tier" in said(tables)


def test_a_reply_from_the_clients_own_cache_is_free():
    reply = json.dumps({"generations": [[{"message": {"kwargs": {"usage_metadata": {"total_cost": 0}}}}]]})
    assert cost(openinference("gpt-5.4", 100_000, **{"output.value": reply})) == 0
    assert cost(chat(100_000, more={"cache_hit": True})) == 0


def test_cache_counts_that_a_bridge_moved_into_the_metadata_are_read():
    moved = json.dumps({"gen_ai.usage.cache_write_input_tokens": 99_997})
    assert cost(openinference(MODEL, 3, metadata=moved)) == pytest.approx(0.375, abs=1e-5)


def test_the_reviewer_of_codex_is_priced_as_the_model_that_served_it():
    call = chat(100_000, out=0, model="codex-auto-review")
    assert (cost(call, at=0), cost(call)) == pytest.approx((0.25, 0.02))
    assert "codex-auto-review" in said(analyse(agent(call)))


def test_every_region_of_bedrock_has_the_regional_price():
    assert cost(chat(100_000, out=0, model="apac.anthropic.claude-opus-4-8")) == pytest.approx(0.55)


@pytest.mark.parametrize(("unpriced", "is_priced"), [(900, True), (1_100, False)])
def test_a_model_without_a_price_leaves_the_rest_of_the_bill(unpriced, is_priced):
    tables = analyse(agent(chat(100_000, out=0, finish="stop"), chat(unpriced, model="our-own-model")))
    assert tables.tasks.select("cost_is_partial", "is_priced").row(0) == (True, is_priced)
    assert report(tables).spend.cost_usd == pytest.approx(0.3)
    assert "our-own-model has no price" in said(tables)
    assert left_out(tables.tasks) == "Not included: calls to our-own-model (no price)."


def test_a_sub_agent_that_is_in_no_file_is_told_with_an_estimate(read):
    session = Claude().step(5_000)
    whole = task(read(session))
    result = {"agentId": "a1", "totalTokens": 41_000, "totalToolUseCount": 9, "usage": usage(40_000, 1_000)}
    message = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t"}]}
    tables = read(session.add("user", message=message, toolUseResult=result))
    found = task(tables)
    assert (whole["cost_is_partial"], found["cost_is_partial"], found["cost_usd"]) == (False, True, whole["cost_usd"])
    assert found["missing_cost_usd"] == pytest.approx((40_000 * 3.75 + 160_000 * 0.3 + 1_900 * 15) / 1e6)
    assert "1 sub-agent run in no file (roughly $0.2" in left_out(tables.tasks)

    own_file = Claude(at=3, isSidechain=True, agentId="a1")
    own_file.new_id = lambda sort, new_id=own_file.new_id: "sub-" + new_id(sort)
    assert left_out(read(session, own_file.step(40_000)).tasks) is None


def test_placeholder_output_and_an_unrecorded_summariser_are_told(read):
    tables = read(answer(Claude(), usage(10_000, 1), text="x" * 30_003))
    assert task(tables)["missing_cost_usd"] == pytest.approx(0.15)
    assert "placeholder" in left_out(tables.tasks)
    assert "1 summariser call" in left_out(read(Claude().steps(50_000, 90_000).compact().steps(9_000)).tasks)
