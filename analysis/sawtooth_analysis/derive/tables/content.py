"""The tables that come from captured content."""

from itertools import accumulate

import numpy as np
import polars as pl

from sawtooth_analysis.columns import STEP, THREAD, attach
from sawtooth_analysis.derive.content.reading import FILLINGS
from sawtooth_analysis.derive.sizes import SLIGHT_FALL
from sawtooth_ingest.schema import IDENTIFIER, MAX_IDENTIFIERS, PART, Role

_GAP = (*THREAD, "after_step")
_IS_WHOLE = pl.col("content_gap").is_null()


def _blank(counts: str, **others: type[pl.DataType]) -> pl.DataFrame:
    return pl.DataFrame(schema=dict.fromkeys(THREAD, pl.String) | dict.fromkeys(counts.split(), pl.Int64) | others)


_SHARES = dict.fromkeys(("identifiers_kept_share", "first_identifiers_kept_share"), pl.Float64)
_LOSSES = {"instruction_kept": pl.Boolean, **_SHARES}
_TOKENS = " ".join(f"{name}_tokens" for name in ("context", *FILLINGS, "stale"))
_BLANKS = {
    "composition": _blank(f"step {_TOKENS}", new_result_tokens=pl.Float64, content_gap=pl.String),
    "survival": _blank("compaction after_step", kind=pl.String, compounded_share=pl.Float64, **_SHARES),
    "watched": _blank("hash first_step last_seen_step left_at_step back_at_step"),
    "orphaned_results": _blank("after_step step results", span_id=pl.String, failed=pl.Boolean),
}


def content_tables(
    readings: pl.DataFrame, calls: pl.DataFrame, steps: pl.DataFrame, compactions: pl.DataFrame
) -> dict[str, pl.DataFrame]:
    """By their names in `Tables`, and the `compactions` with what each one lost."""
    tables = dict(_BLANKS)
    if len(readings) and len(compactions):
        readings = _as_the_model_saw(readings, compactions)
        compactions = _with_losses(compactions, readings, steps)
        tables["survival"] = _survival(compactions)
    else:
        compactions = compactions.with_columns(pl.lit(None, dtype).alias(name) for name, dtype in _LOSSES.items())
    if len(readings):
        tables["composition"] = _composition(readings, steps)
    if steps["phrases"].count():
        tables["watched"] = _watched(readings, steps)
    if calls["parts"].count():
        tables["orphaned_results"] = _orphaned_results(calls, readings)
    return {name: table[_BLANKS[name].columns] for name, table in tables.items()} | {"compactions": compactions}


def _as_the_model_saw(readings: pl.DataFrame, compactions: pl.DataFrame) -> pl.DataFrame:
    """Where the context fell and the messages did not change, the provider edits them. That lasts until a summary."""
    fell = compactions.filter(
        (pl.col("tokens_after") < (1 - SLIGHT_FALL) * pl.col("tokens_before")) | (pl.col("kind") == "clear")
    ).select(*THREAD, step=pl.col("after_step") + 1, fell=True)
    is_edited = pl.col("fell") & pl.col("is_compared") & pl.col("edit").is_null()
    is_unseen = pl.when(pl.col("edit") == "summary").then(False).when(is_edited).then(True)
    gap = pl.coalesce("content_gap", pl.when(is_unseen.forward_fill().over(THREAD)).then(pl.lit("provider")))
    return attach(readings, fell, STEP).with_columns(content_gap=gap)


def _composition(readings: pl.DataFrame, steps: pl.DataFrame) -> pl.DataFrame:
    """What fills each captured step, in tokens: its context, shared out by size."""
    sums = list(accumulate((pl.col(f"{name}_bytes") for name in FILLINGS), initial=pl.lit(0)))
    rate = pl.when(_IS_WHOLE, sums[-1] > 0).then(pl.col("context_tokens") / sums[-1])

    def tokens(size: pl.Expr) -> pl.Expr:
        return (size * rate).round().cast(pl.Int64)

    # Rounding the running total makes the parts add up to the context.
    return attach(readings, steps[*STEP, "context_tokens"], STEP).with_columns(
        **{f"{name}_tokens": tokens(sums[at + 1]) - tokens(sums[at]) for at, name in enumerate(FILLINGS)},
        stale_tokens=tokens(pl.col("stale_bytes")),
        new_result_tokens=pl.col("new_result_bytes") * rate,
    )


