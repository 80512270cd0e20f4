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
    write_workflow,
)

pytestmark = pytest.mark.usefixtures("working_directory")


PUBLIC_PERMITS = {"tools": ["nika:*", "mcp:**"], "net": {"http": ["a.example", "b.example"]}, "exec": ["make"]}
PRIVATE_PERMITS = {**PUBLIC_PERMITS, "fs": {"read": ["./**"], "write": ["./**"]}}
FETCH = make_invoke("fetch", url="https://a.example/")
WHEN_APPROVED = {"when": make_template("with.go == true")}


def make_secrets(*egress):
    return {name: {"source": "env", "key": name.upper(), "egress": list(egress)} for name in ("key", "other")}


def make_request(url, header="secrets.key"):
    return make_invoke("fetch", url=url, headers={"x": make_template(header)})


@pytest.mark.parametrize(
    "task, egress, is_valid",
    [
        (make_request("https://a.example/"), {"to": "nika:fetch", "host": "a.example"}, True),
        (
            make_request(f"https://a.example/{make_template('inputs.host')}"),
            {"to": "nika:fetch", "host": "a.example"},
            True,
        ),
        (make_request("https://b.example/"), {"to": "nika:fetch", "host": "a.example"}, False),
        (make_request(f"https://{make_template('inputs.host')}/"), {"to": "nika:fetch", "host": "a.example"}, False),
        (make_request("https://a.example/"), {"to": "exec"}, False),
        (make_invoke("fetch", url=make_template("secrets.key")), {"to": "nika:fetch", "host_from_self": True}, True),
        (
            make_invoke("fetch", url=make_template("secrets.key") + "/x"),
            {"to": "nika:fetch", "host_from_self": True},
            False,
        ),
        (
            make_request(make_template("secrets.key"), "secrets.other"),
            {"to": "nika:fetch", "host_from_self": True},
            False,
        ),
        (
            {"for_each": {"items": [make_template("secrets.key")]}, **make_exec("make", make_template("item"))},
            {"to": "infer"},
            False,
        ),
        (make_invoke("gate", input=make_template("secrets.key"), question="Fine?"), {"to": "infer"}, True),
        (make_invoke("gate", input=make_template("secrets.key"), question="Fine?"), {"to": "agent"}, False),
        ({"when": make_template("secrets.key != ''"), **make_exec("make")}, {"to": "infer"}, True),
    ],
)
def test_secret_flows_only_to_its_egress(task, egress, is_valid):
    inputs = {"host": {"type": "string", "default": "a.example"}}
    report = audit_tasks({"a": task}, permits=PUBLIC_PERMITS, secrets=make_secrets(egress), inputs=inputs)
    assert set(list_errors(report)) == (set() if is_valid else {("SEC-006", "a")})


def test_leak_error_shows_flow_and_egress_fix():
    tasks = {
        "call": make_request("https://a.example/"),
        "sum": {**bind_outputs(page="call"), **make_infer(make_template("with.page"))},
    }
    outputs = {
        "raw": make_template("tasks.call.output"),
        "ok": make_template("tasks.call.status"),
        "sum": make_template("tasks.sum.output"),
    }
    report = audit_tasks(tasks, permits=PUBLIC_PERMITS, secrets=make_secrets({"to": "nika:fetch"}), outputs=outputs)
    assert list_errors(report) == [("SEC-007", None), ("SEC-006", "sum")]
    assert report.errors[1].detail.endswith("secrets.key → tasks.call.output → with.page → infer")
    assert '{to: "infer"}' in report.errors[1].fix


@pytest.mark.parametrize("reference", ["tasks.a.output", "group.all"])
def test_taint_propagates_through_recovery_and_groups(reference):
    tasks = {
        "a": {"group": "all", "on_error": {"recover": make_template("secrets.key")}, **make_infer("x")},
        "b": {"with": {"x": make_template(reference)}, **make_exec("make", make_template("with.x"))},
    }
    assert list_errors(audit_tasks(tasks, permits=PUBLIC_PERMITS, secrets=make_secrets())) == [("SEC-006", "b")]


def make_relay_tasks(**task_keys):
    """Return tasks that fetch a page, summarize it, and send the summary."""
    return {
        "page": FETCH,
        "sum": {**bind_outputs(page="page"), **make_infer(make_template("with.page"))},
        "post": {
            **bind_outputs(text="sum"),
            **make_invoke("notify", target="https://b.example/", message=make_template("with.text")),
            **task_keys,
        },
    }


def test_trifecta_requires_all_three_conditions_and_a_flow():
    report = audit_tasks(make_relay_tasks(), permits=PRIVATE_PERMITS)
    assert list_errors(report) == [("SEC-009", "post")]
    assert "page → sum → post" in report.errors[0].detail
    assert audit_tasks(make_relay_tasks(), permits=PUBLIC_PERMITS).valid
    constant_message = make_invoke("notify", target="https://b.example/", message="It changed")
    assert audit_tasks(
        make_relay_tasks(when=make_template("with.text != ''"), **constant_message), permits=PRIVATE_PERMITS
    ).valid


