"""Claude Code: a tree of entries, in which one response takes a line for each of its blocks."""

from sawtooth_ingest.dialects.billing import anthropic_counts
from sawtooth_ingest.dialects.values import counts_by_column
from sawtooth_ingest.formats.transcripts.transcript import (
    ORIGIN,
    Entry,
    Thread,
    Transcript,
    digest,
    objects,
    revise,
    text_of,
    within,
)
from sawtooth_ingest.span import Span

_BOOKKEEPING = ("file-history-snapshot", "queue-operation", "last-prompt", "permission-mode", "custom-title")
# These fork the conversation to make one call, and their files may repeat its history. The file of a
# summariser does not say whose context it cut, so only the boundary marks that.
_ASIDES = ("acompact", "aprompt_suggestion", "aside_question")
_INTERRUPT = "[Request interrupted by user"
_INPUT = ("uncached_input_tokens", "cache_read_tokens", "cache_write_tokens")
_BOUNDARIES = {
    "compact_boundary": ("compactMetadata", "summary"),
    "microcompact_boundary": ("microcompactMetadata", "clear"),
}


class ClaudeCode(Transcript):
    agent, title = "claude-code", "Claude Code"

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._threads: dict[tuple[str, str | None], Thread] = {}
        # For each entry, its run of a sub-agent and the latest response in its history.
        self._entries: dict[str, tuple[str | None, str | None]] = {}
        self._requests: dict[str, Entry] = {}  # side calls that await their answer, by their purpose
        self._after_input: set[Thread] = set()  # those whose latest message is a user's or a tool's
        self._titles: dict[str, object] = {}  # by session
        self._is_renamed = False  # by the user, whose name outlasts the agent's
        self._response_ids: set[str] = set()
        self._usage: tuple[Entry, dict[str, int]] = {}, {}  # the latest and its counts, which the next line may repeat
        # The key of the response that each line belongs to, and that each reused message id now stands for.
        self._keys: dict[tuple[str, object], object] = {}
        self._latest_keys: dict[tuple[Thread, str], object] = {}

    @staticmethod
    def claims(entry: Entry) -> bool:
        kind = entry.get("type")
        is_message = "sessionId" in entry and kind in ("user", "assistant") and "message" in entry
        return is_message or "parentUuid" in entry or "leafUuid" in entry or kind in _BOOKKEEPING

    def read(self, entry: Entry) -> None:
        kind = entry.get("type")
        if kind == "custom-title" or (kind == "ai-title" and not self._is_renamed):
            self._is_renamed |= kind == "custom-title"
            self._titles[str(entry.get("sessionId"))] = entry.get("customTitle") or entry.get("aiTitle")
        if not ("uuid" in entry or "message" in entry):
            return
        self.git_branch = entry.get("gitBranch") or self.git_branch
        if isinstance(entry.get("version"), str):
            self.version = entry["version"]
        self.works_in(entry.get("cwd"))
        uuid, parent = entry.get("uuid"), entry.get("parentUuid") or entry.get("logicalParentUuid")
        run, previous = self._entries.get(parent or "", (None, None))
        # Before sub-agents had ids, a run was a chain of entries with a root of its own.
        run = (entry.get("agentId") or run or uuid or "sidechain") if entry.get("isSidechain") else None
        thread = self._thread(entry, run)
        if parent is None and "parentUuid" in entry:
            previous = ORIGIN

        if kind == "assistant":
            previous = self._response(thread, entry, previous) or previous
        elif kind == "user":
            self._input(thread, entry)
        elif kind == "system" and entry.get("subtype") in _BOUNDARIES:
            self._boundary(thread, entry)
            previous = thread.last_call.attributes["response_id"] if thread.last_call else None
        elif kind == "progress" and within(entry, "data").get("type") == "agent_progress":
            self._relayed(entry)
        elif kind == "attachment" and within(entry, "attachment").get("type") == "model_call":
            self._side_call(entry)
        elif within(entry, "message").get("role") == "assistant":
            self.answered(has_usage=False)
        if uuid:
            self._entries.setdefault(uuid, (run, previous))

    def finish(self) -> list[Span]:
        for session, title in self._titles.items():
            if thread := self._threads.get((session, None)):
                thread.titles.clear()
                thread.name(title)
        return super().finish()

    def _thread(self, entry: Entry, run: str | None) -> Thread:
        # A fork says whose entries it copied.
        session = within(entry, "forkedFrom").get("sessionId") or entry.get("sessionId") or self.path.stem
        if (session, run) not in self._threads:
            if run is None:
                thread = Thread(self, session, 2)
            elif run.startswith(_ASIDES) or within(entry, "message").get("content") == "Warmup":
                thread = Thread(self, session, 0, role="side")
            else:
                thread = Thread(self, session, 1, agent_run=run)
            self._threads[session, run] = thread
        return self._threads[session, run]

    def _time(self, entry: Entry) -> object:
        """An entry that is written again, as after a compaction, must not turn the clock back."""
        return None if entry.get("uuid") in self._entries else entry.get("timestamp")

    def _response(self, thread: Thread, entry: Entry, previous: str | None) -> str | None:
        message = within(entry, "message")
        key = message.get("id") or entry.get("requestId") or entry.get("uuid") or entry["timestamp"]
        if message.get("model") == "<synthetic>":
            if entry.get("isApiErrorMessage"):
                thread.failure(key, self._time(entry), text_of(message.get("content")), provider="anthropic")
            return None
        stated = within(message, "usage")
        if stated != self._usage[0]:
            self._usage = stated, anthropic_counts(stated)
        usage = self._usage[1]
        self.answered(has_usage="uncached_input_tokens" in usage)
        is_new = entry.get("uuid") not in self._entries
        start, end = thread.now, thread.tick(entry.get("timestamp")) if is_new else thread.now
        own_key = self._own_key(thread, entry, key, usage)
        response_id = entry.get("requestId") or key  # the telemetry has only the request's id
        span = thread.find("call", own_key) or thread.call(
            own_key,
            start,
            end,
            previous,
            provider="anthropic",
            model=message.get("model"),
            response_id=None if own_key != key and response_id in self._response_ids else response_id,
            node=entry.get("attributionAgent") if entry.get("isSidechain") else None,
        )
        self._response_ids.add(response_id)
        self._after_input.discard(thread)
        known, blocks = span.attributes, objects(message.get("content"))
        if is_new:
            span.end_ns = max(span.end_ns, end)
        asked = [block for block in blocks if block.get("type") == "tool_use"]
        if stated != known.get("usage"):
            _add_usage(known, stated, usage)
        revise(
            span,
            reply_chars=known.get("reply_chars", 0) + sum(map(_written, blocks)) if is_new else None,
            finish_reason="tool_use" if asked else message.get("stop_reason"),
            miss_reason=within(message, "diagnostics", "cache_miss_reason").get("type"),
        )
        for block in asked:
            thread.tool((key, block.get("id")), block.get("id"), block.get("name"), block.get("input"))
        return str(known["response_id"])

    def _own_key(self, thread: Thread, entry: Entry, id_: str, usage: Entry) -> object:
        """The message's id, unless a relay gives that to every response. Then each is known by its first line too."""
        line = id_, entry.get("uuid") or entry.get("timestamp")
        if line not in self._keys:
            key = self._latest_keys.get((thread, id_), id_)
            span = thread.find("call", key) if thread in self._after_input else None
            if span and _is_another(span, entry, usage):
                if key == id_:  # or the first response of every session would pass for a copy
                    span.span_id = digest((id_, span.start_ns))
                key = self._latest_keys[thread, id_] = id_, line
            self._keys[line] = key
        return self._keys[line]

    def _input(self, thread: Thread, entry: Entry) -> None:
        now = thread.tick(self._time(entry))
        self._after_input.add(thread)
        content = within(entry, "message").get("content")
        if "interruptedMessageId" in entry or text_of(content).startswith(_INTERRUPT):
            thread.interrupt(entry.get("uuid") or now)
        for block in objects(content):
            if block.get("type") == "tool_result":
                thread.result(block.get("tool_use_id"), block.get("content"), block.get("is_error"))
                self._subagent(thread, block.get("tool_use_id"), within(entry, "toolUseResult"), now)

    def _subagent(self, thread: Thread, tool_call_id: object, result: Entry, now: int) -> None:
        """A run's own entries may be in no file, so keep what its result says of it."""
        if not ("totalTokens" in result or (result.get("isAsync") and "agentId" in result)):
            return
        if "agentId" not in result and any(run for _, run in self._threads):
            return  # before runs had ids, their entries stood in this file
        thread.add(
            "subagent",
            tool_call_id,
            now,
            now,
            agent_run=result.get("agentId") or tool_call_id,
            provider="anthropic",
            model=result.get("resolvedModel"),
            **counts_by_column(result, passes="totalToolUseCount"),
            **anthropic_counts(within(result, "usage")) or counts_by_column(result, input_tokens="totalTokens"),
        )

    def _boundary(self, thread: Thread, entry: Entry) -> None:
        holder, kind = _BOUNDARIES[entry["subtype"]]
        said = within(entry, holder)
        thread.compaction(
            (kind, entry.get("timestamp")),
            self._time(entry),
            kind,
            is_timed=said.get("trigger") == "auto",
            manual=said.get("trigger") == "manual",
            **counts_by_column(said, tokens_before="preTokens", tokens_after="postTokens"),
        )

    def _relayed(self, entry: Entry) -> None:
        """Some versions show a sub-agent's messages in its parent's file, whether or not it has its own."""
        data = entry["data"]
        inner = within(data, "message")
        if inner.get("type") in ("user", "assistant"):
            place = {name: entry.get(name) for name in ("sessionId", "forkedFrom", "timestamp")}
            self.read(place | inner | {"isSidechain": True, "agentId": data.get("agentId") or entry["parentToolUseID"]})

    def _side_call(self, entry: Entry) -> None:
        """Newer versions record the calls that are no part of a conversation: what was sent, then what came."""
        said = entry["attachment"]
        purpose = said.get("source")
        if "sent" in said:
            self._requests[purpose] = entry
        if not (usage := within(said, "came", "usage")):
            return
        request = self._requests.pop(purpose, entry)
        sent = within(request, "attachment", "sent")
        [history, *_] = objects(within(sent, "from").get("runs")) or [{}]
        run = history.get("agentId")
        thread = self._thread(entry, None if run == entry.get("agentId") else run)
        thread.add(
            "call",
            entry.get("uuid"),
            thread.tick(request.get("timestamp")),
            thread.tick(entry.get("timestamp")),
            role="summariser" if purpose == "compact" else "side",
            provider="anthropic",
            model=sent.get("model"),
            response_id=said["came"].get("requestId"),
            usage=usage,
            **anthropic_counts(usage),
        )


def _add_usage(known: Entry, stated: Entry, counts: dict[str, int]) -> None:
    """Each line of a response has its usage so far."""
    if counts.get("output_tokens", 0) >= known.get("output_tokens", 0):
        known["usage"] = stated
    for column, tokens in counts.items():
        known[column] = max(tokens, known.get(column, 0))


def _is_another(span: Span, entry: Entry, usage: Entry) -> bool:
    """Whether a line that follows new input is a new response, though it has the id of an earlier one."""
    known = span.attributes
    if entry.get("requestId") and "finish_reason" not in known:
        return False
    sizes = [sum(counts.get(column, 0) for column in _INPUT) for counts in (known, usage)]
    return all(sizes) and sizes[0] != sizes[1]


def _written(block: Entry) -> int:
    """The characters that the model wrote."""
    return sum([len(text_of(block[key])) for key in ("text", "thinking", "input") if key in block])
