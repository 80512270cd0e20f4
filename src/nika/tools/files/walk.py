"""Finds the permitted files that match a pattern, without entering directories that cannot contain one."""

import os
from collections.abc import AsyncIterator, Callable
from fnmatch import fnmatchcase
from posixpath import join

from nika.language.globs import escape_glob, get_literal_prefix
from nika.tools.context import ToolContext
from nika.tools.offloading import PeriodicYielder


def _expand_globstars(states: set[int], segments: list[str]) -> set[int]:
    """Add the states after each `**`, which may match zero directories."""
    for state, segment in enumerate(segments):
        if state in states and segment == "**":
            states.add(state + 1)
    return states


def _advance_states(states: set[int], segments: list[str], name: str, *, descend: bool) -> set[int]:
    """Return the states after the path component `name`. A state is the number of segments matched.

    `**` matches `name` only if `descend` is set.
    """
    next_states: set[int] = set()
    for state in states - {len(segments)}:
        if segments[state] == "**":
            next_states.update([state] * descend)
        elif fnmatchcase(name, segments[state]):
            next_states.add(state + 1)
    return _expand_globstars(next_states, segments)


async def walk_files(
    base: str, segments: list[str], context: ToolContext, is_excluded: Callable[[str], bool] = lambda path: False
) -> AsyncIterator[tuple[str, str]]:
    """Yield the display path and the real path of each matching file.

    Args:
        base: The directory to start from. Display paths begin with it.
        segments: The glob segments to match below `base`.
        context: Supplies the permits, and records each directory listed.
        is_excluded: Selects display paths to skip, with all that is below them.

    Raises:
        NikaError: The permits allow no path that could match.
        OSError: A directory cannot be listed, or a file name is not UTF-8.
    """
    file_guard, yielder = context.file_guard, PeriodicYielder()
    real_base = file_guard.resolve_path(base)
    if segments[-1] == "**":
        segments = [*segments, "*"]
    pattern = join(escape_glob(real_base), *segments)
    if file_guard.is_reserved("read", real_base) or not file_guard.permits.overlaps_pattern(
        "read", pattern, file_guard.root
    ):
        raise file_guard.build_denial_error(
            "read", base or ".", real_base, "/" + "/".join(segments).replace("**/*", "**")
        )
    permitted_prefixes = tuple(
        join(os.path.normpath(join(file_guard.root, get_literal_prefix(permit))), "")
        for permit in file_guard.permits.read
    )

    def may_contain_permitted_file(real_path: str) -> bool:
        directory = join(real_path, "")
        overlaps_permit = directory.startswith(permitted_prefixes) or any(
            prefix.startswith(directory) for prefix in permitted_prefixes
        )
        return overlaps_permit and not file_guard.is_reserved("read", real_path)

    pending = [(base, real_base, _expand_globstars({0}, segments))]
    while pending:
        display_directory, directory, states = pending.pop()
        context.read_paths.add(directory)
        try:
            entries = file_guard.list_entries(directory)
        except FileNotFoundError, NotADirectoryError:
            continue
        real_prefix, display_prefix = join(directory, ""), join(display_directory, "")
        for entry in entries:
            await yielder.yield_if_due()
            is_link = entry.is_symlink()
            if is_link and not file_guard.allows_link("read", entry.path):
                continue
            real_path = os.path.realpath(entry.path) if is_link else real_prefix + entry.name
            is_directory = os.path.isdir(real_path) if is_link else entry.is_dir()
            # `**` does not enter `.git`, or follow a link to a directory, which could form a cycle.
            next_states = _advance_states(
                states, segments, entry.name, descend=is_directory and not is_link and entry.name != ".git"
            )
            if not next_states or is_excluded(display_path := display_prefix + entry.name):
                continue
            if is_directory:
                if next_states != {len(segments)} and may_contain_permitted_file(real_path):
                    pending.append((display_path, real_path, next_states))
            elif len(segments) in next_states and file_guard.allows_path("read", real_path):
                storage_path = file_guard.get_storage_path(real_path)
                if not (entry.is_file() if storage_path == entry.path else os.path.isfile(storage_path)):
                    continue
                if display_path.encode(errors="replace").decode() != display_path:
                    raise OSError(0, "its name is not UTF-8; rename or exclude it", ascii(display_path)[1:-1])
                yield display_path, storage_path
