"""Each emitter's own spelling of one call: 1,000 tokens of context, 600 of them read from the cache, 50 of output."""

import json

import pytest

from building import agent, analyse, chat, curve, curves, cuts, log, node, refused, task, tool, trace
from sawtooth_ingest.keep import Keep
from sawtooth_ingest.rows import to_rows
from sawtooth_ingest.span import Event

CHAT = {"gen_ai.operation.name": "chat", "gen_ai.usage.output_tokens": 50}
READ = {"gen_ai.usage.cache_read.input_tokens": 600}
INCLUSIVE, EXCLUSIVE = (CHAT | READ | {"gen_ai.usage.input_tokens": size} for size in (1_000, 400))
CLAUDE = {"gen_ai.request.model": "claude-sonnet-4-5"}


def openinference(prompt):
    counts = {"prompt": prompt, "completion": 50, "prompt_details.cache_read": 600}
    return {"openinference.span.kind": "LLM"} | {f"llm.token_count.{name}": size for name, size in counts.items()}


def langfuse(**usage):
    return {"langfuse.observation.type": "generation", "langfuse.observation.usage_details": json.dumps(usage)}


CALLS = {
    "old names": {"gen_ai.system": "openai", "gen_ai.usage.prompt_tokens": 1_000, "gen_ai.usage.completion_tokens": 50, "gen_ai.usage.cache_read_input_tokens": 600},
    "openinference": openinference(1_000),
    "pydantic-ai": CHAT | {"gen_ai.usage.input_tokens": 1_000, "gen_ai.usage.details.cache_read_tokens": 600},
    "vercel": {"ai.operationId": "ai.streamText.doStream", "ai.usage.inputTokens": 1_000, "ai.usage.outputTokens": 50, "ai.usage.cachedInputTokens": 600},
    "langsmith": CHAT | {"langsmith.span.kind": "llm", "gen_ai.usage.input_tokens": 1_000, "gen_ai.usage.input_token_details": "{'audio': 0, 'cache_read': 600}"},
    "langfuse from LangChain": langfuse(input=400, input_cache_read=600, output=20, output_reasoning=30, total=1_050),
    "langfuse from OpenAI": langfuse(prompt_tokens=1_000, completion_tokens=50, prompt_tokens_details={"cached_tokens": 600}),
    "langfuse from Anthropic": langfuse(input=400, cache_read_input_tokens=600, output=50),
    "langfuse from OpenInference": langfuse(input=1_000, output=50, total=1_050, **{"prompt_details.cache_read": 600}),
    "mlflow": {"mlflow.spanType": '"CHAT_MODEL"', "mlflow.chat.tokenUsage": '{"input_tokens": 1000, "output_tokens": 50, "cache_read_input_tokens": 600}'},
    "openhands": {"lmnr.span.type": "LLM", "gen_ai.usage.input_tokens": 1_000, "gen_ai.usage.output_tokens": 50, "gen_ai.usage.cache_read_input_tokens": 600},
}  # fmt: skip


def usage(tables):
    counts = task(tables)
    return curve(tables), counts["input_tokens"], counts["cache_read_tokens"], counts["output_tokens"]


@pytest.mark.parametrize("emitter", CALLS)
def test_usage_is_read_in_each_spelling(emitter):
    assert usage(analyse(node("call", CALLS[emitter]))) == ([1_000], 1_000, 600, 50)


@pytest.mark.parametrize(
    ("scope", "version", "model", "excludes_cache"),
    [
        ("opentelemetry.instrumentation.genai.bedrock", "1.3b0", "", True),
        ("opentelemetry.instrumentation.genai.anthropic", "1.3b0", "", False),
        ("opentelemetry.instrumentation.bedrock", "0.62.4", "", True),
        ("opentelemetry.instrumentation.anthropic", "0.33.3", "", True),
        ("opentelemetry.instrumentation.anthropic", "0.33.4", "", False),
        ("openinference.instrumentation.bedrock", "0.1.59", "", True),
        ("openinference.instrumentation.bedrock", "0.1.60", "", False),
        ("openlit.instrumentation.anthropic", "", "", True),
        ("openlit.instrumentation.openai", "", "", False),
        ("strands.telemetry.tracer", "1.53.0", "claude-sonnet-4-5", True),
        ("strands.telemetry.tracer", "1.53.0", "gpt-5", False),
        ("strands.telemetry.tracer", "1.54.0", "claude-sonnet-4-5", False),
        ("agent_framework", "1.26.0", "", False),
        ("litellm", "", "", False),
    ],
)
def test_known_emitters_need_no_proof_that_they_leave_the_cache_out(scope, version, model, excludes_cache):
    call = chat(700, read=300, model=model, scope=scope, scope_version=version)
    assert curve(analyse(call)) == [1_000 if excludes_cache else 700]


