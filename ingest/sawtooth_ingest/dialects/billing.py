"""What a call states about its bill beyond the usual counts: other units, other passes, and its tier.

Emitters spell these in many ways, so a count is told by the words in its name. One with a word that is not known
here is kept under that name, and the analysis reports that it could not be priced.
"""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from sawtooth_ingest.dialects.group import Cells, Row
from sawtooth_ingest.dialects.replies import nested_objects
from sawtooth_ingest.dialects.values import count, counts_by_column, flag, structured, text
from sawtooth_ingest.schema import LOCAL_CACHE
from sawtooth_ingest.span import Attributes

_MAX_UNITS = 16
_MAX_DEPTH = 3
# Attributes that are a count, or an object of counts.
_USAGE = re.compile(r"(?:(?:gen_ai|ai|anthropic|llm(?:\.\w+)?)\.usage(?:Metadata)?|llm\.token_count|usage)(?:\.|$)")
_USAGE_OBJECTS = ("langfuse.observation.usage_details", "mlflow.chat.tokenUsage")
_WORD = re.compile(r"[A-Z]?[a-z0-9]+")
_MEDIA = ("audio", "image", "video")
# A name made only of these is that of a usual count, a part of one, a cost, or something free.
_USUAL_WORDS = frozenset(
    """input output prompt completion candidates total token tokens count details text content cost usd
    cache cached uncached no non read write creation hit miss ephemeral 5m 1h above 1hr
    reasoning thinking thoughts accepted rejected prediction priority flex
    message compaction iterations queue time""".split()  # noqa: SIM905
)

# Where the provider's reply is kept whole, and where the request's parameters are. The reply says what was granted.
_REPLIES = (
    *("output.value", "mlflow.spanOutputs", "langfuse.observation.output", "gen_ai.completion"),
    *("traceloop.entity.output", "ai.response.providerMetadata"),
)
_REQUESTS = ("llm.invocation_parameters", "langfuse.observation.model.parameters", "mlflow.spanInputs")
_TERMS = {
    "service_tier": "service_tier",
    "serviceTier": "service_tier",
    "speed": "speed",
    "inference_geo": "inference_geo",
}
_NESTED_COUNTS = {
    "cache_write_1h_tokens": ("cache_creation", "ephemeral_1h_input_tokens"),
    "reasoning_tokens": ("output_tokens_details", "thinking_tokens"),
}
_HAS_TERMS = re.compile("|".join((*_TERMS, "total_cost")))


class Billing:
    """Reads the calls that have these attributes."""

    def __init__(self, keys: Sequence[str]) -> None:
        named = {key: key[found.end() :] for key in keys if (found := _USAGE.match(key))}
        self._counts = {key: name for key, name in named.items() if name and _unit(name)}
        self._objects = [key for key in keys if named.get(key) == "" or key in _USAGE_OBJECTS]
        self._documents = [key for key in (*self._objects, *_REPLIES, *_REQUESTS) if key in keys]
        self._cache_flags = [key for key in keys if key in ("cache_hit", "litellm.cache_hit")]
        self.applies = bool(self._counts or self._documents or self._cache_flags)

    def read(self, row: Row, attributes: Attributes) -> None:
        stated = [(name, attributes[key]) for key, name in self._counts.items()]
        for key in self._objects:
            stated += _unusual_leaves(structured(attributes[key]))
        units = {unit: amount for name, value in stated if (unit := _unit(name)) and (amount := count(value))}
        if units:
            row["other_usage"] = [{"name": unit, "count": units[unit]} for unit in sorted(units)[:_MAX_UNITS]]
        for key in self._documents:
            _read_terms(row, attributes[key])
        if any(flag(attributes[key]) for key in self._cache_flags):
            row["service_tier"] = LOCAL_CACHE


