"""The data of the change log. A file's `name` is relative to the project's root, or absolute outside it."""

import os
import stat

from msgspec import Struct


class FileState(Struct, frozen=True, array_like=True, gc=False):
    """A regular file, a symbolic link or a directory. Where a state is expected, None means that there is none.

    Attributes:
        digest: The SHA-256 of the content or of the link's target. None if it was not read, and for a directory.
        ctime_ns: 0 if the next scan must read the file again, even though its status is the same.
        masked_digest: The content to show instead, if it holds a secret; `WITHHELD` if that could not be checked.
        is_repository: It is a `.git` directory, whose `size` is that of its reflog.
    """

    mode: int
    size: int = 0
    mtime_ns: int = 0
    ctime_ns: int = 0
    inode: int = 0
    digest: str | None = None
    masked_digest: str | None = None
    is_repository: bool = False


WITHHELD = "withheld"

type FileIndex = dict[bytes, FileState | None]  # by name; None for a file that the permits do not cover


class Write(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """One line of a change log: the states of one file around one tool call or one write window.

    Attributes:
        masked_name: The name to show instead, if it holds a secret.
        start_ns: When the capture of `before` began.
        captured_ns: When that capture was complete.
        end_ns: When `after` was captured. None until the tool call ends, when a second line replaces this one.
        changed_ns: The file's change time. None for a tool call, whose writes need no attribution.
        is_uncertain: Something other than the run may have made this change.
        is_logged: Whether a process of the window asked to write the file. None if a sandbox could not tell.
    """

    name: bytes
    masked_name: str | None = None
    before: FileState | None = None
    after: FileState | None = None
    start_ns: int
    captured_ns: int
    end_ns: int | None = None
    changed_ns: int | None = None
    is_uncertain: bool = False
    is_logged: bool | None = None


class Change(Struct, frozen=True, kw_only=True):
    """The net effect of all of a run's writes to one file.

    Attributes:
        path: The name as text, with secrets masked.
        is_uncertain: Something other than the run may have made the change.
        is_interleaved: Something other than the run edited the file between two of the run's writes.
    """

    name: bytes
    path: str
    before: FileState | None
    after: FileState | None
    is_uncertain: bool = False
    is_interleaved: bool = False

    @property
    def is_repository(self) -> bool:
        return any(state and state.is_repository for state in (self.before, self.after))

    @property
    def has_file(self) -> bool:
        """Whether a regular file or a link is involved, and not only a directory."""
        return is_file(self.before) or is_file(self.after)


def is_directory(state: FileState | None) -> bool:
    """Return whether `state` is that of a directory."""
    return state is not None and stat.S_ISDIR(state.mode)


def is_file(state: FileState | None) -> bool:
    """Return whether `state` is that of a regular file or a symbolic link."""
    return state is not None and not stat.S_ISDIR(state.mode)


def is_same_state(left: FileState | None, right: FileState | None) -> bool:
    """Compare type, mode and content. Size and modification time stand for content that was not read."""
    if left is None or right is None:
        return left is right
    if left.digest and right.digest:
        return (left.mode, left.digest) == (right.mode, right.digest)
    return (left.mode, left.size, left.mtime_ns) == (right.mode, right.size, right.mtime_ns)


def get_name(path: str, root: str) -> bytes:
    """Return the name of the normalized absolute `path` in the project at `root`."""
    return os.fsencode(path.removeprefix(root + "/"))


def get_path(name: bytes, root: str) -> str:
    """Return the absolute path of `name` in the project at `root`."""
    return os.path.join(root, os.fsdecode(name))


def format_name(name: bytes) -> str:
    """Return `name` as text, with an escape sequence for each byte that is not UTF-8."""
    return name.decode(errors="backslashreplace")


def list_ancestors(name: bytes) -> list[bytes]:
    """Return the directories above `name`, innermost first, without the project's root and `/`."""
    ancestors = []
    while (name := os.path.dirname(name)).strip(b"/"):
        ancestors.append(name)
    return ancestors
