"""Pulling, from a mock of Langfuse that follows the API reference in its Python client, 5.3."""

import json
import subprocess
import threading
from base64 import b64encode
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest

import sawtooth
from building import MODEL, SECRET
from launching import COMMAND, environment, started, until
from sawtooth.notify.scheduling import jobs
from sawtooth.pull import api, langfuse
from sawtooth.settings import read_settings
from sawtooth_ingest.store import Store

NOW = datetime.now(UTC)
KEYS = {"LANGFUSE_PUBLIC_KEY": "pk-lf-1", "LANGFUSE_SECRET_KEY": SECRET}
GROUPS = {
    "core": ("id", "traceId", "startTime", "endTime", "parentObservationId", "type"),
    "basic": ("name", "sessionId"),
    "time": ("updatedAt",),
    "model": ("model",),
    "usage": ("usageDetails",),
}


def ago(hours):
    return (NOW - timedelta(hours=hours)).isoformat().replace("+00:00", "Z")


class Langfuse:
    """Before it answers, it calls `before` and uses up `refusals`. A refusal quotes the credentials."""

    def __init__(self):
        self.observations, self.scores, self.refusals, self.before, self.sent = [], [], [], lambda query: None, 0

    def task(self, number, hours, until=None, session=None):
        """Two calls, `hours` ago. Returns the root, which is not yet added."""
        common = {"traceId": f"{number:032x}", "sessionId": session, "updatedAt": ago(hours)}
        root = common | {
            "id": f"{number:015x}0",
            "type": "AGENT",
            "startTime": ago(hours + 0.01),
            "endTime": ago(until or hours),
        }
        for step in (1, 2):
            call = {
                "id": f"{number:015x}{step}",
                "parentObservationId": root["id"],
                "type": "GENERATION",
                "model": MODEL,
            }
            call |= dict.fromkeys(("startTime", "endTime"), ago(hours + 0.01 - step / 1000))
            self.observations.append(common | call | {"usageDetails": {"input": 1000 * step, "output": 20}})
        return root

    def fill(self, tasks):
        for number in range(1, tasks + 1):
            self.observations.append(self.task(number, number))

    def score(self, value, data_type, **subject):
        times = dict.fromkeys(("timestamp", "updatedAt"), datetime.now(UTC).isoformat())
        self.scores.append({"name": "correct", "value": value, "dataType": data_type, "subject": subject} | times)

    def answer(self, path, query):
        def within(time, since, until=None):
            time, since, until = (text and datetime.fromisoformat(text) for text in (time, since, until))
            return (not since or time >= since) and (not until or time < until)

        groups, limit = query.get("fields", "basic").split(","), int(query.get("limit", 50))
        if path == "/api/public/v3/scores":
            assert limit <= 100
            rows = [row for row in self.scores if within(row["timestamp"], query.get("fromTimestamp"))]
            return {"data": [row | ({} if "subject" in groups else {"subject": None}) for row in rows], "meta": {}}
        assert (path, limit <= 1000) == ("/api/public/v2/observations", True)
        rows = [
            row
            for row in self.observations
            if within(row["startTime"], query.get("fromStartTime"), query.get("toStartTime"))
        ]
        for condition in json.loads(query.get("filter", "[]")):
            assert (condition["type"], condition["operator"]) == ("datetime", ">=")
            rows = [row for row in rows if within(row[condition["column"]], condition["value"])]
        if "cursor" not in query:  # a page may be empty before the end
            return {"data": [], "meta": {"cursor": "9"}}
        keyed = {row["startTime"] + row["id"]: row for row in rows}
        keys = sorted((key for key in keyed if key < query["cursor"]), reverse=True)
        names = [name for group in ("core", *groups) for name in GROUPS.get(group, ())]
        self.sent += len(keys[:limit]) * ("usage" in groups)
        data = [{name: keyed[key].get(name) for name in names} for key in keys[:limit]]
        return {"data": data, "meta": {"cursor": keys[limit - 1]} if len(keys) > limit else {}}


