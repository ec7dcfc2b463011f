"""The random-weight files, read back by the gguf package and by ./run."""

import json
import subprocess
from collections import Counter
from dataclasses import replace
from pathlib import Path

import gguf
import pytest
import random_model
from random_model import SHAPES, TYPES, layout_of

PROGRAM = Path(__file__).resolve().parents[2] / "run"


def write_narrow(path, name, mix):
    """One layer of the shape, with a small vocabulary."""
    shape = replace(SHAPES[name], n_layers=1, vocab_size=300, hidden_dim=512)
    layout = (
        random_model.bin_layout(shape) if mix == "bin" else random_model.gguf_layout(shape, mix)
    )
    random_model.write(layout, path)
    return path


@pytest.mark.parametrize("name", TYPES)
def test_weights_are_centred_and_small(tmp_path, name):
    tensors = gguf.GGUFReader(write_narrow(tmp_path / "m", "Qwen3-0.6B", name)).tensors
    for tensor in tensors:
        weights = gguf.dequantize(tensor.data, tensor.tensor_type)
        if len(tensor.shape) == 1:
            assert (weights == 1).all()
            continue
        assert tensor.tensor_type.name.lower() == name
        assert abs(weights.mean()) < 1e-3 and 0.017 < weights.std() < 0.027
        assert len({row.tobytes() for row in weights}) == len(weights)


@pytest.mark.parametrize(
    ("name", "mix"),
    [(name, "q4_k_m") for name in SHAPES if "Llama-3.1" not in name] + [("SmolLM2-135M", "bin")],
)
def test_the_program_finds_finite_logits(tmp_path, name, mix):
    model = write_narrow(tmp_path / "m", name, mix)
    flags = ["-m", "compare", "--device", "cpu", "--max-tokens", "2", "--json"]
    report = json.loads(subprocess.check_output([PROGRAM, model, *flags]))
    assert report["relative_logit_error"] < 1e-4


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("Llama-3.1-8B", {"f32": 65, "q4_k": 193, "q6_k": 33}),
        ("Llama-3.1-70B", {"f32": 161, "q4_k": 441, "q5_k": 40, "q6_k": 81}),
        ("SmolLM2-135M", {"f32": 61, "q5_0": 166, "q8_0": 15, "q4_k": 16, "q6_k": 14}),
    ],
)
def test_q4_k_m_follows_llama_cpp(name, counts):
    assert Counter(tensor.type for tensor in layout_of(name, "q4_k_m").tensors) == counts


def test_a_step_reads_the_embedding_only_as_the_head():
    tied, untied = layout_of("Llama-3.2-1B", "f32"), layout_of("Llama-3.1-8B", "f32")
    assert tied.step_bytes == 4 * 1_235_814_400
    assert untied.step_bytes == 4 * (8_030_261_248 - 128256 * 4096)


def test_an_existing_file_is_kept(tmp_path):
    (tmp_path / "m").write_text("mine")
    with pytest.raises(FileExistsError):
        write_narrow(tmp_path / "m", "SmolLM2-135M", "q8_0")
    assert (tmp_path / "m").read_text() == "mine"
