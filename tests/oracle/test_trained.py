"""A trained model, with its outliers and sharp attention, gives what transformers gives."""

import os
from pathlib import Path

import pytest
import torch
from cut_model import cut_model
from reference import assert_close, check_bfloat16, check_float32, load_reference, logits_of
from transformers import AutoTokenizer

TEXT = (
    "The lighthouse stood on a rock two miles from the coast, and for forty years three keepers "
    "took turns to tend it. Each evening one of them climbed the 118 steps, wound the clockwork "
    "that turned the lens, and wrote the wind and the weather in a book. In winter the supply boat "
    "could be a month late. They learned to bake bread, to mend their own boots and to play chess "
    "without speaking. When the lamp was made automatic in 1987, the last keeper locked the door, "
    "kept the key, and moved to a town from which he could not see the sea."
)


@pytest.fixture(scope="session")
def cut(request, tmp_path_factory):
    """$LLAMARADA_TRAINED_CUT, which cut_model.py writes for a machine with no network."""
    if folder := os.environ.get("LLAMARADA_TRAINED_CUT"):
        return Path(folder).resolve()
    folder = tmp_path_factory.mktemp("cut")
    cut_model(request.getfixturevalue("trained_model"), folder)
    return folder


@pytest.fixture(scope="session")
def float32_cut(cut, tmp_path_factory):
    folder = tmp_path_factory.mktemp("float32-cut")
    load_reference(cut).save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def tokens(cut):
    return AutoTokenizer.from_pretrained(cut).encode(TEXT)


def test_first_layers_in_float32(engine, device, float32_cut, tokens):
    check_float32(engine, float32_cut, tokens, device)


def test_first_layers_in_bfloat16(engine, device, cut, tokens):
    check_bfloat16(engine, cut, tokens, device)


def test_first_layers_greedy_tokens(engine, device, float32_cut, tokens):
    prompt = tokens[:20]
    reply = engine.greedy(float32_cut, prompt, 60, device)
    expected = logits_of(load_reference(float32_cut), prompt + reply[:-1]).argmax(-1)
    assert reply == expected[len(prompt) - 1 :].tolist()


def test_whole_model_logits_and_greedy_text(engine, trained_model):
    tokenizer = AutoTokenizer.from_pretrained(trained_model)
    messages = [{"role": "user", "content": "Why is the sky blue?"}]
    chat = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    prompt = tokenizer.encode(chat)
    model = load_reference(trained_model)
    expected = model.generate(torch.tensor([prompt]), max_new_tokens=40, do_sample=False)
    text = expected[0].tolist()

    logits, reply = engine.run(trained_model, prompt, n_prefill=len(prompt) - 1, n_greedy=39)
    assert tokenizer.decode(reply) == tokenizer.decode(text[len(prompt) :])
    assert_close(logits, logits_of(model, text[:-1]))
