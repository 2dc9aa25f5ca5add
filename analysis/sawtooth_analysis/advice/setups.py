"""Divide one agent's tasks into set-ups: the one that runs today, those before it and those beside it."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property
from itertools import islice

import numpy as np
import polars as pl
from msgspec.structs import replace

from sawtooth_analysis.advice.comparison.metrics import judge
from sawtooth_analysis.advice.comparison.trials import SetUp, Trial, Versus, trial_of_triggers, trial_of_versions
from sawtooth_analysis.advice.policy.spells import LEADING_SHARE, RECENT_TASKS, Spell, find_spells
from sawtooth_analysis.advice.policy.triggers import IS_MARKED, NO_TRIGGER, Triggers, find_triggers, same_trigger
from sawtooth_analysis.tables import Tables

RECENT = timedelta(days=30)
_ENOUGH_TASKS = 20  # for which the latest stretch of work goes back further than RECENT
_EARLIER_SET_UPS = 5  # of each kind, that today's is held against
_AGREEING = 0.9


@dataclass(frozen=True)
class SetUps:
    """`tables` holds an agent's finished tasks. Those that ended before `since` serve only for comparison."""

    tables: Tables
    since: datetime | None = None
    runaways: Sequence[str] = ()  # by id. They show no trigger, but count against the set-up that they ran under.
    stated: Sequence[int] = ()  # triggers that the user says are set
    is_coding_agent: bool = False  # its versions are its maker's releases, and its tasks are not shared out at random

    @cached_property
    def triggers(self) -> Triggers:
        return find_triggers(self.tables.without(self.runaways))

    @cached_property
    def tasks(self) -> pl.DataFrame:
        """In order, with the number of the `trigger` that each ran under. That is null if the agent shows none."""
        tasks = self._numbered
        if not self.spells:
            return tasks.with_columns(trigger=pl.lit(None, pl.Int64))
        spells = self.spells[::-1]
        spell = pl.Series(np.repeat([own.key for own in spells], [own.stop - own.start for own in spells]))
        # A task that reached no trigger goes with its version or model, where those ran under another throughout.
        shown, usual = pl.col("shown"), pl.col("shown").drop_nulls().mode().min()
        is_apart = ((shown == usual).mean() >= _AGREEING) & (usual != pl.first("spell"))
        by_label = (pl.when(is_apart).then(usual).over(pl.col("spell").rle_id(), name) for name in ("version", "model"))
        return tasks.with_columns(spell=spell).with_columns(trigger=pl.coalesce(shown, *by_label, "spell"))

    @cached_property
    def _numbered(self) -> pl.DataFrame:
        """With the trigger that each task has `shown`, by compacting at it or by passing a lower one."""
        tasks = self.tables.tasks.with_row_index("position")
        if self.triggers.compactions.is_empty():
            return tasks
        shown = self.triggers.tasks.select("task_id", shown="trigger")
        return tasks.join(shown, on="task_id", how="left", maintain_order="left")

    @cached_property
    def spells(self) -> list[Spell]:
        """Of each trigger, by position in `tasks`, the latest first. There are none where no trigger shows."""
        tasks = self._numbered
        if "shown" not in tasks or (showing := tasks.drop_nulls("shown")).is_empty():
            return []
        keys, positions = showing["shown"].to_numpy(), showing["position"]
        recent_from = min(_first_recent(showing, tasks["ended_at"].max()), len(keys) - 1)
        if any(same_trigger(size, self.triggers.size(keys[-1])[0]) for size in self.stated):
            recent_from = len(keys) - 1
        spells, stop = [], len(tasks)
        for spell in find_spells(keys, recent_from):
            start = _first_changed(tasks, positions[spell.start - 1], positions[spell.start]) if spell.start else 0
            spells.append(spell._replace(start=start, stop=stop))
            stop = start
        since = tasks["task_id"][spells[0].start :].implode()
        is_irregular = _is_irregular(self.triggers.compactions.filter(pl.col("task_id").is_in(since)), spells[0].key)
        return [] if is_irregular else spells

    @property
    def today(self) -> int | None:
        return self.spells[0].key if self.spells else None

    @cached_property
    def models_apart(self) -> list[str | None]:
        """Those that never run under today's trigger, but under another beside it."""
        if not (self.spells and self.spells[0].beside):
            return []
        latest, trigger = self.tasks[self.spells[0].start :], pl.col("trigger")
        is_apart = trigger.last().is_in(self.spells[0].beside) & ((trigger == self.today).mean() <= 1 - _AGREEING)
        models = latest.filter(is_apart.over("model"))["model"].unique(maintain_order=True).to_list()
        return models if len(models) < latest["model"].n_unique() else []

    def under(self, spells_ago: int) -> pl.DataFrame:
        """The tasks of a spell that ran under its trigger. A coding agent's one setting gives each model its own."""
        if not self.spells:
            return self.tasks
        spell = self.spells[spells_ago]
        is_apart = pl.col("model").is_in(self.models_apart, nulls_equal=True) & (spells_ago == 0)
        return self.tasks[spell.start : spell.stop].filter((pl.col("trigger") == spell.key) | is_apart)

    def selected(self, tasks: pl.DataFrame) -> pl.DataFrame:
        return tasks.filter(pl.col("ended_at") >= self.since.astimezone(UTC)) if self.since else tasks

    @cached_property
    def current(self) -> pl.DataFrame:
        """The latest stretch of work under today's trigger. It ends at a release only if that made a difference."""
        tasks = self.selected(self.under(0))
        if len(tasks) <= _ENOUGH_TASKS:
            return tasks
        first = _first_recent(tasks, tasks["ended_at"].max())
        for change in self._releases:
            if change.judged.success.is_clear or change.judged["cost_per_task"].is_clear:
                first = max(first, int((tasks["started_at"] < change.started_at).sum()))
                break
        return tasks[max(min(first, len(tasks) - _ENOUGH_TASKS), 0) :]

    @cached_property
    def beside(self) -> list[pl.DataFrame]:
        """The tasks under each other trigger that is still in use on the same models."""
        if not (self.spells and self.spells[0].beside):
            return []
        latest = self.tasks[self.spells[0].start :].filter(~pl.col("model").is_in(self.models_apart, nulls_equal=True))
        return [own for key in self.spells[0].beside if len(own := self.selected(latest.filter(trigger=key)))]

    @cached_property
    def trial(self) -> Trial | None:
        if self.is_coding_agent and not self.tasks["success"].count():
            return None
        if self.spells and (found := trial_of_triggers(self.tables, self.tasks, self.triggers, self.spells[0])):
            return found
        if self.beside or not self._versions or not (latest := self._versions[0][0]).beside:
            return None
        tasks = self.under(0)
        return trial_of_versions(tasks, self._version_names, latest, self.triggers.size(self.today)[0])

    @cached_property
    def trigger_change(self) -> Versus | None:
        """The tasks under today's trigger against those under the one before."""
        if len(self.spells) < 2:
            return None
        return self._versus(self.under(1), self.under(0))

    @cached_property
    def changes(self) -> list[Versus]:
        """Today's set-up against each of the last few before it, the latest first."""
        today = self._versions[0][1] if self._versions else self.under(0)
        earlier = []
        for tasks in map(self.under, range(1, min(len(self.spells), 1 + _EARLIER_SET_UPS))):
            earlier += [own for _, own in self._version_spells(tasks)] or [tasks]
        found = [self._versus(tasks, today) for tasks in earlier[:_EARLIER_SET_UPS]]
        return [*self._releases, *filter(None, [self._lasting_fall(), *found, self.trigger_change])]

    def _lasting_fall(self) -> Versus | None:
        """All the tasks since the release at which success fell most clearly, if later releases have not mended it."""
        tasks = self.under(0)
        if len(self._versions) < 2 or not (known := tasks.drop_nulls("success")).height:
            return None
        passed, count = known["success"].cum_sum().to_numpy(), len(known)
        starts = np.flatnonzero(known["version"].is_first_distinct())[1:]
        if len(starts) < 2:
            return None
        before, after = passed[starts - 1] / starts, (passed[-1] - passed[starts - 1]) / (count - starts)
        at = ((before - after) * np.sqrt(starts * (count - starts))).argmax()
        if after[-1] > (before[at] + after[at]) / 2:
            return None
        first = known[int(starts[at])]
        is_since = pl.col("position") >= first["position"].item()
        found = self._versus(tasks.filter(~is_since), tasks.filter(is_since))
        return found and replace(found, after=replace(found.after, version=first["version"].item()))

    @cached_property
    def _releases(self) -> list[Versus]:
        """Today's version against the earlier ones under the same trigger."""
        found = (self._versus(tasks, self._versions[0][1], spell.stop) for spell, tasks in self._versions[1:])
        return list(filter(None, found))

    @cached_property
    def _versions(self) -> list[tuple[Spell, pl.DataFrame]]:
        return list(self._version_spells(self.under(0)))

    @cached_property
    def _version_names(self) -> list[str | None]:
        return self.tasks["version"].unique(maintain_order=True).to_list()

    def _version_spells(self, tasks: pl.DataFrame) -> Iterator[tuple[Spell, pl.DataFrame]]:
        if self.is_coding_agent or len(self._version_names) == 1:
            return
        numbers = {name: number for number, name in enumerate(self._version_names)}
        keys = np.array([numbers[name] for name in tasks["version"]])
        recent_from = _first_recent(tasks, tasks["ended_at"].max())
        for spell in islice(find_spells(keys, recent_from), 1 + _EARLIER_SET_UPS):
            own = tasks[spell.start : spell.stop].filter(keys[spell.start : spell.stop] == spell.key)
            yield spell._replace(stop=own["position"][-1]), own

    def _versus(self, before: pl.DataFrame, after: pl.DataFrame, last_old: int | None = None) -> Versus | None:
        """Tasks that ran during a trial are left to that, which alone tells their arms apart fairly."""
        started_at = after["started_at"][0] if last_old is None else self.tasks["started_at"][last_old + 1]
        if self.trial:
            during = pl.col("started_at").is_between(self.trial.started_at, self.trial.ended_at)
            before, after = before.filter(~during), after.filter(~during)
        if before.is_empty() or after.is_empty():
            return None
        old, new = (self.set_up_of(tasks) for tasks in (before, after))
        return Versus(before=old, after=new, started_at=started_at, judged=judge(before, after))

    def triggers_of(self, task_ids: Collection[str]) -> dict[str, int | None]:
        if not task_ids:
            return {}
        tasks = self.tasks.filter(pl.col("task_id").is_in(list(task_ids)))
        sizes = {number: self.triggers.size(number)[0] for number in tasks["trigger"].unique()}
        return {task_id: sizes[number] for task_id, number in tasks["task_id", "trigger"].iter_rows()}

    def set_up_of(self, tasks: pl.DataFrame) -> SetUp:
        trigger, model = (tasks[name].mode().sort()[-1] for name in ("trigger", "model"))
        return SetUp(self.triggers.size(trigger)[0], None if self.is_coding_agent else tasks["version"][-1], model)


