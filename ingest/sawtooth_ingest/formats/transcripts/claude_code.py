"""Claude Code: a tree of entries, in which one response takes a line for each of its blocks."""

from typing import NamedTuple

from msgspec import UNSET, Raw
from msgspec.json import Decoder

from sawtooth_ingest.dialects.billing import anthropic_counts
from sawtooth_ingest.dialects.values import count, counts_by_column
from sawtooth_ingest.formats.transcripts.claude_entries import Line, Message, Progress, Result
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
from sawtooth_ingest.formats.values import parse_json
from sawtooth_ingest.span import Span

_BOOKKEEPING = ("file-history-snapshot", "queue-operation", "last-prompt", "permission-mode", "custom-title")
# These fork the conversation to make one call, and their files may repeat its history. The file of a
# summariser does not say whose context it cut, so only the boundary marks that.
_ASIDES = ("acompact", "aprompt_suggestion", "aside_question")
_INTERRUPT = "[Request interrupted by user"
_INPUT = ("uncached_input_tokens", "cache_read_tokens", "cache_write_tokens")
_BOUNDARIES = {"compact_boundary": "summary", "microcompact_boundary": "clear"}
_NO_MESSAGE = Message()


class _Usage(NamedTuple):
    spelled: Raw
    stated: Entry
    counts: dict[str, int]


