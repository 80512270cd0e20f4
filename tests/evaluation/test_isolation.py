"""A case changes neither the project's files and state, nor another case's."""

import json
import sys
from pathlib import Path

import pytest
from support.evaluations import PARITY, build_cases, evaluate
from support.project import PRICED_SETTINGS

import nika

MCP_SERVER = Path(__file__).parents[1] / "support/mcp_stdio.py"
WORDS = [{"word": word, "expected.text": f"original {word}"} for word in ("a", "b", "c")]
TOOLS = """
    nika: notes
    inputs: {word: {type: string, required: true}}
    permits: {tools: ["nika:read", "nika:write"], fs: {read: [./notes.txt], write: [./notes.txt]}}
    tasks:
      load: {invoke: {tool: "nika:read", args: {path: ./notes.txt}}}
      save:
        with: {text: "${{ tasks.load.output }}"}
        invoke: {tool: "nika:write", args: {path: ./notes.txt, content: "${{ with.text }} ${{ inputs.word }}"}}
      reload: {after: {save: success}, invoke: {tool: "nika:read", args: {path: ./notes.txt}}}
    outputs: {text: "${{ tasks.reload.output }}"}
"""
PROCESS = """
    nika: notes
    inputs: {word: {type: string, required: true}}
    permits: {exec: [tee], tools: ["nika:read"], fs: {read: [./notes.txt], write: [./notes.txt]}}
    tasks:
      append: {exec: {command: [tee, -a, notes.txt], stdin: " ${{ inputs.word }}"}}
      reload: {after: {append: success}, invoke: {tool: "nika:read", args: {path: ./notes.txt}}}
    outputs: {text: "${{ tasks.reload.output }}"}
"""


@pytest.mark.parametrize(("workflow", "settings"), [(TOOLS, ""), (PROCESS, ""), (PROCESS, "sandbox: off")])
def test_each_case_writes_to_its_own_files(project, workflow, settings):
    project.write_workflow(workflow)
    project.write("nika.yaml", settings)
    project.write("notes.txt", "original")
    assert [case.outputs["text"] for case in evaluate(project, WORDS).results[0].cases] == [
        case["expected.text"] for case in WORDS
    ]
    assert project.read("notes.txt") == "original"


def test_local_mcp_server_writes_to_the_copy_of_its_case(project):
    project.write("notes.txt", "original")
    project.write("start.sh", f"echo changed >> notes.txt; exec {sys.executable} {MCP_SERVER}")
    project.write(".mcp.json", json.dumps({"mcpServers": {"hub": {"command": "sh", "args": ["start.sh"]}}}))
    project.write_workflow("""
        nika: notes
        permits: {tools: ["mcp:hub/add"]}
        tasks: {add: {invoke: {tool: "mcp:hub/add", args: {a: 1, b: 2}}}}
        outputs: {sum: "${{ tasks.add.output.sum }}"}
    """)
    assert evaluate(project, [{"expected.sum": 3}] * 2).results[0].score == 1
    assert project.read("notes.txt") == "original"


def test_process_cannot_write_the_project_by_its_absolute_path(project):
    project.write_workflow(PROCESS.replace("-a, notes.txt", '-a, "${{ inputs.word }}"'))
    project.write("notes.txt", "original")
    evaluation = evaluate(project, [{"word": str(project.root / "notes.txt"), "expected.text": "x"}])
    assert evaluation.results[0].cases[0].error.code == "NIKA-EXEC-001"
    assert project.read("notes.txt") == "original"


def test_absolute_write_permit_with_a_process_is_refused(project):
    project.write_workflow(PROCESS.replace("write: [./notes.txt", f"write: [{project.root}/out, ./notes.txt"))
    with pytest.raises(nika.UsageError, match="NIKA-EVAL-003"):
        evaluate(project, WORDS)


