"""Imports a chat model and an embedding model into a running Ollama, and prints their variables.

Usage: install.py OLLAMA_PROGRAM FOLDER. `scripts/local-model` runs it.

The model hub does not serve every model on every day, so each kind has a second choice.
"""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from gpt2 import write_gguf

DOWNLOAD_SECONDS = 240

SMOLLM2 = '''FROM .
TEMPLATE """{{ range .Messages }}<|im_start|>{{ .Role }}
{{ .Content }}<|im_end|>
{{ end }}<|im_start|>assistant
"""
PARAMETER stop <|im_end|>
PARAMETER num_thread 1
PARAMETER num_ctx 2048
'''
GPT2 = '''FROM ./model.gguf
TEMPLATE """{{ range .Messages }}{{ .Role }}: {{ .Content }}
{{ end }}assistant:"""
PARAMETER num_thread 1
PARAMETER num_ctx 1024
'''


def convert_gpt2(folder: Path) -> str:
    write_gguf(folder, folder / "model.gguf")
    return GPT2


def flatten_minilm(folder: Path) -> str:
    """Move the pooling settings out of their subfolder, where Ollama does not find them."""
    modules, config = folder / "modules.json", folder / "config.json"
    flat = [module | {"path": "."} for module in json.loads(modules.read_bytes())]
    modules.write_text(json.dumps(flat))
    pooled = json.loads(config.read_bytes()) | {"pooling_mode_mean_tokens": True}
    config.write_text(json.dumps(pooled))
    return "FROM .\n"


@dataclass
class Model:
    """`prepare` readies the downloaded folder for Ollama, and returns the text of its Modelfile."""

    name: str
    repository: str
    files: Sequence[str]
    prepare: Callable[[Path], str]


WEIGHTS = ("config.json", "model.safetensors", "tokenizer.json")
TOKENIZER = ("special_tokens_map.json", "tokenizer_config.json")
MINILM = (*WEIGHTS, *TOKENIZER, "modules.json", "sentence_bert_config.json", "vocab.txt")
CHAT_MODELS = (
    Model(
        "smollm2",
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        (*WEIGHTS, *TOKENIZER, "generation_config.json"),
        lambda folder: SMOLLM2,
    ),
    Model("distilgpt2", "distilbert/distilgpt2", WEIGHTS, convert_gpt2),
)
EMBEDDING_MODELS = (
    Model("all-minilm", "sentence-transformers/all-MiniLM-L6-v2", MINILM, flatten_minilm),
    Model("all-minilm-l12", "sentence-transformers/all-MiniLM-L12-v2", MINILM, flatten_minilm),
)


def download(model: Model, folder: Path) -> bool:
    """Return whether every file came in time. The hub's client writes to a log in the folder."""
    print(f"Fetching {model.repository} ...", file=sys.stderr)
    folder.mkdir(exist_ok=True)
    hub_client = Path(sys.executable).with_name("hf")
    command = [hub_client, "download", model.repository, *model.files, "--local-dir", folder]
    with (folder / "download.log").open("wb") as log:
        try:
            subprocess.run(command, stdout=log, stderr=log, timeout=DOWNLOAD_SECONDS, check=True)
        except subprocess.SubprocessError:
            return False
    return all((folder / name).exists() for name in model.files)


def install_first(models: Sequence[Model], ollama: str, servers: Path) -> str:
    """Return the name of the first model that Ollama has or the hub serves, or else ""."""

    def run_ollama(*arguments: str | Path) -> subprocess.CompletedProcess[str]:
        environment = os.environ | {"HOME": str(servers)}
        return subprocess.run([ollama, *arguments], env=environment, capture_output=True, text=True)

    for model, second_choice in zip(models, [*models[1:], None], strict=True):
        folder = servers / model.name
        if run_ollama("show", model.name).returncode == 0:
            return model.name
        if download(model, folder):
            (folder / "Modelfile").write_text(model.prepare(folder))
            created = run_ollama("create", model.name, "--file", folder / "Modelfile")
            if created.returncode:
                sys.exit(f"Ollama did not import {model.name}: {created.stderr.splitlines()[-1]}")
            return model.name
        result = f"{second_choice.name} takes its place" if second_choice else "it is left out"
        log = os.path.relpath(folder / "download.log")
        print(f"The hub did not serve {model.repository} ({log}), so {result}.", file=sys.stderr)
    return ""


def main(ollama: str, servers: Path) -> None:
    chat = install_first(CHAT_MODELS, ollama, servers) or sys.exit("There is no chat model to run.")
    embedding = install_first(EMBEDDING_MODELS, ollama, servers)
    print(f"SVIR_MODEL={chat} SVIR_EMBEDDING_MODEL={embedding}")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
