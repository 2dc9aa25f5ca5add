"""`sawtooth pull` against real Phoenix and MLflow servers. Each starts once, since that takes far longer than a test."""

import json
import shutil
import time
from datetime import UTC, datetime
from random import Random

import pytest
import requests
from google.protobuf.json_format import ParseDict
from msgspec.structs import replace
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

import sawtooth
from building import START, agent, analyse, as_otlp, chats, sawing, trace
from launching import free_port, other_server, until
from sawtooth.pull import mlflow, phoenix

pytestmark = pytest.mark.slow
KEY = "a-key-of-more-than-thirty-two-characters-1"
FIGURES = ("agent", "steps", "compactions", "input_tokens", "cache_read_tokens", "cost_usd")
HOUR = 3_600


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"needs `{program}` on the path")


def export(url, spans, headers):
    request = ExportTraceServiceRequest()
    for span in spans:
        [resource] = json.loads(as_otlp(span))["resourceSpans"]
        record = resource["scopeSpans"][0]["spans"][0]
        ids = [bytes.fromhex(record.pop(name)) for name in ("traceId", "spanId", "parentSpanId")]
        added = ParseDict(resource, request.resource_spans.add()).scope_spans[0].spans[0]
        added.trace_id, added.span_id, added.parent_span_id = ids
    headers = headers | {"Content-Type": "application/x-protobuf"}
    requests.post(f"{url}/v1/traces", request.SerializeToString(), headers=headers).raise_for_status()


def check_pulls(command, tmp_path, source, send, judge):
    """A long task gets its root a day late, and an old task its score, which is then corrected."""
    (tmp_path / "sawtooth.toml").write_text(f"[outcomes]\nevaluation = 'correct'\n[sources.prod]\n{source}")
    start = (datetime.now(UTC) - START).total_seconds() - 48 * HOUR
    root, *steps = long = trace(sawing(Random(1), 60_000), at=start)
    short = [trace(agent(*chats(1000 + n, 2000)), at=start + (n + 20) * HOUR) for n in range(5)]
    spans = steps + [span for own in short for span in own]

    def pull():
        status, output, errors = command("pull")
        assert (status, errors) == (0, "")
        return output, sawtooth.load().tasks

    send(spans)
    assert pull()[0] == f"prod: {len(spans)} new spans and 0 new scores.\n"
    assert pull()[0] == "prod: 0 new spans and 0 new scores.\n"
    send([root])
    judge(short[0], True)
    output, tasks = pull()
    assert output == "prod: 1 new span and 1 new score.\n"
    direct = analyse(long, *short).tasks
    assert tasks.select(FIGURES).rows() == direct.select(FIGURES).rows()
    assert (tasks["ended_at"] - direct["ended_at"]).abs().max().total_seconds() < 0.001
    assert tasks["success"].to_list() == [None, True, None, None, None, None]
    time.sleep(1)  # on SQLite, Phoenix dates a score only to the second
    judge(short[0], False)
    assert pull()[1]["success"].to_list() == [None, False, None, None, None, None]
    return short


@needs("phoenix")
def test_phoenix(command, tmp_path, monkeypatch):
    port, signed = free_port(), {"Authorization": f"Bearer {KEY}"}
    url = f"http://127.0.0.1:{port}"
    settings = {"HOST": "127.0.0.1", "PORT": port, "GRPC_PORT": free_port(), "WORKING_DIR": tmp_path / "phoenix"}
    settings |= {"ENABLE_AUTH": True, "SECRET": KEY[::-1], "ADMIN_SECRET": KEY, "DISABLE_AGENT_ASSISTANT": True}
    settings |= dict.fromkeys(("TELEMETRY_ENABLED", "ALLOW_EXTERNAL_RESOURCES", "ENABLE_MCP_SERVER"), False)

    def send(spans):
        export(url, spans, signed)
        query = {"span_id": [span.span_id for span in spans], "limit": 1000}
        found = lambda: requests.get(f"{url}/v1/projects/default/spans", query, headers=signed).json()["data"]  # noqa: E731
        until(lambda: len(found()) == len(spans))  # it stores them after it has answered

    def annotate(kind, subject, passed):
        row = {f"{kind}_id": subject, "name": "correct", "annotator_kind": "CODE", "result": {"score": int(passed)}}
        requests.post(f"{url}/v1/{kind}_annotations?sync=true", json={"data": [row]}, headers=signed).raise_for_status()

    monkeypatch.setattr(phoenix, "PAGE_SPANS", 10)
    monkeypatch.setenv("PHOENIX_API_KEY", KEY)
    with other_server(tmp_path, ["phoenix", "serve"], port, **{f"PHOENIX_{k}": v for k, v in settings.items()}):
        source = f"kind = 'phoenix'\nurl = '{url}'"
        short = check_pulls(
            command, tmp_path, source, send, lambda own, passed: annotate("span", own[0].span_id, passed)
        )
        send(trace(agent(*chats(1000), more={"session.id": "chat-1"}), at=(datetime.now(UTC) - START).total_seconds()))
        annotate("trace", short[1][0].trace_id, True)
        annotate("session", "chat-1", True)
        assert command("pull")[:2] == (0, "prod: 2 new spans and 2 new scores.\n")
        assert sawtooth.load().tasks["success"].to_list() == [None, False, True, None, None, None, True]
        monkeypatch.delenv("PHOENIX_API_KEY")
        status, _, errors = command("pull")
    assert status == 3
    assert "Set PHOENIX_API_KEY." in errors


@needs("mlflow")
def test_mlflow(command, tmp_path, monkeypatch):
    port, given = free_port(), []
    url = f"http://127.0.0.1:{port}"

    def judge(spans, passed):
        now, trace_id = datetime.now(UTC).isoformat(), f"tr-{spans[0].trace_id}"
        row = {"assessment_name": "correct", "trace_id": trace_id, "feedback": {"value": passed}}
        row |= {"source": {"source_type": "CODE", "source_id": "test"}, "create_time": now, "last_update_time": now}
        row |= {"overrides": given[-1]} if given else {}
        reply = requests.post(f"{url}/api/3.0/mlflow/traces/{trace_id}/assessments", json={"assessment": row})
        given.append(reply.json()["assessment"]["assessment_id"])

    monkeypatch.setattr(mlflow, "PAGE_TRACES", 2)
    words = ["mlflow", "server", "--port", str(port), "--workers", "1", "--backend-store-uri", "sqlite:///mlflow.db"]
    with other_server(tmp_path, words, port, MLFLOW_DISABLE_TELEMETRY=True, MLFLOW_SERVER_ENABLE_JOB_EXECUTION=False):
        made = requests.post(f"{url}/api/2.0/mlflow/experiments/create", json={"name": "shop agents"}).json()
        headers = {"x-mlflow-experiment-id": made["experiment_id"]}
        source = f"kind = 'mlflow'\nurl = '{url}'\nproject = 'shop agents'"
        short = check_pulls(command, tmp_path, source, lambda spans: export(url, spans, headers), judge)
        late = replace(short[1][1], span_id="ab" * 8, attributes={"gen_ai.operation.name": "execute_tool"})
        export(url, [late], headers)  # it changes nothing in the trace's summary
        assert command("pull")[:2] == (0, "prod: 1 new span and 0 new scores.\n")
