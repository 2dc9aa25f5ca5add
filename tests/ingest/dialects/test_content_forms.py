"""Captured prompts in each emitter's form, and what the store keeps of them."""

import json
import random

import numpy as np
import pytest

from building import chat, trace
from sawtooth_ingest.dialects.identifiers import find_identifiers
from sawtooth_ingest.keep import Keep
from sawtooth_ingest.rows import to_rows
from sawtooth_ingest.schema import PART, Role
from sawtooth_ingest.span import Event

SYSTEM, TASK, RESULT = "You handle refunds.", "Refund ORD-48213, and tell nobody. " * 3, "It is in /srv/orders/late.csv"
ARGUMENTS = {"order": "late"}
OPENAI = [
    {"role": "system", "content": SYSTEM},
    {"role": "user", "content": TASK},
    {
        "role": "assistant",
        "tool_calls": [{"id": "c1", "function": {"name": "look", "arguments": json.dumps(ARGUMENTS)}}],
    },
    {"role": "tool", "tool_call_id": "c1", "content": RESULT},
]
GEN_AI = [
    {"role": "user", "parts": [{"type": "text", "content": TASK}]},
    {"role": "assistant", "parts": [{"type": "tool_call", "id": "c1", "name": "look", "arguments": ARGUMENTS}]},
    {"role": "tool", "parts": [{"type": "tool_call_response", "id": "c1", "response": RESULT}]},
]
GEMINI = [
    {"role": "user", "parts": [{"text": TASK}]},
    {
        "role": "model",
        "parts": [{"text": "Hmm", "thought": True}, {"functionCall": {"id": "c1", "name": "look", "args": ARGUMENTS}}],
    },
    {"role": "user", "parts": [{"functionResponse": {"id": "c1", "name": "look", "response": RESULT}}]},
]
ANTHROPIC = [
    {"role": "user", "content": TASK},
    {"role": "assistant", "content": [{"type": "tool_use", "id": "c1", "name": "look", "input": ARGUMENTS}]},
    {
        "role": "user",
        "content": [{"type": "tool_result", "tool_use_id": "c1", "content": [{"type": "text", "text": RESULT}]}],
    },
]
RESPONSES = [
    {"role": "user", "content": [{"type": "input_text", "text": TASK}]},
    {"type": "reasoning", "encrypted_content": "00ff"},
    {"type": "function_call", "id": "fc1", "call_id": "c1", "name": "look", "arguments": json.dumps(ARGUMENTS)},
    {"type": "function_call_output", "call_id": "c1", "output": RESULT},
]
LANGCHAIN = [
    {"type": "constructor", "kwargs": fields}
    for fields in (
        {"type": "system", "content": SYSTEM},
        {"type": "human", "content": TASK},
        {"type": "ai", "content": "", "tool_calls": [{"id": "c1", "name": "look", "args": ARGUMENTS}]},
        {"type": "tool", "content": RESULT, "tool_call_id": "c1"},
    )
]
FLATTENED = {
    f"llm.input_messages.{key}": value
    for key, value in {
        "0.message.role": "system",
        "0.message.content": SYSTEM,
        "1.message.role": "user",
        "1.message.contents.0.message_content.type": "text",
        "1.message.contents.0.message_content.text": TASK,
        "2.message.role": "assistant",
        "2.message.tool_calls.0.tool_call.id": "c1",
        "2.message.tool_calls.0.tool_call.function.name": "look",
        "2.message.tool_calls.0.tool_call.function.arguments": json.dumps(ARGUMENTS),
        "10.message.role": "tool",
        "10.message.tool_call_id": "c1",
        "10.message.content": RESULT,
    }.items()
}
EVENTS = [
    Event(f"gen_ai.{role}.message", 0, {"content": json.dumps([part])})
    for role, part in (
        ("system", {"text": SYSTEM}),
        ("user", {"text": TASK}),
        ("assistant", {"toolUse": {"toolUseId": "c1", "name": "look", "input": ARGUMENTS}}),
        ("tool", {"toolResult": {"toolUseId": "c1", "content": [{"text": RESULT}]}}),
    )
]
FIRST_FLATTENED = dict(list(FLATTENED.items())[:5])


def standard(messages, **more):
    return chat(100, more={"gen_ai.input.messages": messages, "gen_ai.system_instructions": SYSTEM} | more)


def request(body, more=None, **fields):
    return chat(100, more={"openinference.span.kind": "LLM", "input.value": json.dumps(body)} | (more or {}), **fields)


def stored(call, **settings):
    (row,) = to_rows(trace(call), Keep(**settings)).to_pylist()
    return row


