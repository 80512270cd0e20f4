"""Converts a docx file to Markdown, with tracked changes accepted.

A docx file has no fixed pages. Word records where it last broke them, and other programs record only explicit breaks.
So pages are numbered only if the breaks that are found agree with the page count in the file's properties.
"""

import re
from collections.abc import Iterator
from xml.etree.ElementTree import Element

from nika.tools.readers.archive import Archive, find_attribute
from nika.tools.readers.pages import IMAGE_MARKER, Page, format_markdown_table, join_blocks

_PAGE_BREAK = "\f"  # XML cannot contain this character
_IGNORED_TAGS = frozenset({"del", "moveFrom", "Fallback", "pPr", "rPr", "instrText", "sdtPr"})
_CHARACTERS = {"tab": "\t", "cr": "\n", "noBreakHyphen": "-", "blip": IMAGE_MARKER, "imagedata": IMAGE_MARKER}
_MAX_STYLE_DEPTH = 20
_BODY_OUTLINE_LEVEL = 9


def read_word_pages(archive: Archive, part_name: str) -> list[Page]:
    """Return the pages of the document `part_name`. Headers come first, and footnotes and footers last."""
    converter = _Converter(archive, part_name)
    body = converter.convert_blocks(archive.parse_part(part_name))
    margins: dict[str, dict[str, None]] = {"header": {}, "footnotes": {}, "endnotes": {}, "footer": {}}
    for kind, target in archive.read_relationships(part_name).values():
        if kind in margins:
            margins[kind][converter.convert_blocks(archive.parse_part(target)).replace(_PAGE_BREAK, "")] = None
    text = join_blocks([*margins["header"], body, *margins["footnotes"], *margins["endnotes"], *margins["footer"]])
    texts = text.split(_PAGE_BREAK)
    if archive.parse_part("docProps/app.xml").findtext("Pages") == str(len(texts)):
        return [Page(number, page_text.strip("\n")) for number, page_text in enumerate(texts, 1)]
    return [Page(None, text.replace(_PAGE_BREAK, "").strip("\n"))]


def _iter_children(element: Element, *tags: str) -> Iterator[Element]:
    """Yield the outermost descendants with one of `tags`, through content controls and other wrappers."""
    for child in element:
        if child.tag in tags:
            yield child
        elif child.tag not in _IGNORED_TAGS:
            yield from _iter_children(child, *tags)


