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
        rows = self._jump(np.where(mask, self._rows, self._parent)) if mask.any() else self._rows
        return pl.Series(rows).set(pl.Series(~mask[rows]), None)

    def above(self, wanted: pl.Series) -> pl.Series:
        """As `nearest`, but never the span itself."""
        return self.nearest(wanted).gather(self._parent).set(pl.Series(~self._has_parent), None)

    def inherit(self, values: pl.Series) -> pl.Series:
        return values.gather(self.nearest(values.is_not_null())) if 0 < values.count() < len(values) else values


def place(spans: pl.DataFrame) -> pl.DataFrame:
    """Number the spans in `row`, in an order that does not depend on arrival, and say what encloses each."""
    spans = spans.sort("trace", "start_ns", "span_id").with_columns(row=pl.int_range(pl.len()))
    parents = spans.select("trace", parent_id="span_id", parent="row")
    spans = spans.join(parents, on=("trace", "parent_id"), how="left", maintain_order="left")
    # Set where the trace is cut off above: the id of the span that never came.
    spans = spans.with_columns(missing_parent=spans["parent_id"].gather(Tree(spans["parent"]).top()))
    spans = _without_leaked_parents(_with_orphans_adopted(spans))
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
        trace_spans=pl.len().over("trace"),
    )


def _with_orphans_adopted(spans: pl.DataFrame) -> pl.DataFrame:
    """The children of a lost span go to the innermost agent, or else root, that ran all through them."""
    own = spans.select("row", "trace", "parent_id", "parent", "kind", "start_ns", "end_ns", "signal").filter(
        signal="span"
    )
    orphans = own.filter(pl.col("parent_id").is_not_null(), pl.col("parent").is_null(), pl.col("kind") != "agent")
    if orphans.is_empty():
        return spans
    guardians = (
        orphans.group_by("trace", "parent_id")
        .agg("row", since=pl.col("start_ns").min(), until=pl.col("end_ns").max())
        .join(own.filter((pl.col("kind") == "agent") | pl.col("parent_id").is_null()), on="trace", suffix="_above")
        .filter(pl.col("start_ns") <= pl.col("since"), pl.col("end_ns") >= pl.col("until"))
        .sort(pl.col("end_ns") - pl.col("start_ns"), "row_above")
        .unique(("trace", "parent_id"), keep="first")
    )
    return spans.update(guardians.select("row", parent="row_above").explode("row"), on="row")


def _without_leaked_parents(spans: pl.DataFrame) -> pl.DataFrame:
    """A span whose context was never closed gets what follows it as children. Those move up beside it.

    A tool may start an agent that outlives it, so it has leaked only if it is itself the child of a finished call.
    """
    parent = pl.col("parent")

    def of_parent(column: str) -> pl.Expr:
        return pl.col(column).gather(parent)

    def differs(column: str) -> pl.Expr:
        return pl.col(column).ne_missing(of_parent(column))

    is_late = (pl.col("signal") == "span") & (pl.col("start_ns") >= of_parent("end_ns"))
    # A wrapper of a stream may end before the request begins.
    is_another = differs("input_tokens") & (differs("response_id") | pl.col("response_id").is_null())
    after_call = (
        is_late & is_another & of_parent("kind").is_in(("call", "unlabelled")) & (of_parent("input_tokens") > 0)
    )
    after_tool = is_late & (of_parent("kind") == "tool") & after_call.gather(parent)
    has_moved = (after_call | after_tool).fill_null(False)
    if not (spans.select(is_late.any()).item() and (moves := spans.select(has_moved).to_series()).any()):
        return spans
    tree = Tree(spans["parent"])
    has_leaked = spans["row"].is_in(spans["parent"].filter(moves).implode())
    return spans.with_columns(parent=pl.when(moves).then(tree.above(~has_leaked)).otherwise(parent))
