"""The safety laws through loops, inline workflows, "no" branches and questions that answer with text."""

import pytest
from support.auditing import (
    audit_tasks,
    bind_outputs,
    list_errors,
    list_hinted_tasks,
    make_exec,
    make_infer,
    make_invoke,
    make_template,
)

pytestmark = pytest.mark.usefixtures("working_directory")

PUBLIC_PERMITS = {"tools": ["nika:*", "mcp:**"], "net": {"http": ["a.example"]}, "exec": ["make"]}
PRIVATE_PERMITS = {**PUBLIC_PERMITS, "fs": {"read": ["./**"], "write": ["./**"]}}
SECRETS = {"key": {"source": "env", "key": "KEY", "egress": [{"to": "nika:fetch"}]}}
FETCH = make_invoke("fetch", url="https://a.example/")
SIGNED_FETCH = make_invoke("fetch", url="https://a.example/", headers={"x": make_template("secrets.key")})
ASK = make_invoke("prompt", message="Go?")
ACT = make_exec("make")


def make_inline(tasks, **outputs):
    return {"invoke": {"tasks": tasks, "outputs": {name: make_template(value) for name, value in outputs.items()}}}


def make_loop(until=None, **keys):
    return {"loop": {"max_iterations": 3, **({"until": make_template(until)} if until else {}), **keys}}


def make_send(expression):
    return make_invoke("notify", target="https://a.example/", message=make_template(expression))


def make_when(condition):
    return {"when": make_template(condition)}


def bind_values(**expressions):
    return {"with": {name: make_template(expression) for name, expression in expressions.items()}}


@pytest.mark.parametrize("entry, is_leak", [("page", True), ("older", True), ("status", False)])
def test_secret_reaches_a_sink_in_a_later_iteration(entry, is_leak):
    body = make_inline(
        {"get": SIGNED_FETCH, "think": make_infer(make_template(f"loop.previous.{entry}"))},
        page="tasks.get.output",
        older="loop.previous.page",
        status="tasks.get.status",
    )
    report = audit_tasks({"rounds": {**make_loop(), **body}}, permits=PUBLIC_PERMITS, secrets=SECRETS)
    assert list_errors(report) == [("SEC-006", "think")] * is_leak


@pytest.mark.parametrize(
    "caller_keys, expression",
    [
        ({}, "secrets.key"),
        (bind_values(key="secrets.key"), "with.key"),
        ({"for_each": {"items": [make_template("secrets.key")]}}, "item"),
        (make_loop(initial=make_template("secrets.key")), "loop.previous"),
    ],
)
def test_secret_is_checked_at_its_sink_inside_nested_inline_workflows(caller_keys, expression):
    def audit_sink(sink):
        call = {**caller_keys, **make_inline({"inner": make_inline({"sink": sink})})}
        return list_errors(audit_tasks({"call": call}, permits=PUBLIC_PERMITS, secrets=SECRETS))

    assert audit_sink(make_infer(make_template(expression))) == [("SEC-006", "sink")]
    assert audit_sink(make_invoke("fetch", url="https://a.example/", headers={"x": make_template(expression)})) == []


@pytest.mark.parametrize("entry, expected_errors", [("page", [("SEC-007", None)]), ("status", [])])
def test_secret_leaves_an_inline_workflow_through_one_output(entry, expected_errors):
    call = make_inline({"get": SIGNED_FETCH}, page="tasks.get.output", status="tasks.get.status")
    outputs = {"result": make_template(f"tasks.call.output.{entry}")}
    report = audit_tasks({"call": call}, permits=PUBLIC_PERMITS, secrets=SECRETS, outputs=outputs)
    assert list_errors(report) == expected_errors


@pytest.mark.parametrize(
    "tasks",
    [
        {"send": {**make_loop(), **make_invoke("fetch", url="https://a.example/?q=" + make_template("loop.previous"))}},
        {
            "call": {
                **make_loop(),
                **make_inline({"send": make_send("loop.previous.x"), "get": FETCH}, x="tasks.get.output"),
            }
        },
        {"get": FETCH, "call": {**bind_outputs(x="get"), **make_inline({"send": make_send("with.x")})}},
        {
            "call": make_inline({"get": FETCH}, x="tasks.get.output"),
            "send": {**bind_outputs(result="call"), **make_send("with.result.x")},
        },
    ],
)
def test_untrusted_content_crosses_iterations_and_inline_workflows(tasks):
    assert list_errors(audit_tasks(tasks, permits=PRIVATE_PERMITS)) == [("SEC-009", "send")]


