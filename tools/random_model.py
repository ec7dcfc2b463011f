#!/usr/bin/env python3
"""Writes a model of a published shape with random weights, to time engines on the same file.

A GGUF has no vocabulary, and both ./run and llama.cpp load it. `bin` is llama3.c's float32 file.
"""

import argparse
import functools
import itertools
import mmap
import os
import shutil
import struct
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]


@dataclass(frozen=True)
class Shape:
    architecture: str  # GGUF's name for it
    n_layers: int
    dim: int
    hidden_dim: int
    n_heads: int
    n_kv_heads: int
    head_dim: int
    vocab_size: int
    context: int
    rope_theta: float
    norm_eps: float
    tied: bool = False
    window: int = 0


SHAPES = {
    "Llama-3.2-1B": Shape("llama", 16, 2048, 8192, 32, 8, 64, 128256, 131072, 5e5, 1e-5, True),
    "Llama-3.1-8B": Shape("llama", 32, 4096, 14336, 32, 8, 128, 128256, 131072, 5e5, 1e-5),
    "Llama-3.1-70B": Shape("llama", 80, 8192, 28672, 64, 8, 128, 128256, 131072, 5e5, 1e-5),
    "Qwen3-0.6B": Shape("qwen3", 28, 1024, 3072, 16, 8, 128, 151936, 40960, 1e6, 1e-6, True),
    "Qwen2.5-7B": Shape("qwen2", 28, 3584, 18944, 28, 4, 128, 152064, 32768, 1e6, 1e-6),
    "Gemma-3-1B": Shape("gemma3", 26, 1152, 6912, 4, 1, 256, 262144, 32768, 1e6, 1e-6, True, 512),
    "SmolLM2-135M": Shape("llama", 30, 576, 1536, 9, 3, 64, 49152, 8192, 1e5, 1e-5, True),
}
# The vectors that a layer has besides its two norms.
EXTRA_VECTORS = {
    "llama": [],
    "qwen2": ["attn_q.bias", "attn_k.bias", "attn_v.bias"],
    "qwen3": ["attn_q_norm.weight", "attn_k_norm.weight"],
    "gemma3": [
        "attn_q_norm.weight",
        "attn_k_norm.weight",
        "post_attention_norm.weight",
        "post_ffw_norm.weight",
    ],
}


@dataclass(frozen=True)
class WeightType:
    """A quantised block is random bytes but for `scales`, which give its weights a mean near 0
    and a deviation near 0.02."""

    gguf_id: int
    block_size: int
    block_bytes: int
    scales: dict[int, float] = field(default_factory=dict)  # byte offset: float16 value
    either_sign: bool = False  # as in real files; it cancels the mean of lopsided levels
    fallback: str = "f16"  # llama.cpp's choice for rows that the block does not divide


TYPES = {
    "f32": WeightType(0, 1, 4),
    "f16": WeightType(1, 1, 2),
    "bf16": WeightType(30, 1, 2),
    "q8_0": WeightType(8, 32, 34, {0: 2.7e-4}),
    "q6_k": WeightType(14, 256, 210, {208: 1.5e-5}, fallback="q8_0"),
    "q5_1": WeightType(7, 32, 24, {0: 2**-9, 2: -15.5 * 2**-9}),
    "q5_0": WeightType(6, 32, 22, {0: 2.2e-3}, either_sign=True),
    "q5_k": WeightType(13, 256, 176, {0: 3.8e-5, 2: 5.9e-4}, fallback="q5_1"),
    "q4_1": WeightType(3, 32, 20, {0: 2**-8, 2: -7.5 * 2**-8}),
    "q4_0": WeightType(2, 32, 18, {0: 4.3e-3}, either_sign=True),
    "q4_k": WeightType(12, 256, 144, {0: 1e-4, 2: 7.5e-4}, fallback="q5_0"),
    "iq4_nl": WeightType(20, 32, 18, {0: 3e-4}, either_sign=True),
    "iq4_xs": WeightType(23, 256, 136, {0: 1.6e-5}, fallback="iq4_nl"),
    "q3_k": WeightType(11, 256, 110, {108: 4.6e-4}, fallback="q4_0"),
    "q2_k": WeightType(10, 256, 84, {80: 1.44e-3, 82: 2.16e-3}, fallback="q4_0"),
}
MIXES = [*TYPES, "q4_k_m", "bin"]

GGUF_ALIGNMENT = 32
BIN_CONTEXT = 2048
PIECE_BYTES = 16 << 20  # what one thread copies at a time
POOL_BLOCKS = 300_007  # a prime above every vocabulary, so that no matrix has two equal rows


@dataclass(frozen=True)
class Tensor:
    name: str
    type: str
    cols: int
    rows: int = 1

    @property
    def n_bytes(self) -> int:
        kind = TYPES[self.type]
        return self.rows * self.cols // kind.block_size * kind.block_bytes


