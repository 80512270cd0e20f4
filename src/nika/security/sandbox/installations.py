"""What a process must read in order to run: the system, and the installations of its programs.

A workflow may be able to write a virtual environment or a symbolic link that is followed here. So a link leads only
to an executable file, and an installation is only the directories in which programs keep their code.
"""

import os
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, lru_cache

from nika.language.globs import is_within

INACCESSIBLE_ERRORS = (FileNotFoundError, NotADirectoryError, PermissionError)  # such a path is not granted

_LINUX_PATHS = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/opt", "/snap", "/nix/store", "/sys"),
    *("/var/lib/dpkg", "/var/cache/fontconfig", "/dev/random", "/dev/urandom"),
)
_MACOS_PATHS = (
    *("/usr", "/bin", "/sbin", "/opt", "/nix/store", "/dev", "/private/etc", "/private/var/select"),
    *("/System/Library", "/System/Cryptexes", "/System/Volumes/Preboot", "/Applications/Xcode.app"),
    *("/Library/Apple", "/Library/Developer", "/Library/Frameworks", "/Library/Java"),
    *("/private/var/db/dyld", "/private/var/db/timezone"),
)
SYSTEM_PATHS = _MACOS_PATHS if sys.platform == "darwin" else _LINUX_PATHS
WRITABLE_DEVICES = ("/dev/null", "/dev/zero", "/dev/full")
# Programs find these through $HOME, so each that is readable is linked into the private home directory.
HOME_INSTALLATION_PATHS = (".rustup", ".asdf", ".tool-versions", ".local/lib", ".local/share/mise", ".volta")

_CODE_ENTRIES = ("bin", "sbin", "lib", "lib64", "libexec", "include", "pyvenv.cfg")
# The other entries of an installation, by the directory that identifies its kind: any prefix, Go, and a JDK.
_DATA_ENTRIES = {"lib": ("share", "ssl"), "pkg/tool": ("pkg", "src", "go.env", "VERSION"), "jmods": ("conf", "release")}
_VERSION_MANAGER_ENTRIES = ("shims", "bin", "libexec", "lib", "versions", "version", "installs", "plugins", "pyenv.d")
_MAX_INDIRECTIONS = 8  # symbolic links and `#!` lines between a program and its interpreter


@cache
def find_private_system_paths() -> frozenset[str]:
    """Return the entries of /etc that this user can read but others cannot: for root, password hashes and keys."""
    paths = set()
    for directory in ("/etc", "/etc/ssh", "/etc/ssl"):
        with suppress(*INACCESSIBLE_ERRORS), os.scandir(directory) as entries:
            for entry in entries:
                if not entry.stat(follow_symlinks=False).st_mode & stat.S_IROTH and os.access(entry, os.R_OK):
                    paths.add(entry.path)
    return frozenset(paths)


def find_installations(program: str, search_path: str, root: str, cwd: str, home: str) -> set[str]:
    """Return the real paths needed by `program`, the programs on `search_path` and the project's virtual environment.

    `root` is the project's working directory, `cwd` that of the process, and `home` the user's home directory.
    """
    interpreters = [f"{directory}/{name}/bin/python" for directory in {root, cwd} for name in (".venv", "venv")]
    return {*_find_on_search_path(search_path, root, home), *_find_for_programs([program, *interpreters], root, home)}


@lru_cache(maxsize=32)
def _find_on_search_path(search_path: str, root: str, home: str) -> frozenset[str]:
    paths: set[str] = set()
    for search_entry in set(filter(os.path.isabs, search_path.split(":"))):
        directory = os.path.realpath(search_entry)
        links_out_of_project = is_within(search_entry, root) and not is_within(directory, root)
        if is_within(home, directory) or is_within(root, directory) or links_out_of_project:
            continue
        if os.path.isdir(directory) and not _is_system_path(directory, home):
            with suppress(*INACCESSIBLE_ERRORS), os.scandir(directory) as entries:
                paths.update([directory], _iter_installation_paths(directory, root, home))
                paths.update(_find_for_programs([entry.path for entry in entries if entry.is_symlink()], root, home))
    return frozenset(paths)


def _is_system_path(path: str, home: str) -> bool:
    return any(
        is_within(path, directory) and not (is_within(home, directory) and is_within(path, home))
        for directory in SYSTEM_PATHS
    )


def _find_for_programs(programs: Iterable[str], root: str, home: str) -> set[str]:
    """Return each program, with the installations that its symbolic links and its `#!` line lead through."""
    paths, directories = set(), set()
    for path in programs:
        for _ in range(_MAX_INDIRECTIONS):
            if not (os.path.isabs(path) and os.path.isfile(path) and os.access(path, os.X_OK)):
                break
            directory = os.path.realpath(os.path.dirname(path))
            directories.add(directory)
            if os.path.islink(path):
                path = os.path.join(directory, os.readlink(path))
            elif _is_system_path(directory, home):
                break
            else:
                line = _read_first_line(path)
                if line.startswith((b"#!", b"\x7fELF")):  # on some file systems every file is marked executable
                    paths.add(os.path.join(directory, os.path.basename(path)))
                path = os.fsdecode(b"".join(line[2:].split()[:1])) if line.startswith(b"#!") else ""
    for directory in directories:
        if not _is_system_path(directory, home):
            paths.update(_iter_installation_paths(directory, root, home))
    return paths


def _read_first_line(program: str) -> bytes:
    with suppress(OSError), open(program, "rb") as file:
        return file.readline(256)
    return b""


def _iter_installation_paths(program_directory: str, root: str, home: str) -> Iterator[str]:
    """Yield the parts of the installation to which `program_directory` belongs."""
    prefix, name = os.path.split(program_directory)
    if "/node_modules/" in program_directory + "/":
        yield program_directory[: program_directory.index("/node_modules")] + "/node_modules"
    elif prefix in (home, root):
        return
    elif name == "shims":
        yield from (f"{prefix}/{entry}" for entry in _VERSION_MANAGER_ENTRIES)
        yield f"{home}/.tool-versions"
    elif name == "bin":
        yield from (f"{prefix}/{entry}" for entry in _CODE_ENTRIES)
        for marker, entries in _DATA_ENTRIES.items():
            if prefix != f"{home}/.local" and os.path.isdir(f"{prefix}/{marker}"):
                yield from (f"{prefix}/{entry}" for entry in entries)
        if os.path.exists(f"{program_directory}/rustup"):
            yield f"{home}/.rustup"
        yield from _iter_base_python_paths(prefix)


def _iter_base_python_paths(environment: str) -> Iterator[str]:
    """Yield the standard library of a virtual environment whose interpreter is a copy, and not a symbolic link."""
    config_path = f"{environment}/pyvenv.cfg"
    if os.path.isfile(config_path) and not os.path.islink(f"{environment}/bin/python"):
        with suppress(OSError), open(config_path, errors="replace") as file:
            for key, _, value in (line.partition("=") for line in file.readlines(4096)):
                if key.strip() == "home" and os.access(f"{value.strip()}/python3", os.X_OK):
                    yield os.path.dirname(os.path.realpath(value.strip())) + "/lib"
