"""A model's server that does as little as it can.

The model's name is "TOKENS:GAP_MS". With ":stamped" after it, each token is the time of its write.
"""

import asyncio
import base64
import functools
import json
import re
import resource
import ssl
import struct
import sys
import time
from collections.abc import Callable

PIECE = " tide"


def event(choices: list, **more: object) -> bytes:
    chunk = {
        "id": "chatcmpl-0123456789abcdefghijklmnopqrs",
        "object": "chat.completion.chunk",
        "created": 1790000000,
        "model": "benchmark-model",
        "service_tier": "default",
        "system_fingerprint": "fp_0123456789",
        "choices": choices,
    }
    return http_chunk(f"data: {json.dumps(chunk | more, separators=(',', ':'))}\n\n".encode())


def http_chunk(data: bytes) -> bytes:
    return b"%x\r\n%b\r\n" % (len(data), data)


def choice(finish: str | None = None, **delta: str) -> list:
    return [{"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish}]


HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
OPENING = HEAD + event(choice(role="assistant", content=""))
TOKEN = event(choice(content=PIECE))


def stamped_token() -> bytes:
    return event(choice(content=str(time.monotonic_ns())))


def closing(tokens: int) -> bytes:
    usage = {"prompt_tokens": 9, "completion_tokens": tokens, "total_tokens": tokens + 9}
    done = http_chunk(b"data: [DONE]\n\n") + http_chunk(b"")
    return event(choice("stop")) + event([], usage=usage) + done


def candidate(text: str, **more: object) -> bytes:
    details = [{"modality": "TEXT", "tokenCount": 9}]
    usage = {"promptTokenCount": 9, "candidatesTokenCount": 1, "totalTokenCount": 10}
    chunk = {
        "candidates": [
            {"content": {"parts": [{"text": text}], "role": "model"}, "index": 0} | more
        ],
        "usageMetadata": usage | {"promptTokensDetails": details},
        "modelVersion": "benchmark-model",
        "responseId": "0123456789abcdefghijklm",
    }
    return http_chunk(f"data: {json.dumps(chunk)}\r\n\r\n".encode())


def frame(name: str, **members: object) -> bytes:
    from svir.core.wire.read.framing.eventstream import framed  # The contenders import this module.

    headers = {":event-type": name, ":content-type": "application/json", ":message-type": "event"}
    payload = json.dumps(members | {"p": "abcdefghijklmnopqrstuvwxyzABCDEF"}, separators=(",", ":"))
    return http_chunk(framed(headers, payload.encode()))


def converse_closing(tokens: int) -> bytes:
    usage = {"inputTokens": 9, "outputTokens": tokens, "totalTokens": tokens + 9}
    stop = frame("contentBlockStop", contentBlockIndex=0) + frame(
        "messageStop", stopReason="end_turn"
    )
    return stop + frame("metadata", usage=usage, metrics={"latencyMs": 1}) + http_chunk(b"")


@functools.cache
def stream_for(word: bytes | None) -> tuple[bytes, bytes, Callable[[int], bytes]]:
    """The opening, a token and the closing, by the word before the model in the path."""
    if word == b"models":
        end = candidate("", finishReason="STOP") + http_chunk(b"")
        return HEAD, candidate(PIECE), lambda tokens: end
    if word == b"model":
        head = HEAD.replace(b"text/event-stream", b"application/vnd.amazon.eventstream")
        token = frame("contentBlockDelta", contentBlockIndex=0, delta={"text": PIECE})
        return head + frame("messageStart", role="assistant"), token, converse_closing
    return OPENING, TOKEN, closing


def whole(tokens: int) -> bytes:
    message = {"role": "assistant", "content": PIECE * tokens}
    usage = {"prompt_tokens": 9, "completion_tokens": tokens, "total_tokens": tokens + 9}
    choices = [{"index": 0, "message": message, "finish_reason": "stop"}]
    body = {"id": "a", "object": "chat.completion", "created": 1, "model": "m", "usage": usage}
    return as_json(body | {"choices": choices})


@functools.cache
def vectors(count: int) -> bytes:
    vector = base64.b64encode(struct.pack("<1536f", *(n / 1536 for n in range(1536)))).decode()
    data = [{"object": "embedding", "index": n, "embedding": vector} for n in range(count)]
    usage = {"prompt_tokens": count, "total_tokens": count}
    return as_json({"object": "list", "data": data, "model": "m", "usage": usage})


def as_json(body: dict) -> bytes:
    head = HEAD.replace(b"text/event-stream", b"application/json")
    return head + http_chunk(json.dumps(body).encode()) + http_chunk(b"")


async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        while True:
            head = (await reader.readuntil(b"\r\n\r\n")).lower()
            body = await reader.readexactly(int(head.split(b"content-length:")[1].split()[0]))
            request = json.loads(body)
            if b"/embeddings" in head:
                writer.write(vectors(len(request["input"])))
                continue
            in_path = re.search(rb"/(models?)/(\d+)(?::|%3a)(\d+)", head)
            model = in_path.groups()[1:] if in_path else request["model"].split(":")
            tokens, gap, is_stamped = int(model[0]), int(model[1]), "stamped" in model
            if not (in_path or request.get("stream")):
                if gap:
                    await asyncio.sleep(tokens * gap / 1000)
                writer.write(whole(tokens))
                continue
            opening, token, close = stream_for(in_path and in_path[1])
            if not gap:
                writer.write(opening + token * tokens + close(tokens))
                continue
            writer.write(opening)
            for _ in range(tokens):
                writer.write(stamped_token() if is_stamped else token)
                await writer.drain()
                await asyncio.sleep(gap / 1000)
            writer.write(close(tokens))
    except (asyncio.IncompleteReadError, ConnectionError):
        writer.close()


def allow_many_sockets() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (12_000 if not 0 < most < 12_000 else most, most))


async def main(certificate: str | None = None) -> None:
    allow_many_sockets()
    tls = None
    if certificate:
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(certificate)
    server = await asyncio.start_server(serve, "127.0.0.1", backlog=8192, ssl=tls)
    print(
        f"http{'s' if tls else ''}://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1", flush=True
    )
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
