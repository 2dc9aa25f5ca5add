"""Reduce a prompt to roles, sizes and hashes. No text gets past this module."""

import re
from collections.abc import Iterator
from functools import lru_cache
from hashlib import blake2b
from struct import Struct
from typing import Any

import msgspec
import numpy as np

from sawtooth_ingest.dialects import values
from sawtooth_ingest.dialects.group import Cells
from sawtooth_ingest.dialects.identifiers import find_identifiers
from sawtooth_ingest.dialects.prompts import Part
from sawtooth_ingest.schema import IDENTIFIER, MAX_IDENTIFIERS, PART, Role, Wording

MEDIA_BYTES = 4_000  # an image or a file counts as about a thousand tokens, however long its encoding
_REMEMBERED_PARTS = 8_192
_DATA = frozenset((Role.CALL, Role.RESULT, Role.TOOLS))  # JSON, whether written as text or not
_MAX_DEPTH = 32
_MAX_NOTICE_BYTES = 200
_pack = Struct("<" + "".join(PART[field].char for field in PART.names or ())).pack

_REMINDER_START, _REMINDER_END = "<system-reminder>", "</system-reminder>"
_SUMMARY = re.compile(
    rb"^\W*summary\b|summary of (the |our |your )?(\w+ )?(conversation|work|history|messages|steps)"
    rb"|(conversation|context|history)[ _]summary|been summari[sz]ed|<state_snapshot>|continued from a previous"
)
_NOTICE = re.compile(
    rb"too long to summari[sz]e|no previous conversation|error generating summary"
    rb"|(messages?|history|conversation|context|turns|steps)\b.{0,30}(truncated|omitted|removed|trimmed|dropped|pruned)"
    rb"|^\W*(truncated|omitted|trimmed)\b"
)
_ENCODED = re.compile(r"(data:[\w/+.-]+;base64,)?(?=.{0,200}\d)(?=.{0,200}[A-Z])[\w+/=]{2000,}")


class _Reduced(msgspec.Struct, gc=False):
    wording: Wording
    size: int
    hash: int
    identifiers: bytes
    phrases: frozenset[str]
    reminder_size: int


def _plain(text: str) -> str:
    return " ".join(text.casefold().split())


def phrase_hash(phrase: str) -> int:
    """A phrase is found whatever its letter case and spacing."""
    return values.fingerprint(_plain(phrase))


def _hash(data: bytes) -> int:
    return int.from_bytes(blake2b(data, digest_size=4).digest())


def _identifier(word: bytes) -> int:
    return _hash(word) & ~1


class Reducer:
    """Each step repeats most of the one before, so what a part came to is remembered, by its hash."""

    def __init__(self, phrases: tuple[str, ...]) -> None:
        self._phrases = {_plain(phrase): phrase_hash(phrase) for phrase in phrases}
        self._known: dict[tuple[int, int, bool], _Reduced] = {}

    def columns(self, parts: list[Part]) -> Cells:
        packed, call_ids = [], []
        counted: list[bytes] = []
        standing: list[bytes] = []
        phrases: set[str] = set()
        for part in parts:
            reduced = self._reduce(part)
            link = _hash(part.call_id.encode(errors="replace")) if part.call_id else 0
            if reduced.reminder_size:
                packed.append(_pack(Role.REMINDER, Wording.PLAIN, reduced.reminder_size, 0, 0))
            if part.role is Role.CALL:
                # A call whose arguments were emptied is still the same call.
                packed.append(
                    _pack(part.role, Wording.PLAIN, reduced.size + len(part.tool), link or reduced.hash, link)
                )
                call_ids.append(link & ~1)
            elif reduced.size or part.role is Role.RESULT:
                packed.append(_pack(part.role, reduced.wording, reduced.size, reduced.hash, link))
            if reduced.identifiers:
                (standing if part.role <= Role.SYSTEM or part.role is Role.CALL else counted).append(
                    reduced.identifiers
                )
            phrases |= reduced.phrases
        watched = [{"hash": hashed, "present": phrase in phrases} for phrase, hashed in sorted(self._phrases.items())]
        return {
            "parts": b"".join(packed),
            "identifiers": sample_identifiers(b"".join(counted), b"".join(standing), call_ids),
            "phrases": watched or None,
        }

    def _reduce(self, part: Part) -> _Reduced:
        spelled = values.as_text(part.body)
        if part.is_media:
            size = len(spelled) // 2 if part.role is Role.SUMMARY and spelled else MEDIA_BYTES
            return _Reduced(Wording.SEALED, size, _hash(spelled.encode(errors="replace")), b"", frozenset(), 0)
        is_data = part.role in _DATA
        key = hash(spelled), len(spelled), is_data
        if (reduced := self._known.get(key)) is None:
            if len(self._known) >= _REMEMBERED_PARTS:
                self._known.clear()
            body = values.structured(part.body) if is_data else part.body
            reduced = self._known[key] = self._reduce_text("\n".join(_leaves(body, 0)))
        return reduced

    def _reduce_text(self, whole: str) -> _Reduced:
        text = _without_reminders(whole).strip().encode(errors="replace")
        opening = text[:_MAX_NOTICE_BYTES].lower()
        is_notice = len(text) <= _MAX_NOTICE_BYTES and _NOTICE.search(opening)
        searched = _plain(whole) if self._phrases else ""
        return _Reduced(
            Wording.NOTICE if is_notice else Wording.SUMMARY if _SUMMARY.search(opening) else Wording.PLAIN,
            len(text),
            _hash(text),
            np.array(sorted(map(_identifier, find_identifiers(text)))[: 2 * MAX_IDENTIFIERS], IDENTIFIER).tobytes(),
            frozenset(phrase for phrase in self._phrases if phrase in searched),
            len(whole.encode(errors="replace")) - len(text) if _REMINDER_END in whole else 0,
        )


reducer = lru_cache(maxsize=2)(Reducer)


def _leaves(value: Any, depth: int) -> Iterator[str]:
    """The words of a structured value, without the quoting that would glue them together."""
    if isinstance(value, str):
        yield "." * MEDIA_BYTES if depth and _ENCODED.fullmatch(value) else value
    elif isinstance(value, dict | list) and depth < _MAX_DEPTH:
        items = value if isinstance(value, list) else (x for key in sorted(value, key=str) for x in (key, value[key]))
        for item in items:
            yield from _leaves(item, depth + 1)
    elif value is not None:
        yield values.as_text(value)


def _without_reminders(text: str) -> str:
    first, *rest = text.split(_REMINDER_START)
    return first + "".join(piece.rpartition(_REMINDER_END)[2] for piece in rest)


def sample_identifiers(counted: bytes, standing: bytes, call_ids: list[int]) -> bytes:
    """The smallest hashes are a fair sample of the identifiers, and the same sample at every step."""
    if not (counted or standing):
        return b""
    hashes = np.sort(np.concatenate([np.frombuffer(counted, IDENTIFIER), np.frombuffer(standing, IDENTIFIER) | 1]))
    distinct = hashes[np.append(True, np.diff(hashes >> 1) > 0)][: MAX_IDENTIFIERS + len(call_ids)]
    return bytes(distinct[~np.isin(distinct >> 1 << 1, call_ids)][:MAX_IDENTIFIERS].astype(IDENTIFIER))
