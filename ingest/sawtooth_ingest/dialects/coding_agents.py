"""Coding agents, which report through log records as much as through spans."""

from sawtooth_ingest.dialects import corrections
from sawtooth_ingest.dialects.declare import NAME, Dialect, Fields, Source, always, computed, inside, match

_FAILED: Fields = {"failed": (match("success", {"false": True}), match(NAME, {"*api_error": True}))}
_RELEASE = ("app.version", computed(lambda span: span.resource.get("service.version")))


def _names(namespace: str, kinds: dict[str, str]) -> Source:
    """Log records are named with or without their namespace, and what is not listed is no call or tool."""
    return match(NAME, {prefix + name: kind for name, kind in kinds.items() for prefix in (namespace, "")})


_CLAUDE_SOURCES = {
    "compact": "summariser",
    "agent[.:]*": "subagent",
    "repl_main_thread*": None,
    "sdk*": None,
    "main*": None,
    "generate_*": "side",
    "prompt_suggestion*": "side",
    "*_summary": "side",
    "web_*": "side",
}
CLAUDE_CODE = Dialect(
    "claude-code",
    scopes=("com.anthropic.claude_code",),
    namespaces=("claude_code",),
    kind=(
        _names(
            "claude_code.",
            {
                "llm_request": "call",
                "api_request": "call",
                "api_error": "call",
                "tool": "tool",
                "tool_result": "tool",
                "compaction": "compaction",
                "interaction": "agent",
            },
        ),
        always("other"),
    ),
    every={**_FAILED, "conversation_id": ("session.id",), "agent_run": ("agent_id",), "release": _RELEASE},
    call={
        "provider": ("gen_ai.provider.name", always("anthropic")),
        "model": ("gen_ai.response.model", "model"),
        "response_id": ("request_id",),
        "role": tuple(match(key, _CLAUDE_SOURCES) for key in ("query_source", "query_source_safe")),
        "finish_reason": ("stop_reason",),
        "speed": ("speed",),
        "inference_geo": ("inference_geo",),
        "uncached_input_tokens": ("input_tokens",),
        "output_tokens": ("output_tokens",),
        "cache_read_tokens": ("cache_read_tokens",),
        "cache_write_tokens": ("cache_creation_tokens",),
        "stated_cost_usd": ("cost_usd",),
    },
    tool={
        "tool": ("tool_name",),
        "tool_call_id": ("tool_use_id",),
        "arguments": ("tool_input",),
        "result_chars": ("tool_result_size_bytes",),
    },
    compaction={
        "compaction_kind": (always("summary"),),
        "tokens_before": ("pre_tokens",),
        "tokens_after": ("post_tokens",),
        "manual": (match("trigger", {"manual": True}),),
    },
    amend=corrections.claude_code_details,
)

CODEX = Dialect(
    "codex",
    services=("codex_", "codex-cli", "codex-app"),
    attributes=("codex.",),
    namespaces=("codex",),
    kind=(
        # The event that ends a response also occurs without counts, so the counts decide.
        match("input_token_count", {"*": "call"}),
        # A tool that a script ran. The script is the model's tool call, and only its output enters the context.
        match("call_id", {"exec-*": "other"}),
        match(NAME, {"codex.compaction": "compaction", "codex.conversation_starts": "settings"}),
        match(NAME, {"codex.tool_result": "tool", "session_task.turn": "agent", "codex.*": "other"}),
    ),
    every={
        "conversation_id": ("conversation.id", computed(corrections.codex_thread, "thread.id")),
        "version": ("app.version",),
        "release": _RELEASE,
        "trigger_tokens": ("auto_compact_token_limit",),
        "window_tokens": ("context_window",),
    },
    call={
        "model": ("model",),
        "service_tier": ("service_tier",),
        "input_tokens": ("input_token_count",),
        "output_tokens": ("output_token_count",),
        "reasoning_tokens": ("reasoning_token_count", "codex.usage.reasoning_output_tokens"),
        "cache_read_tokens": ("cached_token_count",),
        "cache_write_tokens": ("cache_write_token_count",),
    },
    tool={
        **_FAILED,
        "tool": ("tool_name",),
        "tool_call_id": ("call_id",),
        "arguments": ("arguments",),
        "result_chars": ("output",),
    },
    compaction={"compaction_kind": (always("summary"),)},
    amend=corrections.codex_trigger,
)

