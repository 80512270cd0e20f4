"""The settings of a Temporal cluster, and the connection to its server."""

import asyncio
import os
import re
import shlex
from datetime import timedelta
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from temporalio.api.common.v1 import Payload
from temporalio.client import Client, WorkflowExecutionDescription, WorkflowExecutionStatus
from temporalio.converter import CompositePayloadConverter, DataConverter, EncodingPayloadConverter
from temporalio.runtime import LoggingConfig, Runtime, TelemetryConfig
from temporalio.service import RPCError, RPCStatusCode, TLSConfig

from nika.errors import UsageError

_API_KEY_VARIABLE = "TEMPORAL_API_KEY"
RPC_TIMEOUT = timedelta(seconds=10)


@cache
def _get_runtime() -> Runtime:
    """Return the process's SDK runtime. Each runtime keeps threads and descriptors, and none survives a fork."""
    return Runtime(telemetry=TelemetryConfig(logging=LoggingConfig(filter="off")))


os.register_at_fork(after_in_child=_get_runtime.cache_clear)


def _get_api_key() -> str | None:
    return os.environ.get(_API_KEY_VARIABLE, "").strip() or None


def _extract_root_cause(text: str) -> str:
    """Return the innermost cause from `text`, the nested record that the SDK uses as an error message."""
    if "InvalidContentType" in text:
        return "its answer is not TLS"
    for pattern in (r'(?:message|error): "(.+?)"', r"error: (\w+\(\w+\))", r"Error\(Transport, (\w+)\)"):
        if matches := re.findall(pattern, text):
            return str(matches[-1]).rstrip(".")
    return text[-200:].rstrip(".")


def _read_pem_file(path: str | None) -> bytes | None:
    try:
        return Path(path).read_bytes() if path else None
    except OSError as error:
        raise UsageError("NIKA-USAGE-002", f"cannot read {path}, which a --tls flag names: {error.strerror}.") from None


class Cluster(Struct, frozen=True, kw_only=True):
    """The values of `--temporal` and its related flags. The `tls_` fields are the paths of PEM files."""

    address: str
    namespace: str = "default"
    task_queue: str = "nika"
    tls: bool = False
    tls_ca: str | None = None
    tls_cert: str | None = None
    tls_key: str | None = None

    @property
    def uses_tls(self) -> bool:
        return self.tls or self.tls_ca is not None or self.tls_cert is not None

    def format_flags(self) -> list[str]:
        """Return the command-line arguments that select this cluster."""
        arguments = ["--temporal", self.address]
        for field in msgspec.structs.fields(self)[1:]:
            if (value := getattr(self, field.name)) != field.default:
                arguments += [f"--{field.name.replace('_', '-')}", *([] if value is True else [value])]
        return arguments

    def build_connection_error(self, cause: RPCError | RuntimeError) -> UsageError:
        """Return the error for a failed request, with advice that fits `cause` and these settings."""
        advice = "Check the address, that the server is up, and whether it needs --tls."
        status = cause.status if isinstance(cause, RPCError) else None
        if _get_api_key():
            advice = (
                f"Check the address, that the server is up, and that it speaks TLS: {_API_KEY_VARIABLE} turns TLS on."
            )
        elif self.uses_tls:
            advice = "Check the address, that the server is up and speaks TLS, and the --tls flags."
        if status == RPCStatusCode.NOT_FOUND:
            advice = "Check --namespace."
        elif re.search("unauthenticated|permission_?denied|unauthorized", f"{status!r} {cause}", re.IGNORECASE):
            advice = f"Check {_API_KEY_VARIABLE} and --namespace."
        return UsageError(
            "NIKA-TEMPORAL-001",
            f"cannot use the Temporal server at {self.address} ({_extract_root_cause(str(cause))}). {advice}",
        )

    def build_no_worker_error(self) -> UsageError:
        return UsageError(
            "NIKA-TEMPORAL-002",
            f"no worker is serving the task queue `{self.task_queue}`. "
            f"Start one: {shlex.join(['nika', 'worker', *self.format_flags()])}",
        )

    async def connect(self) -> Client:
        """Return a client of the server, or raise UsageError if a setting is invalid or the connection fails."""
        host, _, port = self.address.rpartition(":")
        if not (re.fullmatch(r"[\w.-]+|\[[\w:.]+\]", host) and port.isdecimal() and 0 < int(port) < 65536):
            raise UsageError("NIKA-USAGE-001", f"--temporal takes HOST:PORT, and got `{self.address}`.")
        if bool(self.tls_cert) != bool(self.tls_key):
            raise UsageError("NIKA-USAGE-001", "--tls-cert and --tls-key go together.")
        if not (self.namespace and self.task_queue):
            raise UsageError("NIKA-USAGE-001", "--namespace and --task-queue take a name.")
        api_key = _get_api_key()
        if api_key and not re.fullmatch("[!-~]+", api_key):
            raise UsageError("NIKA-USAGE-001", f"{_API_KEY_VARIABLE} holds a space or a character that no key has.")
        tls = TLSConfig(
            server_root_ca_cert=_read_pem_file(self.tls_ca),
            client_cert=_read_pem_file(self.tls_cert),
            client_private_key=_read_pem_file(self.tls_key),
        )
        try:
            async with asyncio.timeout(RPC_TIMEOUT.total_seconds()):
                return await Client.connect(
                    self.address,
                    namespace=self.namespace,
                    api_key=api_key,
                    tls=tls if self.uses_tls or api_key else False,  # a key is never sent unencrypted
                    data_converter=DataConverter(payload_converter_class=_PayloadConverter),
                    runtime=_get_runtime(),
                )
        except TimeoutError:
            raise self.build_connection_error(RuntimeError("it does not answer")) from None
        except (RuntimeError, ValueError) as error:
            raise self.build_connection_error(RuntimeError(error)) from None


def has_closed(description: WorkflowExecutionDescription) -> bool:
    """Return whether the workflow has ended for good, as opposed to running or continuing as new."""
    return description.status not in (WorkflowExecutionStatus.RUNNING, WorkflowExecutionStatus.CONTINUED_AS_NEW)


class _JsonConverter(EncodingPayloadConverter):
    @property
    def encoding(self) -> str:
        return "json/plain"

    def to_payload(self, value: Any) -> Payload:
        return Payload(metadata={"encoding": self.encoding.encode()}, data=msgspec.json.encode(value))

    def from_payload(self, payload: Payload, type_hint: type | None = None) -> Any:
        return msgspec.json.decode(payload.data, type=type_hint or Any)


class _PayloadConverter(CompositePayloadConverter):
    def __init__(self) -> None:
        super().__init__(_JsonConverter())
