"""Coding agents' transcripts, from the file to the tables."""

import json
import random
import shutil
from datetime import UTC, datetime

import pytest

import sawtooth
from building import MODEL, SECRET, START, analyse, analyse_files, curve, curves, cuts, log, task
from sawtooth_analysis.loading import load
from sawtooth_analysis.options import Options
from sawtooth_ingest.load import Loader
from sawtooth_ingest.rows import to_rows
from sawtooth_ingest.store import Store
from transcribing import Claude, Codex, Gemini, Pi

AGENTS = {"claude-code": Claude, "codex": Codex, "pi": Pi, "gemini-cli": Gemini}
each_agent = pytest.mark.parametrize("name", AGENTS)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "shop" / "chats" / "session.jsonl"


def usual(name):
    session = AGENTS[name]().steps(10_000, 30_000, 50_000).compact().steps(12_000)
    return session.step(14_000, path=f"{SECRET}-10000")


def stored(folder, *paths, columns="*"):
    for path in paths:
        sawtooth.ingest(path, store=folder)
    with Store(folder) as store, store.connect() as connection:
        return connection.sql(f"SELECT {columns} FROM spans ORDER BY start_ns, span_id").fetchall()


@each_agent
def test_a_session_gives_its_curve_its_bill_and_its_tools(name, path):
    tables = analyse_files(usual(name).write(path))
    assert curve(tables) == [10_000, 30_000, 50_000, 12_000, 14_000]
    assert cuts(tables) == [(3, "summary", "marker")]
    expected = {"task_id": "s1", "agent": name, "project": "shop", "running": False, "llm_calls": 5}
    expected |= {"input_tokens": 116_000, "cache_read_tokens": 113_500, "output_tokens": 250}
    assert task(tables).items() >= expected.items()
    assert tables.tool_calls.select("step", "repeated", "result_chars").rows() == [
        (step, step == 5, 300) for step in range(1, 6)
    ]
    assert set(tables.calls["emitter"]) == {name}
    assert tables.tasks["from_transcript"].item()


def test_other_tasks_are_not_from_a_transcript():
    request = log("claude_code.api_request", {"input_tokens": 5}, at=0)
    assert not analyse([request]).tasks["from_transcript"].item()


@each_agent
def test_no_text_reaches_the_store(name, path, tmp_path):
    usual(name).write(path)
    assert SECRET in path.read_text()
    rows = repr(stored(tmp_path / "store", path))
    assert "shop" in rows
    assert SECRET not in rows
    assert "home" not in rows


@each_agent
def test_reading_a_file_as_it_grows_gives_what_one_reading_gives(name, path, tmp_path):
    session = usual(name)
    if name == "codex":
        session.answer(15_000).add("compacted", message=SECRET)
    with Store(tmp_path / "grown") as store:
        for lines in [*range(2, 8), len(session.entries) - 1, None, 5]:
            with Loader(store) as loader:
                assert loader.read_path(session.write(path, lines)).complete
    assert stored(tmp_path / "grown") == stored(tmp_path / "whole", session.write(path))


@each_agent
def test_an_odd_entry_costs_only_itself_and_an_unknown_one_nothing(name, path, tmp_path):
    usual(name).write(path)
    lines = path.read_text().splitlines(keepends=True)
    lines[3:3] = ['{"type": "novelty", "payload": [1]}\n', '{"type": "user", "mess\n']
    path.write_text("".join(lines))
    with pytest.raises(sawtooth.InputError, match=r"^[^\n]*line 5: the entry was skipped: it is not valid JSON$"):
        sawtooth.ingest(path, store=tmp_path / "store")
    assert sawtooth.load(tmp_path / "store").tasks["input_tokens"].item() == 116_000


