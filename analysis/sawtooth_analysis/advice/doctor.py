"""What each agent's traces lack, which figures that affects, and the setting that supplies it."""

from collections.abc import Iterator

import msgspec
import polars as pl

from sawtooth_analysis.advice.agent import Agent
from sawtooth_analysis.columns import IS_UNDERCOUNTED, THREAD
from sawtooth_analysis.options import Options
from sawtooth_analysis.tables import Tables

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
    **dict.fromkeys(("claude-code", "codex"), "This agent does not export the messages of its requests."),
}
# For each `content_gap`: what is lacking, and the cure if it is not simply to turn capture on.
_CONTENT_GAPS = {
    "absent": ("captured messages", None),
    "redacted": ("messages that are not redacted", None),
    "cut": (
        "whole messages, as they were cut off",
        "Raise OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT, OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT, or the emitter's own limit.",
    ),
    "partial": (
        "the whole history, as only the latest messages were captured",
        "Where the provider keeps the conversation, set gen_ai.input.messages to all of it yourself.",
    ),
    "provider": (
        "the messages that the model read, as the provider edited them",
        "No setting supplies them. Only compaction in your own loop shows in the messages.",
    ),
    "unreadable": ("messages in a known form", "Set gen_ai.input.messages, as a list of roles and parts."),
}
_CACHE = {"gemini-cli": "Export logs too: only they carry the cache counts."}


class Gap(msgspec.Struct, frozen=True):
    """`missing` of `total` things of the sort `unit` lack it."""

    lack: str
    missing: int
    total: int
    unit: str
    affects: str
    fix: str


class Checkup(msgspec.Struct, frozen=True):
    agent: str
    model: str | None
    tasks: int
    emitters: list[str]
    gaps: list[Gap]


class Diagnosis(msgspec.Struct, frozen=True):
    agents: list[Checkup]
    notes: list[str]


def diagnose(tables: Tables, options: Options) -> Diagnosis:
    """Running tasks count here, so that a first trace can be checked at once."""
    checkups = []
    for name, model, own in tables.by_agent():
        emitters = own.calls.group_by("emitter").len().sort("len", "emitter", descending=True)["emitter"].to_list()
        gaps = _gaps(Agent(name, model, own, options), emitters[0] if emitters else "gen_ai")
        checkups.append(Checkup(name, model, len(own.tasks), emitters, [gap for gap in gaps if gap.missing]))
    return Diagnosis(checkups, list(tables.notes))


def _gaps(agent: Agent, emitter: str) -> Iterator[Gap]:
    tables = agent.tables
    calls, tasks, tools = tables.calls.filter(~pl.col("failed")), tables.tasks, tables.tool_calls
    measured = calls.drop_nulls("input_tokens")

    def gap(lack: str, rows: pl.DataFrame, unit: str, lacking: pl.Expr, affects: str, fix: str) -> Gap:
        return Gap(lack, len(rows.filter(lacking)), len(rows), unit, affects, fix)

    yield gap(
        "model calls", tasks, "tasks", pl.col("llm_calls") == 0, "every figure but tool calls",
        "Instrument the model's client as well as the tools.",
    )  # fmt: skip
    yield gap(
        "usage", calls, "model calls", pl.col("input_tokens").is_null(), "the curve, compactions, cost and the trigger",
        'If the calls are streamed, ask for usage: stream_options={"include_usage": True} on OpenAI-style APIs.',
    )  # fmt: skip
    yield gap(
        "context size", measured, "model calls", pl.col("context_tokens").is_null(), "the curve and the trigger",
        "Their usage adds up several requests or passes. Instrument the model's client, which reports each.",
    )  # fmt: skip
    yield gap(
        "their whole output count", tables.steps, "steps", IS_UNDERCOUNTED,
        "cost, which is too low, the size of tool results, and what sub-agents hand back",
        "They call a tool in under 5 tokens. Record the usage at the end of a stream, not at its start.",
    )  # fmt: skip
    yield gap(
        "attributes, lost to the limit on their number", calls, "model calls", pl.col("dropped_attributes") > 0,
        "usage and cache counts on the longest histories",
        "The SDK keeps 128 attributes a span. Set OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT=10000.",
    )  # fmt: skip
    yield gap(
        "cache counts", tasks.drop_nulls("input_tokens"), "tasks", pl.col("cache_read_tokens").is_null(),
        "cached share, cache misses, and cost, which is too high if the provider caches",
        _CACHE.get(emitter, "Use an instrumentation that sets gen_ai.usage.cache_read.input_tokens."),
    )  # fmt: skip
    unpriced = measured.filter(pl.col("cost_usd").is_null())["model"].fill_null("MODEL").unique().sort()
    yield gap(
        "prices", measured, "model calls", pl.col("cost_usd").is_null(), "cost, what-if and the recommendation",
        "In the settings, give prices = { input = ..., output = ... } under "
        + ", ".join(f'[models."{model}"]' for model in unpriced.head(5)) + ".",
    )  # fmt: skip
    yield gap(
        "tool arguments", tools, "tool calls", pl.col("repeated").is_null(), "repeated tool calls and rework",
        _CAPTURE.get(emitter, _CAPTURE["gen_ai"]),
    )  # fmt: skip
    steps = tables.steps.select(*THREAD, "step").join(
        tables.composition.select(*THREAD, "step", pl.col("content_gap").fill_null("")),
        on=(*THREAD, "step"),
        how="left",
    )
    capture = _MESSAGES.get(emitter) or _CAPTURE.get(emitter, _MESSAGES["gen_ai"])
    for reason, (lack, fix) in _CONTENT_GAPS.items():
        yield gap(
            lack, steps, "steps", pl.col("content_gap").fill_null("absent") == reason,
            "what each compaction lost, watched phrases, and what fills the context", fix or capture,
        )  # fmt: skip
    yield gap(
        "outcomes", tasks, "tasks", pl.col("success").is_null(), "success by context, and the verdict on quality",
        f"Set the attribute {agent.options.outcomes.attribute} on the root span, or run `sawtooth outcomes FILE`.",
    )  # fmt: skip
    yield gap(
        "the summariser's usage", tables.compactions, "compactions",
        pl.col("kind").is_in(("summary", "unknown")) & pl.col("summariser_input_tokens").is_null(),
        "cost, which is too low if a model wrote the summary, and what-if, which assumes a summariser",
        "Trace the summariser's call, inside a span whose gen_ai.operation.name is compact.",
    )  # fmt: skip
    yield gap(
        "a known window", tasks, "tasks", pl.lit(agent.policy.window_tokens is None), "the check on headroom",
        f'In the settings, give window = "200k", or whatever it is, under [models."{agent.model or "MODEL"}"].',
    )  # fmt: skip
