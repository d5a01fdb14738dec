"""Tiny language models with seeded weights, and llama.cpp's programs."""

import os
import shutil
import subprocess
from pathlib import Path

import gguf
import numpy as np

from tests.support.processes import needs

# Where .ci/run installs llama.cpp, unless this variable names another conda prefix that has it.
PREFIX = Path(os.environ.get("LLAMA_PREFIX", Path(__file__).parents[2] / ".llama"))
TOKENS = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
CONTEXT = 512


def program(name="llama-bench"):
    return needs(shutil.which(name, path=f"{PREFIX / 'bin'}{os.pathsep}{os.environ['PATH']}"), "llama.cpp")


def saved_table(model, form, *flags):
    command = [program(), "-m", model, "-t", "1", "-r", "2", "-o", form, *flags]
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=True).stdout


def write_model(path, layers=1, sharpness=1, tokens=TOKENS, architecture="llama", **splitting):
    """Its tokens are bytes. It knows nothing, so the sharper its guesses, the higher its perplexity."""
    width, random = 64, np.random.default_rng(0)
    writer = gguf.GGUFWriter(path, architecture, **splitting)
    writer.add_context_length(CONTEXT)
    writer.add_block_count(layers)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(width)
    writer.add_head_count(2)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens)
    writer.add_token_types([2, 3, 3, *[6] * 256, *[1] * (len(tokens) - len(TOKENS))])

    def add_matrix(name, rows=width, scale=1):
        writer.add_tensor(f"{name}.weight", random.normal(0, 0.05 * scale, (rows, width)).astype(np.float16))

    add_matrix("token_embd", len(tokens))
    add_matrix("output", len(tokens), sharpness)
    for layer in range(layers):
        for part in ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"):
            add_matrix(f"blk.{layer}.{part}")
    for norm in ("output", *(f"blk.{layer}.{part}" for layer in range(layers) for part in ("attn", "ffn"))):
        writer.add_tensor(f"{norm}_norm.weight", np.ones(width, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
