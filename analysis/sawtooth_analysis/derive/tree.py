"""Walks from every span at once towards the root of its trace."""

import numpy as np
import numpy.typing as npt
import polars as pl

Rows = npt.NDArray[np.int64]
_NO_ROW, _FALSE = pl.Series([None], dtype=pl.Int64), pl.Series([False])


class Tree:
    """Spans by row number. Every walk doubles its stride, so depth costs its logarithm and a cycle cannot hang."""

    def __init__(self, parents: pl.Series) -> None:
        self._rows = np.arange(len(parents))
        known = parents.to_numpy()  # null becomes NaN
        self._parent: Rows = np.where(np.isnan(known), self._rows, known).astype(np.int64)
        ends = self._jump(self._parent)  # roots, and the spans on a cycle
        self._parent[ends] = ends
        self._has_parent = self._parent != self._rows

    def _jump(self, pointers: Rows) -> Rows:
        for _ in range(len(pointers).bit_length()):
            further = pointers[pointers]
            if np.array_equal(further, pointers):
                break
            pointers = further
        return pointers

    def depth(self) -> Rows:
        depth: Rows = self._has_parent.astype(np.int64)
        pointers = self._parent
        while depth[pointers].any():
            depth, pointers = depth + depth[pointers], pointers[pointers]
        return depth

    def top(self) -> pl.Series:
        return pl.Series(self._jump(self._parent))

    def above(self, wanted: pl.Series, boundary: pl.Series | None = None) -> pl.Series:
        """For each span, the row of its closest wanted ancestor. Null if there is none, or a `boundary` comes first."""
        mask = _as_mask(wanted)
        rows = self._climb(mask if boundary is None else mask | _as_mask(boundary))[self._parent]
        return pl.Series(rows).zip_with(pl.Series(mask[rows] & self._has_parent), _NO_ROW)

    def inherit(self, values: pl.Series) -> pl.Series:
        return values[self._climb(values.is_not_null().to_numpy())] if 0 < values.count() < len(values) else values

    def _climb(self, stops: npt.NDArray[np.bool_]) -> Rows:
        return self._jump(np.where(stops, self._rows, self._parent)) if stops.any() else self._rows


def _as_mask(wanted: pl.Series) -> npt.NDArray[np.bool_]:
    return wanted.zip_with(wanted, _FALSE).to_numpy()
