import json
import os
import subprocess
import sys

import pytest
from support.auditing import (
    audit_tasks,
    bind_outputs,
    list_errors,
    make_infer,
    make_invoke,
    make_template,
    write_workflow,
)
from support.model_server import Answer, ModelServer


@pytest.fixture(autouse=True)
def project_prices(working_directory):
    # One dollar per input token and two per output token, so that a ceiling equals a token count.
    (working_directory / "nika.yaml").write_text("prices: {openai/paid: {input: 1000000, output: 2000000}}\n")


def compute_cost(tasks, **top_level_keys):
    report = audit_tasks(tasks, **{"model": "openai/paid", **top_level_keys})
    assert report.valid, report.errors
    return report.cost


def compute_ceiling(tasks, **top_level_keys):
    return compute_cost(tasks, **top_level_keys).ceiling_usd


def test_ceiling_counts_one_token_per_input_byte_plus_max_tokens():
    base_usd = compute_ceiling({"a": make_infer("x")})
    assert 201 < base_usd < 600
    assert compute_ceiling({"a": make_infer("x" + "é" * 500)}) == pytest.approx(base_usd + 1000)
    assert compute_ceiling({"a": make_infer("x", max_tokens=150)}) == pytest.approx(base_usd + 100)
    assert (
        compute_ceiling({"a": make_invoke("uuid")}) == compute_ceiling({"a": {"when": False, **make_infer("x")}}) == 0
    )


def test_retries_fan_outs_children_and_supervisors_multiply():
    single_call_usd = compute_ceiling({"a": make_infer("x")})
    batch = {"for_each": {"items": [1, 2, 3]}, "retry": {"max_attempts": 2}}
    assert compute_ceiling({"a": {**batch, **make_infer("x")}}) == pytest.approx(6 * single_call_usd)
    write_workflow("child.yaml", {"a": make_infer("x"), "b": make_infer("x")}, model="openai/paid")
    assert compute_ceiling({"a": {**batch, "invoke": {"workflow": "./child.yaml"}}}) == pytest.approx(
        12 * single_call_usd
    )
    supervisor = {"owns": ["a"], "may": ["retry"], "rules": [{"watch": "failures", "after": 1, "do": "retry"}]}
    assert compute_ceiling({"a": make_infer("x")}, fence={"supervisors": {"guard": supervisor}}) == pytest.approx(
        4 * single_call_usd
    )
    supervisor["rules"][0]["do"] = "decide"
    assert (
        compute_ceiling({"a": make_infer("x")}, fence={"supervisors": {"guard": supervisor}})
        > 4 * single_call_usd + 20 * 8000
    )


def test_schema_adds_one_repair_call():
    assert (
        compute_ceiling({"a": make_infer("x", schema={"type": "object"})})
        > 2 * compute_ceiling({"a": make_infer("x")}) + 100 + 2000
    )


@pytest.mark.parametrize(
    "task",
    [
        {"infer": {"prompt": "x"}},
        make_infer(make_template("inputs.text")),
        {"for_each": {"items": make_template("inputs.rows")}, **make_infer("x")},
        {"agent": {"prompt": "x", "max_turns": 2}},
        make_invoke("gate", input=make_template("inputs.text"), question="Fine?", model="openai/paid"),
    ],
)
def test_input_default_does_not_bound_cost(task):
    inputs = {"text": {"type": "string", "default": "x"}, "rows": {"type": {"array": "string"}, "default": ["x"]}}
    cost = compute_cost({"a": task}, inputs=inputs)
    assert (cost.ceiling_usd, list(cost.unbounded), cost.unpriced) == (None, ["a"], {})


def test_types_limits_and_context_window_bound_unknown_input():
    single_call_usd = compute_ceiling({"a": make_infer("x")})
    assert (
        compute_ceiling(
            {"a": make_infer(make_template("inputs.x"))}, inputs={"x": {"type": {"string": {"max_len": 50}}}}
        )
        > single_call_usd + 4 * 50
    )
    assert (
        compute_ceiling({"a": make_infer("x"), "b": {**bind_outputs(x="a"), **make_infer(make_template("with.x"))}})
        > 2 * single_call_usd + 100
    )
    steps = make_infer("x", schema={"type": "array", "maxItems": 3, "items": {"type": "boolean"}})
    fan_out = {**bind_outputs(x="a"), "for_each": {"items": make_template("with.x")}, **make_infer("x")}
    assert compute_ceiling({"a": steps, "b": fan_out}) == pytest.approx(
        compute_ceiling({"a": steps}) + 3 * single_call_usd
    )
    context_window_usd = compute_ceiling(
        {"a": make_infer(make_template("inputs.x"), model="openai/gpt-4o-mini")}, inputs={"x": {"type": "string"}}
    )
    assert 0.01 < context_window_usd < 0.1


def test_max_tokens_total_covers_all_retries():
    agent = {"retry": {"max_attempts": 5}, "agent": {"prompt": "x", "max_turns": 50, "max_tokens_total": 1000}}
    assert compute_ceiling({"a": agent}) == pytest.approx(3000)