def q4_k_m_type(shape: Shape, role: str, layer: int) -> str:
    """llama.cpp's recipe: more bits for the head, and for V and down in about half the layers."""
    if role == "output" or (role == "token_embd" and shape.tied):
        return "q6_k"
    first, last = shape.n_layers // 8, 7 * shape.n_layers // 8
    if role in ("attn_v", "ffn_down") and (not first <= layer < last or (layer - first) % 3 == 2):
        return "q6_k"
    is_70b = shape.n_layers == 80 and shape.n_kv_heads < shape.n_heads
    return "q5_k" if role == "attn_v" and is_70b else "q4_k"


def tensors_of(shape: Shape, mix: str) -> list[Tensor]:
    dim, hidden_dim = shape.dim, shape.hidden_dim
    q_dim, kv_dim = shape.n_heads * shape.head_dim, shape.n_kv_heads * shape.head_dim

    def matrix(role: str, cols: int, rows: int, layer: int = -1) -> Tensor:
        kind = q4_k_m_type(shape, role, layer) if mix == "q4_k_m" else mix
        while cols % TYPES[kind].block_size:
            kind = TYPES[kind].fallback
        prefix = f"blk.{layer}." if layer >= 0 else ""
        return Tensor(f"{prefix}{role}.weight", kind, cols, rows)

    widths = {"attn_q": q_dim, "attn_k": kv_dim, "attn_v": kv_dim}
    widths |= {"attn_q_norm": shape.head_dim, "attn_k_norm": shape.head_dim}
    tensors = [
        matrix("token_embd", dim, shape.vocab_size),
        Tensor("output_norm.weight", "f32", dim),
    ]
    if not shape.tied:
        tensors.append(matrix("output", dim, shape.vocab_size))
    for layer in range(shape.n_layers):
        for name in ["attn_norm.weight", "ffn_norm.weight", *EXTRA_VECTORS[shape.architecture]]:
            tensors.append(Tensor(f"blk.{layer}.{name}", "f32", widths.get(Path(name).stem, dim)))
        tensors += [
            matrix("attn_q", dim, q_dim, layer),
            matrix("attn_k", dim, kv_dim, layer),
            matrix("attn_v", dim, kv_dim, layer),
            matrix("attn_output", q_dim, dim, layer),
            matrix("ffn_gate", dim, hidden_dim, layer),
            matrix("ffn_up", dim, hidden_dim, layer),
            matrix("ffn_down", hidden_dim, dim, layer),
        ]
    return tensors


@dataclass(frozen=True)
class Layout:
    header: bytes
    tensors: list[Tensor]
    offsets: list[int]  # of each tensor in the file, then of the file's end

    @property
    def file_bytes(self) -> int:
        return self.offsets[-1]

    @property
    def step_bytes(self) -> int:
        """What a decode step reads of the file: all but an embedding that is not also the head."""
        sizes = {tensor.name: tensor.n_bytes for tensor in self.tensors}
        return sum(sizes.values()) - (sizes["token_embd.weight"] if "output.weight" in sizes else 0)


def gguf_text(text: str) -> bytes:
    return struct.pack("<Q", len(text)) + text.encode("ascii")


def gguf_metadata(shape: Shape) -> list[bytes]:
    settings: dict[str, float] = {
        "vocab_size": shape.vocab_size,
        "context_length": shape.context,
        "block_count": shape.n_layers,
        "embedding_length": shape.dim,
        "feed_forward_length": shape.hidden_dim,
        "attention.head_count": shape.n_heads,
        "attention.head_count_kv": shape.n_kv_heads,
        "attention.key_length": shape.head_dim,
        "attention.value_length": shape.head_dim,
        "attention.layer_norm_rms_epsilon": shape.norm_eps,
        "rope.dimension_count": shape.head_dim,
        "rope.freq_base": shape.rope_theta,
    }
    if shape.window:
        settings["attention.sliding_window"] = shape.window
    texts = {"general.architecture": shape.architecture, "tokenizer.ggml.model": "no_vocab"}
    uint32, float32, string = 4, 6, 8
    entries = [gguf_text(k) + struct.pack("<I", string) + gguf_text(v) for k, v in texts.items()]
    for key, value in settings.items():
        form, kind = ("<II", uint32) if isinstance(value, int) else ("<If", float32)
        entries.append(gguf_text(f"{shape.architecture}.{key}") + struct.pack(form, kind, value))
    return entries


def gguf_layout(shape: Shape, mix: str) -> Layout:
    tensors, metadata = tensors_of(shape, mix), gguf_metadata(shape)
    padded = (tensor.n_bytes + -tensor.n_bytes % GGUF_ALIGNMENT for tensor in tensors)
    offsets = list(itertools.accumulate(padded, initial=0))
    header = struct.pack("<4sIQQ", b"GGUF", 3, len(tensors), len(metadata)) + b"".join(metadata)
    for tensor, offset in zip(tensors, offsets[:-1], strict=True):
        sizes = [tensor.cols, tensor.rows] if tensor.rows > 1 else [tensor.cols]
        header += gguf_text(tensor.name) + struct.pack(f"<I{len(sizes)}Q", len(sizes), *sizes)
        header += struct.pack("<IQ", TYPES[tensor.type].gguf_id, offset)
    header += bytes(-len(header) % GGUF_ALIGNMENT)
    return Layout(header, tensors, [len(header) + offset for offset in offsets])


