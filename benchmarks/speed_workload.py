"""Simulated OTLP/JSON traces for the speed benchmark, with the totals that a reader must find.

A task is one trace: model and tool calls by turns, then their root. Its context grows until it is compacted.
Spans are filled into templates, since building five million of them as objects takes minutes.
"""

import json
import random
import string
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

START_NS = 1_767_225_600 * 10**9  # 2026-01-01
TRIGGER_TOKENS = 160_000
SPANS_A_REQUEST = 512
_MESSAGES, _MESSAGE_CHARS = 10, 2_000
_MODELS = [("anthropic", "claude-sonnet-4-5"), ("openai", "gpt-5")]


def _text(key: str, value: str = "%s") -> str:
    return f'{{"key":"{key}","value":{{"stringValue":"{value}"}}}}'


def _count(key: str, value: str = "%d") -> str:
    return f'{{"key":"{key}","value":{{"intValue":"{value}"}}}}'


_OWNER = f"{_text('gen_ai.agent.name')},{_text('gen_ai.conversation.id')}"
_CHAT = ",".join(
    [
        _text("gen_ai.operation.name", "chat"),
        *map(_text, ("gen_ai.provider.name", "gen_ai.request.model", "gen_ai.response.model")),
        _text("gen_ai.response.id", "resp-%016x"),
        *(_count(f"gen_ai.usage.{kind}_tokens") for kind in ("input", "output")),
        *(_count(f"gen_ai.usage.cache_{kind}.input_tokens") for kind in ("read", "creation")),
        _count("gen_ai.request.max_tokens", "8192"),
        '{"key":"gen_ai.request.temperature","value":{"doubleValue":0.2}}',
        '{"key":"gen_ai.response.finish_reasons","value":{"arrayValue":{"values":[{"stringValue":"tool_call"}]}}}',
        _text("server.address", "llm.example.com"),
        _count("server.port", "443"),
    ]
)
_TOOL = ",".join(
    [
        _text("gen_ai.operation.name", "execute_tool"),
        _text("gen_ai.tool.name"),
        _text("gen_ai.tool.type", "function"),
        _text("gen_ai.tool.call.id", "call-%016x"),
    ]
)
_OPENING = (
    f'{{"resourceSpans":[{{"resource":{{"attributes":[{_text("service.name", "simulated")},'
    f'{_text("service.version", "1.0.0")}]}},"scopeSpans":[{{"scope":{{"name":"speed"}},"spans":['
)
_CLOSING = "]}]}]}\n"


@dataclass
class Totals:
    spans: int = 0
    tasks: int = 0
    steps: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    failed_tools: int = 0


class Workload:
    """The same arguments give the same bytes. Tasks have `steps` steps, or else from 1 to 199.

    They are of three agents on two models, or else of `agents` agents in turn, on one model.
    """

    def __init__(
        self, *, steps: int | None = None, agents: int | None = None, content: bool = False, seconds_apart: float = 60
    ) -> None:
        self.totals = Totals()
        self._steps, self._content, self._seconds_apart = steps, content, seconds_apart
        self._agents = agents
        self._random = random.Random(1)
        self._words = ["".join(self._random.choices(string.ascii_lowercase, k=2 + n % 8)) for n in range(5_000)]

    def spans(self, count: int) -> Iterator[str]:
        """An even number of further spans. A task has two for each step."""
        left = count // 2
        while left:
            steps = min(left, self._steps or self._random.randint(1, 199))
            yield from self._task(steps)
            left -= steps

    def _task(self, steps: int) -> Iterator[str]:
        rng, totals = self._random, self.totals
        trace, root = f"{rng.getrandbits(128):032x}", f"{rng.getrandbits(64):016x}"
        agent, (provider, model) = rng.choice(["coder", "researcher", "support"]), rng.choice(_MODELS)
        if self._agents:
            agent, (provider, model) = f"agent-{totals.tasks % self._agents}", _MODELS[0]
        owner = _OWNER % (agent, f"conv-{trace[:12]}")
        began = now = START_NS + int(totals.tasks * self._seconds_apart) * 10**9
        totals.tasks += 1
        totals.steps += steps
        totals.spans += 2 * steps

        def span(ids: str, name: str, start: int, attributes: str, status: str = "") -> str:
            return (
                f'{{"traceId":"{trace}",{ids},"name":"{name}","kind":1,"startTimeUnixNano":"{start}",'
                f'"endTimeUnixNano":"{now}","attributes":[{owner},{attributes}],"status":{{{status}}}}}'
            )

        def child(name: str, milliseconds: int, attributes: str, status: str = "") -> str:
            nonlocal now
            start, now = now, now + milliseconds * 10**6
            ids = f'"spanId":"{rng.getrandbits(64):016x}","parentSpanId":"{root}"'
            return span(ids, name, start, attributes, status)

        context, cached = rng.randint(3_000, 8_000), 0
        messages: deque[str] = deque()
        for step in range(steps):
            if step:
                tool = rng.choice(["read_file", "edit_file", "run_tests", "search", "shell"])
                failed = rng.random() < 0.05
                totals.failed_tools += failed
                attributes = _TOOL % (tool, rng.getrandbits(64)) + f",{_text('error.type', 'ToolError')}" * failed
                yield child(f"execute_tool {tool}", rng.randint(20, 5_000), attributes, '"code":2' * failed)
            if context > TRIGGER_TOKENS:
                context, cached, messages = rng.randint(15_000, 30_000), 0, deque()
            output, written = rng.randint(50, 900), (context - cached) * (provider == "anthropic")
            attributes = _CHAT % (provider, model, model, rng.getrandbits(64), context, output, cached, written)
            if self._content:
                attributes += "," + _text("gen_ai.input.messages", self._slide(messages))
            totals.input_tokens += context
            totals.output_tokens += output
            yield child(f"chat {model}", rng.randint(800, 12_000), attributes)
            context, cached = context + output + rng.randint(200, 6_000), context
        attributes = f"{_text('gen_ai.operation.name', 'invoke_agent')},{_text('gen_ai.provider.name', provider)}"
        yield span(f'"spanId":"{root}"', f"invoke_agent {agent}", began, attributes)

    def _slide(self, messages: deque[str]) -> str:
        """A prompt that repeats nine of the last one's ten messages, escaped for a JSON string."""
        if messages:
            messages.popleft()
        while len(messages) < _MESSAGES:
            text = " ".join(self._random.choices(self._words, k=_MESSAGE_CHARS // 5))[:_MESSAGE_CHARS]
            message = {"role": self._random.choice(["user", "assistant"]), "parts": [{"type": "text", "content": text}]}
            messages.append(json.dumps(json.dumps(message))[1:-1])
        return f"[{', '.join(messages)}]"


def requests(spans: Iterator[str], size: int = SPANS_A_REQUEST) -> Iterator[str]:
    """Export requests, each one line."""
    while batch := list(islice(spans, size)):
        yield _OPENING + ",".join(batch) + _CLOSING


def document(spans: Iterator[str]) -> Iterator[str]:
    """The pieces of a single request that holds every span."""
    yield _OPENING + next(spans)
    yield from ("," + span for span in spans)
    yield _CLOSING


def write(path: Path, pieces: Iterable[str]) -> Path:
    with path.open("w") as file:
        file.writelines(pieces)
    return path
