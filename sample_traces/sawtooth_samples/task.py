"""What happened in a simulated task: the truth that an analysis of its spans should find."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

CompactionKind = Literal["summary", "clear", "truncate"]
Failure = Literal["overflow", "lost_instruction", "lost_fact", "wrong_answer"]


@dataclass(frozen=True, slots=True)
class Timed:
    start_ns: int
    end_ns: int


@dataclass(frozen=True, slots=True)
class Call(Timed):
    role: Literal["step", "summariser"]
    input_tokens: int  # the cached part included
    cache_read_tokens: int
    cache_write_tokens: int
    output_tokens: int
    asks_for_tool: bool


@dataclass(frozen=True, slots=True)
class Rejection(Timed):
    """A request that the provider refused, and did not bill."""

    reason: Literal["overflow", "rate_limit"]
    tokens: int


@dataclass(frozen=True, slots=True)
class ToolCall(Timed):
    tool: str
    arguments: dict[str, str]
    result_tokens: int
    failed: bool
    repeated: bool
    subagent: "Thread | None"


@dataclass(frozen=True, slots=True)
class Compaction(Timed):
    after_step: int
    tokens_before: int  # the history that was cut, which no step reports
    tokens_after: int
    attempts: tuple[Call | Rejection, ...]  # of the summariser
    kind: CompactionKind = "summary"  # of the last edit, if it took several


@dataclass(frozen=True, slots=True)
class Note(Timed):
    tokens: int


Event = Call | Rejection | ToolCall | Compaction | Note


@dataclass(frozen=True, slots=True)
class Thread(Timed):
    events: tuple[Event, ...]
    finished: bool  # False: it gave up at the window

    @property
    def contexts(self) -> list[int]:
        return [event.input_tokens for event in self.events if isinstance(event, Call)]

    @property
    def compactions(self) -> list[Compaction]:
        return [event for event in self.events if isinstance(event, Compaction)]

    def walk(self) -> Iterator[Event]:
        """Every event, those within compactions and sub-agents too."""
        for event in self.events:
            yield event
            if isinstance(event, Compaction):
                yield from event.attempts
            elif isinstance(event, ToolCall) and event.subagent:
                yield from event.subagent.walk()


@dataclass(frozen=True, slots=True)
class Task:
    """The properties mean what the columns of the same name mean in the `tasks` table."""

    task_id: str
    trace_id: str
    difficulty: float
    failure: Failure | None
    main: Thread

    @property
    def success(self) -> bool:
        return self.failure is None

    @property
    def calls(self) -> list[Call]:
        """All that was billed, in every thread and role."""
        return [event for event in self.main.walk() if isinstance(event, Call)]

    @property
    def steps(self) -> int:
        return len(self.main.contexts)

    @property
    def compactions(self) -> int:
        return len(self.main.compactions)

    @property
    def peak_context_tokens(self) -> int:
        return max(self.main.contexts)

    @property
    def final_context_tokens(self) -> int:
        return self.main.contexts[-1]

    @property
    def growth_tokens(self) -> int:
        """All that the main thread gained between its first step and its last."""
        freed = sum(each.tokens_before - each.tokens_after for each in self.main.compactions)
        contexts = self.main.contexts
        return contexts[-1] - contexts[0] + freed

    @property
    def input_tokens(self) -> int:
        return sum(call.input_tokens for call in self.calls)

    @property
    def cache_read_tokens(self) -> int:
        return sum(call.cache_read_tokens for call in self.calls)

    @property
    def cache_write_tokens(self) -> int:
        return sum(call.cache_write_tokens for call in self.calls)

    @property
    def output_tokens(self) -> int:
        return sum(call.output_tokens for call in self.calls)

    @property
    def tool_calls(self) -> int:
        return sum(isinstance(event, ToolCall) for event in self.main.walk())

    @property
    def repeated_tool_calls(self) -> int:
        return sum(isinstance(event, ToolCall) and event.repeated for event in self.main.walk())

    @property
    def subagent_runs(self) -> int:
        return sum(isinstance(event, ToolCall) and event.subagent is not None for event in self.main.walk())

    @property
    def notes(self) -> int:
        return sum(isinstance(event, Note) for event in self.main.walk())

    @property
    def overflow_errors(self) -> int:
        return sum(isinstance(event, Rejection) and event.reason == "overflow" for event in self.main.walk())
