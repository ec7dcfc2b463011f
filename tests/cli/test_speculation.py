"""--no-speculate, --draft and bench's --guesses."""

import json
import re
import shutil
import struct
import subprocess

import pytest
from program import byte_ids, refusal, run, stories_kv_bytes, write_scripted_model

CPU = ["--device", "cpu"]
STORY = "Lily and Tom went to the park. They saw a big red ball. " * 3


def tokens_a_step(result):
    return float(re.search(r"([\d.]+) tokens a step", result.err)[1])


def bench(*arguments):
    flags = ["-m", "bench", "--json", "--repeats", 1, "--max-tokens", 60, "--prompt-tokens", 20]
    return [json.loads(line) for line in run(*arguments, *flags).out.splitlines()]


@pytest.mark.parametrize("sampling", [["-t", 0], ["-s", 1, "--frequency-penalty", 0.1]])
def test_the_text_is_the_same_whoever_guesses(device, stories, unpack, sampling):
    common = [stories, *device, *sampling, "-i", STORY, "--max-tokens", 200]
    plain = run(*common, "--no-speculate")
    assert tokens_a_step(plain) == 1
    assert run(*common).out == plain.out
    assert run(*common, "--draft", unpack("stories260K/stories260K.gguf")).out == plain.out


def test_lookup_is_on_by_default_and_stops_where_plain_steps_do(device, new_model):
    model = write_scripted_model(new_model, byte_ids("abcdefg"), context=300)
    for ending in (["--max-tokens", 101], ["-n", 150], []):
        guessed, plain = (run(model, *device, *ending, *f) for f in ([], ["--no-speculate"]))
        assert guessed.out == plain.out and len(plain.out) > 100
        assert tokens_a_step(guessed) > 2


def test_a_stop_string_may_end_within_a_step(device, new_model):
    model = write_scripted_model(new_model, byte_ids("abcdefg"))
    result = run(model, *device, "--stop", "g" + "abcdefg" * 9 + "ab")
    assert result.out == "abcdef\n" and tokens_a_step(result) > 2


def test_chat_takes_a_draft(device, stories):
    common = [stories, *device, "-m", "chat", "-s", 3, "--max-tokens", 40]
    turns = b"Tom had a dog.\nThe dog ran.\n"
    assert run(*common, "--draft", stories, stdin=turns).out == run(*common, stdin=turns).out


def test_a_draft_with_other_tokens_is_refused(stories, new_model):
    write_scripted_model(new_model, [5], vocab_size=2000)
    for mode in ("generate", "bench"):
        line = refusal(stories, *CPU, "-m", mode, "--draft", new_model)
        assert re.search("draft .* 2000 .* 512", line)

    write_scripted_model(new_model, [5])
    tokenizer = new_model.with_name("tokenizer.bin")
    piece = struct.pack("<I", 4) + b" the"
    tokenizer.write_bytes(tokenizer.read_bytes().replace(piece, piece[:-3] + b"qqq"))
    assert "vocabulary differs" in refusal(stories, *CPU, "--draft", new_model)


def test_flags_that_cannot_be_met_are_refused(stories):
    assert "absent.gguf" in refusal(stories, *CPU, "--draft", "absent.gguf")
    assert "excludes" in refusal(stories, "--draft", stories, "--no-speculate")
    assert "0 to 7" in refusal(stories, "-m", "bench", "--guesses", "0,8")
    assert "room for 3" in refusal(stories, "-m", "bench", "--guesses", 4, "--batch", 2)


def test_bench_guesses_only_when_asked(device, stories, tmp_path):
    alone = shutil.copy(stories, tmp_path)
    [plain] = bench(alone, *device)
    assert (plain["guesses"], plain["tokens_per_step"]) == ("0", 1)
    cases = bench(alone, *device, "--guesses", "0,7,auto")
    assert [case["guesses"] for case in cases] == ["0", "7", "auto"]
    assert cases[1]["tokens_per_step"] > 1

    [drafted] = bench(alone, *device, "--draft", alone, "--guesses", 4)
    assert drafted["tokens_per_step"] > 4
    for case in [*cases, drafted]:
        assert case["digest"] == plain["digest"]
        assert case["decode_tok_s"] * case["step_s"] == pytest.approx(case["tokens_per_step"], 1e-4)
        # The timed steps see 50 positions on average, in the draft's cache too.
        kv_bytes = stories_kv_bytes(device) * 50 * (2 if case is drafted else 1)
        step_bytes = case["bandwidth_gb_s"] * 1e9 * case["step_s"]
        assert step_bytes == pytest.approx(case["weight_bytes"] + kv_bytes, 1e-4)


def test_replayed_acceptance_matches_what_a_text_allows(build_folder):
    def tokens_a_step_of(guesser, tokens, drafted):
        text = {"kind": "any", "n_prompt": 20, "tokens": tokens, "drafted": drafted}
        command = [build_folder / "tests/acceptance", guesser, "0.15", "0.01"]
        table = subprocess.check_output(command, input=json.dumps(text), text=True)
        return [float(cell) for cell in table.splitlines()[-1].split("|")[3:6]]

    novel, looping = list(range(1, 102)), [1 + i % 3 for i in range(101)]
    assert tokens_a_step_of("lookup", novel, []) == [1, 1, 1]
    assert tokens_a_step_of("lookup", looping, [])[1] == 8
    assert tokens_a_step_of("draft", novel, novel[20:]) == [8, 8, round(8 / 1.22, 2)]
