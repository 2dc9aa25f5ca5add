"""What one agent's tasks can be compared with, the most useful first."""

from dataclasses import dataclass, replace

import polars as pl

from sawtooth_analysis.advice.comparison.compare import OWN_COLUMNS, Compared, Contrast, Sides, compare
from sawtooth_analysis.advice.comparison.metrics import MIN_TASKS
from sawtooth_analysis.advice.views import listing
from sawtooth_analysis.tables import Tables


@dataclass(frozen=True)
class Pairs:
    """A way to compare is "date", "agent" or one of OWN_COLUMNS. `tables` holds all agents."""

    tables: Tables
    agent: str

    @property
    def tasks(self) -> pl.DataFrame:
        return self.tables.tasks.filter(agent=self.agent, running=False)

    def ways(self) -> list[str]:
        """Those that leave too few tasks on a side come after the date, which can always halve them."""
        own = [way for way in OWN_COLUMNS if len(self.values(way)) > 1]
        useful = [way for way in own if len(_well_used(self.tasks, way)) > 1 or len(self.tasks) < 2 * MIN_TASKS]
        others = ["agent"] * (len(self.values("agent")) > 1)
        is_one_day = self.tasks["ended_at"].dt.date().n_unique() == 1
        return list(dict.fromkeys([*useful, *(others if is_one_day else []), "date", *own, *others]))

    def values(self, way: str) -> list[str]:
        return listing.values(self.tables.tasks if way == "agent" else self.tasks, way)

    def usual(self, way: str) -> tuple[str, str]:
        """The last two that have enough tasks, else the two most used. Among agents, this one and the most used."""
        if way == "agent":
            return self.agent, _by_use(self.tables.tasks.filter(pl.col("agent") != self.agent), way)[0]
        names = _well_used(self.tasks, way)
        used = self.tasks.filter(pl.col(way).is_in(names if len(names) > 1 else _by_use(self.tasks, way)[:2]))
        found = compare(replace(self.tables, tasks=used), Sides(way)).agents[0]
        return str(found.before), str(found.after)

    def compare(self, sides: Sides) -> Compared:
        """With the model that has most tasks on both sides first."""
        tasks = self.tables.tasks.filter(agent=self.agent)
        if sides.by == "agent":  # as if they were versions of this one
            both = self.tables.tasks.filter(pl.col("agent").is_in((sides.before, sides.after)))
            tasks, sides = both.with_columns(version="agent", agent=pl.lit(self.agent)), replace(sides, by="version")
        # The comparison reads only the tasks, so the other frames need no filtering.
        found = compare(replace(self.tables, tasks=tasks), sides)
        return Compared(sorted(found.agents, key=_smaller_side, reverse=True), found.notes)


def agents_to_compare(tables: Tables) -> list[str]:
    """Those with two well-used versions come first, and then the most used."""
    tasks = tables.tasks.filter(running=False)
    return sorted(_by_use(tasks, "agent"), key=lambda name: len(_well_used(tasks.filter(agent=name), "version")) < 2)


def _smaller_side(contrast: Contrast) -> int:
    return min(contrast.judged.tasks_before, contrast.judged.tasks_after)


def _by_use(tasks: pl.DataFrame, column: str) -> list[str]:
    return (
        tasks.drop_nulls(column).group_by(column).len().sort("len", column, descending=(True, False))[column].to_list()
    )


def _well_used(tasks: pl.DataFrame, column: str) -> list[str]:
    return listing.values(tasks.filter(pl.len().over(column) >= MIN_TASKS), column)
