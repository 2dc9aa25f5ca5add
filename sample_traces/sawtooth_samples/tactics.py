"""What an agent can do about its context, and what is assumed to come of it. No number here is measured."""

from dataclasses import dataclass
from math import exp

FACT_SHARE = 0.4  # of tool results
FACT_TOKENS = 40
NEEDED_FACTS = 4
LOOK_BACK_RATE = 0.3
LOOK_BACK_STEPS = 4  # on average
TARGET_SHARE = 0.7  # of the trigger: truncation cuts to this, and any edit that does not reach it is followed by more
DELEGATED_STEPS = 8
REPORT_TOKENS = 600  # what a sub-agent hands back
RETRIEVAL_RECALL = 0.8
_BEST_USE, _USE_AT_200K = 0.97, 0.82


@dataclass(frozen=True, kw_only=True)
class Tactics:
    """The first three are edits. At the trigger they are tried in this order, until there is room."""

    keep_tool_results: int | None = None  # clear all but the last so many
    summarise: bool = False
    truncate: bool = False
    pin: bool = False  # no edit touches the instruction
    notes: bool = False
    subagents: bool = False
    retrieval: bool = False

    @property
    def edits(self) -> bool:
        return self.keep_tool_results is not None or self.summarise or self.truncate


def chance_kept(budget_tokens: int, facts: int) -> float:
    """That a summary of so many facts keeps any one of them."""
    return 1 - exp(-budget_tokens / (FACT_TOKENS * facts))


def chance_used(context_tokens: int) -> float:
    """That the model answers correctly from a context that holds all it needs."""
    return _BEST_USE - (_BEST_USE - _USE_AT_200K) * context_tokens / 200_000


ASSUMPTIONS = (
    f"{FACT_SHARE:.0%} of tool results hold a fact. The answer needs the instruction and {NEEDED_FACTS} of the facts.",
    f"A summary keeps each fact, and an unpinned instruction, with chance 1 - exp(-budget / ({FACT_TOKENS} * facts)).",
    f"The chance of using the context correctly falls linearly from {_BEST_USE:.0%} when empty to {_USE_AT_200K:.0%}"
    " at 200k.",
    f"{LOOK_BACK_RATE:.0%} of steps use a result from about {LOOK_BACK_STEPS} steps before, and fetch it again if it"
    " is gone.",
    f"Truncation drops the oldest messages, an unpinned instruction first, down to {TARGET_SHARE:.0%} of the trigger.",
    "A cleared result leaves its call in view, so a fact that the answer needs from it is fetched again, once.",
    f"A note takes {FACT_TOKENS} tokens of the reply after a fact turns up, and no step of its own. Pinning is free.",
    f"A sub-agent does {DELEGATED_STEPS} steps, and hands back a summary of {REPORT_TOKENS} tokens.",
    f"Retrieval takes a step for each fact that the answer lacks, and finds it {RETRIEVAL_RECALL:.0%} of the time.",
)
