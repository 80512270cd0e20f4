"""Tools that read and write files."""

import re
from collections.abc import Iterable

from nika.catalog.tools.declaration import (
    INVALID_ARGUMENT_CODE,
    Args,
    ArgumentError,
    RequiredAccess,
    Tool,
    build_required_access,
    declare_any,
    declare_object,
    declare_parameter,
    return_false,
)

PATH_PARAMETER = declare_parameter("string", "The file's path, relative to the working directory.", minLength=1)
_MAX_ALTERNATIVES = 256
_LINE_RANGE_ARGUMENTS = ("offset", "limit")


def expand_braces(pattern: str) -> list[str]:
    """Return the patterns that result from expanding each `{a,b}`. Raises ValueError if `pattern` is malformed."""
    expanded, pending = [], [pattern]
    while pending:
        text = pending.pop()
        if braces := re.search(r"\{([^{}]*,[^{}]*)\}", text):
            pending += [text[: braces.start()] + choice + text[braces.end() :] for choice in braces[1].split(",")[::-1]]
        else:
            expanded.append(text)
        if len(expanded) + len(pending) > _MAX_ALTERNATIVES:
            raise ValueError(f"its braces expand to more than {_MAX_ALTERNATIVES} patterns")
    for text in expanded:
        without_classes = re.sub(r"\[!?\]?[^]/]*\]", "?", text)
        if "[" in without_classes or without_classes.count("{") != without_classes.count("}"):
            raise ValueError("a `[` or `{` is not closed; to match one literally, write `[[]` or `[{]`")
        if ".." in re.sub(r"^[^*?]*", "", without_classes).split("/")[1:]:
            raise ValueError("`..` cannot follow a wildcard")
    return expanded


def _validate_glob(args: Args) -> Iterable[ArgumentError]:
    for name, value in args.items():
        for pattern in value if isinstance(value, list) else [value]:
            try:
                if isinstance(pattern, str):
                    expand_braces(pattern)
            except ValueError as error:
                yield ArgumentError("NIKA-BUILTIN-GLOB-001", f"`{pattern[:100]}` is not a path pattern: {error}", name)


def _get_glob_access(args: Args) -> Iterable[RequiredAccess]:
    pattern = args.get("pattern")
    try:
        return [
            build_required_access("read", alternative, "pattern")
            for alternative in (expand_braces(pattern) if isinstance(pattern, str) else [None])
        ]
    except ValueError:
        return []


def parse_page_ranges(pages: str | int) -> list[tuple[int, int | None]]:
    """Return the first and last page of each range in `pages`, such as `1-3,7,9-`. Raises ValueError."""
    ranges: list[tuple[int, int | None]] = []
    for part in str(pages).replace(" ", "").split(","):
        match = re.fullmatch(r"([1-9][0-9]{0,8})(?:(-)([1-9][0-9]{0,8})?)?", part)
        if not match or (match[3] and int(match[3]) < int(match[1])):
            raise ValueError(f"`pages` takes page numbers from 1 and ascending ranges, as in `1-3,7,9-`; not `{part}`")
        first = int(match[1])
        ranges.append((first, int(match[3]) if match[3] else None if match[2] else first))
    return ranges


def _validate_read(args: Args) -> Iterable[ArgumentError]:
    for name in _LINE_RANGE_ARGUMENTS:
        if name in args and args.get("binary") is True:
            yield ArgumentError(INVALID_ARGUMENT_CODE, f"`{name}` counts lines, so `binary` cannot be true", name)
    if "pages" in args and args.get("binary") is True:
        yield ArgumentError(INVALID_ARGUMENT_CODE, "`pages` selects text, so `binary` cannot be true", "pages")
    if isinstance(pages := args.get("pages"), str | int):
        try:
            parse_page_ranges(pages)
        except ValueError as error:
            yield ArgumentError(INVALID_ARGUMENT_CODE, str(error), "pages")
    yield from validate_encoding(args)


def validate_encoding(args: Args) -> Iterable[ArgumentError]:
    """Yield an error if the argument `encoding` names no text encoding."""
    encoding = args.get("encoding")
    if not isinstance(encoding, str):
        return
    try:
        "".encode(encoding)
    except LookupError, ValueError:
        message = f"`{encoding}` is not a text encoding; the usual ones are utf-8, utf-16, cp1252 and latin-1"
        yield ArgumentError(INVALID_ARGUMENT_CODE, message, "encoding")


def _list_read_extensions(args: Args) -> Iterable[str]:
    if str(args.get("encoding", "utf8")).lower().replace("-", "") != "utf8":
        yield "encoding"
    yield from (name for name in (*_LINE_RANGE_ARGUMENTS, "pages") if name in args)


def _validate_write(args: Args) -> Iterable[ArgumentError]:
    if args["content"] is None:
        message = '`content` is null, which usually means that a field is missing. For an empty file, give ""'
        yield ArgumentError("NIKA-BUILTIN-WRITE-001", message, "content")


def _validate_removal(args: Args) -> Iterable[ArgumentError]:
    path = args["path"]
    if isinstance(path, str) and path.rpartition("/")[2] in ("", ".", ".."):
        yield ArgumentError(
            INVALID_ARGUMENT_CODE, f"`path` must name one file, but `{path}` is a directory path", "path"
        )


