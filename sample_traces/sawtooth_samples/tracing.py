"""Simulated tasks as spans of the OpenTelemetry SDK, in the standard gen_ai conventions."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from random import Random
from typing import Literal

from opentelemetry.context import Context
from opentelemetry.metrics import NoOpMeterProvider
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan, SpanLimits, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import ALWAYS_ON
from opentelemetry.trace import Span, SpanKind, StatusCode, set_span_in_context
from opentelemetry.util.types import AttributeValue

from sawtooth_samples.agent import Agent
from sawtooth_samples.providers import PROVIDERS
from sawtooth_samples.task import Call, Compaction, Event, Note, Rejection, Task, Thread, Timed, ToolCall

# What the spans show of a compaction: a `compact` span around the summariser's call, that call alone,
# or only the drop in context. "instrumented" adds to the marker all that `sawtooth.instrument` would say.
Evidence = Literal["instrumented", "marker", "summariser", "drop"]

SCOPE = "sawtooth_samples"
_CHARS_PER_TOKEN = 4
# Any limit left out would be read from the environment.
_NO_LIMITS = SpanLimits(*[SpanLimits.UNSET] * 8)


class Recorder(IdGenerator, SpanProcessor):
    """Traces tasks with a provider of its own, to which it gives seeded ids and from which it takes spans."""

    def __init__(self, agent: Agent, evidence: Evidence) -> None:
        self._agent = agent
        self._provider = PROVIDERS[agent.provider]
        self._evidence = evidence
        self.resource = Resource(
            {"service.name": agent.name, "service.version": agent.version, "sawtooth.simulated": True}
        )
        tracing = TracerProvider(
            sampler=ALWAYS_ON,
            resource=self.resource,
            shutdown_on_exit=False,
            id_generator=self,
            span_limits=_NO_LIMITS,
            meter_provider=NoOpMeterProvider(),
        )
        tracing._disabled = False  # no argument overrides OTEL_SDK_DISABLED
        tracing.add_span_processor(self)
        self._tracer = tracing.get_tracer(SCOPE)

    def record(self, task: Task) -> list[ReadableSpan]:
        """The task's spans in the order in which they end, so the root comes last."""
        self._task = task
        self._ids = Random(task.trace_id)
        self._ended: list[ReadableSpan] = []
        self._invoke(self._agent.name, task.main, None, {"task.success": task.success})
        return self._ended

    def generate_trace_id(self) -> int:
        return int(self._task.trace_id, 16)

    def generate_span_id(self) -> int:
        return self._ids.randrange(1, 2**64)

    def on_end(self, span: ReadableSpan) -> None:
        self._ended.append(span)

    def _invoke(self, name: str, thread: Thread, parent: Span | None, extra: dict[str, AttributeValue]) -> None:
        attributes = {"gen_ai.agent.name": name, "gen_ai.conversation.id": self._task.task_id, **extra}
        with self._span("invoke_agent", name, thread, parent, attributes) as span:
            self._emit(thread.events, span)
            if not thread.finished:
                _fail(span, "GaveUp", "The agent stopped before its answer.")

    def _emit(self, events: Iterable[Event], parent: Span) -> None:
        for event in events:
            match event:
                case Call() | Rejection():
                    self._chat(event, parent)
                case ToolCall():
                    self._execute(event, parent)
                case Note():
                    size: dict[str, AttributeValue] = {"sawtooth.note.chars": event.tokens * _CHARS_PER_TOKEN}
                    with self._span("create_memory", "notes", event, parent, size):
                        pass
                case Compaction() if self._evidence in ("instrumented", "marker"):
                    with self._span("compact", "history", event, parent, self._stated(event)) as span:
                        self._emit(event.attempts, span)
                case Compaction() if self._evidence == "summariser":
                    self._emit(event.attempts, parent)

    def _stated(self, compaction: Compaction) -> dict[str, AttributeValue]:
        if self._evidence != "instrumented":
            return {}
        return {
            "sawtooth.compaction.kind": compaction.kind,
            "sawtooth.compaction.tokens_before": compaction.tokens_before,
            "sawtooth.compaction.tokens_after": compaction.tokens_after,
            "sawtooth.compaction.trigger_tokens": self._agent.trigger_tokens or self._agent.window_tokens,
            "sawtooth.compaction.window_tokens": self._agent.window_tokens,
        }

    def _chat(self, call: Call | Rejection, parent: Span) -> None:
        agent = self._agent
        attributes: dict[str, AttributeValue] = {
            "gen_ai.provider.name": agent.provider,
            "gen_ai.request.model": agent.model,
            "gen_ai.conversation.id": self._task.task_id,
        }
        if isinstance(call, Call):
            attributes |= self._response(call)
        with self._span("chat", agent.model, call, parent, attributes) as span:
            if isinstance(call, Rejection):
                error_type, message = self._provider.errors[call.reason]
                _fail(span, error_type, message.format(tokens=call.tokens, window=agent.window_tokens))

    def _response(self, call: Call) -> dict[str, AttributeValue]:
        provider = self._provider
        finish_reason = provider.finish_for_tool if call.asks_for_tool else provider.finish_for_answer
        attributes: dict[str, AttributeValue] = {
            "gen_ai.response.id": provider.response_prefix + self._ids.randbytes(8).hex(),
            "gen_ai.response.finish_reasons": (finish_reason,),
            "gen_ai.usage.input_tokens": call.input_tokens,
            "gen_ai.usage.output_tokens": call.output_tokens,
            "gen_ai.usage.cache_read.input_tokens": call.cache_read_tokens,
        }
        if provider.reports_cache_writes:
            attributes["gen_ai.usage.cache_write.input_tokens"] = call.cache_write_tokens
            if self._agent.cache_seconds >= 3_600:
                attributes["anthropic.usage.cache_creation.ephemeral_1h_input_tokens"] = call.cache_write_tokens
        return attributes

    def _execute(self, call: ToolCall, parent: Span) -> None:
        attributes: dict[str, AttributeValue] = {
            "gen_ai.tool.name": call.tool,
            "gen_ai.tool.call.id": self._provider.tool_call_prefix + self._ids.randbytes(8).hex(),
            "gen_ai.tool.call.arguments": json.dumps(call.arguments),
        }
        with self._span("execute_tool", call.tool, call, parent, attributes) as span:
            if call.subagent:
                mark: dict[str, AttributeValue] = {"sawtooth.subagent": True}
                self._invoke(
                    "simulated-explorer", call.subagent, span, mark if self._evidence == "instrumented" else {}
                )
            if call.failed:
                _fail(span, "TimeoutError", f"{call.tool} timed out")

    @contextmanager
    def _span(
        self,
        operation: str,
        subject: str,
        time: Timed,
        parent: Span | None,
        attributes: dict[str, AttributeValue],
    ) -> Iterator[Span]:
        span = self._tracer.start_span(
            f"{operation} {subject}",
            # An empty context keeps a root from joining a trace that the caller has open.
            context=set_span_in_context(parent, Context()) if parent else Context(),
            kind=SpanKind.CLIENT if operation == "chat" else SpanKind.INTERNAL,
            attributes={"gen_ai.operation.name": operation, **attributes},
            start_time=time.start_ns,
        )
        yield span
        span.end(time.end_ns)


def _fail(span: Span, error_type: str, message: str) -> None:
    span.set_attribute("error.type", error_type)
    span.set_status(StatusCode.ERROR, message)
