"""Spans of one shape, with what has been read from them so far."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from sawtooth_ingest.span import Span

Cells = dict[str, Any]  # by column


@dataclass
class SpanGroup:
    """A list for each column, in the order of the spans. A whole column takes far less time than its cells singly."""

    spans: list[Span]
    positions: list[int]  # of the spans, among all that were read together
    columns: dict[str, list[Any]] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.spans)

    @cached_property
    def attributes(self) -> dict[str, tuple[Any, ...]]:
        """The values of each. Spans of one shape have the same ones, in the same order."""
        values = zip(*[span.attributes.values() for span in self.spans], strict=True)
        return dict(zip(self.spans[0].attributes, values, strict=True))

    def part(self, rows: list[int]) -> "SpanGroup":
        return SpanGroup([self.spans[at] for at in rows], [self.positions[at] for at in rows])

    def fill(self, **constants: Any) -> None:
        self.columns |= {column: [value] * len(self) for column, value in constants.items()}

    def fill_gaps(self, column: str, values: list[Any]) -> None:
        known = self.columns.get(column)
        self.columns[column] = [b if a is None else a for a, b in zip(known, values, strict=True)] if known else values

    def rows(self, having: str | None = None) -> Iterator[tuple["Row", Span]]:
        """For what takes one span at a time: all of them, or those with a value in the column `having`."""
        marks = self.spans if having is None else self.columns.get(having, ())
        return ((Row(self, at), self.spans[at]) for at, mark in enumerate(marks) if mark)


@dataclass(slots=True)
class Row:
    """One span's cells in a group. A cell that has not been filled is None."""

    group: SpanGroup
    at: int

    def __getitem__(self, column: str) -> Any:
        cells = self.group.columns.get(column)
        return cells and cells[self.at]

    def __setitem__(self, column: str, value: Any) -> None:
        if column not in self.group.columns:
            self.group.fill(**{column: None})
        self.group.columns[column][self.at] = value

    def update(self, cells: Mapping[str, Any] | None = None, **more: Any) -> None:
        for column, value in {**(cells or {}), **more}.items():
            self[column] = value
