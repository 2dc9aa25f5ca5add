"""What `--local` keeps between runs, and the follower between looks, never differs from reading everything anew."""

import errno
import json
import os
import random
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from building import SECRET, START
from format_samples import sample
from sawtooth import kept_report, local
from sawtooth.local import cache, mirror
from sawtooth.local.following import Follower
from sawtooth.query import Query
from sawtooth.settings import Settings
from sawtooth_ingest import tail
from sawtooth_ingest.files import named
from sawtooth_ingest.formats.transcripts import ClaudeCode
from sawtooth_ingest.keep import Keep
from sawtooth_ingest.load import Loader
from sawtooth_ingest.store import Store
from transcribing import Claude, Codex, Gemini, Pi

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("home")]
PASSES = [{"type": kind, "input_tokens": 9, "output_tokens": 9} for kind in ("advisor_message", "message")]


def no_progress(_):
    return nullcontext(lambda size: None)


def held(store):
    with store.connect() as connection:
        spans = connection.sql("FROM spans ORDER BY trace_id, span_id").fetchall()
        evidence = """SELECT service, provider, sum(calls) AS calls, sum(proofs), sum(against) FROM cache_evidence
                      GROUP BY ALL HAVING sum(calls) > 0 ORDER BY ALL"""
        return spans, connection.sql(evidence).fetchall()


def fresh(folder):
    with Store(folder) as store:
        with Loader(store) as loader:
            results = list(loader.read_unsifted(named(local.states(local.find()))))
        return held(store), results