def test_budget_bounds_ceiling():
    unbounded_fan_out = {"for_each": {"items": make_template("inputs.rows")}, **make_infer("x")}
    inputs = {"rows": {"type": {"array": "string"}}}
    single_call_usd = compute_ceiling({"a": make_infer("x")})
    for budget, ceiling_usd in (({"cost_usd": 5}, 5), ({"tokens": 50}, 150), ({"model_calls": 3}, 3 * single_call_usd)):
        assert compute_ceiling({"a": unbounded_fan_out}, inputs=inputs, fence={"budget": budget}) == pytest.approx(
            ceiling_usd
        )
        assert compute_ceiling(
            {"a": {**unbounded_fan_out, "fence": {"budget": budget}}}, inputs=inputs
        ) == pytest.approx(ceiling_usd)
    assert compute_ceiling({"a": unbounded_fan_out}, inputs=inputs, max_cost_usd=7) == 7
    assert compute_ceiling({"a": make_infer("x")}, fence={"budget": {"cost_usd": 1e6}}) == single_call_usd


@pytest.mark.parametrize("model", ["ollama/small", "openai/unheard-of", make_template("inputs.model")])
def test_unpriced_model_gives_no_ceiling(model):
    cost = compute_cost(
        {"a": make_infer("x", model=model), "b": make_infer("x")},
        inputs={"model": {"type": "string", "default": "openai/paid"}},
    )
    assert (cost.ceiling_usd, list(cost.unpriced)) == (None, ["a"])


def test_cost_budget_requires_prices_including_children():
    budget = {"budget": {"cost_usd": 1}}
    unpriced_task = make_infer("x", model="openai/unheard-of")
    write_workflow("child.yaml", {"a": unpriced_task})
    for report in (
        audit_tasks({"a": unpriced_task}, fence=budget),
        audit_tasks({"a": {**unpriced_task, "fence": budget}}),
        audit_tasks({"a": {"invoke": {"workflow": "./child.yaml"}}}, max_cost_usd=1),
    ):
        assert list_errors(report) == [("COST-001", "a")]
        assert "`openai/unheard-of` has no price" in report.errors[0].detail
    assert audit_tasks({"a": make_infer("x", model="ollama/small")}, fence=budget).valid


def test_model_requires_suitable_provider():
    assert "`openai`" in audit_tasks({"a": make_infer("x", model="opnai/x")}).errors[0].detail
    assert list_errors(audit_tasks({"a": make_infer("x", model="decision/x")})) == [("INFER-008", "a")]
    assert list_errors(audit_tasks({"a": make_infer("x"), "b": make_infer("x")}, model="gpt")) == [
        ("PROVIDER-001", None)
    ]


def test_actual_cost_stays_below_ceiling_at_one_token_per_byte():
    tasks = {
        "draft": {
            "for_each": {"items": ['a "quoted" é', "b\n" * 50]},
            **make_infer(f"Describe {make_template('item')}"),
        },
        "judge": {
            **bind_outputs(x="draft"),
            **make_infer(make_template("with.x"), system="Be fair.", schema={"type": "boolean"}),
        },
    }
    ceiling_usd, call_costs = compute_ceiling(tasks), []

    def answer_at_maximum_cost(request):
        size = len(json.dumps(request.body, ensure_ascii=False).encode())
        call_costs.append(size + 2 * request.max_tokens)
        return Answer("true" if len(call_costs) == 4 else '"no" ' * 50, tokens=request.max_tokens, input_tokens=size)

    with ModelServer() as server:
        server.script = answer_at_maximum_cost
        command = [sys.executable, "-m", "nika", "run", "flow.nika.yaml"]
        subprocess.run(command, env={**os.environ, **server.env}, check=True, capture_output=True)
    assert len(call_costs) == 4
    assert sum(call_costs) <= ceiling_usd < 10 * sum(call_costs)


def test_agent_cost_stays_below_ceiling_with_dense_input():
    ceiling_usd = compute_ceiling({"a": {"agent": {"prompt": "the end of " * 450, "max_tokens_total": 2000}}})
    with ModelServer() as server:
        server.script = lambda request: Answer("done", tokens=request.max_tokens, input_tokens=4950)
        command = [sys.executable, "-m", "nika", "run", "flow.nika.yaml"]
        subprocess.run(command, env={**os.environ, **server.env}, check=False, capture_output=True)
    assert 2 * 2000 < 4950 + 2 * server.requests[0].max_tokens <= ceiling_usd


def test_max_turns_bounds_agent_with_large_token_total():
    agent = {"prompt": "x", "max_turns": 2, "max_tokens_total": 10**8}
    assert 0.03 < compute_ceiling({"a": {"agent": agent}}, model="openai/gpt-4o-mini") < 0.06


def test_embedded_encoder_costs_nothing():
    examples = [{"text": "a", "label": "x"}, {"text": "b", "label": "y"}]
    assert compute_ceiling(
        {"a": make_infer("x"), "b": make_invoke("classify", input="x", examples=examples)}
    ) == compute_ceiling({"a": make_infer("x")})


def test_model_choice_costs_as_most_expensive_candidate():
    models = ["openai/gpt-4o-mini", "openai/paid"]
    single_call_usd = compute_ceiling({"a": make_infer("x")})
    assert (
        compute_ceiling(
            {"a": make_infer("x")}, model=make_template("inputs.m"), inputs={"m": {"type": {"enum": models}}}
        )
        == single_call_usd
    )
    fan_out = {"for_each": {"items": models}, **make_infer("x", model=make_template("item"))}
    assert compute_ceiling({"a": fan_out}) == pytest.approx(2 * single_call_usd)
    assert list_errors(audit_tasks({"a": {**fan_out, "for_each": {"items": [*models, "opnai/x"]}}})) == [
        ("PROVIDER-001", "a")
    ]