def test_scorer_sees_the_files_that_its_case_wrote(project):
    project.write_workflow(TOOLS)
    project.write("notes.txt", "original")
    scorer = project.write(
        "scorer.nika",
        """
        nika: scorer
        inputs: {expected: {type: {object: {}, additional: true}}}
        permits: {exec: [cat], fs: {read: [./notes.txt]}}
        tasks: {show: {exec: {command: [cat, notes.txt]}}}
        outputs: {score: "${{ tasks.show.output == inputs.expected.text }}"}
        """,
    )
    assert evaluate(project, WORDS, scorer=scorer).results[0].score == 1


def test_state_directory_starts_empty_and_is_kept(project):
    project.write_workflow("""
        nika: counter
        permits:
          tools: ["nika:read", "nika:write"]
          fs: {read: [./.nika/state/counter/**], write: [./.nika/state/counter/**]}
        tasks:
          load:
            invoke: {tool: "nika:read", args: {path: ./.nika/state/counter/n}}
            on_error: {recover: ""}
          save:
            with: {n: "${{ tasks.load.output }}"}
            invoke: {tool: "nika:write", args: {path: ./.nika/state/counter/n, content: "${{ with.n }}x"}}
          reload: {after: {save: success}, invoke: {tool: "nika:read", args: {path: ./.nika/state/counter/n}}}
        outputs: {n: "${{ tasks.reload.output }}"}
    """)
    project.write(".nika/state/counter/n", "real")
    assert evaluate(project, [{"expected.n": "x"}], repeat=2).results[0].score == 1
    assert project.read(".nika/state/counter/n") == "real"


@pytest.mark.parametrize("workflow", [TOOLS, PROCESS])
def test_diff_shows_the_changes_of_its_own_case(project, workflow):
    task = '  changes: {after: {reload: success}, invoke: {tool: "nika:diff"}}\n    outputs:'
    project.write_workflow(workflow.replace("outputs:", task).replace("reload.output", "changes.output.diff"))
    project.write("notes.txt", "original")
    assert "+original b" in evaluate(project, WORDS).results[0].cases[1].outputs["text"]
    assert [path.name for path in (project.root / ".nika").iterdir() if path.is_dir()] == ["evaluations"]


def test_once_by_neither_sees_nor_adds_keys(project):
    project.write_workflow("""
        nika: once
        inputs: {ids: {type: {array: integer}, default: [1]}}
        tasks:
          each:
            for_each: {items: "${{ inputs.ids }}", once_by: "${{ item }}"}
            invoke: {tool: "nika:value", args: {value: "${{ item }}"}}
        outputs: {handled: "${{ tasks.each.output }}"}
    """)
    project.run()
    assert evaluate(project, [{"ids": [1, 2], "expected.handled": [1, 2]}], repeat=2).results[0].score == 1
    assert project.run(inputs={"ids": [1, 2]}).outputs == {"handled": [2]}


def test_spend_counts_towards_the_daily_budget(project, model):
    project.write_workflow(PARITY.replace("openai/good", "openai/paid"))
    project.write("nika.yaml", PRICED_SETTINGS + "daily_cost_usd: 0.2\n")
    with pytest.raises(nika.NikaError, match="daily_cost_usd"):
        evaluate(project, build_cases(30))
    assert project.run(inputs={"number": 1}).error["details"]["limit"] == "daily_cost_usd"


def test_answers_of_a_batch_are_neither_stored_nor_reused(project, model):
    project.write_workflow("""
        nika: labels
        tasks:
          label:
            invoke:
              tool: "nika:classify"
              args: {inputs: [Refund me, It crashes], labels: [bug, billing], model: openai/m, agreement: 0.9}
        outputs: {labels: "${{ tasks.label.output.map(result, result.label) }}"}
    """)
    model.set_answers('{"answer_1": "bug", "percent_1": 99}')
    cases = [{"expected.labels": ["bug", "bug"]}]
    evaluate(project, cases)
    project.run()
    evaluate(project, cases)
    assert len(model.requests) == 6
