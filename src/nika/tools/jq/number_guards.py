"""Rewrites a jq program so that it cannot round a large integer, or turn NaN or an infinity into another value.

libjq keeps the digits of a number that it parsed, and compares, sorts, negates and prints it exactly. It computes in
doubles, and prints NaN as `null` and an infinity as the largest double. The guards rely on three facts:

- An operator compiles to a call of a builtin such as `_plus`, which a definition in the program shadows.
- Builtins that are written in jq, such as `add`, bind to the original operators, so they need guards of their own.
- `try` and `?` cannot catch `halt`. An inexact computation halts, so that no program can discard the failure.

A program gets only the guards for the tokens that it contains, since each guard costs time to compile and to run.
"""

import re
from collections.abc import Iterator

INEXACT_NUMBER_MESSAGE = (
    "the jq program computes with a number that would be rounded or lost: an operand or a result is at least 2^53 "
    "(9007199254740992) in magnitude, or is NaN or infinite. jq can copy, compare and sort large integers, and "
    "`tostring` keeps their digits. To compute with them, use an `exec` task"
)

# In jq's order, NaN is below every number, and strings, arrays and objects are above the infinities. The compiler folds
# `0 + N` to a double, which compares faster than a decimal literal.
_EXACT = (
    "def _exact: if . >= 0 + 9007199254740992 then (if . <= infinite then halt end) "
    'elif . <= 0 - 9007199254740992 then (if type == "number" then halt end) end;'
)
# Only NaN and the infinities change in a round trip, which runs in C and so is faster than a walk with `..`.
_IS_JSON = "def _is_json: . == (tojson | fromjson);"
_FINITE = "def _finite: if _is_json | not then halt end;"

_OPERATORS = {"+": "_plus", "-": "_minus", "*": "_multiply", "/": "_divide", "%": "_mod"}
_UNARY_MATH = """
    acos acosh asin asinh atan atanh cbrt ceil cos cosh erf erfc exp exp10 exp2 expm1 fabs floor frexp gamma j0 j1
    lgamma lgamma_r log log10 log1p log2 logb modf nearbyint rint round significand sin sinh sqrt tan tanh tgamma trunc
    y0 y1
""".split()  # noqa: SIM905
_BINARY_MATH = """
    atan2 copysign drem fdim fmax fmin fmod hypot jn ldexp nextafter nexttoward pow remainder scalb scalbln yn
""".split()  # noqa: SIM905
_NON_FINITE_CONSTANTS = {"nan", "infinite"}


def _build_guard(name: str, arity: int, template: str, argument_template: str = "{}") -> str:
    """Return jq definitions that replace the builtin `name` with `template`, in which `{}` calls the original."""
    parameters = "abc"[:arity]
    signature = f"({'; '.join(parameters)})" if arity else ""
    arguments = f"({'; '.join(map(argument_template.format, parameters))})" if arity else ""
    original = f"_original_{name}"  # a definition that used its own name would be recursive
    body = template.format(original + arguments)
    return f"def {original}{signature}: {name}{signature}; def {name}{signature}: {body};"


def _build_math_guard(name: str, arity: int) -> str:
    return _build_guard(name, arity, "{} | _exact" if arity else "_exact | {} | _exact", "{} | _exact")


def _build_parser_guard(name: str) -> str:
    failure = f'error("`{name}` read NaN or an infinity, which is not a JSON number")'
    return _build_guard(name, 0, f"{{}} | if _is_json | not then {failure} end")


# By the token that needs them. Each is defined before those that call it.
_GUARDS = {
    **{token: _build_math_guard(name, 2) for token, name in _OPERATORS.items()},
    **{name: _build_math_guard(name, 0) for name in _UNARY_MATH},
    **{name: _build_math_guard(name, 2) for name in _BINARY_MATH},
    "fma": _build_math_guard("fma", 3),
    "add": "def add(f): reduce f as $item (null; . + $item); def add: add(.[]);",
    "range": (  # the upper bound is only compared, and may be `infinite`
        "def _original_range(a; b): range(a; b); def range(a; b): _original_range(a | _exact; b) | _exact;"
        "def _original_range(a; b; c): range(a; b; c); "
        "def range(a; b; c): _original_range(a | _exact; b; c | _exact) | _exact;"
    ),
    "fromjson": _build_parser_guard("fromjson"),
    "tonumber": _build_parser_guard("tonumber"),
    # A program's own `halt` must differ from a guard's. These come last, so the guards bind to the original.
    "halt": "def halt: break $__end;",
    "halt_error": "def halt_error: error; def halt_error($status): error;",
}
# `format` implements string interpolation, `@csv` and the like.
_SERIALIZER_GUARDS = "".join(
    _build_guard(name, arity, "_finite | {}")
    for name, arity in (("tojson", 0), ("tostring", 0), ("format", 1), ("join", 1))
)

_CODE_TOKEN = re.compile(
    r"""(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)
      | [.$@]?[A-Za-z_][A-Za-z0-9_]*
      | \#(?:\\\r?\n|\\.|[^\n])*
      | \.\. | // | .""",
    re.VERBOSE | re.DOTALL,
)
_STRING_CONTENT = re.compile(r'(?:[^"\\]|\\[^(])*+(?P<end>"|\\\(|\\?\Z)', re.DOTALL)


def _tokenize(program: str) -> Iterator[re.Match[str]]:
    """Yield the tokens of `program` outside string literals, including those inside interpolations."""
    position = 0
    open_groups: list[bool] = []  # for each open parenthesis, whether it began an interpolation
    while token := _CODE_TOKEN.match(program, position):
        yield token
        position = token.end()
        if token[0] == "(":
            open_groups.append(False)
        elif token[0] == '"' or (token[0] == ")" and open_groups and open_groups.pop()):
            content = _STRING_CONTENT.match(program, position)
            assert content is not None
            position = content.end()
            if content["end"] == "\\(":
                open_groups.append(True)


def _disable_constant_folding(program: str, tokens: list[re.Match[str]]) -> str:
    """Make each number literal a non-constant expression. The compiler would evaluate `1 + 2` without the guards."""
    parts, position = [], 0
    for token in tokens:
        if token["number"]:
            parts += [program[position : token.start()], f"($__now | {token[0]})"]
            position = token.end()
    return "".join([*parts, program[position:]])


def add_number_guards(program: str) -> str:
    """Return a program that yields the same values as `program`, or halts where one of them would be inexact."""
    tokens = list(_tokenize(program))
    names = {token[0] for token in tokens}
    number_count = sum(1 for token in tokens if token["number"])
    if number_count > 1 and not names.isdisjoint(_OPERATORS):  # folded arithmetic needs two literals
        program = _disable_constant_folding(program, tokens)
    if "add" in names:
        names.add("+")
    definitions = "".join(guard for name, guard in _GUARDS.items() if name in names)
    body = f"(\n{program}\n\n)"
    if not names.isdisjoint(_NON_FINITE_CONSTANTS):  # every other source of such a value fails where it occurs
        definitions, body = definitions + _SERIALIZER_GUARDS, f"{body} | _finite"
    if not definitions:
        return program
    label = "label $__end | " if "halt" in names else ""
    return f"{_EXACT}{_IS_JSON}{_FINITE}{label}{definitions}{body}"
