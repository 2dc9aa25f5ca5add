"""The store among real processes: taking turns, being killed, and running out of room or rights."""

import itertools
import multiprocessing
import os
import random
import signal
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import duckdb
import pytest

from sawtooth_ingest.errors import StoreBusyError, StoreError
from sawtooth_ingest.store import Store
from sawtooth_ingest.store.lock import FairLock
from storing import bulky_rows, contents, query, rows, span

resource = pytest.importorskip("resource", reason="needs POSIX signals and limits")
pytestmark = pytest.mark.slow

PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["pandas", "pytest", "sawtooth_ingest.store"])
NOBODY = 65534


@pytest.fixture
def store(tmp_path):
    with Store(tmp_path / "store") as store:
        yield store


@pytest.fixture
def start():
    """Runs `work(*arguments, pipe)` in a new process, and returns it with our end of the pipe."""
    started = []

    def start(work, *arguments):
        ours, theirs = PROCESSES.Pipe()
        started.append(process := PROCESSES.Process(target=work, args=(*arguments, theirs)))
        process.start()
        theirs.close()
        return process, ours

    yield start
    for process in started:
        kill(process)


def kill(process):
    process.kill()
    process.join()


def in_another_process(work, *arguments):
    with ProcessPoolExecutor(1, PROCESSES) as pool:
        return pool.submit(work, *arguments).result()


def count(store):
    return query(store, "SELECT count(*) FROM spans")[0][0]


def wait_for_tickets(folder, number):
    deadline = time.monotonic() + 30
    while len(list(folder.glob("waiting/*"))) < number:
        assert time.monotonic() < deadline
        time.sleep(0.01)


def write_forever(folder, name, pipe):
    store = Store(folder)
    for batch in itertools.count():
        store.add(rows(*(span(n, trace_id=f"{name}-{batch}") for n in range(50))))
        pipe.send(f"{name}-{batch}")


def hold(folder, pipe):
    with Store(folder).connect():
        pipe.send("held")
        pipe.recv()


def test_writers_that_never_pause_take_turns_with_a_reader(store, start):
    pipes = [start(write_forever, store.folder, name)[1] for name in "abc"]
    acknowledged = {pipe.recv() for pipe in pipes}
    batches = dict(query(store, "SELECT trace_id, count(*) FROM spans GROUP BY ALL"))
    assert acknowledged <= batches.keys()
    assert set(batches.values()) == {50}


def test_threads_that_always_overlap_still_give_way(store, start):
    done = threading.Event()

    def read():
        while not done.is_set():
            with store.connect():
                time.sleep(0.05)
                count(store)  # nested, also while the store is giving way

    count(store)
    readers = [threading.Thread(target=read) for _ in range(4)]
    for reader in readers:
        reader.start()
    try:
        assert start(write_forever, store.folder, "a")[1].recv() == "a-0"
        assert all(reader.is_alive() for reader in readers)
    finally:
        done.set()
        for reader in readers:
            reader.join()


def sign_in_turn(folder, name, pipe):
    with FairLock(folder).hold(time.monotonic() + 30), (folder / "order").open("a") as order:
        order.write(name)


def test_the_lock_is_granted_in_order_of_arrival(tmp_path, start):
    waiters = []
    with FairLock(tmp_path).hold(time.monotonic()):
        for name in "abcde":
            waiters.append(start(sign_in_turn, tmp_path, name)[0])
            wait_for_tickets(tmp_path, len(waiters))
    for waiter in waiters:
        waiter.join()
    assert (tmp_path / "order").read_text() == "abcde"


def test_a_suspended_waiter_does_not_block_the_queue(store, start):
    with store.connect():
        waiter, _ = start(hold, store.folder)
        wait_for_tickets(store.folder, 1)
        os.kill(waiter.pid, signal.SIGSTOP)
    store.close()
    assert store.add(rows(span(1))) == 1


def hold_with_plain_duckdb(folder, pipe):
    while True:
        try:
            with duckdb.connect(folder / "store.duckdb"):
                pipe.send("held")
                pipe.recv()
        except duckdb.IOException:
            time.sleep(0.05)


@pytest.mark.parametrize("holder", [hold, hold_with_plain_duckdb])
def test_a_store_in_use_is_busy_until_its_holder_dies(store, start, holder):
    store.add(rows(span(1)))  # not closed: plain DuckDB gets in only because an idle store lets go
    process, pipe = start(holder, store.folder)
    assert pipe.poll(30)
    with pytest.raises(StoreBusyError, match=r"after 0\.2 seconds"), store.connect(wait_seconds=0.2):
        pass
    kill(process)
    assert count(store) == 1


