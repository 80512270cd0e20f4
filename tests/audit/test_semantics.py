"""References, conditions, types, liveness, recovery and calls."""

import pytest
from support.auditing import audit_text, get_span_text, list_error_codes

WORKFLOW_PREFIX = """
inputs:
  topic: {type: string, required: true}
  options: {type: {object: {depth: integer}}, required: true}
tasks:
  first:
    infer: {prompt: hi}
    returns: {object: {rows: {array: {object: {title: string}}}, count: integer}}
    extract: {total: .count}
  loose:
    infer:
      prompt: hi
      schema:
        type: object
        properties: {name: {type: string}, meta: {type: object}, any: {anyOf: [{type: string}]}}
  second:
"""


def audit_second_task(tmp_path, *lines, prompt="hi"):
    verb = [] if any(line.startswith("invoke") for line in lines) else [f'infer: {{prompt: "{prompt}"}}']
    return audit_text(tmp_path, WORKFLOW_PREFIX + "".join(f"    {line}\n" for line in (*lines, *verb)))


def format_binding(expression):
    return f'with: {{x: "${{{{ {expression} }}}}"}}'


def format_condition(expression):
    return f'when: "${{{{ {expression} }}}}"'


@pytest.mark.parametrize(
    ("reference", "code", "expected_text"),
    [
        ("inputs.topik", "VAR-001", "Did you mean `topic`?"),
        ("secrets", "VAR-001", "not a value"),
        ("with.y", "VAR-001", "not declared under `with:`"),
        ("item", "VAR-001", "for_each"),
        ("tasks.first.output", "VAR-021", "with:"),
        ("group.all", "VAR-021", "with:"),
        ("vars.topic", "VALUES-001", "list form"),
        ("inputs.options.dept", "VAR-003", "Did you mean `depth`?"),
        ("with.x.rows[0].titel", "VAR-003", "Did you mean `title`?"),
        ("with.x.rows.title", "VAR-003", "Select an item"),
        ("with.x.count[0]", "VAR-003", "integer"),
    ],
)
def test_invalid_reference_is_reported_once_at_its_span(tmp_path, reference, code, expected_text):
    report = audit_second_task(
        tmp_path, format_binding("tasks.first.output"), prompt=f"Say ${{{{ 1 }}}} and ${{{{ {reference} }}}}."
    )
    assert list_error_codes(report) == [code]
    assert expected_text in report.errors[0].detail
    assert get_span_text(report, report.errors[0]) == reference


@pytest.mark.parametrize(
    ("reference", "expected"),
    [
        ("tasks.first.total", []),
        ("tasks.first.cause", []),
        ("tasks.loose.output.meta.whatever[3]", []),
        ("tasks.loose.output.any.whatever", []),
        ("tasks.loose.output.nmae", ["VAR-003"]),
        ("tasks.loose.output.name.first", ["VAR-003"]),
        ("tasks.frist.output", ["DAG-002"]),
        ("tasks.first.outptu", ["VAR-001"]),
        ("tasks.first", ["VAR-020"]),
        ("with.x", ["VAR-001"]),
        ("params.topic", ["VAR-001", "VALUES-003"]),
    ],
)
def test_invalid_binding_is_not_reported_again_at_its_uses(tmp_path, reference, expected):
    assert list_error_codes(audit_second_task(tmp_path, format_binding(reference), prompt="${{ with.x }}")) == expected


def test_name_without_namespace_gets_a_suggestion(tmp_path):
    assert "Did you mean `inputs.topic`?" in audit_second_task(tmp_path, prompt="${{ topic }}").errors[0].detail


def test_item_has_element_type_of_collection(tmp_path):
    lines = format_binding("tasks.first.output.rows"), 'for_each: {items: "${{ with.x }}"}'
    assert list_error_codes(audit_second_task(tmp_path, *lines, prompt="${{ item.title }} ${{ index }}")) == []
    assert list_error_codes(audit_second_task(tmp_path, *lines, prompt="${{ item.name }}")) == ["VAR-003"]


def test_collection_cannot_reference_item(tmp_path):
    assert list_error_codes(
        audit_second_task(tmp_path, format_binding("item"), 'for_each: {items: "${{ with.x }}"}')
    ) == ["VAR-005"]


