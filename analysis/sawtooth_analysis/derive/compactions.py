"""Where each thread's history was cut, and how we know."""

import polars as pl

from sawtooth_analysis.columns import EACH_THREAD, THREAD, attach, known_sum
from sawtooth_analysis.derive.history import BLOCK_TOKENS, FALL, follow_histories
from sawtooth_analysis.derive.threads import after_steps

_EVIDENCE = pl.Enum(["marker", "summariser", "content", "overflow", "drop"])  # strongest first
_GAP = (*THREAD, "after_step")
_SMALL_EDIT = 0.3
_DISCARDED = "The summary was discarded, and the history went on uncut."


def with_hindsight(calls: pl.DataFrame) -> pl.DataFrame:
    """Correct what a call says of itself by the steps around it."""
    context, kind = pl.col("context_tokens"), pl.col("error_kind")
    of_steps = pl.when(pl.col("step").is_not_null()).then(context)
    before, after = of_steps.forward_fill().shift().over(EACH_THREAD), of_steps.backward_fill().over(EACH_THREAD)
    # The Anthropic SDK does not say why a request was bad. If a much shorter one then passed, it was too long.
    was_overflow = kind.eq("rejected") & (after < (1 - FALL) * before)
    # Some emitters add a server-side compaction to the input of its request, and do not say how much.
    is_inflated = (
        pl.col("compaction_kind").eq("summary") & pl.col("compaction_input_tokens").is_null() & (context >= before)
    )
    return calls.with_columns(
        error_kind=pl.when(was_overflow).then(pl.lit("overflow")).otherwise(kind),
        context_tokens=pl.when(~is_inflated.fill_null(False)).then(context),
    )


