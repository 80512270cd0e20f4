"""The operations that every peer's script performs. Each script is run as `python with_NAME.py WORKLOAD SIZE`.

The workload `create_store` only creates the store's tables, so that no timed run includes that.
"""

import asyncio
import inspect
import json
import sys
from collections.abc import Callable
from functools import cache

STORE_PATH = "store.sqlite"
MODEL = "bench"
MAX_CONCURRENCY = 64
_PARAMETERS = {"type": "object", "properties": {"value": {"type": "integer"}}, "required": ["value"]}
TOOLS = [{"type": "function", "function": {"name": "add_one", "description": "Add one.", "parameters": _PARAMETERS}}]


def add_one(value: int) -> int:
    """Add one."""
    return value + 1


def build_add_prompt(value: int) -> list[dict]:
    return [{"role": "user", "content": f"Add one to {value}."}]


def build_agent_prompt(turn_count: int) -> list[dict]:
    return [{"role": "user", "content": f"Count to {turn_count - 1}."}]


@cache
def _get_completions(client_class: str):
    import openai  # only the workloads that call a model pay for the import

    return getattr(openai, client_class)().chat.completions


def send_chat(messages: list[dict], **options: object) -> dict:
    response = _get_completions("OpenAI").create(model=MODEL, messages=messages, **options)
    return response.choices[0].message.model_dump(exclude_none=True)


_semaphore = asyncio.Semaphore(MAX_CONCURRENCY)


async def add_one_with_model(value: int) -> str:
    async with _semaphore:
        response = await _get_completions("AsyncOpenAI").create(model=MODEL, messages=build_add_prompt(value))
    return response.choices[0].message.content


def execute_tool_call(call: dict) -> dict:
    value = add_one(**json.loads(call["function"]["arguments"]))
    return {"role": "tool", "tool_call_id": call["id"], "content": str(value)}


def run_selected_workload(**workloads: Callable[[int], object]) -> None:
    """Run the workload that the command line names, and print its result."""
    workload_name, size = sys.argv[1:]
    result = workloads[workload_name](int(size))
    print(json.dumps({"result": asyncio.run(result) if inspect.iscoroutine(result) else result}))