@pytest.mark.parametrize("condition, is_gated", [("with.go == true", True), ("with.go == false", False)])
def test_gate_controls_a_task_across_an_inline_boundary(condition, is_gated):
    send = {**make_when(condition), **make_send("with.x")}
    gate_outside = {
        "get": FETCH,
        "ask": ASK,
        "call": {**bind_outputs(x="get", go="ask"), **make_inline({"send": send})},
    }
    gate_inside = {
        "get": FETCH,
        "call": make_inline({"ask": ASK}, ok="tasks.ask.output"),
        "send": {**bind_values(x="tasks.get.output", go="tasks.call.output.ok"), **send},
    }
    for tasks in (gate_outside, gate_inside):
        assert list_errors(audit_tasks(tasks, permits=PRIVATE_PERMITS)) == [("SEC-009", "send")] * (not is_gated)


@pytest.mark.parametrize(
    "until, call_keys, expected_codes",
    [
        ("loop.output.ok", {}, set()),
        ("loop.output.ok || loop.index == 2", {}, {"SEC-009", "SEC-014"}),
        ("loop.output.ok", {"on_error": {"recover": {"ok": True}}}, {"SEC-009", "SEC-014"}),
        (None, {}, {"SEC-009", "SEC-014"}),
    ],
)
def test_loop_that_repeats_until_a_yes_is_a_gate(until, call_keys, expected_codes):
    review = {**make_loop(until), **call_keys, **make_inline({"ask": ASK}, ok="tasks.ask.output")}
    send = {"after": {"review": "success"}, **bind_outputs(x="get"), **make_send("with.x")}
    report = audit_tasks({"get": FETCH, "review": review, "send": send}, permits=PRIVATE_PERMITS)
    assert {code for code, _ in list_errors(report)} == expected_codes


@pytest.mark.parametrize(
    "until, act_keys, is_valid",
    [
        (None, {}, False),
        ("loop.index == 2", {}, False),
        ("!loop.output.ok", {}, True),
        ("loop.output.ok", {}, True),
        (None, make_when("loop.previous.ok == true"), True),
    ],
)
def test_effect_before_a_gate_follows_it_in_the_next_iteration(until, act_keys, is_valid):
    body = make_inline(
        {"act": {**act_keys, **ACT}, "ask": {"after": {"act": "terminal"}, **ASK}}, ok="tasks.ask.output"
    )
    report = audit_tasks({"rounds": {**make_loop(until, initial={"ok": True}), **body}}, permits=PUBLIC_PERMITS)
    assert list_errors(report) == [("SEC-014", "act")] * (not is_valid)


def test_denial_crosses_an_inline_boundary_unless_it_is_tested():
    inward = {"ask": ASK, "call": {**bind_outputs(go="ask"), **make_inline({"act": ACT})}}
    outward = {"call": make_inline({"ask": ASK}), "act": {"after": {"call": "success"}, **ACT}}
    for tasks in (inward, outward):
        assert list_errors(audit_tasks(tasks, permits=PUBLIC_PERMITS)) == [("SEC-014", "act")]
    tested = make_inline({"ask": ASK, "inner": {**bind_outputs(go="ask"), **make_when("with.go == true"), **ACT}})
    assert audit_tasks({**outward, "call": {**make_loop(), **tested}}, permits=PUBLIC_PERMITS).valid


@pytest.mark.parametrize("condition", ["with.go == false", "!with.go", "with.go != true", "!with.go && inputs.x"])
def test_effect_on_the_no_branch_is_valid(condition):
    tasks = {"ask": ASK, "act": {**bind_outputs(go="ask"), **make_when(condition), **ACT}}
    report = audit_tasks(tasks, permits=PUBLIC_PERMITS, inputs={"x": {"type": "bool"}})
    assert report.valid
    assert list_hinted_tasks(report, "unproven-consent") == []


def test_portable_check_refuses_the_no_branch_without_advising_a_yes():
    tasks = {"ask": ASK, "act": {**bind_outputs(go="ask"), **make_when("!with.go"), **ACT}}
    (error,) = audit_tasks(tasks, permits=PUBLIC_PERMITS, portable=True).errors
    assert (error.code, error.fix) == ("NIKA-SEC-014", "Remove the task, or check without `--portable`.")


