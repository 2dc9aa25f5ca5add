"""The command that needs no traces."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sawtooth.cli.output import write
from sawtooth.cli.reading import TextOrJson
from sawtooth_ingest.errors import InputError

if TYPE_CHECKING:
    from sawtooth_analysis.advice.comparison.metrics import Comparison
    from sawtooth_samples.lab import Findings

_POLICIES = """Words joined by commas: summary=2k (its budget), clear=3 (tool results to keep), truncate, trigger=64k,
pin, notes, subagents, retrieval; or none. Each policy is compared with the first. Default: none summary=2k,pin"""
# Both in the order of LABELS
_HEADINGS = {
    "success_rate": "Success",
    "cost_per_task": "Cost per task",
    "cost_per_success": "Per success",
    "compactions_per_task": "Compactions",
    "repeated_call_rate": "Repeated calls",
}
_JUDGED = ("success_rate", "cost_per_task")


def simulate(
    policies: Annotated[list[str] | None, typer.Argument(metavar="POLICY", help=_POLICIES)] = None,
    trigger: Annotated[str, typer.Option(metavar="TOKENS", help="For a policy that names none.")] = "64k",
    window: Annotated[str, typer.Option(metavar="TOKENS", help="The model's window.")] = "200k",
    steps: Annotated[int, typer.Option(metavar="N", help="Steps of an average task.")] = 40,
    growth: Annotated[str, typer.Option(metavar="TOKENS", help="What an average step adds to the context.")] = "4k",
    model: Annotated[str, typer.Option(metavar="NAME", help="Whose prices to use.")] = "claude-sonnet-4-5",
    tasks: Annotated[int, typer.Option(metavar="N", help="Tasks for each policy.")] = 50,
    seed: Annotated[int, typer.Option(metavar="N", help="The same seed gives the same tasks.")] = 1,
    format: TextOrJson = "text",
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="Write the traces here, as OTLP: .jsonl, else protobuf.", dir_okay=False),
    ] = None,
) -> None:
    """Try policies on a simulated agent, before there are traces.

    Example: sawtooth simulate truncate truncate,pin summary=4k,notes
    """
    from sawtooth_reports.wording.json import as_json, declare
    from sawtooth_samples.lab import Findings, Setup, Trial, experiment

    declare(Findings, "simulated setup policies assumptions")
    declare(Setup, "tasks seed steps growth trigger window model")
    declare(Trial, "policy agent trigger_tokens figures changes failures")
    if str(output) == "-":
        raise InputError("The summary goes to standard output, so name a file for the traces.")
    setup = Setup(tasks=tasks, seed=seed, steps=steps, growth=growth, trigger=trigger, window=window, model=model)
    findings = experiment(policies or ["none", "summary=2k,pin"], setup, output).findings
    write(as_json(findings) if format == "json" else "".join(f"{line}\n" for line in _lines(findings)))


def _lines(findings: "Findings") -> Iterator[str]:
    from sawtooth_reports import wording
    from sawtooth_reports.text import indent, table
    from sawtooth_reports.wording.metrics import LABELS
    from sawtooth_reports.words import tokens
    from sawtooth_samples.lab import FAILURES

    setup, trials = findings.setup, findings.policies
    is_priced = any(figure.name == "cost_per_task" and figure.tasks for figure in trials[0].figures)
    yield "Simulated, not measured: the results follow from the assumptions below."
    yield from indent(
        f"{wording.notes.workload(setup.tasks, setup.steps, int(setup.growth))}, in a window of"
        f" {tokens(int(setup.window))}.",
        f"Prices are those of {setup.model}." if is_priced else f"No price is known for the model {setup.model!r}.",
    )
    yield from table(
        ("Policy", "Trigger", *_HEADINGS.values()),
        (
            (
                trial.policy,
                tokens(trial.trigger_tokens) if trial.trigger_tokens else "none",
                *(LABELS[figure.name].show(figure.value) for figure in trial.figures if figure.name in _HEADINGS),
            )
            for trial in trials
        ),
    )
    yield from table(
        ("Failed tasks", *FAILURES.values()), ((trial.policy, *trial.failures.values()) for trial in trials)
    )
    yield from table(
        (f"Against {trials[0].policy} (interval)", *(LABELS[name].title for name in _JUDGED)),
        (
            (trial.policy, *(_judged(change) for change in trial.changes if change.name in _JUDGED))
            for trial in trials[1:]
        ),
    )
    yield ""
    yield "Assumptions"
    yield from indent(*findings.assumptions)


def _judged(change: "Comparison") -> str:
    from sawtooth_reports.wording.metrics import CHANGES, interval

    verdict = CHANGES[change.verdict][0].lower()
    return verdict if change.verdict == "too_few" else f"{verdict} ({interval(change)})"
