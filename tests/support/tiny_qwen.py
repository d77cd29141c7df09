"""A checkpoint of Qwen3's architecture with random weights, and Qwen3's own chat template."""

import json
import struct
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from tests.support.needs import lacking

WIDTH, HEAD, HEADS, LAYERS = 64, 32, 4, 2
TAGS = ["<think>", "</think>", "<tool_call>", "</tool_call>", "<tool_response>", "</tool_response>"]


def template_file():
    package = find_spec("trl") or lacking("Qwen3's chat template: pip install --no-deps trl")
    return Path(package.origin).parent / "chat_templates" / "qwen3.jinja"


def write(target, donor):
    """`donor` is a model folder with a ChatML tokenizer, which gains Qwen3's tags."""
    template = template_file().read_text(encoding="utf-8")
    tokenizer = json.loads((donor / "tokenizer.json").read_bytes())
    size = len(tokenizer["model"]["vocab"])
    like = tokenizer["added_tokens"][0] | {"special": False}
    tokenizer["added_tokens"] += [like | {"id": size + n, "content": tag} for n, tag in enumerate(TAGS)]
    config = {
        "architectures": ["Qwen3ForCausalLM"],
        "model_type": "qwen3",
        "vocab_size": size + len(TAGS),
        "hidden_size": WIDTH,
        "intermediate_size": WIDTH,
        "head_dim": HEAD,
        "num_attention_heads": HEADS,
        "num_key_value_heads": HEADS // 2,
        "num_hidden_layers": LAYERS,
        "max_window_layers": LAYERS,
        "max_position_embeddings": 40_960,
        "hidden_act": "silu",
        "rms_norm_eps": 1e-6,
        "rope_theta": 1_000_000,
        "sliding_window": None,
        "use_sliding_window": False,
        "tie_word_embeddings": True,
    }
    target.mkdir()
    for name, content in {
        "config.json": config,
        "tokenizer.json": tokenizer,
        "tokenizer_config.json": {"chat_template": template, "bos_token": None, "eos_token": "<|im_end|>"},
    }.items():
        (target / name).write_text(json.dumps(content))
    _write_weights(target / "model.safetensors", _shapes(config["vocab_size"]))
    return target


def _shapes(vocabulary):
    layer = {
        "input_layernorm": [WIDTH],
        "post_attention_layernorm": [WIDTH],
        "self_attn.q_norm": [HEAD],
        "self_attn.k_norm": [HEAD],
        "self_attn.q_proj": [HEADS * HEAD, WIDTH],
        "self_attn.k_proj": [HEADS * HEAD // 2, WIDTH],
        "self_attn.v_proj": [HEADS * HEAD // 2, WIDTH],
        "self_attn.o_proj": [WIDTH, HEADS * HEAD],
        **{f"mlp.{name}_proj": [WIDTH, WIDTH] for name in ("gate", "up", "down")},
    }
    layers = {f"layers.{number}.{name}": shape for number in range(LAYERS) for name, shape in layer.items()}
    return {"embed_tokens": [vocabulary, WIDTH], "norm": [WIDTH], **layers}


def _write_weights(file, shapes):
    chance, header, data = np.random.default_rng(0), {}, b""
    for name, shape in shapes.items():
        values = chance.normal(len(shape) == 1, 0.1, shape).astype("<f4").tobytes()
        span = [len(data), len(data) + len(values)]
        header[f"model.{name}.weight"] = {"dtype": "F32", "shape": shape, "data_offsets": span}
        data += values
    described = json.dumps(header).encode()
    described += b" " * (-len(described) % 8)
    file.write_bytes(struct.pack("<Q", len(described)) + described + data)
