"""Company networks: a real nginx for TLS and gateway errors, and a small proxy."""

import asyncio
import grp
import os
import pwd
import socket
from contextlib import asynccontextmanager, suppress

import pytest
import trustme

import svir
from svir import Client
from svir.testing import FakeServer
from tests.support import REQUEST, program, served, start, unused_port

NGINX = """
user {user} {group}; daemon off; master_process off; pid nginx.pid; events {{}}
http {{
    access_log off; proxy_buffering off; proxy_http_version 1.1;
    client_body_temp_path body; proxy_temp_path proxy; fastcgi_temp_path fastcgi;
    uwsgi_temp_path uwsgi; scgi_temp_path scgi;
    limit_req_zone $server_port zone=calls:1m rate=1r/m; limit_req_status 429;
    server {{
        listen 127.0.0.1:{port} ssl; ssl_certificate server.pem; ssl_certificate_key server.pem;
        location /v1/ {{ proxy_pass {upstream}; }}
        location /gzip/ {{ proxy_pass {upstream}; gzip on; gzip_types text/event-stream; }}
        location /limited/ {{ proxy_pass {upstream}; limit_req zone=calls; }}
        location /dead/ {{ proxy_pass http://127.0.0.1:{dead}; }}
    }}
}}
"""


@pytest.fixture
async def nginx(tmp_path, monkeypatch):
    """The port of an nginx whose private certificate authority is named in SSL_CERT_FILE."""
    binary = program("nginx", install="scripts/conda-install tools nginx valkey-server")
    authority, port = trustme.CA(), unused_port()
    certificate = authority.issue_cert("127.0.0.1", "model.invalid")
    certificate.private_key_and_cert_chain_pem.write_to_path(tmp_path / "server.pem")
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    user, group = pwd.getpwuid(os.getuid()).pw_name, grp.getgrgid(os.getgid()).gr_name
    async with FakeServer(lambda request: ["No", "on."]) as server:
        settings = NGINX.format(
            port=port, upstream=server.url, dead=unused_port(), user=user, group=group
        )
        (tmp_path / "nginx.conf").write_text(settings)
        process = start([binary, "-p", tmp_path, "-c", "nginx.conf", "-e", "error.log"], port)
        yield port
        process.terminate()
        process.wait()


async def ask(url, engine, **options):
    async with (
        Client.openai(url, engine=engine, **options) as client,
        client.stream(REQUEST) as stream,
    ):
        await stream.completion()
    return stream


async def test_a_private_certificate_authority_is_trusted_when_it_is_named(
    nginx, engine, monkeypatch
):
    assert (await ask(f"https://127.0.0.1:{nginx}", engine, api_key="k")).response.status == 200
    monkeypatch.delenv("SSL_CERT_FILE")
    with pytest.raises(svir.TransportError, match="SSL_CERT_FILE") as caught:
        await ask(f"https://127.0.0.1:{nginx}", engine)
    assert not caught.value.retryable and not caught.value.sent


async def test_a_missing_certificate_file_is_a_config_error(engine, monkeypatch, tmp_path):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "missing.pem"))
    with pytest.raises(svir.ConfigError, match=r"missing.pem"):
        await ask(f"https://127.0.0.1:{unused_port()}", engine)


async def test_a_gateways_own_errors_have_their_kinds(nginx, engine):
    with pytest.raises(svir.ServerError, match="502 Bad Gateway") as caught:
        await ask(f"https://127.0.0.1:{nginx}/dead", engine)
    assert caught.value.status == 502 and "<" not in str(caught.value)
    await ask(f"https://127.0.0.1:{nginx}/limited", engine)
    with pytest.raises(svir.RateLimitedError):
        await ask(f"https://127.0.0.1:{nginx}/limited", engine)


async def test_a_gateway_may_compress_the_stream(nginx, engine):
    stream = await ask(
        f"https://127.0.0.1:{nginx}/gzip", engine, headers={"accept-encoding": "gzip"}
    )
    assert stream.response.headers["content-encoding"] == "gzip"
    assert (await stream.completion()).text == "Noon."


async def test_a_cancellation_during_the_tls_handshake_closes_the_socket(engine, no_collector):
    closed = asyncio.Event()

    async def never_answer(reader, writer):
        await reader.read(1)
        call.cancel()
        with suppress(ConnectionError):
            await reader.read()
        writer.close()
        closed.set()

    async with await asyncio.start_server(never_answer, "127.0.0.1") as server:
        call = asyncio.create_task(
            ask(f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}", engine)
        )
        await asyncio.wait_for(closed.wait(), 5)
        await asyncio.wait([call])
    assert call.cancelled()


@asynccontextmanager
async def proxy_to(port):
    """A proxy that sends everything to one loopback port, and records what it was asked."""
    heads, tasks = [], []

    async def pipe(reader, writer):
        with suppress(ConnectionError):
            while data := await reader.read(2**16):
                writer.write(data)
        writer.close()

    async def relay(reader, writer):
        tasks.append(asyncio.current_task())
        heads.append(head := await reader.readuntil(b"\r\n\r\n"))
        if port is None:
            writer.write(b"HTTP/1.1 407 Who are you\r\ncontent-length: 0\r\n\r\n")
            return writer.close()
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        if head.startswith(b"CONNECT"):
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        else:
            far_writer.write(head)
        return await asyncio.gather(pipe(reader, far_writer), pipe(far_reader, writer))

    async with await asyncio.start_server(relay, "127.0.0.1") as server:
        yield f"me:hunter2@127.0.0.1:{server.sockets[0].getsockname()[1]}", heads
        await asyncio.gather(*tasks)


async def test_https_is_tunnelled_through_the_proxy_in_the_environment(nginx, engine, monkeypatch):
    async with proxy_to(nginx) as (proxy, heads):
        monkeypatch.setenv("HTTPS_PROXY", f"http://{proxy}")
        await ask("https://model.invalid", engine, api_key="sk-private")
    assert heads[0].startswith(b"CONNECT model.invalid:443")
    assert b"bWU6aHVudGVyMg==" in heads[0] and b"sk-private" not in heads[0]


async def test_a_proxy_that_refuses_is_named_without_its_password(engine, monkeypatch):
    async with proxy_to(None) as (proxy, _):
        monkeypatch.setenv("all_proxy", proxy)
        with pytest.raises(svir.TransportError, match=r"proxy.*407") as caught:
            await ask("https://model.invalid", engine)
    assert "hunter2" not in f"{caught.value} {caught.value.__cause__!r}"


async def test_loopback_is_never_proxied(engine, monkeypatch):
    async with proxy_to(None) as (proxy, heads):
        monkeypatch.setenv("HTTP_PROXY", f"http://{proxy}")
        async with served("direct", engine=engine) as (_, client):
            assert (await client.complete(REQUEST)).text == "direct"
    assert heads == []


@pytest.mark.parametrize(
    ("no_proxy", "proxied"),
    [
        ("other, .invalid", False),
        ("model.invalid:{port}", False),
        ("*", False),
        ("del.invalid", True),
    ],
)
async def test_no_proxy_exempts_a_host(no_proxy, proxied, engine, monkeypatch):
    resolve = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *a, **k: resolve("127.0.0.1", *a, **k))
    async with FakeServer("ok") as server:
        port = int(server.url.rpartition(":")[2])
        async with proxy_to(port) as (proxy, heads):
            monkeypatch.setenv("HTTP_PROXY", f"http://{proxy}")
            monkeypatch.setenv("NO_PROXY", no_proxy.format(port=port))
            await ask(f"http://model.invalid:{port}", engine)
    assert bool(heads) == proxied
