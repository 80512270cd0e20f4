"""A recursive-descent parser for expressions.

The grammar, from the lowest precedence to the highest:

    conditional = disjunction ["?" conditional ":" conditional]
    disjunction = conjunction {"||" conjunction}
    conjunction = comparison {"&&" comparison}
    comparison  = sum [("==" | "!=" | "<" | "<=" | ">" | ">=" | "in") sum]
    sum         = product {("+" | "-") product}
    product     = unary {("*" | "/" | "%") unary}
    unary       = ("!" | "-") unary | postfix
    postfix     = primary {"." NAME ["(" list ")"] | "." MACRO "(" NAME "," conditional ")" | "[" conditional "]"}
    primary     = ["-"] NUMBER | STRING | KEYWORD | NAME ["(" list ")"] | "(" conditional ")" | "[" list "]"
                | "{" [conditional ":" conditional {"," conditional ":" conditional}] "}"
"""

import re
import sys
from collections.abc import Callable
from decimal import Decimal
from typing import NoReturn

from nika.catalog.formatting import format_suggestion
from nika.errors import NikaError
from nika.language.expressions.signatures import FUNCTION_NAMES, MACRO_NAMES, METHOD_NAMES, SIGNATURES
from nika.language.expressions.syntax_tree import (
    LITERAL_KEYWORDS,
    MAX_DEPTH,
    MAX_INEXACT_MAGNITUDE,
    MAX_NUMBER_LENGTH,
    OPERATOR_PRECEDENCES,
    RESERVED_WORDS,
    BinaryOperation,
    Comparison,
    Conditional,
    Constant,
    Expression,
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
    get_children,
    is_identifier,
)
from nika.language.findings import FILE_START, Span

type SpanResolver = Callable[[int, int], Span]  # start and end offsets in the expression -> its span in the file

STRING_PATTERN = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
# Group 1 is an unterminated string's quote. Its match consumes the remaining text, which keeps the scan linear.
_TOKEN_PATTERN = rf"(?as)[A-Za-z_]\w*|\d+(?:\.\d+)?|{STRING_PATTERN}|[=!<>]=|&&|\|\||(['\"]).*|\S"
_END_OF_INPUT = ""

_COMPARISON_OPERATORS = ("==", "!=", "<", "<=", ">", ">=", "in")
# A macro's variable may not have one of these names, because `--fix` and the list form rewrite references to them.
_GLOBAL_NAMESPACES = ("inputs", "const", "secrets", "with", "tasks", "vars", "env")
_NAMESPACES = (*_GLOBAL_NAMESPACES, "item", "index", "loop", "group", "signal", "run", "error", "trigger")
_JQ_ADVICE = " For anything else, use jq, in `extract:` or `nika:jq`."
_ESCAPED_CHARACTERS = {"\\": "\\", "'": "'", '"': '"', "n": "\n", "t": "\t"}
_ADVICE_BY_TOKEN = {
    "|": "Expressions have no filters: call a method, as in `text.trim()`, or use `nika:jq`.",
    "=": "To compare, write `==`.",
    "&": "Write `&&`.",
    "and": "Write `&&`.",
    "or": "Write `||`.",
    "'": "This string is never closed.",
    '"': "This string is never closed.",
    **dict.fromkeys(_COMPARISON_OPERATORS, "Comparisons do not chain: join them with `&&`, or add parentheses."),
}


class ExpressionSyntaxError(NikaError):
    """A syntax error, with the `span` of the token at which it was found."""

    def __init__(self, message: str, span: Span) -> None:
        super().__init__("NIKA-VAR-005", message)
        self.span = span


def parse_expression(text: str, resolve_span: SpanResolver = lambda start, end: FILE_START) -> Expression:
    """Parse the `text` between `${{` and `}}`. `resolve_span` gives each reference its position in the file.

    Raises:
        ExpressionSyntaxError: For a syntax error or a tree deeper than `MAX_DEPTH`.
    """
    path_text = text.strip(" ")
    if segments := split_dotted_path(path_text):  # fast path: nearly every expression is one
        start = text.index(path_text)
        return Reference(segments[0], segments[1:], resolve_span(start, start + len(path_text)))
    return _Parser(text, resolve_span).parse_to_end()


