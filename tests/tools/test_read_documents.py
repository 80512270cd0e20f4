"""nika:read on documents. scripts/make_sample_documents.py wrote those in documents/ with LibreOffice."""

import io
import zipfile
from pathlib import Path

import pytest
from support.builtins import Builtins

SAMPLE_DIRECTORY = Path(__file__).parent / "documents"
call = Builtins(SAMPLE_DIRECTORY)
SALES_TABLE = """\
| Region | Note | Amount |
| --- | --- | --- |
| North | The new workshop opened late, so the first orders left in the spring | 1,200.50 |
| South |  | 80.00 |
"""


def read_sample(name):
    return (SAMPLE_DIRECTORY / name).read_bytes()


def edit_archive(name, replacements):
    """Return the sample `name` with each part in `replacements` passed through its function."""
    output = io.BytesIO()
    with zipfile.ZipFile(SAMPLE_DIRECTORY / name) as source, zipfile.ZipFile(output, "w") as target:
        for part_name in source.namelist():
            target.writestr(part_name, replacements.get(part_name, bytes)(source.read(part_name)))
    return output.getvalue()


def build_word_document(directory, body, page_count=1):
    """Write a docx file with the XML `body`, for markup that only Word writes. Return its name."""
    replacements = {
        "word/document.xml": lambda xml: (
            xml[: xml.index(b"<w:body>")] + f"<w:body>{body}</w:body></w:document>".encode()
        ),
        "docProps/app.xml": lambda _: f"<Properties><Pages>{page_count}</Pages></Properties>".encode(),
    }
    (directory / "word.docx").write_bytes(edit_archive("report.docx", replacements))
    return "word.docx"


@pytest.mark.parametrize("name", ["report.pdf", "report.docx"])
@pytest.mark.parametrize(
    "expected",
    [
        "# Annual report\n",
        "\n## Goals\n",
        "\n- Ship on Mondays\n",
        "\n2. Improve\n",
        "Zürich to keep up with the orders",
        SALES_TABLE,
    ],
    ids=["title", "heading", "bullet", "number", "paragraph", "table"],
)
def test_structure_is_kept(name, expected):
    assert expected in call("read", path=name)


@pytest.mark.parametrize("pages", [2, "2", "2-", "2-9"])
def test_pages_selects_pages(pages):
    assert call("read", path="report.pdf", pages=pages).startswith("<!-- page 2 -->\n\n")


def test_slides_have_titles_lists_notes_and_tables():
    assert call("read", path="slides.pptx", pages="1-2") == (
        "<!-- page 1 -->\n\n# Goals\n\n- Repair kettles\n- Ship on Mondays\n\nNotes: Mention the workshop.\n\n"
        "<!-- page 2 -->\n\n# Sales\n\n| Region | Amount |\n| --- | --- |\n| North | 1200 |\n"
    )


def test_each_sheet_is_a_page():
    expected = "<!-- page 2 -->\n\n# Notes\n\n| Note | Ratio |\n| --- | --- |\n| 007 | #DIV/0! |\n"
    assert call("read", path="orders.xlsx", pages=2) == expected


def test_offset_and_limit_count_lines_of_the_markdown():
    assert call("read", path="report.pdf", offset=3, limit=1) == "# Annual report\n"


def test_content_identifies_a_document_without_a_suffix(tmp_path):
    (tmp_path / "download").write_bytes(read_sample("report.docx"))
    assert SALES_TABLE in Builtins(tmp_path)("read", path="download")


def test_tracked_changes_are_accepted_and_content_controls_are_read(tmp_path):
    body = (
        "<w:sdt><w:sdtContent><w:p><w:del><w:r><w:delText>30</w:delText></w:r></w:del>"
        "<w:ins><w:r><w:t>14 days</w:t></w:r></w:ins></w:p></w:sdtContent></w:sdt>"
    )
    assert Builtins(tmp_path)("read", path=build_word_document(tmp_path, body)) == "<!-- page 1 -->\n\n14 days\n"