def test_unwind_task_reads_only_its_producer(tmp_path):
    assert (
        list_error_codes(audit_second_task(tmp_path, "after: {first: unwind}", prompt="${{ tasks.first.status }}"))
        == []
    )
    assert list_error_codes(
        audit_second_task(tmp_path, "after: {first: unwind}", prompt="${{ tasks.loose.status }}")
    ) == ["VAR-021"]


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("has(inputs.topic)", []),
        ("!(inputs.topic == 'a')", []),
        ("inputs.topic", ["VAR-005"]),
        ("size(inputs.topic)", ["VAR-005"]),
        ("true ? 'a' : 'b'", ["VAR-005"]),
        ("true }} && ${{ true", ["VAR-005"]),
    ],
)
def test_when_must_be_boolean(tmp_path, condition, expected):
    assert list_error_codes(audit_second_task(tmp_path, format_condition(condition))) == expected


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["after: {first: skipped}"], ["DAG-006"]),
        (["after: {first: success}", format_binding("tasks.first.error")], ["DAG-006"]),
        ([format_binding("tasks.first.status"), format_condition("with.x == 'skipped'")], ["DAG-006"]),
        (
            [
                format_binding("tasks.first.status"),
                format_condition("with.x == 'success' && with.x != 'success' && has(with.x)"),
            ],
            ["DAG-006"],
        ),
        (
            [
                "after: {first: success}",
                format_binding("tasks.first.status"),
                format_condition("!(with.x in ['success'])"),
            ],
            ["DAG-006"],
        ),
        ([format_binding("tasks.first.status"), format_condition("with.x == 'skipped' || inputs.topic == 'a'")], []),
        ([format_binding("tasks.first.status"), format_condition("with.x == 'cancelled'")], []),
        ([format_binding("tasks.first.status"), format_condition("with.x == 'failed'")], ["DAG-007"]),
        ([format_binding("'done' != tasks.first.status")], ["DAG-007"]),
        (["when: false"], []),
    ],
)
def test_unreachable_task_is_rejected(tmp_path, lines, expected):
    assert list_error_codes(audit_second_task(tmp_path, *lines)) == expected


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        (".a | length", []),
        (".a | | b", ["VAR-005"]),
        (".[:${{ with.x.count }}]", []),
        (".${{ with.x.rows[0].title }}", ["VAR-005"]),
    ],
)
def test_jq_program_must_compile_without_interpolated_task_text(tmp_path, program, expected):
    call = f'invoke: {{tool: "nika:jq", args: {{input: 1, expression: "{program}"}}}}'
    assert list_error_codes(audit_second_task(tmp_path, format_binding("tasks.first.output"), call)) == expected


@pytest.mark.parametrize("program", [".a | | b", ".a.${{ inputs.topic }}"])
def test_extract_must_be_valid_jq_without_templates(tmp_path, program):
    assert list_error_codes(audit_second_task(tmp_path, f'extract: {{a: "{program}"}}')) == ["VAR-005"]


def test_defaults_and_constants_must_match_their_types(tmp_path):
    text = """
        inputs: {n: {type: integer, default: true}}
        const: {m: {type: {array: string}, value: [a, 1]}}
        tasks: {a: {infer: {prompt: hi}}}
    """
    report = audit_text(tmp_path, text)
    assert list_error_codes(report) == ["DEFAULT-001"] * 2
    assert [get_span_text(report, error) for error in report.errors] == ["true", "[a, 1]"]


@pytest.mark.parametrize(
    ("option", "returns", "expected"),
    [
        ("decode: text", "{enum: [a]}", []),
        ("decode: text", "integer", ["TYPE-004"]),
        ("decode: json", "integer", []),
        ("decode: jsonl", "{object: {a: string}}", ["TYPE-004"]),
        ("decode: bytes", "string", ["TYPE-004"]),
        ("capture: structured", "{object: {exit_code: integer}, additional: true}", []),
        ("capture: structured", "{object: {exit_code: integer}}", ["TYPE-004"]),
    ],
)
def test_returns_must_be_compatible_with_decode(tmp_path, option, returns, expected):
    text = f"permits: {{exec: [echo]}}\ntasks:\n  a:\n    exec: {{command: [echo], {option}}}\n    returns: {returns}"
    assert list_error_codes(audit_text(tmp_path, text)) == expected


