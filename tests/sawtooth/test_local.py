"""`--local`, always on a home folder that the test has filled."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest
import zstandard

import sawtooth
from launching import started, until
from sawtooth.local.following import Follower
from sawtooth.settings import Settings
from sawtooth_ingest.store import Store
from transcribing import Claude, Codex, Gemini, Pi

pytestmark = pytest.mark.usefixtures("home")


def snapshot(folder):
    return {path: path.stat().st_mtime_ns for path in [folder, *folder.rglob("*")]}


def test_a_report_finds_every_agent_says_where_it_looked_and_writes_nothing(command, home, tmp_path):
    Claude("a").steps(1_000).write(home / ".claude/projects/-shop/a.jsonl")
    Codex("b").steps(2_000).write(home / ".codex/sessions/2026/06/01/rollout-b.jsonl")
    Gemini("c").steps(3_000).write(home / ".gemini/tmp/shop/chats/session-c.jsonl")
    Pi("d").steps(4_000).write(home / ".pi/agent/sessions/--shop--/d.jsonl")
    Pi("e").steps(5_000).write(home / ".openclaw/agents/main/sessions/e.jsonl.reset.2026-06-02")
    (home / ".openclaw/agents/main/sessions/e.trajectory.jsonl").write_text('{"event": "start"}\n')
    before = snapshot(home)
    status, output, errors = command("report", "--local", "--format", "json")
    assert status == 0, errors
    agents = {agent["agent"] for agent in json.loads(output)["agents"]}
    assert agents == {"claude-code", "codex", "gemini-cli", "pi", "openclaw"}
    assert f"{home}/.claude/projects (Claude Code): 1 file" in errors
    assert "list prices, which a subscriber does not pay" in errors
    assert snapshot(home) == before
    assert not list(tmp_path.iterdir())


def test_nothing_is_read_without_the_flag(command, home):
    Claude().steps(1_000).write(home / ".claude/projects/-shop/a.jsonl")
    assert json.loads(command("report", "--format", "json")[1])["agents"] == []
    status, _, errors = command("ingest")
    assert (status, "add --local" in errors) == (2, True)


def test_finding_none_is_an_error(command, home):
    status, _, errors = command("report", "--local")
    assert status == 2
    assert f"{home}/.codex/sessions (Codex): none" in errors
    assert "No transcripts were found" in errors


def test_the_store_outlives_the_transcripts_and_is_filtered_by_project(command, home, monkeypatch):
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(home / "moved"))
    paths = [
        Claude(name, at, cwd=f"/work/{name}", version=version).steps(1_000).write(home / f"moved/projects/{name}.jsonl")
        for name, at, version in (("shop", 0, "2.1.1"), ("blog", 100, "2.1.2"))
    ]
    assert command("ingest", "--local")[0] == 0
    assert "0 new" in command("ingest", "--local")[1]
    for path in paths:
        path.unlink()
    tasks = json.loads(command("export", "tasks", "--project", "blog", "--format", "json")[1])
    assert [(task["task_id"], task["project"]) for task in tasks] == [("blog", "blog")]
    for key, sides in (("project", ("shop", "blog")), ("version", ("2.1.1", "2.1.2"))):
        [compared] = json.loads(command("compare", "--by", key, "--format", "json")[1])["agents"]
        assert (compared["before"], compared["after"]) == sides


def test_a_pruned_session_that_goes_on_comes_back_with_its_sub_agents(command, home, tmp_path):
    session, helper = Claude().steps(1_000), Claude("helper", sessionId="s1", isSidechain=True, agentId="a1")
    path = session.write(home / ".claude/projects/-shop/s1.jsonl")
    helper.steps(3_000).write(path.parent / "s1/subagents/agent-a1.jsonl")
    Claude("over").steps(5_000).write(path.with_name("over.jsonl"))
    with Store(tmp_path / ".sawtooth") as store:
        follower = Follower(store, Settings())
        follower.catch_up()
    assert command("prune", "--older-than", "1d")[1].startswith("Removed 2 of 2")
    session.steps(2_000).write(path)
    with store:
        follower.catch_up()
    assert sawtooth.load().tasks.select("task_id", "llm_calls", "subagent_runs").rows() == [("s1", 3, 1)]


@pytest.mark.slow
def test_the_server_follows_a_transcript_as_it_grows(home, tmp_path):
    def curve():
        return sawtooth.load(tmp_path / ".sawtooth").steps["context_tokens"].to_list()

    session, path = Claude().steps(1_000), home / ".claude/projects/-shop/a.jsonl"
    session.write(path)
    with started(tmp_path, "serve", "--local") as server:
        server.wait_for("Press Ctrl-C")
        until(lambda: curve() == [1_000])
        session.steps(2_000).write(path)
        until(lambda: curve() == [1_000, 2_000])
        assert server.stop() == 0


def openclaw_database(home):
    """Its table of entries as OpenClaw 2026.9.6 creates it."""
    (path := home / ".openclaw/agents/main/agent/openclaw-agent.sqlite").parent.mkdir(parents=True)
    database = sqlite3.connect(path, isolation_level=None)
    database.execute("PRAGMA journal_mode = WAL")
    database.execute("CREATE TABLE transcript_events (session_id TEXT, seq INTEGER, event_json TEXT, event_zstd BLOB)")
    return database


def insert(database, session, start=0):
    for seq, entry in list(enumerate(map(json.dumps, session.entries)))[start:]:
        columns = (None, zstandard.compress(entry.encode())) if seq % 2 else (entry, None)
        database.execute("INSERT INTO transcript_events VALUES (?, ?, ?, ?)", (session.session, seq, *columns))


def test_openclaws_database_is_read_and_left_as_it_is(command, home):
    with closing(openclaw_database(home)) as database:
        insert(database, Pi("a").steps(1_000, 2_000))
        insert(database, Pi("b").steps(4_000))
    before = snapshot(home)
    assert command("ingest", "--local")[0] == 0
    tasks = sawtooth.load().tasks.sort("task_id")
    assert tasks["task_id", "agent", "input_tokens"].rows() == [("a", "openclaw", 3_000), ("b", "openclaw", 4_000)]
    assert snapshot(home) == before

    status, _, errors = command("ingest", shutil.make_archive("packed", "zip", home / ".openclaw"))
    assert (status, "only from a folder on disk" in errors) == (2, True)


def test_openclaws_database_is_followed_while_it_is_open(home, tmp_path):
    with closing(openclaw_database(home)) as database, Store(tmp_path / ".sawtooth") as store:
        follower, session = Follower(store, Settings()), Pi("a").steps(1_000)
        insert(database, session)
        follower.catch_up()
        written = len(session.entries)
        insert(database, session.steps(2_000), written)
        follower.catch_up()
    assert sawtooth.load(store.folder).tasks["input_tokens"].to_list() == [3_000]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("CREATE TABLE session_transcript_cold_archives AS SELECT 'b' AS session_id", "cold storage (1)"),
        ("ALTER TABLE transcript_events RENAME event_zstd TO event_brotli", "does not know"),
        ("DROP TABLE transcript_events", "does not know"),
    ],
)
def test_sessions_of_openclaw_that_cannot_be_read_are_an_error(command, home, change, message):
    with closing(openclaw_database(home)) as database:
        insert(database, Pi("a").steps(1_000))
        database.execute(change)
    status, _, errors = command("ingest", "--local")
    assert (status, message in errors) == (2, True)
