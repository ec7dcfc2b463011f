import json
import re

import pytest
from program import (
    BOS,
    EOS,
    Terminal,
    attempt,
    byte_ids,
    ids,
    refusal,
    run,
    write_bigram_model,
    write_scripted_model,
)

CPU = ["--device", "cpu"]
ONCE = ["-i", "Once upon a time"]  # 5 tokens with BOS


@pytest.mark.parametrize("name", ["stories260K.bin", "stories260K.gguf"])
def test_greedy_text_is_that_of_llama2_c(name, device, unpack, stories, data_folder):
    model = stories if name == stories.name else unpack(f"stories260K/{name}")
    expected = (data_folder / "stories260K/expected-t0-n200.txt").read_text()
    assert run(model, *device, "-t", 0, "-n", 200).out == expected


def test_greedy_continuations_are_those_of_llama2_c(device, stories, tok512, data_folder):
    lines = (data_folder / "stories260K/generations.jsonl").read_text().splitlines()
    assert len(lines) == 6
    for case in map(json.loads, lines):
        prompt = case["args"][-1]
        assert ids(stories, "-i", prompt) == case["prompt_tokens"]
        # llama2.c's echo drops the characters that its vocabulary lacks.
        echo = re.sub("[ë☕😀]", "", prompt)
        expected = prompt + case["expected_stdout"].removeprefix(echo)
        assert run(stories, "-z", tok512, *device, *case["args"]).out == expected


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
@pytest.mark.parametrize("flags", [["--no-graph"], ["--no-pdl"], ["--context", 300]], ids=str)
def test_how_kernels_are_launched_does_not_change_the_text(device, flags, stories):
    common = [stories, *device, *ONCE, "-s", 3, "--max-tokens", 200]
    assert run(*common, *flags).out == run(*common).out


def test_stderr_has_the_device_the_context_the_seed_and_the_speeds(device, stories):
    err = run(stories, *device, *ONCE, "-s", 7, "--max-tokens", 20).err
    assert ("on CPU" in err) == ("cpu" in device)
    assert "context 512" in err
    assert "seed 7, temperature 1, top-p 0.9" in err
    assert re.search(
        r"prefill 5 tokens, [\d.]+ tok/s; decode 20 tokens, [\d.]+ tok/s, "
        r"[\d.]+ tokens a step, [\d.]+ GB/s",
        err,
    )


def test_without_a_gpu_the_cpu_is_used_unless_the_gpu_is_demanded(stories, why_no_gpu):
    if not why_no_gpu:
        pytest.skip("this machine has a GPU")
    assert re.search("using the CPU: .+", run(stories, "--max-tokens", 1).err)
    assert "--device cpu" in refusal(stories, "--device", "cuda")
    assert "no usable GPU" in refusal(stories, "-m", "compare")


@pytest.mark.parametrize("prompt", ["a🦙b鱻c", "-n", "[a,b]", "{}", " two  spaces\r\n"])
def test_the_prompt_is_echoed_intact(prompt, stories):
    assert run(stories, *CPU, "-i", prompt, "--max-tokens", 1).out.startswith(prompt)


@pytest.mark.parametrize("end", [BOS, EOS])
def test_byte_tokens_are_joined_and_an_end_token_is_not_printed(end, device, new_model):
    model = write_scripted_model(new_model, [*byte_ids("🦙歪"), end])
    result = run(model, *device, "-i", "a")
    assert result.out == "a🦙歪\n"
    assert "stopped" not in result.err
    assert run(model, *device, "-i", "a", "--ignore-eos", "--max-tokens", 12).out == "a🦙歪🦙\n"


@pytest.mark.parametrize(
    ("flags", "n_new", "said"),
    [
        (["-n", 9], 5, "-n 9, which includes the prompt's 5 tokens"),
        (["-n", 5], 1, "includes the prompt"),
        (["-n", 3], 0, "includes the prompt"),
        (["--max-tokens", 3], 3, "limit of 3 new tokens"),
        (["--max-tokens", 3, "-n", 9], 3, "limit of 3 new tokens"),
        ([], 4096, "limit of 4096 new tokens"),
        (["-n", 0], 4196, "context of 4200 positions is full"),
        (["-n", -1, "--context", 20], 16, "context of 20 positions is full"),
        (["-n", 21, "--context", 20], 16, "context of 20 positions is full"),
    ],
    ids=str,
)
def test_a_limit_is_kept_and_named(flags, n_new, said, new_model):
    model = write_scripted_model(new_model, byte_ids("x"), context=4200)
    result = run(model, *CPU, "--threads", 1, *ONCE, *flags)
    assert result.out == "Once upon a time" + "x" * n_new + "\n"
    assert said in result.err


