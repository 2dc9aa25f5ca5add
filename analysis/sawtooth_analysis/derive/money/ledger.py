"""The ledger: every dollar of the bill under one origin.

A token is charged to its origin when it is first sent, and again at each step that carries it, at the price that a
working cache gives. What a step paid above that is a cache miss. No captured content is needed, because the growth
between two steps, less the reply, belongs to the tool calls in between or else to the person.
"""

from functools import cache
from itertools import accumulate

import polars as pl

from sawtooth_analysis.columns import EACH_THREAD, IS_MAIN, STEP, THREAD, attach
from sawtooth_analysis.derive.frames import collect
from sawtooth_analysis.derive.sizes import REPLY_NS, TINY_TOKENS
from sawtooth_analysis.tables import ADDED, LEDGER

_LEAST_CHARS_PER_TOKEN, _WRAPPING_TOKENS = 1.5, 500  # a result cannot have added more tokens than these allow
_MOST_UNEXPLAINED_FALLS = 0.05  # of the steps that reason, in a thread that keeps its reasoning
_USED = (
    *(*STEP, "relation", "context_tokens", "reply_tokens", "reasoning_tokens", "extra_output_tokens", "asks_tools"),
    *("from_transcript", "read", "premium", "cache_read_rate", "output_rate", "cost_usd", "compaction_cost_usd"),
    *("units_cost_usd", "miss_cost_usd", "miss_cause", "uses_cache", "finish_reason", "start_ns", "end_ns"),
)
_IS_CUT = pl.col("relation") == "cut"
_CONTEXT, _REPLY = pl.col("context_tokens"), pl.col("reply_tokens").fill_null(0)


