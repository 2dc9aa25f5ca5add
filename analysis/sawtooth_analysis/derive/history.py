"""Which earlier prompt does each step extend? A fall in context is a cut only if there is none to explain it.

The answer depends on the answers before it, so this is plain Python, run only on the steps that raise the question.
"""

from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter

import msgspec
import numpy as np
import numpy.typing as npt
import polars as pl

from sawtooth_analysis.columns import EACH_THREAD, IDLE_SECONDS, IS_MAIN, IS_UNDERCOUNTED, THREAD, attach
from sawtooth_analysis.derive.content.reading import USUAL_TOKENS_PER_BYTE

# The least fall that counts with no other evidence. Clearing tool results typically cuts a fifth.
FALL = 0.15
_FALL_AT_NEW_TURN = 0.2
_FALL_AT_NEW_MODEL = 0.3  # the same text is up to a quarter fewer tokens on another model
SLIGHT_FALL = 0.05
_MIN_FREED_TOKENS = 1_500  # short prompts differ by less than this for all sorts of reasons
_SAME_TOKENS = 500  # what two prompts differ by when only the user's message does
BLOCK_TOKENS = 256  # caches work in blocks, so a read stops a little short of the prompt
_MESSAGE_TOKENS = 3_000  # the most that is taken for one new message
_MAX_SUMMED_STEPS = 3  # in a row
_LOOKBACK = 2_000  # steps
THINKING = pl.coalesce("reasoning_tokens", "extra_output_tokens")


class _Step(msgspec.Struct, gc=False):
    """A step, beside the last one before it whose context is known. `at` and its like count such steps."""

    at: int
    first_at: int
    recorded_at: int | None  # the step that it extends, by the messages or by the recorded parent
    context: int
    read: int
    before: int
    is_told: bool  # a marker, a summariser or the messages show a compaction here
    is_reset: bool
    new_turn: bool
    new_run: bool
    new_model: bool
    after_pause: bool
    turn_at: int  # where the turn of the step before began
    thinking: int  # the most that can have left the prompt with that turn
    thinking_is_known: bool
    standing_fall: float | None  # where the messages are intact, the most that a shorter system prompt explains
    usual_opening: int | None
    usual_trigger: int | None


def is_fall(before: int, after: int, share: float = FALL) -> bool:
    return before - after >= max(share * before, _MIN_FREED_TOKENS)


def reads_history(read: int, opening: int) -> bool:
    """More came from the cache than the opening prefix, which is all that a summary leaves there."""
    return read > 1.1 * opening + 4 * BLOCK_TOKENS


def is_summed(before: int, context: int, read: int, after: int, after_read: int) -> bool:
    """The count adds up several passes over one history, which the next step takes up from where it was."""
    passes = context // max(before, 1)
    if passes < 2 or not before <= after < context / 1.5 or 0 < after_read < before - BLOCK_TOKENS:
        return False
    return read > 1.5 * before or (passes <= 3 and context <= 1.02 * passes * after and after <= 1.25 * before)


def follow_histories(steps: pl.DataFrame, usual: pl.DataFrame) -> pl.DataFrame:
    """Add `extends_step`, and `is_cut` where only the sizes show a compaction.

    A context that sums passes becomes unknown. `usual` is from `source.usual_sizes`.
    """
    measured = _describe(steps, usual)
    context, before, at = pl.col("context"), pl.col("before"), pl.col("at")
    is_in_question = pl.any_horizontal(
        context < before,
        pl.col("read") > before + pl.col("reply").shift() + BLOCK_TOKENS,
        pl.col("recorded_at") != at - 1,
        "is_reset",
    )
    asked = measured.filter(is_in_question, at > pl.col("first_at")).select(_Step.__struct_fields__)
    contexts, reads, replies, new_turns, is_last = (
        measured[name].to_numpy() for name in ("context", "read", "reply", "new_turn", "is_last")
    )
    links: dict[int, int | None] = {}
    cuts: list[int] = []
    summed: list[int] = []
    for first, own in groupby(map(_Step, *map(pl.Series.to_list, asked)), attrgetter("first_at")):
        thread = _Thread(first, contexts, reads, replies, new_turns, is_last)
        for step in own:
            thread.follow(step)
        links |= thread.links
        cuts += thread.cuts
        summed += thread.summed

    def is_among(places: list[int]) -> pl.Expr:
        return pl.col("row").is_in(measured["row"].gather(pl.Series(places, dtype=pl.Int64)).implode())

    linked = pl.DataFrame(
        {
            "row": measured["row"].gather(pl.Series(list(links), dtype=pl.Int64)),
            "extends_step": measured["step"].gather(pl.Series(list(links.values()), dtype=pl.Int64)),
        }
    )
    return steps.with_columns(
        extends_step=pl.when(pl.col("step") > 1, ~pl.col("is_reset") | pl.col("is_told")).then(pl.col("step") - 1),
        is_cut=is_among(cuts),
        context_tokens=pl.when(~is_among(summed)).then("context_tokens"),
    ).update(linked, on="row", include_nulls=True)


