"""What the spans state of each task's outcome. `loading.outcomes` judges it, among the values of all partitions."""

import polars as pl

from sawtooth_analysis.columns import attach, label
from sawtooth_analysis.options import OutcomeOptions

IN_TIME = ("end_ns", "trace", "start_ns", "span_id")
_NOTHING = pl.DataFrame(
    schema=dict.fromkeys(("task_id", "source", "name", "value", "word", "trace", "span_id"), pl.String)
    | dict.fromkeys(("start_ns", "end_ns"), pl.Int64)
)


def find_stated(spans: pl.DataFrame, options: OutcomeOptions) -> pl.DataFrame:
    """A row for each `value` or `word` whose `source` is the attribute or an evaluation."""
    found = [_NOTHING]
    if spans[attribute := label(options.attribute)].count():
        # A sub-agent's success is not the task's, unless sub-agents did all the work.
        is_below = pl.col("branch") != ""
        is_own = ~is_below | is_below.filter(pl.col("kind") == "call").all().over("task_id")
        stating = spans.select("task_id", *IN_TIME, is_own=is_own, value=attribute).filter("is_own").drop_nulls("value")
        found.append(stating.with_columns(source=pl.lit("attribute"), name=pl.lit(options.attribute), word="value"))
    if options.evaluation is not None:
        found.append(_evaluations(spans["task_id", "kind", "response_id", "evaluations", *IN_TIME]))
    return pl.concat(frame[_NOTHING.columns] for frame in found)


def _evaluations(spans: pl.DataFrame) -> pl.DataFrame:
    """An evaluation made outside the trace names the response that it judged."""
    responses = spans.filter(kind="call").group_by("response_id").agg(judged=pl.col("task_id").min())
    return (
        attach(spans.drop_nulls("evaluations"), responses, "response_id")
        .select(*IN_TIME, "evaluations", task_id=pl.coalesce("judged", "task_id"))
        .explode("evaluations")
        .unnest("evaluations")
        .with_columns(source=pl.lit("evaluation"), value=pl.col("score").cast(pl.String), word="label")
    )