@pytest.mark.parametrize(
    "dependency, is_valid",
    [
        ({"after": {"explain": "success"}}, True),
        ({**bind_outputs(x="explain"), **make_when("with.x != null")}, True),
        ({**bind_outputs(x="explain"), "for_each": {"items": make_template("with.x")}}, True),
        (bind_outputs(x="explain"), False),
        ({"after": {"explain": "terminal"}}, False),
    ],
)
def test_dependent_is_on_the_no_branch_only_if_a_yes_stops_it(dependency, is_valid):
    explain = {**bind_outputs(go="ask"), **make_when("!with.go"), **make_invoke("value", value=["declined"])}
    report = audit_tasks({"ask": ASK, "explain": explain, "act": {**dependency, **ACT}}, permits=PUBLIC_PERMITS)
    assert list_errors(report) == [("SEC-014", "act")] * (not is_valid)


def test_no_branch_gets_no_credit_from_the_gate_before_it():
    send = {**bind_outputs(go="ask", x="ask"), **make_when("!with.go"), **make_send("with.x")}
    ask = {**bind_outputs(x="page"), **make_invoke("prompt", message=make_template("with.x"))}
    report = audit_tasks({"page": FETCH, "ask": ask, "send": send}, permits=PRIVATE_PERMITS)
    assert list_errors(report) == [("SEC-009", "send")]


@pytest.mark.parametrize("portable", [False, True])
@pytest.mark.parametrize(
    "condition, is_gated",
    [
        ("with.answer == 'send'", True),
        ("with.copy == 'send'", True),
        ("with.answer in ['send', 'drop']", False),
        ("with.answer != null", False),
        ("inputs.x == true", False),
    ],
)
def test_choice_is_a_gate_only_if_the_task_tests_it(condition, is_gated, portable):
    agent = {"agent": {"prompt": "x", "tools": ["nika:read", "nika:fetch"]}}
    tasks = {
        "ask": make_invoke("prompt", message="Which?", mode="choice", choices=["send", "drop"]),
        "copy": {**bind_outputs(x="ask"), **make_invoke("jq", input=make_template("with.x"), expression=".")},
        "act": {**bind_outputs(answer="ask", copy="copy"), **make_when(condition), **agent},
    }
    report = audit_tasks(tasks, permits=PRIVATE_PERMITS, inputs={"x": {"type": "bool"}}, portable=portable)
    assert list_errors(report) == [("SEC-009", "act")] * (not is_gated)


@pytest.mark.parametrize(
    "expression, is_untrusted",
    [("tasks.think.error.message", True), ("tasks.get.status", True), ("tasks.get.error.code", False)],
)
def test_error_text_and_status_are_untrusted_in_the_specification(expression, is_untrusted):
    tasks = {"get": FETCH, "think": make_infer("x"), "send": {**bind_values(x=expression), **make_send("with.x")}}
    assert (
        list_errors(audit_tasks(tasks, permits=PRIVATE_PERMITS, portable=True)) == [("SEC-009", "send")] * is_untrusted
    )
    assert list_hinted_tasks(audit_tasks(tasks, permits=PRIVATE_PERMITS), "not-portable") == ["send"] * is_untrusted


@pytest.mark.parametrize("items, is_valid", [("with.go ? [1] : []", True), ("[with.go]", False)])
def test_fan_out_that_is_empty_after_a_no_is_valid(items, is_valid):
    act = {**bind_outputs(go="ask"), "for_each": {"items": make_template(items)}, **ACT}
    assert list_errors(audit_tasks({"ask": ASK, "act": act}, permits=PUBLIC_PERMITS)) == [("SEC-014", "act")] * (
        not is_valid
    )


def test_program_follows_the_network_in_the_next_iteration():
    body = make_inline({"act": ACT, "get": {"after": {"act": "success"}, **FETCH}})
    assert audit_tasks({"rounds": body}, permits=PUBLIC_PERMITS).valid
    assert list_errors(audit_tasks({"rounds": {**make_loop(), **body}}, permits=PUBLIC_PERMITS)) == [
        ("SEC-015", "rounds")
    ]


@pytest.mark.parametrize(
    "repetition, is_valid",
    [
        (make_loop(), True),
        ({"for_each": {"items": [1, 2], "max_parallel": 1}}, True),
        ({"for_each": {"items": [1, 2], "max_parallel": 2}}, False),
        ({"for_each": {"items": [1, 2]}, **make_loop()}, False),
    ],
)
@pytest.mark.parametrize("path", ["./out/a", make_template("inputs.path")])
@pytest.mark.parametrize("is_inline", [False, True])
def test_sequential_writes_to_one_file_are_valid(repetition, is_valid, path, is_inline):
    write = make_invoke("write", path=path, content="")
    tasks = {"save": {**repetition, **(make_inline({"inner": write}) if is_inline else write)}}
    report = audit_tasks(tasks, permits=PRIVATE_PERMITS, inputs={"path": {"type": "string"}})
    assert list_errors(report) == [("SEC-012", "save")] * (not is_valid)
