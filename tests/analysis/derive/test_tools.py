import json

import pytest

from building import agent, analyse, chat, node, task, tool, trace


def repeats(*arguments):
    return analyse(agent(chat(1_000), *(tool("read", value) for value in arguments))).tool_calls["repeated"].to_list()


def test_equal_arguments_repeat_in_any_key_order_and_spelling():
    spellings = '{"a": 1, "b": {"c": 2, "d": 3}}', '{"b":{"d":3,"c":2},"a":1}', "{'a': 1, 'b': {'c': 2, 'd': 3}}"
    assert repeats(*spellings, '{"a": 2}') == [False, True, True, False]


@pytest.mark.parametrize(
    "hidden",
    ["[REDACTED]", "__REDACTED__", "<redacted>", '{"path": "[REDACTED]"}', '{"path": "src/very/lo', "x" * 128, "grep -r ...", ""],
)  # fmt: skip
def test_redacted_or_cut_arguments_are_unknown_not_equal(hidden):
    tables = analyse(agent(chat(1_000), tool("read", hidden), tool("read", hidden)))
    assert (tables.tool_calls["repeated"].to_list(), task(tables)["repeated_tool_calls"]) == ([None, None], None)


@pytest.mark.parametrize(
    "plain", ['{"query": "hidden files"}', '{"code": "x = _hidden(a)"}', '{"test": "go test ./..."}', "{}"]
)
def test_ordinary_arguments_are_not_taken_for_redacted(plain):
    assert repeats(plain, plain) == [False, True]


def test_another_tool_or_thread_is_no_repeat():
    sub_agent = tool("ask", "q", agent(chat(500), tool("read", "a"), chat(600), name="scout"))
    tables = analyse(
        agent(chat(1_000), tool("read", "a"), tool("write", "a"), chat(2_000), sub_agent, tool("read", "a"))
    )
    assert tables.tool_calls.select("thread", "step", "tool", "repeated").rows() == [
        ("main", 1, "read", False),
        ("main", 1, "write", False),
        ("main", 2, "ask", False),
        ("main", 2, "read", True),
        ("scout 1", 1, "read", False),
    ]


def test_a_tool_traced_twice_is_one_call_and_parallel_ones_are_two():
    twice = tool("read", None, tool("read", "a", scope="mcp", failed=True))
    parallel = node("batch", {}, tool("list", "a"), tool("list", "a"), parallel=True)
    calls = analyse(agent(chat(1_000), twice, parallel)).tool_calls
    assert calls.select("tool", "repeated", "failed").rows() == [
        ("read", False, True),
        ("list", False, False),
        ("list", True, False),
    ]


ARGUMENTS = {"path": "a.py"}


@pytest.mark.parametrize(
    "reply",
    [
        {"gen_ai.output.messages": json.dumps([{"parts": [{"type": "tool_call", "name": "read", "arguments": ARGUMENTS}]}])},
        {"gen_ai.output.messages": [{"parts": [{"functionCall": {"name": "read", "args": ARGUMENTS}}]}]},
        {"gen_ai.output.messages": [{"tool_calls": [{"function": {"name": "read", "arguments": json.dumps(ARGUMENTS)}}]}]},
        {"gen_ai.completion.0.tool_calls.0.name": "read", "gen_ai.completion.0.tool_calls.0.arguments": json.dumps(ARGUMENTS)},
        {
            "llm.output_messages.0.message.tool_calls.0.tool_call.function.name": "read",
            "llm.output_messages.0.message.tool_calls.0.tool_call.function.arguments": json.dumps(ARGUMENTS),
        },
    ],
)  # fmt: skip
def test_without_tool_spans_the_calls_come_from_the_replies(reply):
    tables = analyse(agent(chat(1_000, more=reply), chat(2_000, more=reply)))
    assert tables.tool_calls.select("step", "tool", "repeated", "failed").rows() == [
        (1, "read", False, None),
        (2, "read", True, None),
    ]


def test_a_reply_lends_its_arguments_to_the_tool_span_and_is_not_counted_beside_it():
    def step(number):
        part = {"type": "tool_call", "id": f"t{number}", "name": "read", "arguments": ARGUMENTS}
        return chat(1_000 * number, more={"gen_ai.output.messages": [{"parts": [part]}]}), tool(
            more={"gen_ai.tool.call.id": f"t{number}"}
        )

    assert analyse(agent(*step(1), *step(2))).tool_calls["repeated"].to_list() == [False, True]


