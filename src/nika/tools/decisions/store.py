"""What decision steps keep between runs, in `.nika/decisions/store.db`: embeddings, fits and a chat model's answers.

Everything is keyed by a hash of all that it depends on, so nothing stale is found. No text is stored. Deleting the
file costs only the time and the calls to compute its content again.
"""

import sqlite3
from collections.abc import Iterable, Sequence
from functools import cached_property
from hashlib import sha256

import numpy as np

from nika.storage.database import open_database, write_transaction
from nika.storage.layout import StateDirectory
from nika.tools.decisions.encoder import Array, Embedding, Encoder

_MAX_FITS = 16
_ENCODING_BLOCK_SIZE = 1024  # texts between two commits, so that an interrupted run keeps most of its work
_MIGRATIONS = (
    (
        "CREATE TABLE embeddings (key BLOB PRIMARY KEY, vector BLOB, token_count, is_in_vocabulary)",
        "CREATE TABLE fits (key BLOB PRIMARY KEY, content BLOB)",
        """CREATE TABLE answers (
            id INTEGER PRIMARY KEY AUTOINCREMENT, question TEXT, embedding_key BLOB, content BLOB,
            UNIQUE (question, embedding_key)
        )""",
    ),
)


class DecisionStore:
    """The store of the project at `root`, for one encoder. It blocks, and is not thread-safe."""

    def __init__(self, root: str, encoder: Encoder) -> None:
        self._root = root
        self._encoder = encoder

    @cached_property
    def _database(self) -> sqlite3.Connection:
        directory = StateDirectory(self._root).ensure_directory("decisions")
        return open_database(f"{directory}/store.db", _MIGRATIONS, is_durable=False)

    def close(self) -> None:
        if "_database" in self.__dict__:
            self._database.close()

    def _compute_key(self, text: str) -> bytes:
        return sha256(f"{self._encoder.digest}{text}".encode(errors="replace")).digest()

    def get_embeddings(self, texts: Sequence[str]) -> list[Embedding]:
        """Return the embedding of each text, encoding and storing those that are missing."""
        embeddings = {text: self._find_embedding(text) for text in texts}
        missing = [text for text, embedding in embeddings.items() if embedding is None]
        for start in range(0, len(missing), _ENCODING_BLOCK_SIZE):
            block = missing[start : start + _ENCODING_BLOCK_SIZE]
            encoded = dict(zip(block, self._encoder.encode(block), strict=True))
            rows = [(self._compute_key(text), vector.tobytes(), *rest) for text, (vector, *rest) in encoded.items()]
            with write_transaction(self._database):
                self._database.executemany("INSERT OR IGNORE INTO embeddings VALUES (?, ?, ?, ?)", rows)
            embeddings |= encoded
        return [embedding for text in texts if (embedding := embeddings[text])]

    def _find_embedding(self, text: str) -> Embedding | None:
        query = "SELECT vector, token_count, is_in_vocabulary FROM embeddings WHERE key = ?"
        row = self._database.execute(query, (self._compute_key(text),)).fetchone()
        return Embedding(np.frombuffer(row[0], np.float32), row[1], bool(row[2])) if row else None

    def find_fit(self, key: str) -> bytes | None:
        """Return the serialized fit that was saved under `key` with this encoder, if there is one."""
        row = self._database.execute("SELECT content FROM fits WHERE key = ?", (self._compute_key(key),)).fetchone()
        return row[0] if row else None

    def save_fit(self, key: str, content: bytes) -> None:
        """Store a serialized fit, and remove the oldest beyond `_MAX_FITS`."""
        with write_transaction(self._database):
            self._database.execute("INSERT OR REPLACE INTO fits VALUES (?, ?)", (self._compute_key(key), content))
            self._database.execute("DELETE FROM fits WHERE rowid <= last_insert_rowid() - ?", (_MAX_FITS,))

    def get_last_answer_id(self) -> int:
        """Return the id of the latest answer. Later answers have higher ids."""
        last_id: int = self._database.execute("SELECT coalesce(max(id), 0) FROM answers").fetchone()[0]
        return last_id

    def find_answer(self, question: str, text: str) -> bytes | None:
        """Return the serialized answer to `question` about `text`, if there is one."""
        query = "SELECT content FROM answers WHERE question = ? AND embedding_key = ?"
        row = self._database.execute(query, (question, self._compute_key(text))).fetchone()
        return row[0] if row else None

    def list_answers(self, question: str, last_id: int, limit: int) -> list[tuple[Array, bytes]]:
        """Return the vector and the serialized answer of the `limit` latest answers to `question`, up to `last_id`."""
        query = """
            SELECT vector, content FROM answers JOIN embeddings ON key = embedding_key
            WHERE question = ? AND id <= ? ORDER BY id DESC LIMIT ?
        """
        rows = self._database.execute(query, (question, last_id, limit))
        return [(np.frombuffer(vector, np.float32), content) for vector, content in rows]

    def save_answers(self, question: str, answers: Iterable[tuple[str, bytes]]) -> None:
        """Store each text's serialized answer to `question`, unless it has one."""
        rows = [(question, self._compute_key(text), content) for text, content in answers]
        with write_transaction(self._database):
            self._database.executemany("INSERT OR IGNORE INTO answers VALUES (NULL, ?, ?, ?)", rows)
