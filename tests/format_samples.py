"""One small run, and the means to save and read it in each format."""

import base64
import csv
import io
import json
import re
from contextlib import nullcontext
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from sawtooth_ingest import decoding
from sawtooth_ingest.keep import Keep

SAMPLES = Path(__file__).parent / "fixtures" / "formats"
TRACE, ROOT, CHAT = "0af7651916cd43dd8448eb211c80319c", "00a1b2c3d4e5f601", "00a1b2c3d4e5f602"
START_NS = 1_790_000_000_123_456_000


class Pipe(io.RawIOBase):
    """Cannot seek, and gives little at a time."""

    def __init__(self, content):
        self._content = io.BytesIO(content)

    def read(self, size=-1):
        return self._content.read(min(size, 1021))


def sample(name):
    return (SAMPLES / name).read_bytes()


def read(stream, name="file"):
    """The spans that loading would turn into rows, and the result of each file."""
    seen = []

    def number(spans, *_):
        seen.extend(spans)
        return pa.table({"span": pa.arange(len(seen) - len(spans), len(seen))}), np.arange(len(spans))

    with patch.object(decoding, "narrow_rows", number):
        jobs = list(decoding.decode_files([(name, lambda: nullcontext(stream))], Keep(previews=True), processes=0))
    spans = [seen[at] for rows, _ in jobs for at in rows["span"].to_pylist()]
    return spans, [result for _, ended in jobs for result in ended]


def outcome(content):
    """The spans and the problems. The content is bytes, or a value to write as JSON."""
    spans, [result] = read(Pipe(content if isinstance(content, bytes) else json.dumps(content).encode()))
    return spans, result.problems


def spans_of(content):
    spans, problems = outcome(content)
    assert problems == []
    return sorted(spans, key=lambda span: (span.is_log, span.start_ns, span.name))


def otlp(name="otlp_traces.pb", **options):
    """The sample in protobuf's generic JSON, which has base64 ids and the names of enums."""
    return MessageToDict((LogsData if "logs" in name else TracesData).FromString(sample(name)), **options)


def strict_otlp(name="otlp_traces.pb"):
    text = json.dumps(otlp(name, use_integers_for_enums=True))
    return re.sub(r'(?<=Id": ")[^"]+', lambda found: base64.b64decode(found[0]).hex(), text).encode()


def frame(content):
    return len(content).to_bytes(4, "big") + content


def as_csv(rows, **options):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]), **options)
    writer.writeheader()
    writer.writerows({k: json.dumps(v) if isinstance(v, dict) else v for k, v in row.items()} for row in rows)
    return text.getvalue().encode()


def as_parquet(rows):
    file = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(rows), file)
    return file.getvalue()


OBSERVATION = {
    "id": CHAT,
    "trace_id": TRACE,
    "parent_observation_id": ROOT,
    "type": "GENERATION",
    "name": "chat",
    "start_time": "2026-09-21 14:13:20.123456",
    "end_time": None,
    "level": "ERROR",
    "session_id": "session-1",
    "release": "1.2",
    "provided_model_name": "gpt-5",
    "usage_details": {"input": 200, "input_cache_read": 1000},
    "input": "hello",
    "metadata": {"node": "a", "attributes": '{"gen_ai.system": "openai"}', "scope.name": "ai"},
}
