"""Arithmetic, macros and functions in expressions, and the limits on their work."""

from decimal import Decimal
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nika.errors import NikaError
from nika.language.expressions.evaluator import evaluate_expression
from nika.language.expressions.limits import MAX_STEPS, WorkBudget
from nika.language.expressions.parser import parse_expression
from nika.language.findings import FILE_START
from nika.language.templates import iter_references, parse_template, render_value
from nika.language.values import to_json

ROWS = [{"amount": 0.1, "paid": True}, {"amount": 0.2, "paid": True}, {"amount": 9, "paid": False, "note": "late"}]
SCOPE = {
    "inputs": {"rows": ROWS, "n": 3, "none": None, "huge": 1e300, "tiny": 1e-300, "numbers": list(range(1, 3001))},
    "const": {"text": "x" * (1 << 20)},
    "item": "outer",
}
seeded_settings = settings(derandomize=True, max_examples=200, deadline=None, database=None)


def evaluate_text(expression):
    return render_value(parse_template("${{ " + expression + " }}", FILE_START), SCOPE)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("19.99 + 5.01 + 0.10 + 1.10", 26.2),
        ("1234567890123456789 + 1", 1234567890123456790),
        ("9007199254740993 * 1.0", 9007199254740993),
        ("0.1 + 0.2 == 0.3", True),
        ("[0.1 + 0.2] == [0.3] && 0.1 * 3 in [0.3] && 0.1 + 0.2 <= 0.3", True),
        ("7 / 2", 3.5),
        ("6 / 2", 3),
        ("1 / 3", 0.3333333333333333),
        ("int(1 / 3 * 3)", 1),
        ("[-7 % 3, 7 % -3, 5.5 % 2]", [-1, 1, 1.5]),
        ("1 + 2 * 3 - 4 / 2 - 1", 4),
        ("[inputs.n -1, inputs.n-inputs.n, -inputs.n, - 1, --1]", [2, 0, -3, -1, 1]),
        ("inputs.rows[inputs.n - 1].amount", 9),
        ("'a' + 'b'", "ab"),
        ("[1] + [[2]]", [1, [2]]),
        ("{'a': {'b': 1 / 4}}", {"a": {"b": 0.25}}),
        ("{item: '}}', 'x' + 'y': {}}", {"outer": "}}", "xy": {}}),
        ("sum(inputs.rows.filter(row, row.paid).map(row, row.amount))", 0.3),
        ("sum([])", 0),
        ("sum([inputs.huge, 0.1, -inputs.huge])", 0.1),
        ("round(sum(inputs.numbers.map(n, 1 / n)), 6)", 8.58375),
        ("inputs.rows.map(row, default(row.note, '-'))", ["-", "-", "late"]),
        ("inputs.rows.filter(row, has(row.note)).size()", 1),
        ("[1, 2].map(x, [10].map(x, x) + [x])", [[10, 1], [10, 2]]),
        ("[1].map(item, item) + [item]", [1, "outer"]),
        ("{'b': 1, 'a': 2}.map(key, key)", ["a", "b"]),
        ("inputs.rows.exists(row, row.note == 'late')", True),
        ("[[].exists(x, x), [].all(x, x), inputs.rows.all(row, row.paid)]", [False, True, False]),
        ("[[1, [2]], [], 3].flatten()", [1, [2], 3]),
        ("{'a': {'x': 1}, 'b': 2} + {'a': {'y': 1}, 'b': null}", {"a": {"y": 1}, "b": None}),
        ("['b', 'a', 'b'].countValues()", {"b": 2, "a": 1}),
        ("zip([1, 2], ['a', 'b'])", [[1, "a"], [2, "b"]]),
        ("' a,b\\n'.trim().split(',').join('+')", "a+b"),
        ("['a,,'.split(','), 'ab'.split(''), ['a', 'b'].join()]", [["a", "", ""], ["a", "b"], "ab"]),
        ("'ÉCOLE Ab'.lowerAscii()", "École ab"),
        (r"['é42'.matches('^.\\d+$'), 'abc'.matches('b'), 'abc'.matches('^b')]", [True, True, False]),
        ("[int(-2.7), int('-012'), double('19.99') * 100, double(3), double('1e3')]", [-2, -12, 1999, 3.0, 1000.0]),
        ("[string(0.1 + 0.2), string(true), string('a')]", ["0.3", "true", "a"]),
        ("[round(2.675, 2), round(2.5), round(-2.5), round(1250, -2), round(2 / 3, 3)]", [2.68, 3, -3, 1300, 0.667]),
        ("[min([3, 1.5]), max(1, 7 / 2, 3), min(['b', 'a']), max(0.3, 0.1 * 3 - 0.1)]", [1.5, 3.5, "a", 0.3]),
        ("[default(null, []), default(inputs.none.x[0], 1), default(false, 1 / 0)]", [[], 1, False]),
        ("default('a'.split(',')[1], 'none')", "none"),
    ],
)
def test_expression_has_value(expression, expected):
    assert to_json(evaluate_text(expression)) == to_json(expected)


