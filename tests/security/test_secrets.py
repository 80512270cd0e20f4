import base64
import binascii
import html
import json
import random
import textwrap
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.model_server import build_tool_call

from nika.language.model import Secret
from nika.language.values import Bytes
from nika.security.secrets import MASK, Secrets, mask_tokens

SECRET = 'p@ss "wörd"/+ 3f9a1c77'


def build_secrets(value=SECRET):
    secrets = Secrets()
    secrets.declare_secret(Secret("env", "KEY"), value)
    return secrets


@pytest.mark.parametrize(
    "encoded",
    [
        SECRET,
        json.dumps(SECRET)[1:-1],
        quote(SECRET, safe=""),
        quote_plus(SECRET),
        SECRET.encode().hex(),
        SECRET.encode().hex().upper(),
        html.escape(SECRET),
        SECRET.replace('"', "&#34;"),
        repr(SECRET.encode())[2:-1],
    ],
)
def test_each_encoding_is_masked(encoded):
    assert build_secrets().mask_secrets({"reply": [f"<{encoded}>"]}) == {"reply": [f"<{MASK}>"]}


@pytest.mark.parametrize("prefix", ["", "a", "me:", "user:"])
def test_base64_is_masked_at_every_alignment(prefix):
    masked = build_secrets().mask_secrets(base64.b64encode(f"{prefix}{SECRET}\n".encode()).decode())
    assert MASK in masked
    assert len(masked.replace(MASK, "")) <= len(prefix) * 4 // 3 + 6


FRAGMENTS = st.sampled_from([SECRET, quote(SECRET), MASK, f"{MASK}[", f"{MASK}[KEY]", f"{MASK}[]", "]", "•", "x"])


@settings(derandomize=True, database=None)
@given(st.lists(FRAGMENTS).map("".join))
def test_tokenization_round_trips_and_data_cannot_forge_a_token(text):
    secrets = build_secrets()
    value = {"text": text, "binary": Bytes(b"\xff" + text.encode())}
    tokenized = secrets.tokenize_secrets(value)
    assert SECRET not in tokenized["text"]
    assert SECRET.encode() not in tokenized["binary"].data
    assert secrets.detokenize_secrets(tokenized) == value
    assert mask_tokens(tokenized) == secrets.mask_secrets(value)


def test_resume_passes_secret_value_and_not_mask(project, monkeypatch):
    monkeypatch.setenv("DEPLOY_KEY", "dummy-3f9a1c77e2b4")
    first = project.run("""
        nika: relay
        secrets: {key: {source: env, key: DEPLOY_KEY, egress: [{to: exec}]}}
        permits: {exec: true, fs: {write: ["./out/**"]}}
        tasks:
          encode:
            exec: {shell: 'printf %s "$K" | base64', env: {K: "${{ secrets.key }}"}}
          use:
            with: {encoded: "${{ tasks.encode.output }}"}
            exec: {shell: "test -e go && base64 -d > out/key", stdin: "${{ with.encoded }}"}
    """)
    assert first.state == "failure"
    assert first.tasks["encode"].output == MASK
    project.write("go", "")
    assert project.resume().tasks["encode"].cached
    assert project.read("out/key") == "dummy-3f9a1c77e2b4"
    assert b"3f9a1c77" not in project.read_stored_bytes()
    assert base64.b64encode(b"dummy-3f9a1c77e2b4") not in project.read_stored_bytes()


def test_tool_results_reach_agent_without_secrets_or_provider_keys(project, model, monkeypatch):
    monkeypatch.setenv("DEPLOY_KEY", "dummy-3f9a1c77e2b4")
    project.write("notes.txt", "dummy-3f9a1c77e2b4 test-key-for-openai")
    model.set_answers(build_tool_call("nika:read", path="notes.txt"), "seen")
    result = project.run("""
        nika: reader
        model: openai/m
        secrets: {key: {source: env, key: DEPLOY_KEY}}
        permits: {tools: ["nika:read"], fs: {read: [./notes.txt]}}
        tasks:
          look: {agent: {prompt: go, tools: ["nika:read"]}}
    """)
    assert result.state == "success"
    assert model.requests[1].tool_results == [f"{MASK} {MASK}"]
    assert b"3f9a1c77" not in project.read_stored_bytes()
    assert b"test-key-for-openai" not in project.read_stored_bytes()


def test_missing_secret_stops_run_before_it_starts(project):
    project.write_workflow(
        "nika: a\nsecrets: {key: {source: env, key: NOT_SET_9}}\ntasks: {a: {invoke: {tool: 'nika:uuid'}}}"
    )
    result = project.run_cli("run", "flow.nika.yaml")
    assert result.returncode == 3
    assert "NOT_SET_9" in result.stderr
    assert not (project.root / ".nika").exists()


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize("prefix_length", range(0, 90, 7))
def test_line_wrapped_base64_is_masked_and_restored(prefix_length, line_end):
    key = "sk-" + "3f9a1c77e2" * 7
    text = base64.encodebytes(b"x" * prefix_length + key.encode()).decode().replace("\n", line_end)
    assert len(build_secrets(key).mask_secrets(text)) < prefix_length * 1.4 + 20
    assert build_secrets(key).detokenize_secrets(build_secrets(key).tokenize_secrets(text)) == text