@pytest.mark.parametrize(
    "question, task_keys, condition, is_gated",
    [
        ({}, {}, "with.go == true", True),
        ({"risk": "high"}, {}, "with.go == true", True),
        ({"risk": "low"}, {}, "with.go == true", False),
        ({"default": True}, {}, "with.go == true", False),
        ({}, {"on_error": {"recover": True}}, "with.go == true", False),
        ({}, {"when": make_template("inputs.ask == true")}, "with.go == true", True),
        ({}, {"when": make_template("inputs.ask == true")}, "with.go != false", False),
    ],
)
def test_only_human_approval_gates_trifecta(question, task_keys, condition, is_gated):
    tasks = make_relay_tasks(when=make_template(condition), **bind_outputs(text="sum", go="ask"))
    tasks["ask"] = {
        **bind_outputs(text="sum"),
        **make_invoke("prompt", message=make_template("with.text"), **question),
        **task_keys,
    }
    report = audit_tasks(tasks, permits=PRIVATE_PERMITS, inputs={"ask": {"type": "bool"}})
    assert list_errors(report) == ([] if is_gated else [("SEC-009", "post")])


def test_portable_gate_must_dominate_action():
    ask = {"ask": make_invoke("prompt", message="Go?")}
    parallel_gate = {**ask, **make_relay_tasks(**WHEN_APPROVED, **bind_outputs(text="sum", go="ask"))}
    assert list_errors(audit_tasks(parallel_gate, permits=PRIVATE_PERMITS, portable=True)) == [("SEC-009", "post")]
    upstream_gate = {**ask, **make_relay_tasks(), "page": {**bind_outputs(go="ask"), **WHEN_APPROVED, **FETCH}}
    assert audit_tasks(upstream_gate, permits=PRIVATE_PERMITS, portable=True).valid


def test_sandboxed_program_is_not_an_exfiltration_channel(working_directory):
    tasks = {
        "test": make_exec("make"),
        "edit": {**bind_outputs(log="test"), "agent": {"prompt": make_template("with.log"), "tools": ["nika:edit"]}},
    }
    permits = {**PRIVATE_PERMITS, "net": {"http": []}}
    assert audit_tasks(tasks, permits=permits).valid
    assert list_errors(audit_tasks(tasks, permits=permits, portable=True)) == [("SEC-009", "edit")]
    (working_directory / "nika.yaml").write_text("sandbox: off\n")
    assert list_errors(audit_tasks(tasks, permits=permits)) == [("SEC-009", "edit")]


def test_agents_requests_and_children_count_as_their_callable_tools():
    agent = {"a": {"agent": {"prompt": "x", "tools": ["nika:read", "nika:fetch"]}}}
    assert list_errors(audit_tasks(agent, permits=PRIVATE_PERMITS)) == [("SEC-009", "a")]
    for allowed, expected_errors in (("nika:read", []), ("mcp:mail/send", [("SEC-009", "act")])):
        act = {**bind_outputs(x="page"), "invoke": {"request": make_template("with.x"), "allow": [allowed]}}
        assert list_errors(audit_tasks({"page": FETCH, "act": act}, permits=PRIVATE_PERMITS)) == expected_errors
    write_workflow(
        "child.yaml", {"page": FETCH}, permits=PUBLIC_PERMITS, outputs={"page": make_template("tasks.page.output")}
    )
    tasks = {
        **make_relay_tasks(),
        "page": {"invoke": {"workflow": "./child.yaml"}},
        "make": {"after": {"sum": "success"}, **make_exec("make")},
    }
    assert list_errors(audit_tasks(tasks, permits=PRIVATE_PERMITS)) == [("SEC-009", "post"), ("SEC-015", "make")]


@pytest.mark.parametrize(
    "condition, consent",
    [
        ("with.go == true", "closed"),
        ("inputs.x && with.go", "closed"),
        ("!(with.go == false || inputs.x)", "closed"),
        ("with.go == true || with.go == false", "open"),
        ("with.state == 'success'", "open"),
        ("inputs.x == true", "open"),
        ("with.go || inputs.x", "unproven"),
        ("with.copy == true", "unproven"),
    ],
)
def test_declined_question_must_block_effects(condition, consent):
    bindings = {
        "go": make_template("tasks.ask.output"),
        "state": make_template("tasks.ask.status"),
        "copy": make_template("tasks.copy.output"),
    }
    tasks = {
        "ask": make_invoke("prompt", message="Go?"),
        "copy": {**bind_outputs(go="ask"), **make_invoke("jq", input=make_template("with.go"), expression=".")},
        "act": {"with": bindings, "when": make_template(condition), **make_exec("make")},
    }
    report = audit_tasks(tasks, permits=PUBLIC_PERMITS, inputs={"x": {"type": "bool"}})
    assert list_errors(report) == ([("SEC-014", "act")] if consent == "open" else [])
    assert list_hinted_tasks(report, "unproven-consent") == (["act"] if consent == "unproven" else [])


