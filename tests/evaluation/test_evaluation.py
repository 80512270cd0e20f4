"""`nika eval` and `nika.evaluate`: cases, scores, baselines, the cost limit and interruptions."""

import json
import re
import threading
from xml.etree import ElementTree

import pytest
from support.evaluations import PARITY, answer_parity, build_cases, evaluate, run_main
from support.model_server import Answer
from support.project import PRICED_SETTINGS, WORKFLOW_FILE

import nika

EVALUATE = ("eval", WORKFLOW_FILE, "--cases", "cases.csv")
OBJECT = "{type: {object: {}, additional: true}}"


@pytest.fixture(autouse=True)
def parity(project, model):
    project.write_workflow(PARITY)
    project.write(
        "cases.csv", "number,expected.parity\n" + "".join(f"{n},{['even', 'odd'][n % 2]}\n" for n in range(16))
    )
    model.script = answer_parity


def test_each_model_gets_a_score(project):
    evaluation = evaluate(project, "cases.csv", models=["openai/good", "openai/bad"])
    assert {result.model: result.score for result in evaluation.results} == {"openai/good": 1, "openai/bad": 0.5}


def test_text_report_shows_failed_cases_and_confusion(project, capsys):
    assert run_main(project, *EVALUATE, "--model", "openai/bad") == 0
    report = capsys.readouterr().out
    assert re.search(r"openai/bad +0\.500 +0\.280 to 0\.720", report)
    assert 'case 1: {"number":1}\n    parity: expected "odd", got "even"' in report
    assert re.search(r"\n  odd +8 +·\n", report)


def test_json_report_lists_cases_in_table_order_with_their_traces(project, capsys):
    run_main(project, *EVALUATE, "--json")
    cases = json.loads(capsys.readouterr().out)["results"][0]["cases"]
    assert [case["index"] for case in cases] == list(range(16))
    assert nika.read(cases[3]["trace"], cwd=project.root).outputs == {"parity": "odd"}


def test_cases_are_not_among_the_projects_runs(project):
    evaluate(project, build_cases(2))
    assert nika.runs(cwd=project.root) == []


def test_score_below_the_minimum_exits_1(project):
    assert run_main(project, *EVALUATE, "--model", "openai/bad", "--min-score", "0.6") == 1


def test_table_is_read_as_a_spreadsheet_saves_it(project):
    (project.root / "cases.csv").write_bytes(b"\xef\xbb\xbfNumber;Expected.Parity\r\n1;odd\r\n2;even\r\n;\r\n")
    assert [case.score for case in evaluate(project, "cases.csv").results[0].cases] == [1, 1]


def test_failed_run_scores_zero(project, model):
    model.script = lambda request: Answer("no", status=400) if "number-1 " in request.text else answer_parity(request)
    result = evaluate(project, build_cases(4)).results[0]
    assert [case.score for case in result.cases] == [1, 0, 1, 1]
    assert result.error_count == 1


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("numbr,expected.parity\n1,odd\n", "Did you mean `number`"),
        ("number,expected.parit\n1,odd\n", "Did you mean `expected.parity`"),
        ("number,expected.parity,answers.nope\n1,odd,yes\n", "there is no task `nope`"),
        ("number\n1\n", "nothing to be scored by"),
        ("number,expected.parity\n1,odd\n2,\n", "case 1 has nothing to be scored by"),
        ("number,expected.parity\n1,odd\ntwo,even\n", "in case 1, input `number` does not fit"),
        ("number,expected.parity\n", "there are no cases"),
    ],
)
def test_invalid_table_is_refused_before_any_call(project, model, table, message):
    with pytest.raises(nika.UsageError, match=message):
        evaluate(project, project.write("cases.csv", table))
    assert model.requests == []


@pytest.mark.parametrize(
    ("expected", "actual", "score"),
    [
        ("TRUE", True, 1),
        ("1", True, 0),
        ("3.0", 3, 1),
        (7, "7", 1),
        ("007", "7", 0),
        ("yes", " yes\n", 1),
        ("Yes", "yes", 0),
        ('{"a": [1]}', {"a": [1]}, 1),
        ([1], [True], 0),
        ("null", None, 1),
    ],
)
def test_expected_cell_is_read_as_the_type_of_the_output(project, expected, actual, score):
    project.write_workflow(f"""
        nika: constant
        const: {{result: {{inner: {json.dumps(actual)}}}}}
        tasks: {{get: {{invoke: {{tool: "nika:value", args: {{value: "${{{{ const.result }}}}"}}}}}}}}
        outputs: {{result: "${{{{ tasks.get.output }}}}"}}
    """)
    assert evaluate(project, [{"expected.result.inner": expected}]).results[0].score == score


def test_repeats_do_not_narrow_the_interval_of_equal_results(project):
    once, repeated = (evaluate(project, build_cases(4), models=["openai/bad"], repeat=n).results[0] for n in (1, 3))
    assert (repeated.run_count, repeated.interval) == (12, once.interval)


def test_regression_fails_and_lists_the_changed_cases(project):
    evaluate(project, build_cases(16))
    evaluation = evaluate(project, build_cases(16)[::-1], models=["openai/bad"], baseline="last")
    assert not evaluation.passed
    assert {change.inputs["number"] for change in evaluation.results[0].changes} == set(range(1, 16, 2))


