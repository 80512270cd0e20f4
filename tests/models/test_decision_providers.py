"""The providers that score options instead of chatting."""

import asyncio

from support.model_calls import get_call_error
from support.model_server import Answer

from nika.language.permits import Permits
from nika.models.messages import ScoringRequest
from nika.project.settings import Project
from nika.tools.context import EffectContext, create_standalone_context
from nika.tools.decisions.backends import request_scores

PAYLOAD = {"model": "jev", "state": "Help!", "questions": {"tone": {"criteria": {"calm": "", "upset": ""}}}}


def get_scores(model_name, root):
    async def send_request():
        context = create_standalone_context(Project(root=str(root), config=str(root)), EffectContext(permits=Permits()))
        try:
            return await request_scores(ScoringRequest(model=model_name, text="Help!", payload=PAYLOAD), context)
        finally:
            await context.resources.aclose()

    return asyncio.run(send_request()).scores


def test_typesafe_gets_the_payload_with_its_own_key(model, tmp_path):
    model.set_answers(Answer(scores={"tone": {"choice": "upset"}}))
    assert get_scores("typesafe/jev", tmp_path) == {"tone": {"choice": "upset"}}
    assert model.requests[0].body == PAYLOAD
    assert model.requests[0].headers["authorization"] == "Bearer test-key-for-typesafe"


def test_typesafe_is_sent_no_chat(model):
    assert "`infer.classify`" in get_call_error("typesafe/jev").message
    assert not model.requests


def test_mock_chooses_the_first_option(tmp_path):
    expected = {"choice": "calm", "probabilities": {"calm": 1, "upset": 0}, "confidence": 1}
    assert get_scores("mock/decision", tmp_path) == {"tone": expected}
