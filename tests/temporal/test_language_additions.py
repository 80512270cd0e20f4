"""The parts of the language that use timers, or values of the run, on a cluster."""

import threading

from support.model_server import Answer

WORKFLOW = """
    nika: additions
    permits: {exec: true}
    tasks:
      paced:
        for_each: {items: [1, 2], min_interval: 50ms}
        exec: {command: [sh, -c, 'exit "$0"', "${{ item }}"], ok_exit: [1]}
        on_error: {recover: "${{ error.details.exit_code }}"}
      late:
        for_each: {items: [a], deadline: 200ms}
        infer: {model: openai/m, prompt: "${{ item }}"}
      kind:
        infer: {model: mock/decision, prompt: A note, classify: {options: {note: It is a note}}}
      report:
        after: {late: failure}
        with: {rows: "${{ tasks.paced.items }}", choice: "${{ tasks.kind.output.choice }}"}
        invoke:
          tool: "nika:value"
          args: {value: ["${{ with.rows[1].output }}", "${{ with.choice }}", "${{ run.scheduled_for }}"]}
"""


def test_deadline_rows_classification_and_scheduled_time(cluster, project, model):
    model.script = lambda request: Answer("late", hold=threading.Event())
    project.write_workflow(WORKFLOW)
    cluster.run("--scheduled-for", "2027-01-04T09:00:00Z")
    tasks = cluster.read_result().tasks
    assert tasks["late"].cause == "timeout"
    assert tasks["report"].output == [2, "note", "2027-01-04T09:00:00Z"]


def test_expressions_and_new_tools_in_an_inline_workflow(cluster, project):
    project.write("amounts/a.txt", "amount\n19.99\n5.01")
    project.write_workflow("""
        nika: totals
        permits: {tools: ["nika:read", "nika:remove_file"], fs: {read: ["./amounts/**"], write: ["./amounts/**"]}}
        tasks:
          files:
            for_each: {items: [amounts/a.txt]}
            invoke:
              tasks:
                load: {invoke: {tool: "nika:read", args: {path: "${{ item }}", offset: 2}}}
                total:
                  with: {text: "${{ tasks.load.output }}"}
                  invoke:
                    tool: "nika:value"
                    args: {value: "${{ sum(with.text.split('\\\\n').map(x, double(x))) / 2 }}"}
                remove: {after: {total: success}, invoke: {tool: "nika:remove_file", args: {path: "${{ item }}"}}}
              outputs: {half: "${{ tasks.total.output }}", is_text: "${{ item.matches('txt$') }}"}
    """)
    cluster.run()
    assert cluster.read_result().tasks["files"].output == [{"half": 12.5, "is_text": True}]
    assert not (project.root / "amounts/a.txt").exists()
