"""`daily_cost_usd`. The model `openai/paid` costs a dollar for a thousand tokens."""

import threading
from contextlib import closing

import pytest
from support.model_server import Answer
from support.project import PRICED_SETTINGS, WORKFLOW_FILE

import nika
from nika.storage.daily_spend import LEASE_SECONDS, DailySpend, Shortfall, read_spent_cost

FAN_OUT = """
    nika: spend
    model: openai/paid
    inputs: {ids: {type: {array: integer}, default: [1]}}
    tasks:
      ask:
        for_each: {items: "${{ inputs.ids }}"}
        infer: {prompt: "${{ item }}", max_tokens: 200}
"""


def set_budget(project, dollars):
    project.write("nika.yaml", f"{PRICED_SETTINGS}daily_cost_usd: {dollars}\n")
    project.write_workflow(FAN_OUT)


def get_spent_cost(project):
    return read_spent_cost(str(project.root))


def test_concurrent_processes_stay_within_budget(project, model):
    set_budget(project, 2)
    model.set_answers(Answer("ok", tokens=100, delay=0.02))
    processes = [project.start("run", WORKFLOW_FILE, "--var", f"ids={list(range(15))}") for _ in range(3)]
    for process in processes:
        process.communicate()
    assert 1.5 < model.billed_tokens / 1000 <= 2
    assert get_spent_cost(project) == pytest.approx(model.billed_tokens / 1000)
    assert sum(run.spend.cost_usd for run in nika.runs(cwd=project.root)) == pytest.approx(get_spent_cost(project))


def test_calls_wait_for_refunds_instead_of_failing(project):
    set_budget(project, 0.6)
    assert project.run(inputs={"ids": list(range(8))}).state == "success"


def test_refused_run_resumes_under_higher_budget(project, model):
    set_budget(project, 0)
    refused = project.run()
    assert (refused.error["code"], refused.error["details"]["limit"]) == ("NIKA-FENCE-001", "daily_cost_usd")
    assert (len(model.requests), refused.spend.model_calls) == (0, 0)
    set_budget(project, 1)
    assert project.resume().state == "success"


def test_answer_is_cut_at_what_is_left(project, model):
    set_budget(project, 0.15)
    model.set_answers(Answer("long " * 200))
    assert "the answer was cut" in project.run().error["message"]
    assert model.billed_tokens <= 150


def test_killed_call_stays_charged_at_worst_case(project, model):
    set_budget(project, 5)
    model.set_answers(Answer(hold=threading.Event()))
    project.crash("run", WORKFLOW_FILE, when=lambda: model.requests)
    assert get_spent_cost(project) == pytest.approx(nika.read("last", cwd=project.root).spend.cost_usd)


def test_rejected_call_costs_nothing(project, model):
    set_budget(project, 5)
    model.set_answers(Answer(status=400))
    project.run()
    assert get_spent_cost(project) == 0


def test_model_without_price_is_refused_by_check(project):
    set_budget(project, 5)
    assert nika.check(WORKFLOW_FILE, cwd=project.root, model="openai/unknown").errors[0].code == "NIKA-COST-001"


def test_free_model_runs_when_budget_is_spent(project):
    set_budget(project, 0)
    assert project.run(model="mock/echo").state == "success"


def test_damaged_ledger_refuses_calls(project, model):
    set_budget(project, 5)
    project.write(".nika/spend/spend.sqlite", "not a database" * 100)
    assert ".nika/spend is unusable" in project.run().error["message"]
    assert not model.requests


def test_lease_expires_and_budget_renews_at_midnight_utc(tmp_path):
    now = 86400 - 60
    with closing(DailySpend(str(tmp_path), lambda: now)) as ledger:
        reservation = ledger.try_reserve(1, 1, 1)
        assert ledger.try_reserve(1, 1, 1) == Shortfall(1, may_be_refunded=True)
        now += LEASE_SECONDS + 1
        assert ledger.try_reserve(1, 1, 1) == Shortfall(1, may_be_refunded=False)
        now = 86400
        ledger.try_reserve(1, 1, 1)
        ledger.settle_reservation(reservation, 0.25)
        assert ledger.read_costs() == {"1970-01-02": 1, "1970-01-01": 0.25}
