"""Other files that a workflow names: child workflows, `{file:}` values and skills."""

import json

import pytest
from support.parsing import get_codes, load_text

from nika.language.loader import load_workflow_text
from nika.language.templates import render_value


def build_caller(*targets):
    tasks = {f"call{index}": {"invoke": {"workflow": target}} for index, target in enumerate(targets)}
    return json.dumps({"nika": "caller", "tasks": tasks or {"leaf": {"exec": {"shell": "x"}}}})


def test_child_is_parsed_once_and_resolved_from_its_callers_directory(tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/a.nika").write_text(build_caller("b.nika"))
    (tmp_path / "sub/b.nika").write_text("nika: b\ntasks:\n  x: {}")
    result = load_text(tmp_path, build_caller("sub/a.nika", "./sub/b.nika"))
    first, second = (task.verb.workflow for task in result.workflow.tasks.values())
    assert first.tasks["call0"].verb.workflow is second
    assert [(finding.file, finding.span.line) for finding in result.findings] == [("sub/b.nika", 3)]


def test_child_that_cannot_be_loaded_is_a_finding(tmp_path):
    (tmp_path / "back.nika").write_text(build_caller("flow.nika"))
    (tmp_path / "private.yaml").write_text("hunter2: x")
    assert "flow.nika → back.nika → flow.nika" in load_text(tmp_path, build_caller("back.nika")).findings[0].detail
    assert (
        get_codes(load_text(tmp_path, build_caller("absent.nika", "registry:a/b@1", "${{ inputs.x }}", ".")))
        == ["COMP-001"] * 4
    )
    assert get_codes(load_text(tmp_path, build_caller("back.nika"), allow_includes=False)) == ["COMP-001"]
    assert "hunter2" not in str(load_text(tmp_path, build_caller("private.yaml")).findings)


def test_call_depth_limit_applies_to_an_already_parsed_child(tmp_path):
    for index in range(9):
        (tmp_path / f"{index}.nika").write_text(build_caller(f"{index + 1}.nika") if index < 8 else build_caller())
    assert get_codes(load_text(tmp_path, build_caller("1.nika"))) == []
    assert (
        get_codes(load_text(tmp_path, build_caller("0.nika")))
        == get_codes(load_text(tmp_path, build_caller("5.nika", "0.nika")))
        == ["SEC-003"]
    )


def build_agent_workflow(prompt, permits="{}", extra_keys=""):
    return f"nika: a\npermits: {permits}\ntasks:\n  a:\n    agent: {{prompt: {prompt}, {extra_keys}}}"


def test_prompt_and_schema_are_loaded_from_files(tmp_path):
    (tmp_path / "ask.md").write_text("\ufeffAbout ${{ inputs.topic }}\r\n")
    (tmp_path / "schema.json").write_text('{"type": "string"}')
    result = load_text(tmp_path, build_agent_workflow("{file: ask.md}", extra_keys="schema: {file: schema.json}"))
    verb = result.workflow.tasks["a"].verb
    assert render_value(verb.prompt, {"inputs": {"topic": "bees"}}) == "About bees\n"
    assert verb.schema == {"type": "string"}
    assert sorted(result.workflow.includes) == [str(tmp_path / "ask.md"), str(tmp_path / "schema.json")]


def test_prompt_file_cannot_bypass_the_permits(tmp_path):
    root = tmp_path / "project"
    (root / ".nika").mkdir(parents=True)
    for name in ("outside", "project/.env", "project/.nika/state"):
        (tmp_path / name).write_text("private")
    (root / "link").symlink_to(tmp_path / "outside")
    (root / "state").symlink_to(root / ".nika/state")

    def is_denied(path, permits="{}"):
        return get_codes(load_workflow_text(build_agent_workflow(f"{{file: {path}}}", permits), root=str(root))) == [
            "SEC-004"
        ]

    for path in ("../outside", "../absent", tmp_path / "outside", ".env", "link"):
        assert is_denied(path)
    assert is_denied(".nika/state", "{fs: {read: ['**']}}")
    assert is_denied("state", "{fs: {read: ['**']}}")
    assert not is_denied("../outside", "{fs: {read: [../outside]}}")


def test_child_cannot_grant_itself_a_prompt_file(tmp_path):
    (tmp_path / ".env").write_text("private")
    (tmp_path / "child.nika").write_text(build_agent_workflow("{file: .env}", "{fs: {read: [.env]}}"))
    assert get_codes(load_text(tmp_path, build_caller("child.nika"))) == ["SEC-004"]


@pytest.mark.parametrize("permits", ["{}", "{fs: {read: ['./**']}}"])
@pytest.mark.parametrize("path", ["id_ed25519", "certs/server.key", "notes.md"])
def test_prompt_file_cannot_be_a_credential_without_a_literal_permit(tmp_path, path, permits):
    (tmp_path / "certs").mkdir()
    for name in ("id_ed25519", "certs/server.key"):
        (tmp_path / name).write_text("PRIVATE KEY")
    (tmp_path / "notes.md").symlink_to(tmp_path / "id_ed25519")
    result = load_text(tmp_path, build_agent_workflow(f"{{file: {path}}}", permits))
    assert get_codes(result) == ["SEC-004"]
    assert "a credential file" in result.findings[0].detail
    assert result.workflow.includes == {}


def test_literal_permit_grants_a_prompt_file_with_a_credential_name(tmp_path):
    (tmp_path / "answers.key").write_text("1: b")
    result = load_text(tmp_path, build_agent_workflow("{file: answers.key}", "{fs: {read: [./answers.key]}}"))
    assert result.findings == []
    assert result.workflow.tasks["a"].verb.prompt == "1: b"


def test_list_form_does_not_derive_a_permit_for_a_credential_as_a_skill(tmp_path):
    (tmp_path / ".env").write_text("---\nname: a\ndescription: b\n---\nTOKEN=1\n")
    result = load_text(tmp_path, "nika: v1\nworkflow: a\ntasks: [{id: a, agent: {prompt: hi, skills: [.env]}}]")
    assert get_codes(result) == ["AUTH-006"]
    assert result.workflow.tasks["a"].verb.skills == ()


def test_skill_must_be_permitted_and_have_front_matter(tmp_path):
    (tmp_path / "skills").mkdir()
    (tmp_path / "skills/good.md").write_text("---\nname: review\ndescription: Looks\nlicense: MIT\n---\n\nBe kind.\n")
    (tmp_path / "skills/bad.md").write_text("---\nname: review\n---\n")
    (tmp_path / "other.md").write_text("private")
    (tmp_path / "skills/link.md").symlink_to(tmp_path / "other.md")
    paths = "skills/good.md, skills/bad.md, skills/absent.md, skills/link.md, other.md, absent.md"
    result = load_text(tmp_path, build_agent_workflow("hi", "{fs: {read: ['skills/**']}}", f"skills: [{paths}]"))
    assert get_codes(result) == ["AGENT-004", "AGENT-003", "SEC-004", "SEC-004", "SEC-004"]
    assert [(skill.name, skill.body) for skill in result.workflow.tasks["a"].verb.skills] == [("review", "Be kind.")]
