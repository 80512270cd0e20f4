"""What a diff and an undo return."""

from enum import StrEnum
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict


class ChangeKind(StrEnum):
    """What happened to a file."""

    CREATED = "created"
    MODIFIED = "modified"
    DELETED = "deleted"


class Omission(StrEnum):
    """Why a diff does not show a file's content."""

    CREDENTIAL = "credential"
    SECRET = "secret"
    NOT_STORED = "not_stored"
    REPOSITORY = "repository"


OMISSION_PHRASES = {
    Omission.CREDENTIAL: "it is a credential file",
    Omission.SECRET: "the run was interrupted, and its secrets are not available here to mask",
    Omission.NOT_STORED: "it was too large for the snapshot, or unreadable",
    Omission.REPOSITORY: "it is git's own directory",
}


class UndoStatus(StrEnum):
    """What an undo would do with a file as it is now."""

    RESTORABLE = "restorable"
    RESTORED = "restored"  # it is as it was before the run
    CONFLICT = "conflict"  # it changed again; without `force`, nothing is restored
    UNCERTAIN = "uncertain"  # something else may have made the change; without `force`, it is left
    NOT_STORED = "not_stored"
    REPOSITORY = "repository"


class FileDiff(Struct, frozen=True, kw_only=True):
    """One file that a run created, modified or deleted.

    Attributes:
        path: Relative to the project's root, or absolute outside it.
        diff: The file's part of the unified diff. That of a renamed file is under its new path.
        added: The number of added lines.
        removed: The number of removed lines.
        renamed_from: The deleted file whose content this created file has.
        omitted: Why `diff` does not show the content.
    """

    path: str
    change: ChangeKind
    diff: str = ""
    added: int = 0
    removed: int = 0
    is_binary: bool = False
    renamed_from: str | None = None
    omitted: Omission | None = None

    def to_summary(self) -> dict[str, Any]:
        """Return every field but `diff`."""
        return {name: value for name, value in asdict(self).items() if name != "diff"}


class Diff(Struct, frozen=True):
    """What a run changed. `diff` is a unified diff of all `files`."""

    diff: str
    files: list[FileDiff]


class UndoResult(Struct, frozen=True, kw_only=True):
    """The result of an undo.

    Attributes:
        restored: The files that were restored or removed.
        backup_directory: Holds the content that was replaced, relative to the project's root. None if empty.
        repositories: The `.git` directories whose history the run changed, which an undo leaves as they are.
    """

    restored: list[str]
    backup_directory: str | None
    repositories: list[str]
