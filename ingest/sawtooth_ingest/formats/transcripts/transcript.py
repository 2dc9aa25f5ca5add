"""What the readers of all agents share: threads that turn calls, tool calls and compactions into spans.

The spans' attributes are named after the store's columns, and hold no text of the conversation.
"""

from abc import ABC, abstractmethod
from hashlib import blake2b
from os.path import isfile
from pathlib import PureWindowsPath
from typing import Any, ClassVar

from msgspec.json import Decoder

from sawtooth_ingest.dialects import values
from sawtooth_ingest.errors import InputError
from sawtooth_ingest.formats.values import SECOND, SPAN_DIGITS, TRACE_DIGITS, time_ns
from sawtooth_ingest.projects import repository
from sawtooth_ingest.schema import TRANSCRIPT_SCOPE
from sawtooth_ingest.span import Span
from sawtooth_ingest.targets import target

Entry = dict[str, Any]

MILLISECOND = 10**6
ORIGIN = "origin"  # what a call continues if its history holds no response
_CLOCK_SLACK_NS = 60 * SECOND
_REVISIONS = 1 << 24  # more than any span has


class Transcript(ABC):
    """One file, read an entry at a time. An entry of the wrong shape raises, and costs only itself."""

    agent: str  # as an emitter
    title: ClassVar[str]
    decoder: ClassVar[Decoder[Any]] = Decoder(Entry)  # makes what `read` takes

    def __init__(self, name: str) -> None:
        self.path = PureWindowsPath(name)  # which takes either sort of slash
        self._is_on_disk = isfile(name)  # noqa: PTH113 - `Path.is_file` raises on an upload's overlong name
        self.spans: dict[tuple[str, str, object], Span] = {}  # by trace id, kind and key
        self.threads: list[Thread] = []
        self.version: str | None = None
        self.folder: str | None = None
        self.project: str | None = None
        self.looked_up: dict[str, str | None] = {}  # the project of the folder, if this disk had a say in it
        self.git_branch: object = None
        # For each version that the model answered under, whether the usage of any answer could be read.
        self.readable: dict[str | None, bool] = {}

    @staticmethod
    @abstractmethod
    def claims(entry: Entry) -> bool:
        """Whether only this agent writes such an entry."""

    @abstractmethod
    def read(self, entry: Any, /) -> None: ...

    def answered(self, *, has_usage: bool) -> None:
        self.readable[self.version] = has_usage or self.readable.get(self.version, False)

    def describe(self, version: str | None) -> str:
        return f"{self.title} {version}" if version else f"{self.title} (of a version that it does not state)"

    def works_in(self, folder: object) -> None:
        """The first folder names the project, since an agent moves about within it."""
        if self.folder is None and isinstance(folder, str):
            self.folder, self.project = folder, repository(folder, may_look=self._is_on_disk)
            self.looked_up = {folder: self.project} if self._is_on_disk else {}

    def finish(self) -> list[Span]:
        """The spans so far. Reading may go on afterwards."""
        read = len(self.spans)
        for thread in self.threads:
            thread.finish()
        spans, resource, scope = list(self.spans.values()), {"service.name": self.agent}, TRANSCRIPT_SCOPE + self.agent
        for span in spans:
            span.resource, span.scope = resource, scope
        for _ in spans[read:]:
            self.spans.popitem()  # a title may yet change
        return spans