@pytest.mark.parametrize(
    ("name", "attributes"),
    [
        ("embed", {"gen_ai.operation.name": "embeddings", "gen_ai.usage.input_tokens": 9}),
        ("anthropic.messages.count_tokens", {"gen_ai.usage.input_tokens": 9}),
        ("ai.embed.doEmbed", {"ai.operationId": "ai.embed.doEmbed", "gen_ai.usage.input_tokens": 9}),
        ("ai.generateText", {"ai.operationId": "ai.generateText", "ai.usage.promptTokens": 9}),
        ("chain", {"langsmith.span.kind": "chain", "gen_ai.usage.input_tokens": 9}),
        ("POST", CLAUDE),
    ],
)
def test_what_is_no_model_call(name, attributes):
    assert task(analyse(agent(chat(1_000), node(name, attributes))))["llm_calls"] == 1


def test_pydantic_ai_has_its_server_side_compaction_taken_out_of_the_context():
    details = {
        "gen_ai.usage.details.compaction_input_tokens": 30_000,
        "gen_ai.usage.details.compaction_cache_read_input_tokens": 150_000,
    }
    tables = analyse(trace(agent(chat(170_000), chat(203_000, read=150_000, more=details)), scope="pydantic-ai"))
    assert (usage(tables)[:3], cuts(tables)) == (([170_000, 23_000], 373_000, 150_000), [(1, "summary", "marker")])


def test_openinference_passes_and_edits_come_from_its_metadata():
    passes = [
        {"type": "compaction", "input_tokens": 9_000, "output_tokens": 100},
        {"type": "message", "input_tokens": 1_000},
    ]
    cleared = {"context_management_applied_edits": [{"type": "clear_tool_uses_20250919"}]}
    calls = [
        node("c", openinference(1_000) | {"metadata": json.dumps(m)})
        for m in ({}, {"usage_iterations": passes}, {}, cleared, cleared)
    ]
    tables = analyse(agent(*calls))
    assert (task(tables)["input_tokens"], cuts(tables)) == (14_000, [(1, "summary", "marker"), (3, "clear", "marker")])


def test_a_skipped_compaction_is_none():
    skipped = node("compact_messages", {"compaction.strategy": "summarizing", "compaction.skipped": True})
    assert cuts(analyse(agent(chat(9_000), skipped, chat(9_500)))) == []


def test_langsmiths_project_is_not_a_conversation():
    calls = [node("llm", CALLS["langsmith"] | {"langsmith.trace.session_id": "project"}) for _ in range(2)]
    assert len(analyse(*calls).tasks) == 2


def test_adk_without_content_has_unknown_arguments():
    hidden = tool(more={"gcp.vertex.agent.tool_call_args": "{}", "gcp.vertex.agent.tool_response": "{}"})
    assert task(analyse(agent(chat(1_000), hidden, hidden)))["repeated_tool_calls"] is None


def claude_code(at, event, **attributes):
    common = {"session.id": "s", "event.name": event, "duration_ms": "900"}
    return log(f"claude_code.{event}", common | attributes, at, resource={"service.name": "claude-code"})


def claude_request(at, size, source="repl_main_thread", written=100):
    counts = {
        "input_tokens": "3",
        "cache_read_tokens": str(size - 3 - written),
        "cache_creation_tokens": str(written),
        "output_tokens": "60",
    }
    return claude_code(
        at, "api_request", model="claude-sonnet-4-5", query_source=source, request_id=f"req_{at}", **counts
    )


def test_sub_agents_of_like_size_are_told_apart_by_exact_cache_reads():
    runs = [[8_050, 12_000, 15_100], [8_200, 12_150, 15_000]]
    logs = [
        claude_request(2 + 2 * step + (number + step) % 2, size, "agent.builtin.Explore", size - last)
        for number, run in enumerate(runs)
        for step, (last, size) in enumerate(zip([7_953, *run], run, strict=False))
    ]
    found = curves(analyse([claude_request(1, 20_000), *logs, claude_request(20, 24_000, written=4_000)]))
    assert found == {"main": [20_000, 24_000], "sub-agent 1": runs[0], "sub-agent 2": runs[1]}


