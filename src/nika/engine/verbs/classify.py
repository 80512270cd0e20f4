"""`infer.classify`: a choice among options, by a decision model or by a chat model under a schema.

Invariant: every probability and confidence in the output is one that the model reported. None is derived or rescaled.
"""

from typing import Any

from msgspec.structs import replace

from nika.engine.context import Scope
from nika.errors import NikaError
from nika.language.classification import (
    INVALID_CLASSIFICATION_CODE,
    NONE_CRITERION,
    build_choice_schema,
    build_classification_schema,
    find_options_error,
    list_offered_keys,
)
from nika.language.model import Classify
from nika.language.schemas import find_violations
from nika.language.templates import render_value
from nika.models.messages import Reply, Request, ScoringRequest
from nika.tools.decisions import systemone
from nika.tools.decisions.questions import Question

_QUESTION_NAME = "classify"
_DEFAULT_INSTRUCTIONS = "Which option fits the input best?"


class Classification:
    """The rendered options of one attempt. It builds the request for either kind of model, and checks the answer.

    Raises:
        NikaError: NIKA-INFER-008, if the rendered options are invalid.
    """

    def __init__(self, classify: Classify, scope: Scope) -> None:
        self._classify = classify
        self._options = options = render_value(classify.options, scope)
        if reason := find_options_error(options, offers_none=classify.none):
            raise NikaError(INVALID_CLASSIFICATION_CODE, f"in `classify`, {reason}.")
        self._criteria = {key: options.get(key, NONE_CRITERION) for key in list_offered_keys(classify, options)}

    def build_chat_request(self, request: Request) -> Request:
        """Return `request` with the criteria after its prompt, and a schema that admits only their keys."""
        *earlier_messages, prompt = request.messages
        listing = "".join(f"\n- {key}: {criterion}" for key, criterion in self._criteria.items())
        text = f"{prompt.text}\n\nAnswer with the `choice` that fits the text above best:{listing}"
        messages = (*earlier_messages, replace(prompt, text=text))
        return replace(request, messages=messages, schema=build_choice_schema(list(self._criteria)))

    def build_scoring_request(self, request: Request) -> ScoringRequest:
        """Return the /v1/systemone request, in which the system prompt of `request` is the question."""
        texts = {message.role: message.text for message in request.messages}
        question = Question(
            kind="classify",
            name=_QUESTION_NAME,
            text=texts.get("system", _DEFAULT_INSTRUCTIONS),
            options=tuple(self._criteria),
            descriptions=self._criteria,
        )
        return systemone.build_request(request.model, texts["user"], [question])

    def accept_scores(self, reply: Reply, model: str) -> dict[str, Any]:
        """Return the task's output for the `reply` of a decision model; see `accept_answer`."""
        answer = reply.scores.get(_QUESTION_NAME) if isinstance(reply.scores, dict) else None
        return self.accept_answer(answer if isinstance(answer, dict) else {}, model)

    def accept_answer(self, answer: dict[str, Any], model: str) -> dict[str, Any]:
        """Return the task's output for the `answer` of `model`.

        Raises:
            NikaError: The answer does not fit the options (NIKA-INFER-002) or `min_confidence` (NIKA-INFER-007).
        """
        output = {field: answer.get(field) for field in ("choice", "probabilities", "confidence")}
        if violations := find_violations(output, build_classification_schema(self._classify, self._options)):
            raise NikaError("NIKA-INFER-002", f"the answer of `{model}` does not fit the options: {violations[0]}.")
        confidence, min_confidence = output["confidence"], self._classify.min_confidence
        if min_confidence is not None and (confidence is None or confidence < min_confidence):
            reported = "no confidence" if confidence is None else f"a confidence of {confidence:g}"
            raise NikaError(
                "NIKA-INFER-007",
                f"`{model}` chose `{output['choice']}` with {reported}, and `min_confidence` is {min_confidence:g}. "
                "Handle this case with `on_error`, or with a task after this one's failure.",
                details={"classification": output, "min_confidence": min_confidence},
            )
        return output
