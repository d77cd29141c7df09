"""A script: writes the encoder's BERT weights in CTranslate2's format, whose own converter needs torch.

python encoder_conversion.py WEIGHTS FOLDER
"""

import sys
from typing import Any

import numpy as np
from ctranslate2.specs import TransformerEncoderModelSpec, TransformerEncoderSpec
from ctranslate2.specs.common_spec import Activation, EmbeddingsMerge
from ctranslate2.specs.model_spec import NumpyVariable
from safetensors import safe_open

LAYERS = HEADS = 12
WORDS = "embeddings.word_embeddings.weight"
STEP_ROWS = 10_000


def convert(source: str, folder: str) -> None:
    with safe_open(source, "numpy") as file:
        tensors = {name: file.get_tensor(name) for name in {*file.keys()} - {WORDS}}
        shape = file.get_slice(WORDS).get_shape()
    tensors[WORDS] = np.ones((shape[0], 1), np.float32)  # stands in for them until the rest is in 8 bits
    bert = TransformerEncoderSpec(
        LAYERS,
        HEADS,
        pre_norm=False,
        activation=Activation.GELU,
        layernorm_embedding=True,
        num_source_embeddings=2,
        embeddings_merge=EmbeddingsMerge.ADD,
    )
    bert.scale_embeddings = False
    words, kinds = bert.embeddings
    words.weight, kinds.weight, bert.position_encodings.encodings = (
        tensors[f"embeddings.{name}_embeddings.weight"] for name in ("word", "token_type", "position")
    )
    norms: dict[str, Any] = {"embeddings": bert.layernorm_embedding}
    for number, layer in enumerate(bert.layer):
        prefix, attention = f"encoder.layer.{number}", layer.self_attention
        norms |= {
            f"{prefix}.attention.output": attention.layer_norm,
            f"{prefix}.output": layer.ffn.layer_norm,
        }
        for linear, names in (
            (attention.linear[0], ["attention.self.query", "attention.self.key", "attention.self.value"]),
            (attention.linear[1], ["attention.output.dense"]),
            (layer.ffn.linear_0, ["intermediate.dense"]),
            (layer.ffn.linear_1, ["output.dense"]),
        ):
            linear.weight = np.concatenate([tensors[f"{prefix}.{name}.weight"] for name in names])
            linear.bias = np.concatenate([tensors[f"{prefix}.{name}.bias"] for name in names])
    for name, norm in norms.items():
        norm.gamma, norm.beta = tensors[f"{name}.LayerNorm.weight"], tensors[f"{name}.LayerNorm.bias"]

    model = TransformerEncoderModelSpec(bert)
    # The format wants a vocabulary, though the engine is only ever given ids.
    model.register_vocabulary(list(map(str, range(len(words.weight)))))
    model.config.unk_token = "3"
    model.config.layer_norm_epsilon = 1e-12
    model.validate()
    model.optimize(quantization="int8")
    words.weight, words.weight_scale = map(NumpyVariable, _words_in_8_bits(source, shape))
    model.save(folder)


def _words_in_8_bits(source: str, shape: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """With each row's scale. Done whole, as `optimize` would, they take a gigabyte of memory."""
    words, scales = np.empty(shape, np.int8), np.empty(shape[0], np.float32)
    for start in range(0, len(words), STEP_ROWS):
        rows = slice(start, min(start + STEP_ROWS, len(words)))
        with safe_open(source, "numpy") as file:  # each time, so that what was read is let go
            floats = file.get_slice(WORDS)[rows]
        scales[rows] = 127 / np.abs(floats).max(1)
        words[rows] = np.rint(floats * scales[rows, None])
    return words, scales


if __name__ == "__main__":
    convert(*sys.argv[1:])
