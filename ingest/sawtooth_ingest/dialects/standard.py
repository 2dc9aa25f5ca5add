"""The OpenTelemetry GenAI conventions, old and new, which every other dialect falls back on."""

from sawtooth_ingest.dialects.declare import NAME, Dialect, Exclusive, Fields, computed, event, match
from sawtooth_ingest.privacy import as_label

_USAGE: Fields = {
    "provider": ("gen_ai.provider.name", "gen_ai.system"),
    "model": ("gen_ai.response.model", "gen_ai.request.model"),
    "input_tokens": ("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens"),
    "output_tokens": ("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens"),
    "cache_read_tokens": (
        "gen_ai.usage.cache_read.input_tokens",
        "gen_ai.usage.cache_read_input_tokens",
        "gen_ai.usage.cache_read_tokens",
        "gen_ai.usage.details.cache_read_tokens",
        "gen_ai.usage.details.cache_read_input_tokens",
        "gen_ai.usage.prompt_tokens_details.cached_tokens",
        "gen_ai.usage.input_tokens.cached",
        "gen_ai.usage.cached_tokens",
    ),
    "cache_write_tokens": (
        "gen_ai.usage.cache_write.input_tokens",
        "gen_ai.usage.cache_creation.input_tokens",
        "gen_ai.usage.cache_write_input_tokens",
        "gen_ai.usage.cache_creation_input_tokens",
        "gen_ai.usage.cache_write_tokens",
        "gen_ai.usage.input_tokens.cache_write",
        "gen_ai.usage.details.cache_write_tokens",
        "gen_ai.usage.details.cache_creation_input_tokens",
    ),
}

_DETAILS = "gen_ai.client.inference.operation.details"
_OPERATIONS = {
    "call": "chat generate_content text_completion",
    "tool": "execute_tool",
    "agent": "invoke_agent invoke_workflow",
    "compaction": "compact compaction",
    "note": "create_memory update_memory upsert_memory",
    "other": "embedding* retrieval rerank create_agent fetch_response plan *_memory *_memory_store",
}

STANDARD = Dialect(
    "gen_ai",
    kind=(
        match(NAME, {"gen_ai.evaluation.result": "other", "gen_ai.client.operation.exception": "call"}),
        match(
            "gen_ai.operation.name",
            {operation: kind for kind, operations in _OPERATIONS.items() for operation in operations.split()},
        ),
    ),
    every={
        "conversation_id": ("gen_ai.conversation.id", "session.id"),
        "agent": ("gen_ai.agent.name",),
        "version": ("gen_ai.agent.version",),
        "response_id": ("gen_ai.response.id",),
        "window_tokens": ("gen_ai.context.window_size",),
        "failed": (match("error.type", {"?*": True}), match("exception.type", {"?*": True})),
    },
    call={
        **_USAGE,
        "reasoning_tokens": (
            "gen_ai.usage.reasoning.output_tokens",
            "gen_ai.usage.reasoning_tokens",
            "gen_ai.usage.details.reasoning_tokens",
            "gen_ai.usage.details.thoughts_tokens",
            "gen_ai.usage.output_tokens.reasoning",
            "llm.usage.reasoning_tokens",
        ),
        "total_tokens": ("gen_ai.usage.total_tokens", "llm.usage.total_tokens"),
        "stated_cost_usd": ("gen_ai.usage.cost", "gen_ai.usage.total_cost", "gen_ai.cost.total_cost", "operation.cost"),
        "cache_write_1h_tokens": (
            "anthropic.usage.cache_creation.ephemeral_1h_input_tokens",
            "gen_ai.usage.cache_creation.1h_input_tokens",
        ),
        "compaction_input_tokens": ("anthropic.usage.compaction.input_tokens",),
        "compaction_output_tokens": ("anthropic.usage.compaction.output_tokens",),
        "finish_reason": (
            "gen_ai.response.finish_reasons",
            "gen_ai.completion.0.finish_reason",
            event("gen_ai.choice", "finish_reason"),
        ),
        "service_tier": (
            "openai.response.service_tier",
            "gen_ai.openai.response.service_tier",
            "anthropic.response.service_tier",
            "gen_ai.response.service_tier",
            "openai.request.service_tier",
            "gen_ai.openai.request.service_tier",
            "gen_ai.request.service_tier",
        ),
        "speed": ("anthropic.response.speed", "anthropic.usage.speed", "anthropic.request.speed"),
        "inference_geo": ("anthropic.response.inference_geo", "anthropic.usage.inference_geo"),
        "compacted": ("gen_ai.conversation.compacted",),
        "prompt": ("gen_ai.input.messages", event(_DETAILS, "gen_ai.input.messages"), "gen_ai.prompt"),
        "system": ("gen_ai.system_instructions", event(_DETAILS, "gen_ai.system_instructions")),
        "tools": ("gen_ai.tool.definitions", event(_DETAILS, "gen_ai.tool.definitions")),
        "continues": ("gen_ai.request.previous_response.id",),  # the provider holds the earlier messages
        "reply": (
            "gen_ai.output.messages",
            event(_DETAILS, "gen_ai.output.messages"),
            event("gen_ai.choice", "message"),
        ),
    },
    tool={
        "tool": ("gen_ai.tool.name", computed(lambda span: as_label(span.name))),
        "tool_call_id": ("gen_ai.tool.call.id",),
        "arguments": ("gen_ai.tool.call.arguments", "gen_ai.tool.args", "gen_ai.tool.input"),
        "result_chars": ("gen_ai.tool.call.result", "gen_ai.tool.output"),
    },
    agent=_USAGE,
    compaction=_USAGE,
    exclusive=(Exclusive(scope=r"^opentelemetry\.instrumentation\.genai\.bedrock"),),
)
