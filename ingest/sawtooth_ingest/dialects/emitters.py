"""Frameworks and instrumentation libraries: only what each adds to the standard, or does otherwise."""

from typing import Any

from sawtooth_ingest.dialects import corrections
from sawtooth_ingest.dialects.declare import (
    NAME,
    Dialect,
    Exclusive,
    Fields,
    Source,
    always,
    computed,
    event,
    inside,
    match,
)
from sawtooth_ingest.dialects.litellm import LITELLM_RAW
from sawtooth_ingest.dialects.standard import STANDARD
from sawtooth_ingest.dialects.values import structured
from sawtooth_ingest.span import Span

_ANTHROPIC_OR_BEDROCK = "anthropic|claude|bedrock"


def _langchain_metadata(*, within: str | None = None, prefix: str = "") -> Fields:
    """LangChain's run metadata, which each of its bridges passes on in its own place."""

    def at(key: str) -> str | Source:
        return inside(within, key) if within else prefix + key

    return {
        "agent": (at("lc_agent_name"),),
        "node": (at("langgraph_node"),),
        "role": (match(at("lc_source"), {"summarization": "summariser"}),),
    }


def _first_inside(key: str, column: str) -> Source:
    """A column, from the standard attributes within a structured one."""

    def read(span: Span) -> Any:
        held = structured(span.attributes[key])
        return (
            next((held[name] for name in STANDARD.call[column] if name in held), None) if type(held) is dict else None
        )

    return computed(read, key)


SAWTOOTH = Dialect(
    "sawtooth",
    attributes=("sawtooth.compaction.", "sawtooth.subagent"),
    kind=(match("sawtooth.compaction.kind", {"*": "compaction"}),),
    agent={"role": (match("sawtooth.subagent", {"true": "subagent"}),)},
    every={
        "trigger_tokens": ("sawtooth.compaction.trigger_tokens",),
        "window_tokens": ("sawtooth.compaction.window_tokens",),
    },
    compaction={
        "compaction_kind": (match("sawtooth.compaction.kind", {k: k for k in ("summary", "clear", "truncate")}),),
        "tokens_before": ("sawtooth.compaction.tokens_before",),
        "tokens_after": ("sawtooth.compaction.tokens_after",),
    },
)

ANTHROPIC = Dialect(
    "anthropic",
    scopes=("com.anthropic.sdk", "com.anthropic.claude-platform"),
    namespaces=("anthropic",),
    kind=(
        match(
            NAME,
            {
                "anthropic.messages.count_tokens": "other",
                "anthropic.messages.tool_runner*": "agent",
                "anthropic.session.turn*": "agent",
                "anthropic.session.outcome_evaluation": "call",
                "anthropic.model_request*": "pass",
                "anthropic.compaction*": "compaction",
                "anthropic.*tool_use *": "tool",
            },
        ),
    ),
    every={"conversation_id": ("anthropic.session.id",)},
    call={
        "finish_reason": ("anthropic.message.stop_reason",),
        "role": (match(NAME, {"anthropic.session.outcome_evaluation": "side"}),),
    },
    tool={"result_chars": ("anthropic.tool_result.content",)},
    compaction={"compaction_kind": (always("summary"),)},
)

PYDANTIC_AI = Dialect(
    "pydantic-ai",
    scopes=("pydantic-ai", "pydantic_ai"),
    attributes=("pydantic_ai.", "logfire.msg", "compaction.strategy"),
    kind=(
        match("compaction.skipped", {"false": None, "*": "other"}),
        match("logfire.msg", {"running output function*": "other"}),
        match(NAME, {"compact_messages": "compaction", "agent run": "agent", "running tool": "tool"}),
    ),
    every={
        "agent": ("agent_name",),
        "role": (match("gen_ai.agent.name", {"summarizing_compaction": "summariser"}),),
    },
    call={
        "includes_nested_usage": (always(True),),
        "passes": ("gen_ai.usage.details.message_iterations",),
        "compaction_input_tokens": ("gen_ai.usage.details.compaction_input_tokens",),
        "compaction_output_tokens": ("gen_ai.usage.details.compaction_output_tokens",),
        "compaction_cache_read_tokens": ("gen_ai.usage.details.compaction_cache_read_input_tokens",),
        "compaction_cache_write_tokens": ("gen_ai.usage.details.compaction_cache_creation_input_tokens",),
        "compaction_kind": (match("pydantic_ai.cache.collapse_reason", {"compacted": "unknown"}),),
    },
    tool={"arguments": ("tool_arguments",), "result_chars": ("tool_response",)},
    compaction={
        "compaction_kind": (
            match(
                "compaction.strategy",
                {"*summar*": "summary", "*clear*": "clear", "*window*": "truncate", "*trunc*": "truncate"},
            ),
        ),
        "tokens_before": ("compaction.tokens_before",),
        "tokens_after": ("compaction.tokens_after",),
    },
    amend=corrections.pydantic_compaction,
)

