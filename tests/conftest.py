"""Where the Python tests find the build, the public data and a trained model."""

import os
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).resolve().parent.parent
TRAINED_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def go_without(reason):
    """Skips the test, or under CI fails it."""
    (pytest.fail if "CI" in os.environ else pytest.skip)(reason)


@pytest.fixture(scope="session")
def build_folder():
    return Path(os.environ.get("LLAMARADA_BUILD", CHECKOUT / "build")).resolve()


@pytest.fixture(scope="session")
def data_folder():
    folder = Path(os.environ.get("LLAMARADA_TEST_DATA", CHECKOUT.parent / "shared" / "data"))
    if not folder.is_dir():
        go_without(f"no test data in {folder}")
    return folder


@pytest.fixture(scope="session")
def trained_model():
    """The folder of a small instruction-tuned model, in the Hugging Face cache."""
    from huggingface_hub import snapshot_download

    try:
        wanted = ["*.json", "model.safetensors"]
        return Path(snapshot_download(TRAINED_MODEL, allow_patterns=wanted))
    except OSError as error:
        go_without(f"cannot download {TRAINED_MODEL}: {error}")
