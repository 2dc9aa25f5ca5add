"""Kill the server and imports at random moments, and check that nothing is lost. The traces are simulated.

    python benchmarks/stress.py [--kills 50] [--seed 1]

Exits with status 1 at the first loss.
"""

import argparse
import random
import re
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from itertools import count, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import grpc
import requests
import speed_workload
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from sawtooth_ingest.store import Store

BATCH_SPANS = 200
START = datetime(2026, 6, 1, tzinfo=UTC)


def sawtooth(*words: object) -> subprocess.Popen[str]:
    command = [sys.executable, "-m", "sawtooth", *map(str, words)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def require(holds: object, complaint: str) -> None:
    if not holds:
        sys.exit(f"FAILED: {complaint}")


def query(folder: Path, sql: str) -> list[tuple[object, ...]]:
    with Store(folder) as store, store.connect() as connection:
        return connection.execute(sql).fetchall()


def batch(number: int) -> bytes:
    request = ExportTraceServiceRequest()
    spans = request.resource_spans.add().scope_spans.add().spans
    time_ns = int(START.timestamp() + number) * 10**9
    for span in range(1, BATCH_SPANS + 1):
        spans.add(trace_id=number.to_bytes(16), span_id=span.to_bytes(8), start_time_unix_nano=time_ns)
    return request.SerializeToString()


def send_grpc(url: str, numbers: Iterator[int], acknowledged: list[int]) -> None:
    with suppress(grpc.RpcError), grpc.insecure_channel(url.removeprefix("http://")) as channel:
        grpc.channel_ready_future(channel).result(timeout=120)
        export = channel.unary_unary("/opentelemetry.proto.collector.trace.v1.TraceService/Export")
        for number in numbers:
            export(batch(number))
            acknowledged.append(number)


def send_http(url: str, numbers: Iterator[int], acknowledged: list[int]) -> None:
    with suppress(requests.RequestException), requests.Session() as session:
        for number in numbers:
            reply = session.post(f"{url}/v1/traces", batch(number), headers={"Content-Type": "application/x-protobuf"})
            if reply.status_code == 200:
                acknowledged.append(number)


def kill_servers(folder: Path, kills: int, chance: random.Random) -> str:
    """Each server takes over the store of the one killed before it, while two senders post without a pause."""
    numbers, by_http, by_grpc = count(1), list[int](), list[int]()
    for _ in range(kills):
        with sawtooth("serve", "--port", 0, "--grpc-port", 0, "--store", folder) as server:
            try:
                said = "".join(islice(server.stdout or (), 3))
                urls = re.findall(r"http://[\d.:]+", said)
                require(len(urls) == 3, f"the server did not start: {said}")
                senders = [
                    threading.Thread(target=send_http, args=[urls[1], numbers, by_http]),
                    threading.Thread(target=send_grpc, args=[urls[2], numbers, by_grpc]),
                ]
                before = len(by_http), len(by_grpc)
                for sender in senders:
                    sender.start()
                while len(by_http) == before[0] or len(by_grpc) == before[1]:
                    require(all(sender.is_alive() for sender in senders), "a sender was refused, or the server ended")
                    time.sleep(0.01)
                time.sleep(chance.random())
            finally:
                server.kill()
        for sender in senders:
            sender.join()
        sizes = {row[0]: row[1] for row in query(folder, "SELECT trace_id, count(*) FROM spans GROUP BY ALL")}
        require(all(f"{number:032x}" in sizes for number in by_http + by_grpc), "an acknowledged batch is missing")
        require(set(sizes.values()) == {BATCH_SPANS}, "a batch is there in part, or twice")
    return (
        f"Server kills: {kills}. All acknowledged batches of {BATCH_SPANS} spans are there:"
        f" {len(by_http):,} sent over HTTP and {len(by_grpc):,} over gRPC."
    )


def load(traces: Path, folder: Path, kill_after: float | None = None) -> float | None:
    """Returns how long the import ran once its store was there, or None if it was killed."""
    with sawtooth("ingest", traces, "--store", folder) as importer:
        while importer.poll() is None and not folder.exists():
            time.sleep(0.002)
        began = time.monotonic()
        try:
            said, _ = importer.communicate(timeout=kill_after)
        except subprocess.TimeoutExpired:
            importer.kill()
            return None
    require(importer.returncode == 0, f"the import failed: {said}")
    return time.monotonic() - began


def kill_imports(folder: Path, kills: int, spans: int, chance: random.Random) -> str:
    """The kills fall between the first write to a new store and the end of the import."""
    lines = speed_workload.requests(speed_workload.Workload().spans(spans))
    traces = speed_workload.write(folder / "traces.jsonl", lines)
    digest = "SELECT count(*), sum(hash(spans)) FROM spans"
    seconds = load(traces, folder / "clean") or 0
    clean = query(folder / "clean", digest)
    left, stores = list[object](), (folder / f"killed-{number}" for number in count())
    while len(left) < kills:
        if load(traces, store := next(stores), chance.random() * seconds) is None:
            left.append(query(store, digest)[0][0])
            load(traces, store)
            require(query(store, digest) == clean, "an import that was run again differs from a clean one")
    partial = sum(stored not in (0, clean[0][0]) for stored in left)
    return (
        f"Import kills: {kills}, of which {partial} left a part of the {clean[0][0]:,} spans."
        " Run again, each gave the spans of a clean import."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50, help="half of servers, half of imports")
    parser.add_argument("--spans", type=int, default=400_000, help="in the import; enough for several commits")
    parser.add_argument("--seed", type=int, default=1)
    given = parser.parse_args()
    chance = random.Random(given.seed)
    with TemporaryDirectory() as name:
        print(kill_servers(Path(name, "served"), given.kills - given.kills // 2, chance), flush=True)
        print(kill_imports(Path(name), given.kills // 2, given.spans, chance))


if __name__ == "__main__":
    main()
