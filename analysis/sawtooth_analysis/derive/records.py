"""The rows that lineage takes and gives, as Python objects. Each field is a column."""

from typing import Literal

import msgspec

from sawtooth_analysis.derive.sizes import BLOCK_TOKENS, REPLY_NS, TINY_TOKENS, cache_held, may_be_opening

_PROMPTLY_NS = 30 * 10**9

Role = Literal["step", "summariser", "side", "aside"]  # an aside is no step, and may yet prove to be a summariser
Relation = Literal["grows", "cut", "rewind", "fresh", "resumed"]
# What shows a step's relation, beyond its size.
Evidence = Literal[
    "parent",  # a recorded id names the call that it extends
    "content",  # its messages show that call, or a cut
    "cache",  # it read that call's prompt from the cache
    "turn",  # the agent forgets each turn's tool results
    "job",  # the agent starts afresh after each answer
    "slide",  # a window has moved on again
    # The signs of a cut
    "marker",
    "summariser",
    "overflow",
    "drop",
]


class Call(msgspec.Struct, eq=False, gc=False):
    at: int  # its place in the table of calls
    task_id: str
    branch: str  # the run of a sub-agent, or empty at the top level
    lane: str  # the calls of a lane are those that the spans' structure does not tell apart
    name: str | None  # of its agent
    is_announced: bool  # the spans say that a sub-agent made it
    from_transcript: bool
    role: Role | None  # None while it may be a step
    start_ns: int
    end_ns: int
    trace: int
    run: int | None  # the run of an agent that made it, such as one turn of a conversation
    missing_parent: str | None
    response_id: str | None
    previous_response_id: str | None
    model: str | None
    context: int  # 0 if unknown, which no prompt can be
    read: int  # from the cache
    reply: int
    thinking: int | None  # how much of the reply, where that is stated
    asks_tools: bool
    failed: bool
    error_kind: str | None
    error: str | None
    rejected_tokens: int | None
    compaction_kind: str | None
    compacted: bool | None  # the history has been compacted at some time
    compacts_on_server: bool
    parts: bytes | None  # its messages, packed, where they were captured
    content_gap: str | None
    window: int | None
    usual_opening: int | None  # this and the peak come from all of the agent's tasks
    usual_peak: int | None

    # What lineage finds
    thread: str = "main"
    parent: int | None = None  # the `at` of the call that it extends, where more than sizes show that
    evidence: Evidence | None = None
    follows_aside: bool = False
    step: int = 0  # 0 if it is no step
    after_step: int = 0
    turn: int = 0
    relation: Relation | None = None
    extends_step: int | None = None
    is_set_aside: bool = False  # its count is billed, but is not the size of one prompt
    is_beyond_window: bool = False
    summarises_for: int | None = None  # the `after_step` of the compaction whose summary it wrote

    def reads_beyond(self, earlier: "Call") -> bool:
        """More came from the cache than that call can have left there."""
        return self.read > earlier.context + earlier.reply + BLOCK_TOKENS

    def reads_just(self, earlier: "Call") -> bool:
        """About that call's prompt came from the cache, and no more."""
        return cache_held(self.read, earlier.context) and not self.reads_beyond(earlier)

    def follows_promptly(self, earlier: "Call") -> bool:
        """Soon enough to have been waiting for that call, as a step waits for its summary."""
        return self.start_ns - earlier.end_ns <= _PROMPTLY_NS

    def goes_on_from(self, earlier: "Call") -> bool:
        """In the same run, and too soon for a person to have replied."""
        return self.run == earlier.run and self.start_ns - earlier.end_ns < REPLY_NS

    def is_below(self, earlier: "Call") -> bool:
        """Its prompt is shorter by more than the thinking of a step or two, which some providers drop at any time."""
        return self.context < earlier.context - earlier.reply - TINY_TOKENS

    @property
    def written(self) -> int:
        return self.reply - (self.thinking or 0)

    @property
    def opening(self) -> int:
        """The opening of a thread that begins with this call. One that was resumed begins with a history."""
        usual = self.usual_opening
        return usual if usual and not may_be_opening(self.context, usual) else self.context


class Sign(msgspec.Struct, gc=False):
    """One piece of evidence that a compaction was attempted between two steps."""

    evidence: Evidence
    kind: str | None = None
    start_ns: int = 0  # if unknown
    end_ns: int = 0
    failed: bool = False
    error_kind: str | None = None
    error: str | None = None
    manual: bool | None = None
    tokens_before: int | None = None
    tokens_after: int | None = None
    trigger_tokens: int | None = None
    window_tokens: int | None = None
    on_server: bool = False
    summariser: Call | None = None


class Marker(Sign, kw_only=True):
    """Something that the agent recorded between calls."""

    task_id: str
    branch: str
    event: str  # compaction, reset, interrupt or note


class Cut(msgspec.Struct, gc=False, kw_only=True):
    task_id: str
    thread: str
    after_step: int
    kind: str
    evidence: Evidence
    manual: bool
    on_server: bool
    overflowed: bool
    rolling: bool = False  # part of a window that slides by turns or messages, whatever their size
    model: str | None
    new_turn: bool
    tokens_before: int | None
    tokens_after: int | None
    trigger_tokens: int | None
    window_tokens: int | None
    start_ns: int | None
    pause_seconds: float | None
    idle_seconds: float | None


class Note(msgspec.Struct, gc=False):
    """The agent wrote to its memory."""

    task_id: str
    thread: str
    after_step: int


class Failure(msgspec.Struct, gc=False):
    """An attempt at a compaction that failed, or whose summary was discarded."""

    task_id: str
    thread: str
    after_step: int
    kind: str
    error_kind: str | None
    error: str | None
