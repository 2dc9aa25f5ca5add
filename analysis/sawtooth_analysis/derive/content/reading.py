"""Follow one thread's prompts from step to step: what fills each, and what was edited since the one before."""

from dataclasses import dataclass, field
from itertools import groupby

import msgspec
import numpy as np

from sawtooth_analysis.derive.content.edits import HASH, ROLE, Edit, Prompt, find_distant_edit, find_edit
from sawtooth_analysis.derive.records import Call
from sawtooth_ingest.schema import Role, Wording

FILLINGS = {
    "system": (Role.SYSTEM, Role.REMINDER),
    "tool_definition": (Role.TOOLS,),
    "user": (Role.USER,),
    "assistant": (Role.ASSISTANT, Role.CALL),
    "tool_result": (Role.RESULT,),
    "summary": (Role.SUMMARY,),
}
_USUAL_TOKENS_PER_BYTE = 0.25
_MIN_HIDDEN_EDITS = 3


class Reading(msgspec.Struct, gc=False):
    task_id: str
    thread: str
    step: int
    content_gap: str | None = None  # why the messages are of no use, in which case the rest is unknown
    edit: str | None = None
    edit_is_certain: bool = False
    is_compared: bool = False  # the step before has a whole prompt too
    is_intact: bool = False  # and this one has all of its history
    most_standing_fall: float = 0  # the tokens that a shorter system prompt or fewer tools can have freed
    instruction_kept: bool | None = None
    is_sealed: bool = False  # it holds an encrypted summary
    stale_bytes: int | None = None
    new_result_bytes: int | None = None
    system_bytes: int | None = None
    tool_definition_bytes: int | None = None
    user_bytes: int | None = None
    assistant_bytes: int | None = None
    tool_result_bytes: int | None = None
    summary_bytes: int | None = None

    @property
    def is_trim(self) -> bool:
        return self.edit_is_certain and self.edit != "summary"


def read_thread(steps: list[Call], stale_steps: int) -> dict[Call, Reading]:
    """For each step whose span has content."""
    captured = [step for step in steps if step.parts is not None or step.content_gap]
    if not captured:
        return {}
    thread = _Thread(stale_steps, {step.at for step in steps})
    readings = {step: thread.read(step) for step in captured}
    if thread.shows_only_latest() or 2 * sum(r.content_gap == "partial" for r in readings.values()) >= len(captured):
        readings |= {step: Reading(step.task_id, step.thread, step.step, "partial") for step in captured if step.parts}
    return readings


@dataclass
class _Thread:
    stale_steps: int
    places: set[int]  # the `at` of each step
    last: tuple[Call, Prompt] | None = None  # the latest step with a whole prompt
    standing_bytes: int = 0  # of the last system prompt and tool definitions
    instruction: set[int] = field(default_factory=set)  # these two are hashes of parts
    summaries: set[int] = field(default_factory=set)
    may_hide_summary: bool = False  # one may be there that is not among `summaries`
    usually_rewritten: int = 0
    growths: list[tuple[Edit, int]] = field(default_factory=list)  # with the change in tokens

    def read(self, step: Call) -> Reading:
        place = step.task_id, step.thread, step.step
        if step.parts is None:
            return Reading(*place, step.content_gap)
        if step.compacts_on_server or step.compaction_kind == "summary":
            return Reading(*place, "provider")  # the span shows what was sent, not what the model then read
        prompt = Prompt(step.parts)
        is_compared = self.last is not None and self.last[0].step == step.step - 1
        edit, goes_back = self._edit(step, prompt, is_compared)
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
        filled = {f"{name}_bytes": int(sum(sizes[role] for role in own)) for name, own in FILLINGS.items()}
        before, self.standing_bytes = self.standing_bytes, filled["system_bytes"] + filled["tool_definition_bytes"]
        reading = Reading(
            *place,
            edit=edit.kind,
            edit_is_certain=edit.is_certain,
            is_compared=is_compared,
            is_intact=is_compared and not edit.kind and not goes_back,
            most_standing_fall=2 * _USUAL_TOKENS_PER_BYTE * max(before - self.standing_bytes, 0),
            instruction_kept=self._instruction_kept(prompt, has_summary),
            is_sealed=has_summary and bool((parts["wording"][roles == Role.SUMMARY] == Wording.SEALED).any()),
            stale_bytes=int(parts["size"][:stale_end][roles[:stale_end] == Role.RESULT].sum()),
            new_result_bytes=edit.added_results if is_compared else None,
        )
        return msgspec.structs.replace(reading, **filled)

    def _edit(self, step: Call, prompt: Prompt, is_compared: bool) -> tuple[Edit, bool]:
        """What was edited, and whether the step takes up an earlier prompt in place of the last."""
        if self.last is None:
            self.instruction = _instruction(prompt) if step.step == 1 else set()
            return Edit(), False
        last_step, last_prompt = self.last
        if is_compared:
            edit = find_edit(last_prompt, prompt, self.usually_rewritten)
            is_rewind = step.evidence == "content" and step.parent != last_step.at and step.parent in self.places
            if edit.removed and is_rewind:
                return Edit(), True
            if step.context and last_step.context:
                self.growths.append((edit, step.context - last_step.context))
        else:
            edit = find_distant_edit(last_prompt, prompt)
        if edit.kind is None:
            self.usually_rewritten = edit.rewritten
            self.instruction -= edit.lost  # what goes without a compaction was a reminder
        self.summaries |= edit.summaries
        self.may_hide_summary |= edit.kind in ("summary", "unknown") and not edit.summaries
        return edit, False

    def _instruction_kept(self, prompt: Prompt, has_summary: bool) -> bool | None:
        """Unknown if only a part of the instruction is there, or if a summary may have taken it in."""
        present = {hashed in prompt.parts["hash"] for hashed in self.instruction}
        if present == {True}:
            return True
        return False if present == {False} and not (has_summary or self.may_hide_summary) else None

    def shows_only_latest(self) -> bool:
        """Messages keep leaving the spans, but the context grows as if they had stayed."""
        added = sum(edit.added for edit, _ in self.growths if not edit.removed)
        grown = sum(tokens for edit, tokens in self.growths if not edit.removed)
        rate = grown / added if added and grown > 0 else _USUAL_TOKENS_PER_BYTE
        stayed = [
            tokens > max(rate * (edit.added - edit.removed / 2), 0)
            for edit, tokens in self.growths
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
