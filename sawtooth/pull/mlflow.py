"""MLflow lists each trace's summary, with its feedback. The spans are fetched where that summary is new or changed."""

from collections.abc import Iterator
from functools import partial
from zlib import crc32

import msgspec

from sawtooth.pull.api import PullError, basic, bearer
from sawtooth.pull.backend import Sweep, score, spans_of
from sawtooth_ingest.formats.fields import Fields
from sawtooth_ingest.formats.layouts import evaluations
from sawtooth_ingest.formats.record import Batch
from sawtooth_ingest.span import Problem, Span

VARIABLES = "MLFLOW_TRACKING_TOKEN, or MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD"
PAGE_TRACES = 500
# Unlike batchGet, this gives a trace that is still running, and one whose spans are kept among the artifacts.
_SPANS = "/ajax-api/2.0/mlflow/get-trace-artifact"


def credentials() -> str | None:
    return basic("MLFLOW_TRACKING_USERNAME", "MLFLOW_TRACKING_PASSWORD") or bearer("MLFLOW_TRACKING_TOKEN")


def pages(sweep: Sweep) -> Iterator[Batch]:
    mark, listed = sweep.mark, set()
    for info in _summaries(sweep):
        trace_id, digest = info.text("trace_id"), crc32(msgspec.json.encode(info.original, order="sorted"))
        listed.add(trace_id)
        if mark.traces.get(trace_id) == digest:
            continue
        try:
            data = sweep.api.ask(_SPANS, None, request_id=trace_id)
        except PullError as error:
            if error.status not in (404, 500):
                raise
            _experiment_id(sweep)  # raises if the fault is the server's, and not this trace's
            yield Batch(problems=[Problem(f"its spans cannot be had (HTTP status {error.status})", trace_id)])
        else:
            batch = _trace(info, data)
            mark.traces[trace_id] = digest
            yield batch
    if sweep.recheck_since:
        mark.traces = {trace_id: digest for trace_id, digest in mark.traces.items() if trace_id in listed}


def _experiment_id(sweep: Sweep) -> str:
    name, path = sweep.project or "Default", "/api/2.0/mlflow/experiments"
    try:
        found = sweep.api.ask(f"{path}/get-by-name", "experiment", experiment_name=name)
    except PullError as error:
        if not (error.status == 404 and name.isdigit()):
            raise
        found = sweep.api.ask(f"{path}/get", "experiment", experiment_id=name)
    return found.child("experiment").text("experiment_id")


def _summaries(sweep: Sweep) -> Iterator[Fields]:
    """Pages go by offset. In the order of their starts, traces that arrive meanwhile can only push others back."""
    location = {"type": "MLFLOW_EXPERIMENT", "mlflow_experiment": {"experiment_id": _experiment_id(sweep)}}
    search = {"locations": [location], "max_results": PAGE_TRACES, "order_by": ["timestamp_ms ASC"]}
    if since := sweep.recheck_since or sweep.since:
        search["filter"] = f"attributes.end_time_ms >= {int(since.timestamp() * 1000)}"
    while True:
        page = sweep.api.ask("/api/3.0/mlflow/traces/search", None, search)
        yield from page.children("traces")
        if not (token := page.text("next_page_token")):
            return
        search["page_token"] = token


def _trace(info: Fields, data: Fields) -> Batch:
    if not data.items("spans") and info.text("state") == "IN_PROGRESS":
        return Batch()
    trace = Fields({"info": info.original | {"assessments": []}, "data": data.original})
    batch = spans_of([trace], lambda _: info.text("trace_id"))
    if batch.spans:
        # An assessment that was overridden is kept, marked as not valid.
        rows = (row for row in info.children("assessments") if row.get("valid") is not False and _result(row))
        batch.add(partial(_score, batch.spans[0].trace_id), rows, "score")
    return batch


def _result(row: Fields) -> dict[str, object]:
    return evaluations.result(row.text("assessment_name"), row.child("feedback").get("value"))


def _score(trace_id: str, row: Fields) -> Span:
    return score(_result(row), row.get("last_update_time", "create_time"), trace_id=trace_id)
