"""An unclosed quote is reported where it opens, however far libyaml reads past it."""

import pytest

from nika.language.yaml_parser import parse_yaml

FOLLOWING_TEXTS = [
    "",
    "  b:\n    x: 1\n",
    '  b:\n    infer:\n      prompt: "Next ${{ with.x }}"\n',
    "  b:\n    infer:\n      prompt: 'Next: one'\n  c: {x: \"y\"}\n",
    "  b: {infer: {prompt: \"Next\"}}\n  c: {infer: {prompt: 'Last'}}\n",
    '  # don\'t\n  b: ""\n',
    '  b: "C:\\\\d"\n---\n',
    "  b: \\d\n  c: \u2028\n",
]


@pytest.mark.parametrize("following_text", FOLLOWING_TEXTS)
@pytest.mark.parametrize("quote", "\"'")
@pytest.mark.parametrize("prefix", ["  a: ", "  a: {infer: {prompt: ", "  a: [x, "])
def test_unclosed_quote_is_reported_where_it_opens(prefix, quote, following_text):
    _, findings = parse_yaml(f"nika: é\ntasks:\n{prefix}{quote}Say hello\n{following_text}")
    finding = findings[-1]
    assert (finding.span.line, finding.span.column) == (3, len(prefix) + 1)
    assert finding.fix == f"Add a closing `{quote}` at the end of the value."


def test_error_after_a_closed_multiline_quote_keeps_its_position():
    _, (finding,) = parse_yaml('a: "one\n  two" three\nb: 1\n')
    assert finding.span.line == 2
