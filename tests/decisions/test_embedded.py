"""The embedded backend, with the real encoder. The first run downloads it."""

import csv
import json
import os
import random
import shutil
import subprocess
import sys

import pytest
from support.decisions import EMBEDDED, TRIAGE

from nika import api
from nika.tools.decisions import kernel_ridge
from nika.tools.decisions.download import locate_encoder_files

EXPECTED_LABELS = {
    "My card was billed two times": "billing",
    "The app crashes on start": "bug",
    "I can't sign in to my account": "account",
    "Please add a calendar view": "feature",
}
UNRELATED_TEXTS = [
    "What is a good recipe for banana bread?",
    "Napoleon was defeated at Waterloo",
    "qwzx vbnm",
    "🙂🙂🙂",
]
with (TRIAGE / "examples.csv").open(newline="") as file:
    EXAMPLES = list(csv.DictReader(file))


def test_classifier_learns_from_file_and_abstains_on_unrelated_text(decide):
    answers = decide.run_each(
        "classify", [*EXPECTED_LABELS, *UNRELATED_TEXTS], examples="examples.csv", min_confidence=0
    )
    assert [answer["label"] for answer in answers] == [*EXPECTED_LABELS.values(), *["uncertain"] * len(UNRELATED_TEXTS)]
    for answer in answers:
        assert (answer["source"], answer["calibrated"]) == ("embedded", True)
        assert list(answer["probabilities"]) == ["account", "billing", "bug", "feature"]
        assert sum(answer["probabilities"].values()) == pytest.approx(1, abs=1e-5)
        assert answer["confidence"] == max(answer["probabilities"].values())
        assert (answer["confidence"] < 0.4) == answer["uncertain"]


def test_answer_is_independent_of_batch_and_example_order(decide):
    alone = decide("classify", input="Is there a student price?", examples="examples.csv")
    others = [row["text"] * 3 for row in EXAMPLES[:40]]
    shuffled = random.Random(1).sample(EXAMPLES * 2, 2 * len(EXAMPLES))
    assert decide.run_each("classify", [*others, "Is there a student price?"], examples=shuffled)[-1] == alone


def test_few_examples_cap_confidence(decide):
    answer = decide("classify", input=EXAMPLES[20]["text"], examples=EXAMPLES[:3] + EXAMPLES[20:23])
    assert answer["label"] == "bug"
    assert answer["confidence"] == pytest.approx(1 - 0.5 / 7, abs=1e-5)


def test_random_labels_give_uncertain_answers(decide):
    rng = random.Random(3)
    examples = [{"text": row["text"], "label": rng.choice("abc")} for row in EXAMPLES]
    assert all(answer["uncertain"] for answer in decide.run_each("classify", EXPECTED_LABELS, examples=examples))
    assert all(
        answer["uncertain"] for answer in decide.run_each("classify", EXPECTED_LABELS, examples=examples, accuracy=0.99)
    )


def test_more_examples_than_landmarks(decide, monkeypatch):
    monkeypatch.setattr(kernel_ridge, "_MAX_LANDMARKS", 48)
    monkeypatch.setattr(kernel_ridge, "_BLOCK_SIZE", 25)
    answers = decide.run_each("classify", EXPECTED_LABELS, examples="examples.csv")
    assert [answer["label"] for answer in answers] == list(EXPECTED_LABELS.values())


def test_ask_takes_each_questions_labels_from_its_column(decide):
    urgency = {"feature": "low", "billing": "mid", "account": "mid", "bug": "high"}
    rows = [{**row, "money": row["label"] == "billing", "urgency": urgency[row["label"]]} for row in EXAMPLES]
    (decide.root / "e.jsonl").write_text("\n".join(map(json.dumps, rows)))
    questions = {
        "topic": {"type": "classify"},
        "money": {"type": "gate", "question": "Is it about money?"},
        "urgency": {"type": "score", "question": "How urgent?", "levels": ["low", "mid", "high"]},
    }
    billed, crash = decide.run_each("ask", list(EXPECTED_LABELS)[:2], questions=questions, examples="e.jsonl")
    assert (billed["answers"]["money"]["verdict"], crash["answers"]["money"]["verdict"]) == ("pass", "reject")
    assert (crash["answers"]["topic"]["label"], crash["answers"]["urgency"]["level"]) == ("bug", "high")
    assert crash["answers"]["urgency"]["score"] > 2.8
    assert crash["calibrated"]


def test_long_text_is_read_in_full_or_refused(decide):
    opening = "Hello there, I hope that you are well. " * 30  # more than one window
    endings = [". ".join(row["text"] for row in EXAMPLES if row["label"] == label) * 3 for label in ("billing", "bug")]
    answers = decide.run_each("classify", [opening + ending for ending in endings], examples="examples.csv")
    assert [answer["label"] for answer in answers] == ["billing", "bug"]
    assert "DECISION-003" in decide.get_error("classify", input="word " * 20_001, examples="examples.csv")


