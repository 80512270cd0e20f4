"""A scripted model server on loopback: OpenAI chat, Anthropic messages, Ollama chat and Ollama decisions.

    with ModelServer() as server:                  # or the `model` fixture: `from support.model_server import model`
        server.set_answers(build_tool_call("nika:read", path="a.txt"), "done")    # in order; the last one repeats
        server.script = lambda request: f"turn {len(request.tool_results)}"   # or any function of the request
        ...                                        # run with `server.env` in the environment
        assert server.requests[0].max_tokens == 400

It bills a token for four bytes, and truncates an answer at the request's output limit.
"""

import atexit
import json
import re
import socket
import sys
import threading
from collections.abc import Generator, Iterable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import chain
from typing import Any

import pytest

from nika.catalog.providers import PROVIDERS

PATHS = {
    "openai": "/v1/chat/completions",
    "anthropic": "/v1/messages",
    "ollama": "/api/chat",
    "systemone": "/v1/systemone",
}
REASONING_ITEM = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"}


@dataclass
class ReceivedRequest:
    """A received request, with protocol-independent accessors."""

    path: str
    headers: dict[str, str]
    body: dict[str, Any]

    @property
    def model(self):
        return self.body["model"]

    @property
    def text(self):
        """Everything in the conversation, as JSON."""
        return json.dumps([self.body.get("system", ""), self.body.get("messages", [])], ensure_ascii=False)

    @property
    def prompt(self):
        """The text of the last user message."""
        contents = [message["content"] for message in self.body["messages"] if message["role"] == "user"]
        texts = [item if isinstance(item, str) else "".join(part.get("text", "") for part in item) for item in contents]
        return next((text for text in reversed(texts) if text), "")

    @property
    def tools(self):
        """The aliases of the request's tools."""
        return [tool.get("function", tool)["name"] for tool in self.body.get("tools", [])]

    @property
    def tool_results(self):
        """The text of each tool result so far."""
        results = []
        for message in self.body.get("messages", []):
            if message["role"] == "tool":
                results.append(message["content"])
            elif isinstance(message.get("content"), list):
                results += [part["content"] for part in message["content"] if part["type"] == "tool_result"]
        return results

    @property
    def max_tokens(self):
        fields = {**self.body, **self.body.get("options", {})}
        return next(
            (fields[key] for key in ("max_completion_tokens", "max_tokens", "num_predict") if key in fields), None
        )


@dataclass
class Answer:
    """A scripted reply, or a scripted failure."""

    text: str = ""
    calls: list[tuple[str, Any]] = field(default_factory=list)  # real names; arguments given as a str go as they are
    thinking: str = ""
    tokens: int | None = None  # the output tokens before the output limit applies
    input_tokens: int | None = None
    usage: bool = True
    logprobs: list[dict[str, float]] | None = None
    scores: Any = None  # /v1/systemone's `answers`
    status: int = 200  # with any other, `text` is the error's message
    headers: dict[str, str] = field(default_factory=dict)
    delay: float = 0
    hold: threading.Event | None = None  # answer only once this is set
    incomplete: bool = False  # end before the protocol's last event
    raw: bytes | Iterable[bytes] | None = None  # the whole body, or its chunks


def build_tool_call(tool, /, **args):
    """Return an answer that calls `tool` with `args`."""
    return Answer(calls=[(tool, args)])


def build_response(*items, **fields):
    """Return an answer in the Responses protocol, whose output is `items`."""
    usage = {"input_tokens": 9, "output_tokens": 4}
    body = {"status": "completed", "output": items, "usage": usage, **fields}
    return Answer(raw=json.dumps(body).encode(), headers={"Content-Type": "application/json"})


class ModelServer(ThreadingHTTPServer):
    request_queue_size = 512

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.script = lambda request: "ok"
        self.requests: list[ReceivedRequest] = []
        self.billed_tokens = 0  # tokens, in and out
        self.peak_concurrency = 0  # the maximum number of concurrent requests
        self.context_length = 131072  # what /api/show reports
        self.running = 0
        self.lock = threading.Lock()
        self.stopped = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    @property
    def env(self):
        """Variables that point every provider here."""
        env = {"OLLAMA_HOST": self.url}
        for provider in PROVIDERS.values():
            if provider.protocol in ("openai", "anthropic", "systemone"):
                env[provider.url_variable] = self.url + PATHS[provider.protocol]
            if provider.key_variables:
                env[provider.all_key_variables[0]] = f"test-key-for-{provider.name}"
        return env

    def set_answers(self, *answers):
        """Reply with `answers` in order. The last one repeats."""
        queue = list(answers)
        self.script = lambda request: queue.pop(0) if len(queue) > 1 else queue[0]

    def close(self):
        self.stopped.set()
        self.shutdown()
        self.server_close()

    def __exit__(self, *_):
        self.close()

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), OSError):
            super().handle_error(request, client_address)


