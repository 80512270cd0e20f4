"""Recognizes a document by its first bytes, without importing a parser."""

ZIP_MAGIC_NUMBER = b"PK\x03\x04"
OLE_MAGIC_NUMBER = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1"  # Office 97 files, and encrypted files of any later version
DOCUMENT_SUFFIXES = (".pdf", ".docx", ".pptx", ".xlsx", ".xlsm", ".ods")
_PDF_MAGIC_NUMBER = b"%PDF-"
_MAX_PDF_PREFIX_BYTES = 1024  # readers accept this much before the header


def is_pdf(data: bytes, path: str) -> bool:
    """Return whether `data`, the content of the file `path`, starts as a PDF does."""
    has_suffix = path.lower().endswith(".pdf")
    return data.startswith(_PDF_MAGIC_NUMBER) or (has_suffix and _PDF_MAGIC_NUMBER in data[:_MAX_PDF_PREFIX_BYTES])


def is_document(data: bytes, path: str) -> bool:
    """Return whether the file `path`, with the content `data`, needs a parser or is named as if it did."""
    magic_numbers = (_PDF_MAGIC_NUMBER, OLE_MAGIC_NUMBER)
    return data.startswith(magic_numbers) or path.lower().endswith(DOCUMENT_SUFFIXES) or _is_office_archive(data)


def _is_office_archive(data: bytes) -> bool:
    """A ZIP archive stores the names of its members uncompressed."""
    markers = (b"word/document", b"ppt/presentation.xml", b"xl/workbook.", b"application/vnd.oasis.opendocument.")
    return data.startswith(ZIP_MAGIC_NUMBER) and any(marker in data for marker in markers)
