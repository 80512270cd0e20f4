"""Ranks passages by the similarity of their embeddings to a query's. It needs the `embedded` extra."""

import numpy as np

from nika.tools.decisions.embedded import EmbeddedBackend
from nika.tools.retrieval.index import IndexedFile


class VectorRanker:
    """The vectors of one index, in memory."""

    def __init__(self, backend: EmbeddedBackend) -> None:
        self._backend = backend
        self._passage_ids = np.empty(0, np.int64)
        self._matrix = np.empty((0, 0), np.float32)

    async def add_vectors(self, files: list[IndexedFile]) -> list[IndexedFile]:
        """Return `files` with the vector of each passage."""
        texts = [passage.text for file in files for passage in file.passages]
        embeddings = iter(await self._backend.run_on_thread(lambda: self._backend.store.get_embeddings(texts)))
        return [file._replace(vectors=[next(embeddings).vector.tobytes() for _ in file.passages]) for file in files]

    def set_vectors(self, rows: list[tuple[int, bytes]]) -> None:
        """Replace the vectors with `rows`, each a passage id and its serialized vector."""
        self._passage_ids = np.array([passage_id for passage_id, _ in rows], np.int64)
        values = np.frombuffer(b"".join(vector for _, vector in rows), np.float32)
        self._matrix = values.reshape(len(rows), -1 if rows else 0)

    async def rank_passages(self, query: str, limit: int) -> list[int]:
        """Return the ids of the `limit` passages that are nearest to `query`, or none if the encoder cannot read it."""
        return await self._backend.run_on_thread(lambda: self._rank_passages(query, limit))

    def _rank_passages(self, query: str, limit: int) -> list[int]:
        if not len(self._matrix):
            return []
        encoder = self._backend.encoder
        (embedding,) = encoder.encode([query])
        if not embedding.is_in_vocabulary:
            return []
        distances = encoder.compute_distances(self._matrix, embedding.vector)
        nearest = np.argpartition(distances, min(limit, len(distances)) - 1)[:limit]
        passage_ids: list[int] = self._passage_ids[nearest[np.argsort(distances[nearest], kind="stable")]].tolist()
        return passage_ids
