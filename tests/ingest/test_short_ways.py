"""Where the usual case has a short way, it gives what the general one does."""

import json
import random
import re

from building import node, trace
from sawtooth_ingest import targets
from sawtooth_ingest.formats.values import time_ns
from sawtooth_ingest.rows import to_rows


def test_commands_are_split_as_shlex_does_it(monkeypatch):
    chance = random.Random(1)
    commands = ["".join(chance.choices("aab=é   \t\r\n&;(<|'\"\\#", k=chance.randrange(12))) for _ in range(5_000)]
    words = [list(targets._split(command)) for command in commands]
    monkeypatch.setattr(targets, "_PLAIN_WORD", re.compile("(?!)"))
    assert words == [list(targets._split(command)) for command in commands]


def test_a_time_is_the_same_with_z_as_with_an_offset():
    for time in ("2024-02-29T23:59:59.999", "2026-01-01T00:00:00.000", "2026-07-04T09:05:07.020"):
        assert time_ns(f"{time}Z") == time_ns(f"{time}+00:00")


def test_spans_with_values_that_python_takes_for_equal_each_keep_their_own():
    spans = [span for value in (1, True, 1.0, [1], "1") for span in trace(node("work", {"level": value}))]
    kept = [repr(json.loads(text).get("level")) for text in to_rows(spans)["attributes"].to_pylist()]
    assert kept == ["1", "True", "1.0", "None", "'1'"]
