"""Results go to standard output or a file; progress and warnings go to standard error."""

import os
import sys
from pathlib import Path

from sawtooth_ingest.errors import InputError
from sawtooth_reports.escape import printable

ALERT_REACHED, BAD_INPUT, FAILED = 1, 2, 3


def warn(message: str) -> None:
    print(printable(message), file=sys.stderr)


def write(content: str | bytes, output: Path | None = None) -> None:
    data = content if isinstance(content, bytes) else printable(content).encode(errors="replace")
    if output is None or str(output) == "-":
        _write_to_standard_output(data)
    elif not output.parent.is_dir():
        raise InputError(f"{output} cannot be written, because there is no folder {output.parent}.")
    else:
        try:
            output.write_bytes(data)
        except OSError as error:
            raise OSError(f"{output} cannot be written: {error.strerror}.") from None


def _write_to_standard_output(data: bytes) -> None:
    """A reader that has seen enough, such as `head`, must change neither what is sent nor the exit status."""
    try:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python's flush at exit fails again
        if not isinstance(error, BrokenPipeError):
            raise OSError(f"Standard output cannot be written: {error.strerror}.") from None
