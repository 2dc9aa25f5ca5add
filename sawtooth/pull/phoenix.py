"""Arize Phoenix lists spans by arrival, newest first. Reading back to the last one seen catches every late span."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any
from urllib.parse import quote

from sawtooth.pull.api import Cursors, PullError, bearer
from sawtooth.pull.backend import Sweep, score, spans_of, stamp
from sawtooth_analysis.loading import source
from sawtooth_ingest.formats.fields import Fields
from sawtooth_ingest.formats.layouts import evaluations
from sawtooth_ingest.formats.record import Batch
from sawtooth_ingest.span import Span

VARIABLES = "PHOENIX_API_KEY"
PAGE_SPANS = 250  # each may hold a whole prompt
_IDS_AT_ONCE = 150  # proxies commonly refuse a URL of over 8 kB

Ids = tuple[str, str, str | None]  # of a span, its trace and its session


def credentials() -> str | None:
    return bearer(VARIABLES)


def pages(sweep: Sweep) -> Iterator[Batch]:
    mark, project = sweep.mark, f"/v1/projects/{quote(sweep.project or 'default', safe='')}"
    if sweep.recheck_since:  # annotations can be asked for only by what they are on
        for stored in source.span_ids(sweep.store, sweep.recheck_since).iter_slices(10 * _IDS_AT_ONCE):
            yield _scores(sweep, project, stored.rows(), Batch())
    cursors = Cursors()
    while True:
        query: dict[str, Any] = {"limit": PAGE_SPANS, "cursor": mark.cursor, "start_time": stamp(sweep.first)}
        page = sweep.api.ask(f"{project}/spans", "data", **query)
        rows = page.children("data")
        names = list(map(_name, rows))
        batch = spans_of(rows, _name)
        ids = [(span.span_id, span.trace_id, span.attributes.get("session.id")) for span in batch.spans]
        _scores(sweep, project, ids, batch)
        if not mark.cursor:
            mark.first_span = next(iter(names), None)
        mark.cursor = None if mark.last_span in names else cursors.follow(page.text("next_cursor"))
        if not mark.cursor:
            mark.last_span = mark.first_span
        yield batch
        if not mark.cursor:
            return


def _name(row: Fields) -> str:
    return f"span {row.child('context').text('span_id')}"


def _scores(sweep: Sweep, project: str, ids: list[Ids], batch: Batch) -> Batch:
    traces = {span: trace for span, trace, _ in ids}
    asked = {"span": traces, "trace": traces.values(), "session": [str(session) for *_, session in ids if session]}
    batch.place = "annotations"
    for kind, own in asked.items():
        rows = (row for row in _annotations(sweep, project, kind, own) if _result(row))
        batch.add(partial(_score, traces), rows, "score")
    return batch


def _annotations(sweep: Sweep, project: str, kind: str, ids: Iterable[str]) -> Iterator[Fields]:
    unique = list(dict.fromkeys(ids))
    for start in range(0, len(unique), _IDS_AT_ONCE):
        query: dict[str, Any] = {f"{kind}_ids": unique[start : start + _IDS_AT_ONCE], "limit": 1_000, "cursor": None}
        cursors = Cursors()
        while True:
            try:
                page = sweep.api.ask(f"{project}/{kind}_annotations", "data", **query)
            except PullError as error:
                if error.status == 404:  # none of the ids is in the project, or an older Phoenix lacks this kind
                    break
                raise
            yield from page.children("data")
            if not (cursor := cursors.follow(page.text("next_cursor"))):
                break
            query["cursor"] = cursor


def _result(row: Fields) -> dict[str, object]:
    result = row.child("result")
    return evaluations.result(row.text("name"), result.get("score"), result.text("label"))


def _score(traces: dict[str, str], row: Fields) -> Span:
    trace_id = row.text("trace_id") or traces.get(row.text("span_id"), "")
    return score(_result(row), row.get("updated_at", "created_at"), trace_id=trace_id, session=row.text("session_id"))