_VERCEL_KINDS = {
    "ai.embed*": "other",
    "ai.*.doGenerate": "call",
    "ai.*.doStream": "call",
    "ai.toolCall": "tool",
}
VERCEL = Dialect(
    "vercel-ai",
    attributes=("ai.operationId",),
    kind=(match("ai.operationId", _VERCEL_KINDS | {"ai.*": "other"}),),
    every={
        "agent": ("ai.telemetry.functionId",),
        "conversation_id": tuple(f"ai.telemetry.metadata.{key}" for key in ("sessionId", "conversationId", "threadId")),
    },
    call={
        "provider": ("ai.model.provider",),
        "model": ("ai.response.model", "ai.model.id"),
        "response_id": ("ai.response.id",),
        "finish_reason": ("ai.response.finishReason",),
        "input_tokens": ("ai.usage.inputTokens", "ai.usage.promptTokens"),
        "output_tokens": ("ai.usage.outputTokens", "ai.usage.completionTokens"),
        "total_tokens": ("ai.usage.totalTokens",),
        "reasoning_tokens": ("ai.usage.outputTokenDetails.reasoningTokens", "ai.usage.reasoningTokens"),
        "cache_read_tokens": ("ai.usage.inputTokenDetails.cacheReadTokens", "ai.usage.cachedInputTokens"),
        "cache_write_tokens": ("ai.usage.inputTokenDetails.cacheWriteTokens",),
        "prompt": ("ai.prompt.messages",),
        "tools": ("ai.prompt.tools",),
        "reply": ("ai.response.toolCalls",),
    },
    tool={
        "tool": ("ai.toolCall.name",),
        "tool_call_id": ("ai.toolCall.id",),
        "arguments": ("ai.toolCall.args",),
        "result_chars": ("ai.toolCall.result",),
    },
)

STRANDS = Dialect(
    "strands",
    scopes=("strands.",),
    attributes=("gen_ai.event.start_time",),
    tool={
        "arguments": ("gen_ai.tool.call.arguments", event("gen_ai.tool.message", "content")),
        "result_chars": ("gen_ai.tool.call.result", event("gen_ai.choice", "message")),
        "failed": (match("gen_ai.tool.status", {"error": True}),),
    },
    exclusive=(Exclusive(model=f"{_ANTHROPIC_OR_BEDROCK}|amazon", below="1.54"),),
    amend=corrections.strands_lifetime_usage,
)

ADK = Dialect(
    "google-adk",
    scopes=("gcp.vertex.agent",),
    attributes=("gcp.vertex.agent.", "gen_ai.compaction.trigger"),
    kind=(match(NAME, {"execute_tool (merged*": "other", "compact_events*": "compaction", "call_llm": "call"}),),
    every={"conversation_id": ("gen_ai.conversation.id", "gcp.vertex.agent.session_id")},
    call={"prompt": ("gen_ai.input.messages", "gcp.vertex.agent.llm_request")},
    tool={
        "arguments": ("gen_ai.tool.call.arguments", "gcp.vertex.agent.tool_call_args"),
        "result_chars": ("gen_ai.tool.call.result", "gcp.vertex.agent.tool_response"),
    },
    compaction={
        "compaction_kind": (always("summary"),),
        "trigger_tokens": ("gen_ai.compaction.token_threshold",),
    },
    amend=corrections.adk_hidden_content,
)

LITELLM = Dialect(
    "litellm",
    scopes=("litellm",),
    kind=(match("llm.request.type", {"*embedding*": "other"}),),
)

OPENCLAW = Dialect(
    "openclaw",
    attributes=("openclaw.",),
    kind=(
        # The total of a turn, whose calls have spans of their own in all but the first versions.
        match(
            NAME, {"openclaw.model.usage": "agent", "openclaw.model.call": "call", "openclaw.tool.execution": "tool"}
        ),
    ),
    every={"conversation_id": ("openclaw.sessionId",)},
    call={"passes": (match("openclaw.model_call.observation_unit", {"turn": 2}),)},
    agent={
        "provider": ("openclaw.provider",),
        "model": ("openclaw.model",),
        "uncached_input_tokens": ("openclaw.tokens.input",),
        "cache_read_tokens": ("openclaw.tokens.cache_read",),
        "cache_write_tokens": ("openclaw.tokens.cache_write",),
        "output_tokens": ("openclaw.tokens.output",),
    },
    tool={"tool": ("openclaw.toolName",)},
)

