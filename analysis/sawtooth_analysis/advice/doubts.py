"""Which doubts about the records and the bill are large enough to tell the user."""

import polars as pl

from sawtooth_analysis.columns import known_sum
from sawtooth_analysis.tables import Disputed, Tables

_MIN_SHARE = 0.03  # of the agent's bill or tokens
_MIN_TASK_SHARE = 0.1  # of the tokens of any one task
_MIN_SUSPECTS, _MIN_SUSPECT_SHARE = 3, 0.25
_LONG_RUN = 6  # calls of one task
_IN_DOLLARS = ("stated_cost", "hour_cache", "no_cache_rate")
_IN_TOKENS = ("stated_total", "lost_calls")


def disputes(tables: Tables) -> list[Disputed]:
    doubt, ours, theirs = pl.col("doubt"), pl.col("ours"), pl.col("theirs")
    agents = tables.tasks.group_by("agent").agg(
        all_tasks=pl.len(), dollars=pl.col("cost_usd").sum(), tokens=pl.col("input_tokens").sum()
    )
    gap = (theirs - ours).abs()
    matters = (
        pl.when(doubt.is_in(_IN_DOLLARS))
        .then(gap > _MIN_SHARE * pl.col("dollars"))
        .when(doubt.is_in(_IN_TOKENS))
        .then((gap > _MIN_SHARE * pl.col("tokens")) | (pl.col("worst") > _MIN_TASK_SHARE))
        .when(doubt == "maybe_running_totals")
        .then(
            (pl.col("tasks") >= (_MIN_SUSPECT_SHARE * pl.col("all_tasks")).clip(_MIN_SUSPECTS))
            | ((pl.col("longest") >= _LONG_RUN) & (gap > _MIN_SHARE * pl.col("tokens")))
        )
        .otherwise(True)
    )
    found = (
        tables.doubts.join(tables.tasks.select("task_id", "agent", "input_tokens"), on="task_id")
        .sort(-gap, "task_id")
        .group_by("agent", "doubt", "name")
        .agg(
            pl.col("task_id", "span_id").first(),
            pl.col("count").sum(),
            known_sum("ours"),
            theirs=pl.when(doubt.first() == "impossible").then(theirs.first()).otherwise(known_sum("theirs")),
            tasks=pl.len(),
            longest=pl.col("count").max(),
            worst=(gap / pl.col("input_tokens")).max(),
        )
        .join(agents, on="agent")
        .filter(matters)
        .sort("agent", "doubt", "name")
    )
    return [Disputed(*row) for row in found.select(Disputed.__struct_fields__).iter_rows()]
