"""What a task asks of the agent. It is drawn before the run, so it is the same under every trigger."""

from dataclasses import dataclass, replace
from math import exp
from random import Random

from sawtooth_samples.agent import Agent
from sawtooth_samples.tactics import (
    DELEGATED_STEPS,
    FACT_SHARE,
    LOOK_BACK_RATE,
    LOOK_BACK_STEPS,
    NEEDED_FACTS,
    REPORT_TOKENS,
)

_ERROR_TOKENS = 40


@dataclass(frozen=True, slots=True)
class Action:
    """A tool call, and what comes of it."""

    tool: str
    arguments: dict[str, str]
    result_tokens: int
    seconds: float
    fails: bool = False
    delegated: tuple["Step", ...] = ()  # the work of a sub-agent
    finds: str | None = None  # another action's fact, by a search of the history

    @property
    def key(self) -> str:
        return f"{self.tool} {self.arguments}"


@dataclass(frozen=True, slots=True)
class Step:
    output_tokens: int
    action: Action | None  # None: the final answer
    rate_limited: bool = False
    idle_seconds: float = 0  # after the action
    pauses: bool = False  # for a night, after the action
    rewinds: int = 0  # steps that the user then takes back
    uses: Action | None = None  # an earlier one, whose result must be in view
    needs: tuple[Action, ...] = ()  # those whose facts the answer rests on


@dataclass(frozen=True, slots=True)
class Work:
    difficulty: float  # standard normal
    luck: float  # the task succeeds if its chance is above this
    steps: tuple[Step, ...]
    facts: frozenset[str] = frozenset()  # the keys of the actions that turn one up


def draw_work(agent: Agent, seed: int, number: int) -> Work:
    random = Random(f"work {seed} {number}")
    difficulty, luck = random.gauss(), random.random()
    # Length tells much about difficulty, but not all: they correlate at 0.8.
    length = 0.8 * difficulty + 0.6 * random.gauss()
    count = vary(agent.steps, agent.steps_spread, length)
    results = vary(
        agent.growth_tokens - agent.output_tokens, agent.pace_spread, Random(f"pace {seed} {number}").gauss()
    )
    paced = replace(agent, growth_tokens=agent.output_tokens + results)
    work = Work(difficulty, luck, _draw_steps(paced, random, count, agent.output_tokens))
    if agent.pause_rate or agent.rewind_rate:
        work = _with_a_user(work, agent, Random(f"user {seed} {number}"))
    if agent.tactics is None:
        return work
    work = _with_facts(work, random)
    return _handed_out(work, agent) if agent.tactics.subagents else work


def vary(mean: int, spread: float, deviations: float) -> int:
    """A log-normal count with the given mean, from a standard normal draw."""
    return max(1, round(mean * exp(spread * deviations - spread**2 / 2)))


def _draw_steps(agent: Agent, random: Random, count: int, answer_tokens: int) -> tuple[Step, ...]:
    steps = []
    repeatable: list[Action] = []
    for number in range(1, count):
        if random.random() < agent.subagent_rate:
            action = _draw_delegation(agent, random, number)
        elif repeatable and random.random() < agent.repeat_rate:
            action = random.choice(repeatable)
        else:
            action = _draw_action(agent, random, number)
            repeatable.append(action)
        steps.append(
            Step(
                output_tokens=vary(agent.output_tokens, agent.growth_spread, random.gauss()),
                action=action,
                rate_limited=random.random() < agent.rate_limit_rate,
                idle_seconds=random.uniform(360, 1_200) if random.random() < agent.idle_rate else 0,
            )
        )
    return (*steps, Step(answer_tokens, action=None))


def _with_a_user(work: Work, agent: Agent, random: Random) -> Work:
    steps = (
        replace(
            step,
            pauses=random.random() < agent.pause_rate,
            rewinds=random.randint(2, 8) * (random.random() < agent.rewind_rate),
        )
        for step in work.steps[:-1]
    )
    return replace(work, steps=(*steps, work.steps[-1]))


def _with_facts(work: Work, random: Random) -> Work:
    *steps, answer = work.steps
    results: list[Action] = []
    seen: set[str] = set()
    for number, step in enumerate(steps):
        back = 1 + int(random.expovariate(1 / (LOOK_BACK_STEPS - 0.5)))
        if random.random() < LOOK_BACK_RATE and back <= len(results):
            steps[number] = replace(step, uses=results[-back])
        if (action := step.action) and not (action.fails or action.delegated or action.key in seen):
            results.append(action)
            seen.add(action.key)
    facts = random.sample(results, min(len(results), max(NEEDED_FACTS, round(FACT_SHARE * len(results)))))
    answer = replace(answer, needs=tuple(facts[:NEEDED_FACTS]))
    return replace(work, steps=(*steps, answer), facts=frozenset(action.key for action in facts))


def _handed_out(work: Work, agent: Agent) -> Work:
    """The same work, with all but the answer done by sub-agents."""
    *steps, answer = work.steps
    report = Step(REPORT_TOKENS, action=None)
    delegations = (
        Step(agent.output_tokens, _delegation(first + 1, (*steps[first : first + DELEGATED_STEPS], report)))
        for first in range(0, len(steps), DELEGATED_STEPS)
    )
    return replace(work, steps=(*delegations, answer))


def _draw_delegation(agent: Agent, random: Random, number: int) -> Action:
    steps = _draw_steps(replace(agent, subagent_rate=0), random, random.randint(4, 10), REPORT_TOKENS)
    return _delegation(number, steps)


def _delegation(number: int, steps: tuple[Step, ...]) -> Action:
    arguments = {"question": f"Where is rule {number} applied?"}
    return Action("delegate", arguments, REPORT_TOKENS, seconds=0.01, delegated=steps)


def _draw_action(agent: Agent, random: Random, number: int) -> Action:
    usual_tokens = agent.growth_tokens - agent.output_tokens
    tokens = vary(usual_tokens, agent.growth_spread, random.gauss())
    if agent.outsized_rate and random.random() < agent.outsized_rate:
        tokens = vary(40 * usual_tokens, agent.growth_spread / 2, random.gauss())
    # Tools differ in how much they return. The number keeps one step's arguments from matching another's.
    if tokens >= usual_tokens:
        tool, arguments = "read_file", {"path": f"src/part_{number}.py"}
    elif tokens >= usual_tokens / 2:
        tool, arguments = "search", {"query": f"rule {number}", "folder": "src"}
    else:
        tool, arguments = "run_tests", {"path": f"tests/test_part_{number}.py"}
    fails = random.random() < agent.tool_failure_rate
    return Action(
        tool,
        arguments,
        _ERROR_TOKENS if fails else min(tokens, agent.cap_tokens or tokens),
        random.uniform(0.2, 6),
        fails,
    )
