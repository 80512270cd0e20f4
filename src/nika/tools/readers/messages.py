"""The requests and replies between the engine and a document worker."""

from msgspec import Struct

MEMORY_LIMIT_BYTES = 2 << 30
OUT_OF_MEMORY = f"is damaged, or needs more than the limit of {MEMORY_LIMIT_BYTES >> 30} GiB of memory to read"


class PagesRequest(Struct, frozen=True, tag=True):
    """Asks for the pages in `ranges` as Markdown. By default, for all of them, unless there are over `max_pages`."""

    data: bytes
    path: str
    ranges: list[tuple[int, int | None]] | None = None
    max_pages: int | None = None


class SheetRequest(Struct, frozen=True, tag=True):
    """Asks for the rows of one sheet of a workbook."""

    data: bytes
    path: str
    sheet: str | int | None


type ParseRequest = PagesRequest | SheetRequest


class ParseReply[T](Struct, frozen=True):
    """The result; or `problem`, which continues a sentence that starts with the file's name."""

    result: T | None = None
    problem: str = ""
    is_extra_missing: bool = False
