"""The engine's internal operations that only read or compute. They are not tools, so no budget counts them."""

from enum import StrEnum, auto


class Computation(StrEnum):
    """The operation of a `Compute` effect."""

    EXTRACT = auto()
    LOAD_IMAGES = auto()
    LOAD_CALIBRATIONS = auto()
    LOAD_ANSWERS = auto()
    SAVE_ANSWERS = auto()  # writes only the store in `.nika/`, and is safe to repeat
    PREDICT_ANSWERS = auto()
    REFRESH_FINGERPRINTS = auto()
