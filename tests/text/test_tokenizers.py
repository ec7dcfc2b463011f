"""Token ids against Hugging Face's tokenizers and SentencePiece, on seeded random Unicode text."""

import functools
import io
import lzma
import random
import subprocess
import sys
import unicodedata

import pytest
import sentencepiece
from reference_tokenizers import FAMILIES, write_gguf, write_sentencepiece_gguf
from tokenizers import Tokenizer, normalizers

USER_DEFINED = ["\n", "\n\n", "▁▁", "▁▁▁", "<think>"]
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

    PCRE2 10.42 has Unicode 14; Hugging Face's normaliser has fewer combining marks.
    """
    nfd = normalizers.NFD()

    database = unicodedata if unicodedata.unidata_version == "14.0.0" else unicodedata.ucd_3_2_0

    def is_known(character):
        if database.category(character) in ("Cn", "Cs", "Co"):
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


def assert_same_pieces(encode, path, model):
    reference = sentencepiece.SentencePieceProcessor(model_proto=model)
    for text, ids in zip(random_texts(), encode(path, random_texts(), "plain"), strict=True):
        assert ids == reference.encode(text), text


@pytest.mark.parametrize(
    "name", ["llama2/tokenizer.bin", "llama2/tokenizer.model", "gguf/ggml-vocab-llama-spm.gguf"]
)
def test_scored_pieces(name, data, encode):
    model = data("tokenizers/llama2/tokenizer.model").read_bytes()
    assert_same_pieces(encode, data(f"tokenizers/{name}"), model)


def train(data_folder, **settings):
    """A small SentencePiece model, by default with Gemma's settings."""
    model = io.BytesIO()
    gemma = {
        "model_type": "bpe",
        "byte_fallback": True,
        "add_dummy_prefix": False,
        "remove_extra_whitespaces": False,
        "normalization_rule_name": "identity",
        "user_defined_symbols": USER_DEFINED,
    }
    text = data_folder / "text" / "tinystories-train-head.txt"
    sentencepiece.SentencePieceTrainer.train(
        input=str(text), model_writer=model, vocab_size=800, minloglevel=2, **gemma | settings
    )
    return model.getvalue()


def test_user_defined_pieces(data_folder, encode, tmp_path):
    model = train(data_folder)
    (tmp_path / "tokenizer.model").write_bytes(model)
    assert_same_pieces(encode, tmp_path, model)
    converted = write_sentencepiece_gguf(tmp_path / "a.gguf", model, USER_DEFINED)
    assert_same_pieces(encode, converted, model)


@pytest.mark.parametrize(
    ("setting", "value", "named"),
    [
        ("model_type", "unigram", "Unigram"),
        ("normalization_rule_name", "nmt_nfkc", "precompiled_charsmap"),
        ("remove_extra_whitespaces", True, "remove_extra_whitespaces"),
    ],
)
def test_other_sentencepiece_models_are_named(setting, value, named, data_folder, encode, tmp_path):
    (tmp_path / "tokenizer.model").write_bytes(train(data_folder, **{setting: value}))
    with pytest.raises(ValueError, match=f"{named}, which is not supported"):
        encode(tmp_path, [], "plain")


@pytest.mark.parametrize(
    ("model", "pre_tokenizer", "named"), [("bert", "gpt-2", "bert"), ("gpt2", "falcon", "falcon")]
)
def test_unknown_gguf_tokenizer_is_named(model, pre_tokenizer, named, data, encode, tmp_path):
    path = write_gguf(tmp_path / "a.gguf", FAMILIES["minimind"](data), pre_tokenizer, model)
    with pytest.raises(ValueError, match=f'"{named}", which is not supported'):
        encode(path, [], "plain")
