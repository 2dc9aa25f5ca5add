"""What a comparison of two set-ups shows: a change, or a trial."""

from collections.abc import Iterator
from datetime import tzinfo

from sawtooth_analysis.advice.comparison.metrics import Comparison
from sawtooth_analysis.advice.comparison.trials import SetUp, Trial, Versus
from sawtooth_analysis.advice.follow_up import FollowUp
from sawtooth_reports.wording.advice import saving_range
from sawtooth_reports.wording.metrics import LABELS, judgement
from sawtooth_reports.words import counted, dollars, tokens

AT_RANDOM = "This assumes that tasks were split between the two at random."
TRIAL_FIGURES = ("success_rate", "cost_per_success", "cost_per_task", "repeated_call_rate")


def trigger_size(trigger: int | None) -> str:
    return tokens(trigger) if trigger else "no compaction"


def names(versus: Versus) -> tuple[str, str]:
    """Of the set-ups before and after, by what differs between them."""

    def name(side: SetUp) -> str:
        version = f"version {side.version}" if side.version else "the release without a version"
        if not versus.moves_trigger:
            return version
        has_own_version = side.version and versus.before.version != versus.after.version
        return trigger_size(side.trigger_tokens) + f" ({version})" * bool(has_own_version)

    return name(versus.before), name(versus.after)


def outcome(versus: Versus) -> str:
    """The figure that decides, on each side."""
    change, (before, after) = versus.judged.deciding, names(versus)
    title, show = LABELS[change.name].title, LABELS[change.name].show
    if isinstance(versus, Trial):
        if not change.is_clear:
            return "Neither does clearly better, and this one compacts less."
        return f"{title} is {show(change.before)} with {before}, and {show(change.after)} with {after}."
    when = "in the latest period" if before == after else f"with {after}"
    return (
        f"{title} fell from {show(change.before)} to {show(change.after)} {when}"
        f" ({counted(change.tasks_before, 'task')} before, {change.tasks_after:,} since)."
    )


def other_model(versus: Versus) -> Iterator[str]:
    if versus.before.model != versus.after.model:
        yield f"The model changed too, from {versus.before.model} to {versus.after.model}."


def _figure(change: Comparison, template: str) -> str:
    label = LABELS[change.name]
    sides = template.format(before=label.show(change.before), after=label.show(change.after))
    return f"{label.title}: {sides} ({judgement(change)[0].lower()})."


def trial(found: Trial) -> str:
    (before, after), judged = names(found), found.judged
    opening = (
        f"{'An earlier trial' if found.is_over else 'A trial'} of {after} ({counted(judged.tasks_after, 'task')})"
        f" against {before} ({judged.tasks_before:,})."
    )
    figures = (_figure(judged[name], "{after} against {before}") for name in TRIAL_FIGURES[:3] if judged[name].is_known)
    unweighed = ["Without outcomes in both arms, success is not weighed."] * bool(judged.success.lack)
    return " ".join([opening, *figures, *unweighed, AT_RANDOM])


def tasks_needed(found: Trial) -> str:
    if not (more := found.more_tasks_needed):
        return "A verdict needs outcomes or prices in both arms."
    return f"It needs about {more:,} more tasks."


def arms(found: Trial) -> Iterator[str]:
    """How the tasks were assigned."""
    left_out = counted(found.left_out_tasks, "task")
    if found.assigned_by != "compactions":
        source = "its version" if found.assigned_by == "version" else "the trigger that it states"
        neither = f" That leaves out {left_out} in neither." * bool(found.left_out_tasks)
        yield f"In the trial, a task's arm is told by {source}.{neither}"
    elif found.left_out_tasks:
        yield (
            f"The trial covers only the tasks that grew to {names(found)[1]}, in both arms, and leaves out"
            f" {left_out} whose arm does not show. Give each arm a version of its own, and all will count."
        )


def follow_up(found: FollowUp, zone: tzinfo | None) -> str:
    change, success = found.change, found.change.judged.success
    old, new = (trigger_size(side.trigger_tokens) for side in (change.before, change.after))
    said = [f"The trigger changed from {old} to {new} on {change.started_at.astimezone(zone):%Y-%m-%d}."]
    is_safe = success.verdict == "no_change"
    said += ["It did harm."] * (success.verdict == "worse")
    said += ["It helped."] * (success.verdict == "better" or (is_safe and found.on_saving == "better"))
    if not success.lack:
        said.append(_figure(success, "{before} before, {after} since"))
    if found.saving_usd is not None and found.low is not None and found.high is not None:
        unsure = {"too_few": ": too few tasks to tell", "no_change": ": no clear difference"}.get(found.on_saving, "")
        said.append(
            f"The last {counted(found.tasks, 'task')} cost {dollars(abs(found.saving_usd))}"
            f" {'less' if found.saving_usd >= 0 else 'more'} than they would have before"
            f" (likely {saving_range(found.low, found.high)}){unsure}."
        )
    return " ".join(said)
