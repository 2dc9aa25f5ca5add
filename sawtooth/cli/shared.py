"""The options that several commands take, declared once."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer
from msgspec.structs import replace

from sawtooth.settings import Settings, read_settings, store_folder

if TYPE_CHECKING:
    from sawtooth.query import Query

Result = TypeVar("Result")
Output = Annotated[Path | None, typer.Option("--output", "-o", help="Write to this file.", dir_okay=False)]
Local = Annotated[bool, typer.Option("--local", help="Read the transcripts of your own coding agents.")]
StatedTrigger = Annotated[
    str | None,
    typer.Option(metavar="TOKENS", help="The trigger that is set, such as 120k or 60%, if you know it."),
]


def _option(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text)


@dataclass(frozen=True)
class StoreFlags:
    """Where the store and the settings are."""

    store: Annotated[Path | None, _option("FOLDER", "The store. Default: $SAWTOOTH_STORE, else .sawtooth")] = None
    settings: Annotated[Path | None, _option("FILE", "Default: $SAWTOOTH_SETTINGS, else sawtooth.toml")] = None

    @property
    def folder(self) -> Path:
        return store_folder(self.store)


@dataclass(frozen=True)
class SettingFlags(StoreFlags):
    """Flags that overrule the settings."""

    timezone: Annotated[str | None, _option("ZONE", "For dates given and shown. Default: UTC")] = None
    window: Annotated[str | None, _option("TOKENS", "The model's window, such as 200k.")] = None
    task_by: Annotated[str | None, _option("KEY", "conversation (the default), trace, or any attribute.")] = None
    evaluation: Annotated[str | None, _option("NAME", "Take outcomes from the evaluation of this name.")] = None
    pass_mark: Annotated[float | None, _option("SCORE", "The least score that counts as a success.")] = None

    def merged_settings(self, trigger: str | None = None) -> Settings:
        def given(**flags: Any) -> dict[str, Any]:
            return {name: value for name, value in flags.items() if value is not None}

        settings = read_settings(self.settings)
        window, limits = given(window=self.window), given(window=self.window, trigger=trigger)
        return replace(
            settings,
            **limits,
            **given(timezone=self.timezone, task_by=self.task_by),
            outcomes=replace(settings.outcomes, **given(evaluation=self.evaluation, pass_mark=self.pass_mark)),
            agents={name: replace(section, **limits) for name, section in settings.agents.items()},
            models={name: replace(section, **window) for name, section in settings.models.items()},
        )


@dataclass(frozen=True)
class FilterFlags(SettingFlags):
    since: Annotated[str | None, _option("TIME", "Tasks that ended from then on: 7d, 12h or 2026-12-01.")] = None
    until: Annotated[str | None, _option("TIME", "Tasks that ended before then.")] = None
    agent: Annotated[str | None, _option("NAME", "Only this agent.")] = None
    project: Annotated[str | None, _option("NAME", "Only transcripts from this project.")] = None

    def query(self, trigger: str | None = None) -> Query:
        from sawtooth.query import Query

        settings = self.merged_settings(trigger)
        return Query.of(self.folder, settings, self.since, self.until, agent=self.agent, project=self.project)


def takes(group: type[StoreFlags]) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
    """Give a command the options of `group`, which it receives together as its first argument."""
    shared = inspect.get_annotations(group, eval_str=True)
    for base in group.__mro__[1:-1]:
        shared |= inspect.get_annotations(base, eval_str=True)

    def decorate(command: Callable[..., Result]) -> Callable[..., Result]:
        @functools.wraps(command)
        def run(**arguments: Any) -> Result:
            return command(group(**{name: arguments.pop(name) for name in shared}), **arguments)

        own = list(inspect.signature(command, eval_str=True).parameters.values())[1:]
        keyword = inspect.Parameter.KEYWORD_ONLY
        added = [inspect.Parameter(name, keyword, default=None, annotation=kind) for name, kind in shared.items()]
        run.__signature__ = inspect.Signature(own + added)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in own + added}
        return run

    return decorate
