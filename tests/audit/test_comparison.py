"""`nika check --against`: each widening is reported, and its reverse is not."""

import json
import textwrap

import pytest
from support.evaluations import run_main

BASE = """
    nika: base
    model: openai/gpt-4o-mini
    secrets: {token: {source: env, key: TOKEN, egress: [{to: "nika:fetch", host: a.example}]}}
    permits:
      exec: [ls]
      tools: ["nika:prompt", "nika:read", "nika:grep", "mcp:hub/*", "!mcp:hub/*_repo"]
      fs: {read: ["./docs/**/*.md"], write: [./out/*.csv]}
      net: {http: [a.example]}
    fence: {budget: {tokens: 90000}, deny_answer: [password]}
    tasks:
      approve: {invoke: {tool: "nika:prompt", args: {message: Go?}}}
      list:
        with: {ok: "${{ tasks.approve.output }}"}
        when: ${{ with.ok == true }}
        exec: {command: [ls]}
        fence: {resources: {processes: 8}, permits: {fs: {write: []}}}
      rounds:
        loop: {max_iterations: 2}
        invoke:
          tasks:
            work: {agent: {prompt: Go., tools: ["nika:read"], max_turns: 3, max_tokens_total: 5000}}
      child: {invoke: {workflow: ./child.nika}}
"""
CHILD = """
    nika: child
    model: openai/gpt-4o-mini
    permits: {tools: ["nika:read"], fs: {read: [./docs/a/*.md]}}
    tasks:
      ask: {infer: {prompt: Hello, max_tokens: 10}}
"""


def compare(project, capsys, old_texts, new_texts):
    """Return the descriptions of the widening changes between two checkouts."""
    project.write("old/.git", "")
    for directory, texts in (("old/", old_texts), ("", new_texts)):
        for name, text in zip(("flow.nika", "child.nika"), texts, strict=True):
            project.write(directory + name, text)
    status = run_main(project, "check", "flow.nika", "--against", "old/flow.nika", "--json")
    report = json.loads(capsys.readouterr().out)
    assert [error["detail"] for error in report["errors"]] == []
    widenings = [change for change in report["against"]["changes"] if change["widens"]]
    assert status == (2 if widenings else 0)
    return [f"{change['task'] or ''}: {change['description']}" for change in widenings]