class _Converter:
    def __init__(self, archive: Archive, part_name: str) -> None:
        styles = archive.parse_part(archive.find_related_part(part_name, "styles"))
        self._styles = {style.get("styleId"): style for style in styles.iter("style")}
        self._numbering = archive.parse_part(archive.find_related_part(part_name, "numbering"))
        self._counters: dict[str, dict[int, int]] = {}  # by list, then by level
        self._relationships = archive.read_relationships(part_name)
        self._has_rendered_breaks = b"lastRenderedPageBreak" in archive.read_part(part_name)

    def convert_blocks(self, container: Element) -> str:
        blocks = []
        for element in _iter_children(container, "p", "tbl", "footnote", "endnote"):
            if element.tag == "p":
                blocks.append(self._convert_paragraph(element))
            elif element.tag == "tbl":
                blocks.append(self._convert_table(element))
            elif note := self.convert_blocks(element).strip():
                blocks.append(f"[^{element.tag}-{element.get('id')}]: {note}")
        return "\n\n".join(block for block in blocks if block.strip(" \t\n"))

    def _convert_table(self, table: Element) -> str:
        rows: list[list[str]] = []
        for row in _iter_children(table, "tr"):
            if row.find("trPr/del") is not None:
                continue
            cells = [""] * int(find_attribute(row, "trPr/gridBefore") or 0)
            for cell in _iter_children(row, "tc"):
                merge = cell.find("tcPr/vMerge")
                continues_merge = merge is not None and merge.get("val") != "restart"
                if continues_merge and rows and len(cells) < len(rows[-1]):
                    cells.append(rows[-1][len(cells)].replace(_PAGE_BREAK, ""))
                else:
                    cells.append(self.convert_blocks(cell))
                cells += [""] * (int(find_attribute(cell, "tcPr/gridSpan") or 1) - 1)
            rows.append(cells)
        break_indices = [index for index, cells in enumerate(rows) if _PAGE_BREAK in "".join(cells)]
        rows = [[cell.replace(_PAGE_BREAK, "") for cell in cells] for cells in rows]
        # A table that continues on another page repeats its header there.
        parts = [
            format_markdown_table([rows[0]] * (start > 0) + rows[start:end])
            for start, end in zip([0, *break_indices], [*break_indices, len(rows)], strict=True)
        ]
        return _PAGE_BREAK.join(parts)

    def _convert_paragraph(self, paragraph: Element) -> str:
        text = "".join(self._iter_text(paragraph)).strip(" \t\n")
        properties = list(self._iter_properties(paragraph))
        leading_breaks = text[: len(text) - len(text.lstrip(_PAGE_BREAK))]
        text = text.removeprefix(leading_breaks)
        if text:
            text = self._build_prefix(properties) + text
        if self._has_rendered_breaks:
            return leading_breaks + text
        break_before = _find_property(properties, "pPr/pageBreakBefore")
        if break_before is not None and break_before.get("val") not in ("0", "false"):
            leading_breaks += _PAGE_BREAK
        section = paragraph.find("pPr/sectPr")
        ends_page = section is not None and find_attribute(section, "type") != "continuous"
        return leading_breaks + text + _PAGE_BREAK * ends_page

    def _iter_properties(self, paragraph: Element) -> Iterator[Element]:
        """Yield `paragraph`, its style, and each style that the previous one is based on."""
        yield paragraph
        style_id = find_attribute(paragraph, "pPr/pStyle")
        for _ in range(_MAX_STYLE_DEPTH):
            if (style := self._styles.get(style_id)) is None:
                return
            yield style
            style_id = find_attribute(style, "basedOn")

    def _build_prefix(self, properties: list[Element]) -> str:
        list_id = _find_value(properties, "pPr/numPr/numId")
        level = int(_find_value(properties, "pPr/numPr/ilvl") or 0)
        label = self._build_list_label(list_id, level) if list_id else ""
        style_name = (_find_value(properties, "name") or "").lower()
        outline_level = int(_find_value(properties, "pPr/outlineLvl") or _BODY_OUTLINE_LEVEL)
        if heading := re.fullmatch(r"heading (\d)|title", style_name):
            outline_level = int(heading[1] or 1) - 1
        if outline_level < _BODY_OUTLINE_LEVEL:
            return f"{'#' * min(outline_level + 1, 6)} {label}"
        return "    " * level + label if label else ""

    def _build_list_label(self, list_id: str, level: int) -> str:
        """Count one item of the list, and return its bullet or its number, such as `2.1. `."""
        abstract_id = find_attribute(self._numbering, f"num[@numId='{int(list_id)}']/abstractNumId")
        levels = self._numbering.findall(f"abstractNum[@abstractNumId='{abstract_id}']/lvl")
        if level >= len(levels):
            return ""
        if find_attribute(levels[level], "numFmt") == "bullet":
            return "- "
        counters = {depth: count for depth, count in self._counters.get(list_id, {}).items() if depth <= level}
        self._counters[list_id] = counters | {level: counters.get(level, 0) + 1}

        def format_counter(match: re.Match[str]) -> str:
            depth = min(int(match[1]) - 1, level)
            number = int(find_attribute(levels[depth], "start") or 1) + self._counters[list_id].get(depth, 1) - 1
            return _format_list_number(number, find_attribute(levels[depth], "numFmt") or "")

        label = re.sub(r"%([1-9])", format_counter, find_attribute(levels[level], "lvlText") or "").strip()
        return f"{label} " if label else ""

    def _iter_text(self, element: Element) -> Iterator[str]:
        for child in element:
            match child.tag:
                case "t":
                    yield child.text or ""
                case "br" if child.get("type") == "page":
                    yield "\n" if self._has_rendered_breaks else _PAGE_BREAK
                case "br":
                    yield "\n"
                case "lastRenderedPageBreak":
                    yield _PAGE_BREAK
                case "footnoteReference" | "endnoteReference":
                    yield f"[^{child.tag.removesuffix('Reference')}-{child.get('id')}]"
                case "txbxContent":
                    yield f"\n{self.convert_blocks(child)}\n"
                case "hyperlink" if (link := self._relationships.get(child.get("r:id", ""))) and "://" in link.target:
                    yield f"[{''.join(self._iter_text(child))}]({link.target})"
                case tag if tag in _CHARACTERS:
                    yield _CHARACTERS[tag]
                case tag if tag not in _IGNORED_TAGS:
                    yield from self._iter_text(child)


def _find_property(properties: list[Element], path: str) -> Element | None:
    return next((found for element in properties if (found := element.find(path)) is not None), None)


def _find_value(properties: list[Element], path: str) -> str | None:
    return find_attribute(_find_property(properties, path), ".")


def _format_list_number(number: int, number_format: str) -> str:
    if number_format.endswith("Letter"):
        text = chr(ord("a") + (number - 1) % 26) * ((number - 1) // 26 + 1)
    elif number_format.endswith("Roman") and number < 40:
        text = "x" * (number // 10) + ("", "i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix")[number % 10]
    else:
        return str(number)
    return text.upper() if number_format.startswith("upper") else text
