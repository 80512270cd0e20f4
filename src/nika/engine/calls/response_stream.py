"""Publishes a model's answer while it arrives.

Invariants:
- Under `deny_answer`, nothing is published until the whole answer has passed it: a pattern can span any length.
- Text that a later chunk could complete to a secret is withheld until that is decided, and secrets are masked.
- A leading reasoning block is not part of the answer.
"""

from collections.abc import Sequence

from nika.models.response_text import strip_reasoning
from nika.security.secrets import Secrets
from nika.trace.live_responses import LiveResponses
from nika.trace.unit_key import Unit

_REASONING_TAGS = ("<think>", "<thinking>")


class ResponseStream:
    """The text of one call of `unit`, on its way to `responses`."""

    def __init__(self, responses: LiveResponses, unit: Unit, secrets: Secrets, deny_answer: Sequence[str]) -> None:
        self._responses, self._unit, self._secrets = responses, unit, secrets
        self._is_filtered = bool(deny_answer)
        self._pending_text = ""
        self._has_answer_begun = False

    def add_text(self, text: str) -> None:
        """Receive the next chunk, and publish as much as is safe."""
        if self._is_filtered:
            return
        self._pending_text += text
        if not self._has_answer_begun:
            answer = strip_reasoning(self._pending_text)
            if any(tag.startswith(answer.lstrip()) for tag in _REASONING_TAGS):
                return
            self._pending_text, self._has_answer_begun = answer, True
        length = self._secrets.find_settled_length(self._pending_text)
        settled_text, self._pending_text = self._pending_text[:length], self._pending_text[length:]
        self._responses.append_text(self._unit, self._secrets.mask_secrets(settled_text))

    def publish_remainder(self, reply_text: str) -> None:
        """Publish the part of the accepted `reply_text` that was withheld, or that did not arrive in chunks."""
        self._responses.complete_text(self._unit, self._secrets.mask_secrets(strip_reasoning(reply_text)))
