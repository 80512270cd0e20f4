"""Serve recorded replies of real providers to our client, and check that each one is read correctly.

Usage: uv run .ci/check-recordings.py DIRECTORY

DIRECTORY holds replies.jsonl.gz. Each line has a reply as it was sent, and what an independent reader found in it.
Every successful reply is read twice, for a request that asks for a stream and for one that does not.
"""

import asyncio
import gzip
import json
import os
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from nika.catalog.providers import PROVIDERS
from nika.errors import NikaError
from nika.http.client import HttpClient
from nika.models.client import complete_chat
from nika.models.failures import FailureKind, get_failure_kind
from nika.models.messages import Message, Reply, Request, ToolDefinition

PATHS = {"chat": "/v1/chat/completions", "messages": "/v1/messages", "responses": "/v1/responses"}
FINISHES = {
    **dict.fromkeys(("stop", "tool_calls", "end_turn", "tool_use", "stop_sequence"), "stop"),
    **dict.fromkeys(("length", "max_tokens"), "length"),
}
KINDS_BY_STATUS = {401: FailureKind.UNAUTHORIZED, 404: FailureKind.UNKNOWN_MODEL}

type Recording = dict[str, Any]


class ReplayServer:
    """Answers every request with `recording`."""

    def __init__(self) -> None:
        self.recording: Recording = {}

    async def serve_connection(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        head = (await reader.readuntil(b"\r\n\r\n")).lower()
        await reader.readexactly(int(head.partition(b"content-length:")[2].split()[0]))
        body, status = self.recording["body"].encode(), self.recording["status"]
        media_type = "text/event-stream" if self.recording["streamed"] else "application/json"
        headers = f"content-type: {media_type}\r\ncontent-length: {len(body)}\r\nconnection: close"
        writer.write(f"HTTP/1.1 {status} Recorded\r\n{headers}\r\n\r\n".encode() + body)
        writer.close()


def list_events(recording: Recording) -> list[Any]:
    """Return the JSON documents in the recorded body."""
    if not recording["streamed"]:
        return [json.loads(recording["body"])]
    return [json.loads(line[5:]) for line in recording["body"].split("\n") if line.startswith("data: {")]


def parse_arguments(text: str) -> Any:
    """Return a recorded call's arguments, or None if they are truncated."""
    try:
        return json.loads(text or "{}")
    except ValueError:
        return None


def describe_expected(recording: Recording) -> dict[str, Any]:
    """Return what the reply must be read as, in the form of `describe_result`."""
    expected = recording["expected"]
    if '"tool_use_failed"' in recording["body"]:
        return {"finish": "malformed_call"}
    if expected["error"]:
        kind = KINDS_BY_STATUS.get(recording["status"])
        return {"transient": expected["error"]["transient"]} | ({"kind": kind} if kind else {})
    if expected["stop_reason"] not in FINISHES:
        return {"quotes_stop_reason": True}
    usage = {"written_tokens": 0, "cached_tokens": 0} | expected["usage"]
    for event in list_events(recording):
        reported = event.get("response", event).get("usage") or {}
        if recording["protocol"] == "responses":  # the other reader omits this protocol's cache writes
            usage["written_tokens"] = (reported.get("input_tokens_details") or {}).get("cache_write_tokens", 0)
        if "cost" in reported:
            usage["cost_usd"] = reported["cost"]
    return {
        "text": expected["text"],
        "calls": [(call["id"], call["name"], parse_arguments(call["arguments"])) for call in expected["calls"]],
        "finish": FINISHES[expected["stop_reason"]],
    } | (usage if expected["usage"] else {"input_tokens": None})


def describe_result(result: Reply | NikaError, recording: Recording) -> dict[str, Any]:
    """Return what the client read."""
    if isinstance(result, NikaError):
        quotes_stop_reason = f"`{recording['expected']['stop_reason']}`" in result.message
        return {
            "transient": result.transient,
            "kind": get_failure_kind(result),
            "quotes_stop_reason": quotes_stop_reason,
        }
    calls = [(call.id, call.name, call.args) for call in result.calls]
    description = {"text": result.text, "calls": calls, "finish": result.finish}
    if usage := result.usage:
        description |= {"input_tokens": usage.input_tokens, "output_tokens": usage.output_tokens}
        description |= {"cached_tokens": usage.cached_tokens, "written_tokens": usage.cache_write_tokens}
        description |= {"cost_usd": usage.cost_usd}
    return description


async def find_differences(recording: Recording, origin: str) -> list[str]:
    """Return a line for each field of `recording` that the client reads wrongly."""
    os.environ[PROVIDERS[recording["provider"]].url_variable] = origin + PATHS[recording["protocol"]]
    request = Request(
        model=f"{recording['provider']}/{recording['model']}",
        messages=(Message("user", "Hello."),),
        tools=(ToolDefinition("lookup", "Look something up.", {}),),
    )
    differences, http = set(), HttpClient()
    for on_progress in (None, [].append):
        try:
            result: Reply | NikaError = await complete_chat(request, http, on_progress)
        except NikaError as error:
            result = error
        actual = describe_result(result, recording)
        for field, value in describe_expected(recording).items():
            if actual.get(field) != value:
                differences.add(f"{field} is {actual.get(field, result)!r:.200}, expected {value!r:.200}")
    await http.aclose()
    return sorted(differences)


async def check_recordings(directory: Path) -> bool:
    """Print the results, and return whether every reply was read correctly."""
    with gzip.open(directory / "replies.jsonl.gz") as file:
        recordings = [json.loads(line) for line in file]
    replay = ReplayServer()
    server = await asyncio.start_server(replay.serve_connection, "127.0.0.1", 0)
    origin = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    correct_counts: Counter[str] = Counter()
    for replay.recording in recordings:
        differences = await find_differences(replay.recording, origin)
        correct_counts[replay.recording["provider"]] += not differences
        for difference in differences:
            print(f"{replay.recording['source']}: {difference}")
    server.close()
    print(f"{correct_counts.total()} of {len(recordings)} replies are read correctly: {dict(correct_counts)}")
    return 0 < correct_counts.total() == len(recordings)


if __name__ == "__main__":
    sys.exit(0 if asyncio.run(check_recordings(Path(sys.argv[1]))) else 1)
