"""A function for each alert rule, under the rule's name and taking its facts.

Each yields a title, then the evidence, then what to change, a sentence or two at a time.
"""

from collections.abc import Iterator

import msgspec

from sawtooth_analysis.advice.agent import Fault
from sawtooth_analysis.advice.alerts import Alert, Severity
from sawtooth_analysis.advice.comparison.trials import Trial, Versus
from sawtooth_analysis.advice.decision import Decision
from sawtooth_analysis.advice.health import Empty
from sawtooth_analysis.advice.runaways import Runaway
from sawtooth_analysis.advice.success import SuccessTest
from sawtooth_analysis.advice.waste import Rework
from sawtooth_reports.wording import changes, notes, success
from sawtooth_reports.wording import decision as decided
from sawtooth_reports.wording.decision import OBSERVATIONAL
from sawtooth_reports.words import counted, dollars, percent, tokens

Lines = Iterator[str]
_RUNAWAYS_NAMED, _RUNAWAYS_LISTED = 5, 20


class WordedAlert(msgspec.Struct, frozen=True):
    """An alert as JSON gives it, and as a channel remembers it."""

    rule: str
    severity: Severity
    agent: str | None
    model: str | None
    reasons: list[str]
    title: str
    message: str
    task_ids: list[str]


def worded(alert: Alert) -> WordedAlert:
    title, *lines = globals()[alert.rule](**alert.facts)
    message = "\n".join(dict.fromkeys(lines))
    return WordedAlert(
        alert.rule, alert.severity, alert.agent, alert.model, alert.reasons, title, message, alert.task_ids
    )


def _remedy(decision: Decision) -> Lines:
    yield decided.lead(decision)
    yield from decided.how(decision)


def success_drop(versus: Versus, decision: Decision) -> Lines:
    yield "one arm of a trial succeeds less often" if isinstance(versus, Trial) else "success fell"
    if versus is not decision.versus:
        yield changes.outcome(versus)
    yield from _remedy(decision)


def trigger_too_high(fault: Fault, is_second: bool, decision: Decision) -> Lines:
    yield decided.fault_title(fault)
    yield from decided.fault(fault, is_second=is_second)
    yield from _remedy(decision)


trigger_too_low = trigger_too_high


def runaway_task(tasks: list[Runaway]) -> Lines:
    is_running = any(task.running for task in tasks)
    subject = "a task" if len(tasks) == 1 else f"{len(tasks):,} tasks"
    yield f"{subject} {'is' if len(tasks) == 1 else 'are'} running away" if is_running else f"{subject} ran away"
    yield from map(_runaway, tasks[:_RUNAWAYS_NAMED])
    if rest := tasks[_RUNAWAYS_NAMED:]:
        yield (
            f"Also: {', '.join(task.task_id for task in rest[:_RUNAWAYS_LISTED])}"
            + f" and {len(rest) - _RUNAWAYS_LISTED:,} more" * (len(rest) > _RUNAWAYS_LISTED)
        )
    if is_running:
        yield "Look at it now, and stop it if it is stuck."
    if any(task.steps_apart is not None for task in tasks):
        yield "Look for a large file or tool result that is read again after each compaction, and cap its size."
    yield "A limit on the steps or the spending of one task would catch the next."


def _runaway(task: Runaway) -> str:
    cost = dollars(task.cost_usd, at_least=task.cost_is_partial)
    spent = f"{tokens(task.input_tokens)} input tokens" if task.cost_usd is None else cost
    state = f"is still running, and has cost {spent} so far" if task.running else f"cost {spent}"
    said = [f"Task {' '.join(task.task_id.split())} {state}, in {counted(task.steps, 'step')}."]
    if task.times_costliest is not None:
        said.append(f"That is {task.times_costliest:,.1f} times the most expensive of the agent's ordinary tasks.")
    if task.steps_apart is not None:
        said.append(f"It compacted {task.compactions:,} times, at worst every {counted(task.steps_apart, 'step')}.")
    if task.usual_cost_usd and task.cost_usd:
        said.append(f"The median task costs {dollars(task.usual_cost_usd)}.")
    return " ".join(said)


def long_tasks_fail(large: float, small: float, test: SuccessTest) -> Lines:
    yield "long tasks fail more"
    yield f"Of the half with the largest contexts, {percent(large)} of tasks succeed; of the rest, {percent(small)}."
    yield success.message(test)
    if test.status == "tested":
        yield "Task length explains it, so the trigger is not to blame. Look at what makes these tasks hard."
    else:
        yield "Only a trial of two triggers could show whether the context is to blame."


def tasks_fail(decision: Decision) -> Lines:
    yield "most tasks fail"
    yield from _remedy(decision)


def cheaper_trigger(decision: Decision) -> Lines:
    yield "another trigger would be cheaper"
    yield from _remedy(decision)


