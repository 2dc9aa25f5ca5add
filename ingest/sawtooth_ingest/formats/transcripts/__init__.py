"""Coding agents' own transcripts. An entry means little without those before it, so a file is read as a whole.

To add an agent, write a `Transcript` and list it here and in `dialects.transcripts`.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from msgspec.json import Decoder, encode

from sawtooth_ingest.errors import InputError
from sawtooth_ingest.formats import limits
from sawtooth_ingest.formats.record import Record, Sessions
from sawtooth_ingest.formats.transcripts.claude_code import ClaudeCode
from sawtooth_ingest.formats.transcripts.codex import Codex
from sawtooth_ingest.formats.transcripts.gemini_cli import GeminiCli
from sawtooth_ingest.formats.transcripts.pi import Pi
from sawtooth_ingest.formats.transcripts.transcript import Transcript
from sawtooth_ingest.formats.values import parse_json
from sawtooth_ingest.span import Problem

AGENTS: tuple[type[Transcript], ...] = (ClaudeCode, Codex, Pi, GeminiCli)

# Spares other files the cost of a closer look.
SIGN = re.compile(rb'"(?:parentUuid|leafUuid|sessionId|messageId|payload|record_type|session)"')
_OPENING_RECORDS = 50
_OPENING_BYTES = 4 * limits.MB
_ODD_SHAPE = (TypeError, AttributeError, LookupError, ValueError, RecursionError)


def read(transcript: Transcript, records: Iterable[Record]) -> Iterator[Record | Problem]:
    """The spans of a whole file, and then its problems."""
    problems = read_on(transcript, records)
    spans = transcript.finish()
    yield Record("transcript", "", spans=spans, sessions=Sessions.of(spans, transcript.looked_up))
    yield from unreadable_versions(transcript) + problems


def recognise(records: Iterator[Record]) -> tuple[type[Transcript] | None, list[Record]]:
    """The agent whose transcript this is, if any, and the records that were taken to tell."""
    opening, size = [], 0
    for record in islice(records, _OPENING_RECORDS):
        opening.append(record)
        if len(record.content) > _OPENING_BYTES and not SIGN.search(record.content, 0, 200):
            break  # a large export, which is not worth parsing twice
        try:
            entry = _entry(record, Transcript.decoder)
        except InputError:
            entry = {}
        if agent := next((agent for agent in AGENTS if agent.claims(entry)), None):
            return agent, opening
        if (size := size + len(record.content)) > _OPENING_BYTES:
            break
    return None, opening


def read_on(transcript: Transcript, records: Iterable[Record]) -> list[Problem]:
    problems: list[Problem] = []
    found = barren_records = barren_bytes = 0
    try:
        for record in records:
            problems += _read_record(transcript, record)
            if len(transcript.spans) > found:
                found, barren_records, barren_bytes = len(transcript.spans), 0, 0
                continue
            barren_records += 1
            barren_bytes += len(record.content)
            if barren_records > limits.MAX_BARREN_RECORDS or barren_bytes > limits.MAX_BARREN_BYTES:
                raise InputError(limits.barren())
    except InputError as error:
        problems.append(Problem.of(error))
    return problems


def unreadable_versions(transcript: Transcript) -> list[Problem]:
    return [
        Problem(
            f"the token counts in this transcript of {transcript.describe(version)} cannot be read. "
            "Its format may be one that this release does not know; the agent's telemetry has the same counts"
        )
        for version, is_readable in transcript.readable.items()
        if not is_readable
    ]


def _read_record(transcript: Transcript, record: Record) -> list[Problem]:
    if record.kind == "unfinished":
        return [Problem("the last entry is unfinished, as in a session that is still running", record.place, True)]
    try:
        transcript.read(_entry(record, transcript.decoder))
    except InputError as error:
        reason = str(error)
    except _ODD_SHAPE:
        reason = f"it is not in the form that is known of {transcript.describe(transcript.version)}"
    else:
        return []
    return [Problem(f"the entry was skipped: {reason}", record.place)]


def _entry(record: Record, decoder: Decoder[Any]) -> Any:
    limits.check_values(record.content)
    try:
        try:
            return decoder.decode(record.content)
        except ValueError:  # it may be no object, or have what only JavaScript writes
            value = parse_json(record.content)
            return decoder.decode(encode(value if isinstance(value, dict) else {}))
    except ValueError:
        raise InputError("it is not valid JSON") from None
    except RecursionError:
        raise InputError(limits.too_deep()) from None
