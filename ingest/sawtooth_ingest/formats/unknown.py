"""Says what a file looks like when it is none that we read."""

import re
from itertools import chain
from pathlib import PurePath

from sawtooth_ingest.formats.layouts.catalog import FORMATS

# These are refused unread: an archive or a page may hold text that would pass for spans.
_SIGNATURES = {
    rb"7z\xbc\xaf|Rar!|\x04\x22\x4d\x18": "a 7z, rar or lz4 file (unpack it first)",
    rb"SQLite format 3|.{8}DUCK": "a database (export its spans first)",
    rb"ARROW1": "an Arrow file (save it as Parquet)",
    rb"%PDF": "a PDF document",
    rb"\x89PNG|\xff\xd8\xff|GIF8": "an image",
    rb"(?i)\s*<(?:!doctype html|html|head|body)": "an HTML page, perhaps a sign-in or error page",
    rb"\s*<\?xml": "XML",
    rb"version https://git-lfs": "a Git LFS pointer (run git lfs pull)",
}
OUTCOMES = "a file of outcomes (load it with `sawtooth outcomes`)"
_HINTS = {
    rb"\A\s*\Z": "an empty file",
    rb"\APAR1": "a Parquet table without the columns of spans",
    rb'"(?:resource|scope)_?[mM]etrics"': "OpenTelemetry metrics, which hold no spans",
    rb"\n +traceId: '": "the JavaScript SDK's console output, which is not JSON (use an OTLP exporter)",
    rb"ResourceSpans #\d": "the output of the Collector's debug exporter (use its file exporter)",
    rb"(?i)\A(?=[^\n]{0,200}(?:trace|task|conversation)[_ ]?id)[^\n]{0,200}\bsuccess\b": OUTCOMES,
    rb'"rootServiceName"': "a Tempo search result, which holds no whole traces (fetch each by its id)",
    rb"(?s)\A(?:\x00...)?\n[^\x12]{0,1024}\x12": "protobuf without spans, perhaps metrics",
    rb"[\x00-\x06\x0e-\x1a]": "binary data",
    rb'\A\s*(?:\{\s*["}]|\[\s*[\[{\]"])': "JSON without spans",
    rb"\A[^\n,;\t]*+([,;\t])[^\n]*+\n[^\n]*\1": "a table without the columns of spans, or without a header",
    rb"": "text without spans",
}
_NAMED_AS_TRACES = re.compile("trace|span|otel|otlp")
_IDS = re.compile(rb'"(?:trace|span|parent_?span|parent_?run)_?id"\s*:', re.IGNORECASE)
_DATA_SUFFIXES = {
    ".json",
    ".jsonl",
    ".ndjson",
    ".csv",
    ".tsv",
    ".pb",
    ".binpb",
    ".parquet",
    ".gz",
    ".zst",
    ".zip",
    ".tar",
}


def is_foreign(head: bytes) -> bool:
    return any(re.match(pattern, head, re.DOTALL) for pattern in _SIGNATURES)


def _look(head: bytes) -> str:
    looks = [what for pattern, what in _SIGNATURES.items() if re.match(pattern, head, re.DOTALL)]
    return next(chain(looks, (what for pattern, what in _HINTS.items() if re.search(pattern, head))))


def is_harmless(head: bytes, name: str) -> bool:
    """Whether an agent might keep such a file for itself, and nothing suggests that it was meant to hold traces."""
    path, look = PurePath(name.lower()), _look(head)
    if _NAMED_AS_TRACES.search(path.name) or _IDS.search(head):
        return False
    if look.startswith(("text", "binary", "a table")):
        return _DATA_SUFFIXES.isdisjoint(path.suffixes)
    return look.startswith(("JSON", "an empty", "an image", "a PDF", "a database"))


def describe(head: bytes) -> str:
    *names, last = dict.fromkeys(known.name for known in FORMATS)
    return (
        f"this looks like {_look(head)}. Sawtooth reads traces and logs from {', '.join(names)} and {last}, "
        "as JSON, protobuf, CSV or Parquet, and the transcripts of Claude Code, Codex, Gemini CLI, pi and OpenClaw; "
        "plain, with gzip, zstd, xz or bzip2, or in a zip or tar archive"
    )
