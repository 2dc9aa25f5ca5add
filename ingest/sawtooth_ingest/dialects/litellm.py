"""LiteLLM's raw requests, which hold the provider's own request and response as `llm.PROVIDER.FIELD`.

Under a span of the caller's, LiteLLM writes each call over the last on that span, so only these keep them all.
"""

from typing import Any

from sawtooth_ingest.dialects.declare import Dialect, Source, computed, inside
from sawtooth_ingest.dialects.group import Row
from sawtooth_ingest.span import Span


def _field(name: str) -> Source:
    def read(span: Span) -> Any:
        return next((value for key, value in span.attributes.items() if key.split(".")[::2] == ["llm", name]), None)

    return computed(read)


def _provider(span: Span) -> str | None:
    named = (key.split(".")[1] for key in span.attributes if key.startswith("llm."))
    return next((name for name in named if name != "None"), None)


def _usage(*paths: str) -> tuple[Source, ...]:
    return tuple(inside(_field(first), *rest) for first, *rest in (path.split(".") for path in paths))


_PROMPTS = (_field("messages"), _field("contents"))
_OUTPUT = _usage(
    "usage.output_tokens", "usage.completion_tokens", "usage.outputTokens", "usageMetadata.candidatesTokenCount"
)


def _kind(span: Span) -> str:
    """An embedding has neither messages nor output."""
    return "call" if any(source.read(span) for source in (*_PROMPTS, *_OUTPUT)) else "other"


def _even_out(row: Row, span: Span) -> None:
    """`input_tokens` leaves the cache out for Anthropic, but not for OpenAI.

    Gemini's thinking is added to the output here, as it is on LiteLLM's other span for the same call.
    """
    if row["extra_output_tokens"]:
        row.update(output_tokens=(row["output_tokens"] or 0) + row["extra_output_tokens"], extra_output_tokens=None)
    if row["uncached_input_tokens"] and inside(_field("usage"), "input_tokens_details").read(span):
        row.update(input_tokens=row["uncached_input_tokens"], uncached_input_tokens=None)


LITELLM_RAW = Dialect(
    "litellm",
    namespaces=("raw_gen_ai_request",),
    kind=(computed(_kind),),
    call={
        "provider": (computed(_provider),),
        "model": (_field("model"), _field("modelVersion")),
        "finish_reason": (_field("stop_reason"), _field("stopReason")),
        "input_tokens": _usage("usage.prompt_tokens", "usageMetadata.promptTokenCount"),
        "uncached_input_tokens": _usage("usage.input_tokens", "usage.inputTokens"),
        "cache_read_tokens": _usage(
            "usage.cache_read_input_tokens",
            "usage.prompt_tokens_details.cached_tokens",
            "usage.input_tokens_details.cached_tokens",
            "usage.cacheReadInputTokens",
            "usageMetadata.cachedContentTokenCount",
        ),
        "cache_write_tokens": _usage("usage.cache_creation_input_tokens", "usage.cacheWriteInputTokens"),
        "cache_write_1h_tokens": _usage("usage.cache_creation.ephemeral_1h_input_tokens"),
        "output_tokens": _OUTPUT,
        "extra_output_tokens": _usage("usageMetadata.thoughtsTokenCount"),
        "prompt": _PROMPTS,
        "system": (_field("system"), _field("system_instruction")),
        "tools": (_field("tools"),),
        "reply": tuple(map(_field, ("content", "choices", "output", "candidates"))),
    },
    amend=_even_out,
)
