"""Split a sequence of keys, such as each task's trigger or version, into the spells in which one of them led."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sawtooth_analysis.advice.policy.triggers import Array

MIN_TASKS_TO_REPLACE = 5  # fewer with a new key may be a canary
RECENT_TASKS = 30
LEADING_SHARE = 0.4  # of the recent tasks
_MIN_FIRST_SPELL = 2
_NEW_WEIGHT = 4  # machines change over on different days, and the change dates from the first of them
_BY_CHANCE = 0.001


class Spell(NamedTuple):
    key: int
    start: int
    stop: int
    beside: list[int]  # the other keys that were still in use when it ended


def find_spells(keys: Array, recent_from: int = 0) -> Iterator[Spell]:
    """The latest first. A key that does not occur from `recent_from` on is known to be out of use.

    Of keys with like shares, the largest leads.
    """
    stop = len(keys)
    while stop:
        seen = keys[:stop]
        candidates = np.unique(seen[recent_from if stop == len(keys) else 0 :][-10 * RECENT_TASKS :])
        in_use = [int(key) for key in candidates if not _is_replaced(seen == key)]
        is_new = np.isin(seen, in_use)
        recent, counts = np.unique(seen[is_new][-RECENT_TASKS:], return_counts=True)
        key = int(recent[counts >= min(counts.max(), LEADING_SHARE * counts.sum())][-1])
        start = _change_point(is_new)
        yield Spell(key, start, stop, [other for other in in_use if other != key])
        stop = start


def _is_replaced(has_key: Array) -> bool:
    """Whether so many tasks have come since the key's last one that its share of the traffic cannot explain it."""
    first, last = np.flatnonzero(has_key)[[0, -1]]
    since = len(has_key) - 1 - last
    share = has_key[first : last + 1][-RECENT_TASKS:].mean()
    return bool(since >= MIN_TASKS_TO_REPLACE and (1 - share) ** since < _BY_CHANCE)


def _change_point(is_new: Array) -> int:
    """Going back from the end, where the new keys give way to a run of old ones. A stray old key is no change."""
    lead = np.cumsum(np.where(is_new, _NEW_WEIGHT, -1)[::-1])
    is_old_run = np.maximum.accumulate(lead) - lead >= MIN_TASKS_TO_REPLACE
    start = len(lead) - 1 - int(lead[: is_old_run.argmax() if is_old_run.any() else None].argmax())
    return start if start >= _MIN_FIRST_SPELL else 0
