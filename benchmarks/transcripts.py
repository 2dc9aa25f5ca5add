"""A report straight from simulated Claude Code transcripts, against ccusage on the same files.

    npm install --prefix /tmp/ccusage ccusage
    python benchmarks/transcripts.py --ccusage /tmp/ccusage/node_modules/.bin/ccusage [--large]

Both get a temporary home folder, and ccusage runs offline.
"""

import argparse
import json
import os
import random
import shutil
import uuid
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from speed_runs import SAWTOOTH, Run, require, run

MB = 10**6
TIMES_CCUSAGE, MEMORY_MB = 3, 1000  # the targets
STEPS, TRIGGER, FLOOR = 300, 155_000, 30_000
CODE = "".join(f'def load_{n}(store, key):\n    return store.get(key, "row {n}")\n\n' for n in range(2_000))


def session(chance: random.Random, time: datetime) -> Iterator[dict[str, Any]]:
    """About 3 MB. As in real files, a response takes three lines, and a result is written twice."""
    name, leaf, context, cached = str(uuid.UUID(int=chance.getrandbits(128))), None, FLOOR, 0

    def entry(kind: str, **more: Any) -> dict[str, Any]:
        nonlocal leaf, time
        parent, leaf = leaf, str(uuid.UUID(int=chance.getrandbits(128)))
        time += timedelta(seconds=chance.uniform(0.5, 6))
        place = {"parentUuid": parent, "isSidechain": False, "cwd": "/work/shop", "sessionId": name}
        stamp = time.isoformat(timespec="milliseconds").replace("+00:00", "Z")
        return place | {"version": "2.1.179", "type": kind, "uuid": leaf, "timestamp": stamp} | more

    def text(size: float) -> str:
        start = chance.randrange(len(CODE) // 2)
        return CODE[start : start + int(chance.expovariate(1 / size))]

    yield entry("user", message={"role": "user", "content": text(300)})
    for _ in range(STEPS):
        if context > TRIGGER:
            yield entry("system", subtype="compact_boundary", compactMetadata={"trigger": "auto", "preTokens": context})
            context, cached = FLOOR, 0
        id_, output, result = f"{chance.getrandbits(96):x}", chance.randint(50, 600), text(2_500)
        usage = {"input_tokens": 3, "cache_read_input_tokens": cached, "output_tokens": output}
        usage["cache_creation_input_tokens"] = context - cached - 3
        for block in (
            {"type": "thinking", "thinking": text(400), "signature": text(500)},
            {"type": "text", "text": text(150)},
            {"type": "tool_use", "id": f"toolu_{id_}", "name": "Bash", "input": {"command": text(300)}},
        ):
            message = {"model": "claude-sonnet-4-5-20250929", "id": f"msg_{id_}", "role": "assistant"}
            yield entry("assistant", message=message | {"content": [block], "usage": usage}, requestId=f"req_{id_}")
        answer = {"type": "tool_result", "tool_use_id": f"toolu_{id_}", "content": result}
        yield entry("user", message={"role": "user", "content": [answer]}, toolUseResult={"stdout": result})
        context, cached = context + output + len(result) // 4, context - 3


def fill(folder: Path, size: int) -> int:
    """Writes at least `size` bytes, and returns the number of sessions."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    chance, sessions = random.Random(1), 0
    while size > 0:
        entries = list(session(chance, datetime(2026, 3, 1, tzinfo=UTC) + timedelta(hours=2 * sessions)))
        lines = "".join(json.dumps(entry, separators=(",", ":")) + "\n" for entry in entries)
        size -= (folder / f"{entries[0]['sessionId']}.jsonl").write_text(lines)
        sessions += 1
    return sessions


def report(sessions: int) -> tuple[Run, float]:
    done = run(*SAWTOOTH, "report", "--local", "--format", "json")
    [agent] = json.loads(done.output)["agents"]
    require(agent["tasks"] == sessions, f"{agent['tasks']} tasks in {sessions} sessions")
    return done, agent["cost_usd"]


def verdict(is_met: bool) -> str:
    return "met" if is_met else "MISSED"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--ccusage", type=Path, action="append", default=[], help="its executable; may be repeated")
    parser.add_argument("--large", action="store_true", help="also measure memory on 1 GB")
    asked = parser.parse_args()
    with TemporaryDirectory() as home:
        path = os.environ["PATH"]
        os.environ.clear()  # so that no variable leads either program to real transcripts
        os.environ.update(PATH=path, HOME=home, USERPROFILE=home)
        folder = Path(home, ".claude", "projects", "-work-shop")
        sessions = fill(folder, 50 * MB)
        ours, cost = min((report(sessions) for _ in range(3)), key=lambda pair: pair[0].seconds)
        print(f"50 MB in {sessions} sessions, ${cost:,.2f}. Best of three runs:\nSawtooth: {ours}")
        for program in asked.ccusage:
            runs = (run(program, "daily", "--offline", "--json") for _ in range(3))
            theirs = min(runs, key=lambda done: done.seconds)
            their_cost = json.loads(theirs.output)["totals"]["totalCost"]
            require(abs(their_cost - cost) < 0.01, f"ccusage makes it ${their_cost:,.2f}")
            times, cpu_times = ours.seconds / theirs.seconds, ours.cpu_seconds / theirs.cpu_seconds
            print(f"ccusage {run(program, '--version').output.split()[-1]}: {theirs}, and the same bill")
            print(f"  {times:.1f} times as long, {cpu_times:.1f} times the CPU: {verdict(times <= TIMES_CCUSAGE)}")
        if asked.large:
            large, _ = report(fill(folder, 1000 * MB))
            print(f"1 GB: {large}: {verdict(large.peak_mb < MEMORY_MB)}")


if __name__ == "__main__":
    main()
