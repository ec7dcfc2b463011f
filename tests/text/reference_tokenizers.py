"""Each family's tokenizer as Hugging Face builds it, on the vocabularies in the test data.

Gemma, Mistral and Phi-4 have no vocabulary there, so their pipelines run on Llama's.
"""

import json
import struct

import gguf
from sentencepiece import SentencePieceProcessor
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers
from tokenizers import pre_tokenizers as pre

CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
LEAD = r"[^\r\n\p{L}\p{N}]?"
SPACES = r"|\s*[\r\n]+|\s+(?!\S)|\s+"
UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
LLAMA3 = CONTRACTION + "|" + LEAD + r"\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*" + SPACES
QWEN2 = LLAMA3.replace("{1,3}", "")
PHI4_MINI = (
    f"{LEAD}{UPPER}*{LOWER}+{CONTRACTION}?|{LEAD}{UPPER}+{LOWER}*{CONTRACTION}?"
    + r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*"
    + SPACES
)
TEKKEN = PHI4_MINI.replace(CONTRACTION + "?", "").replace("{1,3}", "")

PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
BYTE_SPELLING = {byte: 256 + n for n, byte in enumerate(sorted(set(range(256)) - set(PRINTABLE)))}


def changed(tokenizer, **parts):
    for name, part in parts.items():
        setattr(tokenizer, name, part)
    return tokenizer


def byte_level(pattern, behavior="isolated"):
    split = pre.Split(Regex(pattern), behavior, invert=behavior == "removed")
    return pre.Sequence([split, pre.ByteLevel(add_prefix_space=False, use_regex=False)])


def stored(data, name):
    return Tokenizer.from_file(str(data(f"tokenizers/{name}/tokenizer.json")))


def llama3(data):
    file = data("tokenizers/llama3/tokenizer.bin").read_bytes()
    pieces, at = [], 4
    while at < len(file):
        (size,) = struct.unpack_from("<I", file, at + 4)
        pieces.append(file[at + 8 : at + 8 + size].decode("latin-1").translate(BYTE_SPELLING))
        at += 8 + size
    vocab = {piece: rank for rank, piece in enumerate(pieces[:128000])}
    merges = []
    for piece in vocab:
        pairs = [(piece[:cut], piece[cut:]) for cut in range(1, len(piece))]
        pairs = [pair for pair in pairs if pair[0] in vocab and pair[1] in vocab]
        merges += sorted(pairs, key=lambda pair: vocab[pair[0]])
    tokenizer = Tokenizer(models.BPE(vocab, merges, ignore_merges=True))
    tokenizer.add_special_tokens(pieces[128000:])
    return changed(tokenizer, pre_tokenizer=byte_level(LLAMA3))


def qwen2(data):
    files = [str(data(f"tokenizers/qwen2/{name}")) for name in ("vocab.json", "merges.txt")]
    tokenizer = Tokenizer(models.BPE.from_file(*files))
    tokenizer.add_special_tokens(["<|endoftext|>", "<|im_start|>", "<|im_end|>"])
    tokenizer.add_tokens([AddedToken("<think>", normalized=False)])
    return changed(tokenizer, normalizer=normalizers.NFC(), pre_tokenizer=byte_level(QWEN2))


def smollm2(data):
    """Digits are split off first, and a few bytes have no token."""
    file = json.loads(stored(data, "minimind").to_str())
    for byte in (0x04, 0x1D, 0xF1):
        vocab = file["model"]["vocab"]
        vocab[f"spare{byte}"] = vocab.pop(chr(byte).translate(BYTE_SPELLING))
    steps = [pre.Digits(individual_digits=True), pre.ByteLevel(add_prefix_space=False)]
    return changed(Tokenizer.from_str(json.dumps(file)), pre_tokenizer=pre.Sequence(steps))


def metaspace(data, scheme, split):
    stage = pre.Metaspace(prepend_scheme=scheme, split=split)
    return changed(stored(data, "llama2"), normalizer=None, pre_tokenizer=stage)


