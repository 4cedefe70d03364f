"""Converts a GPT-2 model to GGUF, because Ollama cannot import that architecture's safetensors."""

import json
from pathlib import Path

import gguf
from safetensors.numpy import load_file

# GPT-2 keeps these matrices as (inputs, outputs), and GGUF as (outputs, inputs).
TRANSPOSED = ("c_attn.weight", "c_proj.weight", "c_fc.weight")
# These hold the causal mask, which the server makes for itself.
MASKS = (".attn.bias", ".attn.masked_bias")


def write_gguf(folder: Path, target: Path) -> None:
    config = json.loads((folder / "config.json").read_bytes())
    writer = gguf.GGUFWriter(target, "gpt2")
    writer.add_block_count(config["n_layer"])
    writer.add_context_length(config["n_ctx"])
    writer.add_embedding_length(config["n_embd"])
    writer.add_feed_forward_length(4 * config["n_embd"])
    writer.add_head_count(config["n_head"])
    writer.add_layer_norm_eps(config["layer_norm_epsilon"])
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)

    vocabulary = json.loads((folder / "tokenizer.json").read_bytes())["model"]["vocab"]
    types = [gguf.TokenType.NORMAL] * len(vocabulary)
    types[config["eos_token_id"]] = gguf.TokenType.CONTROL
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(sorted(vocabulary, key=vocabulary.get))
    writer.add_token_types(types)
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.GPT2, config["n_layer"])
    for name, tensor in load_file(folder / "model.safetensors").items():
        if not name.endswith(MASKS):
            weights = tensor.T.copy() if name.endswith(TRANSPOSED) else tensor
            writer.add_tensor(names.get_name(name, try_suffixes=(".weight", ".bias")), weights)

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