def audit_recoveries(tmp_path, **tasks):
    """Each keyword is a task, as (the task that it follows, the task that it recovers from)."""
    lines = ["tasks:"]
    for name, (after, source) in tasks.items():
        lines += [f"  {name}:", "    infer: {prompt: hi}"]
        lines += [f"    after: {{{after}: success}}"] if after else []
        lines += [f'    on_error: {{recover: "${{{{ tasks.{source}.output }}}}"}}'] if source else []
    return [(error.code, error.task) for error in audit_text(tmp_path, "\n".join(lines)).errors]


def test_recovery_deadlock_is_rejected(tmp_path):
    deadlock = "NIKA-DAG-004"
    assert audit_recoveries(tmp_path, a=("", "c"), b=("", ""), c=("b", "b")) == []
    assert audit_recoveries(tmp_path, a=("", "c"), b=("a", "a"), c=("b", "a")) == [(deadlock, "a")]
    assert audit_recoveries(tmp_path, a=("", "a")) == [(deadlock, "a")]
    assert audit_recoveries(tmp_path, a=("", "b"), b=("", "a")) == [(deadlock, "a"), (deadlock, "b")]
    assert audit_recoveries(tmp_path, a=("", "ghost")) == [("NIKA-VAR-001", "a")]


def test_recovery_deadlock_is_found_in_long_chain(tmp_path):
    chain = {f"t{number}": (f"t{number - 1}", "") for number in range(1, 1500)}
    assert audit_recoveries(tmp_path, t0=("", "t1499"), **chain) == [("NIKA-DAG-004", "t0")]


CHILD = """
nika: child
model: mock/echo
inputs:
  name: {type: string, required: true}
  sizes: {type: {array: integer}, default: []}
tasks:
  greet: {infer: {prompt: "${{ inputs.name }} ${{ inputs.sizes }}"}}
outputs:
  text: {value: "${{ tasks.greet.output }}", type: string}
"""


@pytest.mark.parametrize(
    ("args", "returns", "expected_text"),
    [
        ('{name: "Dr ${{ inputs.topic }}", sizes: [1, "${{ with.x.count }}"]}', "{object: {text: string}}", ""),
        ("{}", "{map: string}", "requires the input `name`"),
        ("{name: a, size: []}", "{map: string}", "Did you mean `sizes`?"),
        ("{name: 1}", "{map: string}", "expected string, got 1"),
        ('{name: "${{ with.x.count }}"}', "{map: string}", "expected string, got integer"),
        ('{name: a, sizes: ["n${{ inputs.topic }}"]}', "{map: string}", "expected integer, got text"),
        ("{name: a}", "{object: {text: integer}}", "returns `text` (string)"),
    ],
)
def test_child_call_is_type_checked(tmp_path, args, returns, expected_text):
    (tmp_path / "child.nika.yaml").write_text(CHILD)
    call = f"invoke: {{workflow: ./child.nika.yaml, args: {args}}}"
    report = audit_second_task(tmp_path, format_binding("tasks.first.output"), call, f"returns: {returns}")
    assert list_error_codes(report) == (["COMP-004"] if expected_text else [])
    assert all(expected_text in error.detail for error in report.errors)


def test_list_form_errors_use_list_form_keys(tmp_path):
    text = """
        nika: v1
        workflow: listed
        model: mock/echo
        vars: {topic: cats}
        tasks:
          - id: plan
            infer: {prompt: "${{ vars.topik }}", schema: {type: object, properties: {steps: {type: array}}}}
          - id: act
            depends_on: [plan]
            infer: {prompt: "${{ tasks.plan.output.stpes }}"}
    """
    report = audit_text(tmp_path, text)
    assert [get_span_text(report, error) for error in report.errors] == ["vars.topik", "tasks.plan.output.stpes"]
    assert "under `vars:`" in report.errors[0].detail
    assert "`steps`" in report.errors[1].detail
