"""The safety laws, the permits, and cost."""

from nika.catalog.codes import Code

CODES = (
    Code(
        "NIKA-SEC-001",
        "security_error",
        "A command is on the blocklist: it changes privileges or is plainly destructive.",
        "Do that step outside the workflow. To remove a directory, name it by a relative path inside the project.",
    ),
    Code(
        "NIKA-SEC-002",
        "security_error",
        "A model asked for a tool that the agent's `tools:`, or the task's `allow:`, does not list.",
        "Add the tool to that list and to `permits.tools` if the model should have it; otherwise change the prompt.",
    ),
    Code(
        "NIKA-SEC-003",
        "security_error",
        "Workflows call one another more deeply than the limit allows.",
        "Flatten the chain of child workflows.",
    ),
    Code(
        "NIKA-SEC-004",
        "security_error",
        "A tool, program, path or host lies outside the permits, or is one of the engine's own files.",
        "Add the entry that the message names to `permits:`. No wildcard grants a credential file or a git setting.",
    ),
    Code(
        "NIKA-SEC-005",
        "security_error",
        "An address is loopback, private, link-local or a cloud metadata service, or its port is closed to workflows.",
        "Use a public address. For this machine alone, name `localhost` or `127.0.0.1` exactly in `permits.net.http`.",
    ),
    Code(
        "NIKA-SEC-006",
        "security_error",
        "A secret, or a value derived from it, reaches a program, tool or model that its `egress:` does not name.",
        "Follow the path in the message. Stop the flow, or add the `egress:` entry that it offers.",
    ),
    Code(
        "NIKA-SEC-007",
        "security_error",
        "A secret, or a value derived from it, reaches the workflow's `outputs:`.",
        'Return another value, or add `{to: "outputs"}` to the secret\'s `egress:`.',
    ),
    Code(
        "NIKA-SEC-008",
        "security_error",
        "A fetch names a script, a binary or a serialized object: content that runs when it is loaded.",
        "If nothing loads it, add a `lift:` of `data-as-code` that says why. Otherwise get it with `exec:`.",
    ),
    Code(
        "NIKA-SEC-009",
        "security_error",
        "Untrusted content can control an action, in a workflow that also reads private files and can send data out.",
        "Make the action wait for a yes from a `nika:prompt` with no default, or remove one of those permits.",
    ),
    Code(
        "NIKA-SEC-010",
        "security_error",
        "An approval does not belong to the question, or the run, that it is offered for.",
        "Resume the newest trace of the run, and answer the question as it is now shown.",
    ),
    Code(
        "NIKA-SEC-012",
        "security_error",
        "Two tasks, or the items of one fan-out, write the same path in no fixed order.",
        "Order the tasks with `after:`, or the items with `max_parallel: 1`; or give each its own path.",
    ),
    Code(
        "NIKA-SEC-014",
        "security_error",
        "A task acts even when the question before it is declined, because a declined question still succeeds.",
        "Bind the answer under `with:`, and add `when: ${{ with.go == true }}` on each path to the action.",
    ),
    Code(
        "NIKA-SEC-015",
        "security_error",
        "A program runs downstream of a task that used the network.",
        "Run the program first or on its own branch, or do the step with a tool. No permit or lift changes this.",
    ),
    Code(
        "NIKA-SEC-017",
        "security_error",
        "A request would leave its connection: through `..` in its `path`, or through a redirect to another origin.",
        "Keep `path` below the connection's `base_url`. Another origin needs a connection of its own.",
    ),
    Code(
        "NIKA-SEC-018",
        "security_error",
        "A request through a connection sets a header that the connection or the HTTP client sets.",
        "Remove the header. The connection's own headers are in nika.yaml.",
    ),
    Code(
        "NIKA-SEC-019",
        "security_error",
        "A response contains the credential of a connection that has `on_echo: fail`.",
        "Use an endpoint that does not return the credential, or set `on_echo: mask`.",
    ),
    Code(
        "NIKA-SEC-016",
        "security_error",
        "A task would retry a POST, PUT, PATCH or DELETE, although the failed request may have taken effect.",
        "Add an `Idempotency-Key` header, by which the server recognizes a repeated request, or remove `retry`.",
    ),
    Code(
        "NIKA-AUTH-006",
        "security_error",
        "A task has an effect, and the file has no `permits:` block, which grants nothing.",
        "Add the block that `nika check --infer-permits` prints.",
    ),
    Code(
        "NIKA-AUTH-007",
        "security_error",
        "An entry of `permits:` contains an expression, so a caller could change the permits.",
        "Write the host, path, program or name itself.",
    ),
    Code(
        "NIKA-AUTH-008",
        "security_error",
        "An input's default, once resolved, leads outside the permits or makes a program run another.",
        "Change the default, or grant what it leads to.",
    ),
    Code(
        "NIKA-AUTH-009",
        "security_error",
        "`permits.env` names a variable that makes programs load other code, and that is never passed on.",
        "Remove the entry.",
    ),
    Code(
        "NIKA-AUTH-010",
        "security_error",
        "An entry of `permits.net.http` is a pattern, and hosts are exact names.",
        'List each host. A lone "*" grants every public host.',
    ),
    Code(
        "NIKA-AUTH-011",
        "validation_error",
        "A `lift:` names a law that would not have applied to its task.",
        "Remove it, so that each lift that a reviewer finds is a real one.",
    ),
    Code(
        "NIKA-AUTH-012",
        "validation_error",
        "An entry of `permits:` would not do what it seems to, such as a host with a port; or a workflow misuses a "
        "connection, or could read its credential.",
        "Write the bare host, or list only the paths to grant. Use a connection only in a `nika:fetch` task of the "
        "root workflow, whose `permits.net.http` names its host.",
    ),
    Code(
        "NIKA-AUTH-013",
        "security_error",
        "A permit names a state directory that is not the workflow's own, or a workflow with state is called as a "
        "child. Under `--portable`, a workflow with state must also be closed.",
        'Grant "./.nika/state/NAME/**", where NAME is the workflow\'s name, and run that workflow directly.',
    ),
    Code(
        "NIKA-COMP-002",
        "security_error",
        "A child workflow does something that its caller's permits, or its own, do not allow.",
        "Grant it in both files. A child inherits nothing, and never has more than its caller.",
    ),
    Code(
        "NIKA-COST-001",
        "budget_error",
        "A cost budget covers a cloud model that has no price, so the budget cannot be enforced.",
        "Give the model's price under `prices:` in nika.yaml, or limit `tokens` instead.",
    ),
)