def gemma3(data):
    tokenizer = stored(data, "llama2")
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in ("\n", "\n\n", "▁▁")])
    stage = pre.Split(" ", "merged_with_previous")
    return changed(tokenizer, normalizer=normalizers.Replace(" ", "▁"), pre_tokenizer=stage)


def phi3(data):
    tokenizer = stored(data, "llama2")
    tokenizer.add_special_tokens([AddedToken("<|end|>", rstrip=True, normalized=False)])
    tokenizer.add_special_tokens([AddedToken("<|im_end|>", lstrip=True, normalized=False)])
    tokenizer.add_tokens([AddedToken("<think>", normalized=True)])
    return tokenizer


def no_byte_fallback(data, fuse):
    tokenizer = stored(data, "llama2")
    tokenizer.model.byte_fallback = False
    tokenizer.model.fuse_unk = fuse
    return tokenizer


FAMILIES = {
    "llama2": lambda data: stored(data, "llama2"),
    "phi-2": lambda data: stored(data, "phi-2"),
    "minimind": lambda data: stored(data, "minimind"),
    "llama3": llama3,
    "qwen2": qwen2,
    "smollm2": smollm2,
    "gemma3": gemma3,
    "phi3": phi3,
    "phi4": lambda data: changed(qwen2(data), normalizer=None, pre_tokenizer=byte_level(LLAMA3)),
    "phi4-mini": lambda data: changed(
        qwen2(data), normalizer=None, pre_tokenizer=byte_level(PHI4_MINI, "removed")
    ),
    "mistral": lambda data: metaspace(data, "first", split=False),
    "mistral-nemo": lambda data: changed(llama3(data), pre_tokenizer=byte_level(TEKKEN)),
    "metaspace-split": lambda data: metaspace(data, "always", split=True),
    "prefix-space": lambda data: changed(stored(data, "phi-2"), pre_tokenizer=pre.ByteLevel()),
    "unknown": lambda data: no_byte_fallback(data, fuse=False),
    "unknown-fused": lambda data: no_byte_fallback(data, fuse=True),
}


def write_gguf(path, tokenizer, pre_tokenizer, model="gpt2"):
    """A byte-level tokenizer in the keys that llama.cpp's converter writes."""
    added = tokenizer.get_added_tokens_decoder()
    kinds = {True: gguf.TokenType.CONTROL, False: gguf.TokenType.USER_DEFINED}
    ids = range(tokenizer.get_vocab_size())
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model(model)
    writer.add_tokenizer_pre(pre_tokenizer)
    writer.add_token_list([tokenizer.id_to_token(n) for n in ids])
    writer.add_token_types([kinds[added[n].special] if n in added else 1 for n in ids])
    merges = json.loads(tokenizer.to_str())["model"]["merges"]
    writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_add_bos_token(False)
    return finish(writer)


def write_sentencepiece_gguf(path, model, added):
    """As the converter writes Gemma's: no space in front, and plain spaces in added tokens."""
    processor = SentencePieceProcessor(model_proto=model)
    pieces = processor.id_to_piece(list(range(len(processor))))
    kinds = {
        gguf.TokenType.UNKNOWN: processor.is_unknown,
        gguf.TokenType.CONTROL: processor.is_control,
        gguf.TokenType.BYTE: processor.is_byte,
        gguf.TokenType.USER_DEFINED: lambda n: pieces[n] in added,
        gguf.TokenType.NORMAL: lambda n: True,
    }
    ids = range(len(pieces))
    writer = gguf.GGUFWriter(path, "gemma3")
    writer.add_tokenizer_model("llama")
    writer.add_token_list([text.replace("▁", " ") if text in added else text for text in pieces])
    writer.add_token_types([next(kind for kind, has in kinds.items() if has(n)) for n in ids])
    writer.add_token_scores([processor.get_score(n) for n in ids])
    writer.add_add_space_prefix(False)
    return finish(writer)


def finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    return writer.path