def contents(home, repository):
    """The files that a home may have, whole: among them a fork, and a sub-agent that its parent's file relays."""
    original = Claude("a").steps(1_000, 2_000).step(2_500, usage={"input_tokens": 9, "iterations": PASSES})
    helper = Claude("h", sessionId="a", isSidechain=True, agentId="h1").steps(3_000, 4_000)
    fork = Claude("f", at=100).steps(5_000)
    fork.entries[:0] = [entry | {"sessionId": "f", "forkedFrom": {"sessionId": "a"}} for entry in original.entries]
    for entry in helper.entries[:3]:
        original.add("progress", data={"type": "agent_progress", "agentId": "h1", "message": entry})
    for title in ("one", "two"):
        original.entries.append({"type": "ai-title", "sessionId": "a", "aiTitle": title})
        original.compact().steps(6_000)
    sessions = {
        ".claude/projects/p/a.jsonl": original,
        ".claude/projects/p/a/subagents/agent-h1.jsonl": helper,
        ".claude/projects/p/f.jsonl": fork,
        ".claude/projects/q/w.jsonl": Claude("w", cwd=str(repository / "src")).steps(7_000),
        ".codex/sessions/b.jsonl": Codex("b").steps(2_000, 3_000).answer(3_500).compact().steps(1_000),
        ".gemini/tmp/shop/chats/c.jsonl": Gemini("c").steps(3_000, 4_000),
        ".pi/agent/sessions/d.jsonl": Pi("d").steps(4_000).add("custom", customType="openclaw.x").steps(5_000),
    }
    whole = {home / name: session.write(home / name).read_bytes() for name, session in sessions.items()}
    for path in whole:
        path.unlink()
    return whole


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_after_any_changes_the_kept_store_is_that_of_a_fresh_read(home, tmp_path, seed):
    chance, git = random.Random(seed), tmp_path / "repository/.git"
    whole = contents(home, git.parent)
    for turn in range(12):
        for path in chance.sample(list(whole), chance.choice([1, 1, 2, 4]) if turn else 5):
            match chance.choice(["whole", "whole", "cut", "rewrite", "delete", "copy", "git", "other"]):
                case "whole":
                    path.write_bytes(whole[path])
                case "cut":
                    path.write_bytes(whole[path][: chance.randrange(len(whole[path]))])
                case "rewrite" if path.exists():  # to the same size and time
                    before = path.stat()
                    path.write_bytes(path.read_bytes().replace(b"500", b"%d" % chance.randrange(100, 500)))
                    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
                case "delete":
                    path.unlink(missing_ok=True)
                case "copy":
                    path.write_bytes(chance.choice(list(whole.values())))
                case "git":
                    git.rmdir() if git.exists() else git.mkdir(parents=True)
                case "other":
                    path.write_bytes(chance.choice([b'{"a": 1}\n', sample("otlp_traces.pb")]))
        with Store(tmp_path / "kept") as store:
            files = mirror.update(store, tmp_path / "index", local.states(local.find()), Keep(), no_progress)
            kept = held(store), [result for file in files for result in file.results]
        assert kept == fresh(tmp_path / f"fresh{turn}"), turn


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_the_follower_stores_what_loading_each_changed_file_whole_would(home, tmp_path, seed):
    chance, whole = random.Random(seed), contents(home, tmp_path)
    sizes = dict.fromkeys(whole, 0)
    with Store(tmp_path / "followed") as store:
        follower = Follower(store, Settings())
        for _ in range(8):
            for path in chance.sample(list(whole), 5):
                sizes[path] += chance.randrange(len(whole[path]) // 3)
                if chance.random() < 0.1:
                    whole[path] = whole[path].replace(b"500", b"600")
                if chance.random() < 0.1:
                    sizes[path] //= 2
                path.write_bytes(whole[path][: sizes[path]])
            follower.catch_up()
            with Store(tmp_path / "whole") as other:
                Follower(other, Settings()).catch_up()
                assert held(store) == held(other)


@pytest.fixture
def entries_read(monkeypatch):
    seen, read = [], ClaudeCode.read
    monkeypatch.setattr(ClaudeCode, "read", lambda self, line: seen.append(line.uuid) or read(self, line))
    return seen


def uuids(entries):
    return [entry.get("uuid") for entry in entries]


def test_a_tail_reads_only_new_lines_and_names_a_bad_one(tmp_path, entries_read):
    session, path = Claude().steps(1_000), tmp_path / "a.jsonl"
    own = tail.Tail(str(session.write(path)))
    assert len(own.read()[0]) == 2
    entries_read.clear()
    session.steps(2_000).entries.insert(5, {"type": "assistant", "message": {}})
    session.write(path)
    spans, result = own.read()
    assert ([span.name for span in spans], entries_read) == (["call", "tool"], uuids(session.entries[4:]))
    assert [problem.place for problem in result.problems] == ["line 6"]


@pytest.fixture
def session(home):
    session = Claude().steps(1_000, 2_000)
    session.path = session.write(home / ".claude/projects/p/a.jsonl")
    return session


@pytest.fixture
def answer(command):
    """The JSON of a command with `--local`, without the time of asking."""

    def ask(*words):
        status, output, errors = command(*words, "--local", "--format", "json")
        assert status == 0, errors
        result = json.loads(output, parse_float=lambda text: round(float(text), 9))
        return result | {"generated_at": None} if words[0] == "report" else result

    return ask


def test_only_the_file_that_grew_is_read_again(answer, session, entries_read):
    Claude("h", sessionId="s1", isSidechain=True, agentId="h").steps(900).write(session.path.with_name("h.jsonl"))
    before = answer("report")
    entries_read.clear()
    assert (answer("report"), bool(answer("spend")), entries_read) == (before, True, [])
    session.steps(3_000).write(session.path)
    grown = answer("report")
    assert entries_read == uuids(session.entries)
    shutil.rmtree(cache.folder())
    assert before != grown == answer("report")


def test_other_flags_settings_or_homes_get_their_own_answer(answer, session, home, monkeypatch):
    usual = answer("report")
    assert answer("report", "--agent", "codex")["agents"] == []
    assert answer("report") == usual
    Path("sawtooth.toml").write_text('timezone = "Asia/Tokyo"')
    assert answer("report")["timezone"] == "Asia/Tokyo"
    Pi().steps(5_000).write(home / "other/projects/a.jsonl")
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(home / "other"))
    assert [agent["agent"] for agent in answer("report")["agents"]] == ["pi"]


