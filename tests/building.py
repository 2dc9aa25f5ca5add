"""Small hand-made traces, and the path from them to tables."""

import itertools
import json
import tempfile
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cache
from pathlib import Path

import sawtooth_samples
from sawtooth_analysis import kept
from sawtooth_analysis.advice import health
from sawtooth_analysis.loading import load
from sawtooth_analysis.options import Options
from sawtooth_analysis.selection import Selection
from sawtooth_analysis.tables import Unconcluded
from sawtooth_ingest.files import find_files
from sawtooth_ingest.keep import Keep
from sawtooth_ingest.load import Loader
from sawtooth_ingest.rows import to_rows
from sawtooth_ingest.span import Span
from sawtooth_ingest.store import Store
from sawtooth_reports import wording
from sawtooth_reports.outline import outline
from sawtooth_samples.storing import spans_of

START = datetime(2026, 6, 1, tzinfo=UTC)
NOW = datetime(2026, 9, 1, tzinfo=UTC)
SECOND = 10**9
START_NS = int(START.timestamp()) * SECOND
MODEL = "claude-sonnet-4-5"
SECRET = "s3cr3tpath"
_ids = itertools.count(1)
_FOLDER = tempfile.TemporaryDirectory()
_STORE = Store(Path(_FOLDER.name))


@dataclass
class Node:
    """A span whose ids and times are still open. Children run in turn, or all at once."""

    name: str
    attributes: dict
    children: tuple = ()
    fields: dict = field(default_factory=dict)  # of the Span
    parallel: bool = False
    wait: float = 0  # seconds before it starts


def node(name, attributes=None, *children, parallel=False, wait=0, **fields):
    return Node(name, attributes or {}, children, fields, parallel, wait)


def chat(context, *children, out=20, read=None, write=None, model=MODEL, finish="tool_calls", more=None, **fields):
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": model,
        "gen_ai.response.finish_reasons": finish and [finish],
        "gen_ai.usage.input_tokens": context,
        "gen_ai.usage.output_tokens": None if context is None else out,
        "gen_ai.usage.cache_read.input_tokens": read,
        "gen_ai.usage.cache_write.input_tokens": write,
    }
    known = {key: value for key, value in attributes.items() if value is not None}
    return node("chat", known | (more or {}), *children, **fields)


def chats(*contexts, **settings):
    return [chat(context, **settings) for context in contexts]


def refused(message, *children, **settings):
    return chat(None, *children, finish=None, failed=True, status_message=message, **settings)


def tool(name="read", arguments=None, *children, more=None, **fields):
    attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name}
    if arguments is not None:
        attributes["gen_ai.tool.call.arguments"] = arguments if isinstance(arguments, str) else json.dumps(arguments)
    return node(f"execute_tool {name}", attributes | (more or {}), *children, **fields)


def agent(*children, name="coder", more=None, **fields):
    attributes = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": name}
    return node(f"invoke_agent {name}", attributes | (more or {}), *children, **fields)


def sawing(random, *triggers, end=40_000, marked=True, wait=0, name="coder", model=MODEL):
    """A cached task that grows by about 3k a step, is cut back to 20k before it would pass each trigger, and ends."""
    steps, last, size = [], 0, 12_000
    for limit in (*triggers, None):
        pause = wait if last else 0
        while size < (limit or end):
            steps.append(chat(size, read=last, write=size - last, model=model, wait=pause))
            last, size, pause = size, size + random.randint(1_000, 5_000), 0
        last, size = 12_000, 20_000
        if limit and marked:
            steps.append(node("compact", {"sawtooth.compaction.kind": "summary"}))
    return agent(*steps, name=name)


def trace(root, at=0, **fields):
    """The spans of a tree, root first, starting `at` seconds after START. A leaf takes one second."""
    trace_id = f"{next(_ids):032x}"
    fields = {"resource": {"service.name": "shop"}} | fields

    def lay_out(current, parent_id, start):
        start += round(current.wait * SECOND)
        span = Span(trace_id, f"{next(_ids):016x}", parent_id, current.name, start, 0, current.attributes)
        for name, value in (fields | current.fields).items():
            setattr(span, name, value)
        spans, first = [span], start + 1_000_000
        end = first if current.children else start + SECOND
        for child in current.children:
            below = lay_out(child, span.span_id, first if current.parallel else end)
            end = max(end, below[0].end_ns + 1_000_000)
            spans += below
        span.end_ns = end
        return spans

    return lay_out(root, None, START_NS + round(at * SECOND))


