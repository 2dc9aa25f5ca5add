"""The tables that every figure is drawn from."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from datetime import UTC, datetime, tzinfo
from functools import partial
from typing import Any, Literal

import msgspec
import numpy as np
import numpy.typing as npt
import polars as pl

# The columns that users see, in order. The frames in `Tables` have more, which may change.
PUBLIC_COLUMNS = {
    "tasks": """task_id agent version model trace_ids conversation_id started_at ended_at running steps llm_calls
        calls_without_usage input_tokens cache_read_tokens cache_write_tokens output_tokens cached_share cost_usd
        compactions tool_calls repeated_tool_calls subagent_runs overflow_errors peak_context_tokens
        final_context_tokens notes success simulated project cost_is_partial missing_cost_usd title branch""",
    "steps": """task_id thread step span_id started_at model context_tokens input_tokens cache_read_tokens
        cache_write_tokens output_tokens cost_usd missed_tokens miss_cost_usd miss_cause""",
    "compactions": """task_id thread after_step next_span_id started_at kind evidence tokens_before tokens_after
        freed_tokens cost_usd summariser_cost_usd rewrite_cost_usd pause_seconds payback_steps instruction_kept
        identifiers_kept_share""",
    "tool_calls": """task_id thread step tool repeated failed arguments result_chars span_id started_at target
        redundant""",
    "ledger": "task_id thread origin tool cause cost_usd",
    "calls": """task_id thread role step span_id trace_id started_at provider model context_tokens input_tokens
        cache_read_tokens cache_write_tokens output_tokens cost_usd failed error_kind error""",
    "composition": """task_id thread step context_tokens system_tokens tool_definition_tokens user_tokens
        assistant_tokens tool_result_tokens summary_tokens stale_tokens content_gap""",
    "survival": """task_id thread compaction after_step kind identifiers_kept_share compounded_share
        first_identifiers_kept_share""",
    "watched": "task_id thread phrase first_step last_seen_step left_at_step back_at_step",
    "orphaned_results": "task_id thread after_step step span_id results failed",
}
LEDGER = ("task_id", "thread", "origin", "tool", "cause")  # what tells its rows apart
# Columns of `steps`: the tokens that each origin added to the context above the opening.
ADDED = tuple(f"added_{origin}" for origin in ("summary", "user_input", "tool_result", "own_output", "unattributed"))
_BILLED = "input_tokens cache_read_tokens cache_write_tokens output_tokens"
NOT_IN_REPORTS = {
    "calls": f"step span_id trace_id cost_usd dropped_attributes {_BILLED}",
    "steps": f"span_id started_at model asks_tools kept {' '.join(ADDED)} {_BILLED}",
    "tool_calls": "span_id started_at arguments target",
}
BY_TASK = (
    *("calls", "steps", "compactions", "failed_compactions", "tool_calls", "ledger", "notes_written"),
    *("composition", "survival", "watched", "orphaned_results", "doubts"),
)

Doubt = Literal[
    "impossible", "shared_id", "running_totals", "maybe_running_totals", "stated_total", "lost_calls", "stated_cost",
    "hour_cache", "unlisted_tier", "no_cache_rate", "beyond_model", "assumed_price", "unpriced_model", "unpriced_usage",
]  # fmt: skip
# `ours` is the figure in the tables, and `theirs` the one that disputes it. `name` is that of a field, a tier or an id.
DOUBTS = pl.Schema(
    dict.fromkeys(("task_id", "doubt", "name", "span_id"), pl.String)
    | {"count": pl.Int64, "ours": pl.Float64, "theirs": pl.Float64}
)


class UnknownEvaluation(msgspec.Struct, frozen=True):
    name: str
    known: list[str]


class UnclearOutcomes(msgspec.Struct, frozen=True):
    """Values of an attribute or an evaluation that say neither pass nor fail."""

    source: str
    name: str
    count: int
    example: str


class UnknownTaskKey(msgspec.Struct, frozen=True):
    """No span carries the attribute that is to name the tasks."""

    attribute: str


class Disputed(msgspec.Struct, frozen=True):
    """One agent's rows of `doubts`, added up, with the task and span that show it best."""

    agent: str
    doubt: Doubt
    name: str | None
    tasks: int
    count: int
    ours: float | None
    theirs: float | None
    task_id: str
    span_id: str


class Unconcluded(msgspec.Struct, frozen=True):
    """A fault of ours kept this agent, or some of its models, out of the report."""

    agent: str
    error: str


class StaleSource(msgspec.Struct, frozen=True):
    """A backend whose traces could not be fetched for this report."""

    name: str
    pulled_at: datetime | None  # when that last worked
    reason: str