def rework_found(rework: Rework) -> str:
    cost = f", which cost {dollars(rework.cost_usd)}" if rework.cost_usd else ""
    extra = f"about {counted(rework.extra_calls, 'extra call')}{cost}" if rework.is_clear else "no clear rise"
    return (
        f"In the {counted(rework.steps, 'step')} after a compaction, {percent(rework.rate_after)} of tool calls"
        f" needlessly repeat an earlier one, against {percent(rework.rate_otherwise)} otherwise. That is {extra}."
    )


def rework_after_compaction(rework: Rework) -> Lines:
    yield "work is redone after compactions"
    yield rework_found(rework)
    yield "Have the summary say what was read and found, or have the agent keep notes that stay pinned."


def compaction_failed(failed: int, attempts: int, example: str | None, overflowed: bool) -> Lines:
    yield "compactions fail"
    yield f"{failed:,} of {counted(attempts, 'compaction')} met an error."
    if example is not None:
        yield f"For example: {' '.join(example.split())}"
    if overflowed:
        yield "The summariser's request must fit in the window, after even the largest step."
    else:
        yield "Retry the summariser, and fall back on truncation."


def ineffective_compaction(poor: int, total: int, share: float, cost_usd: float | None) -> Lines:
    yield "compactions free too little"
    cost = "" if cost_usd is None else f" They cost {dollars(cost_usd)}."
    yield f"{poor:,} of {counted(total, 'compaction')} freed less than {percent(share)} of the context.{cost}"
    yield "Keep fewer recent messages, or cap the size of tool results."


def cache_share_drop(before: float, after: float, tasks: int) -> Lines:
    yield "the cached share fell"
    yield (
        f"{percent(after)} of input came from the cache in the last {counted(tasks, 'task')}, against"
        f" {percent(before)} in the period before."
    )
    yield "Look for something new that varies at the start of the prompt, such as a timestamp or the order of tools."


def broken_conversation(requests: int, by_kind: dict[str, int]) -> Lines:
    yield "the history is cut inside a tool call"
    yield f"The provider refused {counted(requests, 'request')} for a tool call or result without its partner."
    yield from (f"{count:,} came after a compaction of kind {kind}." for kind, count in by_kind.items())
    yield "Cut the history only between a tool result and the next message."


def missing_usage(missing: int, calls: int) -> Lines:
    yield "token counts are missing"
    if calls:
        yield (
            f"{missing:,} of {counted(calls, 'model call')} do not give their size, so cost, peaks and compactions may"
            " be too low."
        )
    else:
        yield "No model call that succeeded was traced."
    yield "Run `sawtooth doctor` for the setting that fixes it."


def dropped_instruction(tasks: int, compacted: int, step: float) -> Lines:
    yield "compaction drops the instruction"
    yield (
        f"In {tasks:,} of {counted(compacted, 'task')} that compacted, the task statement was cut with no summary in"
        f" its place, typically after step {step:,.0f}."
    )
    yield "Pin the first user message, so that no compaction removes it."


def summary_drift(
    summaries: int,
    kept: float,
    limit: float,
    rework: Rework | None,
    compactions_harm: bool,
    by_outcome: tuple[float, float] | None,
) -> Lines:
    yield "summaries lose what the agent needs"
    yield (
        f"Over {counted(summaries, 'compaction')}, the median summary kept {percent(kept)} of the identifiers, such as"
        " order numbers and paths."
    )
    if rework:
        yield (
            f"After those that kept under {percent(limit)}, {percent(rework.rate_after)} of tool calls repeat an"
            f" earlier one, against {percent(rework.rate_otherwise)} otherwise."
        )
    if compactions_harm:
        yield f"Among tasks of like length, success falls with each compaction. {OBSERVATIONAL}"
    if by_outcome:
        bad, good = map(percent, by_outcome)
        yield f"They kept {bad} in tasks that failed, and {good} in tasks that succeeded. {OBSERVATIONAL}"
    yield "Tell the summariser to keep identifiers word for word, or have the agent write them to notes."


def stale_tool_output(steps: int, share: float, size: float, tasks: int) -> Lines:
    yield "old tool results fill the context"
    yield (
        f"At the end of the median task, tool results more than {counted(steps, 'step')} old are {percent(share)} of"
        f" the context, about {tokens(size)} tokens. That is over {counted(tasks, 'task')}."
    )
    yield (
        "Cap their size, or clear old ones. Clearing rewrites the cache, so price it first."
        " The command `sawtooth whatif --keep-tool-results 3` does that."
    )


def no_data(running: int = 0, empty: Empty | None = None, tasks_before: int = 0, unread_files: int = 0) -> Lines:
    yield (
        "the report is incomplete"
        if unread_files
        else "it was idle"
        if tasks_before
        else "no task has finished yet"
        if running
        else "there is nothing to report on"
    )
    if unread_files:
        yield f"{counted(unread_files, 'file')} could not be read in full, so tasks may be missing or cut short."
    elif running:
        yield f"{counted(running, 'task')} {'is' if running == 1 else 'are'} still running."
    elif empty:
        yield notes.no_tasks(empty)
    else:
        yield f"It has no task in this period, and had {tasks_before:,} in the one before."
