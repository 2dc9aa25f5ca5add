"""Apply the declarations to a span.

Spans of one sort share their attribute names, so which dialects apply, and which of their sources
can give a value, is worked out once for each sort.
"""

import re
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

import pyarrow as pa

from sawtooth_ingest.dialects import prompts, replies, values
from sawtooth_ingest.dialects.coding_agents import CODING_AGENTS
from sawtooth_ingest.dialects.declare import Row, Source, source
from sawtooth_ingest.dialects.emitters import EMITTERS
from sawtooth_ingest.dialects.failures import describe_failure
from sawtooth_ingest.dialects.standard import STANDARD
from sawtooth_ingest.schema import SPANS
from sawtooth_ingest.span import Attributes, Span

DIALECTS = (*CODING_AGENTS, *EMITTERS, STANDARD)
MAX_KEPT_CHARS = 64

_NUMBERS = frozenset((int, float, bool))
_NAMESPACES = frozenset(namespace for dialect in DIALECTS for namespace in dialect.namespaces)
_BY_TYPE: dict[pa.DataType, Callable[[Any], Any]] = {
    pa.string(): values.text,
    pa.int64(): values.count,
    pa.bool_(): values.flag,
}
_CONVERTERS: dict[str, Callable[[Any], Any]] = {
    **{column.name: _BY_TYPE[column.type] for column in SPANS if column.type in _BY_TYPE},
    "finish_reason": values.first_word,
    "result_chars": values.size,
    "arguments": values.arguments,
    "reply": lambda reply: reply,
    "continues": values.text,
}
# These have several sources, of which `prompts` takes the first that is whole.
_PROMPT_FIELDS = ("prompt", "system", "tools")
# Frameworks that write their own name where the provider belongs.
_NOT_PROVIDERS = frozenset(("strands-agents", "langchain", "langgraph", "gcp.vertex.agent"))
# Users group and compare by these, so they are also kept under their own names.
_LABELS = frozenset(("conversation_id", "agent", "version", "model", "provider", "node"))
# Even a short text under such a name may be a user's or a model's words.
_CONTENT = re.compile(
    r"(^|[._])(prompts?|completions?|messages?|contents?|inputs?|outputs?|text|results?|response|request|instructions"
    r"|arguments|args|parameters|query|question|answer|explanation|summary|command|description|body|error|msg"
    r"|file_path|thoughts?|reasoning|thinking)"
    r"(\.value|\.\d.*)?$|\.\d+\.|^(gen_ai\.(prompt|completion)\.\d|exception\.|ai\.(prompt\.|response\.|value))",
    re.IGNORECASE,
)
_FLATTENED_EVALUATION = re.compile(r"((?:trace\.|session\.)?(?:evaluations|annotations)\.\d+\.\w+\.)name")

# One try at a column: the attribute to take or else the way to read it, and its converter.
_Try = tuple[str, str | None, Callable[[Span], Any], Callable[[Any], Any]]


def read_span(span: Span) -> Row:
    """The columns that the span's attributes fill. `arguments` and `prompt` are left for the caller to reduce."""
    namespace = span.name.partition(".")[0]
    service = span.resource.get("service.name")
    return _reader(
        span.scope,
        service if isinstance(service, str) else "",
        namespace if namespace in _NAMESPACES else "",
        tuple(span.attributes),
    ).read(span)


def short_scalars(attributes: Attributes) -> Attributes:
    return _keep(attributes, [(key, not _CONTENT.search(key)) for key in attributes])


def _keep(attributes: Attributes, keys: list[tuple[str, bool]]) -> Attributes:
    return {
        key: value
        for key, may_be_text in keys
        if ((kind := type(value := attributes[key])) is str and may_be_text and len(value) <= MAX_KEPT_CHARS)
        or kind in _NUMBERS
    }


