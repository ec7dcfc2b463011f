"""Where the Python tests find the build, the public data, trained models, peers and devices."""

import lzma
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from program import attempt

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


@pytest.fixture(scope="session")
def llama_cpp():
    """Runs one of llama.cpp's programs, from where tools/setup.sh puts them or from the PATH."""
    venv = Path(os.environ.get("LLAMARADA_VENV", CHECKOUT / ".venv"))
    found = shutil.which(venv / "llama.cpp/bin/llama-quantize") or shutil.which("llama-quantize")
    if not found:
        reason = "llama.cpp's programs are not installed; tools/setup.sh needs micromamba for them"
        (go_without if shutil.which("micromamba") else pytest.skip)(reason)

    def output_of(program, *arguments):
        command = [Path(found).with_name(program), *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        assert done.returncode == 0, done.stderr
        return done.stdout + done.stderr

    return output_of


@pytest.fixture(scope="session")
def unpack(data_folder, tmp_path_factory):
    """Gives a packed file of the data folder as a plain one, in a folder of its own."""

    def unpacked(name):
        packed = data_folder / f"{name}.xz"
        path = tmp_path_factory.mktemp("data") / packed.stem
        path.write_bytes(lzma.decompress(packed.read_bytes()))
        return path

    return unpacked


@pytest.fixture(scope="session")
def tok512(data_folder):
    return data_folder / "stories260K" / "tok512.bin"


@pytest.fixture(scope="session")
def stories(unpack, tok512):
    """With its tokenizer beside it."""
    path = unpack("stories260K/stories260K.bin")
    shutil.copy(tok512, path.parent)
    return path


@pytest.fixture(scope="session")
def why_no_gpu(stories):
    result = attempt(stories, "--device", "cuda", "--max-tokens", 1)
    return result.err.strip() if "no usable GPU" in result.err else ""


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    """The flags that choose it."""
    if request.param == "cuda" and (why := request.getfixturevalue("why_no_gpu")):
        pytest.skip(why)
    return ["--device", request.param]
