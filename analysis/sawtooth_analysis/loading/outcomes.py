"""Whether each task succeeded, as the user's file, an evaluation, an attribute or the span status says."""

import polars as pl

from sawtooth_analysis.derive.stated import IN_TIME
from sawtooth_analysis.options import OutcomeOptions
from sawtooth_analysis.tables import Note, UnclearOutcomes, UnknownEvaluation
from sawtooth_ingest.outcomes import WORDS
from sawtooth_ingest.privacy import HASHED, hashed

_NO_OUTCOMES = pl.DataFrame(schema={"task_id": pl.String, "success": pl.Boolean, "is_decided": pl.Boolean})


def find_outcomes(
    stated: pl.DataFrame, traces: pl.DataFrame, from_files: pl.DataFrame, options: OutcomeOptions
) -> tuple[pl.DataFrame, list[Note]]:
    """`success` by `task_id`, and notes about values that could not be judged.

    A file overrules an evaluation, that an attribute, and that the span status. The latest of each counts.
    A task `is_decided` by a file or an attribute. The others are often given for each turn.
    """
    found: list[pl.DataFrame] = []
    notes: list[Note] = []
    if len(from_files):
        found.append(_latest(_matched(from_files, _ids(traces)), is_decided=True))
    if options.evaluation is not None and len(traces):
        names = stated.filter(source="evaluation")["name"].drop_nulls().unique().sort().to_list()
        notes += [] if options.evaluation in names else [UnknownEvaluation(options.evaluation, names)]
    for source, name in (("evaluation", options.evaluation), ("attribute", options.attribute)):
        if name is not None and len(stated):
            values = stated.filter(source=source, name=name).sort(IN_TIME, maintain_order=True)
            judged = values.with_columns(success=_success(options.pass_mark))
            found.append(_latest(judged, is_decided=source == "attribute"))
            unclear = judged.filter(pl.col("success").is_null()).select(pl.coalesce("value", "word")).drop_nulls()
            notes += [UnclearOutcomes(source, name, len(unclear), unclear.item(0, 0))] if len(unclear) else []
    if options.from_status:
        ended = traces.sort("end_ns", "trace").with_columns(success=~pl.col("root_failed"))
        found.append(_latest(ended, is_decided=False))
    if not found:
        return _NO_OUTCOMES, notes
    return pl.concat(found).unique("task_id", keep="first", maintain_order=True), notes


def are_clear(values: pl.DataFrame, pass_mark: float | None) -> bool:
    """Whether every one of these says pass or fail."""
    said = values.filter(pl.coalesce("value", "word").is_not_null())
    return not said.select(_success(pass_mark)).to_series().has_nulls()


def ids_of(tasks: pl.DataFrame) -> pl.DataFrame:
    """Each `key` and `id` by which a file may name a task, with its `task_id`."""
    return _ids(tasks.rename({"trace_ids": "trace_id"}).explode("trace_id"))


def as_stored(named: pl.DataFrame, ids: pl.DataFrame) -> pl.DataFrame:
    """The rows, each with its `id` as it is among the tasks' `ids`. Either side may hold only the id's hash."""
    if not any(frame["id"].str.starts_with(HASHED).any() for frame in (named, ids)):
        return named
    known = set(ids["id"])
    by_hash = {hashed(id_): id_ for id_ in known}
    stored = [id_ if id_ in known else by_hash.get(hashed(id_), id_) for id_ in named["id"]]
    return named.with_columns(id=pl.Series(stored, dtype=pl.String))


def _ids(traces: pl.DataFrame) -> pl.DataFrame:
    """A file's `task_id` column may hold trace ids, which is all that some users know of a task."""
    columns = [*((key, key) for key in ("trace_id", "conversation_id", "task_id")), ("task_id", "trace_id")]
    return pl.concat(
        traces.select("task_id", "end_ns", key=pl.lit(key), id=pl.col(column).str.to_lowercase())
        for key, column in columns
    ).drop_nulls("id")


def _matched(from_files: pl.DataFrame, ids: pl.DataFrame) -> pl.DataFrame:
    """The files' rows in order of file. Within one, a row about a whole task comes after those about its traces."""
    key, is_own_id = pl.col("key"), pl.col("id") == pl.col("task_id").str.to_lowercase()
    is_of_task = (key == "conversation_id") | ((key == "task_id") & is_own_id)
    return as_stored(from_files, ids).join(ids, on=("key", "id")).sort("file_number", is_of_task, "end_ns", "key", "id")


def _latest(rows: pl.DataFrame, *, is_decided: bool) -> pl.DataFrame:
    return rows.drop_nulls("success").group_by("task_id").agg(pl.col("success").last(), is_decided=pl.lit(is_decided))


def _success(pass_mark: float | None) -> pl.Expr:
    score = pl.col("value").cast(pl.Float64, strict=False)
    word = pl.col("word").str.strip_chars().str.to_lowercase().replace_strict(WORDS, default=None)
    if pass_mark is not None:
        return pl.coalesce(score >= pass_mark, word)
    # Among other scores, a 1 could be the worst there is.
    is_binary = score.drop_nulls().is_in((0.0, 1.0)).all()
    is_word = pl.col("word").cast(pl.Float64, strict=False).is_null()
    return pl.coalesce(pl.when(is_word).then(word), pl.when(is_binary).then(score == 1))
