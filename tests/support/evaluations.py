"""A small workflow to evaluate, a model that answers it, and shortcuts for evaluating it."""

import re
from contextlib import chdir

from support.project import WORKFLOW_FILE

import nika
from nika.cli.main import main

PARITY = """
    nika: parity
    model: openai/good
    inputs: {number: {type: integer, required: true}}
    tasks:
      ask: {infer: {prompt: "Is number-${{ inputs.number }} even or odd?", max_tokens: 9}}
    outputs: {parity: "${{ tasks.ask.output }}"}
"""


def answer_parity(request):
    """The model `bad` always says even."""
    number = int(re.search(r"number-(\d+)", request.text)[1])
    return "odd" if number % 2 and request.model != "bad" else "even"


def build_cases(count):
    return [{"number": number, "expected.parity": ["even", "odd"][number % 2]} for number in range(count)]


def evaluate(project, cases, **options):
    return nika.evaluate(WORKFLOW_FILE, cases, cwd=project.root, **options)


def run_main(project, *args):
    """Run the command line in this process, and return its exit status."""
    with chdir(project.root):
        return main(list(args))
