"""Before against after: by version, by date, or by any attribute."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any, Literal

import msgspec
import polars as pl

from sawtooth_analysis.advice.comparison.intervals import difference, ratio
from sawtooth_analysis.advice.comparison.metrics import MIN_TASKS, Judged, judge
from sawtooth_analysis.advice.comparison.moves import Move
from sawtooth_analysis.columns import label
from sawtooth_analysis.selection import Selection
from sawtooth_analysis.tables import Tables
from sawtooth_ingest.privacy import hashed

OWN_COLUMNS = ("version", "model", "project")  # anything else is the name of an attribute
_MIX_CHANGE = 0.2
_STEPS_PER_COMPACTION = 10  # the most that one is taken to add to a task


@dataclass(frozen=True)
class Sides:
    """Split at a time, or by the values of `by`: the two named, else the last two to appear."""

    by: str = "version"
    before: str | None = None
    after: str | None = None
    split: datetime | None = None

    def selections(self, both: Selection) -> tuple[Selection, Selection]:
        """Of each side, when split by time or by a name that a selection has."""
        if self.split:
            return replace(both, until=self.split), replace(both, since=self.split)
        before: dict[str, Any] = {self.by: self.before}
        after: dict[str, Any] = {self.by: self.after}
        return replace(both, **before), replace(both, **after)


class MixChanged(msgspec.Struct, frozen=True):
    """The steps of the average task on each side."""

    before: float
    after: float


class ModelChanged(msgspec.Struct, frozen=True):
    before: str | None
    after: str | None


class NothingToCompare(msgspec.Struct, frozen=True):
    agent: str
    by: str
    values: list[str]


class OneSided(msgspec.Struct, frozen=True):
    """A model with no task on the other side. Figures do not compare across models."""

    model: str | None
    side: Literal["before", "after"]
    tasks: int


class NotCompared(msgspec.Struct, frozen=True):
    """An agent's tasks that are on neither side."""

    agent: str
    by: str
    running: int
    without_value: int
    other_values: int


Remark = MixChanged | ModelChanged | OneSided | NothingToCompare | NotCompared


class Contrast(msgspec.Struct, frozen=True, kw_only=True):
    agent: str
    model: str | None
    before: str | datetime  # a value of `by`, or the time of the split
    after: str | datetime
    judged: Judged
    warnings: list[MixChanged | ModelChanged | OneSided]
    moves: list[Move] = []


class Compared(msgspec.Struct, frozen=True):
    agents: list[Contrast]
    notes: list[NothingToCompare | NotCompared]


def compare(tables: Tables, sides: Sides) -> Compared:
    """Every task is in one contrast, or in a note."""
    contrasts: list[Contrast] = []
    notes: list[NothingToCompare | NotCompared] = []
    for (agent,), own in tables.tasks.sort("agent", "started_at").group_by("agent", maintain_order=True):
        tasks = own.filter(~pl.col("running"))
        without_value = other_values = 0
        if sides.split:
            is_after = pl.col("ended_at") >= sides.split.astimezone(UTC)
            contrasts += _contrasts(agent, tasks.filter(~is_after), tasks.filter(is_after), (sides.split,) * 2)
        elif len(tasks):
            tasks = tasks.with_columns(side=sides.by if sides.by in OWN_COLUMNS else label(sides.by))
            tasks = _with_hashes_named(tasks, sides)
            values = _in_order(tasks)
            if len(names := _two_of(values, sides)) < 2:
                notes.append(NothingToCompare(agent, sides.by, values))
            else:
                before, after = (tasks.filter(side=name) for name in names)
                contrasts += _contrasts(agent, before, after, names, by_model=sides.by == "model")
                without_value, other_values = (
                    tasks["side"].null_count(),
                    tasks["side"].count() - len(before) - len(after),
                )
        if any(counts := (len(own) - len(tasks), without_value, other_values)):
            notes.append(NotCompared(agent, sides.by, *counts))
    return Compared(contrasts, notes)


