"""MLflow lists each trace's summary, with its feedback. The spans are fetched where that summary is new or changed.

A late span may leave the summary as it was, so a look back fetches the spans of every trace.
"""

from collections.abc import Iterator
from functools import partial
from zlib import crc32

import msgspec

from sawtooth.pull.api import Cursors, PullError, basic, bearer
from sawtooth.pull.backend import Sweep, score, spans_of
from sawtooth_ingest.formats.fields import Fields
from sawtooth_ingest.formats.layouts import evaluations
from sawtooth_ingest.formats.record import Batch
from sawtooth_ingest.span import Problem, Span

VARIABLES = "MLFLOW_TRACKING_TOKEN, or MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD"
PAGE_TRACES = 500
_TRACES_AT_ONCE = 20  # with all their spans
_BATCH = "/api/3.0/mlflow/traces/batchGet"
# The web page's own. Unlike batchGet, it gives a trace that is partly exported, or whose spans are among the artifacts.
_ARTIFACT = "/ajax-api/2.0/mlflow/get-trace-artifact"
_OF_ONE_TRACE = (200, 400, 404, 500)  # the statuses of failures that one trace can cause


def credentials() -> str | None:
    return basic("MLFLOW_TRACKING_USERNAME", "MLFLOW_TRACKING_PASSWORD") or bearer("MLFLOW_TRACKING_TOKEN")


def pages(sweep: Sweep) -> Iterator[Batch]:
    mark, listed = sweep.mark, set[str]()
    for page in _summaries(sweep):
        infos = {info.text("trace_id"): info for info in page}
        listed.update(infos)
        due = [id_ for id_, info in infos.items() if sweep.recheck_since or mark.traces.get(id_) != _digest(info)]
        for start in range(0, len(due), _TRACES_AT_ONCE):
            ids = due[start : start + _TRACES_AT_ONCE]
            found = _batch_get(sweep, ids)
            yield from (_fetched(sweep, infos[id_], found.get(id_)) for id_ in ids)
    if sweep.recheck_since:
        mark.traces = {trace_id: digest for trace_id, digest in mark.traces.items() if trace_id in listed}


def _digest(info: Fields) -> int:
    return crc32(msgspec.json.encode(info.original, order="sorted"))


def _batch_get(sweep: Sweep, ids: list[str]) -> dict[str, Fields]:
    """One trace that it cannot give fails the whole request, with status 500. Each is then asked for alone."""
    try:
        traces = sweep.api.ask(_BATCH, None, retry_500=False, trace_ids=ids).children("traces")
    except PullError as error:
        if error.status not in (*_OF_ONE_TRACE, 405, 501):  # or the server is too old to have it
            raise
        return {id_: own for one in ids for id_, own in _batch_get(sweep, [one]).items()} if len(ids) > 1 else {}
    return {
        own.child("trace_info").text("trace_id"): Fields({"spans": spans})
        for own in traces
        if (spans := own.items("spans"))
    }


def _fetched(sweep: Sweep, info: Fields, data: Fields | None) -> Batch:
    """`data` is what batchGet gave for this trace."""
    trace_id = info.text("trace_id")
    try:
        data = data or sweep.api.ask(_ARTIFACT, None, request_id=trace_id)
    except PullError as error:
        if error.status not in _OF_ONE_TRACE:
            raise
        _experiment_id(sweep)  # raises if the fault is the server's, and not this trace's
        if error.status == 404 and info.text("state") == "IN_PROGRESS":  # it has no spans yet
            return Batch()
        why = "the reply is unreadable" if error.status == 200 else f"HTTP status {error.status}"
        return Batch(problems=[Problem(f"its spans cannot be had ({why})", trace_id)])
    batch = _trace(info, data)
    sweep.mark.traces[trace_id] = _digest(info)
    return batch


def _experiment_id(sweep: Sweep) -> str:
    name, path = sweep.project or "Default", "/api/2.0/mlflow/experiments"
    try:
        found = sweep.api.ask(f"{path}/get-by-name", "experiment", experiment_name=name)
    except PullError as error:
        if not (error.status == 404 and name.isdigit()):
            raise
        found = sweep.api.ask(f"{path}/get", "experiment", experiment_id=name)
    return found.child("experiment").text("experiment_id")


def _summaries(sweep: Sweep) -> Iterator[list[Fields]]:
    """Pages go by offset. In the order of their starts, traces that arrive meanwhile can only push others back."""
    location = {"type": "MLFLOW_EXPERIMENT", "mlflow_experiment": {"experiment_id": _experiment_id(sweep)}}
    search = {"locations": [location], "max_results": PAGE_TRACES, "order_by": ["timestamp_ms ASC"]}
    if since := sweep.recheck_since or sweep.since:
        search["filter"] = f"attributes.end_time_ms >= {int(since.timestamp() * 1000)}"
    cursors = Cursors()
    while True:
        page = sweep.api.ask("/api/3.0/mlflow/traces/search", None, search)
        yield page.children("traces")
        if not (token := cursors.follow(page.text("next_page_token"))):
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
