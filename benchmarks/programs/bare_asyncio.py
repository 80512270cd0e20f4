"""The baseline: each workload in plain asyncio, with no checks. Only the chain is logged, one hashed line per step.

python bare_asyncio.py WORKLOAD SIZE
"""

import asyncio
import hashlib
import json
import os
import sys


class ModelClient:
    """A chat client on one keep-alive connection."""

    streams = None

    async def send_chat(self, messages: list, **options: object) -> dict:
        host, port = os.environ["OPENAI_BASE_URL"].split("/")[2].split(":")
        reader, writer = self.streams = self.streams or await asyncio.open_connection(host, port)
        body = json.dumps({"model": "bench", "messages": messages, **options}).encode()
        writer.write(b"POST /v1/chat/completions HTTP/1.1\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))
        headers = await reader.readuntil(b"\r\n\r\n")
        return json.loads(await reader.readexactly(int(headers.split()[-1])))["choices"][0]["message"]

    async def add_one(self, value: int) -> str:
        return (await self.send_chat([{"role": "user", "content": f"Add one to {value}."}]))["content"]


async def add_one(value: int) -> int:
    return value + 1


async def run_single_call(size: int) -> str:
    return await ModelClient().add_one(size)


async def run_chain(size: int) -> int:
    value, previous_hash = 0, ""
    with open("trace.ndjson", "wb", buffering=0) as trace:
        for step in range(size):
            value = await asyncio.create_task(add_one(value))
            line = json.dumps({"step": step, "value": value, "previous": previous_hash}).encode()
            trace.write(line + b"\n")
            previous_hash = hashlib.sha256(line).hexdigest()
        os.fsync(trace.fileno())
    return value


async def run_fan_out(size: int) -> list[int]:
    return await asyncio.gather(*map(add_one, range(size)))


async def run_concurrent_calls(size: int) -> list[str]:
    answers, pending_values = [""] * size, iter(range(size))

    async def run_worker(model: ModelClient) -> None:
        for value in pending_values:
            answers[value] = await model.add_one(value)

    await asyncio.gather(*(run_worker(ModelClient()) for _ in range(64)))
    return answers


async def run_agent(size: int) -> str:
    model, messages = ModelClient(), [{"role": "user", "content": f"Count to {size - 1}."}]
    tools = [{"type": "function", "function": {"name": "add_one"}}]
    while "tool_calls" in (message := await model.send_chat(messages, tools=tools)):
        messages.append(message)
        for tool_call in message["tool_calls"]:
            value = await add_one(**json.loads(tool_call["function"]["arguments"]))
            messages.append({"role": "tool", "tool_call_id": tool_call["id"], "content": str(value)})
    return message["content"]


async def run_processes(size: int) -> list[str]:
    import subprocess

    return [subprocess.check_output(["echo", str(value)], text=True).strip() for value in range(size)]


WORKLOADS = {
    "single_call": run_single_call,
    "chain": run_chain,
    "fan_out": run_fan_out,
    "concurrent_calls": run_concurrent_calls,
    "agent": run_agent,
    "processes": run_processes,
}
workload_name, size_argument = sys.argv[1:]
print(json.dumps({"result": asyncio.run(WORKLOADS[workload_name](int(size_argument)))}))
