"""The lab's experiments: the ready-made ones, and how a visitor's is run."""

import threading
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory

from sawtooth_analysis.advice.policy import Policy
from sawtooth_analysis.advice.views import curves
from sawtooth_ingest.errors import InputError
from sawtooth_samples import lab

MAX_TOTAL_STEPS = 24_000  # policies * tasks * steps: the server has traces to receive meanwhile
_SUFFIX = ".binpb.gz"
_KEPT_RESULTS = 8
_RUNNING = threading.Lock()


@dataclass(frozen=True)
class PolicyChoice:
    """A policy as the controls hold it. The empty text is off."""

    switches: tuple[str, ...] = ()
    summary: str = ""
    clear: str = ""
    trigger: str = "64k"

    @property
    def edits(self) -> bool:
        return bool(self.summary or self.clear or "truncate" in self.switches)

    @property
    def words(self) -> str:
        """As `sawtooth simulate` takes it."""
        trigger = self.trigger if self.edits and self.trigger != lab.Setup().trigger else ""
        sized = {"trigger": trigger, "clear": self.clear, "summary": self.summary}
        switches = (switch for switch in lab.SWITCHES if switch in self.switches)
        return ",".join([*(f"{word}={size}" for word, size in sized.items() if size), *switches]) or "none"


@dataclass(frozen=True)
class Lesson:
    title: str
    policies: tuple[PolicyChoice, ...]


LESSONS = {
    "pin": Lesson(
        "Pinning the task repairs a sliding window",
        (
            PolicyChoice(("truncate", "notes")),
            PolicyChoice(("truncate", "pin", "notes")),
            PolicyChoice(("truncate", "pin")),
        ),
    ),
    "trigger": Lesson(
        "64k with a good summary beats 200k",
        (PolicyChoice(("pin",), summary="3k", trigger="200k"), PolicyChoice(("pin",), summary="3k")),
    ),
    "notes": Lesson(
        "Notes repair a weak summariser more cheaply than a larger budget",
        (
            PolicyChoice(("pin",), summary="300"),
            PolicyChoice(("pin", "notes"), summary="300"),
            PolicyChoice(("pin",), summary="3k"),
        ),
    ),
    "clear": Lesson(
        "Clearing too hard causes re-fetching", (PolicyChoice(clear="8"), PolicyChoice(clear="1", trigger="20k"))
    ),
}


@dataclass(frozen=True)
class Result:
    findings: lab.Findings
    task_curves: list[tuple[curves.TaskCurves, Policy]]  # for each policy
    traces: bytes

    @property
    def file_name(self) -> str:
        """Names the policies. The digits tell apart experiments that differ only in their setup."""
        policies = "-vs-".join(trial.policy.replace("=", "").replace(",", "_") for trial in self.findings.policies)
        return f"simulated-{policies}-{self.findings.setup.digest}{_SUFFIX}"


@lru_cache(_KEPT_RESULTS)
def run(policies: tuple[str, ...], setup: lab.Setup) -> Result:
    """One at a time, among all visitors."""
    total = len(policies) * setup.tasks * setup.steps
    if total > MAX_TOTAL_STEPS:
        raise InputError(
            f"That is about {total:,} steps, and this page runs up to {MAX_TOTAL_STEPS:,}. Choose fewer tasks or"
            " steps, or use `sawtooth simulate`."
        )
    if not _RUNNING.acquire(blocking=False):
        raise InputError("Another experiment is running. Try again in a few seconds.")
    try:
        with TemporaryDirectory() as folder:
            path = Path(folder, f"traces{_SUFFIX}")
            done = lab.experiment(policies, setup, path)
            parts = done.tables.by_agent()
            drawn = {pair[0]: curves.with_policy(own(), done.options) for pair, own in parts.items()}
            return Result(done.findings, [drawn[trial.agent] for trial in done.findings.policies], path.read_bytes())
    finally:
        _RUNNING.release()
