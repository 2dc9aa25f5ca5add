"""The dashboard's own words for what the analysis found."""

from sawtooth_analysis.advice.health import AgentHealth, Report
from sawtooth_analysis.advice.metrics import Verdict
from sawtooth_analysis.advice.policy import Policy
from sawtooth_analysis.words import counted, tokens
from sawtooth_dashboard.ui import Tone
from sawtooth_dashboard.view import Subject

FLEET = "The shade covers every task; the lines are a sample, with one of the longer tasks in bold."
PAYBACK = "A compaction pays back once the smaller context has saved what the summary and the new cache cost."
CHANGES: dict[Verdict, tuple[str, Tone]] = {
    "better": ("Better", "good"),
    "worse": ("Worse", "critical"),
    "no_change": ("No clear change", "plain"),
    "too_few": ("Too few tasks", "plain"),
}
LACKS = {
    "compactions_per_task": "no steps in the traces",
    "cost_per_task": "no prices or no token counts",
    "long_task_success_rate": "no long task has an outcome",
    "repeated_call_rate": "no tool arguments in the traces",
    "cached_share": "no cache counts in the traces",
}
WINDOW_SOURCES = {
    "stated": "from your settings",
    "traces": "from the traces",
    "price list": "from the price list",
    "disproved": "contexts pass the listed one",
    "unknown": "not in the traces or price list",
}
TRIGGER_SOURCES = {
    "stated": "from your settings",
    "traces": "stated in the traces",
    "observed": "as the compactions show it",
    "irregular": "compactions come at no one size",
    "none": "nothing compacts",
}


def window(policy: Policy) -> str:
    joint = "," if policy.window_tokens else ":"
    return f"Window {tokens(policy.window_tokens)}{joint} {WINDOW_SOURCES[policy.window_source]}."


def answer(health: AgentHealth) -> str:
    """The recommendation in three words."""
    advice = health.recommendation
    if advice.change and advice.trigger_tokens:
        size = tokens(advice.trigger_tokens)
        if not health.trigger_tokens:
            return f"Compact at {size}"
        return f"{'Lower' if advice.trigger_tokens < health.trigger_tokens else 'Raise'} to {size}"
    if advice.change:
        return "Change it"
    if not advice.sweep:
        return "No advice"
    return f"Keep {tokens(health.trigger_tokens)}" if health.trigger_tokens else "No change"


def state(subject: Subject) -> tuple[str, Tone]:
    alerts, advice = {alert.rule: alert for alert in subject.alerts}, subject.health.recommendation
    trigger = subject.health.trigger_tokens
    for rule, side, timing in (
        ("trigger_too_high", "high", "Grows too large"),
        ("trigger_too_low", "low", "Too often"),
    ):
        if rule in alerts:
            return f"{tokens(trigger)} is too {side}" if trigger else timing, alerts[rule].severity
    if advice.change:
        return f"{tokens(trigger)} costs more" if trigger else "Costs less", "info"
    if not advice.sweep:
        return "Needs more data", "plain"
    if not subject.health.window_tokens:
        return "Window unknown", "plain"
    return "Looks right", "good"


def period(report: Report) -> str:
    return f"{report.since:%Y-%m-%d %H:%M} to {report.until:%Y-%m-%d %H:%M} ({report.timezone})"


def seconds(length: float | None) -> str:
    return "unknown" if length is None else "under 1 s" if length < 1 else f"{length:,.0f} s"


def steps(count: float | None) -> str:
    return "unknown" if count is None else counted(count, "step")