def _first_recent(tasks: pl.DataFrame, end: object) -> int:
    """The position from which tasks are recent, or their number if none is."""
    assert isinstance(end, datetime)
    is_recent = (tasks["ended_at"] > end - RECENT).to_numpy()
    return int(is_recent.argmax()) if is_recent.any() else len(tasks)


def _first_changed(tasks: pl.DataFrame, last_old: int, first_new: int) -> int:
    """The tasks between the two reached neither trigger. A new version or model among them dates the change."""
    differs = (pl.col(name).ne_missing(tasks[name][last_old]) for name in ("version", "model"))
    changed = tasks[last_old + 1 : first_new].filter(pl.any_horizontal(differs))
    return int(changed["position"][0]) if len(changed) else first_new


def _is_irregular(compactions: pl.DataFrame, today: int) -> bool:
    """Whether today's trigger is only the likeliest of many sizes, as under a policy that counts messages."""
    if today == NO_TRIGGER:
        return False
    telling = compactions.filter("tells")
    if telling.filter(IS_MARKED, trigger=today).height:
        telling = telling.filter(IS_MARKED)
    tasks = (
        telling.group_by("position")
        .agg(pl.first("trigger"), fired=pl.col("trigger").eq_missing(today).mean())
        .sort("position")
    )
    # Beside a lower trigger, most compactions belong to that one.
    share = pl.len().over("trigger") / pl.len()
    rivals = tasks.tail(RECENT_TASKS).filter(pl.col("trigger") != today, share >= LEADING_SHARE)["trigger"].unique()
    fired = tasks.filter(~pl.col("trigger").is_in(rivals.implode()).fill_null(False))["fired"].tail(RECENT_TASKS)
    return fired.sum() < LEADING_SHARE * max(len(fired), 1)
