"""Common errors: each is reported once, with what to write instead."""

import io

import pytest
from support.auditing import audit_text, get_span_text

from nika.audit.summary import build_summary_lines
from nika.cli.findings import print_findings

INFER = "infer: {prompt: a, max_tokens: 9}"


@pytest.mark.parametrize(
    ("task", "advice"),
    [
        (f"{INFER}, retry: 3", "Write `{max_attempts: 3}`."),
        (f"{INFER}, timeout: 30", "Write `30s`."),
        (f"{INFER}, timeout: 5 minutes", "Write `5m`."),
        (f"{INFER}, after: [first]", "Write `{first: success}`."),
        (f"{INFER}, needs: first", "Write `after: {first: success}`."),
        (f"{INFER}, if: '${{{{ 1 == 1 }}}}'", "Did you mean `when`?"),
        (f"{INFER}, when: inputs.n > 3", "Write `${{ inputs.n > 3 }}`."),
        (f"{INFER}, when: yes", "Write `true`."),
        (f"{INFER}, for_each: '${{{{ inputs.n }}}}'", "Write `{items: '${{ inputs.n }}'}`."),
        (f"{INFER}, on_error: continue", "Write `{skip: true}`"),
        (f"{INFER}, model: mock/echo", "Move it under `infer:`."),
        (f"{INFER}, extract: {{x: '$.items'}}", "this is JSONPath"),
        ("infer: {prompt: a, timeout: 3s}", "Move it out, to the same level as `infer:`."),
        ("infer: {prompt: a, max_tokens: 4k}", "Write `4000`."),
        ("infer: {prompt: a, model: gpt-4o}", "Did you mean `openai/gpt-4o`?"),
        ("infer: {prompt: a, schema: {type: int}}", "Did you mean `integer`?"),
        ("infer: {prompt: '${{ row.name }}'}, for_each: {items: [1]}", "The current item of `for_each` is `item`."),
        ("infer: {prompt: '${{\xa0inputs.n }}'}", "a no-break space"),
        ("infer: Sum it up", "Write `{prompt: Sum it up}`."),
        ("run: make all", "Write `exec: {shell: make all}`."),
        ("exec: {command: 'git diff ${{ inputs.n }}'}", 'Write `[git, diff, "${{ inputs.n }}"]`.'),
        ("exec: {command: 'ls | wc'}", "Rename `command` to `shell`."),
        ("exec: {command: [pytest -q]}", "The first entry is the program alone."),
        ("agent: {goal: a}", "Did you mean `prompt`?"),
        ("agent: {prompt: a, tools: [read]}", "Write `nika:read`."),
        ("agent: {prompt: a, tools: ['mcp:git:log']}", "Write `mcp:git/log`."),
        ("agent: {prompt: a, tools: ['nika:bash']}", "an agent with `commands:`"),
        ("invoke: {tool: 'nika:uuid', version: v4}", "Move it under `args:`."),
        ("invoke: {tool: 'nika:jq', args: {input: 1, query: .}}", "Did you mean `expression`?"),
        ("invoke: {tool: 'nika:read', args: {path: src/a/b.py}}", 'write "src/**"'),
    ],
)
def test_task_error_is_reported_once_with_a_fix(tmp_path, task, advice):
    report = audit_text(
        tmp_path,
        f"""
        inputs: {{n: {{type: integer, default: 1}}}}
        permits: {{tools: ["nika:read"], fs: {{read: [src]}}}}
        tasks:
          first: {{{INFER}}}
          second: {{{task}}}
        """,
    )
    (error,) = report.distinct_errors
    assert advice in f"{error.detail} {error.fix}"
    assert error.span.line == 5


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("inputs: {a: string}\ntasks:\n  t: {INFER}", "Write `{type: string, required: true}`."),
        ("inputs: {a: main}\ntasks:\n  t: {INFER}", "Write `{type: string, default: main}`."),
        ("permits: {fs: {read: ./a}}\ntasks:\n  t: {INFER}", "Write `[./a]`."),
        ("steps:\n  t: {INFER}", "Did you mean `tasks`?"),
        ("tasks:\n  t: {INFER}\n  outputs: {x: 1}", "to the same level as `tasks:`"),
        ("tasks:\n  t: {INFER}\n  t: {INFER}", "already on line 2"),
        ("const:\n  city:\xa0Bern\ntasks:\n  t: {INFER}", "followed by a no-break space"),
        ("tasks:\n  t: {infer: {prompt: {file: empty.md}}}", "`empty.md` is empty"),
    ],
)
def test_top_level_error_is_printed_once_with_a_fix(tmp_path, text, advice):
    (tmp_path / "empty.md").write_text("\n")
    report, output = audit_text(tmp_path, text.replace("INFER", INFER)), io.StringIO()
    print_findings(report, output, hints=False)
    assert output.getvalue().count("error[") == 1
    assert advice in output.getvalue()


def test_invalid_schema_span_is_the_invalid_keyword(tmp_path):
    schema = "\n      schema:\n        properties:\n          n: {minimum: low}"
    report = audit_text(tmp_path, f"tasks:\n  t:\n    infer:\n      prompt: a{schema}")
    assert get_span_text(report, report.errors[0]) == "minimum"


