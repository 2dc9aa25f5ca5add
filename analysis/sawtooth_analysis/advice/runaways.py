"""The single tasks that thrash, or spend far beyond their agent's others."""

import math
from dataclasses import replace
from datetime import UTC, datetime

import msgspec
import numpy as np
import polars as pl

from sawtooth_analysis.columns import IS_MAIN, MAY_GO_ON
from sawtooth_analysis.options import Thresholds
from sawtooth_analysis.selection import Selection
from sawtooth_analysis.tables import Tables

# Any more of the finished tasks than both of these, and it is the agent's habit.
_FEW_TASKS, _FEW_SHARE = 3, 0.05
_TIMES_AS_OFTEN = 3
_MIN_CALLS = 20  # a few large requests are not running away
_BY_CHANCE = 0.01  # that an agent's costliest honest task passes the limit


class Runaway(msgspec.Struct, frozen=True, kw_only=True):
    task_id: str
    trace_ids: list[str]
    agent: str
    model: str | None
    running: bool
    steps: int
    compactions: int
    cost_usd: float | None
    cost_is_partial: bool
    input_tokens: int | None
    steps_apart: float | None  # of its compactions at their closest, if it thrashes
    times_costliest: float | None  # its spending over that of the costliest ordinary task, if it is far beyond
    usual_cost_usd: float | None

    @property
    def names(self) -> list[str]:
        """A running task goes by its trace's id until a span gives it a conversation's."""
        return [self.task_id, *self.trace_ids]

    @property
    def reasons(self) -> list[str]:
        return ["thrashing"] * (self.steps_apart is not None) + ["cost"] * (self.times_costliest is not None)


def gaps_between(compactions: pl.DataFrame, *, with_clearing: bool = False) -> pl.DataFrame:
    """Each compaction with its `gap` in steps. Edits of tool results are meant to be frequent, so are no thrashing."""
    cuts = compactions.lazy().filter(IS_MAIN, (pl.col("kind") != "clear") | with_clearing, ~pl.col("manual"))
    task = pl.col("task_id")
    return cuts.select(task, gap=pl.when(task == task.shift()).then(pl.col("after_step").diff())).collect()


def find_runaways(tasks: pl.DataFrame, compactions: pl.DataFrame, limits: Thresholds) -> list[Runaway]:
    """The costliest first. Each task is held against the finished ones of its agent and model."""
    if len(tasks) < limits.min_tasks and compactions.is_empty():
        return []
    paces = (
        gaps_between(compactions)
        .group_by("task_id")
        .agg(cuts=pl.len(), pace=pl.col("gap").rolling_mean(limits.min_compactions).min())
    )
    found = []
    can_tell = ((pl.len() >= limits.min_tasks) | (pl.col("pace").count() > 0)).over("peers", "model")
    for own in _with_peers(tasks).join(paces, on="task_id", how="left").filter(can_tell).partition_by("peers", "model"):
        finished = own.filter(~pl.col("running"))
        thrashes = _thrashes(finished, limits)
        spent = pl.col("cost_usd" if (finished["cost_usd"] > 0).any() else "input_tokens")
        costliest, limit = _spending_limit(finished.filter(~thrashes, spent > 0).select(spent).to_series(), limits)
        marked = own.with_columns(
            steps_apart=pl.when(thrashes).then("pace"),
            times_costliest=pl.when(spent > limit, pl.col("llm_calls") >= _MIN_CALLS).then(spent / costliest),
            usual_cost_usd=pl.lit(finished["cost_usd"].median(), pl.Float64),
        ).filter(thrashes | pl.col("times_costliest").is_not_null())
        found += [Runaway(**row) for row in marked.select(Runaway.__struct_fields__).iter_rows(named=True)]
    return sorted(found, key=lambda task: (-(task.cost_usd or 0), -(task.input_tokens or 0), task.task_id))


def runaways_in(
    everything: Tables, selection: Selection, now: datetime, limits: Thresholds, recent: datetime
) -> list[Runaway]:
    """Those that ended since `recent`. The period before shows what is usual too: a short one may have no task."""
    any_agent = replace(selection, agent=None)
    tasks = everything.tasks.with_columns(running=MAY_GO_ON).filter(
        True, *any_agent.with_period_before(now).conditions()
    )
    selected = tasks.filter(
        pl.col("running") | (pl.col("ended_at") >= recent.astimezone(UTC)), *any_agent.conditions()
    )["task_id"]
    found = find_runaways(tasks, everything.compactions, limits)
    return [task for task in found if task.task_id in selected and selection.agent in (None, task.agent)]


def _with_peers(tasks: pl.DataFrame) -> pl.DataFrame:
    """Until its root span arrives, a task may be known only by its service.

    It is then held against the costliest agent there, and takes that name if there is no other.
    """
    agents = (
        tasks.filter(~pl.col("running"))
        .group_by("service", "model")
        .agg(costliest=pl.col("agent").sort_by("input_tokens", "agent").last(), agents=pl.col("agent").n_unique())
    )
    is_nameless = pl.col("running") & (pl.col("agent") == pl.col("service")) & (pl.col("agents") > 0)
    return tasks.join(agents, on=("service", "model"), how="left").with_columns(
        peers=pl.when(is_nameless).then("costliest").otherwise("agent"),
        agent=pl.when(is_nameless, pl.col("agents") == 1).then("costliest").otherwise("agent"),
    )


def _few(tasks: int) -> int:
    return min(max(_FEW_TASKS, int(_FEW_SHARE * tasks)), tasks // 3)


def _thrashes(finished: pl.DataFrame, limits: Thresholds) -> pl.Expr:
    """Where many tasks do, or the others compact nearly as often, it is the trigger that is at fault."""
    is_fast = (pl.col("pace") <= limits.thrashing_steps).fill_null(False)
    others = finished.filter(~is_fast)
    steps, cuts = (int(others[name].sum()) for name in ("steps", "cuts"))
    is_rare = len(finished) - len(others) <= _few(len(finished))
    return is_fast & is_rare & (_TIMES_AS_OFTEN * pl.col("pace") * cuts).le(steps)


def _spending_limit(spent: pl.Series, limits: Thresholds) -> tuple[float, float]:
    """What the costliest ordinary task spent, and what is far beyond that.

    The few costliest are set aside in turn, so that one runaway cannot hide another.
    """
    logs = np.log(np.sort(spent.to_numpy()))
    if len(logs) < limits.min_tasks:
        return math.inf, math.inf
    leaps = np.flatnonzero(np.diff(logs) > math.log(limits.runaway_multiple)) + 1
    for count in leaps[leaps >= max(len(logs) - _few(len(logs)), limits.min_tasks)]:
        if logs[count] > _log_limit(logs[:count], limits):
            logs = logs[:count]
            break
    return math.exp(logs[-1]), math.exp(_log_limit(logs, limits))


def _log_limit(logs: np.ndarray, limits: Thresholds) -> float:
    """The wider the costlier half of the tasks is spread, and the fewer they are, the further an honest one may lie."""
    from scipy.special import stdtrit  # slow to import

    middle, costlier = np.median(logs), logs[len(logs) // 2 :]
    spread = math.sqrt(np.mean((costlier - middle) ** 2))
    expected = middle + spread * stdtrit(len(costlier), 1 - _BY_CHANCE / len(logs))
    # Real sessions spread so widely that this alone would excuse a hundred times the costliest.
    most = limits.runaway_multiple * max(2, 40 / len(logs))
    return float(logs[-1] + np.clip(expected - logs[-1], math.log(limits.runaway_multiple), math.log(most)))