class Thread:
    """One context window. A `key` is whatever stays the same in every copy of a thing, in any file.

    Where two files of one session hold the same thing, it belongs to the thread of the higher `standing`.
    """

    def __init__(self, transcript: Transcript, session: object, standing: int = 0, **columns: Any) -> None:
        if not session or not isinstance(session, str):
            raise InputError("it names no session")
        self.now = 0
        self.last_call: Span | None = None
        self.tools: dict[str, Span] = {}  # by the agent's id
        self.titles: list[str] = []
        self._standing = standing
        self._transcript = transcript
        self._trace_id = digest(session, TRACE_DIGITS)
        self._columns = {"conversation_id": session, **columns}
        transcript.threads.append(self)

    def tick(self, time: object) -> int:
        """Moves the clock. Entries of about the same time keep the order of the file."""
        stated = None if time is None else time_ns(time)
        if not (stated or self.now):
            raise InputError("it has no time")
        is_usable = stated and not self.now - _CLOCK_SLACK_NS < stated <= self.now
        self.now = stated if stated and is_usable else self.now + 1000
        return self.now

    def find(self, kind: str, key: object) -> Span | None:
        return self._transcript.spans.get((self._trace_id, kind, key))

    def add(self, kind: str, key: object, start: int, end: int, **columns: Any) -> Span:
        """Only adds what is not there yet."""
        transcript = self._transcript
        if (span := self.find(kind, key)) is None:
            stated = {
                **self._columns,
                "version": transcript.version,
                "release": transcript.version,
                "project": transcript.project,
                "git_branch": transcript.git_branch,
                **columns,
            }
            attributes = {column: value for column, value in stated.items() if value is not None}
            span = Span(self._trace_id, digest((kind, key)), None, kind, min(start or end, end), end, attributes)
            span.is_log = True  # because no root span will ever say that the session is over
            span.revision = self._standing * _REVISIONS
            transcript.spans[self._trace_id, kind, key] = span
        return span

    def call(self, key: object, start: int, end: int, previous: str | None, **columns: Any) -> Span:
        """`previous` is the response whose history it continues."""
        if previous == ORIGIN and self.last_call:
            self.add("reset", key, start, start)
        columns["response_id"] = columns.get("response_id") or digest(key)
        columns["previous_response_id"] = None if previous == ORIGIN else previous
        self.last_call = self.add("call", key, start, end, **columns)
        return self.last_call

    def failure(self, key: object, time: object, message: object, **columns: Any) -> None:
        span = self.add("call", key, self.now, self.tick(time), **columns)
        span.failed, span.status_message = True, message if isinstance(message, str) else ""

    def tool(self, key: object, id_: object, name: object, arguments: object) -> None:
        """Asked for just now."""
        arguments, start = values.structured(arguments), self.tick(None)
        self.tools[str(id_)] = self.add(
            "tool",
            key,
            start,
            start,
            tool=name,
            tool_call_id=id_,
            arguments_hash=None if arguments is None else values.fingerprint(values.as_text(arguments)),
            target=target(arguments, self._transcript.folder),
        )

    def interrupt(self, key: object) -> None:
        """A person stopped the agent just now."""
        self.add("interrupt", key, self.now, self.now)

    def name(self, title: object) -> None:
        """The agent's own name for the session. The latest counts."""
        if title and isinstance(title, str):
            self.titles.append(title)

    def finish(self) -> None:
        if self.titles and self.last_call:
            end = self.last_call.end_ns
            span = self.add("title", self._trace_id, end, end, title=self.titles[-1])
            span.revision += len(self.titles) + len(self._transcript.spans)

    def result(self, id_: object, content: object, failed: object = None) -> None:
        """Came just now. Only the first counts: a later copy may have been cleared."""
        if (span := self.tools.get(str(id_))) and "result_chars" not in span.attributes:
            span.end_ns = self.now
            revise(span, result_chars=len(text_of(content)), failed=failed)

    def compaction(self, key: object, time: object, kind: str, *, is_timed: bool = False, **columns: Any) -> Span:
        """If it `is_timed`, it began at the entry before. Otherwise the user may have been away in between."""
        before, end = self.now, self.tick(time)
        start = before if is_timed else end
        return self.add("compaction", key, start, end, compaction_kind=kind, **columns)


def revise(span: Span, **columns: Any) -> None:
    """The count of revisions lets a later reading of a growing file replace an earlier one."""
    for column, value in columns.items():
        if value is not None:
            span.attributes[column] = value
    span.revision += 1


def digest(key: object, digits: int = SPAN_DIGITS) -> str:
    return blake2b(ascii(key).encode(), digest_size=digits // 2).hexdigest()


def within(value: object, *path: str) -> Entry:
    """The object at a path of keys, or an empty one."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def objects(value: object) -> list[Entry]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def text_of(content: object) -> str:
    """A message's text, without its images."""
    if isinstance(content, str):
        return content
    if isinstance(content, list):
        return "".join(text for part in objects(content) if isinstance(text := part.get("text"), str))
    return "" if content is None else values.as_text(content)