GEMINI_CLI = Dialect(
    "gemini-cli",
    scopes=("gemini-cli",),
    services=("gemini-cli",),
    namespaces=("gemini_cli",),
    kind=(
        match(
            NAME,
            {
                "gemini_cli.api_response": "call",
                "gemini_cli.api_error": "call",
                "gemini_cli.tool_call": "tool",
                "gemini_cli.chat_compression": "compaction",
                "gemini_cli.tool_output_masking": "compaction",
            },
        ),
        match("command", {"clear": "reset"}),  # of gemini_cli.slash_command
        match(NAME, {"gemini_cli.*": "other"}),
        match("gen_ai.operation.name", {"llm_call": "call", "tool_call": "tool", "agent_call": "agent"}),
        # A request is logged under the standard event's name too, and only the response has usage.
        computed(lambda span: "call" if "gen_ai.usage.input_tokens" in span.attributes else "other"),
    ),
    every={**_FAILED, "release": _RELEASE},
    call={
        "model": ("model",),
        "role": (
            match("role", {"utility_compressor": "summariser", "utility_*": "side", "subagent": "subagent"}),
            match("gen_ai.prompt.name", {"*-verify": "summariser"}),
        ),
        "finish_reason": ("finish_reasons",),
        "input_tokens": ("input_token_count",),
        "output_tokens": ("output_token_count",),
        "total_tokens": ("total_token_count",),
        "extra_output_tokens": ("thoughts_token_count",),
        "reasoning_tokens": ("thoughts_token_count",),
        "cache_read_tokens": ("cached_content_token_count",),
    },
    tool={
        "tool": ("function_name",),
        "tool_call_id": ("gen_ai.tool.call_id",),
        "arguments": ("function_args", inside("gen_ai.input.messages", "args")),
        "result_chars": ("content_length",),
        "failed": (*_FAILED["failed"], match(inside("gen_ai.output.messages", "status"), {"error": True})),
    },
    compaction={
        "compaction_kind": (match(NAME, {"*compression": "summary", "*masking": "clear"}),),
        "tokens_before": ("tokens_before",),
        "tokens_after": ("tokens_after",),
    },
)

COPILOT = Dialect(
    "github-copilot",
    services=("copilot-chat", "github-copilot"),
    namespaces=("copilot_chat", "github"),
    kind=(
        match(
            NAME,
            {
                "github.copilot.session.compaction_*": "compaction",
                "github.copilot.session.truncation": "compaction",
                "copilot_chat.*": "other",
            },
        ),
    ),
    compaction={
        "compaction_kind": (match(NAME, {"*truncation": "truncate", "*": "summary"}),),
        "tokens_before": ("github.copilot.pre_tokens",),
        "tokens_after": ("github.copilot.post_tokens",),
        "failed": (match("github.copilot.success", {"false": True}),),
    },
)

OPENHANDS = Dialect(
    "openhands",
    attributes=("lmnr.",),
    kind=(
        match(NAME, {"*get_condensation": "compaction", "*hard_context_reset": "compaction"}),
        match("lmnr.span.type", {"LLM": "call", "TOOL": "tool"}),
    ),
    every={"conversation_id": ("lmnr.association.properties.session_id",)},
    tool={"arguments": ("lmnr.span.input",), "result_chars": ("lmnr.span.output",)},
    compaction={"compaction_kind": (always("summary"),)},
)

CODING_AGENTS = (CLAUDE_CODE, CODEX, GEMINI_CLI, COPILOT, OPENHANDS)