def find_compactions(
    calls: pl.DataFrame, spans: pl.DataFrame, readings: pl.DataFrame, usual: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    """The compactions, the attempts at one that failed, and the steps as `follow_histories` leaves them."""
    steps = _with_neighbours(calls.filter(pl.col("step").is_not_null()))
    steps = attach(steps, _edits(readings), (*THREAD, "step"))
    markers, resets = (after_steps(spans.filter(kind=kind), steps) for kind in ("compaction", "reset"))
    attempts = pl.concat([_marker_spans(markers), _marked_steps(steps), _summarisers(calls)], how="diagonal_relaxed")
    # Of the attempts between two steps, the last one of each sort says whether it worked.
    last_failed = pl.col("failed").sort_by("end_ns", "failed").last().over(*_GAP, "evidence")
    told = attempts.filter(~last_failed.any().over(_GAP))
    shown = _sign(steps.filter("edit_is_certain"), "content", kind=pl.col("edit"))
    others = pl.concat([shown, _overflows(calls, steps)], how="diagonal_relaxed")
    steps = _flag(_flag(steps, "is_told", told, others), "is_reset", resets)
    steps = follow_histories(steps, usual)
    told, discarded = _as_they_took_effect(told, steps)
    drops = _sign(steps.filter("is_cut"), "drop")
    signs = pl.concat([told, others, drops], how="diagonal_relaxed")
    failures = (
        pl.concat([attempts.filter("failed"), discarded])
        .group_by(_GAP)
        .agg(
            kind=pl.col("kind").min().fill_null("unknown"),
            error_kind=pl.col("error_kind").min(),
            error=pl.col("error_preview").min(),
        )
        .sort(_GAP)
    )
    return _without_rolling_edits(_describe(signs, steps), steps), failures, steps


def _with_neighbours(steps: pl.DataFrame) -> pl.DataFrame:
    def previous(column: pl.Expr) -> pl.Expr:
        return column.shift().over(EACH_THREAD)

    return steps.with_columns(
        after_step=pl.col("step") - 1,
        new_turn=previous(~pl.col("asks_tools")).fill_null(False),
        before=previous(pl.col("context_tokens").forward_fill()),
        was_cached=previous(pl.col("context_read_tokens").forward_fill()) > 0,
    )


def _edits(readings: pl.DataFrame) -> pl.DataFrame:
    standing = pl.col("system_bytes") + pl.col("tool_definition_bytes")
    is_intact = pl.col("is_compared") & pl.col("edit").is_null() & pl.col("shown_step").is_null()
    return readings.select(
        *THREAD,
        *("step", "edit", "edit_is_certain", "shown_step"),
        is_intact=is_intact,
        standing_fall=pl.when(is_intact).then((-standing.diff()).clip(0)),
    )


def _flag(steps: pl.DataFrame, name: str, *signs: pl.DataFrame) -> pl.DataFrame:
    """Say which steps follow one of the signs."""
    gaps = pl.concat(frame.select(_GAP) for frame in signs).unique().with_columns(pl.lit(True).alias(name))
    return attach(steps, gaps, _GAP).with_columns(pl.col(name).fill_null(False))


def _as_they_took_effect(told: pl.DataFrame, steps: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Where the next step is no shorter, the cut may come a step later, or never. Returns the latter apart."""
    if told.is_empty():
        return told, told
    context, before = pl.col("context_tokens"), pl.col("before")
    falls_next = (pl.col("is_cut") | pl.col("edit_is_certain")).shift(-1).over(EACH_THREAD)
    effects = _flag(steps, "is_marked", told).select(
        *_GAP,
        is_uncut=(context >= before) & ~pl.col("edit_is_certain").fill_null(False),
        falls_next=falls_next & ~pl.col("is_marked").shift(-1).over(EACH_THREAD),
        reads_all=pl.col("context_read_tokens") >= pl.max_horizontal(before - BLOCK_TOKENS, 0.9 * before),
        reads_nothing=pl.col("context_read_tokens").fill_null(0) == 0,
    )
    came_out_larger = (pl.col("stated_after") >= pl.col("stated_before")).any().over(_GAP)
    is_late = (pl.col("is_uncut") & pl.col("falls_next")).fill_null(False)
    is_discarded = pl.all_horizontal(
        pl.col("is_uncut") & ~is_late & (pl.col("kind") == "summary") & pl.col("on_server").ne_missing(True),
        pl.col("reads_all") | (pl.col("reads_nothing") & came_out_larger),
    )
    placed = told.join(effects, on=_GAP, how="left").with_columns(
        pl.col("after_step") + is_late, is_discarded=is_discarded.fill_null(False)
    )
    # A summariser alone may have been at work in the background, for later.
    discarded = placed.filter("is_discarded", evidence="marker").with_columns(error_preview=pl.lit(_DISCARDED))
    return placed.filter(~pl.col("is_discarded")).select(told.columns), discarded.select(told.columns)


def _sign(rows: pl.DataFrame, evidence: str, *columns: str, **computed: pl.Expr) -> pl.DataFrame:
    return rows.select(*_GAP, *columns, evidence=pl.lit(evidence, _EVIDENCE), **computed)


def _marker_spans(markers: pl.DataFrame) -> pl.DataFrame:
    return _sign(
        markers,
        "marker",
        *(
            "start_ns",
            "end_ns",
            "failed",
            "error_kind",
            "error_preview",
            "manual",
            "trigger_tokens",
            "window_tokens",
        ),
        kind=pl.col("compaction_kind"),
        stated_before=pl.col("tokens_before"),
        stated_after=pl.col("tokens_after"),
    )


def _marked_steps(steps: pl.DataFrame) -> pl.DataFrame:
    """The provider compacted within the request, or the flag that stays true from then on first appears."""
    on_server = pl.col("compaction_input_tokens").is_not_null()
    flag = pl.col("compacted").fill_null(False)
    flag_appears = flag & (flag.cum_sum().over(EACH_THREAD) == 1)
    marked = steps.filter(on_server | pl.col("compaction_kind").is_not_null() | flag_appears)
    return _sign(
        marked.filter(on_server | (pl.col("after_step") > 0)),
        "marker",
        "failed",
        kind=pl.when(on_server).then(pl.lit("summary")).otherwise("compaction_kind"),
        summariser_cost_usd=pl.col("compaction_cost_usd"),
        summariser_input_tokens=pl.col("compaction_input_tokens"),
        summariser_read_tokens=pl.col("compaction_cache_read_tokens"),
        summariser_write_tokens=pl.col("compaction_cache_write_tokens"),
        summary_tokens=pl.col("compaction_output_tokens"),
        summariser_price_id=pl.when(on_server).then("price_id"),
        on_server=on_server,
    )


def _summarisers(calls: pl.DataFrame) -> pl.DataFrame:
    return _sign(
        calls.filter(pl.col("role") == "summariser"),
        "summariser",
        *("start_ns", "end_ns", "failed", "error_kind", "error_preview"),
        kind=pl.lit("summary"),
        summariser_cost_usd=pl.col("cost_usd"),
        summariser_input_tokens=pl.col("input_tokens"),
        summariser_read_tokens=pl.col("cache_read_tokens"),
        summariser_write_tokens=pl.col("cache_write_tokens"),
        summary_tokens=pl.col("output_tokens"),
        summariser_price_id=pl.col("price_id"),
    )


def _overflows(calls: pl.DataFrame, steps: pl.DataFrame) -> pl.DataFrame:
    """A request was refused as too long, and a shorter one then passed."""
    refused = calls.filter(pl.col("error_kind") == "overflow", pl.col("after_step") > 0, "failed")
    retried = refused.select(*_GAP, "rejected_tokens").join(steps.select(*_GAP, "context_tokens", "before"), on=_GAP)
    is_shorter = pl.col("context_tokens") < pl.coalesce("rejected_tokens", "before")
    return _sign(retried.filter(is_shorter), "overflow")


def _describe(signs: pl.DataFrame, steps: pl.DataFrame) -> pl.DataFrame:
    gaps = (
        signs.sort("evidence", pl.col("kind").ne_missing("summary"), "start_ns", "kind")
        .group_by(_GAP)
        .agg(
            *(known_sum(f"summariser_{name}") for name in ("cost_usd", "input_tokens", "read_tokens", "write_tokens")),
            known_sum("summary_tokens"),
            pl.col("stated_before", "stated_after", "trigger_tokens", "window_tokens", "summariser_price_id").max(),
            kind=pl.col("kind").filter(pl.col("kind") != "unknown").first(),
            evidence=pl.col("evidence").first().cast(pl.String),
            manual=pl.col("manual").any(),
            on_server=pl.col("on_server").any(),
            overflowed=(pl.col("evidence") == "overflow").any(),
            pause_ns=pl.col("end_ns").max() - pl.col("start_ns").min(),
        )
    )
    last = steps.select(*THREAD, "model", after_step="step", last_context="context_tokens", last_end="end_ns")
    following = steps.select(
        *_GAP, "edit", "new_turn", next_span_id="span_id", next_context="context_tokens", next_start="start_ns"
    )
    return (
        gaps.join(last, on=_GAP, how="left")
        .join(following, on=_GAP, how="left")
        .with_columns(
            kind=pl.coalesce("kind", "edit", pl.lit("unknown")),
            tokens_before=pl.coalesce("last_context", "stated_before"),
            tokens_after=pl.coalesce("next_context", "stated_after"),
            pause_seconds=pl.when(pl.col("pause_ns") > 0).then(pl.col("pause_ns") / 1e9),
            start_ns=pl.coalesce("last_end", "next_start"),
            idle_seconds=(pl.col("next_start") - pl.col("last_end") - pl.col("pause_ns").fill_null(0)).clip(0) / 1e9,
            new_turn=pl.col("new_turn").fill_null(False),
        )
        .drop(
            "edit",
            "last_context",
            "next_context",
            "last_end",
            "next_start",
            "stated_before",
            "stated_after",
            "pause_ns",
        )
        .sort(_GAP)
    )


def _without_rolling_edits(compactions: pl.DataFrame, steps: pl.DataFrame) -> pl.DataFrame:
    """A policy that trims a little at every step makes one compaction, not one for each dip."""
    context, before = pl.col("context_tokens"), pl.col("before")
    lost_cache = pl.col("was_cached") & (pl.col("context_read_tokens") < 0.9 * pl.min_horizontal(before, context))
    is_edited = (context <= before) | lost_cache | pl.col("evidence").is_not_null()
    is_trim = pl.when("edit_is_certain").then(pl.col("edit") != "summary").when("is_intact").then(False)
    runs = (
        steps.join(compactions.select(*_GAP, "evidence"), on=_GAP, how="left", maintain_order="left")
        .with_columns(
            edit_run=(~is_edited.fill_null(False)).cum_sum(),
            rolls_on=pl.when(is_trim).then(is_trim.shift().over(EACH_THREAD)),
        )
        .select(*_GAP, "edit_run", "rolls_on")
    )
    freed_share = 1 - pl.col("tokens_after") / pl.col("tokens_before")
    is_small = (pl.col("kind") != "summary") & (freed_share < _SMALL_EDIT).fill_null(True)
    previous_run, previous_after = (pl.col(column).shift().over(EACH_THREAD) for column in ("edit_run", "tokens_after"))
    # Without cache counts, the sign of a plateau is that the context has hardly grown since the last edit.
    follows_edit = pl.col("kind").shift().over(EACH_THREAD) != "summary"
    on_plateau = (follows_edit & (pl.col("edit_run") == previous_run)) | (
        (pl.col("evidence") == "drop") & (pl.col("tokens_before") < 1.1 * previous_after)
    )
    # Where the messages show both steps, there is no need to guess.
    is_rolling = pl.coalesce(pl.col("rolls_on") & (pl.col("kind") != "summary"), is_small & on_plateau)
    return (
        compactions.join(runs, on=_GAP, how="left", maintain_order="left")
        .filter(~is_rolling.fill_null(False))
        .drop("edit_run", "rolls_on")
    )
