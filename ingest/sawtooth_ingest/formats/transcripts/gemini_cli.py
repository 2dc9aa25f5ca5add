"""Gemini CLI: messages that are written again whenever they change. Older versions keep them in one document."""

import re

from sawtooth_ingest.dialects.values import counts_by_column
from sawtooth_ingest.errors import InputError
from sawtooth_ingest.formats.transcripts.transcript import (
    ORIGIN,
    Entry,
    Thread,
    Transcript,
    objects,
    revise,
    text_of,
    within,
)

_SNAPSHOT = re.compile(r"^\s{0,8}<state_snapshot>", re.MULTILINE)
_MASKED = "<tool_output_masked>"
_HASH = re.compile("[0-9a-f]{64}")


class GeminiCli(Transcript):
    agent, title = "gemini-cli", "Gemini CLI"

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._thread: Thread | None = None
        self._is_subagent = False
        self._latest: str | None = None  # response
        self._before: dict[str, str | None] = {}  # for each message, the latest response ahead of it
        self._whole: set[str] = set()  # tool calls whose results are in the context unmasked

    @staticmethod
    def claims(entry: Entry) -> bool:
        return "sessionId" in entry and "projectHash" in entry

    def read(self, entry: Entry) -> None:
        if self._thread is None:
            self._thread = self._begin(entry)
        thread = self._thread
        if not self._is_subagent:
            thread.name((within(entry, "$set") or entry).get("summary"))
        if "$rewindTo" in entry:
            self._latest = self._before.get(entry["$rewindTo"], self._latest) or ORIGIN
        for message in [entry] if "id" in entry else objects((within(entry, "$set") or entry).get("messages")):
            self._message(thread, message)
        for update in objects(within(entry, "$patch").get("updates")):
            for call in objects(update.get("toolCalls")):
                self._result(thread, call)

    def _begin(self, header: Entry) -> Thread:
        """Only the file's place tells the rest: PROJECT/chats/, and within that a sub-agent's parent."""
        if not self.claims(header):
            raise InputError("it stands before the session's header")
        folders = [folder.name for folder in self.path.parents]
        depth = folders.index("chats") if "chats" in folders[:2] else None
        if depth is not None and not _HASH.fullmatch(folders[depth + 1]):
            self.works_in(folders[depth + 1])
        if depth == 1 and header.get("kind") == "subagent":
            self._is_subagent = True
            return Thread(self, folders[0], agent_run=header["sessionId"])
        return Thread(self, header["sessionId"])

    def _message(self, thread: Thread, message: Entry) -> None:
        id_, kind = message.get("id", ""), message.get("type")
        start = thread.now
        if is_new := id_ not in self._before:
            self._before[id_] = self._latest
            thread.tick(message.get("timestamp"))
        if kind == "user":
            if is_new and _SNAPSHOT.search(text := text_of(message.get("content"))):
                thread.compaction(text, None, "summary")
            return
        # A history that is restored after a compaction holds replies with neither a model nor usage.
        if kind == "gemini" and (message.get("model") or message.get("tokens")):
            self._response(thread, message, start)
        for call in objects(message.get("toolCalls")):
            if str(call.get("id")) not in thread.tools:
                thread.tool(call.get("id"), call.get("id"), call.get("name"), call.get("args"))
            self._result(thread, call)

    def _response(self, thread: Thread, message: Entry, start: int) -> None:
        usage = counts_by_column(
            within(message, "tokens"),
            input_tokens="input",
            cache_read_tokens="cached",
            output_tokens="output",
            extra_output_tokens="thoughts",
        )
        # Tool calls can get a message of their own, and usage can come in a later copy.
        if not (message.get("tokens") or (message.get("content") and not message.get("toolCalls"))):
            return
        self.answered(has_usage="input_tokens" in usage)
        key = message.get("id"), message.get("timestamp")
        if (span := thread.find("call", key)) is None:
            start = min(start, thread.now - 1)
            span = thread.call(key, start, thread.now, self._latest, provider="google")
            self._latest = span.attributes["response_id"]
        revise(span, **usage, usage=within(message, "tokens"), model=message.get("model"))

    def _result(self, thread: Thread, call: Entry) -> None:
        id_, parts = str(call.get("id")), call.get("result")
        if not parts:
            return
        responses = (within(part, "functionResponse", "response") for part in objects(parts))
        text = text_of(parts) + "".join(text_of(each.get("output", each or None)) for each in responses)
        if (tool := thread.tools.get(id_)) and "result_chars" not in tool.attributes:
            thread.tick(call.get("timestamp"))
            thread.result(id_, text, call.get("status") == "error")
            self._whole |= set() if text.startswith(_MASKED) else {id_}
        elif id_ in self._whole and text.startswith(_MASKED):
            self._whole.remove(id_)
            thread.compaction(self._latest, None, "clear")
