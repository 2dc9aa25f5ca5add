"""Measure speed, memory and size through the `sawtooth` command, on simulated traces.

    python benchmarks/speed.py [ROW ...] [--mlflow PROGRAM] [--scale 0.1] [--keep FOLDER]

Prints a Markdown table. A wrong total ends the run with status 1.
"""

import argparse
import json
import re
import shutil
import sys
from collections.abc import Callable, Iterator
from dataclasses import astuple, dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

import speed_live
from speed_runs import SAWTOOTH, Run, require, run
from speed_workload import START_NS, Totals, Workload, document, requests, write

from sawtooth_analysis.loading import cache
from sawtooth_ingest.store import Store

YARDSTICK = "import orjson, sys\nfor line in open(sys.argv[1], 'rb'): orjson.loads(line)"
TOTALS = """
    SELECT count(*), count(DISTINCT trace_id), count(*) FILTER (kind = 'call'),
           sum(input_tokens), sum(output_tokens), count(*) FILTER (failed)
    FROM spans
"""
DAY_SECONDS = 86_400


@dataclass
class Row:
    work: str
    measured: str

    def __str__(self) -> str:
        return f"| {self.work} | {self.measured} |"


@dataclass
class Loaded:
    store: Path
    totals: Totals
    ingest: Run


def check_store(store: Path, totals: Totals) -> None:
    with Store(store) as opened, opened.connect() as connection:
        found = connection.execute(TOTALS).fetchone()
    require(found == astuple(totals), f"{store} holds {found}, not {totals}")


def ingest(traces: Path, totals: Totals) -> Loaded:
    store = traces.with_suffix(".store")
    shutil.rmtree(store, ignore_errors=True)
    measured = run(*SAWTOOTH, "ingest", traces, "--store", store)
    check_store(store, totals)
    return Loaded(store, totals, measured)


def report(store: Path, tasks: int, *period: str) -> Run:
    measured = run(*SAWTOOTH, "report", "--store", store, "--format", "json", *period)
    found = sum(agent["tasks"] for agent in json.loads(measured.output)["agents"])
    require(found == tasks, f"the report on {store} has {found} tasks, not {tasks}")
    return measured


def conclusions(measured: Run) -> object:
    """Sums of floats differ in their last digits with the order in which threads finish."""
    return json.loads(measured.output, parse_float=lambda text: f"{float(text):.6g}") | {"generated_at": None}


def yardstick(traces: Path) -> Run:
    return run(sys.executable, "-c", YARDSTICK, traces)


def against(work: str, measured: Run, base: Run, name: str) -> Row:
    ratio, cpu_ratio = measured.seconds / base.seconds, measured.cpu_seconds / base.cpu_seconds
    return Row(
        work,
        f"{measured}: {ratio:.2f} times {name} ({base.seconds:.1f} s), {cpu_ratio:.2f} in CPU time",
    )


