"""What happened to the history between two prompts."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sawtooth_ingest.schema import PART, Role, Wording

Entry = tuple[int, int, int, int, int]  # a PART: role, wording, size, hash, link
ROLE, WORDING, SIZE, HASH, LINK = range(5)

_MIN_SUMMARY_BYTES = 40  # for one that does not call itself a summary
_MIN_EXTRA_BYTES = 200  # beyond what is rewritten at every step anyway
_MAX_REMINDER_BYTES = 1_000
_REPLY = (Role.ASSISTANT, Role.CALL)


class Prompt:
    def __init__(self, packed: bytes) -> None:
        self.packed = packed
        self.parts = np.frombuffer(packed, PART)

    @cached_property
    def history(self) -> list[Entry]:
        entries: list[Entry] = self.parts[self.parts["role"] >= Role.USER].tolist()
        return entries

    @cached_property
    def packed_history(self) -> bytes:
        return self.parts[self.parts["role"] >= Role.USER].tobytes()

    @property
    def head(self) -> frozenset[int]:
        """The hashes of the system prompt, the tools' definitions and the first message."""
        roles, hashes = self.parts["role"], self.parts["hash"]
        standing = hashes[(roles == Role.SYSTEM) | (roles == Role.TOOLS)]
        return frozenset(standing.tolist() + hashes[roles >= Role.USER][:1].tolist())

    @cached_property
    def system(self) -> list[Entry]:
        entries: list[Entry] = self.parts[self.parts["role"] == Role.SYSTEM].tolist()
        return entries


@dataclass(frozen=True)
class Edit:
    """`kind` is None where the history only grew, or changed in a way that is no compaction."""

    kind: str | None = None
    is_certain: bool = False  # the messages alone prove it; otherwise this may be an unrelated prompt
    added: int = 0  # these four are in bytes
    added_results: int = 0
    removed: int = 0
    rewritten: int = 0
    lost: frozenset[int] = frozenset()  # these two are hashes
    summaries: frozenset[int] = frozenset()
    is_announced: bool = False  # a summary says that it is one


def find_edit(before: Prompt, after: Prompt, usually_rewritten: int) -> Edit:
    """Between consecutive steps. `usually_rewritten` is what changes anyway, such as a system prompt with a clock."""
    if after.packed.startswith(before.packed):
        new: list[Entry] = after.parts[len(before.parts) :].tolist()
        return Edit(added=_size(new), added_results=_size(new, Role.RESULT))
    old, new = before.history, after.history
    lost_at, fresh_at = _unmatched(old, new), _unmatched(new, old)
    lost, fresh = [old[at] for at in lost_at], [new[at] for at in fresh_at]
    reply_at = _last_reply(new)
    in_place = [new[at] for at in fresh_at if at < reply_at]
    # A framework may also put its summary last, or in the system prompt.
    system = [after.system[at] for at in _unmatched(after.system, before.system)]
    announced = [entry for entry in (*system, *in_place) if _says_summary(entry)]
    announced += [entry for entry in fresh if _says_summary(entry) and entry[ROLE] != Role.ASSISTANT]
    texts = [
        e for e in (*system, *in_place) if e[ROLE] not in (Role.CALL, Role.RESULT) and e[WORDING] != Wording.NOTICE
    ]
    least = usually_rewritten + _MIN_EXTRA_BYTES if usually_rewritten else _MIN_SUMMARY_BYTES
    unannounced = texts if _size(texts) >= least else []
    kind = _kind(old, lost_at, in_place, is_summarised=bool(announced or unannounced), is_announced=bool(announced))
    # A system prompt that holds a summary is still mostly a system prompt, unless the summary is a part by itself.
    shares_system = len(system) == len(after.system)
    summaries = announced or [e for e in unannounced if e[ROLE] != Role.SYSTEM or not shares_system]
    # With nothing kept, only the answer to the last step's tool calls shows that this is the same conversation.
    answers_last = _size(new[reply_at:], Role.CALL) > 0 and not _size(in_place, Role.CALL)
    # Agents with different system prompts may share a stock user message.
    kept_at = set(range(len(old))).difference(lost_at)
    continues = answers_last or any(at == 0 or old[at][ROLE] != Role.USER or not system for at in kept_at)
    starts_over = new == old[: len(new)]  # another attempt, as likely as a compaction
    if kind == "truncate" and not continues:
        kind = "unknown"
    return Edit(
        kind,
        is_certain=kind is not None and ((continues and not starts_over) or bool(announced)),
        added=_size(fresh),
        added_results=_size([new[at] for at in fresh_at if at >= reply_at], Role.RESULT),
        removed=_size(lost),
        rewritten=_size(texts),
        lost=frozenset(entry[HASH] for entry in lost),
        summaries=frozenset(entry[HASH] for entry in summaries if kind == "summary"),
        is_announced=bool(announced),
    )


