"""Where a command's traces come from: the store, or files that are read for this command alone."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated

import typer

from sawtooth.cli.loading import NO_TRANSCRIPTS, load_files, look_locally, passed_over, progress
from sawtooth.cli.output import BAD_INPUT, warn
from sawtooth.cli.shared import FilterFlags
from sawtooth_ingest.errors import InputError

if TYPE_CHECKING:
    from sawtooth.kept_report import Printed
    from sawtooth.local import State
    from sawtooth.local.cache import Reading
    from sawtooth.query import Query
    from sawtooth_analysis.tables import Tables

Paths = Annotated[
    list[str] | None, typer.Argument(help="Read these files, folders or URLs, and leave the store alone.")
]


@contextmanager
def on_files(query: "Query", paths: Sequence[str], local: bool) -> Iterator[tuple["Query", int]]:
    """The query on a temporary store of those files, and how many of them could not be read in full."""
    from sawtooth_ingest.store import Store

    with TemporaryDirectory() as folder:
        _, unread = load_files(paths, Path(folder), query.settings, local=local)
        yield replace(query, store=Store(Path(folder))), unread


def analyse_files(
    query: "Query", paths: Sequence[str], local: bool, *, for_report: bool = False
) -> tuple["Tables", int]:
    """The tables of those files, and how many of the files could not be read in full."""
    if not paths:
        from sawtooth.local import mirror

        tables, reading = mirror.analyse(query, _transcripts(), progress, for_report=for_report)
        return tables, _told(reading)
    with on_files(query, paths, local) as (own, unread):
        return own.load(for_report=for_report, cached=False).closed(), unread


def local_report(flags: FilterFlags, trigger: str | None) -> tuple["Printed", int]:
    """On all the time that the transcripts cover. Also returns how many could not be read in full."""
    from sawtooth.kept_report import Printed, kept_local_report

    def draw() -> tuple["Printed", "Reading"]:
        from sawtooth.local import mirror

        query = flags.query(trigger)
        tables, reading = mirror.analyse(query, states, progress, for_report=True)
        with mirror.results_cache() as cache:
            return Printed.of(tables, query, reading.unread, cache), reading

    settings, states = flags.merged_settings(trigger), _transcripts()
    asked = states, settings, flags.agent, flags.project
    printed, reading = kept_local_report(asked, datetime.now(UTC), settings.zone, draw)
    return printed, _told(reading)


def _transcripts() -> dict[str, "State"]:
    from sawtooth.local import states

    if not (found := states(look_locally())):
        raise InputError(NO_TRANSCRIPTS)
    return found


def _told(reading: "Reading") -> int:
    for message in reading.warnings:
        warn(message)
    if reading.passed_over:
        warn(passed_over(reading.passed_over))
    return reading.unread


@contextmanager
def on_source(query: "Query", paths: Sequence[str] | None, local: bool) -> Iterator["Query"]:
    """The query on the files, if any are named. Where some could not be read, the command then ends as failed."""
    if not (paths or local):
        yield query
        return
    tables, unread = analyse_files(query, paths or (), local)
    yield replace(query, of_files=tables)
    if unread:
        raise typer.Exit(BAD_INPUT)
