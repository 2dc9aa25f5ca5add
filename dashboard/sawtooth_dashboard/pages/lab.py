"""Try policies on the simulated agent. The page uses neither the store nor the settings."""

import zlib
from collections.abc import Iterator, Sequence

import streamlit as st

from sawtooth_dashboard import ui, url
from sawtooth_ingest.errors import InputError
from sawtooth_reports import charts, wording
from sawtooth_reports.wording.metrics import LABELS
from sawtooth_reports.words import counted, dollars, percent
from sawtooth_samples import lessons
from sawtooth_samples.lab import FAILURES, Setup, Trial
from sawtooth_samples.lessons import LESSONS, PolicyChoice, Result
from sawtooth_samples.tactics import ASSUMPTIONS

_NAMES = "ABC"
_TRIGGERS = ("20k", "32k", "48k", "64k", "100k", "128k", "160k", "200k")
_BUDGETS = ("", "300", "1k", "2k", "3k", "5k", "8k")
_KEPT_RESULTS = ("", "1", "3", "5", "8", "16")
_SWITCHES = {
    "truncate": "Truncate",
    "pin": "Pin the task",
    "notes": "Notes",
    "subagents": "Sub-agents",
    "retrieval": "Retrieval",
}
# The parameters that hold changes to a lesson
_CHANGES = [
    "policies",
    *(f"{name}_{part}" for name in _NAMES.lower() for part in ("trigger", "clear", "summary", *_SWITCHES)),
]
_MEANINGS = (
    "At the trigger, the agent clears old tool results, then summarises, then truncates (drops the oldest messages),"
    " until there is room. A pinned task and notes survive all three. Sub-agents work in contexts of their own, and"
    " retrieval searches past results for what the answer lacks."
)


def show() -> None:
    ui.title(
        "Lab",
        ui.simulated(True),
        "Try policies before you have traces. No model is called: the results follow from the assumptions below.",
    )
    with st.container(horizontal=True, vertical_alignment="bottom"):
        lesson = url.choice(
            "Start from a lesson", "lesson", list(LESSONS), lambda name: LESSONS[name].title, clears=_CHANGES, width=480
        )
        choices = LESSONS[lesson].policies
        count = int(url.choice("Policies", "policies", ("1", "2", "3"), default=str(len(choices)), width=90))
        with st.popover("Tasks and prices"):
            setup = _setup()
        run = st.container(width="content")
    policies = []
    for column, name, choice in zip(
        st.columns(count, border=True), _NAMES, (*choices, PolicyChoice(), PolicyChoice()), strict=False
    ):
        with column:
            policies.append(_controls(name, choice).words)

    asked = tuple(policies), setup
    # The URL names the experiment that was run, so that a reload shows it and a change to a control does not.
    digest = f"{zlib.crc32(repr(asked).encode()):08x}"
    with run:
        ui.write(url.link("Run", kind="button primary", run=digest), width="content")
    place = st.container()
    with st.container(border=True):
        ui.heading("How a policy works", _MEANINGS)
        ui.heading("Assumptions", "None of these is measured. To choose a real setting, use your own traces.")
        ui.write(ui.tag("ul", "", *(ui.tag("li", "", assumption) for assumption in ASSUMPTIONS)))
    with place:
        if st.query_params.get("run") != digest:
            ui.empty(f"Press Run to give each policy the same {counted(setup.tasks, 'simulated task')}.")
            return
        try:
            with st.spinner("Simulating the tasks and analysing their traces"):
                result = lessons.run(*asked)
        except InputError as error:
            ui.write(ui.notice(str(error), "warning"))
        else:
            _results(result)


