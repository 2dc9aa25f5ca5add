"""Whether each task succeeded, as the user's file, evaluation or attribute says."""

from typing import NamedTuple

import polars as pl

from sawtooth_analysis.columns import attach, label
from sawtooth_analysis.options import OutcomeOptions
from sawtooth_analysis.tables import Note, UnclearOutcomes, UnknownEvaluation
from sawtooth_ingest.outcomes import WORDS

_ORDER = ("end_ns", "trace", "start_ns", "span_id")


class Stated(NamedTuple):
    """What is said of each task. A value is judged among all the others, so not within one partition."""

    ids: pl.DataFrame  # by which a file may name it
    evaluations: pl.DataFrame
    attribute: pl.DataFrame
    status: pl.DataFrame


def find_stated(spans: pl.DataFrame, traces: pl.DataFrame, options: OutcomeOptions) -> Stated:
    # A sub-agent's success is not the task's.
    is_below = pl.col("branch") != ""
    attribute = spans.select("task_id", "branch", "kind", *_ORDER, value=label(options.attribute))
    if attribute["value"].count():
        attribute = attribute.filter(~is_below | is_below.filter(pl.col("kind") == "call").all().over("task_id"))
    evaluations = spans["task_id", "kind", "response_id", "evaluations", *_ORDER]
    ended = traces.filter("has_root", ~pl.col("is_twin")).sort("end_ns", "trace")
    return Stated(
        _ids(traces),
        _evaluations(evaluations if options.evaluation is not None else evaluations.clear()),
        attribute.drop("branch", "kind").drop_nulls("value").with_columns(word="value"),
        ended.group_by("task_id").agg(success=~pl.col("root_failed").last()),
    )


def find_outcomes(
    stated: Stated, from_files: pl.DataFrame, options: OutcomeOptions, *, has_spans: bool
) -> tuple[pl.DataFrame, list[Note]]:
    """`success` by `task_id`, and notes about values that could not be judged.

    A file overrules an evaluation, that an attribute, and that the span status. The latest of each counts.
    A task `is_decided` by a file or an attribute. The others are often given for each turn.
    """
    sources = [("attribute", options.attribute, stated.attribute)]
    notes: list[Note] = []
    if options.evaluation is not None:
        chosen = stated.evaluations.filter(pl.col("name") == options.evaluation)
        sources.insert(0, ("evaluation", options.evaluation, chosen))
        if chosen.is_empty() and has_spans:
            names = stated.evaluations["name"].drop_nulls().unique().sort().to_list()
            notes.append(UnknownEvaluation(options.evaluation, names))

    # The latest file counts. Within it, a row about the whole task overrules those about its traces, then the last.
    key, is_own_id = pl.col("key"), pl.col("id") == pl.col("task_id").str.to_lowercase()
    is_of_task = (key == "conversation_id") | ((key == "task_id") & is_own_id)
    matched = from_files.join(stated.ids, on=("key", "id")).sort("file_number", is_of_task, "end_ns", "key", "id")
    found = [matched.group_by("task_id").agg(pl.col("success").last(), is_decided=pl.lit(True))]
    for source, name, values in sources:
        judged = values.sort(_ORDER, maintain_order=True).with_columns(success=_success(options.pass_mark))
        latest = judged.drop_nulls("success").group_by("task_id").agg(pl.col("success").last())
        found.append(latest.with_columns(is_decided=pl.lit(source == "attribute")))
        unclear = judged.filter(pl.col("success").is_null()).select(pl.coalesce("value", "word")).drop_nulls()
        if len(unclear):
            notes.append(UnclearOutcomes(source, name, len(unclear), unclear.item(0, 0)))
    if options.from_status:
        found.append(stated.status.with_columns(is_decided=pl.lit(False)))
    return pl.concat(found).unique("task_id", keep="first", maintain_order=True), notes


def are_clear(values: pl.DataFrame, pass_mark: float | None) -> bool:
    """Whether every one of these says pass or fail."""
    said = values.filter(pl.coalesce("value", "word").is_not_null())
    return not said.select(_success(pass_mark)).to_series().has_nulls()


def ids_of(tasks: pl.DataFrame) -> pl.DataFrame:
    """Each `key` and `id` by which a file may name a task, with its `task_id`."""
    return _ids(tasks.rename({"trace_ids": "trace_id"}).explode("trace_id"))


def _ids(traces: pl.DataFrame) -> pl.DataFrame:
    """A file's `task_id` column may hold trace ids, which is all that some users know of a task."""
    columns = [*((key, key) for key in ("trace_id", "conversation_id", "task_id")), ("task_id", "trace_id")]
    return pl.concat(
        traces.select("task_id", "end_ns", key=pl.lit(key), id=pl.col(column).str.to_lowercase())
        for key, column in columns
    ).drop_nulls("id")


def _evaluations(spans: pl.DataFrame) -> pl.DataFrame:
    """An evaluation made outside the trace names the response that it judged."""
    responses = spans.filter(pl.col("kind") == "call").group_by("response_id").agg(judged=pl.col("task_id").min())
    return (
        attach(spans.drop_nulls("evaluations"), responses, "response_id")
        .select(*_ORDER, "evaluations", task_id=pl.coalesce("judged", "task_id"))
        .explode("evaluations")
        .unnest("evaluations")
        .with_columns(value=pl.col("score").cast(pl.String), word="label")
    )


def _success(pass_mark: float | None) -> pl.Expr:
    score = pl.col("value").cast(pl.Float64, strict=False)
    word = pl.col("word").str.strip_chars().str.to_lowercase().replace_strict(WORDS, default=None)
    if pass_mark is not None:
        return pl.coalesce(score >= pass_mark, word)
    # Among other scores, a 1 could be the worst there is.
    is_binary = score.drop_nulls().is_in((0.0, 1.0)).all()
    is_word = pl.col("word").cast(pl.Float64, strict=False).is_null()
    return pl.coalesce(pl.when(is_word).then(word), pl.when(is_binary).then(score == 1))
