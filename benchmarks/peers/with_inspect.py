"""Evaluates one model call per case with Inspect, which writes its usual log: `python with_inspect.py CASES.csv`."""

import json
import sys

import inspect_ai
from inspect_ai.dataset import Sample, csv_dataset
from inspect_ai.scorer import match
from inspect_ai.solver import generate
from operations import MAX_CONCURRENCY, MODEL


def build_sample(row: dict[str, str]) -> Sample:
    return Sample(input=f"Add one to {row['number']}.", target=row["expected.sum"])


task = inspect_ai.Task(dataset=csv_dataset(sys.argv[1], build_sample), solver=generate(), scorer=match("exact"))
(log,) = inspect_ai.eval(
    task, model=f"openai/{MODEL}", model_args={"responses_api": False}, max_connections=MAX_CONCURRENCY, display="none"
)
score = log.results.scores[0].metrics["accuracy"].value
print(json.dumps({"score": score, "run_count": log.results.completed_samples}))
