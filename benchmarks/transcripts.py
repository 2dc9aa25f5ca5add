"""`sawtooth report --local` the first time, again, and after a session has grown, against a yardstick and ccusage.

    npm install --prefix /tmp/ccusage ccusage
    python benchmarks/transcripts.py --ccusage /tmp/ccusage/node_modules/.bin/ccusage [--real FOLDER]

The yardstick is a process that calls `orjson.loads` on every line. All get a temporary home folder, with simulated
Claude Code sessions or a copy of real ones, and ccusage runs offline.
"""

import argparse
import json
import os
import random
import shutil
import sys
import uuid
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from speed_runs import SAWTOOTH, Run, require, run

MB = 10**6
GROWN = "After one session has grown"
YARDSTICK = """
import orjson, pathlib, sys
for path in pathlib.Path(sys.argv[1]).rglob("*.jsonl"):
    for line in path.open("rb"):
        try:
            orjson.loads(line)
        except ValueError:
            pass
"""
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


def simulate(home: Path, size: int) -> None:
    (folder := home / ".claude/projects/-work-shop").mkdir(parents=True)
    chance, start = random.Random(1), datetime(2026, 3, 1, tzinfo=UTC)
    while size > 0:
        entries = list(session(chance, start := start + timedelta(hours=2)))
        lines = "".join(json.dumps(entry, separators=(",", ":")) + "\n" for entry in entries)
        size -= (folder / f"{entries[0]['sessionId']}.jsonl").write_text(lines)


def copy(home: Path, real: Path) -> None:
    """Each transcript of Claude Code or Codex goes where that agent would keep it."""
    for path in real.rglob("*.jsonl"):
        with path.open("rb") as file:
            is_codex = b'"session_meta"' in file.readline()
        own = home / (".codex/sessions" if is_codex else ".claude/projects") / path.relative_to(real)
        own.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, own)


def report() -> Run:
    return run(*SAWTOOTH, "report", "--local", "--format", "json")


def result(done: Run) -> dict[str, Any]:
    """Sums are added up in any order, which moves their last digits."""
    return json.loads(done.output, parse_float=lambda text: float(f"{float(text):.7g}")) | {"generated_at": None}


def one_round(home: Path, growing: Path, ccusage: Path | None) -> dict[str, Run]:
    """The growing session lacks its last tenth at first."""
    lines = growing.read_bytes().splitlines(keepends=True)
    cut = len(lines) * 9 // 10
    growing.write_bytes(b"".join(lines[:cut]))
    shutil.rmtree(home / "cache", ignore_errors=True)
    runs = {"Yardstick": run(sys.executable, "-c", YARDSTICK, home), "First report": report(), "Again": report()}
    require(result(runs["First report"]) == result(runs["Again"]), "the kept report differs from the first")
    with growing.open("ab") as file:
        file.writelines(lines[cut:])
    runs[GROWN] = report()
    return runs | ({"ccusage": run(ccusage, "daily", "--offline", "--json")} if ccusage else {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--ccusage", type=Path, help="its executable")
    parser.add_argument("--real", type=Path, metavar="FOLDER", help="copy the transcripts in it, at any depth")
    parser.add_argument("--mb", type=int, default=450, help="of simulated sessions (default: 450)")
    parser.add_argument("--rounds", type=int, default=3)
    asked = parser.parse_args()
    with TemporaryDirectory() as folder:
        home, path = Path(folder), os.environ["PATH"]
        os.environ.clear()  # so that no variable leads either program to other transcripts
        os.environ.update(PATH=path, HOME=folder, USERPROFILE=folder, XDG_CACHE_HOME=str(home / "cache"))
        if asked.real:
            copy(home, asked.real)
        else:
            simulate(home, asked.mb * MB)
        sizes = {file: file.stat().st_size for file in home.rglob("*.jsonl")}
        require(sizes, "there are no transcripts")
        rounds = [one_round(home, max(sizes, key=sizes.__getitem__), asked.ccusage) for _ in range(asked.rounds)]
        shutil.rmtree(home / "cache")
        whole = report()
        require(result(whole) == result(rounds[-1][GROWN]), "the report after growth differs from a fresh one")
        cost = sum(agent["cost_usd"] or 0 for agent in json.loads(whole.output)["agents"])
        sort = "real" if asked.real else "simulated"
        print(f"{sum(sizes.values()) / MB:,.0f} MB in {len(sizes):,} {sort} transcripts, ${cost:,.2f}.")
        if asked.ccusage:
            theirs = json.loads(rounds[-1]["ccusage"].output)["totals"]["totalCost"]
            require(asked.real or abs(theirs - cost) < 0.01, f"ccusage makes it ${theirs:,.2f}")
            print(f"ccusage {run(asked.ccusage, '--version').output.split()[-1]} makes it ${theirs:,.2f}.")
    print("\n| Work | The middle round | Times the yardstick | Range |\n|---|---|--:|--:|")
    for work in rounds[0]:
        ratios = sorted((runs[work].seconds / runs["Yardstick"].seconds, at) for at, runs in enumerate(rounds))
        ratio, middle = ratios[len(ratios) // 2]
        print(f"| {work} | {rounds[middle][work]} | {ratio:.1f} | {ratios[0][0]:.1f} to {ratios[-1][0]:.1f} |")


if __name__ == "__main__":
    main()