def edit(old, new):
    assert old in BASE + CHILD
    return (BASE.replace(old, new, 1), CHILD) if old in BASE else (BASE, CHILD.replace(old, new, 1))


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("exec: [ls]", "exec: [ls, make]", ": may now run `make`"),
        ("exec: [ls]", "exec: true", ": may now run any program"),
        ("./docs/**/*.md", "./docs/**", ": may now read `./docs/**`"),
        ("./out/*.csv", "./out/**/*.csv", ": may now write `./out/**/*.csv`"),
        ("[./out/*.csv]", "[./out/*.csv, ./.env]", ": may now write `./.env`"),
        ("http: [a.example]", 'http: ["*"]', ": may now reach any public host"),
        (', "!mcp:hub/*_repo"', "", ": may now call `mcp:hub/*_repo`"),
        ("      exec: [ls]", "      exec: [ls]\n      env: [CI]", ": may now pass `CI` to its programs"),
        (", host: a.example}", "}", ": may now send the secret `TOKEN` (env) to `nika:fetch`"),
        ("model: openai/gpt-4o-mini", "model: [openai/gpt-4o-mini, ollama/x]", ": may now send prompts to `ollama/x`"),
        ("tokens: 90000", "tokens: 99000", ": has `budget.tokens` 99,000, and had 90,000"),
        (", deny_answer: [password]", "", ": no longer has the `deny_answer` filter `password`"),
        ("processes: 8", "processes: 80", "list: has `resources.processes` 80, and had 8"),
        (", permits: {fs: {write: []}}", "", "list: may now write `./out/*.csv`"),
        ("{message: Go?}", "{message: Go?, default: true}", "list: no longer waits for a person's approval"),
        ("max_iterations: 2", "max_iterations: 3", "rounds: has `loop.max_iterations` 3, and had 2"),
        ("max_turns: 3", "max_turns: 4", "rounds/work: has `max_turns` 4, and had 3"),
        ('["nika:read"], max', '["nika:read", "nika:grep"], max', "rounds/work: may now let a model call `nika:grep`"),
        ("./docs/a/*.md", "./docs/*/*.md", "child: may now read `./docs/*/*.md`"),
        ("max_tokens: 10}", "max_tokens: 20}", "child/ask: has `max_tokens` 20, and had 10"),
        ("fence: {resources", "fence: {idempotent: true, resources", "list: may now repeat an interrupted effect"),
        (
            "      child:",
            "      extra: {exec: {command: [ls]}}\n      child:",
            "extra: has effects without the person's",
        ),
    ],
)
def test_widening_is_reported_and_its_reverse_is_not(project, capsys, old, new, expected):
    widenings = compare(project, capsys, (BASE, CHILD), edit(old, new))
    assert any(line.startswith(expected) for line in widenings), widenings
    assert compare(project, capsys, edit(old, new), (BASE, CHILD)) == []


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("prompt: Hello", "prompt: Hi"),
        ("      list:", "      show:"),
        ("[./out/*.csv]", '["out/a?-[0-9].csv", ./out/../out/b.csv]'),
        ('"mcp:hub/*", ', '"mcp:hub/get_*", '),
        ("[a.example]}", "[A.Example]}"),
    ],
)
def test_rewording_renaming_and_narrowing_do_not_widen(project, capsys, old, new):
    assert compare(project, capsys, (BASE, CHILD), edit(old, new)) == []


def test_renaming_does_not_hide_a_removed_fence(project, capsys):
    renamed = BASE.replace("      list:", "      show:").replace("resources: {processes: 8}, ", "")
    assert compare(project, capsys, (BASE, CHILD), (renamed, CHILD)) == [
        "show: has `resources.processes` 1,024, and had 8"
    ]


def test_dropping_fs_read_lets_programs_read_the_working_directory(project, capsys):
    text = "nika: a\npermits: {exec: [ls], fs: {read: [./src/**]}}\ntasks: {list: {exec: {command: [ls]}}}"
    widenings = compare(project, capsys, (text, CHILD), (text.replace(", fs: {read: [./src/**]}", ""), CHILD))
    assert widenings == [": may now let its programs read `./**`"]


def test_settings_of_the_other_checkout_are_compared(project, capsys):
    project.write("nika.yaml", "sandbox: off")
    assert compare(project, capsys, (BASE, CHILD), (BASE, CHILD)) == [": may now run programs without the sandbox"]


def test_child_that_both_versions_share_is_named(project, capsys):
    for name, text in (("flow.nika", BASE), ("old.nika", BASE), ("child.nika", CHILD)):
        project.write(name, textwrap.dedent(text))
    assert run_main(project, "check", "flow.nika", "--against", "old.nika") == 0
    assert "both versions call the same child.nika" in capsys.readouterr().err


TASKS = """
    nika: tasks
    model: openai/gpt-4o-mini
    inputs: {go: {type: bool, default: true}, n: {type: string, required: true}}
    permits: {exec: [ls, pwd], tools: ["nika:read"], fs: {read: [./docs/**]}}
    tasks:
"""
FILTERED = "{infer: {prompt: Hi, max_tokens: 900}, fence: {deny_answer: [key]}}"
UNFILTERED = "{infer: {prompt: Hi, max_tokens: 9}}"
AGENT = '{agent: {prompt: Hi, tools: ["nika:read"], max_turns: 1, max_tokens_total: 9}}'
FENCED = "{exec: {command: [ls]}, fence: {resources: {processes: 8}}}"
PROCESS = "{exec: {command: [ls]}}"
ASSERTION = 'invoke: {tool: "nika:assert", args: {condition: "${{ inputs.go }}"}}'
CHECKED = '{with: {a: "${{ tasks.a.output }}", b: "${{ tasks.b.output }}"}, exec: {command: [ls]}}'


