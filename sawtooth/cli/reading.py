"""The commands that answer from the store."""

import sys
from pathlib import Path
from secrets import token_hex
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from sawtooth.cli.output import ALERT_REACHED, BAD_INPUT, FAILED, warn, write
from sawtooth.cli.shared import FilterFlags, Local, Output, StatedTrigger, takes
from sawtooth.cli.sources import Paths, analyse_files, local_report, on_source
from sawtooth.settings import AGE, SUFFIXES, ReportFormat, Severity
from sawtooth_ingest.errors import InputError

if TYPE_CHECKING:
    from sawtooth.kept_report import Printed
    from sawtooth.query import Query
    from sawtooth_analysis.tables import Tables

TextOrJson = Annotated[Literal["text", "json"], typer.Option("--format", case_sensitive=False)]


@takes(FilterFlags)
def report(
    flags: FilterFlags,
    paths: Paths = None,
    local: Local = False,
    format: Annotated[
        ReportFormat | None,
        typer.Option(case_sensitive=False, help="Default: as the output file's name says, else text."),
    ] = None,
    output: Output = None,
    detail: Annotated[bool, typer.Option("--detail", help="Add each model's figures, and minor alerts.")] = False,
    fail_on: Annotated[
        Literal["warning", "critical"] | None,
        typer.Option(help="Exit with status 1 at an alert this severe."),
    ] = None,
    trigger: StatedTrigger = None,
    notify: Annotated[
        list[str] | None,
        typer.Option(metavar="URL", help="Also send it to this Apprise URL. ${NAME} is read from the environment."),
    ] = None,
    min_severity: Annotated[Severity | None, typer.Option(help="Send only alerts at least this severe.")] = None,
    changes_only: Annotated[
        bool, typer.Option("--changes-only", help="Send only alerts that are new or resolved.")
    ] = False,
    cluster: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Read and analyse the traces on this Dask cluster.")
    ] = None,
) -> None:
    """The report: what was spent, and the one thing to change for each agent."""
    format = format or _format_of(output)
    if cluster and local:
        raise InputError("A cluster cannot read your home folder. Leave out --cluster or --local.")
    if cluster and not paths:
        raise InputError("A cluster cannot read the store. Name the traces, such as s3://bucket/traces.")
    if not notify and (min_severity or changes_only):
        raise InputError("--min-severity and --changes-only choose what --notify sends. Give it an address.")
    if notify:
        from sawtooth.notify.delivery import Recipients, is_address

        if any(map(is_address, paths or ())):  # it would be quoted, secret and all, as a path that cannot be read
            raise InputError("Each address to notify needs a --notify of its own.")
        # Reports on other agents or lengths of period have other alerts, which must not read as changes.
        topic = f"report {flags.agent} {AGE.findall(flags.since or '')}"
        topic += f" {flags.project}" if flags.project else ""
        recipients = Recipients.of(notify, flags.folder, topic, min_severity, changes_only)
    if notify or format not in ("text", "json"):  # charts must come from the figures' own tables
        from sawtooth.notify.publishing import RenderedReport, publish
        from sawtooth_analysis.advice import health
        from sawtooth_reports.outline import worst

        query = flags.query(trigger)
        tables, unread = _analyse(query, paths or [], local, cluster)
        titles = not notify or query.settings.previews
        result = health.report(tables, query.selection, query.settings, query.now, unread, titles=titles)
        rendered = RenderedReport(result, query.selection.apply(tables), f"report-{token_hex(2)}", query.now, detail)
        write(rendered.content(format), output)
        if notify:
            publish(rendered.edition(), flags.folder, recipients)
        severity, is_whole = worst(result.alerts), result.is_whole
    else:
        printed, unread = _printed(flags, trigger, paths or [], local, cluster)
        write(printed.as_json() if format == "json" else printed.detailed if detail else printed.short, output)
        severity, is_whole = printed.severity, printed.is_whole
    if not is_whole:
        raise typer.Exit(FAILED)
    if unread:
        raise typer.Exit(BAD_INPUT)
    if fail_on and severity in (fail_on, "critical"):
        raise typer.Exit(ALERT_REACHED)


def _format_of(output: Path | None) -> ReportFormat:
    suffix = output.suffix.lower() if output else ""
    if suffix in (".pdf", ".docx", ".xlsx", ".csv"):
        raise InputError(f"A report cannot be written as {suffix}. Use .html, which prints well, or .md or .json.")
    return next((format for format, suffixes in SUFFIXES.items() if suffix in suffixes), "text")


def _printed(
    flags: FilterFlags, trigger: str | None, paths: list[str], local: bool, cluster: str | None
) -> tuple["Printed", int]:
    """From the last run, where that still holds."""
    from sawtooth.kept_report import Printed, kept_report

    if local and not (paths or flags.since or flags.until):
        return local_report(flags, trigger)
    query = flags.query(trigger)
    if paths or local:
        tables, unread = _analyse(query, paths, local, cluster)
        return Printed.of(tables, query, unread), unread
    with query.store:
        return kept_report(query, lambda: _analyse(query, paths, local, cluster)[0]), 0


