"""The command blocklist, which applies whatever the permits allow.

It is short, and catches accidents: privilege changes and plainly destructive commands. It is applied to the author's
text, before interpolation. The sandbox, not this list, is the security boundary.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise, takewhile
from posixpath import basename, normpath

from nika.language.permits import Permits

INTERPRETER_PATTERN = r"python[\d.]*|node|deno|bun|ruby|perl|php|sh|bash|zsh"

_PRIVILEGE_PROGRAMS = frozenset(("sudo", "sudoedit", "su", "doas", "pkexec", "runuser", "setcap", "nsenter", "chroot"))
_SYSTEM_PROGRAMS = frozenset(("shutdown", "reboot", "halt", "poweroff", "mkfs", "mkswap", "wipefs", "fdisk", "parted"))
_SHELLS = frozenset(("sh", "bash", "dash", "zsh", "ksh"))
# Programs that run the command given in their arguments.
_WRAPPERS = frozenset(("env", "exec", "nohup", "nice", "time", "timeout", "xargs", "setsid", "stdbuf", "busybox"))
_SHELL_KEYWORDS = frozenset(("if", "then", "elif", "else", "while", "until", "do", "!", "{"))
_SHELL_OPERATORS = frozenset(("||", ";", "&", "|", "(", ")", "`", "\n", ">"))
# Arguments that make a program run another command.
_EXECUTION_FLAGS = frozenset(
    {
        *("-c", "-e", "eval", "exec", "--eval", "--command", "--exec", "-exec", "-execdir", "-ok", "-okdir"),
        *("--upload-pack", "--receive-pack", "--exec-path", "--config-env", "--rsh", "--pre"),
        *("--to-command", "--checkpoint-action", "--use-compress-program", "--open-files-in-pager"),
    }
)
_DISK_DEVICE_PATTERN = r"/dev/(sd|hd|vd|xvd|nvme|mmcblk|disk|mapper/)"
_SHELL_TOKEN_PATTERN = r"""#[^\n]*|(?:'[^']*'|"(?:[^"\\]|\\.)*"|\\.|[^\s;&|()`<>'"\\])+|\|\||[;&|()`\n>]"""
_FORK_BOMB_PATTERN = r"\(\)\s*\{\s*(\S{1,40}?)\s*\|\s*\1\s*&"
_UNSAFE_MODE_PATTERN = r"0?777|[2-7][0-7]{3}|[ugoa]*[+=][rwx]*s[rwx]*"  # world-writable, setuid or setgid
_MAX_SHELL_DEPTH = 4  # levels of `sh -c` that are inspected


def get_blocked_command_reason(command: Sequence[str] | str) -> str | None:
    """Return why `command`, an argv or a shell script, is on the blocklist; or None."""
    return _check_script(command, 0) if isinstance(command, str) else _check_argv(command, 0)


def get_unportable_command_reason(argv: Sequence[str]) -> str | None:
    """Return why the specification, which assumes no sandbox, blocks `argv` although this engine allows it; or None."""
    program, arguments = basename(argv[0]), argv[1:]
    if program in _WRAPPERS:
        return f"`{program}` runs another command"
    if program in _SHELLS or re.fullmatch(INTERPRETER_PATTERN, program):
        options = takewhile(lambda argument: argument.startswith("-"), arguments)
        pattern = (
            "-[a-z]*c" if program in _SHELLS or program.startswith("python") else "-[a-zA-Z]*[eE]|-p|--eval|--print"
        )
        if flag := next((option for option in options if re.fullmatch(pattern, option)), None):
            return f"`{program} {flag}` runs inline code"
    if program == "find" and "-delete" in arguments:
        for path in takewhile(lambda argument: not argument.startswith("-"), arguments):
            if _is_outside_project(path):
                return f"`find -delete` would remove files under `{path}`"
    return None