@lru_cache(maxsize=1024)
def _unit(name: str) -> str | None:
    """The unit on the price list, or the name itself if it is unknown. None for a usual count."""
    words = {word.lower() for word in _WORD.findall(name)}
    if words <= _USUAL_WORDS or "cost" in words:
        return None
    if "web" in words:
        return "web_searches" if "search" in words else None  # fetching a page is free
    for medium in _MEDIA:
        if words - _USUAL_WORDS == {medium}:
            if words & {"cache", "cached"}:
                return f"cache_{medium}_{'write' if words & {'write', 'creation'} else 'read'}"
            return f"{'output' if words & {'output', 'completion', 'candidates'} else 'input'}_{medium}"
    return text(name)


def _unusual_leaves(usage: Any, prefix: str = "", depth: int = 1) -> Iterator[tuple[str, Any]]:
    for key, item in usage.items() if isinstance(usage, dict) else ():
        if isinstance(item, dict) and depth < _MAX_DEPTH:
            yield from _unusual_leaves(item, f"{prefix}{key}.", depth + 1)
        elif item and _unit(name := f"{prefix}{key}"):
            yield name, item


def _read_terms(row: Row, document: Any) -> None:
    if isinstance(document, str) and not _HAS_TERMS.search(document):
        return
    for holder, part in nested_objects(structured(document)):
        for key, column in _TERMS.items():
            if key in part and isinstance(part[key], str) and not row[column]:
                row[column] = text(part[key])
        if holder == "usage_metadata" and part.get("total_cost") == 0:  # how LangChain marks a reply from its cache
            row["service_tier"] = LOCAL_CACHE


def anthropic_counts(usage: Attributes) -> dict[str, int]:
    counts = counts_by_column(
        usage,
        uncached_input_tokens="input_tokens",
        cache_read_tokens="cache_read_input_tokens",
        cache_write_tokens="cache_creation_input_tokens",
        output_tokens="output_tokens",
    )
    for column, (holder, name) in _NESTED_COUNTS.items():
        if isinstance(inner := usage.get(holder), dict) and inner.get(name):
            counts |= counts_by_column(inner, **{column: name})
    return counts


def read_passes(row: Row, iterations: Any) -> None:
    """Anthropic lists each pass of a request, and its usual counts cover only those that made the reply.

    The others are billed too. A compaction has columns of its own, and the rest go to `side_passes`.
    """
    listed = [each for each in iterations if isinstance(each, dict)] if isinstance(iterations, list) else []
    if len(listed) < 2:
        return
    kinds = [text(each.get("type")) or "message" for each in listed]
    answering = "fallback_message" if "fallback_message" in kinds else "message"
    own: list[Cells] = []
    side: list[Cells] = []
    for kind, each in zip(kinds, listed, strict=True):
        usage, model = anthropic_counts(each), text(each.get("model"))
        if kind == "compaction":
            whole = usage | {"input_tokens": _whole_input(usage)}
            for column in ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens"):
                row[f"compaction_{column}"] = (row[f"compaction_{column}"] or 0) + whole.get(column, 0)
        elif kind == answering:
            own.append(usage | {"model": model})
        elif kind not in ("message", "advisor_message"):
            unknown = [{"name": f"{kind} pass", "count": 1}]
            side.append(usage | {"model": model or row["model"], "other_usage": unknown})
        elif usage.get("output_tokens"):  # an attempt that was declined before any output is free
            side.append(usage | {"model": model or row["model"]})
    # With a chain of fallbacks, only the last one answered.
    while answering == "fallback_message" and own[0]["model"] != own[-1]["model"]:
        side += [declined] if (declined := own.pop(0)).get("output_tokens") else []
    if own:
        row.update(passes=len(own), last_pass_tokens=_whole_input(own[-1]))
        if written := sum(usage.get("cache_write_1h_tokens", 0) for usage in own):
            row["cache_write_1h_tokens"] = written
    if answering == "fallback_message":
        row["model"] = own[-1]["model"] or row["model"]
    if side:
        row["side_passes"] = side


def _whole_input(usage: Cells) -> int:
    return sum(usage.get(column, 0) for column in ("uncached_input_tokens", "cache_read_tokens", "cache_write_tokens"))
