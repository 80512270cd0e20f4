"""Infers from a failed process's output what srt denied, because srt does not report it."""

import os
import re
import sys

from nika.security.sandbox.denials import DenialLog, SocketDenial
from nika.security.sandbox.permit_suggestions import split_words

_WRITE_ERROR = re.compile(r"(?i)read-only file system|EROFS")
_MISSING_FILE_ERROR = re.compile(r"(?i)no such file or directory|ENOENT")
_NETWORK_ERROR = re.compile(r"(?i)network is unreachable|ENETUNREACH")
_UNIX_SOCKET_CODE = re.compile(r"AF_UNIX|forkserver|multiprocessing/connection\.py|\.sock\b")
_LISTENER_CODE = re.compile(r"\b(bind|listen)\b")
_SOCKET_ERROR = re.compile(r"(?i)operation not permitted|EPERM")
_MAX_ERROR_LINES = 20


def infer_denials(output: str, cwd: str) -> tuple[str, DenialLog]:
    """Return `output` with a permission error in place of each error for a hidden path, and the denials."""
    log = DenialLog()
    lines = output.splitlines()
    for line in list(filter(_WRITE_ERROR.search, lines))[-_MAX_ERROR_LINES:]:
        before, *_, after = _WRITE_ERROR.split(line)
        if words := split_words(after) or split_words(before):  # the path ends the line, or precedes the error
            log.record_path("write", os.path.realpath(os.path.join(cwd, words[-1])), is_directory="mkdir" in line)
    log.record_socket(SocketDenial.DATAGRAM)  # the advice requires an error for it in the output
    if _NETWORK_ERROR.search(output):
        log.record_socket(SocketDenial.REMOTE_HOST)
    if _SOCKET_ERROR.search(output):
        if sys.platform == "linux" and _UNIX_SOCKET_CODE.search(output):
            log.record_socket(SocketDenial.ANY_UNIX_SOCKET)
        elif sys.platform != "linux" and _LISTENER_CODE.search(output):
            log.record_socket(SocketDenial.ANY_LISTENER)
    # The advice names only paths that exist and are not readable, so a file that is really missing gets none.
    return _MISSING_FILE_ERROR.sub("Permission denied", output), log
