"""Turns one record into spans. It needs nothing else from the file, so any process can do it."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache

import msgspec

from sawtooth_ingest.errors import InputError
from sawtooth_ingest.files import open_file
from sawtooth_ingest.formats import limits
from sawtooth_ingest.formats.containers.source import open_source
from sawtooth_ingest.formats.containers.split import split
from sawtooth_ingest.formats.fields import Fields
from sawtooth_ingest.formats.layouts import otlp_json, otlp_protobuf
from sawtooth_ingest.formats.layouts.catalog import format_of
from sawtooth_ingest.formats.record import Batch, File, Record
from sawtooth_ingest.formats.values import parse_json, plain
from sawtooth_ingest.span import Problem

# Where query APIs and dumps keep their content.
_ENVELOPES = ("data", "spans", "trace", "traces", "result", "observations", "records", "rows")
_METRICS = ("resource_metrics", "scope_metrics", "resource_profiles")
# A program's own log lines may mention an id too, so that counts only where the line starts as JSON does.
_PIECE_OF_A_SPAN = re.compile(
    rb'"resource_?(?:spans|logs)"\s*:|\A\{\s+"name":'
    rb'|(?:\A\[?\{.*|\n[ \t]*)"(?:context\.)?(?:span|trace)_?id"\s*:',
    re.IGNORECASE,
)
_NO_SPAN = "an entry was skipped: it is not a span, or it lacks its ids or start time"
_decode_values = msgspec.json.Decoder().decode_lines
_ENDINGS = {
    "unfinished": "the last record is unfinished, as in a file that is still being written",
    "cut": "the document is cut off; export or copy it again",
}


def decode(record: Record | Problem) -> Batch:
    if isinstance(record, Problem):
        return Batch(problems=[record])
    batch = Batch(record.place)
    match record.kind:
        case "json" | "text":
            with _isolated(batch):
                _read_json(record.content, batch)
        case "protobuf":
            with _isolated(batch):
                otlp_protobuf.read(record.content, batch)
        case "rows":
            for place, row in record.rows:
                batch.place = place
                with _isolated(batch):
                    _read_value({name: plain(cell) for name, cell in row.items()}, batch)
        case "transcript":
            batch.spans, batch.sessions, batch.is_recognised = record.spans, record.sessions, True
        case "file" if record.file:
            batch.is_recognised = True
            for part in map(decode, _parts_of(record.file)):
                batch.spans += part.spans
                batch.problems += part.problems + part.strays
                batch.sessions = batch.sessions or part.sessions
        case "spanless":
            batch.strays.append(Problem("the rest was skipped: it holds no span", record.place))
        case ending:
            _damaged(record.content, Problem(_ENDINGS[ending], record.place, ending == "unfinished"), batch)
    return batch


def _parts_of(file: File) -> Iterator[Record | Problem]:
    try:
        with open_file(str(file.path)) as stream:
            yield from split(open_source(stream), file.name)
    except InputError as error:
        yield Problem.of(error)


@contextmanager
def _isolated(batch: Batch) -> Iterator[None]:
    try:
        yield
    except (InputError, RecursionError) as error:
        reason = limits.too_deep() if isinstance(error, RecursionError) else error
        batch.problems.append(Problem(f"the record was skipped: {reason}", batch.place))


def _read_json(content: bytes, batch: Batch) -> None:
    limits.check_values(content)
    if (spans := otlp_json.decode(content)) is not None:
        batch.spans, batch.is_recognised = spans, bool(spans) or b"resource" in content[:100]
        return
    try:
        value = _parse(content)
    except ValueError as error:
        reason = getattr(error, "msg", "a number is too long").removesuffix(" at").removesuffix(" starting")
        _damaged(content, Problem(f"the record was skipped: it is not valid JSON ({reason})", batch.place), batch)
    else:
        _read_value(value, batch)


def _parse(content: bytes) -> object:
    """A line may hold several values, as where a delivery service has joined files."""
    with suppress(ValueError):
        return _decode_values(content)
    return parse_json(content)


def _damaged(content: bytes, problem: Problem, batch: Batch) -> None:
    is_ours = not content or _PIECE_OF_A_SPAN.search(content, 0, 65536)
    (batch.problems if is_ours else batch.strays).append(problem)


def _read_value(value: object, batch: Batch) -> None:
    if not (unknown := _read_known(value, batch)):
        return
    if batch.is_recognised:
        batch.reject(f"{unknown:,} of its entries are not spans and were skipped" if unknown > 1 else _NO_SPAN)
    else:
        batch.strays.append(Problem(_NO_SPAN, batch.place))


def _may_nest(value: object) -> bool:
    return value.lstrip().startswith(("{", "[")) if isinstance(value, str) else isinstance(value, list | dict)


@lru_cache(maxsize=1024)
def _is_foreign(names: tuple[str, ...]) -> bool:
    """A flat object's format follows from its names, and a program's log has the same ones on every line."""
    row = Fields(dict.fromkeys(names, "value"))
    return format_of(row) is None and not row.has(*_METRICS)


def _read_known(value: object, batch: Batch) -> int:
    """Reads whatever is of a known format, and counts the rest."""
    if isinstance(value, list):
        return sum(_read_known(item, batch) for item in value)
    if not _may_nest(value):
        return 1
    if isinstance(value, dict) and value and not any(map(_may_nest, value.values())) and _is_foreign(tuple(value)):
        return 1
    row = Fields(value)
    if known := row.original and format_of(row):
        batch.is_recognised = True
        batch.is_console |= known.is_console
        known.read(row, batch)
        return 0
    if value == {} or row.has(*_METRICS):  # the first is an empty request
        return 0
    contents = [content for name in _ENVELOPES if isinstance(content := row.get(name), list | dict)]
    return _read_known(contents, batch) if contents else 1
