"""The commands that say where the money went."""

from typing import Annotated, Literal

import typer

from sawtooth.cli.output import write
from sawtooth.cli.reading import TextOrJson, warn_if_doubtful
from sawtooth.cli.shared import FilterFlags, Local, Output, SettingFlags, takes
from sawtooth.cli.sources import Paths, on_source


@takes(FilterFlags)
def spend(
    flags: FilterFlags,
    paths: Paths = None,
    by: Annotated[
        Literal["day", "week", "month", "agent", "model", "project", "task", "origin", "tool"],
        typer.Option(case_sensitive=False, help="What to divide the bill by."),
    ] = "origin",
    local: Local = False,
    format: TextOrJson = "text",
    output: Output = None,
) -> None:
    """What was spent, and on what. With --since, also the change from the period before."""
    from sawtooth_reports import bills, wording

    with on_source(flags.query(), paths, local) as query:
        result = query.spend(by)
        warn_if_doubtful(query)
        write(wording.json.as_json(result.rows) if format == "json" else bills.spend(result), output)


@takes(SettingFlags)
def show(
    flags: SettingFlags,
    task: Annotated[str, typer.Argument(help="The task's id, or enough of its start.")],
    paths: Paths = None,
    local: Local = False,
    format: TextOrJson = "text",
    output: Output = None,
) -> None:
    """One task: its curve, its compactions, where its money went, and how to resume it."""
    from sawtooth.query import Query
    from sawtooth_reports import bills, wording

    with on_source(Query.of(flags.folder, flags.merged_settings()), paths, local) as query:
        if query.everything.tasks.is_empty():
            warn_if_doubtful(query)
        result = query.show(task)
        write(wording.json.as_json(result) if format == "json" else bills.story(result), output)
