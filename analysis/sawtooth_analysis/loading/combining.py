"""Join the partitions' tables, and apply what `derive` leaves out: outcomes, the clock and the watched phrases."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

import polars as pl

from sawtooth_analysis.columns import THREAD, attach, label, with_constants_folded
from sawtooth_analysis.derive import OF_TRACES, Part, attributes_of
from sawtooth_analysis.loading.outcomes import find_outcomes
from sawtooth_analysis.options import Options
from sawtooth_analysis.tables import BY_TASK, Tables, UnknownTaskKey
from sawtooth_ingest.dialects.content import phrase_hash


def combine(parts: Iterable[Part], from_files: pl.DataFrame, options: Options, now: datetime) -> Tables:
    pieces: dict[str, list[pl.DataFrame]] = {name: [] for name in ("tasks", "rates", *BY_TASK)}
    stated, traces = [], []
    for part in parts:
        stated.append(part.stated)
        traces.append(part.traces[OF_TRACES])
        for name, frames in pieces.items():
            frames.append(with_constants_folded(getattr(part.tables, name)))
    outcomes, notes = find_outcomes(pl.concat(stated), pl.concat(traces), from_files, options.outcomes)
    tasks = attach(pl.concat(pieces["tasks"]), outcomes, "task_id")
    if (key := label(options.task_by)) in tasks and options.task_by in attributes_of(options) and len(tasks):
        notes += [] if tasks[key].count() else [UnknownTaskKey(options.task_by)]
    pieces["watched"] = [_with_phrases(pl.concat(pieces["watched"]), options.watch)]
    rows = {name: _in_task_order(pieces.pop(name)) for name in BY_TASK}
    in_use = pl.concat([rows["steps"]["price_id"].unique(), rows["compactions"]["summariser_price_id"]])
    rates = pl.concat(pieces["rates"]).filter(pl.col("price_id").is_in(in_use.implode()))
    return Tables(
        tasks=_with_running(tasks, now - timedelta(minutes=options.idle_minutes)).sort("started_at", "task_id"),
        rates=rates.unique().sort("above_tokens", "price_id"),
        notes=tuple(notes),
        **rows,
    )


def _with_running(tasks: pl.DataFrame, idle_since: datetime) -> pl.DataFrame:
    """A root span ends only a turn. A task that has had several may have another, until it `is_decided`."""
    in_turn = ~pl.col("has_root").fill_null(True)
    is_recent = pl.col("ended_at") > idle_since
    between_turns = ~in_turn & (pl.col("turns") > 1).fill_null(False) & is_recent
    running = (in_turn & is_recent) | (between_turns & ~pl.col("is_decided").fill_null(False))
    return tasks.with_columns(running=running, between_turns=between_turns)


def _with_phrases(watched: pl.DataFrame, phrases: Sequence[str]) -> pl.DataFrame:
    """The rows of the phrases that are still watched, each with its `phrase` in place of the `hash`."""
    by_hash = {phrase_hash(phrase): phrase for phrase in reversed(phrases)}
    phrase = pl.col("hash").replace_strict(by_hash, default=None, return_dtype=pl.String)
    return watched.select(pl.exclude("hash"), phrase=phrase).drop_nulls("phrase").sort(*THREAD, "phrase")


def _in_task_order(frames: list[pl.DataFrame]) -> pl.DataFrame:
    """Empties the list, and sorts a column at a time, so as not to hold the rows twice."""
    if len(frames) == 1 or not any(map(len, frames)):
        return frames.pop()
    rows = pl.concat(frames, rechunk=False)
    frames.clear()
    runs = rows["task_id"].rle().struct.unnest().with_columns(end=pl.col("len").cum_sum()).sort("value", "end")
    order = runs.select(pl.int_ranges(pl.col("end") - pl.col("len"), "end", dtype=pl.UInt32).explode()).to_series()
    columns = []
    for name in rows.columns:
        columns.append(rows.select(name).rechunk()[order])
        rows = rows.drop(name)
    return pl.concat(columns, how="horizontal")