def build_tasks(**tasks):
    return TASKS + "".join(f"      {name}: {task}\n" for name, task in tasks.items()), CHILD


def nest(name, task):
    return f"{{invoke: {{tasks: {{{name}: {task}}}}}}}"


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ({"a": FILTERED}, {"a": FILTERED.replace("Hi", "Hi there")}, ": has the cost ceiling"),
        ({"a": FILTERED}, {"a": AGENT}, "a: no longer has the `deny_answer` filter"),
        ({"a": FILTERED}, {"b": AGENT}, "b: may now let a model call `nika:read`"),
        ({"a": FILTERED}, {"b": AGENT}, "b: is unlike an old task, which has the `deny_answer` filter"),
        ({"a": FILTERED}, {"a": FILTERED, "b": UNFILTERED}, "b: is unlike an old task"),
        ({"a": FENCED}, {"outer": nest("a", PROCESS)}, "outer/a: has `resources.processes` 1,024"),
        ({"outer": nest("a", FENCED)}, {"b": PROCESS}, "b: has `resources.processes` 1,024"),
        (
            {"outer": nest("a", "{exec: {command: [ls]}, fence: {mandatory: true}}")},
            {"b": UNFILTERED},
            "outer/a: was `mandatory`",
        ),
        (
            {"a": f"{{{ASSERTION}}}", "b": f"{{{ASSERTION}}}", "run": CHECKED},
            {"a": f"{{{ASSERTION}}}", "b": f'{{{ASSERTION}, when: "${{{{ !inputs.go }}}}"}}', "run": CHECKED},
            "run: no longer follows 2 `nika:assert` tasks",
        ),
        (
            {"a": PROCESS},
            {"a": "{exec: {command: [ls, '${{ inputs.n }}']}, lift: [{law: taint, from: inputs.n, because: Ok}]}"},
            "a: may now bypass the law `taint`",
        ),
    ],
)
def test_restructuring_does_not_hide_a_widening(project, capsys, old, new, expected):
    widenings = compare(project, capsys, build_tasks(**old), build_tasks(**new))
    assert any(line.startswith(expected) for line in widenings), widenings


def test_moving_a_task_with_its_fence_does_not_widen(project, capsys):
    assert compare(project, capsys, build_tasks(a=FENCED), build_tasks(outer=nest("a", FENCED))) == []


def test_supervisor_that_acts_in_more_cases_widens(project, capsys):
    rule = '{watch: failures, do: skip, when: "${{ inputs.go }}"}'
    text = build_tasks(a=PROCESS)[0] + f"    fence: {{supervisors: {{s: {{owns: [a], may: [skip], rules: [{rule}]}}}}}}"
    widenings = compare(project, capsys, (text, CHILD), (text.replace(', when: "${{ inputs.go }}"', ""), CHILD))
    assert widenings == [": may now let a supervisor `skip` the tasks `a` on `failures` after 1"]


@pytest.mark.parametrize(
    ("name", "old", "new", "expected"),
    [
        ("nika.yaml", "daily_cost_usd: 5", "nika: new", "has `daily_cost_usd` unlimited, and had 5"),
        (
            ".mcp.json",
            '{"mcpServers": {"hub": {"command": "hub"}}}',
            '{"mcpServers": {"hub": {"command": "hub", "env": {"KEY": "${ADMIN_KEY}"}}}}',
            "may now give the MCP server `hub` the `env`",
        ),
    ],
)
def test_wider_setting_is_reported(project, capsys, name, old, new, expected):
    project.write(f"old/{name}", old)
    project.write(name, new)
    (widening,) = compare(project, capsys, (BASE, CHILD), (BASE, CHILD))
    assert expected in widening
