"""One run of an evaluation against another, for a pull request."""

import msgspec
import polars as pl

from sawtooth_analysis.advice.comparison.compare import Contrast, ModelChanged, mix_changes
from sawtooth_analysis.advice.comparison.intervals import Look
from sawtooth_analysis.advice.comparison.metrics import PAIR, judge
from sawtooth_analysis.advice.comparison.moves import ledger_moves
from sawtooth_analysis.columns import label
from sawtooth_analysis.tables import Tables
from sawtooth_ingest.errors import InputError

_OWN_IDS = ("task_id", "conversation_id")  # these pair tasks too, unless an attribute has the same name
# That an unchanged agent fails. The promise is 5%, and the rest is room for the intervals' approximations.
_CHANCE = 0.04


class Unmatched(msgspec.Struct, frozen=True):
    """An agent's tasks with no counterpart: `by` the id that pairs them, or else because it ran on one side only."""

    agent: str
    by: str | None
    base: int
    new: int


class Gated(msgspec.Struct, frozen=True):
    agents: list[Contrast]
    notes: list[Unmatched]
    paired_by: str | None


def gate(base: Tables, new: Tables, names: tuple[str, str], pair_by: str | None) -> Gated:
    """Each agent is compared across all its models, since a change of model is among those to judge."""
    column = pair_by and label(pair_by)
    if column and pair_by in _OWN_IDS and not any(tables.tasks[column].count() for tables in (base, new)):
        column = pair_by
    sides = [_with_ids(tables.tasks, name, pair_by, column) for tables, name in zip((base, new), names, strict=True)]
    if all(side["agent"].n_unique() == 1 for side in sides):  # it may have been renamed
        sides[0] = sides[0].with_columns(agent=pl.lit(sides[1]["agent"][0]))
    matched, notes = {}, []
    for agent in sorted({*sides[0]["agent"], *sides[1]["agent"]}):
        before, after = (side.filter(agent=agent) for side in sides)
        on = PAIR if pair_by else "agent"
        old, young = before.join(after, on=on, how="semi"), after.join(before, on=on, how="semi")
        if any(left_out := (len(before) - len(old), len(after) - len(young))):
            notes.append(Unmatched(agent, pair_by if len(before) and len(after) else None, *left_out))
        if len(old):
            matched[agent] = old, young
    if not matched:
        shared = f"no value of {pair_by} under one agent" if pair_by else "no agent"
        raise InputError(f"{names[0]} and {names[1]} have {shared} in common, so there is nothing to compare.")
    figures = sum(3 if all(side["success"].count() for side in both) else 1 for both in matched.values())
    look = look_at(figures, is_paired=pair_by is not None)
    contrasts = [
        Contrast(
            agent=agent,
            model=_model(after),
            before=names[0],
            after=names[1],
            judged=judge(before, after, look),
            warnings=[*mix_changes(before, after), *_model_change(before, after)],
            moves=ledger_moves((before, base.ledger), (after, new.ledger), look),
        )
        for agent, (before, after) in matched.items()
    ]
    return Gated(contrasts, notes, pair_by)


def look_at(figures: int, *, is_paired: bool) -> Look:
    """The chance of a false failure is shared among all the figures that could fail the run."""
    return Look(_CHANCE / figures, is_paired)


def _with_ids(tasks: pl.DataFrame, name: str, pair_by: str | None, column: str | None) -> pl.DataFrame:
    if tasks.is_empty():
        raise InputError(f"{name} has no task to compare: no model or tool call is in it, or the filters leave none.")
    if column is None:
        return tasks
    if not (ids := tasks[column]).count():
        raise InputError(f"No task in {name} has {pair_by}. Name an attribute that tells which task of the set it is.")
    return tasks.with_columns(ids.alias(PAIR))


def _model(tasks: pl.DataFrame) -> str | None:
    return next(iter(tasks["model"].drop_nulls().mode().sort()), None)


def _model_change(before: pl.DataFrame, after: pl.DataFrame) -> list[ModelChanged]:
    return [ModelChanged(_model(before), _model(after))] * (_model(before) != _model(after))
