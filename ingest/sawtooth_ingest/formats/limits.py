"""How much we read before we refuse. docs/formats.md states the same numbers."""

from sawtooth_ingest.errors import InputError

MB = 1 << 20

MAX_RECORD_BYTES = 512 * MB  # after decompression
MAX_RECORD_VALUES = 64_000_000  # counted as opening brackets and commas, before anything is built
MAX_RECORD_PROBLEMS = 100_000
MAX_CSV_ROW_BYTES = 64 * MB
MAX_VALUE_DEPTH = 100
MAX_COMPRESSION_LAYERS = 3
MAX_ARCHIVE_LAYERS = 3
MAX_ARCHIVE_ENTRIES = 200_000
MAX_SPOOLED_BYTES = 2048 * MB  # Parquet or zip that has to be copied to disk, because it is read from its end

# A file is given up after this much, in a row, that holds no span.
MAX_BARREN_BYTES = 512 * MB
MAX_BARREN_RECORDS = 200_000
MAX_SIGNLESS_BYTES = 64 * MB  # of JSON records without so much as the name of a span's field
MAX_BARREN_MEMBERS = 2  # an archive gets that many times as much, so that one such file does not end it


def check_values(json: bytes) -> None:
    if len(json) > MAX_RECORD_VALUES and sum(map(json.count, (b"{", b"[", b","))) > MAX_RECORD_VALUES:
        raise InputError(f"it has more than {MAX_RECORD_VALUES:,} values; write one request or span a line")


def too_large() -> str:
    return (
        f"a record is larger than the limit of {MAX_RECORD_BYTES // MB} MB, so reading stopped here. "
        "Export shorter periods, or write one request or span a line; for OTLP/JSON: "
        "jq -c '.resourceSpans[] | .scopeSpans[] as $s | $s.spans[] as $x "
        "| {resourceSpans: [{resource, scopeSpans: [{scope: $s.scope, spans: [$x]}]}]}'"
    )


def barren(times: int = 1) -> str:
    return (
        f"reading stopped here, after {times * MAX_BARREN_RECORDS:,} records or {times * MAX_BARREN_BYTES // MB} MB "
        "without a span; filter the other content out first"
    )


def signless() -> str:
    return (
        f"reading stopped here, before {MAX_SIGNLESS_BYTES // MB} MB without a span; filter the other content out first"
    )


def crowded_archive() -> str:
    return (
        f"reading stopped, as the archive has more than {MAX_ARCHIVE_ENTRIES:,} entries, or more than "
        f"{MAX_SPOOLED_BYTES // MB} MB to skip or to copy; unpack it first"
    )


def too_deep() -> str:
    return f"a value is nested deeper than the limit of {MAX_VALUE_DEPTH} levels"
