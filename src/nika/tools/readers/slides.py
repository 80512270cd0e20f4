"""Converts a pptx file to Markdown, with one page for each slide."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element

from nika.tools.readers.archive import Archive, find_attribute
from nika.tools.readers.pages import IMAGE_MARKER, Page, format_markdown_table, join_blocks

_TITLE_TYPES = ("title", "ctrTitle")
_BULLETED_TYPES = ("body", "obj")  # the placeholders whose paragraphs have bullets unless they say otherwise
_IGNORED_TYPES = ("sldNum", "sldImg")


def read_slides(archive: Archive, part_name: str) -> list[Page]:
    """Return the slides of the presentation `part_name`, each with its title first and its notes last."""
    relationships = archive.read_relationships(part_name)
    slide_ids = archive.parse_part(part_name).findall("sldIdLst/sldId")
    return [
        Page(number, _convert_slide(archive, relationships[slide_id.get("r:id", "")].target))
        for number, slide_id in enumerate(slide_ids, 1)
    ]


def _convert_slide(archive: Archive, name: str) -> str:
    shapes = sorted(_iter_shapes(archive.parse_part(name)), key=lambda shape: _get_type(shape) not in _TITLE_TYPES)
    blocks = [_convert_shape(archive, name, shape) for shape in shapes]
    note_shapes = _iter_shapes(archive.parse_part(archive.find_related_part(name, "notesSlide")))
    if notes := join_blocks(_get_text(shape) for shape in note_shapes if _get_type(shape) == "body"):
        blocks.append(f"Notes: {notes}")
    return join_blocks(blocks)


def _iter_shapes(element: Element) -> Iterator[Element]:
    for child in element:
        if child.tag in ("sp", "pic", "graphicFrame"):
            yield child
        elif child.tag != "Fallback":
            yield from _iter_shapes(child)


def _get_type(shape: Element) -> str | None:
    """Return the type of the placeholder that `shape` fills, or None if it fills none."""
    placeholder = shape.find("*/nvPr/ph")
    return None if placeholder is None else placeholder.get("type", "obj")


def _convert_shape(archive: Archive, slide_name: str, shape: Element) -> str:
    if (table := shape.find(".//tbl")) is not None:
        return format_markdown_table([list(map(_get_text, row.iter("tc"))) for row in table.iter("tr")])
    if diagram_id := find_attribute(shape, ".//relIds", "r:dm"):  # SmartArt keeps its text in another part
        return _get_text(archive.parse_part(archive.read_relationships(slide_name)[diagram_id].target))
    if shape.tag != "sp":
        return IMAGE_MARKER
    placeholder_type = _get_type(shape)
    if placeholder_type in _TITLE_TYPES and (title := " ".join(_get_text(shape).split())):
        return f"# {title}"
    if placeholder_type in _IGNORED_TYPES:
        return ""
    return "\n".join(_iter_lines(shape, has_default_bullets=placeholder_type in _BULLETED_TYPES))


def _iter_lines(shape: Element, *, has_default_bullets: bool) -> Iterator[str]:
    counters: dict[int, int] = {}  # by level
    for paragraph in shape.iter("p"):
        if not (text := _get_text(paragraph)):
            continue
        level = int(find_attribute(paragraph, "pPr", "lvl") or 0)
        counters = {depth: count for depth, count in counters.items() if depth <= level}
        if (numbering := paragraph.find("pPr/buAutoNum")) is not None:
            counters[level] = counters.get(level, int(numbering.get("startAt", 1)) - 1) + 1
            yield f"{'    ' * level}{counters[level]}. {text}"
        elif paragraph.find("pPr/buChar") is not None or (has_default_bullets and paragraph.find("pPr/buNone") is None):
            yield f"{'    ' * level}- {text}"
        else:
            yield text


def _get_text(element: Element) -> str:
    parts = (
        "\n" if child.tag != "t" else child.text or "" for child in element.iter() if child.tag in ("t", "br", "p")
    )
    return "".join(parts).strip()
