"""Follow each thread's prompts from step to step. Each depends on the one before, so this is plain Python."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import groupby, starmap
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from sawtooth_analysis.columns import THREAD
from sawtooth_analysis.derive.content.edits import (
    HASH,
    ROLE,
    Edit,
    Prompt,
    earlier_histories,
    find_distant_edit,
    find_edit,
)
from sawtooth_ingest.schema import Role, Wording

FILLINGS = {
    "system": (Role.SYSTEM, Role.REMINDER),
    "tool_definition": (Role.TOOLS,),
    "user": (Role.USER,),
    "assistant": (Role.ASSISTANT, Role.CALL),
    "tool_result": (Role.RESULT,),
    "summary": (Role.SUMMARY,),
}
USUAL_TOKENS_PER_BYTE = 0.25
_MIN_HIDDEN_EDITS = 3
_READINGS = {
    **dict.fromkeys((*THREAD, "content_gap", "edit"), pl.String),
    **dict.fromkeys(("is_compared", "edit_is_certain", "instruction_kept", "is_sealed"), pl.Boolean),
    **dict.fromkeys(
        ("step", "shown_step", "stale_bytes", "new_result_bytes", *(f"{name}_bytes" for name in FILLINGS)), pl.Int64
    ),
}


class _Step(NamedTuple):
    task_id: str
    thread: str
    step: int
    context_tokens: int | None
    parts: bytes | None
    content_gap: str | None
    compacts_on_server: bool


def read_content(steps: pl.DataFrame, stale_steps: int) -> pl.DataFrame:
    """A row for each step whose span has content: why it is of no use, or what fills it and what was edited.

    `is_compared` says that the step before has a whole prompt too. `shown_step` is the step that this one
    extends, where that is not the step before.
    """
    on_server = pl.col("compaction_input_tokens").is_not_null() | pl.col("compaction_kind").eq_missing("summary")
    captured = steps.filter(pl.col("parts").is_not_null() | pl.col("content_gap").is_not_null())
    rows = captured.with_columns(compacts_on_server=on_server).select(_Step._fields).iter_rows()
    threads = groupby(starmap(_Step, rows), key=lambda step: (step.task_id, step.thread))
    readings = [reading for _, thread in threads for reading in _read_thread(list(thread), stale_steps)]
    return pl.DataFrame(readings, _READINGS)


def _read_thread(steps: list[_Step], stale_steps: int) -> Iterator[dict[str, Any]]:
    thread = _Thread(stale_steps)
    readings = [thread.read(step) for step in steps]
    is_partial = thread.shows_only_latest() or 2 * sum(r.get("content_gap") == "partial" for r in readings) >= len(
        steps
    )
    for step, reading in zip(steps, readings, strict=True):
        place = {"task_id": step.task_id, "thread": step.thread, "step": step.step}
        yield place | ({"content_gap": "partial"} if is_partial and step.parts else reading)


@dataclass
class _Thread:
    stale_steps: int
    last: tuple[_Step, Prompt] | None = None
    instruction: set[int] = field(default_factory=set)
    summaries: set[int] = field(default_factory=set)
    may_hide_summary: bool = False  # one may be there that is not among `summaries`
    usually_rewritten: int = 0
    histories: dict[int, int] = field(default_factory=dict)  # the step that sent each, by its hash
    left: set[int] = field(default_factory=set)  # the steps that the next one did not extend
    growths: list[tuple[Edit, int]] = field(default_factory=list)  # with the change in tokens

    def read(self, step: _Step) -> dict[str, Any]:
        if step.parts is None:
            return {"content_gap": step.content_gap}
        if step.compacts_on_server:
            return {"content_gap": "provider"}  # the span shows what was sent, not what the model then read
        prompt = Prompt(step.parts)
        is_compared = self.last is not None and self.last[0].step == step.step - 1
        edit, shown_step = self._edit(step, prompt, is_compared)
        self.histories[hash(prompt.packed_history)] = step.step
        self.last = step, prompt
        parts = prompt.parts
        roles = parts["role"]
        if self.summaries:
            is_summary = np.isin(parts["hash"], list(self.summaries))
            self.summaries = set(parts["hash"][is_summary].tolist())
            roles = np.where(is_summary, Role.SUMMARY, roles)
        sizes = np.bincount(roles, parts["size"], len(Role)).tolist()
        is_reply = (roles == Role.ASSISTANT) | (roles == Role.CALL)
        replies = np.flatnonzero(is_reply[1:] & ~is_reply[:-1])
        stale_end = replies[-self.stale_steps] + 1 if len(replies) >= self.stale_steps else 0
        has_summary = bool((roles == Role.SUMMARY).any())
        return {
            "edit": edit.kind,
            "shown_step": shown_step,
            "is_compared": is_compared,
            "edit_is_certain": edit.is_certain,
            "instruction_kept": self._instruction_kept(prompt, has_summary),
            "is_sealed": has_summary and bool((parts["wording"][roles == Role.SUMMARY] == Wording.SEALED).any()),
            "stale_bytes": int(parts["size"][:stale_end][roles[:stale_end] == Role.RESULT].sum()),
            "new_result_bytes": edit.added_results if is_compared else None,
            **{f"{name}_bytes": int(sum(sizes[role] for role in own)) for name, own in FILLINGS.items()},
        }

    def _edit(self, step: _Step, prompt: Prompt, is_compared: bool) -> tuple[Edit, int | None]:
        if self.last is None:
            self.instruction = _instruction(prompt) if step.step == 1 else set()
            return Edit(), None
        last_step, last_prompt = self.last
        if is_compared:
            edit = find_edit(last_prompt, prompt, self.usually_rewritten)
            if edit.removed and (earlier := self._extended(prompt)) not in (None, last_step.step):
                self.left.add(last_step.step)
                return Edit(), earlier
            if step.context_tokens and last_step.context_tokens:
                self.growths.append((edit, step.context_tokens - last_step.context_tokens))
        else:
            edit = find_distant_edit(last_prompt, prompt)
        if edit.kind is None:
            self.usually_rewritten = edit.rewritten
            self.instruction -= edit.lost  # what goes without a compaction was a reminder
        self.summaries |= edit.summaries
        self.may_hide_summary |= edit.kind in ("summary", "unknown") and not edit.summaries
        return edit, None

    def _extended(self, prompt: Prompt) -> int | None:
        """A window that slides also adds the last results to an early prompt, but to one that was extended before."""
        for history, adds_results in earlier_histories(prompt):
            earlier = self.histories.get(hash(history))
            if earlier is not None and (earlier in self.left or not adds_results):
                return earlier
        return None

    def _instruction_kept(self, prompt: Prompt, has_summary: bool) -> bool | None:
        present = [hashed in prompt.parts["hash"] for hashed in self.instruction]
        if not present or any(present) != all(present):
            return None
        return True if all(present) else None if has_summary or self.may_hide_summary else False

    def shows_only_latest(self) -> bool:
        """Messages keep leaving the spans, but the context grows as if they had stayed."""
        plain = [(edit.added, grown) for edit, grown in self.growths if not edit.removed]
        added, grown = (sum(column) for column in zip((0, 0), *plain, strict=True))
        rate = grown / added if added and grown > 0 else USUAL_TOKENS_PER_BYTE
        stayed = [
            grown > max(rate * (edit.added - edit.removed / 2), 0)
            for edit, grown in self.growths
            if edit.removed
            and edit.removed >= edit.added / 2
            and not edit.is_announced
            and (edit.kind or edit.removed > edit.rewritten)
        ]
        return sum(stayed) > len(stayed) / 2 and sum(stayed) >= min(_MIN_HIDDEN_EDITS, len(self.growths))


def _instruction(first: Prompt) -> set[int]:
    """What the user said last before the first step. Earlier messages are examples, or an earlier conversation."""
    runs = groupby(reversed(first.history), key=lambda entry: entry[ROLE])
    return next(({entry[HASH] for entry in run} for role, run in runs if role == Role.USER), set())
