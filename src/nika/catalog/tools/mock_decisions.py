"""How `--model mock/…` applies to a decision step."""

from typing import Any

from nika.catalog.tools.decisions import select_decision_model
from nika.catalog.tools.declaration import Args


def apply_mock_model(args: Args, mock_model: str | None) -> dict[str, Any]:
    """Return the arguments of a decision call, changed so that `mock_model` answers it.

    They are unchanged if `mock_model` is None, or if the call uses an `embedded/` encoder, which runs in this process
    and costs nothing. `accuracy` is removed, because it needs a calibration of the model that answers, and so
    is `agreement`, which would store the mock's answers.
    """
    if mock_model is None or (select_decision_model(args, None) or "").startswith("embedded/"):
        return dict(args)
    mocked = _remove_targets(args) | {"model": mock_model}
    if isinstance(questions := args.get("questions"), dict):
        mocked["questions"] = {
            name: _remove_targets(question) if isinstance(question, dict) else question
            for name, question in questions.items()
        }
    return mocked


def _remove_targets(args: Args) -> dict[str, Any]:
    return {name: value for name, value in args.items() if name not in ("accuracy", "agreement")}