@each_agent
def test_values_of_the_wrong_type_never_crash(name, path, tmp_path):
    chance, session = random.Random(2), usual(name)

    def spoil(value):
        if chance.random() < 0.04:
            return chance.choice([None, -1, 1e99, 2**70, "", "\ud800", [], [[]], {}, {"a": 1}, True])
        if isinstance(value, dict):
            return {key: spoil(item) for key, item in value.items()}
        return list(map(spoil, value)) if isinstance(value, list) else value

    whole = session.entries
    for number in range(60):
        session.entries = list(map(spoil, whole))
        session.write(path.with_name(f"{number}.jsonl"))
    with pytest.raises(sawtooth.InputError, match="the entry was skipped"):
        sawtooth.ingest(path.parent, store=tmp_path / "store")
    assert len(sawtooth.load(tmp_path / "store").steps) >= 5


@pytest.mark.parametrize(
    ("name", "renamed", "named"),
    [
        ("claude-code", '"usage"', "Claude Code 2.1.200"),
        ("codex", '"input_tokens"', "Codex 0.118.0"),
        ("pi", '"input"', r"pi or OpenClaw \(session format 3\)"),
        ("gemini-cli", '"input"', "Gemini CLI"),
    ],
)
def test_calls_that_cannot_be_read_are_an_error_that_names_the_version(name, renamed, named, path):
    path.write_text(usual(name).write(path).read_text().replace(renamed, '"other"'))
    with pytest.raises(sawtooth.InputError, match=f"token counts in this transcript of {named}"):
        sawtooth.ingest(path, store=path.parent / "store")


def test_a_session_is_running_only_while_it_is_recent(path):
    just_now = int((datetime.now(UTC) - START).total_seconds()) - 60
    Claude(at=just_now).steps(10_000).write(path)
    path.write_text(path.read_text() + '{"parentUuid": "entry')
    with pytest.warns(UserWarning, match="the last entry is unfinished"):
        sawtooth.ingest(path, store=path.parent / "store")
    assert task(analyse_files(path))["running"]


def test_other_files_are_passed_over_only_beside_transcripts(path, tmp_path):
    folder = path.parent
    usual("claude-code").write(path)
    (folder / "empty.jsonl").write_text('{"type": "summary", "summary": "", "leafUuid": "a"}\n')
    (other := folder / "agent-a.meta.json").write_text('{"agentType": "Explore"}')
    Claude("quoted").steps(900).write(folder / "tool-results" / "cat.txt")
    assert task(analyse_files(folder))["task_id"] == "s1"
    assert task(analyse_files(shutil.make_archive(tmp_path / "packed", "zip", folder)))["task_id"] == "s1"
    (alone := tmp_path / "alone").mkdir()
    shutil.copy(other, alone)
    for faulty in (other, alone):
        with pytest.raises(sawtooth.InputError, match="JSON without spans"):
            sawtooth.ingest(folder, faulty, store=tmp_path / "store")


@pytest.mark.parametrize("says_so", [False, True])
def test_a_fork_leaves_the_calls_that_it_repeats_to_their_session(says_so, tmp_path):
    first, fork = Claude("z").steps(10_000, 50_000).compact().steps(12_000), Claude("a", at=1000)
    mark = {"forkedFrom": {"sessionId": "z"}} if says_so else {}
    fork.entries[:0] = [entry | {"sessionId": "a"} | mark for entry in first.entries]
    paths = fork.steps(14_000).write(tmp_path / "a.jsonl"), first.write(tmp_path / "z.jsonl")
    assert analyse_files(*paths).tasks.select("task_id", "input_tokens", "tool_calls", "compactions").rows() == [
        ("z", 72_000, 3, 1),
        ("a", 14_000, 1, 0),
    ]
    with Store(tmp_path / "store") as store:
        stored(store.folder, *paths)
        assert load(store, Options(), partition_spans=1).tasks["input_tokens"].to_list() == [72_000, 14_000]