def test_spreadsheet_csv_equals_canonical_csv(decide):
    lines = ["Label ;TEXT;Note;", ";;;", *(f'{row["label"]} ;"{row["text"]}";;' for row in EXAMPLES), "", ";;;"]
    lines[2] = lines[2].replace("billing", "Billing")
    (decide.root / "saved.csv").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    saved, clean = (decide("classify", input="A refund?", examples=path) for path in ("saved.csv", "examples.csv"))
    assert saved == clean


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (b"", "there are no examples in it"),
        (b"text,label\na,x\n", "from 2 to 1000 different labels"),
        (b'[{"text": "a", "label": "x"},\n]', "no comma before a closing bracket"),
        (b'[{"text": "a", "label": "x"}, {"text": "b", "label": "y"}]', "too few examples: `x` has 1, `y` has 1"),
        (b"message,label\na,x\n", "has no `text`, only `message`, `label`"),
        (b"text,label\na,x\nb,\n", "example 2 has no label for 'b'"),
        (b"text,label\na,x\nb,x\nc,x\nd,y\nd,y\nd,y\n", "too few examples: `y` has 1"),
        (b"text,label\na,x\nb,uncertain\n", "reserved for low confidence"),
        (b"text,label\na,x\ncaf\xe9,y\n", "is not utf-8 text (see line 3)"),
        (b"text,label\na, b,x\n", "line 2 of the CSV has 3 cell(s)"),
        (b'{"text": "a", "label": "x"}\n{"text":\n', "line 2 is not JSON"),
    ],
)
def test_invalid_examples_report_cause(decide, content, expected_message):
    (decide.root / "bad.csv").write_bytes(content)
    failure = decide.get_error("classify", input="x", examples="bad.csv")
    assert "DECISION-004 bad.csv" in failure.replace("`", "")
    assert expected_message in failure


def test_labels_are_unicode_normalized(decide):
    spellings = ["caf\u00e9", "cafe\u0301", "CAF\u00c9", "caf\u00e9"]
    examples = [{**row, "label": label} for row, label in zip(EXAMPLES, spellings, strict=False)] + EXAMPLES[20:24]
    assert list(decide("classify", input="x", examples=examples)["probabilities"]) == ["bug", "caf\u00e9"]


def test_examples_must_match_the_labels(decide):
    labels = ["account", "billing", "bugs", "feature"]
    assert "Did you mean `bugs`?" in decide.get_error("classify", input="x", labels=labels, examples="examples.csv")
    assert "`bugs` has 0" in decide.get_error("classify", input="x", labels=[*labels, "bug"], examples="examples.csv")
    assert "No such file" in decide.get_error("classify", input="x", examples="absent.csv")


def test_symlink_cannot_escape_read_permit(decide):
    (decide.root / "link.csv").symlink_to("examples.csv")
    decide.workflow_keys = {"permits": {"fs": {"read": ["./link.csv"]}}}
    assert "SEC-004" in decide.get_error("classify", input="x", examples="link.csv")


def test_resume_reruns_decision_only_if_examples_changed(decide):
    first = decide.run("classify", input="The app crashes on start", examples="examples.csv")
    second = api.run("flow.nika.yaml", resume="last")
    assert second.outputs == first.outputs
    assert second.spend.model_calls == 0
    path = decide.root / "examples.csv"
    path.write_text(path.read_text().replace(",bug\n", ",defect\n"))
    assert api.run("flow.nika.yaml", resume="last").outputs["d"]["label"] == "defect"


def test_decisions_count_as_model_calls(decide):
    decide.workflow_keys["fence"] = {"budget": {"model_calls": 2}}
    decide.task_keys = {"for_each": {"items": list(EXPECTED_LABELS)}}
    assert "FENCE-001" in decide.get_error("classify", input="${{ item }}", examples="examples.csv")


def test_dedupe_verdicts(decide):
    known_items = ["How do I export my invoices?", "I forgot my password", "Order 1234 never arrived", "🙂🙂"]
    expected = {
        "I can't remember my password": ("duplicate", 1),
        "Order 1234 has never arrived": ("duplicate", 2),
        "🙂🙂": ("duplicate", 3),
        "Order 1243 never arrived": ("uncertain", None),
        "🎉🎉": ("uncertain", None),
        "How do I export my contacts?": ("unique", None),
    }
    answers = decide.run_each("dedupe", expected, against=known_items, model=EMBEDDED)
    assert [(answer["verdict"], answer["duplicate_of"]) for answer in answers] == list(expected.values())
    assert not any(answer["calibrated"] for answer in answers)


def test_different_name_negation_or_word_order_is_not_duplicate(decide):
    pairs = {
        "Please do not cancel my subscription": "Please cancel my subscription",
        "The parcel arrived": "The parcel didn't arrive",
        "Move 200 from account 7 to account 5": "Move 200 from account 5 to account 7",
        "Flight from Paris to London": "Flight from London to Paris",
        "John Smith, 12 High Street": "Jane Smith, 12 High Street",
    }
    same = ["Cancel my subscription please", "The parcel did not arrive", "A flight from London to Paris"]
    answers = decide.run_each("dedupe", [*pairs, *same], against=list(pairs.values()), model=EMBEDDED)
    assert [answer["duplicate_of"] for answer in answers] == [None] * len(pairs) + [0, 1, 3]


