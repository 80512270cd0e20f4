"""A workload for each built-in tool. Each can run twice in one directory.

Large values are read from files, as users would read them. The task named `tool` is the one that is measured.
"""

import csv
import hashlib
import io
import json
import tomllib
import uuid
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import tomli_w
import yaml

from benchmarks.workloads import MODEL, Task, Workload, build_tool_task, format_output_reference

type NamedWorkloads = Iterator[tuple[str, Workload]]

INPUT = "${{ with.value }}"
JQ_PROGRAM = 'map(select(.state == "late") | .id)'
ORDER_PATTERN = r"^Order \d*0,"
RECORDS_SCHEMA = {"items": {"required": ["id"], "properties": {"id": {"pattern": "^A-"}, "note": {"type": "string"}}}}
FILE_PERMITS = {"tools": ["nika:*"], "fs": {"read": ["./data/**"], "write": ["./data/**"]}}
NETWORK_PERMITS = {"tools": ["nika:fetch", "nika:notify"], "net": {"http": ["127.0.0.1"]}}


def _build_with_files(task: Task, expected_result: Any, files: dict[str, str]) -> Workload:
    return Workload({"tool": task}, expected_result, top_level_keys={"permits": FILE_PERMITS}, files=files)


def _build_with_input(value: Any, task: Task, expected_result: Any, expected_requests: int = 0) -> Workload:
    """Run `task` with `value`, read from a file, as its `INPUT`."""
    load_task = build_tool_task("read", path="./data/input")
    if isinstance(value, str):
        file_text, binding = value, format_output_reference("load")
    else:
        file_text, binding = json.dumps(value), "${{ tasks.load.value }}"
        load_task["extract"] = {"value": "fromjson"}
    tasks = {"load": load_task, "tool": {"with": {"value": binding}, **task}}
    return Workload(tasks, expected_result, expected_requests, {"permits": FILE_PERMITS}, {"data/input": file_text})


def _append_read_task(workload: Workload, path: str) -> Workload:
    """Make the content of `path`, after the measured task, the result of `workload`."""
    read_task = {"after": {"tool": "success"}, **build_tool_task("read", path=path)}
    return replace(workload, tasks={**workload.tasks, "read_back": read_task})


def _build_agent_call(tool: str, args: dict[str, Any], expected_result: Any, expected_requests: int) -> Workload:
    task = {"agent": {"prompt": INPUT, "tools": [f"nika:{tool}"]}}
    return _build_with_input(json.dumps(args), task, expected_result, expected_requests)


def _build_convert_task(source_format: str, target_format: str) -> Task:
    return build_tool_task("convert", input=INPUT, to=target_format, **{"from": source_format})


