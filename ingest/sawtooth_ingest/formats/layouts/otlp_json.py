"""OTLP/JSON as the specification has it, decoded quickly. Most large inputs are this.

Any key or value out of the ordinary fails the whole record, which `otlp.read` then takes slowly.
Unknown keys have to fail too: ignoring `scope_spans` would lose its spans without a word.
"""

import math
import re
from functools import lru_cache, partial
from typing import Annotated, Any

import msgspec

from sawtooth_ingest.errors import InputError
from sawtooth_ingest.formats import limits
from sawtooth_ingest.formats.logs import log_record
from sawtooth_ingest.formats.values import SPAN_DIGITS, TRACE_DIGITS, is_error, optional_id, required_id
from sawtooth_ingest.span import Attributes, Event, Span

_Id = Annotated[str, msgspec.Meta(max_length=64)]
_Time = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
_Count = Annotated[int, msgspec.Meta(ge=0, lt=10**9)]
_UNREAD = msgspec.Raw()


class _Message(msgspec.Struct, rename="camel", gc=False, forbid_unknown_fields=True):
    pass


class _Value(_Message):
    string_value: str | None = None
    int_value: int | None = None
    double_value: float | None = None
    bool_value: bool | None = None
    bytes_value: str | None = None
    array_value: "_Array | None" = None
    kvlist_value: "_Map | None" = None


class _Pair(_Message):
    key: str
    value: _Value


class _Array(_Message):
    values: tuple[_Value, ...] = ()


class _Map(_Message):
    values: tuple[_Pair, ...] = ()


class _Attributed(_Message):
    attributes: tuple[_Pair, ...] = ()
    dropped_attributes_count: _Count = 0


class _Resource(_Attributed):
    entity_refs: msgspec.Raw = _UNREAD


class _Scope(_Attributed):
    name: str = ""
    version: str = ""


class _Event(_Attributed):
    time_unix_nano: _Time = 0
    name: str = ""


class _Status(_Message):
    code: int | str = 0
    message: str = ""


class _Span(_Attributed, kw_only=True):
    trace_id: _Id
    span_id: str
    parent_span_id: _Id | None = None
    name: str = ""
    start_time_unix_nano: Annotated[int, msgspec.Meta(gt=0, le=2**63 - 1)]
    end_time_unix_nano: _Time = 0
    events: tuple[_Event, ...] = ()
    status: _Status | None = None
    kind: int | str = 0
    flags: int = 0
    trace_state: str = ""
    links: msgspec.Raw = _UNREAD
    dropped_events_count: int = 0
    dropped_links_count: int = 0


class _Log(_Attributed):
    time_unix_nano: _Time = 0
    observed_time_unix_nano: _Time = 0
    event_name: str = ""
    body: _Value | None = None
    trace_id: str | None = None
    span_id: str | None = None
    severity_number: int | str = 0
    severity_text: str = ""
    flags: int = 0


class _ScopeItems(_Message):
    scope: _Scope = msgspec.field(default_factory=_Scope)
    spans: tuple[_Span, ...] = ()
    log_records: tuple[_Log, ...] = ()
    schema_url: str = ""


class _ResourceItems(_Message):
    resource: _Resource = msgspec.field(default_factory=_Resource)
    scope_spans: tuple[_ScopeItems, ...] = ()
    scope_logs: tuple[_ScopeItems, ...] = ()
    schema_url: str = ""


class _Request(_Message):
    resource_spans: tuple[_ResourceItems, ...] = ()
    resource_logs: tuple[_ResourceItems, ...] = ()


_DECODER = msgspec.json.Decoder(_Request, strict=False)
# Span ids never repeat, so no cache helps. These are the ones that `required_id` would leave as they are.
_is_plain_span_id = re.compile(f"(?!0+$)[0-9a-f]{{{SPAN_DIGITS}}}").fullmatch
# Neighbouring spans share these.
_trace_id = lru_cache(1024)(partial(required_id, digits=TRACE_DIGITS))
_parent_id = lru_cache(1024)(partial(optional_id, digits=SPAN_DIGITS))


def decode(content: bytes) -> list[Span] | None:
    """None if the content is anything but a flawless request."""
    try:
        request = _DECODER.decode(content)
        spans: list[Span] = []
        for group in request.resource_spans + request.resource_logs:
            resource = _attributes(group.resource.attributes)
            for items in group.scope_spans + group.scope_logs:
                spans += [_span(span, resource, items.scope) for span in items.spans]
                spans += [_log(log, resource, items.scope) for log in items.log_records]
    except (ValueError, RecursionError):
        return None
    return spans


def _span(span: _Span, resource: Attributes, scope: _Scope) -> Span:
    start, status = span.start_time_unix_nano, span.status
    return Span(
        _trace_id(span.trace_id),
        span.span_id if _is_plain_span_id(span.span_id) else required_id(span.span_id, SPAN_DIGITS),
        _parent_id(span.parent_span_id),
        span.name,
        start,
        span.end_time_unix_nano or start,
        _attributes(span.attributes),
        resource,
        scope.name,
        scope.version,
        [Event(e.name, e.time_unix_nano or start, _attributes(e.attributes)) for e in span.events]
        if span.events
        else [],
        status is not None and status.code != 0 and is_error(status.code),
        status.message if status else "",
        span.dropped_attributes_count,
    )


def _log(log: _Log, resource: Attributes, scope: _Scope) -> Span:
    return log_record(
        time_ns=log.time_unix_nano or log.observed_time_unix_nano,
        attributes=_attributes(log.attributes),
        trace_id=log.trace_id,
        parent_id=log.span_id,
        event_name=log.event_name,
        body=_value(log.body, 1) if log.body else None,
        resource=resource,
        scope=scope.name,
        scope_version=scope.version,
        dropped_attributes=log.dropped_attributes_count,
    )


def _attributes(pairs: tuple[_Pair, ...], depth: int = 1) -> Attributes:
    # Nearly every value is text or a count, and those are spared a call.
    return {
        pair.key: value
        for pair in pairs
        if (value := pair.value.string_value or pair.value.int_value or _value(pair.value, depth)) is not None
    }


def _value(value: _Value, depth: int) -> Any:
    if value.double_value is not None:
        return value.double_value if math.isfinite(value.double_value) else None
    if depth > limits.MAX_VALUE_DEPTH and (value.array_value or value.kvlist_value):
        raise InputError(limits.too_deep())
    if value.array_value:
        return [item.string_value or _value(item, depth + 1) for item in value.array_value.values]
    for scalar in (value.int_value, value.string_value, value.bool_value, value.bytes_value):
        if scalar is not None:
            return scalar
    return _attributes(value.kvlist_value.values, depth + 1) if value.kvlist_value else None
