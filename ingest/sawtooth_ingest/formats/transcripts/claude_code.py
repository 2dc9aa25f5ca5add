"""Claude Code: a tree of entries, in which one response takes a line for each of its blocks."""

from sawtooth_ingest.formats.transcripts.transcript import (
    ORIGIN,
    Entry,
    Thread,
    Transcript,
    counts,
    objects,
    revise,
    text_of,
    within,
)

_BOOKKEEPING = ("file-history-snapshot", "queue-operation", "last-prompt", "permission-mode", "custom-title")
# These fork the conversation to make one call, and their files may repeat its history. The file of a
# summariser does not say whose context it cut, so only the boundary marks that.
_ASIDES = ("acompact", "aprompt_suggestion", "aside_question")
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

    @staticmethod
    def claims(entry: Entry) -> bool:
        kind = entry.get("type")
        is_message = "sessionId" in entry and kind in ("user", "assistant") and "message" in entry
        return is_message or "parentUuid" in entry or "leafUuid" in entry or kind in _BOOKKEEPING

    def read(self, entry: Entry) -> None:
        kind = entry.get("type")
        if not ("uuid" in entry or "message" in entry):
            return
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
        usage = _usage(within(message, "usage"))
        self.answered(has_usage="uncached_input_tokens" in usage)
        is_new = entry.get("uuid") not in self._entries
        start, end = thread.now, thread.tick(entry.get("timestamp")) if is_new else thread.now
        span = thread.find("call", key) or thread.call(
            key,
            start,
            end,
            previous,
            provider="anthropic",
            model=message.get("model"),
            response_id=entry.get("requestId") or key,  # the telemetry has only the request's id
            node=entry.get("attributionAgent") if entry.get("isSidechain") else None,
        )
        known = span.attributes
        if is_new:
            span.end_ns = max(span.end_ns, end)
        asked = [block for block in objects(message.get("content")) if block.get("type") == "tool_use"]
        revise(
            span,
            **{column: max(tokens, known.get(column, 0)) for column, tokens in usage.items()},
            **_tier(within(message, "usage")),
            finish_reason="tool_use" if asked else message.get("stop_reason"),
            miss_reason=within(message, "diagnostics", "cache_miss_reason").get("type"),
        )
        for block in asked:
            thread.tool((key, block.get("id")), block.get("id"), block.get("name"), block.get("input"))
        return str(known["response_id"])

    def _input(self, thread: Thread, entry: Entry) -> None:
        thread.tick(self._time(entry))
        for block in objects(within(entry, "message").get("content")):
            if block.get("type") == "tool_result":
                thread.result(block.get("tool_use_id"), block.get("content"), block.get("is_error"))

    def _boundary(self, thread: Thread, entry: Entry) -> None:
        holder, kind = _BOUNDARIES[entry["subtype"]]
        said = within(entry, holder)
        thread.compaction(
            (kind, entry.get("timestamp")),
            self._time(entry),
            kind,
            is_timed=said.get("trigger") == "auto",
            manual=said.get("trigger") == "manual",
            **counts(said, tokens_before="preTokens", tokens_after="postTokens"),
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
            **_usage(usage),
            **_tier(usage),
        )


def _tier(usage: Entry) -> Entry:
    return {"service_tier": usage.get("service_tier"), "speed": usage.get("speed")}


def _usage(usage: Entry) -> dict[str, int]:
    found = {
        **_input_counts(usage),
        **counts(usage, output_tokens="output_tokens"),
        **counts(within(usage, "cache_creation"), cache_write_1h_tokens="ephemeral_1h_input_tokens"),
        **counts(within(usage, "output_tokens_details"), reasoning_tokens="thinking_tokens"),
    }
    passes = [each for each in objects(usage.get("iterations")) if each.get("type") == "message"]
    if len(passes) > 1:
        found |= {"passes": len(passes), "last_pass_tokens": sum(_input_counts(passes[-1]).values())}
    return found


def _input_counts(usage: Entry) -> dict[str, int]:
    return counts(
        usage,
        uncached_input_tokens="input_tokens",
        cache_read_tokens="cache_read_input_tokens",
        cache_write_tokens="cache_creation_input_tokens",
    )
