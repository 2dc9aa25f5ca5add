"""How often harm ends in `undo` or `end_trial`, and how often no harm raises `success_drop`. All is simulated.

python benchmarks/decisions.py [--fleets N]

One pool of tasks is run under two triggers and analysed. Each fleet takes 20 of them a day, and draws their outcomes
anew, with long tasks failing more. The product then finds the set-ups and decides, from the tables alone.
"""

import argparse
from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from scipy.special import expit, logit

import sawtooth
from sawtooth_analysis import loading
from sawtooth_analysis.advice.alerts import Evidence
from sawtooth_analysis.advice.alerts.decided import success_drop
from sawtooth_analysis.advice.decision import decide
from sawtooth_analysis.advice.replay.engine import Change
from sawtooth_analysis.advice.sharing import shared_settings
from sawtooth_analysis.options import Options
from sawtooth_ingest.store import Store
from sawtooth_samples import Agent, run, write_runs

START = datetime(2026, 6, 1, tzinfo=UTC)
DAILY, DAYS, CHANGE_DAY = 20, 30, 15
TASKS = DAILY * DAYS
HIGH = Agent("simulated", steps=20, growth_tokens=5_000, trigger_tokens=90_000, subagent_rate=0)
LOW = replace(HIGH, trigger_tokens=45_000)


def analysed_pool():
    with TemporaryDirectory() as folder:
        path, store = Path(folder, "pool.binpb"), Path(folder, "store")
        arms = (replace(HIGH, version="high"), replace(LOW, version="low"))
        write_runs(path, [(arm, run(arm, tasks=TASKS, seed=n, start=START, days=DAYS)) for n, arm in enumerate(arms)])
        sawtooth.ingest(path, store=store)
        with Store(store) as opened:
            return loading.load(opened, Options(), cached=False)


def fleet(pool, random, *, is_new, new_arm, rates, labelled=True):
    """`is_new` marks the tasks of the new set-up. `rates` are the success of a middling task under the old and new."""
    old, new = (pool.tasks.filter(version=arm) for arm in ("high", new_arm))
    tasks = pl.concat([old, new])[random.permutation(TASKS) + TASKS * is_new]
    length = np.log(tasks["steps"].to_numpy())
    chance = expit(logit(np.array(rates))[is_new * 1] - 0.5 * (length - length.mean()) / length.std())
    times = pl.Series([START + timedelta(days=number / DAILY) for number in range(TASKS)])
    tasks = tasks.with_columns(
        started_at=times,
        ended_at=times,
        version=pl.Series(np.where(is_new & labelled, "2", "1")),
        success=random.random(TASKS) < chance,
    )
    return replace(pool.where(pl.col("task_id").is_in(tasks["task_id"].implode())), tasks=tasks)


def verdict(tables, day):
    """The action, and whether `success_drop` is raised. No replay is needed for either, so the prices are left out."""
    seen = tables.where(pl.col("started_at") < START + timedelta(days=day))
    seen = replace(seen, tasks=seen.tasks.with_columns(has_priced_step=False))
    (setting,) = shared_settings(seen, Options())
    decision = decide(setting, Change())
    return decision.action, bool(success_drop(Evidence(setting.leader, setting, decision)))


def shapes(random):
    is_later = np.arange(TASKS) >= DAILY * CHANGE_DAY
    return {
        "a release": {"is_new": is_later, "new_arm": "high"},
        "a lower trigger, with no new version": {"is_new": is_later, "new_arm": "low", "labelled": False},
        "a trial, by version": {"is_new": random.random(TASKS) < 0.5, "new_arm": "low"},
        "a trial, with no versions": {"is_new": random.random(TASKS) < 0.5, "new_arm": "low", "labelled": False},
    }


def harm_found(pool, fleets):
    random = np.random.default_rng(1)
    print(f"Harm that ends in undo or end_trial on day {DAYS}, of {fleets} fleets, by success before and after")
    for name in shapes(random):
        cells = []
        for after in (0.3, 0.7, 0.8):
            found = (fleet(pool, random, rates=(0.9, after), **shapes(random)[name]) for _ in range(fleets))
            verdicts = Counter(verdict(tables, DAYS) for tables in found)
            cells.append(f"90% to {after:.0%}: {(verdicts['undo', True] + verdicts['end_trial', True]) / fleets:4.0%}")
        print(f"  {name:40}", *cells, sep="   ", flush=True)


def false_alarms(pool, fleets):
    """Without compactions there are no triggers to fit, which makes a daily look quick."""
    random = np.random.default_rng(2)
    unused = {name: getattr(pool, name).clear() for name in ("compactions", "steps", "calls", "tool_calls")}
    plain = replace(pool, tasks=pool.tasks.with_columns(compactions=0), **unused)
    print(f"Unchanged releases that raise success_drop on any of {DAYS} days, of {fleets}")
    for rate in (0.6, 0.95):
        found = (fleet(plain, random, rates=(rate, rate), **shapes(random)["a release"]) for _ in range(fleets))
        raised = sum(any(verdict(tables, day)[1] for day in range(1, DAYS + 1)) for tables in found)
        print(f"  success of {rate:.0%}: {raised} ({raised / fleets:.1%})", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--fleets", type=int, default=40, help="for each figure of harm; five times as many unchanged")
    fleets, pool = parser.parse_args().fleets, analysed_pool()
    harm_found(pool, fleets)
    false_alarms(pool, 5 * fleets)
