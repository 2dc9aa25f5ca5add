"""Why a request failed, told from the providers' and frameworks' wording."""

import re

from sawtooth_ingest.dialects.group import Cells
from sawtooth_ingest.dialects.values import PREVIEW_CHARS, count
from sawtooth_ingest.span import Span

_MAX_CHARS = 2_000
_TEXT_KEYS = ("error.type", "exception.type", "exception.message", "error", "error.message", "error_type")
_STATUS_KEYS = ("http.response.status_code", "http.status_code", "status_code")

_KINDS = {
    "overflow": (
        r"(prompt|input) is too long",
        r"context[_ ]?(length|window|size|limit)?[_ ]?(exceed|overflow)",
        r"exceeds? (the )?(available |model.?s )?(maximum )?context",
        r"maximum (context|prompt) length",
        r"longer than the model.?s context",
        r"input tokens exceed",
        r"exceeds the maximum number of tokens",
        r"too many total text bytes",
    ),
    "broken_conversation": (
        r"unexpected tool_use_id",
        r"tool_use ids were found without tool_result",
        r"no tool (call|output) found for function call",
        r"role tool must be a response",
        r"must be followed by tool messages",
        r"function (response|call) turn comes immediately after",
        r"number of function response parts",
        r"toolresult blocks at messages",
    ),
}
_PATTERNS = {kind: re.compile("|".join(wordings)) for kind, wordings in _KINDS.items()}
_UNEXPLAINED = re.compile(r"((invalid_request_error|[\w.]*badrequesterror|400) ?)+")
_SIZES = [
    re.compile(pattern)
    for pattern in (
        r"(?P<rejected_tokens>\d+) tokens > (?P<window_tokens>\d+) maximum",
        r"context limit: (?P<rejected_tokens>\d+) \+ \d+ > (?P<window_tokens>\d+)",
        r"(maximum context length is|configured limit of) (?P<window_tokens>\d+)",
        r"messages resulted in (?P<rejected_tokens>\d+)",
        r"token count \(?(?P<rejected_tokens>\d+)",
        r"tokens allowed \(?(?P<window_tokens>\d+)",
    )
]


def describe_failure(span: Span) -> Cells:
    """The error columns of a failed span."""
    holders = [span.attributes, *(event.attributes for event in span.events if event.name == "exception")]
    texts = [span.status_message, *(holder.get(key) for holder in holders for key in _TEXT_KEYS)]
    said = [text[:_MAX_CHARS] for text in dict.fromkeys(t for t in texts if t and isinstance(t, str))]
    statuses = [str(span.attributes[key]) for key in _STATUS_KEYS if key in span.attributes]
    wording = re.sub(r"""[`'"]|(?<=\d),(?=\d{3})""", "", " ".join([*said, *statuses]).lower())

    kind = next((kind for kind, pattern in _PATTERNS.items() if pattern.search(wording)), None)
    row: Cells = {
        "error_kind": kind or ("rejected" if len(wording) < 100 and _UNEXPLAINED.fullmatch(wording) else None),
        "error_preview": said[0][:PREVIEW_CHARS] if said else None,
    }
    if kind == "overflow":
        for found in filter(None, (pattern.search(wording) for pattern in _SIZES)):
            row |= {column: count(digits) for column, digits in found.groupdict().items()}
    return row
