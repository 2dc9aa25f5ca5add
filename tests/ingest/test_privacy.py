"""By default no secret reaches the store, its cache or an export."""

import json
import shutil
import stat
import subprocess
from pathlib import Path

import duckdb
import pytest

import sawtooth
from building import agent, as_otlp, chat, node, refused, tool, trace
from sawtooth_analysis.loading import cache
from sawtooth_ingest.keep import Keep
from sawtooth_ingest.privacy import as_title, hashed
from sawtooth_ingest.rows import to_rows
from sawtooth_ingest.store import Store
from sawtooth_ingest.targets import target
from transcribing import Claude, Codex

MARK = "swordfish"  # in every planted secret, and by itself it looks like a label
PLANTED = {
    "api_key": f"sk-{MARK}",
    "db.pw": MARK,
    "x": MARK,
    "http.request.header.authorization": f"Bearer {MARK}",
    "db.connection_string": f"postgres://app:{MARK}@db/shop",
    "url.full": f"https://api.example.com/v1?token={MARK}",
    "user.email": f"{MARK}@example.com",
    "user.name": MARK,
    "userPrompt": f"fix {MARK}",
    "task": MARK,
    "status": f"the card of {MARK} was declined",
    "app.version": f"ghp_{MARK}0123456789",
    "session.id": f"{MARK}@example.com",
    f"users.{MARK}@example.com": 1,
    "user.profile.name": MARK,
    "app.config": f"app:{MARK}@db",
    "card": 4111_1111_1111_1111,
    "login.pin": 73_914_562,
}


def planted_spans():
    return trace(
        agent(
            chat(1_000, more=PLANTED),
            tool("Bash", {"command": f"API_KEY={MARK} curl -H 'X-Key: {MARK}' https://example.com"}),
            tool("Write", {"file_path": f"/home/{MARK}/notes.txt", "content": MARK}),
            node(f"SELECT * FROM users WHERE name = '{MARK}'", {"gen_ai.operation.name": "execute_tool"}),
            node(f"GET /reset/{MARK}"),
            node(
                "judge", {"gen_ai.evaluation.name": "tone", "gen_ai.evaluation.score.label": f"it was rude to {MARK}"}
            ),
            refused(f"password {MARK} was refused"),
            chat(2_000),
            more=PLANTED,
        ),
        resource={"service.name": "shop", "process.command_line": f"agent --key {MARK}"},
    )


def write(path, spans):
    Path(path).write_text("\n".join(map(as_otlp, spans)))
    return path


def stored(folder):
    """Every value in the store, and the bytes of every file, since text can outlive its row."""
    with duckdb.connect(Path(folder) / "store.duckdb", read_only=True) as connection:
        tables = [name for (name,) in connection.execute("SHOW TABLES").fetchall()]
        rows = str([connection.table(name).fetchall() for name in tables])
    return rows + str([path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()])


def test_planted_secrets_are_in_no_store_cache_or_export(command, monkeypatch):
    monkeypatch.setattr(cache, "_UNCACHED_SPANS", 0)
    assert command("ingest", write("traces.jsonl", planted_spans()))[0] == 0
    found = "".join(command("export", table, "--format", "json")[1] for table in ("tasks", "calls", "tool_calls"))
    assert '"curl"' in found
    assert list(Path(".sawtooth/store.cache").glob("*.zip"))
    found += stored(".sawtooth")
    assert not [secret for secret in (MARK, "4111111111111111", "73914562") if secret in found]


def attributes(keep=Keep(), **values):
    return json.loads(to_rows(trace(node("work", values)), keep)["attributes"][0].as_py())


def test_labels_are_kept_and_the_rest_is_hashed():
    labels = {"app.version": "2.1.0+3fa9c1d2e4", "deployment.environment.name": "eu-prod", "promptVariant": "terse B"}
    labels |= {
        "ticket.id": "SHOP-12",
        "judged": "passed",
        "score": "0.83",
        "retries": 3,
        "cached": True,
        "ab": "control",
    }
    assert attributes(**labels, **{"customer.tier": "gold"}) == labels | {"customer.tier": "gold"}
    texts = {"db.config": "swordfish", "mode": "admin:swordfish", "patient.status": "ill", "job.id": "my pin is 1"}
    assert attributes(**texts) == {name: hashed(text) for name, text in texts.items()}
    assert attributes(customer="Acme", note="long " * 99) == {"customer": hashed("Acme"), "note": hashed("long " * 99)}