Note = StaleSource | UnknownEvaluation | UnclearOutcomes | UnknownTaskKey | Disputed | Unconcluded


@dataclass(frozen=True)
class Tables:
    """Every frame but `rates` has a `task_id`, and those of threads are sorted by task, thread and step."""

    tasks: pl.DataFrame
    calls: pl.DataFrame
    steps: pl.DataFrame
    compactions: pl.DataFrame
    failed_compactions: pl.DataFrame
    tool_calls: pl.DataFrame
    ledger: pl.DataFrame
    notes_written: pl.DataFrame  # by the agent, to its memory
    composition: pl.DataFrame  # this and the next three come from captured content
    survival: pl.DataFrame
    watched: pl.DataFrame
    orphaned_results: pl.DataFrame
    doubts: pl.DataFrame  # about the records and the bill
    rates: pl.DataFrame
    notes: tuple[Note, ...]  # for the user

    def where(self, *conditions: pl.Expr) -> "Tables":
        """The tasks that meet the conditions, whole."""
        tasks = self.tasks.filter(*conditions) if conditions else self.tasks
        if len(tasks) == len(self.tasks):
            return self
        kept = pl.col("task_id").is_in(tasks["task_id"].implode())
        return replace(self, tasks=tasks, **{name: getattr(self, name).filter(kept) for name in BY_TASK})

    def without(self, task_ids: Collection[str]) -> "Tables":
        return self.where(~pl.col("task_id").is_in(list(task_ids))) if task_ids else self

    def by_agent(self, by: tuple[str, ...] = ("agent", "model")) -> dict[tuple[Any, ...], Callable[[], "Tables"]]:
        """The tasks of each agent and main model. Context sizes and prices do not compare across either.

        Each is copied out only when it is called, so that the copies are not all held at once.
        """
        if all(self.tasks[name].n_unique() <= 1 for name in by):
            return dict.fromkeys(self.tasks[by][:1].rows(), lambda: self)
        keys = self.tasks.select("task_id", *by).sort(by)
        keys = keys.with_columns(number=pl.struct(by).rle_id())
        pairs = keys.select(by).unique(maintain_order=True).rows()
        rows = {}
        for name in ("tasks", *BY_TASK):
            ids = getattr(self, name)["task_id"]
            # The rows of no task go to a group of their own, after the last.
            numbers = ids.replace_strict(keys["task_id"], keys["number"], default=len(pairs)).to_numpy()
            ends = np.bincount(numbers, minlength=len(pairs) + 1).cumsum()
            rows[name] = np.split(np.argsort(numbers, kind="stable").astype(np.uint32), ends)

        def take(number: int) -> Tables:
            frames: dict[str, Any] = {name: _taken(getattr(self, name), own[number]) for name, own in rows.items()}
            return replace(self, **frames)

        return {pair: partial(take, number) for number, pair in enumerate(pairs)}

    def digests(self) -> dict[str, int]:
        """For each agent, a number that changes with anything that a report reads of its tasks."""
        narrow = self.for_report()
        frames = (frame for name in ("tasks", *BY_TASK) if len(frame := getattr(narrow, name)))
        rows = [frame.select("task_id", digest=frame.hash_rows() // 2**24) for frame in frames]
        if not rows:
            return {}
        sums = pl.concat(rows).group_by("task_id").sum().join(self.tasks["task_id", "agent"], on="task_id")
        return dict(sums.group_by("agent").agg(pl.col("digest").sum()).iter_rows())

    def finished(self) -> "Tables":
        return self.where(~pl.col("running"))

    def closed(self) -> "Tables":
        """As of files, to which no further turn of a conversation will be added."""
        running = pl.col("running") & ~pl.col("between_turns")
        return replace(self, tasks=self.tasks.with_columns(running=running, between_turns=False))

    def for_report(self) -> "Tables":
        """The long frames without the columns that no report reads."""
        unread = NOT_IN_REPORTS.items()
        return replace(self, **{name: getattr(self, name).drop(own.split(), strict=False) for name, own in unread})

    def public(self, name: str, zone: tzinfo = UTC) -> pl.DataFrame:
        frame: pl.DataFrame = getattr(self, name)
        shown = frame.select(PUBLIC_COLUMNS[name].split())
        return shown.with_columns(pl.selectors.datetime().dt.convert_time_zone(str(zone)))


def _taken(frame: pl.DataFrame, rows: npt.NDArray[np.uint32]) -> pl.DataFrame:
    """The rows are in order. Those that stand together need no copy."""
    first = int(rows[0]) if len(rows) else 0
    has_gaps = len(rows) and rows[-1] - first >= len(rows)
    return frame[rows] if has_gaps else frame.slice(first, len(rows))