class _Reader:
    def __init__(self, scope: str, service: str, namespace: str, keys: tuple[str, ...]) -> None:
        self._keys = keys
        self._dialects = [
            dialect
            for dialect in DIALECTS
            if dialect is STANDARD
            or scope.startswith(dialect.scopes)
            or service.startswith(dialect.services)
            or namespace in dialect.namespaces
            or any(key.startswith(dialect.attributes) for key in keys)
        ]
        self._present = frozenset((None, *keys))
        self._kinds = [s.read for dialect in self._dialects for s in dialect.kind if s.key in self._present]
        self._amendments = [dialect.amend for dialect in self._dialects if dialect.amend]
        self._flattened_calls = [key for key in keys if replies.is_flattened_call(key)]
        self._flattened_prompt = [key for key in keys if prompts.is_flattened(key)]
        self._evaluations = [found[1] for key in keys if (found := _FLATTENED_EVALUATION.fullmatch(key))]
        self._plan = cache(self._make_plan)
        self._excludes_cache = lru_cache(maxsize=64)(self._is_exclusive)
        of_calls = self._sources("call")
        self._prompt_readers = {field: [s.read for s in of_calls[field]] for field in _PROMPT_FIELDS}
        self._has_prompt = bool(self._flattened_prompt) or any(s.key for s in of_calls["prompt"])
        self._may_be_call = "gen_ai.request.model" in keys or any(
            column.endswith("input_tokens") for column, *_ in self._plan("call")[0]
        )

    def _sources(self, kind: str) -> dict[str, list[Source]]:
        found: dict[str, list[Source]] = {}
        for dialect in self._dialects:
            for column, specs in dialect.fields("call" if kind == "unlabelled" else kind).items():
                found.setdefault(column, []).extend(s for s in map(source, specs) if s.key in self._present)
        return found

    def _make_plan(self, kind: str) -> tuple[list[_Try], list[tuple[str, bool]]]:
        found = self._sources(kind)
        claimed = {s.key for column, sources in found.items() if column not in _LABELS for s in sources}
        return (
            [
                (column, s.key if s.is_plain else None, s.read, _CONVERTERS[column])
                for column, sources in found.items()
                if column not in _PROMPT_FIELDS
                for s in sources
            ],
            [
                (key, not _CONTENT.search(key))
                for key in self._keys
                if key not in claimed and len(key) <= values.MAX_TEXT
            ],
        )

    def _is_exclusive(self, scope: str, version: str, provider: str | None, model: str | None) -> bool:
        rules = (rule for dialect in self._dialects for rule in dialect.exclusive)
        return any(rule.covers(scope, version, f"{provider} {model}") for rule in rules)

    def read(self, span: Span) -> Row:
        for read_kind in self._kinds:
            if kind := read_kind(span):
                break
        else:
            kind = "unlabelled" if self._may_be_call else "other"
        tries, kept = self._plan(kind)
        attributes = span.attributes
        row: Row = {
            "kind": kind,
            "emitter": self._dialects[0].name,
            "attributes": _keep(attributes, kept),
        }
        for column, key, read, convert in tries:
            if column not in row:
                value = attributes[key] if key else read(span)
                if value is not None and (value := convert(value)) is not None:
                    row[column] = value
        if kind in ("call", "unlabelled"):
            self._finish_call(row, span)
        for amend in self._amendments:
            amend(row, span)
        if span.failed or row.get("failed"):
            row.update(describe_failure(span), failed=True)
        if self._evaluations or "gen_ai.evaluation.name" in span.attributes:
            row["evaluations"] = self._read_evaluations(span.attributes)
        return row

    def _finish_call(self, row: Row, span: Span) -> None:
        provider = row.get("provider")
        if self._excludes_cache(span.scope, span.scope_version, provider, row.get("model")):
            row["uncached_input_tokens"] = row.pop("input_tokens", None)
        if provider in _NOT_PROVIDERS:
            del row["provider"]
        if self._flattened_calls:
            row["reply"] = replies.unflatten(span.attributes, self._flattened_calls)
        if "reply" in row:
            row.update(replies.describe_reply(row.pop("reply")))
        if row.get("finish_reason") == "model_context_window_exceeded":
            row["error_kind"] = "overflow"
        continues = row.pop("continues", None)
        if self._has_prompt or span.events:
            try:
                if parts := prompts.read_prompt(span, self._flattened_prompt, **self._prompt_readers):
                    row.update({"content_gap": "partial"} if continues else {"prompt": parts})
            except prompts.UnusableError as gap:
                row["content_gap"] = str(gap)

    def _read_evaluations(self, attributes: Attributes) -> list[Row]:
        keys = [(f"{prefix}name", f"{prefix}score", f"{prefix}label") for prefix in self._evaluations]
        keys.append(("gen_ai.evaluation.name", "gen_ai.evaluation.score.value", "gen_ai.evaluation.score.label"))
        return [
            {
                "name": values.text(attributes[name]),
                "score": values.number(attributes.get(score)),
                "label": values.text(attributes.get(label)),
            }
            for name, score, label in keys
            if name in attributes
        ]


_reader = lru_cache(maxsize=2048)(_Reader)
