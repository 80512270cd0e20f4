"""Evaluates one model call per case with pydantic-evals: `python with_pydantic_evals.py CASES.csv`.

The task calls the OpenAI client directly, which is faster than an agent. Nothing is stored.
"""

import csv
import json
import sys

from operations import MAX_CONCURRENCY, add_one_with_model
from pydantic_evals import Case, Dataset
from pydantic_evals.evaluators import EqualsExpected

with open(sys.argv[1]) as file:
    cases = [Case(inputs=int(row["number"]), expected_output=row["expected.sum"]) for row in csv.DictReader(file)]
dataset = Dataset(name="add_one", cases=cases, evaluators=[EqualsExpected()])
report = dataset.evaluate_sync(add_one_with_model, max_concurrency=MAX_CONCURRENCY, progress=False)
print(json.dumps({"score": report.averages().assertions, "run_count": len(report.cases)}))
