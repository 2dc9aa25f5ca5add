"""What a trial of two triggers shows, and when to start one."""

from collections.abc import Iterator

from sawtooth_analysis.advice.comparison.metrics import Comparison
from sawtooth_analysis.advice.comparison.trials import Trial
from sawtooth_reports.wording.json import json_form, swapped
from sawtooth_reports.wording.metrics import LABELS, judgement
from sawtooth_reports.words import counted, tokens

AT_RANDOM = "This assumes that tasks were split between the two at random. The intervals hold however often you look."
PROPOSAL = (
    "Try it first on part of the traffic, chosen at random and given a version of its own. The report will then show"
    " the two as a trial."
)
WAIT = "A trial is under way. Wait for its verdict before changing all the traffic."


def arm_names(trial: Trial) -> tuple[str, str]:
    higher = trial.higher.trigger_tokens
    return tokens(higher) if higher else "no compaction", tokens(trial.lower.trigger_tokens)


def summary(trial: Trial) -> str:
    higher, lower = arm_names(trial)
    opening = (
        f"{'An earlier trial' if trial.is_over else 'A trial'} of {lower} ({counted(trial.lower.tasks, 'task')})"
        f" against {higher} ({trial.higher.tasks:,})."
    )
    figures = (_figure(change) for change in trial.metrics if change.is_known)
    return " ".join([opening, *figures, _conclusion(trial)])


def _figure(change: Comparison) -> str:
    label = LABELS[change.name]
    verdict, _ = judgement(change)
    return f"{label.title}: {label.show(change.after)} against {label.show(change.before)} ({verdict.lower()})."


def _conclusion(trial: Trial) -> str:
    higher, lower = arm_names(trial)
    by_success = trial.decided_by == "success_rate"
    if trial.verdict == "too_few":
        if not (more := trial.more_tasks_needed):
            return "A verdict needs outcomes or prices in both arms."
        return f"A verdict on {'success' if by_success else 'cost'} needs about {more:,} more tasks."
    unweighed = " Without outcomes in both arms, success is not weighed." * bool(trial.metrics[0].lack)
    if trial.verdict == "no_change":
        return f"Neither is clearly better.{unweighed}"
    winner = lower if trial.verdict == "better" else higher
    return f"It favours {winner}, {'which succeeds more often' if by_success else 'which costs less'}.{unweighed}"


def caveats(trial: Trial) -> Iterator[str]:
    left_out = counted(trial.left_out_tasks, "task")
    if trial.assigned_by != "compactions":
        source = "its version" if trial.assigned_by == "version" else "the trigger that it states"
        yield f"In the trial, a task's arm is told by {source}." + f" That leaves out {left_out} in neither." * bool(
            trial.left_out_tasks
        )
    elif trial.left_out_tasks:
        yield (
            f"The trial covers only the tasks that grew to {arm_names(trial)[1]}, in both arms, and leaves out"
            f" {left_out} whose arm does not show. Give each arm a version of its own, and all will count."
        )
    yield AT_RANDOM


@json_form.register
def _trial_in_json(trial: Trial) -> object:
    arms = [
        {"trigger_tokens": arm.trigger_tokens, "tasks": arm.tasks}
        | {change.name: getattr(change, side) for change in trial.metrics}
        for arm, side in ((trial.higher, "before"), (trial.lower, "after"))
    ]
    return swapped(trial, higher={"message": " ".join([summary(trial), *caveats(trial)])}, lower={"arms": arms})
