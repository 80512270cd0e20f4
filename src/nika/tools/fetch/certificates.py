"""Describes an X.509 certificate. Its text comes from the server, so each list is bounded, and no value raises."""

from collections.abc import Callable
from datetime import datetime
from hashlib import sha256
from typing import Any

from cryptography import x509

_MAX_ENTRIES = 256
_MAX_LIST_BYTES = 16 << 10
_MAX_SERIAL_BYTES = 64
_MEMBERS = ("issuer", "subject", "serial", "not_before", "not_after", "san")
_PARSE_ERRORS = (ValueError, TypeError, x509.InvalidVersion, x509.DuplicateExtension, x509.UnsupportedGeneralNameType)

type _Entry = dict[str, str | None]


def describe_certificate(der: bytes) -> dict[str, Any]:
    """Return the names, serial number, validity and fingerprint of the certificate `der`. A malformed part is null."""
    description = dict.fromkeys(_MEMBERS) | {"fingerprint_sha256": sha256(der).hexdigest()}
    try:
        certificate = x509.load_der_x509_certificate(der)
    except _PARSE_ERRORS:
        return description
    readers: tuple[Callable[[], dict[str, Any]], ...] = (
        lambda: _describe_name("issuer", certificate.issuer),
        lambda: _describe_name("subject", certificate.subject),
        lambda: {"serial": _format_serial(certificate.serial_number)},
        lambda: {"not_before": _format_time(certificate.not_valid_before_utc)},
        lambda: {"not_after": _format_time(certificate.not_valid_after_utc)},
        lambda: _describe_alternative_names(certificate),
    )
    for read_members in readers:
        try:
            description |= read_members()
        except _PARSE_ERRORS:
            continue
    return description


def _format_time(time: datetime) -> str:
    return time.isoformat().replace("+00:00", "Z")


def _format_serial(number: int) -> str | None:
    byte_count = max((number.bit_length() + 7) // 8, 1)
    return number.to_bytes(byte_count).hex() if number >= 0 and byte_count <= _MAX_SERIAL_BYTES else None


def _describe_name(member: str, name: x509.Name) -> dict[str, Any]:
    entries: list[_Entry] = [
        {"type": part.rfc4514_attribute_name, "value": part.value if isinstance(part.value, str) else None}
        for part in name
    ]
    return _limit_entries(member, entries, len(entries))


def _describe_alternative_names(certificate: x509.Certificate) -> dict[str, Any]:
    try:
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    except x509.ExtensionNotFound:
        return {"san": []}
    entries: list[_Entry] = [
        {"type": "dns" if isinstance(name, x509.DNSName) else "ip", "value": str(name.value)}
        for name in names
        if isinstance(name, x509.DNSName | x509.IPAddress)
    ]
    return _limit_entries("san", entries, len(names))


def _limit_entries(member: str, entries: list[_Entry], total_count: int) -> dict[str, Any]:
    kept, size_bytes = [], 0
    for entry in entries[:_MAX_ENTRIES]:
        size_bytes += sum(len(text.encode()) for text in entry.values() if text)
        if size_bytes > _MAX_LIST_BYTES:
            break
        kept.append(entry)
    omitted_count = total_count - len(kept)
    return {member: kept} | ({f"{member}_left_out": omitted_count} if omitted_count else {})