class Benchmark:
    def __init__(self, folder: Path, scale: float, mlflow: Path | None, keep: bool) -> None:
        self._folder, self._scale, self._mlflow, self._keep = folder, scale, mlflow, keep
        self._lean_workload = Workload()

    def lean(self) -> Iterator[Row]:
        loaded, base = self._lean
        spans = loaded.totals.spans
        yield against(f"Ingest {spans:,} spans without content", loaded.ingest, base, "the yardstick")
        size = Store(loaded.store).size_bytes() / spans
        yield Row("Size of that store", f"{size:.0f} bytes a span")

    def report(self) -> Iterator[Row]:
        (loaded, base), first = self._lean, self._lean_report
        yield against("The first JSON report on that store", first, base, "the yardstick")
        again = report(loaded.store, loaded.totals.tasks)
        require(conclusions(again) == conclusions(first), "the cache changed the report")
        yield against("The same report again", again, base, "the yardstick")

        more = self._write("more", self._lean_workload, 5_000)
        run(*SAWTOOTH, "ingest", more, "--store", loaded.store)
        grown = report(loaded.store, loaded.totals.tasks)
        cache.clear(Store(loaded.store))
        require(conclusions(report(loaded.store, loaded.totals.tasks)) == conclusions(grown), "the cache changed it")
        yield against("The report after 1% more spans", grown, base, "the yardstick")

    def many_agents(self) -> Iterator[Row]:
        names = self._scaled(2_000)
        loads = [self._load(f"agents{n}", Workload(steps=3, agents=n), 12_000) for n in (1, names)]
        one, many = (report(loaded.store, loaded.totals.tasks) for loaded in loads)
        work = f"The report on {loads[1].totals.spans:,} spans under {names:,} agent names"
        yield against(work, many, one, "one name's")

    def fat(self) -> Iterator[Row]:
        loaded, base = self._beside_yardstick("fat", Workload(content=True), 20_000)
        with Store(loaded.store) as store, store.connect() as connection:
            prompts = connection.execute("SELECT count(parts) FROM spans").fetchone()
        require(prompts == (loaded.totals.steps,), f"{prompts} prompts were read, not {loaded.totals.steps}")
        work = f"Ingest {loaded.totals.spans:,} spans with 20 KB of messages a step"
        yield against(work, loaded.ingest, base, "the yardstick")

    def large(self) -> Iterator[Row]:
        small, loaded = self._lean[0], self._load("large", Workload(agents=1), 5_000_000)
        yield against(
            f"Ingest {loaded.totals.spans:,} spans of one agent", loaded.ingest, small.ingest, "a tenth of them"
        )
        measured = report(loaded.store, loaded.totals.tasks)
        yield against("The report on those", measured, self._lean_report, "a tenth of them")

    def period(self) -> Iterator[Row]:
        runs, tasks_a_day = [], self._scaled(100)
        for days in (2, 90):
            workload = Workload(steps=50, seconds_apart=DAY_SECONDS / tasks_a_day)
            traces = write(self._folder / f"days{days}.jsonl", requests(workload.spans(days * tasks_a_day * 100)))
            store = self._ingest(traces, workload).store
            first, end = (datetime.fromtimestamp(START_NS // 10**9 + n * DAY_SECONDS, UTC) for n in (days - 1, days))
            runs.append(report(store, tasks_a_day, "--since", f"{first:%F}", "--until", f"{end:%F}"))
        work = f"The report on the last of 90 days, of {tasks_a_day * 100:,} spans each"
        yield against(work, runs[1], runs[0], "the last of 2 days")

    def live(self) -> Iterator[Row]:
        workload, store = Workload(), self._folder / "live.store"
        batches = [speed_live.as_protobuf(line) for line in requests(workload.spans(self._scaled(20_000)))]
        spans = workload.totals.spans
        shutil.rmtree(store, ignore_errors=True)
        ours = spans / speed_live.sawtooth_seconds(batches, store)
        check_store(store, workload.totals)
        measured = f"{ours:,.0f} spans a second"
        if self._mlflow:
            with TemporaryDirectory(dir=self._folder) as folder:
                theirs = spans / speed_live.mlflow_seconds(batches, spans, self._mlflow, Path(folder))
            measured += f": {ours / theirs:.1f} times MLflow ({theirs:,.0f})"
        yield Row(f"Live OTLP, {spans:,} spans until queryable", measured)

    def help(self) -> Iterator[Row]:
        measured = run(sys.executable, "-X", "importtime", "-m", "sawtooth", "--help")
        imported = set(re.findall(r"\| +(\w+)", measured.errors))
        require("typer" in imported and "ingest" in measured.output, "the help or its imports were not shown")
        heavy = sorted(imported & {"duckdb", "polars", "streamlit"})
        found = f"{measured.seconds:.2f} s, imports {', '.join(heavy) or 'none of them'}"
        yield Row("`sawtooth --help`", found)

    def long_task(self) -> Iterator[Row]:
        steps = self._scaled(20_000)
        loads = [self._load(f"long{n}", Workload(steps=steps // n), 40_000 // n) for n in (4, 1)]
        yield from self._growth(f"one task of {steps:,} steps", *loads)

    def short_tasks(self) -> Iterator[Row]:
        loads = [self._load(f"short{n}", Workload(steps=1, seconds_apart=1), 400_000 // n) for n in (4, 1)]
        yield from self._growth(f"{loads[1].totals.tasks:,} tasks of one step", *loads)

    def small_files(self) -> Iterator[Row]:
        runs, files = [], self._scaled(10_000)
        for count in (files // 4, files):
            workload, folder = Workload(), self._folder / f"files{count}"
            folder.mkdir(exist_ok=True)
            for number, request in enumerate(requests(workload.spans(10 * count), 10)):
                write(folder / f"{number:05}.json", [request])
            runs.append(ingest(folder, workload.totals).ingest)
        yield against(f"Ingest {files:,} files of 10 spans", runs[1], runs[0], "a quarter of them")

    def document(self) -> Iterator[Row]:
        traces = write(self._folder / "document.json", document(Workload().spans(1_000_000)))
        measured = run(*SAWTOOTH, "ingest", traces, "--store", traces.with_suffix(".store"), status=2)
        work = f"Ingest one JSON document of {traces.stat().st_size / 1e9:.1f} GB"
        traces.unlink()
        require("jq -c" in measured.errors, f"the refusal does not say how to split the file: {measured.errors}")
        yield Row(work, f"{measured}: refused, with a command that splits it")

    @cached_property
    def _lean(self) -> tuple[Loaded, Run]:
        return self._beside_yardstick("lean", self._lean_workload, 500_000)

    @cached_property
    def _lean_report(self) -> Run:
        return report(self._lean[0].store, self._lean[0].totals.tasks)

    def _growth(self, shape: str, quarter: Loaded, whole: Loaded) -> Iterator[Row]:
        yield against(f"Ingest {shape}", whole.ingest, quarter.ingest, "a quarter of them")
        small, large = (report(loaded.store, loaded.totals.tasks) for loaded in (quarter, whole))
        yield against(f"The report on {shape}", large, small, "a quarter of them")

    def _scaled(self, count: int) -> int:
        return max(4, round(count * self._scale))

    def _write(self, name: str, workload: Workload, spans: int) -> Path:
        return write(self._folder / f"{name}.jsonl", requests(workload.spans(self._scaled(spans))))

    def _ingest(self, traces: Path, workload: Workload) -> Loaded:
        loaded = ingest(traces, workload.totals)
        if not self._keep:
            traces.unlink()
        return loaded

    def _load(self, name: str, workload: Workload, spans: int) -> Loaded:
        return self._ingest(self._write(name, workload, spans), workload)

    def _beside_yardstick(self, name: str, workload: Workload, spans: int) -> tuple[Loaded, Run]:
        traces = self._write(name, workload, spans)
        base = yardstick(traces)
        return self._ingest(traces, workload), base


ROWS: dict[str, Callable[[Benchmark], Iterator[Row]]] = {
    name.replace("_", "-"): method for name, method in vars(Benchmark).items() if not name.startswith("_")
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(ROWS)}; default: all")
    parser.add_argument("--mlflow", type=Path, metavar="PROGRAM", help="mlflow, in an environment of its own")
    parser.add_argument("--scale", type=float, default=1, help="of every size but the document's")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="leave the traces and stores here")
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(ROWS):
        parser.error(f"there is no row {min(unknown)}; choose from {', '.join(ROWS)}")
    with TemporaryDirectory(prefix="sawtooth-speed-") as temporary:
        folder = (arguments.keep or Path(temporary)).absolute()
        folder.mkdir(parents=True, exist_ok=True)
        mlflow = arguments.mlflow and arguments.mlflow.absolute()
        benchmark = Benchmark(folder, arguments.scale, mlflow, bool(arguments.keep))
        print("| Work | Measured |\n|---|---|")
        for name in arguments.rows or ROWS:
            for row in ROWS[name](benchmark):
                print(row, flush=True)


if __name__ == "__main__":
    main()
