"""Codes of expressions, references and types, and of tasks that could never run."""

from nika.catalog.codes import Code

CODES = (
    Code(
        "NIKA-VAR-001",
        "variable_error",
        "A reference names something that is not declared, or a key or an index that the value does not have.",
        "Correct the name, or declare it. For a key that may be absent, write `default(x.key, 'fallback')`.",
    ),
    Code(
        "NIKA-VAR-002",
        "variable_error",
        "A program under `extract:` gave no value, or more than one.",
        "Collect several values with `[ ... ]`, or take one with `first(...)` or an index.",
    ),
    Code(
        "NIKA-VAR-003",
        "validation_error",
        "A path leads to a field or an item that the declared type or schema does not have.",
        "Correct the path, or declare the field. `additional: true` opens a type to other keys, and "
        "`additionalProperties: true` a schema.",
    ),
    Code(
        "NIKA-VAR-004",
        "variable_error",
        "A program under `extract:` failed on the task's output.",
        "Compare it with the output that `nika trace outputs` shows. Text needs `fromjson` before it has fields.",
    ),
    Code(
        "NIKA-VAR-005",
        "validation_error",
        "An expression or a jq program is not well formed, or a `when:` is not a condition.",
        "`${{ }}` has paths, literals, lists, maps, arithmetic, comparisons, `in`, `&&`, `||`, `!`, `?:`, and the "
        "functions that the error lists when a name is unknown. Compute anything else with `nika:jq`.",
    ),
    Code(
        "NIKA-VAR-006",
        "variable_error",
        "A value is of the wrong type for its use, as when a number is compared with a string, or `for_each` is "
        "given something other than a list.",
        "Nothing is converted for you. Use `int(...)`, `double(...)` or `string(...)`, or `nika:convert` for JSON "
        "text. The output of a skipped task is null: test it with `has(...)`, or replace it with `default(...)`.",
    ),
    Code(
        "NIKA-VAR-007",
        "variable_error",
        "Binary data was put where text is needed.",
        "Pass it as the whole of a tool's argument, or write it to a file and pass the path.",
    ),
    Code(
        "NIKA-VAR-008",
        "validation_error",
        "A `${{` has no `}}` after it.",
        "Close it. For those characters as plain text, put a backslash before the dollar sign.",
    ),
    Code(
        "NIKA-VAR-009",
        "validation_error",
        "At the end of the run, one of the workflow's outputs did not match its `type:`.",
        "Correct the type or the value. If its task may be skipped, allow null: `{ union: [T, null] }`.",
    ),
    Code(
        "NIKA-VAR-020",
        "validation_error",
        "A reference stops at `tasks` or `tasks.NAME`, neither of which is a value.",
        "Append `.output`, `.status`, `.error`, or a name from that task's `extract:`.",
    ),
    Code(
        "NIKA-VAR-021",
        "validation_error",
        "Another task's result is read from a field that would hide the dependency.",
        "Bind it under `with:` and read `with.NAME`; `nika check --fix` does that. `outputs:` and `recover:` may "
        "also read `tasks`, and an unwind task may read the task that it cleans up after.",
    ),
    Code(
        "NIKA-EXPR-001",
        "variable_error",
        "An operation has no result: a division by zero, a number out of range, text that is not a number, an invalid "
        "pattern, a repeated key, `min` or `max` of nothing, or `zip` of lists of different sizes.",
        "Test the operand first, as in `with.count == 0 ? 0 : with.total / with.count`.",
    ),
    Code(
        "NIKA-EXPR-002",
        "variable_error",
        "An expression takes more than 10,000,000 steps, or builds a value of more than 64 MiB or 128 levels.",
        "Avoid a macro inside a macro over large lists. Split the data with `for_each`, or use `nika:jq`.",
    ),
    Code(
        "NIKA-EXPR-003",
        "security_error",
        "Arithmetic, `split`, `lowerAscii`, `int` or `double` would alter a secret, which could not be masked then.",
        "Declare the secret in the form that is needed, or each of its parts as a secret of its own.",
    ),
    Code(
        "NIKA-VALUES-003",
        "validation_error",
        "A value is read from a namespace that does not exist.",
        "Declare it under `inputs:` if a caller gives it, `const:` if it is fixed, or `secrets:` if it is secret.",
    ),
    Code(
        "NIKA-DEFAULT-001",
        "validation_error",
        "An input's default, or a typed constant's value, does not match the type declared beside it.",
        'Change one of the two. In YAML, `5` is a number and `"5"` is a string.',
    ),
    Code(
        "NIKA-TYPE-001",
        "validation_error",
        "This is not a type.",
        "Use null, bool, integer, number, string, bytes, uri, path, duration or timestamp, or a mapping with one of "
        "array, map, object, union and enum, such as `{ array: string }`.",
    ),
    Code(
        "NIKA-TYPE-003",
        "validation_error",
        "A task has both `returns:` and `schema:`.",
        "Keep `returns:`, or keep `schema:` if the structure needs more of JSON Schema than a type can say.",
    ),
    Code(
        "NIKA-TYPE-004",
        "validation_error",
        "A program's output, decoded as the task says, could never match the task's `returns:`.",
        "For anything but text, set `decode:` to `json`, `jsonl` or `bytes`.",
    ),
    Code(
        "NIKA-TYPE-006",
        "validation_error",
        "A type's `pattern` is not valid, or uses something outside the dialect that types allow.",
        "Keep to literals, classes, groups, `|`, `^`, `$` and greedy repeats, in at most 512 characters.",
    ),
    Code(
        "NIKA-TYPE-007",
        "validation_error",
        "A `schema: {file:}` does not hold a JSON Schema, or has a `$ref` to another file or a URL.",
        "Write one mapping there, in JSON or YAML, and keep what it refers to under its own `$defs`.",
    ),
    Code(
        "NIKA-TYPE-101",
        "validation_error",
        "A task's result does not match its `returns:`, or its `recover:` value does not match its declared type.",
        "The message names the first field that differs. Correct the type, or what produces the value.",
    ),
    Code(
        "NIKA-DAG-004",
        "validation_error",
        "A `recover:` reads a task that is itself waiting for the one that failed, so neither could end.",
        "Recover from a literal, or from a task that neither follows this one nor recovers from it.",
    ),
    Code(
        "NIKA-DAG-006",
        "validation_error",
        "A task can never run: it waits for a status that cannot happen, or its `when:` is always false.",
        "Change the predicate or the condition. Binding `.output` needs success or a skip, and binding `.error` "
        "needs a failure or a skip; `.status` accepts any status.",
    ),
    Code(
        "NIKA-DAG-007",
        "validation_error",
        "A task's status is compared with a string that is not a status.",
        "Use `success`, `failure`, `skipped` or `cancelled`.",
    ),
    Code(
        "NIKA-COMP-004",
        "validation_error",
        "A call does not match its child workflow: an input is missing, unknown or of the wrong type, or the child's "
        "outputs do not match `returns:`.",
        "Match `args:` to the child's `inputs:`, and `returns:` to its `outputs:`.",
    ),
)
