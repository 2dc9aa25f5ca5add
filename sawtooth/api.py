"""The Python API. Heavy libraries are imported on first use, so that `import sawtooth` is quick."""

from __future__ import annotations

import warnings
from os import PathLike
from typing import TYPE_CHECKING, Any

import msgspec

from sawtooth.settings import read_settings, store_folder
from sawtooth_ingest.errors import InputError

if TYPE_CHECKING:
    from datetime import date

    import polars as pl

    from sawtooth.query import Query

AnyPath = str | PathLike[str]


def ingest(*paths: AnyPath, store: AnyPath | None = None, settings: AnyPath | None = None) -> int:
    """Load trace files, folders and URLs, and return how many spans were new.

    If part of the input cannot be read, the rest is stored and `InputError` names what was not.
    """
    from sawtooth_ingest.files import find_files
    from sawtooth_ingest.load import Loader
    from sawtooth_ingest.store import Store

    chosen = read_settings(settings)
    with Store(store_folder(store)) as opened, Loader(opened, chosen.keep) as loader:
        results = list(loader.read_files(find_files(paths), given=paths))
    messages = "\n".join(message for result in results for message in result.messages())
    if not all(result.complete for result in results):
        raise InputError(messages)
    if messages:
        warnings.warn(messages, stacklevel=2)
    return loader.new_spans


def load(
    store: AnyPath | None = None,
    *,
    since: str | date | None = None,
    until: str | date | None = None,
    agent: str | None = None,
    project: str | None = None,
    settings: AnyPath | None = None,
) -> Analysis:
    """Analyse a store. The arguments mean what the flags of the same names do."""
    from sawtooth.query import Query

    folder = store_folder(store)
    period = (str(time) if time else None for time in (since, until))
    query = Query.of(folder, read_settings(settings), *period, agent=agent, project=project)
    if not query.store.exists():
        raise InputError(f"There is no store in {folder}. Load traces with sawtooth.ingest first.")
    return Analysis(query)


class Analysis:
    """The tables as Polars frames, and each command's result as the dict that it prints as JSON.

    Get one from `load`.
    """

    def __init__(self, query: Query) -> None:
        self._query = query

    @property
    def tasks(self) -> pl.DataFrame:
        return self._query.table("tasks")

    @property
    def steps(self) -> pl.DataFrame:
        return self._query.table("steps")

    @property
    def compactions(self) -> pl.DataFrame:
        return self._query.table("compactions")

    @property
    def tool_calls(self) -> pl.DataFrame:
        return self._query.table("tool_calls")

    @property
    def calls(self) -> pl.DataFrame:
        return self._query.table("calls")

    def table(self, name: str) -> pl.DataFrame:
        """Any table that `sawtooth export` writes."""
        return self._query.table(name)

    def report(self) -> dict[str, Any]:
        return _plain(self._query.report())

    def whatif(
        self,
        trigger: int | str | None = None,
        *,
        summary: int | str | None = None,
        keep_tool_results: int | None = None,
        cache_ttl: str | None = None,
        cap_tool_results: int | str | None = None,
        trim_opening: int | str | None = None,
        compact_before_pause: bool = False,
        delegate: bool = False,
    ) -> dict[str, Any]:
        from sawtooth.query import change_of

        change = change_of(
            summary, keep_tool_results, cache_ttl, cap_tool_results, trim_opening, compact_before_pause, delegate
        )
        return _plain(self._query.whatif(trigger, change))

    def compare(
        self,
        by: str | None = None,
        *,
        before: str | None = None,
        after: str | None = None,
        split: str | date | None = None,
    ) -> dict[str, Any]:
        return _plain(self._query.compare(by, before, after, str(split) if split else None))

    def doctor(self) -> dict[str, Any]:
        return _plain(self._query.doctor())


def _plain(result: msgspec.Struct) -> dict[str, Any]:
    from sawtooth_reports.wording.json import plain

    return dict(plain(result))
