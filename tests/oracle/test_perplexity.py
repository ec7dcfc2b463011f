"""A trained model's perplexity, beside llama.cpp's on the same files and text."""

import json
import re

import gguf
import pytest
from gguf_conversion import write_gguf
from program import run
from reference import load_reference
from transformers import AutoTokenizer

N_WINDOWS = 4


@pytest.fixture(scope="module")
def text(data_folder, tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "wikitext.txt"
    whole = (data_folder / "text/wikitext-2-raw-test-head.txt").read_text()
    path.write_text(whole[:9000])
    return path


@pytest.fixture(scope="module")
def float32(llama_cpp, trained_model, tmp_path_factory):
    path = tmp_path_factory.mktemp("trained") / "float32.gguf"
    tokenizer = AutoTokenizer.from_pretrained(trained_model)
    write_gguf(load_reference(trained_model), path, tokenizer=tokenizer)
    yield path
    path.unlink()


@pytest.fixture
def quantised(llama_cpp, float32, tmp_path):
    def file_of(*flags, kind):
        llama_cpp("llama-quantize", *flags, float32, tmp_path / "model.gguf", kind)
        return tmp_path / "model.gguf"

    yield file_of
    (tmp_path / "model.gguf").unlink(missing_ok=True)


def perplexity(model, text, *flags):
    result = run(model, "--device", "cpu", "-m", "perplexity", "-f", text, "--json", *flags)
    report = json.loads(result.out)
    assert report["windows"] == N_WINDOWS
    return report["perplexity"]


@pytest.mark.parametrize("kind", ["F16", "Q8_0", "Q4_K_M"])
def test_within_half_a_percent_of_llama_cpp(llama_cpp, quantised, text, kind):
    model = quantised(kind=kind)
    log = llama_cpp("llama-perplexity", "-m", model, "-f", text, "-c", 512, "-b", 512)
    assert f"over {N_WINDOWS} chunks" in log
    expected = float(re.search(r"PPL = ([\d.]+)", log)[1])
    assert perplexity(model, text) == pytest.approx(expected, 0.005)


@pytest.mark.parametrize("kind", ["q8_0", "q4_k"])
def test_converting_at_load_is_within_one_percent_of_llama_quantize(quantised, float32, text, kind):
    # Only the down projections are a multiple of 256 wide.
    model = quantised("--tensor-type", f"ffn_down={kind}", kind="Q8_0")
    for matrix in (tensor for tensor in gguf.GGUFReader(model).tensors if len(tensor.shape) == 2):
        assert matrix.tensor_type.name == (kind.upper() if "ffn_down" in matrix.name else "Q8_0")
    expected = perplexity(model, text)
    assert perplexity(float32, text, "--weights", kind) == pytest.approx(expected, 0.01)
