"""Says what a file looks like when it is none that we read."""

import re

from sawtooth_ingest.formats.layouts.catalog import FORMATS

# These are refused unread: an archive or a page may hold text that would pass for spans.
_SIGNATURES = {
    rb"BZh\d|\xfd7zXZ|7z\xbc\xaf|\x04\x22\x4d\x18": "a bzip2, xz, 7z or lz4 file (unpack it first)",
    rb"SQLite format 3|.{8}DUCK": "a database (export its spans first)",
    rb"ARROW1": "an Arrow file (save it as Parquet)",
    rb"%PDF": "a PDF document",
    rb"\x89PNG|\xff\xd8\xff|GIF8": "an image",
    rb"(?i)\s*<(?:!doctype html|html|head|body)": "an HTML page, perhaps a sign-in or error page",
    rb"\s*<\?xml": "XML",
    rb"version https://git-lfs": "a Git LFS pointer (run git lfs pull)",
}
_HINTS = {
    rb"\A\s*\Z": "an empty file",
    rb"\APAR1": "a Parquet table without the columns of spans",
    rb'"(?:resource|scope)_?[mM]etrics"': "OpenTelemetry metrics, which hold no spans",
    rb"\n +traceId: '": "the JavaScript SDK's console output, which is not JSON (use an OTLP exporter)",
    rb"ResourceSpans #\d": "the output of the Collector's debug exporter (use its file exporter)",
    rb"(?i)\A(?=[^\n]{0,200}(?:trace|task|conversation)[_ ]?id)[^\n]{0,200}\bsuccess\b": (
        "a file of outcomes (load it with `sawtooth outcomes`)"
    ),
    rb'"rootServiceName"': "a Tempo search result, which holds no whole traces (fetch each by its id)",
    rb"(?s)\A(?:\x00...)?\n[^\x12]{0,1024}\x12": "protobuf without spans, perhaps metrics",
    rb"[\x00-\x06\x0e-\x1a]": "binary data",
    rb'\A\s*(?:\{\s*["}]|\[\s*[\[{\]"])': "JSON without spans",
    rb"\A[^\n,;\t]*+([,;\t])[^\n]*+\n[^\n]*\1": "a table without the columns of spans, or without a header",
    rb"": "text without spans",
}


def is_foreign(head: bytes) -> bool:
    return any(re.match(pattern, head, re.DOTALL) for pattern in _SIGNATURES)


def describe(head: bytes) -> str:
    looks = [what for pattern, what in _SIGNATURES.items() if re.match(pattern, head, re.DOTALL)]
    looks += [what for pattern, what in _HINTS.items() if re.search(pattern, head)]
    *names, last = dict.fromkeys(known.name for known in FORMATS)
    return (
        f"this looks like {looks[0]}. Sawtooth reads traces and logs from {', '.join(names)} and {last}, "
        "as JSON, protobuf, CSV or Parquet, and the transcripts of Claude Code, Codex, Gemini CLI, pi and OpenClaw; "
        "plain, with gzip or zstd, or in a zip or tar archive"
    )
