"""Files to rows, without a store."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from sawtooth_ingest import formats
from sawtooth_ingest.errors import InputError
from sawtooth_ingest.files import open_file
from sawtooth_ingest.rows import to_rows
from sawtooth_ingest.span import Problem


def read_rows(name: str, *, previews: bool = True, watch: Sequence[str] = ()) -> Iterator[pa.Table | Problem]:
    """One file from `files.find_files`, as tables of the schema SPANS. Copies of a span are all there."""
    try:
        with open_file(name) as stream:
            for item in formats.read(stream):
                yield item if isinstance(item, Problem) else to_rows(item, previews=previews, watch=watch)
    except InputError as error:
        yield Problem(str(error))
