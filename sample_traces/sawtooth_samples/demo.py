"""Four weeks of three simulated agents: one healthy, one that compacts too late and one too often."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from sawtooth_ingest.store import Store
from sawtooth_samples.agent import Agent
from sawtooth_samples.loop import run
from sawtooth_samples.storing import store_runs
from sawtooth_samples.task import Task

HEALTHY = Agent(
    "simulated-support-agent",
    version="2.0",
    steps=50,
    steps_spread=0.3,
    growth_tokens=2_200,
    growth_spread=0.5,
    prompt_tokens=6_000,
    trigger_tokens=40_000,
    summary_tokens=2_500,
    rereads=0.05,
    success_rate=0.9,
)

TOO_HIGH = Agent(
    "simulated-catalog-agent",
    model="claude-opus-4-5",
    steps=50,
    steps_spread=0.45,
    growth_tokens=5_500,
    growth_spread=0.8,
    prompt_tokens=9_000,
    trigger_tokens=188_000,
    summary_tokens=5_000,
    rereads=0.3,
    success_rate=0.97,
    context_harm=2.6,
)

TOO_LOW = Agent(
    "simulated-research-agent",
    model="claude-haiku-4-5",
    steps=22,
    growth_tokens=2_800,
    prompt_tokens=8_000,
    trigger_tokens=21_000,
    summary_tokens=3_000,
    rereads=1.5,
    compaction_harm=0.1,
)


@dataclass(frozen=True)
class Period:
    """A stretch of time in which one version of an agent ran."""

    agent: Agent
    tasks: int
    seed: int
    days_ago: int
    days: int

    def run(self, end: datetime) -> list[Task]:
        # The last task starts in time to finish before the end.
        start = end - timedelta(days=self.days_ago, hours=2)
        return list(run(self.agent, tasks=self.tasks, seed=self.seed, start=start, days=self.days))


PERIODS = (
    Period(replace(HEALTHY, version="1.0", trigger_tokens=110_000), tasks=100, seed=1, days_ago=28, days=14),
    Period(HEALTHY, tasks=100, seed=2, days_ago=14, days=14),
    Period(TOO_HIGH, tasks=400, seed=3, days_ago=28, days=28),
    Period(TOO_LOW, tasks=100, seed=4, days_ago=28, days=28),
)


def store_demo(store: Store, end: datetime) -> None:
    """Only times and ids depend on `end`."""
    store_runs(store, ((period.agent, period.run(end)) for period in PERIODS))
