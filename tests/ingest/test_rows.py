"""Spans are read a column at a time, with short cuts for a uniform column. Neighbours must make no difference."""

import random

import pytest

from building import node, trace
from sawtooth_ingest.rows import to_rows

KEYS = [
    *("gen_ai.request.model", "gen_ai.usage.input_tokens", "gen_ai.response.finish_reasons", "gen_ai.conversation.id"),
    *("gen_ai.tool.name", "gen_ai.tool.call.result", "gen_ai.usage.cost", "error.type", "ticket", "user.message"),
]
VALUES = [0, 1, 1.0, True, False, -3, 900, 10**11, 0.5, "", "7", "plain", '"quoted"', "x" * 65, "y" * 300, ["stop"], {}]


@pytest.mark.parametrize("seed", range(8))
def test_a_span_gives_the_same_row_alone_as_among_others(seed):
    rng = random.Random(seed)
    choices = {key: rng.sample(VALUES, rng.choice((1, 2, 6))) for key in KEYS} | {
        "ticket": [1, 1.0, True, "x" * 65, float("nan")]
    }
    choices["gen_ai.operation.name"] = rng.sample(["chat", "execute_tool", "invoke_agent", "unheard of"], 2)
    spans = [
        span
        for _ in range(30)
        for span in trace(node("x", {key: rng.choice(values) for key, values in choices.items()}))
    ]
    assert to_rows(spans).to_pylist() == [row for span in spans for row in to_rows([span]).to_pylist()]
