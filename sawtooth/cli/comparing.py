"""The command that compares two groups of tasks: within the store, or as two files or folders."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import msgspec
import typer

from sawtooth.cli.output import ALERT_REACHED, BAD_INPUT, warn, write
from sawtooth.cli.reading import warn_if_doubtful
from sawtooth.cli.shared import FilterFlags, Output, takes
from sawtooth.cli.sources import on_files
from sawtooth_ingest.errors import InputError

if TYPE_CHECKING:
    from sawtooth.query import Query
    from sawtooth_analysis.advice.comparison.compare import Compared
    from sawtooth_analysis.tables import Tables


@takes(FilterFlags)
def compare(
    flags: FilterFlags,
    base: Annotated[str | None, typer.Argument(help="The traces from before a change: a file, folder or URL.")] = None,
    new: Annotated[str | None, typer.Argument(help="Those from after it. The store is then left alone.")] = None,
    pair_by: Annotated[
        str | None, typer.Option(metavar="KEY", help="The attribute that names the same task in BASE and NEW.")
    ] = None,
    outcomes: Annotated[
        tuple[Path, Path] | None,
        typer.Option(metavar="FILE FILE", exists=True, dir_okay=False, help="Pass or fail, for BASE and for NEW."),
    ] = None,
    fail_on: Annotated[
        Literal["worse"] | None, typer.Option(help="Exit with status 1 if success or cost is clearly worse.")
    ] = None,
    by: Annotated[
        str | None, typer.Option(metavar="KEY", help="version (the default), model, project, or any attribute.")
    ] = None,
    before: Annotated[str | None, typer.Option(metavar="VALUE", help="Default: the last value but one.")] = None,
    after: Annotated[str | None, typer.Option(metavar="VALUE", help="Default: the last value to appear.")] = None,
    split: Annotated[str | None, typer.Option(metavar="TIME", help="Compare before and after this date.")] = None,
    format: Annotated[Literal["text", "json", "markdown"], typer.Option(case_sensitive=False)] = "text",
    output: Output = None,
) -> None:
    """Before against after: did the change help?"""
    from sawtooth_analysis.advice.comparison.gate import Gated, gate
    from sawtooth_reports import comparison, wording

    query, unread = flags.query(), 0
    result: Compared | Gated
    if base is None:
        if pair_by or outcomes:
            raise InputError("--pair-by and --outcomes are for two files or folders: sawtooth compare BASE NEW.")
        result = query.compare(by, before, after, split)
        if not (result.agents or result.notes):
            warn_if_doubtful(query)
    elif new is None or by or before or after or split:
        raise InputError("Name two files or folders, BASE and NEW, or else use --by or --split on the store.")
    else:
        files = outcomes or (None, None)
        old, unread = _read(query, base, files[0], pair_by)
        young, also_unread = _read(query, new, files[1], pair_by)
        result, unread = gate(old, young, (base, new), pair_by), unread + also_unread
    layout = comparison.as_markdown if format == "markdown" else comparison.as_text
    write(wording.json.as_json(result) if format == "json" else layout(result), output)
    if unread:
        raise typer.Exit(BAD_INPUT)
    if fail_on and any(own.judged.regressions for own in result.agents):
        raise typer.Exit(ALERT_REACHED)
    if fail_on and not result.agents:
        raise InputError("Nothing was compared, so --fail-on cannot let it pass.")


def _read(query: "Query", path: str, outcomes: Path | None, pair_by: str | None) -> tuple["Tables", int]:
    """Also returns how many files could not be read in full."""
    from sawtooth_analysis.advice.doubts import disputes
    from sawtooth_analysis.loading.outcome_files import store_outcomes
    from sawtooth_reports import wording

    wanted = (pair_by,) if pair_by else ()
    settings = msgspec.structs.replace(query.settings, keep_attributes=query.settings.keep_attributes + wanted)
    with on_files(replace(query, settings=settings), [path], local=False) as (own, unread):
        if outcomes:
            with own.store, outcomes.open("rb") as stream:
                mark = settings.outcomes.pass_mark
                stored = store_outcomes(own.store, settings, str(outcomes), stream, pass_mark=mark)
            if stored.unmatched:
                warn(f"{outcomes}: {stored.unmatched:,} of its {stored.rows:,} outcomes match no task in {path}.")
        tables = query.selection.apply(own.load(*wanted, cached=False).closed())
    for note in (*tables.notes, *disputes(tables)):
        warn(f"{path}: {wording.notes.note(note)}")
    return tables, unread