def result(name, arguments, chars=None, **fields):
    return tool(name, arguments, more=chars and {"gen_ai.tool.call.result": "x" * chars}, **fields)


READ, TEST = ("Read", {"file_path": "a.py"}), ("Bash", {"command": "go test"})


@pytest.mark.parametrize(
    ("calls", "is_redundant"),
    [
        ([READ, READ], True),
        ([READ, ("Grep", {"pattern": "x"}), ("Bash", {"command": "git diff"}), READ], True),
        ([READ, ("Edit", {"file_path": "b.py"}), READ], True),
        ([READ, ("Edit", {"file_path": "a.py"}), READ], False),
        ([READ, ("apply_patch", "?"), READ], False),
        ([TEST, TEST], True),
        ([TEST, ("Edit", {"file_path": "b.py"}), TEST], False),
        ([TEST, ("TodoWrite", {"todos": []}), TEST], True),
        ([TEST, ("Bash", {"command": "make generate"}), TEST], False),
        ([(*TEST, 500), ("Bash", {"command": "make generate"}), (*TEST, 501)], False),
        ([(*READ, 500), ("Bash", {"command": "make generate"}), (*READ, 501)], True),
        ([(*READ, 500), ("Bash", {"command": "sed -i s/1/2/ a.py"}), (*READ, 500)], False),
        ([(*READ, 500), ("Bash", {"command": "cat > a.py <<EOF"}), (*READ, 500)], False),
        ([(*READ, 500), ("Bash", {"command": "cat b.py 2>/dev/null"}), (*READ, 500)], True),
        ([READ, ("Edit", {"file_path": "/work/src/a.py"}), READ], False),
        ([(*TEST, 500), ("Agent", {"prompt": "mend it"}), (*TEST, 500)], False),
        ([("get_job", {"id": 1}, 9), ("Bash", {"command": "sleep 5"}), ("get_job", {"id": 1}, 9)], False),
        ([(*READ, 500), (*READ, 900)], False),
        ([("write_stdin", {"session_id": 1})] * 2, False),
        ([("get_job_status", {"id": 1})] * 2, False),
        ([("Bash", {"command": "sleep 5"})] * 2, False),
    ],
)
def test_a_repeat_is_redundant_only_if_it_could_tell_nothing_new(calls, is_redundant):
    found = analyse(agent(chat(1_000), *(result(*call) for call in calls))).public("tool_calls")
    assert found["repeated", "redundant"].rows() == [(False, False)] * (len(calls) - 1) + [(True, is_redundant)]


def test_a_second_read_of_a_file_is_not_called_redundant_where_only_the_file_is_known():
    read = node("claude_code.tool", {"tool_name": "Read", "file_path": "a.py"})
    run = node("claude_code.tool", {"tool_name": "Bash", "full_command": "ls"})
    found = analyse(agent(chat(1_000), read, read, run, run)).public("tool_calls")
    assert found["repeated", "redundant"].rows() == [(False, False), (True, None), (False, False), (True, True)]


def test_a_retry_is_not_redundant_and_nor_is_a_look_after_the_user_spoke():
    retried = agent(chat(1_000), result(*READ, failed=True), result(*READ))
    spoke = agent(chat(1_000), result(*READ), chat(2_000, finish="stop"), chat(3_000), result(*READ))
    assert analyse(retried, spoke).tool_calls.filter("repeated")["redundant"].to_list() == [False, False]


@pytest.mark.parametrize("has_own_parent", [True, False])
def test_workers_side_by_side_each_get_their_own_tool_calls(has_own_parent):
    def work(opening):
        return [span for n in range(8) for span in (chat(opening + 3_000 * n), tool("read", {"part": n}))]

    workers = (node("worker", {}, *work(size), wait=wait) for size, wait in ((4_000, 0), (9_000, 0.3), (20_000, 0.6)))
    root, *spans = trace(agent(*workers, parallel=True))
    for span in [] if has_own_parent else spans:
        span.parent_id = root.span_id
    calls = analyse([root, *spans]).tool_calls
    assert calls.group_by("thread").agg("step", "repeated").drop("thread").rows() == [([*range(1, 9)], [False] * 8)] * 3
