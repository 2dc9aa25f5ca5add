"""Where a command's traces come from: the store, or files that are read for this command alone."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated

import typer

from sawtooth.cli.loading import load_files
from sawtooth.cli.output import BAD_INPUT

if TYPE_CHECKING:
    from sawtooth.query import Query

Paths = Annotated[
    list[str] | None, typer.Argument(help="Read these files, folders or URLs, and leave the store alone.")
]


@contextmanager
def on_files(query: "Query", paths: Sequence[str], local: bool) -> Iterator[tuple["Query", int]]:
    """The query on those files, and how many of them could not be read in full."""
    from sawtooth_ingest.store import Store

    with TemporaryDirectory() as folder:
        _, unread = load_files(paths, Path(folder), query.settings, local=local)
        yield replace(query, store=Store(Path(folder)), is_of_files=True), unread


@contextmanager
def on_source(query: "Query", paths: Sequence[str] | None, local: bool) -> Iterator["Query"]:
    """The query on the files, if any are named. Where some could not be read, the command then ends as failed."""
    if not (paths or local):
        yield query
        return
    with on_files(query, paths or (), local) as (own, unread):
        yield own
    if unread:
        raise typer.Exit(BAD_INPUT)
