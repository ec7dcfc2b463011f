"""Small seeded models of every family, written by transformers."""

import copy

import numpy as np
import torch
from transformers import AutoConfig, AutoModelForCausalLM

# Texts cross two pages of the cache, the original context and several windows.
N_TOKENS, ORIGINAL_CONTEXT, WINDOW, VOCAB_SIZE = 150, 64, 24, 320

BASE = {
    "hidden_size": 256,
    "intermediate_size": 512,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "vocab_size": VOCAB_SIZE,
    "max_position_embeddings": 256,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
}
YARN = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": ORIGINAL_CONTEXT}
GEMMA = {"num_hidden_layers": 6, "num_key_value_heads": 1, "sliding_window": WINDOW}


def family(model_type, **settings):
    return BASE | {"model_type": model_type} | settings


def llama3_scaling(factor, original_context):
    return {
        "rope_type": "llama3",
        "factor": factor,
        "low_freq_factor": 1.0,
        "high_freq_factor": 4.0,
        "original_max_position_embeddings": original_context,
    }


def longrope(n_pairs):
    return {
        "original_max_position_embeddings": ORIGINAL_CONTEXT,
        "rope_scaling": {
            "type": "longrope",
            "short_factor": np.linspace(1, 2, n_pairs).tolist(),
            "long_factor": np.linspace(1.5, 30, n_pairs).tolist(),
        },
    }


# As transformers 4 wrote them, with much left to its defaults.
CONFIGS = {
    "llama2": family("llama", num_key_value_heads=4, rms_norm_eps=1e-5),
    "llama2-linear": family("llama", rope_scaling={"type": "linear", "factor": 4.0}),
    "llama3": family(
        "llama",
        num_attention_heads=32,
        num_key_value_heads=4,
        head_dim=16,
        rope_theta=5e5,
        rope_scaling=llama3_scaling(8.0, ORIGINAL_CONTEXT),
        tie_word_embeddings=True,
    ),
    "llama-yarn": family(
        "llama",
        rope_scaling=YARN | {"beta_fast": 8, "beta_slow": 2, "attention_factor": 1.3},
    ),
    "mistral": family("mistral", head_dim=128, rope_theta=1e6, sliding_window=None),
    "mistral-window": family("mistral", sliding_window=WINDOW),
    "qwen2": family(
        "qwen2",
        hidden_size=448,
        num_attention_heads=7,
        num_key_value_heads=1,
        sliding_window=WINDOW,
        use_sliding_window=False,
        tie_word_embeddings=True,
    ),
    "qwen2-window": family(
        "qwen2",
        sliding_window=WINDOW,
        use_sliding_window=True,
        max_window_layers=1,
        rope_scaling=YARN | {"mscale": 1.0, "mscale_all_dim": 0.5, "truncate": False},
    ),
    "qwen3-yarn": family("qwen3", rope_theta=1e6, rope_scaling=YARN),
    "gemma3": family("gemma3_text", **GEMMA, rope_scaling={"rope_type": "linear", "factor": 8.0}),
    "gemma3-scalar": family(
        "gemma3_text",
        sliding_window=WINDOW,
        sliding_window_pattern=2,
        head_dim=128,
        query_pre_attn_scalar=168,
        rope_local_base_freq=500.0,
    ),
    "phi3-window": family("phi3", hidden_size=192, num_attention_heads=2, sliding_window=WINDOW),
    "phi3-longrope": family("phi3", hidden_size=192, num_attention_heads=2, **longrope(48)),
    "phi4-mini": family(
        "phi3",
        num_attention_heads=2,
        num_key_value_heads=1,
        partial_rotary_factor=0.75,
        tie_word_embeddings=True,
        **longrope(48),
    ),
}


def seed_weights(model):
    """Large enough that attention is far from uniform, and every weight shows in the logits."""
    generator = torch.Generator().manual_seed(1)
    for name, weights in model.named_parameters():
        noise = torch.randn(weights.shape, generator=generator)
        if weights.dim() > 1:
            weights.data = noise / weights.shape[-1] ** 0.5
        else:
            weights.data = noise * 0.3 + (0 if name.endswith("bias") else weights.data)


def write_model(settings, folder, dtype=torch.float32):
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**copy.deepcopy(settings)))
    seed_weights(model)
    model.to(dtype).save_pretrained(folder)


def some_tokens(count=N_TOKENS):
    return np.random.default_rng(count).integers(VOCAB_SIZE, size=count).tolist()


def pair_neighbours(rows, head_dim):
    """Reorders the rows of a folder's Q or K, whose RoPE pairs are in the halves of each head."""
    halves = rows.reshape(-1, 2, head_dim // 2, rows.shape[-1])
    return halves.swapaxes(1, 2).reshape(rows.shape)
