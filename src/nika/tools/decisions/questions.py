"""Parses a decision tool's arguments into multiple-choice questions, and defines the scores of a backend."""

from typing import Any, Literal, NamedTuple

from msgspec import Struct, field

from nika.catalog.tools.decisions import MIN_CONFIDENCE, format_option, get_questions
from nika.errors import NikaError
from nika.language.values import Bytes, to_json
from nika.tools.decisions.calibration import Fit

Kind = Literal["classify", "gate", "score", "anomaly", "dedupe"]
Source = Literal["decision-model", "embedded", "logprobs", "self-reported"]

# The questions with two fixed options. The first is the one that "yes" means.
VERDICTS = {"gate": ("pass", "reject"), "anomaly": ("anomalous", "normal"), "dedupe": ("duplicate", "unique")}
_DEFAULT_QUESTIONS = {
    "classify": "Which label fits the input best?",
    "anomaly": "Is the input anomalous, compared with the history?",
    "dedupe": "Which item says the same thing as the input, if any?",
}


class Question(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One choice among options. Its field names are part of the hash of a recorded call."""

    kind: Kind
    name: str = ""  # its key in `nika:ask`
    text: str = ""
    options: tuple[str, ...] = ()  # empty while they are still to be read from the examples
    descriptions: dict[str, str] = {}
    items: tuple[str, ...] = ()  # `history` or `against`
    examples: str | list[Any] | None = None
    min_confidence: float = MIN_CONFIDENCE
    accuracy: float | None = None


class Scores(Struct, frozen=True, omit_defaults=True):
    """A backend's scores for one question. They are stored in traces."""

    values: list[float]  # one for each option, on a logarithmic scale
    options: tuple[str, ...] = ()  # only when the question named none
    fit: Fit | None = None
    threshold: float | None = None  # the confidence at which the question's `accuracy` is met
    out_of_distribution: bool = field(default=False, name="doubt")  # if set, the answer is `uncertain`
    match: int | None = None  # dedupe: the index of the most probable original


class Prediction(NamedTuple):
    """A served model's probabilities for one question."""

    probabilities: list[float]
    match: int | None = None

    @staticmethod
    def from_match_probabilities(probabilities: list[float], first_index: int = 0) -> Prediction:
        """Build a dedupe prediction from the probability of no match, followed by those of the items.

        `first_index` is the index of the first of those items.
        """
        return Prediction(
            [1 - probabilities[0], probabilities[0]], first_index + probabilities.index(max(probabilities[1:]), 1) - 1
        )


def convert_to_text(value: Any, description: str) -> str:
    """Return a string unchanged, and any other value as JSON. `description` names it in the error for `Bytes`."""
    if isinstance(value, Bytes):
        raise NikaError(
            "NIKA-DECISION-001", f"{description} is binary data, and a decision reads text. Decode it first."
        )
    return value if isinstance(value, str) else to_json(value).decode()


def parse_input(value: Any, name: str = "input") -> str:
    """Return the argument `name` as text. Raises NIKA-DECISION-001 if its `value` is empty or binary."""
    text = "" if value is None else convert_to_text(value, f"`{name}`")
    if not text.strip():
        raise NikaError(
            "NIKA-DECISION-001", f"`{name}` is empty, so there is nothing to decide. Filter out such items."
        )
    return text


def parse_inputs(args: dict[str, Any]) -> list[str]:
    """Return each entry of `inputs` as text."""
    return [parse_input(value, f"inputs[{index}]") for index, value in enumerate(args["inputs"])]


def parse_questions(kind: str, args: dict[str, Any]) -> list[Question]:
    """Return the questions in `args`, which must already match the tool's declaration."""
    return [_parse_question(name, question_args) for name, question_args in get_questions(kind, args).items()]


def _parse_question(name: str, args: dict[str, Any]) -> Question:
    kind = args["type"]
    options = args.get("labels") or args.get("levels") or VERDICTS.get(kind, ())
    descriptions = options.items() if isinstance(options, dict) else ()
    return Question(
        kind=kind,
        name=name,
        text=args.get("question") or _DEFAULT_QUESTIONS[kind],
        options=tuple(map(format_option, options)),
        descriptions={format_option(option): text for option, text in descriptions if text},
        items=tuple(convert_to_text(item, "an item") for item in args.get("history") or args.get("against") or ()),
        examples=args.get("examples"),
        min_confidence=args.get("min_confidence", MIN_CONFIDENCE),
        accuracy=args.get("accuracy"),
    )


def build_malformed_error(model: str, reason: str) -> NikaError:
    """Return the transient error for a reply of `model` that cannot be used."""
    return NikaError(
        "NIKA-DECISION-005",
        f"`{model}` gave a malformed decision: {reason}. No answer is guessed; retry, or use another model.",
        transient=True,
    )
