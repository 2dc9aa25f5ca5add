"""What a user can tell the analysis. `sawtooth.toml` is decoded into these."""

import re
from typing import Annotated

import msgspec

from sawtooth_ingest.errors import InputError

Share = Annotated[float, msgspec.Meta(gt=0, le=1)]
Positive = Annotated[float, msgspec.Meta(gt=0)]
Minimum = Annotated[int, msgspec.Meta(ge=1)]
Rate = Annotated[float, msgspec.Meta(ge=0)]
Phrase = Annotated[str, msgspec.Meta(pattern=r"\S")]
Tokens = int | str  # 120000, "120k", "1.5m", or "60%" of the window

_TOKENS = re.compile(r"(\d{1,3}(?:[,_]\d{3})+|\d{1,12}(?:\.\d+)?) ?([km%]?)")


def parse_tokens(tokens: Tokens, window_tokens: int | None = None) -> int | None:
    """The count that `tokens` spells, or None for a share of a window that is not known."""
    found = _TOKENS.fullmatch(str(tokens).strip().lower())
    size = float(re.sub("[,_]", "", found[1])) if found else 0.0
    if not found or size <= 0 or (found[2] == "%" and size > 100) or (not found[2] and "." in found[1]):
        raise InputError(f"{tokens!r} is not a token count. Write it like 120000, 120k or 60%.")
    if found[2] == "%":
        return window_tokens and round(size / 100 * window_tokens)
    return round(size * {"": 1, "k": 1_000, "m": 1_000_000}[found[2]])


class Section(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A part of the settings, in which a misspelt key is an error."""


class Prices(Section, frozen=True, kw_only=True):
    """Dollars per million tokens. A cache rate that is left out is the input rate."""

    input: Rate
    output: Rate
    cache_read: Rate | None = None
    cache_write: Rate | None = None
    cache_write_1h: Rate | None = None


class Limits(Section, frozen=True, kw_only=True):
    window: Tokens | None = None
    prices: Prices | None = None

    def __post_init__(self) -> None:
        if self.window is not None and parse_tokens(self.window) is None:
            raise InputError(f"A window cannot be a share ({self.window}). Write it like 200k.")


class AgentOptions(Limits, frozen=True, kw_only=True):
    trigger: Tokens | None = None
    compaction_penalty_usd: Rate | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.trigger is not None:
            parse_tokens(self.trigger)


class OutcomeOptions(Section, frozen=True, kw_only=True):
    attribute: str = "task.success"
    evaluation: str | None = None
    pass_mark: float | None = None
    from_status: bool = False


class Thresholds(Section, frozen=True, kw_only=True):
    """When an alert fires. docs/reports.md explains each."""

    headroom_share: Share = 0.8
    significance: Annotated[float, msgspec.Meta(gt=0, lt=0.5)] = 0.02
    min_outcomes: Minimum = 100
    min_compactions: Minimum = 5
    thrashing_steps: Positive = 5
    runaway_multiple: Annotated[float, msgspec.Meta(gt=1)] = 2.5
    saving_share: Share = 0.1
    rework_steps: Minimum = 5
    rework_rise: Share = 0.1
    trouble_share: Share = 0.03
    min_freed_share: Share = 0.2
    cache_drop: Share = 0.15
    min_tasks: Minimum = 5
    missing_usage_share: Share = 0.05
    drift_share: Share = 0.5
    stale_share: Share = 0.4
    stale_steps: Minimum = 5


class Options(AgentOptions, frozen=True, kw_only=True):
    """An agent's settings at this level hold for every agent without its own."""

    task_by: str = "conversation"  # or "trace", or the name of an attribute
    idle_minutes: Rate = 30
    watch: Annotated[tuple[Phrase, ...], msgspec.Meta(max_length=100)] = ()  # looked for as spans are loaded
    outcomes: OutcomeOptions = OutcomeOptions()
    alerts: Thresholds = Thresholds()
    agents: dict[str, AgentOptions] = {}
    models: dict[str, Limits] = {}

    def window_for(self, agent: str, model: str | None) -> int | None:
        sections = (self.agents.get(agent), self.models.get(model or ""), self)
        return next((parse_tokens(s.window) for s in sections if s and s.window is not None), None)

    def prices_for(self, agent: str, model: str | None) -> Prices | None:
        # An agent calls several models, so a model's own prices come first.
        sections = (self.models.get(model or ""), self.agents.get(agent), self)
        return next((section.prices for section in sections if section and section.prices), None)

    def trigger_for(self, agent: str) -> Tokens | None:
        return self.agents.get(agent, AgentOptions()).trigger or self.trigger

    def penalty_for(self, agent: str) -> float | None:
        own = self.agents.get(agent, AgentOptions()).compaction_penalty_usd
        return self.compaction_penalty_usd if own is None else own

    def for_tables(self) -> "Options":
        """Only what shapes the derived tables, so that no other setting has them derived again."""
        return Options(
            task_by=self.task_by,
            outcomes=OutcomeOptions(attribute=self.outcomes.attribute, evaluation=self.outcomes.evaluation),
            alerts=Thresholds(stale_steps=self.alerts.stale_steps),
            prices=self.prices,
            agents={name: AgentOptions(prices=own.prices) for name, own in self.agents.items() if own.prices},
            models={name: Limits(prices=own.prices) for name, own in self.models.items() if own.prices},
        )