def _analyse(query: "Query", paths: list[str], local: bool, cluster: str | None) -> tuple["Tables", int]:
    """Also returns how many files could not be read in full."""
    if not (paths or local):
        if not query.store.exists():
            _warn_of_no_store(query)
        return query.load(for_report=True), 0
    if not cluster:
        return analyse_files(query, paths, local, for_report=True)
    from sawtooth.cluster import analyse, connect

    with connect(cluster) as client:
        tables, faulty = analyse(client, paths, query.settings, query.selection, query.now)
    for file in faulty:
        for message in file.messages():
            warn(message)
    return tables.closed(), sum(not file.complete for file in faulty)


@takes(FilterFlags)
def whatif(
    flags: FilterFlags,
    paths: Paths = None,
    local: Local = False,
    trigger: Annotated[
        str | None,
        typer.Option(metavar="TOKENS", help="Such as 80k or 40%. Default: sweep, and recommend one."),
    ] = None,
    summary: Annotated[str | None, typer.Option(metavar="TOKENS", help="Another size of summary.")] = None,
    keep_tool_results: Annotated[
        int | None, typer.Option(metavar="N", help="At the trigger, clear all but the last N tool results.")
    ] = None,
    cache_ttl: Annotated[
        str | None, typer.Option(metavar="5m|1h", help="Another lifetime of the prompt cache.")
    ] = None,
    cap_tool_results: Annotated[
        str | None, typer.Option(metavar="TOKENS", help="Cut each tool result at this size.")
    ] = None,
    trim_opening: Annotated[
        str | None, typer.Option(metavar="TOKENS", help="Take this much off the opening prompt.")
    ] = None,
    compact_before_pause: Annotated[
        bool, typer.Option("--compact-before-pause", help="Compact before each pause that let the cache expire.")
    ] = False,
    delegate: Annotated[bool, typer.Option("--delegate", help="Hand runs of read-only steps to a sub-agent.")] = False,
    format: TextOrJson = "text",
    output: Output = None,
) -> None:
    """Replay the recorded tasks under another policy. Without one, price every lever."""
    from sawtooth.query import change_of
    from sawtooth_reports import text, wording

    change = change_of(
        summary, keep_tool_results, cache_ttl, cap_tool_results, trim_opening, compact_before_pause, delegate
    )
    with on_source(flags.query(), paths, local) as query:
        result = query.whatif(trigger, change)
        warn_if_doubtful(query)
        write(wording.json.as_json(result) if format == "json" else text.whatif(result), output)


@takes(FilterFlags)
def export(
    flags: FilterFlags,
    table: Annotated[
        str,
        typer.Argument(
            help="tasks, steps, compactions, tool_calls, calls or ledger."
            " From captured content: composition, survival, watched or orphaned_results."
        ),
    ],
    format: Annotated[
        Literal["csv", "json", "parquet"] | None,
        typer.Option(case_sensitive=False, help="Default: as the output file's name says, else csv."),
    ] = None,
    output: Output = None,
) -> None:
    """Write one of the tables."""
    from sawtooth_analysis.export import Format, encode

    by_suffix: dict[str, Format] = {".json": "json", ".parquet": "parquet"}
    format = format or by_suffix.get(output.suffix.lower() if output else "", "csv")
    if format == "parquet" and output is None and sys.stdout.isatty():
        raise InputError("Parquet is not text. Name a file with --output.")
    query = flags.query()
    content = encode(query.table(table), format)
    # Text is made safe for a terminal. A file or a pipe gets the names as they are.
    is_shown = format != "parquet" and str(output or "-") == "-" and sys.stdout.isatty()
    write(content.decode() if is_shown else content, output)
    warn_if_doubtful(query)


@takes(FilterFlags)
def doctor(flags: FilterFlags, format: TextOrJson = "text", output: Output = None) -> None:
    """What the traces lack, and the setting that would supply it."""
    from sawtooth_reports import text, wording

    query = flags.query()
    result = query.doctor()
    warn_if_doubtful(query)
    write(wording.json.as_json(result) if format == "json" else text.doctor(result), output)


def warn_if_doubtful(query: "Query") -> None:
    from sawtooth_analysis.advice.doubts import disputes
    from sawtooth_analysis.advice.health import why_empty
    from sawtooth_reports import wording

    for note in (*query.everything.notes, *disputes(query.selected)):
        warn(wording.notes.note(note))
    if query.of_files is None and not query.store.exists():
        _warn_of_no_store(query)
    elif query.selected.tasks.is_empty():
        warn(wording.notes.no_tasks(why_empty(query.everything, query.selection)))


def _warn_of_no_store(query: "Query") -> None:
    warn(f"There is no store in {query.store.folder}. Load traces with `sawtooth ingest`, or name one with --store.")