@each_agent
def test_a_rewind_is_no_compaction(name, path):
    session = AGENTS[name]().steps(10_000, 20_000)
    leaf = getattr(session, "leaf", None)
    undone = session.say().entries[-1]
    session.steps(60_000, 90_000)
    if name == "codex":
        session.event("thread_rolled_back", num_turns=1)
    elif name == "gemini-cli":
        session.entries.append({"$rewindTo": undone["id"]})
    session.leaf = leaf
    session.say().steps(21_000, 23_000).write(path)
    rows = stored(path.parents[2] / "store", path, columns="response_id, previous_response_id")
    ids, previous = zip(*(row for row in rows if row[0]), strict=True)
    assert previous == (None, ids[0], ids[1], ids[2], ids[1], ids[4])
    assert cuts(analyse_files(path)) == []


def test_claude_code_keeps_cache_lifetimes_miss_reasons_and_manual_compactions(path, tmp_path):
    session = Claude().step(10_000, diagnostics={"cache_miss_reason": {"type": "tools_changed"}}, failed=True)
    tables = analyse_files(session.compact("manual").write(path))
    assert task(tables)["cost_usd"] == pytest.approx((100 * 3 + 400 * 6 + 9_500 * 0.3 + 50 * 15) / 1e6)
    assert task(tables)["version"] == "2.1.200"
    assert tables.compactions["manual"].item()
    assert tables.tool_calls["failed"].item()
    assert ("tools_changed",) in stored(tmp_path / "store", path, columns="miss_reason")


def test_claude_codes_own_notices_are_no_calls_but_a_refusal_is_a_failed_one(path):
    session = Claude().steps(190_000)
    for is_error in (False, True):
        notice = {"id": str(is_error), "model": "<synthetic>", "content": [{"text": "Prompt is too long"}]}
        session.add("assistant", message=notice | {"usage": {"input_tokens": 0}}, isApiErrorMessage=is_error)
    found = task(analyse_files(session.write(path)))
    assert (found["llm_calls"], found["overflow_errors"]) == (1, 1)


def test_a_summary_just_after_a_microcompaction_is_a_summary(path):
    session = Claude().steps(90_000).add("system", subtype="microcompact_boundary").steps(70_000, 150_000)
    session.add("system", subtype="microcompact_boundary").compact().steps(20_000)
    assert cuts(analyse_files(session.write(path))) == [(1, "clear", "marker"), (3, "summary", "marker")]


@pytest.mark.parametrize("places", ["file", "progress", "file and progress", "sidechain"])
def test_a_claude_code_subagent_is_one_thread_wherever_it_is_written(places, path):
    main, inner = Claude().steps(10_000), Claude("inner", at=8, sessionId="s1", isSidechain=True).steps(2_000, 3_000)
    if places == "sidechain":
        main.entries += inner.entries
    for entry in inner.entries if "progress" in places else ():
        relayed = {name: entry[name] for name in ("type", "message", "uuid", "timestamp")}
        main.add("progress", data={"type": "agent_progress", "agentId": "a1", "message": relayed})
    if "file" in places:
        inner.entries = [entry | {"agentId": "a1"} for entry in inner.entries]
        inner.write(path.parent / "s1" / "subagents" / "agent-a1.jsonl")
    main.at = 100
    tables = analyse_files(main.steps(12_000).write(path).parent)
    assert curves(tables) == {"main": [10_000, 12_000], "sub-agent 1": [2_000, 3_000]}
    assert (task(tables)["tool_calls"], task(tables)["output_tokens"]) == (4, 200)


def test_the_file_of_an_aside_does_not_take_the_history_that_it_repeats(path):
    main, aside = Claude().steps(10_000, 12_000), Claude("x", at=50, sessionId="s1").steps(13_000)
    aside.entries = [entry | {"isSidechain": True, "agentId": "acompact-1"} for entry in main.entries + aside.entries]
    tables = analyse_files(main.write(path), aside.write(path.with_name("aside.jsonl")))
    assert tables.calls.select("role", "input_tokens").rows() == [("step", 10_000), ("step", 12_000), ("side", 13_000)]


