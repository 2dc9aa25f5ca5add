"""The vocabulary in which a dialect is declared."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from fnmatch import translate
from functools import lru_cache
from operator import attrgetter
from typing import Any

from packaging.version import InvalidVersion, Version

from sawtooth_ingest.dialects.group import Row, SpanGroup
from sawtooth_ingest.dialects.values import structured
from sawtooth_ingest.span import Span

NAME = "@name"
EVENTS = "@events"  # as a source's key: the span has events


@dataclass(frozen=True)
class Source:
    """A way to read one value. It is tried only on spans that have the attribute `key`, if it names one."""

    key: str | None
    column: Callable[[SpanGroup], list[Any]]

    def read(self, span: Span) -> Any:
        return self.column(SpanGroup([span], [0]))[0]


# For each column, where to look: attribute names or sources. The first that gives a value wins, and
# they are never added up, because emitters write two spellings on one span.
Fields = Mapping[str, tuple[str | Source, ...]]


def computed(read: Callable[[Span], Any], key: str | None = None) -> Source:
    return Source(key, lambda group: list(map(read, group.spans)))


def source(spec: str | Source) -> Source:
    if isinstance(spec, Source):
        return spec
    return computed(attrgetter("name")) if spec == NAME else Source(spec, lambda group: list(group.attributes[spec]))


def inside(spec: str | Source, *path: str) -> Source:
    """A value within a structured attribute, which may be written as JSON."""
    outer = source(spec)

    def find(value: Any) -> Any:
        for key in path:
            value = structured(value)
            value = value.get(key) if isinstance(value, dict) else None
        return value

    return Source(outer.key, lambda group: list(map(find, outer.column(group))))


def event(name: str, key: str) -> Source:
    """An attribute of the span's last event of that name to have it."""

    def read(span: Span) -> Any:
        for each in reversed(span.events):
            if each.name == name and key in each.attributes:
                return each.attributes[key]
        return None

    return computed(read, EVENTS)


def always(value: Any) -> Source:
    return Source(None, lambda group: [value] * len(group))


def match(spec: str | Source, meanings: Mapping[str, Any]) -> Source:
    """The meaning of the first shell-style pattern that the value fits, in any letter case."""
    inner = source(spec)
    patterns = [(re.compile(translate(pattern), re.IGNORECASE), to) for pattern, to in meanings.items()]

    @lru_cache(maxsize=1024)
    def meaning(text: str) -> Any:
        return next((to for pattern, to in patterns if pattern.match(text.strip('"'))), None)

    def column(group: SpanGroup) -> list[Any]:
        cells = inner.column(group)
        if set(map(type, cells)) == {str}:
            return list(map({text: meaning(text[:200]) for text in set(cells)}.get, cells))
        return [None if value is None else meaning(str(value)[:200]) for value in cells]

    return Source(inner.key, column)


@dataclass(frozen=True)
class Exclusive:
    """Where an emitter's input count leaves the cache out: in scopes and on models that fit, below a version."""

    scope: str = ""  # a regular expression
    model: str = ""  # a regular expression over "provider model"
    below: str | None = None

    def covers_model(self, provider_and_model: str) -> bool:
        return re.search(self.model, provider_and_model, re.IGNORECASE) is not None

    def covers(self, scope: str, version: str) -> bool:
        if not re.search(self.scope, scope):
            return False
        try:
            return self.below is None or Version(version) < Version(self.below)
        except InvalidVersion:
            return False


@dataclass(frozen=True)
class Dialect:
    """One emitter. A span is read by every dialect that recognises it, in their order of declaration."""

    name: str
    # Prefixes that give the emitter away. Some containers lose the scope, so attributes count too.
    scopes: tuple[str, ...] = ()
    services: tuple[str, ...] = ()
    attributes: tuple[str, ...] = ()
    namespaces: tuple[str, ...] = ()  # a span name up to its first dot

    kind: tuple[Source, ...] = ()
    every: Fields = field(default_factory=dict)
    call: Fields = field(default_factory=dict)
    tool: Fields = field(default_factory=dict)
    agent: Fields = field(default_factory=dict)
    compaction: Fields = field(default_factory=dict)

    exclusive: tuple[Exclusive, ...] = ()
    amend: Callable[[Row, Span], None] | None = None  # arithmetic that no declaration can state

    def fields(self, kind: str) -> Fields:
        own = {"call": self.call, "pass": self.call, "subagent": self.call, "tool": self.tool, "agent": self.agent}
        return {**self.every, **(self.compaction if kind == "compaction" else own.get(kind, {}))}
