"""Which earlier prompt does each call extend? Threads, roles, rewinds and compactions all follow from that.

Each answer depends on those before it, so this stage is plain Python, a task at a time. In order:

    links       finds the call that each one extends
    threads     reads the threads off those links, and `roles` the calls that are no steps
    spikes      sets aside the counts that are not one prompt's size
    relations   says how each step relates to the history before it
    cuts        joins the signs of each compaction, and `rolling` the edits of a window that slides
"""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter
from typing import Any

import polars as pl

from sawtooth_analysis.columns import THREAD, attach
from sawtooth_analysis.derive.content.reading import Reading, read_thread
from sawtooth_analysis.derive.frames import as_frame, as_records
from sawtooth_analysis.derive.lineage.cuts import correct_by_neighbours, find_cuts
from sawtooth_analysis.derive.lineage.threads import cut_next, find_threads
from sawtooth_analysis.derive.records import Call, Cut, Failure, Marker

# For each call. A step `extends_step` in the `relation` that the `evidence` shows; with none, it grows by its size.
_LINKS = pl.Schema(
    {
        "thread": pl.String,
        "role": pl.String,
        "step": pl.Int64,
        "after_step": pl.Int64,
        "extends_step": pl.Int64,
        "relation": pl.String,
        "evidence": pl.String,
        "summarises_for": pl.Int64,
        "context_tokens": pl.Int64,
        "error_kind": pl.String,
        "is_set_aside": pl.Boolean,
        "is_beyond_window": pl.Boolean,
    }
)
_BY_END = attrgetter("end_ns")
_NOTES = pl.Schema(dict.fromkeys(THREAD, pl.String) | {"after_step": pl.Int64})


@dataclass(frozen=True)
class Lineage:
    """Every frame is sorted by task, thread and time."""

    calls: pl.DataFrame  # with the columns of `_LINKS`
    cuts: pl.DataFrame  # of `Cut`
    failures: pl.DataFrame  # of `Failure`
    notes: pl.DataFrame  # where the agent wrote to its memory
    readings: pl.DataFrame  # of `Reading`, for each step with captured messages


@dataclass
class _Found:
    calls: list[Call] = field(default_factory=list)
    threads: list[str] = field(default_factory=list)  # of those calls
    cuts: list[Cut] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)
    notes: list[tuple[str, str, int]] = field(default_factory=list)
    readings: list[Reading] = field(default_factory=list)


def find_lineage(calls: pl.DataFrame, markers: pl.DataFrame, usual: pl.DataFrame, stale_steps: int) -> Lineage:
    """`usual` is from `source.usual_sizes`."""
    markers_of: dict[str, list[Marker]] = {}
    for marker in as_records(markers, Marker):
        markers_of.setdefault(marker.task_id, []).append(marker)
    found = _Found()
    for task_id, own in groupby(as_records(_as_evidence(calls, usual), Call), attrgetter("task_id")):
        _follow_task(list(own), markers_of.get(task_id, []), stale_steps, found)
    columns: dict[str, list[Any]] = {
        "thread": found.threads,
        "step": [call.step or None for call in found.calls],
        "context_tokens": [call.context or None for call in found.calls],
    }
    links = pl.DataFrame(
        pl.Series(name, columns[name] if name in columns else list(map(attrgetter(name), found.calls)), dtype)
        for name, dtype in _LINKS.items()
    )
    notes = pl.DataFrame(found.notes, _NOTES, orient="row")
    cuts, failures = as_frame(found.cuts, Cut), as_frame(found.failures, Failure)
    in_order = calls.select(pl.all().gather(pl.Series([call.at for call in found.calls], dtype=pl.UInt32)))
    return Lineage(in_order.with_columns(links), cuts, failures, notes, as_frame(found.readings, Reading))


