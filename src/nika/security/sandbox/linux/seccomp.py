"""The seccomp filter: which system calls it denies, and which it sends to the broker."""

import ctypes
import errno
import struct
from functools import cache

from nika.security.sandbox.linux.kernel import AUDIT_ARCHITECTURE, MAX_KNOWN_SYSCALL, SYSCALL_NUMBERS, invoke_syscall

_ALLOW, _NOTIFY, _ERRNO = 0x7FFF0000, 0x7FC00000, 0x00050000  # SECCOMP_RET_*
_LOAD, _AND, _IF_EQUAL, _IF_GREATER, _IF_ANY_BIT, _RETURN = 0x20, 0x54, 0x15, 0x25, 0x45, 0x06  # BPF opcodes
_NUMBER_OFFSET, _ARCHITECTURE_OFFSET, _ARGUMENTS_OFFSET = 0, 4, 16  # in `struct seccomp_data`
_INSTRUCTION_BYTES = 8
_SET_MODE_FILTER, _GET_ACTION_AVAILABLE = 1, 2
_NEW_LISTENER, _WAIT_KILLABLE = 1 << 3, 1 << 5
_MSG_FASTOPEN = 0x20000000  # connects without Landlock's check
_SOCK_STREAM, _SOCK_SEQPACKET, _SOCKET_TYPE_MASK = 1, 5, 0xF
# TIOCSTI, FS_IOC_SETFLAGS and FS_IOC_FSSETXATTR modify a file through a read-only descriptor.
_DENIED_IOCTLS = (0x5412, 0x40086602, 0x401C5820)

_DENIED_SYSCALLS = {
    # Access to other processes, and state that is shared with them outside the file system.
    errno.EPERM: "ptrace process_vm_readv process_vm_writev pidfd_getfd perf_event_open bpf userfaultfd "
    "add_key request_key keyctl mq_open mq_unlink msgctl msgget msgrcv msgsnd semctl semget semop semtimedop "
    "shmat shmctl shmget",
    # These would bypass the broker. Programs fall back to calls that it handles.
    errno.ENOSYS: "io_uring_setup openat2 getdents utime utimes futimesat",
    errno.EOPNOTSUPP: "setxattr lsetxattr fsetxattr removexattr lremovexattr fremovexattr",
}
_BROKERED_SYSCALLS = (
    "openat open creat getdents64 setsid setpgid execve mkdir mkdirat rmdir unlink unlinkat rename renameat "
    "renameat2 link linkat symlink symlinkat chmod fchmod fchmodat fchmodat2 chown lchown fchown fchownat utimensat "
    "truncate socket bind listen connect"
)


def is_available() -> bool:
    """Whether the architecture is supported, and the kernel has seccomp user notifications."""
    if AUDIT_ARCHITECTURE is None:
        return False
    try:
        return invoke_syscall("seccomp", _GET_ACTION_AVAILABLE, 0, struct.pack("I", _NOTIFY)) == 0
    except OSError:
        return False


def install_filter() -> int:
    """Filter the calling thread and its future children, irreversibly. Return the broker's listener descriptor."""
    code = _build_program()
    program = struct.pack("HP", len(code) // _INSTRUCTION_BYTES, ctypes.addressof(code))
    return invoke_syscall("seccomp", _SET_MODE_FILTER, _NEW_LISTENER | _WAIT_KILLABLE, program)


def _encode_instruction(opcode: int, value: int, jump_if_true: int = 0, jump_if_false: int = 0) -> bytes:
    return struct.pack("HBBI", opcode, jump_if_true, jump_if_false, value)


def _encode_argument_test(
    argument_index: int, opcode: int, values: tuple[int, ...], *, on_match: int, otherwise: int, mask: int = 0
) -> bytes:
    """Return code that tests one argument against each of `values`, and returns the action that applies."""
    code = _encode_instruction(_LOAD, _ARGUMENTS_OFFSET + 8 * argument_index)
    if mask:
        code += _encode_instruction(_AND, mask)
    for index, value in enumerate(values):
        code += _encode_instruction(opcode, value, jump_if_true=len(values) - index)
    return code + _encode_instruction(_RETURN, otherwise) + _encode_instruction(_RETURN, on_match)


def _build_rules() -> dict[str, bytes]:
    """Return the code that decides each filtered call, by its name."""
    deny = _ERRNO | errno.EACCES
    rules = dict.fromkeys(_BROKERED_SYSCALLS.split(), _encode_instruction(_RETURN, _NOTIFY))
    for error_number, names in _DENIED_SYSCALLS.items():
        rules |= dict.fromkeys(names.split(), _encode_instruction(_RETURN, _ERRNO | error_number))
    for name, flags_index in (("sendto", 3), ("sendmsg", 2), ("sendmmsg", 3)):
        rules[name] = _encode_argument_test(flags_index, _IF_ANY_BIT, (_MSG_FASTOPEN,), on_match=deny, otherwise=_ALLOW)
    # One end of a datagram pair can send to the path of any socket.
    rules["socketpair"] = _encode_argument_test(
        1, _IF_EQUAL, (_SOCK_STREAM, _SOCK_SEQPACKET), on_match=_ALLOW, otherwise=deny, mask=_SOCKET_TYPE_MASK
    )
    rules["prlimit64"] = _encode_argument_test(0, _IF_EQUAL, (0,), on_match=_ALLOW, otherwise=_ERRNO | errno.EPERM)
    rules["ioctl"] = _encode_argument_test(
        1, _IF_EQUAL, _DENIED_IOCTLS, on_match=_ERRNO | errno.ENOTTY, otherwise=_ALLOW
    )
    return rules


@cache
def _build_program() -> ctypes.Array[ctypes.c_char]:
    not_implemented = _encode_instruction(_RETURN, _ERRNO | errno.ENOSYS)
    code = _encode_instruction(_LOAD, _ARCHITECTURE_OFFSET)
    code += _encode_instruction(_IF_EQUAL, AUDIT_ARCHITECTURE or 0, jump_if_true=1) + not_implemented
    code += _encode_instruction(_LOAD, _NUMBER_OFFSET)
    code += _encode_instruction(_IF_GREATER, MAX_KNOWN_SYSCALL, jump_if_false=1) + not_implemented
    for name, rule in _build_rules().items():
        if name in SYSCALL_NUMBERS:
            code += _encode_instruction(_IF_EQUAL, SYSCALL_NUMBERS[name], jump_if_false=len(rule) // _INSTRUCTION_BYTES)
            code += rule
    code += _encode_instruction(_RETURN, _ALLOW)
    return ctypes.create_string_buffer(code, len(code))
