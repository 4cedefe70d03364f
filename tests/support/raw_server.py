"""A server in threads, for what a well-behaved one never does and for loops that are blocked."""

import socket
import ssl
import struct
import threading
from contextlib import contextmanager, suppress

from tests.support import chat, delta

HEAD = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n"


def chunk(data):
    return b"%x\r\n%b\r\n" % (len(data), data)


ANSWER = HEAD + chunk(chat(delta(content="ok"))) + chunk(b"")


def read_request(connection):
    data = b""
    while not data.endswith(b"}"):
        data += (received := connection.recv(2**16))
        if not received:
            raise ConnectionError
    return data


def reset(connection):
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    connection.close()


@contextmanager
def raw_server(handle, tls=None):
    """Gives its URL. `handle(connection)` runs in a thread for each connection."""
    threads = []

    def serve(connection):
        with suppress(OSError, ssl.SSLError):
            connection.settimeout(10)
            with tls.wrap_socket(connection, server_side=True) if tls else connection as wrapped:
                handle(wrapped)

    def accept():
        with suppress(OSError):
            while True:
                threads.append(threading.Thread(target=serve, args=[listener.accept()[0]]))
                threads[-1].start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        (accepting := threading.Thread(target=accept)).start()
        try:
            yield f"{'https' if tls else 'http'}://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            for thread in (accepting, *threads):
                thread.join()
