"""The commands that put data into the store, or take it out."""

import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sawtooth.cli.output import BAD_INPUT, warn, write
from sawtooth.cli.shared import Local, SettingFlags, StoreFlags, takes
from sawtooth.settings import Settings, read_settings
from sawtooth_ingest.errors import InputError
from sawtooth_reports.words import counted

if TYPE_CHECKING:
    from sawtooth.local import Folder

NO_TRANSCRIPTS = "No transcripts were found. If they are elsewhere, name their folder in place of --local."
_QUOTED_ERROR = re.compile(rb"met an error\..{0,40}For example: ", re.DOTALL)


@takes(StoreFlags)
def ingest(
    flags: StoreFlags,
    paths: Annotated[
        list[str] | None,
        typer.Argument(help="Files, folders, archives, URLs such as s3://bucket/traces, or - for standard input."),
    ] = None,
    local: Local = False,
) -> None:
    """Load traces into the store. The format is told from the content."""
    if not (paths or local):
        raise InputError("Name the files to load, or add --local for the transcripts of your coding agents.")
    notes: list[str] = []
    settings = read_settings(flags.settings)
    summary, unread = load_files(paths or (), flags.folder, settings, local=local, tell=notes.append)
    write(" ".join([summary, *notes]) + "\n")
    if unread:
        raise typer.Exit(BAD_INPUT)


def look_locally() -> dict["Folder", list[str]]:
    """The transcripts in each of the agents' folders. Says where it looked."""
    from sawtooth import local

    found = local.find()
    warn("Looked for transcripts in:")
    for folder, files in found.items():
        warn(f"  {folder.path} ({folder.agent}): {counted(len(files), 'file') if files else 'none'}")
    warn(local.LIST_PRICES)
    return found


@contextmanager
def progress(total_bytes: int) -> Iterator[Callable[[int], object]]:
    """A bar, on a terminal. Gives the function that moves it."""
    if not sys.stderr.isatty():
        yield lambda size: None
        return
    from rich.console import Console
    from rich.progress import DownloadColumn, Progress

    with Progress(
        *Progress.get_default_columns(), DownloadColumn(), console=Console(stderr=True), transient=True
    ) as bar:
        yield partial(bar.advance, bar.add_task("Loading", total=total_bytes or None))


def passed_over(names: list[str]) -> str:
    return f"Passed over {counted(len(names), 'other file')} beside the transcripts, such as {names[0]}."


def load_files(
    paths: Sequence[str | Path],
    folder: Path,
    settings: Settings,
    *,
    local: bool = False,
    tell: Callable[[str], None] = warn,
) -> tuple[str, int]:
    """Load with a progress bar. Returns a summary, and how many files could not be read in full.

    `tell` hears of the files that were passed over.
    """
    from sawtooth_ingest.files import find_files
    from sawtooth_ingest.load import Loader
    from sawtooth_ingest.store import Store

    own = look_locally() if local else {}
    files = find_files([*paths, *chain.from_iterable(own.values())])
    if local and not files:
        raise InputError(NO_TRANSCRIPTS)
    with progress(sum(files.values())) as advance, Store(folder) as store, Loader(store, settings.keep) as loader:
        for result in loader.read_files(files, advance, [*paths, *(place.path for place in own)]):
            for message in result.messages():
                warn(message)
    spans = sum(result.spans for result in loader.files)
    unread = sum(not result.complete for result in loader.files)
    read = f"Read {counted(spans, 'span')} from {counted(len(loader.files), 'file')}"
    summary = f"{read}; {loader.new_spans:,} new in {folder}."
    if loader.passed_over:
        tell(passed_over(loader.passed_over))
    return summary + (f" {counted(unread, 'file')} could not be read in full." if unread else ""), unread


