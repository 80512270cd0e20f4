"""The error codes of a run: agent limits, fences, traces and usage."""

from nika.catalog.codes import Code

CODES = (
    Code(
        "NIKA-AGENT-001",
        "budget_error",
        "The agent used all of `max_turns` without finishing, or wrote only text where it had to call `nika:done`.",
        "Raise `max_turns` and resume: the turns so far are reused. To end on text, remove `nika:done` from `tools`. "
        "The last text is in `details.partial_output`.",
    ),
    Code(
        "NIKA-AGENT-002",
        "budget_error",
        "The agent's next call does not fit in what is left of `max_tokens_total`, or that limit cut its answer.",
        "Raise `max_tokens_total` and resume, or restart the agent with `--from`. The limit counts input and "
        "output over all retries and resumes, and a call that got no reply counts as its worst case.",
    ),
    Code(
        "NIKA-AGENT-005",
        "budget_error",
        "A model that has a price reported no token usage for an agent's turn.",
        "Use a server that reports usage. The call is booked at its worst case, since unknown is not zero.",
    ),
    Code(
        "NIKA-AGENT-006",
        "validation_error",
        "The model wrote a tool call as plain text, or a malformed one, and did so again after being corrected.",
        "Use a model, or a chat template, that supports tool calls.",
    ),
    Code(
        "NIKA-ANSWER-001",
        "validation_error",
        "An agent's answer was truncated, or that of an `infer` task that sets no `max_tokens`.",
        "Ask for a shorter answer, or set a larger `max_tokens`. The text so far is in `details.partial_output`.",
    ),
    Code(
        "NIKA-VISION-001",
        "validation_error",
        "A file in `vision` is missing, too large, unreadable, or not a PNG, JPEG, GIF, WebP or PDF file.",
        "Correct the path, or convert the file. The limits are 20 MiB and 100 pages.",
    ),
    Code(
        "NIKA-EXEC-010",
        "process_error",
        "A program's output is not what `decode` says.",
        "Correct `decode`: `text` needs UTF-8, `json` one document, `jsonl` one a line. `bytes` takes anything.",
    ),
    Code(
        "NIKA-TIMEOUT-001",
        "timeout_error",
        "The task, or one item of it, did not finish within its `timeout:`, retries included.",
        "Raise `timeout:`, or route the failure with `on_error`. Time spent queueing does not count.",
    ),
    Code(
        "NIKA-CANCEL-001",
        "cancelled",
        "The run was cancelled by Ctrl-C, a signal or `nika control stop`.",
        "Resume it: finished work is reused.",
    ),
    Code(
        "NIKA-FENCE-001",
        "budget_error",
        "A budget is exhausted: the next call does not fit, or an answer was truncated to the remaining tokens.",
        "Raise the budget and resume, which runs only what was refused. Or route the failure with `on_error`.",
    ),
    Code(
        "NIKA-FENCE-002",
        "security_error",
        "Something about to be sent to a model matches `deny_prompt`, so it was not sent.",
        "Keep that text out of the prompt and of the tool results, or narrow the pattern.",
    ),
    Code(
        "NIKA-FENCE-003",
        "security_error",
        "A model's text or tool arguments match `deny_answer`, so the answer was discarded and is not in the trace.",
        "Change the prompt, or narrow the pattern.",
    ),
    Code(
        "NIKA-FENCE-004",
        "security_error",
        "A directive or a skip is not allowed, or a task has two supervisors.",
        "Give each task one owner, and list the directive in `may`. Mandatory tasks and questions are never skipped.",
    ),
    Code(
        "NIKA-FENCE-005",
        "security_error",
        "An answer, or a default, comes from someone who may not give it.",
        "Have a person answer. Only `risk: low` lets a supervisor or an assistant answer.",
    ),
    Code(
        "NIKA-FENCE-006",
        "cancelled",
        "An effect that is unsafe to repeat was interrupted, so it may or may not have happened.",
        "Find out which. Then resume with `--confirm-interrupted TASK` if it happened, or with `--retry-interrupted`. "
        "Mark a task that is safe to repeat with `fence: {idempotent: true}`.",
    ),
    Code(
        "NIKA-FENCE-007",
        "cancelled",
        "A supervisor stopped the task, or aborted an attempt.",
        "`nika trace show` gives the signal and the directive. Fix the cause, or change the supervisor's rule.",
    ),
    Code(
        "NIKA-FENCE-008",
        "budget_error",
        "A `for_each` has more items than its `max_items`, so none of them ran.",
        "Raise `max_items`, or pass fewer items.",
    ),
    Code(
        "NIKA-LOOP-001",
        "budget_error",
        "A `loop` ran `max_iterations` times, and its `until` is still false.",
        "Raise `max_iterations` and resume, or accept the last output with `on_error.recover` and `loop.previous`.",
    ),
    Code(
        "NIKA-FENCE-009",
        "security_error",
        "A file that a question depends on changed after the question was asked, so the answer is not applied.",
        "Resume with `--from TASK` to review the current files, or answer again with `--accept-changes`.",
    ),
    Code(
        "NIKA-TRACE-001",
        "internal_error",
        "The trace cannot be written, so the run stopped before its next effect.",
        "Free disk space, or make `.nika/` writable, then resume.",
    ),
    Code(
        "NIKA-TRACE-002",
        "security_error",
        "The trace's hash chain is broken: a line was edited, added, removed or moved.",
        "Use an unchanged copy, or start a new run.",
    ),
    Code(
        "NIKA-TRACE-003",
        "validation_error",
        "The file is not a trace that this engine can read, or a value stored beside it is missing.",
        "Name a file from `.nika/traces/`, and keep its run's `.blobs` directory next to it.",
    ),
    Code(
        "NIKA-TRACE-004",
        "validation_error",
        "The run is still running, or another process is resuming it.",
        "Wait for it, or pause it with `nika control`.",
    ),
    Code(
        "NIKA-TRACE-005",
        "validation_error",
        "The trace has already been resumed, and a run has only one continuation.",
        "Resume the successor that the message names.",
    ),
    Code(
        "NIKA-TRACE-006",
        "validation_error",
        "The trace is of another workflow, or it needs a secret that is no longer set.",
        "Resume it with the workflow and the secrets that wrote it, or start a new run.",
    ),
    Code("NIKA-USAGE-001", "validation_error", "A flag or an argument is invalid.", "See the command's `--help`."),
    Code("NIKA-USAGE-002", "validation_error", "A file cannot be read or written.", "Check its path and permissions."),
    Code(
        "NIKA-USAGE-003",
        "validation_error",
        "An input is missing, unknown or of the wrong type.",
        "Give each required input as `--var NAME=VALUE`. Lists and objects are written as JSON.",
    ),
    Code(
        "NIKA-USAGE-004",
        "validation_error",
        "An answer does not fit its question, or that question is not open.",
        "`nika inbox` lists the open questions and what each accepts. An answer that was given is final.",
    ),
    Code("NIKA-USAGE-005", "validation_error", "An optional extra is not installed.", "Install the one named."),
    Code(
        "NIKA-USAGE-006",
        "validation_error",
        "The project's settings, or its MCP servers file, are invalid.",
        "Correct the entry that the message names.",
    ),
    Code(
        "NIKA-USAGE-007",
        "validation_error",
        "A secret that the workflow declares has no value.",
        "Set the variable, or make the file readable.",
    ),
    Code(
        "NIKA-USAGE-008",
        "validation_error",
        "The workflow needs something that this machine or this engine lacks.",
        "The message names it. `nika doctor` checks the set-up.",
    ),
    Code("NIKA-IMPL-001", "internal_error", "The engine has a bug.", "Please report it, with the message."),
    Code("NIKA-IMPL-002", "internal_error", "A value is nested too deeply to handle.", "Flatten the data."),
)
