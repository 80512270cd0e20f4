"""The cascade's guarantee, against encoders whose predictions are made to mislead it."""

import asyncio
from random import Random

import pytest

from nika.tools.decisions.cascade.audit import Audit
from nika.tools.decisions.cascade.pool import Prediction
from nika.tools.decisions.cascade.procedure import Cascade


class FixedLabellers:
    """The chat model always answers 0, and the encoder answers 1 for `wrong_indices`."""

    def __init__(self, wrong_indices, get_margin):
        self.wrong_indices, self.get_margin = wrong_indices, get_margin
        self.asked_indices = []

    async def ask_chat_model(self, text_indices):
        self.asked_indices += text_indices
        return dict.fromkeys(text_indices, 0)

    async def predict_labels(self, text_indices):
        return [Prediction(int(index in self.wrong_indices), self.get_margin(index)) for index in text_indices]


def run_cascade(occurrences, labellers, seed=0, agreement=0.95):
    """Return the number of entries that end with the encoder's wrong label."""
    cascade = Cascade(labellers, occurrences, sum(occurrences.values()), agreement, str(seed))
    asyncio.run(cascade.run(2, 0))
    return sum(count for index, count in cascade.pool.occurrences.items() if index in labellers.wrong_indices)


def test_audit_passes_one_error_too_many_in_at_most_5_percent_of_trials():
    def is_wrongly_passed(seed):
        audit, draws = Audit(400, 20), Random(seed).sample(range(400), 300)
        remaining_errors = 30
        for index in draws:
            audit.record_draw(index < 30, 0.025)
            audit.remove_predictions(1, index < 30)
            remaining_errors -= index < 30
            if remaining_errors <= 20:
                return False
            if audit.is_passed():
                return True

    assert sum(map(is_wrongly_passed, range(400))) <= 20


def test_audit_of_correct_predictions_passes_near_the_classical_sample_size():
    audit = Audit(100_000, 5000)
    draw_count = 0
    while not audit.is_passed():
        audit.record_draw(False, 0.001)
        audit.remove_predictions(1, False)
        draw_count += 1
    assert draw_count == 60  # 0.95 ** 59 is the first power below 0.05


@pytest.mark.parametrize("wrong_count", [36, 60])
def test_agreement_holds_when_the_errors_have_the_highest_margins(wrong_count):
    def is_missed(seed):
        labellers = FixedLabellers(set(range(wrong_count)), lambda index: 1 - index / 1000)
        return run_cascade(dict.fromkeys(range(500), 1), labellers, seed) > 25

    assert sum(map(is_missed, range(40))) <= 2


def test_repeated_text_counts_once_for_each_entry():
    def is_missed(seed):
        return run_cascade(dict.fromkeys(range(500), 1) | {0: 60}, FixedLabellers({0}, lambda index: 1), seed) > 0

    assert sum(map(is_missed, range(40))) <= 2


@pytest.mark.parametrize("get_margin", [lambda index: 0.5, lambda index: None], ids=["guessing", "unreadable"])
def test_unlearnable_batch_goes_to_the_chat_model_once_each(get_margin):
    labellers = FixedLabellers(set(range(0, 600, 2)), get_margin)
    assert run_cascade(dict.fromkeys(range(600), 1), labellers) == 0
    assert sorted(labellers.asked_indices) == list(range(600))


def test_full_agreement_asks_about_every_text():
    labellers = FixedLabellers(set(), lambda index: 1)
    run_cascade(dict.fromkeys(range(300), 1), labellers, agreement=1)
    assert len(labellers.asked_indices) == 300
