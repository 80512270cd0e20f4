"""A run imports only the rules that can apply. That this loses no finding is a property in test_mutated_workflows."""

from support.project import WORKFLOW_FILE


def test_run_of_one_model_call_imports_only_the_rules_that_apply(project, monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    project.write_workflow("nika: one\nmodel: mock/echo\ntasks: {ask: {infer: {prompt: hi}}}\n")

    modules = {line.split("|")[-1].strip() for line in project.run_cli("run", WORKFLOW_FILE).stderr.splitlines()}

    rules = {module.removeprefix("nika.audit.rules.") for module in modules if module.startswith("nika.audit.rules.")}
    assert rules == {"models", "references"}
    assert "nika.audit.hints" not in modules
