"""Small made-up transcripts in the form that each coding agent writes. Every text in them holds SECRET."""

import itertools
import json
from datetime import timedelta

from building import MODEL, SECRET, START


class Session:
    """Entries come two seconds apart."""

    def __init__(self, session, at=0):
        self.session, self.entries, self.at = session, [], at
        self._numbers = itertools.count(1)

    def time(self):
        self.at += 2
        return (START + timedelta(seconds=self.at)).isoformat(timespec="milliseconds").replace("+00:00", "Z")

    def new_id(self, sort):
        return f"{sort}-{self.session}-{next(self._numbers)}"

    def write(self, path, lines=None):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(json.dumps(entry) + "\n" for entry in self.entries[:lines]))
        return path

    def steps(self, *contexts):
        for context in contexts:
            self.step(context, path=f"{SECRET}-{context}")
        return self


class Claude(Session):
    def __init__(self, session="s1", at=0, **common):
        super().__init__(session, at)
        self.common = {
            "sessionId": session,
            "cwd": "/home/me/shop",
            "version": "2.1.200",
            "isSidechain": False,
        } | common
        self.leaf = None
        self.say()

    def add(self, kind, **more):
        parent, self.leaf = self.leaf, self.new_id("entry")
        entry = {"parentUuid": parent, "type": kind, "uuid": self.leaf, "timestamp": self.time()}
        self.entries.append(entry | self.common | more)
        return self

    def say(self, text=SECRET):
        return self.add("user", message={"role": "user", "content": text})

    def step(self, context, path=SECRET, output=50, failed=False, **more):
        """Two lines for one response, of which 100 tokens are fresh and 400 written for an hour, and a result."""
        message, request, tool = map(self.new_id, ("msg", "req", "toolu"))
        blocks = {"type": "thinking", "thinking": SECRET}, {"type": "tool_use", "id": tool, "name": "Read"}
        blocks[1]["input"] = {"file_path": path}
        for block, so_far in zip(blocks, (1, output), strict=True):
            usage = {
                "input_tokens": 100,
                "cache_creation_input_tokens": 400,
                "cache_read_input_tokens": context - 500,
                "cache_creation": {"ephemeral_1h_input_tokens": 400},
                "output_tokens": so_far,
            }
            reply = {"id": message, "role": "assistant", "model": MODEL, "content": [block], "usage": usage}
            self.add("assistant", message=reply | more, requestId=request)
        result = {"type": "tool_result", "tool_use_id": tool, "content": SECRET * 30, "is_error": failed}
        return self.say([result])

    def compact(self, trigger="auto"):
        before, self.leaf = self.leaf, None
        said = {"trigger": trigger, "preTokens": 1}
        return self.add("system", subtype="compact_boundary", logicalParentUuid=before, compactMetadata=said).say()


class Codex(Session):
    def __init__(self, session="s1", at=0, **meta):
        super().__init__(session, at)
        self.total = 0
        self.add("session_meta", id=session, cwd="C:\\work\\shop", cli_version="0.118.0", instructions=SECRET, **meta)
        self.say()

    def add(self, kind, **payload):
        self.entries.append({"timestamp": self.time(), "type": kind, "payload": payload})
        return self

    def event(self, kind, **payload):
        return self.add("event_msg", type=kind, **payload)

    def say(self):
        self.event("task_started", model_context_window=258_400).add("turn_context", model="gpt-5")
        return self.event("user_message", message=SECRET)

    def usage(self, context):
        self.total += context
        last = {"input_tokens": context, "cached_input_tokens": context - 500, "output_tokens": 50}
        info = {"total_token_usage": {"input_tokens": self.total}, "last_token_usage": last}
        return self.event("token_count", info=info).event("token_count", info=info)

    def step(self, context, path=SECRET):
        call = self.new_id("call")
        self.add("response_item", type="function_call", name="read", call_id=call, arguments=json.dumps({"path": path}))
        return self.add("response_item", type="function_call_output", call_id=call, output=SECRET * 30).usage(context)

    def answer(self, context):
        return self.add("response_item", type="message", role="assistant", content=[{"text": SECRET}]).usage(context)

    def compact(self):
        return self.add("compacted", message="", replacement_history=[{"content": SECRET}])


class Pi(Session):
    def __init__(self, session="s1", cwd="/home/me/shop"):
        super().__init__(session)
        self.entries.append({"type": "session", "version": 3, "id": session, "timestamp": self.time(), "cwd": cwd})
        self.leaf = None
        self.say()

    def add(self, kind, **more):
        parent, self.leaf = self.leaf, self.new_id("entry")
        self.entries.append({"type": kind, "id": self.leaf, "parentId": parent, "timestamp": self.time()} | more)
        return self

    def say(self):
        return self.add("message", message={"role": "user", "content": SECRET})

    def reply(self, usage, **more):
        sent = {"provider": "anthropic", "model": MODEL, "timestamp": int(START.timestamp() + self.at) * 1000}
        return self.add("message", message={"role": "assistant", "usage": usage} | sent | more)

    def step(self, context, path=SECRET):
        call = {"type": "toolCall", "id": "call_0", "name": "read", "arguments": {"path": path}}
        usage = {"input": 100, "cacheWrite": 400, "cacheRead": context - 500, "output": 50}
        result = {"role": "toolResult", "toolCallId": "call_0", "content": [{"type": "text", "text": SECRET * 30}]}
        return self.reply(usage, content=[call], stopReason="toolUse").add("message", message=result)

    def compact(self):
        return self.add("compaction", summary=SECRET, tokensBefore=self.at)


class Gemini(Session):
    def __init__(self, session="s1", at=0, **header):
        super().__init__(session, at)
        self.entries.append({"sessionId": session, "projectHash": "0" * 64, "startTime": self.time()} | header)
        self.say()

    def say(self, text=SECRET):
        self.entries.append({"id": self.new_id("m"), "timestamp": self.time(), "type": "user", "content": text})
        return self

    def step(self, context, path=SECRET):
        tokens = {"input": context, "cached": context - 500, "output": 30, "thoughts": 20}
        reply = {"id": self.new_id("m"), "timestamp": self.time(), "type": "gemini", "content": SECRET}
        reply |= {"tokens": tokens, "model": "gemini-2.5-flash"}
        call = {"id": self.new_id("call"), "name": "read", "args": {"path": path}, "timestamp": self.time()}
        result = {"result": [{"functionResponse": {"response": {"output": SECRET * 30}}}], "status": "success"}
        self.entries += [reply, reply | {"toolCalls": [call]}, reply | {"toolCalls": [call | result]}]
        return self

    def compact(self):
        return self.say([{"text": f"<state_snapshot>{SECRET} {self.at}</state_snapshot>"}])
