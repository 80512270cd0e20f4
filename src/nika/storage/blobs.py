"""Content-addressed files: each blob is named by the SHA-256 of its data."""

import os
import re
from hashlib import sha256

from nika.storage.atomic import write_atomically
from nika.storage.layout import sync_directory


class CorruptBlobError(ValueError):
    """The data of a blob does not have the hash that names it."""


def write_blob(directory: str, name: str, data: bytes) -> None:
    """Durably store `data`, whose hash is `name`, in `directory`. The directory is created if it is missing."""
    path = f"{directory}/{name}"
    if os.path.exists(path):
        return
    if not os.path.isdir(directory):
        os.makedirs(directory, mode=0o700, exist_ok=True)
        sync_directory(os.path.dirname(directory))
    write_atomically(path, data, mode=0o600)  # a later attempt takes a blob that exists as complete


def read_blob(directory: str, name: str) -> bytes:
    """Return the data of the blob `name` in `directory`.

    Raises:
        ValueError: `name` is not a SHA-256 digest.
        OSError: The blob cannot be read.
        CorruptBlobError: The blob was modified.
    """
    if not re.fullmatch("[0-9a-f]{64}", name):
        raise ValueError(f"expected a SHA-256 digest as the name of a blob, got {name[:80]!r}")
    with open(f"{directory}/{name}", "rb") as file:
        data = file.read()
    if sha256(data).hexdigest() != name:
        raise CorruptBlobError(f"{directory}/{name}")
    return data
