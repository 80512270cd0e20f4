"""A model, a few web pages and a webhook on loopback, all of which respond immediately. Prints its port.

The model speaks OpenAI's chat protocol and handles four kinds of request:

- "Add one to N" gets N + 1.
- "Count to N" gets a tool call on the last tool result, until that result is N. So the final answer is right only if
  every tool really ran. A history that has lost a turn is rejected.
- A prompt that is JSON gets a call of the first tool with those arguments, and then that tool's result.
- A request with a schema gets the first option of each question.

The one exception is a model named like `after-200ms`, which responds after that delay. With a name like
`after-200ms-limit-20`, it also accepts only that many requests in any second, and answers the rest with a 429.

A long history is searched as bytes and never parsed, so that the server takes little CPU time from the engine.
`GET /request-count` returns the number of requests, and resets it. The server exits when its standard input closes.
"""

import asyncio
import json
import re
import sys
import time
from collections import deque
from functools import cache
from typing import ClassVar

CONTENT_LENGTH = re.compile(rb"(?i)\r\ncontent-length: *(\d+)")
COUNTING_PROMPT = re.compile(rb"(Add one to|Count to) (\d+)")
NUMBER = re.compile(rb"\d+")
JQ_TOOL_NAME = re.compile(rb'"name": ?"(nika\w+jq)"')
DELAYED_MODEL = re.compile(rb'"model": ?"after-(\d+)ms(?:-limit-(\d+))?"')
RATE_LIMITED_RESPONSE = b"HTTP/1.1 429 Too Many Requests\r\nRetry-After: 1\r\nContent-Length: 0\r\n\r\n"
JSON_TYPE = "application/json"


def build_tool_call(name: str, arguments: str, call_index: int) -> dict:
    function = {"name": name, "arguments": arguments}
    tool_call = {"index": 0, "id": f"call_{call_index}", "type": "function", "function": function}
    return {"content": None, "tool_calls": [tool_call]}


def build_next_step(body: bytes, value: int) -> dict:
    if jq_tool := JQ_TOOL_NAME.search(body):
        name = jq_tool[1].decode()
        args = {"expression": ". + 1", "input": value}
    else:
        name, args = "add_one", {"value": value}
    return build_tool_call(name, json.dumps(args), value)


def build_generic_message(request: dict) -> dict:
    last_message = request["messages"][-1]
    if last_message["role"] == "tool":
        return {"content": last_message["content"]}
    if "tools" in request:
        return build_tool_call(request["tools"][0]["function"]["name"], last_message["content"], 0)
    fields = request["response_format"]["json_schema"]["schema"]["properties"]
    return {"content": json.dumps({name: field.get("enum", [90])[0] for name, field in fields.items()})}


def build_message(body: bytes) -> dict:
    prompt = COUNTING_PROMPT.search(body)
    if not prompt:
        return build_generic_message(json.loads(body))
    if prompt[1] == b"Add one to":
        return {"content": str(int(prompt[2]) + 1)}
    result_count = body.count(b'"tool_call_id"')
    if result_count and int(NUMBER.search(body, body.rindex(b'"content"'))[0]) != result_count:
        raise ValueError("the last tool result is wrong, or the history has lost a turn")
    if result_count == int(prompt[2]):
        return {"content": str(result_count)}
    return build_next_step(body, result_count)


