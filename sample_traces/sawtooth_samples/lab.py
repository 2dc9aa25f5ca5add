"""Try policies on the simulated agent, and judge its traces as any others are judged."""

import re
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

import msgspec
import polars as pl

from sawtooth_analysis import loading, tables
from sawtooth_analysis.advice import success
from sawtooth_analysis.advice.comparison import metrics
from sawtooth_analysis.options import Options, Tokens, parse_tokens
from sawtooth_ingest.errors import InputError
from sawtooth_ingest.store import Store
from sawtooth_samples import Agent, Tactics, Task, run, write_runs
from sawtooth_samples.storing import store_runs
from sawtooth_samples.tactics import ASSUMPTIONS

MAX_POLICIES = 10
MAX_TOTAL_STEPS = 200_000  # policies * tasks * steps
STEPS = range(10, 1_001)
GROWTH_TOKENS = range(500, 50_001)
WINDOW_TOKENS = range(16_000, 1_000_001)
# The words of a policy. Those with a size have the one that holds when none is given.
SIZED = {"trigger": None, "summary": "2k", "clear": "3"}
SWITCHES = ("truncate", "pin", "notes", "subagents", "retrieval", "none")
FAILURES = {
    "lost_instruction": "Lost the instruction",
    "lost_fact": "Lost a fact",
    "overflow": "Hit the window",
    "wrong_answer": "Answered wrongly",
}
_START = datetime(2026, 12, 1, tzinfo=UTC)  # fixed, so that a seed always gives the same file and prices
_Measure = TypeVar("_Measure", metrics.Figure, metrics.Comparison)


class Setup(msgspec.Struct, frozen=True, kw_only=True):
    """What all the policies of an experiment share."""

    tasks: int = 50
    seed: int = 1
    steps: int = 40  # of an average task
    growth: Tokens = "4k"  # of an average step
    trigger: Tokens = "64k"  # for a policy that names none
    window: Tokens = "200k"
    model: str = "claude-sonnet-4-5"  # for its prices

    @property
    def digest(self) -> str:
        """It ends each agent's name, so that one policy under two set-ups is two agents in a store."""
        return f"{zlib.crc32(repr(self).encode()):08x}"


class Trial(msgspec.Struct, frozen=True, kw_only=True):
    """How one policy did."""

    policy: str
    agent: str  # its name in the tables
    trigger_tokens: int | None
    figures: list[metrics.Figure]
    changes: list[metrics.Comparison]  # against the first policy; empty for that one
    failures: dict[str, int]  # tasks by the keys of FAILURES. The simulator knows these; traces do not show them.


class Findings(msgspec.Struct, frozen=True, kw_only=True):
    """Whatever shows the trials must show the assumptions with them."""

    simulated: bool = True
    setup: Setup
    policies: list[Trial]
    assumptions: list[str]


@dataclass(frozen=True)
class Experiment:
    findings: Findings
    tables: tables.Tables
    options: Options  # with which to ask more of the tables


def experiment(policies: Sequence[str], setup: Setup, output: Path | None = None) -> Experiment:
    """Run the same tasks under each policy, such as `summary=4k,pin`. `output` gets the traces, as OTLP."""
    base = _base_agent(setup)
    setup = msgspec.structs.replace(
        setup, growth=base.growth_tokens, trigger=base.trigger_tokens, window=base.window_tokens
    )
    agents = [_with_policy(base, policy, setup.digest) for policy in policies]
    _check_size(agents, setup)
    if output and not output.parent.is_dir():
        raise InputError(f"{output} cannot be written, because there is no folder {output.parent}.")
    runs = [(agent, list(run(agent, tasks=setup.tasks, seed=setup.seed, start=_START, days=1))) for agent in agents]
    options = Options(window=base.window_tokens)
    judged = _analyse(runs, options, output)
    sides = [judged.tasks.filter(pl.col("agent") == agent.name) for agent in agents]
    long_steps = success.long_from(sides[0])
    trials = [
        Trial(
            policy=agent.version,
            agent=agent.name,
            trigger_tokens=agent.trigger_tokens,
            figures=_comparable(metrics.figures(side, long_steps)),
            changes=[] if side is sides[0] else _comparable(metrics.compare_metrics(sides[0], side, long_steps)),
            failures={cause: sum(task.failure == cause for task in tasks) for cause in FAILURES},
        )
        for (agent, tasks), side in zip(runs, sides, strict=True)
    ]
    return Experiment(Findings(setup=setup, policies=trials, assumptions=list(ASSUMPTIONS)), judged, options)


