"""nika:glob and nika:grep."""

import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from nika.catalog.tools.files import expand_braces
from nika.errors import NikaError
from nika.language.globs import PathSet, get_literal_prefix
from nika.language.regex import compile_regex
from nika.tools.context import ToolContext
from nika.tools.files.content import MAX_FILE_BYTES, open_regular_file, read_limited
from nika.tools.files.walk import walk_files
from nika.tools.offloading import PeriodicYielder

MAX_PATHS = 1_000_000
MAX_MATCHES = 100_000
_SNIFF_BYTES = 8192


def _split_pattern(pattern: str) -> tuple[str, list[str]]:
    """Return the base directory, as written in `pattern`, and the segments to match below it."""
    directory, slash, name = pattern.rstrip("/").rpartition("/")
    base = get_literal_prefix(directory) if directory else slash
    if base == "." and directory.partition("/")[0] != ".":
        base = ""
    base_depth = base.rstrip("/").count("/") + 1 if base else 0
    return base, [*(segment for segment in directory.split("/")[base_depth:] if segment not in ("", ".")), name]


def _build_exclusion_filter(exclude: str | Sequence[str], root: str, base: str) -> Callable[[str], bool]:
    """Return a predicate for excluded paths. As in .gitignore, a bare name matches at any depth."""
    patterns = [
        alternative.rstrip("/")
        for text in ([exclude] if isinstance(exclude, str) else exclude)
        for alternative in expand_braces(text)
    ]
    if not (patterns := [pattern if "/" in pattern else f"**/{pattern}" for pattern in patterns if pattern]):
        return lambda path: False
    from_root = PathSet(patterns, root)
    from_base = PathSet([pattern for pattern in patterns if pattern.startswith("**/")], os.path.join(root, base))
    return lambda path: path in from_root or os.path.join(root, path) in from_base


def build_search_error(code: str, error: OSError, path: str, root: str) -> NikaError:
    """Return the error `code` for `error`, which occurred at or below `path`."""
    failed_path = error.filename if isinstance(error.filename, str) else path
    return NikaError(code, f"cannot search `{failed_path.removeprefix(root + '/')}`: {error.strerror}")


async def glob_files(args: dict[str, Any], context: ToolContext) -> list[str]:
    """Return the sorted paths of the permitted files that match `pattern` and not `exclude`."""
    root, paths = context.file_guard.root, set()
    for pattern in expand_braces(args["pattern"]):
        base, segments = _split_pattern(pattern)
        try:
            async for path, _ in walk_files(
                base, segments, context, _build_exclusion_filter(args.get("exclude", []), root, base)
            ):
                paths.add(path)
                if len(paths) > MAX_PATHS:
                    raise NikaError("NIKA-BUILTIN-GLOB-002", f"`{pattern}` matches more than {MAX_PATHS:,} files")
        except OSError as error:
            raise build_search_error("NIKA-BUILTIN-GLOB-002", error, pattern, root) from None
    return sorted(paths)


def read_searchable_text(real_path: str) -> bytes | None:
    """Return the content as UTF-8 with LF line endings, or None for a binary file."""
    with open_regular_file(real_path) as file:
        head = file.read(_SNIFF_BYTES)
        is_utf16 = head.startswith((b"\xff\xfe", b"\xfe\xff"))
        if b"\0" in head and not is_utf16:
            return None
        file.seek(0)
        data = read_limited(file)
    if not data.isascii():  # not even `.` would match a byte that is not UTF-8
        data = data.decode("utf-16" if is_utf16 else "utf-8", errors="replace").encode()
    return data.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n" if b"\n" in data else b"\r", b"\n")


def _iter_matching_lines(regex: Any, text: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield the number and content of each line of `text` in which `regex` matches."""
    position, line_number = 0, 1
    while position < len(text) and (match := regex.search(text, position)):
        line_start = max(text.rfind(b"\n", position, match.start()) + 1, position)
        if line_start == len(text):
            return
        line_end = text.find(b"\n", line_start)
        line_end = len(text) if line_end < 0 else line_end
        line_number += text.count(b"\n", position, line_start)
        yield line_number, text[line_start:line_end]
        position, line_number = line_end + 1, line_number + 1


async def list_files(path: str, context: ToolContext, exclude: Sequence[str] = ()) -> list[tuple[str, str]]:
    """Return the display path and real path of the file `path`, or of each permitted file below it."""
    if os.path.isdir(context.file_guard.get_storage_path(context.file_guard.resolve_path(path))):
        is_excluded = _build_exclusion_filter(exclude, context.file_guard.root, path)
        return sorted([pair async for pair in walk_files(path, ["**"], context, is_excluded)])
    return [(path, context.file_guard.require_readable(path))]


async def grep_files(args: dict[str, Any], context: ToolContext) -> list[dict[str, Any]]:
    """Return `{path, line, match}` for each line that matches `pattern`, in the file or directory `path`."""
    try:
        regex = compile_regex(args["pattern"], by_line=True, ignore_case=args.get("case_insensitive", False))
    except ValueError as error:
        raise NikaError("NIKA-BUILTIN-GREP-001", str(error)) from None
    path, yielder, matched_bytes = args.get("path", "."), PeriodicYielder(), 0
    matches: list[dict[str, Any]] = []
    try:
        files = await list_files(path, context)
        for path, real_path in files:
            context.read_paths.add(real_path)
            await yielder.yield_if_due()
            if (text := read_searchable_text(real_path)) is None and path == args.get("path"):
                raise NikaError("NIKA-BUILTIN-GREP-002", f"`{path}` contains a NUL character, so it is not a text file")
            for line_number, line in _iter_matching_lines(regex, text or b""):
                matches.append({"path": path, "line": line_number, "match": line.decode(errors="replace")})
                matched_bytes += len(line)
                if len(matches) > MAX_MATCHES or matched_bytes > MAX_FILE_BYTES:
                    limits = f"{MAX_MATCHES:,} lines or {MAX_FILE_BYTES >> 20} MiB"
                    raise NikaError(
                        "NIKA-BUILTIN-GREP-002", f"more than {limits} match. Narrow the pattern or the path"
                    )
                await yielder.yield_if_due()
    except OSError as error:
        raise build_search_error("NIKA-BUILTIN-GREP-002", error, path, context.file_guard.root) from None
    return matches
