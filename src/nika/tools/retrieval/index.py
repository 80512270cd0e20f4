"""The stored index of one set of files, in `.nika/search/`.

Each combination of a directory and permits has its own database, so a score never depends on a file outside them.
"""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from nika.storage.database import open_database, write_transaction
from nika.storage.layout import StateDirectory
from nika.tools.retrieval.passages import Passage

_MAX_INDEXES = 32  # the least recently opened ones are removed
_MAX_QUERY_WORDS = 128
_MIGRATIONS = (
    (
        "CREATE TABLE files (path TEXT PRIMARY KEY, version TEXT)",
        "CREATE TABLE passages (id INTEGER PRIMARY KEY, path TEXT, line, page, vector BLOB, text, words)",
        "CREATE INDEX passages_by_path ON passages (path)",
        "CREATE VIEW passage_words AS SELECT id, coalesce(words, text) AS words FROM passages",
        """CREATE VIRTUAL TABLE terms USING fts5(
            words, content = passage_words, content_rowid = id, tokenize = 'porter unicode61 remove_diacritics 2'
        )""",
    ),
)
# These scripts put no spaces between words, so each character is a word.
_UNSPACED_CHARACTER = re.compile("[\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]")
# They occur in most passages, so they decide no ranking, and would have every passage scored.
_STOP_WORD = re.compile(
    "a|an|and|are|as|at|be|been|by|can|do|does|for|from|has|have|how|i|in|is|it|of|on|or|that|the|there|this|to|was|"
    "were|what|when|where|which|who|why|will|with"
)


class IndexedFile(NamedTuple):
    """A file's passages, with one serialized vector each if the encoder is installed."""

    path: str
    version: str
    passages: list[Passage]
    vectors: list[bytes] | None = None


class SearchIndex:
    """The index `name` of the project at `root`. It blocks, and is not thread-safe."""

    def __init__(self, root: str, name: str) -> None:
        directory = Path(StateDirectory(root).ensure_directory("search"))
        self._database = open_database(f"{directory}/{name}.db", _MIGRATIONS, is_durable=False)
        self._database.execute("PRAGMA secure_delete = ON")  # a deleted file's text leaves the disk too
        os.utime(directory / f"{name}.db")
        with suppress(FileNotFoundError):  # another run is removing the same files
            for path in sorted(directory.glob("*.db"), key=os.path.getmtime)[:-_MAX_INDEXES]:
                for related_path in directory.glob(f"{path.name}*"):
                    related_path.unlink()

    def close(self) -> None:
        self._database.close()

    def get_revision(self) -> tuple[int, int]:
        """Return a value that changes whenever this process or another changes the index."""
        return self._database.total_changes, self._database.execute("PRAGMA data_version").fetchone()[0]

    def get_versions(self) -> dict[str, str]:
        """Return the version of each indexed file, by path."""
        return dict(self._database.execute("SELECT path, version FROM files"))

    def update_files(self, files: Iterable[IndexedFile], removed_paths: Iterable[str] = ()) -> None:
        """Replace the entries of `files`, and remove those of `removed_paths`, in one transaction."""
        with write_transaction(self._database):
            for path in removed_paths:
                self._remove_file(path)
            for file in files:
                self._remove_file(file.path)
                self._add_file(file)

    def rank_passages(self, query: str, limit: int) -> list[int]:
        """Return the ids of the `limit` passages with the best BM25 score for the words of `query`."""
        words = dict.fromkeys(re.findall(r"\w+", _separate_words(query).casefold()))
        selected = [word for word in words if not _STOP_WORD.fullmatch(word)] or list(words)
        if not selected:
            return []
        expression = " OR ".join(f'"{word}"' for word in selected[:_MAX_QUERY_WORDS])  # quoted, so none is an operator
        statement = "SELECT rowid FROM terms WHERE terms MATCH ? ORDER BY bm25(terms) LIMIT ?"
        return [passage_id for (passage_id,) in self._database.execute(statement, (expression, limit))]

    def list_vectors(self) -> list[tuple[int, bytes]]:
        """Return the id and the serialized vector of each passage that has one."""
        return self._database.execute("SELECT id, vector FROM passages WHERE vector IS NOT NULL").fetchall()

    def find_passage(self, passage_id: int) -> tuple[str, Passage] | None:
        """Return the path and the content of a passage, unless another run has just removed it."""
        statement = "SELECT path, line, page, text FROM passages WHERE id = ?"
        row = self._database.execute(statement, (passage_id,)).fetchone()
        return (row[0], Passage(*row[1:])) if row else None

    def _remove_file(self, path: str) -> None:
        if self._database.execute("DELETE FROM files WHERE path = ?", (path,)).rowcount:
            self._database.execute(
                "INSERT INTO terms (terms, rowid, words) "
                "SELECT 'delete', id, coalesce(words, text) FROM passages WHERE path = ?",
                (path,),
            )
            self._database.execute("DELETE FROM passages WHERE path = ?", (path,))

    def _add_file(self, file: IndexedFile) -> None:
        self._database.execute("INSERT INTO files VALUES (?, ?)", (file.path, file.version))
        for index, (line, page, text) in enumerate(file.passages):
            words = _separate_words(text)
            row = (file.path, line, page, file.vectors and file.vectors[index], text, None if words == text else words)
            passage_id = self._database.execute("INSERT INTO passages VALUES (NULL, ?, ?, ?, ?, ?, ?)", row).lastrowid
            self._database.execute("INSERT INTO terms (rowid, words) VALUES (?, ?)", (passage_id, words))


def _separate_words(text: str) -> str:
    return text if text.isascii() else _UNSPACED_CHARACTER.sub(r" \g<0> ", text)