def add_one(folder):
    with Store(folder) as store:
        store.add(rows(span("theirs")))


def test_the_revision_shows_a_write_by_another_process(store):
    store.add(rows(span("ours")))
    store.close()
    before = store.revision()
    in_another_process(add_one, store.folder)
    assert store.revision() != before


def test_every_acknowledged_batch_survives_a_kill_whole(store, start):
    chance = random.Random(1)
    for name in "abc":
        process, pipe = start(write_forever, store.folder, name)
        acknowledged = {pipe.recv() for _ in range(chance.randint(1, 8))}
        time.sleep(chance.random() * 0.02)
        kill(process)
        batches = dict(query(store, "SELECT trace_id, count(*) FROM spans GROUP BY ALL"))
        assert acknowledged <= batches.keys()
        assert set(batches.values()) == {50}


def kill_once_it_drafts(process, folder, delay):
    while process.is_alive() and not (folder / "store.draft").exists():
        time.sleep(0.0005)
    time.sleep(delay)
    kill(process)


@pytest.mark.parametrize("delay", [0, 0.005, 0.02])
def test_a_kill_during_creation_leaves_a_usable_folder(store, start, delay):
    process, _ = start(create, store.folder)
    kill_once_it_drafts(process, store.folder, delay)
    assert store.add(rows(span("ours"))) == 1
    store.close()
    assert contents(store.folder).keys() == {"store.duckdb"}


def create(folder, pipe):
    add_one(folder)


def prune(folder, pipe):
    Store(folder).remove(bulky_rows(2000, "old"))


@pytest.mark.parametrize("delay", [0, 0.02, 0.06])
def test_a_kill_during_pruning_loses_nothing_else(store, start, delay):
    store.add(bulky_rows(2000, "old"))
    store.add(bulky_rows(2000, "kept"))
    kill_once_it_drafts(start(prune, store.folder)[0], store.folder, delay)
    assert query(store, "SELECT trace_id, count(*) FROM spans GROUP BY ALL") == [("kept", 2000)]
    store.close()
    assert contents(store.folder).keys() == {"store.duckdb"}


def limit_files_to(size):
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


def write_without_room_then_with(folder):
    with Store(folder) as store:
        limit_files_to(100_000)
        with pytest.raises(StoreError, match=r"File too large.*disk has room"):
            store.add(bulky_rows(500, "refused"))
        limit_files_to(resource.RLIM_INFINITY)
        store.add(rows(span(1, trace_id="after")))


@pytest.mark.parametrize("earlier", [[], [("before",)]], ids=["new store", "existing store"])
def test_a_write_without_room_fails_cleanly_and_the_next_succeeds(store, earlier):
    if earlier:
        store.add(rows(span(1, trace_id="before")))
    in_another_process(write_without_room_then_with, store.folder)
    assert query(store, "SELECT trace_id FROM spans ORDER BY ALL") == [("after",), *earlier]


def close_and_prune_without_room(folder):
    with Store(folder) as store:
        store.add(bulky_rows(3000))
        limit_files_to(500_000)
        store.close()
        with pytest.raises(StoreError, match="disk has room"):
            store.remove(rows(span(0)))


def test_committed_spans_survive_when_there_is_no_room_to_tidy_up(store):
    in_another_process(close_and_prune_without_room, store.folder)
    assert count(store) == 3000


def use_without_rights(folder):
    rows(span(1))  # Arrow imports lazily, perhaps from where only we may read
    if os.geteuid() == 0:
        try:
            os.setuid(NOBODY)
        except OSError:
            return None
    with Store(folder) as store:
        for write in (store.add, store.remove):
            with pytest.raises(StoreError, match="is read-only"):
                write(rows(span(2)))
        with pytest.raises(StoreError, match="Permission denied"):
            Store(folder / "new").add(rows(span(2)))
        return count(store)


def test_a_read_only_store_can_be_read_but_not_written():
    with tempfile.TemporaryDirectory() as name:  # pytest's own folders are closed to other users
        folder = Path(name)
        add_one(folder)
        before = contents(folder)
        (folder / "store.duckdb").chmod(0o444)
        folder.chmod(0o555)
        if (found := in_another_process(use_without_rights, folder)) is None:
            pytest.skip("root may write anywhere, and cannot become another user here")
        assert found == 1
        assert contents(folder) == before
