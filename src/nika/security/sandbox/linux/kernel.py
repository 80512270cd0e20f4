"""System calls that Python does not wrap."""

import ctypes
import os
import struct
from typing import Final

_libc = ctypes.CDLL(None, use_errno=True)
_libc.syscall.restype = ctypes.c_long

_ARCHITECTURE_INDEX = {"x86_64": 0, "aarch64": 1}.get(os.uname().machine) if struct.calcsize("P") == 8 else None
AUDIT_ARCHITECTURE: Final = None if _ARCHITECTURE_INDEX is None else (0xC000003E, 0xC00000B7)[_ARCHITECTURE_INDEX]

# The number of each call on x86-64 and on ARM64; None where ARM64 has only the `...at` form.
_SYSCALL_TABLE = {
    "add_key": (248, 217), "bpf": (321, 280), "capset": (126, 91), "chmod": (90, None), "chown": (92, None),
    "close_range": (436, 436), "creat": (85, None), "execve": (59, 221), "fchmod": (91, 52), "fchmodat": (268, 53),
    "fchmodat2": (452, 452), "fchown": (93, 55), "fchownat": (260, 54), "fremovexattr": (199, 16),
    "fsetxattr": (190, 7), "futimesat": (261, None), "getdents": (78, None), "getdents64": (217, 61),
    "io_uring_setup": (425, 425), "ioctl": (16, 29), "keyctl": (250, 219), "landlock_add_rule": (445, 445),
    "landlock_create_ruleset": (444, 444), "landlock_restrict_self": (446, 446), "lchown": (94, None),
    "link": (86, None), "linkat": (265, 37), "listen": (50, 201), "lremovexattr": (198, 15), "lsetxattr": (189, 6),
    "mkdir": (83, None), "mkdirat": (258, 34), "mq_open": (240, 180), "mq_unlink": (241, 181), "msgctl": (71, 187),
    "msgget": (68, 186), "msgrcv": (70, 188), "msgsnd": (69, 189), "open": (2, None), "openat": (257, 56),
    "openat2": (437, 437), "perf_event_open": (298, 241), "pidfd_getfd": (438, 438), "prctl": (157, 167),
    "prlimit64": (302, 261), "process_vm_readv": (310, 270), "process_vm_writev": (311, 271), "ptrace": (101, 117),
    "removexattr": (197, 14), "rename": (82, None), "renameat": (264, 38), "renameat2": (316, 276),
    "request_key": (249, 218), "rmdir": (84, None), "seccomp": (317, 277), "semctl": (66, 191), "semget": (64, 190),
    "semop": (65, 193), "semtimedop": (220, 192), "sendmmsg": (307, 269), "sendmsg": (46, 211), "sendto": (44, 206),
    "setpgid": (109, 154), "setsid": (112, 157), "setxattr": (188, 5), "shmat": (30, 196), "shmctl": (31, 195),
    "shmget": (29, 194), "socket": (41, 198), "socketpair": (53, 199), "symlink": (88, None), "symlinkat": (266, 36),
    "unlink": (87, None), "unlinkat": (263, 35), "userfaultfd": (323, 282), "utime": (132, None),
    "utimensat": (280, 88), "utimes": (235, None), "bind": (49, 200), "connect": (42, 203), "getsockname": (51, 204),
    "setsockopt": (54, 208), "truncate": (76, 45),
}  # fmt: skip
SYSCALL_NUMBERS: Final = {
    name: number for name, row in _SYSCALL_TABLE.items() if (number := row[_ARCHITECTURE_INDEX or 0]) is not None
}
MAX_KNOWN_SYSCALL: Final = 462  # the filter reports later calls as missing, and programs then use older ones

AT_FDCWD: Final = -100
AT_SYMLINK_NOFOLLOW, AT_REMOVEDIR, AT_SYMLINK_FOLLOW, AT_EMPTY_PATH = 0x100, 0x200, 0x400, 0x1000
_PR_GET_DUMPABLE, _PR_SET_DUMPABLE, _PR_SET_NO_NEW_PRIVS = 3, 4, 38
_CAPABILITY_VERSION_3 = 0x20080522
_CAP_DAC_OVERRIDE, _CAP_FOWNER = 1 << 1, 1 << 3
_RESOLVE_NO_MAGICLINKS = 2
_CLOSE_RANGE_UNSHARE, _CLOSE_RANGE_CLOEXEC = 2, 4
_MAX_DESCRIPTOR = 2**32 - 1


def invoke_syscall(name: str, *args: int | bytes | ctypes.Array[ctypes.c_char] | None) -> int:
    """Make the system call `name` in the calling thread only, and return its result. Raises OSError."""
    words = [ctypes.c_long(arg) if isinstance(arg, int) else arg for arg in args]
    result: int = _libc.syscall(ctypes.c_long(SYSCALL_NUMBERS[name]), *words)
    if result < 0:
        error_number = ctypes.get_errno()
        raise OSError(error_number, os.strerror(error_number))
    return result


def drop_privileges(*, keep_file_access: bool) -> None:
    """Drop the capabilities of the calling thread and its future children. Root does not regain them on exec.

    `keep_file_access` retains those that override file modes; Landlock still applies.
    """
    retained = _CAP_DAC_OVERRIDE | _CAP_FOWNER if keep_file_access else 0
    invoke_syscall("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    header = struct.pack("Ii", _CAPABILITY_VERSION_3, 0)
    invoke_syscall("capset", header, struct.pack("6I", retained, retained, 0, 0, 0, 0))


def set_dumpable(is_dumpable: bool) -> bool:
    """Set whether the same user may inspect this process through /proc, and return the previous setting."""
    was_dumpable = invoke_syscall("prctl", _PR_GET_DUMPABLE, 0, 0, 0, 0) == 1
    invoke_syscall("prctl", _PR_SET_DUMPABLE, int(is_dumpable), 0, 0, 0)
    return was_dumpable


def close_in_thread(fd: int) -> None:
    """Give the calling thread a private copy of the descriptor table, and close `fd` in that copy only."""
    invoke_syscall("close_range", fd, fd, _CLOSE_RANGE_UNSHARE)


def close_descriptors_on_exec() -> None:
    """Mark every descriptor of the calling thread's table but the standard streams as close-on-exec."""
    invoke_syscall("close_range", 3, _MAX_DESCRIPTOR, _CLOSE_RANGE_CLOEXEC)


def open_path_handle(path: str, directory_fd: int, flags: int = 0) -> int:
    """Return an O_PATH descriptor. It follows no magic link of /proc, where `self` would mean the engine."""
    open_how = struct.pack("QQQ", os.O_PATH | os.O_CLOEXEC | flags, 0, _RESOLVE_NO_MAGICLINKS)
    return invoke_syscall("openat2", directory_fd, os.fsencode(path), open_how, len(open_how))


def get_bound_port(socket_fd: int) -> int:
    """Return the port of a TCP socket, or 0 if it is not bound."""
    address, size = ctypes.create_string_buffer(4), ctypes.create_string_buffer(struct.pack("I", 4))
    invoke_syscall("getsockname", socket_fd, address, size)
    return int.from_bytes(address.raw[2:])


def read_directory_records(directory_fd: int, max_bytes: int) -> bytes:
    """Return the next `struct linux_dirent64` records of a directory; empty at its end."""
    buffer = ctypes.create_string_buffer(max_bytes)
    size = invoke_syscall("getdents64", directory_fd, buffer, max_bytes)
    return buffer.raw[:size]
