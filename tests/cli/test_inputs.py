"""Flags, prompt files and model files."""

import json
import re
import shutil
import struct

import pytest
from program import attempt, ids, refusal, run, write_scripted_model

CPU = ["--device", "cpu"]


def test_help_and_version_exit_with_zero():
    usage = run("--help").out
    for flag in ["-i", "-t", "-p", "-s", "-n", "-z", "-m", "-y", "--device", "--max-tokens"]:
        assert f"  {flag}" in usage
    assert re.fullmatch(r"Llamarada \d+\.\d+\.\d+\n", run("--version").out)


@pytest.mark.parametrize(
    "flags",
    [
        ["-n", "abc"],
        ["-n", "12x"],
        ["-n", ""],
        ["-n", "99999999999"],
        ["-t", "x"],
        ["-t", "nan"],
        ["-t", "-1"],
        ["-p", "1.5"],
        ["-s", "-1"],
        ["-m", "talk"],
        ["--max-tokens", "0"],
        ["--weights", "q3"],
        ["--batch", "1,,2"],
        ["--batch", "65"],
        ["--frobnicate"],
        ["--prompt"],
        ["--prompt", "a", "-f", "-"],
    ],
    ids=" ".join,
)
def test_a_bad_flag_is_named(flags, stories):
    assert flags[0] in refusal(stories, *flags)


def test_a_missing_model_or_prompt_file_is_named(stories, tmp_path):
    assert "no model" in refusal()
    assert "absent.bin" in refusal(tmp_path / "absent.bin")
    assert "hf:owner/name-1.5B" in refusal("owner/name-1.5B", cwd=tmp_path)
    assert "absent.txt" in refusal(stories, "-f", tmp_path / "absent.txt")
    assert "directory" in refusal(stories, "-f", tmp_path)
    assert "256 MB" in refusal(stories, "-f", "/dev/zero")


def test_an_empty_stop_string_is_refused_before_any_output(stories):
    result = attempt(stories, *CPU, "-i", "Once", "--stop", "")
    assert (result.status, result.out) == (1, "")


def test_a_flag_of_another_mode_is_pointed_out(stories):
    assert "--system has no effect" in run(stories, *CPU, "-y", "Be brief", "-n", 1).err


def test_the_last_of_a_repeated_flag_counts(stories):
    assert ids(stories, "-i", "one", "-i", "two") == ids(stories, "-i", "two")


@pytest.mark.parametrize("saved", ["one\ntwo\n", "one\r\ntwo\r\n", "\ufeffone\r\ntwo\n"], ids=ascii)
def test_a_prompt_file_gives_the_same_ids_however_it_was_saved(saved, stories, tmp_path):
    path = tmp_path / "a prompt, é.txt"
    path.write_bytes(saved.encode())
    expected = ids(stories, "-i", "one\ntwo\n")
    assert ids(stories, "-f", path) == expected
    assert ids(stories, "-f", "-", stdin=saved.encode()) == expected


def test_a_utf16_prompt_is_refused(stories):
    assert "UTF-16" in refusal(stories, "-f", "-", stdin="one".encode("utf-16"))


def test_tokenize_needs_no_weights(unpack):
    vocabulary = unpack("tokenizers/gguf/ggml-vocab-llama-spm.gguf")
    assert run(vocabulary, "-m", "tokenize", "-i", "Hello world").out == "1 15043 3186\n"


def test_a_raw_prompt_is_all_text_with_a_tokenizer_bin(unpack):
    llama3 = ["-z", unpack("tokenizers/llama3/tokenizer.bin")]
    prompt = ["-i", "<|begin_of_text|>1234567<|eot_id|>"]
    assert 128009 not in ids(*llama3, *prompt)
    assert ids(*llama3, *prompt, "--special") == [128000, 4513, 10961, 22, 128009]


def test_a_raw_prompt_may_name_control_tokens_with_any_other_tokenizer(unpack):
    llama2 = ["-z", unpack("tokenizers/llama2/tokenizer.json")]
    assert ids(*llama2, "-i", "<s>a</s>") == [1, 263, 2]
    assert 2 not in ids(*llama2, "-i", "<s>a</s>", "--literal")


def test_a_utf16_chat_template_is_refused(tmp_path):
    path = tmp_path / "chat.jinja"
    path.write_text("{{ messages }}", encoding="utf-16")
    assert "UTF-16" in refusal("-m", "template", "--chat-template", path, "-i", "{}")


def test_template_prints_the_rendering_and_nothing_else(data_folder):
    folder = data_folder / "chat-templates"
    cases = map(json.loads, (folder / "expected.jsonl").read_text().splitlines())
    case = next(case for case in cases if "Qwen3" in case["template"] and "expected" in case)
    flags = ["-m", "template", "--chat-template", folder / "Qwen3.jinja"]
    result = run(*flags, "-i", json.dumps(case["context"]))
    assert (result.out, result.err) == (case["expected"], "")
    assert "JSON" in refusal(*flags, "-i", "{")


def test_the_tokenizer_is_found_from_another_directory(stories, tmp_path):
    assert run(stories, *CPU, "-t", 0, "-n", 4, cwd=tmp_path).out == "Once upon a time\n"
    alone = shutil.copy(stories, tmp_path)
    assert "-z" in refusal(alone, *CPU, cwd=tmp_path)


def test_the_wrong_tokenizer_is_refused_with_both_sizes(stories, unpack, new_model):
    llama3 = unpack("tokenizers/llama3/tokenizer.bin")
    assert re.search("512 .* 128256", refusal(stories, *CPU, "-z", llama3))
    model = write_scripted_model(new_model, [5], vocab_size=32000)
    assert re.search("32000 .* 512", refusal(model, *CPU))


def test_a_damaged_model_is_refused_with_the_cause(stories, new_model):
    whole = stories.read_bytes()
    for damaged, cause in [
        (whole[:-100], f"(?=.*{len(whole)})(?=.*{len(whole) - 100})"),
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1056540\n", "LFS"),
        (whole[:12] + struct.pack("<i", 0) + whole[16:], "heads"),
    ]:
        new_model.write_bytes(damaged)
        assert re.search(cause, refusal(new_model, *CPU))


def test_a_rope_override_reaches_the_model(stories):
    common = [stories, *CPU, "-t", 0, "-n", 60]
    assert run(*common, "--rope-theta", 10000).out == run(*common).out
    assert run(*common, "--rope-theta", 10).out != run(*common).out


@pytest.mark.parametrize("mode", ["generate", "chat", "tokenize"])
def test_bytes_that_the_tokenizer_leaves_out_are_reported(trained_model, mode):
    flags = [trained_model, "-m", mode, "--max-tokens", 1]
    assert "2 of the text's bytes, first 0x04 at offset 1" in run(*flags, "-i", "a\4b\4").err
    assert "no token" not in run(*flags, "-i", "ab").err


def test_waiting_threads_spin_briefly_unless_the_user_has_chosen():
    def spin_count(**settings):
        err = run("--version", env={"OMP_DISPLAY_ENV": "verbose", **settings}).err
        if not (found := re.search(r"GOMP_SPINCOUNT = '(\d+)'", err)):
            pytest.skip("this build does not use GCC's OpenMP")
        return int(found[1])

    assert spin_count() == 2000
    assert spin_count(GOMP_SPINCOUNT="7") == 7
    assert spin_count(OMP_WAIT_POLICY="passive") == 0
