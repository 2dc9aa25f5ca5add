"""Traces at a URL, against SeaweedFS as an S3-compatible server on loopback."""

import gzip
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sawtooth_ingest.errors import InputError
from sawtooth_ingest.files import find_files

KEY, SECRET = "dummy-key", "dummy-secret"
HOUR = "traces/otel/year=2026/month=06/day=01/hour=09"  # as the Collector's S3 exporter names it
pytestmark = pytest.mark.slow


def request(task):
    attributes = [
        {"key": "gen_ai.operation.name", "value": {"stringValue": "chat"}},
        {"key": "gen_ai.usage.input_tokens", "value": {"intValue": "1000"}},
    ]
    span = {
        "traceId": f"{task:032x}",
        "spanId": f"{task:016x}",
        "startTimeUnixNano": 10**18 + task * 10**12,
        "attributes": attributes,
    }
    return json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}).encode() + b"\n"


@pytest.fixture(scope="module")
def endpoint(tmp_path_factory):
    if not shutil.which("weed"):
        pytest.skip("weed, the SeaweedFS server, is not on PATH")
    s3fs = pytest.importorskip("s3fs", reason="the extra 'buckets' is not installed")
    folder = tmp_path_factory.mktemp("weed")
    identity = {"name": "test", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    with ExitStack() as stack:
        ports = {
            f"{part}.port{kind}": stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
            for part in ("master", "volume", "filer", "s3")
            for kind in ("", ".grpc")
        }
    options = ports | {"ip": "127.0.0.1", "dir": folder, "s3.config": "s3.json", "s3.port.iceberg": 0}
    options |= {"master.telemetry": "false", "master.volumeSizeLimitMB": 8, "master.raftHashicorp": "true"}
    options |= {"filer.localSocket": "filer.sock", "s3.localSocket": "s3.sock"}
    command = ["weed", "server", "-s3", *(f"-{name}={value}" for name, value in options.items())]
    with (folder / "log").open("w") as log, subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as server:
        try:
            deadline = time.monotonic() + 60
            while not is_listening(ports["s3.port"]):
                assert server.poll() is None, (folder / "log").read_text()
                assert time.monotonic() < deadline
                time.sleep(0.1)
            url = f"http://127.0.0.1:{ports['s3.port']}"
            with pytest.MonkeyPatch.context() as patch:
                patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
                fill(s3fs.S3FileSystem(key=KEY, secret=SECRET, endpoint_url=url))
            yield url
        finally:
            server.kill()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def fill(bucket):
    parquet = pa.BufferOutputStream()
    pq.write_table(pa.table({"trace_id": ["a" * 32], "span_id": ["b" * 16], "start_time": [10**18]}), parquet)
    bucket.mkdir("traces")
    bucket.pipe_file(f"{HOUR}/minute=00/traces_1.json", request(1) + request(2))
    bucket.pipe_file(f"{HOUR}/minute=01/traces_2.json.gz", gzip.compress(request(3)))
    bucket.pipe_file("traces/otel/spans.parquet", parquet.getvalue().to_pybytes())
    bucket.pipe_file("traces/otel/README.md", b"Not traces.")
    bucket.pipe_file("traces/otel-damaged/a.json", request(4) + b'{"resourceSpans": [}\n' + request(5))


@pytest.fixture
def sawtooth(endpoint, command, monkeypatch):
    def run(*words, secret=SECRET):
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            monkeypatch.delenv(name)
        environment = {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": secret, "AWS_ENDPOINT_URL": endpoint}
        for name, value in (environment | {"AWS_EC2_METADATA_DISABLED": "true", "NO_PROXY": "127.0.0.1"}).items():
            monkeypatch.setenv(name, value)
        sys.modules["s3fs"].S3FileSystem.clear_instance_cache()  # or it keeps the keys of an earlier test
        return subprocess.CompletedProcess(words, *command(*words))

    return run


def test_a_prefix_is_read_like_a_folder(sawtooth):
    done = sawtooth("ingest", "s3://traces/otel")
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.startswith("Read 4 spans from 3 files; 4 new")


def test_a_report_reads_a_bucket(sawtooth):
    done = sawtooth("report", f"s3://{HOUR}/", "--format", "json")
    assert done.returncode == 0, done.stderr
    assert [agent["tasks"] for agent in json.loads(done.stdout)["agents"]] == [3]


def test_damage_is_named_by_url_and_line(sawtooth):
    done = sawtooth("ingest", "s3://traces/otel-damaged/a.json")
    assert done.returncode == 2
    assert "s3://traces/otel-damaged/a.json, line 2:" in done.stderr
    assert done.stdout.startswith("Read 2 spans from 1 file")


@pytest.mark.parametrize(
    ("url", "secret", "message"),
    [
        ("s3://traces/absent", SECRET, "There is no file or folder s3://traces/absent."),
        ("s3://traces/otel", "wrong", "s3://traces/otel cannot be listed (PermissionError"),
    ],
)
def test_a_bucket_that_cannot_be_read_gets_a_message(sawtooth, url, secret, message):
    done = sawtooth("ingest", url, secret=secret)
    assert done.returncode == 2
    assert message in done.stderr


def test_without_the_extra_a_url_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "fsspec.core", None)
    with pytest.raises(InputError, match=r'pip install "\.\[buckets\]"'):
        find_files(["s3://traces/otel"])
