"""Emitters that report a call, a tool call or a message in a place of their own."""

import json

import pytest

from building import MODEL, agent, analyse, chat, curve, cuts, log, node, task, trace
from sawtooth_ingest.span import Event, Span

LITELLM = {"scope": "litellm"}


def raw(provider, **fields):
    said = {"messages": [{"role": "user", "content": "Hello"}], "model": MODEL} | fields
    written = {name: value if isinstance(value, str) else repr(value) for name, value in said.items()}
    return node("raw_gen_ai_request", {f"llm.{provider}.{name}": value for name, value in written.items()}, **LITELLM)


@pytest.mark.parametrize(
    ("provider", "fields"),
    [
        ("anthropic", {"usage": {"input_tokens": 100, "cache_read_input_tokens": 900, "output_tokens": 20}}),
        ("bedrock", {"usage": {"inputTokens": 100, "cacheReadInputTokens": 900, "outputTokens": 20}}),
        (
            "openai",
            {
                "usage": {
                    "prompt_tokens": 1000,
                    "prompt_tokens_details": {"cached_tokens": 900},
                    "completion_tokens": 20,
                }
            },
        ),
        (
            "openai",
            {"usage": {"input_tokens": 1000, "input_tokens_details": {"cached_tokens": 900}, "output_tokens": 20}},
        ),
        (
            "gemini",
            {
                "usageMetadata": {
                    "promptTokenCount": 1000,
                    "cachedContentTokenCount": 900,
                    "candidatesTokenCount": 5,
                    "thoughtsTokenCount": 15,
                }
            },
        ),
    ],
)
def test_litellms_raw_requests_count_once_under_the_callers_span_or_its_own(provider, fields):
    request = raw(provider, **fields)
    overwritten, usual = chat(1000, request, request), agent(*[chat(1000, request, **LITELLM)] * 2)
    counts = analyse(overwritten, usual).tasks.select("llm_calls", "input_tokens", "cache_read_tokens", "output_tokens")
    assert counts.rows() == [(2, 2000, 1800, 40)] * 2


def test_litellms_streamed_raw_requests_are_calls_without_usage_and_its_embeddings_are_none():
    embedding = node("raw_gen_ai_request", {"llm.openai.usage": "{'prompt_tokens': 7}"}, **LITELLM)
    found = task(analyse(chat(1000, raw("openai"), embedding, raw("openai"), raw("openai"))))
    assert (found["llm_calls"], found["calls_without_usage"]) == (3, 2)


def test_codex_code_mode_counts_the_script_and_not_the_servers_compaction_as_a_step():
    session = {"conversation.id": "c"}

    def logged(at, **attributes):
        name = "codex.tool_result" if "call_id" in attributes else "codex.sse_event"
        return log(name, session | attributes, at)

    logs = [
        logged(1, input_token_count=40_000, output_token_count=30),
        logged(2, call_id="exec-1", tool_name="exec_command"),
        logged(3, call_id="call_1", tool_name="exec"),
        logged(10.5, input_token_count=45_000, output_token_count=30),
        logged(20, input_token_count=12_000, output_token_count=30),
    ]
    tables = analyse(logs, trace(node("codex.compaction", session), at=10))
    assert (curve(tables), cuts(tables)) == ([40_000, 12_000], [(1, "summary", "marker")])
    assert (task(tables)["llm_calls"], tables.tool_calls["tool"].to_list()) == (3, ["exec"])


def test_openclaws_total_of_a_turn_counts_only_where_its_calls_have_no_spans():
    tokens = {"openclaw.tokens.input": 500, "openclaw.tokens.cache_read": 2_500, "openclaw.tokens.output": 40}
    total = node("openclaw.model.usage", tokens | {"gen_ai.operation.name": "chat", "gen_ai.usage.input_tokens": 3_000})
    calls = (node("openclaw.model.call", chat(size).attributes | {"openclaw.model": MODEL}) for size in (1_000, 2_000))
    turn = node("openclaw.message.processed", {}, node("openclaw.run", {}, *calls), total)
    tasks = analyse(turn, node("openclaw.model.usage", tokens)).tasks
    assert tasks.select("llm_calls", "input_tokens", "peak_context_tokens").rows() == [(2, 3000, 2000), (1, 3000, None)]


