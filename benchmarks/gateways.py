"""Each gateway in a process of its own: `python -m benchmarks.gateways NAME UPSTREAM MODEL...`.

It prints its base URL and the prefix of its models' names.
"""

import json
import os
import signal
import socket
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.contenders import tune_the_collector
from benchmarks.earlier import EARLIER, use_the_earlier_svir
from benchmarks.server import allow_many_sockets


def with_svir(
    upstream: str, models: list[str], folder: Path, *, tuned: bool = False, **options: object
) -> None:
    from svir import Client
    from svir.layers import standard
    from svir.server import Gateway

    stack = Client.openai(upstream, api_key="key", engine="aiohttp", layers=standard(), **options)
    if tuned:
        tune_the_collector()
    serve(Gateway(stack, authenticate={"sk-key": {"team": "maps"}}))


def with_earlier_svir(upstream: str, models: list[str], folder: Path) -> None:
    use_the_earlier_svir()
    with_svir(upstream, models, folder)


def with_litellm(upstream: str, models: list[str], folder: Path) -> None:
    route = {"model": "openai/*", "api_base": upstream, "api_key": "key"}
    config = {
        "model_list": [{"model_name": "*", "litellm_params": route}],
        "general_settings": {"master_key": "sk-key"},
        "litellm_settings": {"REPEATED_STREAMING_CHUNK_LIMIT": 10**6, "telemetry": False},
    }
    (path := folder / "config.yaml").write_text(json.dumps(config))
    os.environ.update(LITELLM_LOCAL_MODEL_COST_MAP="True", CONFIG_FILE_PATH=str(path))
    from litellm.proxy.proxy_server import app

    serve(app)


def with_tensorzero(upstream: str, models: list[str], folder: Path) -> None:
    from tensorzero.tensorzero import _start_http_gateway

    lines = [
        "[gateway]",
        "disable_pseudonymous_usage_analytics = true",
        "observability.enabled = false",
    ]
    for model in models:
        lines += [f'[models."{model}"]', 'routing = ["only"]', f'[models."{model}".providers.only]']
        lines += ['type = "openai"', f'api_base = "{upstream}"', f'model_name = "{model}"']
        lines += ['api_key_location = "none"']
    (path := folder / "tensorzero.toml").write_text("\n".join(lines))
    stores = dict.fromkeys(("clickhouse_url", "postgres_url", "valkey_url"))
    gateway = _start_http_gateway(config_file=str(path), async_setup=False, **stores)
    print("ready", gateway.base_url, "tensorzero::model_name::", flush=True)
    signal.pause()


def serve(app: object) -> None:
    import uvicorn

    listener = socket.create_server(("127.0.0.1", 0), backlog=4096)
    print("ready", f"http://127.0.0.1:{listener.getsockname()[1]}/v1", flush=True)
    # A connection idles during the others' turns, and must not be closed just as it is used again.
    config = uvicorn.Config(app, access_log=False, ws="none", backlog=4096, timeout_keep_alive=600)
    uvicorn.Server(config).run([listener])


GATEWAYS = {
    "svir": with_svir,
    "svir, always_stream=False": partial(with_svir, always_stream=False),
    "svir, the same, collector tuned": partial(with_svir, always_stream=False, tuned=True),
    **({"earlier svir": with_earlier_svir} if EARLIER else {}),
    "TensorZero": with_tensorzero,
    "LiteLLM": with_litellm,
}

if __name__ == "__main__":
    allow_many_sockets()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["HOME"] = scratch
        GATEWAYS[sys.argv[1]](sys.argv[2], sys.argv[3:], Path(scratch))
