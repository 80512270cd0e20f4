"""Converts the stub of a decision step to the reply of each decision backend.

`stub_answer` is an option's name, or a list with one for each question. None or `uncertain` gives equal probabilities.
"""

from collections.abc import Sequence
from typing import Any

import msgspec

from nika.catalog.tools.decisions import UNCERTAIN, format_option
from nika.models.messages import Request, ScoringRequest
from nika.tools.context import ToolContext
from nika.tools.decisions.calibration import compute_log_scores
from nika.tools.decisions.calibration_store import load_examples
from nika.tools.decisions.questions import VERDICTS, Question, Scores

_OPTIONS_BY_VERDICT = {
    verdict: option
    for kind in ("gate", "anomaly")
    for verdict, option in zip(VERDICTS[kind], ("yes", "no"), strict=True)
}


class InvalidAnswerError(ValueError):
    """A stub's answer does not fit the questions of its decision step."""


def build_chat_answer(request: Request, stub_answer: Any) -> dict[str, Any]:
    """Return the JSON that a chat model would give for `request`. Raises InvalidAnswerError."""
    properties = (request.schema or {})["properties"]
    reply: dict[str, Any] = {}
    for number, answer in enumerate(_split_answers(stub_answer, len(properties) // 2), 1):
        choices = properties[f"answer_{number}"]["enum"]
        if choices[:2] == ["none", "1"]:  # a dedupe
            probabilities = _get_match_probabilities(answer, range(len(choices) - 1))
        else:
            probabilities = _get_probabilities(answer, choices)
        highest = max(probabilities)
        reply[f"answer_{number}"] = choices[probabilities.index(highest)]
        reply[f"percent_{number}"] = int(highest * 100)
    return reply


def build_scores(request: ScoringRequest, stub_answer: Any, context: ToolContext) -> Any:
    """Return the scores that a decision server or the embedded model would give. Raises InvalidAnswerError."""
    entries = request.payload["questions"]
    answers = _split_answers(stub_answer, len(entries))
    if not request.model.startswith("embedded/"):
        pairs = zip(entries.items(), answers, strict=True)
        return {name: _build_server_scores(entry, answer) for (name, entry), answer in pairs}
    questions, _ = load_examples(msgspec.convert(entries, list[Question]), context)
    return msgspec.to_builtins(list(map(_build_embedded_scores, questions, answers, strict=True)))


def _split_answers(stub_answer: Any, question_count: int) -> list[Any]:
    answers = stub_answer if isinstance(stub_answer, list) else [stub_answer] * question_count
    if len(answers) != question_count:
        raise InvalidAnswerError(f"give one answer for each of its {question_count} questions, in order")
    return [None if answer == UNCERTAIN else answer for answer in answers]


def _get_probabilities(answer: Any, options: Sequence[str]) -> list[float]:
    if answer is None:
        return [1 / len(options)] * len(options)
    name = format_option(answer)
    if name not in options:
        name = _OPTIONS_BY_VERDICT.get(name, name)
    if name not in options:
        raise InvalidAnswerError(f"`{answer}` is not one of: {', '.join(options)}, {UNCERTAIN}")
    return [float(option == name) for option in options]


def _get_match_probabilities(answer: Any, item_indexes: Sequence[int]) -> list[float]:
    """Return, for a dedupe, the probability that no item matches, followed by that of each item."""
    if answer is None:
        return [0.5, *[0.5 / len(item_indexes)] * len(item_indexes)]
    return _get_probabilities(answer, ["unique", *map(str, item_indexes)])


def _build_embedded_scores(question: Question, answer: Any) -> Scores:
    if question.kind != "dedupe":
        probabilities = _get_probabilities(answer, question.options)
        return Scores(compute_log_scores(probabilities, for_fitting=False), question.options)
    unique_probability, *item_probabilities = _get_match_probabilities(answer, range(len(question.items)))
    log_scores = compute_log_scores((1 - unique_probability, unique_probability), for_fitting=False)
    return Scores(log_scores, match=item_probabilities.index(max(item_probabilities)))


def _build_server_scores(entry: dict[str, Any], answer: Any) -> dict[str, Any]:
    if entry["type"] == "noul":
        return {"noul": _get_probabilities(answer, ("yes", "no"))[0]}
    keys = list(entry["criteria"])
    if entry["type"] == "score":
        probabilities = _get_probabilities(answer, [level.partition(": ")[0] for level in keys])
        keys = [str(index) for index in range(len(keys))]
    elif keys[0] == "none" and keys[1].startswith("item_"):  # one group of a dedupe's items
        item_indexes = [int(key.removeprefix("item_")) for key in keys[1:]]
        is_in_other_group = isinstance(answer, int) and answer not in item_indexes
        probabilities = _get_match_probabilities("unique" if is_in_other_group else answer, item_indexes)
    else:
        probabilities = _get_probabilities(answer, keys)
    by_key = dict(zip(keys, probabilities, strict=True))
    choice = max(by_key, key=by_key.__getitem__)
    return {"choice": choice, "probabilities": by_key, "confidence": by_key[choice]}
