import shutil

import pytest
from program import byte_ids, write_scripted_model


@pytest.fixture
def new_model(tmp_path, tok512):
    """Where to write a model, with stories260K's tokenizer beside it."""
    shutil.copy(tok512, tmp_path / "tokenizer.bin")
    return tmp_path / "model.bin"


@pytest.fixture
def endless(new_model):
    """Says "xyxy..." for far longer than any test waits."""
    return write_scripted_model(new_model, byte_ids("xy"), context=200_000)
