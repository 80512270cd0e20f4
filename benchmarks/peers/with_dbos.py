"""DBOS on its default SQLite system database. Fan-outs gather async steps, with no queue."""

import asyncio

import operations
from dbos import DBOS

add_one = DBOS.step()(operations.add_one)
send_chat = DBOS.step()(operations.send_chat)
add_one_with_model = DBOS.step()(operations.add_one_with_model)
execute_tool_call = DBOS.step()(operations.execute_tool_call)


@DBOS.step()
async def add_one_async(value: int) -> int:
    return operations.add_one(value)


def create_store(size: int) -> None:
    """Do nothing: `DBOS.launch` has already created the tables."""


@DBOS.workflow()
def run_single_call(size: int) -> str:
    return send_chat(operations.build_add_prompt(size))["content"]


@DBOS.workflow()
def run_chain(size: int) -> int:
    value = 0
    for _ in range(size):
        value = add_one(value)
    return value


@DBOS.workflow()
async def run_fan_out(size: int) -> list:
    return await asyncio.gather(*map(add_one_async, range(size)), return_exceptions=True)


@DBOS.workflow()
async def run_concurrent_calls(size: int) -> list:
    return await asyncio.gather(*map(add_one_with_model, range(size)), return_exceptions=True)


@DBOS.workflow()
def run_agent(size: int) -> str:
    messages = operations.build_agent_prompt(size)
    while "tool_calls" in (message := send_chat(messages, tools=operations.TOOLS)):
        messages += [message, *map(execute_tool_call, message["tool_calls"])]
    return message["content"]


DBOS(config={"name": "bench", "system_database_url": f"sqlite:///{operations.STORE_PATH}", "enable_otlp": False})
DBOS.launch()
operations.run_selected_workload(
    create_store=create_store,
    single_call=run_single_call,
    chain=run_chain,
    fan_out=run_fan_out,
    concurrent_calls=run_concurrent_calls,
    agent=run_agent,
)
