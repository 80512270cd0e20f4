"""Who may answer a `nika:prompt` question. Every interface applies this one rule."""

from typing import Literal

Answerer = Literal["person", "default", "supervisor", "assistant"]


def can_answer(answerer: Answerer, risk: str | None) -> bool:
    """Return whether `answerer` may answer a question of that `risk`. An unrecognized risk counts as high.

    Callers separately allow a high-risk question to default to `false`, since that declines it.
    """
    return answerer == "person" or risk == "low" or (answerer == "default" and risk is None)
