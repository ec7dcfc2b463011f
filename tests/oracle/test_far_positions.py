"""Two layers of Llama 3.1 8B's shape at the end of its context. Both sides need a GPU for that."""

import numpy as np
import pytest
import torch
from reference import load_reference
from small_models import family, llama3_scaling, some_tokens, write_model
from transformers import AttentionInterface

CONTEXT, N_COMPARED, N_DECODED = 131072, 256, 16
NEEDED_BYTES = 60e9


def attend_in_tiles(module, query, key, value, _mask, scaling, **_):
    """With grouped heads in float32, PyTorch would store all the scores."""
    key, value = (x.repeat_interleave(module.num_key_value_groups, 1) for x in (key, value))
    attend = torch.nn.functional.scaled_dot_product_attention
    return attend(query, key, value, is_causal=True, scale=scaling).transpose(1, 2), None


def last_logits(folder, tokens, dtype):
    model = load_reference(folder, dtype).cuda()
    AttentionInterface.register("tiles", attend_in_tiles)
    model.set_attn_implementation("tiles")
    with torch.inference_mode():
        result = model(torch.tensor([tokens]).cuda(), use_cache=False, logits_to_keep=N_COMPARED)
    return result.logits[0].float().cpu().numpy()


def test_the_last_of_131072_positions(engine, tmp_path):
    if engine.why_no_gpu or not torch.cuda.is_available():
        pytest.skip("needs a GPU, and a PyTorch that can use it")
    if torch.cuda.mem_get_info()[0] < NEEDED_BYTES:
        pytest.skip(f"transformers needs {NEEDED_BYTES / 1e9:.0f} GB of the GPU")
    settings = family(
        "llama",
        hidden_size=4096,
        intermediate_size=14336,
        num_hidden_layers=2,
        num_attention_heads=32,
        num_key_value_heads=8,
        max_position_embeddings=CONTEXT,
        rope_theta=5e5,
        rope_scaling=llama3_scaling(8.0, 8192),
    )
    write_model(settings, tmp_path, torch.bfloat16)
    tokens = some_tokens(CONTEXT)
    actual = engine.logits(tmp_path, tokens, "cuda", CONTEXT - N_DECODED)[-N_COMPARED:]
    exact, rounded = (last_logits(tmp_path, tokens, t) for t in (torch.float32, torch.bfloat16))
    torch.cuda.empty_cache()
    for rows in (slice(-N_DECODED), slice(-N_DECODED, None)):
        ours, theirs = (
            np.linalg.norm((logits - exact)[rows]) / np.linalg.norm(exact[rows])
            for logits in (actual, rounded)
        )
        print(f"RMS error {ours:.1e}, and transformers' {theirs:.1e}")
        assert ours <= theirs
