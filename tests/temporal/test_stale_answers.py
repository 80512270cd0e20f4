"""Files are scanned by the workers, and their own writes are told from an external edit."""

WORKFLOW = """
    nika: release
    permits: {exec: true, fs: {read: ["./**"], write: ["./**"]}}
    tasks:
      show: {exec: {command: [cat, app.txt]}}
      build: {after: {show: success}, exec: {shell: "sleep 0.5; cat app.txt > built.txt"}}
      approve: {after: {show: success}, invoke: {tool: "nika:prompt", args: {message: "Release?"}}}
      ship:
        with: {approved: "${{ tasks.approve.output }}"}
        when: ${{ with.approved == true }}
        exec: {command: [cp, app.txt, shipped.txt]}
"""
ANSWER = ("--resume", "last", "--answer", "approve=yes")


def test_answer_is_withheld_until_the_changes_are_accepted(cluster, project):
    project.write("app.txt", "v1")
    project.write_workflow(WORKFLOW)
    assert cluster.run().returncode == 4
    project.write("app.txt", "v2")

    assert cluster.run(*ANSWER).returncode == 4
    assert [wait["files"] for wait in cluster.read_result().waits] == [["app.txt"]]
    assert project.read("shipped.txt") == ""

    assert cluster.run(*ANSWER, "--accept-changes").returncode == 0
    assert project.read("shipped.txt") == "v2"
