"""Opens files in /proc for a confined process. Landlock has no rule for them, because it cannot tell processes apart.

The command line of another process may hold a secret, so only a few files of other processes are readable.
"""

import errno
import os
import stat

from nika.security.sandbox.linux.kernel import open_path_handle
from nika.security.sandbox.linux.notification import ContinueSyscall, NewDescriptor, Notification, get_real_path
from nika.security.sandbox.process_groups import ProcessGroups

# `/proc/mounts` and `/proc/net` are links into `/proc/self`, which resolves to the engine here.
_PUBLIC_ENTRIES = frozenset(("stat", "statm", "status", "comm", "cgroup", "mounts", "mountinfo", "net"))


def open_proc_file(call: Notification, base_fd: int, path: str, flags: int, groups: ProcessGroups) -> NewDescriptor:
    """Open `path` for reading if it is a system-wide file, or one of a process in `groups`."""
    if path.startswith(("/proc/self/", "/proc/thread-self/")):
        _, _, link, remainder = path.split("/", 3)
        owner_id = call.get_process_id() if link == "self" else call.thread_id
        path = f"/proc/{owner_id}/{remainder}"
    try:
        handle_fd = call.close_later(open_path_handle(path, call.open_base_directory(base_fd, path)))
    except OSError:
        raise ContinueSyscall from None  # a missing file, or a magic link whose target Landlock checks
    real_path = get_real_path(handle_fd)
    if not real_path.startswith("/proc/") or not stat.S_ISREG(os.fstat(handle_fd).st_mode):
        raise ContinueSyscall
    owner, *segments = real_path.removeprefix("/proc/").split("/")
    is_public = not owner.isdecimal() or segments[0] in _PUBLIC_ENTRIES
    if not is_public and (segments[-1] == "mem" or not groups.has_process(int(owner))):
        raise OSError(errno.EACCES, "the file belongs to another process")
    return NewDescriptor(call.close_later(os.open(f"/proc/self/fd/{handle_fd}", os.O_RDONLY | os.O_NONBLOCK)), flags)