def test_claude_codes_record_of_the_summariser_prices_the_compaction(path):
    main, record = Claude().steps(50_000), Claude("x", at=8, sessionId="s1", isSidechain=True, agentId="model-calls")
    for said in ({"sent": {"model": MODEL}}, {"came": {"usage": {"input_tokens": 50_000, "output_tokens": 2_000}}}):
        record.add("attachment", attachment={"type": "model_call", "source": "compact"} | said)
    main.at = 20
    tables = analyse_files(main.compact().steps(9_000).write(path), record.write(path.with_name("calls.jsonl.record")))
    assert tables.compactions["summariser_cost_usd"].item() == pytest.approx(0.18)
    assert task(tables)["subagent_runs"] == 0


def test_a_call_in_both_the_transcript_and_the_telemetry_counts_once(path, tmp_path):
    """The transcript's output count is a placeholder here, and only it has the cache's lifetime."""
    session = Claude().step(10_000, output=2)
    common = {"session.id": "s1", "duration_ms": 1_000}
    request = {"request_id": session.entries[1]["requestId"], "model": MODEL, "input_tokens": 100, "output_tokens": 50}
    request |= {"cache_read_tokens": 9_500, "cache_creation_tokens": 400}
    result = {"tool_name": "Read", "tool_use_id": session.entries[2]["message"]["content"][0]["id"]}
    logs = log("claude_code.api_request", common | request, at=6), log("claude_code.tool_result", common | result, at=8)
    with Store(tmp_path / "store") as store:
        store.add(to_rows(logs))
    sawtooth.ingest(session.write(path), store=store.folder)
    found = sawtooth.load(store.folder).tasks
    assert found.select("llm_calls", "output_tokens", "tool_calls").rows() == [(1, 50, 1)]
    assert found["cost_usd"].item() == pytest.approx((100 * 3 + 400 * 6 + 9_500 * 0.3 + 50 * 15) / 1e6)


def test_codexs_summariser_is_no_step_but_the_last_answer_of_a_turn_is(path):
    session = Codex().steps(10_000, 40_000).answer(41_000).event("task_complete").event("task_started")
    session.answer(42_000).add("compacted", message=SECRET).event("task_complete").say().steps(11_000)
    tables = analyse_files(
        session.answer(60_000).event("task_complete").event("task_started").compact().say().write(path)
    )
    assert curve(tables) == [10_000, 40_000, 41_000, 11_000, 60_000]
    assert tables.calls.filter(role="summariser")["input_tokens"].to_list() == [42_000]
    assert tables.compactions["manual"].to_list() == [True, False]
    assert set(tables.calls["window_tokens"]) == {258_400}


def test_codexs_record_of_usage_and_its_event_are_one_call(path):
    usage = {"input_tokens": 10_000, "cached_input_tokens": 9_500, "output_tokens": 50}
    session = Codex().add("token_usage_record", response_id="r1", usage=usage).usage(10_000)
    assert curve(analyse_files(session.steps(12_000).write(path))) == [10_000, 12_000]


@pytest.mark.parametrize("is_subagent", [False, True])
def test_the_history_that_codex_copies_into_a_fork_is_not_counted_again(is_subagent, tmp_path):
    parent = Codex("parent").steps(10_000, 12_000)
    spawned = {"source": {"subagent": {"thread_spawn": {"parent_thread_id": "parent"}}}}
    child = Codex("child", at=100, **spawned if is_subagent else {"forked_from_id": "parent"})
    child.entries[1:1] = [entry | {"timestamp": child.entries[0]["timestamp"]} for entry in parent.entries]
    tables = analyse_files(parent.write(tmp_path / "p.jsonl"), child.steps(13_000).write(tmp_path / "c.jsonl"))
    own = ("parent", "sub-agent 1") if is_subagent else ("child", "main")
    assert sorted(tables.steps.select("context_tokens", "task_id", "thread").rows()) == [
        (10_000, "parent", "main"),
        (12_000, "parent", "main"),
        (13_000, *own),
    ]


