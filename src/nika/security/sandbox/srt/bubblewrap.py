"""Corrects the mounts that srt requests from bubblewrap on Linux.

srt hides a directory with an empty, writable `tmpfs`, and mounts first the writable and then the readable paths in it.
A write outside the permits would succeed and be lost, a readable directory would cover a writable path inside it, and
the symbolic links that lead to an installation would be missing. So srt calls bubblewrap through a generated script,
which adds options before the command.
"""

import os
import shlex
from collections.abc import Iterable, Iterator

from nika.language.globs import is_within
from nika.security.sandbox.srt.path_rules import PathRules

_KERNEL_DIRECTORIES = ("/proc", "/dev", "/sys")
_SHARED_TEMPORARY_DIRECTORY = "/tmp/claude"  # srt makes it writable if it exists
_MAX_SYMLINKS = 40


def list_denied_paths(rules: PathRules) -> list[str]:
    """Return srt's `denyRead`. Denying a writable directory makes srt mount it again, above its readable parent."""
    covered_directories = [
        path for path in rules.writable if os.path.isdir(path) and _is_readable(os.path.dirname(path), rules)
    ]
    return [*_list_hidden_top_directories(rules), *rules.hidden, *covered_directories]


def _list_hidden_top_directories(rules: PathRules) -> list[str]:
    with os.scandir("/") as entries:
        paths = [entry.path for entry in entries if not entry.is_symlink()]
    return [path for path in paths if path not in _KERNEL_DIRECTORIES and not _is_readable(path, rules)]


def build_wrapper_script(bash: str, bwrap: str, rules: PathRules, cwd: str, programs: Iterable[str]) -> str:
    """Return the script. `programs` are the paths that must resolve in the sandbox as they do outside."""
    options = ["--dir", cwd]
    for path in filter(os.path.isfile, rules.writable):
        options += ["--bind", path, path]
    for link in sorted({link for program in programs for link in _iter_symlinks(program)}):
        if os.path.dirname(link) != "/" and not _is_readable(link, rules):
            options += ["--symlink", os.readlink(link), link]
    hidden_directories = list(filter(os.path.isdir, (*_list_hidden_top_directories(rules), *rules.hidden)))
    if os.path.isdir(_SHARED_TEMPORARY_DIRECTORY):
        options += ["--tmpfs", _SHARED_TEMPORARY_DIRECTORY]
        hidden_directories.append(_SHARED_TEMPORARY_DIRECTORY)
    for directory in hidden_directories:
        options += ["--remount-ro", directory]
    return (
        f"#!{bash}\n"
        "for ((index = 1; index <= $#; index++)); do\n"
        "    [[ ${!index} == -- ]] || continue\n"
        f'    exec {shlex.quote(bwrap)} "${{@:1:index-1}}" {shlex.join(options)} "${{@:index}}"\n'
        "done\n"
        f'exec {shlex.quote(bwrap)} "$@"\n'
    )


def _is_readable(path: str, rules: PathRules) -> bool:
    return any(is_within(path, directory) for directory in rules.readable)


def _iter_symlinks(path: str) -> Iterator[str]:
    """Yield the real location of each symbolic link that the resolution of the absolute `path` follows."""
    directory, pending_names, link_count = "/", path.split("/"), 0
    while pending_names and link_count < _MAX_SYMLINKS:
        entry = os.path.normpath(os.path.join(directory, pending_names.pop(0)))
        if not os.path.islink(entry):
            directory = entry
            continue
        yield entry
        target, link_count = os.readlink(entry), link_count + 1
        pending_names[:0] = target.split("/")
        if target.startswith("/"):
            directory = "/"
