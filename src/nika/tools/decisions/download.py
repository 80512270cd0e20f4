"""Locates an encoder's two files: in a directory that the workflow may read, or in the Hugging Face download cache."""

import os
import re
import sys
from collections.abc import Callable
from concurrent.futures import Future, wait
from threading import Thread
from typing import TYPE_CHECKING, Any

from nika.catalog.tools.decisions import get_encoder_directory
from nika.errors import NikaError, build_missing_extra_error

if TYPE_CHECKING:
    from nika.security.file_guard import FileAccessGuard

_TOKENIZER_FILE = "tokenizer.json"
_MODEL_FILES = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model_quantized.onnx", "model.onnx")
_REPOSITORY_NAME = re.compile(r"(?:(\w[\w.-]*)/)?(\w[\w.-]*)", re.ASCII)
_DEFAULT_OWNER = "Xenova"  # publishes ONNX builds of the common encoders under their usual names


def locate_encoder_files(
    model: str, file_guard: FileAccessGuard, check_cancelled: Callable[[], None]
) -> tuple[str, str]:
    """Return the paths of the tokenizer and the ONNX model, downloading them if necessary.

    `check_cancelled` is called periodically during a download, and raises to abort the wait.

    Raises:
        NikaError: NIKA-DECISION-007 if `model` is invalid, or its files are missing or cannot be downloaded.
    """
    if directory := get_encoder_directory(model):
        if files := _find_files(directory, file_guard.require_readable):
            return files
        raise NikaError(
            "NIKA-DECISION-007", f"{directory} must contain {_TOKENIZER_FILE} and one of {', '.join(_MODEL_FILES)}."
        )
    name_match = _REPOSITORY_NAME.fullmatch(model.removeprefix("embedded/"))
    if not name_match:
        raise NikaError(
            "NIKA-DECISION-007",
            f"`{model}` is not an encoder name. Write embedded/NAME, embedded/OWNER/NAME or embedded/./DIRECTORY.",
        )
    repository = f"{name_match[1] or _DEFAULT_OWNER}/{name_match[2]}"
    cache_directory = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    directory = os.path.join(cache_directory, "nika", "encoders", repository)
    return _find_files(directory, str) or _download_in_background(repository, directory, check_cancelled)


def _find_files(directory: str, resolve: Callable[[str], str]) -> tuple[str, str] | None:
    tokenizer = resolve(os.path.join(directory, _TOKENIZER_FILE))
    model = next(filter(os.path.isfile, (resolve(os.path.join(directory, name)) for name in _MODEL_FILES)), None)
    return (tokenizer, model) if model and os.path.isfile(tokenizer) else None


def _download_in_background(repository: str, directory: str, check_cancelled: Callable[[], None]) -> tuple[str, str]:
    """Download on a daemon thread, so that Ctrl-C can end a stalled download."""
    future: Future[tuple[str, str]] = Future()

    def run_download() -> None:
        try:
            future.set_result(_download_files(repository, directory))
        except ModuleNotFoundError:
            future.set_exception(build_missing_extra_error("embedded"))
        except Exception as error:
            future.set_exception(error)

    Thread(target=run_download, daemon=True).start()
    while not wait([future], 0.1).done:
        check_cancelled()
    return future.result()


def _download_files(repository: str, directory: str) -> tuple[str, str]:
    from huggingface_hub import hf_hub_download, model_info
    from huggingface_hub.utils.tqdm import tqdm

    class Progress(tqdm):
        def __init__(self, *args: Any, **options: Any) -> None:
            # In a log, and above a run's live view, each redraw is a line of its own.
            super().__init__(*args, **{**options, "disable": False, "mininterval": 2})  # type: ignore[no-untyped-call]

    print(f"Downloading the encoder {repository}, once, to {directory}", file=sys.stderr)
    try:
        available_files = [file.rfilename for file in model_info(repository, timeout=30).siblings or ()]
        model = next((name for name in _MODEL_FILES if name in available_files), None)
        if model is None or _TOKENIZER_FILE not in available_files:
            raise NikaError(
                "NIKA-DECISION-007",
                f"{repository} is not an ONNX encoder: "
                f"it needs {_TOKENIZER_FILE} and one of {', '.join(_MODEL_FILES)}.",
            )
        paths = [
            hf_hub_download(repository, name, local_dir=directory, tqdm_class=Progress)
            for name in (_TOKENIZER_FILE, model)
        ]
    except NikaError:
        raise
    except Exception as error:  # from the hub, its HTTP client or the disk
        status = getattr(getattr(error, "response", None), "status_code", None)
        is_missing = status in (401, 403, 404)
        cause = "there is no such public model" if is_missing else (str(error) or type(error).__name__).splitlines()[0]
        raise NikaError(
            "NIKA-DECISION-007",
            f"the encoder {repository} could not be downloaded from Hugging Face ({cause}). Check the name and the "
            "network, or copy its files to a directory and set `model: embedded/./DIRECTORY`.",
            transient=not is_missing,
        ) from None
    return paths[0], paths[1]
