import json
import subprocess

import numpy as np
import pytest
import torch
import transformers
from small_models import CONFIGS, write_model

torch.set_num_threads(1)
transformers.logging.disable_progress_bar()


class Engine:
    """A client of logits.cpp."""

    def __init__(self, process):
        self.process = process
        self.why_no_gpu = process.stdout.readline().decode().strip()

    def run(self, model, tokens, device="cpu", n_prefill=None, n_greedy=0, **options):
        """The logits at each position, and the token that each decode step sampled."""
        request = {
            "model": str(model),
            "device": device,
            "tokens": " ".join(map(str, tokens)),
            "n_prefill": len(tokens) if n_prefill is None else n_prefill,
            "n_greedy": n_greedy,
        }
        self.process.stdin.write(json.dumps(request | options).encode() + b"\n")
        self.process.stdin.flush()
        reply = self.process.stdout.readline().decode()
        assert reply.startswith("ok "), reply or f"exit status {self.process.wait()}"
        rows, cols, *sampled = map(int, reply.split()[1:])
        logits = np.frombuffer(self.process.stdout.read(rows * cols * 4), np.float32)
        return logits.reshape(rows, cols), sampled

    def logits(self, *arguments, **options):
        return self.run(*arguments, **options)[0]

    def greedy(self, model, prompt, count, device):
        return self.run(model, prompt, device, len(prompt) - 1, count - 1)[1]


@pytest.fixture(scope="session")
def engine(build_folder):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([build_folder / "tests" / "logits"], **pipes) as process:
        yield Engine(process)


@pytest.fixture(scope="session", params=["cpu", "cuda"])
def device(request, engine):
    if request.param == "cuda" and engine.why_no_gpu:
        pytest.skip(f"no GPU: {engine.why_no_gpu}")
    return request.param


@pytest.fixture(scope="session")
def small_model(tmp_path_factory):
    """Gives the folder of one of CONFIGS, written on first use. Tests leave it as it is."""
    root = tmp_path_factory.mktemp("small")

    def folder_of(name, dtype=torch.float32):
        folder = root / f"{name}-{dtype}"
        if not folder.exists():
            write_model(CONFIGS[name], folder, dtype)
        return folder

    return folder_of
