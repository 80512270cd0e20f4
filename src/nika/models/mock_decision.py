"""`mock/decision`: a decision model that always chooses the first option, with no network."""

from nika.models.messages import Reply, ScoringRequest, Usage


def build_decision_reply(request: ScoringRequest) -> Reply:
    """Return a certain answer to each question of `request`."""
    scores = {}
    for name, question in request.payload["questions"].items():
        choice, *other_options = question["criteria"]
        probabilities = {choice: 1} | dict.fromkeys(other_options, 0)
        scores[name] = {"choice": choice, "probabilities": probabilities, "confidence": 1}
    return Reply(scores=scores, usage=Usage(len(request.text) // 4 + 1, len(scores)))
