"""Every weight type decodes to the same bits as in the gguf package."""

import subprocess

import gguf
import numpy as np
import pytest

TYPES = ["F16", "BF16", "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1"]
TYPES += ["Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K", "IQ4_NL", "IQ4_XS"]
WIDTH = 512


def write_gguf(path, tensors, kind=None):
    """With just enough metadata for llama-quantize."""
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(64)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(WIDTH)
    writer.add_block_count(1)
    writer.add_head_count(4)
    writer.add_layer_norm_rms_eps(1e-5)
    for name, values in tensors.items():
        writer.add_tensor(name, values, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def assert_same_bits(build_folder, path, kind):
    tensors = sorted(gguf.GGUFReader(path).tensors, key=lambda tensor: tensor.name)
    assert {tensor.tensor_type for tensor in tensors} == {kind}
    with np.errstate(invalid="ignore"):
        expected = np.concatenate([gguf.dequantize(t.data, kind).ravel() for t in tensors])
    output = subprocess.check_output([build_folder / "tests" / "dequantise", path])
    actual = np.frombuffer(output, np.float32)
    numbers = ~np.isnan(expected)
    assert numbers.mean() > 0.8
    assert np.array_equal(~np.isnan(actual), numbers)
    assert np.array_equal(actual[numbers].view(np.uint32), expected[numbers].view(np.uint32))


@pytest.mark.parametrize("name", TYPES)
def test_any_bytes(build_folder, tmp_path, name):
    """Scales are then of every kind: subnormal, huge, infinite and NaN."""
    kind = gguf.GGMLQuantizationType[name]
    shape = gguf.quant_shape_to_byte_shape((512, WIDTH), kind)
    data = np.random.default_rng(1).integers(0, 256, shape, np.uint8)
    write_gguf(tmp_path / "random.gguf", {"weight": data}, kind)
    assert_same_bits(build_folder, tmp_path / "random.gguf", kind)


@pytest.mark.parametrize("name", TYPES)
def test_file_of_llama_quantize(build_folder, llama_cpp, tmp_path, name):
    rng = np.random.default_rng(2)
    tensors = {
        f"blk.0.{matrix}.weight": (rng.standard_t(4, (32, WIDTH)) * size).astype(np.float32)
        for matrix, size in {"attn_q": 1e-3, "attn_v": 0.02, "ffn_up": 3}.items()
    }
    source, quantised = tmp_path / "source.gguf", tmp_path / "quantised.gguf"
    write_gguf(source, tensors)
    llama_cpp("llama-quantize", "--pure", source, quantised, name, 1)
    assert_same_bits(build_folder, quantised, gguf.GGMLQuantizationType[name])