def test_the_telemetry_of_a_codex_subagent_joins_the_session_that_its_transcript_names(path, tmp_path):
    spawned = {"subagent": {"thread_spawn": {"parent_thread_id": "s1"}}}
    Codex().steps(10_000).write(path)
    Codex("child", at=100, source=spawned).steps(2_000).write(path.with_name("child.jsonl"))
    said = {"conversation.id": "child", "input_token_count": 2_000, "output_token_count": 50}
    with Store(tmp_path / "store") as store:
        store.add(to_rows([log("codex.sse_event", said, at=110)]))
    sawtooth.ingest(path.parent, store=store.folder)
    tasks = sawtooth.load(store.folder).tasks
    assert tasks.select("task_id", "input_tokens", "subagent_runs").rows() == [("s1", 12_000, 1)]


def test_going_back_to_the_first_message_is_no_compaction(path):
    session = Claude().steps(10_000, 90_000)
    session.leaf = None
    assert cuts(analyse_files(session.say().steps(30_000, 32_000).write(path))) == []


def test_pis_aborted_calls_are_no_steps_and_its_rewritten_history_counts_once(path):
    session = Pi().steps(10_000).reply({"input": 0, "output": 0}, stopReason="aborted").say().steps(12_000)
    for entry in session.entries[1:]:
        session.add("message", message=entry["message"])
    tables = analyse_files(session.steps(14_000).write(path))
    assert curve(tables) == [10_000, 12_000, 14_000]
    assert (task(tables)["tool_calls"], tables.calls["failed"].sum()) == (3, 1)


def test_openclaw_is_told_from_pi_and_its_deliveries_are_no_calls(path):
    session = Pi().steps(10_000).reply({"input": 0}, provider="openclaw", model="delivery-mirror", stopReason="stop")
    tables = analyse_files(session.write(path))
    assert (task(tables)["agent"], tables.calls["emitter"].to_list()) == ("openclaw", ["openclaw"])


def test_gemini_clis_older_document_and_its_subagents(path):
    main = Gemini().steps(10_000, 12_000)
    header, *entries = main.entries
    Gemini("inner", at=4, kind="subagent").steps(2_000).write(path.parent / "s1" / "inner.jsonl")
    messages = list({entry["id"]: entry for entry in entries}.values())
    path.with_suffix(".json").write_text(json.dumps(header | {"messages": messages}, indent=2))
    assert curves(analyse_files(path.parent)) == {"main": [10_000, 12_000], "sub-agent 1": [2_000]}


def test_gemini_clis_masking_clears_and_a_quoted_snapshot_is_no_summary(path):
    session = Gemini().steps(10_000, 60_000)
    masked = [{"functionResponse": {"response": {"output": "<tool_output_masked>..."}}}]
    patch = {"$patch": {"updates": [{"toolCalls": [session.entries[3]["toolCalls"][0] | {"result": masked}]}]}}
    session.entries.append(patch)
    session.steps(55_000).entries.append(patch)
    tables = analyse_files(session.say("What is a <state_snapshot>?").steps(57_000).write(path))
    assert cuts(tables) == [(2, "clear", "marker")]
    assert set(tables.tool_calls["result_chars"]) == {300}


def test_a_codex_command_failed_unless_its_exit_code_is_zero(tmp_path):
    session = Codex()
    for number, code in enumerate((0, "0", 1, "2"), 1):
        session.step(10_000 * number)
        call = next(entry["payload"] for entry in reversed(session.entries) if "call_id" in entry["payload"])
        session.event("exec_command_end", call_id=call["call_id"], exit_code=code)
    assert analyse_files(session.write(tmp_path / "s.jsonl")).tool_calls["failed"].to_list() == [
        False,
        False,
        True,
        True,
    ]
