"""One file, from its parts to what the user is told of it."""

from collections import deque
from collections.abc import Iterator

from sawtooth_ingest.errors import InputError
from sawtooth_ingest.formats import limits, unknown
from sawtooth_ingest.formats.containers.source import Source
from sawtooth_ingest.formats.containers.split import HEAD_BYTES, split
from sawtooth_ingest.formats.record import Batch, Record, Sessions
from sawtooth_ingest.span import Problem


class Reading:
    """One file: splits it into parts, and judges what each was decoded to, in order but at any later time.

    Content that is no span is damage in a trace file, and normal on a console.
    Until some record is recognised, the file may be of another kind altogether, so problems are held back.
    """

    def __init__(self) -> None:
        self.is_given_up = False  # parts that were split off since then do not count
        self._is_recognised = self._is_console = False
        self.sessions: Sessions | None = None
        self._head = b""
        self._held: list[Batch] = []
        self._offsets: deque[int] = deque()  # where each part that awaits judgement ended
        self.barren_records = self._last_span_offset = 0

    def parts(self, source: Source, name: str = "") -> Iterator[Record | Problem]:
        self._head = bytes(source.peek(HEAD_BYTES))
        for part in split(source, name):
            self._offsets.append(source.offset)
            yield part
            if self.is_given_up:
                return

    def fail(self, error: InputError) -> None:
        """The file cannot be read at all."""
        self._held.append(Batch(problems=[Problem.of(error)]))

    def judge(self, batch: Batch, has_spans: bool) -> list[Problem]:
        offset = self._offsets.popleft()
        self._is_recognised |= batch.is_recognised
        self._is_console |= batch.is_console
        self.sessions = self.sessions or batch.sessions
        self._held.append(batch)
        problems = []
        if self._is_recognised:
            for ready in self._held:
                problems += ready.problems + ([] if self._is_console else ready.strays)
            self._held.clear()

        self.barren_records += max(1, len(batch.strays) + len(batch.problems))
        if has_spans:
            self.barren_records, self._last_span_offset = 0, offset
        self.is_given_up = (
            self.barren_records > limits.MAX_BARREN_RECORDS or offset - self._last_span_offset > limits.MAX_BARREN_BYTES
        )
        if self.is_given_up and self._is_recognised:
            problems.append(Problem(limits.barren(), batch.place))
        return problems

    def is_harmless(self, name: str) -> bool:
        """It could be opened, has nothing of any format in it, and does not seem meant to."""
        is_foreign = not self._is_recognised and not any(batch.problems for batch in self._held)
        return is_foreign and unknown.is_harmless(self._head, name)

    def conclude(self) -> list[Problem]:
        if self._is_recognised:
            return []
        problems = [problem for batch in self._held for problem in batch.problems]
        if any(batch.strays for batch in self._held):  # that such a file is unfinished is beside the point
            problems = [problem for problem in problems if not problem.is_warning]
        return problems or [Problem(unknown.describe(self._head))]
