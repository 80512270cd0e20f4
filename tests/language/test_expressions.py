"""Expressions and templates: parsing, printing and evaluation."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nika.errors import NikaError
from nika.language.expressions.syntax_tree import (
    BinaryOperation,
    Comparison,
    Conditional,
    Constant,
    FunctionCall,
    Index,
    ListLiteral,
    LogicalOperation,
    Macro,
    MapLiteral,
    Negation,
    Not,
    Reference,
    Variable,
    format_expression,
)
from nika.language.findings import FILE_START, Span
from nika.language.templates import (
    escape_delimiters,
    format_as_text,
    iter_references,
    parse_template,
    render_parts,
    render_value,
    rewrite_references,
)
from nika.language.values import Bytes

SCOPE = {
    "inputs": {"n": 3, "word": "héllo", "yes": True, "none": None, "rows": [{"a-b": 1}, [True]], "blob": Bytes(b"\0")},
    "const": {"key": "n", "template_text": "${{ secrets.key }}"},
}
seeded_settings = settings(derandomize=True, max_examples=200, deadline=None, database=None)


def render_text(text):
    return render_value(parse_template(text, FILE_START), SCOPE)


def evaluate_text(expression):
    return render_text("${{ " + expression + " }}")


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("inputs.n", 3),
        ("inputs.rows[0]['a-b']", 1),
        ("inputs[const.key]", 3),
        ("inputs.n == 3.0", True),
        ("inputs.n >= -2.5", True),
        ("[-1, -0.5] == [-1.0, -0.5]", True),
        ("inputs.n>-1", True),
        ("'a' < 'b'", True),
        ("inputs.n == null", False),
        ("inputs.none == null", True),
        ("inputs.rows[1] == [1]", False),
        ("[1, [2]] == [1.0, [2]]", True),
        ("1 in inputs.rows[1]", False),
        ("'a-b' in inputs.rows[0]", True),
        ("size(inputs.word)", 5),
        ("inputs.rows.size()", 2),
        ("inputs.word.startsWith('hé') && inputs.word.endsWith('lo') && inputs.word.contains('ll')", True),
        ("has(inputs.none) || has(inputs.rows[9].x) || has(inputs.word.x)", False),
        ("true || false && false", True),
        ("!inputs.yes == false", True),
        ("false ? 1 : true ? 2 : 3", 2),
        ("inputs.yes ? 'kept' : inputs.missing", "kept"),
        ("inputs.missing > 1 && false", False),
        (r"""'}} \' \" \\ \n\t'""", "}} ' \" \\ \n\t"),
    ],
)
def test_expression_evaluates_as_in_cel(expression, expected):
    assert evaluate_text(expression) == expected
    assert type(evaluate_text(expression)) is type(expected)


@pytest.mark.parametrize(
    ("expression", "code", "expected_text"),
    [
        ("inputs.wrod", "001", "Did you mean `word`?"),
        ("inputs.rows[2]", "001", "2 item(s)"),
        ("inputs.rows[-1]", "001", "index -1"),
        ("inputs.word[0]", "001", "a string, not a list"),
        ("inputs.none.x", "001", "is null"),
        ("item", "001", "not available"),
        ("inputs.missing > 1 && true", "001", "missing"),
        ("inputs.yes == 1", "006", "a boolean with a number"),
        ("3 == '3'", "006", "a number with a string"),
        ("inputs.none < 1", "006", "null"),
        ("inputs.rows[true]", "006", "a boolean"),
        ("inputs.n ? 1 : 2", "006", "true or false"),
        ("!inputs.word", "006", "true or false"),
        ("'h' in inputs.word", "006", "contains"),
        ("inputs.n.contains('3')", "006", "needs a string"),
        ("size(3)", "006", "a number"),
        ("", "005", "expected a value"),
        ("1 < 2 < 3", "005", "do not chain"),
        ("-", "005", "expected a value"),
        ("-18446744073709551616", "005", "too large"),
        ("inputs.word | upper", "005", "no filters"),
        ("inputs.word.startswith('a')", "005", "Did you mean `startsWith`?"),
        ("size(1, 2)", "005", "2 argument(s)"),
        ("[1,]", "005", "expected a value"),
        ("'open", "005", "never closed"),
        (r"'\d'", "005", "not an escape"),
        pytest.param("9" * 5000, "005", "too large", id="digits"),
        pytest.param("'\\" * 200_000, "005", "never closed", id="quotes"),
        pytest.param("(" * 20_000 + "1" + ")" * 20_000, "005", "levels deep", id="parentheses"),
        pytest.param("!" * 20_000 + "true", "005", "levels deep", id="negations"),
        pytest.param("(" * 30 + "[]" + ("[0]" * 30 + ")") * 30, "005", "levels deep", id="suffixes"),
    ],
)
def test_invalid_expression_raises_error_with_code_and_reason(expression, code, expected_text):
    with pytest.raises(NikaError) as raised:
        evaluate_text(expression)
    assert raised.value.code == f"NIKA-VAR-{code}"
    assert expected_text in raised.value.message


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (r"\${{ inputs.n }}", "${{ inputs.n }}"),
        (r"\\${{ inputs.n }}", "\\3"),
        (r"\\\${{ inputs.n }}", "\\${{ inputs.n }}"),
        (r"a\\b ${{inputs.n}}${{ inputs.none }} }}", r"a\\b 3null }}"),
        ("${{ inputs.rows }}!", '[{"a-b":1},[true]]!'),
        ("say ${{ const.template_text }}", "say ${{ secrets.key }}"),
    ],
)
def test_template_is_rendered_only_once(text, expected):
    assert render_text(text) == expected


def test_unclosed_delimiter_raises():
    with pytest.raises(NikaError, match="VAR-008"):
        render_text("a ${{ inputs.n }")


def test_objects_are_rendered_compactly_with_sorted_keys():
    assert format_as_text({"b": 1.5, "a": "é"}) == '{"a":"é","b":1.5}'


def test_bytes_pass_through_but_cannot_be_interpolated():
    assert evaluate_text("inputs.blob") == Bytes(b"\0")
    for text in ("x${{ inputs.blob }}", "x${{ [inputs.blob] }}"):
        with pytest.raises(NikaError, match="VAR-007"):
            render_text(text)


def test_render_parts_trusts_only_literal_text_and_constants():
    template = parse_template("a ${{ const.key }}${{ inputs.n }}${{ inputs[const.key] }}", FILE_START)
    assert render_parts(template, SCOPE) == [("a ", True), ("n", True), ("3", False), ("3", False)]


def test_each_reference_has_its_own_span():
    lines = ["prompt: |", r"  \${{ no }} ${{ a.b }}", "  and ${{ c[0] ==", "    d.e }}"]
    template = parse_template("\\${{ no }} ${{ a.b }}\nand ${{ c[0] ==\n  d.e }}\n", Span(1, 9, 4, 11), lines)
    assert [reference.span for reference in iter_references(template)] == [
        Span(2, 18, 2, 21),
        Span(3, 11, 3, 15),
        Span(4, 5, 4, 8),
    ]


def test_references_can_be_replaced_at_any_depth():
    data = {"a": [parse_template("${{ size(vars.word) > 1 ? vars.n : 0 }}", FILE_START)]}
    rewritten = rewrite_references(data, lambda reference: Reference("inputs", reference.path, reference.span))
    assert render_value(rewritten, SCOPE) == {"a": [3]}


def build_compound_strategy(inner):
    operands = st.lists(inner, min_size=2, max_size=3).map(tuple)
    row_body = st.builds(BinaryOperation, st.just("-"), st.just(Variable("row", (), FILE_START)), inner)
    return st.one_of(
        st.builds(Not, inner),
        st.builds(Negation, inner),
        st.builds(BinaryOperation, st.sampled_from("+-*/%"), inner, inner),
        st.builds(MapLiteral, st.lists(st.tuples(inner, inner), max_size=2).map(tuple)),
        st.builds(Macro, st.sampled_from(["map", "filter", "exists", "all"]), inner, st.just("row"), inner | row_body),
        st.builds(ListLiteral, operands),
        st.builds(LogicalOperation, st.sampled_from(["&&", "||"]), operands),
        st.builds(Comparison, st.sampled_from(["==", "<", "in"]), inner, inner),
        st.builds(Conditional, inner, inner, inner),
        st.builds(Index, inner.filter(lambda node: not isinstance(node, Reference)), inner),
        st.builds(
            FunctionCall, st.sampled_from(["size", "has", "sum", "min", "int", "string", "flatten"]), st.tuples(inner)
        ),
        st.builds(
            FunctionCall,
            st.sampled_from(["contains", "default", "round", "zip", "split", "join", "max"]),
            st.tuples(inner, inner),
        ),
    )


SPECIAL_TEXT = st.lists(st.sampled_from(["\\", "${{", "}}", "'", '"', "a", "in", "$", "{", "\n", " "]), max_size=8).map(
    "".join
)
SYNTAX_TREES = st.recursive(
    st.builds(Constant, st.none() | st.booleans() | st.integers(-9, 9) | st.floats(-1e30, 1e30) | SPECIAL_TEXT)
    | st.builds(Reference, st.just("inputs"), st.tuples(SPECIAL_TEXT | st.integers(0, 3)), st.just(FILE_START)),
    build_compound_strategy,
    max_leaves=8,
)


@seeded_settings
@given(SYNTAX_TREES)
def test_format_then_parse_round_trips(expression):
    assert parse_template("${{" + format_expression(expression) + "}}", FILE_START).parts == (expression,)


@seeded_settings
@given(SPECIAL_TEXT, SPECIAL_TEXT)
def test_escaped_text_renders_unchanged(prefix, suffix):
    assert render_text(escape_delimiters(prefix)) == prefix
    template = parse_template(f"{escape_delimiters(prefix)} ${{{{ inputs.n }}}}{escape_delimiters(suffix)}", FILE_START)
    assert render_value(template, SCOPE) == f"{prefix} 3{suffix}"
    assert parse_template(str(template), FILE_START) == template


TOKEN_FRAGMENTS = [
    *"()[]{}.,?:!<'\"\\-+*/%é²",
    ".map(x,",
    "inputs",
    "inputs.rows",
    "0",
    "1.5",
    " in ",
    "==",
    "&&",
    "size",
    "has",
    "null",
    "}}",
    "${{",
]


@seeded_settings
@given(st.lists(st.sampled_from(TOKEN_FRAGMENTS), max_size=10).map("".join) | SYNTAX_TREES.map(format_expression))
def test_arbitrary_text_evaluates_or_raises_variable_error(text):
    try:
        evaluate_text(text)
    except NikaError as error:
        assert error.code.startswith(("NIKA-VAR-", "NIKA-EXPR-"))
