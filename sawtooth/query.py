"""A store seen through settings and a selection: what the command line and the Python API both ask."""

from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Self

import polars as pl

from sawtooth.settings import Settings
from sawtooth_analysis import loading, tables
from sawtooth_analysis.advice import doctor, health, whatif
from sawtooth_analysis.advice.comparison import compare
from sawtooth_analysis.advice.replay.engine import Change
from sawtooth_analysis.advice.views import spending, story
from sawtooth_analysis.options import Tokens, parse_tokens
from sawtooth_analysis.selection import Selection, parse_time
from sawtooth_ingest.errors import InputError
from sawtooth_ingest.store import Store

_LIFETIMES = {"5m": 300, "1h": 3_600}


def _size(name: str, tokens: Tokens | None) -> int | None:
    if tokens is not None and parse_tokens(tokens) is None:
        raise InputError(f"Give the size of the {name} in tokens, such as 4k, not as a share.")
    return None if tokens is None else parse_tokens(tokens)


def change_of(
    summary: Tokens | None,
    keep_tool_results: int | None,
    cache_ttl: str | None,
    cap_tool_results: Tokens | None,
    trim_opening: Tokens | None,
    compact_before_pause: bool,
    delegate: bool,
) -> Change:
    if keep_tool_results is not None and keep_tool_results < 0:
        raise InputError("The number of tool results to keep cannot be negative.")
    seconds = None if cache_ttl is None else _LIFETIMES.get(cache_ttl.strip().lower())
    if cache_ttl is not None and seconds is None:
        raise InputError(f"{cache_ttl!r} is not a cache's lifetime. Write {' or '.join(_LIFETIMES)}.")
    sizes = _size("cap", cap_tool_results), _size("part to trim", trim_opening)
    return Change(_size("summary", summary), keep_tool_results, seconds, *sizes, compact_before_pause, delegate)


@dataclass(frozen=True)
class Query:
    store: Store
    settings: Settings
    selection: Selection
    now: datetime
    of_files: tables.Tables | None = None  # stands in for the store, where a command was given files

    @classmethod
    def of(
        cls,
        folder: Path,
        settings: Settings,
        since: str | None = None,
        until: str | None = None,
        *,
        agent: str | None = None,
        project: str | None = None,
    ) -> Self:
        now = datetime.now(UTC)
        start, end = (parse_time(text, settings.zone, now) if text else None for text in (since, until))
        return cls(Store(folder), settings, Selection(start, end, agent, zone=settings.zone, project=project), now)

    def load(self, *attributes: str, for_report: bool = False, cached: bool = True) -> tables.Tables:
        if self.of_files is not None:
            return self.of_files
        with self.store:
            return loading.load_selected(
                self.store,
                self.selection,
                self.settings,
                self.now,
                attributes=attributes,
                for_report=for_report,
                cached=cached,
            )

    @cached_property
    def everything(self) -> tables.Tables:
        """Enough for any answer about the selection."""
        return self.load()

    @cached_property
    def selected(self) -> tables.Tables:
        return self.selection.apply(self.everything)

    def table(self, name: str) -> pl.DataFrame:
        if name not in tables.PUBLIC_COLUMNS:
            raise InputError(f"There is no table {name}. The tables are: {', '.join(tables.PUBLIC_COLUMNS)}.")
        return self.selected.public(name, self.settings.zone)

    def report(self) -> health.Report:
        return health.report(self.everything, self.selection, self.settings, self.now)

    def spend(self, by: spending.By) -> spending.Spending:
        return spending.find_spending(self.everything, self.selection, by, self.now)

    def show(self, task: str) -> story.Story:
        return story.find_story(self.everything, task, self.settings.zone)

    def whatif(self, trigger: Tokens | None, change: Change) -> whatif.WhatIf:
        both = self.selection.with_period_before(self.now).apply(self.everything)
        return whatif.whatif(both, self.settings, trigger, change, self.selection.closed(self.now))

    def compare(self, by: str | None, before: str | None, after: str | None, split: str | None) -> compare.Compared:
        if split and (by or before or after):
            raise InputError("Compare either at a date (--split) or by an attribute (--by), not both.")
        time = parse_time(split, self.settings.zone, self.now) if split else None
        sides = compare.Sides(by or "version", before, after, time)
        is_attribute = sides.by not in compare.OWN_COLUMNS
        return compare.compare(self.selection.apply(self.load(sides.by)) if is_attribute else self.selected, sides)

    def doctor(self) -> doctor.Diagnosis:
        return doctor.diagnose(self.selected, self.settings)
