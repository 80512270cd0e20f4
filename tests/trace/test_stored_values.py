"""The attempts of a run store each large value and each carried call once, and stay independent of one another."""

import json
import random
import shutil
from pathlib import Path

import pytest
from support.project import WORKFLOW_FILE

import nika
from nika.language.values import Bytes, from_stored_json, to_stored_json
from nika.trace.blob_directories import lock_against_deletion
from nika.trace.codec.parts import ValueWriter, join_parts
from nika.trace.reader import verify_trace
from nika.trace.store import TraceStore
from nika.web.trace_index import TraceIndex

FAN_OUT = """
    nika: fan
    inputs: {items: {type: {array: integer}}, padding: {type: string, default: ""}}
    tasks:
      each:
        for_each: {items: "${{ inputs.items }}"}
        when: "${{ item != 5 }}"
        invoke: {tool: "nika:value", args: {value: "${{ item }}${{ inputs.padding }}"}}
    outputs: {all: "${{ tasks.each.output }}"}
"""


def run_fan_out(project, item_count, padding=""):
    return project.run(FAN_OUT, inputs={"items": list(range(item_count)), "padding": padding})


def list_blobs(project):
    return sorted(project.root.glob(".nika/traces/*.blobs/*"))


def generate_value(rng, depth=0):
    leaves = [None, 1.5, 'é"\\', "é" * 20_000, Bytes(b"\0" * rng.choice([1, 40_000])), {"$nika:bytes": "x" * 40_000}]
    if depth == 3 or rng.random() < 0.3:
        return rng.choice([*leaves, [], {}, list(range(rng.choice([300, 40_000])))])
    members = [generate_value(rng, depth + 1) for _ in range(rng.randrange(1, 5))]
    return members if rng.random() < 0.5 else {f'"{index}': member for index, member in enumerate(members)}


@pytest.mark.parametrize("seed", range(25))
def test_parts_join_to_the_stored_value(seed):
    value, blobs = generate_value(random.Random(seed)), {}
    stored = ValueWriter().store_value([value, value], blobs.__setitem__)
    text = join_parts(stored.parts, blobs.__getitem__)
    assert text == to_stored_json([value, value])
    assert stored.size == len(text)
    assert from_stored_json(text) == [value, value]


def test_twenty_resumes_that_add_items_take_less_than_twice_the_size(project):
    run_fan_out(project, 1000, "x" * 40)
    first_size = len(project.read_stored_bytes())
    for count in range(20):
        result = project.resume(inputs={"items": list(range(1000 + count // 10))})
    assert len(project.read_stored_bytes()) < 2 * first_size
    assert result.total.tool_calls == 1000


def test_large_results_are_stored_once_across_outputs_and_resumes(project):
    first = run_fan_out(project, 40, "x" * 100_000)
    assert project.resume().outputs == first.outputs
    assert len(project.read_stored_bytes()) < 1.15 * 40 * 100_000


@pytest.mark.parametrize("removal", ["command", "unlink"])
def test_later_trace_is_whole_without_earlier_one(project, removal):
    first = run_fan_out(project, 300, "x" * 40)
    second = project.resume()
    if removal == "command":
        assert project.run_cli("trace", "rm", first.id).returncode == 0
    else:
        Path(first.trace).unlink()
        TraceStore(str(project.root)).remove_unused_blobs()

    assert verify_trace(second.trace).verdict == "clean"
    third = project.resume()
    assert (third.outputs, third.spend.tool_calls) == (first.outputs, 0)


def test_removing_the_last_trace_frees_every_blob(project):
    first, second = run_fan_out(project, 40, "x" * 40_000), project.resume()
    assert project.run_cli("trace", "rm", second.id).returncode == 0
    assert verify_trace(first.trace).verdict == "clean"
    assert project.run_cli("trace", "rm", first.id).returncode == 0
    assert list((project.root / ".nika/traces").iterdir()) == []


def test_blobs_stay_while_a_resume_is_starting(project):
    Path(run_fan_out(project, 2, "x" * 40_000).trace).unlink()
    store = TraceStore(str(project.root))
    with lock_against_deletion(store):
        store.remove_unused_blobs()
    assert list_blobs(project)
    store.remove_unused_blobs()
    assert not list_blobs(project)


def test_resume_of_a_copy_does_not_depend_on_the_copy(project, tmp_path_factory):
    run_fan_out(project, 40, "x" * 40_000)
    second = project.resume()
    directory = shutil.move(project.root / ".nika/traces", tmp_path_factory.mktemp("copy"))
    third = project.run(resume=f"{directory}/{second.id}.ndjson")
    shutil.rmtree(directory)
    assert nika.read(third.id, cwd=project.root).outputs == second.outputs


def test_verify_covers_every_blob_of_a_resume(project):
    run_fan_out(project, 300, "x" * 40)
    trace, blobs = project.resume().trace, list_blobs(project)
    assert len(blobs) > 2
    for blob in blobs:
        data = blob.read_bytes()
        blob.write_bytes(data + b" ")
        assert verify_trace(trace).verdict == "forged"
        blob.unlink()
        assert verify_trace(trace).verdict == "refused"
        blob.write_bytes(data)


def test_secret_is_masked_in_blobs_and_restored_by_a_resume(project, monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter22-secret")
    project.write("page.txt", "hunter22-secret " * 5000)
    project.run("""
        nika: masked
        secrets: {token: {source: env, key: TOKEN}}
        permits: {tools: ["nika:read"], fs: {read: ["./page.txt"]}}
        tasks:
          read: {invoke: {tool: "nika:read", args: {path: ./page.txt}}}
          count:
            with: {text: "${{ tasks.read.output }}"}
            invoke: {tool: "nika:value", args: {value: "${{ size(with.text) }}"}}
    """)
    assert project.resume().tasks["count"].cached
    assert list_blobs(project)
    assert b"hunter22" not in project.read_stored_bytes()


def test_json_lines_hold_the_values_that_the_trace_stores_as_blobs(project):
    expected = run_fan_out(project, 40, "x" * 2000).outputs
    last_line = project.run_cli("run", WORKFLOW_FILE, "--resume", "last", "--json").stdout.splitlines()[-1]
    assert {field["key"]: field["value"] for field in json.loads(last_line)["fields"]}["outputs"] == expected


def test_replayed_items_are_counted_and_indexed_without_their_own_frames(project):
    first = run_fan_out(project, 40)
    result = project.resume(inputs={"items": [99, *range(40)]})
    assert [frame["item"] for frame in project.read_frames("item_completed")] == [0]
    assert result.tasks["each"].items_done == 41

    indexes = [TraceIndex(first.trace), TraceIndex(result.trace)]
    for index in indexes:
        index.read_new_frames()
    previous, latest = (index.frames_by_task["each"] for index in indexes)
    assert latest.item_statuses == dict.fromkeys(range(41), "success") | {6: "skipped"}
    assert latest.item_hashes[8] == previous.item_hashes[7]