def test_label_frequency_does_not_bias_prediction(decide):
    examples = [row for index, row in enumerate(EXAMPLES) if index < 40 or index % 20 < 3]
    held_out = [row for row in EXAMPLES if row not in examples]
    answers = decide.run_each("classify", [row["text"] for row in held_out], examples=examples)
    predicted = [max(answer["probabilities"], key=answer["probabilities"].get) for answer in answers]
    assert sum(label == row["label"] for label, row in zip(predicted, held_out, strict=True)) >= 0.75 * len(held_out)


def test_shared_signature_does_not_imply_duplicate(decide):
    signature = " This message is confidential and is meant only for the person to whom it is addressed." * 30
    texts = [f"Please add a dark theme.{signature}", f"I can't remember my password.{signature}"]
    answers = decide.run_each("dedupe", texts, against=[f"I forgot my password.{signature}"], model=EMBEDDED)
    assert answers[0]["verdict"] == "uncertain"
    assert answers[1]["verdict"] != "unique"


@pytest.mark.parametrize(
    ("history", "expected"),
    [
        (
            [f"2026-03-{day} 02:{day}:07 Backup finished in {day + 30} seconds" for day in range(10, 30)],
            {
                "2026-04-01 02:59:00 Backup finished in 61.5 seconds": "normal",
                "2026-04-01 02:00:00 Backup finished in 4,700 seconds": "anomalous",
                "2026-04-01 02:00:00 Backup did not finish in 45 seconds": "uncertain",
                "Unknown user changed the admin password": "anomalous",
            },
        ),
        ([10, 12, 9.5, 11, 10.5, 13], {12.5: "normal", 400: "anomalous", -20: "anomalous"}),
        ([1e-7, 2e-7, 3e-7, 1.5e-7, 4e-7], {2.5e-7: "normal", 2e-3: "anomalous"}),
        (
            [row["text"] for row in EXAMPLES[:20]],
            {"Why was I billed again?": "normal", "Napoleon was defeated at Waterloo": "anomalous"},
        ),
    ],
)
def test_anomaly_verdicts(decide, history, expected):
    answers = decide.run_each("anomaly", expected, history=history, model=EMBEDDED)
    assert [answer["verdict"] for answer in answers] == list(expected.values())


def test_examples_calibrate_an_anomaly(decide):
    history = [row["text"] for row in EXAMPLES[:10]]
    examples = [{"text": row["text"], "label": row["label"] != "billing"} for row in EXAMPLES[10:40]]
    answers = decide.run_each("anomaly", list(EXPECTED_LABELS)[:2], history=history, examples=examples)
    assert [(answer["verdict"], answer["calibrated"]) for answer in answers] == [("normal", True), ("anomalous", True)]


def test_encoder_loads_from_directory(decide):
    args = {"input": "I can't remember my password", "against": ["I forgot my password"]}
    named = decide("dedupe", model=EMBEDDED, **args)
    directory = decide.root / "encoder"
    directory.mkdir()
    assert "must contain tokenizer.json" in decide.get_error("dedupe", model="embedded/./encoder", **args)
    for path in locate_encoder_files(EMBEDDED, None, lambda: None):
        shutil.copy(path, directory)
    assert decide("dedupe", model="embedded/./encoder", **args) == named
    (directory / "model_quantized.onnx").write_text("not a model")
    assert "DECISION-007" in decide.get_error("dedupe", model="embedded/./encoder", **args)
    assert "is not an encoder name" in decide.get_error("dedupe", model="embedded/a/../b", **args)


def run_python(code, **env):
    code = f"import sys; from nika.cli.main import main; {code}"
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env={**os.environ, **env})


def test_cached_encoder_needs_no_hub_client(decide):
    decide("dedupe", input="a", against=["b"], model=EMBEDDED)
    process = run_python("sys.modules['huggingface_hub'] = None; sys.exit(main(['run', 'flow.nika.yaml']))")
    assert process.returncode == 0, process.stderr


def test_onnxruntime_telemetry_is_disabled(decide, monkeypatch):
    decide("dedupe", input="a", against=["b"], model=EMBEDDED)
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    cache = decide.root / "cache"
    assert run_python("import nika.tools.decisions.encoder", XDG_CACHE_HOME=str(cache)).returncode == 0
    assert not cache.exists()  # it would have stored a device identifier there


def test_missing_extra_and_failed_download_are_reported(decide):
    decide.write_workflow("dedupe", input="a", against=["b"], model=EMBEDDED)
    run = "main(['run', 'flow.nika.yaml'])"
    assert "the `embedded` extra" in run_python(f"sys.modules['onnxruntime'] = None; {run}").stderr
    offline = run_python(run, XDG_CACHE_HOME=str(decide.root / "cache"), HF_HUB_OFFLINE="1")
    assert "DECISION-007" in offline.stderr
    assert "embedded/./DIRECTORY" in offline.stderr
