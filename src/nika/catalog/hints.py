"""Every hint rule, with its meaning and its remedy."""

from typing import NamedTuple


class HintRule(NamedTuple):
    """What `nika explain` and SARIF say about a hint rule."""

    meaning: str
    remedy: str


HINTS: dict[str, HintRule] = {
    "missing-token-ceiling": HintRule(
        "An `infer` has no `max_tokens`, so nothing in the file limits the length or the cost of its answer.",
        "Add `max_tokens`. Leave room for reasoning, which counts too.",
    ),
    "unleashed-agent": HintRule(
        "An `agent` has no `max_tokens_total`. Each turn sends the whole history again, so the cost grows quickly.",
        "Add `max_tokens_total`. The loop stops before a call that would exceed it.",
    ),
    "open-schema": HintRule(
        "A schema accepts keys that it does not declare, so a model's extra or misspelled key gets through.",
        "Add `additionalProperties: false` to each object, or use `returns:`, whose objects are closed.",
    ),
    "dead-spend": HintRule(
        "No task and no output reads the answer of an `infer`.",
        "Read it in another task or under `outputs:`, or remove the task.",
    ),
    "no-permits": HintRule(
        "A list-form file has no `permits:`, so it gets only what its literals and defaults require.",
        "Paste in the block that `nika check --infer-permits` prints, and add what it could not derive.",
    ),
    "no-model": HintRule(
        "A task calls a model, and neither it nor the workflow names one.",
        "Add `model: PROVIDER/NAME` at the top of the file, or give `--model` to `nika run`.",
    ),
    "nothing-granted": HintRule(
        "A task chooses a path or a host at run time, and `permits:` grants none of that kind, so it will fail.",
        "Grant the directories or the hosts that it is meant to reach.",
    ),
    "no-effect": HintRule(
        "Something is written that can never take effect: an error code that does not exist, a comparison with a "
        "string that the value never is, a variable that is never passed on, a misspelled keyword of a schema, or "
        "a proposed tool that is not granted.",
        "Correct its spelling, grant it, or remove it.",
    ),
    "plain-text": HintRule(
        "Text is taken literally where more was probably meant: a reference without `${{ }}`, shell syntax in "
        "`command`, `~` or `*` in a file's path, or a sentence that YAML truncates at ` #`.",
        "Write the reference as `${{ NAME }}`, the line under `shell:`, the absolute path, or the sentence in quotes.",
    ),
    "spliced-code": HintRule(
        "A value is written into the code that a program is told to run, as after `sh -c`, so it could add commands.",
        "Pass it as a further argument, under `env:` or on `stdin`. Under `shell:`, a value always arrives as text.",
    ),
    "sure-failure": HintRule(
        "A task will fail if it is reached: it is given a value of a type that it cannot use, reads a field of plain "
        "text, has a schema that no answer satisfies, or misspells a model.",
        "Give it a value of the right type, or correct what is declared.",
    ),
    "unproven-consent": HintRule(
        "A task after a question may act even when the answer is no: a declined question succeeds, with false.",
        "Bind the answer under `with:`, and give the task `when: ${{ with.answer == true }}`.",
    ),
    "wide-approval": HintRule(
        "One yes lets the workflow do things of several kinds, such as writing files and running programs.",
        "Ask once for each kind of effect, or name them all in the question.",
    ),
    "media-tool": HintRule(
        "A task calls a media tool. The file is valid, but this engine does not run those tools.",
        "Call an MCP server or a program that does the same work.",
    ),
    "unsupported-route": HintRule(
        "A task's `access` is valid, but this engine runs none of its routes.",
        "Use `protocol: api`, with the model's provider as `via`, and no `service_tier`.",
    ),
    "not-portable": HintRule(
        "The file runs here as it did in earlier releases, but the specification now refuses something in it, and so "
        "does `nika check --portable`.",
        "Apply the fix if the file must also run on another engine.",
    ),
    "NIKA-DRIFT-001": HintRule(
        "An input, a constant, a secret or a permit is declared, and nothing uses it.",
        "Remove it, or use it. An unused permit grants more than is needed.",
    ),
    "one-obvious-way/002": HintRule(
        "A task that is skipped when it fails has a reader that does not allow for its output being null.",
        "Have the reader wait for `success` under `after:`, or test the value in its `when:`.",
    ),
    "one-obvious-way/003": HintRule(
        "A task is a copy of another, and runs when that one fails.",
        "Give the first task a `retry:`, and remove the copy.",
    ),
    "one-obvious-way/004": HintRule(
        "A task runs after a failure only to produce a fixed value.",
        "Put the value in the failing task, as `on_error: { recover: VALUE }`.",
    ),
    "one-obvious-way/005": HintRule(
        "A task waits for every other to end in any way, which is a cleanup that an interrupted run would miss.",
        "Write `after: { TASK: unwind }`, which also runs on a timeout or Ctrl-C.",
    ),
    "one-obvious-way/006": HintRule(
        "A fan-out wraps each item's command in the `timeout` program.",
        "Use the task's `timeout:`, which applies to each item.",
    ),
    "one-obvious-way/007": HintRule(
        "Several tasks in a row do the same work on numbered pieces.",
        "Use one task with `for_each:`, and `max_parallel: 1` if the order matters.",
    ),
    "one-obvious-way/009": HintRule(
        "A program under `extract:` iterates, so it fails unless there is exactly one item.",
        "Wrap the program in `[ ... ]` for a list, or take one item with `[0]`.",
    ),
    "one-obvious-way/010": HintRule(
        "An `after:` entry allows everything that a binding of the same task already does.",
        "Remove the entry. To run after a failure too, bind `.status` instead of `.output`.",
    ),
    "one-obvious-way/013": HintRule(
        "A `nika:jq` task transforms the output of just one other task.",
        "Move the program to that task's `extract:`.",
    ),
    "one-obvious-way/014": HintRule(
        "A recovery's value is the bare error message, which a reader cannot tell from a result.",
        'Put it under a key of its own, as in `recover: {failed: true, reason: "${{ error.message }}"}`.',
    ),
    "one-obvious-way/015": HintRule(
        "A jq program pairs the items of a `for_each` with its outputs by index.",
        "Read `tasks.NAME.items`, a list of `{item, output, error}`.",
    ),
    "egress/001": HintRule(
        "A prompt contains a private key, which would be sent to the model's provider.",
        "Remove the key. A credential that a call needs belongs under `secrets:`.",
    ),
    "native-first/001": HintRule(
        "A program is started to make an HTTP request.",
        "Use `nika:fetch`, whose host the audit can see.",
    ),
    "native-first/002": HintRule(
        "A program is started to read, write or list files.",
        "Use `nika:read`, `nika:write` or `nika:glob`, whose paths the audit can see.",
    ),
    "native-first/003": HintRule(
        "A program is started to transform data.",
        "Use `extract:` or `nika:jq` for JSON, and `nika:edit` to change a file.",
    ),
    "native-first/004": HintRule(
        "A command calls an image or speech service directly.",
        "Use an MCP server for that service. The language has media tools, but this engine does not run them.",
    ),
    "native-first/005": HintRule(
        "An interpreter runs a script, whose effects the audit cannot see.",
        "Move its requests, file access and data handling to built-in tools, and a product's API to an MCP server.",
    ),
    "native-first/006": HintRule(
        "A utility is started that has an exact built-in counterpart.",
        "Use `nika:wait`, `nika:date`, `nika:uuid`, `nika:hash`, `nika:convert`, `nika:grep` or `nika:glob`.",
    ),
}
