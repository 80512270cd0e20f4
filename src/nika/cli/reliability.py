"""A decision step's measurement, for a terminal: the metrics, the confusions and a reliability plot."""

import sys

from nika.cli.findings import Colorizer, sanitize_text
from nika.tools.decisions.metrics import Bin, Measurement

_BAR_WIDTH = 40
_MIN_RELIABLE_EXAMPLES = 100


def print_measurement(name: str, model: str, measurement: Measurement) -> None:
    """Print `measurement` to standard output, under the step's `name` and its `model`."""
    colorize = Colorizer(sys.stdout)
    title = colorize(sanitize_text(name), "bold")
    counts = f"{measurement.examples:,} examples, {measurement.labels} labels"
    print(f"{title}: {counts}, {sanitize_text(model)} ({measurement.source})\n")
    uncalibrated_note = (
        "" if measurement.uncalibrated_error is None else f" ({measurement.uncalibrated_error:.3f} before the fit)"
    )
    print(f"  Accuracy           {measurement.accuracy:.1%}")
    print(f"  Calibration error  {measurement.calibration_error:.3f}{uncalibrated_note}")
    print(f"  Coverage           {_format_coverage(measurement)}")
    if measurement.examples < _MIN_RELIABLE_EXAMPLES:
        print(f"  With fewer than {_MIN_RELIABLE_EXAMPLES} examples these figures are rough.")
    if measurement.confusions:
        print(f"\n{colorize('Most confused', 'bold')}")
    for confusion in measurement.confusions:
        print(
            f"  {confusion.count:>5}  {sanitize_text(confusion.label)} taken for {sanitize_text(confusion.taken_for)}"
        )
    print(f"\n{colorize('Reliability', 'bold')}: a bar is the share that was right, and should end at the confidence ┃")
    print(f"  confidence  {'0%':<{_BAR_WIDTH - 4}}100%  right  examples")
    for row in measurement.reliability:
        print(f"  {row.low:.1f} to {row.high:.1f}  {_format_bar(row)}  {row.accuracy:>5.0%}  {row.count:>8,}")
    print()


def _format_coverage(measurement: Measurement) -> str:
    if measurement.threshold is None:
        return f"none: no confidence reaches an accuracy of {measurement.target_accuracy:.1%}, so all is `uncertain`"
    accuracy_note = (
        "" if measurement.answered_accuracy is None else f", of which {measurement.answered_accuracy:.1%} right"
    )
    target_note = "" if measurement.target_accuracy is None else f" (the target is {measurement.target_accuracy:.1%})"
    answered = f"{measurement.coverage:.1%} answered at confidence {measurement.threshold:.3g} or more"
    return answered + accuracy_note + target_note


def _format_bar(row: Bin) -> str:
    cells = ["█" if cell < round(row.accuracy * _BAR_WIDTH) else "·" for cell in range(_BAR_WIDTH)]
    cells[max(round(row.confidence * _BAR_WIDTH) - 1, 0)] = "┃"
    return "".join(cells)
