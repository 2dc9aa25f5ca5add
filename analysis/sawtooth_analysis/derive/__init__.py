"""From the spans of one partition to its tables. Data goes through the stages once, in this order:

    clean       stored rows -> spans without copies or impossible numbers
    place       spans -> each one's ancestry
    requests    placed spans -> calls, tool calls and markers, each in its task
    lineage     calls, markers and what `content` shows -> threads, roles, what each step extends, and the cuts
    tools       tool calls and lineage -> the step that asked for each, and its repeats
    money       calls, tool calls and lineage -> costs, cache misses, the ledger and doubts
    tables      all of these -> the public tables

The result is cached with a digest of the arguments. So nothing here looks at the clock or at files of outcomes, which
`loading.combining` applies afterwards.
"""

from dataclasses import dataclass

import polars as pl

from sawtooth_analysis.derive.clean import clean
from sawtooth_analysis.derive.lineage import find_lineage
from sawtooth_analysis.derive.money import count_money
from sawtooth_analysis.derive.place import place
from sawtooth_analysis.derive.requests import find_requests, in_tasks
from sawtooth_analysis.derive.stated import find_stated
from sawtooth_analysis.derive.tables import make_tables
from sawtooth_analysis.derive.tables.tasks import name_tasks
from sawtooth_analysis.derive.tools import place_tool_calls
from sawtooth_analysis.options import Options
from sawtooth_analysis.tables import Tables

OF_TRACES = ("trace", "task_id", "trace_id", "conversation_id", "end_ns", "root_failed")


@dataclass(frozen=True)
class Part:
    """What one partition gives. Its tasks have no `success` or `running` yet, and its phrases are hashes."""

    tables: Tables
    stated: pl.DataFrame
    traces: pl.DataFrame  # with `OF_TRACES`; `root_failed` is null for a copy, or a trace with no root


def attributes_of(options: Options) -> list[str]:
    """The attributes that the analysis itself needs."""
    return [options.outcomes.attribute, *({options.task_by} - {"conversation", "trace"})]


def derive(stored: pl.DataFrame, usual: pl.DataFrame, options: Options) -> Part:
    """Each attribute that was asked for is a text column of the `stored` spans, named by `label`."""
    spans, calls, traces = place_in_tasks(stored, options.task_by)
    requests = find_requests(spans, calls, traces)
    lineage = find_lineage(requests.calls, requests.markers, usual, options.alerts.stale_steps)
    names = name_tasks(lineage.calls, requests.tools, requests.traces)
    tools = place_tool_calls(requests.tools, lineage.calls, requests.markers)
    money = count_money(requests, lineage, tools, names, options)
    traces = traces.with_columns(pl.when("has_root", ~pl.col("is_twin")).then("root_failed"))[OF_TRACES]
    return Part(make_tables(lineage, money), find_stated(spans, options.outcomes), traces)


def place_in_tasks(stored: pl.DataFrame, task_by: str) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    """The spans, the calls and the traces, each with its `task_id`."""
    spans, reexports = clean(stored)
    return in_tasks(place(spans), reexports, task_by)
