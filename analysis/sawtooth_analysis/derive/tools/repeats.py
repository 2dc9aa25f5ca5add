"""Which tool calls repeat an earlier one, and which of those could not have told the agent anything new."""

import re
from functools import lru_cache
from typing import Literal

import polars as pl

from sawtooth_analysis.columns import EACH_THREAD, attach
from sawtooth_analysis.derive.frames import has_repeats

Effect = Literal["polls", "edits", "runs", "reads"]

# By a word in the tool's name. The first that fits counts, so a list of to-dos that is written is no edit.
_WORDS: dict[Effect | None, str] = {
    "polls": "wait sleep poll watch monitor status progress stdin output time now",
    None: "todo todos plan",
    "edits": "edit write patch replace insert create update delete remove move rename set save send put post add cancel"
    " click press type scroll navigate",
    "runs": "bash shell exec command terminal agent delegate",
    "reads": "read view cat open get list ls glob grep search find fetch lookup query",
}
_COMMANDS: dict[Effect, str] = {
    "reads": r"cat|sed|nl|head|tail|rg|grep|ls|find|wc|git (diff|log|show|status|grep|blame)",
    "polls": r"sleep|watch|date|gh run",
    "edits": r".* (-i|>)|mv|cp|rm|tee|patch|git (apply|checkout|merge|pull|rebase|reset|restore|stash|switch)",
}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_SAME_SIZE = 0.01  # results that hold a time or an id differ by a few characters


@lru_cache(10_000)
def effect_of(tool: str | None, target: str | None) -> Effect | None:
    """None if the tool's name does not say."""
    words = {word.lower() for word in _WORD.findall(tool or "")}
    effect = next((effect for effect, known in _WORDS.items() if words.intersection(known.split())), None)
    if effect == "runs" and target:
        return next((effect for effect, command in _COMMANDS.items() if re.fullmatch(command, target)), "runs")
    return effect


def with_repeats(calls: pl.DataFrame) -> pl.DataFrame:
    """Add `read_only`, `repeated` and `redundant`. The last two are null where the arguments are unknown.

    `calls` are in order of thread and time. A repeat may tell something new if it polls, if the earlier call failed or
    gave a result of another size, or if an edit or a wait came between. Any other command, or a turn of the user's, may
    have changed things too. That counts unless the result of a tool other than a shell is known to be the same size.
    """
    kinds = calls["tool", "target"].unique()
    effects = [
        pl.Series("effect", [effect_of(*kind) for kind in kinds.iter_rows()], pl.String),
        pl.Series("is_shell", [effect_of(tool, None) == "runs" for tool in kinds["tool"]], pl.Boolean),
    ]
    calls = attach(calls, kinds.hstack(effects), kinds.columns, nulls_equal=True)
    effect, size = pl.col("effect"), pl.col("result_chars")
    file = pl.when(~pl.col("is_shell")).then(pl.col("target").str.extract(r"([^/]*\w\.\w+)$"))

    is_known = pl.col("arguments_hash").is_not_null()
    calls = calls.with_columns(read_only=effect.eq_missing("reads"), repeated=pl.when(is_known).then(False))
    if not has_repeats(calls["arguments_hash"]):
        return calls.with_columns(redundant="repeated")

    def so_far(is_event: pl.Expr, *by: pl.Expr) -> pl.Expr:
        """How many came before this call."""
        events = is_event.fill_null(False).cast(pl.Int64)
        return (events.cum_sum().over(*by) if by else events.cum_sum()) - events

    # An edit of one file does not change another.
    reads_file, edits = (effect == "reads") & file.is_not_null(), effect == "edits"
    edits_of_file = so_far(edits, EACH_THREAD, file) + so_far(edits & file.is_null())
    calls = calls.with_columns(
        same=pl.struct(EACH_THREAD, "tool", "arguments_hash").hash(),
        edits=pl.when(reads_file).then(edits_of_file).otherwise(so_far(edits | (effect == "polls"))),
        disturbances=so_far(effect == "runs") + pl.col("turn").fill_null(0),
        is_edit=edits.fill_null(False),
        is_run=(effect == "runs").fill_null(False),
    )

    # The place of the last call that is the same. Sorting is quicker than so many small windows.
    order, same = pl.arg_sort_by("same", maintain_order=True), pl.col("same").sort()
    last_same = calls.select(pl.when(same == same.shift()).then(order.shift()).gather(order.arg_sort())).to_series()

    def earlier(value: pl.Expr) -> pl.Expr:
        return value.gather(last_same)

    repeated = pl.when(is_known).then(pl.lit(last_same).is_not_null())
    is_unedited = pl.col("edits") == earlier(pl.col("edits") + pl.col("is_edit"))
    is_undisturbed = pl.col("disturbances") == earlier(pl.col("disturbances") + pl.col("is_run"))
    is_same_size = (size - earlier(size)).abs() <= _SAME_SIZE * size
    is_same = is_same_size.fill_null(is_undisturbed) & (is_undisturbed | ~pl.col("is_shell"))
    is_idle = is_same & is_unedited & effect.ne_missing("polls") & ~earlier(pl.col("failed")).fill_null(False)
    is_same_call = pl.when("is_partly_known").then(None).otherwise(True)
    return calls.with_columns(
        repeated=repeated, redundant=pl.when(repeated).then(is_idle & is_same_call).otherwise(repeated)
    )
