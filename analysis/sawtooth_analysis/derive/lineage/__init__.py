"""Which earlier prompt does each call extend? Threads, roles, rewinds and compactions all follow from that.

Each answer depends on those before it, so this stage is plain Python, a task at a time. In order:

    asides      sets aside the calls that cannot be steps
    turns       finds what the agent drops whenever it has answered
    links       finds the call that each one extends, with `loops` where several are under way at once
    threads     reads the threads off those links, with `unfinished` for traces in pieces and `roles` for summarisers
    spikes      sets aside the counts that are not one prompt's size
    relations   says how each step relates to the history before it
    cuts        joins the signs of each compaction, and `rolling` joins the dips of a window that slides
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, groupby
from operator import attrgetter

import polars as pl

from sawtooth_analysis.columns import attach
from sawtooth_analysis.derive.content.reading import Reading, read_thread
from sawtooth_analysis.derive.frames import as_frame, as_records, collect
from sawtooth_analysis.derive.lineage.cuts import Placed, correct_by_neighbours, find_cuts
from sawtooth_analysis.derive.lineage.threads import cut_next, find_threads
from sawtooth_analysis.derive.records import Call, Cut, Failure, Marker, Note

# The columns that lineage adds to the calls, or corrects.
_LINKS = (
    *("at", "thread", "role", "step", "after_step", "extends_step", "relation", "evidence", "summarises_for"),
    *("context", "error_kind", "is_set_aside", "is_beyond_window"),
)


@dataclass(frozen=True)
class Lineage:
    """Every frame is sorted by task, thread and time."""

    calls: pl.DataFrame  # with the columns of `_LINKS`
    cuts: pl.DataFrame  # of `Cut`
    failures: pl.DataFrame  # of `Failure`
    notes: pl.DataFrame  # of `Note`
    readings: pl.DataFrame  # of `Reading`, for each step with captured messages


def find_lineage(calls: pl.DataFrame, markers: pl.DataFrame, usual: pl.DataFrame, stale_steps: int) -> Lineage:
    """`usual` is from `source.usual_sizes`."""
    linked: list[Call] = []
    cuts: list[Cut] = []
    failures: list[Failure] = []
    notes: list[Note] = []
    readings: list[Reading] = []
    for thread, steps, placed in _threads(_as_evidence(calls, usual), markers):
        correct_by_neighbours(thread)
        seen = read_thread(steps, stale_steps)
        own_cuts, own_failures = find_cuts(thread, steps, placed, seen)
        linked += thread
        cuts += own_cuts
        failures += own_failures
        notes += [Note(marker.task_id, thread[0].thread, gap) for gap, marker in placed if marker.event == "note"]
        readings += seen.values()
    links = as_frame(linked, Call, _LINKS).rename({"context": "context_tokens"})
    links = links.with_columns(pl.col("step", "context_tokens").replace(0, None))
    return Lineage(
        calls[links["at"]].with_columns(links),
        as_frame(cuts, Cut),
        as_frame(failures, Failure),
        as_frame(notes, Note),
        as_frame(readings, Reading),
    )


def _threads(calls: pl.DataFrame, markers: pl.DataFrame) -> Iterator[tuple[list[Call], list[Call], Placed]]:
    """Each thread's calls, steps and markers, a task at a time."""
    markers_of = defaultdict(list)
    renamed = markers.rename({"kind": "event", "compaction_kind": "kind", "error_preview": "error"})
    for row in renamed.iter_rows(named=True):
        markers_of[row["task_id"]].append(Marker("marker", **row))
    for task_id, own in groupby(as_records(calls, Call), attrgetter("task_id")):
        threads = find_threads(list(own), markers_of[task_id])
        numbered = list(map(_number, threads))
        placed = _place(markers_of[task_id], numbered)
        for thread, steps in zip(threads, numbered, strict=True):
            yield thread, steps, placed[thread[0].thread]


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


def _place(markers: list[Marker], threads: list[list[Call]]) -> dict[str, Placed]:
    """Each thread's markers, each with the number of the last step of its branch to have ended before it."""
    placed, in_branch = defaultdict(list), defaultdict(list)
    in_order = sorted(chain(*threads), key=attrgetter("end_ns")) if markers else []
    main = [step for step in in_order if step.thread == "main"]
    for step in in_order:
        in_branch[step.branch].append(step)
    for marker in markers:
        steps = in_branch[marker.branch] or main  # one made by a tool is in a branch with no steps
        if marker.event == "compaction":  # where loops take turns, the last step may be another loop's
            loops = (own for own in threads if own and own[0].branch == marker.branch)
            steps = cut_next(loops, marker.start_ns) or steps
        if at := bisect_right(steps, marker.start_ns, key=attrgetter("end_ns")):
            placed[steps[at - 1].thread].append((steps[at - 1].step, marker))
        elif steps and marker.event == "compaction" and marker.end_ns <= steps[0].start_ns:
            placed[steps[0].thread].append((0, marker))
    return placed


def _as_evidence(calls: pl.DataFrame, usual: pl.DataFrame) -> pl.DataFrame:
    """The calls as `Call` has them, in order of task and time."""
    is_top, role = pl.col("branch") == "", pl.col("role")
    owner = (pl.col(name).fill_null("") for name in ("agent", "node", "conversation_id"))
    return collect(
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
            trace="trace_number",
            # Without an agent's span, the trace is the run. Its number is negative, so that it is no agent's row.
            run=pl.coalesce("agent_row", pl.when(pl.col("parent_id").is_not_null()).then(-1 - pl.col("trace_number"))),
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
    )
