"""The dashboard's own words for what the analysis found."""

from sawtooth_analysis.health import AgentHealth, Report
from sawtooth_analysis.metrics import Verdict
from sawtooth_analysis.policy import Policy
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
        return f"Set it to {tokens(advice.trigger_tokens)}"
    if advice.change:
        return "Change it"
    if not advice.sweep:
        return "No advice"
    return f"Keep {tokens(health.trigger_tokens)}" if health.trigger_tokens else "No change"


def state(subject: Subject) -> tuple[str, Tone]:
    alerts, advice = {alert.rule: alert for alert in subject.alerts}, subject.health.recommendation
    for rule, text in (("trigger_too_high", "Too high"), ("trigger_too_low", "Too low")):
        if rule in alerts:
            return text, alerts[rule].severity
    if advice.change:
        return "Could be cheaper", "info"
    if not advice.sweep:
        return "Too little data", "plain"
    if not subject.health.window_tokens:
        return "Window unknown", "plain"
    return "Looks right", "good"


def period(report: Report) -> str:
    return f"{report.since:%Y-%m-%d %H:%M} to {report.until:%Y-%m-%d %H:%M} ({report.timezone})"


def seconds(length: float | None) -> str:
    return "unknown" if length is None else f"{length:,.0f} s"


def steps(count: float | None) -> str:
    return "unknown" if count is None else counted(count, "step")
