"""`mock/echo`: the same answer to the same request, with no network. It tests a workflow's structure."""

import re
from typing import Any

import msgspec

from nika.language.values import to_json
from nika.models.call_errors import build_call_error
from nika.models.messages import Reply, Request, ToolCall, ToolDefinition, Usage


def build_reply(request: Request) -> Reply:
    """Return the mock's reply to `request`. `mock/text` calls no tool, and `mock/mock-error` raises NIKA-INFER-001."""
    if request.model == "mock/mock-error":
        raise build_call_error(request.model, "this model always fails.", unbilled=True)
    if request.model == "mock/script":
        return _build_scripted_reply(request)
    prompt = next((message.text for message in reversed(request.messages) if message.role == "user"), "")
    is_text_only = request.model == "mock/text"
    echo = f"mock({'text' if is_text_only else 'echo'}) · {prompt}"
    text = echo if request.schema is None else to_json(_build_example(request.schema)).decode()
    usage = _estimate_usage(request, text)
    tool = None if is_text_only else _select_tool(request)
    if tool is None:
        return Reply(text=text, usage=usage)
    example = _build_example({"type": "object", **tool.parameters})
    args = {name: example[name] for name in tool.parameters.get("required", ()) if name in example}
    if tool.name == "nika:done":
        has_result_schema = tool.parameters.get("properties", {}).get("result", {}).keys() - {"description"}
        args["result"] = example["result"] if has_result_schema else text
    return Reply(calls=(ToolCall(f"call_{len(request.messages)}_0", tool.name, args),), usage=usage)


def _build_scripted_reply(request: Request) -> Reply:
    """Make one call a turn, from the lines `call TOOL ARGUMENTS` of the first prompt. Then answer with their number."""
    prompt = next((message.text for message in request.messages if message.role == "user"), "")
    steps = re.findall(r"(?m)^call (\S+) (\{.*)$", prompt)
    turn = sum(message.role == "assistant" for message in request.messages)
    if turn >= len(steps):
        text = f"mock(script) · made {len(steps)} scripted calls"
        return Reply(text=text, usage=_estimate_usage(request, text))
    tool, arguments = steps[turn]
    try:
        call = ToolCall(f"call_{len(request.messages)}_0", tool, msgspec.json.decode(arguments))
    except msgspec.DecodeError as error:
        raise build_call_error(request.model, f"the arguments of `{tool}`: {error}.", unbilled=True) from None
    return Reply(calls=(call,), usage=_estimate_usage(request, arguments))


def _estimate_usage(request: Request, text: str) -> Usage:
    input_tokens = sum(len(message.text) for message in request.messages) // 4 + 1
    output_tokens = len(text) // 4 + 1
    return Usage(input_tokens, min(output_tokens, request.max_tokens or output_tokens))


def _select_tool(request: Request) -> ToolDefinition | None:
    """Return the first tool until a call of it succeeds; then `nika:done`, if the request has it."""
    if request.tools and not any(message.role == "tool" and not message.failed for message in request.messages):
        return request.tools[0]
    return next((tool for tool in request.tools if tool.name == "nika:done"), None)


def _build_example(schema: dict[str, Any]) -> Any:
    from nika.language.schema_examples import generate_example

    return generate_example(schema)
