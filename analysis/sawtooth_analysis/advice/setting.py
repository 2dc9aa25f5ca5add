"""What to type to get a trigger."""

import msgspec

from sawtooth_analysis.advice.agent import Agent


class Setting(msgspec.Struct, frozen=True):
    """Without a known framework there is only the number."""

    tokens: int
    framework: str | None = None
    line: str | None = None
    where: str | None = None
    may_fire_elsewhere: bool = False  # the framework goes by its own estimate of the size, and nothing corrects that


def typed_tokens(agent: Agent, trigger: int) -> int:
    """Where what is set today fires somewhere unexpected, this allows for it."""
    policy, offset = agent.policy, agent.framework.offset_tokens if agent.framework else None
    stated, observed = policy.trigger_tokens, policy.fires_at
    if policy.is_set_as_expected or not (stated and observed):
        return trigger + (offset or 0)
    if offset is None:
        return int(round(trigger * stated / observed, -3))
    # One that fires later than it should has not taken the setting. Typing less would make it thrash once it does.
    return trigger + max(offset, round(stated - observed, -3))


def can_be_set(agent: Agent, trigger: int) -> bool:
    framework = agent.framework
    return not framework or framework.least_tokens <= typed_tokens(agent, trigger) <= framework.most_tokens


def setting_for(agent: Agent, trigger: int) -> Setting:
    framework, policy, tokens = agent.framework, agent.policy, typed_tokens(agent, trigger)
    window = policy.window_tokens
    if not (framework and framework.line) or (framework.takes_share and not (window and tokens <= window)):
        return Setting(tokens)
    line = framework.line.format(tokens=tokens, window=window, share=tokens / (window or tokens))
    is_checked = policy.observed_trigger_tokens and policy.trigger_source != "observed"
    return Setting(tokens, framework.name, line, framework.where, framework.offset_tokens is None and not is_checked)
