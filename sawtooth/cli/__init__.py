"""The command line. Each command imports what it needs, so that `--help` is quick."""

import atexit
import gc
import os
import sys
from typing import Annotated

import typer

from sawtooth.cli import comparing, lab, loading, pulling, reading, serving, spending
from sawtooth.cli.output import BAD_INPUT, FAILED, warn
from sawtooth_ingest.errors import InputError, StoreError
from sawtooth_ingest.imports import do_without_pandas

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (
    serving.demo,
    loading.ingest,
    pulling.pull,
    loading.outcomes,
    serving.serve,
    reading.report,
    spending.spend,
    spending.show,
    reading.whatif,
    comparing.compare,
    reading.export,
    reading.doctor,
    loading.prune,
    loading.scrub,
    loading.prices,
    lab.simulate,
):
    app.command()(command)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(version("sawtooth-otel"))
        raise typer.Exit


@app.callback()
def _sawtooth(
    context: typer.Context,
    _: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Tell from OpenTelemetry traces whether an agent's context compaction is set right."""
    if context.invoked_subcommand not in ("serve", "demo"):
        do_without_pandas()


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # our matrices are tiny, and idle threads spin
    gc.set_threshold(20_000)  # imports make many objects and no garbage
    atexit.register(gc.freeze)  # spares the exit a search of every library for garbage, which takes 0.1 s
    try:
        app(prog_name="sawtooth")
    except InputError as error:
        warn(str(error))
        sys.exit(BAD_INPUT)
    except (StoreError, OSError) as error:
        warn(str(error))
        sys.exit(FAILED)
    except (SystemExit, KeyboardInterrupt):
        raise
    except BaseException as error:  # a panic in Polars is no Exception
        if os.environ.get("SAWTOOTH_DEBUG"):
            raise
        warn(f"This is a fault in Sawtooth: {error!r}. Set SAWTOOTH_DEBUG=1 to see where, and please report it.")
        sys.exit(FAILED)
