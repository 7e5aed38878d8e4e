"""Gets llama.cpp's server and a small real model into .cache/, once. Run by `make test-live`."""

import json
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np

SOURCE = "HuggingFaceTB/SmolLM2-135M-Instruct"
CACHE = Path(__file__).resolve().parents[2] / ".cache"
MODEL = CACHE / "smollm2-135m-instruct.gguf"


def server():
    return shutil.which("llama-server") or shutil.which("llama-server", path=CACHE / "llama/bin")


def install_server():
    if not shutil.which("micromamba"):
        sys.exit("The live test needs llama.cpp. Put `llama-server` or `micromamba` on PATH.")
    command = ["micromamba", "create", "-y", "-q", "-r", CACHE / "mamba", "-p", CACHE / "llama"]
    command += ["-c", "conda-forge", "llama.cpp=*=cpu*"]
    subprocess.run(command, check=True)


def tensors(path):
    """Reads bfloat16 safetensors, for which NumPy has no type: they are the upper half of a float32."""
    data = memoryview(path.read_bytes())
    (size,) = struct.unpack_from("<Q", data)
    for name, entry in json.loads(bytes(data[8 : 8 + size])).items():
        if name != "__metadata__":
            assert entry["dtype"] == "BF16", entry
            start, end = (8 + size + offset for offset in entry["data_offsets"])
            halves = np.frombuffer(data[start:end], "<u2")
            yield name, (halves.astype(np.uint32) << 16).view(np.float32).reshape(entry["shape"])


def interleaved(weight, heads):
    """llama.cpp rotates neighbouring rows of a head together, where transformers pairs its two halves."""
    return weight.reshape(heads, 2, -1, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)


def describe(writer, config, tokenizer):
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    vocabulary, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    special = {token["content"] for token in tokenizer["added_tokens"]}
    tokens = sorted(vocabulary, key=vocabulary.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([3 if token in special else 1 for token in tokens])  # control, or normal
    writer.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def convert():
    import gguf
    from huggingface_hub import hf_hub_download

    files = ("config.json", "tokenizer.json", "model.safetensors")
    config, tokenizer, weights = (Path(hf_hub_download(SOURCE, n, cache_dir=CACHE / "hub")) for n in files)
    config, unfinished = json.loads(config.read_bytes()), MODEL.with_suffix(".part")
    writer = gguf.GGUFWriter(unfinished, "llama")
    describe(writer, config, json.loads(tokenizer.read_bytes()))
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, weight in tensors(weights):
        if count := heads.get(name.split(".")[-2]):
            weight = interleaved(weight, count)
        stored = weight.astype(np.float16) if weight.ndim == 2 else weight
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    unfinished.rename(MODEL)


if __name__ == "__main__":
    CACHE.mkdir(exist_ok=True)
    if not server():
        install_server()
    if not MODEL.exists():
        convert()
    print(f"{server()} will serve {MODEL}")
