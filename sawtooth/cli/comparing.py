"""The command that compares two groups of tasks."""

from typing import Annotated

import typer

from sawtooth.cli.output import write
from sawtooth.cli.reading import TextOrJson, warn_if_doubtful
from sawtooth.cli.shared import FilterFlags, Output, takes


@takes(FilterFlags)
def compare(
    flags: FilterFlags,
    by: Annotated[
        str | None, typer.Option(metavar="KEY", help="version (the default), model, project, or any attribute.")
    ] = None,
    before: Annotated[str | None, typer.Option(metavar="VALUE", help="Default: the last value but one.")] = None,
    after: Annotated[str | None, typer.Option(metavar="VALUE", help="Default: the last value to appear.")] = None,
    split: Annotated[str | None, typer.Option(metavar="TIME", help="Compare before and after this date.")] = None,
    format: TextOrJson = "text",
    output: Output = None,
) -> None:
    """Before against after: did the change help?"""
    from sawtooth_reports import text, wording

    query = flags.query()
    result = query.compare(by, before, after, split)
    if not (result.agents or result.notes):
        warn_if_doubtful(query)
    write(wording.json.as_json(result) if format == "json" else text.compare(result), output)
