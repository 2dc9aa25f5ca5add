"""Marks for an agent's own loop, so that Sawtooth need not infer what happened.

    with instrument.task("support-agent") as task:
        ...
        with instrument.compaction("summary", tokens_before=size, trigger_tokens=80_000) as compaction:
            history = summarise(history)
            compaction.set_tokens_after(count(history))
        ...
        task.set_outcome(passed)

Each mark is a span of the global OpenTelemetry tracer provider, and does nothing without one. No mark raises:
a value that cannot be recorded is logged and left out. In async code, use the same plain `with`.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Literal, Self

from opentelemetry import context, trace
from opentelemetry.util.types import AttributeValue

__all__ = ["Compaction", "Task", "compaction", "note", "subagent", "task"]

_log = logging.getLogger(__name__)


@contextmanager
def _harmless(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        _log.warning("Sawtooth could not record %s: %r", what, error)


def _count(value: Any) -> int:
    if not 0 <= value < 2**63:
        raise ValueError(f"{value} is not a count")
    return int(value)


def _flag(value: Any) -> bool:
    # bool() alone would make a success of the text "false" or a score of 0.1.
    if value not in (True, False):
        raise ValueError("it must be True or False")
    return bool(value)


def _kind(value: Any) -> str:
    if value not in ("summary", "clear", "truncate"):
        raise ValueError("it must be summary, clear or truncate")
    return "".join(value)  # the text itself, even of an enum's member


_CHECKS: dict[str, Callable[[Any], AttributeValue]] = {
    "gen_ai.agent.name": str,
    "gen_ai.agent.version": str,
    "gen_ai.conversation.id": str,
    "task.success": _flag,
    "sawtooth.subagent": _flag,
    "sawtooth.compaction.kind": _kind,
    "sawtooth.compaction.tokens_before": _count,
    "sawtooth.compaction.tokens_after": _count,
    "sawtooth.compaction.trigger_tokens": _count,
    "sawtooth.compaction.window_tokens": _count,
    "sawtooth.note.chars": _count,
}


def _checked(values: dict[str, object]) -> dict[str, AttributeValue]:
    attributes = {}
    for name, value in values.items():
        if value is not None:
            with _harmless(name):
                attributes[name] = _CHECKS[name](value)
    return attributes


class _Mark:
    """A span that is current within a `with` block.

    It is no generator, since `contextmanager` writes to the exception that passes through, and a frozen one refuses.
    """

    def __init__(self, operation: str, values: dict[str, object]) -> None:
        self._attributes = {"gen_ai.operation.name": operation, **_checked(values)}
        self._name = f"{operation} {self._attributes.get('gen_ai.agent.name', '')}".strip()
        self._span: trace.Span = trace.INVALID_SPAN
        self._token: Any = None

    def __enter__(self) -> Self:
        with _harmless(self._name):
            self._span = trace.get_tracer(__name__).start_span(self._name, attributes=self._attributes)
            self._token = context.attach(trace.set_span_in_context(self._span))
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        # A cancelled block did not finish either, but a generator that is closed early has not failed.
        if error is not None and not isinstance(error, GeneratorExit):
            with _harmless("an error"):
                self._span.set_attribute("error.type", type(error).__qualname__)
                self._span.set_status(trace.StatusCode.ERROR, str(error))
        with _harmless(self._name):
            if self._token is not None:
                context.detach(self._token)
            self._span.end()

    def _set(self, name: str, value: object) -> None:
        with _harmless(name):
            self._span.set_attributes(_checked({name: value}))


class Task(_Mark):
    """What `task` returns."""

    def set_outcome(self, success: bool | None) -> None:
        """Call this within the block. Without it, or with None, the outcome is unknown."""
        self._set("task.success", success)


class Compaction(_Mark):
    """What `compaction` returns."""

    def set_tokens_after(self, tokens: int | None) -> None:
        """The size of the context that is left. Call this within the block."""
        self._set("sawtooth.compaction.tokens_after", tokens)


def task(agent: str, *, conversation_id: str | None = None, version: str | None = None) -> Task:
    """A `with` block around one piece of work. Blocks that share a conversation id are one task."""
    return Task(
        "invoke_agent",
        {"gen_ai.agent.name": agent, "gen_ai.conversation.id": conversation_id, "gen_ai.agent.version": version},
    )


def compaction(
    kind: Literal["summary", "clear", "truncate"],
    *,
    tokens_before: int | None = None,
    trigger_tokens: int | None = None,
    window_tokens: int | None = None,
) -> Compaction:
    """A `with` block around an edit of the history, the summariser's call included. An exception marks it failed."""
    return Compaction(
        "compact",
        {
            "sawtooth.compaction.kind": kind,
            "sawtooth.compaction.tokens_before": tokens_before,
            "sawtooth.compaction.trigger_tokens": trigger_tokens,
            "sawtooth.compaction.window_tokens": window_tokens,
        },
    )


def subagent(agent: str) -> AbstractContextManager[object]:
    """A `with` block around one run of a sub-agent, which has a context of its own."""
    return _Mark("invoke_agent", {"gen_ai.agent.name": agent, "sawtooth.subagent": True})


def note(*, chars: int | None = None) -> None:
    """Record that a note of so many characters was written to memory."""
    with _Mark("create_memory", {"sawtooth.note.chars": chars}):
        pass
