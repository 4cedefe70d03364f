import time

import pytest
import redis

from tests.support import program, start, unused_port


class Valkey:
    def __init__(self, folder, *options):
        install = "scripts/conda-install tools nginx valkey-server"
        self._binary = program("valkey-server", "redis-server", install=install)
        self._folder, self._options, self.port = folder, options, unused_port()
        self.url = f"redis://:hunter2@127.0.0.1:{self.port}"

    def start(self):
        options = ["--bind", "127.0.0.1", "--port", str(self.port), "--requirepass", "hunter2"]
        command = [self._binary, *options, "--save", "", *self._options]
        self.process = start(command, self.port, cwd=self._folder)

    def stop(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture
def valkey(tmp_path):
    server = Valkey(tmp_path)
    server.start()
    yield server
    server.stop()


@pytest.fixture
def cluster(tmp_path):
    """Three nodes, each with a third of the slots."""
    nodes, buses = [], [str(unused_port()) for _ in range(3)]
    try:
        for index, bus in enumerate(buses):
            options = "--cluster-enabled", "yes", "--cluster-config-file", f"{index}.conf"
            (node := Valkey(tmp_path, *options, "--cluster-port", bus)).start()
            nodes.append(node)
            slots = index * 16384 // 3, (index + 1) * 16384 // 3 - 1
            with redis.Redis.from_url(node.url) as server:
                server.execute_command("CLUSTER", "ADDSLOTSRANGE", *slots)
                server.execute_command("CLUSTER", "MEET", "127.0.0.1", nodes[0].port, buses[0])
        for node in nodes:
            with redis.Redis.from_url(node.url) as server:
                while "state:ok" not in str(server.execute_command("CLUSTER", "INFO")):
                    time.sleep(0.05)
        yield nodes
    finally:
        for node in nodes:
            node.stop()