@pytest.mark.parametrize("risk, expected_errors", [("high", []), ("low", [("SEC-014", "act")])])
def test_later_gate_supersedes_earlier_unless_low_risk(risk, expected_errors):
    tasks = {
        "first": make_invoke("prompt", message="Go?"),
        "second": {"after": {"first": "success"}, **make_invoke("prompt", message="Sure?", risk=risk)},
        "act": {**bind_outputs(go="second"), **WHEN_APPROVED, **make_exec("make")},
    }
    assert list_errors(audit_tasks(tasks, permits=PUBLIC_PERMITS)) == expected_errors


@pytest.mark.parametrize("predicate", ["success", "terminal", "unwind"])
def test_exec_after_network_is_rejected(predicate):
    tasks = {"page": FETCH, "think": {"after": {"page": "success"}, **make_infer("x")}}
    report = audit_tasks({**tasks, "act": {"after": {"think": predicate}, **make_exec("make")}}, permits=PUBLIC_PERMITS)
    assert list_errors(report) == [("SEC-015", "act")]
    assert report.errors[0].detail.endswith("page → think → act")
    assert audit_tasks(
        {"act": make_exec("make"), "page": {"after": {"act": predicate}, **FETCH}}, permits=PUBLIC_PERMITS
    ).valid


def test_unordered_writes_to_one_path_are_rejected():
    save = make_invoke("write", path="./out/a", content="")
    assert list_errors(
        audit_tasks({"a": save, "b": make_invoke("write", path="out/../out/a", content="")}, permits=PRIVATE_PERMITS)
    ) == [("SEC-012", "b")]
    assert list_errors(audit_tasks({"a": {"for_each": {"items": [1, 2]}, **save}}, permits=PRIVATE_PERMITS)) == [
        ("SEC-012", "a")
    ]
    ordered = {
        "a": save,
        "think": {"after": {"a": "success"}, **make_infer("x")},
        "b": {"after": {"think": "success"}, **save},
        "tidy": {"after": {"think": "unwind"}, **save},
        "tidy_again": {"after": {"think": "unwind"}, **save},
    }
    assert audit_tasks(ordered, permits=PRIVATE_PERMITS).valid


@pytest.mark.parametrize("default, expected_errors", [(True, [("FENCE-005", "ask")]), (False, [])])
def test_high_risk_default_must_be_false(default, expected_errors):
    assert (
        list_errors(audit_tasks({"ask": make_invoke("prompt", message="Go?", risk="high", default=default)}))
        == expected_errors
    )


STOP = {"watch": "failures", "after": 1, "do": "stop"}
SKIP = {**STOP, "do": "skip"}
ANSWER = {"watch": "question", "do": "answer", "value": True}


@pytest.mark.parametrize(
    "supervisor_specs, valid",
    [
        ([(["work"], ["stop"], STOP)], True),
        ([(["work"], ["pause"], STOP)], False),
        ([(["wrok"], ["stop"], STOP)], False),
        ([(["work"], ["stop"], STOP), (["w*"], ["stop"], STOP)], False),
        ([(["must"], ["skip"], SKIP)], False),
        ([(["easy"], ["skip"], SKIP)], False),
        ([(["call"], ["skip"], SKIP)], False),
        ([(["must", "work"], ["skip"], SKIP)], True),
        ([(["easy"], ["answer"], ANSWER)], True),
        ([(["hard"], ["answer"], ANSWER)], False),
        ([(["work"], ["answer"], ANSWER)], False),
    ],
)
def test_supervisor_rules_must_be_permitted(supervisor_specs, valid):
    write_workflow("child.yaml", {"must": {"fence": {"mandatory": True}, **make_infer("x")}})
    tasks = {
        "call": {"invoke": {"workflow": "./child.yaml"}},
        "work": make_infer("x"),
        "must": {"fence": {"mandatory": True}, **make_infer("x")},
        "easy": make_invoke("prompt", message="Go?", risk="low"),
        "hard": make_invoke("prompt", message="Go?"),
    }
    supervisors = {
        f"guard{n}": {"owns": owns, "may": may, "rules": [rule]} for n, (owns, may, rule) in enumerate(supervisor_specs)
    }
    report = audit_tasks(tasks, fence={"supervisors": supervisors})
    assert [code for code, _ in list_errors(report)] == ([] if valid else ["FENCE-004"])


