"""A file that a child workflow includes from outside its directory needs the permit of each caller."""

import pytest

import nika

PERMITS = "permits: {fs: {read: [./private/plan.md]}}"
PROMPT_TASK = "{infer: {prompt: {file: ../private/plan.md}}}"
SKILL_TASK = "{agent: {prompt: Work., skills: [../private/plan.md]}}"


def check_caller(project, child_task, top="permits: {}", task_keys=""):
    project.write("private/plan.md", "---\nname: plan\ndescription: The plan\n---\nSell in May.")
    project.write("flows/brief.md", "Be brief.")
    child_permits = "permits: {fs: {read: [../private/plan.md]}}"
    project.write("flows/child.nika", f"nika: child\nmodel: mock/echo\n{child_permits}\ntasks: {{ask: {child_task}}}")
    tasks = f"tasks: {{call: {{invoke: {{workflow: flows/child.nika}}, {task_keys}}}}}"
    return nika.check(project.write_workflow(f"nika: caller\n{top}\n{tasks}"), cwd=project.root)


@pytest.mark.parametrize("child_task", [PROMPT_TASK, SKILL_TASK])
def test_include_that_the_caller_does_not_grant_is_refused(project, child_task):
    (error,) = check_caller(project, child_task).errors
    assert "./private/plan.md" in error.detail


def test_include_that_the_callers_fence_removes_is_refused(project):
    assert not check_caller(project, PROMPT_TASK, PERMITS, "fence: {permits: {fs: {read: []}}}").valid


@pytest.mark.parametrize("child_task", [PROMPT_TASK, SKILL_TASK])
def test_include_that_the_caller_grants_runs(project, child_task):
    check_caller(project, child_task, PERMITS)
    assert project.run().state == "success"


def test_include_in_the_childs_directory_needs_no_grant(project):
    assert check_caller(project, "{infer: {prompt: {file: brief.md}}}").valid