@pytest.mark.parametrize("secret, echoed", [("dummy-3f9a1c77\n", "dummy-3f9a1c77"), ("482913", 482913)])
def test_secret_is_masked_without_line_end_and_as_number(secret, echoed):
    assert build_secrets(secret).mask_secrets([echoed]) == [MASK]
    assert build_secrets(secret).detokenize_secrets(build_secrets(secret).tokenize_secrets([echoed])) == [echoed]


def test_model_reply_neither_stores_secret_nor_forges_token(project, model, monkeypatch):
    monkeypatch.setenv("DEPLOY_KEY", "dummy-3f9a1c77e2b4")
    model.set_answers(reply_text := f"dummy-3f9a1c77e2b4 {MASK}[OPENAI_API_KEY] {MASK}[NIKA_OPENAI_API_KEY]")
    text = """
        nika: echo
        model: openai/m
        secrets: {key: {source: env, key: DEPLOY_KEY}}
        permits: {tools: ["nika:write"], fs: {write: [./reply.txt]}}
        tasks:
          ask: {infer: {prompt: hi}}
          save:
            with: {reply: "${{ tasks.ask.output }}"}
            invoke: {tool: "nika:write", args: {path: ./reply.txt, content: "${{ with.reply }}"}}
    """
    project.run(text, pause_before=["save"])
    assert project.resume().state == "success"
    assert project.read("reply.txt") == reply_text
    assert b"3f9a1c77" not in project.read_stored_bytes()


def test_secret_is_not_stored_in_path_or_truncated_error(project, monkeypatch):
    monkeypatch.setenv("DEPLOY_KEY", "dummy-3f9a1c77e2b4" * 4)
    result = project.run("""
        nika: corners
        secrets: {key: {source: env, key: DEPLOY_KEY, egress: [{to: "nika:jq"}, {to: "nika:write"}, {to: "nika:read"}]}}
        permits: {tools: ["nika:write", "nika:read"], fs: {read: ["./out/**"], write: ["./out/**"]}}
        tasks:
          save: {invoke: {tool: "nika:write", args: {path: "./out/${{ secrets.key }}", content: x}}}
          load: {after: {save: success}, invoke: {tool: "nika:read", args: {path: "./out/${{ secrets.key }}"}}}
          cut: {invoke: {tool: "nika:jq", args: {input: "${{ secrets.key }}", expression: ". - 1"}}}
    """)
    assert result.tasks["cut"].status == "failure"
    assert project.resume().tasks["load"].cached
    assert b"3f9a1c77" not in project.read_stored_bytes()


@pytest.mark.parametrize(
    "first, second",
    [
        (Secret("file", "API"), Secret("env", "API")),
        (Secret("file", "keys/a b"), Secret("file", "keys/a_b")),
        (Secret("file", "a:hex"), Secret("file", "a]hex")),
    ],
)
def test_secrets_with_colliding_labels_stay_distinct(first, second):
    secrets = Secrets()
    values = ["dummy-first-3f9a", "dummy-second-1c77"]
    secrets.declare_secret(first, values[0])
    secrets.declare_secret(second, values[1])
    assert [secrets.get_value(first), secrets.get_value(second)] == values
    assert secrets.mask_secrets(values) == [MASK, MASK]
    assert secrets.detokenize_secrets(secrets.tokenize_secrets(values)) == values


def test_stored_token_resolves_to_first_secret_with_its_label():
    secrets = Secrets()
    secrets.declare_secret(Secret("file", "API"), "dummy-first-3f9a")
    secrets.declare_secret(Secret("env", "API"), "dummy-second-1c77")
    assert secrets.detokenize_secrets(f"{MASK}[API]") == "dummy-first-3f9a"


def test_provider_key_is_masked_when_secret_file_has_its_variable_name():
    secrets = Secrets()
    secrets.declare_secret(Secret("file", "GROQ_API_KEY"), "dummy-file-3f9a")
    secrets.add_credential("dummy-provider-1c77", "GROQ_API_KEY")
    assert secrets.mask_secrets("dummy-file-3f9a dummy-provider-1c77") == f"{MASK} {MASK}"


@pytest.mark.parametrize("encode", [base64.b64encode, base64.b16encode, binascii.hexlify])
@pytest.mark.parametrize("line_width", [32, 60, 76])
@pytest.mark.parametrize("key_length", [12, 65, 120])
def test_wrapped_encoding_is_masked_and_restored_at_every_offset(encode, line_width, key_length):
    key = random.Random(key_length).randbytes(key_length).hex()[:key_length]
    secrets = build_secrets(key)
    for prefix_length in range(line_width):
        text = textwrap.fill(encode(b"x" * prefix_length + key.encode()).decode(), line_width)
        assert MASK in secrets.mask_secrets(text)
        assert secrets.detokenize_secrets(secrets.tokenize_secrets(text)) == text