def _with_losses(compactions: pl.DataFrame, readings: pl.DataFrame, steps: pl.DataFrame) -> pl.DataFrame:
    """Add `instruction_kept` and what survived of the identifiers."""
    whole = attach(readings.filter(_IS_WHOLE), steps[*STEP, "identifiers"], STEP)
    # A step in which the provider compacted shows the old history. The one after it shows the summary.
    shown_late = pl.col("on_server").fill_null(False) | pl.col("content_gap").eq_missing("provider")
    placed = attach(compactions.with_columns(step=pl.col("after_step") + 1), readings[*STEP, "content_gap"], STEP)
    before = whole.select(*THREAD, after_step="step", before="identifiers")
    after = whole.select(*STEP, "instruction_kept", after=pl.when(~pl.col("is_sealed")).then("identifiers"))
    described = attach(attach(placed.with_columns(pl.col("step") + shown_late), before, _GAP), after, STEP)
    described = attach(described, _lost_in_rolling_edits(compactions, whole), _GAP)
    first = described.select(pl.col("before").first().over(THREAD)).to_series()
    kept = pl.when("lost_later").then(False).otherwise("instruction_kept")
    # The spans may know of a summary that the messages do not give away.
    is_doubtful = ((pl.col("kind") == "summary") & pl.col("shows_summary").ne_missing(True)).cum_max().over(THREAD)
    losses = described.select(
        instruction_kept=pl.when(kept | ~is_doubtful).then(kept),
        identifiers_kept_share=_kept_shares(described["before"], described["after"]),
        first_identifiers_kept_share=_kept_shares(first, described["after"]),
    )
    return compactions.hstack(losses)


def _lost_in_rolling_edits(compactions: pl.DataFrame, whole: pl.DataFrame) -> pl.DataFrame:
    """A window that slides is one compaction, and may reach the instruction only some steps later."""
    edits = whole.drop_nulls("edit").select(*STEP, "edit", "edit_is_certain", "instruction_kept").sort("step")
    starts = compactions.select(*_GAP, step=pl.col("after_step") + 1).sort("step")
    owned = edits.join_asof(starts, on="step", by=THREAD, check_sortedness=False).group_by(_GAP)
    is_lost = pl.col("edit_is_certain") & ~pl.col("instruction_kept")
    return owned.agg(lost_later=is_lost.any(), shows_summary=(pl.col("edit") == "summary").any())


def _kept_shares(befores: pl.Series, afters: pl.Series) -> pl.Series:
    return pl.Series(list(map(_kept_share, befores, afters)), dtype=pl.Float64)


def _kept_share(before: bytes | None, after: bytes | None) -> float | None:
    if before is None or after is None:
        return None
    old, new = np.frombuffer(before, IDENTIFIER), np.frombuffer(after, IDENTIFIER)
    old = old[old & 1 == 0]
    if len(new) == MAX_IDENTIFIERS:
        old = old[old <= new[-1]]  # a sample says nothing of hashes above its last
    return float(np.isin(old >> 1, new >> 1).mean()) if len(old) else None


def _survival(compactions: pl.DataFrame) -> pl.DataFrame:
    """How loss compounds over a thread: as the product of the shares, and as measured on the first identifiers."""
    share = pl.col("identifiers_kept_share")
    return compactions.filter(share.is_not_null().any().over(THREAD)).with_columns(
        compaction=pl.int_range(1, pl.len() + 1).over(THREAD),
        compounded_share=pl.when(~share.is_null().cum_max().over(THREAD)).then(share.cum_prod().over(THREAD)),
    )


def _watched(readings: pl.DataFrame, steps: pl.DataFrame) -> pl.DataFrame:
    """For each thread and the `hash` of a watched phrase, when it was first there, first left, and came back."""
    step, present = pl.col("step"), pl.col("present")
    first = step.filter(present).min()
    left = step.filter(~present & (step > first)).min()
    return (
        steps.select(*STEP, "phrases")
        .drop_nulls("phrases")
        .join(readings.filter(_IS_WHOLE).select(*STEP, "is_sealed"), on=STEP)
        .explode("phrases")
        .unnest("phrases")
        .filter(present | ~pl.col("is_sealed"))
        .group_by(*THREAD, "hash")
        .agg(
            first_step=first,
            last_seen_step=step.filter(present & (step < left).fill_null(True)).max(),
            left_at_step=left,
            back_at_step=step.filter(present & (step > left)).min(),
        )
        .sort(*THREAD, "hash")
    )


def _orphaned_results(calls: pl.DataFrame, readings: pl.DataFrame) -> pl.DataFrame:
    """The requests that held a tool result without its call. Refused ones count, and have no `step`."""
    partial = readings.filter(content_gap="partial").select(THREAD).unique()
    sent = calls.drop_nulls("parts").filter(role="step").join(partial, on=THREAD, how="anti", maintain_order="left")
    return sent.with_columns(
        after_step=pl.col("after_step") - pl.col("step").is_not_null(),
        results=pl.Series(list(map(_orphans, sent["parts"])), dtype=pl.Int64),
    ).filter(pl.col("results") > 0)


def _orphans(packed: bytes) -> int:
    parts = np.frombuffer(packed, PART)
    calls, results = (set(parts["link"][parts["role"] == role].tolist()) for role in (Role.CALL, Role.RESULT))
    return 0 if 0 in calls else len(results - calls - {0})  # a call without an id may be any result's
