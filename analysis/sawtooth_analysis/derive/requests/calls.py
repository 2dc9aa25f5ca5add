"""One row for each request to a model, however many spans report it."""

import polars as pl

from sawtooth_analysis.columns import FROM_TRANSCRIPT, attach
from sawtooth_analysis.derive.frames import has, has_repeats, of_kind
from sawtooth_analysis.derive.requests.merging import SOURCE, merge, pair_sources, simultaneous
from sawtooth_analysis.derive.tree import Tree

COUNTS = ("input_tokens", "cache_read_tokens", "cache_write_tokens", "cache_write_1h_tokens", "output_tokens")
_BILLED = ("input_tokens", "cache_read_tokens", "cache_write_tokens", "output_tokens")
_USAGE = (*COUNTS, "passes")
_NOT_OF_CALLS = (
    *("tool", "tool_call_id", "arguments_hash", "arguments_preview", "target", "result_chars", "evaluations"),
    *("impossible", "impossible_value"),
)
_HAS_USAGE = pl.col("input_tokens").is_not_null()
# Two reports of one request may spell its model differently, but not this part.
_MODEL_FAMILY = pl.col("model").str.to_lowercase().str.extract(r"(opus|sonnet|haiku|gpt-\d|gemini)")
TWIN_END_NS, _TWIN_START_NS = 250 * 10**6, 10**9
_QUICKEST_CALL_NS = 50 * 10**6


def find_calls(spans: pl.DataFrame) -> pl.DataFrame:
    """The calls among placed spans, with `context_tokens`. Server-side compaction stays in its own columns."""
    calls = _call_spans(spans[[name for name in spans.columns if name not in _NOT_OF_CALLS]])
    calls = _merge_nested(_logged_during_compaction(calls, spans))
    if has_repeats(calls["response_id"]):
        calls = _merge(calls, simultaneous(_with_sound_response_ids(calls), ["response_id"]))
    if any(calls[name].n_unique() > 1 for name in ("signal", "scope", "emitter", "name")):
        calls = _merge(calls, _twins_by_usage(calls))
        calls = _without_preparations(_merge(calls, _twins_without_usage(calls)))
    is_one_pass = pl.col("passes").fill_null(1) <= 1
    unexplained = pl.col("error_kind") == "rejected"
    return _without_nested_usage(calls).with_columns(
        context_tokens=pl.coalesce("last_pass_tokens", pl.when(is_one_pass).then("input_tokens")),
        output_tokens=pl.col("output_tokens") + pl.col("extra_output_tokens").fill_null(0),
        error_kind=pl.coalesce(pl.when(unexplained).then("outer_error_kind"), "error_kind"),
    )


def _call_spans(spans: pl.DataFrame) -> pl.DataFrame:
    kind = pl.col("kind")
    is_labelled = (kind == "call") | ((kind == "pass") & pl.col("wrapper_row").is_null())
    says_usage = (kind == "unlabelled") & (_HAS_USAGE | pl.col("failed"))
    reports, has_other_usage = spans.select(is_labelled | says_usage, other=(kind != "call") & _HAS_USAGE)
    if has_other_usage.any() or has(spans["kind"], "unlabelled"):
        holders = Tree(spans["parent"]).above(reports).filter(reports)
        holds_calls = pl.col("row").is_in(holders.drop_nulls().implode())
        wraps_call = pl.col("row").is_in(spans["wrapper_row"].filter(reports).drop_nulls().implode())
        calls = spans.filter(is_labelled | (says_usage & (wraps_call | ~holds_calls)))
        markers = spans.filter(kind == "compaction", _HAS_USAGE, pl.col("output_tokens") > 0, ~holds_calls)
        calls = _with_last_passes(_with_marked_usage(pl.concat([calls, _run_totals(spans, reports)]), markers), spans)
    else:
        calls = spans.filter(reports)
    return calls.with_columns(other_traces=pl.lit([], pl.List(pl.String)))


def _run_totals(spans: pl.DataFrame, reports: pl.Series) -> pl.DataFrame:
    """Some agents report only their run's total. That gives a bill, but no context."""
    has_calls = pl.col("trace").is_in(spans["trace"].filter(reports).implode())
    totals = spans.filter(pl.col("kind") == "agent", _HAS_USAGE, ~has_calls)
    return totals.join(totals.select(row="agent_row"), on="row", how="anti").with_columns(passes=pl.lit(2, pl.Int64))