def find_ledger(
    calls: pl.DataFrame, steps: pl.DataFrame, tools: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    """The ledger; each step with what it added; and the tool calls, with each result's `tokens` and what it cost."""
    sizes = tools.group_by(STEP).agg(
        results=pl.len(),
        repeats=pl.col("repeated").sum(),
        chars=pl.when(~pl.col("result_chars").has_nulls()).then(pl.col("result_chars").sum()),
    )
    own = attach(steps[_USED], sizes, STEP).with_row_index("row")
    own = own.with_columns(pl.col("results", "repeats").fill_null(0), cuts=_IS_CUT.cum_sum(), **_costs())
    sized = _with_prices(_with_additions(own.drop_nulls("context_tokens")))
    tools = _weigh(tools, own, sized)
    additions = attach(own["row", "results", "repeats"], sized["row", "opening_tokens", "kept", *ADDED], "row")
    return _rows(calls, own, sized, tools), steps.hstack(additions.drop("row")), tools


@cache
def _costs() -> dict[str, pl.Expr]:
    """The parts of a step's cost."""
    parts = {
        "output": _REPLY * pl.col("output_rate"),
        "summariser": pl.col("compaction_cost_usd"),
        "side_call": pl.col("units_cost_usd"),  # such as a search that the provider ran
        "cache_miss": pl.when("uses_cache").then("miss_cost_usd"),
    }
    parts = {name: pl.when(pl.col("cost_usd").is_not_null()).then(usd).fill_null(0) for name, usd in parts.items()}
    return parts | {"input": pl.col("cost_usd").fill_null(0) - pl.sum_horizontal(parts.values())}


def _with_additions(steps: pl.DataFrame) -> pl.DataFrame:
    """Add the `opening_tokens`, the tokens that each origin added, and the share of the rest that was `kept`.

    A compaction replaces all that is above the opening. Any other fall takes from every origin alike.
    """

    def last(name: str) -> pl.Expr:
        return pl.col(name).shift()

    opens = (EACH_THREAD.shift() != EACH_THREAD).fill_null(True) | (pl.col("relation") == "fresh")
    steps = steps.with_columns(opens=opens, is_cut=~opens & (pl.col("cuts").diff() > 0), growth=_CONTEXT.diff())
    goes_on, growth, reply = ~(pl.col("opens") | pl.col("is_cut")), pl.col("growth"), _REPLY.shift()
    steps = steps.with_columns(
        opening_tokens=_CONTEXT.cum_min().over(pl.col("opens").cum_sum()),
        new=pl.when(goes_on).then(growth.clip(0)).otherwise(0),
        follows=goes_on & (pl.col("relation") == "grows") & (pl.col("step").diff() == 1),
        thinking=pl.coalesce("reasoning_tokens", "extra_output_tokens", 0).shift(),
    )
    new, follows, thinking, own, rest = map(pl.col, ("new", "follows", "thinking", "added_own_output", "rest"))
    # Some providers are sent the model's reasoning again, and others never are.
    falls_short = (growth < reply).filter(follows, thinking > 0, last("asks_tools")).mean().over(EACH_THREAD)
    drops_thinking = (growth < reply) | (falls_short > _MOST_UNEXPLAINED_FALLS).fill_null(False)
    above = _CONTEXT - pl.col("opening_tokens")
    steps = steps.with_columns(
        added_own_output=pl.when(follows).then((reply - thinking * drops_thinking).clip(0, new)).otherwise(0),
        added_summary=above * pl.col("is_cut"),
        kept=pl.when(goes_on, above.shift() > 0).then((above - new) / above.shift()).otherwise(0.0),
    )
    # Where the spans show neither tools nor why a reply ended, a long text that comes at once is no person's.
    is_blind = ~(pl.col("asks_tools") | pl.col("finish_reason").is_not_null()).any().over(EACH_THREAD)
    is_too_quick = (new - own > TINY_TOKENS) & (pl.col("start_ns") - last("end_ns") < REPLY_NS)
    uses_tools = (last("results") > 0) | last("asks_tools") | (is_blind & is_too_quick & ~pl.col("from_transcript"))
    # Telemetry may cut a result short, so only a transcript's size is a limit.
    most = pl.when("from_transcript").then(last("chars") / _LEAST_CHARS_PER_TOKEN + _WRAPPING_TOKENS * last("results"))
    steps = steps.with_columns(rest=(new - own) * follows, uses_tools=uses_tools.fill_null(False), most=most)
    results, said = pl.min_horizontal(rest, "most") * pl.col("uses_tools"), rest * (IS_MAIN & ~pl.col("uses_tools"))
    return steps.with_columns(
        added_tool_result=results, added_user_input=said, added_unattributed=new - own - results - said
    ).with_columns(pl.col(ADDED).cast(pl.Float64))


def _with_prices(steps: pl.DataFrame) -> pl.DataFrame:
    """Add the `carry_rate` of a token that the step sent again, and the `whole_rate` of one that it added."""
    new, spent = pl.col("new"), pl.col("input")
    fresh_share = ((_CONTEXT - pl.col("read")) / new).clip(0, 1)
    first = pl.when(new > 0).then((pl.col("cache_read_rate") + pl.col("premium") * fresh_share).clip(0, spent / new))
    steps = steps.with_columns(first_rate=pl.coalesce(first, spent / _CONTEXT))
    steps = steps.with_columns(carry_rate=(spent - new * pl.col("first_rate")) / (_CONTEXT - new))
    # From the last step backwards: what it costs to carry one token through a step and all those after it.
    backwards = zip(steps["kept"].reverse().to_list(), steps["carry_rate"].reverse().to_list(), strict=True)
    later = list(accumulate(backwards, lambda after, step: step[0] * (step[1] + after), initial=0.0))
    return steps.with_columns(whole_rate=pl.col("first_rate") + pl.Series(later[:-1], dtype=pl.Float64).reverse())


def _weigh(tools: pl.DataFrame, steps: pl.DataFrame, sized: pl.DataFrame) -> pl.DataFrame:
    """The results of one step share its growth by their sizes. A call also has its share of the step that made it."""
    added = sized.select(row=pl.col("row").shift(), added="added_tool_result", rate="whole_rate", shows="follows")
    asking = attach(steps[*STEP, "row", "results", "chars", "cost_usd"], added.filter("shows"), "row")
    results = pl.col("results")
    tokens = pl.col("added") * pl.coalesce((pl.col("result_chars") + 1) / (pl.col("chars") + results), 1 / results)
    carried = pl.when(pl.col("cost_usd").is_not_null() | (pl.col("rate") > 0)).then(tokens * pl.col("rate"))
    return attach(tools, asking, STEP).select(
        *tools.columns,
        tokens=tokens,
        carry_cost_usd=carried,
        cost_usd=pl.col("cost_usd") / results + carried.fill_null(0),
    )


def _rows(calls: pl.DataFrame, steps: pl.DataFrame, sized: pl.DataFrame, tools: pl.DataFrame) -> pl.DataFrame:
    def by_origin(rows: pl.DataFrame, **costs: pl.Expr) -> pl.LazyFrame:
        sums = rows.lazy().group_by(THREAD).agg(usd.sum().alias(origin) for origin, usd in costs.items())
        return sums.unpivot(index=THREAD, variable_name="origin", value_name="cost_usd")

    carried = {name.removeprefix("added_"): pl.col(name) * pl.col("whole_rate") for name in ADDED}
    carried["tool_result"] *= pl.col("results").shift(fill_value=1) == 0  # of tools that the traces do not name
    role, whole = pl.col("role"), {name: pl.col(name) for name in ("output", "summariser", "side_call")}
    other = pl.when(role == "summariser").then(role).when(role == "step").then(pl.lit("unattributed"))
    unsized = pl.col("input") * _CONTEXT.is_null()
    whole["summariser"] += unsized * _IS_CUT  # whose usage was added to the step after it
    parts = (
        by_origin(sized, opening=pl.col("opening_tokens") * pl.col("carry_rate"), **carried),
        by_origin(steps, **whole, unattributed=unsized * ~_IS_CUT),
        steps.lazy()
        .filter(pl.col("cache_miss") > 0)
        .select(*THREAD, origin=pl.lit("cache_miss"), cause="miss_cause", cost_usd="cache_miss"),
        tools.lazy().select(*THREAD, "tool", origin=pl.lit("tool_result"), cost_usd="carry_cost_usd"),
        calls.lazy()
        .filter(pl.col("step").is_null())
        .select(*THREAD, "cost_usd", origin=other.otherwise(pl.lit("side_call"))),
    )
    sums = pl.concat(parts, how="diagonal").group_by(LEDGER).agg(pl.col("cost_usd").sum())
    return collect(sums.filter(pl.col("cost_usd") > 1e-12).sort(LEDGER))
