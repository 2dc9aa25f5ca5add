"""Of the attributes that no dialect claims, what may be stored: numbers, flags, and short texts that are no content."""

import re
from collections.abc import Iterable, Mapping, Sequence
from math import isfinite
from typing import Any

import msgspec

from sawtooth_ingest.dialects.values import MAX_TEXT

MAX_KEPT_CHARS = 64
# Even a short text under such a name may be a user's or a model's words.
_CONTENT = re.compile(
    r"(^|[._])(prompts?|completions?|messages?|contents?|inputs?|outputs?|text|results?|response|request|instructions"
    r"|arguments|args|parameters|query|question|answer|explanation|summary|command|description|body|error|msg"
    r"|file_path|thoughts?|reasoning|thinking)"
    r"(\.value|\.\d.*)?$|\.\d+\.|^(gen_ai\.(prompt|completion)\.\d|exception\.|ai\.(prompt\.|response\.|value))",
    re.IGNORECASE,
)
_encode = msgspec.json.Encoder().encode


class Unclaimed:
    def __init__(self, keys: Iterable[str]) -> None:
        self._keys = [(key, -1 if _CONTENT.search(key) else MAX_KEPT_CHARS) for key in keys if len(key) <= MAX_TEXT]

    def keep(self, attributes: Mapping[str, Sequence[Any]], spans: int) -> tuple[list[bytes], list[int]]:
        """What is kept of each span, as a JSON object, and how many attributes that is."""
        kept = {key: _keepable(attributes[key], longest) for key, longest in self._keys}
        rows = list(zip(*kept.values(), strict=True)) or [()] * spans
        # Neighbouring spans mostly say the same. Their spelling tells 1 from 1.0 and True.
        spellings = list(map(_encode, rows))
        objects = {
            spelling: {key: value for key, value in zip(kept, row, strict=True) if value is not None}
            for spelling, row in dict(zip(spellings, rows, strict=True)).items()
        }
        texts = {spelling: _encode(own) for spelling, own in objects.items()}
        return [texts[spelling] for spelling in spellings], [len(objects[spelling]) for spelling in spellings]


def _keepable(values: Sequence[Any], longest: int) -> Sequence[Any]:
    kinds = set(map(type, values))
    if kinds <= {int, bool} or (kinds == {str} and max(map(len, values)) <= longest):
        return values
    return [value if _may_be_kept(value, longest) else None for value in values]


def _may_be_kept(value: Any, longest: int) -> bool:
    kind = type(value)
    return kind in (int, bool) or (kind is float and isfinite(value)) or (kind is str and len(value) <= longest)
