import lzma
import shutil

import pytest
from program import attempt, byte_ids, write_scripted_model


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


@pytest.fixture
def new_model(tmp_path, tok512):
    """Where to write a model, with stories260K's tokenizer beside it."""
    shutil.copy(tok512, tmp_path / "tokenizer.bin")
    return tmp_path / "model.bin"


@pytest.fixture
def endless(new_model):
    """Says "xyxy..." for far longer than any test waits."""
    return write_scripted_model(new_model, byte_ids("xy"), context=200_000)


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
