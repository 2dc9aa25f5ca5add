"""Of the attributes that no dialect claims, what may be stored: numbers, flags, and short texts that are no content."""

import re
from collections.abc import Iterable

import msgspec

from sawtooth_ingest.dialects.values import MAX_TEXT
from sawtooth_ingest.span import Attributes

MAX_KEPT_CHARS = 64
_NUMBERS = frozenset((int, float, bool))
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

    def keep(self, holders: Iterable[Attributes]) -> tuple[list[bytes], list[int]]:
        """What is kept of each, as a JSON object, and how many attributes that is."""
        kept = [
            {
                key: value
                for key, longest in self._keys
                if ((kind := type(value := attributes[key])) is str and len(value) <= longest) or kind in _NUMBERS
            }
            for attributes in holders
        ]
        return list(map(_encode, kept)), list(map(len, kept))
