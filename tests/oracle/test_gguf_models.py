"""A model gives the same logits from GGUF as from its folder."""

from itertools import cycle

import numpy as np
import pytest
import torch
from reference import assert_close, load_reference, logits_of, reference_logits
from small_models import CONFIGS, some_tokens

gguf = pytest.importorskip("gguf")
write_gguf = pytest.importorskip("gguf_conversion").write_gguf

TOKENS = some_tokens()
BEYOND_GGUF = {"mistral-window", "qwen2-window", "gemma3-scalar"}  # it records too little of them

# Where a block has its 16-bit scales.
SCALES_AT = {
    **dict.fromkeys(["Q4_0", "Q5_0", "Q8_0", "IQ4_NL", "IQ4_XS"], (0,)),
    **dict.fromkeys(["Q4_1", "Q5_1", "Q4_K", "Q5_K"], (0, 2)),
    "Q2_K": (80, 82),
    "Q3_K": (108,),
    "Q6_K": (208,),
}


@pytest.mark.parametrize("name", [name for name in CONFIGS if name not in BEYOND_GGUF])
def test_family(engine, small_model, name, tmp_path):
    write_gguf(load_reference(small_model(name)), tmp_path / "model.gguf")
    logits = engine.logits(tmp_path / "model.gguf", TOKENS)
    assert_close(logits, reference_logits(small_model(name), TOKENS))


def test_split_file_opens_from_any_part(engine, small_model, tmp_path):
    folder = small_model("llama3")
    write_gguf(load_reference(folder), tmp_path / "model.gguf", split_max_tensors=8)
    parts = list(tmp_path.iterdir())
    assert len(parts) == 3
    for part in parts:
        assert_close(engine.logits(part, TOKENS), reference_logits(folder, TOKENS))


def random_blocks(kind, weights):
    """Bytes of a matrix as large as `weights`. The package cannot quantise to every type."""
    if kind.name not in SCALES_AT:
        return gguf.quantize(weights, kind)
    block_size, block_bytes = gguf.GGML_QUANT_SIZES[kind]
    rows, cols = weights.shape
    shape = (rows, cols // block_size, block_bytes)
    blocks = np.random.default_rng(kind).integers(256, size=shape, dtype=np.uint8)
    signs = np.random.default_rng(0).choice([-1, 1], shape[:2])

    def scaled(scale):
        for offset in SCALES_AT[kind.name]:
            blocks.view(np.float16)[..., offset // 2] = signs * scale
        return blocks.reshape(rows, -1)

    return scaled(weights.std() / gguf.dequantize(scaled(1), kind).std())


@pytest.mark.parametrize("name", ["llama2", "phi4-mini"])
def test_types_mixed_in_one_file(engine, small_model, name, tmp_path):
    model = load_reference(small_model(name))
    kinds = cycle(gguf.GGMLQuantizationType[kind] for kind in [*SCALES_AT, "F16", "BF16"])
    stored_as = {}
    for tensor, weights in model.named_parameters():
        if weights.dim() == 2:
            kind = next(kinds)
            data = random_blocks(kind, weights.detach().numpy())
            stored_as[tensor] = kind, data
            weights.data = torch.from_numpy(gguf.dequantize(data, kind))
    write_gguf(model, tmp_path / "model.gguf", stored_as)
    assert_close(engine.logits(tmp_path / "model.gguf", TOKENS), logits_of(model, TOKENS))
