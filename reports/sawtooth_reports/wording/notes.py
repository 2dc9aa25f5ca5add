"""Conclusions that come to a sentence or two, which is also what stands for them in JSON."""

from sawtooth_analysis.advice.comparison.compare import (
    MixChanged,
    ModelChanged,
    NotCompared,
    NothingToCompare,
    OneSided,
    Remark,
)
from sawtooth_analysis.advice.comparison.gate import Unmatched
from sawtooth_analysis.advice.health import Empty
from sawtooth_analysis.advice.waste import Repeats, SubAgents
from sawtooth_analysis.loading.outcome_files import StoredOutcomes
from sawtooth_analysis.loading.pruning import Pruned
from sawtooth_analysis.tables import (
    Disputed,
    Note,
    StaleSource,
    UnclearOutcomes,
    Unconcluded,
    UnknownEvaluation,
    UnknownTaskKey,
)
from sawtooth_reports.wording.doubts import disputed
from sawtooth_reports.words import counted, dollars, percent, tokens


def note(found: Note | Remark | Unmatched) -> str:
    match found:
        case StaleSource(name, pulled_at, reason):
            since = f"was last pulled at {pulled_at:%Y-%m-%d %H:%M} ({pulled_at.tzinfo})" if pulled_at else None
            return f"The data is stale: {name} {since or 'has never been pulled in full'}. {reason}"
        case UnknownEvaluation(name, known):
            return f"No evaluation is named {name}. The traces hold: {', '.join(known[:10]) or 'none'}."
        case UnclearOutcomes(source, name, count, example):
            return (
                f"The {source} {name} has {count:,} values that say neither pass nor fail, such as {example}. They are"
                " left out. For a score, give the least that passes as pass_mark under [outcomes] in the settings."
            )
        case UnknownTaskKey(attribute):
            return (
                f"No span carries the attribute {attribute}, so each trace is a task of its own. Check the"
                " setting task_by. Texts of more than 64 characters are not stored."
            )
        case Disputed():
            return disputed(found)
        case Unconcluded(agent, error):
            return (
                f"The report on {agent} is missing or incomplete, because of a fault in Sawtooth: {error}. Set"
                " SAWTOOTH_DEBUG=1 to see where, and please report it."
            )
        case MixChanged(before, after):
            return (
                "The mix of tasks changed, or the same work now takes another number of steps:"
                f" {before:,.0f} on average before and {after:,.0f} after, not counting repeats."
            )
        case ModelChanged(before, after):
            return f"The model changed too, from {before} to {after}."
        case OneSided(model, side, tasks):
            return (
                f"{model or 'An unnamed model'} has {counted(tasks, 'task')} {side}, and none on the other side."
                " To hold it against another model, compare by model."
            )
        case NotCompared(agent, by, running, without_value, other_values):
            parts = {"still running": running, f"with no {by}": without_value, f"of another {by}": other_values}
            listed = ", ".join(f"{counted(count, 'task')} {why}" for why, count in parts.items() if count)
            return f"Left out of {agent}: {listed}."
        case Unmatched(agent, by, base, new):
            why = f"whose {by} is not on both sides" if by else "since it ran on one side only"
            return f"Left out of {agent}: {counted(base, 'task')} before and {new:,} after, {why}."
        case NothingToCompare(agent, by, values):
            has = f"only {', '.join(values[-10:])}" if values else "no value"
            return f"{agent} has {has} for {by}, so there is nothing to compare."


def no_tasks(why: Empty) -> str:
    if why.period:
        return (
            f"No task ended in this period. The traces run from {why.period[0]:%Y-%m-%d} to {why.period[1]:%Y-%m-%d}."
        )
    if why.agents:
        return f"No task fits the filter. The agents are: {', '.join(why.agents[:20])}."
    return "No model or tool call has been loaded. Load traces with `sawtooth ingest`, or try `sawtooth demo`."


def repeats(found: Repeats) -> str:
    if not found.repeated:
        return f"None of {counted(found.calls, 'tool call')} with known arguments repeats an earlier one."
    said = (
        f"{found.repeated:,} of {counted(found.calls, 'tool call')} with known arguments"
        f" ({percent(found.repeated / found.calls)}) repeat an earlier one."
    )
    if not found.redundant:
        return f"{said} Each could have told the agent something new."
    said += f" {found.redundant:,} of those could not have told the agent anything new."
    if found.cost_usd is None:
        return f"{said} Their cost is unknown."
    unpriced = f", not counting {found.redundant - found.priced:,} with no price" * (found.priced < found.redundant)
    return f"{said} Asking for them and carrying their results cost {dollars(found.cost_usd)}{unpriced}."


def subagents(runs: SubAgents) -> str:
    explored = f"{counted(runs.runs, 'sub-agent run')} explored {tokens(runs.explored_tokens)} tokens"
    returned = "an unknown number" if runs.returned_tokens is None else tokens(runs.returned_tokens)
    return f"{explored} outside the main window, and handed back {returned}."


def workload(tasks: int, steps: int, growth_tokens: int) -> str:
    """The start of a sentence on a simulated experiment."""
    each = f"of about {steps} steps that add {tokens(growth_tokens)} tokens each"
    return f"{counted(tasks, 'task')} for each policy, {each}"


def pruned(done: Pruned) -> str:
    when = f"before {done.before:%Y-%m-%d %H:%M} ({done.before.tzinfo})"
    if not done.spans:
        return f"Nothing ended {when}, so nothing is removed."
    what = f"{done.tasks:,} of {counted(done.of_tasks, 'task')}, and {counted(done.spans, 'span')} in all"
    if not done.store_bytes:
        return f"Would remove {what}, that ended {when}."
    old, new = (f"{size / 1e6:,.1f} MB" for size in done.store_bytes)
    return f"Removed {what}, that ended {when}. The store went from {old} to {new}."


def removed_outcomes(count: int) -> str:
    if not count:
        return "No outcome from a file matches, so nothing is removed. One that the traces state stays."
    return f"Removed {counted(count, 'outcome')}. Those tasks now go by what their traces state, if anything."


def stored_outcomes(done: StoredOutcomes) -> str:
    mark = "" if done.pass_mark is None else f" with a pass mark of {done.pass_mark:g}"
    summary = (
        f"Stored {counted(done.rows, 'outcome')}{mark}:"
        f" {done.rows - done.unmatched:,} matched a task, and {done.unmatched:,} matched no task."
    )
    if done.unmatched:
        summary += " Those are kept, and count once their traces are loaded."
    if done.tasks:
        summary += (
            f" Of the {counted(done.tasks, 'task')}, {done.passed:,} passed and {done.tasks - done.passed:,} failed."
        )
    if skipped := done.skipped_rows:
        summary += f" Skipped {counted(len(skipped), 'row')} with no outcome, the first at {skipped[0]}."
    return summary