FORMS = {
    "structured": standard(GEN_AI),
    "gemini": standard(json.dumps(GEMINI)),
    "events": chat(100, events=EVENTS),
    "flattened": chat(100, more=FLATTENED),
    "openai": request({"messages": OPENAI}),
    "past the attribute limit": request({"messages": OPENAI}, FIRST_FLATTENED, dropped_attributes=7),
    "anthropic": request({"system": SYSTEM, "messages": ANTHROPIC}),
    "responses": request({"instructions": SYSTEM, "input": RESPONSES}),
    "langchain": request({"messages": [LANGCHAIN]}),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_prompt_is_stored_alike_and_without_its_text(form):
    row, plain = stored(FORMS[form], watch=("tell nobody",)), stored(standard(json.dumps(GEN_AI)))
    parts = np.frombuffer(row["parts"], PART)
    assert parts[["role", "size"]].tolist() == [(Role.SYSTEM, 19), (Role.USER, 104), (Role.CALL, 14), (Role.RESULT, 29)]
    assert (row["parts"], row["identifiers"]) == (plain["parts"], plain["identifiers"])
    assert [phrase["present"] for phrase in row["phrases"]] == [True]
    assert not [word for word in ("refunds", "48213", "nobody", "late") if word in str(row)]


@pytest.mark.parametrize(
    ("call", "why"),
    [
        (chat(100, more=FIRST_FLATTENED, dropped_attributes=7), "cut"),
        (chat(100, more=FLATTENED | {"llm.input_messages.10.message.content": "x" * 4096}), "cut"),
        (chat(100, more=FLATTENED | {"llm.input_messages.0.message.content": "__REDACTED__"}), "redacted"),
        (standard([{"role": "user", "parts": [{"type": "text"}]}]), "redacted"),
        (standard(GEN_AI, **{"gen_ai.request.previous_response.id": "resp_1"}), "partial"),
        (request({"input": RESPONSES, "previous_response_id": "resp_1"}), "partial"),
        (standard(["Message(role='user')"]), "unreadable"),
    ],
)
def test_a_prompt_that_is_not_whole_is_stored_as_the_reason(call, why):
    row = stored(call)
    assert (row["parts"], row["content_gap"]) == (None, why)


def test_identifiers_are_urls_paths_order_numbers_and_long_numbers():
    text = b"See https://x.example/a?b=1, src/app.py and/or /etc/hosts. Order ORD-12 (48213) costs 120 at 5 km/h."
    assert find_identifiers(text) == {b"https://x.example/a?b=1", b"src/app.py", b"/etc/hosts", b"ORD-12", b"48213"}


def test_json_that_was_cut_holds_the_identifiers_of_its_text():
    text = "orders:\nORD-48213\tC:\\new\\tools.py\n\u2192/srv/late.csv https://x.example/a\n"
    escaped = json.dumps(text).replace("/", "\\/")[:-1]
    expected = {b"ORD-48213", b"/new/tools.py", b"/srv/late.csv", b"https://x.example/a"}
    assert find_identifiers(text.encode()) == find_identifiers(escaped.encode()) == expected


@pytest.mark.parametrize(("said", "sizes"), [("Summary of the work so far.", [19, 27]), (SYSTEM, [19])])
def test_system_instructions_count_beside_a_system_message_unless_it_repeats_them(said, sizes):
    row = stored(standard([{"role": "system", "content": said}, *GEN_AI]))
    parts = np.frombuffer(row["parts"], PART)
    assert parts["size"][parts["role"] == Role.SYSTEM].tolist() == sizes


@pytest.mark.parametrize("key", ["file_path", "ai.value", "agent.thought"])
def test_short_text_under_other_names_is_not_stored(key):
    assert "48213" not in str(stored(chat(100, more={key: "orders/48213"})))


def test_no_damage_to_a_prompt_breaks_its_row():
    rng = random.Random(1)

    def damaged(value):
        if rng.random() < 0.08:
            return rng.choice([None, 1, 1.5, True, "", "\ud800", "[", b"\xff", [], {}, [[None]], {"type": []}, {1: 2}])
        if isinstance(value, dict):
            return {key: damaged(item) for key, item in value.items()}
        return list(map(damaged, value)) if isinstance(value, list) else value

    forms = (OPENAI, GEN_AI, GEMINI, ANTHROPIC, RESPONSES, LANGCHAIN)
    calls = [standard(damaged(form)) for form in forms * 300]
    calls += [chat(100, more={key: damaged(value) for key, value in FLATTENED.items()}) for _ in range(300)]
    assert len(to_rows(span for call in calls for span in trace(call))) == len(calls)