@pytest.mark.parametrize(
    ("model", "written", "rate"),
    [
        (MODEL, {"input_tokens.cache_write": 1_000}, 3.75),
        (MODEL, {"cache_creation.input_tokens": 1_000, "cache_creation.1h_input_tokens": 1_000}, 6),
        ("claude-opus-4-6[1m]", {}, 5),
    ],
    ids=["Sentry", "Mastra", "1m"],
)
def test_other_spellings_are_priced(model, written, rate):
    usage = {f"gen_ai.usage.{name}": tokens for name, tokens in written.items()}
    call = chat(1_000, out=0, model=model, more=usage | {"gen_ai.provider.name": "anthropic"})
    assert task(analyse(call))["cost_usd"] == pytest.approx(rate / 1_000)


def asking(number, path):
    return [
        {"id": f"c{number}", "type": "function", "function": {"name": "read", "arguments": f'{{"path": "{path}"}}'}}
    ]


def histories():
    """Each step's messages, as an agent reads a, b and a again."""
    history = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Mend order SHOP-4471."}]
    for number, path in enumerate("aba"):
        yield history
        reply = {"role": "assistant", "tool_calls": asking(number, path)}
        history = [*history, reply, {"role": "tool", "id": f"c{number}", "content": f"src/{path}_{number}.py " * 99}]
    yield history


def test_tool_calls_that_only_the_next_prompt_shows_are_found_once():
    prompts = [json.dumps(messages) for messages in histories()]
    steps = [chat(1_000 * n, more={"gen_ai.input.messages": prompt}) for n, prompt in enumerate(prompts, 1)]
    found = analyse(agent(*steps, steps[-1])).tool_calls
    assert found.select("step", "tool", "repeated").rows() == [
        (1, "read", False),
        (2, "read", False),
        (3, "read", True),
    ]


def with_messages(as_logs, apart_ns=1):
    spans = trace(agent(*(chat(1_000 * n) for n in range(1, 5))))
    for span, messages in zip(spans[1:], histories(), strict=True):
        events = [Event(f"gen_ai.{m['role']}.message", span.start_ns + n * apart_ns, m) for n, m in enumerate(messages)]
        if not as_logs:
            span.events = events
            continue
        for n, event in enumerate(events):
            where = span.trace_id, f"{span.span_id}{-n}", span.span_id, event.name, event.time_ns, event.time_ns
            spans.append(Span(*where, event.attributes, is_log=True))
    return spans


def test_messages_in_log_records_give_what_span_events_give():
    logged, carried = (analyse(with_messages(as_logs), watch=("be brief",)) for as_logs in (True, False))
    assert logged.composition["tool_result_tokens"][-1] > 0
    for table, columns in (("composition", ()), ("watched", ()), ("tool_calls", ("started_at",))):
        ours, theirs = (tables.public(table).drop("task_id", *columns).rows() for tables in (logged, carried))
        assert ours == theirs != []


def test_log_records_of_the_same_instant_give_no_prompt_as_their_order_is_lost():
    assert set(analyse(with_messages(as_logs=True, apart_ns=0)).composition["content_gap"]) == {"partial"}


def test_a_logged_choice_gives_the_tool_calls():
    [span] = trace(chat(1_000))
    said = {"finish_reason": "tool_calls", "message": {"tool_calls": asking(0, "a")}}
    choice = Span(span.trace_id, "choice", span.span_id, "gen_ai.choice", span.end_ns, span.end_ns, said, is_log=True)
    assert analyse([span, choice]).tool_calls.select("step", "tool").rows() == [(1, "read")]
