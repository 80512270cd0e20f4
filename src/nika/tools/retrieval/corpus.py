"""The permitted files under one path, with their index kept up to date.

Invariants:
- Only a file that the permits allow is ever indexed, and the file of each result is checked just before it is returned.
- The files are listed again after any effect of the run that may write. Otherwise a listing is reused for
  `_LISTING_LIFETIME_SECONDS`, because checking 10,000 files takes longer than a query.
"""

import asyncio
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from hashlib import sha256
from itertools import batched
from time import monotonic
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from nika.language.values import to_json
from nika.tools.context import ToolContext
from nika.tools.files.search import list_files
from nika.tools.offloading import PeriodicYielder
from nika.tools.retrieval.file_text import read_passages
from nika.tools.retrieval.index import IndexedFile, SearchIndex

if TYPE_CHECKING:
    from nika.tools.retrieval.vectors import VectorRanker

_INDEX_VERSION = 1  # increment it when passages or the schema change
_LISTING_LIFETIME_SECONDS = 1.0
_FILES_PER_TRANSACTION = 256
_CANDIDATE_COUNT = 100  # from each ranking
_FUSION_CONSTANT = 60  # of reciprocal rank fusion (Cormack, Clarke and Buettcher, 2009)


class Corpus:
    """The files under `path` that the permits of `context` allow, without those that match `exclude`."""

    def __init__(self, path: str, exclude: list[str], vectors: VectorRanker | None, context: ToolContext) -> None:
        self._path = path
        self._exclude = exclude
        self._vectors = vectors
        self._root = context.project.root
        identity = (_INDEX_VERSION, path, exclude, context.effect.permits.read, vectors is not None)
        self._name = sha256(to_json(identity)).hexdigest()[:32]
        self._executor = ThreadPoolExecutor(1, "nika-search")
        self._lock = asyncio.Lock()
        self._real_paths: dict[str, str] = {}  # by display path
        self._versions: dict[str, str] = {}  # by display path
        self._directories: set[str] = set()
        self._write_count = -1
        self._expiry_time = 0.0
        self._revision: tuple[int, int] | None = None

    async def aclose(self) -> None:
        if "_index" in self.__dict__:
            self._executor.submit(self._index.close)
        self._executor.shutdown(wait=False)

    async def search(self, query: str, top_k: int, context: ToolContext) -> list[dict[str, Any]]:
        """Return the `top_k` best passages for `query`."""
        async with self._lock:
            if context.effect.write_count != self._write_count or monotonic() > self._expiry_time:
                await self._refresh(context)
            hits = await self._find_hits(query, top_k)
            if not all(self._is_current(hit["path"]) for hit in hits):
                await self._refresh(context)
                hits = [hit for hit in await self._find_hits(query, top_k) if self._is_current(hit["path"])]
            context.read_paths.update(self._directories, (self._real_paths[hit["path"]] for hit in hits))
            return hits

    @cached_property
    def _index(self) -> SearchIndex:
        return SearchIndex(self._root, self._name)

    async def _run_on_thread[T](self, function: Callable[[SearchIndex], T]) -> T:
        return await asyncio.wrap_future(self._executor.submit(lambda: function(self._index)))

    def _is_current(self, path: str) -> bool:
        return path in self._versions and _get_version(self._real_paths[path]) == self._versions[path]

    async def _refresh(self, context: ToolContext) -> None:
        """List the files, and index those that are new or changed."""
        self._expiry_time = 0.0
        self._directories = set()
        self._real_paths = dict(
            await list_files(self._path, replace(context, read_paths=self._directories), self._exclude)
        )
        versions = {path: _get_version(real_path) for path, real_path in self._real_paths.items()}
        if self._path in versions:
            os.stat(self._real_paths[self._path])  # a missing `path` is an error, and not an empty corpus
        self._versions = {path: version for path, version in versions.items() if version}
        indexed_versions = await self._run_on_thread(SearchIndex.get_versions)
        if removed_paths := indexed_versions.keys() - self._versions.keys():
            await self._run_on_thread(lambda index: index.update_files((), removed_paths))
        changed_paths = [path for path, version in self._versions.items() if indexed_versions.get(path) != version]
        for paths in batched(changed_paths, _FILES_PER_TRANSACTION, strict=False):
            await self._index_files(paths, context)
        self._write_count = context.effect.write_count
        self._expiry_time = monotonic() + _LISTING_LIFETIME_SECONDS

    async def _index_files(self, paths: tuple[str, ...], context: ToolContext) -> None:
        files, yielder = [], PeriodicYielder()
        for path in paths:
            passages = await read_passages(path, self._real_paths[path], context)
            files.append(IndexedFile(path, self._versions[path], passages))
            await yielder.yield_if_due()
        if self._vectors:
            files = await self._vectors.add_vectors(files)
        await self._run_on_thread(lambda index: index.update_files(files))

    async def _find_hits(self, query: str, top_k: int) -> list[dict[str, Any]]:
        candidate_count = max(_CANDIDATE_COUNT, top_k)
        rankers = [self._run_on_thread(lambda index: index.rank_passages(query, candidate_count))]
        if self._vectors:
            await self._run_on_thread(self._load_vectors)
            rankers.append(self._vectors.rank_passages(query, candidate_count))
        scores = _fuse_rankings(await asyncio.gather(*rankers))
        best_ids = sorted(scores, key=lambda passage_id: -scores[passage_id])[:top_k]
        passages = await self._run_on_thread(lambda index: [index.find_passage(id) for id in best_ids])
        return [
            {"path": found[0], **found[1]._asdict(), "score": round(scores[passage_id], 6)}
            for passage_id, found in zip(best_ids, passages, strict=True)
            if found
        ]

    def _load_vectors(self, index: SearchIndex) -> None:
        if self._vectors and (revision := index.get_revision()) != self._revision:
            self._vectors.set_vectors(index.list_vectors())
            self._revision = revision


def _get_version(real_path: str) -> str | None:
    """Return a string that changes with the file's content, or None if the file is gone."""
    try:
        status = os.stat(real_path)
    except OSError:
        return None
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def _fuse_rankings(rankings: list[list[int]]) -> dict[int, float]:
    """Return a score for each passage id, which is 1 for a passage that is first in every ranking."""
    scores: dict[int, float] = {}
    for ranking in rankings:
        for rank, passage_id in enumerate(ranking):
            score = (_FUSION_CONSTANT + 1) / (_FUSION_CONSTANT + 1 + rank) / len(rankings)
            scores[passage_id] = scores.get(passage_id, 0.0) + score
    return scores
