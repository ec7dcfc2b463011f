"""The three versions of llama2.c's .bin, written from their description, against transformers."""

import struct

import numpy as np
import pytest
import torch
from reference import assert_close, load_reference, logits_of
from small_models import family, llama3_scaling, pair_neighbours, some_tokens, write_model

TOKENS = some_tokens()
GROUP_SIZE = 64  # does not divide the hidden size, so groups span rows
SHAPE = {"hidden_size": 64, "intermediate_size": 172, "rms_norm_eps": 1e-5}

ATTENTION = ["q_proj", "k_proj", "v_proj", "o_proj"]
FFN = ["gate_proj", "down_proj", "up_proj"]
NORMS = ["input_layernorm", "post_attention_layernorm", "norm"]
VERSION_0_ORDER = [
    "embed_tokens",
    NORMS[0],
    *ATTENTION,
    NORMS[1],
    *FFN,
    NORMS[2],
    "rope",
    "lm_head",
]
LATER_ORDER = [*NORMS, "embed_tokens", *ATTENTION, *FFN, "lm_head"]


def header(config, version):
    tied = config.tie_word_embeddings
    sizes = struct.pack(
        "<7i",
        config.hidden_size,
        config.intermediate_size,
        config.num_hidden_layers,
        config.num_attention_heads,
        config.num_key_value_heads,
        config.vocab_size if tied or version > 0 else -config.vocab_size,
        config.max_position_embeddings,
    )
    if version == 0:
        return sizes
    rest = struct.pack("<?i", tied, GROUP_SIZE if version == 2 else 0)
    return (b"24ka" + struct.pack("<i", version) + sizes + rest).ljust(256, b"\0")


def as_int8(matrix):
    """The matrix's bytes in version 2, and the values that they stand for."""
    groups = matrix.reshape(-1, GROUP_SIZE)
    scales = np.abs(groups).max(axis=1, keepdims=True) / np.float32(127)
    levels = np.round(groups / scales).astype(np.int8)
    return levels.tobytes() + scales.tobytes(), (levels * scales).reshape(matrix.shape)


def export(model, version):
    """Version 2 rounds the weights, and `model` is left with the rounded ones."""
    config = model.config
    parts = [header(config, version)]
    for kind in VERSION_0_ORDER if version == 0 else LATER_ORDER:
        if kind == "rope":
            parts.append(bytes(4 * config.max_position_embeddings * config.head_dim))
        for name, weights in model.named_parameters():
            if name.split(".")[-2] != kind:
                continue
            values = weights.detach().numpy()
            is_turned = kind in ("q_proj", "k_proj")
            stored = pair_neighbours(values, config.head_dim) if is_turned else values
            if version == 2 and values.ndim == 2:
                parts.append(as_int8(stored)[0])
                weights.data = torch.from_numpy(as_int8(values)[1])
            else:
                parts.append(stored.tobytes())
    return b"".join(parts)


def check(engine, folder, settings, version, **overrides):
    write_model(family("llama", **SHAPE | settings), folder)
    model = load_reference(folder)
    (folder / "model.bin").write_bytes(export(model, version))
    assert_close(engine.logits(folder / "model.bin", TOKENS, **overrides), logits_of(model, TOKENS))


@pytest.mark.parametrize("tied", [True, False])
@pytest.mark.parametrize("version", [0, 1, 2])
def test_version(engine, tmp_path, version, tied):
    check(engine, tmp_path, {"tie_word_embeddings": tied}, version)


def test_vocabulary_of_llama_3_brings_its_theta(engine, tmp_path):
    settings = {"vocab_size": 128256, "hidden_size": 16, "rope_theta": 5e5}
    check(engine, tmp_path, settings | {"tie_word_embeddings": True}, 0)


def test_overrides(engine, tmp_path):
    settings = {"rope_theta": 3e5, "rope_scaling": llama3_scaling(32.0, 8192), "rms_norm_eps": 1e-3}
    check(engine, tmp_path, settings, 1, rope_theta=3e5, rope_llama3_factor=32, norm_eps=1e-3)