def _describe(steps: pl.DataFrame, usual: pl.DataFrame) -> pl.DataFrame:
    """The steps whose context is known, with the fields of `_Step`."""
    at, context, step = pl.col("at"), pl.col("context"), pl.col("step")
    named = pl.col("response_id").is_in(steps["previous_response_id"].drop_nulls().implode())
    parents = steps.filter(named).unique((*THREAD, "response_id"), keep="none")
    parents = parents.select(*THREAD, previous_response_id="response_id", parent_step="step")
    turn = pl.col("turn")
    # Some emitters write zero where the provider does not count thinking apart.
    stated = THINKING.fill_null(0)
    thinking = pl.when(stated.sum().over(turn) > 0).then(stated).otherwise(pl.col("reply_tokens").fill_null(0))
    measured = (
        steps.with_columns(turn=(pl.col("new_turn") | (step == 1)).cum_sum())
        .with_columns(thinking=thinking)
        .pipe(attach, parents, (*THREAD, "previous_response_id"))
        .join(usual, on=("service", "outer_agent", "model"), how="left", maintain_order="left", nulls_equal=True)
        .select(
            *("row", *THREAD, "step", "new_turn", "model", "start_ns", "trace", "agent_row", "standing_fall"),
            pl.when(IS_MAIN).then(pl.col("usual_opening", "usual_trigger")),
            # Running totals, because where steps lack usage a fall shows late.
            pl.col("is_told", "is_reset").cum_sum(),
            turn=turn,
            context="context_tokens",
            read=pl.col("context_read_tokens").fill_null(0),
            reply=pl.col("reply_tokens").fill_null(0),
            thinking=pl.col("thinking").cum_sum().over(turn),
            undercounted=IS_UNDERCOUNTED.fill_null(False).cum_max().over(turn),
            recorded_step=pl.coalesce("shown_step", pl.when(pl.col("parent_step") < step).then("parent_step")),
        )
        .drop_nulls("context")
        .with_columns(at=pl.int_range(pl.len()), number=EACH_THREAD)
    )
    recorded = measured.select("number", recorded_step="step", recorded_at="at")
    # What a turn drops of itself cannot take the context below where the turn began. Some drop older thinking too.
    droppable = pl.max_horizontal(context - context.cum_min().over("turn"), 0.3 * context).cast(pl.Int64)
    new_turn = pl.col("turn").diff().fill_null(0) > 0
    return measured.join(recorded, on=("number", "recorded_step"), how="left", maintain_order="left").with_columns(
        pl.col("is_told", "is_reset").diff() > 0,
        first_at=at.first().over("number"),
        is_last=pl.col("number").ne_missing(pl.col("number").shift(-1)),
        before=context.shift(),
        new_turn=new_turn,
        new_run=pl.col("agent_row").ne_missing(pl.col("agent_row").shift())
        & (pl.col("trace") == pl.col("trace").shift()),
        new_model=(pl.col("model") != pl.col("model").shift()).fill_null(False),
        after_pause=pl.col("start_ns").diff() > IDLE_SECONDS * 10**9,
        turn_at=at.first().over("turn").shift(),
        thinking=pl.when(new_turn).then(pl.min_horizontal("thinking", droppable).shift()).otherwise(0),
        thinking_is_known=~new_turn | ~pl.col("undercounted").shift(),
        standing_fall=2 * USUAL_TOKENS_PER_BYTE * pl.col("standing_fall"),
    )


