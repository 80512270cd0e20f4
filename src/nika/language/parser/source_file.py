"""Reads a source file within the size limit, and decodes it to a YAML tree."""

from nika.language.findings import FILE_START, Finding, Span
from nika.language.yaml_parser import (
    MAX_DOCUMENT_BYTES,
    MAX_PORTABLE_DOCUMENT_BYTES,
    build_size_finding,
    normalize_text,
    parse_yaml,
)
from nika.language.yaml_tree import Node


def read_source(path: str) -> bytes:
    """Read at most one byte past the size limit, which is enough for `parse_source` to reject the file."""
    with open(path, "rb") as file:
        return file.read(MAX_DOCUMENT_BYTES + 1)


def parse_source(data: bytes, *, portable: bool = False) -> tuple[str, Node | None, list[Finding]]:
    """Return the normalized text of `data`, its tree if it has one, and its encoding and YAML findings."""
    if len(data) > MAX_DOCUMENT_BYTES:
        return "", None, [build_size_finding(MAX_DOCUMENT_BYTES)]
    try:
        decoded_text = data.decode("utf-8")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        detail = f"The file is not UTF-8: line {line} holds the byte 0x{data[error.start]:02X}."
        return "", None, [Finding("NIKA-YAML-011", detail, Span(line, 1, line, 1), fix="Save it as UTF-8.")]
    text = normalize_text(decoded_text)
    if portable and len(data) > MAX_PORTABLE_DOCUMENT_BYTES:
        return text, None, [build_size_finding(MAX_PORTABLE_DOCUMENT_BYTES)]
    root, findings = parse_yaml(text, portable=portable)
    if portable:
        findings = _check_portable_encoding(text, has_byte_order_mark=decoded_text.startswith("\ufeff")) + findings
    return text, root, findings


def _check_portable_encoding(text: str, *, has_byte_order_mark: bool) -> list[Finding]:
    from unicodedata import is_normalized

    findings = []
    if has_byte_order_mark:
        detail = "A portable file has no byte-order mark."
        findings.append(Finding("NIKA-YAML-011", detail, FILE_START, fix="Save it as plain UTF-8."))
    for line_number, line in enumerate(text.split("\n"), 1):
        if not is_normalized("NFC", line):
            detail = "A portable file is in Unicode's composed form, NFC."
            span = Span(line_number, 1, line_number, len(line) + 1)
            findings.append(Finding("NIKA-YAML-011", detail, span, fix="Retype the accented letters on this line."))
    return findings
