"""The part of the Trigger page that can be moved: the penalty for a compaction, and the trigger."""

import streamlit as st

from sawtooth_analysis.advice.decision import Decision
from sawtooth_analysis.advice.recommend import Choice
from sawtooth_analysis.advice.views.grounds import Grounds
from sawtooth_dashboard import decisions, ui, url
from sawtooth_dashboard.pages import task
from sawtooth_reports import charts, wording
from sawtooth_reports.words import counted, dollars, percent, tokens

_PENALTIES = (0, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50)


def show(grounds: Grounds) -> None:
    choices, today = grounds.choices, grounds.decision.policy.fires_at
    if not choices:
        ui.empty("There is nothing to replay yet, so no other trigger can be tried.")
        return
    covers = decisions.covers(grounds.decision)
    with st.container(border=True):
        ui.heading("What each trigger saves, and the compactions that it takes", f"{covers}, replayed.")
        picture, controls = st.columns((6, 5), gap="medium")
        with controls:
            decision = _penalty(grounds)
            wanted = decision.trigger_tokens or max(choices)
            start = min(choices, key=lambda size: abs(size - wanted))
            stops = {str(size): tokens(size) + ", as today" * (size == today) for size in choices}
            choice = choices[int(url.slider("Trigger", "try", stops, str(start)))]
            if choice.trigger_tokens != today:
                ui.write(*decisions.to_type(choice))
            if grounds.setting.leader.lacks_headroom(choice.trigger_tokens):
                ui.write(ui.notice(wording.advice.NEAR_WINDOW, "warning"))
        with picture:
            drawn = charts.saving_by_compactions(decision, choices, choice.trigger_tokens)
            ui.chart(drawn, "The saving at each trigger, against the number of extra compactions")
        _figures(grounds, choice)
        has_line = decision.advice.penalty_usd and any((own.extra_compactions or 0) > 0 for own in choices.values())
        line = "Above the dotted line, the saving pays for the penalty." if has_line else None
        ui.write(ui.aside("Each bar is the likely range.", line, *wording.decision.workings(decision)))
    with st.container(border=True):
        _replay(grounds, None if choice.trigger_tokens == today else choice.trigger_tokens)


def _penalty(grounds: Grounds) -> Decision:
    """The decision under the chosen penalty."""
    decision, usual = grounds.decision, grounds.decision.advice.penalty_usd
    if usual is None:
        return decision
    stops = {usd: (f"{usd:g}", dollars(usd)) for usd in _PENALTIES} | {
        usual: ("", f"{dollars(usual)}, as in the report")
    }
    asked = url.slider("Penalty for a compaction", "penalty", dict(stops[usd] for usd in sorted(stops)), "", ["try"])
    if not asked:
        ui.write(ui.aside("What its wait and its lost detail are worth to you."))
        return decision
    other = grounds.at_penalty(float(asked))
    setting = ui.code(f"compaction_penalty_usd = {asked}")
    advice = ui.tag("strong", "", f"{wording.decision.answer(other)}.")
    ui.write(ui.aside("With", setting, "in the settings, the advice would be:", advice))
    return other


def _figures(grounds: Grounds, choice: Choice) -> None:
    decision, advice, predicted = grounds.decision, grounds.decision.advice, choice.prediction
    assert predicted
    saving, actual, priced = predicted.saving_usd, advice.actual_cost_usd, int(grounds.setting.tasks["is_priced"].sum())
    noun = "session" if decision.is_coding_agent else "task"
    tasks = f"All {counted(priced, noun)}" if priced == decision.tasks else f"The {priced:,} with a price"
    bill, recorded = (dollars(usd, at_least=decision.cost_is_partial) for usd in (predicted.cost_usd, actual))
    ui.facts(
        ui.fact(f"{tasks} at {tokens(choice.trigger_tokens)}", bill, f"{recorded} recorded"),
        ui.fact(
            "Saving" if saving >= 0 else "Extra cost",
            dollars(abs(saving)) + (f", or {percent(abs(saving) / actual)}" if actual else ""),
            f"likely {wording.advice.saving_range(predicted.least_saving_usd, predicted.most_saving_usd)}"
            if choice.trigger_tokens != decision.policy.fires_at
            else "move the trigger to see one",
        ),
        ui.fact("Compactions", f"{predicted.compactions:,}", f"{advice.actual_compactions:,} recorded"),
    )


def _replay(grounds: Grounds, trigger: int | None) -> None:
    names = {
        row["task_id"]: f"{task.name_of(row)} ({counted(row['steps'], 'step')})"
        for row in grounds.offered.iter_rows(named=True)
    }
    with st.container(horizontal=True, vertical_alignment="center"):
        ui.heading("One task under that trigger", "The same work, with the compactions moved.")
        task_id = url.choice(
            "Task", "replay", list(names), names.__getitem__, default=grounds.typical, hide_label=True, width=340
        )
    ui.chart(charts.example(grounds.example(task_id, trigger), "trying"), "One task as it ran, and as replayed")
