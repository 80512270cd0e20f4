"""jq computes exactly or fails: it never rounds an integer, or turns NaN or an infinity into another value."""

import asyncio
import json
import operator

import jq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.builtins import Builtins

from nika.errors import NikaError
from nika.tools.jq import evaluate_extracts

call = Builtins()
LARGE_ID = 7_654_321_098_765_432_101
LIMIT = 2**53


@pytest.mark.parametrize(
    "expression",
    [
        *(f".id {symbol} 3" for symbol in "+-*/%"),
        *(f".id {symbol}= 3" for symbol in "+-*/%"),
        "3 - .id",
        ".id - .id",
        "-.id + 1",
        "[.id, 1] | add",
        "add(.id, 1)",
        *(f".id | {name}" for name in ("floor", "round", "ceil", "trunc", "fabs", "sqrt")),
        "pow(.id; 1)",
        "fmax(.id; 0)",
        "[limit(2; range(.id; infinite))]",
        "[range(9007199254740990; 9007199254741000; 3)]",
        ".id | tostring | tonumber + 1",
        r'"next: \("\(.id + 1)")"',
        f"{LARGE_ID} + 1",
        f"({LARGE_ID}) # a comment\n + (1)",
        "9007199254740991 + 2",
        "-9007199254740991 - 2",
        "94906267 * 94906267 % 10",
        "[9007199254740991, 2, -5] | add",
        "reduce range(1; 26) as $factor (1; . * $factor)",
        "pow(3; 40)",
        "1e308 * 10",
    ],
)
def test_inexact_arithmetic_is_refused(expression):
    assert "2^53" in call.get_error("jq", expression=expression, input={"id": LARGE_ID})


@pytest.mark.parametrize("expression", ["try (.id + 1) catch 0", "[(.id + 1)?]", "(.id + 1)? // 0", "1, .id + 1"])
def test_program_cannot_catch_the_refusal(expression):
    assert "2^53" in call.get_error("jq", expression=expression, input={"id": LARGE_ID})


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("{id: .[0], next: (1 + 1)}", {"id": LARGE_ID, "next": 2}),
        ("sort", [LARGE_ID - 1, LARGE_ID, LARGE_ID, LARGE_ID + 1]),
        ("unique", [LARGE_ID - 1, LARGE_ID, LARGE_ID + 1]),
        ("[min, max]", [LARGE_ID - 1, LARGE_ID + 1]),
        ("group_by(.) | map(length)", [1, 2, 1]),
        (f"map(. == {LARGE_ID})", [True, False, False, True]),
        (f"map(select(. > {LARGE_ID})) | length + 0", 1),
        (f"index({LARGE_ID - 1})", 2),
        (f". - [{LARGE_ID}]", [LARGE_ID + 1, LARGE_ID - 1]),
        ("[.[0]] + [.[1]]", [LARGE_ID, LARGE_ID + 1]),
        ("map({id: .}) | add", {"id": LARGE_ID}),
        (".[0] | [-., (-. | abs)]", [-LARGE_ID, LARGE_ID]),
        ('"#" + (.[0] | tostring)', f"#{LARGE_ID}"),
        (".[0] | tostring | tonumber", LARGE_ID),
        (".[:1] | tojson | fromjson", [LARGE_ID]),
        (".[:1] | @csv", str(LARGE_ID)),
    ],
)
def test_large_integers_are_copied_and_compared_exactly(expression, expected):
    assert call("jq", expression=expression, input=[LARGE_ID, LARGE_ID + 1, LARGE_ID - 1, LARGE_ID]) == expected


@pytest.mark.parametrize(
    "expression",
    [
        *(f'"{text}" | {parser}' for text in ("NaN", "nan", "-Infinity") for parser in ("fromjson", "tonumber")),
        r'"{\"a\": [1, NaN]}" | fromjson | .a[0]',
        "-1 | sqrt",
        "0 | log",
        "{a: [nan]}",
        "-infinite",
        "infinite - infinite",
        r'"\(nan)"',
        *(f"[infinite] | {serializer}" for serializer in ("tojson", "tostring", "@csv", 'join(",")')),
    ],
)
def test_nan_and_infinities_are_refused(expression):
    assert "NaN" in call.get_error("jq", expression=expression)


@pytest.mark.parametrize(
    "expression",
    [
        "[(1, 2) + (10, 20), pow(1, 2; 3, 4)]",
        "[1., .5, 1.e2, 1e-2, -1, 7 / 2, 7 % 2, 9007199254740990 + 1]",
        '[null + 1, true > 1, ({a: {b: 1}} * {a: {c: 2}}), ("a,b" / ","), ("ab" * 2)]',
        r'"1 + \("(2" + "\(1 + 2))") \\(4 \" 5"',
        '1 + 1 # 2 " \\\n + 5\n + 3',
        "{a1: [0, 1, 2]} | .a1[1:] as [$x1] | .a1[-1] += $x1 | del(.a1[0]) | {b: -1, c: @base64, d: [..]}",
        "[path(.[1 + 1]), (.a // 1 + 1)]",
        "def add: 1; def floor(f): f; add + floor(2) + (2.5 | floor)",
        '[([] | add), ({a: "x", b: "y"} | add), add(1, 2), range(2), range(1; 3), range(9; 0; -4)]',
        "[limit(3; range(0; infinite)), (nan | isnan), (reduce (3, 1) as $n (infinite; [., $n] | min) | tostring)]",
        '["x", "12"] | map(tonumber? // 0)',
        r'"[\"NaN\", 0.1, 1e300]" | fromjson',
        "try ({} + 1) catch .",
        "1 + 1, halt",
    ],
)
def test_guards_do_not_change_an_exact_program(expression):
    expected = json.loads(jq.compile(f"({expression}\n) | tojson").input_value(None).first())
    assert call("jq", expression=expression) == expected


def test_halt_error_reports_its_input():
    assert "bad row" in call.get_error("jq", expression='"bad row" | halt_error(1)')


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    st.lists(st.integers(-(2**27), 2**27) | st.integers(LIMIT - 3, LIMIT + 3) | st.integers(), min_size=2, max_size=2),
    st.sampled_from([("+", operator.add), ("-", operator.sub), ("*", operator.mul)]),
)
def test_integer_arithmetic_is_exact_below_the_limit_and_refused_from_it(operands, operation):
    symbol, compute = operation
    expression, expected = f".[0] {symbol} .[1]", compute(*operands)
    if max(map(abs, [*operands, expected])) < LIMIT:
        assert call("jq", expression=expression, input=operands) == expected
    else:
        assert "2^53" in call.get_error("jq", expression=expression, input=operands)


def test_extract_refuses_inexact_arithmetic():
    with pytest.raises(NikaError, match=r"VAR-004: `extract\.next`.*2\^53"):
        asyncio.run(evaluate_extracts({"programs": {"next": ". + 1"}, "input": LARGE_ID}, call.context))
