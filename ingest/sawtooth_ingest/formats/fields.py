"""Reads an object or a row whose shape is not guaranteed."""

from functools import cache, lru_cache
from typing import Any

from sawtooth_ingest.errors import InputError
from sawtooth_ingest.formats import limits
from sawtooth_ingest.formats.values import count, plain, structured
from sawtooth_ingest.span import Attributes


@lru_cache(maxsize=4096)
def _fold(name: str) -> str:
    return name.replace("_", "").replace(" ", "").lower()


@cache
def _fold_all(names: tuple[str, ...]) -> frozenset[str]:
    return frozenset(map(_fold, names))


class Fields:
    """Names match in any case, so `trace_id` also finds `traceId`, `TraceID` and `_traceId`.

    Methods that take several names use the first that has a value.
    """

    def __init__(self, value: object) -> None:
        value = structured(value)
        self.original: dict[str, Any] = value if isinstance(value, dict) else {}
        self._folded = {_fold(name[:64]): item for name, item in self.original.items()}

    def has(self, *names: str) -> bool:
        """Whether any of these is present, even if empty."""
        return not _fold_all(names).isdisjoint(self._folded)

    def get(self, *names: str) -> Any:
        for name in names:
            value = self._folded.get(_fold(name))
            if value is not None and value != "" and not (isinstance(value, float) and value != value):
                return value
        return None

    def text(self, *names: str) -> str:
        value = self.get(*names)
        return str(value) if isinstance(value, str | int | float) else ""

    def count(self, *names: str) -> int:
        return count(self.text(*names))

    def child(self, *names: str) -> "Fields":
        return Fields(self.get(*names))

    def items(self, *names: str) -> list[Any]:
        """A list. Anything else counts as its one item, for the caller to read or reject."""
        value = structured(self.get(*names))
        return value if isinstance(value, list) else [] if value is None else [value]

    def children(self, *names: str) -> list["Fields"]:
        return [Fields(item) for item in self.items(*names)]

    def attributes(self, *names: str) -> Attributes:
        """From a map, a list of pairs, or a list of `key` and `value` as in OTLP and Jaeger."""
        return _attributes(structured(self.get(*names)), 0)


def _attributes(value: object, depth: int) -> Attributes:
    if value is None or isinstance(value, dict):
        return plain(value, depth) or {}
    if not isinstance(value, list):
        raise InputError("its attributes are neither a map nor a list")
    found = {}
    for entry in value:
        if isinstance(entry, list) and len(entry) == 2:
            found[str(plain(entry[0]))] = plain(entry[1], depth + 1)
        elif key := (pair := Fields(entry)).text("key"):
            found[key] = any_value(pair.original.get("value", pair.get("value")), depth + 1)
    return {key: item for key, item in found.items() if item is not None}


def any_value(value: Any, depth: int = 1) -> Any:
    """The content of an OTLP AnyValue. A number that does not parse stays text."""
    if not isinstance(value, dict):
        return plain(value, depth)
    if depth > limits.MAX_VALUE_DEPTH:
        raise InputError(limits.too_deep())
    name, content = next(((name, item) for name, item in value.items() if item is not None), ("", None))
    match _fold(name[:64]):
        case "" | "stringvalue" | "boolvalue" | "bytesvalue":
            return plain(content, depth)
        case "intvalue" | "doublevalue" as kind:
            try:
                number = int if kind == "intvalue" else float
                return plain(number(content) if isinstance(content, str) else content, depth)
            except ValueError:
                return content
        case "arrayvalue":
            return [any_value(item, depth + 1) for item in Fields(content).items("values")]
        case "kvlistvalue":
            return _attributes(Fields(content).items("values"), depth)
        case "type" if "Value" in value:  # the Go SDK's
            return plain(value["Value"], depth)
    return plain(value, depth)
