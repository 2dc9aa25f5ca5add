"""Results go to standard output or a file; progress and warnings go to standard error."""

import os
import re
import sys
from pathlib import Path

import msgspec

from sawtooth_ingest.errors import InputError

ALERT_REACHED, BAD_INPUT, FAILED = 1, 2, 3
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Names from traces must not be able to steer the terminal."""
    return _CONTROL.sub("\N{REPLACEMENT CHARACTER}", text)


def warn(message: str) -> None:
    print(printable(message), file=sys.stderr)


def as_json(result: msgspec.Struct) -> bytes:
    return msgspec.json.format(msgspec.json.encode(result)) + b"\n"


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
