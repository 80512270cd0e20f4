"""The per-case results of one evaluation, in SQLite, so that memory does not grow with their number.

Each write survives the death of the process. Only results are written in batches, because a lost one is derived again
from its trace. A model is named by its index in `Evaluation.models`.
"""

import time
from collections.abc import Iterator, Mapping
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

import msgspec

from nika.evaluation.results import CaseChange, CaseResult
from nika.language.values import to_json
from nika.storage.database import open_database, write_transaction

_SCHEMA = (
    """CREATE TABLE results (
        model_index, case_index, repetition, case_key, score, content, UNIQUE (model_index, case_index, repetition)
    )""",
    "CREATE INDEX results_by_key ON results (model_index, case_key)",
    "CREATE TABLE changes (model_index, case_index, difference, content)",
    "CREATE TABLE runs (name PRIMARY KEY, run_id) WITHOUT ROWID",
    "CREATE TABLE files (path PRIMARY KEY, fingerprint) WITHOUT ROWID",
)
_CACHE_KIBIBYTES = 512
_MIN_FLUSH_INTERVAL_SECONDS = 0.1
_decode_result = msgspec.json.Decoder(CaseResult).decode
_decode_change = msgspec.json.Decoder(CaseChange).decode


class RunSlot(NamedTuple):
    """One run that an evaluation must make."""

    model_index: int
    case_index: int
    repetition: int

    def __str__(self) -> str:
        return f"{self.model_index}-{self.case_index}-{self.repetition}"


class ResultDatabase:
    """The database at `path`, which is created if it is missing. It must be closed."""

    def __init__(self, path: str) -> None:
        self._connection = open_database(path, [_SCHEMA], is_durable=False)
        self._connection.execute(f"PRAGMA cache_size = -{_CACHE_KIBIBYTES}")
        self._pending_rows: list[tuple[object, ...]] = []
        self._flushed_at = 0.0

    def close(self) -> None:
        self._connection.close()

    # Progress

    def set_run_id(self, name: str, run_id: str) -> None:
        """Note that `run_id` is the latest attempt at the run `name`."""
        self._connection.execute("INSERT OR REPLACE INTO runs VALUES (?, ?)", (name, run_id))

    def find_run_id(self, name: str) -> str | None:
        """Return the ID of the latest attempt at the run `name`, if there was one."""
        row = self._connection.execute("SELECT run_id FROM runs WHERE name = ?", (name,)).fetchone()
        return row[0] if row else None

    def list_unscored_run_ids(self) -> list[str]:
        """Return the latest attempt at each run whose slot has no result. A run's name is its slot, then `/`."""
        query = """
            SELECT run_id FROM runs WHERE substr(name, 1, instr(name, '/') - 1) NOT IN
                (SELECT model_index || '-' || case_index || '-' || repetition FROM results)
        """
        return [run_id for (run_id,) in self._connection.execute(query)]

    def add_fingerprints(self, fingerprints: Mapping[str, str]) -> None:
        """Note the files that a result depends on. A file keeps its first fingerprint."""
        self._connection.executemany("INSERT OR IGNORE INTO files VALUES (?, ?)", fingerprints.items())

    def iter_fingerprints(self) -> Iterator[tuple[str, str]]:
        """Yield the path and the fingerprint of each file that a result depends on."""
        return self._connection.execute("SELECT path, fingerprint FROM files")

    # Results

    def add_result(self, slot: RunSlot, case_key: str, result: CaseResult) -> None:
        """Store `result`. It can be read only after `flush_results`."""
        self._pending_rows.append((*slot, case_key, result.score, to_json(result)))
        if time.monotonic() - self._flushed_at > _MIN_FLUSH_INTERVAL_SECONDS:
            self.flush_results()

    def flush_results(self) -> None:
        with write_transaction(self._connection):
            self._connection.executemany("INSERT INTO results VALUES (?, ?, ?, ?, ?, ?)", self._pending_rows)
        self._pending_rows.clear()
        self._flushed_at = time.monotonic()

    def has_result(self, slot: RunSlot) -> bool:
        query = "SELECT 1 FROM results WHERE model_index = ? AND case_index = ? AND repetition = ?"
        return self._connection.execute(query, slot).fetchone() is not None

    def iter_results(
        self, model_index: int, *, only_failed: bool = False, offset: int = 0, limit: int = -1
    ) -> Iterator[CaseResult]:
        """Yield a model's results in the order of the table. With `only_failed`, those that scored below 1."""
        query = """
            SELECT content FROM results WHERE model_index = ? AND (score < 1 OR NOT ?)
            ORDER BY case_index, repetition LIMIT ? OFFSET ?
        """
        rows = self._connection.execute(query, (model_index, only_failed, limit, offset))
        return (_decode_result(content) for (content,) in rows)

    def iter_cases(self, model_index: int) -> Iterator[tuple[str, list[CaseResult]]]:
        """Yield the key of each case, with the results of its repetitions."""
        query = "SELECT case_key, content FROM results WHERE model_index = ? ORDER BY case_index, repetition"
        for case_key, rows in groupby(self._connection.execute(query, (model_index,)), itemgetter(0)):
            yield case_key, [_decode_result(content) for _, content in rows]

    def find_case(self, model_index: int, case_key: str) -> list[CaseResult]:
        """Return the results of the repetitions of one case. There are none if this evaluation lacks the case."""
        query = "SELECT content FROM results WHERE model_index = ? AND case_key = ?"
        return [_decode_result(content) for (content,) in self._connection.execute(query, (model_index, case_key))]

    # Changes from the baseline

    def clear_changes(self) -> None:
        self._connection.execute("DELETE FROM changes")

    def add_change(self, model_index: int, change: CaseChange) -> None:
        row = (model_index, change.index, change.score - change.baseline_score, to_json(change))
        self._connection.execute("INSERT INTO changes VALUES (?, ?, ?, ?)", row)

    def iter_changes(self, model_index: int, *, offset: int = 0, limit: int = -1) -> Iterator[CaseChange]:
        """Yield a model's changed cases, from the largest loss to the largest gain."""
        query = "SELECT content FROM changes WHERE model_index = ? ORDER BY difference, case_index LIMIT ? OFFSET ?"
        rows = self._connection.execute(query, (model_index, limit, offset))
        return (_decode_change(content) for (content,) in rows)
