"""LangGraph with its SQLite checkpointer and its default durability. Fan-outs use `Send`; the agent is LangChain's."""

import operator
from typing import Annotated, TypedDict

import operations
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import END, START, StateGraph
from langgraph.types import Send

CONFIG = {
    "configurable": {"thread_id": "bench"},
    "recursion_limit": 100_000,
    "max_concurrency": operations.MAX_CONCURRENCY,
}


class ValueState(TypedDict):
    value: int | str


class ValuesState(TypedDict):
    values: Annotated[list, operator.add]


def _create_model():
    from langchain_openai import ChatOpenAI  # only the workloads that call a model pay for the import

    return ChatOpenAI(model=operations.MODEL)


def _run_graph(graph: StateGraph, state: dict) -> dict:
    with SqliteSaver.from_conn_string(operations.STORE_PATH) as saver:
        return graph.compile(checkpointer=saver).invoke(state, CONFIG)


def _build_map_graph(node, size: int) -> StateGraph:
    graph = StateGraph(ValuesState).add_node("one", node)
    return graph.add_conditional_edges(START, lambda _: [Send("one", {"value": value}) for value in range(size)])


def create_store(size: int) -> None:
    with SqliteSaver.from_conn_string(operations.STORE_PATH) as saver:
        saver.setup()


def run_single_call(size: int) -> str:
    def call_model(state: ValueState) -> ValueState:
        return {"value": _create_model().invoke(operations.build_add_prompt(state["value"])).content}

    return _run_graph(StateGraph(ValueState).add_node("ask", call_model).add_edge(START, "ask"), {"value": size})[
        "value"
    ]


def run_chain(size: int) -> int:
    def increment_value(state: ValueState) -> ValueState:
        return {"value": operations.add_one(state["value"])}

    graph = StateGraph(ValueState).add_node("step", increment_value).add_edge(START, "step")
    graph.add_conditional_edges("step", lambda state: END if state["value"] == size else "step")
    return _run_graph(graph, {"value": 0})["value"]


def run_fan_out(size: int) -> list:
    return _run_graph(
        _build_map_graph(lambda state: {"values": [operations.add_one(state["value"])]}, size), {"values": []}
    )["values"]


async def run_concurrent_calls(size: int) -> list:
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

    model = _create_model()

    async def call_model(state: ValueState) -> ValuesState:
        return {"values": [(await model.ainvoke(operations.build_add_prompt(state["value"]))).content]}

    async with AsyncSqliteSaver.from_conn_string(operations.STORE_PATH) as saver:
        return (await _build_map_graph(call_model, size).compile(checkpointer=saver).ainvoke({"values": []}, CONFIG))[
            "values"
        ]


def run_agent(size: int) -> str:
    from langchain.agents import create_agent

    with SqliteSaver.from_conn_string(operations.STORE_PATH) as saver:
        graph = create_agent(_create_model(), tools=[operations.add_one], checkpointer=saver)
        return graph.invoke({"messages": operations.build_agent_prompt(size)}, CONFIG)["messages"][-1].content


operations.run_selected_workload(
    create_store=create_store,
    single_call=run_single_call,
    chain=run_chain,
    fan_out=run_fan_out,
    concurrent_calls=run_concurrent_calls,
    agent=run_agent,
)