def log(name, attributes, at, **fields):
    """A log record outside any trace."""
    time = START_NS + round(at * SECOND)
    return Span("", f"{next(_ids):016x}", None, name, time, time, attributes, is_log=True, **fields)


def as_otlp(span):
    """One line of OTLP/JSON."""

    def value(item):
        if isinstance(item, list):
            return {"arrayValue": {"values": list(map(value, item))}}
        return {{str: "stringValue", bool: "boolValue", int: "intValue", float: "doubleValue"}[type(item)]: item}

    def pairs(attributes):
        return [{"key": key, "value": value(item)} for key, item in attributes.items()]

    record = {"traceId": span.trace_id, "attributes": pairs(span.attributes)}
    if span.is_log:
        signal, items, record = "Logs", "logRecords", record | {"eventName": span.name, "timeUnixNano": span.end_ns}
    else:
        signal, items = "Spans", "spans"
        record |= {"spanId": span.span_id, "parentSpanId": span.parent_id or "", "name": span.name}
        record |= {"startTimeUnixNano": span.start_ns, "endTimeUnixNano": span.end_ns}
        record |= {"status": {"code": 2 * span.failed}}
    scoped = [{"scope": {"name": span.scope or ""}, items: [record]}]
    return json.dumps(
        {f"resource{signal}": [{"resource": {"attributes": pairs(span.resource)}, f"scope{signal}": scoped}]}
    )


def analyse(*traces, now=NOW, **options):
    """The tables of some traces, each a tree or a list of spans. Trees run an hour apart."""
    spans = [
        span for n, item in enumerate(traces) for span in (trace(item, at=3600 * n) if isinstance(item, Node) else item)
    ]
    store = _emptied_store()
    store.add(to_rows(spans, Keep(previews=True, watch=tuple(options.get("watch", ())))))
    return load(store, Options(**options), now=now, cached=False)


def analyse_files(*paths, attributes=(), now=None, **options):
    """The tables of some files or folders, loaded one after the other."""
    store = _emptied_store()
    for path in paths:
        with Loader(store) as loader:
            assert all(result.complete for result in loader.read_files(find_files([path]), given=[path]))
    return load(store, Options(**options), attributes=attributes, now=now, cached=False)


def _emptied_store():
    """One for all the tests of a process, since making a store takes as long as analysing a small one."""
    with _STORE.connect() as connection:
        connection.execute("TRUNCATE spans; TRUNCATE cache_evidence")
    return _STORE


@cache
def simulate(*agents, tasks=30, seed=1, evidence="marker"):
    """The tables of simulated agents that run one after the other, for a week each."""
    spans = []
    for week, settings in enumerate(agents):
        ran = sawtooth_samples.run(
            settings, tasks=tasks, seed=seed + week, start=START.replace(day=1 + 7 * week), days=6
        )
        spans += spans_of(settings, ran, evidence)
    return analyse(spans)


def report(tables, selection=None, **options):
    result = health.report(tables.for_report(), selection or Selection(), Options(**options), NOW)
    assert not [note for note in result.notes if isinstance(note, Unconcluded)]
    assert outline(result, detail=True).headline  # here the wording meets every kind of decision and alert
    assert wording.json.as_json(result)
    drawn = result.decisions, result.fixes, result.agents, [alert for alert in result.alerts if alert.agent]
    assert kept.unpack(kept.pack(drawn)) == drawn
    return result


def alerts(tables, selection=None, **options):
    return {alert.rule: wording.alerts.worded(alert) for alert in report(tables, selection, **options).alerts}


def task(tables):
    (only,) = tables.public("tasks").iter_rows(named=True)
    return only


def curve(tables, thread="main"):
    return tables.steps.filter(thread=thread)["context_tokens"].to_list()


def curves(tables):
    return {thread: curve(tables, thread) for thread in tables.steps["thread"].unique()}


def cuts(tables):
    return tables.compactions.select("after_step", "kind", "evidence").rows()
