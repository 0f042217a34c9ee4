from dataclasses import replace
from ipaddress import IPv6Address, ip_address

import pytest
from aiohttp import web
from hypothesis import given, settings
from hypothesis import strategies as st

from innkeep.sandbox.egress import is_listed, is_public, may_connect
from tests.sandbox.harness import Session

# An address of the host's loopback that NO_PROXY does not cover.
HOST = "127.0.0.2"
PRIVATE = ["0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16", "172.16.0.0/12"]
PRIVATE += ["192.168.0.0/16", "224.0.0.0/4", "168.63.129.16/32"]


@pytest.fixture
async def site():
    async def echo(request):
        site.requests.append(dict(request.headers))
        return web.Response(text=f"{request.path_qs} {len(await request.read())}")

    await (runner := web.ServerRunner(web.Server(echo))).setup()
    await (site := type("Site", (web.TCPSite,), {"requests": []})(runner, HOST, 0)).start()
    yield site
    await runner.cleanup()


def fetch(site):
    return f"""
        import urllib.request
        result = urllib.request.urlopen("{site.name}/a?b=c", bytes(500_000)).read().decode()
    """


def tunnel(host, port):
    return f"""
        import http.client
        connection = http.client.HTTPConnection(os.environ["HTTPS_PROXY"].removeprefix("http://"))
        connection.set_tunnel("{host}", {port})
        connection.request("GET", "/inside")
        result = connection.getresponse().read().decode()
    """


async def test_a_listed_host_is_reached_plainly_and_by_tunnel(open_backend, kind, program, site):
    backend = open_backend(kind, egress_private_hosts=[HOST])
    session = await Session.start(backend, replace(program, egress_hosts=[HOST]))
    assert await session.run(fetch(site)) == "/a?b=c 500000"
    assert await session.run(tunnel(HOST, site.port)) == "/inside 0"
    assert site.requests[0]["Host"] == f"{HOST}:{site.port}"


async def test_an_unlisted_host_is_refused_once_in_the_log(open_backend, kind, program, site):
    session = await Session.start(open_backend(kind, egress_private_hosts=[HOST]), program)
    for _ in range(2):
        assert "403" in await session.run(tunnel(HOST, site.port))
    (line,) = session.lines("status")
    assert f"Add {HOST} to the version's egress_hosts" in line
    assert site.requests == []


@pytest.mark.parametrize("name", [HOST, "2130706434"], ids=["dotted", "as-one-number"])
async def test_a_private_address_needs_the_operators_word(backend, program, site, name):
    session = await Session.start(backend, replace(program, egress_hosts=[name]))
    assert "403" in await session.run(tunnel(name, site.port))
    await session.status(f"--egress-private-hosts {name}")
    assert site.requests == []


async def test_a_malformed_request_is_explained(session):
    source = r"""
        import socket
        proxy = socket.create_connection(("127.0.0.1", 3128))
        proxy.sendall(b"GET /no-host HTTP/1.1\r\n\r\n")
        result = proxy.makefile().read()
    """
    assert (await session.run(source)).startswith("HTTP/1.1 400")


@settings(derandomize=True)
@given(st.sampled_from(PRIVATE).flatmap(lambda network: st.ip_addresses(network=network)))
def test_no_spelling_of_a_private_address_is_public(address):
    wrapped = [f"::ffff:{address}", f"64:ff9b::{address}", f"::{address}", 0x2002 << 112 | int(address) << 80]
    assert not any(map(is_public, [address, *map(IPv6Address, wrapped)]))


def test_which_addresses_are_public():
    assert not any(is_public(ip_address(text)) for text in ("::1", "::", "fe80::1", "fd00:ec2::254", "ff0e::1"))
    assert all(is_public(ip_address(text)) for text in ("93.184.216.34", "2606:2800::1", "64:ff9b::93.184.216.34"))


@pytest.mark.parametrize(
    ("host", "pattern", "listed"),
    [
        ("API.example.com.", " api.Example.com", True),
        ("api.example.com", "example.com", False),
        ("a.b.example.com", "*.example.com", True),
        ("badexample.com", "*.example.com", False),
        ("example.com", "*.example.com", False),
        ("example.com", "example.com:443", True),
        ("example.com", "example.com:80", False),
        ("2001:db8::1", "[2001:db8::1]:443", True),
    ],
)
def test_host_patterns(host, pattern, listed):
    assert is_listed(host, 443, [pattern]) is listed


@pytest.mark.parametrize(
    ("entry", "allowed"),
    [("db.internal", True), ("10.1.2.3", True), ("10.1.0.0/16", True), ("10.2.0.0/16", False), ("10.1.2.3:80", False)],
)
def test_the_operator_lists_names_addresses_or_ranges(entry, allowed):
    assert may_connect("db.internal", "10.1.2.3", 443, [entry]) is allowed
