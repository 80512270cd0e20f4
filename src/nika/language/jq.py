"""Validation and restriction of jq programs. A program may depend only on its input and on the run's start time."""

import re
from functools import lru_cache

MAX_PROGRAM_LENGTH = 65_536

# These read the environment, standard input or the file system.
_FORBIDDEN_BUILTINS = (
    *("env", "input", "inputs", "input_filename", "input_line_number"),
    *("get_search_list", "get_prog_origin", "get_jq_origin", "modulemeta"),
)
_FORBIDDEN_SUFFIX = "_is_forbidden"
# Each forbidden builtin is redefined as an undefined variable. libjq drops unused definitions, so that is a compile
# error only in a program that calls it. `import` and `include` are syntax errors after any definition.
_PRELUDE = "".join(f"def {name}: ${name}{_FORBIDDEN_SUFFIX}; " for name in _FORBIDDEN_BUILTINS)
_PRELUDE += "def leaf_paths: paths(scalars);"

_PATH_SEGMENT_PATTERN = r'\.([A-Za-z_][A-Za-z0-9_]*)|\."([^"\\]*)"|\.?\["([^"\\]*)"\]|\.?\[(-?[0-9]{1,9})\]'


@lru_cache(maxsize=4096)
def parse_simple_path(program: str) -> tuple[str | int, ...] | None:
    """Return the segments of a `program` that is only a path, such as `.a[0]."b c"`; otherwise None."""
    text = program.strip()
    if text == ".":
        return ()
    if not text.startswith(".") or re.sub(_PATH_SEGMENT_PATTERN, "", text):
        return None
    return tuple(int(index) if index else "".join(keys) for *keys, index in re.findall(_PATH_SEGMENT_PATTERN, text))


def build_restricted_program(program: str) -> str:
    """Wrap `program` for execution. The result takes `[now, input]`, and yields JSON text to keep long integers."""
    return f"{_PRELUDE} {{}} as $ENV | .[0] as $__now | def now: $__now; .[1] | (\n{program}\n\n) | tojson"


@lru_cache(maxsize=4096)
def find_program_error(program: str) -> str | None:
    """Return why `program` is invalid, or None. It is compiled, and never run."""
    if len(program) > MAX_PROGRAM_LENGTH:
        return f"the jq program is longer than {MAX_PROGRAM_LENGTH:,} characters"
    if parse_simple_path(program) is not None:
        return None
    if "\0" in program or not program.strip():
        return "the jq program is empty or holds a NUL character; `.` gives the input unchanged"
    import jq

    # The compiler folds constants, and `"x" * 1e9` would allocate a gigabyte. `+` parses wherever `*` does.
    safe_program = re.sub(r"\$ENV\b", f"$ENV{_FORBIDDEN_SUFFIX}", program.replace("*", "+"))
    try:
        jq.compile(f"{_PRELUDE}\n{safe_program}")
    except ValueError as error:
        return _describe_compile_error(str(error), program)
    return None


def _describe_compile_error(error_text: str, program: str) -> str:
    first_line = error_text.partition("\n")[0].removeprefix("jq: error: ").rstrip(":")
    if forbidden := re.match(rf"\$(\w+){_FORBIDDEN_SUFFIX}|syntax error, unexpected (import|include)\b", first_line):
        name = "$ENV" if forbidden[1] == "ENV" else forbidden[1] or forbidden[2]
        return (
            f"a jq program sees only its input, so `{name}` is not available. Pass the value in, and read it from `.`"
        )
    if program.lstrip().startswith("$."):
        return "this is JSONPath, and a jq program is needed. Remove the `$`"
    reason, _, location = first_line.partition(" at <top-level>")
    if "*" in program:
        reason = reason.replace("'+'", "operator")
    if position := re.match(r", line (\d+), column (\d+)", location):
        line_number = max(int(position[1]) - 1, 1)  # the prelude is line 1
        reason += f" (line {line_number}, column {position[2]} of the program)"
    return f"the jq program does not compile: {reason}"
