"""A script: writes the encoder's BERT weights in CTranslate2's format, whose own converter needs torch.

python encoder_conversion.py WEIGHTS FOLDER
"""

import sys
from typing import Any

import numpy as np
from ctranslate2.specs import TransformerEncoderModelSpec, TransformerEncoderSpec
from ctranslate2.specs.common_spec import Activation, EmbeddingsMerge
from safetensors.numpy import load_file

LAYERS = HEADS = 12


def convert(source: str, folder: str) -> None:
    tensors = load_file(source)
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
    model.save(folder)


if __name__ == "__main__":
    convert(*sys.argv[1:])
