"""The store: a folder with one DuckDB file, shared by any number of threads and processes."""

import re
import threading
import time
from collections.abc import Collection, Hashable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Self

import duckdb
import pyarrow as pa
from duckdb import DuckDBPyConnection

from sawtooth_ingest.errors import StoreBusyError, StoreError
from sawtooth_ingest.keep import Keep
from sawtooth_ingest.schema import PRUNED
from sawtooth_ingest.store import evidence
from sawtooth_ingest.store.adding import add_spans, numbered
from sawtooth_ingest.store.connection import SharedConnection
from sawtooth_ingest.store.database import Database
from sawtooth_ingest.store.folder import protect

WAIT_SECONDS = 60.0

# Faults of the file or the disk, as against mistakes in a query.
_STORAGE_FAULTS = (duckdb.OperationalError, duckdb.FatalException)
_DAMAGE = re.compile("not a valid DuckDB|Could not read enough bytes|Corrupt|Serialization Error")

_REPLACE_OUTCOMES = """
    DELETE FROM outcomes USING batch WHERE outcomes.key = batch.key AND outcomes.id = batch.id;
    INSERT INTO outcomes BY NAME
    SELECT * EXCLUDE (position), (SELECT coalesce(max(file_number), 0) + 1 FROM outcomes) AS file_number FROM batch
    QUALIFY position = max(position) OVER (PARTITION BY key, id)
"""

_DELETE_ORPHANED_OUTCOMES = """
    DELETE FROM outcomes WHERE id IN (
        SELECT lower(unnest([trace_id, conversation_id]))
        FROM spans SEMI JOIN doomed USING (trace_id, span_id)
        EXCEPT
        SELECT lower(unnest([trace_id, conversation_id]))
        FROM spans ANTI JOIN doomed USING (trace_id, span_id)
    )
"""

_REMEMBER = f"""
    INSERT INTO pruned
    SELECT {", ".join(PRUNED.names)} FROM spans SEMI JOIN originals USING (trace_id, span_id) EXCEPT FROM pruned
"""

_DELETE_SPANS = """
    DELETE FROM spans USING doomed WHERE spans.trace_id = doomed.trace_id AND spans.span_id = doomed.span_id
"""

