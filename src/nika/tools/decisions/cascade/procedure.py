"""Decides which texts of a batch the chat model is asked about. No I/O, and deterministic given its seed.

Training asks in rounds about the texts that the encoder is least sure of, until an audit looks cheaper than another
round. The predictions are then frozen and audited. Whatever the audit cannot vouch for goes to the chat model.

Invariants:
- No answer from the audit reaches the encoder, and the decision to end training sees no audit draw.
- Draws are uniform over the batch's entries, so a text that occurs three times counts three times.
"""

from fractions import Fraction
from math import ceil, floor
from random import Random
from typing import Protocol

from nika.tools.decisions.cascade.audit import Audit
from nika.tools.decisions.cascade.pool import Pool, Prediction

MIN_BATCH_SIZE = 100  # fewer unanswered texts all go to the chat model
_MIN_PREDICTED_SHARE = 0.2  # if the encoder would answer less of the batch, it has not learnt the task
_MIN_TRAINING_ROUND = 32
_MIN_AUDIT_ROUND = 16
_ROUND_GROWTH = 0.08  # each round adds this share of the training set, so all fits together cost a few times the last
_RANDOM_SHARE = 0.1  # of each training round; it shows how often confident predictions are wrong


class Labellers(Protocol):
    """The two models. A text is named by its index among the batch's distinct texts."""

    async def ask_chat_model(self, text_indices: list[int]) -> dict[int, int]:
        """Return the index of the chat model's label for each text, in the order of `text_indices`."""

    async def predict_labels(self, text_indices: list[int]) -> list[Prediction]:
        """Fit the encoder to the chat model's answers so far, and return its prediction for each text."""


class Cascade:
    """One batch.

    Args:
        labellers: The two models.
        occurrences: How many entries of the batch each unanswered text is, by text index.
        batch_size: The number of entries in the batch, answered or not.
        agreement: The share of the entries that must have the chat model's label.
        seed: Determines every random choice.

    Attributes:
        pool: After `run`, the texts that the encoder answers.
    """

    def __init__(
        self, labellers: Labellers, occurrences: dict[int, int], batch_size: int, agreement: float, seed: str
    ) -> None:
        self.pool = Pool(occurrences)
        self._labellers = labellers
        self._allowed_errors = floor((1 - Fraction(str(agreement))) * batch_size)
        self._min_pool_size = _MIN_PREDICTED_SHARE * self.pool.size
        self._random = Random(seed)

    async def run(self, label_count: int, stored_answer_count: int) -> None:
        """Ask the chat model until the rest of `pool` meets the agreement, or is empty."""
        is_worth_learning = len(self.pool.occurrences) >= MIN_BATCH_SIZE and self._allowed_errors > 0
        if not (is_worth_learning and await self._train(label_count, stored_answer_count) and await self._audit()):
            await self._labellers.ask_chat_model(list(self.pool.occurrences))
            self.pool.occurrences.clear()

    async def _train(self, label_count: int, answer_count: int) -> bool:
        """Ask in rounds, and return whether an audit is worth starting."""
        pool = self.pool
        missing_count = max(2 * label_count, _MIN_TRAINING_ROUND) - answer_count
        selected = self._sample_texts(list(pool.occurrences), missing_count)
        while True:
            pool.remove_training_round(await self._labellers.ask_chat_model(selected))
            answer_count += len(selected)
            if pool.size < self._min_pool_size:
                return False
            pool.set_predictions(await self._labellers.predict_labels(list(pool.occurrences)))
            ranking = pool.rank_texts()
            if not pool.is_calibrated:
                selected = self._sample_texts(ranking, max(ceil(_ROUND_GROWTH * answer_count), _MIN_TRAINING_ROUND))
                continue
            selection_count = pool.plan_audit(Audit(pool.size, self._allowed_errors), ranking).selection_count
            if selection_count < _MIN_TRAINING_ROUND // 2:
                return True
            round_size = max(min(ceil(_ROUND_GROWTH * answer_count), selection_count // 2), _MIN_TRAINING_ROUND)
            ranked_count = round_size - round(_RANDOM_SHARE * round_size)
            selected = ranking[:ranked_count] + self._sample_texts(ranking[ranked_count:], round_size - ranked_count)

    def _sample_texts(self, text_indices: list[int], count: int) -> list[int]:
        return self._random.sample(text_indices, min(max(count, 0), len(text_indices)))

    async def _audit(self) -> bool:
        """Check predictions until the rest meet the bound, and return False if too few would remain."""
        pool = self.pool
        audit = Audit(pool.size, self._allowed_errors)
        while audit.pool_size >= self._min_pool_size:
            if audit.is_passed() and not pool.count_unusable():
                return True
            ranking = pool.rank_texts()
            selection_count, draw_count = pool.plan_audit(audit, ranking)
            if selection_count:
                round_size = max(selection_count // 2, min(selection_count, _MIN_AUDIT_ROUND))
                for index, is_error in (await self._find_errors(ranking[:round_size])).items():
                    audit.remove_predictions(pool.occurrences.pop(index), is_error)
            else:
                await self._check_sample(audit, min(max(ceil(draw_count / 4), _MIN_AUDIT_ROUND), audit.pool_size))
        return False

    async def _check_sample(self, audit: Audit, draw_count: int) -> None:
        pool = self.pool
        draws = self._random.sample(list(pool.occurrences), draw_count, counts=list(pool.occurrences.values()))
        estimated_rate = pool.estimate_error_rate()
        # A repeated text is skipped after its first draw, which removes all its entries from the pool.
        for index, is_error in (await self._find_errors(list(dict.fromkeys(draws)))).items():
            audit.record_draw(is_error, pool.correct_error_rate(estimated_rate))
            audit.remove_predictions(pool.occurrences.pop(index), is_error)
            pool.record_draw(is_error, estimated_rate)

    async def _find_errors(self, text_indices: list[int]) -> dict[int, bool]:
        label_indices = await self._labellers.ask_chat_model(text_indices)
        return {index: self.pool.predictions[index].label_index != label for index, label in label_indices.items()}
