"""Token ids against Hugging Face's tokenizers and SentencePiece, on seeded random Unicode text."""

import functools
import lzma
import random
import subprocess
import sys
import unicodedata

import pytest
import sentencepiece
from reference_tokenizers import FAMILIES, write_gguf
from tokenizers import Tokenizer, normalizers

FRAGMENTS = [
    *" \t\r\n\v\f\0\x04\x1c\x1d\x85\xa0\u180e\u2003\u2028\u200b\u3000\ufeff▁/'",
    *["  ", "   ", "\r\n", "\n\n", "▁▁", "'s", "'LL", "'ſ", "'Re", "123", "45678", "½", "٣", "Ⅷ"],
    *["the", " the", "Hello", " world", "camelCase", "HTTPServer", "ǅ", "İ", " Việt", "...", "=="],
    *["e\u0301", "\u0323\u0307", "\u0338", "\u1100\u1161", "\u11a8", "\uac00\u11a7", "\u212b"],
    *["你好", "こんにちは", "Привет", "مرحبا", "नमस्ते", "🦙", "👩\u200d💻", "\U00040000", "<0x41>"],
    *["<s>", "</s>", "<unk>", "<think>", "<|", "|>", "<|end|>", "<|im_end|>", "<|endoftext|>"],
    "<|eot_id|>",
]


@functools.cache
def characters():
    """Those whose properties the libraries on both sides know alike.

    PCRE2 10.42 has Unicode 14; Hugging Face's normaliser has the marks of Unicode 9.
    """
    nfd = normalizers.NFD()

    def is_known(character):
        if (
            unicodedata.ucd_3_2_0.category(character) == "Cn"
            and unicodedata.unidata_version > "14.0.0"
        ):
            return False
        if unicodedata.category(character) in ("Cn", "Cs", "Co"):
            return False
        probe = f"a\u0345{character}\u0334"
        return nfd.normalize_str(probe) == unicodedata.normalize("NFD", probe)

    return list(filter(is_known, map(chr, range(sys.maxunicode + 1))))


@functools.cache
def random_texts():
    rng = random.Random(1)
    known = characters()

    def part():
        kind = rng.random()
        if kind < 0.6:
            return rng.choice(FRAGMENTS) * rng.choice([1, 1, 1, 2, 5])
        # Neighbours are of one script, and low code points are the likelier to merge.
        start = int(len(known) * rng.random() ** 5)
        return "".join(rng.choices(known[start : start + 60], k=rng.randint(1, 6)))

    texts = ["".join(part() for _ in range(rng.randint(0, 25))) for _ in range(1500)]
    return texts + ["".join(known[at : at + 500]) for at in range(0, len(known), 500)]


@pytest.fixture(scope="module")
def data(data_folder, tmp_path_factory):
    @functools.cache
    def unpacked(name):
        path = tmp_path_factory.mktemp("tokenizer") / name.rpartition("/")[2]
        path.write_bytes(lzma.decompress((data_folder / f"{name}.xz").read_bytes()))
        return path

    return unpacked


@pytest.fixture
def encode(build_folder):
    def run(path, texts, mode):
        framed = b"".join(b"%d\n%s" % (len(text.encode()), text.encode()) for text in texts)
        command = [build_folder / "tests" / "encode_lines", path, mode]
        done = subprocess.run(command, input=framed, capture_output=True)
        if done.returncode != 0:
            raise ValueError(done.stderr.decode())
        return [list(map(int, line.split())) for line in done.stdout.splitlines()]

    return run


def assert_same_ids(encode, path, reference):
    for mode in ("trusted", "plain"):
        reference.encode_special_tokens = mode == "plain"
        for text, ids in zip(random_texts(), encode(path, random_texts(), mode), strict=True):
            assert ids == reference.encode(text, add_special_tokens=False).ids, (mode, text)


@pytest.mark.parametrize("family", FAMILIES)
def test_tokenizer_json(family, data, encode, tmp_path):
    reference = FAMILIES[family](data)
    reference.save(str(tmp_path / "tokenizer.json"))
    assert_same_ids(encode, tmp_path, reference)


def test_trained_model(trained_model, encode):
    assert_same_ids(encode, trained_model, Tokenizer.from_file(f"{trained_model}/tokenizer.json"))


@pytest.mark.parametrize(
    ("family", "pre_tokenizer"),
    [
        ("llama3", "llama-bpe"),
        ("qwen2", "qwen2"),
        ("smollm2", "smollm"),
        ("phi4", "dbrx"),
        ("phi4-mini", "gpt-4o"),
        ("mistral-nemo", "tekken"),
    ],
)
def test_byte_level_gguf(family, pre_tokenizer, data, encode, tmp_path):
    reference = FAMILIES[family](data)
    assert_same_ids(encode, write_gguf(tmp_path / "a.gguf", reference, pre_tokenizer), reference)


def test_llama3_bin(data, encode):
    assert_same_ids(encode, data("tokenizers/llama3/tokenizer.bin"), FAMILIES["llama3"](data))


@pytest.mark.parametrize(
    "name", ["llama2/tokenizer.bin", "llama2/tokenizer.model", "gguf/ggml-vocab-llama-spm.gguf"]
)
def test_scored_pieces(name, data, encode):
    reference = sentencepiece.SentencePieceProcessor(str(data("tokenizers/llama2/tokenizer.model")))
    found = encode(data(f"tokenizers/{name}"), random_texts(), "plain")
    for text, ids in zip(random_texts(), found, strict=True):
        assert ids == reference.encode(text), text


@pytest.mark.parametrize(
    ("model", "pre_tokenizer", "named"), [("bert", "gpt-2", "bert"), ("gpt2", "falcon", "falcon")]
)
def test_unknown_gguf_tokenizer_is_named(model, pre_tokenizer, named, data, encode, tmp_path):
    path = write_gguf(tmp_path / "a.gguf", FAMILIES["minimind"](data), pre_tokenizer, model)
    with pytest.raises(ValueError, match=f'"{named}", which is not supported'):
        encode(path, [], "plain")