@pytest.mark.parametrize(
    ("key", "column", "values"),
    [
        ("gen_ai.agent.version", "version", ["1.0+202612301200", "v2 (beta)", "2026-12-01T09:30:00Z", "3fa9c1d2e4b5a6c7d8e9f0a1b2c3d4e5f6a7b8c9", "shop@1.2.3"]),
        ("gen_ai.agent.name", "agent", ["sk-planner-v2", "ASIA-support-agent", "Basic Agent2", "Senior Data Researcher", "客服助手", "token-counter"]),
        ("gen_ai.request.model", "model", ["claude-opus-4-6[1m]", "claude-3-5-sonnet@20240620", "us.anthropic.claude-opus-4-6-v1:0", "Qwen/Qwen3-235B-A22B"]),
        ("gen_ai.conversation.id", "conversation_id", ["019dc0d3-6b22-7052-b168-4487a38e0f4d", "thread_a1B2c3D4e5F6g7H8", "SHOP-12", "1700000000.123456"]),
    ],
)  # fmt: skip
def test_names_that_people_choose_stay_readable(key, column, values):
    rows = to_rows(
        [span for value in values for span in trace(chat(1_000, more={key: value, "gen_ai.response.model": None}))]
    )
    assert rows[column].to_pylist() == values
    assert [json.loads(kept)[key] for kept in rows["attributes"].to_pylist()] == values


@pytest.mark.parametrize(
    ("title", "kept"),
    [
        ("Fix token refresh in OAuth2 login", "Fix token refresh in OAuth2 login"),
        ("Set the password to hunter2 on staging", "Set the password to … on staging"),
        ("Change the db password: swordfish for now", "Change the db password: … for now"),
        ("Refund card 4111 1111 1111 1111 of me@example.com", "Refund card … of …"),
    ],
)
def test_a_title_loses_what_may_be_secret(title, kept):
    assert as_title(title) == kept


def test_outcomes_find_a_task_by_an_address_that_is_never_stored(command):
    runs = [
        trace(agent(chat(1_000), more={"session.id": f"{name}@example.com"}), at=n)
        for n, name in enumerate((MARK, "b"))
    ]
    command("ingest", write("traces.jsonl", [span for run in runs for span in run]))
    Path("outcomes.csv").write_text(f"conversation_id,success\n{MARK.title()}@example.com,true\nb@example.com,false")
    command("outcomes", "outcomes.csv")
    assert sawtooth.load().tasks["success"].to_list() == [True, False]
    assert MARK not in stored(".sawtooth")
    command("outcomes", "--remove", f"{MARK}@example.com")
    assert sawtooth.load().tasks["success"].to_list() == [None, False]


def test_the_write_ahead_log_is_private_and_holds_no_secret(tmp_path):
    (tmp_path / "other file").touch()
    with Store(tmp_path) as store, store.connect():
        store.add(to_rows(planted_spans()))
        log = tmp_path / "store.duckdb.wal"
        assert (is_private(log), b"curl" in log.read_bytes(), MARK.encode() in log.read_bytes()) == (True, True, False)


def test_attributes_can_be_named_to_keep():
    assert attributes(Keep(attributes=("cust*",)), customer="Acme") == {"customer": "Acme"}
    assert attributes(Keep(ids=("a", "b")), a="T-1", b="me@example.com") == {"a": "T-1", "b": hashed("me@example.com")}


def test_an_attribute_named_only_after_loading_still_groups_compares_and_takes_outcomes(command):
    runs = [trace(agent(chat(1_000), more={"customer": name}), at=n) for n, name in enumerate(["Acme", "Bolt"] * 2)]
    command("ingest", write("traces.jsonl", [span for run in runs for span in run]))
    compared = sawtooth.load().compare("customer", before="Acme", after="Bolt")["agents"][0]
    assert (compared["before"], compared["tasks_before"], compared["tasks_after"]) == ("Acme", 2, 2)
    Path("sawtooth.toml").write_text('task_by = "customer"')
    Path("outcomes.csv").write_text("task_id,success\nAcme,true\nBolt,false")
    assert "2 tasks" in command("outcomes", "outcomes.csv")[1]
    assert sawtooth.load().tasks.select("llm_calls", "success").rows() == [(2, True), (2, False)]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"file_path": "/home/me/shop/src/cart.py"}, "src/cart.py"),
        ({"path": "/home/me/.ssh/config"}, "…/.ssh/config"),
        ({"path": "C:\\Users\\me\\notes.txt"}, "…/notes.txt"),
        ({"path": "mail/me@example.com/1.eml"}, f"mail/{hashed('me@example.com')}/1.eml"),
        ({"path": "what is the password of the shop?"}, None),
        ({"file": "password is swordfish"}, None),
        ({"path": "/v1/reset/abcdefghijklmnopqrstuvwxyz"}, f"…/reset/{hashed('abcdefghijklmnopqrstuvwxyz')}"),
        ("*** Begin Patch\n*** Update File: src/cart.py\n+password", "src/cart.py"),
        ({"command": "git commit -m 'the password'"}, "git commit"),
        ({"command": "echo swordfish | login"}, "echo"),
        ({"command": "cd /srv && export KEY='a b'\nPW=sword\\ fish timeout 5 ./bin/deploy swordfish"}, "deploy"),
        ({"command": "KEY=$(cat swordfish); uv run pytest"}, "uv run"),
        ({"command": "# swordfish\npython3 -m pytest -q"}, "python3 -m pytest"),
        ({"command": ["bash", "-lc", "go test ./..."]}, "go test"),
        ({"cmd": "'swordfish"}, None),
        ({"cmd": "KEY=`echo swordfish | base64`; KEYS=(swordfish b); make"}, "make"),
        ({"cmd": "source /dev/stdin <<END\nswordfish\nEND"}, None),
        ({"cmd": "1password swordfish"}, None),
        ({"url": "https://me:swordfish@example.com/a?token=swordfish"}, "example.com"),
        ({"query": "swordfish"}, None),
    ],
)
def test_a_target_says_which_file_or_program_and_no_more(arguments, expected):
    assert target(arguments, "/home/me/shop") == expected