def test_the_cache_is_private_and_holds_previews_only_while_they_are_asked_for(answer, session):
    session.add("assistant", isApiErrorMessage=True, message={"model": "<synthetic>", "content": SECRET})
    session.write(session.path)
    for is_asked in (True, False):
        Path("sawtooth.toml").write_text(f"previews = {str(is_asked).lower()}")
        answer("report")
        with Store(cache.folder() / "store") as store:
            assert (SECRET in str(held(store))) == is_asked
    assert cache.folder().stat().st_mode & 0o077 == 0


def test_another_reader_reads_everything_again(answer, session, entries_read, monkeypatch):
    answer("report")
    for module in (mirror, kept_report):
        monkeypatch.setattr(module, "code_version", lambda *_: "newer")
    answer("report")
    assert entries_read == 2 * uuids(session.entries)


def test_a_kept_report_repeats_its_warnings_and_status(command, session):
    session.path.write_text("{broken\n" + session.path.read_text())
    first = command("report", "--local")
    assert (first[0], "line 1: the entry was skipped" in first[2]) == (2, True)
    assert command("report", "--local") == first


def test_a_file_that_the_system_failed_to_open_is_tried_again(command, session, monkeypatch):
    def failing(path, *arguments, open=Path.open, **options):
        if path == session.path:
            raise OSError(errno.EIO, "Input/output error")
        return open(path, *arguments, **options)

    with monkeypatch.context() as patched:
        patched.setattr(Path, "open", failing)
        assert command("report", "--local")[0] == 2
    assert command("report", "--local")[0] == 0


def test_a_kept_report_sees_that_a_folder_has_become_part_of_a_repository(answer, home, tmp_path):
    Claude(cwd=str(tmp_path / "shop/src")).steps(1_000).write(home / ".claude/projects/p/a.jsonl")
    assert answer("report", "--project", "shop")["tasks"] == 0
    (tmp_path / "shop/.git").mkdir(parents=True)
    assert answer("report", "--project", "shop")["tasks"] == 1


def test_a_report_with_a_running_session_is_kept_until_that_falls_idle(answer, home):
    now = datetime.now(UTC)
    Claude(at=(now - START).total_seconds() - 60).steps(1_000).write(home / ".claude/projects/p/a.jsonl")
    assert answer("report")["running_tasks"] == 1
    printed = cache.read(cache.folder() / "report", kept_report._OfTranscripts).printed
    idle = now + timedelta(minutes=Settings().idle_minutes)
    assert printed.at(idle - timedelta(minutes=1), UTC)
    assert printed.at(idle, UTC) is None


@pytest.mark.slow
@pytest.mark.parametrize("name", ["index", "report", "store/store.duckdb", "."])
def test_damage_to_the_cache_costs_only_time(answer, session, name):
    expected, path = (answer("report"), answer("spend")), cache.folder() / name
    shutil.rmtree(path) if path.is_dir() else path.unlink()
    assert (answer("report"), answer("spend")) == expected
    shutil.rmtree(path, ignore_errors=True)
    path.write_bytes(b"damaged")
    assert (answer("report"), answer("spend")) == expected


def test_the_cache_may_be_deleted_while_it_is_in_use(answer, session, monkeypatch):
    load = Query.load

    def deleting(query, **options):
        shutil.rmtree(cache.folder(), ignore_errors=True)
        return load(query, **options)

    monkeypatch.setattr(Query, "load", deleting)
    assert answer("report")["tasks"] == 1


@pytest.mark.slow
def test_runs_at_once_agree_and_the_next_needs_no_analysis(session, tmp_path):
    def report(*options):
        command = [sys.executable, *options, "-m", "sawtooth", "report", "--local"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)

    with ThreadPoolExecutor(2) as pool:
        first, second = (run.result() for run in [pool.submit(report), pool.submit(report)])
    again = report("-X", "importtime")
    assert "1 task" in first.stdout
    assert first.stdout == second.stdout == again.stdout
    imported = {line.rpartition("|")[2].strip() for line in again.stderr.splitlines()}
    assert "sawtooth.kept_report" in imported
    assert imported.isdisjoint({"polars", "duckdb", "pyarrow", "numpy"})