def test_claude_code_is_read_from_its_logs_alone():
    read = {"tool_name": "Read", "success": "true", "tool_input": '{"file_path": "a.py"}'}
    tables = analyse(
        [
            claude_request(1, 300, "generate_session_title"),
            claude_request(2, 20_000),
            claude_code(3, "tool_result", tool_use_id="1", **read),
            claude_request(4, 8_000, "agent.builtin.Explore"),
            claude_request(5, 30_000, "agent.builtin.Explore", written=22_000),
            claude_request(6, 8_100, "agent.builtin.Explore"),
            claude_request(7, 160_000),
            claude_code(8, "api_error", error="prompt is too long: 201000 tokens > 200000 maximum", status_code="400"),
            claude_request(9, 161_000, "compact"),
            claude_code(9.1, "compaction", trigger="auto", success="true", pre_tokens="161000", post_tokens="9000"),
            claude_request(11, 25_000),
            claude_code(12, "tool_result", tool_use_id="2", **read),
            claude_code(13, "user_prompt", prompt="hello"),
        ]
    )
    assert curves(tables) == {"main": [20_000, 160_000, 25_000], "sub-agent 1": [8_000, 30_000], "sub-agent 2": [8_100]}
    counts = task(tables)
    assert [
        counts[name] for name in ("task_id", "trace_ids", "llm_calls", "repeated_tool_calls", "overflow_errors")
    ] == ["s", [], 8, 1, 1]
    assert cuts(tables) == [(2, "summary", "marker")]


def test_claude_code_spans_and_logs_together_count_once():
    record = claude_request(1.01, 20_000)
    result = claude_code(2.01, "tool_result", tool_name="Edit", tool_use_id="1", success="false", tool_input='{"a": 1}')
    spans = (
        node("claude_code.llm_request", record.attributes),
        node("claude_code.tool", {"tool_name": "Edit", "tool_use_id": "1"}, node("claude_code.tool.execution")),
    )
    tables = analyse([*trace(node("claude_code.interaction", {"session.id": "s"}, *spans)), record, result])
    assert (task(tables)["input_tokens"], tables.tool_calls.select("failed", "repeated").rows()) == (
        20_000,
        [(True, False)],
    )


def test_codex_span_event_and_log_are_one_call():
    done = {
        "event.name": "codex.sse_event",
        "event.kind": "response.completed",
        "conversation.id": "c",
        "model": "gpt-5",
    }
    counted = done | {"input_token_count": "1000", "cached_token_count": 600, "output_token_count": "50"}
    response = node(
        "handle_responses", {"gen_ai.usage.input_tokens": 1_000, "thread.id": 7}, events=[Event("event", 0, counted)]
    )
    turn = node("session_task.turn", {"thread.id": "c", "codex.turn.token_usage.input_tokens": 1_000}, response)
    logs = [log("codex.sse_event", attributes, 1.002) for attributes in (done, counted)]
    assert usage(analyse(trace(turn, resource={"service.name": "codex_cli_rs"}) + logs)) == ([1_000], 1_000, 600, 50)


def test_gemini_cli_logs_add_the_cache_and_the_thinking_to_its_spans():
    service = {"resource": {"service.name": "gemini-cli"}}
    standard = {"gen_ai.usage.input_tokens": 1_000, "gen_ai.usage.output_tokens": 20, "session.id": "s"}
    own = {
        "input_token_count": 1_000,
        "cached_content_token_count": 600,
        "output_token_count": 20,
        "thoughts_token_count": 30,
    }
    records = [
        log("gen_ai.client.inference.operation.details", {"gen_ai.operation.name": "generate_content", "session.id": "s"}, 0, **service),
        log("gemini_cli.api_response", own | {"session.id": "s", "role": "main", "duration_ms": 990}, 1, **service),
        log("gen_ai.client.inference.operation.details", standard, 1, **service),
    ]  # fmt: skip
    spans = trace(node("llm_call", standard | {"gen_ai.operation.name": "llm_call"}), **service)
    assert usage(analyse(spans + records)) == ([1_000], 1_000, 600, 50)