def test_a_stop_string_ends_the_reply_before_it(device, stories):
    stops = ["--stop", "never said", "--stop", "ttle gi", "--stop", "Once"]
    assert run(*stops, stories, *device, *ONCE, "-t", 0).out == "Once upon a time, there was a li\n"


def test_a_prompt_longer_than_the_context_is_refused_before_any_output(stories):
    result = attempt(stories, *CPU, *ONCE, "--context", 4)
    assert (result.status, result.out) == (1, "")
    assert "has 5 tokens and the context holds 4" in result.err


@pytest.mark.parametrize("mode", ["generate", "chat"])
def test_a_huge_prompt_is_refused_without_being_encoded(mode, stories):
    line = refusal(stories, *CPU, "-m", mode, "-f", "-", stdin=b"Once upon a time " * 10**5)
    assert re.search(r"at least \d+ tokens and the context holds 512", line)


def test_a_context_beyond_the_files_needs_the_files_figure_corrected(stories):
    assert re.search("600 .* 512.*--model-context", refusal(stories, *CPU, "--context", 600))
    assert "context 600" in run(stories, *CPU, "--model-context", 600, "--max-tokens", 1).err


def test_a_context_that_does_not_fit_is_cut_only_if_nobody_asked_for_it(device, stories):
    huge = ["--model-context", 10**9, "--max-tokens", 1]
    assert re.search(
        r"needs \d+ bytes.* free", refusal(stories, *device, *huge, "--context", 10**9)
    )
    assert "what memory holds of 1000000000" in run(stories, *device, *huge).err


def test_a_reported_seed_repeats_the_text(device, stories):
    common = [stories, *device, "--max-tokens", 100]
    first, second = run(*common), run(*common, "-s", 0)
    assert first.out != second.out
    assert run(*common, "-s", re.search(r"seed (\d+)", first.err)[1]).out == first.out


@pytest.mark.parametrize("flags", [["--top-k", 1], ["--min-p", 1], ["-p", 0.00001]], ids=str)
def test_the_narrowest_filter_is_greedy(flags, device, stories):
    common = [stories, *device, "--max-tokens", 50]
    assert run(*common, *flags).out == run(*common, "-t", 0).out


def test_flat_logits_survive_the_narrowest_top_p(device, new_model):
    model = write_bigram_model(new_model, {}, {})
    flags = ["-p", 0.00001, "--ignore-eos", "--max-tokens", 9]
    assert "decode 9 tokens" in run(model, *device, *flags).err


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ([], "xxxx"),
        (["--repetition-penalty", 2], "xyxx"),
        (["--presence-penalty", 2], "xyxx"),
        (["--frequency-penalty", 0.7], "xxyx"),
    ],
    ids=str,
)
def test_penalties_reach_the_sampler(flags, expected, device, new_model):
    model = write_bigram_model(new_model, {}, dict(zip(byte_ids("xy"), [4, 3], strict=True)))
    assert run(model, *device, "-t", 0, "--max-tokens", 4, *flags).out == expected + "\n"


def test_padding_ids_are_never_sampled(device, new_model):
    model = write_bigram_model(new_model, {}, {520: 90, byte_ids("x")[0]: 50}, vocab_size=576)
    assert run(model, *device, "--max-tokens", 3).out == "xxx\n"


def test_a_long_prompt_gets_a_progress_bar_only_on_a_terminal(endless, tmp_path):
    prompt = tmp_path / "prompt.txt"
    prompt.write_text("Z" * 190_000)
    with Terminal(endless, *CPU, "-f", prompt) as terminal:
        terminal.expect("reading the prompt [")
    assert "\x1b" not in run(endless, *CPU, "-i", "Z" * 8000, "--max-tokens", 1).err
