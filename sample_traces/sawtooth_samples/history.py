"""What one thread's context holds, and what each kind of edit takes out of it."""

from collections import deque
from dataclasses import dataclass
from random import Random

from sawtooth_samples.tactics import FACT_TOKENS, chance_kept

_PLACEHOLDER_TOKENS = 20


@dataclass(slots=True)
class _Turn:
    """A reply and its tool's result."""

    tokens: int
    key: str | None = None  # of the tool call
    result_tokens: int = 0  # 0 once cleared
    facts: frozenset[str] = frozenset()


class History:
    """In order: the fixed prompt with the instruction, the notes as of the last cut, the summary, and the turns.

    A fact goes by the key of the tool call that turned it up.
    """

    def __init__(self, prompt_tokens: int, *, pin: bool) -> None:
        self.tokens = prompt_tokens
        self.has_instruction = True
        self._pin = pin
        self._notes: set[str] = set()
        self._notes_tokens = 0
        self._summary = _Turn(0)
        self._turns: deque[_Turn] = deque()

    @property
    def facts(self) -> set[str]:
        return self._notes | self._unprotected_facts()

    def add_reply(self, tokens: int) -> None:
        self._turns.append(_Turn(tokens))
        self.tokens += tokens

    def add_result(self, key: str, tokens: int, facts: frozenset[str]) -> None:
        self._turns[-1] = _Turn(self._turns[-1].tokens + tokens, key, tokens, facts)
        self.tokens += tokens

    def shows_result(self, key: str) -> bool:
        return any(turn.key == key and turn.result_tokens for turn in reversed(self._turns))

    def shows_call(self, key: str) -> bool:
        return any(turn.key == key for turn in self._turns)

    def take_notes(self) -> int:
        """Note the new facts in the latest message, and return how many there are."""
        new = (self._turns[-1] if self._turns else self._summary).facts - self._notes
        self._notes |= new
        return len(new)

    def clear(self, keep: int) -> int:
        """Put placeholders for all but the last results, and return the size of the start that is unchanged."""
        unchanged, position = self.tokens, self.tokens
        for age, turn in enumerate(reversed(self._turns)):
            position -= turn.tokens
            if age >= keep and turn.result_tokens > _PLACEHOLDER_TOKENS:
                unchanged = position + turn.tokens - turn.result_tokens
                turn.tokens -= turn.result_tokens - _PLACEHOLDER_TOKENS
                self.tokens -= turn.result_tokens - _PLACEHOLDER_TOKENS
                turn.result_tokens, turn.facts = 0, frozenset()
        return unchanged

    def rewind(self, turns: int) -> int:
        """Take back the last turns, as far as the last cut, and return the size that is left."""
        for _ in range(min(turns, len(self._turns) - 1)):
            self.tokens -= self._turns.pop().tokens
        return self.tokens

    def truncate(self, target_tokens: int) -> None:
        """Drop the oldest messages, but never the latest turn."""
        self.has_instruction &= self._pin
        self._restart(_Turn(0))
        while self.tokens > target_tokens and len(self._turns) > 1:
            self.tokens -= self._turns.popleft().tokens

    def summarise(self, budget_tokens: int, random: Random, kept_tokens: int = 0) -> None:
        facts, self.has_instruction = self.recall(budget_tokens, random)
        self.tokens -= sum(turn.tokens for turn in self._turns)
        self._turns.clear()
        self._restart(_Turn(budget_tokens + kept_tokens, facts=facts))

    def recall(self, budget_tokens: int, random: Random) -> tuple[frozenset[str], bool]:
        """The facts that a summary of this size keeps, and whether the instruction outlasts it."""
        facts = sorted(self._unprotected_facts())  # a set's order differs from one process to the next
        at_risk = self.has_instruction and not self._pin
        chance = chance_kept(budget_tokens, max(1, len(facts) + at_risk))
        kept = frozenset(fact for fact in facts if random.random() < chance)
        return kept, random.random() < chance if at_risk else self.has_instruction

    def _unprotected_facts(self) -> set[str]:
        return set(self._summary.facts).union(*(turn.facts for turn in self._turns))

    def _restart(self, summary: _Turn) -> None:
        """Replace what stands between the fixed prompt and the turns."""
        notes_tokens = len(self._notes) * FACT_TOKENS
        self.tokens += notes_tokens - self._notes_tokens + summary.tokens - self._summary.tokens
        self._notes_tokens, self._summary = notes_tokens, summary