def test_word_pages_follow_the_breaks_that_word_recorded(tmp_path):
    body = "<w:p><w:r><w:t>One</w:t><w:lastRenderedPageBreak/><w:t>Two</w:t></w:r></w:p>"
    path = build_word_document(tmp_path, body, page_count=2)
    assert Builtins(tmp_path)("read", path=path, pages=2) == "<!-- page 2 -->\n\nTwo\n"


def test_word_pages_are_not_guessed(tmp_path):
    path = build_word_document(tmp_path, "<w:p><w:r><w:t>Long text</w:t></w:r></w:p>", page_count=3)
    assert "does not record where its pages end" in Builtins(tmp_path).get_error("read", path=path, pages=1)


@pytest.mark.parametrize(
    ("name", "args", "expected_message"),
    [
        ("encrypted.pdf", {}, "`encrypted.pdf` is encrypted"),
        ("scanned.pdf", {}, "page 2 of `scanned.pdf` is only an image"),
        ("scanned.pdf", {}, '`infer.vision`, or read the rest with `pages: "1"`'),
        ("slides.pptx", {}, "page 3 of `slides.pptx` is only an image"),
        ("report.pdf", {"pages": "1,3"}, "has 2 page(s), but `pages` asks for page 3"),
        ("report.pdf", {"pages": "2-1"}, "ascending ranges"),
        ("orders.csv", {"pages": 1}, "plain text, which has no pages"),
    ],
)
def test_unreadable_selection_names_the_cause(name, args, expected_message):
    assert expected_message in call.get_error("read", path=name, **args)


@pytest.mark.parametrize(
    ("name", "content", "expected_message"),
    [
        ("cut.pdf", read_sample("report.pdf")[:3000], "is damaged"),
        ("cut.docx", read_sample("report.docx")[:3000], "is damaged"),
        ("cut.xlsx", edit_archive("orders.xlsx", {"xl/worksheets/sheet1.xml": lambda xml: xml[:1500]}), "is damaged"),
        ("login.pdf", b"<!DOCTYPE html>", "it starts with b'<!DOCTYPE html>'"),
        ("empty.docx", b"", "it is empty"),
        ("locked.docx", read_sample("orders.xls")[:512] + "EncryptedPackage".encode("utf-16-le"), "is encrypted"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unreadable_file_names_the_cause(tmp_path, name, content, expected_message):
    (tmp_path / name).write_bytes(content)
    assert expected_message in Builtins(tmp_path).get_error("read", path=name)


def test_archive_that_expands_too_far_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "large.docx", "w") as archive:
        archive.writestr("word/document.xml", "")
        archive.getinfo("word/document.xml").file_size = 1 << 30
    assert "expands to 1,024 MiB" in Builtins(tmp_path).get_error("read", path="large.docx")


def test_oversized_file_is_refused(tmp_path):
    with (tmp_path / "large.pdf").open("wb") as file:
        file.truncate(65 << 20)
    assert "the limit for a file is 64 MiB" in Builtins(tmp_path).get_error("read", path="large.pdf")


def test_search_gives_the_page_and_the_line_that_read_gives(tmp_path):
    (tmp_path / "report.pdf").write_bytes(read_sample("report.pdf"))
    (tmp_path / "~$report.docx").write_bytes(b"\x04lock")
    call = Builtins(tmp_path)
    hit = call("search", query="how long do refunds take?", path=".")[0]
    assert hit["page"] == 2
    assert call("read", path=hit["path"], offset=hit["line"]).startswith(hit["text"])


@pytest.mark.parametrize("name", ["encrypted.pdf", "scanned.pdf"])
def test_search_names_an_unreadable_document_and_exclude(tmp_path, name):
    (tmp_path / name).write_bytes(read_sample(name))
    call = Builtins(tmp_path)
    assert f"add `./{name}` to `exclude`" in call.get_error("search", query="letter", path=".")
    assert call("search", query="letter", path=".", exclude=[f"./{name}"]) == []
