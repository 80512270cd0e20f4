"""nika:read, nika:write and nika:edit."""

import asyncio
import codecs
import errno
import fcntl
import os
from binascii import a2b_base64
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from io import StringIO
from itertools import islice
from typing import Any, BinaryIO
from weakref import WeakValueDictionary

from nika.catalog.tools.files import parse_page_ranges
from nika.errors import NikaError
from nika.language.templates import format_as_text
from nika.language.values import Bytes
from nika.security.file_guard import open_verified_path
from nika.storage.atomic import require_regular_file, write_in_directory
from nika.tools.context import ToolContext
from nika.tools.offloading import offload_if_large, run_shielded
from nika.tools.readers.formats import is_document

MAX_FILE_BYTES = 64 << 20

_edit_queues: WeakValueDictionary[tuple[asyncio.AbstractEventLoop, str], asyncio.Lock] = WeakValueDictionary()


def open_regular_file(real_path: str) -> BinaryIO:
    """Open `real_path` for reading. Raises OSError, without opening it, unless it is a regular file."""
    require_regular_file(os.lstat(real_path))
    return open(open_verified_path(real_path, os.O_RDONLY | os.O_NONBLOCK), "rb")


def _check_file_size(size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise OSError(errno.EFBIG, f"the limit for a file is {MAX_FILE_BYTES >> 20} MiB")


def read_limited(file: BinaryIO) -> bytes:
    """Return the content of `file`. Raises OSError if it exceeds `MAX_FILE_BYTES`."""
    size = os.fstat(file.fileno()).st_size
    _check_file_size(size)
    data = file.read(size + 1)
    if len(data) > size:  # the file is growing, or its file system reports no size
        data += file.read(MAX_FILE_BYTES)
    _check_file_size(len(data))
    return data


async def read_bytes(path: str, context: ToolContext) -> bytes:
    """Return a permitted file's content, and record the read. Raises NIKA-SEC-004, NIKA-BUILTIN-READ-001 or -002."""
    real_path = context.file_guard.require_readable(path)
    context.read_paths.add(real_path)
    try:
        with open_regular_file(real_path) as file:
            return await offload_if_large(os.fstat(file.fileno()).st_size, read_limited, file)
    except FileNotFoundError, NotADirectoryError:
        raise NikaError("NIKA-BUILTIN-READ-001", f"there is no file `{path}`") from None
    except OSError as error:
        raise NikaError("NIKA-BUILTIN-READ-002", f"cannot read `{path}`: {error.strerror}") from None


def decode_text(data: bytes, encoding: str, path: str, code: str, advice: str) -> str:
    """Return the text of the file `path`, without a byte-order mark. Raises the error `code`, ending in `advice`."""
    try:
        text = data.decode(encoding)
        text.encode()  # a few codecs let lone surrogates through
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        cause = "it has a utf-16 byte-order mark" if is_utf16 else f"see line {line}"
        raise NikaError(code, f"`{path}` is not {encoding} text ({cause}). {advice}") from None
    return text.removeprefix("\ufeff")


async def read_file(args: dict[str, Any], context: ToolContext) -> str | Bytes:
    """Return the file `path` as text in `encoding`, or as `Bytes` if `binary` is set.

    A document is converted to Markdown, of which `pages` selects a part.
    `offset`, from 1, and `limit` select lines. An `offset` after the last line gives the empty string.
    """
    data = await read_bytes(args["path"], context)
    if args.get("binary"):
        return Bytes(data)
    if is_document(data, args["path"]):
        text = await _read_document(data, args)
    elif "pages" in args:
        message = f"`{args['path']}` is plain text, which has no pages. Replace `pages` with `offset` and `limit`"
        raise NikaError("NIKA-BUILTIN-READ-004", message)
    else:
        advice = "Set `encoding` (spreadsheets often save cp1252 or utf-16), or `binary: true`"
        text = decode_text(data, args.get("encoding", "utf-8"), args["path"], "NIKA-BUILTIN-READ-003", advice)
    if "offset" not in args and "limit" not in args:
        return text
    start = min(args.get("offset", 1) - 1, len(text))
    lines = StringIO(text, newline="\n")  # lines end where nika:grep ends them, and keep their line breaks
    return "".join(islice(lines, start, start + min(args.get("limit", len(text)), len(text))))


async def _read_document(data: bytes, args: dict[str, Any]) -> str:
    from nika.tools.readers.client import read_text_pages
    from nika.tools.readers.messages import PagesRequest
    from nika.tools.readers.pages import format_page

    ranges = parse_page_ranges(args["pages"]) if "pages" in args else None
    pages = await read_text_pages(PagesRequest(data, args["path"], ranges))
    return "".join(map(format_page, pages)).removesuffix("\n")


@asynccontextmanager
async def lock_parent_directory(real_path: str, *, is_edit: bool) -> AsyncIterator[int]:
    """Open and lock the parent directory, so that no process writes between an edit's read and its write."""
    directory = os.path.dirname(real_path)
    # The edits of a fan-out queue here, so that only one of them polls the file lock.
    edit_queue = _edit_queues.setdefault((asyncio.get_running_loop(), directory), asyncio.Lock()) if is_edit else None
    async with edit_queue or nullcontext():
        directory_fd = open_verified_path(directory, os.O_RDONLY | os.O_DIRECTORY, create_directories=not is_edit)
        try:
            await _acquire_file_lock(directory_fd, fcntl.LOCK_EX if is_edit else fcntl.LOCK_SH)
            yield directory_fd
        finally:
            os.close(directory_fd)


async def _acquire_file_lock(descriptor: int, mode: int) -> None:
    delay_seconds = 0.001
    while True:
        try:
            return fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            await asyncio.sleep(delay_seconds)
            delay_seconds = min(delay_seconds * 1.5, 0.02)


def _encode_content(content: Any) -> bytes:
    match content:
        case Bytes():
            return content.data
        case {"bytes_base64": encoded}:  # the specification's form of binary data
            try:
                return a2b_base64(encoded, strict_mode=True)
            except ValueError, TypeError:
                raise NikaError("NIKA-BUILTIN-WRITE-001", "`content.bytes_base64` is not a base64 string") from None
    return format_as_text(content).encode()


async def write_file(args: dict[str, Any], context: ToolContext) -> str:
    """Atomically write `content` to `path`, creating its parent directories, and return `path`."""
    path: str = args["path"]
    real_path, content = context.file_guard.require_writable(path), args["content"]
    if path.endswith("/"):
        raise NikaError("NIKA-BUILTIN-WRITE-001", f"`{path}` is a directory path; add a file name")
    if context.effect.is_model_call and "keep_on_failure" in args:
        raise NikaError("NIKA-BUILTIN-WRITE-001", "only a workflow's own task may set `keep_on_failure`. Omit it")
    data = _encode_content(content)
    try:
        async with lock_parent_directory(real_path, is_edit=False) as directory_fd:
            await run_shielded(
                write_in_directory,
                directory_fd,
                os.path.basename(real_path),
                data,
                overwrite=args.get("overwrite", True),
            )
    except FileExistsError:
        raise NikaError("NIKA-BUILTIN-WRITE-002", f"`{path}` exists, and `overwrite` is false") from None
    except OSError as error:
        raise NikaError("NIKA-BUILTIN-WRITE-001", f"cannot write `{path}`: {error.strerror}") from None
    return path


def _apply_edit(data: bytes, args: dict[str, Any], *, require_unique_match: bool) -> bytes:
    decode_text(data, "utf-8", args["path"], "NIKA-BUILTIN-EDIT-002", "Read it with its `encoding`, and write it again")
    find, replace = args["find"].encode(), args["replace"].encode()
    if b"\r\n" in data and b"\r" not in find + replace:  # LF in the arguments stands for the file's CRLF
        uses_only_crlf = data.count(b"\r\n") == data.count(b"\n")
        if uses_only_crlf or find not in data:
            find, replace = find.replace(b"\n", b"\r\n"), replace.replace(b"\n", b"\r\n")
    if not (match_count := data.count(find)):
        raise NikaError(
            "NIKA-BUILTIN-EDIT-001",
            f"{args['find'][:80]!r} is not in `{args['path']}`. `find` must match exactly, spaces and case included",
        )
    if require_unique_match and "count" not in args and data.find(find) != data.rfind(find):
        quantity = match_count if match_count > 1 else "overlapping"
        raise NikaError(
            "NIKA-BUILTIN-EDIT-001",
            f"`find` has {quantity} matches in `{args['path']}`, so nothing was changed. Add surrounding text to "
            f"`find` so that it matches once, or set `count: {match_count}` to replace from the top",
        )
    count = min(match_count, args.get("count", match_count))
    _check_file_size(len(data) + count * (len(replace) - len(find)))
    return data.replace(find, replace, count)


async def edit_file(args: dict[str, Any], context: ToolContext) -> str:
    """Atomically replace `find` with `replace` in `path`, at most `count` times, and return `path`.

    Without `count`, a model's call fails if `find` has several matches. Any other call replaces them all.
    """
    path: str = args["path"]
    real_path = context.file_guard.require_writable(path)
    context.file_guard.require_readable(real_path)  # whether an edit fails reveals the file's content

    if context.effect.is_model_call and args.get("count") == 0:
        raise NikaError(
            "NIKA-BUILTIN-EDIT-001", "`count` is 0, so nothing was changed. Omit it, or set it to 1 or more"
        )

    def rewrite_file(directory_fd: int) -> None:
        with open_regular_file(real_path) as file:
            edited = _apply_edit(read_limited(file), args, require_unique_match=context.effect.is_model_call)
        write_in_directory(directory_fd, os.path.basename(real_path), edited)

    try:
        async with lock_parent_directory(real_path, is_edit=True) as directory_fd:
            await run_shielded(rewrite_file, directory_fd)
    except OSError as error:
        raise NikaError("NIKA-BUILTIN-EDIT-002", f"cannot edit `{path}`: {error.strerror}") from None
    return path
