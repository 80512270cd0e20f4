import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.auditing import audit_tasks, make_invoke, make_template

from nika.catalog.codes.registry import get_declared_codes
from nika.catalog.tools import TOOLS
from nika.catalog.tools.arguments import validate_arguments
from nika.catalog.tools.declaration import UNKNOWN_VALUE

URL = "https://example.com/"
TOP_LEVEL_KEYS = {
    "permits": {"tools": ["nika:*"], "fs": {"read": ["./**"], "write": ["./**"]}, "net": {"http": ["example.com"]}},
    "const": {"level": "loud"},
    "inputs": {"any": {"type": "string", "default": "whatever"}},
    "secrets": {"key": {"source": "env", "key": "SIGNING_KEY"}},
}


pytestmark = pytest.mark.usefixtures("working_directory")


def find_errors(task, **options):
    return audit_tasks({"a": task}, **TOP_LEVEL_KEYS, **options).errors


def make_agent(*tools):
    return {"agent": {"prompt": "go", "tools": list(tools)}}


@pytest.mark.parametrize(
    ("task", "code", "expected_text"),
    [
        (make_invoke("reed", path="a"), "INVOKE-001", "Did you mean `nika:read`?"),
        (make_agent("nika:done", "nika:gerp"), "INVOKE-001", "Did you mean `nika:grep`?"),
        (make_agent("nika:json_*", "!nika:json_dif"), "INVOKE-001", "`nika:json_diff`"),
        ({"infer": {"prompt": "go", "propose": ["nika:compose"]}}, "BUILTIN-COMPOSE-001", "agent's loop"),
        (make_invoke("done"), "BUILTIN-DONE-001", "agent's loop"),
        (make_invoke("write", path="a"), "BUILTIN-001", "needs `content`"),
        (
            make_invoke("log", message="m", level=make_template("const.level")),
            "BUILTIN-001",
            "one of debug, info, warn, error",
        ),
        (make_invoke("assert", condition=make_template("inputs.any") + " > 3"), "BUILTIN-001", "a boolean"),
        (make_invoke("fetch", url=URL, method="post"), "BUILTIN-001", "Did you mean `POST`?"),
        (make_invoke("fetch", url=URL, mode="jq"), "BUILTIN-001", "needs `jq`"),
        (make_invoke("fetch", url=URL, method="PUT", form={"a": [1]}), "BUILTIN-001", "`form.a` must be a string"),
        (
            make_invoke("fetch", url=URL, method="PUT", form={}, headers={"Content-Type": "x"}),
            "BUILTIN-001",
            "content type",
        ),
        (make_invoke("wait", duration="5 minutes"), "BUILTIN-001", "not a duration"),
        (make_invoke("wait"), "BUILTIN-WAIT-003", "exactly one"),
        (make_invoke("grep", pattern="(?=a)"), "BUILTIN-GREP-001", "RE2"),
        (make_invoke("emit", event_type="Big"), "BUILTIN-EMIT-001", "lowercase"),
        (
            make_invoke("prompt", message="?", mode="choice", choices=["a"], default="b"),
            "BUILTIN-PROMPT-002",
            "not one of",
        ),
        (make_invoke("prompt", message="?", default="maybe"), "BUILTIN-PROMPT-002", "a boolean"),
        (make_invoke("prompt", message="?", mode="form", schema={"type": "form"}), "BUILTIN-001", "JSON Schema"),
        (
            make_invoke("hash", op="sign", content="c", key=make_template("inputs.any")),
            "BUILTIN-HASH-001",
            "must be a secret",
        ),
        (make_invoke("image_fx", input="a", out="b", ops=[{"ascii": {}}, {"grain": {}}]), "BUILTIN-001", "last effect"),
    ],
)
def test_invalid_argument_gives_one_error(task, code, expected_text):
    (finding,) = find_errors(task)
    assert finding.code == f"NIKA-{code}"
    assert expected_text in finding.detail


def test_span_points_at_misspelled_key(tmp_path):
    (finding,) = find_errors(make_invoke("fetch", url=URL, traverse={"max_page": 3}))
    line = (tmp_path / "flow.nika.yaml").read_text().splitlines()[finding.span.line - 1]
    assert line[finding.span.column - 1 :].startswith('"max_page"')
    assert "Did you mean `max_pages`?" in finding.detail


@pytest.mark.parametrize(
    "task",
    [
        make_invoke("log", message="m", level=make_template("inputs.any")),
        make_invoke("wait", duration=make_template("inputs.any") + "s"),
        make_invoke("fetch", url=URL, mode=make_template("inputs.any"), jq="."),
        {
            "with": {"key": make_template("secrets.key")},
            **make_invoke("hash", op="sign", content="c", key=make_template("with.key")),
        },
        make_agent("nika:done", "nika:compose", "nika:json_*"),
    ],
)
def test_run_time_values_are_not_rejected(task):
    assert find_errors(task) == find_errors(task, portable=True) == []


@pytest.mark.parametrize(
    "task",
    [
        make_invoke("classify", input="x", labels=["a", "b"]),
        make_invoke("read", path="a", encoding="cp1252"),
        make_invoke("prompt", message="?", risk="low"),
        make_invoke("convert", input="", to="json", delimiter=";", **{"from": "csv"}),
    ],
)
def test_language_extensions_are_not_portable(task):
    assert find_errors(task) == []
    assert [finding.code for finding in find_errors(task, portable=True)] == ["NIKA-PARSE-005"]


STRINGS = ["", "a", "[", "name", "path", "value", "choice", "form", "POST", "edit", "csv", "ascii"]
JSON_VALUES = st.recursive(
    st.sampled_from([UNKNOWN_VALUE, None, True, 1, 0.5, *STRINGS]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(STRINGS), inner, max_size=2),
    max_leaves=3,
)


@settings(derandomize=True, max_examples=600, deadline=None)
@given(st.sampled_from([name for name, tool in TOOLS.items() if tool.parameters["properties"]]), st.data())
def test_arbitrary_arguments_give_only_declared_codes(name, data):
    declaration = TOOLS[name]
    args = dict.fromkeys(declaration.parameters["required"], UNKNOWN_VALUE)
    args |= data.draw(
        st.dictionaries(st.sampled_from(list(declaration.parameters["properties"])), JSON_VALUES, max_size=3)
    )
    assert all(problem.code in get_declared_codes() for problem in validate_arguments(declaration, args))
    (
        list(declaration.get_required_access(args)),
        list(declaration.list_extensions(args)),
        declaration.is_repeatable(args),
    )
