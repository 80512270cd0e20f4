"""What the audit and the engine know about computed values: types, flows, permits, sizes and secrets."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nika.audit.size_bounds import ExpressionBounds, SizeBound, measure_json_bytes
from nika.catalog.tools.declaration import UNKNOWN_VALUE
from nika.language.expressions.evaluator import evaluate_expression
from nika.language.expressions.parser import parse_expression
from tests.support.auditing import (
    audit_tasks,
    bind_outputs,
    get_span_text,
    list_error_codes,
    make_infer,
    make_invoke,
    make_template,
)
from tests.support.project import PRICED_SETTINGS

INPUTS = {
    "rows": {"type": {"array": {"object": {"amount": "number", "name": "string"}}}},
    "count": {"type": {"union": ["integer", None]}},
}
SECRETS = {"key": {"source": "env", "key": "SERVICE_KEY"}}
SECRET = "Sk-Live-4F9aQ-77Zx"


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def audit_expression(expression, **options):
    tasks = {
        "ask": make_infer("Count."),
        "compute": {**bind_outputs(answer="ask"), **make_infer(make_template(expression))},
    }
    return audit_tasks(tasks, inputs=INPUTS, const={"numbers": list(range(100))}, **options)


@pytest.mark.parametrize(
    ("expression", "code", "expected_text"),
    [
        ("with.answer * 2", "VAR-006", "*"),
        ("'n: ' + inputs.count", "VAR-006", "+"),
        ("sum(inputs.rows.map(row, row.name))", "VAR-006", "sum"),
        ("inputs.rows.filter(row, row.amount)", "VAR-006", "filter"),
        ("with.answer.split(',').map(part, -part)", "VAR-006", "-"),
        ("inputs.rows.filter(row, true).map(row, row.amont)", "VAR-003", "row.amont"),
        ("inputs.rows.map(row, {'a': row.name}).map(entry, entry.b)", "VAR-003", "entry.b"),
        ("inputs.rows.map(row, row.name) + [row]", "VAR-001", "row"),
        ("inputs.count / 0", "EXPR-001", "/"),
        ("with.answer.matches('(')", "EXPR-001", "matches"),
        ("1 / size([])", "EXPR-001", "/"),
        ("[1]" + ".map(x, {'a': x, 'b': x})" * 40 + ".flatten()", "EXPR-002", "flatten"),
        ("with.answer.lowercase()", "VAR-005", "lowercase"),
        ("size(with.answer) = 1", "VAR-005", "="),
    ],
)
def test_error_points_at_its_token(expression, code, expected_text):
    report = audit_expression(expression)
    assert list_error_codes(report)[0] == code
    assert get_span_text(report, report.errors[0]) == expected_text


@pytest.mark.parametrize(
    "expression",
    [
        "inputs.count + 1",
        "default(inputs.count, 'none')",
        "inputs.count == 0 ? 1 / size([]) : 1",
        "zip(inputs.rows, const.numbers).map(pair, pair[0].amount * pair[1])",
        "[inputs.rows, []].flatten().map(item, item.name).join()",
        "{'a': 1}.map(key, key.trim())",
    ],
)
def test_expression_that_can_succeed_is_accepted(expression):
    assert list_error_codes(audit_expression(expression)) == []


@pytest.mark.parametrize("expression", ["1 + 1", "- 1", "{}", "[].map(x, x)", "' '.trim()", "default(1, 2)"])
def test_portable_check_refuses_each_addition(expression):
    assert list_error_codes(audit_expression(expression, portable=True)) == ["VAR-005"]


def test_types_reach_bindings_and_items():
    task = {
        "with": {"kept": make_template("inputs.rows.filter(row, row.amount > 0)")},
        "for_each": {"items": make_template("with.kept + with.kept")},
        **make_infer(make_template("item.nmae")),
    }
    assert list_error_codes(audit_tasks({"each": task}, inputs=INPUTS)) == ["VAR-003"]


@pytest.mark.parametrize(
    ("condition", "expected_codes"),
    [
        ("[1].exists(x, x > 0)", []),
        ("default(null, false)", []),
        ("1 + 1", ["VAR-005"]),
        ("[].filter(x, x)", ["VAR-005"]),
    ],
)
def test_condition_must_be_boolean(condition, expected_codes):
    report = audit_tasks({"maybe": {"when": make_template(condition), **make_infer("Go.")}})
    assert list_error_codes(report) == expected_codes


@pytest.mark.parametrize(
    "expression", ["'a' + secrets.key", "[secrets.key].map(x, {'k': x})", "[1].map(x, secrets.key).join()"]
)
def test_secret_flow_is_followed(expression):
    assert list_error_codes(audit_expression(expression, secrets=SECRETS)) == ["SEC-006"]


def test_check_refuses_to_alter_a_secret():
    assert "EXPR-003" in list_error_codes(audit_expression("secrets.key.lowerAscii()", secrets=SECRETS))


def run_on_file_with_secret(project, monkeypatch, expression):
    monkeypatch.setenv("SERVICE_KEY", SECRET)
    project.write("log.txt", f"Start\nKey {SECRET}")
    return project.run(f"""
        nika: logs
        permits: {{tools: ["nika:read"], fs: {{read: [./log.txt]}}}}
        secrets: {{key: {{source: env, key: SERVICE_KEY}}}}
        tasks:
          log: {{invoke: {{tool: "nika:read", args: {{path: ./log.txt}}}}}}
          result:
            with: {{log: "${{{{ tasks.log.output }}}}"}}
            invoke: {{tool: "nika:value", args: {{value: "${{{{ {expression} }}}}"}}}}
    """)


@pytest.mark.parametrize(
    "expression", ["with.log.lowerAscii()", "with.log.split('-')", "[with.log].map(x, x.split(''))"]
)
def test_run_refuses_to_alter_a_secret_that_came_from_a_file(project, monkeypatch, expression):
    assert run_on_file_with_secret(project, monkeypatch, expression).error["code"] == "NIKA-EXPR-003"


def run_on_numeric_secret(project, monkeypatch, expression):
    monkeypatch.setenv("ACCOUNT", "4402918837")
    project.write("account.json", '{"id": 4402918837, "balance": 20}')
    return project.run(f"""
        nika: accounts
        permits: {{tools: ["nika:read"], fs: {{read: [./account.json]}}}}
        secrets: {{account: {{source: env, key: ACCOUNT}}}}
        tasks:
          load: {{invoke: {{tool: "nika:read", args: {{path: ./account.json}}}}, extract: {{row: fromjson}}}}
          result:
            with: {{row: "${{{{ tasks.load.row }}}}"}}
            invoke: {{tool: "nika:value", args: {{value: "${{{{ {expression} }}}}"}}}}
    """)


@pytest.mark.parametrize(
    "expression", ["with.row.id + 1", "-with.row.id", "double(with.row.id)", "sum([with.row.id, 2])"]
)
def test_run_refuses_to_compute_with_a_numeric_secret(project, monkeypatch, expression):
    assert run_on_numeric_secret(project, monkeypatch, expression).error["code"] == "NIKA-EXPR-003"


def test_numeric_secret_may_be_copied_beside_arithmetic(project, monkeypatch):
    assert run_on_numeric_secret(project, monkeypatch, "[string(with.row.id), with.row.balance * 2]").error is None
    assert b"4402918837" not in project.read_stored_bytes()


def test_split_that_keeps_a_secret_whole_succeeds_and_is_masked(project, monkeypatch):
    assert run_on_file_with_secret(project, monkeypatch, "with.log.split(' ')").error is None
    assert SECRET.encode() not in project.read_stored_bytes()


def test_known_prefix_of_an_addition_gives_the_host():
    fetch = make_invoke("fetch", url=make_template("'https://example.com/' + with.page"))
    tasks = {"ask": make_infer("Name a page."), "get": {**bind_outputs(page="ask"), **fetch}}
    report = audit_tasks(tasks, permits={"tools": ["nika:fetch"], "net": {"http": ["example.org"]}})
    assert "example.com" in report.errors[0].detail


def test_value_added_to_a_jq_program_stays_data(project):
    result = project.run("""
        nika: pick
        inputs: {key: {type: string, default: "a | halt_error"}}
        tasks:
          pick: {invoke: {tool: "nika:jq", args: {input: {"a | halt_error": 1}, expression: "${{ '.' + inputs.key }}"}}}
        outputs: {value: "${{ tasks.pick.output }}"}
    """)
    assert result.outputs == {"value": 1}


def get_ceiling(tmp_path, task):
    (tmp_path / "nika.yaml").write_text(PRICED_SETTINGS)
    schema = {"type": "array", "maxItems": 3, "items": {"type": "string", "maxLength": 10}}
    tasks = {"plan": make_infer("Plan.", schema=schema), "work": {**bind_outputs(steps="plan"), **task}}
    return audit_tasks(tasks, model="openai/paid", inputs=INPUTS).cost.ceiling_usd


def test_ceiling_counts_the_items_of_a_computed_list(tmp_path):
    def get_fan_out_ceiling(items):
        return get_ceiling(tmp_path, {"for_each": {"items": make_template(items)}, **make_infer("Go.")})

    assert get_fan_out_ceiling("with.steps.filter(step, step != '') + ['end']") == get_fan_out_ceiling("[1, 2, 3, 4]")


def test_ceiling_is_unknown_for_joined_text_of_unknown_size(tmp_path):
    assert get_ceiling(tmp_path, make_infer(make_template("inputs.rows.map(row, row.name).join()"))) is None


TEXTS = st.text('a,"\\\x01é', max_size=6)
BOUNDED_EXPRESSIONS = [
    "with.text + with.text",
    "with.text.split('')",
    "with.text.split(',').map(part, {part: [part, with.text]})",
    "with.texts.join(with.text)",
    "with.texts.map(a, with.texts.map(b, a + b)).flatten()",
    "zip(with.texts, with.texts).map(pair, pair + pair)",
    "zip(with.texts.map(a, 1), with.texts.map(a, 1))",
    "with.texts.filter(a, a != '') + [with.text, null]",
    "default(with.texts[1], {'none': with.text})",
    "[with.number + 1, string(with.number * 7), with.number / with.number / 3]",
]


@pytest.mark.parametrize("text", BOUNDED_EXPRESSIONS)
@settings(derandomize=True, max_examples=25, deadline=None, database=None)
@given(values=st.fixed_dictionaries({"text": TEXTS, "texts": st.lists(TEXTS, max_size=8), "number": st.just(1e300)}))
def test_size_bound_is_never_too_low(text, values):
    expression = parse_expression(text)
    bounds = ExpressionBounds(
        lambda operand: UNKNOWN_VALUE, lambda reference: SizeBound(measure_json_bytes(values[reference.path[0]]))
    )
    value = evaluate_expression(expression, {"with": values})
    assert measure_json_bytes(value) <= bounds.bound_expression(expression).max_bytes
