"""What each task cost as far as is known, and what that leaves out."""

import polars as pl

from sawtooth_analysis.columns import IS_MAIN, IS_UNDERCOUNTED, attach, known_sum
from sawtooth_analysis.derive.money.cost import price
from sawtooth_analysis.options import Options

_MIN_PRICED_SHARE = 0.99  # of a task's input tokens, for advice to rest on its cost
# Text takes about 3 characters a token, and never as many as 8.
_CHARS_PER_TOKEN, _MOST_CHARS_PER_TOKEN, _FEW_CHARS = 3, 8, 40
# For each tool call, a sub-agent reads about this share of its last prompt and writes this many tokens.
_READ_SHARE, _OUTPUT_PER_TOOL = 0.5, 100
_SUMMARY_TOKENS = 4_000
# These say that the bill is higher than the calls' costs add up to.
_SHORT = ("lost_calls", "stated_total", "unpriced_usage", "hour_cache")

_INPUT, _OUTPUT, _COST = pl.col("input_tokens"), pl.col("output_tokens"), pl.col("cost_usd")
_MISSING = ("missing_subagent_runs", "missing_summarisers", "placeholder_calls")
_IS_UNPRICED, _CHARS = _COST.is_null() & _INPUT.is_not_null(), pl.col("reply_chars")
_IS_PLACEHOLDER = pl.coalesce(_CHARS > _FEW_CHARS + _MOST_CHARS_PER_TOKEN * _OUTPUT, IS_UNDERCOUNTED, False)
_OF_CALLS = {
    "cost_usd": known_sum("cost_usd"),
    "is_priced": (_INPUT.sum() > 0) & (_INPUT.filter(_IS_UNPRICED).sum() <= (1 - _MIN_PRICED_SHARE) * _INPUT.sum()),
    "unpriced_models": pl.col("model").fill_null("an unnamed model").filter(_IS_UNPRICED).unique().sort(),
    "lacks_usage": (~pl.col("failed") & _INPUT.is_null()).any(),
    "placeholder_calls": _IS_PLACEHOLDER.sum(),
    "output_usd": ((_CHARS / _CHARS_PER_TOKEN - _OUTPUT) * pl.col("output_rate")).filter(_IS_PLACEHOLDER).sum(),
}


def task_bills(
    tasks: pl.DataFrame,
    stated_runs: pl.DataFrame,
    calls: pl.DataFrame,
    compactions: pl.DataFrame,
    doubts: pl.DataFrame,
    options: Options,
) -> pl.DataFrame:
    """Add `cost_usd`, the sum over the priced `calls`, and what it lacks. `missing_cost_usd` is a rough estimate."""
    tasks = attach(tasks, calls.group_by("task_id").agg(**_OF_CALLS), "task_id")
    if not calls["from_transcript"].any():
        tasks = tasks.with_columns(missing_subagent_runs=0, missing_summarisers=0, runs_usd=0.0, summarisers_usd=0.0)
    else:
        steps = calls.filter("from_transcript", IS_MAIN, pl.col("step").is_not_null())
        terms = pl.col("task_agent", "started_at", "model", "cache_read_rate", "output_rate")
        latest = steps.group_by("task_id").agg(terms.drop_nulls().last())
        tasks = attach(tasks, _missing_runs(stated_runs, calls, latest, options), "task_id")
        tasks = attach(tasks, _missing_summarisers(compactions, latest), "task_id")
    short = (doubts.filter(pl.col("doubt").is_in(_SHORT)) if len(doubts) else doubts)["task_id"]
    estimate = pl.sum_horizontal("output_usd", "runs_usd", "summarisers_usd")
    is_partial = pl.any_horizontal(
        "lacks_usage",
        pl.col("unpriced_models").list.len() > 0,
        pl.col(_MISSING) > 0,
        pl.col("task_id").is_in(short.implode()),
    )
    return tasks.with_columns(
        pl.col(_MISSING).fill_null(0).cast(pl.Int64),
        pl.col("is_priced").fill_null(False),
        pl.col("unpriced_models").fill_null([]),
        missing_cost_usd=pl.when(estimate > 0).then(estimate),
        cost_is_partial=is_partial.fill_null(False),
    ).drop("lacks_usage", "output_usd", "runs_usd", "summarisers_usd")


def _missing_summarisers(compactions: pl.DataFrame, latest: pl.DataFrame) -> pl.DataFrame:
    """Most transcripts mark a summary and leave out the call that wrote it, which read the whole context."""
    cost = pl.col("tokens_before") * pl.col("cache_read_rate") + _SUMMARY_TOKENS * pl.col("output_rate")
    return (
        compactions.filter(pl.col("kind") == "summary", pl.col("summariser_input_tokens").is_null())
        .select("task_id", "tokens_before")
        .join(latest, on="task_id")
        .group_by("task_id")
        .agg(missing_summarisers=pl.len(), summarisers_usd=cost.sum())
    )


def _missing_runs(runs: pl.DataFrame, calls: pl.DataFrame, latest: pl.DataFrame, options: Options) -> pl.DataFrame:
    """The runs of sub-agents that a tool result tells of, and that have no call in any file."""
    runs = runs.filter(~pl.col("agent_run").is_in(calls["agent_run"].drop_nulls().implode()))
    runs = runs.join(latest.select("task_id", "task_agent", "started_at", main_model="model"), on="task_id")
    tools = pl.col("passes").fill_null(0)
    whole = (_INPUT * (_READ_SHARE * (tools + 1)).clip(1)).cast(pl.Int64)
    runs = runs.with_columns(
        context_tokens=_INPUT,
        input_tokens=whole,
        cache_write_tokens=_INPUT,
        cache_read_tokens=whole - _INPUT,
        output_tokens=_OUTPUT.fill_null(0) + _OUTPUT_PER_TOOL * tools,
    )
    # A run is taken to be on its session's model, unless it names one that has a price.
    own, main = (price(runs.with_columns(model=name), options)[0]["cost_usd"] for name in ("model", "main_model"))
    return (
        runs.with_columns(cost_usd=own.fill_null(main))
        .group_by("task_id")
        .agg(missing_subagent_runs=pl.col("agent_run").n_unique(), runs_usd=_COST.sum())
    )
