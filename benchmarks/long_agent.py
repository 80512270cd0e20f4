"""Runs an agent with 10 KB tool results in a 32,000-token window, and reports how it treats the prompt cache.

    python -m benchmarks.long_agent

The model is a loopback server in this process. It counts a token for each four or three bytes of a request, and refuses
a request over its window. A request keeps the prefix if it starts with all the messages of the request before it, so
refusals and summaries count against that figure. Engine time is the CPU time of the thread that runs the engine.
"""

import json
import os
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import pairwise
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory
from typing import Any

import nika
from benchmarks.machine import describe_machine
from benchmarks.tables import Row, format_against_minimum, format_markdown_row, format_seconds
from benchmarks.workloads import WORKFLOW_FILE, Workload

WINDOW_TOKENS = 32_000
RESULT_BYTES = 10_000
MIN_PREFIX_FRACTION = 0.8
COLUMNS = (
    *("Turns", "Bytes a token", "Window", "Refused", "Summaries", "Kept the prefix", "Target", "Met"),
    *("A turn in the first quarter", "In the last quarter"),
)


class WindowedModel(HTTPServer):
    """Calls `nika:read` in every turn but the last."""

    def __init__(self, turn_count: int, bytes_per_token: int) -> None:
        super().__init__(("127.0.0.1", 0), RequestHandler)
        self.remaining_turns, self.bytes_per_token = turn_count, bytes_per_token
        self.request_count = self.refusal_count = self.summary_count = self.kept_prefix_count = 0
        self._previous_messages: list[Any] = []

    def build_reply(self, body: bytes) -> tuple[int, dict[str, Any]]:
        """Return the status and the JSON of the reply to the request `body`."""
        request, input_tokens = json.loads(body), len(body) // self.bytes_per_token
        previous, self._previous_messages = self._previous_messages, request["messages"]
        self.kept_prefix_count += bool(previous) and request["messages"][: len(previous)] == previous
        self.request_count += 1
        if input_tokens > WINDOW_TOKENS:
            self.refusal_count += 1
            return 400, {"error": {"message": "maximum context length exceeded", "code": "context_length_exceeded"}}
        message: dict[str, Any] = {"content": "done"}
        if "tools" not in request:
            self.summary_count += 1
            message = {"content": "I read another part of the ledger, and found no error. " * 20}
        elif self.remaining_turns > 1:
            self.remaining_turns -= 1
            function = {"name": "nika_read", "arguments": '{"path": "ledger.txt"}'}
            message = {"tool_calls": [{"id": f"call_{self.request_count}", "type": "function", "function": function}]}
        choice = {"message": message, "finish_reason": "tool_calls" if "tool_calls" in message else "stop"}
        return 200, {"choices": [choice], "usage": {"prompt_tokens": input_tokens, "completion_tokens": 20}}


class RequestHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: WindowedModel

    def do_POST(self) -> None:
        status, reply = self.server.build_reply(self.rfile.read(int(self.headers["Content-Length"])))
        data = json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, format: str, *args: Any) -> None:
        pass


def run_agent(turn_count: int, is_window_known: bool) -> list[float]:
    """Run the agent to its end, and return the engine's CPU seconds for each turn after the first."""
    agent = {"prompt": "Audit the ledger.", "tools": ["nika:read"], "max_turns": 2 * turn_count}
    if is_window_known:
        agent["context_tokens"] = WINDOW_TOKENS * 4 // 5
    ledger = "".join(f"entry {number}: paid to the supplier in full\n" for number in range(300))[:RESULT_BYTES]
    permits = {"tools": ["nika:read"], "fs": {"read": ["./ledger.txt"]}}
    workload = Workload({"audit": {"agent": agent}}, "done", 0, {"permits": permits}, {"ledger.txt": ledger})
    turn_starts = []

    def record_turn_start(frame: nika.Frame) -> None:
        if frame.kind == "agent_budget_checkpoint":
            turn_starts.append(time.thread_time())

    with TemporaryDirectory() as directory:
        workload.write_project(Path(directory))
        result = nika.run(WORKFLOW_FILE, cwd=directory, on_frame=record_turn_start)
    if result.outputs != {"result": workload.expected_result}:
        sys.exit(f"The agent did not finish: {result.error}")
    return [end - start for start, end in pairwise(turn_starts[1:])]


def measure_row(turn_count: int, bytes_per_token: int, is_window_known: bool) -> Row:
    with WindowedModel(turn_count, bytes_per_token) as model:
        threading.Thread(target=model.serve_forever, daemon=True).start()
        os.environ["NIKA_OPENAI_BASE_URL"] = f"http://127.0.0.1:{model.server_port}/v1/chat/completions"
        turn_seconds = run_agent(turn_count, is_window_known)
        model.shutdown()
    quarter = len(turn_seconds) // 4
    prefix_fraction = model.kept_prefix_count / (model.request_count - 1)
    return (
        *(f"{turn_count:,}", str(bytes_per_token), "declared" if is_window_known else "learned"),
        *(str(model.refusal_count), str(model.summary_count)),
        *format_against_minimum(prefix_fraction, MIN_PREFIX_FRACTION, "{:.1%}".format),
        *(format_seconds(mean(turn_seconds[:quarter])), format_seconds(mean(turn_seconds[-quarter:]))),
    )


def main() -> None:
    print(describe_machine(), end="\n\n")
    print(format_markdown_row(COLUMNS), format_markdown_row(["---"] * len(COLUMNS)), sep="\n")
    for settings in (200, 4, True), (200, 4, False), (200, 3, True), (200, 3, False), (1000, 4, True):
        print(format_markdown_row(measure_row(*settings)), flush=True)


if __name__ == "__main__":
    main()
