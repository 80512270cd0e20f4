"""The pages of a document as Markdown, and what every parser needs to build them."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

IMAGE_MARKER = "<!-- image -->"


class DocumentError(Exception):
    """A document cannot be read. The message continues a sentence that starts with the file's name."""


class Page(NamedTuple):
    """A page, a slide or a sheet. `number` is counted from 1, and is None if the file does not record its pages."""

    number: int | None
    text: str

    @property
    def is_only_image(self) -> bool:
        return bool(self.text) and not self.text.replace(IMAGE_MARKER, "").strip()


def describe_image_pages(path: str, pages: list[Page]) -> str | None:
    """Return a sentence that names the `pages` of the file `path` that are only an image, if there are any."""
    if not (image_pages := [page for page in pages if page.is_only_image]):
        return None
    numbers = format_page_ranges(page.number for page in image_pages if page.number)
    location = f"page {numbers} of `{path}`" if numbers else f"`{path}`"
    return f"{location} is only an image, with no text to read"


def format_marker(page: Page) -> str:
    """Return the comment that precedes `page` and gives its number, if it has one."""
    return f"<!-- page {page.number} -->\n\n" if page.number else ""


def format_page(page: Page) -> str:
    """Return the text of `page` as `nika:read` gives it: after its marker, and before a blank line."""
    return f"{format_marker(page)}{page.text}\n\n"


def select_pages(ranges: Sequence[tuple[int, int | None]] | None, page_count: int) -> list[int]:
    """Return the page numbers in `ranges`, in order. A range ends at the last page at the latest."""
    selected: set[int] = set()
    for first, last in ranges or [(1, None)]:
        if ranges and first > page_count:
            raise DocumentError(f"has {page_count} page(s), but `pages` asks for page {first}")
        selected.update(range(first, min(last or page_count, page_count) + 1))
    return sorted(selected)


def format_page_ranges(numbers: Iterable[int]) -> str:
    """Return the ascending `numbers` as a value of `pages`, such as `1-3,7`."""
    ranges: list[list[int]] = []
    for number in numbers:
        if ranges and ranges[-1][1] == number - 1:
            ranges[-1][1] = number
        else:
            ranges.append([number, number])
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in ranges)


def join_blocks(blocks: Iterable[str]) -> str:
    """Return the `blocks` that are not empty, with a blank line between them."""
    return "\n\n".join(block for block in blocks if block.strip())


def format_markdown_table(rows: Sequence[Sequence[str]]) -> str:
    """Return `rows` as a Markdown table, whose header is the first row."""
    width = max(map(len, rows), default=0)

    def iter_lines() -> Iterator[str]:
        for index, cells in enumerate(rows):
            escaped = ["<br>".join(filter(None, cell.strip().splitlines())).replace("|", "\\|") for cell in cells]
            yield f"| {' | '.join(escaped + [''] * (width - len(cells)))} |"
            if index == 0:
                yield "|" + " --- |" * width

    return "\n".join(iter_lines()) if width else ""