_IS_TAKEN_OUT = "spans.trace_id = doomed.trace_id AND split_part(spans.span_id, '+', 1) = doomed.span_id"


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._database = Database(folder.absolute())
        self._shared = SharedConnection(self._database.open, self._database.lock.waiters)
        # Two overlapping transactions would both find a span missing, and both insert it.
        self._writing = threading.Lock()
        self._commits = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def exists(self) -> bool:
        with self._explaining_errors():
            return self._database.path.exists()

    @contextmanager
    def connect(self, wait_seconds: float = WAIT_SECONDS) -> Iterator[DuckDBPyConnection]:
        """A connection for this thread. Creates the store if it is missing.

        Other processes wait while the block runs, so fetch inside it and compute outside.
        """
        with _interruptible(), ExitStack() as stack:
            with self._explaining_errors(wait_seconds):
                connection = stack.enter_context(self._shared.cursor(time.monotonic() + wait_seconds))
            try:
                yield connection
            except duckdb.Error as error:
                if not (isinstance(error, _STORAGE_FAULTS) or _DAMAGE.search(str(error))):
                    raise
                self._shared.close()  # after a failed write DuckDB may refuse all work until it is reopened
                raise self._failure(error) from error

    def add(self, rows: pa.Table) -> int:
        """Stores rows of the schema SPANS in one transaction, and returns how many spans were new."""
        with self._transaction() as connection:
            return add_spans(connection, rows) if rows.num_rows else 0

    def add_outcomes(self, rows: pa.Table) -> None:
        """Stores rows of the schema OUTCOMES. A later row for the same key and id replaces the earlier."""
        with self._transaction() as connection:
            connection.register("batch", numbered(rows))
            connection.execute(_REPLACE_OUTCOMES)

    def remove_outcomes(self, ids: list[str] | None) -> int:
        """Deletes the outcomes filed under these ids, or all for None, and returns how many there were."""
        query = "DELETE FROM outcomes WHERE $ids IS NULL OR id IN (SELECT unnest($ids::TEXT[]))"
        with self._transaction() as connection:
            [(removed,)] = connection.execute(query, {"ids": ids}).fetchall()
        return int(removed)

    def remove(self, spans: pa.Table, originals: pa.Table | None = None) -> int:
        """Deletes spans by `trace_id` and `span_id`, with their outcomes, and returns how many there were.

        No other trace can bring in a copy of the `originals` among them afterwards.
        It needs the store to itself, so it cannot be called inside `connect`.
        """
        if not spans.num_rows:
            return 0
        with self._rewriting("The spans are removed", "keeps its size", "before the next pruning") as connection:
            connection.register("doomed", spans)
            if originals:
                connection.register("originals", originals)
                connection.execute(_REMEMBER)
            connection.execute(_DELETE_ORPHANED_OUTCOMES)
            [(removed,)] = connection.execute(_DELETE_SPANS).fetchall()
        return int(removed)

    def take_out(self, span_ids: Mapping[str, Collection[str]]) -> None:
        """Undoes the adding of these spans, by trace id, and of the passes that were billed beside them."""
        if pairs := [{"trace_id": trace_id, "span_id": own} for trace_id, ids in span_ids.items() for own in ids]:
            with self._transaction() as connection:
                connection.register("doomed", pa.Table.from_pylist(pairs))
                connection.execute(evidence.tally(f"(FROM spans SEMI JOIN doomed ON {_IS_TAKEN_OUT})", -1))
                connection.execute(f"DELETE FROM spans USING doomed WHERE {_IS_TAKEN_OUT}")

    def pruned_in_part(self, trace_ids: Collection[str]) -> set[str]:
        """Those of the traces that have pruned spans which were not loaded again."""
        query = """
            SELECT DISTINCT trace_id FROM pruned ANTI JOIN spans USING (trace_id, span_id)
            WHERE trace_id IN (SELECT unnest(?::TEXT[]))
        """
        with self.connect() as connection:
            return {trace_id for (trace_id,) in connection.execute(query, [list(trace_ids)]).fetchall()}

    def scrub(self, keep: Keep) -> int:
        """Removes the text that `keep` does not ask for, from the file too, and returns how many spans held any."""
        from sawtooth_ingest.store.scrubbing import scrub  # the dialects are slow to import

        with self._rewriting("The spans are scrubbed", "may still hold their text", "and scrub it again") as connection:
            protect(self.folder)
            return scrub(connection, keep)

    def cache_evidence(self) -> pa.Table:
        with self.connect() as connection:
            return connection.sql("FROM cache_evidence").to_arrow_table()

    def replace_cache_evidence(self, tallies: pa.Table) -> None:
        """For a store that holds only a part of the spans, with what they all show."""
        with self._transaction() as connection:
            connection.register("tallies", tallies)
            connection.execute("DELETE FROM cache_evidence; INSERT INTO cache_evidence FROM tallies")

    def size_bytes(self) -> int:
        return sum(state[0] for state in self._database.file_states() if state)

    def file_states(self) -> Hashable:
        """Changes with every write to the store's files, by whatever program."""
        return self._database.file_states()

    def revision(self) -> Hashable:
        """Changes whenever any process changes the data, and now and then without. It takes no lock."""
        # The files change just before a commit is visible to our other threads; the count, just after.
        return self._database.file_states(), self._commits

    def close(self) -> None:
        """Lets go of the store now instead of when idle. Using it again opens it again."""
        self._shared.close()

    @contextmanager
    def _transaction(self) -> Iterator[DuckDBPyConnection]:
        self._require_writable()
        with self.connect() as connection, self._writing:
            before = self._database.file_states()
            connection.begin()
            yield connection
            connection.commit()
            self._database.guard_log()
            self._commits += self._database.file_states() != before

    @contextmanager
    def _rewriting(self, done: str, remains: str, then: str) -> Iterator[DuckDBPyConnection]:
        """A transaction, after which the store is copied to a new file. The words are for when that copy fails."""
        self._require_writable()
        with _interruptible(), self._explaining_errors(), ExitStack() as rewriting:
            connection = rewriting.enter_context(self._database.rewrite(time.monotonic() + WAIT_SECONDS))
            connection.begin()
            yield connection
            connection.commit()
            try:
                rewriting.close()
            except (OSError, duckdb.Error) as error:
                raise StoreError(
                    f"{done}, but the store in {self.folder} {remains} ({error}). "
                    f"Check that the disk has room for a copy of it {then}."
                ) from error

    def _require_writable(self) -> None:
        with self._explaining_errors():
            if self._database.is_read_only():
                raise StoreError(f"The store in {self.folder} is read-only. Make it writable, or name another folder.")

    @contextmanager
    def _explaining_errors(self, wait_seconds: float = WAIT_SECONDS) -> Iterator[None]:
        try:
            yield
        except TimeoutError:
            raise StoreBusyError(
                f"The store in {self.folder} was still in use by another process after "
                f"{round(wait_seconds, 1):g} seconds. Try again when that process has finished."
            ) from None
        except (OSError, duckdb.Error) as error:
            raise self._failure(error) from error

    def _failure(self, error: Exception) -> StoreError:
        if _DAMAGE.search(str(error)):
            return StoreError(
                f"The store in {self.folder} is damaged ({error}). "
                "Restore it from a backup, or load the traces into a new store."
            )
        return StoreError(
            f"The store in {self.folder} cannot be used ({error}). "
            "Check that the disk has room and that you may write to the folder."
        )


@contextmanager
def _interruptible() -> Iterator[None]:
    """DuckDB turns Ctrl-C during a query into an ordinary error."""
    try:
        yield
    except RuntimeError as error:
        if str(error) == "Query interrupted":
            raise KeyboardInterrupt from None
        raise
