"""Runs that need a person's decision, for testing each interface with the same situation."""

from support.project import WORKFLOW_FILE

from nika.project.settings import load_project

PROCESS_WORKFLOW = """
    nika: process
    permits: {exec: ["true"]}
    tasks:
      run: {exec: {command: ["true"]}}
"""
_REVIEW_WORKFLOW = """
    nika: review
    permits: {exec: true, fs: {read: [./docs/**], write: [./out/**]}}
    tasks:
      show: {exec: {shell: "cat docs/*"}}
      approve:
        with: {text: "${{ tasks.show.output }}"}
        invoke: {tool: "nika:prompt", args: {message: "Publish ${{ with.text }}?", risk: RISK}}
      publish:
        with: {approved: "${{ tasks.approve.output }}"}
        when: ${{ with.approved == true }}
        exec: {shell: "cat docs/* > out/published"}
"""
_SEND_WORKFLOW = """
    nika: send
    permits: {exec: true, fs: {read: [./out/**], write: [./out/**]}}
    tasks:
      send: {exec: {shell: "echo x >> out/sent; while [ ! -e out/go ]; do sleep 0.05; done"}}
      record: {after: {send: success}, invoke: {tool: "nika:log", args: {message: sent}}}
"""


def pause_for_review(project, risk="high"):
    """Return the ID of a run that is paused at `approve`, after `show` has read the file `docs/<b>notice.txt`."""
    project.write("docs/<b>notice.txt", "original")
    project.write("out/published", "")
    project.write_workflow(_REVIEW_WORKFLOW.replace("RISK", risk))
    project.run_cli("run", WORKFLOW_FILE)
    return project.trace.stem


def crash_during_effect(project):
    """Return the ID of a run that was killed after `send` appended a line to `out/sent`."""
    project.write_workflow(_SEND_WORKFLOW)
    project.write("out/sent", "")
    project.crash("run", WORKFLOW_FILE, when=lambda: project.read("out/sent"))
    project.write("out/go", "")
    return project.trace.stem


def trust_project(project):
    """Record what `nika trust` records."""
    load_project(str(project.root)).get_privileged_settings().record_trust()