FILE_TOOLS = (
    Tool(
        name="nika:read",
        description="Read a file. A PDF, docx, pptx or xlsx file is converted to Markdown.",
        parameters=declare_object(
            "path",
            path=PATH_PARAMETER,
            encoding=declare_parameter("string", "The text's encoding, such as `utf-16` or `cp1252`.", default="utf-8"),
            offset=declare_parameter("integer", "The number of the first line to return.", default=1, minimum=1),
            limit=declare_parameter("integer", "The maximum number of lines to return.", minimum=1),
            pages=declare_parameter(["string", "integer"], "A document's pages, slides or sheets, as in `1-3,7`."),
            binary=declare_parameter("boolean", "Return bytes, for another tool, instead of text.", default=False),
        ),
        returns="the text, without a byte-order mark; or bytes",
        implementation="nika.tools.files.content:read_file",
        read_only=True,
        get_required_access=lambda args: [build_required_access("read", args.get("path"), "path")],
        find_argument_errors=_validate_read,
        list_extensions=_list_read_extensions,
    ),
    Tool(
        name="nika:write",
        description="Write a whole file.",
        parameters=declare_object(
            "path",
            "content",
            path=PATH_PARAMETER,
            content={**declare_any("Text or bytes. Any other value is written as JSON."), "examples": [""]},
            overwrite=declare_parameter("boolean", "Replace the file if it exists.", default=True),
            create_dirs=declare_parameter(
                "boolean", "Has no effect: the parent directories of a permitted path are always created."
            ),
            keep_on_failure=declare_parameter(
                "boolean", "Keep the file if the run fails, as this engine does with every file. A model cannot set it."
            ),
        ),
        returns="the path",
        implementation="nika.tools.files.content:write_file",
        get_required_access=lambda args: [build_required_access("write", args.get("path"), "path")],
        is_repeatable=lambda args: args.get("overwrite", True) is True,
        find_argument_errors=_validate_write,
        task_only_arguments=("keep_on_failure",),
    ),
    Tool(
        name="nika:edit",
        description="Replace exact text in a file. Fails if the text is not there.",
        parameters=declare_object(
            "path",
            "find",
            "replace",
            path=PATH_PARAMETER,
            find=declare_parameter("string", "The text to look for, character for character.", minLength=1),
            replace=declare_parameter("string", "The replacement text."),
            count=declare_parameter(
                "integer",
                "How many matches to replace, from the top. Without it, a model's `find` must match exactly once, "
                "and `invoke.args` replaces all.",
                minimum=0,
            ),
        ),
        returns="the path",
        implementation="nika.tools.files.content:edit_file",
        get_required_access=lambda args: [
            build_required_access("read", args.get("path"), "path"),
            build_required_access("write", args.get("path"), "path"),
        ],
        is_repeatable=return_false,
        invalid_argument_code="NIKA-BUILTIN-EDIT-001",
    ),
    Tool(
        name="nika:remove_file",
        description="Remove one regular file. Fails for a missing file, a directory or a symbolic link.",
        parameters=declare_object("path", path=PATH_PARAMETER),
        returns="the path",
        implementation="nika.tools.files.removal:remove_file",
        get_required_access=lambda args: [build_required_access("write", args.get("path"), "path")],
        is_repeatable=return_false,
        find_argument_errors=_validate_removal,
        runtime_argument_code="NIKA-BUILTIN-REMOVE_FILE-001",
        checks_literals_only=True,
    ),
    Tool(
        name="nika:glob",
        description="List the files whose paths match a pattern.",
        parameters=declare_object(
            "pattern",
            pattern=declare_parameter(
                "string", "Such as `src/**/*.py`. `**` crosses directories; `*` does not.", minLength=1, maxLength=4096
            ),
            exclude=declare_parameter(
                ["array", "string"], "Patterns to exclude.", items={"type": "string", "maxLength": 4096}
            ),
        ),
        returns="the paths, sorted",
        implementation="nika.tools.files.search:glob_files",
        read_only=True,
        get_required_access=_get_glob_access,
        find_argument_errors=_validate_glob,
        invalid_argument_code="NIKA-BUILTIN-GLOB-001",
    ),
    Tool(
        name="nika:grep",
        description="Find the lines that match a regular expression, in a file or under a directory.",
        parameters=declare_object(
            "pattern",
            pattern=declare_parameter("string", "A regular expression in RE2 syntax."),
            path=declare_parameter("string", "A file or a directory.", default=".", minLength=1),
            case_insensitive=declare_parameter("boolean", "Ignore case.", default=False),
        ),
        returns="[{path, line, match}], sorted by path and line",
        implementation="nika.tools.files.search:grep_files",
        read_only=True,
        get_required_access=lambda args: [
            build_required_access("read", args.get("path", "."), "path", is_recursive=True)
        ],
        invalid_argument_code="NIKA-BUILTIN-GREP-001",
        grammars={"pattern": "regex"},
    ),
    Tool(
        name="nika:search",
        description="Find the passages that best match a question or keywords, in the files of a directory.",
        parameters=declare_object(
            "query",
            query=declare_parameter("string", "A question or keywords.", minLength=1, maxLength=8000),
            path=declare_parameter("string", "A file or a directory.", default=".", minLength=1),
            top_k=declare_parameter("integer", "How many passages to return.", default=8, minimum=1, maximum=1000),
            exclude=declare_parameter(["string", "array"], "Globs of paths to leave out.", items={"type": "string"}),
        ),
        returns="[{path, line, page, text, score}], best first",
        implementation="nika.tools.retrieval.tool:search_files",
        read_only=True,
        is_extension=True,
        get_required_access=lambda args: [
            build_required_access("read", args.get("path", "."), "path", is_recursive=True)
        ],
        invalid_argument_code="NIKA-BUILTIN-SEARCH-001",
    ),
)
