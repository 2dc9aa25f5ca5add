"""One task as the command line tells it: what it was, how its context went, and where its money went."""

import shlex
from datetime import datetime, tzinfo

import msgspec
import polars as pl

from sawtooth_analysis.advice.policy.frameworks import find_framework
from sawtooth_analysis.advice.spend import Ledger, Shortfall, find_ledger, shortfall_of
from sawtooth_analysis.advice.views import listing
from sawtooth_analysis.columns import IS_MAIN
from sawtooth_analysis.tables import Tables
from sawtooth_ingest.errors import InputError

_NAMED = 5


class Cut(msgspec.Struct, frozen=True):
    after_step: int
    kind: str
    manual: bool
    tokens_before: int | None
    tokens_after: int | None
    cost_usd: float | None


class Story(msgspec.Struct, frozen=True, kw_only=True):
    """The contexts and the compactions are the main thread's."""

    task_id: str
    title: str | None
    project: str | None
    branch: str | None
    agent: str
    model: str | None
    started_at: datetime
    ended_at: datetime
    running: bool
    success: bool | None
    simulated: bool
    subagent_runs: int
    cost_usd: float | None

    contexts: list[int | None]
    compactions: list[Cut]
    ledger: Ledger | None
    shortfall: Shortfall | None
    resume: str | None  # the command


def find_story(tables: Tables, start_of_id: str, zone: tzinfo) -> Story:
    task = _only_match(tables, start_of_id.strip())
    row = task.tasks.with_columns(pl.selectors.datetime().dt.convert_time_zone(str(zone))).row(0, named=True)
    framework, session = find_framework(row["agent"], task), row["conversation_id"]
    can_resume = framework and framework.resume and session and not session.startswith("-")
    return Story(
        **{name: row[name] for name in Story.__struct_fields__[: Story.__struct_fields__.index("contexts")]},
        contexts=task.steps.filter(IS_MAIN)["context_tokens"].to_list(),
        compactions=[Cut(*cut) for cut in task.compactions.filter(IS_MAIN)[Cut.__struct_fields__].iter_rows()],
        ledger=find_ledger([task], titles=False),
        shortfall=shortfall_of(task.tasks),
        resume=f"{framework.resume} {shlex.quote(session)}" if framework and can_resume else None,
    )


def _only_match(tables: Tables, start: str) -> Tables:
    if len((exact := listing.named(tables, start)).tasks):
        return exact
    starts_so = pl.col("task_id").str.to_lowercase().str.starts_with(start.lower())
    has_trace = pl.col("trace_ids").list.eval(pl.element().str.starts_with(start.lower())).list.any()
    ids = tables.tasks.filter(starts_so)["task_id"]
    ids = ids if len(ids) else tables.tasks.filter(has_trace)["task_id"]
    if ids.is_empty():
        raise InputError(f"No task's id starts with {start!r}. `sawtooth spend --by task` lists them.")
    if len(ids) > 1:
        named = ", ".join(ids.sort().head(_NAMED))
        raise InputError(f"The ids of {len(ids):,} tasks start with {start!r}, such as {named}. Give more of it.")
    return tables.where(pl.col("task_id") == ids[0])