OPENLIT = Dialect(
    "openlit",
    scopes=("openlit.",),
    exclusive=(Exclusive(scope=r"^openlit\.instrumentation\.(anthropic|bedrock)"),),
)

AGENT_FRAMEWORK = Dialect("agent-framework", scopes=("agent_framework",))

_OPENINFERENCE_USAGE: Fields = {
    "provider": ("llm.provider", "llm.system"),
    "model": ("llm.model_name",),
    "input_tokens": ("llm.token_count.prompt",),
    "output_tokens": ("llm.token_count.completion",),
    "cache_read_tokens": ("llm.token_count.prompt_details.cache_read",),
    "cache_write_tokens": ("llm.token_count.prompt_details.cache_write",),
}
OPENINFERENCE = Dialect(
    "openinference",
    scopes=("openinference.", "@arizeai/"),
    attributes=("openinference.", "llm.token_count.", "llm.input_messages."),
    kind=(
        match(
            "openinference.span.kind",
            {"LLM": "call", "TOOL": "tool", "AGENT": "agent", "UNKNOWN": None, "*": "other"},
        ),
        # The kind is written last, so it is the first to go at the attribute limit.
        match("llm.invocation_parameters", {"*": "call"}),
    ),
    every={
        **_langchain_metadata(within="metadata"),
        "agent": ("agent.name", inside("metadata", "lc_agent_name")),
    },
    call={
        **_OPENINFERENCE_USAGE,
        # A bridge from the standard conventions moves the attributes that it does not translate into the metadata.
        **{
            column: (*_OPENINFERENCE_USAGE[column], _first_inside("metadata", column))
            for column in ("cache_read_tokens", "cache_write_tokens")
        },
        "reasoning_tokens": ("llm.token_count.completion_details.reasoning",),
        "total_tokens": ("llm.token_count.total",),
        "stated_cost_usd": ("llm.cost.total",),
        "finish_reason": ("llm.finish_reason",),
        "prompt": ("input.value",),
        "continues": (inside("llm.invocation_parameters", "previous_response_id"),),
    },
    tool={
        "tool": ("tool.name",),
        "tool_call_id": ("tool.id", "tool_call.id"),
        "arguments": ("input.value",),
        "result_chars": ("output.value",),
    },
    agent=_OPENINFERENCE_USAGE,
    exclusive=(Exclusive(scope=r"^openinference\.instrumentation\.bedrock", below="0.1.60"),),
    amend=corrections.anthropic_iterations,
)

_TRACELOOP = "traceloop.association.properties."
OPENLLMETRY = Dialect(
    "openllmetry",
    scopes=tuple(f"opentelemetry.instrumentation.{name}" for name in ("anthropic", "bedrock", "langchain")),
    attributes=("traceloop.", "llm.request.type"),
    kind=(
        match(
            "llm.request.type",
            {"chat": "call", "*completion": "call", "embedding*": "other", "rerank": "other"},
        ),
        match("traceloop.span.kind", {"tool": "tool", "agent": "agent"}),
    ),
    every={
        **_langchain_metadata(prefix=_TRACELOOP),
        "conversation_id": (
            "gen_ai.conversation.id",
            *(_TRACELOOP + key for key in ("conversation_id", "session_id", "thread_id")),
        ),
    },
    tool={
        "tool": ("gen_ai.tool.name", "traceloop.entity.name"),
        # For LangChain the arguments come wrapped in run metadata, which differs at every step.
        "arguments": (
            *(
                inside(key, inner)
                for key in ("traceloop.entity.input", "gen_ai.tool.call.arguments")
                for inner in ("inputs", "input_str")
            ),
            "traceloop.entity.input",
        ),
        "result_chars": ("traceloop.entity.output",),
    },
    agent={"agent": ("gen_ai.agent.name", "traceloop.entity.name")},
    exclusive=(
        Exclusive(scope=r"^opentelemetry\.instrumentation\.bedrock"),
        Exclusive(scope=r"^opentelemetry\.instrumentation\.anthropic", below="0.33.4"),
    ),
)