def test_a_few_changed_cases_are_not_a_regression(project):
    first = evaluate(project, build_cases(6))
    evaluation = evaluate(project, build_cases(6), models=["openai/bad"], baseline=first.id)
    assert evaluation.results[0].baseline.verdict == "inconclusive"
    assert evaluation.passed


def test_baseline_without_shared_cases_is_refused(project):
    evaluate(project, build_cases(2))
    with pytest.raises(nika.UsageError, match="none of these cases"):
        evaluate(project, build_cases(4)[2:], baseline="last")


def test_junit_report_is_valid_xml_whatever_the_model_says(project, model):
    model.script = lambda request: "<even> \x1b"
    evaluate(project, build_cases(2), junit="out/report.xml", min_score=0.5)
    suite = ElementTree.parse(project.root / "out/report.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures"), len(suite.findall("testcase/failure"))) == ("3", "3", 3)


def test_cost_limit_covers_all_cases_and_a_higher_one_continues(project, model):
    project.write("nika.yaml", PRICED_SETTINGS)
    with pytest.raises(nika.NikaError, match="--max-cost-usd is exhausted"):
        evaluate(project, "cases.csv", models=["openai/paid"], max_cost_usd=0.2)
    assert 0 < model.billed_tokens <= 200
    evaluation = evaluate(project, "cases.csv", models=["openai/paid"], max_cost_usd=10)
    assert evaluation.results[0].score == 1
    assert len(model.requests) == 16
    assert evaluation.results[0].cost_usd == pytest.approx(model.billed_tokens / 1000)


def test_cost_limit_counts_what_an_earlier_attempt_spent(project, model):
    project.write("nika.yaml", PRICED_SETTINGS)
    for _ in range(3):
        with pytest.raises(nika.NikaError, match="exhausted"):
            evaluate(project, "cases.csv", models=["openai/paid"], max_cost_usd=0.2)
    assert model.billed_tokens <= 200


def test_edited_workflow_does_not_continue_an_interrupted_evaluation(project, model):
    project.write("nika.yaml", PRICED_SETTINGS)
    with pytest.raises(nika.NikaError):
        evaluate(project, "cases.csv", models=["openai/paid"], max_cost_usd=0.2)
    model.requests.clear()
    project.write_workflow(PARITY.replace("even or odd", "odd or even"))
    evaluate(project, "cases.csv", models=["openai/paid"])
    assert len(model.requests) == 16


def test_killed_evaluation_repeats_only_the_calls_in_flight(project, model):
    project.write_workflow(
        PARITY.replace(
            "tasks:", 'tasks:\n      first: {infer: {prompt: "Note number-${{ inputs.number }} ."}}', 1
        ).replace("ask: {", "ask: {after: {first: success}, ")
    )
    release = threading.Event()
    model.script = lambda request: (
        Answer("odd", hold=release) if "Is number-5 " in request.text else answer_parity(request)
    )
    project.crash(*EVALUATE, "--concurrency", "1", when=lambda: len(model.requests) == 12)
    release.set()
    assert evaluate(project, "cases.csv").results[0].score == 1
    assert len(model.requests) == 33


QUESTION = """
    nika: asks
    permits: {tools: ["nika:prompt"]}
    tasks: {approve: {invoke: {tool: "nika:prompt", args: {message: Go?}}}}
    outputs: {approved: "${{ tasks.approve.output }}"}
"""


def test_question_takes_its_answer_from_a_column_or_fails(project):
    project.write_workflow(QUESTION)
    table = project.write("cases.csv", "answers.approve,expected.approved\nyes,true\nno,false\n,true\n")
    cases = evaluate(project, table).results[0].cases
    assert [case.score for case in cases] == [1, 1, 0]
    assert "`answers.approve`" in cases[2].error.message
    assert nika.inbox(cwd=project.root) == []


def write_scorer(project, score):
    return project.write(
        "scorer.nika",
        f"""
        nika: scorer
        inputs: {{inputs: {OBJECT}, outputs: {OBJECT}, expected: {OBJECT}}}
        tasks: {{rate: {{invoke: {{tool: "nika:value", args: {{value: "${{{{ {score} }}}}"}}}}}}}}
        outputs: {{score: "${{{{ tasks.rate.output }}}}"}}
        """,
    )


def test_scorer_sees_inputs_outputs_and_expected(project):
    scorer = write_scorer(project, "inputs.outputs.parity == inputs.expected.word ? inputs.inputs.number / 4 : 0")
    cases = [{"number": 1, "expected": {"word": "odd"}}, {"number": 2, "expected": {"word": "odd"}}]
    assert [case.score for case in evaluate(project, cases, scorer=scorer).results[0].cases] == [0.25, 0]


def test_score_out_of_range_fails_the_evaluation(project):
    evaluation = evaluate(project, [{"number": 5}], scorer=write_scorer(project, "inputs.inputs.number"))
    assert evaluation.results[0].cases[0].error.code == "NIKA-EVAL-004"
    assert not evaluation.passed


@pytest.mark.parametrize("options", [{"repeat": 0}, {"models": "openai/good"}, {"min_score": 80}, {"model": "a/b"}])
def test_invalid_option_is_refused(project, options):
    with pytest.raises(nika.UsageError, match=next(iter(options))):
        evaluate(project, "cases.csv", **options)
