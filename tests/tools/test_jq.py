import asyncio
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.builtins import Builtins
from support.processes import is_running

from nika.errors import NikaError
from nika.language.jq import find_program_error
from nika.language.values import Bytes
from nika.tools.jq import evaluate_extracts

call = Builtins(started_ns=1_700_000_000_500_000_000)
INFINITE_LOOP = "until(false; .)"


def get_worker_pids(parent):
    children = [
        pid for task in Path(f"/proc/{parent}/task").iterdir() for pid in (task / "children").read_text().split()
    ]
    return {int(pid) for pid in children if b"jq/worker.py" in Path(f"/proc/{pid}/cmdline").read_bytes()}


@pytest.mark.parametrize(
    ("expression", "value", "expected_result"),
    [
        ('.a[-1]."b c"', {"a": [0, {"b c": 7}]}, 7),
        (".a.b[3]", {}, None),
        ("map(.n) | add  # a comment", [{"n": 1}, {"n": 2.5}], 3.5),
        ("{id}", {"id": 2**70 + 1}, {"id": 2**70 + 1}),
        ("fromjson | .id", '{"id": 9007199254740993}', 9007199254740993),
        ("[now, (now | todate)]", None, [1_700_000_000.5, "2023-11-14T22:13:20Z"]),
        ("[leaf_paths]", {"a": {"b": 1}}, [["a", "b"]]),
        ('def env: "mine"; [env, .input, "$ENV"]', {"input": 1}, ["mine", 1, "$ENV"]),
        ("{file: .[0]}", [Bytes(b"\xff")], {"file": Bytes(b"\xff")}),
        ('. + "é"', "😀" * 300_000, "😀" * 300_000 + "é"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_program_result(expression, value, expected_result):
    assert find_program_error(expression) is None
    assert call("jq", expression=expression, input=value) == expected_result


@settings(derandomize=True, max_examples=100, deadline=None)
@given(
    st.lists(st.sampled_from([".a", '."b"', '.["a"]', ".[0]", "[-1]", "[2]"]), max_size=2).map("".join),
    st.recursive(
        st.none() | st.integers(0, 3) | st.just("ab"),
        lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("ab"), inner),
    ),
)
def test_plain_path_matches_libjq(steps, value):
    def get_outcome(expression):
        try:
            return call("jq", expression=expression, input={"a": value})
        except NikaError as error:
            return error.message

    assert get_outcome(f".a{steps}") == get_outcome(f"(.a{steps})")


@pytest.mark.parametrize(
    "expression",
    ["env.HOME", "$ENV.HOME", r'"\($ENV)"', "{$ENV}", "input", "[inputs]", 'import "a" as $a; $a', 'include "a"; .'],
)
def test_program_cannot_access_its_environment(expression):
    assert "sees only its input" in find_program_error(expression)
    assert "sees only its input" in call.get_error("jq", expression=expression)


@pytest.mark.parametrize(
    ("expression", "value", "expected_message"),
    [
        (".a.b", {"a": "text"}, "Cannot index string"),
        (".a", '{"a": 1}', "fromjson"),
        (".[]", [], "no value"),
        ("repeat(1)", None, "several values"),
        ("1 +\n(2 |", None, "line 2"),
        ('error("why")', None, "why"),
        ("", None, "empty"),
        ("reduce range(20000) as $n (0; [.])", None, "nested too deeply"),
        (".[500000000] = 1 | length", None, "memory limit"),
    ],
)
def test_failing_program_reports_cause_and_worker_recovers(expression, value, expected_message):
    failure = call.get_error("jq", expression=expression, input=value)
    assert "NIKA-BUILTIN-JQ-001" in failure
    assert expected_message in failure
    assert call("jq", expression=". + 1", input=1) == 2


def test_check_does_not_evaluate_program():
    assert find_program_error(INFINITE_LOOP) is None
    assert find_program_error("[" + ", ".join(['"x" * 2000000000'] * 500) + "]") is None


def test_extract_errors_use_extract_codes():
    def run_extracts(**programs):
        return asyncio.run(evaluate_extracts({"programs": programs, "input": {"a": [1, 2]}}, call.context))

    assert run_extracts(first=".a[0]", sum=".a | add") == {"first": 1, "sum": 3}
    with pytest.raises(NikaError, match=r"VAR-002: `extract\.each`"):
        run_extracts(each=".a[]")
    with pytest.raises(NikaError, match=r"VAR-004: `extract\.wrong`"):
        run_extracts(wrong=".a.b")


def test_infinite_program_is_killed_and_blocks_no_other_call():
    async def run_scenario():
        await call.call_async("jq", expression=". + 1")
        infinite_task = asyncio.create_task(call.call_async("jq", expression=INFINITE_LOOP))
        await asyncio.sleep(0)
        assert await asyncio.gather(*(call.call_async("jq", expression=". * 2", input=n) for n in range(200))) == [
            *range(0, 400, 2)
        ]
        pids_before_cancel = get_worker_pids(os.getpid())
        infinite_task.cancel()
        await asyncio.wait([infinite_task])
        assert len(pids_before_cancel - get_worker_pids(os.getpid())) == 1

    asyncio.run(run_scenario())


def test_worker_is_reused_across_loops_and_replaced_when_dead():
    call("jq", expression=". + 1")
    original_pids = get_worker_pids(os.getpid())
    with ThreadPoolExecutor(4) as threads:
        assert threads.submit(call, "jq", expression=". + 1", input=1).result() == 2
        assert get_worker_pids(os.getpid()) == original_pids
        assert [*threads.map(lambda n: call("jq", expression=". + 1", input=n), range(50))] == [*range(1, 51)]
    for pid in get_worker_pids(os.getpid()):
        os.kill(pid, signal.SIGKILL)
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
    assert call("jq", expression=". + 1", input=1) == 2


def test_busy_worker_exits_when_engine_is_killed():
    program = f"""if True:
        import asyncio
        from support.builtins import Builtins
        async def main():
            await Builtins().call_async("jq", expression=". + 1")
            endless = asyncio.create_task(Builtins().call_async("jq", expression="{INFINITE_LOOP}"))
            await asyncio.sleep(0.1)
            print(flush=True)
            await endless
        asyncio.run(main())
    """
    with subprocess.Popen(
        [sys.executable, "-c", program], cwd=Path(__file__).parents[1], stdout=subprocess.PIPE
    ) as engine:
        engine.stdout.readline()
        worker_pids = get_worker_pids(engine.pid)
        engine.kill()
    (worker,) = worker_pids
    for _ in range(1000):
        if not is_running(worker):
            return
        time.sleep(0.01)
    os.kill(worker, signal.SIGKILL)
    pytest.fail("the worker is still running")


def test_consecutive_slow_calls_do_not_starve_queued_call():
    async def run_scenario():
        finished = []

        async def run_slow_calls():
            for _ in range(5):
                finished.append(await call.call_async("jq", expression="[range(50000)] | length"))

        async def run_fast_call():
            finished.append(await call.call_async("jq", expression="1 + 1"))

        await asyncio.gather(run_slow_calls(), run_fast_call())
        return finished

    assert asyncio.run(run_scenario()).index(2) <= 1


def test_batched_calls_fail_independently():
    async def get_outcome(expression, value):
        try:
            return await call.call_async("jq", expression=expression, input=value)
        except NikaError as error:
            return error.message

    async def run_scenario(infinite_index):
        for _ in range(20):  # only calls that follow a fast one are batched
            await get_outcome(". + 1", 0)
        calls = [(". + 1", number) for number in range(100)]
        calls[infinite_index], calls[50] = (INFINITE_LOOP, 0), ("error", "a\0b")
        tasks = [asyncio.ensure_future(get_outcome(*arguments)) for arguments in calls]
        infinite_task = tasks.pop(infinite_index)
        await asyncio.sleep(0)
        tasks.pop(70).cancel()
        results = await asyncio.gather(*tasks)
        infinite_task.cancel()
        await asyncio.wait([infinite_task])
        return results

    for infinite_index in 0, 7, 99:
        results = asyncio.run(run_scenario(infinite_index))
        expected = [number + 1 for number in range(100) if number != infinite_index]
        del expected[70]
        assert results.pop(expected.index(51)).startswith("jq: a")
        assert results == [number for number in expected if number != 51]
