"""Simulated traces that depend on each other in every way that the analysis knows."""

import random
from dataclasses import fields

from msgspec.structs import replace
from polars.testing import assert_frame_equal

from building import agent, chat, chats, log, node, refused, tool, trace

DAY = 86_400
OTHER = {"scope": "another.library"}


def entangled(seed, days=6):
    rng = random.Random(seed)
    spans = []
    for number, make in enumerate(rng.sample(WAYS * 2, 2 * len(WAYS))):
        spans += make(rng, f"n{number}", rng.uniform(0, days * DAY))
    rng.shuffle(spans)
    return spans


def assert_same(found, expected):
    assert found.notes == expected.notes
    for name in {field.name for field in fields(found)} - {"notes"}:
        assert_frame_equal(getattr(found, name), getattr(expected, name))


def _sizes(rng):
    first = rng.randint(4_000, 9_000)
    return first, first + 20_000, first + 40_000, first + 3_000


def _conversation_over_days(rng, name, at):
    more = {"gen_ai.conversation.id": name}
    turns = [trace(agent(*chats(*_sizes(rng)), more=more), at + n * 1.5 * DAY) for n in range(3)]
    return [*turns[0], *turns[1], *turns[2], log("note", more, at + 4 * DAY)]


def _ticket(rng, name, at):
    more = {"ticket": name, "task.success": rng.random() < 0.5}
    return [span for n in range(2) for span in trace(agent(*chats(*_sizes(rng)), tool(), more=more), at + n * DAY)]


def _twin_by_usage(rng, name, at):
    size = _sizes(rng)[0]
    return trace(agent(chat(size), tool()), at) + trace(chat(size), at + 0.1, **OTHER)


def _twin_by_response(rng, name, at):
    more, size = {"gen_ai.response.id": name}, _sizes(rng)[0]
    return trace(agent(chat(size, more=more)), at) + trace(chat(size + 7, more=more), at + 0.1, **OTHER)


def _twin_by_time(rng, name, at):
    return trace(agent(refused("overloaded"), tool()), at) + trace(refused("overloaded"), at + 0.1, **OTHER)


def _twin_that_leaves_the_cache_out(rng, name, at):
    """Only a trace of the day before shows that this emitter does."""
    size, scope = _sizes(rng)[0], {"scope": name}
    proof = trace(chat(10, read=5_000), at - DAY, **scope)
    return proof + trace(agent(chat(size + 900, read=900)), at) + trace(chat(size, read=900), at + 0.1, **scope)


def _exported_again(rng, name, at):
    root = agent(tool(name), tool(name))
    return trace(root, at) + trace(root, at)


def _judged_later(rng, name, at):
    verdict = {"gen_ai.evaluation.name": "done", "gen_ai.evaluation.score.value": rng.choice((0, 1))}
    judged = trace(agent(chat(_sizes(rng)[0], more={"gen_ai.response.id": name})), at)
    return [*judged, log("gen_ai.evaluation.result", verdict | {"gen_ai.response.id": name}, at + 3 * DAY)]


def _sent_twice(rng, name, at):
    spans = trace(node("run", {"score": rng.choice((1, 1, 0.5))}, *chats(*_sizes(rng))), at)
    return [*spans, replace(spans[-1], attributes={"gen_ai.operation.name": "chat"})]


WAYS = [
    *(_conversation_over_days, _ticket, _twin_by_usage, _twin_by_response, _twin_by_time),
    *(_twin_that_leaves_the_cache_out, _exported_again, _judged_later, _sent_twice),
]
