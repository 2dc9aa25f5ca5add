"""The command that fetches traces from a backend."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from sawtooth.cli.output import BAD_INPUT, FAILED, warn, write
from sawtooth.cli.shared import StoreFlags, takes
from sawtooth.settings import read_settings
from sawtooth_ingest.errors import InputError
from sawtooth_reports.words import counted

if TYPE_CHECKING:
    from sawtooth.pull import Pulled

_LOG_SECONDS = 10


@takes(StoreFlags)
def pull(
    flags: StoreFlags,
    name: Annotated[str | None, typer.Argument(help="A source in the settings. Default: all of them.")] = None,
) -> None:
    """Fetch new traces and scores from Phoenix, MLflow or Langfuse."""
    from sawtooth.pull import Puller
    from sawtooth.pull.api import PullError
    from sawtooth_ingest.store import Store

    settings, status = read_settings(flags.settings), 0
    if not settings.sources:
        raise InputError("There is no source. Add [sources.NAME] to sawtooth.toml, with kind, url and project.")
    if name is not None and name not in settings.sources:
        raise InputError(f"There is no source {name}. The sources are: {', '.join(settings.sources)}.")
    with Store(flags.folder) as store:
        for puller in [Puller(store, settings, own) for own in settings.sources if name in (None, own)]:
            try:
                with _progress(puller.name) as advance:
                    pulled = puller.pull(advance=advance)
            except PullError as error:
                warn(f"{puller.name} was not pulled in full. {error} The next pull goes on from here.")
                status = FAILED
                continue
            for message in pulled.warnings(settings):
                warn(message)
            write(f"{puller.name}: {pulled.summary()}\n")
            status = max(status, BAD_INPUT * bool(pulled.problems))
    raise typer.Exit(status)


@contextmanager
def _progress(name: str) -> Iterator[Callable[["Pulled"], None]]:
    """A spinner in a terminal, and elsewhere a line now and then. No backend says how much there is."""
    from rich.console import Console

    logged_at = time.monotonic()

    def advance(pulled: "Pulled") -> None:
        nonlocal logged_at
        spinner.update(line := f"Pulling {name}: {counted(pulled.spans, 'span')} so far")
        if not sys.stderr.isatty() and time.monotonic() > logged_at + _LOG_SECONDS:
            logged_at = time.monotonic()
            warn(line)

    with Console(stderr=True, force_terminal=sys.stderr.isatty()).status(f"Pulling {name}") as spinner:
        yield advance
