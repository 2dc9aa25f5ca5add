"""How each provider caches, and the words in which it answers."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Provider:
    response_prefix: str
    tool_call_prefix: str
    finish_for_tool: str
    finish_for_answer: str
    cache_block_tokens: int  # a hit is a whole number of these
    reports_cache_writes: bool
    errors: dict[str, tuple[str, str]]  # by reason: error.type, and the message


PROVIDERS = {
    "anthropic": Provider(
        response_prefix="msg_",
        tool_call_prefix="toolu_",
        finish_for_tool="tool_use",
        finish_for_answer="end_turn",
        cache_block_tokens=1,
        reports_cache_writes=True,
        errors={
            "overflow": ("invalid_request_error", "prompt is too long: {tokens} tokens > {window} maximum"),
            "rate_limit": (
                "rate_limit_error",
                "Error code: 429 - This request would exceed your rate limit.",
            ),
        },
    ),
    "openai": Provider(
        response_prefix="chatcmpl-",
        tool_call_prefix="call_",
        finish_for_tool="tool_calls",
        finish_for_answer="stop",
        cache_block_tokens=128,
        reports_cache_writes=False,
        errors={
            "overflow": (
                "context_length_exceeded",
                "This model's maximum context length is {window} tokens. "
                "However, your messages resulted in {tokens} tokens.",
            ),
            "rate_limit": ("rate_limit_exceeded", "Error code: 429 - Rate limit reached for requests."),
        },
    ),
}
