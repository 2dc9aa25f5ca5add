"""The settings of a simulated agent."""

from dataclasses import dataclass, field
from typing import Literal

from sawtooth_ingest.errors import InputError
from sawtooth_samples.providers import PROVIDERS
from sawtooth_samples.tactics import Tactics


@dataclass(frozen=True)
class Agent:
    """A spread is the standard deviation of the logarithm, so 0 is exact. A rate is a chance per step."""

    name: str
    version: str = "1.0"
    model: str = "claude-sonnet-4-5"
    provider: str = "anthropic"
    window_tokens: int = 200_000
    cache_seconds: float = 300  # 0: nothing is cached

    # The work
    steps: int = 40
    steps_spread: float = 0.5
    growth_tokens: int = 1_700  # a step's output and its tool's result
    growth_spread: float = 0.6
    output_tokens: int = 200
    repeat_rate: float = 0.02  # repeated tool calls that no compaction caused
    tool_failure_rate: float = 0.02
    subagent_rate: float = 0.005
    rate_limit_rate: float = 0.005
    idle_rate: float = 0.005  # a wait of 6 to 20 minutes, as for a user's approval

    # The context
    prompt_tokens: int = 3_500
    trigger_tokens: int | None = 100_000  # None: never compacts, and gives up at the window
    # What is held against the trigger: the request about to be sent, or the last step's input and output.
    trigger_checks: Literal["next_request", "last_usage"] = "next_request"
    summary_tokens: int = 2_000
    summary_spread: float = 0.15
    summariser_hits_cache: bool = True  # False: it has a system prompt of its own
    rereads: float = 0  # mean steps after each compaction that only repeat an earlier tool call

    # As in coding agents. These are left out of the ids, so that adding one changes no other agent's traces.
    pace_spread: float = field(default=0, repr=False)  # of the usual size of a result, from one task to the next
    refill_tokens: int = field(default=0, repr=False)  # read after each compaction, by calls that repeat none
    refill_spread: float = field(default=0.3, repr=False)
    refill_steps: int = field(default=0, repr=False)  # of its own. With 0 it swells the next ten results.
    kept_tokens: int = field(default=0, repr=False)  # of files, attached again after a summary
    uncached_prompt_tokens: int = field(default=0, repr=False)  # of the prompt, which a compaction rewrites
    outsized_rate: float = field(default=0, repr=False)  # a file that is read whole, of 40 times the usual size
    cap_tokens: int | None = field(default=None, repr=False)  # of a tool's result
    pause_rate: float = field(default=0, repr=False)  # a night's pause
    rewind_rate: float = field(default=0, repr=False)  # the user takes back up to eight steps

    # The outcome. Each harm is in log-odds of success.
    success_rate: float = 0.85  # of an average task, before the harms
    difficulty_harm: float = 1.0  # per standard deviation of difficulty
    context_harm: float = 0  # per 100k tokens of final context
    compaction_harm: float = 0  # per compaction

    # None: it summarises, and the harms decide the outcome. Otherwise its tasks have facts, and what is left of
    # those decides.
    tactics: Tactics | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if self.provider not in PROVIDERS:
            raise InputError(f"The provider {self.provider!r} is not simulated. Use {' or '.join(PROVIDERS)}.")
        if self.trigger_checks not in ("next_request", "last_usage"):
            raise InputError(f"trigger_checks is {self.trigger_checks!r}. Use next_request or last_usage.")
        if not 0 < self.output_tokens < self.growth_tokens:
            raise InputError(
                f"output_tokens ({self.output_tokens:,}) is part of growth_tokens ({self.growth_tokens:,}), "
                "so it must lie between 0 and that."
            )
        if self.prompt_tokens + self.summary_tokens > self.window_tokens / 2:
            raise InputError(
                f"The prompt and a summary ({self.prompt_tokens + self.summary_tokens:,} tokens) "
                f"must fit in half the window ({self.window_tokens:,})."
            )
        if not 0 < self.success_rate < 1:
            raise InputError(f"success_rate is {self.success_rate}. It must lie between 0 and 1.")


# Shaped after public Claude Code sessions: a large opening prompt, a floor near it, and a refill.
CODING = Agent(
    "simulated-coding-agent",
    model="claude-opus-4-5",
    steps=160,
    growth_tokens=1_150,
    growth_spread=0.9,
    prompt_tokens=42_000,
    trigger_tokens=167_000,
    summary_tokens=5_000,
    refill_tokens=9_000,
    kept_tokens=6_000,
    uncached_prompt_tokens=16_000,
    idle_rate=0.01,
    pause_rate=0.002,
    rewind_rate=0.004,
)

# No noise and no mishaps, so that its tokens can be added up by hand. Vary it with dataclasses.replace.
EXACT = Agent(
    "simulated-exact",
    steps_spread=0,
    growth_spread=0,
    summary_spread=0,
    repeat_rate=0,
    tool_failure_rate=0,
    subagent_rate=0,
    rate_limit_rate=0,
    idle_rate=0,
    trigger_tokens=None,
)
