"""Cuts a trained model down to its first layers and commonest tokens: 21 MB of SmolLM2-135M.

usage: cut_model.py MODEL_FOLDER OUT_FOLDER
"""

import json
import shutil
import sys
from pathlib import Path

from safetensors.torch import load_file, save_file

N_LAYERS, VOCAB_SIZE = 2, 6144


def cut_weights(source, out):
    config = json.loads((source / "config.json").read_text())
    config |= {"num_hidden_layers": N_LAYERS, "vocab_size": VOCAB_SIZE}
    (out / "config.json").write_text(json.dumps(config, indent=2))

    kept = {}
    for name, tensor in load_file(source / "model.safetensors").items():
        if name in ("model.embed_tokens.weight", "lm_head.weight"):
            kept[name] = tensor[:VOCAB_SIZE].clone()
        elif not name.startswith("model.layers.") or int(name.split(".")[2]) < N_LAYERS:
            kept[name] = tensor
    save_file(kept, out / "model.safetensors", {"format": "pt"})


def cut_tokenizer(source, out):
    """A BPE's first tokens are those of its first merges, so they make a whole tokenizer."""
    tokenizer = json.loads((source / "tokenizer.json").read_text())
    bpe = tokenizer["model"]
    bpe["vocab"] = {piece: id for piece, id in bpe["vocab"].items() if id < VOCAB_SIZE}
    bpe["merges"] = [merge for merge in bpe["merges"] if merge.replace(" ", "") in bpe["vocab"]]
    (out / "tokenizer.json").write_text(json.dumps(tokenizer))
    for name in ("tokenizer_config.json", "generation_config.json"):
        shutil.copyfile(source / name, out / name)


def cut_model(source, out):
    out.mkdir(parents=True, exist_ok=True)
    cut_weights(source, out)
    cut_tokenizer(source, out)


if __name__ == "__main__":
    cut_model(*map(Path, sys.argv[1:]))
