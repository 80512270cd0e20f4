"""Address checks, against a stub resolver. No test opens a connection."""

# ruff: noqa: F401, F811 (imported fixtures)
import asyncio

import pytest
from support.web_server import names

from nika.errors import NikaError
from nika.language.permits import Permits
from nika.security.network_guard import resolve_permitted_addresses

pytestmark = pytest.mark.usefixtures("names")


def resolve_or_get_error_code(host, *permitted_hosts, port=443):
    try:
        return asyncio.run(resolve_permitted_addresses(host, port, Permits(hosts=permitted_hosts)))
    except NikaError as error:
        return error.code


def test_permitted_host_resolves_to_public_addresses(names):
    names.addresses["api.test"] = ["93.184.216.34", "2606:2800::1", "93.184.216.34"]
    assert (
        resolve_or_get_error_code("api.test", "api.test")
        == resolve_or_get_error_code("api.test", "*")
        == ["93.184.216.34", "2606:2800::1"]
    )


def test_unpermitted_host_is_never_resolved(names):
    assert resolve_or_get_error_code("secret-data.elsewhere.test", "api.test") == "NIKA-SEC-004"
    assert names.asked == []


@pytest.mark.parametrize(
    "address", ["127.0.0.1", "10.0.0.5", "169.254.0.9", "100.64.0.1", "::ffff:10.0.0.5", "fd00::1"]
)
def test_one_private_address_rejects_the_host(names, address):
    names.addresses["api.test"] = ["93.184.216.34", address]
    assert resolve_or_get_error_code("api.test", "api.test", "127.0.0.1") == "NIKA-SEC-005"


def test_loopback_requires_exact_host_permit(names):
    names.addresses["localhost"] = ["::1", "127.0.0.1"]
    assert resolve_or_get_error_code("localhost", "localhost") == ["::1", "127.0.0.1"]
    assert (
        resolve_or_get_error_code("127.0.0.1", "localhost")
        == resolve_or_get_error_code("localhost", "*")
        == "NIKA-SEC-005"
    )
    assert resolve_or_get_error_code("10.0.0.5", "10.0.0.5") == "NIKA-SEC-005"


def test_localhost_must_resolve_to_loopback(names):
    names.addresses["localhost"] = ["93.184.216.34"]
    assert resolve_or_get_error_code("localhost", "localhost") == "NIKA-SEC-005"


@pytest.mark.parametrize("port", [22, 25, 2375, 5432, 6379])
def test_ports_of_non_http_services_are_blocked(port):
    assert resolve_or_get_error_code("api.test", "api.test", port=port) == "NIKA-SEC-005"
