"""Finds the JSON values in text: lines, indented documents, or objects amid other output.

The items of an outermost array are records of their own, so such a file can be of any size.
"""

import re
from collections.abc import Iterator
from typing import Literal

import msgspec

from sawtooth_ingest.formats import limits
from sawtooth_ingest.formats.containers.source import Source
from sawtooth_ingest.formats.record import Record

_CONTENT = re.compile(rb"[^\s,\]]")
_ARRAY_OF_OBJECTS = re.compile(rb'\[\s*+(?:\[\s*+)?\{\s*+"')
# Lines of a log often start with a bracket too, and are skipped together.
_OPENING = rb'(?:\{\s*+["}]|\[\s*+[\[{\]])'
_OBJECT = re.compile(rb'\{\s*+["}]')
# The console exporter does not start a new line if the program left one open.
_CONSOLE_SPAN = rb'\{(?<!\A\{)(?<!": \{)[ \t]*+[\r\n]{1,3} {4}"(?:name|body)": '
# Python and JavaScript write these, and msgspec refuses them. Each stand-in has the same length.
_STAND_INS = {b"NaN": b"111", b"Infinity": b"11111111", b"\\ud": b"\\u0", b"\\uD": b"\\u0"}
_NEEDS_STAND_IN = re.compile(b"|".join(map(re.escape, _STAND_INS)))
_SKIM = msgspec.json.Decoder(msgspec.Raw)
_UNCHECKED_LINE_BYTES = 32 * limits.MB

_State = Literal["whole", "damaged", "open"]


def split(source: Source, line: int = 1) -> Iterator[Record]:
    indent, starts_line = b"", True
    most = min(_UNCHECKED_LINE_BYTES, limits.MAX_RECORD_BYTES)
    item = 0  # counts from 1 inside an outermost array
    is_first = line == 1  # no earlier value shows that the file is a series of them
    while True:
        # Nearly every record is a plain line, and those are spared the rest.
        while starts_line and not item and (content := source.take_line(b'{"', b"}\n", most)):
            yield Record("json", f"line {line}", content)
            line, is_first = line + 1, False
        gap = source.take(source.distance_to(_CONTENT))
        if b"\n" in gap:
            line, starts_line = line + gap.count(b"\n"), True
        if starts_line:
            indent = gap.rpartition(b"\n")[2][:64]
        if item and b"]" in gap:
            item, is_first = 0, False
        place = f"line {line}, item {item}" if item else f"line {line}"
        ending: Literal["cut", "unfinished"] = "cut" if is_first else "unfinished"

        head = source.peek(256)
        if not head:
            if item:
                yield Record(ending, place)
            return
        if not item and _ARRAY_OF_OBJECTS.match(head):
            source.take(1)
            item, starts_line = 1, False
            continue
        if starts_line and not item and (size := _object_line(source, most)):
            yield Record("json", place, source.take(size))
            line, is_first = line + 1, False
            continue

        state, size = _measure(source) if head[0] in b"{[" else ("damaged", 0)
        content = source.take(size if state == "whole" else _damage_length(source, size, indent))
        if state == "whole":
            yield Record("json", place, content)
            item, is_first = item and item + 1, is_first and item > 0
        else:
            is_ended_line = content.endswith(b"\n") and content.count(b"\n") == 1 and not is_first
            is_open = state == "open" and not source.peek(1) and not is_ended_line
            yield Record(ending if is_open else "text", place, content)
            item = 0
        line, starts_line = line + content.count(b"\n"), False


def _object_line(source: Source, most: int) -> int:
    """The length of the next line if it seems to be one object. The decoder checks it in any case."""
    if not _OBJECT.match(source.peek(64)):
        return 0
    size = source.line_length(most)
    return size if bytes(source.peek(size)[-8:]).rstrip().endswith(b"}") else 0


def _measure(source: Source) -> tuple[_State, int]:
    """How the next value ends, and where."""
    for window in source.windows():
        state, size = _skim(window)
        if state == "damaged" and _NEEDS_STAND_IN.search(window[max(0, size - 16) : size + 16]):
            masked = bytes(window)
            for spelling, stand_in in _STAND_INS.items():
                masked = masked.replace(spelling, stand_in)
            state, size = _skim(masked)
        # A fault at the very end may be a word that the window cut in two.
        if state == "whole" or (state == "damaged" and size < len(window) - 16):
            break
    return state, size


def _skim(window: bytes | memoryview) -> tuple[_State, int]:
    """msgspec gives the position of a fault only in its message.

    `json.JSONDecoder.raw_decode` gives it properly, but builds every value: on a 40 MB export that takes 1.7 s,
    where this takes 0.03 s.
    """
    try:
        return "whole", len(_SKIM.decode(window))
    except RecursionError:
        return "damaged", 0
    except msgspec.DecodeError as error:
        position = re.search(r"\(byte (\d+)\)", str(error))
        if not position:
            return "open", len(window)
        if "trailing characters" in str(error):
            return "whole", len(_SKIM.decode(window[: int(position[1]) - 1]))
        return "damaged", int(position[1])


def _damage_length(source: Source, fault: int, indent: bytes) -> int:
    """How much to skip: up to a line that starts a value and is indented no further than this one."""
    # A line that breaks off after "[" or ":" takes the next one for its value.
    swallowed = bytes(source.peek(fault)).rfind(b"\n" + indent + b"{")
    if swallowed > 0:
        return swallowed
    return source.distance_to(re.compile(rb"[\r\n][ \t]{0,%d}%s|%s" % (len(indent), _OPENING, _CONSOLE_SPAN)))
