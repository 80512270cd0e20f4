"""Burr with its SQLite persisters. Fan-outs are async `MapStates`, whose items inherit the persister by default."""

import operations
from burr.core import ApplicationBuilder, State, action, default, expr, when
from burr.core.persistence import SQLitePersister


def create_store(size: int) -> None:
    _open_store().cleanup()


def _open_store() -> SQLitePersister:
    store = SQLitePersister(db_path=operations.STORE_PATH)
    store.initialize()
    return store


@action(reads=[], writes=[])
def finish_run(state: State) -> State:
    return state


def _configure_application(actions: dict, transitions: list, state: dict, store: object) -> ApplicationBuilder:
    return (
        ApplicationBuilder()
        .with_actions(**actions, end=finish_run)
        .with_transitions(*transitions)
        .with_state(**state)
        .with_entrypoint(next(iter(actions)))
        .with_identifiers(app_id="bench", partition_key="bench")
        .with_state_persister(store)
    )


def _run_application(actions: dict, transitions: list, **state: object) -> State:
    return _configure_application(actions, transitions, state, _open_store()).build().run(halt_before=["end"])[2]


def run_single_call(size: int) -> str:
    @action(reads=[], writes=["answer"])
    def call_model(state: State) -> State:
        return state.update(answer=operations.send_chat(operations.build_add_prompt(size))["content"])

    return _run_application({"ask": call_model}, [("ask", "end")])["answer"]


def run_chain(size: int) -> int:
    @action(reads=["value"], writes=["value"])
    def increment_value(state: State) -> State:
        return state.update(value=operations.add_one(state["value"]))

    return _run_application(
        {"step": increment_value}, [("step", "end", when(value=size)), ("step", "step", default)], value=0
    )["value"]


async def _map_items(operation, size: int) -> list:
    from burr.core.parallelism import MapStates
    from burr.integrations.persisters.b_aiosqlite import AsyncSQLitePersister

    @action(reads=["value"], writes=["value"])
    async def process_item(state: State) -> State:
        return state.update(value=await operation(state["value"]))

    class MapItems(MapStates):
        reads, writes = [], ["values"]

        def is_async(self) -> bool:
            return True

        def action(self, state, inputs):
            return process_item

        def states(self, state, context, inputs):
            return (state.update(value=value) for value in range(size))

        async def reduce(self, state, states):
            return state.update(values=[item["value"] async for item in states])

    async with AsyncSQLitePersister.from_values(db_path=operations.STORE_PATH) as store:
        await store.initialize()
        application = await _configure_application({"each": MapItems()}, [("each", "end")], {}, store).abuild()
        return (await application.arun(halt_before=["end"]))[2]["values"]


def run_fan_out(size: int):
    async def add_one(value: int) -> int:
        return operations.add_one(value)

    return _map_items(add_one, size)


def run_concurrent_calls(size: int):
    return _map_items(operations.add_one_with_model, size)


def run_agent(size: int) -> str:
    @action(reads=["messages"], writes=["messages"])
    def call_model(state: State) -> State:
        return state.append(messages=operations.send_chat(state["messages"], tools=operations.TOOLS))

    @action(reads=["messages"], writes=["messages"])
    def execute_tools(state: State) -> State:
        return state.extend(
            messages=[operations.execute_tool_call(call) for call in state["messages"][-1]["tool_calls"]]
        )

    transitions = [("think", "act", expr("'tool_calls' in messages[-1]")), ("think", "end", default), ("act", "think")]
    return _run_application(
        {"think": call_model, "act": execute_tools}, transitions, messages=operations.build_agent_prompt(size)
    )["messages"][-1]["content"]


operations.run_selected_workload(
    create_store=create_store,
    single_call=run_single_call,
    chain=run_chain,
    fan_out=run_fan_out,
    concurrent_calls=run_concurrent_calls,
    agent=run_agent,
)