@pytest.mark.parametrize(
    ("message", "kind", "window"),
    [
        ("prompt is too long: 206,808 tokens > 200,000 maximum", "overflow", 200_000),
        ("input length and `max_tokens` exceed context limit: 198000 + 8192 > 200000", "overflow", 200_000),
        ("This model's maximum context length is 128000 tokens.", "overflow", 128_000),
        ("Your input exceeds the context window of this model", "overflow", None),
        ("Input tokens exceed the configured limit of 272000 tokens", "overflow", 272_000),
        (
            "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576)",
            "overflow",
            1_048_576,
        ),
        ("ValidationException: Input is too long for requested model", "overflow", None),
        ("the request exceeds the available context size", "overflow", None),
        ("litellm.ContextWindowExceededError", "overflow", None),
        ("unexpected `tool_use_id` found in `tool_result` blocks", "broken_conversation", None),
        ("No tool output found for function call call_1", "broken_conversation", None),
        ("messages with role 'tool' must be a response to a preceeding message", "broken_conversation", None),
        ("Too many tokens, please wait before trying again", None, None),
        ("string_above_max_length", None, None),
        ("context deadline exceeded", None, None),
    ],
)
def test_errors_are_told_by_their_wording(message, kind, window):
    in_event = chat(None, failed=True, events=[Event("exception", 0, {"exception.message": message})])
    for call in (refused(message), in_event):
        assert to_rows(trace(call)).select(["error_kind", "window_tokens"]).to_pylist() == [
            {"error_kind": kind, "window_tokens": window}
        ]


SECRET = "the launch code"


@pytest.mark.parametrize(
    "key",
    ["gen_ai.input.messages", "gen_ai.prompt.0.content", "input.value", "llm.input_messages.0.message.content", "user_prompt",
     "final_result", "ai.prompt", "ai.response.text", "gen_ai.tool.call.result", "app.user_message", "body"],
)  # fmt: skip
def test_message_text_is_not_stored_even_when_short(key):
    spans = trace(
        agent(chat(1_000, more={key: SECRET}), tool(more={key: SECRET}), more={key: SECRET, "note": SECRET * 9})
    )
    assert SECRET not in str(to_rows(spans).to_pylist())


def test_previews_are_short_and_off_by_default():
    spans = trace(agent(refused(SECRET * 99), tool("read", {"text": SECRET * 99})))
    previews = [
        value
        for column in ("error_preview", "arguments_preview")
        for value in to_rows(spans, Keep(previews=True))[column].drop_null()
    ]
    assert [len(value.as_py()) for value in previews] == [120, 120]
    assert SECRET not in str(to_rows(spans).to_pylist())


@pytest.mark.parametrize(
    "value", [None, True, -1, 10**40, float("inf"), "", "[", "{}", [], [[]], {"a": None}, [{"type": []}], "\x00"]
)
def test_no_value_of_any_attribute_breaks_a_row(value):
    from sawtooth_ingest.dialects.declare import source
    from sawtooth_ingest.dialects.reading import DIALECTS

    keys = {
        source(spec).key
        for dialect in DIALECTS
        for fields in (dialect.every, dialect.call, dialect.tool, dialect.agent, dialect.compaction)
        for specs in fields.values()
        for spec in specs
    } - {None}
    keys |= {"langfuse.observation.usage_details", "gen_ai.evaluation.name"}
    kinds = ("chat", "execute_tool", "invoke_agent", "compact")
    spans = [
        span for kind in kinds for key in keys for span in trace(node("x", {"gen_ai.operation.name": kind, key: value}))
    ]
    assert len(to_rows(spans)) == len(spans)


@pytest.mark.parametrize(
    ("name", "attributes"),
    [
        ("call", INCLUSIVE | {"gen_ai.usage.reasoning.output_tokens": 30}),
        ("call", INCLUSIVE | {"gen_ai.usage.details.thoughts_tokens": 30}),
        ("call", openinference(1_000) | {"llm.token_count.completion_details.reasoning": 30}),
        ("call", CALLS["vercel"] | {"ai.usage.reasoningTokens": 30}),
        ("call", CALLS["langsmith"] | {"gen_ai.usage.output_token_details": "{'reasoning': 30}"}),
        ("call", CALLS["langfuse from LangChain"]),
        ("codex.sse_event", {"input_token_count": "1000", "reasoning_token_count": 30}),
        ("gemini_cli.api_response", {"input_token_count": 1_000, "thoughts_token_count": 30}),
    ],
)
def test_thinking_is_read_in_each_spelling(name, attributes):
    assert to_rows(trace(node(name, attributes)))["reasoning_tokens"].to_pylist() == [30]


def test_codex_counts_cache_writes_and_openinference_says_why_the_cache_missed():
    codex = node("codex.sse_event", {"input_token_count": "1000", "cache_write_token_count": 256})
    missed = node("call", openinference(1_000) | {"metadata": '{"cache_miss_reason": {"type": "tools_changed"}}'})
    assert to_rows(trace(codex))["cache_write_tokens"].to_pylist() == [256]
    assert to_rows(trace(missed))["miss_reason"].to_pylist() == ["tools_changed"]
