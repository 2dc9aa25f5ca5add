"""What traces lack, which figures that affects, and the setting that supplies it."""

import msgspec

from sawtooth_analysis.advice.doctor import Checkup
from sawtooth_analysis.price_list import Edition
from sawtooth_reports.words import counted

_CAPTURE = {
    "gen_ai": "Set OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY, or set"
    " gen_ai.tool.call.arguments yourself (a hash of the arguments is enough).",
    "openinference": "Unset OPENINFERENCE_HIDE_INPUTS.",
    "openllmetry": "Set TRACELOOP_TRACE_CONTENT=true.",
    "pydantic-ai": "Pass InstrumentationSettings(include_content=True).",
    "vercel-ai": "Set recordInputs: true in the telemetry settings.",
    "google-adk": "Set ADK_CAPTURE_MESSAGE_CONTENT_IN_SPANS=true.",
    "claude-code": "Set OTEL_LOG_TOOL_DETAILS=1 and export logs too (OTEL_LOGS_EXPORTER=otlp).",
    "codex": "Export logs too: only they carry the arguments.",
    "gemini-cli": "Set telemetry.logPrompts to true.",
}
_MESSAGES = {
    "gen_ai": "Set OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT=SPAN_ONLY, or set"
    " gen_ai.input.messages yourself.",
    **dict.fromkeys(
        ("claude-code", "codex", "pi", "openclaw"),
        "This agent does not export the messages of its requests, and no setting supplies them.",
    ),
}
_CACHE = {"gemini-cli": "Export logs too: only they carry the cache counts."}
_CONTENT = "what each compaction lost, watched phrases, and what fills the context"
# A coding agent's user cannot instrument it.
_IN_CODING_AGENTS = {
    "output": "This release of the agent wrote its count before the reply was complete. No setting supplies it.",
    "outcomes": "To have success weighed, mark sessions as passed or failed with `sawtooth outcomes FILE`.",
    "summariser": "This agent does not record it, and no setting supplies it.",
}
# For each gap: what is lacking, from what, what that affects, and the cure. `gaps` fills in the braces.
_GAPS = {
    "calls": (
        "model calls", "tasks", "every figure but tool calls", "Instrument the model's client as well as the tools.",
    ),
    "usage": (
        "usage", "model calls", "the curve, compactions, cost and the trigger",
        'If the calls are streamed, ask for usage: stream_options={{"include_usage": True}} on OpenAI-style APIs.',
    ),
    "context": (
        "context size", "model calls", "the curve and the trigger",
        "Their usage adds up several requests or passes. Instrument the model's client, which reports each.",
    ),
    "output": (
        "their whole output count", "steps",
        "cost, which is too low, the size of tool results, and what sub-agents hand back",
        "They call a tool in under 5 tokens. Record the usage at the end of a stream, not at its start.",
    ),
    "attributes": (
        "attributes, lost to the limit on their number", "model calls",
        "usage and cache counts on the longest histories",
        "The SDK keeps 128 attributes a span. Set OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT=10000.",
    ),
    "cache": (
        "cache counts", "tasks", "cached share, cache misses, and cost, which is too high if the provider caches",
        "{cache}",
    ),
    "prices": (
        "prices", "model calls", "cost, what-if and the recommendation",
        "Run `sawtooth prices --update`. Or in the settings, give prices = {{ input = ..., output = ...,"
        " cache_read = ..., cache_write = ... }} under {models}, in dollars per million tokens. A cache rate that is"
        " left out is the input rate, which can make the bill several times too high.",
    ),
    "arguments": ("tool arguments", "tool calls", "repeated tool calls and rework", "{arguments}"),
    "absent": ("captured messages", "steps", _CONTENT, "{messages}"),
    "redacted": ("messages that are not redacted", "steps", _CONTENT, "{messages}"),
    "cut": (
        "whole messages, as they were cut off", "steps", _CONTENT,
        "Raise OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT, OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT, or the emitter's own limit.",
    ),
    "partial": (
        "the whole history, as only the latest messages were captured", "steps", _CONTENT,
        "Where the provider keeps the conversation, set gen_ai.input.messages to all of it yourself.",
    ),
    "provider": (
        "the messages that the model read, as the provider edited them", "steps", _CONTENT,
        "No setting supplies them. Only compaction in your own loop shows in the messages.",
    ),
    "unreadable": (
        "messages in a known form", "steps", _CONTENT, "Set gen_ai.input.messages, as a list of roles and parts.",
    ),
    "outcomes": (
        "outcomes", "tasks", "success by context, and the verdict on quality",
        "Set the attribute {0} on the root span, or run `sawtooth outcomes FILE`.",
    ),
    "summariser": (
        "the summariser's usage", "compactions",
        "cost, which is too low if a model wrote the summary, and what-if, which assumes a summariser",
        "Trace the summariser's call, inside a span whose gen_ai.operation.name is compact.",
    ),
    "window": (
        "a known window", "tasks", "the check on headroom",
        'In the settings, give window = "200k", or whatever it is, under {models}.',
    ),
}  # fmt: skip


class WordedGap(msgspec.Struct, frozen=True):
    lack: str
    missing: int
    total: int
    unit: str
    affects: str
    fix: str

    def sentences(self) -> tuple[str, str, str]:
        lack = f"{self.missing:,} of {self.total:,} {self.unit} lack {self.lack}."
        return lack, f"This affects {self.affects}.", self.fix


def gaps(checkup: Checkup) -> list[WordedGap]:
    emitter = checkup.emitters[0] if checkup.emitters else "gen_ai"
    cures = {
        "cache": _CACHE.get(emitter, "Use an instrumentation that sets gen_ai.usage.cache_read.input_tokens."),
        "arguments": _CAPTURE.get(emitter, _CAPTURE["gen_ai"]),
        "messages": _MESSAGES.get(emitter) or _CAPTURE.get(emitter, _MESSAGES["gen_ai"]),
    }
    worded = []
    for gap in checkup.gaps:
        lack, unit, affects, fix = _GAPS[gap.lack]
        fix = fix.format(*gap.names, models=", ".join(f'[models."{name}"]' for name in gap.names[:5]), **cures)
        if checkup.is_coding_agent:
            fix = _IN_CODING_AGENTS.get(gap.lack, fix)
        worded.append(WordedGap(lack, gap.missing, gap.total, unit, affects, fix))
    return worded


def price_list(edition: Edition) -> str:
    source = f"in {edition.file}" if edition.file else "that came with Sawtooth"
    age = f"was last checked on {edition.last_checked}" if edition.last_checked else "has no date"
    models = counted(edition.models, "model")
    return f"The price list {source} has {models}, and {age}. `sawtooth prices --update` fetches the latest."
