"""The token estimate against real tokenizers. The first run downloads them."""

import base64
import json
import random
import re
import string
import uuid

import pytest
from huggingface_hub import hf_hub_download
from support.model_server import Answer
from tokenizers import Tokenizer

from nika.models.token_estimate import estimate_tokens

rng = random.Random(13)
PROSE = (
    "The committee met on a wet afternoon to decide whether the old bridge should be repaired or replaced. Most of "
    "the members had crossed it every day since they were children, and nobody wanted to be the first to say that it "
    "was no longer safe. The engineer, who had arrived from the city that morning, laid her drawings on the table and "
    "explained what she had found under the second arch. After a silence, the chairman asked what it would cost. "
) * 8
NON_LATIN_PROSE = {
    "Russian": "Комитет собрался дождливым днём, чтобы решить, нужно ли чинить старый мост или построить новый. ",
    "Greek": "Η επιτροπή συνεδρίασε ένα βροχερό απόγευμα για να αποφασίσει αν θα επισκευαστεί η παλιά γέφυρα. ",
    "Hebrew": "הוועדה התכנסה ביום גשום כדי להחליט אם לתקן את הגשר הישן או לבנות גשר חדש. ",
    "Arabic": "اجتمعت اللجنة في يوم ممطر لتقرر ما إذا كان يجب إصلاح الجسر القديم أو بناء جسر جديد. ",
    "Hindi": "समिति ने बरसात के दिन यह तय करने के लिए बैठक की कि पुराने पुल की मरम्मत की जाए या नया बनाया जाए। ",
    "Thai": "คณะกรรมการประชุมกันในวันฝนตกเพื่อตัดสินใจว่าจะซ่อมสะพานเก่าหรือสร้างสะพานใหม่ ",
    "Japanese": "委員会は雨の午後に集まり、古い橋を修理するか、新しく建て直すかを話し合いました。",
}
ROWS = [{"id": rng.randrange(10**6), "tag": rng.choice(["new", "paid"]), "at": [rng.random(), None]} for _ in range(80)]
DENSE_TEXTS = {
    "base64": base64.b64encode(rng.randbytes(3000)).decode(),
    "base64 of prose": base64.b64encode(PROSE.encode()).decode(),
    "hex": rng.randbytes(2000).hex(),
    "uppercase hex": rng.randbytes(2000).hex().upper(),
    "uuids": " ".join(str(uuid.UUID(int=rng.getrandbits(128))) for _ in range(100)),
    "digits": "".join(rng.choices(string.digits, k=4000)),
    "emoji": "".join(chr(rng.randrange(0x1F300, 0x1F650)) for _ in range(1000)),
    "random CJK": "".join(chr(rng.randrange(0x4E00, 0x9FA5)) for _ in range(1300)),
    "Chinese prose": "委员会在一个下雨的下午开会，讨论旧桥应该修理还是重建。" * 50,
    "minified JSON": json.dumps(ROWS, separators=(",", ":")),
    "random letters": "".join(rng.choices(string.ascii_lowercase, k=4000)),
    "DNA": "".join(rng.choices("acgt", k=4000)),
}


@pytest.fixture(scope="module", params=["openai-community/gpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"])
def count_tokens(request):
    tokenizer = Tokenizer.from_file(hf_hub_download(request.param, "tokenizer.json")).compile()
    return lambda text: len(tokenizer.encode(text).ids)


def build_workflow(budget):
    return f"""
        nika: dense
        model: openai/m
        inputs: {{text: {{type: string, required: true}}}}
        fence: {{budget: {{tokens: {budget}}}}}
        tasks: {{ask: {{infer: {{prompt: "${{{{ inputs.text }}}}", max_tokens: 10}}}}}}
    """


@pytest.mark.parametrize("kind", DENSE_TEXTS)
def test_estimate_covers_dense_text(count_tokens, kind):
    assert estimate_tokens(DENSE_TEXTS[kind].encode()) >= count_tokens(DENSE_TEXTS[kind])


def test_estimate_of_english_prose_is_close_to_the_real_count(count_tokens):
    assert 1 <= estimate_tokens(PROSE.encode()) / count_tokens(PROSE) < 1.7


@pytest.mark.parametrize("language", NON_LATIN_PROSE)
def test_estimate_of_non_latin_prose_is_close_to_the_real_count(count_tokens, language):
    text = NON_LATIN_PROSE[language] * 10
    assert 1 <= estimate_tokens(text.encode()) / count_tokens(text) < 2


@pytest.mark.parametrize("kind", ["base64", "hex", "emoji", "random CJK", "digits", "minified JSON"])
def test_dense_prompt_over_the_budget_is_not_sent(project, model, count_tokens, kind):
    text = DENSE_TEXTS[kind]
    result = project.run(build_workflow(count_tokens(text) - 1), inputs={"text": text})
    assert result.error["code"] == "NIKA-FENCE-001"
    assert model.requests == []


def test_refused_call_names_a_budget_that_is_enough(project):
    inputs = {"text": DENSE_TEXTS["hex"]}
    message = project.run(build_workflow(100), inputs=inputs).error["message"]
    estimate = re.search(r"needs up to ([\d,]+) tokens", message)[1].replace(",", "")
    assert project.run(build_workflow(estimate), inputs=inputs).state == "success"


def test_prose_runs_under_a_budget_of_twice_its_size(project, model, count_tokens):
    model.set_answers(Answer("ok", input_tokens=count_tokens(PROSE)))
    assert project.run(build_workflow(2 * count_tokens(PROSE)), inputs={"text": PROSE}).state == "success"
