"""`GET /metrics` for Prometheus. A scrape only reads what is ready: a thread keeps the analysis up to date."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import polars as pl
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from sawtooth_analysis.advice.alerts import SEVERITIES
from sawtooth_analysis.faults import FAULTS
from sawtooth_analysis.live import LiveAnalysis
from sawtooth_analysis.results import Results
from sawtooth_ingest.receiver import RPC_CODES, Tally
from sawtooth_ingest.store import Store
from sawtooth_reports.archive import JobState
from sawtooth_reports.escape import printable

MAX_AGENTS = 50
OTHERS = "(other)"
_LEAST_REST_SECONDS, _REST = 2.0, 10  # the latter in times as long as the analysis took

_IS_FINISHED = ~pl.col("running")
_COST, _SUCCESS, _CACHED = (pl.col(name).filter(_IS_FINISHED) for name in ("cost_usd", "success", "cache_read_tokens"))
_INPUT = pl.col("input_tokens").filter(_IS_FINISHED, pl.col("cache_read_tokens").is_not_null())
_IS_PARTIAL = pl.col("cost_is_partial").filter(_IS_FINISHED).any() | _COST.has_nulls()
_OF_TASKS = {
    "cost_usd": ("What the finished tasks cost.", pl.when(_COST.count() > 0).then(_COST.sum())),
    "cost_is_partial": ("1 if that cost leaves something out.", _IS_PARTIAL),
    "tasks": ("Finished tasks.", _IS_FINISHED.sum()),
    "running_tasks": ("Tasks that are running.", pl.col("running").sum()),
    "compactions": ("Compactions in the finished tasks.", pl.col("compactions").filter(_IS_FINISHED).sum()),
    "cached_ratio": ("The share of input that was read from the cache.", _CACHED.sum() / _INPUT.sum()),
    "judged_tasks": ("Finished tasks with an outcome.", _SUCCESS.count()),
    "success_ratio": ("The share of those that succeeded.", _SUCCESS.mean()),
}

_log = logging.getLogger(__name__)


class Metrics(Collector):
    def __init__(self, store: Store, live: LiveAnalysis, tally: Tally, jobs: Callable[[], Sequence[JobState]]) -> None:
        self._store, self._live, self._tally, self._jobs = store, live, tally, jobs
        self._agents: list[Metric] = []
        self._results: Results | None = None
        self._current_at: float | None = None

    def route(self) -> Route:
        def scrape(_: Request) -> Response:
            return Response(generate_latest(self), media_type=CONTENT_TYPE_PLAIN_0_0_4)

        return Route("/metrics", scrape)

    def collect(self) -> Iterator[Metric]:
        tally = self._tally
        yield from self._agents
        yield _gauge(
            "analysis_timestamp_seconds", "When the agents' figures were last current.", {(): self._current_at}
        )
        yield _gauge("store_bytes", "The size of the store.", {(): self._store.size_bytes()})
        failed = {(job.title,): job.has_failed for job in self._jobs()}
        yield _gauge("job_failed", "1 if the last run of a pull, report or other job failed.", failed, "name")
        yield CounterMetricFamily("sawtooth_receiver_accepted_records", "Spans and log records.", tally.accepted)
        yield CounterMetricFamily("sawtooth_receiver_rejected_records", "Those that were unreadable.", tally.rejected)
        refused = CounterMetricFamily("sawtooth_receiver_refused_requests", "By HTTP status.", labels=["status"])
        for status in RPC_CODES:
            refused.add_metric([str(status)], tally.refused[status])
        yield refused
        yield _gauge("receiver_accepted_timestamp_seconds", "When a record last came.", {(): tally.accepted_at})

    def refresh(self) -> None:
        now, results = time.time(), self._live.current().whole
        if results is not self._results:
            self._agents, self._results = list(_of_agents(results)), results
        self._current_at = now

    @contextmanager
    def refreshing(self) -> Iterator[None]:
        stop = threading.Event()

        def run() -> None:
            pause = 0.0
            while not stop.wait(pause):
                started = time.monotonic()
                try:
                    self.refresh()
                    pause = max(_LEAST_REST_SECONDS, _REST * (time.monotonic() - started))
                except FAULTS as error:
                    if not stop.is_set():  # the end of the server may cut an analysis short
                        _log.warning("The metrics are not up to date: %s", error)
                    pause = max(60, _REST * (time.monotonic() - started))

        threading.Thread(target=run, name="sawtooth-metrics", daemon=True).start()
        try:
            yield
        finally:
            stop.set()


def _of_agents(results: Results) -> Iterator[Metric]:
    tasks, report = results.everything.tasks, results.report
    # By tasks and not by cost, so that names which are ids of single runs do not keep taking each other's place.
    ranked = tasks.group_by("agent").agg(pl.len(), pl.col("started_at").min())
    ranked = ranked.sort("len", "started_at", "agent", descending=[True, False, False])
    labels = {name: printable(name) for name in ranked["agent"].head(MAX_AGENTS)}
    named = tasks.group_by(label=pl.col("agent").replace_strict(labels, default=OTHERS, return_dtype=pl.String))
    figures = named.agg(**{name: figure.cast(pl.Float64).fill_nan(None) for name, (_, figure) in _OF_TASKS.items()})
    for name, (meaning, _) in _OF_TASKS.items():
        yield _gauge(
            f"agent_{name}", meaning, {(label,): value for label, value in figures["label", name].rows()}, "agent"
        )

    # Of an agent with a setting for each of several models, the one with the most tasks.
    by_tasks = sorted(report.decisions, key=lambda decision: decision.tasks)
    decisions = {(labels[own.agent],): own for own in by_tasks if own.agent in labels}
    today = {key: own.today_tokens for key, own in decisions.items()}
    advised = {key: own.trigger_tokens for key, own in decisions.items()}
    yield _gauge("agent_trigger_tokens", "The context at which it compacts today.", today, "agent")
    yield _gauge("agent_advised_trigger_tokens", "The trigger to have.", advised, "agent")

    alerts = Counter({(label, severity): 0 for label in figures["label"] for severity in SEVERITIES})
    alerts.update((labels.get(own.agent, OTHERS), own.severity) for own in report.alerts if own.agent)
    yield _gauge("agent_alerts", "The report's alerts.", alerts, "agent", "severity")


def _gauge(name: str, meaning: str, values: Mapping[Any, float | None], *labels: str) -> Metric:
    """An unknown value has no sample."""
    family = GaugeMetricFamily(f"sawtooth_{name}", meaning, labels=labels)
    for key, value in sorted(values.items()):
        if value is not None:
            family.add_metric(key, value)
    return family
