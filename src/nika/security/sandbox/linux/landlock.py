"""Landlock rulesets. A rule is attached to an inode and applies to all its descendants, without exceptions."""

import os
import stat
import struct
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from nika.security.sandbox.installations import INACCESSIBLE_ERRORS
from nika.security.sandbox.linux.kernel import invoke_syscall

MIN_ABI = 4  # Linux 6.7, the first that confines TCP
SIGNAL_SCOPE_ABI = 6  # the ABI of Linux 6.12, the first that confines signals

# LANDLOCK_ACCESS_FS_*
_EXECUTE, _WRITE_FILE, _READ_FILE, LIST, _REMOVE_DIR, _REMOVE_FILE, _MAKE_CHAR = (1 << bit for bit in range(7))
_MAKE_DIR, _MAKE_REG, MAKE_SOCKET, _MAKE_FIFO, _MAKE_BLOCK, _MAKE_SYM = (1 << bit for bit in range(7, 13))
_REFER, _TRUNCATE = 1 << 13, 1 << 14

READ_FILE = _EXECUTE | _READ_FILE
WRITE_FILE = _WRITE_FILE | _TRUNCATE
REMOVE = _REMOVE_DIR | _REMOVE_FILE
CREATE = _MAKE_DIR | _MAKE_REG | _MAKE_SYM | _REFER
READ = READ_FILE | LIST
MODIFY = WRITE_FILE | REMOVE | MAKE_SOCKET | _MAKE_FIFO

_HANDLED_FILE_RIGHTS = READ | MODIFY | CREATE | _MAKE_CHAR | _MAKE_BLOCK
_BIND_TCP, _CONNECT_TCP = 1, 2
_SCOPE_SOCKETS_AND_SIGNALS = 0b11
_RULE_PATH_BENEATH = 1
_QUERY_VERSION = 1


@cache
def get_abi_version() -> int:
    """Return the kernel's Landlock ABI version, or 0 without Landlock."""
    try:
        return invoke_syscall("landlock_create_ruleset", None, 0, _QUERY_VERSION)
    except OSError:
        return 0


class Rule(NamedTuple):
    """Rights on an open file or directory."""

    fd: int
    inode: tuple[int, int]  # the device and inode numbers
    rights: int


def open_rule(path: str, rights: int) -> Rule | None:
    """Return the rule for `path`, whose descriptor the caller must close, or None if `path` is inaccessible."""
    try:
        return _build_rule(os.open(path, os.O_PATH | os.O_NOFOLLOW), rights)
    except INACCESSIBLE_ERRORS:
        return None


def _build_rule(fd: int, rights: int) -> Rule:
    """A file takes only the rights for files, and a symbolic link none."""
    status = os.fstat(fd)
    if not stat.S_ISDIR(status.st_mode):
        rights &= 0 if stat.S_ISLNK(status.st_mode) else READ_FILE | WRITE_FILE
    return Rule(fd, (status.st_dev, status.st_ino), rights)


class Ruleset:
    """Denies TCP, signals to other processes, and all file access that the `allow_*` methods do not add."""

    def __init__(self) -> None:
        scopes = _SCOPE_SOCKETS_AND_SIGNALS if get_abi_version() >= SIGNAL_SCOPE_ABI else 0
        attributes = struct.pack("QQQ", _HANDLED_FILE_RIGHTS, _BIND_TCP | _CONNECT_TCP, scopes)
        self._fd = invoke_syscall("landlock_create_ruleset", attributes, len(attributes), 0)
        self._rights_by_inode: dict[tuple[int, int], int] = {}

    def allow_path(self, path: str, rights: int) -> None:
        """Grant `rights` on `path` and its descendants. A missing path gets no rule."""
        if rule := open_rule(path, rights):
            try:
                self.add_rule(rule)
            finally:
                os.close(rule.fd)

    def allow_descriptor(self, fd: int, rights: int) -> None:
        """Grant `rights` on the open file or directory `fd`."""
        self.add_rule(_build_rule(fd, rights))

    def add_rule(self, rule: Rule) -> None:
        """Grant the rights of `rule`."""
        if rule.rights:
            invoke_syscall(
                "landlock_add_rule", self._fd, _RULE_PATH_BENEATH, struct.pack("=Qi", rule.rights, rule.fd), 0
            )
            self._rights_by_inode[rule.inode] = self._rights_by_inode.get(rule.inode, 0) | rule.rights

    def get_inode_rights(self, status: os.stat_result) -> int:
        """Return the rights that are attached to one inode, without those of its ancestors."""
        return self._rights_by_inode.get((status.st_dev, status.st_ino), 0)

    def get_path_rights(self, path: str) -> int:
        """Return the rights that the kernel now grants at the real path `path`, which need not exist."""
        rights = 0
        while path:
            with suppress(OSError):
                rights |= self.get_inode_rights(os.lstat(path))
            path = path.rpartition("/")[0]
        return rights

    def enforce(self) -> None:
        """Confine the calling thread and its future children, irreversibly."""
        invoke_syscall("landlock_restrict_self", self._fd, 0)

    def close(self) -> None:
        """Release the ruleset. Threads that enforce it stay confined."""
        os.close(self._fd)
