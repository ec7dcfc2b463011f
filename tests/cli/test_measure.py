"""-m bench, -m compare and -m perplexity. Figures are checked for sense, never for speed."""

import json
import math
import re
import shutil

import numpy as np
import pytest
from program import byte_ids, refusal, run, stories_kv_bytes, write_bigram_model

CPU = ["--device", "cpu"]


def reports(*arguments, **options):
    return [json.loads(line) for line in run(*arguments, "--json", **options).out.splitlines()]


def test_bench_times_every_case_without_a_tokenizer(device, stories, tmp_path):
    alone = shutil.copy(stories, tmp_path)
    flags = ["--prompt-tokens", "1,70", "--batch", "1,3", "--max-tokens", 30, "--repeats", 2]
    cases = reports(alone, *device, "-m", "bench", *flags, cwd=tmp_path)
    assert [(c["prompt_tokens"], c["batch"]) for c in cases] == [(1, 1), (1, 3), (70, 1), (70, 3)]
    assert len({case["digest"] for case in cases}) == 4
    for case in cases:
        assert case["device"] and case["repeatable"]
        for name in ["prefill_tok_s", "decode_tok_s", "read_limit_gb_s", "first_token_s", "load_s"]:
            assert 0 < case[name] < math.inf
        assert case["bytes_to_device_per_token"] + case["bytes_to_host_per_token"] < 64

        # For the mean of the 29 timed steps.
        kv_bytes = stories_kv_bytes(device) * (case["prompt_tokens"] + 15)
        bytes_a_token = case["weight_bytes"] / case["batch"] + kv_bytes
        assert case["bandwidth_gb_s"] * 1e9 == pytest.approx(
            case["decode_tok_s"] * bytes_a_token, 1e-4
        )


def test_bench_samples_and_picks_a_context_for_its_case(stories):
    common = [stories, *CPU, "-m", "bench", "--repeats", 1, "--max-tokens", 20]
    assert "context 147" in run(*common).err
    digests = [
        reports(*common, *flags)[0]["digest"] for flags in [[], ["-t", 1, "-p", 0.9], ["-t", 0]]
    ]
    assert digests[0] == digests[1] != digests[2]
    assert re.search("619 .* 512", refusal(*common, "--prompt-tokens", 600))


def test_compare_holds_float32_to_its_tolerance(device, stories):
    [report] = reports(stories, *device, "-m", "compare", "-i", "One day, " * 30, "-s", 1)
    assert (report["positions"], report["tolerance"]) == (64, 1e-4)
    assert report["relative_logit_error"] <= 1e-4
    assert report["max_kl_divergence"] < 1e-6
    assert report["top1_agreement"] == 1
    speed_up = report["decode_tok_s"] / report["reference_decode_tok_s"]
    assert report["speed_up"] == pytest.approx(speed_up, 1e-4)


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_compare_holds_bf16_to_the_wider_tolerance(device, stories):
    [report] = reports(stories, *device, "-m", "compare", "--weights", "bf16", "-s", 1)
    assert 0 < report["relative_logit_error"] <= report["tolerance"] == 0.05


def test_compare_fails_past_its_tolerance(stories, new_model):
    # Queries 50 times as large make attention hang on the last bits of the keys.
    weights = np.fromfile(stories, np.float32)
    wq = 7 + 512 * 64 + 5 * 64
    weights[wq : wq + 5 * 64 * 64] *= 50
    weights.tofile(new_model)
    line = refusal(new_model, *CPU, "-m", "compare", "--kv", "q8", "-s", 1)
    assert "past the tolerance of 0.05; run this model without --kv q8" in line


def test_perplexity_scores_the_second_half_of_each_window(device, new_model):
    [x] = byte_ids("#")
    model = write_bigram_model(new_model, {}, {x: 5})
    # BOS and a space lead the text. Windows of 8 score their last 3 tokens: here "##%".
    text = "%%%##%" + "%%%%%##%" * 4 + "##"
    [report] = reports(model, *device, "-m", "perplexity", "--context", 8, "-i", text)
    assert (report["windows"], report["scored_tokens"], report["tokens_after_last_window"]) == (
        5,
        15,
        2,
    )
    assert report["perplexity"] == pytest.approx((math.exp(5) + 511) / math.exp(5 * 2 / 3), 1e-4)


def test_perplexity_refuses_a_text_shorter_than_a_window(stories):
    assert re.search(
        "5 tokens.* 512", refusal(stories, *CPU, "-m", "perplexity", "-i", "Once upon a time")
    )