def _with_marked_usage(calls: pl.DataFrame, markers: pl.DataFrame) -> pl.DataFrame:
    """A marker with usage of its own stands for the summariser: within a request, or as a call by itself."""
    if markers.is_empty():
        return calls
    on_server = (pl.col("emitter") == "anthropic") & pl.col("wrapper_row").is_not_null()
    within = markers.filter(on_server).group_by(row="wrapper_row").agg(pl.col(_BILLED).sum().name.prefix("compaction_"))
    apart = markers.filter(~on_server).with_columns(in_compaction=True, wrapper_row=pl.lit(None, pl.Int64))
    return pl.concat([apart, calls]).update(within, on="row")


def _with_last_passes(calls: pl.DataFrame, spans: pl.DataFrame) -> pl.DataFrame:
    passes = of_kind(spans, "pass").sort("end_ns")
    last = passes.group_by(row="wrapper_row").agg(last_pass_tokens=pl.col("input_tokens").last())
    return calls.update(last, on="row")


def _logged_during_compaction(calls: pl.DataFrame, spans: pl.DataFrame) -> pl.DataFrame:
    """A log record outside any trace has only its conversation and its time to show what it was part of."""
    if not has(calls["trace_id"], ""):
        return calls
    markers = spans.filter(kind="compaction", signal="span").select("conversation_id", since="start_ns", until="end_ns")
    during = (
        calls.filter(pl.col("trace_id") == "", pl.col("role").is_null(), pl.col("agent_run").is_null())
        .select("row", "conversation_id", "end_ns")
        .join(markers, on="conversation_id")
        .filter(pl.col("end_ns").is_between("since", "until"))
    )
    return calls.with_columns(in_compaction=pl.col("in_compaction") | pl.col("row").is_in(during["row"].implode()))


def _merge(calls: pl.DataFrame, groups: pl.DataFrame) -> pl.DataFrame:
    """Believe the innermost copy with usage. Others fill its gaps, unless they add up something else."""
    trust = _HAS_USAGE * 2 + pl.col("compaction_input_tokens").is_not_null()
    output = pl.col("output_tokens")
    # Some transcripts have only the count with which the reply opened.
    agrees = (output == output.first()).fill_null(True) | FROM_TRANSCRIPT.any()
    merged = merge(
        calls.with_columns(trust=trust),
        groups,
        **{column: pl.col(column).filter(agrees).max() for column in _USAGE},
        failed=pl.col("failed").first(),
        includes_nested_usage=pl.col("includes_nested_usage").first(),
        error_kind=pl.col("error_kind").sort_by(pl.col("error_kind") == "rejected", nulls_last=True).first(),
    )
    return merged.drop("trust")


def _merge_nested(calls: pl.DataFrame) -> pl.DataFrame:
    """A call span around other call spans is a wrapper of the last one, or the total of several."""
    if not calls["wrapper_row"].count():
        return calls
    last_inner = (
        calls.drop_nulls("wrapper_row")
        .sort(~pl.col("failed"), "end_ns", "row")
        .group_by(row="wrapper_row")
        .agg(
            inner=pl.col("row").last(),
            inner_failed=pl.col("failed").last(),
            inner_id=pl.col("response_id").last(),
            inner_output=pl.col("output_tokens").last(),
            answered=(~pl.col("failed") & (pl.col("signal") == "span")).sum().cast(pl.Int64),
            measured=_HAS_USAGE.any(),
        )
    )
    wrappers = calls.join(last_inner, on="row")
    is_total = (pl.col("answered") > 1) & pl.col("measured")
    is_another = (pl.col("response_id") != pl.col("inner_id")) & (pl.col("output_tokens") != pl.col("inner_output"))
    is_retry = pl.col("inner_failed") & _HAS_USAGE & ~pl.col("failed")
    totals = wrappers.filter(is_total)
    wrappers = wrappers.filter(~is_total, ~(is_another | is_retry).fill_null(False))

    # Wrappers nest, so follow each to its innermost call.
    size: int = calls.select(pl.col("row").max().fill_null(-1) + 1).item()
    inners = pl.repeat(None, size, dtype=pl.Int64, eager=True).scatter(wrappers["row"], wrappers["inner"])
    groups = calls.select("row", group=Tree(inners).top().gather(calls["row"]))
    summed = wrappers.filter(pl.col("answered") > 1).select("row", passes="answered")
    calls = calls.join(totals, on="row", how="anti").update(summed, on="row")
    orphaned = groups.filter(pl.col("group").is_in(totals["row"].implode()))
    return _merge(calls.join(orphaned, on="row", how="anti"), groups.filter(pl.col("group").is_duplicated()))