def _comparable(measures: list[_Measure]) -> list[_Measure]:
    """A policy changes the number of steps, so the long tasks of one are not those of another."""
    return [measure for measure in measures if measure.name != "long_task_success_rate"]


def _analyse(runs: list[tuple[Agent, list[Task]]], options: Options, output: Path | None) -> tables.Tables:
    if output:
        write_runs(output, runs, evidence="instrumented")
    with TemporaryDirectory() as folder, Store(Path(folder)) as store:
        store_runs(store, runs, evidence="instrumented")
        return loading.load(store, options)


def _base_agent(setup: Setup) -> Agent:
    window = _within("window", parse_tokens(setup.window), WINDOW_TOKENS)
    return Agent(
        "simulated",
        model=setup.model,
        provider="anthropic" if "claude" in setup.model.lower() else "openai",
        window_tokens=window,
        steps=_within("number of steps", setup.steps, STEPS),
        steps_spread=0.3,
        growth_tokens=_within("growth", parse_tokens(setup.growth, window), GROWTH_TOKENS),
        subagent_rate=0,
        trigger_tokens=parse_tokens(setup.trigger, window),
    )


def _within(name: str, size: int | None, allowed: range) -> int:
    if size is None or size not in allowed:
        raise InputError(f"The {name} must be a count from {allowed[0]:,} to {allowed[-1]:,}.")
    return size


def _with_policy(base: Agent, policy: str, digest: str) -> Agent:
    said = _read(policy)
    keep = said.get("clear")
    if keep is not None and not re.fullmatch("[1-9][0-9]{0,3}", keep):
        raise InputError(f"In {policy!r}, clear takes the number of tool results to keep, from 1 to 9999: clear=3.")
    tactics = Tactics(
        keep_tool_results=None if keep is None else int(keep),
        summarise="summary" in said,
        **{switch: switch in said for switch in SWITCHES if switch != "none"},
    )
    if "trigger" in said and not tactics.edits:
        raise InputError(f"{policy!r} has a trigger, but nothing to do at it. Add summary, clear or truncate.")
    trigger, summary = (
        parse_tokens(said[word], base.window_tokens) if word in said else default
        for word, default in (("trigger", base.trigger_tokens), ("summary", 0))
    )
    floor = base.prompt_tokens + (summary or 0)
    if tactics.edits and not floor < (trigger or 0) <= base.window_tokens:
        asked, least, most = (f"{size / 1000:g}k" for size in (trigger or 0, floor, base.window_tokens))
        raise InputError(
            f"The trigger of {policy!r} ({asked}) must be above what a compaction leaves ({least}),"
            f" and within the window ({most})."
        )
    name = ",".join(f"{word}={size}" if size else word for word, size in said.items())
    return replace(
        base,
        name=f"simulated {name} {digest}",
        version=name,
        trigger_tokens=trigger if tactics.edits else None,
        summary_tokens=summary or 0,
        tactics=tactics,
    )


def _read(policy: str) -> dict[str, str]:
    """Each word of a policy, with its size or the empty text."""
    said: dict[str, str] = {}
    # A comma before a digit is within a number.
    for part in re.split(r"[,+](?!\d)", "".join(policy.lower().split())):
        word, has_size, size = part.partition("=")
        if word not in SIZED and word not in SWITCHES:
            raise InputError(
                f"{word!r} in {policy!r} is no part of a policy. Join any of these with commas: summary=2k, clear=3,"
                " truncate, trigger=64k, pin, notes, subagents, retrieval. Or say none."
            )
        if word in said:
            raise InputError(f"{policy!r} has {word} twice. Put a space between policies to compare them.")
        if word in SWITCHES and has_size:
            raise InputError(f"In {policy!r}, {word} takes no size.")
        said[word] = size if has_size else SIZED.get(word) or ""
        if word in SIZED and not said[word]:
            raise InputError(f"In {policy!r}, {word} needs a size, such as {word}={SIZED[word] or '64k'}.")
    if "none" in said and len(said) > 1:
        raise InputError(f"In {policy!r}, none cannot be combined with anything.")
    return said


def _check_size(agents: list[Agent], setup: Setup) -> None:
    _within("number of policies", len(agents), range(1, MAX_POLICIES + 1))
    name, count = Counter(agent.version for agent in agents).most_common(1)[0]
    if count > 1:
        raise InputError(f"The policy {name} is given twice.")
    most = MAX_TOTAL_STEPS // (len(agents) * setup.steps)
    if not 1 <= setup.tasks <= most:
        raise InputError(
            f"The number of tasks must be from 1 to {most:,}: policies * tasks * steps may reach {MAX_TOTAL_STEPS:,}."
        )