class ClaudeCode(Transcript):
    agent, title = "claude-code", "Claude Code"
    decoder = Decoder(Line)

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._threads: dict[tuple[str, str | None], Thread] = {}
        # For each entry, its run of a sub-agent and the latest response in its history.
        self._entries: dict[str, tuple[str | None, str | None]] = {}
        self._requests: dict[str, Line] = {}  # side calls that await their answer, by their purpose
        self._after_input: set[Thread] = set()  # those whose latest message is a user's or a tool's
        self._titles: dict[str, object] = {}  # by session
        self._is_renamed = False  # by the user, whose name outlasts the agent's
        self._response_ids: set[str] = set()
        self._usage = _Usage(Raw(), {}, {})  # the latest, which the next line may repeat
        # The key of the response that each line belongs to, and that each reused message id now stands for.
        self._keys: dict[tuple[str, object], object] = {}
        self._latest_keys: dict[tuple[Thread, str], object] = {}

    @staticmethod
    def claims(entry: Entry) -> bool:
        kind = entry.get("type")
        is_message = "sessionId" in entry and kind in ("user", "assistant") and "message" in entry
        return is_message or "parentUuid" in entry or "leafUuid" in entry or kind in _BOOKKEEPING

    def read(self, line: Line) -> None:
        kind, uuid = line.type, line.uuid
        if kind == "custom-title" or (kind == "ai-title" and not self._is_renamed):
            self._is_renamed |= kind == "custom-title"
            self._titles[str(line.session_id)] = line.custom_title or line.ai_title
        if uuid is None and line.message is None and line.data is None:
            return
        self.git_branch = line.git_branch or self.git_branch
        if isinstance(line.version, str):
            self.version = line.version
        self.works_in(line.cwd)
        message = line.message if isinstance(line.message, Message) else _NO_MESSAGE
        parent = line.parent_uuid or line.logical_parent_uuid
        run, previous = self._entries.get(parent or "", (None, None))
        # Before sub-agents had ids, a run was a chain of entries with a root of its own.
        run = (line.agent_id or run or uuid or "sidechain") if line.is_sidechain else None
        thread = self._thread(line, run, message)
        if parent is None and line.parent_uuid is not UNSET:
            previous = ORIGIN

        if kind == "assistant":
            previous = self._response(thread, line, message, previous) or previous
        elif kind == "user":
            self._input(thread, line, message)
        elif kind == "system" and line.subtype in _BOUNDARIES:
            self._boundary(thread, line)
            previous = thread.last_call.attributes["response_id"] if thread.last_call else None
        elif kind == "progress" and isinstance(line.data, Progress) and line.data.type == "agent_progress":
            self._relayed(line, line.data)
        elif kind == "attachment" and within(line.attachment).get("type") == "model_call":
            self._side_call(line)
        elif message.role == "assistant":
            self.answered(has_usage=False)
        if uuid:
            self._entries.setdefault(uuid, (run, previous))

    def finish(self) -> list[Span]:
        for session, title in self._titles.items():
            if thread := self._threads.get((session, None)):
                thread.titles.clear()
                thread.name(title)
        return super().finish()

    def _thread(self, line: Line, run: str | None, message: Message) -> Thread:
        # A fork says whose entries it copied.
        copied_from = within(line.forked_from).get("sessionId") if line.forked_from else None
        session = copied_from or line.session_id or self.path.stem
        if (thread := self._threads.get((session, run))) is None:
            if run is None:
                thread = Thread(self, session, 2)
            elif run.startswith(_ASIDES) or message.content == "Warmup":
                thread = Thread(self, session, 0, role="side")
            else:
                thread = Thread(self, session, 1, agent_run=run)
            self._threads[session, run] = thread
        return thread

    def _time(self, line: Line) -> object:
        """An entry that is written again, as after a compaction, must not turn the clock back."""
        return None if line.uuid in self._entries else line.timestamp

    def _response(self, thread: Thread, line: Line, message: Message, previous: str | None) -> str | None:
        if not (key := message.id or line.request_id or line.uuid or line.timestamp):
            raise LookupError
        if message.model == "<synthetic>":
            if line.is_api_error_message:
                thread.failure(key, self._time(line), message.text(), provider="anthropic")
            return None
        if message.usage != self._usage.spelled:
            stated = within(parse_json(bytes(message.usage)))
            self._usage = _Usage(message.usage.copy(), stated, anthropic_counts(stated))
        _, stated, counts = self._usage
        self.answered(has_usage="uncached_input_tokens" in counts)
        is_new = line.uuid not in self._entries
        start, end = thread.now, thread.tick(line.timestamp) if is_new else thread.now
        own_key = self._own_key(thread, line, key, counts)
        response_id = line.request_id or key  # the telemetry has only the request's id
        span = thread.find("call", own_key) or thread.call(
            own_key,
            start,
            end,
            previous,
            provider="anthropic",
            model=message.model,
            response_id=None if own_key != key and response_id in self._response_ids else response_id,
            node=line.attribution_agent if line.is_sidechain else None,
        )
        self._response_ids.add(response_id)
        self._after_input.discard(thread)
        known, written, finish_reason = span.attributes, 0, message.stop_reason
        if stated is not known.get("usage"):
            _add_usage(known, stated, counts)
        for block in message.blocks():
            written += len(text_of(block.text or block.thinking or block.input))
            if block.type == "tool_use":
                finish_reason = "tool_use"
                thread.tool((key, block.id), block.id, block.name, block.input)
        if is_new:
            span.end_ns = max(span.end_ns, end)
            known["reply_chars"] = known.get("reply_chars", 0) + written
        miss_reason = within(message.diagnostics, "cache_miss_reason").get("type") if message.diagnostics else None
        revise(span, finish_reason=finish_reason, miss_reason=miss_reason)
        return str(known["response_id"])

    def _own_key(self, thread: Thread, line: Line, id_: str, counts: dict[str, int]) -> object:
        """The message's id, unless a relay gives that to every response. Then each is known by its first line too."""
        place = id_, line.uuid or line.timestamp
        if place not in self._keys:
            key = self._latest_keys.get((thread, id_), id_)
            span = thread.find("call", key) if thread in self._after_input else None
            if span and _is_another(span, line, counts):
                if key == id_:  # or the first response of every session would pass for a copy
                    span.span_id = digest((id_, span.start_ns))
                key = self._latest_keys[thread, id_] = id_, place
            self._keys[place] = key
        return self._keys[place]

    def _input(self, thread: Thread, line: Line, message: Message) -> None:
        now = thread.tick(self._time(line))
        self._after_input.add(thread)
        if line.interrupted_message_id is not UNSET or message.text().startswith(_INTERRUPT):
            thread.interrupt(line.uuid or now)
        for block in message.blocks():
            if block.type == "tool_result":
                thread.result(block.tool_use_id, block.content, block.is_error)
                if isinstance(line.tool_use_result, Result):
                    self._subagent(thread, block.tool_use_id, line.tool_use_result, now)

    def _subagent(self, thread: Thread, tool_call_id: object, result: Result, now: int) -> None:
        """A run's own entries may be in no file, so keep what its result says of it."""
        if result.total_tokens is UNSET and not (result.is_async and result.agent_id):
            return
        if not result.agent_id and any(run for _, run in self._threads):
            return  # before runs had ids, their entries stood in this file
        usage = anthropic_counts(within(result.usage))
        thread.add(
            "subagent",
            tool_call_id,
            now,
            now,
            agent_run=result.agent_id or tool_call_id,
            provider="anthropic",
            model=result.resolved_model,
            passes=count(result.total_tool_use_count),
            input_tokens=None if usage else count(result.total_tokens),
            **usage,
        )

    def _boundary(self, thread: Thread, line: Line) -> None:
        kind, said = _BOUNDARIES[line.subtype], within(line.compact_metadata or line.microcompact_metadata)
        thread.compaction(
            (kind, line.timestamp),
            self._time(line),
            kind,
            is_timed=said.get("trigger") == "auto",
            manual=said.get("trigger") == "manual",
            **counts_by_column(said, tokens_before="preTokens", tokens_after="postTokens"),
        )

    def _relayed(self, line: Line, progress: Progress) -> None:
        """Some versions show a sub-agent's messages in its parent's file, whether or not it has its own."""
        if isinstance(inner := progress.message, Line) and inner.type in ("user", "assistant"):
            inner.is_sidechain, inner.agent_id = True, progress.agent_id or line.parent_tool_use_id
            inner.session_id, inner.timestamp = inner.session_id or line.session_id, inner.timestamp or line.timestamp
            inner.forked_from = inner.forked_from or line.forked_from
            self.read(inner)

    def _side_call(self, line: Line) -> None:
        """Newer versions record the calls that are no part of a conversation: what was sent, then what came."""
        said = line.attachment
        purpose = said.get("source")
        if "sent" in said:
            self._requests[purpose] = line
        if not (usage := within(said, "came", "usage")):
            return
        request = self._requests.pop(purpose, line)
        sent = within(request.attachment, "sent")
        [history, *_] = objects(within(sent, "from").get("runs")) or [{}]
        run = history.get("agentId")
        thread = self._thread(line, None if run == line.agent_id else run, _NO_MESSAGE)
        thread.add(
            "call",
            line.uuid,
            thread.tick(request.timestamp),
            thread.tick(line.timestamp),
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
        if tokens >= known.get(column, 0):
            known[column] = tokens


def _is_another(span: Span, line: Line, counts: dict[str, int]) -> bool:
    """Whether a line that follows new input is a new response, though it has the id of an earlier one."""
    known = span.attributes
    if line.request_id and "finish_reason" not in known:
        return False
    sizes = [sum(own.get(column, 0) for column in _INPUT) for own in (known, counts)]
    return all(sizes) and sizes[0] != sizes[1]
