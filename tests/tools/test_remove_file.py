"""`nika:remove_file`."""

import os

import pytest
from msgspec.structs import replace
from support.builtins import Builtins

from nika.executors.overlay import Overlay, OverlayFileGuard

MOVE_WORKFLOW = """
    nika: move
    permits: {tools: ["nika:read", "nika:write", "nika:remove_file"], fs: {read: [./in.txt], write: ["./*.txt"]}}
    tasks:
      load: {invoke: {tool: "nika:read", args: {path: in.txt}}}
      save:
        with: {text: "${{ tasks.load.output }}"}
        invoke: {tool: "nika:write", args: {path: out.txt, content: "${{ with.text }}"}}
      remove: {after: {save: success}, invoke: {tool: "nika:remove_file", args: {path: in.txt}}}
      ask: {after: {remove: success}, invoke: {tool: "nika:prompt", args: {message: Go}}}
"""


@pytest.fixture
def call(tmp_path):
    (tmp_path / "out").mkdir()
    for name in ("out/note", "out/.env", "outside"):
        (tmp_path / name).write_text("text")
    return Builtins(tmp_path, read=(), write=("./out/**",))


def test_file_is_removed_without_a_read_permit(call, tmp_path):
    assert call("remove_file", path="out/./note") == "out/./note"
    assert not (tmp_path / "out/note").exists()


@pytest.mark.parametrize("path", ["outside", "out/../outside", "out/.env", "out/parent/outside", "link"])
def test_path_outside_the_permits_is_denied(call, tmp_path, path):
    (tmp_path / "out/parent").symlink_to(tmp_path)
    (tmp_path / "link").symlink_to("out/note")
    assert call.get_error("remove_file", path=path).startswith("NIKA-SEC-004")
    assert (tmp_path / path).exists()


@pytest.mark.parametrize("name", ["absent", "*", "directory", "link", "dangling", "pipe", "absent/note"])
def test_only_a_regular_file_is_removed(call, tmp_path, name):
    directory = tmp_path / "out"
    (directory / "directory").mkdir()
    (directory / "link").symlink_to("note")
    (directory / "dangling").symlink_to("absent")
    os.mkfifo(directory / "pipe")
    entries = set(directory.iterdir())
    assert call.get_error("remove_file", path=f"out/{name}").startswith("NIKA-BUILTIN-REMOVE_FILE-002")
    assert set(directory.iterdir()) == entries


def test_resume_repeats_neither_the_read_nor_the_removal(project):
    project.write("in.txt", "text")
    project.run(MOVE_WORKFLOW)
    result = project.resume(answers={"ask": True})
    assert [result.tasks[name].cached for name in ("load", "save", "remove")] == [True] * 3


def test_removal_under_an_overlay_only_hides_the_file(tmp_path, tmp_path_factory):
    (tmp_path / "note").write_text("text")
    call = Builtins(tmp_path)
    overlay = Overlay(str(tmp_path_factory.mktemp("overlay")), frozenset())
    guard = OverlayFileGuard(call.context.effect.permits, call.context.project, overlay)
    call.context = replace(call.context, file_guard=guard)
    call("remove_file", path="note")
    assert (tmp_path / "note").exists()
    assert call("glob", pattern="*") == []
    assert call.get_error("read", path="note").startswith("NIKA-BUILTIN-READ-001")
    assert call.get_error("remove_file", path="note").startswith("NIKA-BUILTIN-REMOVE_FILE-002")
