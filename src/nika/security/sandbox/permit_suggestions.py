"""Names the permit that a failed process seems to have lacked.

Programs attempt many accesses that they do not need, so a denial counts only if the output reports a matching error.
"""

import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nika.language.globs import escape_glob, is_within
from nika.language.permits import Access
from nika.language.protected_paths import get_protection
from nika.security.sandbox.denials import DenialLog, SocketDenial
from nika.security.sandbox.filesystem_policy import FilesystemPolicy
from nika.security.sandbox.interface import EgressRecord
from nika.security.sandbox.protected_scan import scan_tree

_PERMISSION_ERROR = re.compile(r"(?i)permission denied|EACCES|not permitted|read-only file system|EROFS")
_WRITE_ERROR = re.compile(r"(?i)readonly database|unable to open|could not write config file")  # these name no file
_NOT_FOUND_ERROR = re.compile(r"(?i)not a git repository|no module named|cannot find|not found|no such file")
_CONNECTION_ERROR = re.compile(r"(?i)connect|refused|unreachable|ENETUNREACH")
_RESOLUTION_ERROR = re.compile(r"(?i)(not|n't|to) resolve|name resolution|getaddrinfo|EAI_AGAIN|ENOTFOUND|dial udp")
_DATAGRAM_ERROR = re.compile(r"(?i)dgram|udp|datagram")
_WARNING_LINE = re.compile(r"(?im)^.*(warning:|npm warn).*$")  # the program continued, as pytest does without its cache
# The C library tries these for each lookup of a user or host, and does without them.
_OPTIONAL_SOCKETS = ("/run/nscd/socket", "/run/systemd/userdb/io.systemd.DynamicUser")
_WORD = re.compile(r"""'([^']+)'|"([^"]+)"|([^\s:,'"]+)""")
_MAX_NOTES = 3
_MAX_LISTED_PATHS = 10
_MAX_ERROR_LINES = 20


class _Denial(NamedTuple):
    access: Access
    path: str
    is_directory: bool


def build_failure_advice(
    output: str, cwd: str, policy: FilesystemPolicy, log: DenialLog, egress: Sequence[EgressRecord]
) -> str:
    """Return a few sentences that name permits to add, or "". `output` is the end of what the process printed."""
    output = _WARNING_LINE.sub("", output)
    notes = [record["reason"] for record in egress if "reason" in record]
    if not notes:
        notes += _iter_socket_notes(output, policy, log)
    denials = list(_iter_reported_denials(output, cwd, policy, log))
    if not notes and not denials:
        denials = list(_iter_implied_denials(output, policy, log))
    other_denials = [denial for denial in denials if not _is_credential_read(denial)]
    if len(other_denials) < len(denials):
        notes.append(_describe_credential_reads(denials, policy, log))
    notes += (_describe_denial(denial, policy) for denial in other_denials)
    if "Please tell me who you are" in output:
        notes.append(
            "The sandbox hides your home directory: set `user.name` and `user.email` in the repository, "
            f"or add `{os.path.expanduser('~/.gitconfig')}` to `permits.fs.read`{_get_implicit_read_note(policy)}."
        )
    return " ".join(list(dict.fromkeys(notes))[:_MAX_NOTES])


def split_words(line: str) -> list[str]:
    """Return the words and quoted strings of an error message, any of which may be a path."""
    return list(filter(None, ("".join(groups).strip("‘’`") for groups in _WORD.findall(line.replace("\0", "")))))


def _iter_socket_notes(output: str, policy: FilesystemPolicy, log: DenialLog) -> Iterator[str]:
    """Yield a note for each denied socket operation for which `output` has a matching error."""
    for denial, address in log.sockets.items():
        match denial:
            case SocketDenial.FOREIGN_PORT if _CONNECTION_ERROR.search(output):
                yield (
                    f"The sandbox did not let it connect to {address}, on which this task does not listen. Start the "
                    "server in the same task. Or, for HTTP, add the host to `permits.net.http`: the program then "
                    f"reaches it only through the proxy named by `http_proxy`{_get_implicit_read_note(policy)}."
                )
            case SocketDenial.FOREIGN_UNIX_SOCKET if (
                _CONNECTION_ERROR.search(output) and address not in _OPTIONAL_SOCKETS
            ):
                yield (
                    f"The sandbox did not let it connect to `{address}`, on which another program listens. "
                    "No permit grants that; start the server in the same task."
                )
            case SocketDenial.UNWRITABLE_PATH if _PERMISSION_ERROR.search(output):  # which rarely names the path
                yield _describe_denial(_Denial("write", address, is_directory=False), policy)
            case SocketDenial.REMOTE_HOST if _CONNECTION_ERROR.search(output):
                yield _describe_missing_network(policy)
            case SocketDenial.DATAGRAM if _RESOLUTION_ERROR.search(output):
                yield _describe_missing_network(policy)
            case SocketDenial.DATAGRAM if _DATAGRAM_ERROR.search(output) and _PERMISSION_ERROR.search(output):
                yield "The sandbox denies UDP and other datagram sockets, and no permit grants them."
            case SocketDenial.ANY_UNIX_SOCKET:
                yield (
                    "The srt sandbox denies Unix sockets on Linux, and no permit grants them. Use TCP on loopback, "
                    "and the `spawn` start method for Python's `multiprocessing`."
                )
            case SocketDenial.ANY_LISTENER:
                yield "The srt sandbox denies listening on a TCP port on macOS, and no permit grants it."


