"""Workers record the files that a run writes, so a diff and an undo work as they do for a local run."""

from support.file_trees import get_changes

WORKFLOW = """
    nika: review
    permits: {exec: true, tools: ["nika:write", "nika:prompt"], fs: {write: ["./src/**"]}}
    tasks:
      first: {exec: {shell: "echo one >> src/a.txt"}}
      second: {after: {first: success}, exec: {shell: "echo two >> src/a.txt"}}
      third: {after: {second: success}, invoke: {tool: "nika:write", args: {path: src/b.txt, content: b}}}
      change: {after: {third: success}, invoke: {tool: "nika:diff"}}
      keep:
        with: {diff: "${{ tasks.change.output.diff }}"}
        invoke: {tool: "nika:prompt", args: {message: "${{ with.diff }}"}}
      undo:
        with: {keep: "${{ tasks.keep.output }}"}
        when: ${{ !with.keep }}
        invoke: {tool: "nika:undo"}
"""


def test_diff_and_undo(cluster, project):
    project.write("src/a.txt", "old\n")
    project.write_workflow(WORKFLOW)
    assert cluster.run().returncode == 4
    assert " old\n+one\n+two\n" in cluster.read_result().questions[0].message
    assert get_changes(project) == {"src/a.txt": "modified", "src/b.txt": "created"}

    assert cluster.run("--resume", "last", "--answer", "keep=no").returncode == 0
    assert (project.read("src/a.txt"), get_changes(project)) == ("old\n", {})