@pytest.fixture
def model(monkeypatch):
    """A server, with this process's environment pointed at it."""
    with ModelServer() as server:
        monkeypatch.delenv("NIKA_OLLAMA_BASE_URL", raising=False)
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server


def reserve_closed_url():
    """The address of a loopback port that this process holds, and does not listen on."""
    bound_socket = socket.socket()
    atexit.register(bound_socket.close)
    bound_socket.bind(("127.0.0.1", 0))
    return f"http://127.0.0.1:{bound_socket.getsockname()[1]}"


@dataclass
class _ReplyContent:
    """An Answer after tool aliases and the output limit are applied."""

    answer: Answer
    text: str
    calls: list[tuple[str, str, str]]  # id, name, arguments
    input_tokens: int
    output_tokens: int
    is_truncated: bool


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        self.send_body({"version": "0.35.0", "models": [], "data": []})

    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path == "/api/show":
            return self.send_body(
                {"model_info": {"general.architecture": "x", "x.context_length": server.context_length}}
            )
        request = ReceivedRequest(self.path, {name.lower(): value for name, value in self.headers.items()}, body)
        with server.lock:
            server.requests.append(request)
            server.running += 1
            server.peak_concurrency = max(server.peak_concurrency, server.running)
            has_valid_tool_names = all(re.fullmatch(r"[\w-]{1,64}", name, re.ASCII) for name in request.tools)
            answer = (
                server.script(request) if has_valid_tool_names else Answer("a tool's name is not valid", status=400)
            )
            answer = Answer(answer) if isinstance(answer, str) else answer
            content = _build_reply_content(request, answer, len(server.requests))
            server.billed_tokens += content.input_tokens + content.output_tokens if answer.status == 200 else 0
        server.stopped.wait(answer.delay)
        while answer.hold and not answer.hold.wait(0.02) and not server.stopped.is_set():
            pass
        with server.lock:
            server.running -= 1
        self.send_reply(request, content)

    def send_reply(self, request, content):
        answer = content.answer
        if answer.raw is not None:
            return self.send_body(answer.raw, answer)
        if answer.status != 200:
            message = answer.text or "scripted failure"
            return self.send_body({"error": message if self.path == PATHS["ollama"] else {"message": message}}, answer)
        if self.path == "/v1/systemone":
            usage = {"input_tokens": content.input_tokens, "output_tokens": content.output_tokens}
            return self.send_body({"model": request.model, "answers": answer.scores, "usage": usage}, answer)
        build_reply = {PATHS["ollama"]: _build_ollama_reply, PATHS["anthropic"]: _build_anthropic_reply}.get(
            self.path, _build_openai_reply
        )
        whole, events = build_reply(request, content)
        if request.body.get("stream", build_reply is _build_ollama_reply):
            return self.send_body([event.encode() for event in (events[:1] if answer.incomplete else events)], answer)
        self.send_body(json.dumps(whole).encode()[: -9 if answer.incomplete else None], answer)

    def send_body(self, body, answer=None):
        self.send_response(answer.status if answer else 200)
        for name, value in answer.headers.items() if answer else ():
            self.send_header(name, value)
        if isinstance(body, list | Generator):
            self.send_header("Transfer-Encoding", "chunked")
            self.end_headers()
            for chunk in chain(body, [b""]):
                self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
            return
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)


def _build_reply_content(request, answer, request_number):
    calls = []
    for index, (name, args) in enumerate(answer.calls):
        tail = re.sub(r"[^\w-]", "_", name)
        alias = next((offered for offered in request.tools if offered == tail), None)
        alias = alias or next((offered for offered in request.tools if offered.endswith(f"_{tail}")), name)
        calls.append((f"call_{request_number}_{index}", alias, args if isinstance(args, str) else json.dumps(args)))
    prompt = request.text + json.dumps(request.body.get("tools", request.body.get("state", "")))
    requested_tokens = (
        answer.tokens or 1 + len(answer.thinking + answer.text + "".join(args for *_, args in calls)) // 4
    )
    output_tokens = min(requested_tokens, request.max_tokens or requested_tokens)
    text = answer.text[: output_tokens * 4] if output_tokens < requested_tokens else answer.text
    return _ReplyContent(
        answer,
        text,
        calls,
        answer.input_tokens or len(prompt.encode()) // 4,
        output_tokens,
        output_tokens < requested_tokens,
    )


