"""Writes the sample documents of the tests and examples with LibreOffice: `python scripts/make_sample_documents.py`.

The results are committed, so that only a change to this script needs `soffice`. Every business in them is fictional.
"""

import json
import struct
import subprocess
import zlib
from base64 import b64encode
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).parent.parent
TEST_DIRECTORY = ROOT / "tests/tools/documents"
EXAMPLE_DIRECTORY = ROOT / "src/nika/examples"
NAMESPACES = " ".join(
    f'xmlns:{prefix}="urn:oasis:names:tc:opendocument:xmlns:{name}"'
    for prefix, name in {
        **{name: f"{name}:1.0" for name in ("office", "table", "text", "style", "presentation")},
        "number": "datastyle:1.0",
        "draw": "drawing:1.0",
        "svg": "svg-compatible:1.0",
        "of": "of:1.2",
    }.items()
)
PAGE_BREAK = 'style="page-break-before: always"'

REPORT = f"""
<h1>Annual report</h1>
<p>Example Works sold more kettles in every quarter of the year, and it opened a second workshop in Zürich to keep up
with the orders that arrived during the winter.</p>
<h2>Goals</h2>
<ul><li>Repair every kettle</li><li>Ship on Mondays</li></ul>
<ol><li>Measure</li><li>Improve</li></ol>
<h2 {PAGE_BREAK}>Sales</h2>
<table border="1" cellpadding="6" width="100%"><col width="25%"><col width="40%"><col width="35%">
<tr><td>Region</td><td>Note</td><td>Amount</td></tr>
<tr><td>North</td><td>The new workshop opened late, so the first orders left in the spring</td><td>1,200.50</td></tr>
<tr><td>South</td><td></td><td>80.00</td></tr></table>
<p>Refunds take <a href="https://example.com/refunds">thirty days</a>.</p>
"""
HANDBOOK = f"""
<h1>Example Works customer handbook</h1>
<h2>Delivery</h2><p>Parcels leave the workshop on Mondays and Thursdays. Delivery is free for orders over 50 euros.</p>
<h2 {PAGE_BREAK}>Refunds</h2><p>We refund a purchase within 30 days of delivery. The money goes back to the card that
paid for it, and arrives within five working days.</p>
"""


def build_image():
    """Return a striped PNG, which stands for a scan, in base64."""

    def build_chunk(data):
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    pixels = b"".join(b"\0" + bytes([255 * (row % 4 > 0)]) * 32 for row in range(32))
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", 32, 32, 8, 0, 0, 0, 0), b"IDAT" + zlib.compress(pixels), b"IEND"]
    return b64encode(b"\x89PNG\r\n\x1a\n" + b"".join(map(build_chunk, chunks))).decode()


def build_invoice(vendor, number, date, lines, tax, total):
    rows = "".join(
        f"<tr><td>{item}</td><td>{amount}</td></tr>" for item, amount in [*lines, ("Tax", tax), ("Total", total)]
    )
    return (
        f"<h1>{vendor}</h1><p>Invoice {number}</p><p>Date: {date}</p>"
        "<p>This is a sample. The business is fictional.</p>"
        f'<table border="1" cellpadding="6" width="80%"><tr><td>Item</td><td>Amount (EUR)</td></tr>{rows}</table>'
    )


def build_flat_document(kind, body, styles=""):
    return (
        f'<?xml version="1.0" encoding="UTF-8"?><office:document {NAMESPACES} office:version="1.2" '
        f'office:mimetype="application/vnd.oasis.opendocument.{kind}">'
        f"<office:automatic-styles>{styles}</office:automatic-styles>"
        f"<office:body><office:{kind}>{body}</office:{kind}></office:body></office:document>"
    )


def build_cell(text="", attributes='office:value-type="string"'):
    return f"<table:table-cell {attributes}><text:p>{text}</text:p></table:table-cell>"


def build_sheet(name, rows):
    body = "".join(f"<table:table-row>{''.join(cells)}</table:table-row>" for cells in rows)
    return f'<table:table table:name="{name}">{body}</table:table>'


def build_workbook():
    def build_order(row, region, code, price, count, due):
        return [
            region,
            build_cell(code, f'table:style-name="code" office:value-type="float" office:value="{int(code)}"'),
            *(build_cell(value, f'office:value-type="float" office:value="{value}"') for value in (price, count)),
            f'<table:table-cell table:formula="of:=[.C{row}]*[.D{row}]"/>',
            build_cell(due, f'table:style-name="day" office:value-type="date" office:date-value="{due}"'),
        ]

    covered = "<table:covered-table-cell/>"
    orders = [
        [build_cell("Orders, March", 'office:value-type="string" table:number-columns-spanned="3"'), covered, covered],
        ["<table:table-cell/>"],
        list(map(build_cell, ("Region", "Code", "Price", "Count", "Total", "Due"))),
        build_order(
            4,
            build_cell("Zürich", 'office:value-type="string" table:number-rows-spanned="2"'),
            "00123",
            1.1,
            3,
            "2027-03-31",
        ),
        build_order(5, covered, "04500", 1234.5, 2, "2027-04-01"),
    ]
    notes = [
        [build_cell("Note"), build_cell("Ratio")],
        [build_cell("007"), '<table:table-cell table:formula="of:=1/0"/>'],
    ]
    styles = (
        '<number:number-style style:name="N1"><number:number number:decimal-places="0" number:min-integer-digits="5"/>'
        '</number:number-style><number:date-style style:name="N2"><number:day number:style="long"/>'
        '<number:text>.</number:text><number:month number:style="long"/><number:text>.</number:text>'
        '<number:year number:style="long"/></number:date-style>'
        '<style:style style:name="code" style:family="table-cell" style:data-style-name="N1"/>'
        '<style:style style:name="day" style:family="table-cell" style:data-style-name="N2"/>'
    )
    return build_flat_document("spreadsheet", build_sheet("Orders", orders) + build_sheet("Notes", notes), styles)