class ToolWorkloads:
    """Builds the workloads for `record_count` records, with the loopback server at `url`."""

    def __init__(self, record_count: int, url: str) -> None:
        self._record_count = record_count
        self._url = url
        self._item_count = max(1, record_count // 10)  # calls of a tool whose input has no size

    @cached_property
    def _records(self) -> list[dict[str, str]]:
        states = "open", "paid", "late"
        return [
            {
                "id": f"A-{index:06}",
                "state": states[index % 3],
                "note": f'Order {index}, café "{index * 7919 % 1000}", is on its way',
            }
            for index in range(self._record_count)
        ]

    @cached_property
    def _csv_text(self) -> str:
        writer = csv.DictWriter(buffer := io.StringIO(), self._records[0], lineterminator="\n")
        writer.writeheader()
        writer.writerows(self._records)
        return buffer.getvalue()

    @cached_property
    def _records_by_id(self) -> dict[str, dict[str, str]]:
        return {record["id"]: record for record in self._records}

    def build_all(self) -> NamedWorkloads:
        """Yield every workload, with its name."""
        yield from self._build_file_workloads()
        yield from self._build_change_workloads()
        yield from self._build_table_workloads()
        yield from self._build_convert_workloads()
        yield from self._build_data_workloads()
        yield "decide", self._build_decide_workload()
        yield from self._build_control_workloads()
        yield from self._build_network_workloads()
        yield from self._build_decision_workloads()

    def _build_repeated(
        self, task: Task, expected_result: Any, requests_per_item: int = 0, **top_level_keys: Any
    ) -> Workload:
        tasks = {"tool": {"for_each": {"items": list(range(self._item_count))}, **task}}
        return Workload(tasks, expected_result, requests_per_item * self._item_count, top_level_keys)

    def _build_file_workloads(self) -> NamedWorkloads:
        text, path = self._csv_text, "./data/table.csv"
        yield "read", _build_with_files(build_tool_task("read", path=path), text, {path: text})

        write_workload = _build_with_input(text, build_tool_task("write", path=path, content=INPUT), text)
        yield "write", _append_read_task(write_workload, path)

        edit_task = {"after": {"write": "success"}, **build_tool_task("edit", path=path, find="open", replace="shut")}
        tasks = {"load": write_workload.tasks["load"], "write": write_workload.tasks["tool"], "tool": edit_task}
        edit_workload = replace(write_workload, tasks=tasks, expected_result=text.replace("open", "shut"))
        yield "edit", _append_read_task(edit_workload, path)

        files = {
            f"data/{index % 50}/{index}.txt": f"{record['note']}\n" * 20
            for index, record in enumerate(self._records[::3])
        }
        yield "glob", _build_with_files(build_tool_task("glob", pattern="data/**/*.txt"), sorted(files), files)
        grep_task = build_tool_task("grep", pattern=ORDER_PATTERN, path="data")
        match_count = 20 * len(self._records[::30])
        yield "grep", _build_with_files(grep_task, lambda matches: len(matches) == match_count, files)
        search_task = build_tool_task("search", query="Where is order 0?", path="data/0")
        yield "search, new index", _build_with_files(search_task, lambda hits: "Order" in hits[0]["text"], files)

    def _build_change_workloads(self) -> NamedWorkloads:
        """Each first writes one file for each item."""
        item_count, path = self._item_count, "./data/${{ item }}.txt"
        writes = self._build_repeated(build_tool_task("write", path=path, content="New.\n"), None).tasks["tool"]
        for name, task, is_expected in (
            ("diff", build_tool_task("diff"), lambda report: len(report["files"]) in (0, item_count)),
            ("undo", build_tool_task("undo"), lambda report: len(report["restored"]) == item_count),
            (
                "remove_file",
                {"for_each": writes["for_each"], **build_tool_task("remove_file", path=path)},
                lambda results: len(results) == item_count,
            ),
        ):
            tasks = {"write": writes, "tool": {"after": {"write": "success"}, **task}}
            yield name, Workload(tasks, is_expected, 0, {"permits": FILE_PERMITS}, {"data/kept.txt": ""})

    def _build_table_workloads(self) -> NamedWorkloads:
        records, csv_path = self._records, "./data/table.csv"
        read_task = build_tool_task("read_table", path=csv_path)
        yield "read_table, csv", _build_with_files(read_task, records, {csv_path: self._csv_text})
        for suffix in "csv", "xlsx":
            path = f"./data/table.{suffix}"
            workload = _build_with_input(records, build_tool_task("write_table", path=path, rows=INPUT), path)
            yield f"write_table, {suffix}", workload
        read_task = {"after": {"write": "success"}, **build_tool_task("read_table", path=path)}
        tasks = {"load": workload.tasks["load"], "write": workload.tasks["tool"], "tool": read_task}
        yield "read_table, xlsx", replace(workload, tasks=tasks, expected_result=records)

    def _build_convert_workloads(self) -> NamedWorkloads:
        records, records_by_id = self._records, self._records_by_id
        formats: dict[str, tuple[Any, str, Callable[[str], Any]]] = {
            "csv": (records, self._csv_text, lambda text: list(csv.DictReader(io.StringIO(text)))),
            "yaml": (
                records,
                yaml.dump(records, Dumper=yaml.CSafeDumper),
                lambda text: yaml.load(text, yaml.CSafeLoader),
            ),
            "toml": (records_by_id, tomli_w.dumps(records_by_id), tomllib.loads),
        }
        for name, (value, text, parse) in formats.items():

            def is_round_trip(output: str, parse: Callable[[str], Any] = parse, value: Any = value) -> bool:
                return parse(output) == value

            yield f"convert from {name}", _build_with_input(text, _build_convert_task(name, "json"), value)
            yield f"convert to {name}", _build_with_input(value, _build_convert_task("json", name), is_round_trip)

    def _build_data_workloads(self) -> NamedWorkloads:
        records, original, item_count = self._records, self._records_by_id, self._item_count
        task = build_tool_task("jq", expression=JQ_PROGRAM, input=INPUT)
        yield "jq", _build_with_input(records, task, [record["id"] for record in records[2::3]])

        task = build_tool_task("value", value="${{ with.value.filter(row, row.state == 'late').map(row, row.id) }}")
        yield "value", _build_with_input(records, task, [record["id"] for record in records[2::3]])

        task = build_tool_task("validate", data=INPUT, schema=RECORDS_SCHEMA)
        yield "validate", _build_with_input(records, task, {"valid": True, "errors": []})

        changes = {record_id: {"state": "void"} for record_id in list(original)[::3]}
        changed = {record_id: record | changes.get(record_id, {}) for record_id, record in original.items()}
        first_input, second_input = "${{ with.value[0] }}", "${{ with.value[1] }}"
        task = build_tool_task("json_diff", before=first_input, after=second_input)
        yield "json_diff", _build_with_input([original, changed], task, lambda patch: len(patch) == len(changes))
        task = build_tool_task("json_merge_patch", target=first_input, patch=second_input)
        yield "json_merge_patch", _build_with_input([original, changes], task, changed)

        task = build_tool_task("hash", content=INPUT, algo="sha256")
        yield "hash", _build_with_input(self._csv_text, task, hashlib.sha256(self._csv_text.encode()).hexdigest())
        task = build_tool_task("url", url="https://shop${{ item }}.example.co.uk/orders")
        yield "url", self._build_repeated(task, lambda reports: reports[-1]["registrable_domain"] == "example.co.uk")
        task = build_tool_task("uuid")
        yield "uuid", self._build_repeated(task, lambda ids: len(set(map(uuid.UUID, ids))) == item_count)
        task = build_tool_task(
            "date", op="add", base="2030-03-30T12:00:00Z", duration="1d", tz="Europe/Paris", format="%d %H"
        )
        yield "date", self._build_repeated(task, ["31 13"] * item_count)

    def _build_decide_workload(self) -> Workload:
        keys = [f"late_{index}" for index in range(max(1, self._record_count // 30))]
        terms = [{"evidence": key, "transform": "days", "weight_bp": 10_000 // len(keys)} for key in keys]
        bundle = {
            "decision_bundle_format": 1,
            "manifest": {"id": "refunds", "version": "1.0.0"},
            "evidence_schema": {key: {"type": "integer"} for key in keys},
            "transforms": {"days": {"kind": "clamp", "min": 0, "max": 10_000}},
            "rules": {
                "dimensions": {"merit": {"terms": terms}},
                "thresholds": [{"dimension": "merit", "recommend_gte_bp": 5000}],
            },
            "governance": {},
            "fixtures": [{"name": "disputed", "class": "contradictory", "evidence": {}}],
        }
        evidence = [{"key": key, "value": 9000, "source": "depot", "integrity": "verified"} for key in keys]
        task = build_tool_task("decide", bundle=bundle, evidence={"t": "2030-01-01T00:00:00Z", "evidence": INPUT})
        return _build_with_input(evidence, task, lambda receipt: receipt["outcome"] == "recommend")

    def _build_control_workloads(self) -> NamedWorkloads:
        records, item_count = self._records, self._item_count
        yield "log", _build_with_input(records, build_tool_task("log", message="Loaded.", data=INPUT), None)
        task = build_tool_task("emit", event_type="orders.loaded", payload=INPUT)
        yield "emit", _build_with_input(records, task, None)
        task = build_tool_task("assert", condition="${{ item >= 0 }}")
        yield "assert", self._build_repeated(task, [True] * item_count)
        task = build_tool_task("prompt", message="Send ${{ item }}?", default=False)
        yield "prompt", self._build_repeated(task, [False] * item_count)
        yield "wait", self._build_repeated(build_tool_task("wait", duration="1ms"), [None] * item_count)
        task = build_tool_task("inspect", view="threads")
        yield "inspect", self._build_repeated(task, lambda views: views[-1]["active"] == 1)
        yield "done", _build_agent_call("done", {"result": records}, records, 1)
        draft = {"nika": "draft", "tasks": {f"t{index}": build_tool_task("uuid") for index in range(item_count)}}
        args = {"workflow_yaml": json.dumps(draft)}
        yield "compose", _build_agent_call("compose", args, lambda report: json.loads(report)["valid"], 2)

    def _build_network_workloads(self) -> NamedWorkloads:
        entry_count = max(3, self._item_count)
        last_title, last_path = f"Entry {entry_count - 1}", f"/entry/{entry_count - 1}"
        for mode, document_kind, extra_args, expected_text in (
            *((mode, "page", {}, last_title) for mode in ("markdown", "article", "text", "raw")),
            ("selector", "page", {"selector": "p > a"}, last_title),
            ("links", "page", {}, last_path),
            ("metadata", "page", {}, "Entries"),
            ("feed", "feed", {}, last_title),
            ("sitemap", "sitemap", {}, last_path),
            ("jq", "json", {"jq": "map(.title)"}, last_title),
        ):
            task = build_tool_task("fetch", url=f"{self._url}/{document_kind}/{entry_count}", mode=mode, **extra_args)
            workload = Workload(
                {"tool": task},
                lambda output, expected_text=expected_text: expected_text in str(output),
                expected_requests=1,
                top_level_keys={"permits": NETWORK_PERMITS},
            )
            yield f"fetch, {mode}", workload
        task = build_tool_task("notify", target=f"{self._url}/hook", message="Order ${{ item }} is late.")
        yield "notify", self._build_repeated(task, [None] * self._item_count, 1, permits=NETWORK_PERMITS)

    def _build_decision_workloads(self) -> NamedWorkloads:
        """These use the loopback chat model, which picks the first option. decisions.py times the embedded model."""
        notes = [record["note"] for record in self._records[:20]]
        labels = {"labels": ["open", "paid", "late"]}
        for tool, args, expected_text in (
            ("classify", labels, "'label': 'open'"),
            ("gate", {"question": "Is it late?"}, "'verdict': 'pass'"),
            ("score", {"question": "How urgent?", "levels": ["low", "high"]}, "'level': 'low'"),
            ("ask", {"questions": {"state": {"type": "classify", **labels}}}, "'label': 'open'"),
            ("anomaly", {"history": notes}, "'verdict': 'anomalous'"),
            ("dedupe", {"against": notes}, "'verdict': 'unique'"),
        ):

            def has_expected_answers(answers: Any, expected_text: str = expected_text) -> bool:
                return str(answers).count(expected_text) == self._item_count

            task = build_tool_task(tool, input="Order ${{ item }} has not come.", model=MODEL, **args)
            yield tool, self._build_repeated(task, has_expected_answers, 1)

        texts = [record["note"] for record in self._records[: self._item_count]]
        task = build_tool_task("classify", inputs=INPUT, model=MODEL, **labels)
        yield "classify, a list", _build_with_input(texts, task, lambda results: len(results) == len(texts), len(texts))
