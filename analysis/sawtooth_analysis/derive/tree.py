"""Where each span sits in its trace, and what it inherits from the spans above it."""

import numpy as np
import numpy.typing as npt
import polars as pl

Rows = npt.NDArray[np.int64]
_INHERITED = ("agent", "agent_run", "node", "role", "conversation_id", "version")


class Tree:
    """Spans by row number. Every walk doubles its stride, so depth costs its logarithm and a cycle cannot hang."""

    def __init__(self, parents: pl.Series) -> None:
        self._rows = np.arange(len(parents))
        self._parent: Rows = np.where(parents.is_null().to_numpy(), self._rows, parents.fill_null(0).to_numpy())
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

    def nearest(self, wanted: pl.Series) -> pl.Series:
        """For each span, the row of the closest wanted one: itself or an ancestor. Null if there is none."""
        mask = wanted.fill_null(False).to_numpy()
        rows = self._jump(np.where(mask, self._rows, self._parent))
        return pl.Series(rows).set(pl.Series(~mask[rows]), None)

    def above(self, wanted: pl.Series) -> pl.Series:
        """As `nearest`, but never the span itself."""
        return self.nearest(wanted).gather(self._parent).set(pl.Series(~self._has_parent), None)

    def inherit(self, values: pl.Series) -> pl.Series:
        return values.gather(self.nearest(values.is_not_null()))


def place(spans: pl.DataFrame) -> pl.DataFrame:
    """Number the spans in `row`, in an order that does not depend on arrival, and say what encloses each."""
    spans = spans.sort("trace", "start_ns", "span_id").with_columns(row=pl.int_range(pl.len()))
    parents = spans.select("trace", parent_id="span_id", parent="row")
    spans = spans.join(parents, on=("trace", "parent_id"), how="left", maintain_order="left")
    tree = Tree(spans["parent"])
    kind = spans["kind"]
    is_call = kind.is_in(("call", "unlabelled"))

    def enclosing(wanted: pl.Series, boundary: pl.Series) -> pl.Series:
        rows = tree.above(wanted | boundary)
        return rows.set(~wanted.gather(rows).fill_null(False), None)

    named = spans["agent"].is_not_null()
    outermost_name = spans["agent"].set(tree.above(named).is_not_null(), None)
    compactions = tree.above(kind == "compaction")
    return spans.with_columns(
        *(tree.inherit(spans[column]) for column in _INHERITED),
        depth=pl.Series(tree.depth()),
        outer_agent=tree.inherit(outermost_name),
        agent_row=tree.above(kind == "agent"),
        tool_row=tree.above(kind == "tool"),
        # A call span that reports the same request, and one in whose course this one merely ran.
        wrapper_row=enclosing(is_call, kind.is_in(("tool", "agent", "compaction"))),
        host_row=enclosing(is_call, kind == "tool"),
        same_tool_row=enclosing(kind == "tool", is_call | (kind == "agent")),
        in_compaction=compactions.is_not_null(),
        outer_error_kind=spans["error_kind"].gather(tree.above(spans["error_kind"].ne("rejected"))),
        # Set where the trace is cut off above: the id of the span that never came.
        missing_parent=spans["parent_id"].gather(tree.top()),
        trace_spans=pl.len().over("trace"),
    )
