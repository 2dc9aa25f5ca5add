"""Makes a Span of a log record, the same from every format."""

import hashlib
import re

import msgspec

from sawtooth_ingest.errors import InputError
from sawtooth_ingest.formats.values import SPAN_DIGITS, TRACE_DIGITS, optional_id
from sawtooth_ingest.span import Attributes, Span

# A body with spaces is a sentence, which may quote a prompt, and names are stored.
_EVENT_NAME = re.compile(r"\S{1,100}")
_CANONICAL = msgspec.json.Encoder(order="sorted")


def log_record(
    *,
    time_ns: int | None,
    attributes: Attributes,
    trace_id: object,
    parent_id: object,
    event_name: str = "",
    body: object = None,
    resource: Attributes,
    scope: str = "",
    scope_version: str = "",
    dropped_attributes: int = 0,
) -> Span:
    if not time_ns or time_ns >= 2**63:
        raise InputError("it has no time")
    if isinstance(body, dict):
        attributes, body = body | attributes, None
    name = _name(event_name, attributes.get("event.name"), body)
    if body not in (None, "", name):
        attributes = {"body": body} | attributes
    trace, parent = optional_id(trace_id, TRACE_DIGITS) or "", optional_id(parent_id, SPAN_DIGITS)
    # Values are hashed as text, because some stores keep nothing else. The resource is left out,
    # because a Collector on the way adds to it.
    texts = {k: v if isinstance(v, str) else _CANONICAL.encode(v).decode() for k, v in attributes.items()}
    digest = hashlib.blake2b(_CANONICAL.encode([time_ns, trace, parent, name, texts]), digest_size=16)
    return Span(
        trace,
        digest.hexdigest(),
        parent,
        name,
        time_ns,
        time_ns,
        attributes,
        resource,
        scope,
        scope_version,
        dropped_attributes=dropped_attributes,
        is_log=True,
    )


def _name(*candidates: object) -> str:
    """The first that is a name, or a later one that qualifies it. Rust puts a source line in the first."""
    names = [name for name in candidates if isinstance(name, str) and _EVENT_NAME.fullmatch(name)]
    if not names:
        return next((name for name in candidates[:2] if isinstance(name, str) and name), "")
    return next((name for name in names if name.endswith(f".{names[0]}")), names[0])