def test_long_dependency_path_is_truncated():
    tasks = {"t0": make_request("https://a.example/")}
    for n in range(1, 1500):
        tasks[f"t{n}"] = {**bind_outputs(x=f"t{n - 1}"), **make_exec("make", make_template("with.x"))}
    report = audit_tasks(tasks, permits=PRIVATE_PERMITS, secrets=make_secrets({"to": "nika:fetch"}))
    assert {code for code, task in list_errors(report) if task == "t1499"} == {"SEC-006", "SEC-009", "SEC-015"}
    assert max(len(error.detail) for error in report.errors) < 400


@pytest.mark.parametrize(
    "question, task_keys",
    [
        ({"timeout": "1s"}, {"with": {}, "when": True, "after": {"ask": "terminal"}}),
        ({}, {"with": {}, "when": True, "after": {"ask": "unwind"}}),
        ({"on_error": {"recover": None}}, {}),
        ({"on_error": {"skip": True}}, {}),
        ({"for_each": {"items": make_template("inputs.rows")}}, {}),
    ],
)
def test_unanswered_question_is_not_a_gate(question, task_keys):
    agent = {"agent": {"prompt": "x", "tools": ["nika:read", "nika:fetch"]}}
    ask, inputs = make_invoke("prompt", message="Which?", mode="input"), {"rows": {"type": {"array": "string"}}}
    tested = {**bind_outputs(go="ask"), "when": make_template("with.go != 'stop'"), **agent}
    tasks = {"ask": {**ask, **question}, "a": {**tested, **task_keys}}
    assert ("SEC-009", "a") in list_errors(audit_tasks(tasks, permits=PRIVATE_PERMITS, inputs=inputs))
    assert audit_tasks({"ask": ask, "a": tested}, permits=PRIVATE_PERMITS).valid


@pytest.mark.parametrize(
    "dependency, is_hinted",
    [
        (bind_outputs(x="build"), True),
        (bind_outputs(x="notes"), True),
        ({**bind_outputs(x="build"), "after": {"build": "success"}}, False),
        ({**bind_outputs(x="build"), "when": make_template("with.x != null")}, False),
        ({"after": {"build": "terminal"}}, False),
    ],
)
def test_dependent_of_skipped_task_gets_consent_hint(dependency, is_hinted):
    tasks = {
        "ask": make_invoke("prompt", message="Go?"),
        "build": {**bind_outputs(go="ask"), **WHEN_APPROVED, **make_exec("make")},
        "notes": {**bind_outputs(x="build"), **make_infer(make_template("with.x"))},
        "deploy": {**dependency, **make_exec("make", "deploy")},
    }
    assert list_hinted_tasks(audit_tasks(tasks, permits=PUBLIC_PERMITS), "unproven-consent") == ["deploy"] * is_hinted


def test_secret_in_model_or_supervisor_answer_is_rejected():
    supervisor = {"owns": ["ask"], "may": ["answer"], "rules": [{**ANSWER, "value": make_template("secrets.key")}]}
    ask = {"ask": make_invoke("prompt", message="Name?", mode="input", risk="low")}
    assert list_errors(audit_tasks(ask, secrets=make_secrets(), fence={"supervisors": {"guard": supervisor}})) == [
        ("SEC-006", None)
    ]
    assert list_errors(
        audit_tasks({"a": make_infer("x")}, secrets=make_secrets(), model=f"mock/{make_template('secrets.key')}")
    ) == [("SEC-006", None)]


@pytest.mark.parametrize("path, is_valid", [("inputs.name", False), ("with.same", False), ("with.own", True)])
def test_fan_out_writing_one_run_time_path_is_rejected(path, is_valid):
    fan_out = {
        "for_each": {"items": [1, 2]},
        "with": {"same": make_template("inputs.name"), "own": make_template("index")},
    }
    tasks = {"a": {**fan_out, **make_invoke("write", path=f"./out/{make_template(path)}", content="")}}
    assert audit_tasks(tasks, permits=PRIVATE_PERMITS, inputs={"name": {"type": "string"}}).valid is is_valid


@pytest.mark.parametrize("condition, is_hinted", [({}, ["act"]), (WHEN_APPROVED, [])])
def test_child_workflow_question_requires_consent(condition, is_hinted):
    write_workflow(
        "ask.yaml", {"ask": make_invoke("prompt", message="Go?")}, outputs={"agreed": make_template("tasks.ask.output")}
    )
    act = {"with": {"go": make_template("tasks.ask.output.agreed")}, **condition, **make_exec("make")}
    report = audit_tasks({"ask": {"invoke": {"workflow": "ask.yaml"}}, "act": act}, permits=PUBLIC_PERMITS)
    assert report.valid
    assert list_hinted_tasks(report, "unproven-consent") == is_hinted