@takes(StoreFlags)
def outcomes(
    flags: StoreFlags,
    file: Annotated[Path | None, typer.Argument(help="CSV, JSON Lines or Parquet, or - for standard input.")] = None,
    column: Annotated[str, typer.Option(metavar="NAME", help="The column that holds the outcome.")] = "success",
    pass_mark: Annotated[float | None, typer.Option(metavar="SCORE", help="The least score that passes.")] = None,
    remove: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Take out the loaded outcome of this task, or of all.")
    ] = None,
) -> None:
    """Load pass or fail for each task, by trace_id, conversation_id or task_id."""
    from sawtooth_analysis.loading.outcome_files import remove_outcomes, store_outcomes
    from sawtooth_ingest.store import Store
    from sawtooth_reports import wording

    settings = read_settings(flags.settings)
    if bool(file) == bool(remove):
        raise InputError("Name either a file to load, or a task with --remove.")
    if not file:
        with Store(flags.folder) as store:
            write(wording.notes.removed_outcomes(remove_outcomes(store, settings, remove or ())) + "\n")
        return
    if (str(file) != "-" and not file.exists()) or file.is_dir():
        raise InputError(f"There is no file {file}.")
    with Store(flags.folder) as store, sys.stdin.buffer if str(file) == "-" else file.open("rb") as stream:
        stored = store_outcomes(store, settings, str(file), stream, column=column, pass_mark=pass_mark)
    write(wording.notes.stored_outcomes(stored) + "\n")


@takes(SettingFlags)
def prune(
    flags: SettingFlags,
    older_than: Annotated[
        str | None, typer.Option(metavar="TIME", help="Such as 90d or 2026-09-01. Default: the retention setting.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would be removed.")] = False,
) -> None:
    """Remove the tasks that ended before a time, whole, and give the space back."""
    from sawtooth_analysis.loading import pruning
    from sawtooth_analysis.selection import parse_time
    from sawtooth_ingest.clocks import EARLIEST
    from sawtooth_ingest.store import Store
    from sawtooth_reports import wording

    settings, now = flags.merged_settings(), datetime.now(UTC)
    if not (age := settings.retention if older_than is None else older_than):
        raise InputError("Say what to remove, such as --older-than 90d, or set retention in the settings.")
    if age.strip().lower().endswith("m"):
        raise InputError(f"{age!r} could mean minutes or months. Write it in hours, days or weeks, like 180d.")
    before = parse_time(age, settings.zone, now)
    with Store(flags.folder) as store:
        if not store.exists():
            raise InputError(f"There is no store in {store.folder}. Name one with --store.")
        done = pruning.prune(store, settings, before, now, dry_run=dry_run)
    write(wording.notes.pruned(done) + "\n")
    if done.undated:
        warn(
            f"Kept {counted(done.undated, 'task')} dated before {EARLIEST.year} by a wrong clock."
            f" To remove them: sawtooth prune --older-than {EARLIEST:%Y-%m-%d}"
        )


@takes(StoreFlags)
def scrub(flags: StoreFlags) -> None:
    """Remove previews and other text that could be secret from the store, and make it private."""
    from sawtooth_analysis.loading import cache
    from sawtooth_ingest.store import Store

    settings = read_settings(flags.settings)
    with Store(flags.folder) as store:
        if not store.exists():
            raise InputError(f"There is no store in {store.folder}. Name one with --store.")
        with cache.cleared(store):
            changed = store.scrub(settings.keep)
    # Past reports, and the record of what was delivered, quote an error message in one alert.
    kept = (*flags.folder.glob("reports/????-??-??T??????Z-*.html"), *flags.folder.glob("notified/*.json"))
    quoting = [path for path in kept if _QUOTED_ERROR.search(path.read_bytes())]
    for path in quoting:
        path.unlink()
    deleted = f" Deleted {counted(len(quoting), 'file')} of past reports that quoted an error." * bool(quoting)
    write(f"Removed text from {counted(changed, 'span')} in {flags.folder}.{deleted}\n")
    if settings.previews:
        warn("The settings have previews = true, so spans that are loaded from now on will have previews again.")


def prices(
    update: Annotated[bool, typer.Option("--update", help="Download the latest list from genai-prices.")] = False,
    url: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Download it from this mirror instead.")] = None,
) -> None:
    """Say how old the price list is, or download a newer one."""
    from sawtooth_analysis import price_list
    from sawtooth_reports import wording

    if url and not update:
        raise InputError("--url says where --update downloads from. Give both.")
    if update:
        price_list.update(url)
    write(wording.doctor.price_list(price_list.edition()) + "\n")
