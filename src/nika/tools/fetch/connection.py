"""Requests through one of the project's connections.

Invariants:
- The credential is added to each request as it is sent, and only for the connection's origin.
- A response is masked before anything parses it, and the extracted value is masked again, since parsing decodes text.
"""

from typing import Any

from msgspec import structs
from pyreqwest.http import Url

from nika.catalog.tools.network import CONNECTION_ERROR_CODE
from nika.errors import NikaError
from nika.security.connection_credentials import read_credential
from nika.security.secrets import Secrets
from nika.tools.context import ToolContext
from nika.tools.fetch.exchange import Exchange, FetchResult
from nika.tools.fetch.limits import FETCH_ERROR_CODE


class ConnectionExchange(Exchange):
    """The requests of one `nika:fetch` call that has the arguments `connection` and `path`."""

    def __init__(
        self, context: ToolContext, args: dict[str, Any], headers: dict[str, str], *, reports_tls: bool
    ) -> None:
        name, path = args["connection"], args["path"]
        if context.effect.is_model_call:
            raise NikaError(
                "NIKA-AUTH-012", f"a model cannot use the connection `{name}`. Call it in a task of its own."
            )
        connection = context.project.connections.get(name)
        if connection is None or connection.http is None:
            raise NikaError(CONNECTION_ERROR_CODE, f"nika.yaml has no connection `{name}` with an `http` key.")
        if not connection.contains_path(path):
            raise NikaError("NIKA-SEC-017", f"`path` leads out of {connection.base_url}, the `base_url` of `{name}`.")
        if reserved_header := next(filter(connection.reserves_header, args.get("headers", {})), None):
            raise NikaError("NIKA-SEC-018", f"a request through `{name}` cannot set `{reserved_header}`. Remove it.")
        credential = read_credential(name, context.project)
        context.register_secret(credential)
        self._name, self._connection = name, connection
        self._connection_headers = connection.build_headers(connection.http, credential)
        self._secrets = Secrets()
        self._secrets.add_value("connection", credential)
        super().__init__(context, FETCH_ERROR_CODE, connection.base_url + path, headers, reports_tls=reports_tls)

    def mask_output(self, output: Any) -> Any:
        return self._check_echo(output, self._secrets.mask_secrets(output))

    async def _resolve_route(self, url: Url) -> dict[str, Any]:
        if url.origin_ascii != self.url.origin_ascii:
            message = f"{self.url.origin_ascii} redirects to another origin, outside the connection `{self._name}`."
            raise NikaError("NIKA-SEC-017", message)
        return await super()._resolve_route(url)

    async def _send_once(
        self, method: str, url: Url, headers: dict[str, str], body: bytes | None, route: dict[str, Any]
    ) -> FetchResult:
        result = await super()._send_once(method, url, headers | self._connection_headers, body, route)
        response = result.response
        self.mask_output(response.headers)
        masked_body = self._check_echo(response.body, self._secrets.mask_binary(response.body))
        return structs.replace(result, response=response.with_body(masked_body))

    def _check_echo[T](self, received: T, masked: T) -> T:
        """Return `masked`, or raise if masking changed it and the connection has `on_echo: fail`."""
        if self._connection.on_echo == "fail" and masked != received:
            message = (
                f"the response contains the credential of the connection `{self._name}`, which has `on_echo: fail`."
            )
            raise NikaError("NIKA-SEC-019", message)
        return masked
