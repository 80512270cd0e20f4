"""Builds the /v1/systemone request of a decision model, and converts its answers to probabilities. No I/O."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from nika.catalog.tools.decisions import EMBEDDED_MODEL, MAX_QUESTIONS, SERVED_MAX_LABELS
from nika.errors import NikaError
from nika.models.messages import Reply, ScoringRequest
from nika.tools.decisions.questions import Prediction, Question, Source, build_malformed_error

MAX_REQUEST_BYTES = 64 * 1024
_GROUP_SIZE = SERVED_MAX_LABELS - 1  # dedupe items per question, leaving one option for `none`

_Probability = Annotated[float, Meta(ge=0, le=1)]


class _Answer(Struct, frozen=True):
    type: str | None = None
    noul: _Probability | None = None
    probabilities: dict[str, _Probability] = {}


def build_request(model: str, text: str, questions: list[Question]) -> ScoringRequest:
    """Return the request for all `questions` about `text`. Raises NIKA-DECISION-003 if it exceeds a limit."""
    if questions[0].kind == "anomaly":
        history = "".join(f"- {item}\n" for item in questions[0].items)
        text = f"History:\n{history}\nInput:\n{text}"
    entries = {name: entry for question in questions for name, entry in _build_entries(question).items()}
    payload = {"model": model.partition("/")[2], "state": text, "questions": entries}

    size = len(msgspec.json.encode(payload))
    label_count = max(len(question.options) for question in questions)
    for actual, limit, unit in (
        (size, MAX_REQUEST_BYTES, "bytes"),
        (label_count, SERVED_MAX_LABELS, "labels"),
        (len(questions[0].items) if len(entries) > MAX_QUESTIONS else 0, MAX_QUESTIONS * _GROUP_SIZE, "items"),
    ):
        if actual > limit and model.startswith("decision/"):  # these are Ollama's limits
            raise NikaError(
                "NIKA-DECISION-003",
                f"`{model}` takes at most {limit:,} {unit} in a request, and this one has {actual:,}. "
                f"Input is never truncated: send less, or use a chat model or `{EMBEDDED_MODEL}`.",
            )

    text_parts = [text]
    for name, entry in entries.items():
        criteria = entry.get("criteria", ())
        text_parts += [
            name,
            entry["instructions"],
            *criteria,
            *(criteria.values() if isinstance(criteria, dict) else ()),
        ]
    return ScoringRequest(model=model, text="\n".join(text_parts), payload=payload)


def _build_entries(question: Question) -> dict[str, dict[str, Any]]:
    name, descriptions = question.name or question.kind, question.descriptions
    entry: dict[str, Any] = {"type": "choice", "instructions": question.text}
    match question.kind:
        case "classify":
            return {name: {**entry, "criteria": {label: descriptions.get(label, label) for label in question.options}}}
        case "score":
            levels = [
                f"{level}: {descriptions[level]}" if level in descriptions else level for level in question.options
            ]
            return {name: {**entry, "type": "score", "criteria": levels}}
        case "gate" | "anomaly":
            return {name: {**entry, "type": "noul"}}
        case "dedupe":
            entries = {}
            for start in range(0, len(question.items), _GROUP_SIZE):
                group = enumerate(question.items[start : start + _GROUP_SIZE], start)
                criteria = {"none": "None of the items", **{f"item_{i}": item or "(empty)" for i, item in group}}
                entries[f"{name}_{start}"] = {**entry, "criteria": criteria}
            return entries


def parse_reply(model: str, reply: Reply, questions: list[Question]) -> tuple[Source, list[Prediction]]:
    """Return the source of the probabilities, and a prediction for each question. Raises NIKA-DECISION-005."""
    predictions = []
    for question in questions:
        distributions = [
            _parse_probabilities(model, reply.scores, name, entry) for name, entry in _build_entries(question).items()
        ]
        if question.kind == "dedupe":
            group = min(range(len(distributions)), key=lambda index: distributions[index][0])
            predictions.append(
                Prediction.from_match_probabilities(distributions[group], first_index=group * _GROUP_SIZE)
            )
        else:
            predictions.append(Prediction(distributions[0]))
    return "decision-model", predictions


def _parse_probabilities(model: str, answers: Any, name: str, entry: dict[str, Any]) -> list[float]:
    if not isinstance(answers, dict) or name not in answers:
        raise build_malformed_error(model, f"there is no answer to `{name}`")
    try:
        answer = msgspec.convert(answers[name], _Answer)
    except msgspec.ValidationError as error:
        raise build_malformed_error(model, f"in `{name}`, {error}") from None
    if answer.type not in (None, entry["type"]):
        raise build_malformed_error(model, f"`{name}` is a {entry['type']} question, and was answered as another type")
    if entry["type"] == "noul":
        if answer.noul is None:
            raise build_malformed_error(model, f"`{name}` has no probability")
        return [answer.noul, 1 - answer.noul]
    keys = list(entry["criteria"] if entry["type"] == "choice" else map(str, range(len(entry["criteria"]))))
    if answer.probabilities.keys() != set(keys):
        raise build_malformed_error(model, f"`{name}` does not have exactly one probability for each option")
    total = sum(answer.probabilities.values())
    if abs(total - 1) > 0.03:
        raise build_malformed_error(model, f"the probabilities of `{name}` add up to {total:.2f}")
    return [answer.probabilities[key] / total for key in keys]