@pytest.mark.parametrize(
    ("expression", "code", "expected_text"),
    [
        ("1 / (inputs.n - 3)", "EXPR-001", "divisor is zero"),
        ("1 % 0.0", "EXPR-001", "divisor is zero"),
        ("inputs.huge * inputs.huge", "EXPR-001", "10^308"),
        ("inputs.tiny * inputs.tiny", "EXPR-001", "close to zero"),
        ("1234567890123456789 + 0.5", "EXPR-001", "round("),
        ("int('1.5')", "EXPR-001", "not an integer"),
        ("double('1,000')", "EXPR-001", "separators"),
        ("double('nan')", "EXPR-001", "not a number"),
        ("round(1, 0.5)", "EXPR-001", "`digits`"),
        ("min([])", "EXPR-001", "empty"),
        ("zip([1], [])", "EXPR-001", "1 and 0"),
        ("{'a': 1, 'a': 2}", "EXPR-001", "repeated"),
        ("'a'.matches('(')", "EXPR-001", "RE2"),
        ("default(inputs.rows.map(row, row.amont), [])", "VAR-001", "Did you mean `amount`?"),
        ("[[1].map(x, x), x]", "VAR-001", "`x` is not available"),
        ("'a' + 1", "VAR-006", "string(...)"),
        ("true + 1", "VAR-006", "a boolean and a number"),
        ("'a' * 2", "VAR-006", "two numbers"),
        ("inputs.none + 1", "VAR-006", "default("),
        ("sum([1, '2'])", "VAR-006", "index 1"),
        ("max(1, 'a')", "VAR-006", "cannot compare"),
        ("[1].join(',')", "VAR-006", "string(...)"),
        ("[1].filter(x, x)", "VAR-006", "true or false"),
        ("'ab'.map(x, x)", "VAR-006", "a list or an object"),
        ("{1: 2}", "VAR-006", "a key"),
        ("inputs.rows[1 / 2]", "VAR-006", "a fraction"),
        ("{a: 1}", "VAR-005", "in quotes"),
        ("{'a': 1", "VAR-005", "`,` or `}`"),
        ("inputs.some-key", "VAR-005", "value['some-key']"),
        ("[1].map(x + 1)", "VAR-005", "a variable and an expression"),
        ("[1].map(secrets, secrets)", "VAR-005", "is a namespace"),
        ("[1].sum()", "VAR-005", "sum(list)"),
        ("12345678901234567.89", "VAR-005", "more digits"),
        pytest.param("1" + " + 1" * 20_000, "VAR-005", "levels deep", id="terms"),
        pytest.param("{'a': max(" * 20_000, "VAR-005", "levels deep", id="calls"),
        pytest.param("[1]" + ".map(x, [x, x, x, x])" * 40, "EXPR-002", "64 MiB", id="shared lists"),
        pytest.param("['ab']" + ".map(x, x + x)" * 40, "EXPR-002", "64 MiB", id="doubled text"),
        pytest.param("[1]" + ".map(x, [[[[[x]]]]])" * 30, "EXPR-002", "128 levels", id="nesting"),
        ("inputs.numbers.map(n, const.text)", "EXPR-002", "64 MiB"),
        ("inputs.numbers.map(n, '').join(const.text)", "EXPR-002", "64 MiB"),
    ],
)
def test_expression_fails_with_code_and_reason(expression, code, expected_text):
    with pytest.raises(NikaError) as raised:
        evaluate_text(expression)
    assert raised.value.code == f"NIKA-{code}"
    assert expected_text in raised.value.message