def _follow_task(calls: list[Call], markers: list[Marker], stale_steps: int, found: _Found) -> None:
    threads = find_threads(calls, markers)
    steps = {name: _number(thread) for name, thread in threads.items()}
    placed: dict[str, list[tuple[int, Marker]]] = {name: [] for name in threads}
    for name, gap, marker in _place(markers, steps):
        placed[name].append((gap, marker))
    for name, thread in sorted(threads.items()):
        correct_by_neighbours(thread)
        readings = read_thread(name, steps[name], stale_steps)
        cuts, failures = find_cuts(name, thread, steps[name], placed[name], readings)
        found.calls += thread
        found.threads += [name] * len(thread)
        found.cuts += cuts
        found.failures += failures
        found.notes += [(marker.task_id, name, gap) for gap, marker in placed[name] if marker.kind == "note"]
        found.readings += readings.values()


def _number(thread: list[Call]) -> list[Call]:
    """The thread's steps, each taken to grow from the one before until there is evidence to the contrary."""
    steps: list[Call] = []
    turn = 0
    for call in thread:
        if call.role == "step" and not call.failed:
            call.relation, call.extends_step = ("grows", len(steps)) if steps else ("fresh", None)
            steps.append(call)
            call.step, call.turn = len(steps), turn
            turn += not call.asks_tools
        call.after_step = len(steps)
    return steps


def _place(markers: list[Marker], threads: dict[str, list[Call]]) -> Iterator[tuple[str, int, Marker]]:
    """Each marker with the thread and number of the last step of its branch to have ended. There may be none."""
    if not markers:
        return
    names = {step: name for name, steps in threads.items() for step in steps}
    in_branch: dict[str, list[Call]] = {}
    for step in sorted(names, key=_BY_END):
        in_branch.setdefault(step.branch, []).append(step)
    for marker in markers:
        steps = in_branch.get(marker.branch, threads["main"])  # one made by a tool is in a branch with no steps
        if marker.kind == "compaction":  # where loops take turns, the last step may be another loop's
            loops = (own for own in threads.values() if own and own[0].branch == marker.branch)
            steps = cut_next(loops, marker.start_ns) or steps
        if at := bisect_right(steps, marker.start_ns, key=_BY_END):
            yield names[steps[at - 1]], steps[at - 1].step, marker


def _as_evidence(calls: pl.DataFrame, usual: pl.DataFrame) -> pl.DataFrame:
    """The calls as `Call` has them, in order of task and time."""
    is_top, role = pl.col("branch") == "", pl.col("role")
    owner = (pl.col(name).fill_null("") for name in ("agent", "node", "conversation_id"))
    trace = pl.col("trace_number")
    return (
        attach(calls, usual, ("service", "outer_agent", "model"), nulls_equal=True)
        .lazy()
        .with_row_index("at")
        .with_columns(
            pl.when(is_top).then(pl.col("usual_opening", "usual_peak")),
            pl.when(calls["previous_response_id"].count() > 0).then("response_id"),
            lane=pl.when(is_top).then(pl.concat_str(pl.lit("top"), *owner, separator="|")).otherwise("branch"),
            name=pl.coalesce("agent", "node"),
            role=pl.when("in_compaction")
            .then(pl.lit("summariser"))
            .when(role != "subagent")
            .then(role)
            .when("is_nested")
            .then(pl.lit("aside")),
            trace=trace,
            run=pl.coalesce("agent_row", pl.when(pl.col("parent_id").is_not_null()).then(-1 - trace)),
            context=pl.col("context_tokens").fill_null(0),
            read=pl.col("cache_read_tokens").fill_null(0),
            reply=pl.col("output_tokens").fill_null(0),
            thinking=pl.coalesce("reasoning_tokens", "extra_output_tokens"),
            error="error_preview",
            compacts_on_server=pl.col("compaction_input_tokens").is_not_null(),
            window=pl.max_horizontal("listed_window", "window_tokens"),
        )
        .sort("task_id", "start_ns", "end_ns", "row")
        .select(Call.__struct_fields__[: -len(Call.__struct_defaults__)])
        .collect()
    )
