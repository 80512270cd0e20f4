"""The facts about the file system that every scan for changed files relies on."""

import os
import re

from nika.language.globs import is_within

CLOCK_TICK_NS = 20_000_000  # the kernel's file times lag the system clock by up to this
TEMPORARY_NAME = re.compile(r"\.nika-[0-9a-f]+\.tmp")  # of an atomic write in progress
_VIRTUAL_DIRECTORIES = ("/proc", "/sys", "/dev")


def is_virtual_directory(directory: str, root: str) -> bool:
    """Return whether `directory` is in one of the kernel's file systems, and the project at `root` is not."""
    return any(is_within(directory, base) and not is_within(root, base) for base in _VIRTUAL_DIRECTORIES)


def stat_file(path: str) -> os.stat_result | None:
    """Return the status of `path`, or None if it is missing or if reaching it takes a symbolic link."""
    try:
        directory = os.path.dirname(path)
        return os.lstat(path) if os.path.realpath(directory) == directory else None
    except OSError:
        return None