@pytest.mark.parametrize(
    "expression",
    [
        "inputs.numbers.map(a, inputs.numbers.map(b, 0))",
        "inputs.numbers.all(a, inputs.numbers.all(b, true)) || true",
        "inputs.numbers.exists(a, a.missing)",
        "inputs.numbers.filter(a, const.text.contains('y'))",
        "inputs.numbers.filter(a, const.text.matches('y'))",
        "inputs.numbers.filter(a, inputs.numbers == inputs.numbers)",
        "inputs.numbers.filter(a, a in inputs.numbers)",
        "inputs.numbers.map(a, inputs.numbers).flatten()",
    ],
)
def test_repeated_work_counts_against_the_step_limit(expression):
    with pytest.raises(NikaError, match="more than 50,000 steps"):
        evaluate_expression(parse_expression(expression), SCOPE, WorkBudget(max_steps=50_000, max_size=1 << 30))


def test_comparison_without_a_macro_has_no_step_limit():
    assert evaluate_expression(parse_expression("inputs.numbers == inputs.numbers"), SCOPE, WorkBudget(max_steps=10))


RECORDS = [
    {"item": "a", "output": 1, "error": None},
    {"item": "b", "output": None, "error": {"code": "NIKA-EXEC-001", "details": {}}},
]
ERROR_SCOPE = {"with": {"rows": RECORDS, "reply": {"error": None}}, "error": RECORDS[1]["error"], "index": 0}


@pytest.mark.parametrize(
    "expression",
    [
        "error.details.hops[0].url",
        "with.rows[0].error.code",
        "with.rows[index].error.details.hops[index]",
        "with.rows[1].error.details[with.rows[0].item]",
        "with.rows.map(row, row.error.details.status)[1]",
    ],
)
def test_missing_member_below_a_null_error_or_its_details_is_null(expression):
    assert evaluate_expression(parse_expression(expression), ERROR_SCOPE) is None


@pytest.mark.parametrize("expression", ["error.cod", "with.rows[index + 1].error.cod", "with.reply.error.code"])
def test_other_missing_member_of_an_error_fails(expression):
    with pytest.raises(NikaError, match="VAR-001"):
        evaluate_expression(parse_expression(expression), ERROR_SCOPE)


def test_macro_variable_is_not_a_reference():
    template = parse_template("${{ with.rows.map(item, {'a': item.a + secrets.key}) + [item] }}", FILE_START)
    assert list(map(str, iter_references(template))) == ["with.rows", "secrets.key", "item"]


def combine_terms(left, symbol, right):
    """Return the text and the exact value of `left symbol right`. The value is None after a division by zero."""
    (left_text, left_value), (right_text, right_value) = left, right
    text = f"({left_text} {symbol} {right_text})"
    if left_value is None or right_value is None or (symbol == "/" and not right_value):
        return text, None
    quotient = left_value / right_value if symbol == "/" else None
    values = {"+": left_value + right_value, "-": left_value - right_value, "*": left_value * right_value}
    return text, values.get(symbol, quotient)


TERMS = st.recursive(
    st.decimals(-50, 50, places=2).map(lambda number: (str(number), Fraction(number))),
    lambda inner: st.builds(combine_terms, inner, st.sampled_from("+-*/"), inner),
    max_leaves=5,
)


@seeded_settings
@given(TERMS.filter(lambda term: term[1] is not None))
def test_result_is_the_exact_value_rounded_once(term):
    text, expected = term
    assert evaluate_text(text) == float(expected)


@seeded_settings
@given(st.lists(st.integers(-(10**12), 10**12)))
def test_sum_of_amounts_is_exact_to_the_cent(cents):
    total = evaluate_expression(parse_expression("sum(item)"), {"item": [amount / 100 for amount in cents]})
    assert Decimal(repr(total)) == Decimal(sum(cents)) / 100


@seeded_settings
@given(st.text("ab, é"), st.text("ab,", max_size=2))
def test_join_reverses_split(text, separator):
    scope = {"item": text, "index": separator}
    assert evaluate_expression(parse_expression("item.split(index).join(index)"), scope) == text


def test_default_limit_admits_decimal_work_on_100_000_rows():
    expression = parse_expression("inputs.rows.map(r, {'total': round(r.amount * r.count * 1.2, 2)})")
    budget = WorkBudget(max_steps=MAX_STEPS // 100)
    rows = [{"amount": 1234.56, "count": 3}] * 1000
    assert evaluate_expression(expression, {"inputs": {"rows": rows}}, budget)[-1] == {"total": 4444.42}