def split_dotted_path(text: str) -> tuple[str, ...] | None:
    """Return the segments of `text` if it is only identifiers joined by dots, such as `with.rows`; otherwise None."""
    segments = text.split(".")
    if text.isascii() and all(map(str.isidentifier, segments)) and RESERVED_WORDS.isdisjoint(segments):
        return tuple(map(sys.intern, segments))  # a large file repeats a few names
    return None


def _is_number_token(token: str) -> bool:
    return token.isascii() and token[:1].isdigit()


class _Parser:
    """Has one `_parse_*` method for each grammar rule. Their `depth` is the nesting depth of the enclosing rule."""

    def __init__(self, text: str, resolve_span: SpanResolver) -> None:
        self._text = text
        self._resolve_span = resolve_span
        self._matches = list(re.finditer(_TOKEN_PATTERN, text))
        self._tokens = [*(match[1] or match[0] for match in self._matches), _END_OF_INPUT]
        self._index = 0
        self._token = self._tokens[0]  # the one at `_index`
        self._variables: list[str] = []  # of the enclosing macros

    def parse_to_end(self) -> Expression:
        expression = self._parse_conditional(0)
        if self._token != _END_OF_INPUT:
            self._raise_unexpected_token("the end of the expression")
        if len(self._matches) <= MAX_DEPTH:  # each level has at least one token
            return expression
        # A postfix operator wraps a finished subtree, so `depth` underestimates. Measure the tree itself.
        level, depth = [expression], 0
        while level := [child for node in level for child in get_children(node)]:
            depth = self._increase_depth(depth)
        return expression

    def _parse_conditional(self, depth: int) -> Expression:
        depth = self._increase_depth(depth)
        condition = self._parse_disjunction(depth)
        if not self._accept_token("?"):
            return condition
        then = self._parse_conditional(depth)
        self._expect_token(":")
        return Conditional(condition, then, self._parse_conditional(depth))

    def _parse_disjunction(self, depth: int) -> Expression:
        operands = [self._parse_conjunction(depth)]
        while self._accept_token("||"):
            operands.append(self._parse_conjunction(depth))
        return operands[0] if len(operands) == 1 else LogicalOperation("||", tuple(operands))

    def _parse_conjunction(self, depth: int) -> Expression:
        operands = [self._parse_comparison(depth)]
        while self._accept_token("&&"):
            operands.append(self._parse_comparison(depth))
        return operands[0] if len(operands) == 1 else LogicalOperation("&&", tuple(operands))

    def _parse_comparison(self, depth: int) -> Expression:
        left = self._parse_arithmetic(depth)
        if self._token not in _COMPARISON_OPERATORS:
            return left
        operator = self._consume_token()
        return Comparison(operator, left, self._parse_arithmetic(depth))

    def _parse_arithmetic(self, depth: int, min_precedence: int = 1) -> Expression:
        """Parse a `sum` or a `product`, by precedence climbing."""
        left = self._parse_unary(depth)
        while (precedence := OPERATOR_PRECEDENCES.get(self._token, 0)) >= min_precedence:
            if self._is_at_dash_in_name():
                self._raise_syntax_error("a `-` subtracts. For a key with a dash, write `value['some-key']`.")
            depth = self._increase_depth(depth)
            span = self._get_token_span(self._index)
            left = BinaryOperation(self._consume_token(), left, self._parse_arithmetic(depth, precedence + 1), span)
        return left

    def _parse_unary(self, depth: int) -> Expression:
        if self._accept_token("!"):
            return Not(self._parse_unary(self._increase_depth(depth)))
        if self._token == "-" and not self._is_at_negative_number():
            span = self._get_token_span(self._index)
            self._consume_token()
            return Negation(self._parse_unary(self._increase_depth(depth)), span)
        return self._parse_postfix(depth)

    def _parse_postfix(self, depth: int) -> Expression:
        start_index = self._index
        target = self._parse_primary(depth)
        while self._token in (".", "["):
            depth = self._increase_depth(depth)
            if self._consume_token() == "[":
                key = self._parse_conditional(depth)
                self._expect_token("]")
                target = self._build_index(target, key, start_index)
                continue
            if not is_identifier(self._token):
                self._raise_unexpected_token("a field name (write `['key']` or `[0]` for any other key)")
            name = self._consume_token()
            if self._token != "(":
                target = self._build_index(target, Constant(name), start_index)
            elif name in MACRO_NAMES:
                target = self._parse_macro(name, target, depth)
            else:
                target = self._parse_call(name, (target,), depth)
        return target

    def _build_index(self, target: Expression, key: Expression, start_index: int) -> Expression:
        """Fold a constant key into the path of a reference, where the audit can see it."""
        segment = key.value if isinstance(key, Constant) else None
        is_segment = type(segment) is str or (type(segment) is int and segment >= 0)
        if isinstance(target, Reference | Variable) and isinstance(segment, str | int) and is_segment:
            return type(target)(target.root, (*target.path, segment), self._get_span_since(start_index))
        return Index(target, key)

    def _parse_primary(self, depth: int) -> Expression:
        token = self._token
        if token in LITERAL_KEYWORDS:
            return Constant(LITERAL_KEYWORDS[self._consume_token()])
        if is_identifier(token):
            self._consume_token()
            return self._parse_call(token, (), depth) if self._token == "(" else self._parse_path(token)
        if token == "{":
            return self._parse_map(depth)
        if self._accept_token("("):
            inner = self._parse_conditional(depth)
            self._expect_token(")")
            return inner
        if self._accept_token("["):
            return ListLiteral(self._parse_list("]", depth))
        if len(token) > 1 and token[0] in "'\"":
            return Constant(re.sub(r"(?s)\\(.)", self._decode_escape, self._consume_token()[1:-1]))
        if _is_number_token(token):
            return Constant(self._parse_number())
        if self._is_at_negative_number():
            self._consume_token()
            return Constant(-self._parse_number())
        self._raise_unexpected_token("a value")

    def _parse_path(self, root: str) -> Reference | Variable:
        """Parse the fields after the name `root` in one step, so that their span is resolved once."""
        start_index, tokens = self._index - 1, self._tokens
        fields: list[str] = []
        while self._token == "." and is_identifier(tokens[self._index + 1]) and tokens[self._index + 2] != "(":
            self._consume_token()
            fields.append(self._consume_token())
        node_class = Variable if root in self._variables else Reference
        return node_class(root, tuple(fields), self._get_span_since(start_index))

    def _parse_call(self, name: str, receiver: tuple[Expression, ...], depth: int) -> Expression:
        """Parse the arguments after `name`. `receiver` is empty for a function."""
        name_index = self._index - 1
        kind, valid_names = ("method", METHOD_NAMES) if receiver else ("function", FUNCTION_NAMES)
        if name not in valid_names:
            if name in SIGNATURES or name in MACRO_NAMES:
                advice = f" Write `{SIGNATURES[name].usage if name in SIGNATURES else f'list.{name}(x, ...)'}`."
            else:
                advice = format_suggestion(name, valid_names) or f" There are {', '.join(valid_names)}.{_JQ_ADVICE}"
            self._raise_syntax_error(f"there is no {kind} `{name}`.{advice}", name_index)
        self._expect_token("(")
        arguments = receiver + self._parse_list(")", depth)
        if not SIGNATURES[name].accepts_count(len(arguments)):
            reason = f"`{name}` cannot take {len(arguments) - len(receiver)} argument(s)."
            self._raise_syntax_error(f"{reason} Write `{SIGNATURES[name].usage}`.", name_index)
        return FunctionCall(name, arguments, self._get_token_span(name_index))

    def _parse_macro(self, name: str, target: Expression, depth: int) -> Expression:
        span = self._get_token_span(self._index - 1)
        self._expect_token("(")
        variable = self._token
        if not is_identifier(variable) or self._tokens[self._index + 1] != ",":
            self._raise_syntax_error(
                f"`{name}` takes a variable and an expression, as in `rows.{name}(row, row.paid)`."
            )
        if variable in _GLOBAL_NAMESPACES:
            self._raise_syntax_error(f"`{variable}` is a namespace. Give the variable of `{name}` another name.")
        self._consume_token()
        self._expect_token(",")
        self._variables.append(variable)
        body = self._parse_conditional(depth)
        self._variables.pop()
        self._expect_token(")")
        return Macro(name, target, variable, body, span)

    def _parse_map(self, depth: int) -> Expression:
        span = self._get_token_span(self._index)
        self._expect_token("{")
        entries: list[tuple[Expression, Expression]] = []
        while not self._accept_token("}"):
            if entries and not self._accept_token(","):
                self._raise_unexpected_token("`,` or `}`")
            key = self._parse_conditional(depth)
            if isinstance(key, Reference) and not key.path and key.root != "item":
                self._raise_syntax_error(f"a key is a string. Write `'{key.root}'`, in quotes.", self._index - 1)
            self._expect_token(":")
            entries.append((key, self._parse_conditional(depth)))
        return MapLiteral(tuple(entries), span)

    def _parse_list(self, closing_token: str, depth: int) -> tuple[Expression, ...]:
        items: list[Expression] = []
        while not self._accept_token(closing_token):
            if items and not self._accept_token(","):
                self._raise_unexpected_token(f"`,` or `{closing_token}`")
            items.append(self._parse_conditional(depth))
        return tuple(items)

    def _parse_number(self) -> int | float:
        token = self._token
        is_float = "." in token
        if len(token) > MAX_NUMBER_LENGTH or float(token) >= (1e308 if is_float else 2.0**64):
            self._raise_syntax_error("this number is too large.")
        if is_float and float(token) >= MAX_INEXACT_MAGNITUDE and Decimal(repr(float(token))) != Decimal(token):
            self._raise_syntax_error("this number has more digits than a JSON number holds. Write `double('...')`.")
        self._consume_token()
        return float(token) if is_float else int(token)

    def _is_at_negative_number(self) -> bool:
        return self._token == "-" and _is_number_token(self._tokens[self._index + 1]) and self._is_joined(self._index)

    def _is_at_dash_in_name(self) -> bool:
        """Return whether the current token is the dash of `a.some-key`, where `key` could not be an operand."""
        index, next_token = self._index, self._tokens[self._index + 1]
        if self._token != "-" or not (is_identifier(self._tokens[index - 1]) and is_identifier(next_token)):
            return False
        is_operand = next_token in _NAMESPACES or next_token in self._variables or self._tokens[index + 2] == "("
        return not is_operand and self._is_joined(index - 1) and self._is_joined(index)

    def _is_joined(self, index: int) -> bool:
        """Return whether no space separates the token at `index` from the next."""
        return self._matches[index].end() == self._matches[index + 1].start()

    def _decode_escape(self, escape: re.Match[str]) -> str:
        if escape[1] not in _ESCAPED_CHARACTERS:
            advice = rf"""A string may use \\, \', \", \n and \t. In a pattern, write `\{escape[0]}`."""
            self._raise_syntax_error(f"`{escape[0]}` is not an escape. {advice}", self._index - 1)
        return _ESCAPED_CHARACTERS[escape[1]]

    def _consume_token(self) -> str:
        token = self._token
        self._index += 1
        self._token = self._tokens[self._index]
        return token

    def _accept_token(self, token: str) -> bool:
        """Consume the current token if it equals `token`, and return whether it did."""
        if self._token != token:
            return False
        self._consume_token()
        return True

    def _expect_token(self, token: str) -> None:
        if not self._accept_token(token):
            self._raise_unexpected_token(f"`{token}`")

    def _get_span_since(self, start_index: int) -> Span:
        return self._resolve_span(self._matches[start_index].start(), self._matches[self._index - 1].end())

    def _get_token_span(self, index: int) -> Span:
        """Return the span of the token at `index`. The end of the input has that of the last token."""
        matches = self._matches
        return self._resolve_span(*(matches[min(index, len(matches) - 1)].span() if matches else (0, len(self._text))))

    def _increase_depth(self, depth: int) -> int:
        if depth >= MAX_DEPTH:
            self._raise_syntax_error(
                f"it nests more than {MAX_DEPTH} levels deep. Split it over several `with:` bindings."
            )
        return depth + 1

    def _raise_unexpected_token(self, expected: str) -> NoReturn:
        token = self._token
        actual = "the end" if token == _END_OF_INPUT else f"`{token[:30]}`"
        if token == "\xa0":
            actual = "a no-break space, where a plain one is needed"
        self._raise_syntax_error(f"expected {expected}, found {actual}. {_ADVICE_BY_TOKEN.get(token, '')}".rstrip())

    def _raise_syntax_error(self, reason: str, token_index: int | None = None) -> NoReturn:
        """Raise the error at the token at `token_index`, by default the current one."""
        excerpt = " ".join(self._text.split())
        if len(excerpt) > 80:
            excerpt = f"{excerpt[:77]}..."
        span = self._get_token_span(self._index if token_index is None else token_index)
        raise ExpressionSyntaxError(f"in `${{{{ {excerpt} }}}}`: {reason}", span)