LANGSMITH = Dialect(
    "langsmith",
    scopes=("langsmith",),
    attributes=("langsmith.",),
    kind=(match("langsmith.span.kind", {"llm": "call", "tool": "tool", "*": "other"}),),
    every={
        **_langchain_metadata(prefix="langsmith.metadata."),
        # Not langsmith.trace.session_id, which names the project.
        "conversation_id": tuple(f"langsmith.metadata.{key}_id" for key in ("thread", "session", "conversation")),
    },
    call={
        "cache_read_tokens": (inside("gen_ai.usage.input_token_details", "cache_read"),),
        "cache_write_tokens": (inside("gen_ai.usage.input_token_details", "cache_creation"),),
        "reasoning_tokens": (inside("gen_ai.usage.output_token_details", "reasoning"),),
        "reply": ("gen_ai.completion",),
    },
    tool={"arguments": ("gen_ai.prompt",), "result_chars": ("gen_ai.completion",)},
)

MLFLOW = Dialect(
    "mlflow",
    attributes=("mlflow.",),
    kind=(
        match(
            "mlflow.spanType",
            {
                "CHAT_MODEL": "call",
                "LLM": "call",
                "TOOL": "tool",
                "AGENT": "agent",
                "UNKNOWN": None,
                "*": "other",
            },
        ),
    ),
    every={**_langchain_metadata(within="metadata"), "conversation_id": ("mlflow.trace.session",)},
    call={
        "provider": ("mlflow.llm.provider",),
        "model": ("mlflow.llm.model", inside("mlflow.spanInputs", "model")),
        **{
            column: (inside("mlflow.chat.tokenUsage", key),)
            for column, key in (
                ("input_tokens", "input_tokens"),
                ("output_tokens", "output_tokens"),
                ("total_tokens", "total_tokens"),
                ("cache_read_tokens", "cache_read_input_tokens"),
                ("cache_write_tokens", "cache_creation_input_tokens"),
                ("cache_write_1h_tokens", "cache_creation_input_tokens_above_1hr"),
            )
        },
        "stated_cost_usd": (inside("mlflow.llm.cost", "total_cost"),),
        "prompt": ("mlflow.spanInputs",),
        "tools": ("mlflow.chat.tools",),
        "reply": ("mlflow.spanOutputs",),
    },
    tool={"arguments": ("mlflow.spanInputs",), "result_chars": ("mlflow.spanOutputs",)},
    agent={"agent": ("gen_ai.agent.name", NAME)},
)

MONOCLE = Dialect(
    "monocle",
    attributes=("monocle_apptrace.",),
    kind=(
        match(
            "span.type",
            {
                "inference": "call",
                "inference.framework": "call",
                "agentic.tool.invocation": "tool",
                "agentic.invocation": "agent",
            },
        ),
    ),
    call={
        "model": ("entity.2.name",),
        "input_tokens": (event("metadata", "prompt_tokens"),),
        "output_tokens": (event("metadata", "completion_tokens"),),
        "total_tokens": (event("metadata", "total_tokens"),),
        "finish_reason": (event("metadata", "finish_reason"),),
    },
    tool={"tool": ("entity.1.name",), "arguments": (event("data.input", "input"),)},
    agent={"agent": ("entity.1.name",)},
)

_OBSERVATION = "langfuse.observation."
LANGFUSE = Dialect(
    "langfuse",
    attributes=("langfuse.",),
    kind=(
        match(
            _OBSERVATION + "type",
            {"generation": "call", "tool": "tool", "agent": "agent", "embedding": "other"},
        ),
    ),
    every={
        **_langchain_metadata(within=_OBSERVATION + "metadata"),
        "conversation_id": ("session.id", "langfuse.session.id"),
        "version": ("langfuse.version", "langfuse.release"),
        "failed": (match(_OBSERVATION + "level", {"error": True}),),
    },
    call={
        "model": (_OBSERVATION + "model.name",),
        "total_tokens": tuple(inside(_OBSERVATION + "usage_details", key) for key in ("total", "total_tokens")),
        "stated_cost_usd": (inside(_OBSERVATION + "cost_details", "total"),),
        "prompt": (_OBSERVATION + "input",),
        "reply": (_OBSERVATION + "output",),
    },
    tool={"arguments": (_OBSERVATION + "input",), "result_chars": (_OBSERVATION + "output",)},
    agent={"agent": ("gen_ai.agent.name", NAME)},
    amend=corrections.langfuse_usage,
)

# Frameworks come before the libraries that wrap them, and platforms last.
EMITTERS = (
    SAWTOOTH,
    ANTHROPIC,
    PYDANTIC_AI,
    VERCEL,
    STRANDS,
    ADK,
    LITELLM_RAW,
    LITELLM,
    OPENCLAW,
    OPENLIT,
    AGENT_FRAMEWORK,
    OPENINFERENCE,
    OPENLLMETRY,
    LANGSMITH,
    MLFLOW,
    MONOCLE,
    LANGFUSE,
)