@pytest.fixture
def backend(tmp_path, monkeypatch):
    mock = Langfuse()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            url, given = urlsplit(self.path), self.headers["Authorization"]
            mock.before(query := dict(parse_qsl(url.query)))
            is_known = given == "Basic " + b64encode(":".join(KEYS.values()).encode()).decode()
            status = mock.refusals.pop() if mock.refusals else 200 if is_known else 401
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(mock.answer(url.path, query) if status == 200 else [given, SECRET]).encode())

        def log_message(self, *_):
            pass

    for name, value in KEYS.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(api, "BACKOFF_SECONDS", 0)
    monkeypatch.setattr(langfuse, "PAGE_SPANS", 4)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        source = f"[sources.prod]\nkind = 'langfuse'\nurl = 'http://127.0.0.1:{server.server_port}/'\n"
        (tmp_path / "sawtooth.toml").write_text(f"[outcomes]\nevaluation = 'correct'\n{source}")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield mock
        server.shutdown()


def add_settings(folder, text):
    with (folder / "sawtooth.toml").open("a") as file:
        file.write(text)


def test_a_pull_fetches_what_is_new_long_or_late_and_little_else(command, backend):
    backend.fill(8)
    long_root = backend.task(20, hours=300, until=0.5)
    backend.observations.append(backend.task(21, hours=20, session="chat-1"))
    backend.refusals += [429, 503, 500]
    assert command("pull") == (0, "prod: 29 new spans and 0 new scores.\n", "")

    backend.sent = 0
    backend.observations.append(long_root)
    backend.score(True, "BOOLEAN", kind="trace", id=f"{8:032x}")
    backend.score(0, "NUMERIC", kind="observation", id=f"{7:015x}1", traceId=f"{7:032x}")
    backend.score("pass", "CATEGORICAL", kind="session", id="chat-1")
    backend.score("fail", "TEXT", kind="trace", id=f"{6:032x}")
    assert command("pull", "prod")[1] == "prod: 1 new span and 3 new scores.\n"
    assert backend.sent == 4  # that root, and the latest task again

    backend.task(22, hours=4.5)
    for row in backend.observations[-2:]:
        row["updatedAt"] = ago(0)
    assert command("pull")[1] == "prod: 2 new spans and 0 new scores.\n"
    tasks = sawtooth.load().tasks
    assert tasks.select("agent", "input_tokens", "running").rows() == [("prod", 3000, False)] * 11
    assert tasks["success"].to_list() == [None, True, True, False, *[None] * 7]
    assert tasks["ended_at"].max() == NOW - timedelta(hours=0.5)  # a score is no activity


def test_since_limits_the_first_pull_and_a_change_of_it_reads_again(command, backend, tmp_path):
    backend.fill(5)
    add_settings(tmp_path, "since = '3h'")
    assert command("pull")[1].startswith("prod: 6 new spans")
    (tmp_path / "sawtooth.toml").write_text((tmp_path / "sawtooth.toml").read_text().replace("3h", "1d"))
    assert command("pull")[1].startswith("prod: 9 new spans")


def test_observations_name_their_agents_and_a_label_may_say_correct(command, backend):
    for number, (name, label) in enumerate([("planner", "correct"), ("support", "Incorrect")], 1):
        backend.observations.append(backend.task(number, 5 - number) | {"name": name})
        backend.score(label, "CATEGORICAL", kind="trace", id=f"{number:032x}")
    command("pull")
    assert sawtooth.load().tasks.select("agent", "success").rows() == [("planner", True), ("support", False)]


def test_an_odd_record_costs_only_itself(command, backend):
    backend.fill(2)
    backend.observations[0]["traceId"] = None
    backend.observations[1]["name"] = "half an emoji \ud83d"
    backend.observations[3]["usageDetails"]["other"] = float("nan")
    status, output, errors = command("pull")
    assert (status, output) == (2, "prod: 5 new spans and 0 new scores.\n")
    assert errors == "prod, observation 0000000000000011: one observation was skipped: it has no trace id.\n"


