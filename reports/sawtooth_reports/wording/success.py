"""What the outcomes say of context and compaction."""

from sawtooth_analysis.advice.success import Coverage, SuccessTest
from sawtooth_reports.words import counted, tokens


def message(test: SuccessTest) -> str:
    if test.status == "no_outcomes":
        return "No task has both an outcome and a final context size, so success is not weighed."
    if test.is_uniform:
        outcome = "failed" if test.failures else "succeeded"
        return f"All {test.tasks:,} tasks with an outcome {outcome}: there is nothing to weigh."
    if test.status == "cannot_separate":
        return (
            f"{f'Only {test.compacted}' if test.compacted else 'None'} of the {counted(test.tasks, 'task')} with an"
            " outcome compacted, so these traces cannot tell a large context from a long task."
        )
    if test.status == "too_few":
        return (
            f"Too few tasks to tell whether context or compaction hurts success: {test.tasks:,} with an outcome, of"
            f" which {test.failures:,} failed. About {test.tasks_needed:,} are needed."
        )
    effects = {f"ending above {tokens(test.split_tokens)}": test.context, "with one more compaction": test.compaction}
    found = [
        f"Among tasks of like length, those {who} succeed {round(-100 * effect.change)} points less often"
        f" (95% interval {round(-100 * effect.high)} to {round(-100 * effect.low)})."
        for who, effect in effects.items()
        if effect and effect.is_harm
    ] or ["Among tasks of like length, no loss of success shows with context size or with compactions."]
    if needed := test.tasks_needed:
        found.append(f"A real loss could be missed in {test.tasks:,} tasks: it takes about {needed:,} to show one.")
    return " ".join(found)


def left_out(covered: Coverage) -> str | None:
    parts = {"with no outcome": covered.without_outcome, "whose last step gives no size": covered.without_final_context}
    if not any(parts.values()) or not (covered.tasks or covered.without_final_context):
        return None
    listed = " and ".join(f"{count:,} {why}" for why, count in parts.items() if count)
    by_peak = covered.without_final_context - covered.without_any_context
    return (
        f"Success by final context covers {covered.tasks:,} of {counted(covered.tasks + sum(parts.values()), 'task')}."
        f" It leaves out {listed}." + f" By peak context, {by_peak:,} of those count too." * bool(by_peak)
    )
