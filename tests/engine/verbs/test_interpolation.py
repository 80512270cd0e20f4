import json
from urllib.parse import parse_qs, urlsplit

import pytest

from nika.catalog.tools import TOOLS
from nika.engine.verbs.interpolation import escape_interpolated_arguments
from nika.language.findings import FILE_START
from nika.language.templates import parse_template

SPECIAL_CHARACTERS = 'a" | error("x") | "\\(1+1) #\n&b=2 100% é'


@pytest.mark.parametrize(
    "program, result",
    [
        ('"<VALUE>"', f"<{SPECIAL_CHARACTERS}>"),
        ("[VALUE]", [SPECIAL_CHARACTERS]),
        ('"\\(("VALUE") + ")")VALUE"', f"{SPECIAL_CHARACTERS}){SPECIAL_CHARACTERS}"),
        ('# a " comment VALUE\n.VALUE', "found"),
    ],
)
def test_value_in_a_jq_program_is_escaped(project, program, result):
    args = {"input": {SPECIAL_CHARACTERS: "found"}, "expression": program.replace("VALUE", "${{ inputs.v }}")}
    tasks = {"a": {"invoke": {"tool": "nika:jq", "args": args}}}
    workflow = json.dumps({"nika": "jq", "inputs": {"v": {"type": "string"}}, "tasks": tasks})
    assert project.run(workflow, inputs={"v": SPECIAL_CHARACTERS}).tasks["a"].output == result


@pytest.mark.parametrize("value, expected", [(SPECIAL_CHARACTERS, SPECIAL_CHARACTERS), ("a%20b", "a b")])
@pytest.mark.parametrize(
    "source", ["${{ inputs.base }}/find?q=${{ inputs.v }}&n=1", "${{ inputs.base + '/find?q=' + inputs.v + '&n=1' }}"]
)
def test_value_in_a_url_query_is_escaped(source, value, expected):
    url = parse_template(source, FILE_START)
    scope = {"inputs": {"base": "https://example.com/v1", "v": value}}
    sent = urlsplit(escape_interpolated_arguments(TOOLS["nika:fetch"], {"url": url}, {"url": ""}, scope)["url"])
    assert sent.path == "/v1/find"
    assert parse_qs(sent.query) == {"q": [expected], "n": ["1"]}
