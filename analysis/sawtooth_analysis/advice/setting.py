"""What to type to get a trigger, where, and how to undo it."""

import json

import msgspec

from sawtooth_analysis.advice.policy import Policy
from sawtooth_analysis.advice.policy.frameworks import Framework
from sawtooth_analysis.advice.policy.triggers import same_trigger

_LEAST_ESTIMATE = 0.5  # a framework's own count of tokens is at least this share of the real one


class Setting(msgspec.Struct, frozen=True, kw_only=True):
    """Without a known framework there is only the number."""

    tokens: int
    framework: str | None = None
    line: str | None = None
    where: str | None = None  # completes "It goes ..."
    undo: str = "put back the value that was there"  # completes "To undo it, ..."
    may_fire_elsewhere: bool = False  # the framework goes by its own estimate of the size, and nothing corrects that
    corrected_for: tuple[int, int] | None = None  # what was stated to be set, and where that fired


def setting_for(framework: Framework | None, policy: Policy, model: str | None, trigger: int) -> Setting:
    tokens, corrected_for = _typed_tokens(framework, policy, trigger), _discrepancy(framework, policy)
    values: dict[str, object] = {"tokens": tokens, "third": int(round(tokens / 3, -2))}
    if (window := policy.window_tokens) and tokens <= window:
        values |= {"window": window, "share": tokens / window, "reserve": window - tokens}
    if policy.provider and model:
        values["model"] = json.dumps(f"{policy.provider}/{model}")
    if not (framework and (line := _filled(framework.line, values))):
        return Setting(tokens=tokens, corrected_for=corrected_for)

    where = framework.where.format(**values)
    if framework.if_absent and policy.fires_at is None:
        where += f". If the agent has none, add {framework.if_absent.format(line=line, **values)}"
    is_untouched = policy.stock_tokens and same_trigger(policy.fires_at or policy.stock_tokens, policy.stock_tokens)
    is_confirmed = policy.trigger_source != "observed" and policy.is_set_as_expected and policy.observed_trigger_tokens
    return Setting(
        tokens=tokens,
        framework=framework.name,
        line=line,
        where=where,
        undo="remove it" if is_untouched else "put back the value that was there, or remove it if there was none",
        may_fire_elsewhere=framework.offset_tokens is None and not (is_confirmed or corrected_for),
        corrected_for=corrected_for,
    )


def can_be_set(framework: Framework | None, policy: Policy, trigger: int) -> bool:
    if not framework:
        return True
    typed = _typed_tokens(framework, policy, trigger), trigger + (framework.offset_tokens or 0)
    is_typable = framework.least_tokens <= min(typed) and max(typed) <= framework.most_tokens
    return is_typable and trigger <= (policy.highest_tokens or trigger)


def _filled(template: str, values: dict[str, object]) -> str | None:
    """None if the template needs a value that is not known."""
    try:
        return template.format(**values)
    except KeyError:
        return None


def _typed_tokens(framework: Framework | None, policy: Policy, trigger: int) -> int:
    offset = framework.offset_tokens if framework else None
    if not (seen := _discrepancy(framework, policy)):
        return trigger + (offset or 0)
    stated, fired = seen
    return int(round(trigger * stated / fired if offset is None else trigger + stated - fired, -3))


def _discrepancy(framework: Framework | None, policy: Policy) -> tuple[int, int] | None:
    """The stated value and where it fired, if the next value should be corrected by the gap between them.

    A value that fires far later than it should has not taken effect. Typing less would thrash once it does.
    """
    if policy.is_set_as_expected or not (policy.trigger_tokens and policy.fires_at):
        return None
    offset = framework.offset_tokens if framework else None
    stated = min(policy.trigger_tokens, policy.window_tokens or policy.trigger_tokens)
    least = _LEAST_ESTIMATE * policy.fires_at if offset is None else policy.fires_at + offset
    is_capped = policy.highest_tokens and stated < policy.trigger_tokens
    return (stated, policy.fires_at) if stated >= least and not is_capped else None
