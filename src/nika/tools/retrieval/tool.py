"""nika:search."""

from importlib.util import find_spec
from typing import Any

from nika.catalog.tools.decisions import EMBEDDED_MODEL
from nika.tools.context import ToolContext
from nika.tools.files.search import build_search_error
from nika.tools.retrieval.corpus import Corpus


async def search_files(args: dict[str, Any], context: ToolContext) -> list[dict[str, Any]]:
    """Return `{path, line, page, text, score}` for the `top_k` passages under `path` that best match `query`."""
    path, exclude = args.get("path", "."), args.get("exclude", [])
    exclude = [exclude] if isinstance(exclude, str) else exclude
    key = (Corpus, path, *exclude, context.effect.permits)
    corpus = context.resources.get_or_create(key, lambda: _create_corpus(path, exclude, context))
    try:
        return await corpus.search(args["query"], args.get("top_k", 8), context)
    except OSError as error:
        raise build_search_error("NIKA-BUILTIN-SEARCH-002", error, path, context.file_guard.root) from None


def _create_corpus(path: str, exclude: list[str], context: ToolContext) -> Corpus:
    if find_spec("onnxruntime") is None:
        return Corpus(path, exclude, None, context)
    from nika.tools.decisions.backends import get_embedded_backend
    from nika.tools.retrieval.vectors import VectorRanker

    return Corpus(path, exclude, VectorRanker(get_embedded_backend(EMBEDDED_MODEL, context)), context)
