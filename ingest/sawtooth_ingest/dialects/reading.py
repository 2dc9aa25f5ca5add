"""Apply the declarations to spans.

Spans of one shape share their attribute names, so which dialects apply, and which of their sources
can give a value, is worked out once for each shape.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

import pyarrow as pa

from sawtooth_ingest.dialects import prompts, replies, values
from sawtooth_ingest.dialects.billing import Billing
from sawtooth_ingest.dialects.coding_agents import CODING_AGENTS
from sawtooth_ingest.dialects.declare import EVENTS, Source, source
from sawtooth_ingest.dialects.emitters import EMITTERS
from sawtooth_ingest.dialects.failures import describe_failure
from sawtooth_ingest.dialects.group import Cells, SpanGroup
from sawtooth_ingest.dialects.messages import MESSAGES
from sawtooth_ingest.dialects.standard import STANDARD
from sawtooth_ingest.dialects.transcripts import TRANSCRIPTS
from sawtooth_ingest.keep import Keep
from sawtooth_ingest.privacy import SafeAttributes
from sawtooth_ingest.schema import SPANS
from sawtooth_ingest.span import Attributes, Span

DIALECTS = (*TRANSCRIPTS, *CODING_AGENTS, *EMITTERS, MESSAGES, STANDARD)

_NAMESPACES = frozenset(namespace for dialect in DIALECTS for namespace in dialect.namespaces)
_Converter = Callable[[list[Any]], list[Any]]
_BY_TYPE: dict[pa.DataType, _Converter] = {
    pa.string(): values.texts,
    pa.int64(): values.counts,
    pa.float64(): values.each(values.number),
    pa.bool_(): values.each(values.flag),
}
_CONVERTERS: dict[str, _Converter] = {
    **{column.name: _BY_TYPE[column.type] for column in SPANS if column.type in _BY_TYPE},
    **{name: values.tokens for name in SPANS.names if name.endswith("_tokens")},
    "finish_reason": values.first_words,
    "result_chars": values.each(values.size),
    "arguments": values.each(values.arguments),
    "arguments_hash": values.each(values.hashed),
    "reply": list,
    "continues": values.texts,
}
# These have several sources, of which `prompts` takes the first that is whole.
_PROMPT_FIELDS = ("prompt", "system", "tools")
# Frameworks that write their own name where the provider belongs.
_NOT_PROVIDERS = frozenset(("strands-agents", "langchain", "langgraph", "gcp.vertex.agent"))
# Users group and compare by these, so they are also kept under their own names.
_LABELS = frozenset(("conversation_id", "agent", "version", "model", "provider", "node", "release"))
_FLATTENED_EVALUATION = re.compile(r"((?:trace\.|session\.)?(?:evaluations|annotations)\.\d+\.\w+\.)name")


class _Shape(NamedTuple):
    scope: str
    scope_version: str
    service: str
    namespace: str
    has_events: bool
    keys: tuple[str, ...]


def read_spans(spans: Sequence[Span], keep: Keep) -> Iterator[SpanGroup]:
    """The columns that the attributes fill. `arguments` and `prompt` are left for the caller to reduce."""
    shapes: dict[tuple[Any, ...], list[int]] = defaultdict(list)
    for position, span in enumerate(spans):
        namespace, service = span.name.partition(".")[0], span.resource.get("service.name")
        shapes[
            span.scope,
            span.scope_version,
            service if type(service) is str else "",
            namespace if namespace in _NAMESPACES else "",
            bool(span.events),
            tuple(span.attributes),
        ].append(position)
    for shape, positions in shapes.items():
        yield from _reader(_Shape(*shape), keep).read(SpanGroup([spans[at] for at in positions], positions))


class _Reader:
    def __init__(self, shape: _Shape, keep: Keep) -> None:
        self._keep = keep
        self._keys = keys = shape.keys
        self._dialects = [
            dialect
            for dialect in DIALECTS
            if dialect is STANDARD
            or shape.scope.startswith(dialect.scopes)
            or shape.service.startswith(dialect.services)
            or shape.namespace in dialect.namespaces
            or any(key.startswith(dialect.attributes) for key in keys)
        ]
        self._present = frozenset((None, *keys, *[EVENTS] * shape.has_events))
        self._kinds = [s for dialect in self._dialects for s in dialect.kind if s.key in self._present]
        rules = (rule for dialect in self._dialects for rule in dialect.exclusive)
        self._exclusive = [rule for rule in rules if rule.covers(shape.scope, shape.scope_version)]
        self._flattened_calls = [key for key in keys if replies.is_flattened_call(key)]
        self._flattened_prompt = [key for key in keys if prompts.is_flattened(key)]
        self._evaluations = [
            (found[0], f"{found[1]}score", f"{found[1]}label")
            for found in filter(None, map(_FLATTENED_EVALUATION.fullmatch, keys))
        ]
        if "gen_ai.evaluation.name" in keys:
            self._evaluations.append(
                ("gen_ai.evaluation.name", "gen_ai.evaluation.score.value", "gen_ai.evaluation.score.label")
            )
        self._billing = Billing(keys)
        self._plan = cache(self._make_plan)
        of_calls = self._sources("call")
        self._prompt_readers = {field: [s.read for s in of_calls[field]] for field in _PROMPT_FIELDS}
        self._has_prompt = bool(self._flattened_prompt) or bool(of_calls["prompt"])
        self._may_be_call = "gen_ai.request.model" in keys or any(
            column.endswith("input_tokens") and sources for column, sources in of_calls.items()
        )

    def _sources(self, kind: str) -> dict[str, list[Source]]:
        found: dict[str, list[Source]] = {}
        for dialect in self._dialects:
            for column, specs in dialect.fields("call" if kind == "unlabelled" else kind).items():
                found.setdefault(column, []).extend(s for s in map(source, specs) if s.key in self._present)
        return found

    def _make_plan(self, kind: str) -> tuple[dict[str, list[Source]], SafeAttributes]:
        found = self._sources(kind)
        claimed = {s.key for column, sources in found.items() if column not in _LABELS for s in sources}
        wanted = {column: sources for column, sources in found.items() if sources and column not in _PROMPT_FIELDS}
        return wanted, SafeAttributes((key for key in self._keys if key not in claimed), self._keep)

    def read(self, alike: SpanGroup) -> Iterator[SpanGroup]:
        """A group for each kind among the spans."""
        _take_first(alike, "kind", self._kinds, list)
        alike.fill_gaps("kind", ["unlabelled" if self._may_be_call else "other"] * len(alike))
        kinds = alike.columns["kind"]
        for kind in dict.fromkeys(kinds):
            own = [at for at, other in enumerate(kinds) if other == kind]
            group = alike if len(own) == len(alike) else alike.part(own)
            self._fill(group, kind)
            yield group

    def _fill(self, group: SpanGroup, kind: str) -> None:
        wanted, unclaimed = self._plan(kind)
        columns = group.columns
        group.fill(kind=kind, emitter=self._dialects[0].name)
        kept = unclaimed.keep_each([span.attributes for span in group.spans], group.attributes)
        columns["attributes"], columns["attribute_count"] = map(list, zip(*kept, strict=True))
        for column, sources in wanted.items():
            _take_first(group, column, sources, _CONVERTERS[column])
        if kind in ("call", "unlabelled"):
            self._finish_calls(group)
        for amend in filter(None, (dialect.amend for dialect in self._dialects)):
            for row, span in group.rows():
                amend(row, span)
        said = columns.get("failed") or [None] * len(group)
        columns["failed"] = [span.failed or failed for span, failed in zip(group.spans, said, strict=True)]
        for row, span in group.rows(having="failed"):
            row.update(describe_failure(span))
        if self._evaluations:
            columns["evaluations"] = [self._read_evaluations(span.attributes) for span in group.spans]

    def _finish_calls(self, group: SpanGroup) -> None:
        columns = group.columns
        for row, _ in group.rows() if self._exclusive else ():
            if any(rule.covers_model(f"{row['provider']} {row['model']}") for rule in self._exclusive):
                row.update(uncached_input_tokens=row["input_tokens"], input_tokens=None)
        for row, span in group.rows() if self._billing.applies else ():
            self._billing.read(row, span.attributes)
        if "provider" in columns:
            columns["provider"] = [None if name in _NOT_PROVIDERS else name for name in columns["provider"]]
        if self._flattened_calls:
            columns["reply"] = [replies.unflatten(span.attributes, self._flattened_calls) for span in group.spans]
        for row, _ in group.rows(having="reply"):
            row.update(replies.describe_reply(row["reply"]))
        if "finish_reason" in columns:
            reasons = columns["finish_reason"]
            columns["error_kind"] = ["overflow" if r == "model_context_window_exceeded" else None for r in reasons]
        for row, span in group.rows() if self._has_prompt else ():
            try:
                if parts := prompts.read_prompt(span, self._flattened_prompt, **self._prompt_readers):
                    row.update({"content_gap": "partial"} if row["continues"] else {"prompt": parts})
                    row["answered_tools"] = replies.last_tool_calls(parts)
            except prompts.UnusableError as gap:
                row["content_gap"] = str(gap)
        for column in ("reply", "continues"):
            columns.pop(column, None)

    def _read_evaluations(self, attributes: Attributes) -> list[Cells]:
        return [
            {
                "name": values.text(attributes[name]),
                "score": values.number(attributes.get(score)),
                "label": values.text(attributes.get(label)),
            }
            for name, score, label in self._evaluations
        ]


def _take_first(group: SpanGroup, column: str, sources: list[Source], convert: _Converter) -> None:
    for each in sources:
        group.fill_gaps(column, convert(each.column(group)))
        if None not in group.columns[column]:
            break


_reader = lru_cache(maxsize=2048)(_Reader)