def get_argument_injection_reason(argv: Sequence[str], untrusted: Sequence[bool], permits: Permits) -> str | None:
    """Return why an untrusted argument would make the program run another command; or None.

    Args:
        argv: The program and its arguments.
        untrusted: For each element of `argv`, whether it comes from an untrusted value.
        permits: A flag that `permits.exec` lists is allowed.
    """
    permitted_flags = () if isinstance(permits.exec, bool) else permits.exec
    for argument, is_untrusted in zip(argv[1:], untrusted[1:], strict=True):
        flag = argument.partition("=")[0] if argument.startswith("--") else argument
        if is_untrusted and flag in _EXECUTION_FLAGS and flag not in permitted_flags:
            return (
                f"`{flag}` would make `{argv[0]}` run another command, and it comes from an untrusted value; "
                f"write it in the command itself, or list `{flag}` in `permits.exec`"
            )
    return None


def _strip_command_prefix(words: Sequence[str]) -> Sequence[str]:
    """Drop the shell keywords, assignments, and wrappers with their options that precede the real program."""
    for index, word in enumerate(words):
        if not (word in _SHELL_KEYWORDS or basename(word) in _WRAPPERS or re.match(r"\w+=|-|[\d.]+[smh]?$", word)):
            return words[index:]
    return ()


def _is_outside_project(path: str) -> bool:
    return path.startswith(("/", "~", "$HOME", "${HOME}")) or normpath(path).split("/")[0] == ".."


def _is_recursive_flag(argument: str) -> bool:
    return bool(re.fullmatch(r"-[a-zA-Z]*|--recursive", argument)) and "r" in argument.lower()


def _check_argv(argv: Sequence[str], depth: int) -> str | None:
    argv = _strip_command_prefix(argv)
    if not argv:
        return None
    program, arguments = basename(argv[0]), argv[1:]
    if program in _PRIVILEGE_PROGRAMS:
        return f"`{program}` changes privileges"
    if program in _SYSTEM_PROGRAMS or program.startswith("mkfs."):
        return f"`{program}` stops the machine or erases a disk"
    if program == "rm" and any(map(_is_recursive_flag, arguments)):
        if path := next(filter(_is_outside_project, arguments), None):
            return f"`rm` would remove the whole of `{path}`; name a directory inside the project by a relative path"
    elif program == "chmod" and any(re.fullmatch(_UNSAFE_MODE_PATTERN, argument) for argument in arguments):
        return "this `chmod` opens a file to everyone, or makes it run as another user"
    elif program == "dd" and any(re.match(f"of={_DISK_DEVICE_PATTERN}", argument) for argument in arguments):
        return "this `dd` overwrites a disk"
    elif program in _SHELLS and depth < _MAX_SHELL_DEPTH:
        for flag, script in pairwise(arguments):
            if re.fullmatch(r"-[a-z]*c", flag):
                return _check_script(script, depth + 1)
    return None


def _iter_lines_outside_here_documents(script: str) -> Iterator[str]:
    delimiter = None
    for line in script.split("\n"):
        if delimiter is None:
            yield line
            redirection = re.search(r"(?<!<)<<-?\s*['\"]?([A-Za-z_]\w*)", line)
            delimiter = redirection[1] if redirection else None
        elif line.strip() == delimiter:
            delimiter = None


def _split_at_operators(script: str) -> Iterator[tuple[str, list[str]]]:
    """Yield each operator of `script` with the unquoted words that follow it. The first operator is `;`."""
    code = "\n".join(_iter_lines_outside_here_documents(script))
    operator = ";"
    words: list[str] = []
    for token in re.findall(_SHELL_TOKEN_PATTERN, code, re.DOTALL):
        if token in _SHELL_OPERATORS:
            yield operator, words
            operator, words = token, []
        elif not token.startswith("#"):
            words.append(re.sub(r"""['"\\]""", "", token))
    yield operator, words


def _check_script(script: str, depth: int) -> str | None:
    if re.search(_FORK_BOMB_PATTERN, script):
        return "it is a fork bomb"
    is_download_pipeline = False
    for operator, words in _split_at_operators(script):
        if operator == ">":
            if words and re.match(_DISK_DEVICE_PATTERN, words[0]):
                return "it overwrites a disk"
        elif argv := _strip_command_prefix(words):
            if reason := _check_argv(argv, depth):
                return reason
            program = basename(argv[0])
            is_download_pipeline = program in ("curl", "wget") or (is_download_pipeline and operator == "|")
            if is_download_pipeline and program in _SHELLS:
                return "it pipes a download into a shell"
    return None
