"""Tracks which files an assistant may have changed.

The author of a change cannot be determined, so every change made while a server is running counts as the assistant's.
At startup, a server writes a snapshot of the hashes of all workflows and of the files they include. At shutdown it
marks each file that differs; if it was killed, the next server does that from its snapshot. A mark is permanent,
because later edits of a marked file build on what the assistant wrote.
"""

import fcntl
import os
from contextlib import suppress
from hashlib import sha256

import msgspec

from nika.application.workflow_approvals import FileDigests, get_file_digests, hash_path
from nika.errors import NikaError
from nika.language.loader import load_workflow_guarded
from nika.mcp_server.workflow_files import WorkflowFiles
from nika.storage.atomic import write_atomically
from nika.trace.store import TraceStore, is_live


class AuthorshipTracker:
    """The constructor and every method block.

    Attributes:
        initial_hashes: The snapshot taken at startup.
    """

    def __init__(self, files: WorkflowFiles, store: TraceStore) -> None:
        self._files = files
        self._store = store
        self.initial_hashes = self._compute_hashes()
        directory = store.ensure_directory("assistant/servers")
        self._mark_changes_under_other_servers(directory)
        # The snapshot is locked before it gets its visible name, so it is never mistaken for a dead server's.
        name = os.urandom(8).hex()
        temporary_path, self._snapshot_path = f"{directory}/.{name}", f"{directory}/{name}"
        write_atomically(temporary_path, msgspec.json.encode(self.initial_hashes))
        self._lock_fd = os.open(temporary_path, os.O_RDONLY)
        fcntl.flock(self._lock_fd, fcntl.LOCK_EX)
        os.rename(temporary_path, self._snapshot_path)

    def close(self) -> None:
        """Mark every file that has changed since startup, and remove the snapshot."""
        self._mark_differences(self.initial_hashes, self._compute_hashes())
        with suppress(FileNotFoundError):
            os.unlink(self._snapshot_path)
        os.close(self._lock_fd)

    def is_user_authored(self, hashes: FileDigests) -> bool:
        """Return whether every file in `hashes` is unmarked, and unchanged since startup."""
        return all(
            self.initial_hashes.get(path) == digest and not os.path.exists(self._get_marker_path(path))
            for path, digest in hashes.items()
        )

    def mark_changed(self, path: str) -> None:
        """Permanently record that an assistant may have changed `path`."""
        if not os.path.exists(marker_path := self._get_marker_path(path)):
            write_atomically(marker_path, os.fsencode(path))

    def _get_marker_path(self, path: str) -> str:
        return f"{self._store.ensure_directory('assistant/changed')}/{hash_path(path)}"

    def _mark_changes_under_other_servers(self, directory: str) -> None:
        for name in os.listdir(directory):
            if name.startswith("."):
                continue
            snapshot_path = f"{directory}/{name}"
            with suppress(FileNotFoundError):  # that server has just shut down, and wrote its own marks
                with open(snapshot_path, "rb") as file:
                    self._mark_differences(_decode_snapshot(file.read()), self.initial_hashes)
                if not is_live(snapshot_path):
                    os.unlink(snapshot_path)

    def _mark_differences(self, previous_hashes: FileDigests, current_hashes: FileDigests) -> None:
        for path, digest in current_hashes.items():
            if previous_hashes.get(path) != digest:
                self.mark_changed(path)

    def _compute_hashes(self) -> FileDigests:
        hashes: FileDigests = {}
        for path in self._files.list_paths():
            with suppress(NikaError):
                data = self._files.read_file(path)
                hashes[path] = sha256(data).hexdigest()
                if workflow := load_workflow_guarded(
                    data, path=path, root=self._files.root, guard=lambda _: None
                ).workflow:
                    hashes |= get_file_digests(workflow, self._files.root)
        return {path: digest for path, digest in hashes.items() if path.isprintable()}


def _decode_snapshot(data: bytes) -> FileDigests:
    """A corrupt snapshot decodes as empty, so every file counts as changed."""
    with suppress(msgspec.MsgspecError):
        return msgspec.json.decode(data, type=FileDigests)
    return {}
