"""Converts a Llama-style checkpoint to a GGUF file, since the hub's copy of the test model has none."""

import json
import struct

import gguf
import numpy as np

Q8 = gguf.GGMLQuantizationType.Q8_0


def convert(folder, target, layers):
    """Only the first `layers` are kept."""
    config = json.loads((folder / "config.json").read_bytes()) | {"num_hidden_layers": layers}
    writer = gguf.GGUFWriter(target, "llama")
    _describe_network(writer, config)
    _describe_tokenizer(writer, folder, config)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in _tensors(folder / "model.safetensors"):
        if not (renamed := names.get_name(name, try_suffixes=[".weight"])):
            continue
        if ".q_proj." in name or ".k_proj." in name:
            tensor = _pair_rotary_rows(tensor, _head_size(config))
        if tensor.ndim == 1:
            writer.add_tensor(renamed, tensor)
        else:
            writer.add_tensor(renamed, gguf.quantize(tensor, Q8), raw_dtype=Q8)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _head_size(config):
    return config["hidden_size"] // config["num_attention_heads"]


def _describe_network(writer, config):
    for add, field in {
        writer.add_vocab_size: "vocab_size",
        writer.add_block_count: "num_hidden_layers",
        writer.add_context_length: "max_position_embeddings",
        writer.add_embedding_length: "hidden_size",
        writer.add_feed_forward_length: "intermediate_size",
        writer.add_head_count: "num_attention_heads",
        writer.add_head_count_kv: "num_key_value_heads",
        writer.add_layer_norm_rms_eps: "rms_norm_eps",
        writer.add_rope_freq_base: "rope_theta",
    }.items():
        add(config[field])
    writer.add_rope_dimension_count(_head_size(config))
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)


def _describe_tokenizer(writer, folder, config):
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    by_id = {number: token for token, number in tokenizer["model"]["vocab"].items()}
    kinds = [gguf.TokenType.NORMAL] * len(by_id)
    for added in tokenizer["added_tokens"]:
        kinds[added["id"]] = gguf.TokenType.CONTROL
    writer.add_token_list([by_id[number] for number in range(len(by_id))])
    writer.add_token_types(kinds)
    writer.add_add_bos_token(False)
    # The merges, the special tokens and the chat template.
    gguf.SpecialVocab(folder, load_merges=True, n_vocab=config["vocab_size"]).add_to_gguf(writer, quiet=True)


def _tensors(file):
    """Each tensor of a bfloat16 safetensors file, as float32."""
    with file.open("rb") as content:
        (header_size,) = struct.unpack("<Q", content.read(8))
        header = json.loads(content.read(header_size))
        header.pop("__metadata__", None)
        for name, entry in header.items():
            begin, end = entry["data_offsets"]
            content.seek(8 + header_size + begin)
            halves = np.frombuffer(content.read(end - begin), "<u2").astype("<u4")
            yield name, (halves << 16).view("<f4").reshape(entry["shape"])


def _pair_rotary_rows(weight, head_size):
    """Transformers rotates row i of a head with row i + half; llama.cpp rotates neighbours."""
    order = np.arange(len(weight)).reshape(-1, 2, head_size // 2).transpose(0, 2, 1)
    return weight[order.ravel()]