def earlier_histories(prompt: Prompt) -> Iterator[tuple[bytes, bool]]:
    """What the prompt before this one would have held, packed, and whether this one adds tool results to that."""
    history = prompt.history
    reply_at = _last_reply(history)
    if reply_at == len(history):
        return
    yield prompt.packed_history, False  # the same prompt, tried again
    if all(entry[WORDING] in (Wording.PLAIN, Wording.SEALED) for entry in history[reply_at:]):
        yield prompt.packed_history[: reply_at * PART.itemsize], _size(history[reply_at:], Role.RESULT) > 0


def find_distant_edit(before: Prompt, after: Prompt) -> Edit:
    """With steps unseen in between, much is new, and only the first new part tells what took the history's place."""
    old, new = before.history, after.history
    first = next((new[at] for at in _unmatched(new, old)), None)
    lost_roles = {old[at][ROLE] for at in _unmatched(old, new)}
    if first is None or not lost_roles & {Role.CALL, Role.RESULT, Role.ASSISTANT}:
        return Edit()
    if _says_summary(first):
        return Edit("summary", summaries=frozenset((first[HASH],)))
    if Role.CALL not in lost_roles:
        return Edit("clear" if Role.RESULT in lost_roles else "unknown")
    is_unexplained = first[ROLE] in (Role.USER, Role.ASSISTANT) and first[WORDING] != Wording.NOTICE
    return Edit("unknown" if is_unexplained or before.system != after.system else "truncate")


def _kind(
    old: list[Entry], lost_at: list[int], in_place: list[Entry], *, is_summarised: bool, is_announced: bool
) -> str | None:
    lost = [old[at] for at in lost_at]
    counts, stand_ins = Counter(entry[ROLE] for entry in lost), Counter(entry[ROLE] for entry in in_place)
    # A part with a stand-in of its own role was reworded, not removed.
    removed = counts - stand_ins
    loses_head = bool(lost_at) and lost_at[0] == 0 and removed[old[0][ROLE]] > 0
    loses_exchange = removed[Role.ASSISTANT] or (counts[Role.ASSISTANT] and removed[Role.USER])
    is_cut = removed[Role.CALL] or removed[Role.RESULT] or (loses_exchange and counts[Role.USER]) or loses_head
    if is_cut or (lost and is_announced):
        return "summary" if is_summarised else "truncate"
    # The last result may carry a reminder, which the next prompt takes off again.
    emptied = [old[at] for at in lost_at if at < len(old) - 1 or old[at][SIZE] > _MAX_REMINDER_BYTES]
    return "clear" if _size(emptied, Role.RESULT) > 2 * _size(in_place, Role.RESULT) else None


def _says_summary(entry: Entry) -> bool:
    return entry[ROLE] == Role.SUMMARY or (entry[WORDING] == Wording.SUMMARY and entry[ROLE] <= Role.ASSISTANT)


def _unmatched(entries: list[Entry], others: list[Entry]) -> list[int]:
    """The positions of the entries that the others lack. Of equal entries, the last are the extra ones."""
    spare = Counter((entry[ROLE], entry[HASH], entry[LINK]) for entry in others)
    positions = []
    for position, (role, _, _, hashed, link) in enumerate(entries):
        if spare.get(key := (role, hashed, link)):
            spare[key] -= 1
        else:
            positions.append(position)
    return positions


def _last_reply(history: list[Entry]) -> int:
    """Where the model's last answered reply begins: its text, then its calls. Past the end if there is none."""
    at = len(history)
    while at and history[at - 1][ROLE] in _REPLY:
        at -= 1
    while at and history[at - 1][ROLE] not in _REPLY:
        at -= 1
    if not at:
        return len(history)
    while at and history[at - 1][ROLE] in _REPLY and (at > 1 or history[0][ROLE] == Role.CALL):
        at -= 1
        if history[at][ROLE] == Role.ASSISTANT:
            break
    return at


def _size(entries: list[Entry], role: Role | None = None) -> int:
    return sum(entry[SIZE] for entry in entries if role is None or entry[ROLE] == role)
