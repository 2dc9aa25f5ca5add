"""The agent's loop: it does a task's work within a window, and compacts on the way."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from math import log
from random import Random
from typing import Literal

from sawtooth_samples.agent import Agent
from sawtooth_samples.cache import Cache
from sawtooth_samples.task import Call, Compaction, Event, Rejection, Task, Thread, ToolCall
from sawtooth_samples.work import Action, Step, Work, draw_work, vary

_SUMMARY_REQUEST_TOKENS = 300
_TRIMMED_SHARE = 0.9  # of the window, when the summariser's input has to be cut to fit
_LATENCY_SECONDS = 0.8
_OUTPUT_TOKENS_PER_SECOND = 60
_BACKOFF_SECONDS = 10


def run(agent: Agent, *, tasks: int, seed: int, start: datetime, days: float) -> Iterator[Task]:
    """Run tasks that start evenly over the days. Under one seed they are the same tasks at any trigger."""
    for number in range(tasks):
        work = draw_work(agent, seed, number)
        random = Random(f"run {seed} {number}")
        start_ns = round(start.timestamp() + (number + random.random()) / tasks * days * 86_400) * 10**9
        main = _Loop(agent, random, start_ns).run(work.steps)
        # Any other run has other ids, so that two runs can share a store.
        trace_id = Random(f"{agent} {seed} {number} {start_ns}").randbytes(16).hex()
        yield Task(f"task-{trace_id[:12]}", trace_id, work.difficulty, _succeeds(agent, work, main), main)


def _succeeds(agent: Agent, work: Work, main: Thread) -> bool:
    margin = (
        _log_odds(agent.success_rate)
        - agent.difficulty_harm * work.difficulty
        - agent.context_harm * main.contexts[-1] / 100_000
        - agent.compaction_harm * len(main.compactions)
    )
    return main.finished and margin > _log_odds(work.luck)


def _log_odds(chance: float) -> float:
    return log(chance / (1 - chance))


class _Loop:
    """One thread while it runs."""

    def __init__(self, agent: Agent, random: Random, start_ns: int) -> None:
        self.agent = agent
        self.random = random
        self.now_ns = start_ns
        self.cache = Cache(agent)
        self.context_tokens = agent.prompt_tokens  # of the next request
        self.last_usage_tokens = 0
        self.steps_taken = 0
        self.actions: dict[str, Action] = {}  # by tool and arguments
        self.events: list[Event] = []

    def run(self, steps: Sequence[Step]) -> Thread:
        start_ns = self.now_ns
        finished = all(self._advance(step) for step in steps)
        return Thread(start_ns, self.now_ns, tuple(self.events), finished)

    def _advance(self, step: Step) -> bool:
        """Do one step of the work, after whatever it takes to make room. False if there is none."""
        compacted = self._make_room()
        if self.context_tokens > self.agent.window_tokens:
            return False
        if compacted:
            for action in self._draw_rereads():
                self._take(Step(self.agent.output_tokens, action))
                # A compaction here starts no new round of re-reading, or a low trigger would never let go.
                self._make_room()
        self._take(step)
        return True

    def _make_room(self) -> bool:
        """Compact if the trigger or an overflow calls for it, and say whether that happened."""
        agent = self.agent
        seen = self.context_tokens if agent.trigger_checks == "next_request" else self.last_usage_tokens
        due = agent.trigger_tokens is not None and self.steps_taken > 0 and seen >= agent.trigger_tokens
        if not due and self.context_tokens > agent.window_tokens:
            self.events.append(self._reject("overflow", self.context_tokens))
            due = agent.trigger_tokens is not None
        if due:
            self.events.append(self._compact())
        return due

    def _compact(self) -> Compaction:
        agent, start_ns, before = self.agent, self.now_ns, self.context_tokens
        attempts: list[Call | Rejection] = []
        input_tokens = before + _SUMMARY_REQUEST_TOKENS
        if input_tokens > agent.window_tokens:
            # It tries again without the oldest messages, which also spoils the cached prefix.
            attempts.append(self._reject("overflow", input_tokens))
            input_tokens = round(agent.window_tokens * _TRIMMED_SHARE)
            self.cache.cut(agent.prompt_tokens)
        summary_tokens = min(
            vary(agent.summary_tokens, agent.summary_spread, self.random.gauss()),
            input_tokens - agent.prompt_tokens,
        )
        # Nothing will follow on from this request, so it is not written to the cache.
        read = self.cache.read(self.now_ns) if agent.summariser_hits_cache else 0
        attempts.append(
            Call(*self._generate(summary_tokens), "summariser", input_tokens, read, 0, summary_tokens, False)
        )
        self.cache.cut(agent.prompt_tokens)
        self.context_tokens = agent.prompt_tokens + summary_tokens
        return Compaction(start_ns, self.now_ns, self.steps_taken, before, self.context_tokens, tuple(attempts))

    def _draw_rereads(self) -> list[Action]:
        results = [action for action in self.actions.values() if not action.fails and not action.delegated]
        count = int(self.agent.rereads + self.random.random())
        return self.random.sample(results, min(count, len(results)))

    def _take(self, step: Step) -> None:
        context, output = self.context_tokens, step.output_tokens
        if step.rate_limited:
            self.events.append(self._reject("rate_limit", context))
            self._wait(_BACKOFF_SECONDS)
        read = self.cache.read(self.now_ns)
        written = self.cache.write(context)
        self.events.append(Call(*self._generate(output), "step", context, read, written, output, bool(step.action)))
        self.steps_taken += 1
        self.context_tokens = self.last_usage_tokens = context + output
        if step.action:
            self.events.append(self._execute(step.action))
            self.context_tokens += step.action.result_tokens
        self._wait(step.idle_seconds)

    def _execute(self, action: Action) -> ToolCall:
        start_ns, _ = self._wait(action.seconds)
        subagent = None
        if action.delegated:
            subagent = _Loop(self.agent, self.random, self.now_ns).run(action.delegated)
            self.now_ns = subagent.end_ns
        key = f"{action.tool} {action.arguments}"
        repeated = key in self.actions
        self.actions[key] = action
        return ToolCall(
            start_ns,
            self.now_ns,
            action.tool,
            action.arguments,
            action.result_tokens,
            action.fails,
            repeated,
            subagent,
        )

    def _reject(self, reason: Literal["overflow", "rate_limit"], tokens: int) -> Rejection:
        return Rejection(*self._wait(_LATENCY_SECONDS), reason, tokens)

    def _generate(self, output_tokens: int) -> tuple[int, int]:
        return self._wait(_LATENCY_SECONDS + output_tokens / _OUTPUT_TOKENS_PER_SECOND)

    def _wait(self, seconds: float) -> tuple[int, int]:
        """Move the clock on, and return the time before and after."""
        start_ns = self.now_ns
        self.now_ns += round(seconds * 1_000) * 10**6
        return start_ns, self.now_ns
