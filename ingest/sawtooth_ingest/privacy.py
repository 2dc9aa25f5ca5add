"""Which text may be stored. No list could name every secret, so only plain labels are kept, and the rest is hashed.

Equal texts have equal hashes, so grouping by any attribute still works.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from hashlib import blake2b
from typing import Any

import msgspec

from sawtooth_ingest.keep import Keep
from sawtooth_ingest.outcomes import WORDS
from sawtooth_ingest.span import Attributes

MAX_KEPT_CHARS = 256
HASHED = "hash:"  # followed by 16 hex digits


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# An attribute is a label if its name ends in one of these, which `name` or `id` may follow.
_LABELS = _words(
    """version release revision build commit branch environment env stage deployment region zone cluster namespace
    variant arm experiment cohort group treatment policy strategy flag feature preset
    type kind category class status outcome mode level tier plan effort language framework trigger tokens threshold
    model provider system service app agent tool operation event workflow node team project suite dataset"""
)
_WORK = _words("task ticket job run issue case batch thread conversation session prompt")  # these need their `id`
_SECRET = _words("key token secret password passwd pwd pass auth authorization credential credentials cookie header")
_PRIVATE_NUMBER = _words(
    """password passwd pwd pw passcode secret pin otp cvv card iban ssn phone mobile salary birth dob
    zip postcode postal latitude longitude lat lon lng"""
)
_PEOPLE = _words("user enduser customer account patient employee member person")
_OF_PEOPLE = _words("tier plan cohort group region variant")  # the only labels that say nothing about one person
# Values that say nothing of anybody, under whatever name.
_PLAIN_VALUES = frozenset(WORDS) | _words(
    """control treatment baseline candidate canary before after old new default on off none low medium high
    short long small large dev development test staging prod production"""
)
_PLAIN_VALUE = re.compile(r"[a-z]?|-?\d{1,3}(\.\d+)?[km%]?|v\d{1,3}(\.\d{1,3}){0,2}", re.IGNORECASE)
_SCALARS = frozenset((str, int, float, bool))
_MAX_NAME_WORDS = 16  # some frameworks name an agent by its role, in a phrase
_LARGEST_NUMBER = 10**9  # a larger one may be a card's or a telephone's

_HASH = re.compile(HASHED + "[0-9a-f]{16}")
_NAME_WORD = re.compile(r"[A-Z]?[a-z0-9]+|[A-Z]+(?![a-z])")
_MESSAGE_PART = re.compile(r"\.\d+(\.|$)")
_SENSITIVE = re.compile(
    "|".join(
        (
            r"\w@[\w-]+(\.[\w-]+)*\.[a-z]{2,}\b",  # an email address
            r"(?<![\w.])\+\d[\d -]{8}",  # a telephone number
            r"\b\d{3}-\d\d-\d{4}\b(?!-)",  # a social security number
            r"://[^/\s]*@|\w:[^\s:/@]+@[a-z]",  # a login
            r"(?i:\b(bearer|basic) (?=[a-z]*[\d_.=-])[\w.+/=-]{12})",  # an authorization header
            r"(?i:(key|token|secret|passw|pwd|sig)\w{0,9}=\S)",
            # Well-known forms of key
            r"(?<![A-Za-z0-9])(sk-|xox[a-z]-)[\w-]*[\dA-Z][\w-]{6}",
            r"(?<![A-Za-z0-9])([spr]k_(live|test)_|gh[pousr]_|github_pat_|glpat-|AIza|eyJ)[\w-]{10}",
            r"(?<![A-Za-z0-9])(A[KS]IA[A-Z0-9]{12}|(hf|npm)_[A-Za-z0-9]{20})",
        )
    )
)
_LABEL = re.compile(r"(?!.*:(//|[a-zA-Z]\w{4}))[\w.+/:@%#()\[\]-]{1,64}( [\w.+/:@%#()\[\]-]{1,32}){0,2}")
# What follows a word such as "password", if it is more than letters or is said to be one.
_TOLD_SECRET = re.compile(
    r"(?i:((?:password|passwd|passcode|secret|token|key|pin)\W? (?:is |to |was |= )?))(?=\S*[\d!#$%&*@^])\S{4,}"
    r"|(?i:((?:password|passwd|passcode|secret)(?: ?[:=]| is| was) ))\S+"
)
_RANDOM = re.compile(r"(?=[a-z\d]{8})[a-z\d]*?[a-z]\d+[a-z]+\d+[a-z][a-z\d]*", re.IGNORECASE)
_LONG_NUMBER = re.compile(r"\+?\d(?:[ -]?\d){8,}")
_HEX = re.compile(r"[0-9a-f]+")
_OPERATION = re.compile(r"[\w.-]+|chat [\w.:/@-]+|[a-z]+_[a-z_]+ [\w./@-]+")
_encode = msgspec.json.Encoder().encode


def hashed(text: str) -> str:
    """Letter case is ignored, as it is where a file of outcomes names a task."""
    if _HASH.fullmatch(text):
        return text
    return HASHED + blake2b(text.lower().encode(errors="replace"), digest_size=8).hexdigest()


@lru_cache(maxsize=4096)
def is_random(text: str) -> bool:
    """Whether it has letters and digits mixed as in a key, or anything else that marks one or a person."""
    return bool(_SENSITIVE.search(text) or _RANDOM.search(text))


def as_name(text: str) -> str:
    """For the name of an agent, a model or a tool: kept unless it is plainly something else."""
    is_name = len(text) <= MAX_KEPT_CHARS and text.count(" ") < _MAX_NAME_WORDS and not _SENSITIVE.search(text)
    return text if is_name else hashed(text)


def as_id(text: str) -> str:
    return as_name(text) if text.count(" ") < 3 else hashed(text)


def as_label(text: str) -> str:
    """Up to three plain words. A commit's hash is one."""
    is_plain = _LABEL.fullmatch(text) and not _SENSITIVE.search(text)
    return text if is_plain and all(map(_HEX.fullmatch, _RANDOM.findall(text))) else _as_any(text)


