"""The agent's loop: it does a task's work within a window, and compacts on the way."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from math import log
from random import Random
from typing import Literal

from sawtooth_samples.agent import Agent
from sawtooth_samples.cache import Cache
from sawtooth_samples.history import History
from sawtooth_samples.tactics import FACT_TOKENS, RETRIEVAL_RECALL, TARGET_SHARE, Tactics, chance_used
from sawtooth_samples.task import (
    Call,
    Compaction,
    CompactionKind,
    Event,
    Failure,
    Note,
    Rejection,
    Task,
    Thread,
    ToolCall,
)
from sawtooth_samples.work import Action, Step, Work, draw_work, vary

_SUMMARY_REQUEST_TOKENS = 300
_TRIMMED_SHARE = 0.9  # of the window, when the summariser's input has to be cut to fit
_LATENCY_SECONDS = 0.8
_OUTPUT_TOKENS_PER_SECOND = 60
_BACKOFF_SECONDS = 10
_NIGHT_SECONDS = 12 * 3_600
_SWOLLEN_STEPS, _SWELLING_FADES = 10, 0.8
_LOCAL_SECONDS = 0.01  # for what needs no model
_PLAIN = Tactics(summarise=True, pin=True)


def run(agent: Agent, *, tasks: int, seed: int, start: datetime, days: float) -> Iterator[Task]:
    """Run tasks that start evenly over the days. Under one seed they are the same tasks at any trigger."""
    for number in range(tasks):
        work = draw_work(agent, seed, number)
        random = Random(f"run {seed} {number}")
        start_ns = round(start.timestamp() + (number + random.random()) / tasks * days * 86_400) * 10**9
        loop = _Loop(agent, agent.tactics or _PLAIN, work.facts, random, start_ns)
        main = loop.run(work.steps)
        # Any other run has other ids, so that two runs can share a store.
        trace_id = Random(f"{agent}{agent.tactics or ''} {seed} {number} {start_ns}").randbytes(16).hex()
        yield Task(f"task-{trace_id[:12]}", trace_id, work.difficulty, _failure(agent, work, main, loop.history), main)


def _failure(agent: Agent, work: Work, main: Thread, history: History) -> Failure | None:
    if not main.finished:
        return "overflow"
    if not history.has_instruction:
        return "lost_instruction"
    if not history.facts.issuperset(action.key for action in work.steps[-1].needs):
        return "lost_fact"
    is_right = work.luck < chance_used(main.contexts[-1]) if agent.tactics else _escapes_harm(agent, work, main)
    return None if is_right else "wrong_answer"


def _escapes_harm(agent: Agent, work: Work, main: Thread) -> bool:
    margin = (
        _log_odds(agent.success_rate)
        - agent.difficulty_harm * work.difficulty
        - agent.context_harm * main.contexts[-1] / 100_000
        - agent.compaction_harm * len(main.compactions)
    )
    return margin > _log_odds(work.luck)


def _log_odds(chance: float) -> float:
    return log(chance / (1 - chance))


class _Loop:
    """One thread while it runs."""

    def __init__(self, agent: Agent, tactics: Tactics, facts: frozenset[str], random: Random, start_ns: int) -> None:
        self.agent = agent
        self.tactics = tactics
        self.facts = facts
        self.random = random
        self.now_ns = start_ns
        self.cache = Cache(agent)
        self.history = History(agent.prompt_tokens, pin=tactics.pin)  # of the next request
        self.last_usage_tokens = 0
        self.steps_taken = 0
        self.swelling: list[int] = []  # what the next results gain from a refill
        self.actions: dict[str, Action] = {}  # by key
        self.sources: dict[str, str] = {}  # by fact, the key of the action that last brought it
        self.events: list[Event] = []

    def run(self, steps: Sequence[Step]) -> Thread:
        start_ns = self.now_ns
        finished = all(self._advance(step) for step in steps)
        return Thread(start_ns, self.now_ns, tuple(self.events), finished)

    def _advance(self, step: Step) -> bool:
        """Do one step of the work, after whatever it takes to make room. False if there is none."""
        compacted = self._make_room()
        for action in self._detours(step, compacted):
            if self._overflows():
                return False
            self._take(Step(self.agent.output_tokens, action))
            # A compaction here starts no new round of detours, or a low trigger would never let go.
            self._make_room()
        if self._overflows():
            return False
        self._take(step, self.swelling.pop(0) if self.swelling else 0)
        if step.rewinds:
            self.cache.cut(self.history.rewind(step.rewinds))
        return True

    def _detours(self, step: Step, compacted: bool) -> Iterator[Action]:
        """The tool calls that bring back what the step lacks. Each is decided once the one before has run."""
        if compacted:
            yield from self._draw_rereads()
            yield from self._refill()
        if step.uses and not self.history.shows_result(step.uses.key):
            yield step.uses
        for action in step.needs:
            if action.key in self.history.facts:
                continue
            if source := self._source_in_view(action.key):
                yield source
            elif self.tactics.retrieval:
                found = action.key if self.random.random() < RETRIEVAL_RECALL else None
                yield Action("search_history", action.arguments, action.result_tokens, seconds=0.5, finds=found)

    def _source_in_view(self, fact: str) -> Action | None:
        """The call that brought the fact, if its result was cleared and the call is still there."""
        key = self.sources.get(fact)
        return self.actions[key] if key and self.history.shows_call(key) else None

    def _overflows(self) -> bool:
        return self.history.tokens > self.agent.window_tokens

    def _make_room(self) -> bool:
        """Compact if the trigger or an overflow calls for it, and say whether that happened."""
        trigger = self.agent.trigger_tokens
        seen = self.history.tokens if self.agent.trigger_checks == "next_request" else self.last_usage_tokens
        due = trigger is not None and self.steps_taken > 0 and seen >= trigger
        if not due and self._overflows():
            self.events.append(self._reject("overflow", self.history.tokens))
        elif not due:
            return False
        compaction = self._compact(trigger) if trigger is not None else None
        if compaction:
            self.events.append(compaction)
        if (due or compaction) and self._overflows():
            self.events.append(self._reject("overflow", self.history.tokens))
        return compaction is not None

    def _compact(self, trigger_tokens: int) -> Compaction | None:
        """None if there was nothing to cut."""
        tactics, history = self.tactics, self.history
        start_ns, before = self.now_ns, history.tokens
        target = round(min(trigger_tokens, self.agent.window_tokens) * TARGET_SHARE)
        kind: CompactionKind | None = None
        attempts: tuple[Call | Rejection, ...] = ()
        if tactics.keep_tool_results is not None:
            self.cache.cut(history.clear(tactics.keep_tool_results))
            kind = "clear" if history.tokens < before else None
        if tactics.summarise and (kind is None or history.tokens > target):
            kind, attempts = "summary", self._summarise()
        if tactics.truncate and history.tokens > target:
            history.truncate(target)
            self.cache.cut(self.agent.prompt_tokens)
            kind = "truncate"
        if kind is None:
            return None
        if not attempts:
            self._wait(_LOCAL_SECONDS)
        return Compaction(start_ns, self.now_ns, self.steps_taken, before, history.tokens, attempts, kind)

    def _summarise(self) -> tuple[Call | Rejection, ...]:
        agent = self.agent
        attempts: list[Call | Rejection] = []
        input_tokens = self.history.tokens + _SUMMARY_REQUEST_TOKENS
        if input_tokens > agent.window_tokens:
            # It tries again without the oldest messages, which also spoils the cached prefix.
            attempts.append(self._reject("overflow", input_tokens))
            input_tokens = round(agent.window_tokens * _TRIMMED_SHARE)
            self.history.truncate(input_tokens)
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
        self.cache.cut(agent.prompt_tokens - agent.uncached_prompt_tokens)
        self.history.summarise(summary_tokens, self.random, agent.kept_tokens)
        return tuple(attempts)

    def _draw_rereads(self) -> list[Action]:
        results = [action for action in self.actions.values() if not action.fails and not action.delegated]
        count = int(self.agent.rereads + self.random.random())
        return self.random.sample(results, min(count, len(results)))

    def _refill(self) -> Iterator[Action]:
        """The steps that it takes. Without any, it swells the results to come."""
        if not (tokens := self.agent.refill_tokens):
            return
        tokens, steps = vary(tokens, self.agent.refill_spread, self.random.gauss()), self.agent.refill_steps
        for part in range(steps):
            size = max(tokens // steps - self.agent.output_tokens, 1)
            yield Action("read_file", {"path": f"src/again_{self.steps_taken}_{part}.py"}, size, seconds=1)
        weights = [] if steps else [_SWELLING_FADES**age for age in range(_SWOLLEN_STEPS)]
        self.swelling = [round(tokens * weight / sum(weights)) for weight in weights]

    def _take(self, step: Step, refill_tokens: int = 0) -> None:
        note_tokens = self.history.take_notes() * FACT_TOKENS if self.tactics.notes and step.action else 0
        context, output = self.history.tokens, step.output_tokens + note_tokens
        if step.rate_limited:
            self.events.append(self._reject("rate_limit", context))
            self._wait(_BACKOFF_SECONDS)
        read = self.cache.read(self.now_ns)
        written = self.cache.write(context)
        self.events.append(Call(*self._generate(output), "step", context, read, written, output, bool(step.action)))
        self.steps_taken += 1
        self.history.add_reply(output)
        self.last_usage_tokens = context + output
        if note_tokens:
            self.events.append(Note(*self._wait(_LOCAL_SECONDS), note_tokens))
        if step.action:
            self.events.append(self._execute(step.action, refill_tokens))
        self._wait(step.idle_seconds + step.pauses * _NIGHT_SECONDS)

    def _execute(self, action: Action, refill_tokens: int) -> ToolCall:
        start_ns, _ = self._wait(action.seconds)
        key, subagent = action.key, None
        facts = self.facts & {action.finds or key}
        if action.delegated:
            tactics = replace(self.tactics, notes=False)
            loop = _Loop(self.agent, tactics, self.facts, self.random, self.now_ns)
            subagent = loop.run(action.delegated)
            self.now_ns = subagent.end_ns
            if subagent.finished:
                facts, _ = loop.history.recall(action.result_tokens, self.random)
        self.history.add_result(key, action.result_tokens + refill_tokens, facts)
        self.sources |= dict.fromkeys(facts, key)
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
