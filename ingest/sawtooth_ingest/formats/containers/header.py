"""Finds the header of a CSV file, which may have a title above it and any usual separator."""

import csv
from collections.abc import Callable, Iterable
from typing import NamedTuple

WITHIN_LINES = 100


class Header(NamedTuple):
    line: int  # from 1
    delimiter: str
    names: list[str]


def likeliest_header(lines: Iterable[str], likeness: Callable[[list[str]], int]) -> Header:
    """The first of the readings whose names are most like a header."""
    readings = (
        Header(number, delimiter, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)))
        for number, line in zip(range(1, WITHIN_LINES + 1), lines, strict=False)
        if line.strip()
        for delimiter in ",;\t|"
    )
    return max(readings, key=lambda each: (likeness(each.names), len(each.names) > 1), default=Header(1, ",", [""]))
