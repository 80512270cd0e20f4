"""Reads the passages of one file."""

import asyncio
import os

from nika.errors import NikaError
from nika.language.protected_paths import get_protection
from nika.tools.context import ToolContext
from nika.tools.files.content import open_regular_file, read_limited
from nika.tools.files.search import read_searchable_text
from nika.tools.readers.formats import DOCUMENT_SUFFIXES
from nika.tools.readers.pages import Page, describe_image_pages, format_marker, format_page
from nika.tools.retrieval.passages import Passage, split_passages

_COMPANION_PREFIXES = ("~$", "._")  # Office's lock files and macOS's metadata files have their document's suffix


async def read_passages(path: str, real_path: str, context: ToolContext) -> list[Passage]:
    """Return the passages of the file `path`. A binary file has none, and a credential file is never indexed.

    Raises:
        NikaError: `path` is a document that `nika:read` could not read either.
    """
    if get_protection("read", real_path):
        return []
    if not path.lower().endswith(DOCUMENT_SUFFIXES):
        data = read_searchable_text(real_path)
        return list(split_passages(data.decode())) if data else []
    if os.path.basename(path).startswith(_COMPANION_PREFIXES):
        return []
    passages: list[Passage] = []
    line = 1  # lines are those of the Markdown that nika:read gives
    for page in await _read_document(path, real_path):
        passages += split_passages(page.text, page.number, line + format_marker(page).count("\n"))
        line += format_page(page).count("\n")
    return passages


async def _read_document(path: str, real_path: str) -> list[Page]:
    from nika.tools.readers.client import read_pages
    from nika.tools.readers.messages import PagesRequest

    advice = f"To search without it, add `{path}` to `exclude`"
    with open_regular_file(real_path) as file:
        data = await asyncio.to_thread(read_limited, file)
    try:
        pages = await read_pages(PagesRequest(data, path))
    except NikaError as error:
        raise NikaError(error.code, f"cannot index `{path}`: {error.message}. {advice}") from None
    if problem := describe_image_pages(path, pages):
        raise NikaError("NIKA-BUILTIN-READ-005", f"{problem}. {advice}")
    return pages
