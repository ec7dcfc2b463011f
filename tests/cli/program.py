"""Running ./run, and small models that say what a test needs."""

import os
import pty
import select
import struct
import subprocess
import termios
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

PROGRAM = Path(__file__).resolve().parents[2] / "run"
PATIENCE = 60  # seconds; only a hang comes near it
BOS, EOS = 1, 2


@dataclass
class Result:
    status: int
    out: str
    err: str


def command(*arguments):
    return [str(PROGRAM), *map(str, arguments)]


def attempt(*arguments, stdin=b"", **options):
    done = subprocess.run(
        command(*arguments), input=stdin, capture_output=True, timeout=PATIENCE, **options
    )
    return Result(done.returncode, done.stdout.decode(), done.stderr.decode())


def run(*arguments, **options):
    result = attempt(*arguments, **options)
    assert result.status == 0, result.err
    return result


def refusal(*arguments, **options):
    """The one line of error with which the program ends."""
    result = attempt(*arguments, **options)
    assert result.status == 1, result.err
    assert result.err.count("error: ") == 1
    line = result.err.splitlines()[-1]
    assert line.startswith("error: ")
    return line


def ids(*arguments, **options):
    return [int(word) for word in run(*arguments, "-m", "tokenize", **options).out.split()]


def stories_kv_bytes(device):
    """Of a position: 5 layers of 4 keys and 4 values in float32. The GPU pads heads of 8 to 64."""
    return 5 * 8 * 4 * (64 if "cuda" in device else 8)


def byte_ids(text):
    """In a Llama 2 vocabulary."""
    return [3 + byte for byte in text.encode()]


def write_bigram_model(path, logits, otherwise, vocab_size=512, context=512):
    """A version 0 .bin whose layer does nothing, so that logits follow from the last token alone.

    `logits` maps a token to those after it, {next: logit}, the rest being 0; `otherwise` comes
    after any other token.
    """
    dim = 64
    embedding = np.zeros((vocab_size, dim), np.float32)
    head = np.zeros((vocab_size, dim), np.float32)
    for column, (token, row) in enumerate([(slice(None), otherwise), *logits.items()]):
        embedding[token] = np.eye(dim)[column] * np.sqrt(dim)
        for following, logit in row.items():
            head[following, column] = logit / np.sqrt(dim)
    norm, matrix = np.ones(dim, np.float32), np.zeros((dim, dim), np.float32)
    rope_tables = np.zeros((context, dim // 2), np.float32)
    tensors = [embedding, norm, *[matrix] * 4, norm, *[matrix] * 3, norm, rope_tables, head]
    header = struct.pack("<7i", dim, dim, 1, 2, 2, -vocab_size, context)
    path.write_bytes(header + b"".join(tensor.tobytes() for tensor in tensors))
    return path


def write_scripted_model(path, tokens, **shape):
    """Says `tokens`, which all differ, after any other token."""
    chain = {token: {after: 50} for token, after in zip(tokens, tokens[1:], strict=False)}
    return write_bigram_model(path, chain, {tokens[0]: 50}, **shape)


class Terminal:
    """The program, with a pseudo-terminal for its controlling terminal and all three streams."""

    def __init__(self, *arguments):
        self.keyboard, line = pty.openpty()
        self.process = subprocess.Popen(
            ["setsid", "--ctty", *command(*arguments)],
            stdin=line,
            stdout=line,
            stderr=line,
            env={**os.environ, "TERM": "xterm", "LC_ALL": "C"},
        )
        os.close(line)
        self.unread = b""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.keyboard)

    def type(self, keys):
        os.write(self.keyboard, keys.encode())

    def answer(self, keys, shown="> "):
        """Types after `shown`, once the line editor has the terminal and waits for a key."""
        self.expect(shown)
        deadline = time.monotonic() + PATIENCE
        status = Path(f"/proc/{self.process.pid}/status")
        while (
            termios.tcgetattr(self.keyboard)[3] & termios.ICANON
            or "sleeping" not in status.read_text()
        ):
            assert time.monotonic() < deadline
            time.sleep(0.001)
        self.type(keys)

    def expect(self, text):
        """Returns what was shown before `text`."""
        deadline = time.monotonic() + PATIENCE
        while text.encode() not in self.unread:
            ready, _, _ = select.select([self.keyboard], [], [], deadline - time.monotonic())
            assert ready, f"no {text!r} in {self.unread[-500:]!r}"
            self.unread += os.read(self.keyboard, 1 << 16)
        before, _, self.unread = self.unread.partition(text.encode())
        return before.decode()