@pytest.mark.parametrize(("refusals", "advice"), [([401], "Check LANGFUSE_PUBLIC_KEY and"), ([503] * 7, "asked 7 times"), ([302], "redirects")])  # fmt: skip
def test_a_refusal_says_what_to_do_and_no_key_is_shown_or_stored(command, backend, tmp_path, refusals, advice):
    backend.fill(1)
    backend.refusals += refusals
    status, _, errors = command("pull")
    assert (status, advice in errors, SECRET in errors) == (3, True, False)
    assert command("pull")[:2] == (0, "prod: 3 new spans and 0 new scores.\n")
    assert not any(SECRET.encode() in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


@pytest.mark.parametrize(
    ("text", "words", "message"),
    [
        ("", (), "Add [sources.NAME]"),
        ("[sources.a]\nkind = 'mlflow'\nurl = 'http://127.0.0.1'", ("b",), "The sources are: a."),
        ("[sources.a]\nkind = 'arize'", (), "one of: langfuse, mlflow, phoenix"),
        ("[sources.a]\nkind = 'phoenix'\nurl = 'localhost:6006'", (), "The url must be like"),
        (f"[sources.a]\nkind = 'phoenix'\nurl = 'http://me:{SECRET}@127.0.0.1'", (), "with no password"),
    ],
)
def test_a_mistake_is_named(command, tmp_path, text, words, message):
    add_settings(tmp_path, text)
    status, _, errors = command("pull", *words)
    assert (status, message in errors, SECRET in errors) == (2, True, False)


@pytest.mark.slow
def test_a_killed_pull_goes_on_with_nothing_lost_or_doubled(command, backend, tmp_path):
    backend.fill(200)
    bookmark, pages = tmp_path / ".sawtooth/sources/prod.json", iter(range(99))

    def delay_then_kill(query):
        if (page := next(pages)) == 1:
            threading.Event().wait(2.1)  # so that this page is followed by a checkpoint
        elif page == 2:
            process.kill()

    backend.before = delay_then_kill
    process = subprocess.Popen([*COMMAND, "pull"], cwd=tmp_path, env=environment())
    assert process.wait(120) == -9
    assert json.loads(bookmark.read_text())["cursor"]
    backend.before, backend.sent = lambda query: None, 0
    backend.observations.append(backend.task(300, hours=0.5))
    assert command("pull")[1] == "prod: 353 new spans and 0 new scores.\n"  # the first page had 250 of 600
    assert backend.sent < 600
    assert sawtooth.load().tasks["input_tokens"].to_list() == [3000] * 201


def test_a_schedule_pulls_first_and_says_when_its_data_is_stale(backend, hook, tmp_path):
    backend.observations.append(backend.task(1, hours=5))
    add_settings(tmp_path, f"[schedules.hourly]\ncron = '0 * * * *'\nnotify = '{hook.url}'\noutput = '{tmp_path}'\nformats = ['json']")  # fmt: skip
    with Store(tmp_path / "store") as store:
        _, hourly, _ = jobs(store, read_settings(tmp_path / "sawtooth.toml"))
        for hours, refusals in ((2, []), (1, []), (0, [503] * 7)):
            backend.refusals += refusals
            hourly.tick(NOW - timedelta(hours=hours))
    fresh, stale = hook.received
    assert [" on 1 task" in own["message"].splitlines()[0] for own in hook.received] == [True, True]
    assert "stale" not in json.dumps(fresh)
    assert stale["title"].endswith("(stale data)")
    assert "The data is stale: prod was last pulled at 20" in stale["message"].split("\n\n")[1]
    assert "HTTP status 503" in json.loads(max(tmp_path.glob("*-hourly.json")).read_text())["notes"][0]


@pytest.mark.slow
def test_the_server_pulls_as_soon_as_it_starts(backend, tmp_path):
    backend.fill(2)
    with started(tmp_path, "serve") as server:
        until(lambda: "Ran the pull of 'prod'. 6 new spans" in server.said(), seconds=50)
        assert server.stop() == 0
    assert SECRET not in server.said()
