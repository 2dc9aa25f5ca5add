"""Simulated tasks straight into a store, which is quicker than writing a file and loading it."""

from collections.abc import Iterable, Iterator
from itertools import islice

from sawtooth_ingest.rows import to_rows
from sawtooth_ingest.span import Span
from sawtooth_ingest.store import Store
from sawtooth_samples.agent import Agent
from sawtooth_samples.task import Task
from sawtooth_samples.tracing import SCOPE, Evidence, Recorder

_BATCH_SPANS = 20_000


def store_runs(store: Store, runs: Iterable[tuple[Agent, Iterable[Task]]], *, evidence: Evidence = "marker") -> None:
    spans = (span for agent, tasks in runs for span in spans_of(agent, tasks, evidence))
    while batch := list(islice(spans, _BATCH_SPANS)):
        store.add(to_rows(batch))


def spans_of(agent: Agent, tasks: Iterable[Task], evidence: Evidence) -> Iterator[Span]:
    """The SDK's spans, as they would be read from a file."""
    recorder = Recorder(agent, evidence)
    resource = dict(recorder.resource.attributes)
    for task in tasks:
        for span in recorder.record(task):
            attributes = (span.attributes or {}).items()
            yield Span(
                trace_id=task.trace_id,
                span_id=f"{span.context.span_id:016x}",
                parent_id=f"{span.parent.span_id:016x}" if span.parent else None,
                name=span.name,
                start_ns=span.start_time or 0,
                end_ns=span.end_time or 0,
                attributes={key: list(value) if type(value) is tuple else value for key, value in attributes},
                resource=resource,
                scope=SCOPE,
                failed=not span.status.is_ok,
                status_message=span.status.description or "",
            )
