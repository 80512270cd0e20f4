"""Measures the cascade of `nika:classify`: the share of texts that the chat model is asked about, and the agreement.

    python -m benchmarks.cascade FILE... [--trials 100] [--noise 0.05] [--sort] [--agreement 0.95]

Each FILE is a CSV with a header, a text in its first column and a label in its second. The labels stand in for the chat
model, so the procedure and the encoder are the real ones, and no request is made.
"""

import argparse
import asyncio
import csv
import statistics
from collections import Counter
from random import Random

import numpy as np

from nika.catalog.tools.decisions import EMBEDDED_MODEL
from nika.tools.decisions.cascade.learner import predict_labels
from nika.tools.decisions.cascade.procedure import Cascade
from nika.tools.decisions.download import locate_encoder_files
from nika.tools.decisions.encoder import Encoder


def never_cancel():
    pass


class TableLabellers:
    """Answers for the chat model from `label_indices`, and remembers what it was asked."""

    def __init__(self, encoder, vectors, label_indices):
        self.encoder, self.vectors, self.label_indices = encoder, vectors, label_indices
        self.asked_indices = []

    async def ask_chat_model(self, text_indices):
        self.asked_indices += text_indices
        return {index: self.label_indices[index] for index in text_indices}

    async def predict_labels(self, text_indices):
        return predict_labels(
            self.vectors[self.asked_indices],
            [self.label_indices[index] for index in self.asked_indices],
            self.vectors[text_indices],
            self.encoder.compute_distances,
            never_cancel,
        )


def read_rows(paths):
    rows = []
    for path in paths:
        with open(path, newline="", encoding="utf-8") as file:
            rows += [tuple(row[:2]) for row in list(csv.reader(file))[1:]]
    return rows


def run_trial(encoder, vectors_by_text, rows, options, seed):
    """Return the calls for each text of the batch, and the share of labels that agree."""
    random = Random(seed)
    rows = sorted(rows, key=lambda row: row[1]) if options.sort else random.sample(rows, len(rows))
    labels = sorted({label for _, label in rows})
    occurrences, label_by_text = Counter(text for text, _ in rows), dict(rows)
    label_indices = [
        random.randrange(len(labels)) if random.random() < options.noise else labels.index(label_by_text[text])
        for text in occurrences
    ]
    labellers = TableLabellers(encoder, np.stack([vectors_by_text[text] for text in occurrences]), label_indices)
    cascade = Cascade(labellers, dict(enumerate(occurrences.values())), len(rows), options.agreement, str(seed))
    asyncio.run(cascade.run(len(labels), 0))
    pool = cascade.pool
    error_count = sum(
        count
        for index, count in pool.occurrences.items()
        if pool.predictions[index].label_index != label_indices[index]
    )
    return len(labellers.asked_indices) / len(rows), 1 - error_count / len(rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="+", metavar="FILE")
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--agreement", type=float, default=0.95)
    parser.add_argument("--noise", type=float, default=0.0, help="the share of labels to replace with random ones")
    parser.add_argument("--sort", action="store_true", help="sort the batch by label")
    options = parser.parse_args()

    rows = read_rows(options.files)
    encoder = Encoder(*locate_encoder_files(EMBEDDED_MODEL, None, never_cancel), never_cancel)
    texts = [text for text, _ in rows]
    vectors_by_text = dict(zip(texts, encoder.encode_matrix(texts), strict=True))
    trials = [run_trial(encoder, vectors_by_text, rows, options, seed) for seed in range(options.trials)]
    shares, agreements = zip(*trials, strict=True)
    print(f"{len(rows):,} texts, {options.trials} trials")
    print(f"Asked: mean {statistics.mean(shares):.1%}, from {min(shares):.1%} to {max(shares):.1%}")
    print(f"Agreement: mean {statistics.mean(agreements):.1%}, lowest {min(agreements):.1%}")
    print(f"Missed in {sum(agreement < options.agreement for agreement in agreements)} trials")


if __name__ == "__main__":
    main()
