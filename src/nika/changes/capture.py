"""Reads the state of a file, and stores its content. Every function blocks.

Invariant: content with a secret that the run wrote is stored only with the secret masked. Content that the run is about
to replace is stored as it is, since an undo must restore it.
"""

import os
import stat
import time
from hashlib import sha256

from msgspec.structs import replace

from nika.changes.file_system import CLOCK_TICK_NS
from nika.changes.records import WITHHELD, FileState, format_name, get_path
from nika.changes.store import ChangeStore
from nika.security.secrets import Secrets

MAX_FILE_BYTES = 64 << 20
MAX_SNAPSHOT_BYTES = 1 << 30


def read_state(path: str, status: os.stat_result | None, max_bytes: int) -> tuple[FileState | None, bytes | None]:
    """Return the state and content of the file at `path`. A pipe, socket or device has neither.

    The content is None for a directory, and for a file that is unreadable or has more than `max_bytes`.
    """
    if status is None or stat.S_IFMT(status.st_mode) not in (stat.S_IFREG, stat.S_IFLNK, stat.S_IFDIR):
        return None, None
    if stat.S_ISDIR(status.st_mode):
        return FileState(status.st_mode), None
    # A second write within the same clock tick would leave the times equal, so they are no evidence yet.
    ctime_ns = 0 if time.time_ns() - status.st_ctime_ns < CLOCK_TICK_NS else status.st_ctime_ns
    data = _read_content(path, status) if status.st_size <= max_bytes else None
    digest = None if data is None else sha256(data).hexdigest()
    return FileState(status.st_mode, status.st_size, status.st_mtime_ns, ctime_ns, status.st_ino, digest), data


def _read_content(path: str, status: os.stat_result) -> bytes | None:
    try:
        if stat.S_ISLNK(status.st_mode):
            return os.fsencode(os.readlink(path))
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW), "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return None


class FileCapture:
    """Captures the files of one scan or one tool call, up to `MAX_SNAPSHOT_BYTES` in all.

    Args:
        secrets: The run's secrets. None if they are unknown, in which case no content may be shown.
        secret_digests: The digests of content with a secret that the run wrote. This object adds to it.
    """

    def __init__(self, store: ChangeStore, secrets: Secrets | None, secret_digests: set[str]) -> None:
        self.remaining_bytes = MAX_SNAPSHOT_BYTES
        self._store, self._secrets, self._secret_digests = store, secrets, secret_digests
        self._unsynced_paths: list[str] = []

    def capture_before(self, name: bytes, status: os.stat_result | None) -> FileState | None:
        """Return the state of a file that the run may write next."""
        state, data = self._read_state(name, status)
        if state is None or state.digest is None or data is None:
            return state
        if state.digest in self._secret_digests:
            return replace(state, ctime_ns=0)  # another run that reuses the snapshot must store the content itself
        self._add_content(state.digest, data)
        return state

    def capture_after(self, name: bytes, status: os.stat_result | None) -> FileState | None:
        """Return the state of a file that the run may have written, with its `masked_digest`."""
        state, data = self._read_state(name, status)
        if state is None or state.digest is None or data is None:
            return state
        if masked_digest := self._mask_content(data):
            self._secret_digests.add(state.digest)
            return replace(state, masked_digest=masked_digest)
        self._add_content(state.digest, data)
        return state

    def mask_state(self, state: FileState | None) -> FileState | None:
        """Return a result of `capture_before` with its `masked_digest`."""
        if state is None or state.digest is None or (self._secrets is not None and not self._secrets):
            return state
        data = self._store.read_content(state.digest)
        return replace(state, masked_digest=WITHHELD if data is None else self._mask_content(data))

    def mask_name(self, name: bytes) -> str | None:
        """Return `name` as text with secrets masked, or None if it holds none."""
        return self._mask_text(format_name(name))

    def sync_content(self) -> None:
        """Make the content captured so far survive a power failure."""
        self._store.sync_content(self._unsynced_paths)
        self._unsynced_paths = []

    def _read_state(self, name: bytes, status: os.stat_result | None) -> tuple[FileState | None, bytes | None]:
        state, data = read_state(get_path(name, self._store.root), status, min(MAX_FILE_BYTES, self.remaining_bytes))
        self.remaining_bytes -= len(data or b"")
        return state, data

    def _add_content(self, digest: str, data: bytes) -> None:
        if path := self._store.add_content(digest, data):
            self._unsynced_paths.append(path)

    def _mask_content(self, data: bytes) -> str | None:
        """Store `data` with secrets masked and return the digest of that, or return None if it holds none."""
        if self._secrets is None:
            return WITHHELD
        if not self._secrets or (masked_text := self._mask_text(data.decode(errors="replace"))) is None:
            return None
        masked_data = masked_text.encode()
        self._add_content(digest := sha256(masked_data).hexdigest(), masked_data)
        return digest

    def _mask_text(self, text: str) -> str | None:
        masked_text: str = self._secrets.mask_secrets(text) if self._secrets else text
        return None if masked_text == text else masked_text
