"""Errors in a file's YAML syntax, its structure and its task graph."""

from nika.catalog.codes import Code

_SYNTAX_CODES = (
    (
        "PARSE-001",
        "The file is not valid YAML.",
        "Check the indentation, quotes and brackets there. Inside `{ }` or `[ ]`, quote every `${{ }}`.",
    ),
    (
        "PARSE-003",
        "The workflow's name is not kebab-case.",
        "Use lower-case letters, digits and `-`, starting with a letter: `nika: weekly-report`.",
    ),
    (
        "YAML-001",
        "The file has a YAML anchor, `&name`.",
        "Remove it. A value that is used twice can go under `const:`.",
    ),
    ("YAML-002", "The file has a YAML alias, `*name`.", "Write the value out, or quote text that starts with `*`."),
    ("YAML-003", "The file has a YAML merge key, `<<`.", "Write the merged keys out."),
    (
        "YAML-004",
        "A mapping has the same key twice. It is reported with NIKA-PARSE-017.",
        "Remove or rename one of the two.",
    ),
    (
        "YAML-005",
        "One value is larger than the 64 KiB that `--portable` allows.",
        "Put the text in a file that a task reads.",
    ),
    (
        "YAML-006",
        "A value has a tag that is not one of YAML's core tags, or does not match the value.",
        "Remove the tag, or quote text that starts with `!`.",
    ),
    ("YAML-007", "A key is a number, a boolean, null or a collection.", "Quote the key."),
    (
        "YAML-008",
        "A number is infinite, too large or not a number.",
        "Write a finite number, or quote it if it is text.",
    ),
    (
        "YAML-009",
        "The document is nested more than 64 levels deep.",
        "Flatten it, or move the data to a file that a task reads.",
    ),
    (
        "YAML-010",
        "The file is larger than 32 MiB, or than 1 MiB under `--portable`.",
        "Move its data to a file that a task reads, or split it into child workflows.",
    ),
    (
        "YAML-011",
        "The file is not UTF-8; or, under `--portable`, it has a byte-order mark or is not in NFC.",
        "Save it as plain UTF-8.",
    ),
)
_STRUCTURE_CODES = (
    (
        "PARSE-002",
        "The file has no `nika:` line, or no tasks.",
        "Start it with `nika: NAME`, and put at least one task under `tasks:`.",
    ),
    (
        "PARSE-005",
        "A key is unknown, retired or, under `--portable`, one of this engine's additions.",
        "Correct or remove it. `nika schema` lets an editor complete the keys.",
    ),
    (
        "PARSE-006",
        "A task's name is not snake_case.",
        "Use lower-case letters, digits and `_`, starting with a letter.",
    ),
    ("PARSE-007", "Two tasks of a list have the same `id`.", "Rename one of them."),
    ("PARSE-008", "A task has no verb.", "Give it one of `infer`, `exec`, `invoke` and `agent`."),
    (
        "PARSE-009",
        "A task has two verbs, or a verb has two keys that exclude each other.",
        "Keep one, or make two tasks.",
    ),
    (
        "PARSE-010",
        "A `timeout` is not a duration above zero and at most 24 hours.",
        "Write it as `30s`, `5m` or `1h30m`, with the largest unit first.",
    ),
    (
        "PARSE-011",
        "A `retry` block has a missing or invalid value.",
        "Give it `max_attempts` of 1 or more; `on_codes` takes complete codes.",
    ),
    (
        "PARSE-012",
        "An `on_error` block does not name exactly one action.",
        "Write either `recover: VALUE` or `skip: true`.",
    ),
    (
        "PARSE-013",
        "An extract has the name of a field of every task's result, such as `status`.",
        "Rename it.",
    ),
    (
        "PARSE-014",
        "A secret does not say where it is stored.",
        "Write `{source: env, key: VARIABLE}` or `{source: file, path: PATH}`, never the value.",
    ),
    ("PARSE-017", "A mapping has the same key twice.", "Remove or rename one of the two."),
    (
        "PARSE-018",
        "A verb lacks a required key.",
        "Add the key that the message names, such as `prompt`, `command` or `tool`.",
    ),
    ("PARSE-019", "A value has the wrong type or format for its key.", "Write the value that the message expects."),
    (
        "PARSE-022",
        "`tasks` is a list where a mapping is expected.",
        "Write `NAME:` in place of each `- id: NAME`, or run `nika check --fix`.",
    ),
    ("PARSE-023", "A task of the map form has an `id`.", "Remove it: the task's key is its name."),
    (
        "PARSE-024",
        "A task of the map form has `depends_on`.",
        "Read the other task in `with:`, name it in `after:`, or run `nika check --fix`.",
    ),
    (
        "PARSE-025",
        "An `exec` has `decode` together with `capture: structured`.",
        "Remove one: a structured capture is already an object.",
    ),
    ("PARSE-026", "`run` asks for ambient randomness and a virtual clock.", "Remove one of them, or give a seed."),
    ("PARSE-027", "`run` asks for repeatable randomness and the system's clock.", "Write `clock: virtual`."),
    (
        "PARSE-028",
        "`entropy: none` is declared, but a task uses retry jitter or `nika:uuid`.",
        "Remove the randomness, or write `entropy: {seeded: N}`.",
    ),
    (
        "FILE-001",
        "The path of a `{file:}` is not a plain relative path inside the project.",
        "Name one file, with no template or glob. `--portable` also rejects hidden names and symbolic links.",
    ),
    (
        "FILE-002",
        "A `{file:}` is missing, cannot be read, or is not a regular file.",
        "Correct the path, which is relative to the directory of the workflow that names it.",
    ),
    (
        "FILE-003",
        "A `{file:}` is not UTF-8, or is too large.",
        "Save it as UTF-8, in at most 1 MiB. Under `--portable` the limit is 65,536 bytes.",
    ),
    (
        "VALUES-001",
        "A file of the map form uses `vars`.",
        "Put what a caller may set in `inputs:`, and fixed values in `const:`.",
    ),
    (
        "VALUES-002",
        "A file of the map form uses `env` as a set of values.",
        "Put fixed values in `const:`, and a program's variables in its `exec.env`.",
    ),
    ("DAG-001", "The dependencies between tasks form a cycle.", "Remove one of the edges that the message names."),
    (
        "DAG-002",
        "A task that is named does not exist, or is an unwind task, which nothing can wait for.",
        "Correct the name.",
    ),
    ("DAG-003", "A task of the list form reads one that it does not depend on.", "Add that task to its `depends_on`."),
    (
        "DAG-005",
        "An entry of `after` names an unknown status.",
        "Write `success`, `failure`, `skipped`, `terminal` or `unwind`.",
    ),
    (
        "DAG-008",
        "`group.NAME` names a group that no task is in.",
        "Correct the name, or give the members `group: NAME`.",
    ),
    ("DAG-009", "An unwind task is in a group.", "Remove its `group`."),
    (
        "AGENT-003",
        "A skill's file cannot be read.",
        "Write its plain path relative to the workflow's directory, with no template or glob.",
    ),
    (
        "AGENT-004",
        "A skill's file is not an Agent Skill.",
        "Start it with front matter, between `---` lines, that has a `name` and a `description`.",
    ),
    (
        "COMP-001",
        "A child workflow cannot be found or read.",
        "Write its plain path relative to the calling workflow's directory. Nothing is downloaded.",
    ),
    (
        "COMP-003",
        "A workflow calls itself, directly or through others.",
        "Remove one of the calls. To repeat work, use `for_each` or an agent.",
    ),
)

CODES = (
    *(Code(f"NIKA-{code}", "parse_error", meaning, remedy) for code, meaning, remedy in _SYNTAX_CODES),
    *(Code(f"NIKA-{code}", "validation_error", meaning, remedy) for code, meaning, remedy in _STRUCTURE_CODES),
)