def build_presentation():
    def build_frame(kind, content, top):
        role = f'presentation:class="{kind}" presentation:style-name="shape"' if kind else ""
        return (
            f'<draw:frame {role} svg:x="2cm" svg:y="{top}cm" svg:width="20cm" svg:height="4cm">{content}</draw:frame>'
        )

    def build_text(kind, text, top):
        return build_frame(kind, f"<draw:text-box>{text}</draw:text-box>", top)

    items = "".join(
        f"<text:list-item><text:p>{text}</text:p></text:list-item>" for text in ("Repair kettles", "Ship on Mondays")
    )
    cells = [list(map(build_cell, row)) for row in (("Region", "Amount"), ("North", "1200"))]
    table = build_sheet("Sales", cells).replace('">', '"><table:table-column/><table:table-column/>', 1)
    notes = build_text("notes", "<text:p>Mention the workshop.</text:p>", 1)
    slides = [
        build_text("title", "<text:p>Goals</text:p>", 1)
        + build_text("outline", f"<text:list>{items}</text:list>", 6)
        + f"<presentation:notes>{notes}</presentation:notes>",
        build_text("title", "<text:p>Sales</text:p>", 1) + build_frame("", table, 6),
        build_frame("", f"<draw:image><office:binary-data>{build_image()}</office:binary-data></draw:image>", 1),
    ]
    body = "".join(f"<draw:page>{slide}</draw:page>" for slide in slides)
    return build_flat_document("presentation", body, '<style:style style:name="shape" style:family="presentation"/>')


def convert(content, source_suffix, target, export_filter=""):
    """Write `content`, which is in the format `source_suffix`, to `target` in the format of its suffix."""
    with TemporaryDirectory() as directory:
        source = Path(directory, target.stem + source_suffix)
        is_html = source_suffix == ".html"
        source.write_text(f'<html><meta charset="utf-8"><body>{content}</body></html>' if is_html else content)
        command = ["soffice", "--headless", *(["--infilter=HTML (StarWriter)"] if is_html else [])]
        subprocess.run(
            [*command, "--convert-to", target.suffix[1:] + export_filter, "--outdir", target.parent, source], check=True
        )


def main():
    convert(REPORT, ".html", TEST_DIRECTORY / "report.pdf")
    convert(REPORT, ".html", TEST_DIRECTORY / "report.docx")
    password = {
        "EncryptFile": {"type": "boolean", "value": "true"},
        "DocumentOpenPassword": {"type": "string", "value": "sample"},
    }
    convert("<p>Private</p>", ".html", TEST_DIRECTORY / "encrypted.pdf", f":writer_pdf_Export:{json.dumps(password)}")
    scan = f'<p {PAGE_BREAK}><img src="data:image/png;base64,{build_image()}" width="600" height="800"></p>'
    convert(f"<p>Cover letter</p>{scan}", ".html", TEST_DIRECTORY / "scanned.pdf")
    for suffix in ("xlsx", "ods", "xls"):
        convert(build_workbook(), ".fods", TEST_DIRECTORY / f"orders.{suffix}")
    convert(build_workbook(), ".fods", TEST_DIRECTORY / "orders.csv", ":Text - txt - csv (StarCalc):59,34,1")
    convert(build_presentation(), ".fodp", TEST_DIRECTORY / "slides.pptx")

    invoices = {
        "kettles.pdf": (
            "Example Kettles Ltd",
            "K-0041",
            "2027-01-04",
            [("Kettle", "19.99"), ("Filter", "5.01")],
            "1.20",
            "26.20",
        ),
        "paper.docx": (
            "Sample Paper Co",
            "0007",
            "2027-01-05",
            [("Envelopes", "0.10"), ("Labels", "1.10")],
            "0.00",
            "1.20",
        ),
        "wrong-total.pdf": ("Placeholder Freight", "PF-19", "2027-01-06", [("Delivery", "40.00")], "8.00", "84.00"),
    }
    for name, invoice in invoices.items():
        convert(build_invoice(*invoice), ".html", EXAMPLE_DIRECTORY / "extract-documents/invoices" / name)
    convert(HANDBOOK, ".html", EXAMPLE_DIRECTORY / "answer-from-documents/documents/handbook.pdf")


if __name__ == "__main__":
    main()
