"""The limits of one call, and the error code of `nika:fetch`."""

FETCH_ERROR_CODE = "NIKA-BUILTIN-FETCH-001"

MAX_BODY_BYTES = 32 << 20  # a response after decompression, and an upload
MAX_REDIRECTS = 10
DEFAULT_TIMEOUT_SECONDS: float = 60  # unless the task has a `timeout:`
