"""What each agent's traces lack."""

from collections.abc import Iterator

import msgspec
import polars as pl

from sawtooth_analysis.advice.doubts import disputes
from sawtooth_analysis.advice.policy.frameworks import Framework, find_framework
from sawtooth_analysis.advice.policy.window import find_limits
from sawtooth_analysis.columns import IS_UNDERCOUNTED, THREAD
from sawtooth_analysis.options import Options
from sawtooth_analysis.price_list import Edition, edition
from sawtooth_analysis.tables import Note, Tables

_CONTENT_GAPS = ("absent", "redacted", "cut", "partial", "provider", "unreadable")


class Gap(msgspec.Struct, frozen=True):
    """`missing` of `total` things lack it."""

    lack: str
    missing: int
    total: int
    names: list[str]  # of the models or attributes that the cure concerns


class Checkup(msgspec.Struct, frozen=True):
    agent: str
    models: list[str | None]
    is_coding_agent: bool
    tasks: int
    emitters: list[str]
    gaps: list[Gap]


class Diagnosis(msgspec.Struct, frozen=True):
    agents: list[Checkup]
    notes: list[Note]
    price_list: Edition


def diagnose(tables: Tables, options: Options) -> Diagnosis:
    """Running tasks count here, so that a first trace can be checked at once."""
    checkups = []
    for (name,), take in tables.by_agent(("agent",)).items():
        own = take()
        emitters = own.calls.group_by("emitter").len().sort("len", "emitter", descending=True)["emitter"].to_list()
        framework, models = find_framework(name, own), own.tasks["model"].unique().sort().to_list()
        gaps = [gap for gap in _gaps(own, framework, options) if gap.missing]
        is_coding_agent = bool(framework and framework.is_coding_agent)
        checkups.append(Checkup(name, models, is_coding_agent, len(own.tasks), emitters, gaps))
    return Diagnosis(checkups, [*tables.notes, *disputes(tables)], edition())


def _gaps(tables: Tables, framework: Framework | None, options: Options) -> Iterator[Gap]:
    calls, tasks, tools = tables.calls.filter(~pl.col("failed")), tables.tasks, tables.tool_calls
    measured = calls.drop_nulls("input_tokens")

    def gap(lack: str, rows: pl.DataFrame, lacking: pl.Expr, *names: str) -> Gap:
        return Gap(lack, len(rows.filter(lacking)), len(rows), list(names))

    yield gap("calls", tasks, pl.col("llm_calls") == 0)
    yield gap("usage", calls, pl.col("input_tokens").is_null())
    yield gap("context", measured, pl.col("context_tokens").is_null() & ~pl.col("is_set_aside"))
    yield gap("output", tables.steps, IS_UNDERCOUNTED)
    yield gap("attributes", calls, pl.col("dropped_attributes") > 0)
    yield gap("cache", tasks.drop_nulls("input_tokens"), pl.col("cache_read_tokens").is_null())
    unpriced = pl.col("cost_usd").is_null()
    yield gap("prices", measured, unpriced, *measured.filter(unpriced)["model"].fill_null("MODEL").unique().sort())
    yield gap("arguments", tools, pl.col("repeated").is_null())
    steps = tables.steps.select(*THREAD, "step").join(
        tables.composition.select(*THREAD, "step", pl.col("content_gap").fill_null("")),
        on=(*THREAD, "step"),
        how="left",
    )
    for reason in _CONTENT_GAPS:
        yield gap(reason, steps, pl.col("content_gap").fill_null("absent") == reason)
    yield gap("outcomes", tasks, pl.col("success").is_null(), options.outcomes.attribute)
    may_be_summary = pl.col("kind").is_in(("summary", "unknown"))
    yield gap("summariser", tables.compactions, may_be_summary & pl.col("summariser_input_tokens").is_null())
    unknown = [
        model
        for (name, model), take in tables.by_agent().items()
        if not find_limits(model, take(), framework, None, options.window_for(name, model)).window_tokens
    ]
    yield gap("window", tasks, pl.col("model").is_in(unknown, nulls_equal=True), *(own or "MODEL" for own in unknown))