def _describe_missing_network(policy: FilesystemPolicy) -> str:
    if policy.permits.hosts:
        return "The sandbox allows connections only through the proxy named by `https_proxy`, which it did not use."
    return f"The sandbox gave it no network: add the host to `permits.net.http`{_get_implicit_read_note(policy)}."


def _iter_reported_denials(output: str, cwd: str, policy: FilesystemPolicy, log: DenialLog) -> Iterator[_Denial]:
    """Yield the denied paths that the permission errors in `output` name."""
    for line in [line for line in output.splitlines() if _PERMISSION_ERROR.search(line)][-_MAX_ERROR_LINES:]:
        words = split_words(line)
        names = {os.path.basename(word.rstrip("/")) for word in words}
        if writes := [path for path in log.paths["write"] if os.path.basename(path) in names]:
            yield _Denial("write", writes[-1], log.paths["write"][writes[-1]])
            continue
        for word in words:
            lexical_path = os.path.normpath(os.path.join(cwd, word))
            path = lexical_path if lexical_path in log.paths["read"] else os.path.realpath(lexical_path)
            is_directory = os.path.isdir(path)
            is_readable = policy.allows_path("read", path, is_directory=is_directory) or policy.is_installed(path)
            if path in log.paths["read"] or (os.path.exists(path) and not is_readable):
                yield _Denial("read", path, is_directory)


def _iter_implied_denials(output: str, policy: FilesystemPolicy, log: DenialLog) -> Iterator[_Denial]:
    """Yield the denials that could explain an error in `output` which names no denied path."""
    if log.paths["write"] and _WRITE_ERROR.search(output):
        yield _Denial("write", *next(reversed(log.paths["write"].items())))
    elif _NOT_FOUND_ERROR.search(output):
        for path, is_directory in log.paths["read"].items():
            if is_within(path, policy.root) and not policy.guard.is_reserved("read", path):
                yield _Denial("read", path, is_directory)


def _is_credential_read(denial: _Denial) -> bool:
    return denial.access == "read" and get_protection("read", denial.path, is_directory=denial.is_directory) is not None


def _describe_credential_reads(reported_denials: list[_Denial], policy: FilesystemPolicy, log: DenialLog) -> str:
    """A program such as `grep -r` or `git add -A` may only have come across them, so exclusion is suggested first."""
    recorded_denials = (_Denial("read", path, is_directory) for path, is_directory in log.paths["read"].items())
    paths = [denial.path for denial in (*reported_denials, *recorded_denials) if _is_credential_read(denial)]
    for tree in policy.trees["read"]:  # git stops at the first one, and each rerun would reveal only the next
        scan = scan_tree(tree, policy.reserved_paths["read"])
        paths += sorted(path for path in scan.protected_paths if policy.is_withheld("read", path))
    patterns = [f"`{escape_glob(policy.guard.format_path(path))}`" for path in dict.fromkeys(paths)]
    if len(patterns) > _MAX_LISTED_PATHS:
        patterns[_MAX_LISTED_PATHS:] = [f"and {len(patterns) - _MAX_LISTED_PATHS:,} more"]
    return (
        f"The sandbox did not let it read credential files, which no wildcard grants: {', '.join(patterns)}. "
        "Exclude them from the command (for git, with `':!PATH'`), or add each one that the program needs to "
        f"`permits.fs.read`{_get_implicit_read_note(policy)}. A calling workflow or a task's fence must name it too."
    )


def _describe_denial(denial: _Denial, policy: FilesystemPolicy) -> str:
    access, path, is_directory = denial
    display_path = policy.guard.format_path(path)
    summary = f"The sandbox did not let it {access} `{display_path}`"
    if policy.guard.is_reserved(access, path):
        return f"{summary}, which belongs to the engine; no permit opens it."
    if access == "write" and os.path.dirname(path) in ("/tmp", "/var/tmp"):
        return f"{summary}: use its private directory, $TMPDIR, or add that path to `permits.fs.write`."
    suffix = _get_implicit_read_note(policy) if access == "read" else ""
    if protection := get_protection(access, path, is_directory=is_directory):
        if path.endswith(("/hooks", ".sample")):
            return f"{summary}: no wildcard grants git's hooks. Pass `--template=` to `git init` or `git clone`."
        summary += f", {protection.value}, which no wildcard grants"
        pattern = escape_glob(display_path)
    else:
        pattern = _suggest_pattern(denial, display_path, policy.root)
        if access == "write" and not pattern.endswith("/**") and policy.permits.write:
            suffix = ", or `./*` if that is a temporary name"
    return f"{summary}: add `{pattern}` to `permits.fs.{access}`{suffix}."


def _suggest_pattern(denial: _Denial, display_path: str, root: str) -> str:
    repository, git_directory, _ = display_path.partition("/.git/")
    if git_directory:
        return f"{escape_glob(repository)}/.git/**"
    if denial.is_directory:
        return f"{escape_glob(display_path)}/**"
    is_virtual_environment = denial.access == "read" and display_path.endswith("/pyvenv.cfg")
    if is_virtual_environment or (denial.access == "write" and os.path.dirname(denial.path) != root):
        return f"{escape_glob(os.path.dirname(display_path))}/**"
    return escape_glob(display_path)


def _get_implicit_read_note(policy: FilesystemPolicy) -> str:
    """The first `fs.read` or `net.http` entry ends the implicit grant, so advice to add one must restore it."""
    if not policy.guard.permits.has_implicit_read:
        return ""
    return ", and `./**` to `permits.fs.read` to keep the working directory readable"