def _split_in_half(text):
    return [half for half in (text[: len(text) // 2], text[len(text) // 2 :]) if half]


def _build_logprobs(answer):
    candidates_by_token = [
        [{"token": token, "logprob": value} for token, value in candidates.items()]
        for candidates in answer.logprobs or ()
    ]
    return [{**candidates[0], "top_logprobs": candidates} for candidates in candidates_by_token]


def _build_openai_reply(request, content):
    answer = content.answer
    message = {"role": "assistant", "content": content.text or None}
    deltas = [{"role": "assistant"}]
    if answer.thinking:
        message["reasoning_content"] = answer.thinking
        deltas += [{"reasoning_content": half} for half in _split_in_half(answer.thinking)]
    deltas += [{"content": half} for half in _split_in_half(content.text)]
    for index, (call_id, name, args) in enumerate(content.calls):
        entry = {"id": call_id, "type": "function"}
        message.setdefault("tool_calls", []).append({**entry, "function": {"name": name, "arguments": args}})
        deltas.append({"tool_calls": [{"index": index, **entry, "function": {"name": name, "arguments": ""}}]})
        deltas += [{"tool_calls": [{"index": index, "function": {"arguments": half}}]} for half in _split_in_half(args)]
    end = {"index": 0, "finish_reason": "length" if content.is_truncated else "tool_calls" if content.calls else "stop"}
    if answer.logprobs and request.body.get("logprobs"):
        end["logprobs"] = {"content": _build_logprobs(answer)}
    counts = {
        "prompt_tokens": content.input_tokens,
        "completion_tokens": content.output_tokens,
        "total_tokens": content.input_tokens + content.output_tokens,
    }
    usage = {"usage": counts} if answer.usage else {}
    chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas] + [{"choices": [{**end, "delta": {}}]}]
    # Mistral reports usage by default, and rejects the option.
    if request.body.get("stream_options", {"include_usage": True})["include_usage"]:
        chunks.append({"choices": [], **usage})
    events = [f"data: {data}\n\n" for data in [*map(json.dumps, chunks), "[DONE]"]]
    return {"choices": [{**end, "message": message}], **usage}, events


def _build_anthropic_reply(request, content):
    answer = content.answer
    blocks = []  # (whole block, its initial fields in a stream, its deltas)
    if answer.thinking:
        deltas = [{"type": "thinking_delta", "thinking": half} for half in _split_in_half(answer.thinking)]
        whole = {"type": "thinking", "thinking": answer.thinking, "signature": "signed"}
        blocks.append(
            (whole, {"thinking": "", "signature": ""}, [*deltas, {"type": "signature_delta", "signature": "signed"}])
        )
    if content.text:
        deltas = [{"type": "text_delta", "text": half} for half in _split_in_half(content.text)]
        blocks.append(({"type": "text", "text": content.text}, {"text": ""}, deltas))
    for call_id, name, args in content.calls:
        deltas = [{"type": "input_json_delta", "partial_json": half} for half in _split_in_half(args)]
        blocks.append(
            ({"type": "tool_use", "id": call_id, "name": name, "input": _parse_json(args, {})}, {"input": {}}, deltas)
        )
    stop = {"stop_reason": "max_tokens" if content.is_truncated else "tool_use" if content.calls else "end_turn"}
    usage = (
        {"usage": {"input_tokens": content.input_tokens, "output_tokens": content.output_tokens}}
        if answer.usage
        else {}
    )
    start_usage = {"usage": {"input_tokens": content.input_tokens, "output_tokens": 1}} if answer.usage else {}
    events = [{"type": "message_start", "message": {"content": [], **start_usage}}, {"type": "ping"}]
    for index, (whole, initial, deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": {**whole, **initial}})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
        events.append({"type": "content_block_stop", "index": index})
    end_usage = {"usage": {"output_tokens": content.output_tokens}} if answer.usage else {}
    events += [{"type": "message_delta", "delta": stop, **end_usage}, {"type": "message_stop"}]
    message = {"type": "message", "role": "assistant", "content": [whole for whole, *_ in blocks], **stop, **usage}
    return message, [f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events]


def _build_ollama_reply(request, content):
    answer = content.answer
    extra = {"thinking": answer.thinking} if answer.thinking else {}
    if content.calls:
        extra["tool_calls"] = [
            {"function": {"name": name, "arguments": _parse_json(args, args)}} for _, name, args in content.calls
        ]
    end = {"done": True, "done_reason": "length" if content.is_truncated else "stop"}
    if answer.usage:
        end |= {"prompt_eval_count": content.input_tokens, "eval_count": content.output_tokens}
    if answer.logprobs and request.body.get("logprobs"):
        end["logprobs"] = _build_logprobs(answer)
    parts = [{"content": "", **extra}, *({"content": half} for half in _split_in_half(content.text))]
    lines = [{"message": {"role": "assistant", **part}, "done": False} for part in parts]
    lines.append({"message": {"role": "assistant", "content": ""}, **end})
    whole = {"message": {"role": "assistant", "content": content.text, **extra}, **end}
    return whole, [json.dumps(line) + "\n" for line in lines]


def _parse_json(text, default):
    try:
        return json.loads(text)
    except ValueError:
        return default