def build_completion(body: bytes) -> tuple[str, str]:
    message = {"role": "assistant", **build_message(body)}
    is_stream = b'"stream":true' in body
    reason = "tool_calls" if "tool_calls" in message else "stop"
    response = {
        "id": f"chatcmpl-{Connection.request_count}",
        "object": "chat.completion.chunk" if is_stream else "chat.completion",
        "created": 1,
        "model": "bench",
        "choices": [{"index": 0, "delta" if is_stream else "message": message, "finish_reason": reason}],
        "usage": {"prompt_tokens": len(body) // 4, "completion_tokens": 8, "total_tokens": len(body) // 4 + 8},
    }
    text = json.dumps(response)
    return ("text/event-stream", f"data: {text}\n\ndata: [DONE]\n\n") if is_stream else (JSON_TYPE, text)


@cache
def build_document(kind: str, count: int) -> tuple[str, str]:
    """Return a content type and `count` entries, each with the text `Entry N` and a URL that ends in `/entry/N`."""
    prose = "tells, at some length and in whole sentences, what happened to an order and what was done about it."

    def format_entries(pattern: str) -> str:
        urls = (f"http://127.0.0.1/entry/{index}" for index in range(count))
        return "".join(pattern.format(n=index, url=url, prose=prose) for index, url in enumerate(urls))

    match kind:
        case "page":
            body = format_entries('<h2>Order {n}</h2><p><a href="{url}">Entry {n}</a> {prose}</p>')
            return "text/html", f"<!doctype html><title>Entries</title><body><article>{body}</article></body>"
        case "feed":
            body = format_entries(
                "<item><title>Entry {n}</title><link>{url}</link><description>{prose}</description></item>"
            )
            return "application/rss+xml", f'<rss version="2.0"><channel><title>Entries</title>{body}</channel></rss>'
        case "sitemap":
            body = format_entries("<url><loc>{url}</loc></url>")
            return "application/xml", f'<urlset xmlns="http://www.sitemaps.org/schemas/sitemap/0.9">{body}</urlset>'
        case "json":
            return JSON_TYPE, json.dumps([{"title": f"Entry {index}", "text": prose} for index in range(count)])
    raise LookupError(kind)


def handle_request(path: str, body: bytes) -> tuple[str, str]:
    if path == "/request-count":
        request_count, Connection.request_count = Connection.request_count, 0
        return JSON_TYPE, str(request_count)
    Connection.request_count += 1
    if path == "/v1/chat/completions":
        return build_completion(body)
    if path.endswith("/api/tags"):  # for `nika doctor`
        return JSON_TYPE, '{"models": [{"name": "tev1:0.8b"}]}'
    if path == "/hook":
        return JSON_TYPE, "{}"
    _, kind, count = path.split("/")
    return build_document(kind, int(count))


def try_accept_request(requests_per_second: int) -> bool:
    accepted_times, now = Connection.accepted_times, time.monotonic()
    while accepted_times and accepted_times[0] <= now - 1:
        accepted_times.popleft()
    if len(accepted_times) >= requests_per_second:
        return False
    accepted_times.append(now)
    return True


class Connection(asyncio.Protocol):
    request_count = 0
    accepted_times: ClassVar[deque[float]] = deque()

    def connection_made(self, transport):
        self.transport, self.buffer = transport, bytearray()

    def data_received(self, data):
        self.buffer += data
        while (header_end := self.buffer.find(b"\r\n\r\n")) >= 0:
            length = CONTENT_LENGTH.search(self.buffer, 0, header_end)
            request_size = header_end + 4 + (int(length[1]) if length else 0)
            if len(self.buffer) < request_size:
                return
            path, body = (
                self.buffer[:header_end].split(b" ", 2)[1].decode(),
                bytes(self.buffer[header_end + 4 : request_size]),
            )
            del self.buffer[:request_size]
            try:
                status, (content_type, text) = "200 OK", handle_request(path, body)
            except (LookupError, ValueError, TypeError) as error:
                status, content_type = "400 Bad Request", JSON_TYPE
                text = json.dumps({"error": {"message": repr(error)}})
            headers = f"HTTP/1.1 {status}\r\nContent-Type: {content_type}\r\nContent-Length: {len(text)}\r\n\r\n"
            response = (headers + text).encode("ascii")
            delay = DELAYED_MODEL.search(body)
            if delay and delay[2] and not try_accept_request(int(delay[2])):
                self.transport.write(RATE_LIMITED_RESPONSE)
            elif delay:
                asyncio.get_running_loop().call_later(int(delay[1]) / 1000, self.transport.write, response)
            else:
                self.transport.write(response)


async def main() -> None:
    server = await asyncio.get_running_loop().create_server(Connection, "127.0.0.1", 0, backlog=1024)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)


asyncio.run(main())
