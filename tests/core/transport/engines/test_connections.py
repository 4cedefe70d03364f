"""Servers that stop reading, reply early or drop idle connections, over TLS too."""

import asyncio
import os
import socket
import ssl
import threading
import urllib.request

import httpx2
import pytest
import trustme

import svir
from svir import Client, Request
from svir.layers import Retry, Timeout
from tests.support import REQUEST, chat, delta, eventually, served, unused_port
from tests.support.raw_server import ANSWER, HEAD, chunk, raw_server, read_request, reset

HUGE = Request("m").user("x" * 20_000_000)


@pytest.fixture(params=["plain", "tls"])
def tls(request, tmp_path, monkeypatch):
    if request.param == "plain":
        return None
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    return context


def descriptors():
    return len(os.listdir("/dev/fd"))


async def test_a_large_request_and_a_large_answer_pass_whole(engine, tls):
    def echo(connection):
        size = b""
        while not size.endswith(b"true}}"):
            size += connection.recv(2**20)
        connection.sendall(HEAD + chunk(chat(delta(content="y" * size.count(b"~")))) + chunk(b""))

    with raw_server(echo, tls) as url:
        async with Client.openai(url, engine=engine) as client:
            assert (await client.complete(Request("m").user("~" * 10**6))).text == "y" * 10**6


async def test_an_upload_that_is_given_up_is_aborted(engine, tls):
    release = threading.Event()
    with raw_server(lambda connection: release.wait(9), tls) as url:
        before = descriptors()
        async with Client.openai(url, engine=engine, layers=[Timeout(total=1)]) as client:
            with pytest.raises(svir.TimedOutError):
                await client.complete(HUGE)
            await eventually(lambda: descriptors() <= before + 1)  # The server's end.
        release.set()


@pytest.mark.parametrize("closes", [True, False])
@pytest.mark.parametrize(("status", "kind"), [(401, "authentication"), (413, "bad_request")])
async def test_a_reply_before_the_request_is_read_gives_its_status(
    status, kind, closes, engine, tls
):
    release = threading.Event()

    def refuse(connection):
        connection.recv(4096)
        connection.sendall(b"HTTP/1.1 %d No\r\ncontent-length: 2\r\n\r\n{}" % status)
        release.wait(0.05 if closes else 9)

    with raw_server(refuse, tls) as url:
        async with Client.openai(url, engine=engine, idle_timeout=5) as client:
            for _ in range(2):  # The connection is of no use to the next call.
                with pytest.raises(svir.Error) as caught:
                    await client.complete(HUGE)
                assert (caught.value.kind, caught.value.status) == (kind, status)
        release.set()


@pytest.mark.parametrize("trouble", [reset, lambda connection: connection.recv(1)])
async def test_after_one_dead_idle_connection_the_next_is_fresh(trouble, engine, tls):
    together, served_before = threading.Barrier(12), []

    def answer_once(connection):
        read_request(connection)
        if len(served_before) < 12:
            served_before.append(1)
            together.wait(9)
        connection.sendall(ANSWER)
        read_request(connection)
        trouble(connection)

    with raw_server(answer_once, tls) as url:
        async with Client.openai(url, engine=engine) as client:
            await asyncio.gather(*(client.complete(REQUEST) for _ in range(12)))
            retrying = client.with_layers(Retry(1, backoff=0), Timeout(first_token=1))
            assert (await retrying.complete(REQUEST)).text == "ok"


async def test_a_hosts_next_address_is_tried(engine, monkeypatch):
    resolve = socket.getaddrinfo

    def two_addresses(host, *arguments, **options):
        hosts = ["127.0.0.2", "127.0.0.1"] if host == "localhost" else [host]
        return [found for each in hosts for found in resolve(each, *arguments, **options)]

    monkeypatch.setattr(socket, "getaddrinfo", two_addresses)
    async with served("ok") as (server, _):
        by_name = server.url.replace("127.0.0.1", "localhost")
        async with Client.openai(by_name, engine=engine) as client:
            assert (await client.complete(REQUEST)).text == "ok"
    async with Client.openai(f"http://localhost:{unused_port()}", engine=engine) as client:
        with pytest.raises(svir.TransportError, match="Cannot connect") as caught:
            await client.complete(REQUEST)
    assert not caught.value.sent


@pytest.mark.parametrize(
    ("host", "no_proxy", "system_list", "direct"),
    [
        ("192.0.2.7", "other 192.0.2.0/24", False, True),
        ("192.0.2.7", "192.0.2.128/25,10.0.0.0/8", False, False),
        ("[2001:db8::7]", "2001:db8::/32", False, True),
        ("model.invalid", "192.0.2.0/24", False, False),
        ("model.invalid", "", True, True),
    ],
)
async def test_networks_and_the_systems_list_bypass_the_proxy(
    host, no_proxy, system_list, direct, engine, monkeypatch
):
    ports = []

    def refuse(sock, address):  # Nothing leaves the process.
        ports.append(address[1])
        raise ConnectionRefusedError

    loopback = [(socket.AF_INET, socket.SOCK_STREAM, 6, "", ("127.0.0.1", 81))]
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: loopback)
    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.setattr(urllib.request, "proxy_bypass", lambda host: system_list)
    monkeypatch.setenv("HTTP_PROXY", "http://127.0.0.1:82")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    async with Client.openai(f"http://{host}:81", engine=engine) as client:
        with pytest.raises(svir.TransportError):
            await client.complete(REQUEST)
    assert ports == [81 if direct else 82]


async def test_the_official_sdks_http_client_works_too():
    async with httpx2.AsyncClient(trust_env=False) as http:
        options = {"http": http, "http_auth": httpx2.BasicAuth("me", "pw")}
        async with served("ok", ["a", svir.TransportError()], **options) as (server, client):
            assert (await client.complete(REQUEST)).text == "ok"
            with pytest.raises(svir.TruncatedStreamError):
                await client.complete(REQUEST)
    assert server.requests[0].headers["authorization"].startswith("Basic")
    with httpx2.Client() as blocking, pytest.raises(svir.ConfigError, match=r"not httpx2.Client"):
        Client.openai(server.url, http=blocking)