def _with_sound_response_ids(calls: pl.DataFrame) -> pl.DataFrame:
    """Mocks and some local servers give different responses the same id."""
    repeated = calls.filter(pl.col("response_id").is_not_null() & pl.col("response_id").is_duplicated())
    usages = pl.struct("input_tokens", "output_tokens").n_unique().over("response_id", SOURCE)
    return repeated.join(repeated.filter(usages > 1), on="response_id", how="anti")


def _twins_by_usage(calls: pl.DataFrame) -> pl.DataFrame:
    """Two sources report the same counts at the same time, for one agent."""
    same_usage = simultaneous(calls, ["input_tokens", "output_tokens"])
    if same_usage.is_empty():
        return same_usage
    # A log and a span of one request may carry different sorts of id.
    span_response_id = pl.when(pl.col("signal") == "span").then("response_id")
    twins = pair_sources(same_usage, span_response_id, "conversation_id", _MODEL_FAMILY)
    is_one_trace = pl.col("trace").n_unique().over("group") == 1
    is_one_agent = pl.all_horizontal(pl.col("service", "version", "agent").drop_nulls().n_unique().over("group") <= 1)
    is_one_session = (FROM_TRANSCRIPT.any() & pl.col("conversation_id").is_not_null().all()).over("group")
    return twins.filter(is_one_trace | is_one_agent | is_one_session)


def _twins_without_usage(calls: pl.DataFrame) -> pl.DataFrame:
    """A failed call, or one that lost its counts, can be matched to its twin only by time."""
    if calls["input_tokens"].null_count() == 0:
        return calls.clear()

    def agrees(column: str) -> pl.Expr:
        return (pl.col(column) == pl.col(column).shift()).fill_null(True)

    start, end, model = pl.col("start_ns"), pl.col("end_ns"), pl.col("model")
    has_log = (pl.col("signal") != "span") | (pl.col("signal").shift() != "span")
    is_twin = pl.all_horizontal(
        SOURCE.ne(SOURCE.shift()),
        ~(_HAS_USAGE & _HAS_USAGE.shift()),
        pl.col("service").eq_missing(pl.col("service").shift()),
        *map(agrees, ("failed", "response_id", "conversation_id")),
        (model.str.starts_with(model.shift()) | model.shift().str.starts_with(model)).fill_null(True),
        end.diff().is_between(0, TWIN_END_NS),
        has_log | ((start.diff().abs() <= _TWIN_START_NS) & (start < end.shift())),
    ).fill_null(False)
    return (
        calls.sort("service", "end_ns", "row")
        .with_columns(joins=is_twin)
        .with_columns(group=(~pl.col("joins")).cum_sum())
        .pipe(pair_sources)
        .filter(pl.col("group").is_duplicated())
    )


def _without_preparations(calls: pl.DataFrame) -> pl.DataFrame:
    """Some instrumentation labels every method of a model's client a call, even one that only builds the request."""
    if not calls["input_tokens"].has_nulls():
        return calls
    is_instant = (pl.col("end_ns") - pl.col("start_ns")).median().is_between(1, _QUICKEST_CALL_NS)
    says_nothing = ~(_HAS_USAGE | pl.col("failed") | pl.col("response_id").is_not_null()).any()
    return calls.filter(~((is_instant & says_nothing).over("trace", "name") & _HAS_USAGE.any().over("trace")))


def _without_nested_usage(calls: pl.DataFrame) -> pl.DataFrame:
    """A call that runs inside a step's span came before it. A framework's own summariser may be in its usage too."""
    if not calls["host_row"].count():
        return calls.with_columns(hosts_calls=False, is_nested=False)
    is_declared = pl.col("in_compaction") | (pl.col("role") == "summariser")
    nested = (
        calls.drop_nulls("host_row")
        .group_by(row="host_row")
        .agg(pl.col(COUNTS).filter(is_declared).sum().name.prefix("nested_"), nested_end=pl.col("end_ns").max())
    )
    is_folded = pl.col("includes_nested_usage") & (pl.col("input_tokens") > pl.col("nested_input_tokens"))
    own = {
        column: pl.when(is_folded).then((pl.col(column) - pl.col(f"nested_{column}")).clip(0)).otherwise(column)
        for column in COUNTS
    }
    ends_inside = pl.col("nested_end") < pl.col("end_ns")
    return (
        attach(calls, nested, "row")
        .with_columns(
            **own,
            start_ns=pl.max_horizontal("start_ns", pl.when(ends_inside).then("nested_end")),
            hosts_calls=pl.col("nested_end").is_not_null(),
            is_nested=pl.col("host_row").is_in(pl.col("row").implode()).fill_null(False),
        )
        .drop(pl.selectors.starts_with("nested_"))
    )
