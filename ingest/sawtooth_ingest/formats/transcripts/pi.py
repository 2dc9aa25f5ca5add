"""pi, and OpenClaw, which is built on it: a tree of entries, with one for each message."""

from msgspec.structs import replace

from sawtooth_ingest.dialects.values import counts_by_column
from sawtooth_ingest.errors import InputError
from sawtooth_ingest.formats.transcripts.transcript import (
    ORIGIN,
    Entry,
    Thread,
    Transcript,
    digest,
    objects,
    within,
)
from sawtooth_ingest.formats.values import time_ns
from sawtooth_ingest.span import Span


class Pi(Transcript):
    agent, title = "pi", "pi or OpenClaw"

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._thread: Thread | None = None
        self._format: object = None
        self._model: Entry = {}
        self._latest: str | None = None  # response
        self._responses: dict[str, str | None] = {}  # for each entry, the latest in its history
        self._note_maker(name)

    @staticmethod
    def claims(entry: Entry) -> bool:
        return entry.get("type") == "session" and "id" in entry and ("cwd" in entry or "version" in entry)

    def read(self, entry: Entry) -> None:
        kind, message = entry.get("type"), within(entry, "message")
        if kind == "session":
            self._thread, self._format = Thread(self, entry.get("id")), entry.get("version", 1)
            self.works_in(entry.get("cwd"))
            return self._note_maker(entry.get("cwd"))
        if (thread := self._thread) is None:
            raise InputError("it stands before the session's header")
        self._note_maker(entry.get("customType"), message.get("provider"), "__openclaw" in message and "openclaw")
        if "parentId" in entry:  # the first format was a plain list
            self._latest = self._responses.get(entry["parentId"]) if entry["parentId"] else ORIGIN

        if message.get("role") == "assistant":
            self._response(thread, entry, message)
            if message.get("stopReason") == "aborted":
                thread.interrupt(message.get("timestamp") or entry.get("timestamp"))
        elif message:
            thread.tick(entry.get("timestamp"))
            thread.result(message.get("toolCallId"), message.get("content"), message.get("isError"))
        elif kind == "compaction":
            self._compaction(thread, entry)
        elif kind == "session_info":
            thread.name(entry.get("name"))
        elif kind == "reset":
            now = thread.tick(entry.get("timestamp"))
            thread.add("reset", entry.get("timestamp"), now, now)
        if kind != "compaction" and message.get("role") != "assistant":
            self._side_call(thread, entry, message or entry)
        if "id" in entry:
            self._responses[entry["id"]] = self._latest
        return None

    def describe(self, version: str | None) -> str:
        return f"{self.title} (session format {self._format})"

    def finish(self) -> list[Span]:
        # The sign may have come after an earlier reading.
        return [replace(span, revision=span.revision + (self.agent == "openclaw")) for span in super().finish()]

    def _note_maker(self, *signs: object) -> None:
        """No entry is there to say which of the two wrote the file."""
        if any(isinstance(sign, str) and (sign.startswith("openclaw") or ".openclaw" in sign) for sign in signs):
            self.agent = "openclaw"

    def _response(self, thread: Thread, entry: Entry, message: Entry) -> None:
        if message.get("provider") in ("openclaw", "clawdbot"):
            return None  # a copy of what was sent to a chat, which no model wrote
        usage, time = _usage(within(message, "usage")), entry.get("timestamp")
        # A rewritten history repeats a message in a new entry.
        key = (message.get("timestamp") or time, message.get("model"), *usage.values())
        self._model = {"provider": message.get("provider"), "model": message.get("model")}
        stop = message.get("stopReason")
        if stop in ("aborted", "error") and not any(usage.values()):
            return thread.failure(key, time, message.get("errorMessage") or stop, **self._model)
        self.answered(has_usage="uncached_input_tokens" in usage)
        if (span := thread.find("call", key)) is None:
            start = max(thread.now, time_ns(message.get("timestamp")) or 0)
            span = thread.call(
                key,
                start,
                thread.tick(time),
                self._latest,
                **self._model,
                **usage,
                usage=within(message, "usage"),
                response_id=message.get("responseId"),
                finish_reason=stop,
            )
            for block in objects(message.get("content")) if stop not in ("aborted", "error") else ():
                if block.get("type") == "toolCall":
                    thread.tool((key, block.get("id")), block.get("id"), block.get("name"), block.get("arguments"))
        self._latest = span.attributes["response_id"]
        return None

    def _compaction(self, thread: Thread, entry: Entry) -> None:
        key = entry.get("tokensBefore"), entry.get("summary")
        stated = counts_by_column(entry, tokens_before="tokensBefore", tokens_after="tokensAfter")
        marker = thread.compaction(key, entry.get("timestamp"), "summary", **stated)
        if usage := self._billed(entry):
            thread.add("call", key, marker.start_ns, marker.end_ns, role="summariser", **usage)

    def _side_call(self, thread: Thread, entry: Entry, holder: Entry) -> None:
        """Any other entry with usage: a refresh of the cache, a branch's summary, or a tool that asked a model."""
        if usage := self._billed(holder):
            now = thread.tick(entry.get("timestamp"))
            key = holder.get("timestamp") or entry.get("timestamp"), *_usage(usage["usage"]).values()
            thread.add("call", key, now, now, role="side", response_id=digest(key), **usage)

    def _billed(self, holder: Entry) -> Entry:
        """The columns of a call, at the session's model unless the holder names its own."""
        usage = within(holder, "usage")
        if not any(_usage(usage).values()):
            return {}
        model = {name: holder.get(name) for name in ("provider", "model")} if holder.get("model") else self._model
        return model | _usage(usage) | {"usage": usage}


def _usage(usage: Entry) -> dict[str, int]:
    return counts_by_column(
        usage,
        uncached_input_tokens="input",
        cache_read_tokens="cacheRead",
        cache_write_tokens="cacheWrite",
        cache_write_1h_tokens="cacheWrite1h",
        output_tokens="output",
        reasoning_tokens="reasoning",
    )
