"""Codex: a rollout lists a response's items, and then its usage, once or several times."""

import re

from sawtooth_ingest.dialects.values import counts_by_column
from sawtooth_ingest.formats.transcripts.transcript import (
    MILLISECOND,
    ORIGIN,
    Entry,
    Thread,
    Transcript,
    revise,
    within,
)
from sawtooth_ingest.formats.values import SECOND, time_ns
from sawtooth_ingest.span import Span

_TOOL_CALLS = {"function_call": "arguments", "custom_tool_call": "input", "local_shell_call": "action"}
_REPOSITORY = re.compile(r"/([\w.-]+?)(?:\.git)?/?$")
_UUID_7 = re.compile(r"([0-9a-f]{8})-([0-9a-f]{4})-7")


class Codex(Transcript):
    agent, title = "codex", "Codex"

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._own: Thread | None = None
        self._settings: Entry = {}  # columns of the calls to come
        self._created_ms = self._copying_until = 0
        self._total: Entry = {}
        self._recorded: Entry | None = None  # usage that a record gave, and an event will repeat
        self._reply: tuple[int, int] | None = None  # the times of a response whose usage is yet to come
        self._asks_tools = self._is_subagent = False
        self._previous: str | None = None
        self._turns: list[str | None] = []  # the response that each of the user's turns followed
        self._maybe_summariser: Span | None = None
        self._is_prompted = True  # the user said something in this turn
        self._unprompted: Span | None = None  # a compaction in a turn where they have not yet

    @staticmethod
    def claims(entry: Entry) -> bool:
        kinds = ("session_meta", "turn_context", "response_item", "event_msg")
        # The first rollouts had neither an envelope nor usage.
        return (entry.get("type") in kinds and "payload" in entry) or entry.get("record_type") == "state"

    @property
    def _thread(self) -> Thread:
        if self._own is None:  # the file's head is missing
            self._own = Thread(self, self.path.name.partition(".")[0][-36:])
        return self._own

    def read(self, entry: Entry) -> None:
        kind, said, time = entry.get("type"), within(entry, "payload"), entry.get("timestamp")
        if kind == "session_meta":
            return self._begin(said, time)
        if kind == "turn_context":
            self._settings |= {name: said[name] for name in ("model", "service_tier") if name in said}
        elif said.get("type") == "thread_settings_applied":
            self._settings["service_tier"] = within(said, "thread_settings").get("service_tier")
        if self._is_copied(said, time):
            self._total = within(said, "info", "total_token_usage") or self._total
        elif kind == "response_item":
            self._item(said, time)
        elif kind == "event_msg":
            self._event(said, time)
        elif kind == "token_usage_record":
            self._recorded = _usage(within(said, "usage"))
            self._call(said.get("response_id") or time, time, self._recorded, said)
        elif kind == "compacted":
            self._compacted(said, time)
        elif entry.get("role") == "assistant":
            self.answered(has_usage=False)
        return None

    def _begin(self, said: Entry, time: object) -> None:
        if self._own is not None:
            return  # an ancestor's, in the history that a fork copies
        own = said.get("id") or said.get("session_id")
        spawn = within(said, "source", "subagent", "thread_spawn")
        is_subagent = "subagent" in within(said, "source")
        parent = (spawn.get("parent_thread_id") or said.get("parent_thread_id")) if is_subagent else None
        self._is_subagent = bool(parent)
        if parent:
            root = said.get("session_id") if said.get("session_id") not in (None, own) else parent
            self._own = Thread(self, root, agent_run=own, node=spawn.get("agent_role"))
        else:
            self._own = Thread(self, own)
        self.version = said["cli_version"] if isinstance(said.get("cli_version"), str) else None
        self.works_in(said.get("cwd"))
        git = within(said, "git")
        self.git_branch = git.get("branch")
        if repository := _REPOSITORY.search(str(git.get("repository_url"))):
            self.project = repository[1]
        self._settings["provider"] = said.get("model_provider")
        started = self._own.tick(time or said.get("timestamp"))
        if parent or said.get("forked_from_id"):
            self._created_ms, self._copying_until = _minted_ms(own) or started // MILLISECOND, started + SECOND

    def _is_copied(self, said: Entry, time: object) -> bool:
        """A fork opens with its parent's history, written in one burst, often under new times.

        Its own part starts with a turn whose id was made after the fork's, or else after the first pause.
        """
        if self._copying_until:
            now = time_ns(time) or 0
            is_own = now >= self._copying_until or _minted_ms(said.get("turn_id")) >= self._created_ms
            self._copying_until = 0 if is_own else max(self._copying_until, now + SECOND)
        return bool(self._copying_until)

    def _item(self, item: Entry, time: object) -> None:
        thread, kind = self._thread, str(item.get("type"))
        before, now = thread.now, thread.tick(time)
        if kind.endswith("_output"):
            output = item.get("output")
            thread.result(item.get("call_id"), within(output).get("content", output))
        elif item.get("role") == "assistant" or kind == "reasoning" or kind.endswith("_call"):
            self._reply = self._reply[0] if self._reply else before, now
            if kind in _TOOL_CALLS:
                id_ = item.get("call_id")
                thread.tool((time, id_), id_, item.get("name", "shell"), item.get(_TOOL_CALLS[kind]))
                self._asks_tools = True

    def _event(self, event: Entry, time: object) -> None:
        thread, item = self._thread, within(event, "item")
        match item.get("type") if event.get("type") == "item_completed" else event.get("type"):
            case "token_count":
                self._count(within(event, "info"), time)
            case "task_started" | "turn_started":
                thread.tick(time)
                self._settings |= counts_by_column(event, window_tokens="model_context_window")
                self._is_prompted, self._reply, self._asks_tools = False, None, False
            case "user_message" | "UserMessage":
                thread.tick(time)
                self._turns.append(self._previous)
                self._is_prompted, self._unprompted, self._maybe_summariser = True, None, None
                self._reply, self._asks_tools = None, False
            case "task_complete" | "turn_complete":
                # A turn that was imported from another agent made no call here.
                if self._reply and not str(event.get("turn_id")).startswith("external-import"):
                    self.answered(has_usage=False)
                if self._unprompted:
                    revise(self._unprompted, manual=True)
                self._unprompted = self._maybe_summariser = None
            case "thread_rolled_back" if undone := counts_by_column(event, turns="num_turns").get("turns"):
                self._previous = next(iter(self._turns[-undone:]), None) or ORIGIN
                del self._turns[-undone:]
            case "turn_aborted" if event.get("reason") not in ("replaced", "review_ended"):
                thread.tick(time)
                thread.interrupt(time)
            case "thread_name_updated" if not self._is_subagent:
                thread.name(event.get("thread_name"))
            case "error":
                thread.failure(time, time, event.get("message"), **self._settings)
            case "exec_command_end" | "CommandExecution" | "patch_apply_end":
                ended = item or event
                tool = thread.tools.get(ended.get("call_id") or ended.get("id", ""))
                if tool and (ended.get("exit_code") not in (None, 0, "0") or ended.get("success") is False):
                    revise(tool, failed=True)

    def _count(self, info: Entry, time: object) -> None:
        if not info:
            return
        self._settings |= counts_by_column(info, window_tokens="model_context_window")
        total, earlier = within(info, "total_token_usage"), self._total
        self._total = total or earlier
        before = _usage(earlier)
        usage = _usage(within(info, "last_token_usage")) or {
            column: tokens - before.get(column, 0) for column, tokens in _usage(total).items()
        }
        if "input_tokens" not in usage:
            self.answered(has_usage=False)
        elif usage == self._recorded:
            self._recorded = None
        elif usage["input_tokens"] > 0 and not (total and total == earlier):
            self._call((time, *usage.values()), time, usage, {"usage": info.get("last_token_usage")})

    def _call(self, key: object, time: object, usage: Entry, record: Entry) -> None:
        thread = self._thread
        self.answered(has_usage="input_tokens" in usage)
        is_silent = self._reply is None
        start, end = self._reply or (thread.now, thread.tick(time))
        span = thread.call(
            key,
            start,
            end,
            self._previous,
            **self._settings | {name: record[name] for name in ("model", "service_tier") if record.get(name)},
            **usage,
            usage=within(record, "usage"),
            response_id=record.get("response_id"),
            finish_reason="tool_calls" if self._asks_tools else None if is_silent else "stop",
        )
        self._previous = span.attributes["response_id"]
        self._maybe_summariser = None if self._asks_tools else span
        self._reply, self._asks_tools, self._unprompted = None, False, None

    def _compacted(self, said: Entry, time: object) -> None:
        """The summariser's call stands just before, unless the server compacted and its usage was not kept."""
        if (last := self._maybe_summariser) is not None:
            named = said.get("compaction_response_id")
            wrote_summary = said.get("message") or "finish_reason" not in last.attributes
            if named == last.attributes["response_id"] if named else wrote_summary:
                revise(last, role="summariser")
                self._previous = last.attributes.get("previous_response_id")
        window = self._settings.get("window_tokens")
        marker = self._thread.compaction(time, time, "summary", is_timed=True, window_tokens=window)
        self._maybe_summariser, self._reply = None, None
        self._unprompted = None if self._is_prompted else marker


def _minted_ms(id_: object) -> int:
    """When a UUID of version 7 was made, or 0."""
    found = _UUID_7.match(str(id_))
    return int(found[1] + found[2], 16) if found else 0


def _usage(usage: Entry) -> dict[str, int]:
    return counts_by_column(
        usage,
        input_tokens="input_tokens",
        cache_read_tokens="cached_input_tokens",
        cache_write_tokens="cache_write_input_tokens",
        output_tokens="output_tokens",
        reasoning_tokens="reasoning_output_tokens",
    )
