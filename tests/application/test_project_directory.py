"""Which files of a project the servers list and accept."""

import pytest
from support.project import WORKFLOW_FILE

import nika
from nika.application.project_directory import ProjectDirectory
from nika.application.workflow_metadata import build_inputs_schema
from nika.errors import NikaError


def test_list_workflows_omits_dependencies_engine_files_and_external_links(project, tmp_path):
    expected = [".ci/c.nika.yaml", "a.nika.yaml", "b.nika", "deep/é b.nika.yml"]
    ignored = [".git/x", "node_modules/p/x", ".nika/x", "any-name/lib/x"]
    for name in [*expected, *(f"{name}.nika.yaml" for name in ignored), "any-name/pyvenv.cfg", "nika.yaml"]:
        project.write(name, "")
    (tmp_path / "outside.nika.yaml").write_text("")
    (project.root / "link.nika.yaml").symlink_to(tmp_path / "outside.nika.yaml")
    (project.root / "loop").symlink_to(project.root)
    assert ProjectDirectory(project.root).list_workflows() == expected


@pytest.mark.parametrize(
    "path", ["../x", "../project-2/x", "out/x", ".nika/traces/x", "a/../.NIKA/x", "in/x", "", "a\0"]
)
def test_resolve_path_rejects_paths_outside_project(project, tmp_path, path):
    (project.root / "out").symlink_to(tmp_path)
    (project.root / "in").symlink_to(".nika")
    directory = ProjectDirectory(project.root)
    assert directory.resolve_path(f"{project.root}/a/../new.nika.yaml") == "new.nika.yaml"
    with pytest.raises(NikaError, match="NIKA-WORKSPACE-001"):
        directory.resolve_path(path)


def test_inputs_are_converted_to_json_schema(project):
    project.write_workflow("""
        nika: typed
        inputs:
          who: {type: string, required: true, description: A name}
          times: {type: integer, default: 0}
        tasks: {say: {invoke: {tool: "nika:log", args: {message: "${{ inputs.who }}"}}}}
    """)
    assert build_inputs_schema(nika.check(WORKFLOW_FILE, cwd=project.root).workflow) == {
        "type": "object",
        "properties": {"who": {"type": "string", "description": "A name"}, "times": {"type": "integer", "default": 0}},
        "required": ["who"],
        "additionalProperties": False,
    }
