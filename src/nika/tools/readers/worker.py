"""Parses one document in a worker process. It imports only the parser that the document needs."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Struct

from nika.tools.readers.archive import ENCRYPTED, Archive
from nika.tools.readers.formats import OLE_MAGIC_NUMBER, ZIP_MAGIC_NUMBER, is_pdf
from nika.tools.readers.messages import (
    OUT_OF_MEMORY,
    PagesRequest,
    ParseReply,
    ParseRequest,
    SheetRequest,
)
from nika.tools.readers.pages import DocumentError, Page, select_pages

if TYPE_CHECKING:
    from nika.tools.readers.workbook import Workbook

_MAX_TEXT_CHARACTERS = 64 << 20
_UNSUPPORTED = "is not a PDF, docx, pptx, xlsx or ods file. Save it in one of these formats"


class _Document(Struct, frozen=True):
    """An opened file. Its pages are read on request, so that `pages` bounds the work for a PDF or a workbook."""

    page_count: int | None  # None if the file does not record its pages
    read_pages: Callable[[list[int]], list[Page]]
    workbook: Workbook | None = None


def handle_request(data: bytes) -> bytes:
    """Return the encoded `ParseReply` for an encoded `ParseRequest`."""
    request = msgspec.msgpack.decode(data, type=ParseRequest)
    reply: ParseReply[None]
    try:
        return msgspec.json.encode(ParseReply(_parse_document(request)))
    except ModuleNotFoundError:
        reply = ParseReply(is_extra_missing=True)
    except DocumentError as error:
        reply = ParseReply(problem=str(error))
    except MemoryError:
        reply = ParseReply(problem=OUT_OF_MEMORY)
    except Exception as error:  # a parser may raise anything for a malformed file
        reply = ParseReply(problem=f"is damaged ({str(error)[:200].rstrip('.')}). Save or download it again")
    return msgspec.json.encode(reply)


def _parse_document(request: PagesRequest | SheetRequest) -> Any:
    document = _open_document(request.data, request.path)
    if isinstance(request, SheetRequest):
        if document.workbook is None:
            raise DocumentError("is a document, not a table. Read it with nika:read")
        return document.workbook.read_selected_sheet(request.sheet)
    if document.page_count is None and request.ranges:
        raise DocumentError("does not record where its pages end. Replace `pages` with `offset` and `limit`")
    numbers = [1] if document.page_count is None else select_pages(request.ranges, document.page_count)
    if request.max_pages and len(numbers) > request.max_pages:
        raise DocumentError(f"has {len(numbers):,} pages, and the limit is {request.max_pages}. Split it")
    pages = document.read_pages(numbers)
    if sum(len(page.text) for page in pages) > _MAX_TEXT_CHARACTERS:
        raise DocumentError(f"has over {_MAX_TEXT_CHARACTERS >> 20} MiB of text. Select a part of it with `pages`")
    return pages


def _open_document(data: bytes, path: str) -> _Document:
    if is_pdf(data, path):
        from nika.tools.readers.pdf import Pdf

        pdf = Pdf(data)
        return _Document(pdf.page_count, pdf.read_pages)
    if data.startswith(ZIP_MAGIC_NUMBER):
        return _open_archive(data)
    if not data.startswith(OLE_MAGIC_NUMBER):
        cause = f"it starts with {data[:16]!r}" if data else "it is empty"
        raise DocumentError(f"is damaged, or is not what its suffix says ({cause}). Download it again, or rename it")
    if "EncryptedPackage".encode("utf-16-le") in data:
        raise DocumentError(ENCRYPTED)
    raise DocumentError("is in the format of Office 97. Save it as docx, pptx or xlsx")


def _open_archive(data: bytes) -> _Document:
    archive = Archive(data)
    part_name = archive.find_related_part("", "officeDocument")
    if part_name == "xl/workbook.xml" or archive.read_part("mimetype").endswith(b".spreadsheet"):
        return _open_workbook(data, archive)
    if part_name not in archive.names or not part_name.endswith(".xml"):
        raise DocumentError(_UNSUPPORTED)
    if part_name.startswith("ppt/"):
        from nika.tools.readers.slides import read_slides

        pages = read_slides(archive, part_name)
    else:
        from nika.tools.readers.word import read_word_pages

        pages = read_word_pages(archive, part_name)
    page_count = None if pages and pages[0].number is None else len(pages)
    return _Document(page_count, lambda numbers: [pages[number - 1] for number in numbers])


def _open_workbook(data: bytes, archive: Archive) -> _Document:
    from nika.tools.readers.workbook import Workbook

    workbook = Workbook(data, archive)

    def read_pages(numbers: list[int]) -> list[Page]:
        return [Page(number, workbook.format_sheet(workbook.visible_names[number - 1])) for number in numbers]

    return _Document(len(workbook.visible_names), read_pages, workbook)
