"""What the report adds in detail, for each agent and model."""

from collections.abc import Iterator
from dataclasses import dataclass

from sawtooth_analysis.advice.comparison.metrics import Comparison
from sawtooth_analysis.advice.decision import Decision
from sawtooth_analysis.advice.health import AgentHealth
from sawtooth_reports import wording
from sawtooth_reports.tables import Table, tables_of
from sawtooth_reports.wording.metrics import LABELS
from sawtooth_reports.words import counted, dollars, one_line, tokens


@dataclass(frozen=True)
class AgentSection:
    heading: str
    facts: list[str]
    tables: list[Table]


def agent_section(agent: AgentHealth) -> AgentSection:
    heading = one_line(wording.agent.label(agent.agent, agent.model)) + " (simulated)" * agent.simulated
    return AgentSection(heading, list(filter(None, _facts(agent))), tables_of(agent))


def _workings(decision: Decision) -> Iterator[str]:
    """What lies behind the decision, and the short report leaves out."""
    if not decision.severity:
        yield wording.decision.covers(decision)
    if decision.follow_up and not decision.follow_up.is_recent:
        yield wording.changes.follow_up(decision.follow_up, decision.since.tzinfo)
    yield from wording.decision.workings(decision)


def _change(changes: list[Comparison]) -> str:
    if all(change.verdict == "too_few" for change in changes):
        return "Against the period before: too few tasks to tell."

    def moved(change: Comparison) -> str:
        metric = LABELS[change.name]
        before, after = metric.show(change.before), metric.show(change.after)
        if before == after:
            return f"{metric.title.lower()} about {after} in both (slightly {change.verdict})"
        return f"{metric.title.lower()} {before} to {after} ({change.verdict})"

    clear = [moved(change) for verdict in ("worse", "better") for change in changes if change.verdict == verdict]
    unsure = [LABELS[c.name].title.lower() for c in changes if c.verdict == "too_few" and not c.lack]
    otherwise = f"too few tasks to tell for {', '.join(unsure)}" if unsure else "no clear change"
    return f"Against the period before: {', '.join(clear) or otherwise}."


def _facts(agent: AgentHealth) -> Iterator[str | None]:
    policy, decision = agent.policy, agent.decision
    source = "stated" if policy.window_source == "stated" else f"from the {policy.window_source}"
    window = f"{tokens(policy.window_tokens)} ({source})" if policy.window_tokens else "unknown"
    source = "from the traces" if policy.trigger_source == "traces" else policy.trigger_source
    trigger = f"{tokens(policy.trigger_tokens)} ({source})" if policy.trigger_tokens else "none seen"
    cost = dollars(agent.cost_usd, at_least=agent.shortfall is not None)
    yield f"{counted(agent.tasks, 'task')}, {counted(agent.compactions, 'compaction')}, cost {cost}."
    yield wording.doubts.left_out(agent.shortfall)
    yield f"Window {window}, trigger {trigger}, floor {tokens(policy.floor_tokens)}."
    yield from wording.agent.notes(agent)
    if decision and agent.is_leading:
        yield from _workings(decision)
    if agent.changes:
        yield _change(agent.changes)
    yield wording.success.message(agent.success_test) if agent.success_test.tasks else None
    yield wording.success.left_out(agent.success_coverage)
    if agent.trouble.calls:
        yield wording.trouble.message(agent.trouble)
    if repeats := agent.waste.repeats:
        yield wording.notes.repeats(repeats)
    if rework := agent.waste.rework:
        yield wording.alerts.rework_found(rework)
    if runs := agent.waste.subagents:
        yield wording.notes.subagents(runs)