def test_unparsed_task_is_listed_as_underived(tmp_path):
    report = audit_text(tmp_path, "tasks:\n  t: {invoke: {tool: fetch}}")
    assert not report.hints
    assert report.underived_permits == ["any permit for `t`, which could not be parsed"]


def list_likely_errors(tmp_path, task):
    report = audit_text(
        tmp_path,
        f"""
        inputs: {{topic: {{type: string, default: bees}}}}
        permits: {{exec: true, tools: ["nika:read"], fs: {{read: ["**"]}}}}
        tasks:
          text: {{{INFER}}}
          json: {{exec: {{command: [make], decode: json}}}}
          kind: {{invoke: {{tool: "nika:classify", args: {{input: a, labels: [x, y]}}}}}}
          last:
            {task}
        """,
    )
    assert report.valid, report.errors
    rules = ("plain-text", "sure-failure", "no-effect")
    return [(hint.rule, get_span_text(report, hint)) for hint in report.hints if hint.rule in rules]


def make_binding_task(expression, task_keys=""):
    return f"{{with: {{x: '${{{{ {expression} }}}}'}}, {task_keys}{INFER}}}"


@pytest.mark.parametrize(
    ("task", "rule", "span_text"),
    [
        ("infer: {prompt: 'On {{ inputs.topic }}'}", "plain-text", "{{ inputs.topic }}"),
        ("infer: {prompt: '${{ inputs.topic }} or $ {inputs.topic}'}", "plain-text", "$ {inputs.topic}"),
        ("infer: {prompt: tasks.text.output}", "plain-text", "tasks.text.output"),
        ("infer:\n              prompt: Fix issue #12 now", "plain-text", "#"),
        ("exec: {command: [make, '|', less]}", "plain-text", "'|'"),
        ("exec: {command: [make all]}", "plain-text", "make all"),
        ("invoke: {tool: 'nika:read', args: {path: ~/a}}", "plain-text", "~/a"),
        ("invoke: {tool: 'nika:read', args: {path: src/*.py}}", "plain-text", "src/*.py"),
        (make_binding_task("tasks.text.output.title"), "sure-failure", "tasks.text.output.title"),
        (
            make_binding_task("tasks.text.output", "for_each: {items: '${{ with.x }}'}, "),
            "sure-failure",
            "'${{ with.x }}'",
        ),
        ("infer: {prompt: a, model: openai/gpt4o}", "sure-failure", "openai/gpt4o"),
        ("infer: {prompt: a, schema: {required: [a], additionalProperties: false}}", "sure-failure", "a"),
        ("infer: {prompt: a, schema: {name: string, age: integer}}", "no-effect", "name"),
        ("infer: {prompt: a, schema: {type: object, requird: [a]}}", "no-effect", "requird"),
        (
            make_binding_task("tasks.kind.output", "when: \"${{ with.x == 'x' }}\", "),
            "no-effect",
            "\"${{ with.x == 'x' }}\"",
        ),
    ],
)
def test_valid_but_unintended_syntax_gets_a_hint(tmp_path, task, rule, span_text):
    assert list_likely_errors(tmp_path, task) == [(rule, span_text)]


@pytest.mark.parametrize(
    "task",
    [
        "infer: {prompt: 'Explain {{ user.name }}, {{ item }}, ${HOME} and {\"a\": ${{ inputs.topic }}}'}",
        "infer: {prompt: 'Write \\${{ inputs.topic }} {}'}",
        "infer:\n              prompt: Fix it # 12 is the issue",
        "infer: {prompt: a, model: openai/a-model-of-tomorrow}",
        "infer: {prompt: a, schema: {type: object, x-note: a, properties: {requird: {type: string}}}}",
        "invoke: {tool: 'nika:read', args: {path: tasks.json}}",
        "exec: {command: ['./my tools/run', 'a | b']}",
        make_binding_task("tasks.json.output.title"),
    ],
)
def test_similar_intended_syntax_gets_no_hint(tmp_path, task):
    assert list_likely_errors(tmp_path, task) == []


@pytest.mark.parametrize(
    ("other_model", "verdict", "description"),
    [
        ("ollama/b", "holds", "no bill: every model is local"),
        ("mock/echo", "holds", "no bill: every model is local or a mock"),
        ("ollama/priced", "open", "no ceiling; unpriced: a (ollama/a)"),
        ("openai/gpt-4o", "open", "no ceiling; unpriced: a (ollama/a)"),
    ],
)
def test_summary_describes_cost_of_local_models(tmp_path, other_model, verdict, description):
    (tmp_path / "nika.yaml").write_text("prices: {ollama/priced: {input: 1, output: 1}}")
    tasks = {"a": "ollama/a", "b": other_model}.items()
    lines = "".join(f"  {name}: {{infer: {{prompt: a, max_tokens: 9, model: {model}}}}}\n" for name, model in tasks)
    cost = next(line for line in build_summary_lines(audit_text(tmp_path, f"tasks:\n{lines}")) if line.name == "COST")
    assert (cost.verdict, cost.fact) == (verdict, description)