@dataclass
class _Thread:
    first: int
    contexts: npt.NDArray[np.int64]  # these five cover every thread
    reads: npt.NDArray[np.int64]
    replies: npt.NDArray[np.int64]
    new_turns: npt.NDArray[np.bool_]
    is_last: npt.NDArray[np.bool_]
    links: dict[int, int | None] = field(default_factory=dict)  # for the steps that do not extend the one before
    told: dict[int, int] = field(default_factory=dict)  # these two hold the context before each compaction
    cuts: dict[int, int] = field(default_factory=dict)
    summed: list[int] = field(default_factory=list)
    first_turn_cut: int | None = None

    def follow(self, step: _Step) -> None:
        """The evidence, strongest first."""
        at = step.at
        if step.is_told:
            self.told[at] = step.before
        elif step.is_reset:
            self.links[at] = None
        elif step.recorded_at not in (None, at - 1):
            self.links[at] = step.recorded_at
        elif summed := self._summed_steps(step):
            self.summed += summed
        elif 0 < step.before - step.context <= step.thinking or self._goes_back(step):
            return
        elif self._is_cut(step) and not self._trims_last_turn(step):
            self.cuts[at] = step.before

    def _summed_steps(self, step: _Step) -> list[int]:
        for start in range(step.at - 1, max(self.first, step.at - 1 - _MAX_SUMMED_STEPS), -1):
            run, earlier = range(start, step.at), self.contexts[start - 1]
            sums = (is_summed(earlier, self.contexts[at], self.reads[at], step.context, step.read) for at in run)
            if all(sums) and not any(at in self.links for at in run):
                return list(run)
        # With no step to follow, only a read of twice the history shows it.
        is_twice = 1.9 * step.before <= step.read <= step.context <= 2.2 * step.before
        return [step.at] if self.is_last[step.at] and is_twice and self._prompt_read(step) is None else []

    def _opening(self, step: _Step) -> int:
        """A task that was resumed opens with a history."""
        own = int(self.contexts[self.first])
        return step.usual_opening if step.usual_opening and own > 1.5 * step.usual_opening else own

    def _goes_back(self, step: _Step) -> bool:
        """Link a rewind, a fork or another terminal to the prompt that it takes up, and a fresh start to none."""
        if step.recorded_at is not None or step.standing_fall is not None:
            return False
        earlier = self._prompt_read(step)
        if earlier is not None:
            if earlier != step.at - 1:
                self.links[step.at] = earlier
            return True
        sizes = (step.usual_trigger, *(next(reversed(known.values()), None) for known in (self.told, self.cuts)))
        is_at_trigger = any(size and abs(step.before - size) <= SLIGHT_FALL * size for size in sizes)
        if not (step.new_turn or step.new_run) or is_at_trigger or not self._is_cut(step):
            return False
        opening = self._opening(step)
        is_fresh = any(
            size and abs(step.context - size) <= min(_SAME_TOKENS, 0.05 * size)
            for size in (opening, step.usual_opening)
        )
        # It may also go back to before the first step that was traced.
        is_all_read = reads_history(step.read, opening) and step.context - step.read <= _MESSAGE_TOKENS
        if is_fresh or is_all_read or (step.new_run and step.context <= 1.05 * opening):
            self.links[step.at] = None
        elif not step.read and (again := self._turn_of_same_size(step)) is not None:
            self.links[step.at] = again - 1
        return step.at in self.links

    def _prompt_read(self, step: _Step) -> int | None:
        """The earlier prompt that came whole from the cache, and to which this one adds no more than a step would."""
        # Within a turn, a summary may keep the task's own first prompt, however long that is.
        opening = self._opening(step) if step.new_turn or self.links else self.contexts[self.first]
        if not reads_history(step.read, opening):
            return None
        start = max(self.first, step.at - _LOOKBACK)
        beyond = step.read - self.contexts[start : step.at]
        fits = np.flatnonzero((beyond >= -BLOCK_TOKENS) & (beyond <= self.replies[start : step.at] + BLOCK_TOKENS))
        for at in sorted((start + fits).tolist(), key=lambda at: (abs(beyond[at - start]), -at)):
            was_left = at + 1 in self.links  # nothing has been added to it yet
            if not step.new_turn:
                most = self.contexts[at + 1] - self.contexts[at]  # a fork may run the same tool again
            else:
                most = self.replies[at] + self.new_turns[at + 1] * step.context / 4  # the user may paste a lot
            if was_left or step.context - self.contexts[at] <= most + _MESSAGE_TOKENS:
                return int(at)
        return None

    def _turn_of_same_size(self, step: _Step) -> int | None:
        """An earlier turn that began at this size, where turns are too far apart for that to be chance."""
        start = max(self.first + 1, step.at - _LOOKBACK)
        turns = start + np.flatnonzero(self.new_turns[start : step.at])
        sizes = self.contexts[turns]
        slack = np.minimum(_SAME_TOKENS, np.diff(sizes, append=step.before) / 40)
        alike = turns[abs(sizes - step.context) <= slack].tolist()
        odd = (self.told, self.cuts, self.links)
        return next((at for at in reversed(alike) if not any(at in known for known in odd)), None)

    def _is_cut(self, step: _Step) -> bool:
        """The fall is more than dropped thinking, a shorter system prompt or another tokeniser explain."""
        kept = step.context + step.thinking
        if step.standing_fall is not None and step.before - kept - step.standing_fall < _SAME_TOKENS:
            return False
        least = _FALL_AT_NEW_MODEL if step.new_model else _FALL_AT_NEW_TURN if step.new_turn else FALL
        if is_fall(step.before, step.context, least) and is_fall(step.before, kept, SLIGHT_FALL):
            return True
        # A read of nothing, or one after a pause, proves nothing, since caches expire.
        reads_only_opening = 0 < step.read < 0.75 * step.context and not reads_history(step.read, self._opening(step))
        is_clear = step.thinking_is_known and not (step.new_model or step.after_pause)
        return reads_only_opening and is_clear and step.before - kept >= max(SLIGHT_FALL * step.before, _SAME_TOKENS)

    def _trims_last_turn(self, step: _Step) -> bool:
        """All before the last turn is intact: that turn lost its images or thinking, as every turn does."""
        if not step.new_turn or abs(step.read - self.contexts[step.turn_at]) > BLOCK_TOKENS:
            return False
        if step.turn_at == self.first or not reads_history(step.read, self._opening(step)):
            self.first_turn_cut = step.at if step.turn_at == self.first else None  # a summary would look the same
            return False
        self.cuts.pop(self.first_turn_cut or -1, None)
        return True
