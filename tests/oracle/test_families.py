"""Each family gives the logits that transformers gives."""

import json
import shutil

import pytest
import torch
from reference import (
    assert_close,
    check_bfloat16,
    check_float32,
    load_reference,
    logits_of,
    reference_logits,
)
from small_models import (
    CONFIGS,
    ORIGINAL_CONTEXT,
    family,
    llama3_scaling,
    seed_weights,
    some_tokens,
    write_model,
)
from transformers import Gemma3Config, Gemma3ForConditionalGeneration

TOKENS = some_tokens()


@pytest.mark.parametrize("name", CONFIGS)
def test_float32(engine, device, small_model, name):
    check_float32(engine, small_model(name), TOKENS, device)


@pytest.mark.parametrize("name", CONFIGS)
def test_bfloat16(engine, device, small_model, name):
    check_bfloat16(engine, small_model(name, torch.bfloat16), TOKENS, device)


@pytest.mark.parametrize("length", [ORIGINAL_CONTEXT, ORIGINAL_CONTEXT + 1])
def test_longrope_switches_just_past_the_original_context(engine, device, small_model, length):
    check_float32(engine, small_model("phi4-mini"), TOKENS[:length], device)


def test_llama3_scaling_past_8192_positions(engine, device, tmp_path):
    settings = family(
        "llama",
        hidden_size=64,
        intermediate_size=64,
        num_hidden_layers=1,
        num_attention_heads=1,
        num_key_value_heads=1,
        max_position_embeddings=131072,
        rope_theta=5e5,
        rope_scaling=llama3_scaling(32.0, 8192),
    )
    write_model(settings, tmp_path)
    tokens = some_tokens(8300)
    assert_close(engine.logits(tmp_path, tokens, device, 8280), reference_logits(tmp_path, tokens))


@pytest.mark.parametrize("name", CONFIGS)
def test_config_of_transformers_4(engine, small_model, name, tmp_path):
    shutil.copy(small_model(name) / "model.safetensors", tmp_path)
    (tmp_path / "config.json").write_text(json.dumps(CONFIGS[name]))
    assert_close(engine.logits(tmp_path, TOKENS), reference_logits(small_model(name), TOKENS))


def test_shards_of_float16(engine, small_model, tmp_path):
    model = load_reference(small_model("qwen2"), torch.float16)
    model.save_pretrained(tmp_path, max_shard_size="1MB")
    assert len(list(tmp_path.glob("*.safetensors"))) > 2
    assert_close(engine.logits(tmp_path, TOKENS), reference_logits(tmp_path, TOKENS))


def test_text_part_of_a_multimodal_gemma(engine, tmp_path):
    vision = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 1}
    vision |= {"num_hidden_layers": 1, "image_size": 32, "patch_size": 16}
    config = Gemma3Config(
        text_config=dict(CONFIGS["gemma3-scalar"]), vision_config=vision, mm_tokens_per_image=4
    )
    model = Gemma3ForConditionalGeneration(config)
    seed_weights(model)
    model.save_pretrained(tmp_path)
    assert_close(engine.logits(tmp_path, TOKENS), logits_of(model, TOKENS))