def _setup() -> Setup:
    return Setup(
        tasks=int(url.choice("Tasks for each policy", "tasks", ("25", "50", "100", "200"), default="100")),
        steps=int(url.choice("Steps of an average task", "steps", ("10", "20", "40", "80", "160"), default="40")),
        growth=url.choice("Tokens that a step adds", "growth", ("1k", "2k", "4k", "8k"), default="4k"),
        window=url.choice("Window", "window", ("32k", "128k", "200k", "400k", "1M"), default="200k"),
        model=url.choice("Prices of", "prices", ("claude-sonnet-4-5", "claude-haiku-4-5", "claude-opus-4-5", "gpt-5")),
        seed=int(url.choice("Seed", "seed", [str(seed) for seed in range(1, 101)])),
    )


def _controls(name: str, start: PolicyChoice) -> PolicyChoice:
    def pick(label: str, part: str, sizes: Sequence[str], form: str = "{}") -> str:
        names = {size or "off": form.format(size) if size else "Off" for size in sizes}
        size = url.choice(label, prefix + part, list(names), names.__getitem__, default=getattr(start, part))
        return "" if size == "off" else size

    prefix = f"{name.lower()}_"
    ui.heading(f"Policy {name}")
    left, middle, right = st.columns(3, gap="xsmall")
    with left:
        trigger = pick("Trigger", "trigger", _TRIGGERS)
    with middle:
        clear = pick("Clearing", "clear", _KEPT_RESULTS, "Keep {}")
    with right:
        summary = pick("Summary size", "summary", _BUDGETS)
    labels = {prefix + switch: label for switch, label in _SWITCHES.items()}
    on = url.switches(labels, [prefix + switch for switch in start.switches])
    choice = PolicyChoice(tuple(switch.removeprefix(prefix) for switch in on), summary, clear, trigger)
    if not choice.edits:
        ui.write(ui.aside("Nothing happens at the trigger, so a task that reaches the window fails."))
    return choice


def _results(result: Result) -> None:
    trials, setup = result.findings.policies, result.findings.setup
    columns = st.columns(len(trials), border=True)
    for column, name, trial, (curves, policy) in zip(columns, _NAMES, trials, result.task_curves, strict=False):
        with column:
            ui.write(ui.tag("h3", "", _headline(name, trial), ui.simulated(True)), ui.aside(ui.code(trial.policy)))
            drawn = charts.task_curves(curves, policy, height=190, beside=result.task_curves)
            ui.chart(drawn, "The context of the tasks at each step")
            ui.write(
                ui.table(("", "", "Against A" if trial.changes else "The baseline"), _figures(trial)),
                ui.aside(_failures(trial)),
            )
    with st.container(horizontal=True, vertical_alignment="center"):
        ui.write(
            ui.aside(
                f"{wording.notes.workload(setup.tasks, setup.steps, int(setup.growth))}, at the prices of"
                f" {setup.model}. A difference counts only if its 95% interval leaves out zero; more tasks settle a"
                " small one.",
                charts.TASK_CURVES_KEY,
            )
        )
        ui.download("Simulated traces (OTLP)", result.file_name, lambda: result.traces)
    loaded = f"Once loaded, each policy is an agent whose name ends in {setup.digest}, and Compare can take any two."
    ui.write(ui.aside(loaded))


def _headline(name: str, trial: Trial) -> str:
    values = {figure.name: figure.value for figure in trial.figures}
    return f"{name}: {percent(values['success_rate'])} succeed, {dollars(values['cost_per_task'])} a task"


def _figures(trial: Trial) -> Iterator[tuple[str, ...]]:
    judged = (change for change in trial.changes if change.before is not None and change.after is not None)
    verdicts = {change.name: ui.badge(*wording.metrics.CHANGES[change.verdict]) for change in judged}
    for figure in trial.figures:
        metric = LABELS[figure.name]
        yield metric.title, metric.show(figure.value), verdicts.get(figure.name, "")


def _failures(trial: Trial) -> str:
    causes = [f"{count:,} {FAILURES[cause].lower()}" for cause, count in trial.failures.items() if count]
    return f"Of the failed tasks, {', '.join(causes)}." if causes else "No task failed."
