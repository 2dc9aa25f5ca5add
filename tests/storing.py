"""Rows to store, and ways to look into a store."""

import random

import pyarrow as pa

from sawtooth_ingest.schema import SPANS

NOON_NS = 1_796_126_400 * 10**9


def span(span_id, **columns):
    defaults = {"trace_id": "t", "start_ns": NOON_NS, "reader_version": 1, "richness": 1, "digest": 1}
    return defaults | {"span_id": str(span_id)} | columns


def rows(*spans):
    return pa.Table.from_pylist(list(spans), SPANS)


def bulky_rows(count, trace_id="t"):
    """A kilobyte a span that does not compress."""
    noise = random.Random(trace_id)
    return rows(*(span(n, trace_id=trace_id, attributes=noise.randbytes(500).hex()) for n in range(count)))


def query(store, sql):
    with store.connect() as connection:
        return connection.execute(sql).fetchall()


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.glob("store.*")}
