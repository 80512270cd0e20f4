import pytest
from support.auditing import audit_text, get_span_text

from nika.catalog.hints import HINTS


def list_hints(tmp_path, text, rule_prefix):
    report = audit_text(tmp_path, text)
    assert {hint.rule for hint in report.hints} <= HINTS.keys()
    return [
        (hint.rule.removeprefix(rule_prefix), hint.task) for hint in report.hints if hint.rule.startswith(rule_prefix)
    ]


def test_missing_limits_get_hints_until_added(tmp_path):
    text = """
        permits: {}
        tasks:
          plan:
            infer: {prompt: hi LIMIT, schema: {type: array, items: {type: object, properties: {} CLOSED}}}
          act:
            with: {plan: "${{ tasks.plan.output }}"}
            agent: {prompt: "${{ with.plan }}" TOTAL}
    """
    unlimited, limited = text, text
    for placeholder, limit in (
        ("LIMIT", "max_tokens: 5"),
        ("CLOSED", "additionalProperties: false"),
        ("TOTAL", "max_tokens_total: 900"),
    ):
        unlimited, limited = unlimited.replace(placeholder, ""), limited.replace(placeholder, f", {limit}")
    expected = [("missing-token-ceiling", "plan"), ("open-schema", "plan"), ("unleashed-agent", "act")]
    assert list_hints(tmp_path, unlimited, "") == expected
    assert list_hints(tmp_path, limited, "") == []


@pytest.mark.parametrize(
    ("binding", "prompt", "is_unused"),
    [
        ("tasks.a.output", "${{ with.x }}", False),
        ("tasks.a.size", "${{ with.x }}", False),
        ("group.all", "${{ with.x }}", False),
        ("tasks.a.status", "${{ with.x }}", True),
        ("tasks.a.output", "the binding is ignored", True),
        ("tasks.a.output", "${{ with.x + 1 }}", False),
    ],
)
def test_unused_answer_gets_a_hint(tmp_path, binding, prompt, is_unused):
    text = f"""
        tasks:
          a: {{group: all, infer: {{prompt: hi}}, extract: {{size: length}}}}
          b: {{with: {{x: "${{{{ {binding} }}}}"}}, agent: {{prompt: "{prompt}"}}}}
    """
    assert list_hints(tmp_path, text, "dead-spend") == [("", "a")] * is_unused


EXEC = "exec: {command: [./a.sh]}"
BINDING = 'with: {x: "${{ tasks.a.output }}"}'


@pytest.mark.parametrize(
    ("tasks", "expected"),
    [
        ([f"{EXEC}, on_error: {{skip: true}}", f"{EXEC}, {BINDING}"], [("002", "a")]),
        ([f"{EXEC}, on_error: {{skip: true}}", f'{EXEC}, {BINDING}, when: "${{{{ has(with.x) }}}}"'], []),
        ([EXEC, f"{EXEC}, after: {{a: failure}}"], [("003", "b")]),
        ([EXEC, "exec: {command: [echo, none]}, after: {a: failure}"], [("004", "b")]),
        ([EXEC, "exec: {shell: 'echo failed > log'}, after: {a: failure}"], []),
        ([EXEC, EXEC, f"{EXEC}, after: {{a: terminal, b: terminal}}"], [("005", "c")]),
        (["exec: {command: [timeout, '5', ./a.sh]}, for_each: {items: [1]}"], [("006", "a")]),
        (
            [
                "exec: {shell: go 1}",
                "exec: {shell: go 2}, after: {a: success}",
                "exec: {shell: go 3}, after: {b: success}",
            ],
            [("007", "a")],
        ),
        (
            [
                "exec: {shell: make x}",
                "exec: {shell: make y}, after: {a: success}",
                "exec: {shell: make z}, after: {b: success}",
            ],
            [],
        ),
        ([f"{EXEC}, extract: {{x: '.rows[]', y: '.rows[].id'}}"], [("009", "a")] * 2),
        ([f"{EXEC}, extract: {{x: '.rows // []', y: '[.rows[].id]'}}"], []),
        ([EXEC, f"{EXEC}, {BINDING}, after: {{a: terminal}}"], [("010", "b")]),
        (
            [EXEC, BINDING + ', invoke: {tool: "nika:jq", args: {input: "${{ with.x }}", expression: length}}'],
            [("013", "b")],
        ),
    ],
)
def test_preferred_syntax_gets_a_hint(tmp_path, tasks, expected):
    text = "permits: {exec: true}\ntasks:\n" + "".join(
        f"  {name}: {{{task}}}\n" for name, task in zip("abc", tasks, strict=False)
    )
    assert list_hints(tmp_path, text, "one-obvious-way/") == expected


@pytest.mark.parametrize(
    ("command", "rule"),
    [
        ("command: [/usr/bin/curl, x]", "001"),
        ("command: [node, -e, 'fetch(url)']", "001"),
        ("shell: 'cat notes.txt | wc'", "002"),
        ("command: [jq, .]", "003"),
        ("command: [curl, 'https://example.com/v1/images/generations']", "004"),
        ("command: [python3, -u, tools/sync.py]", "005"),
        ("command: [sleep, '1']", "006"),
        ("command: [python3, -m, pytest, test_a.py]", None),
        ("command: [git, grep, x]", None),
        ("shell: 'cat${{ 1 }} x'", None),
    ],
)
def test_program_with_builtin_equivalent_gets_a_hint(tmp_path, command, rule):
    text = f"permits: {{exec: true}}\ntasks: {{a: {{exec: {{{command}}}}}}}"
    assert list_hints(tmp_path, text, "native-first/") == ([(rule, "a")] if rule else [])


def test_media_tool_gets_a_hint(tmp_path):
    text = 'tasks: {a: {invoke: {tool: "nika:tts_generate", args: {text: hi, output_dir: out}}}}'
    assert list_hints(tmp_path, text, "media-tool") == [("", "a")]


WORKFLOW_WITH_DECLARATIONS = """
inputs: {used: {type: string, default: data/a.txt}, idle: {type: string, default: a}}
const: {spare: 1}
permits:
  fs: {read: ["./data/**", old/**], write: [out.txt]}
  net: {http: [example.com]}
  exec: [git]
  tools: ["nika:re*", "nika:log", "nika:write"]
tasks:
  say: {invoke: {tool: "nika:log", args: {message: "${{ inputs.used }}"}}}
  work: {WORK}
"""


@pytest.mark.parametrize(
    ("verb", "unused"),
    [
        (
            'invoke: {tool: "nika:read", args: {path: data/a.txt}}',
            ["old/**", "out.txt", "example.com", "git", '"nika:write"'],
        ),
        (
            'invoke: {tool: "nika:read", args: {path: "${{ inputs.used }}"}}',
            ["out.txt", "example.com", "git", '"nika:write"'],
        ),
        ('agent: {prompt: hi, tools: ["nika:read", "nika:write"]}', ["example.com", "git"]),
        ("exec: {command: [git, status]}", ['"nika:re*"', '"nika:write"']),
    ],
)
def test_only_certainly_unused_declarations_get_hints(tmp_path, verb, unused):
    report = audit_text(tmp_path, WORKFLOW_WITH_DECLARATIONS.replace("WORK", verb))
    assert report.valid, report.errors
    assert [get_span_text(report, hint) for hint in report.hints if "DRIFT" in hint.rule] == ["idle", "spare", *unused]
