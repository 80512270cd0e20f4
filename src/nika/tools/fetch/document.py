"""A response body with its media type and character encoding."""

import re

import webencodings
from msgspec import Struct

from nika.errors import NikaError
from nika.tools.fetch.limits import FETCH_ERROR_CODE

_TEXT_MEDIA_TYPE = r"text/.*|application/(json|xml|csv|(x-)?ndjson|(x-)?yaml|toml)|.*\+(json|xml|yaml)"


class Document(Struct, frozen=True):
    url: str
    content_type: str
    body: bytes

    @property
    def media_type(self) -> str:
        return self.content_type.partition(";")[0].strip().lower()

    @property
    def charset(self) -> str | None:
        """The encoding in the Content-Type header, if it is a WHATWG encoding label."""
        match = re.search(r"""(?i);\s*charset\s*=\s*["']?([\w.:-]+)""", self.content_type)
        return match[1] if match and webencodings.lookup(match[1]) else None

    @property
    def is_html(self) -> bool:
        if not self.body:
            return False
        return "html" in self.media_type if self.media_type else self.body[:1024].lstrip().startswith(b"<")

    def decode_text(self, errors: str = "strict") -> str:
        """Decode the body, with the codec error handler `errors`. Raises NIKA-BUILTIN-FETCH-001."""
        try:
            return webencodings.decode(self.body, self.charset or "utf-8", errors)[0]
        except UnicodeError:
            raise self.build_mode_error(
                f"is not {self.charset or 'UTF-8'} text. To download a binary file, use an `exec` task"
            ) from None

    def decode_plain_text(self) -> str:
        """Like `decode_text`, but a textual type with no charset that is not UTF-8 is windows-1252, as in a browser."""
        try:
            return self.decode_text()
        except NikaError:
            if self.charset or not re.fullmatch(_TEXT_MEDIA_TYPE, self.media_type):
                raise
            return webencodings.decode(self.body, "windows-1252")[0]

    def build_mode_error(self, reason: str) -> NikaError:
        """Return the error for a response that the requested mode cannot use. `reason` follows "the response"."""
        return NikaError(FETCH_ERROR_CODE, f"the response ({self.media_type or 'no content type'}) {reason}.")
