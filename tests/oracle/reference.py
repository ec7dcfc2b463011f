"""What transformers computes, and how close the engine must come."""

from functools import cache

import numpy as np
import torch
from transformers import AutoModelForCausalLM

FLOAT32_TOLERANCE = 1e-4


def load_reference(folder, dtype=torch.float32):
    return AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)


def logits_of(model, tokens):
    with torch.inference_mode():
        return model(torch.tensor([tokens]), use_cache=False).logits[0].float().numpy()


@cache
def _reference_logits(folder, tokens, dtype):
    return logits_of(load_reference(folder, dtype), tokens)


def reference_logits(folder, tokens, dtype=torch.float32):
    return _reference_logits(folder, tuple(tokens), dtype)


def assert_close(actual, expected):
    """The largest error, over the largest logit. NaN fails."""
    assert actual.shape == expected.shape
    error = np.abs(actual - expected).max() / np.abs(expected).max()
    print(f"relative error {error:.1e}")
    assert error <= FLOAT32_TOLERANCE


def by_prefill_and_decode(engine, folder, tokens, device):
    """The logits by prefill alone, and by decode steps after a short one."""
    return [engine.logits(folder, tokens, device, n_prefill) for n_prefill in (len(tokens), 5)]


def check_float32(engine, folder, tokens, device):
    for logits in by_prefill_and_decode(engine, folder, tokens, device):
        assert_close(logits, reference_logits(folder, tokens))


def check_bfloat16(engine, folder, tokens, device):
    """Against transformers' float32 run, no worse than its own bfloat16 run. The CPU is float32."""
    exact = reference_logits(folder, tokens)
    for logits in by_prefill_and_decode(engine, folder, tokens, device):
        if device == "cpu":
            assert_close(logits, exact)
            continue
        theirs, ours = (
            np.linalg.norm(rounded - exact) / np.linalg.norm(exact)
            for rounded in (reference_logits(folder, tokens, torch.bfloat16), logits)
        )
        print(f"RMS error {ours:.1e}, and transformers' {theirs:.1e}")
        assert ours <= theirs
