"""What to type to get a trigger."""

import msgspec

from sawtooth_analysis.advice.agent import Agent

_LEAST_ESTIMATE = 0.5  # of the real size, that a framework's own count can be


class Setting(msgspec.Struct, frozen=True):
    """Without a known framework there is only the number."""

    tokens: int
    framework: str | None = None
    line: str | None = None
    where: str | None = None
    may_fire_elsewhere: bool = False  # the framework goes by its own estimate of the size, and nothing corrects that
    corrected_for: tuple[int, int] | None = None  # what was stated to be set, and where that fired


def _discrepancy(agent: Agent) -> tuple[int, int] | None:
    """The stated value and where it fired, if the next one is to be corrected by that.

    A value that fires far later than it should has not taken effect. Typing less would thrash once it does.
    """
    policy, offset = agent.policy, agent.framework.offset_tokens if agent.framework else None
    if policy.is_set_as_expected or not (policy.trigger_tokens and policy.fires_at):
        return None
    stated = min(policy.trigger_tokens, policy.window_tokens or policy.trigger_tokens)
    least = _LEAST_ESTIMATE * policy.fires_at if offset is None else policy.fires_at + offset
    is_capped = policy.stock_tokens and stated < policy.trigger_tokens
    return (stated, policy.fires_at) if stated >= least and not is_capped else None


def typed_tokens(agent: Agent, trigger: int) -> int:
    offset = agent.framework.offset_tokens if agent.framework else None
    if not (seen := _discrepancy(agent)):
        return trigger + (offset or 0)
    stated, fired = seen
    return int(round(trigger * stated / fired if offset is None else trigger + stated - fired, -3))


def can_be_set(agent: Agent, trigger: int) -> bool:
    if not (framework := agent.framework):
        return True
    typed = typed_tokens(agent, trigger), trigger + (framework.offset_tokens or 0)
    is_typable = framework.least_tokens <= min(typed) and max(typed) <= framework.most_tokens
    return is_typable and trigger <= (agent.policy.stock_tokens or trigger)


def setting_for(agent: Agent, trigger: int) -> Setting:
    framework, policy, tokens = agent.framework, agent.policy, typed_tokens(agent, trigger)
    window, corrected_for = policy.window_tokens, _discrepancy(agent)
    if not (framework and framework.line) or (framework.takes_share and not (window and tokens <= window)):
        return Setting(tokens, corrected_for=corrected_for)
    line = framework.line.format(tokens=tokens, window=window, share=tokens / (window or tokens))
    is_confirmed = policy.trigger_source != "observed" and policy.is_set_as_expected and policy.observed_trigger_tokens
    is_unchecked = framework.offset_tokens is None and not (is_confirmed or corrected_for)
    return Setting(tokens, framework.name, line, framework.where, is_unchecked, corrected_for)
