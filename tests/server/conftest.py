import contextlib

import pytest
from serving import Server, write_saying_model

SMALL = ["--device", "cpu", "--threads", 1]


@pytest.fixture
def serve():
    """Starts servers, which stop when the test ends."""
    with contextlib.ExitStack() as stack:
        yield lambda *arguments, **options: stack.enter_context(Server(*arguments, **options))


@pytest.fixture
def saying(serve, tmp_path):
    """Starts a server whose model says the given pieces."""

    def start(pieces, *flags, environment=(), **shape):
        model = write_saying_model(tmp_path / "model", pieces, **shape)
        return serve(model, *SMALL, *flags, environment=environment)

    return start


@pytest.fixture(scope="session")
def hello(tmp_path_factory):
    """Says "Hello there"; for tests that leave nothing behind."""
    model = write_saying_model(tmp_path_factory.mktemp("hello"), ["Hello", " there"], context=256)
    with Server(model, *SMALL) as server:
        yield server


@pytest.fixture
def simulated(serve, build_folder, trained_model):
    """Starts a server on a device whose steps and prompt tokens take the given microseconds."""

    def start(step, prompt_token, *flags):
        program = [build_folder / "tests" / "simulated_device", step, 0, prompt_token]
        return serve(trained_model, *flags, program=program)

    return start