def _with_hashes_named(tasks: pl.DataFrame, sides: Sides) -> pl.DataFrame:
    """A value that was stored as its hash gets its name back, where the user or other tasks give it."""
    names = filter(None, (*tasks["side"].unique().sort(), sides.before, sides.after))
    known = {hashed(name): name for name in names if name != hashed(name)}
    return tasks.with_columns(pl.col("side").replace(known))


def _in_order(tasks: pl.DataFrame) -> list[str]:
    """By first appearance. The arms of an experiment run side by side, so those go by name."""
    spans = (
        tasks.drop_nulls("side")
        .group_by("side")
        .agg(first=pl.col("started_at").min(), middle=pl.col("started_at").median())
    )
    side_by_side = spans.select(pl.col("first").max() <= pl.col("middle").min()).item()
    is_control = pl.col("side").str.contains(r"(?i)^(control|baseline|before|old|default)$")
    return spans.sort((~is_control, pl.col("side")) if side_by_side else ("first", "side"))["side"].to_list()


def _two_of(values: list[str], sides: Sides) -> tuple[str, ...]:
    after = sides.after or next((value for value in reversed(values) if value != sides.before), None)
    earlier = values[: values.index(after)] if after in values else []
    before = sides.before or next((value for value in reversed(earlier or values) if value != after), None)
    return tuple(value for value in dict.fromkeys((before, after)) if value is not None and value in values)


def _contrasts(
    agent: str, before: pl.DataFrame, after: pl.DataFrame, names: tuple[str | datetime, ...], *, by_model: bool = False
) -> Iterator[Contrast]:
    models = [
        side.group_by("model").len().sort("len", "model", descending=True)["model"].to_list()
        for side in (before, after)
    ]
    pairs = [(model, model) for model in models[1] if model in models[0]]
    if not pairs and all(models):
        pairs = [(models[0][0], models[1][0])]
    paired = {model for pair in pairs for model in pair}
    pairs += [(model, model) for model in (*models[1], *models[0]) if model not in paired]
    for old_model, model in pairs:
        old, new = (
            before.filter(pl.col("model").eq_missing(old_model)),
            after.filter(pl.col("model").eq_missing(model)),
        )
        switched = [ModelChanged(old_model, model)] if old_model != model and not by_model else []
        alone = (
            [] if len(old) and len(new) else [OneSided(model, "after" if len(new) else "before", len(old) + len(new))]
        )
        yield Contrast(
            agent=agent,
            model=model,
            before=names[0],
            after=names[1],
            judged=judge(old, new),
            warnings=[*mix_changes(old, new), *switched, *alone],
        )


def mix_changes(before: pl.DataFrame, after: pl.DataFrame) -> list[MixChanged]:
    """Whether the tasks differ in length by more than repeats, compactions and overflows could explain."""
    if min(len(before), len(after)) < MIN_TASKS:
        return []
    repeated_share = (pl.col("repeated_tool_calls") / pl.col("tool_calls")).fill_nan(0).fill_null(0)
    sides = [side.with_columns(length=pl.col("steps") * (1 - repeated_share)) for side in (before, after)]
    short, long = sorted(sides, key=lambda side: ratio(side, "length").value or 0)
    usual_rate = ratio(short, "compactions", "length").value or 0
    extra = (pl.col("compactions") - usual_rate * pl.col("length")).mean().clip(0)
    least = ratio(short, "length")
    rest = ratio(long.select(pl.col("length") - _STEPS_PER_COMPACTION * extra), "length")
    low, _ = difference(least, rest) or (0, 0)
    if low <= 0 or (rest.value or 0) < (1 + _MIX_CHANGE) * (least.value or 0) or short["overflow_errors"].sum():
        return []
    return [MixChanged(*(ratio(side, "length").value or 0 for side in sides))]
