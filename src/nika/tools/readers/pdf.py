"""Extracts the positioned text of a PDF with PDFium."""

import ctypes
import math
import re
import unicodedata
from collections.abc import Iterator

import pypdfium2
from pypdfium2 import raw

from nika.tools.readers.archive import ENCRYPTED
from nika.tools.readers.pages import IMAGE_MARKER, DocumentError, Page, join_blocks
from nika.tools.readers.pdf_layout import Span, convert_spans, find_heading_levels

_SOFT_HYPHEN = "\x02"  # PDFium's character for a hyphen at the end of a line
_WORD = re.compile(rf"[^\s{_SOFT_HYPHEN}]+{_SOFT_HYPHEN}?")
_LIGATURE = re.compile("[\ufb00-\ufb06]")
_MIN_COLUMN_GAP = 0.8  # in font sizes
_MIN_MARKED_IMAGE_SHARE = 0.2  # of the page's area; a smaller image is usually a logo
_MIN_DRAWING_OBJECTS = 20  # a page with this many paths and no text is a drawing, or text converted to outlines


class Pdf:
    """The PDF in `data`. Raises DocumentError if it needs a password."""

    def __init__(self, data: bytes) -> None:
        try:
            self._document = pypdfium2.PdfDocument(data)
        except pypdfium2.PdfiumError as error:
            if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
                raise DocumentError(ENCRYPTED) from None
            raise
        self._document.init_forms()
        self.page_count = len(self._document)

    def read_pages(self, numbers: list[int]) -> list[Page]:
        """Return the pages `numbers` as Markdown."""
        contents = [self._extract_page(number - 1) for number in numbers]
        heading_levels = find_heading_levels(span for spans, _ in contents for span in spans)
        return [
            Page(number, join_blocks([convert_spans(spans, heading_levels), IMAGE_MARKER * has_image]))
            for number, (spans, has_image) in zip(numbers, contents, strict=True)
        ]

    def _extract_page(self, index: int) -> tuple[list[Span], bool]:
        """Return the text of a page, and whether it has an image that is large or is its only content."""
        page = self._document[index]
        if self._document.formenv:  # makes the values of form fields part of the page's text
            page.flatten()
            page.close()
            page = self._document[index]
        spans = list(_iter_spans(page.get_textpage()))
        bounds = [image.get_bounds() for image in page.get_objects([raw.FPDF_PAGEOBJ_IMAGE])]
        if spans:
            image_area = sum((right - left) * (top - bottom) for left, bottom, right, top in bounds)
            has_image = image_area >= _MIN_MARKED_IMAGE_SHARE * math.prod(page.get_size())
        else:
            has_image = bool(bounds) or raw.FPDFPage_CountObjects(page) >= _MIN_DRAWING_OBJECTS
        page.close()
        return spans, has_image


def _iter_spans(text_page: pypdfium2.PdfTextPage) -> Iterator[Span]:
    """Yield the runs of words that share a baseline and have no wide gap, in the order in which they are drawn."""
    handle = text_page.raw
    characters = "".join([chr(raw.FPDFText_GetUnicode(handle, index)) for index in range(text_page.count_chars())])
    span = None
    for match in _WORD.finditer(characters):
        word = _measure_word(handle, match)
        if span is None:
            span = word
        elif (
            span.shares_line(word) and max(word.left - span.right, span.left - word.right) < _MIN_COLUMN_GAP * span.size
        ):
            span = span.extend(word)
        else:
            yield span
            span = word
    if span:
        yield span


def _measure_word(handle: object, match: re.Match[str]) -> Span:
    """Return the word with coordinates along its own baseline, so that a rotated page is laid out like any other."""
    matrix, box = raw.FS_MATRIX(), raw.FS_RECTF()
    x, y = ctypes.c_double(), ctypes.c_double()
    raw.FPDFText_GetMatrix(handle, match.start(), matrix)
    raw.FPDFText_GetCharOrigin(handle, match.start(), x, y)
    raw.FPDFText_GetLooseCharBox(handle, match.end() - 1, box)
    angle = math.atan2(matrix.b, matrix.a)
    cosine, sine = math.cos(angle), math.sin(angle)
    left = x.value * cosine + y.value * sine
    right = max(box.left * cosine, box.right * cosine) + max(box.bottom * sine, box.top * sine)
    size = abs(raw.FPDFText_GetFontSize(handle, match.start())) * math.hypot(matrix.c, matrix.d)
    baseline = y.value * cosine - x.value * sine
    return Span(_normalize_word(match[0]), min(left, right), max(left, right), baseline, round(size * 2) / 2)


def _normalize_word(text: str) -> str:
    if not text.isascii():
        text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")  # PDFium returns UTF-16 code units
        text = _LIGATURE.sub(lambda ligature: unicodedata.normalize("NFKC", ligature[0]), text)
    return text.replace(_SOFT_HYPHEN, "-").replace("\0", "\ufffd")
