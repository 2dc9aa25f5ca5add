"""Write the small sample files again: `python -m sawtooth_samples [FOLDER]`."""

import argparse
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from sawtooth_samples.demo import HEALTHY, TOO_HIGH
from sawtooth_samples.loop import run
from sawtooth_samples.otlp import write

_START = datetime(2026, 12, 1, tzinfo=UTC)


def write_samples(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    shorter = replace(HEALTHY, steps=25)
    healthy = list(run(shorter, tasks=3, seed=1, start=_START, days=1))
    too_high = list(run(TOO_HIGH, tasks=12, seed=1, start=_START, days=1))
    write(folder / "simulated-healthy.jsonl", shorter, healthy)
    write(folder / "simulated-trigger-too-high.binpb.gz", TOO_HIGH, too_high)
    rows = "".join(f"{task.task_id},{'pass' if task.success else 'fail'}\n" for task in healthy + too_high)
    (folder / "simulated-outcomes.csv").write_bytes(f"task_id,success\n{rows}".encode())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m sawtooth_samples", description="Write the sample files.")
    parser.add_argument("folder", nargs="?", type=Path, default=Path("sample_traces/files"))
    write_samples(parser.parse_args().folder)