def test_a_transcript_gives_targets_and_what_people_know_a_session_by(tmp_path):
    claude = Claude(cwd="/home/me/shop/.worktrees/1", gitBranch="fix-cart").step(
        5_000, "/home/me/shop/.worktrees/1/a.py"
    )
    claude.say("[Request interrupted by user]")
    for title in ("Cart", f"Rotate sk-{MARK}0123456789 today"):
        claude.entries.append({"type": "ai-title", "aiTitle": title, "sessionId": "s1"})
    codex = Codex("s2", git={"branch": "main", "repository_url": "git@example.com:team/till.git"}).step(5_000, "b.py")
    codex.event("turn_aborted", reason="interrupted").event("thread_name_updated", thread_name="Till")
    sawtooth.ingest(claude.write(tmp_path / "a.jsonl"), codex.write(tmp_path / "b.jsonl"), store=tmp_path / "store")
    with duckdb.connect(tmp_path / "store/store.duckdb") as connection:
        found = connection.execute(
            """SELECT project, git_branch, release, max(title), max(target), count_if(kind = 'interrupt')
            FROM spans GROUP BY ALL ORDER BY ALL"""
        ).fetchall()
    assert found == [
        ("shop", "fix-cart", "2.1.200", "Rotate … today", "a.py", 1),
        ("till", "main", "0.118.0", "Till", "b.py", 1),
    ]


def is_private(path):
    return not stat.S_IMODE(Path(path).stat().st_mode) & 0o077


@pytest.mark.parametrize("folder", [".sawtooth", "."])
def test_the_store_is_private_and_git_leaves_it_out(command, monkeypatch, folder):
    monkeypatch.setattr(cache, "_UNCACHED_SPANS", 0)
    Path().chmod(0o755)
    subprocess.run(["git", "init", "-q"], check=True)
    command("ingest", write("traces.jsonl", trace(agent(chat(1_000)))), "--store", folder)
    command("report", "--store", folder)
    command("scrub", "--store", folder)
    command("report", "--store", folder)
    assert is_private(f"{folder}/store.duckdb")
    assert is_private(f"{folder}/store.cache")
    assert is_private(folder) == (folder != ".")
    staged = subprocess.run(["git", "add", "--dry-run", "."], check=True, capture_output=True, text=True).stdout
    assert ("traces.jsonl" in staged, "store." in staged) == (True, False)


def test_scrubbing_an_old_store_removes_its_text_and_changes_no_figure(command):
    shutil.unpack_archive(Path(__file__).parents[1] / "fixtures/stores/format-2.tar.xz", ".sawtooth")
    with duckdb.connect(".sawtooth/store.duckdb") as connection:
        connection.execute(
            """UPDATE spans SET error_preview = $1, arguments_preview = $2, resource = $3, name = 'tell ' || $1,
            evaluations = [{name: 'tone', score: 1, label: 'it was rude to ' || $1}]""",
            [MARK, json.dumps({"command": f"git push {MARK}"}), json.dumps(PLANTED)],
        )
        connection.execute("INSERT INTO outcomes VALUES ('task_id', ? || '@example.com', true, 9)", [MARK])
    Path(".sawtooth/reports").mkdir()
    for day, text in ((1, f"1 of 2 compactions met an error. For example: {MARK}"), (2, "All is well.")):
        Path(f".sawtooth/reports/2026-06-0{day}T000000Z-weekly.html").write_text(text)
    before = sawtooth.load().tasks
    assert MARK in stored(".sawtooth")

    assert command("scrub")[0] == 0
    assert MARK not in stored(".sawtooth")
    assert sawtooth.load().tasks.equals(before)
    assert set(sawtooth.load().tool_calls["target"]) == {"git push"}
    assert (is_private(".sawtooth"), len(list(Path(".sawtooth/reports").iterdir()))) == (True, 1)
    assert "from 0 spans" in command("scrub")[1]
