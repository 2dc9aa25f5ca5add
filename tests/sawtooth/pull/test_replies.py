"""Pulling from a server whose replies are set by the test."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest

NOW_NS = time.time_ns()
PHOENIX_SPAN = {"context": {"trace_id": "a" * 32, "span_id": "b" * 16}, "span_kind": "LLM", "name": "chat"}
PHOENIX_SPAN |= dict.fromkeys(("start_time", "end_time"), "2026-01-01T00:00:00Z")


@pytest.fixture
def pull(command, tmp_path):
    """Each reply is named by the end of its path. It is JSON, a text, a status, or a function of the query."""
    replies = {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            url = urlsplit(self.path)
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            reply = replies.get(url.path.rpartition("/")[2].replace("-", "_"), 404)
            reply = reply(parse_qs(url.query)) if callable(reply) else reply
            self.send_response(reply if isinstance(reply, int) else 200)
            self.send_header("Content-Type", "text/html" if reply == "<html>" else "application/json")
            self.end_headers()
            self.wfile.write((reply if isinstance(reply, str) else json.dumps(reply)).encode())

        def do_POST(self):
            self.do_GET()

        def log_message(self, *_):
            pass

    def run(kind, **given):
        replies.update(given, get_by_name={"experiment": {"experiment_id": "1"}})
        source = f"[sources.p]\nkind = '{kind}'\nurl = 'http://127.0.0.1:{server.server_port}'"
        (tmp_path / "sawtooth.toml").write_text(source)
        status, output, errors = command("pull")
        return status, output + errors

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield run
        server.shutdown()


@pytest.mark.parametrize(
    ("kind", "replies"),
    [
        ("langfuse", {"observations": {"data": [], "meta": {"cursor": "x"}}}),
        ("mlflow", {"search": {"next_page_token": "x"}}),
        ("phoenix", {"spans": {"data": [], "next_cursor": "x"}}),
        ("phoenix", {"spans": {"data": [PHOENIX_SPAN]}, "span_annotations": {"data": [], "next_cursor": "x"}}),
    ],
)
def test_a_cursor_that_repeats_ends_the_pull(pull, kind, replies):
    status, said = pull(kind, **replies)
    assert (status, "round in a circle" in said) == (3, True)


def test_annotations_that_are_cut_short_fail_the_pull_and_come_with_the_next(pull):
    status, said = pull("phoenix", spans={"data": [PHOENIX_SPAN]}, span_annotations='{"data": [{"na')
    assert (status, "cut short" in said) == (3, True)
    row = {"span_id": "b" * 16, "name": "ok", "result": {"score": 1}, "updated_at": "2026-01-02T00:00:00Z"}
    status, said = pull("phoenix", span_annotations={"data": [row]}, session_annotations="<html>", trace_annotations="<html>")  # fmt: skip
    assert (status, "1 new span and 1 new score" in said) == (0, True)


def test_mlflow_gives_spans_by_its_published_api_and_the_rest_by_its_pages(pull):
    def spans(trace_id):
        common = {"trace_id": trace_id[3:], "name": "step", "start_time_unix_nano": NOW_NS}
        return [common | {"span_id": f"{number + 1:016x}"} for number in range(count)]

    def batch_get(query):
        traces = [{"trace_info": {"trace_id": id_}, "spans": spans(id_)} for id_ in query["trace_ids"]]
        return 500 if ids[2] in query["trace_ids"] else {"traces": traces}

    count, ids = 1, [f"tr-{digit * 32}" for digit in "abc"]
    status, said = pull("mlflow", search={"traces": [{"trace_id": id_} for id_ in ids]}, batchGet=batch_get)
    assert (status, "2 new spans" in said, f"{ids[2]}: its spans cannot be had" in said) == (2, True, True)
    artifact = lambda query: {"spans": spans(ids[2])} if query["request_id"] == ids[2:] else 403  # noqa: E731
    assert pull("mlflow", get_trace_artifact=artifact) == (0, "p: 1 new span and 0 new scores.\n")
    count = 2  # late spans, under the same summaries
    assert pull("mlflow") == (0, "p: 3 new spans and 0 new scores.\n")
