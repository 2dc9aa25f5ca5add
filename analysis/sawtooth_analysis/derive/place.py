"""Where each span sits in its trace, and what it inherits from the spans above it."""

import polars as pl

from sawtooth_analysis.columns import attach, with_constants_folded
from sawtooth_analysis.derive.tree import Tree

_INHERITED = ("agent", "agent_run", "node", "role", "conversation_id", "version")


def place(spans: pl.DataFrame) -> pl.DataFrame:
    """Number the spans in `row`, in an order that does not depend on arrival, and add their ancestry."""
    spans = spans.sort("trace", "start_ns", "span_id").with_columns(row=pl.int_range(pl.len()))
    links = spans["row", "trace", "parent_id", "kind", "signal", "start_ns", "end_ns", "input_tokens", "response_id"]
    holders = spans.select("trace", parent_id="span_id", parent="row")
    holders = holders.filter(pl.col("parent_id").is_in(links["parent_id"].unique().implode()))  # few, so a quick join
    links = attach(links, holders, ("trace", "parent_id"))
    # Set where the trace is cut off above: the id of the span that never came.
    missing_parent = links["parent_id"].gather(Tree(links["parent"]).top())
    parents = _without_leaked_parents(_with_orphans_adopted(links) if missing_parent.count() else links)
    tree, kind = Tree(parents), spans["kind"]
    is_call = (kind == "call") | (kind == "unlabelled")
    is_tool, is_agent, is_compaction = kind == "tool", kind == "agent", kind == "compaction"
    outermost_name = spans["agent"].set(tree.above(spans["agent"].is_not_null()).is_not_null(), None)
    placed = spans.with_columns(
        *(tree.inherit(spans[column]) for column in _INHERITED),
        parent=parents,
        missing_parent=missing_parent,
        depth=pl.Series(tree.depth()),
        outer_agent=tree.inherit(outermost_name),
        agent_row=tree.above(is_agent),
        tool_row=tree.above(is_tool),
        wrapper_row=tree.above(is_call, is_tool | is_agent | is_compaction),  # a span that reports the same request
        host_row=tree.above(is_call, is_tool),  # a call in whose course this span merely ran
        same_tool_row=tree.above(is_tool, is_call | is_agent),
        in_compaction=pl.lit(tree.above(is_compaction)).is_not_null(),
        outer_error_kind=pl.col("error_kind").gather(tree.above(spans["error_kind"] != "rejected")),
        trace_number=pl.col("trace").rle_id().cast(pl.Int64),
        trace_spans=pl.len().over(pl.col("trace").rle_id()),
    )
    return with_constants_folded(placed)


def _with_orphans_adopted(spans: pl.DataFrame) -> pl.DataFrame:
    """The children of a lost span go to the innermost agent, or else root, that ran all through them."""
    own = spans.filter(signal="span")
    orphans = own.filter(pl.col("parent_id").is_not_null(), pl.col("parent").is_null(), pl.col("kind") != "agent")
    if orphans.is_empty():
        return spans
    adopted = (
        orphans.group_by("trace", "parent_id")
        .agg("row", since=pl.col("start_ns").min(), until=pl.col("end_ns").max())
        .join(own.filter((pl.col("kind") == "agent") | pl.col("parent_id").is_null()), on="trace", suffix="_above")
        .filter(pl.col("start_ns") <= pl.col("since"), pl.col("end_ns") >= pl.col("until"))
        .sort(pl.col("end_ns") - pl.col("start_ns"), "row_above")
        .unique(("trace", "parent_id"), keep="first")
    )
    return spans.update(adopted.select("row", parent="row_above").explode("row"), on="row")


def _without_leaked_parents(spans: pl.DataFrame) -> pl.Series:
    """A span whose context was never closed gets what follows it as children. Those move up beside it.

    A tool may start an agent that outlives it, so it has leaked only if it is itself the child of a finished call.
    """
    parent = pl.col("parent")

    def of_parent(column: str) -> pl.Expr:
        return pl.col(column).gather(parent)

    def differs(column: str) -> pl.Expr:
        return pl.col(column).ne_missing(of_parent(column))

    is_late = (pl.col("signal") == "span") & (pl.col("start_ns") >= of_parent("end_ns"))
    if not spans.select(is_late.any()).item():
        return spans["parent"]
    # A wrapper of a stream may end before the request begins.
    is_another = differs("input_tokens") & (differs("response_id") | pl.col("response_id").is_null())
    after_call = (
        is_late & is_another & of_parent("kind").is_in(("call", "unlabelled")) & (of_parent("input_tokens") > 0)
    )
    after_tool = is_late & (of_parent("kind") == "tool") & after_call.gather(parent)
    moves = spans.select((after_call | after_tool).fill_null(False)).to_series()
    has_leaked = spans["row"].is_in(spans["parent"].filter(moves).implode())
    return Tree(spans["parent"]).above(~has_leaked).zip_with(moves, spans["parent"])