def as_title(text: str) -> str:
    """A sentence, without the words that may be a key, a password or an address."""
    text = " ".join("…" if is_random(word) or "://" in word else word for word in text.split())
    return _TOLD_SECRET.sub(r"\1\2…", _LONG_NUMBER.sub("…", text))


def _as_operation(text: str) -> str:
    """A span can be named after a query, an address or a prompt."""
    return text if _OPERATION.fullmatch(text) and not is_random(text) else hashed(text)


def _as_any(text: str) -> str:
    return text if len(text) < 24 and (text.lower() in _PLAIN_VALUES or _PLAIN_VALUE.fullmatch(text)) else hashed(text)


# The rule for each column that holds an emitter's text.
COLUMN_RULES: dict[str, Callable[[str], str]] = {
    **dict.fromkeys(("service", "version", "release", "agent", "node", "tool"), as_name),
    **dict.fromkeys(("provider", "model", "project", "git_branch"), as_name),
    **dict.fromkeys(("finish_reason", "miss_reason", "service_tier", "speed", "inference_geo"), as_label),
    "conversation_id": as_id,
    "name": _as_operation,
    "title": as_title,
}


def safe_evaluations(evaluations: list[Attributes]) -> list[Attributes]:
    return [
        each | {"name": each["name"] and as_name(each["name"]), "label": each["label"] and as_label(each["label"])}
        for each in evaluations
    ]


class SafeAttributes:
    """Stores those of these attributes that are a text, a number or a flag."""

    def __init__(self, names: Iterable[str], keep: Keep) -> None:
        self._rules = [(name, rule) for name in names if (rule := _rule(name, keep))]

    def keep(self, attributes: Attributes) -> tuple[bytes, int]:
        """What is kept, as a JSON object, and how many of its values are not hashed."""
        kept, unchanged = {}, 0
        for name, rule in self._rules:
            if (kind := type(value := attributes[name])) in _SCALARS:
                kept[name] = safe = rule(value) if kind is not str or len(value) <= MAX_KEPT_CHARS else hashed(value)
                unchanged += safe == value
        return _encode(kept), unchanged

    def keep_each(self, holders: list[Attributes], columns: Mapping[str, Sequence[Any]]) -> list[tuple[bytes, int]]:
        """`columns` has the holders' values by name. Most holders repeat those of another, and share its result."""
        keys = list(zip(*(_comparable(columns[name]) for name, _ in self._rules), strict=True)) or [()] * len(holders)
        kept = {key: self.keep(holder) for key, holder in dict(zip(keys, holders, strict=True)).items()}
        return list(map(kept.__getitem__, keys))


def _comparable(column: Sequence[Any]) -> Sequence[Any]:
    """Python takes 1, 1.0 and True for the same."""
    if len(kinds := set(map(type, column))) == 1 and kinds <= _SCALARS:
        return column
    return [(type(value), value) if type(value) in _SCALARS else None for value in column]


@lru_cache(maxsize=16_384)
def _rule(name: str, keep: Keep) -> Callable[[Any], Any] | None:
    """None for an attribute that is not stored at all: one message of many, or one whose very name is sensitive."""
    if any(fnmatchcase(name, pattern) for pattern in keep.attributes):
        return _unchanged
    if len(name) > MAX_KEPT_CHARS or _MESSAGE_PART.search(name) or _SENSITIVE.search(name):
        return None
    words = [word.lower() for word in _NAME_WORD.findall(name)] or [""]
    is_id = words[-1] in ("id", "number")
    noun = words[-2] if len(words) > 1 and (is_id or words[-1] in ("name", "label")) else words[-1]
    if name in keep.ids:
        return _scalar_rule(as_id, False)
    if not _SECRET.isdisjoint(words) or name.endswith("user_agent"):
        of_text = _as_any
    else:
        labels = _LABELS if _PEOPLE.isdisjoint(words) else _OF_PEOPLE
        of_text = as_id if is_id and noun in _WORK else as_label if noun in labels else _as_any
    names_a_person = (is_id and noun in _PEOPLE) or (words[-1] == "name" and not _PEOPLE.isdisjoint(words))
    is_private = names_a_person or not _PRIVATE_NUMBER.isdisjoint(words)
    return _scalar_rule(hashed if is_private else of_text, is_private)


def _unchanged(value: Any) -> Any:
    return value


@cache
def _scalar_rule(of_text: Callable[[str], str], hashes_numbers: bool) -> Callable[[Any], Any]:
    @lru_cache(maxsize=16_384, typed=True)
    def rule(value: Any) -> Any:
        if isinstance(value, str):
            return of_text(value)
        if isinstance(value, bool) or not (hashes_numbers or abs(value) >= _LARGEST_NUMBER):
            return value
        return of_text(str(value))

    return rule