def bin_layout(shape: Shape) -> Layout:
    if shape.architecture != "llama":
        raise ValueError(f"a .bin cannot hold a {shape.architecture} model; write it as GGUF")
    order = "token_embd attn_norm attn_q attn_k attn_v attn_output ffn_norm ffn_gate ffn_down"
    roles = [*order.split(), "ffn_up", "output_norm", "rope_tables", "output"]
    unused = Tensor("rope_tables.weight", "f32", BIN_CONTEXT * shape.head_dim)
    tensors = [*tensors_of(shape, "f32"), unused]
    tensors.sort(key=lambda tensor: roles.index(tensor.name.split(".")[-2]))
    sizes = [shape.dim, shape.hidden_dim, shape.n_layers, shape.n_heads, shape.n_kv_heads]
    header = struct.pack("<7i", *sizes, shape.vocab_size * (1 if shape.tied else -1), BIN_CONTEXT)
    offsets = itertools.accumulate((tensor.n_bytes for tensor in tensors), initial=len(header))
    return Layout(header, tensors, list(offsets))


def layout_of(name: str, mix: str, n_layers: int | None = None) -> Layout:
    shape = replace(SHAPES[name], n_layers=n_layers or SHAPES[name].n_layers)
    return bin_layout(shape) if mix == "bin" else gguf_layout(shape, mix)


@functools.cache
def pool(name: str) -> Bytes:
    """The blocks that every matrix of a type cycles through, as drawing them all is too slow."""
    kind, rng = TYPES[name], np.random.default_rng(0)
    if not kind.scales:
        values = rng.standard_normal(POOL_BLOCKS * 32, np.float32) * np.float32(0.02)
        if name == "bf16":
            return values.view(np.uint16)[1::2].copy().view(np.uint8)
        return values.astype(f"<f{kind.block_bytes}").view(np.uint8)
    blocks = rng.integers(0, 256, (POOL_BLOCKS, kind.block_bytes), np.uint8)
    for offset, scale in kind.scales.items():
        signs = rng.choice([-1, 1], POOL_BLOCKS) if kind.either_sign else 1
        blocks.view(np.float16)[:, offset // 2] = signs * scale
    return blocks.reshape(-1)


def pieces(layout: Layout) -> Iterator[tuple[int, Bytes]]:
    """The file's contents, as offsets and the bytes that go there."""
    yield 0, np.frombuffer(layout.header, np.uint8)
    rng = np.random.default_rng(1)
    for tensor, offset in zip(layout.tensors, layout.offsets[:-1], strict=True):
        if tensor.name.endswith("norm.weight"):
            yield offset, np.ones(tensor.cols, np.float32).view(np.uint8)
            continue
        source, end = pool(tensor.type), offset + tensor.n_bytes
        start = int(rng.integers(POOL_BLOCKS)) * TYPES[tensor.type].block_bytes
        while offset < end:
            piece = source[start : start + min(PIECE_BYTES, end - offset)]
            yield offset, piece
            offset, start = offset + piece.size, (start + piece.size) % source.size


def fits(layout: Layout, folder: Path) -> bool:
    return folder.is_dir() and layout.file_bytes < shutil.disk_usage(folder).free


def fill(descriptor: int, layout: Layout) -> None:
    os.ftruncate(descriptor, layout.file_bytes)
    # pwrite is the cheaper way in, but Linux lets one thread at a time into a file by it. The
    # others copy through a mapping rather than wait.
    pwriting = threading.Lock()
    with mmap.mmap(descriptor, layout.file_bytes) as mapping:

        def put(offset: int, piece: Bytes) -> None:
            n_written = 0
            if pwriting.acquire(blocking=False):
                try:
                    n_written = os.pwrite(descriptor, piece.data, offset)
                finally:
                    pwriting.release()
            np.frombuffer(mapping, np.uint8, piece.size, offset)[n_written:] = piece[n_written:]

        with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), 16)) as threads:
            list(threads.map(lambda placed: put(*placed), pieces(layout)))


def write(layout: Layout, path: Path) -> None:
    if not fits(layout, path.parent):
        size = f"{layout.file_bytes / 1e9:.1f} GB"
        raise OSError(f"{path.parent} is not a folder with {size} free; choose another")
    with path.open("x+b") as file:
        try:
            fill(file.fileno(), layout)
        except BaseException:
            path.unlink()  # it has its full size from the start, so it would load
            raise


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("give 1 or more")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("mix", choices=MIXES, help="one type for every matrix, q4_k_m or bin")
    parser.add_argument("path", type=Path, help="a file that does not exist yet")
    parser.add_argument("--layers", type=positive, help="instead of the shape's own number")
    options = parser.parse_args()
    try:
        write(layout_of(options.shape, options.mix, options.layers), options.path)
    except (OSError, ValueError) as error:
        parser.exit(1, f"{parser.prog}: {error}\n")


if __name__ == "__main__":
    main()
