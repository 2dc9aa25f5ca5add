"""Each command's JSON, declared. A field is public because it is listed here and in the manual, and no other is."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any, get_args

import msgspec

from sawtooth_analysis.advice import doctor, health, success, waste
from sawtooth_analysis.advice.alerts import Alert
from sawtooth_analysis.advice.comparison import compare, metrics
from sawtooth_analysis.advice.comparison.gate import Gated, Unmatched
from sawtooth_analysis.advice.comparison.moves import Move
from sawtooth_analysis.advice.comparison.trials import Trial
from sawtooth_analysis.advice.decision import Decision
from sawtooth_analysis.advice.levers import Lever
from sawtooth_analysis.advice.recommend import Choice
from sawtooth_analysis.advice.spend import Origin, Spend
from sawtooth_analysis.advice.trouble import Rise, Trouble
from sawtooth_analysis.advice.views import spending, story
from sawtooth_analysis.advice.whatif import Outlook, Replayed, WhatIf
from sawtooth_analysis.price_list import Edition
from sawtooth_analysis.tables import Note
from sawtooth_reports.wording import advice, agent, alerts, changes, decision, doubts, levers, notes
from sawtooth_reports.wording.doctor import WordedGap, gaps
from sawtooth_reports.wording.metrics import judgement, side_names
from sawtooth_reports.wording.success import message as success_message

Field = Callable[[Any], object]
_FORMS: dict[type, Field] = {}


def declare(kind: type, paths: str, **computed: Field) -> None:
    """Each of `paths` is an attribute, such as `policy.fires_at`, that keeps its last name."""
    fields = {path.rpartition(".")[2]: attrgetter(path) for path in paths.split()} | computed
    _FORMS[kind] = lambda value: {name: get(value) for name, get in fields.items()}


def plain(value: object) -> Any:
    if isinstance(value, msgspec.Struct):
        return plain(_FORMS[type(value)](value))
    if isinstance(value, dict):
        return {name: plain(field) for name, field in value.items()}
    return [plain(item) for item in value] if isinstance(value, list) else msgspec.to_builtins(value)


def as_json(result: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(plain(result))) + b"\n"


def _line(found: Decision) -> str | None:
    return advice.line(typed) if (typed := decision.setting(found)) else None


def _recommendation(found: Decision) -> object:
    """The decision, under the names that each of `agents` has for it."""
    typed = decision.setting(found)
    return {
        "change": found.moves_trigger,
        "trigger_tokens": found.trigger_tokens,
        "setting": _line(found),
        "setting_tokens": typed and typed.tokens,
        "where": typed and typed.where and f"It goes {typed.where}.",
        "undo": typed and advice.undo(typed),
        "saving_usd": found.saving_usd,
        "extra_compactions": found.choice and found.choice.extra_compactions,
        "basis": found.advice.basis,
        "cautious": None if found.saving_usd is None else found.advice.cautious,
        "models": found.models,
        "needs_trial": found.needs_trial,
        "message": decision.lead(found),
    }


def _unadvised(own: health.AgentHealth) -> object:
    unknown = "trigger_tokens setting setting_tokens where undo saving_usd extra_compactions basis cautious"
    known = {"change": False, "needs_trial": False, "models": [own.model], "message": agent.verdict(own)}
    return dict.fromkeys(unknown.split()) | known


def _follow_up(own: health.AgentHealth) -> object:
    if not (own.decision and own.is_current and (found := own.decision.follow_up)):
        return None
    change, zone = found.change, own.decision.since.tzinfo
    names = ("tasks", "saving_usd", "low", "high", "verdict", "predicted_saving_usd")
    return {
        "changed_at": change.started_at.astimezone(zone),
        "from_tokens": change.before.trigger_tokens,
        "to_tokens": change.after.trigger_tokens,
        **{name: getattr(found, name) for name in names},
        "success": change.judged.success,
        "rework": change.judged["repeated_call_rate"],
        "message": changes.follow_up(found, zone),
    }


def _trial(own: health.AgentHealth) -> Trial | None:
    trial = own.decision.trial if own.decision and own.is_current else None
    return trial if trial and trial.moves_trigger else None


def _arms(trial: Trial) -> object:
    return [
        {"trigger_tokens": getattr(trial, side).trigger_tokens, "tasks": getattr(trial.judged, f"tasks_{side}")}
        | {name: getattr(trial.judged[name], side) for name in changes.TRIAL_FIGURES}
        for side in ("before", "after")
    ]


def _outlook(outlook: Outlook, replayed: Replayed) -> object:
    predicted, seconds = outlook.prediction, replayed.change.cache_seconds
    lifetime = str(advice.lifetime_to_paste(seconds, replayed.framework)) if seconds and predicted else None
    risks = advice.unpriced(outlook.assumptions if predicted else None)
    names = ("agent", "model", "tasks", "trigger_tokens", "actual_cost_usd", "actual_compactions", "modelling_error")
    return {
        **{name: getattr(outlook, name) for name in names},
        "predicted_cost_usd": predicted and predicted.cost_usd,
        "low": predicted and predicted.low,
        "high": predicted and predicted.high,
        "predicted_compactions": predicted and predicted.compactions,
        "setting": advice.line(replayed.setting) if replayed.setting else lifetime,
        "assumptions": advice.all_assumptions(outlook.assumptions if predicted else None),
        "notes": [*advice.outlook_notes(outlook), *risks, *advice.left_out(outlook.other_tasks)],
        "recommendation": replayed.decision and _recommendation(replayed.decision),
    }


def _outlooks(result: WhatIf) -> object:
    settings = {id(outlook): replayed for replayed in result.settings for outlook in replayed.models}
    return [_outlook(outlook, settings[id(outlook)]) for outlook in result.agents]


declare(
    health.Report,
    "schema_version generated_at timezone since until tasks running_tasks notes spend decisions fixes agents alerts",
)
declare(
    Spend,
    "cost_usd tasks usd_per_month origins",
    previous_usd=lambda spent: spent.before and spent.before.cost_usd,
    cost_is_partial=lambda spent: spent.shortfall is not None,
    left_out=lambda spent: doubts.left_out(spent.shortfall),
)
declare(
    Decision,
    "agent models action reason trigger_tokens saving_usd tasks since until",
    setting=_line,
    usd_per_month=lambda found: found.per_month(found.saving_usd),
    extra_compactions=lambda found: found.choice and found.choice.extra_compactions,
    message=decision.message,
)
declare(
    Choice,
    "trigger_tokens extra_compactions",
    setting=lambda choice: advice.line(choice.setting),
    setting_tokens=attrgetter("setting.tokens"),
    saving_usd=attrgetter("prediction.saving_usd"),
)
declare(Origin, "origin tool cause cost_usd")
declare(
    Lever,
    "decision.agent lever value saving_usd low high",
    fix=attrgetter("lever"),
    usd_per_month=lambda lever: lever.decision.per_month(lever.saving_usd),
    unpriced=levers.unpriced,
    setting=levers.setting,
    message=lambda lever: "\n".join(levers.steps(lever)),
)
declare(Rise, "low high verdict change")
declare(
    Trouble,
    "with_context.low with_context.high with_context.verdict",
    per_100k=attrgetter("with_context.change"),
    # It has the same fields as its parent, though its change is for being just after a compaction.
    after_compaction=lambda own: plain(own.after_compaction) | {"per_100k": own.after_compaction.change},
)
declare(
    health.AgentHealth,
    """agent model tasks cost_usd compactions policy.window_tokens policy.window_source policy.trigger_tokens
    policy.trigger_source policy.fires_at policy.floor_tokens policy.peak_context_tokens runaway_tasks simulated
    figures changes success_by_context success_test trouble waste""",
    recommended_trigger_tokens=attrgetter("advised_tokens"),
    verdict=agent.verdict,
    recommendation=lambda own: _recommendation(own.decision) if own.decision else _unadvised(own),
    follow_up=_follow_up,
    trial=_trial,
    notes=lambda own: [*agent.notes(own), *filter(None, [doubts.left_out(own.shortfall)])],
    cost_is_partial=lambda own: own.shortfall is not None,
)
declare(
    Trial,
    "judged.verdict more_tasks_needed assigned_by left_out_tasks started_at is_over",
    arms=_arms,
    metrics=lambda trial: [
        trial.judged[name] for name in ("success_rate", "cost_per_task", "repeated_call_rate", "cost_per_success")
    ],
    decided_by=attrgetter("judged.deciding.name"),
    message=lambda trial: " ".join([changes.trial(trial), *changes.arms(trial)]),
)
declare(metrics.Figure, "name value tasks")
declare(
    metrics.Comparison,
    "name before after low high verdict tasks_before tasks_after",
    reason=lambda change: change.lack and judgement(change)[0],
)
declare(success.ContextBucket, "basis from_tokens to_tokens tasks successes low high")
declare(success.SuccessTest, "status tasks tasks_needed split_tokens context compaction", message=success_message)
declare(success.Effect, "change low high is_harm")
declare(waste.Waste, "repeats rework cache_misses compaction_kinds tools subagents")
declare(waste.Repeats, "calls repeated redundant cost_usd")
declare(waste.Rework, "rate_after rate_otherwise extra_calls cost_usd")
declare(waste.Misses, "cause steps tokens cost_usd")
declare(waste.Kind, "kind fired failed freed_tokens cost_usd pause_seconds payback_steps")
declare(waste.ToolLoad, "tool calls tokens share carry_cost_usd")
declare(waste.SubAgents, "runs explored_tokens returned_tokens cost_usd")
declare(alerts.WordedAlert, "rule severity agent model reasons title message task_ids")
_FORMS[Alert] = alerts.worded

declare(WhatIf, "", agents=_outlooks, levers=lambda result: [own for one in result.settings for own in one.levers])
declare(spending.Row, "name cost_usd cost_is_partial tasks previous_usd targets title project branch ended_at")
declare(spending.Target, "name calls cost_usd")
declare(
    story.Story,
    """task_id title project branch agent model started_at ended_at running success cost_usd contexts compactions
    resume""",
    cost_is_partial=lambda task: task.shortfall is not None,
    origins=lambda task: task.ledger.origins if task.ledger else [],
)
declare(story.Cut, "after_step kind tokens_before tokens_after cost_usd")
declare(compare.Compared, "agents notes")
declare(Gated, "agents notes paired_by")
declare(Move, "origin tool cause before_usd after_usd")
declare(
    compare.Contrast,
    "agent model judged.tasks_before judged.tasks_after judged.verdict judged.metrics warnings moves",
    before=lambda contrast: side_names(contrast)[0],
    after=lambda contrast: side_names(contrast)[1],
    decided_by=attrgetter("judged.deciding.name"),
    worse=lambda contrast: [change.name for change in contrast.judged.regressions],
)
declare(doctor.Diagnosis, "agents notes price_list")
declare(doctor.Checkup, "agent models tasks emitters", gaps=gaps)
declare(WordedGap, "lack missing total unit affects fix")
declare(Edition, "file models last_checked")
_FORMS |= dict.fromkeys((*get_args(Note), *get_args(compare.Remark), Unmatched), notes.note)
