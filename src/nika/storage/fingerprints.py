"""File fingerprints, which detect a change since a call read the file. The form is `size:mtime:digest`, or `absent`."""

import hashlib
import os
import stat

ABSENT = "absent"


def compute_fingerprint(path: str, previous_fingerprint: str = "") -> str:
    """Return the fingerprint of the file at `path`, or of a directory's entry names.

    `previous_fingerprint` is returned, without reading the file, if the size and time still match.
    """
    try:
        status = os.stat(path)
        prefix = f"{status.st_size}:{status.st_mtime_ns}:"
        if previous_fingerprint.startswith(prefix):
            return previous_fingerprint
        if stat.S_ISDIR(status.st_mode):
            names = sorted(name for name in os.listdir(os.fsencode(path)) if name != b".nika")
            return prefix + hashlib.sha256(b"\0".join(names)).hexdigest()[:32]
        if not stat.S_ISREG(status.st_mode):
            return ABSENT
        with open(path, "rb") as file:
            return prefix + hashlib.file_digest(file, "sha256").hexdigest()[:32]
    except OSError:
        return ABSENT


def get_content_digest(fingerprint: str) -> str:
    """Return the part of `fingerprint` that depends only on the content."""
    return fingerprint.rpartition(":")[2]


def has_same_content(left: str, right: str) -> bool:
    """Whether two fingerprints have the same digest, whatever their modification times."""
    return get_content_digest(left) == get_content_digest(right)


def get_modification_time_ns(path: str, *, include_renames: bool) -> int:
    """Return when `path`, or else its nearest existing ancestor, was last modified, in nanoseconds since the epoch.

    With `include_renames`, a rename or another change of the inode counts too.
    """
    while not os.path.exists(path):
        path = os.path.dirname(path)
    status = os.stat(path)
    return max(status.st_mtime_ns, status.st_ctime_ns if include_renames else 0)
